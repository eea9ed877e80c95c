//! The operations that every backend implements.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Activation;

/// The window of attention that forgets nothing. No agent takes this many steps.
pub const UNBOUNDED: usize = 1 << 31;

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
    /// Parameters: weight, then an optional bias.
    Linear,
    /// One row of the parameter for each token id.
    Gather,
    /// Parameters: weight, then an optional bias.
    Norm {
        /// Whether the mean is subtracted first.
        centered: bool,
        /// Added to the mean square.
        epsilon: f32,
    },
    /// Over the whole width.
    Softmax,
    /// Rotary position embedding.
    Rope {
        /// Radians per position, for each pair of a head.
        frequencies: Arc<[f64]>,
    },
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
    /// What [`Operation::WriteState`] stored at the previous time step.
    ReadState,
    /// Stores its input and passes it on.
    WriteState,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// The number of query heads.
    pub queries: usize,
    /// The number of key and value heads, which divides `queries`.
    pub keys: usize,
    /// The width of one head.
    pub size: usize,
}

impl Heads {
    /// The width of a step's keys, and of its values.
    pub fn key_width(self) -> usize {
        self.keys * self.size
    }

    /// The factor on each score.
    pub fn scale(self) -> f32 {
        (self.size as f32).sqrt().recip()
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

/// An image, and the square window that a convolution moves over it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Image {
    /// Channels, height and width.
    pub shape: [usize; 3],
    /// The side of the window.
    pub kernel: usize,
    /// The distance between neighbouring windows.
    pub stride: usize,
    /// The rows and columns of zeros on every side.
    pub padding: usize,
}

impl Image {
    /// With a stride of 1 and no padding.
    pub fn new(shape: [usize; 3], kernel: usize) -> Self {
        Self { shape, kernel, stride: 1, padding: 0 }
    }

    /// Sets the field `stride`.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Sets the field `padding`.
    pub fn padding(self, padding: usize) -> Self {
        Self { padding, ..self }
    }

    /// The height and width of the result, each 0 if no window fits.
    pub fn output(self) -> [usize; 2] {
        let fitting = |size: usize| {
            let room = self.padding.checked_mul(2)?.checked_add(size)?.checked_sub(self.kernel)?;
            room.checked_div(self.stride)?.checked_add(1)
        };
        [self.shape[1], self.shape[2]].map(|size| fitting(size).unwrap_or(0))
    }
}
