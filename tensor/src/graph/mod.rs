//! The operation graph that layers lower to.
//!
//! A graph is a list of nodes, each after its inputs, with the declarations of its parameters and states but none of
//! their values. The other files of this module add the operations, by family. Backends do not run a graph itself, but
//! the `Program` that a range of its nodes compiles to.

pub mod adaptive;
mod arithmetic;
mod lowered;
mod norms;
mod products;
mod sequences;
mod shapes;
mod value;

use std::{fmt, ops::Range, sync::Arc};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::value::Span;
pub use self::{lowered::Lowered, norms::Norm, value::Value};
use crate::{
    DType, DTypeInternals, Error, Init, Operation, Parameter, ParameterId, Result, State, element_count,
    ensure,
};

/// The most elements in a value.
pub const MAX_WIDTH: usize = 1 << 28;
/// The largest mixtures of experts have about 70,000.
const MAX_PARAMETERS: usize = 1 << 17;

/// What a network takes at each time step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InputKind {
    /// This many numbers.
    Features(usize),
    /// One token id.
    Tokens,
}

impl InputKind {
    /// How many numbers one step takes.
    pub fn width(self) -> usize {
        match self {
            Self::Features(width) => width,
            Self::Tokens => 1,
        }
    }
}

impl fmt::Display for InputKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Features(width) => write!(f, "{width} features"),
            Self::Tokens => f.write_str("token ids"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// `None` for the graph's input.
    pub operation: Option<Operation>,
    pub inputs: Vec<Span>,
    pub parameters: Vec<ParameterId>,
    pub state: Option<usize>,
    pub width: usize,
    /// The inputs and the result divide into this many equal parts, and the operation runs on each by itself.
    pub parts: usize,
    pub layer: Arc<str>,
}

/// The computation of one agent at one time step.
///
/// The number of agents, the number of steps and the length of a cache appear nowhere in it, so one
/// graph serves them all. Each method checks its shapes and adds an operation; nothing runs yet.
///
/// | For | See |
/// | --- | --- |
/// | elements | [`add`](Self::add), [`multiply`](Self::multiply), [`scale`](Self::scale), [`activate`](Self::activate) |
/// | shapes | [`reshape`](Self::reshape), [`concat`](Self::concat), [`pad`](Self::pad), [`Value::permute`], [`Value::view`] |
/// | products | [`linear`](Self::linear), [`product`](Self::product), [`matmul`](Self::matmul), [`conv2d`](Self::conv2d) |
/// | rows | [`norm`](Self::norm), [`softmax`](Self::softmax), [`gather`](Self::gather), [`rope_at`](Self::rope_at) |
/// | time | [`recurrence`](Self::recurrence), [`attention`](Self::attention), [`scan`](Self::scan) |
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    parameters: Vec<Parameter>,
    by_name: HashMap<String, ParameterId>,
    states: Vec<State>,
    input: InputKind,
    /// The parts of the input that name rows of a table, with the number of rows.
    bounds: Vec<(Range<usize>, usize)>,
    /// The other values that name experts and could be out of range, with the number of experts.
    computed_bounds: Vec<(Value, usize)>,
}

/// An operation that is being added.
struct Addition<'a> {
    operation: Operation,
    inputs: &'a [Value],
    parameters: &'a [ParameterId],
    state: Option<State>,
    parts: usize,
    gives_integers: bool,
}

impl<'a> Addition<'a> {
    fn new(operation: Operation, inputs: &'a [Value]) -> Self {
        Self { operation, inputs, parameters: &[], state: None, parts: 1, gives_integers: false }
    }

    fn with(self, parameters: &'a [ParameterId]) -> Self {
        Self { parameters, ..self }
    }

    fn keeping(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    fn in_parts(self, parts: usize) -> Self {
        Self { parts, ..self }
    }

    fn of_integers(self, gives_integers: bool) -> Self {
        Self { gives_integers, ..self }
    }
}

impl Graph {
    fn parameter(&self, id: ParameterId) -> Result<&Parameter> {
        self.parameters.get(id.0).ok_or_else(|| Error::Invalid("the parameter is of another graph".into()))
    }

    fn dimensions<const N: usize>(&self, id: ParameterId) -> Result<[usize; N]> {
        let Parameter { name, shape, .. } = self.parameter(id)?;
        let wrong = |_| Error::Invalid(format!("`{name}` has shape {shape:?}, expected {N} dimensions"));
        shape.as_slice().try_into().map_err(wrong)
    }

    fn require_shape(&self, id: ParameterId, expected: &[usize]) -> Result<()> {
        let Parameter { name, shape, .. } = self.parameter(id)?;
        if shape == expected { Ok(()) } else { Err(Error::shape(format!("`{name}`"), expected, shape)) }
    }

