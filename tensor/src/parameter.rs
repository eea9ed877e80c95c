//! The learned tensors that a graph declares.
//!
//! Parameters lie end to end in the genome, in the order of their declaration. Each draws its random values from a fork
//! of the noise that is labelled by its offset there, so they can be drawn in any order. Frozen tensors and statistics
//! have genes too, but evolution leaves them alone.

use std::{ops::Range, sync::Arc};

use crate::{DType, Noise, WiringInternals, WiringRules};

/// Names a parameter of a [`Graph`](crate::Graph).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParameterId(pub(crate) usize);

/// How a parameter's first values, and those of a random genome, are drawn.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// Every element has this value.
    Constant(f32),
    /// Every element starts at this value, and is measured, not learned: a random genome copies the layer's
    /// values, and mutation leaves them alone.
    Statistic(f32),
    /// Uniform between the two bounds.
    Uniform(f32, f32),
    /// The natural logarithm of 1, 2, 3 and so on along the last dimension.
    LogOfColumn,
    /// The table of a founder's wiring.
    #[doc(hidden)]
    Wiring(Arc<WiringRules>),
}

impl Init {
    /// Uniform in ±1/√`inputs`, which is PyTorch's default for a linear layer.
    pub fn fan_in(inputs: usize) -> Self {
        let bound = (inputs.max(1) as f32).sqrt().recip();
        Self::Uniform(-bound, bound)
    }
}

/// A parameter's declaration. Its values are kept by layers and by pools of genomes.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// The name, unique in the network.
    pub name: String,
    /// The shape, as PyTorch would have it.
    pub shape: Vec<usize>,
    /// How the values are stored.
    pub dtype: DType,
    /// How random values are drawn.
    pub init: Init,
    /// Where the values lie in the genome.
    pub genes: Range<usize>,
    /// Whether it is the matrix of a product or of a lookup.
    pub is_matrix: bool,
    /// Whether its layer is frozen.
    pub is_frozen: bool,
}

impl Parameter {
    /// The shape as a matrix: the first dimension by all the others.
    ///
    /// Backends mostly store that matrix transposed. Rows are outputs or channels in every operation, so the
    /// lanes of a vector and neighbouring GPU threads then read neighbouring elements.
    pub fn matrix(&self) -> [usize; 2] {
        [self.shape[0], self.genes.len() / self.shape[0]]
    }

    /// Whether evolution may change it.
    pub fn evolves(&self) -> bool {
        !self.is_frozen && !matches!(self.init, Init::Statistic(_))
    }

    /// Whether it evolves as plain numbers, which take noise.
    pub fn is_learned(&self) -> bool {
        self.evolves() && self.wiring().is_none()
    }

    /// The rules of its layer, if it is the table of a wiring.
    pub fn wiring(&self) -> Option<&Arc<WiringRules>> {
        if let Init::Wiring(rules) = &self.init { Some(rules) } else { None }
    }

    /// What a step reads of it. For a wiring, that is an estimate.
    pub fn bytes(&self) -> usize {
        self.wiring().map_or(self.dtype.bytes(self.genes.len()), |rules| 12 * rules.usual_links())
    }

    /// Draws this parameter's values from the stream of a network or an agent.
    pub fn draw(&self, noise: Noise, values: &mut [f32]) {
        match self.init {
            Init::Constant(value) | Init::Statistic(value) => values.fill(value),
            Init::Uniform(low, high) => noise.fork(self.genes.start as u64).fill_uniform(values, low, high),
            Init::Wiring(ref rules) => rules.founder(noise.fork(self.genes.start as u64)).write_table(values),
            Init::LogOfColumn => {
                let columns = (1..=self.shape[self.shape.len() - 1]).cycle();
                values.iter_mut().zip(columns).for_each(|(value, column)| *value = (column as f32).ln());
            }
        }
    }
}

/// What neurula's other crates need of a [`ParameterId`], and its users do not.
pub trait ParameterIdInternals: Sized {
    /// The parameter's position among those of its graph.
    fn index(self) -> usize;
}

impl ParameterIdInternals for ParameterId {
    #[inline]
    fn index(self) -> usize {
        self.0
    }
}
