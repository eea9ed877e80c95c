//! MAP-Elites (arXiv 1504.04909), with the variation of Vassiliades and Mouret (arXiv 1804.03906).
//!
//! The pool holds the elites of the filled cells, in the order of the cells, or the start while there are none.

use neurula_tensor::{Among, GenePool, Pick, Survey, Variation, ensure};

use super::{Draws, Numbers, PooledStrategy, Scores};
use crate::{Result, evolution::space::zeros};

/// The deviation of a child along the line between its parents, as a share of their distance.
const ALONG_LINE: f32 = 0.2;

pub struct MapElites {
    pub draws: Draws,
    pub start: Vec<f32>,
    pub size: usize,
    pub side: usize,
    pub sigma: f32,
    pub spread: f32,
    /// By cell, and NaN where it is empty.
    pub fitness: Vec<f64>,
    /// By cell, if they have been downloaded.
    pub elites: Vec<f32>,
}

fn filled(fitness: &[f64]) -> impl Iterator<Item = usize> {
    (0..fitness.len()).filter(|&cell| !fitness[cell].is_nan())
}

/// Of the archive that `pool` holds, whose cells have `fitness`. Among equals, the first cell is the best.
fn survey(pool: &mut dyn GenePool, fitness: &[f64]) -> Result<Survey> {
    let records = Vec::from_iter(filled(fitness).map(|cell| fitness[cell]));
    let best =
        (0..records.len()).fold(0, |best, next| if records[next] > records[best] { next } else { best });
    pool.survey(best, Among::Parents(records.len().max(1)))
}

impl MapElites {
    fn variation(&self, draws: Draws, fitness: &[f64]) -> Variation {
        match filled(fitness).count() {
            0 => draws.founders(self.spread),
            parents => {
                Variation { parents, line: ALONG_LINE, ..Variation::around_center(draws.noise(), self.sigma) }
            }
        }
    }

    fn cell(&self, descriptor: [f32; 2]) -> Option<usize> {
        let [column, row] = descriptor.map(|share| ((share * self.side as f32) as usize).min(self.side - 1));
        descriptor.iter().all(|share| !share.is_nan()).then_some(row * self.side + column)
    }
}

impl PooledStrategy for MapElites {
    fn size(&self) -> usize {
        self.size
    }

    fn max_parents(&self) -> usize {
        self.fitness.len()
    }

    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey> {
        let length = self.start.len();
        let elites =
            Vec::from_iter(filled(&self.fitness).map(|cell| &self.elites[cell * length..][..length]))
                .concat();
        pool.set(
            if elites.is_empty() { &self.start } else { &elites },
            self.variation(self.draws, &self.fitness),
        )?;
        survey(pool, &self.fitness)
    }

    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey> {
        let fitness = scores.checked(self.size)?;
        let cells = scores.descriptors.iter().map(|&descriptor| self.cell(descriptor));
        ensure!(
            cells.len() == self.size && cells.clone().any(|cell| cell.is_some()),
            Invalid,
            "MAP-Elites needs two descriptors of each member's behaviour, and there are none"
        );
        let (mut records, mut holders) = (self.fitness.clone(), vec![None; self.fitness.len()]);
        (0..)
            .zip(filled(&self.fitness))
            .for_each(|(parent, cell)| holders[cell] = Some(Pick::Parent(parent)));
        for ((member, &fitness), cell) in (0..).zip(fitness).zip(cells) {
            let wins =
                |&cell: &usize| !fitness.is_nan() && (records[cell].is_nan() || fitness > records[cell]);
            if let Some(cell) = cell.filter(wins) {
                (records[cell], holders[cell]) = (fitness, Some(Pick::Member(member)));
            }
        }
        let (picks, next) = (Vec::from_iter(holders.into_iter().flatten()), self.draws.next());
        pool.select(
            if picks.is_empty() { &[Pick::Parent(0)] } else { &picks },
            self.variation(next, &records),
        )?;
        (self.draws, self.fitness, self.elites) = (next, records, Vec::new());
        survey(pool, &self.fitness)
    }

    fn download(&mut self, pool: &mut dyn GenePool) -> Result<()> {
        let (cells, length) = (Vec::from_iter(filled(&self.fitness)), self.start.len());
        let mut elites = zeros(self.fitness.len(), length)?;
        pool.read(
            &Vec::from_iter((0..cells.len() as u32).map(Pick::Parent)),
            &mut elites[..cells.len() * length],
        )?;
        // From the last on, each moves up to its cell, and leaves zeros where it was.
        for (parent, cell) in cells.into_iter().enumerate().rev().take_while(|(parent, cell)| parent < cell) {
            elites.copy_within(parent * length..(parent + 1) * length, cell * length);
            elites[parent * length..][..length].fill(0.0);
        }
        self.elites = elites;
        Ok(())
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
