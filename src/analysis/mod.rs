//! Comparing networks: their tensors, their behaviour, and whole populations of them.
//!
//! Nothing here is part of a tick. `neurula::dna` is its public face, together with the genomes of the systems.

mod behaviour;
mod diff;
mod distances;
mod options;
mod page;
mod parameters;
mod population;
mod series;

#[cfg(feature = "cli")]
pub use self::parameters::turned;
pub use self::{
    behaviour::{Behaviour, Divergence},
    diff::{Comparison, Distance, Finding, Genes, Group, Picture, Report, TensorDiff, diff},
    distances::Distances,
    options::{OptionDiff, Options},
    page::Page,
    parameters::Parameters,
    population::{Diversity, Population},
    series::{Event, Series, Trajectory},
};
