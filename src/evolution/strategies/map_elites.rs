//! MAP-Elites (arXiv 1504.04909), with the variation of Vassiliades and Mouret (arXiv 1804.03906).

use neurula_tensor::ensure;

use super::{Draws, Numbers, Scores, Strategy, deviation, ranks, widen};
use crate::{
    Result,
    evolution::{Space, space::zeros},
};

/// The deviation of a child along the line between its parents, as a share of their distance.
const ALONG_LINE: f32 = 0.2;

pub struct MapElites {
    draws: Draws,
    space: Space,
    size: usize,
    side: usize,
    sigma: f32,
    spread: f64,
    /// By cell.
    fitness: Vec<f64>,
    elites: Vec<f32>,
}

impl MapElites {
    pub fn new(
        space: &Space,
        draws: Draws,
        [size, side]: [usize; 2],
        [sigma, spread]: [f64; 2],
    ) -> Result<Self> {
        let (fitness, elites) = (vec![f64::NAN; side * side], zeros(side * side, space.start().len())?);
        Ok(Self { draws, space: space.clone(), size, side, sigma: sigma as f32, spread, fitness, elites })
    }

    fn filled(&self) -> impl Iterator<Item = &[f32]> + Clone {
        let cells = self.elites.chunks(self.space.start().len()).zip(&self.fitness);
        cells.filter(|(_, fitness)| !fitness.is_nan()).map(|(elite, _)| elite)
    }

    fn child(&self, member: usize) -> Vec<f32> {
        let (filled, noise) = (Vec::from_iter(self.filled()), self.draws.of(member));
        let mut values = self.space.start().to_vec();
        if filled.is_empty() {
            self.draws.founder(member, &self.space, self.spread, &mut values);
            return values;
        }
        let [first, second] = [0, 1].map(|parent| filled[noise.fork(0).bits(parent) as usize % filled.len()]);
        let along = ALONG_LINE * noise.fork(1).normal(0);
        for (index, value) in values.iter_mut().enumerate() {
            *value = first[index]
                + along * (second[index] - first[index])
                + self.sigma * noise.normal(index as u64);
        }
        values
    }

    fn cell(&self, descriptor: [f32; 2]) -> Option<usize> {
        let [column, row] = descriptor.map(|share| ((share * self.side as f32) as usize).min(self.side - 1));
        descriptor.iter().all(|share| !share.is_nan()).then_some(row * self.side + column)
    }
}

impl Strategy for MapElites {
    fn size(&self) -> usize {
        self.size
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        widen(&self.child(member), values);
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let fitness = scores.checked(self.size)?;
        let cells: Vec<_> = scores.descriptors.iter().map(|&descriptor| self.cell(descriptor)).collect();
        ensure!(
            cells.len() == self.size && cells.iter().any(Option::is_some),
            Invalid,
            "MAP-Elites needs two descriptors of each member's behaviour, and there are none"
        );
        // Children are made from the archive, so it must not change until all the winners are.
        let mut winners = Vec::new();
        let mut records = self.fitness.clone();
        for member in ranks::order(fitness).into_iter().filter(|&member| !fitness[member].is_nan()) {
            if let Some(cell) =
                cells[member].filter(|&cell| records[cell].is_nan() || fitness[member] > records[cell])
            {
                records[cell] = fitness[member];
                winners.push((cell, self.child(member)));
            }
        }
        for (cell, values) in winners {
            self.elites[cell * values.len()..][..values.len()].copy_from_slice(&values);
        }
        self.fitness = records;
        self.draws.generation += 1;
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        let (cell, start) = (ranks::order(&self.fitness)[0], self.space.start());
        if self.fitness[cell].is_nan() { start } else { &self.elites[cell * start.len()..][..start.len()] }
            .to_vec()
    }

    fn diversity(&self) -> f64 {
        deviation(self.filled(), self.space.start().len())
    }

    fn archive(&self) -> Option<&[f64]> {
        Some(&self.fitness)
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        vec![
            ("generation", Numbers::Count(&mut self.draws.generation)),
            ("fitness", Numbers::F64(&mut self.fitness)),
            ("elites", Numbers::F32(&mut self.elites)),
        ]
    }
}
