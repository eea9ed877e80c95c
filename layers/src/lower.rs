//! From layers to one graph.
//!
//! Each layer in turn gets a `Scope`, through which it declares parameters under its own name and adds operations. A
//! tensor that it lacks is looked up by its full name or drawn at random, and one that it holds but never declares is
//! an error. The layer of each node and tensor is recorded in the `Lowered` result.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
};

use neurula_tensor::{
    Context, DType, Error, Graph, GraphInternals, Init, InputKind, Lowered, Noise, ParameterId,
    ParameterIdInternals, Place, Result, Tensor, TensorInternals, Value, ensure, is_wiring_table,
    platform::memory,
};

use crate::{Block, BlockInternals, Weights};

/// How deep layers can be nested. The JSON of a saved network could not be read back from about twice that.
pub const MAX_NESTING: usize = 32;

/// Where a tensor comes from when a layer needs it and does not hold it.
#[derive(Clone, Copy)]
pub enum Fill<'a> {
    /// Drawn as the layer declares.
    Random(Noise),
    /// Looked up by its full name.
    From(&'a dyn Fn(&str) -> Option<Tensor>),
}

/// Lowers `blocks`, and gives them the names and tensors that they lack.
pub fn lower(input: InputKind, blocks: &mut [Block], fill: Fill<'_>) -> Result<Lowered> {
    ensure!(!blocks.is_empty(), Invalid, "a network needs at least one layer");
    let (graph, output) = Graph::new(input)?;
    let (outputs, results, tensors, holders, layers) = Default::default();
    let lowered = Lowered { graph, output, outputs, results, tensors, owners: vec![0], holders, layers };
    let mut lowering = Lowering { lowered, blanks: Vec::new(), depth: 0 };
    let output = lowering.chain(blocks, "", fill, output)?;
    lowering.graph.finish(output)?;
    if let Fill::Random(noise) = fill {
        lowering.draw(blocks, noise)?;
    }
    Ok(Lowered { output, ..lowering.lowered })
}

/// A network that is being lowered. It dereferences to what there is so far.
struct Lowering {
    lowered: Lowered,
    /// The parameters that are still to be drawn.
    blanks: Vec<usize>,
    depth: usize,
}

impl Deref for Lowering {
    type Target = Lowered;

    fn deref(&self) -> &Lowered {
        &self.lowered
    }
}

impl DerefMut for Lowering {
    fn deref_mut(&mut self) -> &mut Lowered {
        &mut self.lowered
    }
}

impl Lowering {
    /// Comes last, so that a network that is wrong or too large is refused before it takes time or memory.
    fn draw(&mut self, blocks: &mut [Block], noise: Noise) -> Result<()> {
        let blanks = std::mem::take(&mut self.blanks);
        let tensors = blanks.iter().map(|&index| &self.tensors[index]);
        let longest = tensors.clone().map(Tensor::len).max().unwrap_or(0);
        memory::require(tensors.map(Tensor::byte_len).sum::<usize>() + 4 * longest, "the network's weights")?;
        let mut drawn = vec![Vec::new(); self.layers.len()];
        blanks.into_iter().for_each(|index| drawn[self.holders[index]].push(index));
        let mut drawn = drawn.into_iter();
        Block::visit(blocks, &mut |layer, weights| {
            for index in drawn.next().unwrap_or_default() {
                let Lowered { graph, tensors, .. } = &mut self.lowered;
                let parameter = &graph.parameters()[index];
                let mut values = vec![0.0; parameter.genes.len()];
                parameter.draw(noise, &mut values);
                tensors[index] = Tensor::encoded(&parameter.shape, parameter.dtype, &values)
                    .at(|| Place::Layer(layer.to_owned()))?;
                weights.insert(&parameter.name[layer.len() + 1..], tensors[index].clone());
            }
            Ok(())
        })
    }

