//! Moving genomes and state to a network of another shape.
//!
//! The new layers are matched with old ones (`matching.rs`), and then visited in order. Each takes the axis of the units that it
//! reads, says how its tensors follow (`kinds.rs`), and hands on the axis of those that it gives. The result holds for every
//! agent of the old network.

mod axis;
mod genes;
mod kinds;
mod matching;
mod state;

use std::{collections::HashMap, ops::Range};

use neurula_tensor::{
    Context, Error, GraphInternals, Lowered, Parameter, Place, Result, State, StatePart, Tensor, ensure,
};

pub use self::{axis::Axis, state::OldState};
use self::{
    genes::{GeneMoves, Start},
    kinds::{Continuation, StateAxes},
};
use crate::{Block, Weights};

/// All that is known of the old network.
pub struct OldTensors<'a> {
    /// In the order of the genome.
    names: Vec<&'a str>,
    /// By name: the start in the genome, and the shape.
    places: HashMap<&'a str, (usize, &'a [usize])>,
    sample: &'a [f32],
}

impl<'a> OldTensors<'a> {
    /// From each tensor's name, start and shape, and any genome that has them.
    pub fn new(tensors: impl Iterator<Item = (&'a str, usize, &'a [usize])>, sample: &'a [f32]) -> Self {
        let (names, places) = tensors.map(|(name, start, shape)| (name, (name, (start, shape)))).unzip();
        Self { names, places, sample }
    }

    fn find(&self, layer: &str, tensor: &str) -> Option<(usize, &'a [usize])> {
        self.places.get(&*format!("{layer}.{tensor}")).copied()
    }

    fn shape(&self, layer: &str, tensor: &str) -> Option<&'a [usize]> {
        self.find(layer, tensor).map(|(_, shape)| shape)
    }
}

/// A layer of the new network. They are listed in the order of the genome.
struct NewLayer<'a> {
    name: &'a str,
    kind: &'static str,
    weights: &'a Weights,
    /// Of its result.
    width: usize,
    /// The names of those that it holds, without its own, and their places among the `parameters`.
    tensors: Vec<(&'a str, usize)>,
    parameters: &'a [Parameter],
    /// The layers that are nested in it, however deep, which follow it in the list.
    nested: usize,
    is_nested: bool,
}

impl<'a> NewLayer<'a> {
    fn list(blocks: &'a [Block], lowered: &'a Lowered) -> Vec<Self> {
        fn add<'a>(blocks: &'a [Block], lowered: &'a Lowered, is_nested: bool, all: &mut Vec<NewLayer<'a>>) {
            for block in blocks {
                let (index, parameters) = (all.len(), lowered.graph.parameters());
                let (name, kind, weights, width) =
                    (block.name(), block.kind(), block.weights(), lowered.results[index].width());
                all.push(NewLayer {
                    name,
                    kind,
                    weights,
                    width,
                    tensors: Vec::new(),
                    parameters,
                    nested: 0,
                    is_nested,
                });
                add(block.layers(), lowered, true, all);
                all[index].nested = all.len() - index - 1;
            }
        }
        let mut all = Vec::new();
        add(blocks, lowered, false, &mut all);
        for (index, (parameter, &holder)) in
            lowered.graph.parameters().iter().zip(&lowered.holders).enumerate()
        {
            let layer = &mut all[holder];
            layer.tensors.push((&parameter.name[layer.name.len() + 1..], index));
        }
        all
    }

    fn shape(&self, parameter: usize) -> &'a [usize] {
        &self.parameters[parameter].shape
    }

    fn find(&self, tensor: &str) -> Option<&'a Parameter> {
        self.tensors.iter().find(|(name, _)| *name == tensor).map(|&(_, index)| &self.parameters[index])
    }
}

/// How the agents of an old network move to a new one.
pub struct Moves {
    genes: GeneMoves,
    /// By the name of a new layer: that of the old one which it continues.
    continued: HashMap<String, (String, StateAxes)>,
    /// By the name of a plastic layer: its weights at birth.
    innate: HashMap<String, Range<usize>>,
    states: Vec<State>,
    /// Whether a table of positions is kept, so that an agent must keep its count of steps.
    has_positions: bool,
    /// Those of the new network's state.
    pub parts: Vec<StatePart>,
    /// Where the new network's inputs were.
    pub inputs: Axis,
    /// Where its outputs were.
    pub outputs: Axis,
}

