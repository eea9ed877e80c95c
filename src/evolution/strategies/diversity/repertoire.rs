//! What any archive knows about its elites, apart from their genomes.
//!
//! The QD-score adds up how far each elite is above a floor, so that a filled cell never counts for less than an empty one.
//! Without a given floor it is zero, or the lowest fitness of the first generation if that is negative.

use super::Cells;
use crate::evolution::{Elite, Numbers};

#[derive(Clone)]
pub struct Repertoire {
    /// By cell, and NaN where it is empty.
    pub fitness: Vec<f64>,
    /// By cell. They are NaN for an elite from a checkpoint that has none.
    descriptors: Vec<f32>,
    /// NaN until it is known.
    pub floor: f64,
}

/// The share of the cells with this `fitness` that are filled.
pub fn coverage(fitness: &[f64]) -> f64 {
    fitness.iter().filter(|fitness| !fitness.is_nan()).count() as f64 / fitness.len() as f64
}

pub fn qd_score(fitness: &[f64], floor: f64) -> f64 {
    fitness.iter().map(|fitness| (fitness - floor).max(0.0)).sum()
}

impl Repertoire {
    pub fn new(cells: &Cells, floor: Option<f64>) -> Self {
        Self {
            fitness: vec![f64::NAN; cells.count()],
            descriptors: vec![f32::NAN; cells.count() * cells.descriptors()],
            floor: floor.unwrap_or(f64::NAN),
        }
    }

    /// Takes the floor from a generation with this `fitness`, if there is none yet.
    pub fn find_floor(&mut self, fitness: &[f64]) {
        if self.floor.is_nan() {
            self.floor = fitness.iter().copied().filter(|fitness| fitness.is_finite()).fold(0.0, f64::min);
        }
    }

    /// Whether a member with this `fitness` would take `cell`.
    pub fn is_beaten(&self, cell: usize, fitness: f64) -> bool {
        self.fitness[cell].is_nan() || fitness > self.fitness[cell]
    }

    pub fn insert<'a>(&mut self, cell: usize, fitness: f64, descriptors: impl IntoIterator<Item = &'a f32>) {
        let width = self.descriptors.len() / self.fitness.len();
        self.fitness[cell] = fitness;
        self.descriptors[cell * width..][..width]
            .iter_mut()
            .zip(descriptors)
            .for_each(|(own, new)| *own = *new);
    }

    pub fn filled(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.fitness.len()).filter(|&cell| !self.fitness[cell].is_nan())
    }

    /// `genomes` has one for each of the `cells`.
    pub fn elites(&self, cells: &Cells, genomes: &[f32]) -> Vec<Elite> {
        let (width, length) = (cells.descriptors(), genomes.len() / self.fitness.len());
        let elite = |cell: usize| {
            let own = &self.descriptors[cell * width..][..width];
            Elite {
                number: cell,
                objectives: vec![self.fitness[cell]],
                descriptors: if own[0].is_nan() { cells.middle(cell) } else { own.to_vec() },
                values: genomes[cell * length..][..length].to_vec(),
            }
        };
        self.filled().map(elite).collect()
    }

    pub fn state(&mut self) -> [(&'static str, Numbers<'_>); 3] {
        [
            ("fitness", Numbers::F64(&mut self.fitness)),
            ("descriptors", Numbers::F32(&mut self.descriptors)),
            ("floor", Numbers::F64(std::slice::from_mut(&mut self.floor))),
        ]
    }
}
