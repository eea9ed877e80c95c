//! The operations that every backend implements.
//!
//! The set is closed: every layer is expressed in it, and a new operation needs a CPU kernel, a shader and a case in
//! `reference/`. An `Operation` carries only its settings, while its operands are in the node or the `Step`. Shapes
//! are checked by the `Graph` methods that add it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Activation, Parameter, ParameterId, ParameterIdInternals, WiringRules};

/// The window of attention that forgets nothing. No agent takes this many steps.
pub const UNBOUNDED: usize = 1 << 31;
/// Integers travel as `f32`, which is exact for magnitudes below this.
pub const INTEGERS: usize = 1 << 24;

/// What one step of a [`Program`](crate::Program) computes. The methods of [`Graph`](crate::Graph)
/// give the mathematics; the notes here give the order of inputs and parameters.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// The values of one parameter, the same at every time step.
    Constant,
    /// The inputs side by side.
    Concat,
    /// A function of each element.
    Activate(Activation),
    /// Two inputs combined element by element.
    Combine(Arithmetic),
    /// A function of each element that has constants.
    Map(Map),
    /// The elements of the first input in other places, among zeros or those of a second input.
    Rearrange(Arc<Rearrangement>),
    /// `x·Wᵀ`. Parameters: weight, then an optional bias.
    Linear,
    /// The same for a quantised weight, with activations that stay `f32`.
    UnroundedLinear,
    /// `x·W`. Parameters: weight, then an optional bias.
    Product,
    /// `activation(x·Gᵀ) · x·Uᵀ`. Parameters: G, U.
    Gated(Activation),
    /// `x·Wᵀ` for the parameter that the second input names.
    Experts,
    /// The ids of the highest scores, then their shares of the softmax.
    Route {
        /// Whether the softmax is over the chosen scores only.
        normalized: bool,
    },
    /// The product of two inputs, `[rows, depth]` and `[depth, columns]`.
    Matmul {
        /// The terms in each sum.
        depth: usize,
    },
    /// The row of the parameter that the input names.
    Gather,
    /// The rows of the first input that the second names.
    Select,
    /// The inner part of the perturbation of each matrix of the next step, with the same inputs. No graph has it.
    Project(Meeting),
    /// The steps that the agent has taken.
    Position {
        /// The most steps that it may take.
        limit: usize,
    },
    /// Parameters: an optional weight, then an optional bias.
    Norm {
        /// Whether the mean is subtracted first.
        centered: bool,
        /// Added to the mean square.
        epsilon: f32,
        /// Added to the weight.
        offset: f32,
    },
    /// Over the whole width.
    Softmax,
    /// Rotary position embedding, by the agent's position or by a second input.
    Rope(Rotation),
    /// Inputs: queries, keys, values. Uses a [`State::Cache`].
    Attention {
        /// How the inputs divide into heads.
        heads: Heads,
        /// Whether a step sees only itself and earlier steps.
        causal: bool,
        /// How many steps a step sees, itself included.
        window: usize,
    },
    /// Parameters: weight, then an optional bias. The state is `[taps - 1, channels]`, oldest first.
    Convolution,
    /// Parameters: weight, then an optional bias.
    ConvolveImage(Image),
    /// Inputs: signal, step size, B, C. Parameters: `A_log`, D. The state is `[state, channels]`.
    Scan,
    /// As [`Operation::Scan`], with one step size, `A_log` and D for each head, and B and C for each group.
    HeadScan {
        /// The groups that the heads form.
        groups: usize,
    },
    /// Each agent's own graph. Its parameter is the wiring, and the state of a recurrent one has the nodes in their order.
    Topology(Arc<WiringRules>),
    /// Parameters: the weight at birth, and its rule. The state is the present weight, `[column, output]`.
    Plastic(Plasticity),
    /// What [`Operation::WriteState`] stored at the previous time step.
    ReadState,
    /// Stores its input and passes it on.
    WriteState,
}