impl Moves {
    /// To the network of these `blocks`, which have been `lowered`. Its inputs and outputs stay where they are, unless they are
    /// given.
    pub fn new(
        old: &OldTensors<'_>,
        blocks: &[Block],
        lowered: &Lowered,
        [inputs, outputs]: [Option<Axis>; 2],
    ) -> Result<Self> {
        let layers = NewLayer::list(blocks, lowered);
        let matches = matching::matches(&layers, old)?;
        ensure!(
            old.names.is_empty() || matches.iter().any(Option::is_some),
            Invalid,
            "no layer of the new network continues one of the old, whose first tensor is `{}`; give them the old names",
            old.names[0]
        );
        let first = layers.iter().zip(&matches).find(|(layer, _)| !layer.tensors.is_empty());
        let count = first
            .and_then(|(layer, name)| kinds::old_inputs(layer, name.as_ref()?, old))
            .unwrap_or(usize::MAX);
        if let Some(input) =
            inputs.iter().flat_map(|axis| axis.0.iter().flatten()).find(|&&input| input >= count)
        {
            return Err(Error::Invalid(format!(
                "the migration lists the input {input}, but the old network has only {count}, which count from 0"
            )));
        }
        let is_chosen = outputs.is_some();
        let inputs = inputs.unwrap_or_else(|| Axis::prefix(lowered.graph.input().width()));
        let outputs = outputs.unwrap_or_else(|| Axis::prefix(lowered.output.width()));
        let genes = GeneMoves::new(lowered.tensors.iter().flat_map(Tensor::to_vec).collect());
        let last_mixing = layers.iter().rposition(|layer| !kinds::isolates_units(layer.kind));
        let mut walk =
            Walk { layers: &layers, matches: &matches, old, last_mixing, genes, continued: HashMap::new() };
        let given = walk.chain(0..layers.len(), inputs.clone(), &outputs)?;
        let unmet = given
            .0
            .iter()
            .zip(&outputs.0)
            .find_map(|(given, asked)| asked.filter(|_| is_chosen && given != asked));
        if let Some(output) = unmet {
            return Err(Error::Invalid(format!(
                "the migration lists the output {output}, which the old network lacks or the new one's last layers cannot move"
            )));
        }

        let plastic = layers.iter().filter(|layer| layer.kind == "plastic");
        let innate = plastic.filter_map(|layer| {
            Some((layer.name.to_owned(), layer.find(&layer.weights.renamed("innate"))?.genes.clone()))
        });
        Ok(Self {
            has_positions: layers
                .iter()
                .zip(&matches)
                .any(|(layer, old)| layer.kind == "position_embedding" && old.is_some()),
            genes: walk.genes,
            continued: walk.continued,
            innate: innate.collect(),
            states: lowered.graph.states().to_vec(),
            parts: lowered.program().state_parts(),
            inputs,
            outputs: given,
        })
    }

    /// The new genome of an agent with this `old` one.
    pub fn genome(&self, old: &[f32]) -> Result<Vec<f32>> {
        self.genes.apply(old)
    }
}

struct Walk<'a> {
    layers: &'a [NewLayer<'a>],
    matches: &'a [Option<String>],
    old: &'a OldTensors<'a>,
    /// The last layer, such as a norm, in which any unit changes the others.
    last_mixing: Option<usize>,
    genes: GeneMoves,
    continued: HashMap<String, (String, StateAxes)>,
}

impl Walk<'_> {
    /// Visits a `range` of layers that follow each other, with those nested in them, which should end in the `wanted` units.
    /// Returns those that they end in.
    fn chain(&mut self, range: Range<usize>, mut units: Axis, wanted: &Axis) -> Result<Axis> {
        let outermost = self.outermost(range);
        let as_wide =
            outermost.iter().copied().rev().take_while(|&index| self.layers[index].width == wanted.0.len());
        let last = as_wide.into_iter().find(|&index| kinds::makes_units(self.layers[index].kind));
        for index in outermost {
            let name = self.layers[index].name;
            units = self
                .layer(index, units, (Some(index) == last).then_some(wanted))
                .at(|| Place::Layer(name.to_owned()))?;
        }
        Ok(units)
    }

    /// Those in a `range` of layers that are nested in no other there.
    fn outermost(&self, range: Range<usize>) -> Vec<usize> {
        let next = |&index: &usize| Some(index + 1 + self.layers.get(index)?.nested);
        std::iter::successors(Some(range.start), next).take_while(|&index| index < range.end).collect()
    }

    /// Has a new branch, which is this `range` of layers, give zeros. A residual block in it passes on what comes before.
    fn silence(&mut self, range: Range<usize>) {
        for index in self.outermost(range).into_iter().rev() {
            let layer = &self.layers[index];
            if !layer.tensors.is_empty() {
                return kinds::silence(layer, &mut self.genes);
            }
            self.silence(index + 1..index + 1 + layer.nested);
        }
    }

    fn layer(&mut self, index: usize, input: Axis, wanted: Option<&Axis>) -> Result<Axis> {
        let (layer, nested) = (&self.layers[index], index + 1..index + 1 + self.layers[index].nested);
        if layer.kind == "residual" && self.matches[nested.clone()].iter().all(Option::is_none) {
            self.silence(nested);
            return Ok(input);
        }
        if !nested.is_empty() {
            self.chain(nested, input.clone(), &input)?;
        }
        let is_seen = wanted.is_some() || self.last_mixing.is_some_and(|last| last > index);
        let start = if is_seen { Start::Zero } else { Start::Drawn };
        let wanted = wanted.cloned();
        let Some(old_name) = &self.matches[index] else {
            // One that has no tensors is as it was, and may be tied to another's.
            let has_own_units =
                layer.tensors.is_empty() && (kinds::makes_units(layer.kind) || layer.width != input.0.len());
            let output = if has_own_units {
                Axis::prefix(layer.width)
            } else {
                wanted.unwrap_or_else(|| input.resized(layer.width))
            };
            if layer.tensors.is_empty() {
                self.continued.insert(layer.name.to_owned(), (layer.name.to_owned(), StateAxes::default()));
            }
            let passes_on = layer.kind == "linear" && !has_own_units;
            return Ok(if passes_on {
                kinds::pass_on(layer, &mut self.genes, [&input, &output], start)
            } else {
                output
            });
        };
        let output = &wanted.unwrap_or_else(|| Axis::prefix(layer.width));
        let (units, axes) = Continuation {
            layer,
            old_name,
            old: self.old,
            genes: &mut self.genes,
            input: &input,
            output,
            start,
        }
        .apply()?;
        self.continued.insert(layer.name.to_owned(), (old_name.clone(), axes));
        Ok(units)
    }
}