    fn chain(
        &mut self,
        blocks: &mut [Block],
        prefix: &str,
        fill: Fill<'_>,
        mut value: Value,
    ) -> Result<Value> {
        for (position, block) in blocks.iter_mut().enumerate() {
            if block.name.is_empty() {
                block.name = format!("{prefix}{position}");
            }
            value = self.block(block, fill, value).map_err(|error| match error {
                Error::At { place: Place::Layer(_), .. } => error,
                _ => error.at(Place::Layer(block.name.clone())),
            })?;
            self.outputs.extend(prefix.is_empty().then_some(value));
        }
        Ok(value)
    }

    fn block(&mut self, block: &mut Block, fill: Fill<'_>, input: Value) -> Result<Value> {
        let (index, weights) = (self.layers.len(), block.layer.tensors().clone());
        weights.refusal.clone().map_or(Ok(()), Err)?;
        self.lowered.layers.push((block.name.clone(), self.lowered.tensors.len()..0));
        self.lowered.results.push(input);
        let nested = Some(&mut block.nested[..]);
        let (drawn, unused) = (weights.drawn_dtype(), weights.names().map(String::from).collect());
        let mut scope =
            Scope { lowered: self, name: &block.name, index, weights, drawn, unused, nested, fill };
        let output = block.layer.lower_any(&mut scope, input)?;
        let output = scope.reshape(output, &[output.width()])?;
        scope.claim_nodes();

        let Scope { weights, unused, nested, .. } = scope;
        ensure!(
            nested.is_none_or(|nested| nested.is_empty()),
            Invalid,
            "this kind of layer cannot hold other layers"
        );
        if let Some(name) = unused.first() {
            let used: BTreeSet<_> = weights.names().filter(|name| !unused.contains(*name)).collect();
            return Err(Error::Invalid(format!("it has no use for `{name}`, only for {used:?}")));
        }
        weights.require_blocks()?;
        *block.layer.tensors_mut() = weights;
        (self.layers[index].1.end, self.results[index]) = (self.tensors.len(), output);
        Ok(output)
    }
}

/// The [`Graph`] as one layer sees it while lowering. It dereferences to the graph. A layer's input is
/// flat, and its output is laid flat again.
pub struct Scope<'a> {
    lowered: &'a mut Lowering,
    name: &'a str,
    index: usize,
    weights: Weights,
    drawn: DType,
    /// The tensors and ties that the layer came with, and has not declared yet.
    unused: BTreeSet<String>,
    /// `None` once they have been lowered.
    nested: Option<&'a mut [Block]>,
    fill: Fill<'a>,
}

