//! The operation graph that layers lower to.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Activation, Arithmetic, DType, Error, Heads, Image, Init, Operation, Parameter, ParameterId, Result,
    State, UNBOUNDED, element_count, ensure,
};

/// The widest value and the largest vocabulary. Token ids travel as `f32`, which is exact up to here.
pub const MAX_WIDTH: usize = 1 << 24;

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

/// A vector that exists for each agent at each time step. It belongs to the [`Graph`] that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub(crate) node: usize,
    /// A slice is not an operation: it is the same node with another start and width.
    pub(crate) start: usize,
    pub(crate) width: usize,
}

impl Value {
    /// How many numbers it holds at one time step.
    pub fn width(self) -> usize {
        self.width
    }

    /// The `width` numbers from `start` on. This costs nothing at run time.
    pub fn slice(self, start: usize, width: usize) -> Result<Self> {
        let fits = width > 0 && start.checked_add(width).is_some_and(|end| end <= self.width);
        ensure!(
            fits,
            Invalid,
            "a slice of {width} from {start} does not fit a value of width {}",
            self.width
        );
        Ok(Self { node: self.node, start: self.start + start, width })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// `None` for the graph's input.
    pub operation: Option<Operation>,
    pub inputs: Vec<Value>,
    pub parameters: Vec<ParameterId>,
    pub state: Option<usize>,
    pub width: usize,
}

/// The computation of one agent at one time step.
///
/// The number of agents, the number of steps and the length of a cache appear nowhere in it, so one
/// graph serves them all. Each method checks its shapes and adds one operation; nothing runs yet.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    parameters: Vec<Parameter>,
    states: Vec<State>,
    input: InputKind,
    vocabulary: Option<usize>,
}

/// What the rest of neurula needs in order to assemble and compile a graph. Layers use none of it.
#[doc(hidden)]
impl Graph {
    pub fn new(input: InputKind) -> Result<(Self, Value)> {
        let mut graph = Self { nodes: vec![], parameters: vec![], states: vec![], input, vocabulary: None };
        let value = graph.push(None, &[], &[], None, input.width())?;
        Ok((graph, value))
    }

    pub fn declare(&mut self, name: &str, shape: &[usize], dtype: DType, init: Init) -> Result<ParameterId> {
        dtype.require_weight()?;
        let count = element_count(shape)?;
        ensure!(count > 0 && !shape.is_empty(), Invalid, "`{name}` would have the empty shape {shape:?}");
        ensure!(
            count <= i32::MAX as usize,
            Unsupported,
            "`{name}` of shape {shape:?} has over 2^31 elements"
        );
        ensure!(self.find(name).is_none(), Invalid, "two tensors are called `{name}`; name the layers apart");
        let start = self.parameters.last().map_or(0, |last| last.genes.end);
        let genes = start..start + count;
        self.parameters.push(Parameter { name: name.to_owned(), shape: shape.to_vec(), dtype, init, genes });
        Ok(ParameterId(self.parameters.len() - 1))
    }

