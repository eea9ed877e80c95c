//! What a strategy is told about a generation, and what it keeps of the best.
//!
//! Every member has a fitness. Descriptors say how it behaved, and place it in an archive. Further objectives stand beside
//! the fitness in a search for a front. The members of an archive or a front are its elites.

use ndarray::Array2;
use neurula_tensor::ensure;

use crate::Result;

/// How the members of a generation did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scores {
    /// Higher is better, and NaN is a failure.
    pub fitness: Vec<f64>,
    /// For an archive: `[member, descriptor]`, which say how each member behaved. It may be empty.
    pub descriptors: Array2<f32>,
    /// For NSGA-II: `[member, objective]`, with the objectives that follow the fitness. It may be empty.
    pub further_objectives: Array2<f64>,
    /// Why one of the members that failed did so.
    pub failure: Option<String>,
    /// The steps of a simulator that they took in all, for a [budget in steps](crate::evolution::Budget::of_steps).
    pub steps: u64,
}

impl Scores {
    /// Without descriptors.
    pub fn new(fitness: impl IntoIterator<Item = f64>) -> Self {
        Self { fitness: fitness.into_iter().collect(), ..Self::default() }
    }

    /// From each member's objectives, of which the first is its fitness. Higher is better in all of them.
    pub fn of_objectives(objectives: impl IntoIterator<Item = impl AsRef<[f64]>>) -> Self {
        let rows = Vec::from_iter(objectives);
        let rows = rows.iter().map(|row| row.as_ref().split_first().unwrap_or((&f64::NAN, &[])));
        Self {
            further_objectives: padded(rows.clone().map(|(_, further)| further)),
            ..Self::new(rows.map(|(&fitness, _)| fitness))
        }
    }

    /// Sets each member's descriptors. One that has failed needs none.
    pub fn described(self, descriptors: impl IntoIterator<Item = impl AsRef<[f32]>>) -> Self {
        Self { descriptors: padded(descriptors), ..self }
    }

    /// The fitnesses, if there are `size` of them and not all are NaN.
    pub(super) fn checked(&self, size: usize) -> Result<&[f64]> {
        let count = self.fitness.len();
        ensure!(count == size, Invalid, "there are {count} fitnesses for {size} members");
        let cause = self.failure.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        ensure!(!self.fitness.iter().all(|fitness| fitness.is_nan()), Invalid, "every fitness is NaN{cause}");
        Ok(&self.fitness)
    }
}

/// As a matrix, in which NaN fills the short rows.
pub fn padded<T: Copy + From<f32>>(rows: impl IntoIterator<Item = impl AsRef<[T]>>) -> Array2<T> {
    let rows = Vec::from_iter(rows);
    let width = rows.iter().map(|row| row.as_ref().len()).max().unwrap_or(0);
    Array2::from_shape_fn((rows.len(), width), |(row, column)| {
        rows[row].as_ref().get(column).copied().unwrap_or(f32::NAN.into())
    })
}

/// A member of an archive, or of a front.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Elite {
    /// Its cell in an archive, or its place on a front from the fittest down.
    pub number: usize,
    /// Its fitness, which on a front is followed by its further objectives.
    pub objectives: Vec<f64>,
    /// How it behaved. A front has none.
    pub descriptors: Vec<f32>,
    /// The numbers that evolve.
    pub values: Vec<f32>,
}