neurula_tensor::debug_fields!(Scope<'_>: name);

impl Scope<'_> {
    /// Declares the layer's tensor called `name`.
    pub fn parameter(&mut self, name: &str, shape: &[usize], init: Init) -> Result<ParameterId> {
        let name = &*self.weights.renamed(name);
        self.unused.remove(name);
        let id = match self.weights.ties.get(name) {
            Some(earlier) => self.find(earlier).ok_or_else(|| {
                Error::Missing(format!("`{name}` is tied to `{earlier}`, which no earlier layer has"))
            })?,
            None => self.declare_own(name, shape, init)?,
        };
        let found = self.lowered.tensors[id.index()].shape();
        if found == shape { Ok(id) } else { Err(Error::shape(format!("tensor `{name}`"), shape, found)) }
    }

    fn declare_own(&mut self, name: &str, shape: &[usize], init: Init) -> Result<ParameterId> {
        let (full_name, graph) = ([self.name, ".", name].concat(), &mut self.lowered.lowered.graph);
        let rules = if let Init::Wiring(rules) = &init { Some(rules.clone()) } else { None };
        let is_drawn = self.weights.get(name).is_none() && matches!(self.fill, Fill::Random(_));
        ensure!(
            rules.is_none() || is_wiring_table(name, shape),
            Invalid,
            "a wiring cannot be renamed `{name}`"
        );
        let declare = |graph: &mut Graph, dtype| {
            ensure!(
                rules.is_none() || dtype == DType::F32,
                Invalid,
                "`{full_name}` is a wiring, which needs f32, not {dtype}"
            );
            let is_coarse = matches!(init, Init::Statistic(_)) && dtype != DType::F32;
            ensure!(
                !is_coarse,
                Invalid,
                "`{name}` holds statistics of raw inputs, which need f32, not {dtype}"
            );
            graph.declare(&full_name, shape, dtype, init).at(|| Place::Tensor(name.to_owned()))
        };
        let (id, tensor) = match (self.weights.get(name), self.fill) {
            (Some(held), _) => (declare(graph, held.dtype())?, held.clone()),
            (None, Fill::From(find)) => {
                let found = find(&full_name)
                    .ok_or_else(|| Error::Missing(format!("tensor `{full_name}` is missing")))?;
                (declare(graph, found.dtype())?, found)
            }
            (None, Fill::Random(_)) => {
                let dtype = if self.weights.takes(name, shape, self.drawn) { self.drawn } else { DType::F32 };
                let id = declare(graph, dtype)?;
                self.lowered.blanks.push(id.index());
                let size = dtype.bytes(shape.iter().product());
                (id, Tensor::derived(shape, dtype, Vec::new(), move || vec![0; size]))
            }
        };
        if let Some(rules) = rules.filter(|_| !is_drawn && tensor.shape() == shape) {
            rules.read(&full_name, &tensor.to_vec())?;
        }
        if self.weights.frozen {
            self.lowered.graph.freeze(id);
        }
        self.weights.insert(name, tensor.clone());
        self.lowered.tensors.push(tensor);
        self.lowered.holders.push(self.index);
        Ok(id)
    }

    /// Declares a weight of shape `[outputs, inputs]`, drawn as PyTorch draws that of a linear layer.
    pub fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<ParameterId> {
        self.parameter(name, &shape, Init::fan_in(shape[1]))
    }

    /// Declares `{prefix}weight` and, if there is a `bias`, `{prefix}bias`, and applies them to `x`.
    pub fn projection(&mut self, prefix: &str, x: Value, outputs: usize, bias: bool) -> Result<Value> {
        let (inputs, transposed) = (x.shape()[x.shape().len() - 1], self.weights.transposed);
        let (shape, init) =
            (if transposed { [inputs, outputs] } else { [outputs, inputs] }, Init::fan_in(inputs));
        let weight = self.parameter(&format!("{prefix}weight"), &shape, init.clone())?;
        let bias = bias.then(|| self.parameter(&format!("{prefix}bias"), &[outputs], init)).transpose()?;
        if transposed { self.product(x, weight, bias) } else { self.linear(x, weight, bias) }
    }

    /// Runs the layers nested in this one, in order, on `input`. A layer may call this once.
    pub fn nested(&mut self, input: Value) -> Result<Value> {
        let blocks = self
            .nested
            .take()
            .ok_or_else(|| Error::Invalid("nested layers can be lowered only once".into()))?;
        let input = self.reshape(input, &[input.width()])?;
        self.claim_nodes();
        ensure!(
            self.lowered.depth < MAX_NESTING,
            Unsupported,
            "layers can be nested at most {MAX_NESTING} deep"
        );
        self.lowered.depth += 1;
        let output = self.lowered.chain(blocks, &format!("{}.", self.name), self.fill, input);
        self.lowered.depth -= 1;
        output
    }

    fn claim_nodes(&mut self) {
        let Lowered { graph, owners, .. } = &mut self.lowered.lowered;
        graph.label(owners.len(), self.name);
        owners.resize(graph.node_count(), self.index);
    }
}

impl Deref for Scope<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.lowered.graph
    }
}

impl DerefMut for Scope<'_> {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.lowered.graph
    }
}