    pub fn find(&self, name: &str) -> Option<ParameterId> {
        self.parameters.iter().position(|parameter| parameter.name == name).map(ParameterId)
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub fn states(&self) -> &[State] {
        &self.states
    }

    pub fn input(&self) -> InputKind {
        self.input
    }

    /// One more than the largest token id that every table can take.
    pub fn vocabulary(&self) -> Option<usize> {
        self.vocabulary
    }

    /// The number of nodes. Node 0 is the input.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Whether no step depends on a later one.
    pub fn is_causal(&self) -> bool {
        !self
            .nodes
            .iter()
            .any(|node| matches!(node.operation, Some(Operation::Attention { causal: false, .. })))
    }

    /// Checks what can only be known once `output` ends the graph.
    pub fn finish(&self, output: Value) -> Result<()> {
        self.numbers(output)?;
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

impl Graph {
    /// The elements of a parameter with one dimension, as a value.
    pub fn constant(&mut self, parameter: ParameterId) -> Result<Value> {
        let [width] = self.dimensions(parameter)?;
        self.apply(Operation::Constant, &[], &[parameter], None, width)
    }

    /// The values side by side.
    pub fn concat(&mut self, values: &[Value]) -> Result<Value> {
        self.apply(Operation::Concat, values, &[], None, values.iter().map(|value| value.width).sum())
    }

    /// `activation` of each element.
    pub fn activate(&mut self, x: Value, activation: Activation) -> Result<Value> {
        if activation == Activation::Identity {
            return self.numbers(x).map(|()| x);
        }
        self.apply(Operation::Activate(activation), &[x], &[], None, x.width)
    }

    /// `a + b`, element by element.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.combine(Arithmetic::Add, a, b)
    }

    /// `a - b`, element by element.
    pub fn subtract(&mut self, a: Value, b: Value) -> Result<Value> {
        self.combine(Arithmetic::Subtract, a, b)
    }

    /// `a · b`, element by element.
    pub fn multiply(&mut self, a: Value, b: Value) -> Result<Value> {
        self.combine(Arithmetic::Multiply, a, b)
    }

    /// `x·Wᵀ + bias`, for a `weight` of shape `[outputs, inputs]`.
    pub fn linear(&mut self, x: Value, weight: ParameterId, bias: Option<ParameterId>) -> Result<Value> {
        let [outputs, _] = self.dimensions(weight)?;
        let parameters = self.weight_and_bias(weight, &[outputs, x.width], bias)?;
        self.apply(Operation::Linear, &[x], &parameters, None, outputs)
    }

    /// The row of `table`, of shape `[vocabulary, width]`, that the token id `ids` names.
    pub fn gather(&mut self, ids: Value, table: ParameterId) -> Result<Value> {
        ensure!(self.is_tokens(ids), Invalid, "a lookup needs token ids, but its input is numbers");
        let [vocabulary, width] = self.dimensions(table)?;
        ensure!(vocabulary <= MAX_WIDTH, Unsupported, "a vocabulary of {vocabulary} is over {MAX_WIDTH}");
        self.vocabulary = Some(self.vocabulary.map_or(vocabulary, |other| other.min(vocabulary)));
        self.push(Some(Operation::Gather), &[ids], &[table], None, width)
    }

    /// `x / √(mean(x²) + epsilon) · weight`
    pub fn rms_norm(&mut self, x: Value, weight: ParameterId, epsilon: f32) -> Result<Value> {
        self.norm(x, weight, None, false, epsilon)
    }

    /// `(x - mean(x)) / √(variance(x) + epsilon) · weight + bias`
    pub fn layer_norm(
        &mut self,
        x: Value,
        weight: ParameterId,
        bias: Option<ParameterId>,
        epsilon: f32,
    ) -> Result<Value> {
        self.norm(x, weight, bias, true, epsilon)
    }

    /// `exp(x) / sum(exp(x))`
    pub fn softmax(&mut self, x: Value) -> Result<Value> {
        self.apply(Operation::Softmax, &[x], &[], None, x.width)
    }

    /// Rotary position embedding of heads that are twice as wide as `frequencies` is long. Element `i`
    /// of a head pairs with element `i + frequencies.len()`, and the pair turns by `frequencies[i]`
    /// radians for each step that the agent has taken.
    pub fn rope(&mut self, x: Value, frequencies: &[f64]) -> Result<Value> {
        let head = 2 * frequencies.len();
        ensure!(
            x.width.is_multiple_of(head),
            Invalid,
            "RoPE heads of {head} do not divide width {}",
            x.width
        );
        ensure!(frequencies.iter().all(|f| f.is_finite()), Invalid, "RoPE frequencies must be finite");
        self.apply(Operation::Rope { frequencies: frequencies.into() }, &[x], &[], None, x.width)
    }

    /// Scaled dot-product attention with heads of `head_size`, over every key and value that the agent
    /// has seen. Fewer key heads than query heads make it grouped-query attention. If it is not `causal`,
    /// a step also sees the later steps of the same tick. With a `window`, which must be causal, a step sees
    /// and the agent keeps only that many steps, the current one included.
    pub fn attention(
        &mut self,
        [queries, keys, values]: [Value; 3],
        head_size: usize,
        causal: bool,
        window: Option<usize>,
    ) -> Result<Value> {
        ensure!(causal || window.is_none(), Unsupported, "a sliding window needs causal attention");
        let window = window.unwrap_or(UNBOUNDED).min(UNBOUNDED);
        ensure!(window > 0, Invalid, "a sliding window must hold at least one step");
        same_width("the values of attention", keys, values)?;
        ensure!(
            keys.width.is_multiple_of(head_size) && queries.width.is_multiple_of(keys.width),
            Invalid,
            "queries of width {} and keys of width {} do not make whole groups of heads of {head_size}",
            queries.width,
            keys.width
        );
        let heads =
            Heads { queries: queries.width / head_size, keys: keys.width / head_size, size: head_size };
        let cache = self.state(State::Cache { width: 2 * keys.width, window });
        self.apply(
            Operation::Attention { heads, causal, window },
            &[queries, keys, values],
            &[],
            cache,
            queries.width,
        )
    }

    /// Causal convolution of each channel over time, for a `weight` of shape `[channels, 1, taps]` whose
    /// last tap meets the current step.
    pub fn convolution(&mut self, x: Value, weight: ParameterId, bias: Option<ParameterId>) -> Result<Value> {
        let [_, _, taps] = self.dimensions(weight)?;
        let parameters = self.weight_and_bias(weight, &[x.width, 1, taps], bias)?;
        let window = self.state(State::Fixed((taps - 1) * x.width));
        self.apply(Operation::Convolution, &[x], &parameters, window, x.width)
    }

    /// Convolution of `x`, an image laid flat as `[channel, y, x]`, with a `weight` of shape
    /// `[outputs, channels, kernel, kernel]`. The result is laid flat in the same way.
    pub fn convolve_image(
        &mut self,
        x: Value,
        image: Image,
        weight: ParameterId,
        bias: Option<ParameterId>,
    ) -> Result<Value> {
        let ([outputs, _, _, _], [height, width]) = (self.dimensions(weight)?, image.output());
        let Image { shape, kernel, stride, padding } = image;
        ensure!(
            element_count(&shape)? == x.width,
            Invalid,
            "an image of {shape:?} is not the input's {} numbers",
            x.width
        );
        ensure!(
            height.min(width) > 0 && stride.max(padding) <= MAX_WIDTH,
            Invalid,
            "a kernel of {kernel} with stride {stride} and padding {padding} does not fit an image of {shape:?}"
        );
        let parameters = self.weight_and_bias(weight, &[outputs, shape[0], kernel, kernel], bias)?;
        self.apply(
            Operation::ConvolveImage(image),
            &[x],
            &parameters,
            None,
            element_count(&[outputs, height, width])?,
        )
    }

    /// Mamba's selective scan. Each channel keeps a state `h` as wide as `b` and `c`:
    /// `h ← exp(-step·exp(a_log))·h + step·b·x`, and the result is `h·c + d·x`.
    /// `a_log` has shape `[channels, state]` and `d` has shape `[channels]`.
    pub fn scan(&mut self, [x, step, b, c]: [Value; 4], a_log: ParameterId, d: ParameterId) -> Result<Value> {
        same_width("the step size of a scan", x, step)?;
        same_width("C of a scan", b, c)?;
        let parameters = self.weight_and_bias(a_log, &[x.width, b.width], Some(d))?;
        let state = self.state(State::Fixed(b.width * x.width));
        self.apply(Operation::Scan, &[x, step, b, c], &parameters, state, x.width)
    }

    /// A state of `width` numbers that starts at zero. At each time step `update` gets the previous
    /// state and returns the next, which is also the result.
    pub fn recurrence(
        &mut self,
        width: usize,
        update: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let state = self.state(State::Fixed(width));
        let previous = self.apply(Operation::ReadState, &[], &[], state, width)?;
        let next = update(self, previous)?;
        same_width("the next state of a recurrence", previous, next)?;
        self.apply(Operation::WriteState, &[next], &[], state, width)
    }

    fn combine(&mut self, arithmetic: Arithmetic, a: Value, b: Value) -> Result<Value> {
        same_width("the second operand", a, b)?;
        self.apply(Operation::Combine(arithmetic), &[a, b], &[], None, a.width)
    }

    fn norm(
        &mut self,
        x: Value,
        weight: ParameterId,
        bias: Option<ParameterId>,
        centered: bool,
        epsilon: f32,
    ) -> Result<Value> {
        ensure!(epsilon >= 0.0 && epsilon.is_finite(), Invalid, "epsilon is {epsilon}; it must be 0 or more");
        let parameters = self.weight_and_bias(weight, &[x.width], bias)?;
        self.apply(Operation::Norm { centered, epsilon }, &[x], &parameters, None, x.width)
    }

    fn parameter(&self, id: ParameterId) -> Result<&Parameter> {
        self.parameters.get(id.0).ok_or_else(|| Error::Invalid("the parameter is of another graph".into()))
    }

    fn dimensions<const N: usize>(&self, id: ParameterId) -> Result<[usize; N]> {
        let Parameter { name, shape, .. } = self.parameter(id)?;
        let wrong = |_| Error::Invalid(format!("`{name}` has shape {shape:?}, expected {N} dimensions"));
        shape.as_slice().try_into().map_err(wrong)
    }

    /// Checks that `weight` has `shape` and that `bias` has an element for each of its rows.
    fn weight_and_bias(
        &self,
        weight: ParameterId,
        shape: &[usize],
        bias: Option<ParameterId>,
    ) -> Result<Vec<ParameterId>> {
        let ids: Vec<_> = std::iter::once(weight).chain(bias).collect();
        for (&id, expected) in ids.iter().zip([shape, &shape[..1]]) {
            let parameter = self.parameter(id)?;
            if parameter.shape != expected {
                return Err(Error::shape(format!("`{}`", parameter.name), expected, &parameter.shape));
            }
        }
        Ok(ids)
    }

    fn is_tokens(&self, value: Value) -> bool {
        value.node == 0 && self.input == InputKind::Tokens
    }

    fn numbers(&self, value: Value) -> Result<()> {
        let known = self.nodes.get(value.node).is_some_and(|node| value.start + value.width <= node.width);
        ensure!(known, Invalid, "the value is of another graph");
        ensure!(!self.is_tokens(value), Invalid, "token ids are not numbers; begin with an Embedding");
        Ok(())
    }

    fn state(&mut self, state: State) -> Option<usize> {
        self.states.push(state);
        Some(self.states.len() - 1)
    }

    /// Adds an operation on numbers.
    fn apply(
        &mut self,
        operation: Operation,
        inputs: &[Value],
        parameters: &[ParameterId],
        state: Option<usize>,
        width: usize,
    ) -> Result<Value> {
        inputs.iter().try_for_each(|&input| self.numbers(input))?;
        self.push(Some(operation), inputs, parameters, state, width)
    }

    fn push(
        &mut self,
        operation: Option<Operation>,
        inputs: &[Value],
        parameters: &[ParameterId],
        state: Option<usize>,
        width: usize,
    ) -> Result<Value> {
        ensure!(
            (1..=MAX_WIDTH).contains(&width),
            Invalid,
            "a width must be from 1 to {MAX_WIDTH}, not {width}"
        );
        self.nodes.push(Node {
            operation,
            inputs: inputs.to_vec(),
            parameters: parameters.to_vec(),
            state,
            width,
        });
        Ok(Value { node: self.nodes.len() - 1, start: 0, width })
    }
}

fn same_width(what: &str, expected: Value, found: Value) -> Result<()> {
    if expected.width == found.width {
        Ok(())
    } else {
        Err(Error::shape(what, &[expected.width], &[found.width]))
    }
}