impl Operation {
    /// What a profile calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant => "constant",
            Self::Concat => "concat",
            Self::Activate(_) => "activation",
            Self::Combine(Arithmetic::Add) => "add",
            Self::Combine(Arithmetic::Subtract) => "subtract",
            Self::Combine(Arithmetic::Multiply) => "multiply",
            Self::Map(_) => "map",
            Self::Rearrange(_) => "rearrange",
            Self::Linear | Self::UnroundedLinear => "linear",
            Self::Product => "product",
            Self::Gated(_) => "gated",
            Self::Experts => "experts",
            Self::Route { .. } => "route",
            Self::Matmul { .. } => "matmul",
            Self::Gather | Self::Select => "gather",
            Self::Project(_) => "perturbation",
            Self::Position { .. } => "position",
            Self::Norm { .. } => "norm",
            Self::Softmax => "softmax",
            Self::Rope(_) => "rope",
            Self::Attention { .. } => "attention",
            Self::Convolution => "convolution",
            Self::ConvolveImage(_) => "conv2d",
            Self::Scan | Self::HeadScan { .. } => "scan",
            Self::Topology(_) => "topology",
            Self::Plastic(_) => "plastic",
            Self::ReadState | Self::WriteState => "state",
        }
    }

    /// Whether it is `x·Wᵀ` for one matrix or a gated pair.
    pub fn is_linear(&self) -> bool {
        self.meeting() == Some(Meeting::Columns)
    }

    /// Whether its matrices may be quantised.
    pub fn takes_blocks(&self) -> bool {
        self.meeting().is_some()
    }

    /// How its input meets its matrices, if it has any.
    pub fn meeting(&self) -> Option<Meeting> {
        match self {
            Self::Linear | Self::UnroundedLinear | Self::Gated(_) => Some(Meeting::Columns),
            Self::Product => Some(Meeting::Rows),
            Self::Gather => Some(Meeting::NamedRow),
            Self::Experts => Some(Meeting::Expert),
            _ => None,
        }
    }

    /// Whether the CPU rounds its input to 8 bits, given its own parameters among `all`.
    #[inline]
    pub fn rounds_its_input(&self, own: &[ParameterId], all: &[Parameter]) -> bool {
        matches!(self, Self::Linear | Self::Gated(_) | Self::Experts)
            && own.iter().take(2).any(|id| all[id.index()].dtype.is_quantized())
    }

    /// Whether, with this many inputs, it reads how many steps an agent has taken.
    pub fn counts_steps(&self, inputs: usize) -> bool {
        matches!((self, inputs), (Self::Rope(_), 1) | (Self::Attention { .. } | Self::Position { .. }, _))
    }
}

/// The options of a layer whose weights follow a Hebbian rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plasticity {
    /// The rule sees the outputs after it.
    pub activation: Activation,
    /// Whether the weights have a last column, whose input is 1.
    pub has_bias: bool,
    /// The output by which every change is multiplied.
    pub gate: Option<usize>,
    /// The bound of a weight.
    pub limit: f32,
}

impl Plasticity {
    /// The numbers in the rule of one weight: η, A, B, C and D.
    pub const TERMS: usize = 5;
}

/// How the input of an operation meets its matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// An element for each column.
    Columns,
    /// An element for each row.
    Rows,
    /// It names one row.
    NamedRow,
    /// An element for each column of the matrix that the second input names.
    Expert,
}

impl Meeting {
    /// Whether the outputs are the columns.
    pub fn meets_rows(self) -> bool {
        matches!(self, Self::Rows | Self::NamedRow)
    }
}

/// A function of one number. NaN stays NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Map {
    /// Times this.
    Scale(f32),
    /// Kept between these.
    Clamp(f32, f32),
    /// Without its fraction, or NaN if its magnitude is [`INTEGERS`] or more.
    Whole,
    /// Rounded to the nearest `f16`.
    Half,
}

/// Where each element of an output comes from. All four lists have an entry for each dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rearrangement {
    /// The output's shape.
    pub shape: Vec<usize>,
    /// Where the source starts in the output.
    pub corner: Vec<usize>,
    /// The source's shape.
    pub extent: Vec<usize>,
    /// The elements between neighbours in the source.
    pub strides: Vec<usize>,
}

impl Rearrangement {
    /// Where in the source an `element` of the output comes from, if it does.
    pub fn source(&self, mut element: usize) -> Option<usize> {
        let Self { shape, corner, extent, strides } = self;
        (0..shape.len()).rev().try_fold(0, |source, axis| {
            let index =
                (element % shape[axis]).checked_sub(corner[axis]).filter(|&index| index < extent[axis])?;
            element /= shape[axis];
            Some(source + index * strides[axis])
        })
    }
}

/// How rotary position embedding turns each head. Element `i` pairs with element `i + frequencies.len()`,
/// and those after the last pair stay as they are.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rotation {
    /// Radians per position, for each pair.
    pub(crate) frequencies: Arc<[f64]>,
    pub(crate) head: usize,
    pub(crate) amplitude: f32,
}

/// What neurula's other crates need of a [`Rotation`], and its users do not.
pub trait RotationInternals {
    /// The frequencies, the width of a head and the amplitude.
    fn parts(&self) -> (&[f64], usize, f32);
}

impl RotationInternals for Rotation {
    fn parts(&self) -> (&[f64], usize, f32) {
        (&self.frequencies, self.head, self.amplitude)
    }
}

