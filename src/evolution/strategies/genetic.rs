//! A genetic algorithm with truncation selection and elitism.

use rayon::prelude::*;

use super::{Draws, Numbers, Scores, Strategy, deviation, ranks, widen};
use crate::{
    Result,
    evolution::{Space, space::zeros},
};

pub struct Genetic {
    draws: Draws,
    /// The elites, and then the children.
    members: Vec<f32>,
    /// The best of the generation before.
    best: Vec<f32>,
    parents: usize,
    elites: usize,
    sigma: f32,
}

impl Genetic {
    pub fn new(
        space: &Space,
        draws: Draws,
        [size, parents, elites]: [usize; 3],
        [sigma, spread]: [f64; 2],
    ) -> Result<Self> {
        let best = space.start().to_vec();
        let mut members = zeros(size, best.len())?;
        members
            .par_chunks_mut(best.len())
            .enumerate()
            .for_each(|(member, values)| draws.founder(member, space, spread, values));
        Ok(Self { draws, members, best, parents, elites, sigma: sigma as f32 })
    }

    fn member(&self, member: usize) -> &[f32] {
        &self.members[member * self.best.len()..][..self.best.len()]
    }
}

impl Strategy for Genetic {
    fn size(&self) -> usize {
        self.members.len() / self.best.len()
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        widen(self.member(member), values);
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let fitness = scores.checked(self.size())?;
        let mut order = ranks::order(fitness);
        order.retain(|&member| !fitness[member].is_nan());
        order.truncate(self.parents.max(self.elites));
        let survivors: Vec<_> = order.iter().map(|&member| self.member(member).to_vec()).collect();
        self.draws.generation += 1;
        self.members.par_chunks_mut(self.best.len()).enumerate().for_each(|(member, values)| {
            if member < self.elites.min(survivors.len()) {
                return values.copy_from_slice(&survivors[member]);
            }
            let noise = self.draws.of(member);
            let parent = &survivors[noise.fork(0).bits(0) as usize % self.parents.min(survivors.len())];
            for ((index, value), gene) in (0..).zip(values).zip(parent) {
                *value = gene + self.sigma * noise.normal(index);
            }
        });
        self.best.copy_from_slice(&survivors[0]);
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        self.best.clone()
    }

    fn diversity(&self) -> f64 {
        deviation(self.members.chunks(self.best.len()), self.best.len())
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        vec![
            ("generation", Numbers::Count(&mut self.draws.generation)),
            ("members", Numbers::F32(&mut self.members)),
            ("best", Numbers::F32(&mut self.best)),
        ]
    }
}
