//! The operations that every backend implements.

use std::sync::Arc;

use crate::Activation;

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
    },
    /// Parameters: weight, then an optional bias. The state is `[taps - 1, channels]`, oldest first.
    Convolution,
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
    /// This many numbers for each step taken: the keys, then the values.
    Cache(usize),
}