impl Rotation {
    /// Pair `i` turns by `frequencies[i]` radians for each position. A head is just these pairs.
    pub fn new(frequencies: &[f64]) -> Self {
        Self { frequencies: frequencies.into(), head: 2 * frequencies.len(), amplitude: 1.0 }
    }

    /// Makes heads this wide, of which only the start turns.
    pub fn head(self, head: usize) -> Self {
        Self { head, ..self }
    }

    /// Multiplies the elements that turn by `amplitude`.
    pub fn amplitude(self, amplitude: f32) -> Self {
        Self { amplitude, ..self }
    }
}

/// How [`Graph::attention`](crate::Graph::attention) compares queries with keys.
#[derive(Clone, Copy, Debug)]
pub struct Scoring {
    pub(crate) head: usize,
    pub(crate) causal: bool,
    pub(crate) window: Option<usize>,
    pub(crate) scale: f32,
    pub(crate) cap: Option<f32>,
}

impl Scoring {
    /// Causal attention with heads of this width, whose scores are divided by its square root.
    pub fn new(head: usize) -> Self {
        Self { head, causal: true, window: None, scale: (head as f32).sqrt().recip(), cap: None }
    }

    /// If not causal, a step also sees the later steps of the same tick.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Lets a step see, and the agent keep, only this many steps, the current one included.
    pub fn window(self, steps: impl Into<Option<usize>>) -> Self {
        Self { window: steps.into(), ..self }
    }

    /// Sets the factor on each score.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Replaces each scaled score `s` by `cap · tanh(s / cap)`.
    pub fn soft_cap(self, cap: impl Into<Option<f32>>) -> Self {
        Self { cap: cap.into(), ..self }
    }
}

/// An operation on two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// `a + b`
    Add,
    /// `a - b`
    Subtract,
    /// `a · b`
    Multiply,
}

/// The heads of grouped-query attention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heads {
    /// The number of query heads.
    pub queries: usize,
    /// The number of key and value heads, which divides `queries`.
    pub keys: usize,
    /// The width of one head.
    pub size: usize,
    /// The factor on each score.
    pub scale: f32,
    /// The bound of the scores' soft cap.
    pub cap: Option<f32>,
}

impl Heads {
    /// The width of a step's keys, and of its values.
    pub fn key_width(self) -> usize {
        self.keys * self.size
    }
}

/// Memory that each agent keeps between ticks. Every backend lays it out the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// This many numbers, which count as zeros until the agent's first step.
    Fixed(usize),
    /// The keys and then the values of recent steps. Step `n` is entry `n % window`.
    Cache {
        /// The numbers in one entry.
        width: usize,
        /// The most entries.
        window: usize,
    },
}

impl State {
    /// The numbers held by an agent that has taken `steps`, at least one.
    pub fn length(self, steps: usize) -> usize {
        match self {
            Self::Fixed(length) => length,
            Self::Cache { width, window } => width * steps.min(window),
        }
    }
}

/// How the window of a convolution moves over an image. Each setting is for the height, then the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Sliding {
    /// The distance between neighbouring windows.
    pub stride: [usize; 2],
    /// The zeros on both sides of the image.
    pub padding: [usize; 2],
    /// The distance between neighbouring taps.
    pub dilation: [usize; 2],
}

impl Default for Sliding {
    /// A stride and a dilation of 1, and no padding.
    fn default() -> Self {
        Self { stride: [1; 2], padding: [0; 2], dilation: [1; 2] }
    }
}

impl Sliding {
    /// Sets the field `stride`.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the field `padding`.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// Sets the field `dilation`.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }
}

/// An image, and the window that a convolution moves over it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    /// Channels, height and width.
    pub shape: [usize; 3],
    /// The window's taps, down and across.
    pub kernel: [usize; 2],
    /// How it moves.
    pub sliding: Sliding,
}

impl Image {
    /// The height and width of the result, each 0 if no window fits.
    pub fn output(self) -> [usize; 2] {
        let Sliding { stride, padding, dilation } = self.sliding;
        let fitting = |axis: usize| {
            let reach = self.kernel[axis].checked_sub(1)?.checked_mul(dilation[axis])?;
            let padded = padding[axis].checked_mul(2)?.checked_add(self.shape[1 + axis])?;
            padded.checked_sub(reach)?.checked_sub(1)?.checked_div(stride[axis])?.checked_add(1)
        };
        [0, 1].map(|axis| fitting(axis).unwrap_or(0))
    }

    /// The row (axis 0) or column (axis 1) that a tap of a window meets. In the padding it wraps round to an
    /// index that is out of range.
    #[inline(always)]
    pub fn tap(&self, axis: usize, window: usize, tap: usize) -> usize {
        let Sliding { stride, padding, dilation } = &self.sliding;
        (window * stride[axis] + tap * dilation[axis]).wrapping_sub(padding[axis])
    }
}