    /// Checks that `weight` has `shape` and that `bias` has `outputs` elements.
    fn weight_and_bias(
        &self,
        (weight, shape): (ParameterId, &[usize]),
        (bias, outputs): (Option<ParameterId>, usize),
    ) -> Result<Vec<ParameterId>> {
        self.require_shape(weight, shape)?;
        bias.into_iter().try_for_each(|bias| self.require_shape(bias, &[outputs]))?;
        Ok(std::iter::once(weight).chain(bias).collect())
    }

    fn require_known(&self, value: Value) -> Result<()> {
        let span = value.span();
        let known = self.nodes.get(span.node).is_some_and(|node| span.start + span.width <= node.width);
        ensure!(known, Invalid, "the value is of another graph");
        Ok(())
    }

    fn require_floats(&self, value: Value) -> Result<()> {
        self.require_known(value)?;
        if value.is_integer() {
            let is_tokens = value.node == 0 && self.input == InputKind::Tokens;
            ensure!(!is_tokens, Invalid, "token ids are not numbers; begin with an Embedding");
            return Err(Error::Invalid("this takes floats, not integers; see `Value::to_floats`".into()));
        }
        Ok(())
    }

    /// Adds an operation on floats.
    fn apply(&mut self, addition: Addition<'_>, shape: &[usize]) -> Result<Value> {
        addition.inputs.iter().try_for_each(|&input| self.require_floats(input))?;
        self.push(addition, shape)
    }

    /// Adds an operation, after copies of those inputs that are not contiguous.
    fn push(&mut self, addition: Addition<'_>, shape: &[usize]) -> Result<Value> {
        let Addition { operation, inputs, parameters, state, parts, gives_integers } = addition;
        for &id in parameters {
            let parameter @ Parameter { name, dtype, shape, .. } = self.parameter(id)?;
            ensure!(
                parameter.wiring().is_none() || matches!(operation, Operation::Topology(_)),
                Invalid,
                "`{name}` is a wiring, and no weights"
            );
            ensure!(
                !dtype.is_quantized() || (shape.len() == 2 && operation.takes_blocks()),
                Unsupported,
                "`{name}` is {dtype}, but only the matrices of products and lookups can be quantised"
            );
        }
        // This checks the shape before anything is added.
        let mut value = Value::dense(0, 0, shape, gives_integers)?;
        let inputs = inputs.iter().map(|&input| Ok(self.contiguous(input)?.span())).collect::<Result<_>>()?;
        self.states.extend(state);
        for id in parameters.iter().filter(|_| operation.takes_blocks()) {
            self.parameters[id.0].is_matrix |= self.parameters[id.0].shape.len() == 2;
        }
        value.node = self.nodes.len();
        self.nodes.push(Node {
            operation: Some(operation),
            inputs,
            parameters: parameters.to_vec(),
            state: state.map(|_| self.states.len() - 1),
            width: value.width(),
            parts,
            layer: Arc::default(),
        });
        Ok(value)
    }
}

fn same_shape(what: &str, expected: Value, found: Value) -> Result<()> {
    if expected.shape() == found.shape() {
        Ok(())
    } else {
        Err(Error::shape(what, expected.shape(), found.shape()))
    }
}

/// What neurula's other crates need of a [`Graph`], and its users do not.
#[allow(missing_docs, reason = "it is internal")]
pub trait GraphInternals: Sized {
    fn new(input: InputKind) -> Result<(Self, Value)>;

    fn without_input() -> Self;

    /// Adds a value to the end of the input.
    fn extend_input(&mut self, shape: &[usize], is_integer: bool) -> Result<Value>;

    fn declare(&mut self, name: &str, shape: &[usize], dtype: DType, init: Init) -> Result<ParameterId>;

    /// Says which layer the nodes from `first` on belong to.
    fn label(&mut self, first: usize, layer: &str);

    fn freeze(&mut self, id: ParameterId);

    fn find(&self, name: &str) -> Option<ParameterId>;

    fn parameters(&self) -> &[Parameter];

    fn states(&self) -> &[State];

    fn input(&self) -> InputKind;

    /// One more than the largest token id that every table can take.
    fn vocabulary(&self) -> Option<usize>;

    fn bounds(&self) -> &[(Range<usize>, usize)];

    fn computed_bounds(&self) -> &[(Value, usize)];

    /// The number of nodes. Node 0 is the input.
    fn node_count(&self) -> usize;

    /// Whether no step depends on a later one.
    fn is_causal(&self) -> bool;

    /// The most steps that an agent may take, if there is a limit.
    fn context(&self) -> Option<usize>;

    /// Whether the CPU rounds some of its activations to 8 bits.
    fn rounds_activations(&self) -> bool;

    /// Whether the result depends on earlier steps, or on how many there were.
    fn has_time(&self) -> bool;

    /// Checks what can only be known once `output` ends the graph.
    fn finish(&self, output: Value) -> Result<()>;
}

impl GraphInternals for Graph {
    fn new(input: InputKind) -> Result<(Self, Value)> {
        let mut graph = Self::without_input();
        let value = graph.extend_input(&[input.width()], input == InputKind::Tokens)?;
        graph.input = input;
        Ok((graph, value))
    }

    fn without_input() -> Self {
        let (inputs, parameters) = Default::default();
        let nodes = vec![Node {
            operation: None,
            inputs,
            parameters,
            state: None,
            width: 0,
            parts: 1,
            layer: Arc::default(),
        }];
        let (parameters, by_name, states, bounds, computed_bounds) = Default::default();
        Self { nodes, parameters, by_name, states, input: InputKind::Features(0), bounds, computed_bounds }
    }

    fn extend_input(&mut self, shape: &[usize], is_integer: bool) -> Result<Value> {
        let value = Value::dense(0, self.nodes[0].width, shape, is_integer)?;
        let width = value.start + value.width();
        ensure!(width <= MAX_WIDTH, Unsupported, "the inputs would have over {MAX_WIDTH} elements");
        (self.nodes[0].width, self.input) = (width, InputKind::Features(width));
        Ok(value)
    }

    fn declare(&mut self, name: &str, shape: &[usize], dtype: DType, init: Init) -> Result<ParameterId> {
        dtype.require_weight()?;
        let count = element_count(shape)?;
        ensure!(count > 0 && !shape.is_empty(), Invalid, "`{name}` would have the empty shape {shape:?}");
        ensure!(
            count <= i32::MAX as usize,
            Unsupported,
            "`{name}` of shape {shape:?} has over 2^31 elements"
        );
        let id = ParameterId(self.parameters.len());
        ensure!(id.0 < MAX_PARAMETERS, Unsupported, "a network can have at most {MAX_PARAMETERS} tensors");
        let first = *self.by_name.entry(name.to_owned()).or_insert(id);
        ensure!(first == id, Invalid, "two tensors are called `{name}`; name the layers apart");
        let start = self.parameters.last().map_or(0, |last| last.genes.end);
        let genes = start..start + count;
        let (owned, shape) = (name.to_owned(), shape.to_vec());
        self.parameters.push(Parameter {
            name: owned,
            shape,
            dtype,
            init,
            genes,
            is_matrix: false,
            is_frozen: false,
        });
        Ok(id)
    }

    fn label(&mut self, first: usize, layer: &str) {
        let layer = Arc::<str>::from(layer);
        self.nodes[first..].iter_mut().for_each(|node| node.layer = layer.clone());
    }

    fn freeze(&mut self, id: ParameterId) {
        self.parameters[id.0].is_frozen = true;
    }

    fn find(&self, name: &str) -> Option<ParameterId> {
        self.by_name.get(name).copied()
    }

    fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    fn states(&self) -> &[State] {
        &self.states
    }

    fn input(&self) -> InputKind {
        self.input
    }

    fn vocabulary(&self) -> Option<usize> {
        self.bounds.iter().map(|bound| bound.1).min().filter(|_| self.input == InputKind::Tokens)
    }

    fn bounds(&self) -> &[(Range<usize>, usize)] {
        &self.bounds
    }

    fn computed_bounds(&self) -> &[(Value, usize)] {
        &self.computed_bounds
    }

    fn node_count(&self) -> usize {
        self.nodes.len()
    }

    fn is_causal(&self) -> bool {
        !self
            .nodes
            .iter()
            .any(|node| matches!(node.operation, Some(Operation::Attention { causal: false, .. })))
    }

    fn context(&self) -> Option<usize> {
        let limit = |node: &Node| match node.operation {
            Some(Operation::Position { limit }) => Some(limit),
            _ => None,
        };
        self.nodes.iter().filter_map(limit).min()
    }

    fn rounds_activations(&self) -> bool {
        self.nodes.iter().any(|node| {
            node.operation
                .as_ref()
                .is_some_and(|operation| operation.rounds_its_input(&node.parameters, &self.parameters))
        })
    }

    fn has_time(&self) -> bool {
        self.nodes.iter().any(|node| {
            node.state.is_some()
                || node.operation.as_ref().is_some_and(|operation| operation.counts_steps(node.inputs.len()))
        })
    }

    fn finish(&self, output: Value) -> Result<()> {
        self.require_floats(output)?;
        let mut used = vec![false; self.parameters.len()];
        self.nodes.iter().flat_map(|node| &node.parameters).for_each(|id| used[id.0] = true);
        if let Some(unused) = used.iter().position(|used| !used) {
            let name = &self.parameters[unused].name;
            return Err(Error::Invalid(format!("`{name}` is declared, but no operation uses it")));
        }
        let recurrent = self.nodes.iter().any(|node| node.operation == Some(Operation::ReadState));
        ensure!(
            !recurrent || self.is_causal(),
            Unsupported,
            "a recurrence runs step by step, so it cannot share a network with non-causal attention"
        );
        Ok(())
    }
}
