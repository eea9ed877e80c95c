//! MAP-Elites (arXiv 1504.04909), with the iso-line variation of Vassiliades and Mouret (arXiv 1804.03906).
//!
//! The pool holds the genomes of the archive's lineup, or the start while the archive is empty. `archive.rs` decides who
//! holds each cell.

use neurula_tensor::{Among, GenePool, Pick, Survey, Variation};

use super::{
    Cells,
    archive::{Archive, Lineup, Parent},
    qd_score,
};
use crate::{
    Result,
    evolution::{
        Elite, Numbers, Scores, Stop,
        space::zeros,
        strategies::{Draws, Needs, PooledStrategy, Sigma},
    },
};

pub struct MapElites {
    pub draws: Draws,
    pub start: Vec<f32>,
    pub size: usize,
    pub sigma: Sigma,
    /// The deviation of a child along the line between its parents, as a share of their distance.
    pub line: f32,
    pub spread: f32,
    pub cells: Cells,
    pub archive: Archive,
    /// The challengers by their numbers and the elites by their cells, if they have been downloaded.
    pub genomes: [Vec<f32>; 2],
}

impl MapElites {
    fn variation(&self, draws: Draws, lineup: &Lineup) -> Variation {
        match (lineup.parents.len(), lineup.copies) {
            (0, _) => draws.founders(self.spread),
            (parents, copies) => Variation {
                parents,
                copies,
                line: self.line,
                ..Variation::around_center(draws.noise(), self.sigma.at(draws))
            },
        }
    }

    fn survey(&self, pool: &mut dyn GenePool, lineup: &Lineup) -> Result<Survey> {
        pool.survey(self.archive.best(lineup), Among::Parents(lineup.parents.len().max(1)))?.wait()
    }

    /// Which of the `genomes` has `parent`, and where.
    fn place(&self, parent: Parent) -> (usize, std::ops::Range<usize>) {
        let (list, index) = match parent {
            Parent::Challenger(number) => (0, number),
            Parent::Elite(cell) => (1, cell),
        };
        (list, index * self.start.len()..(index + 1) * self.start.len())
    }
}

impl PooledStrategy for MapElites {
    fn size(&self) -> usize {
        self.size
    }

    fn max_parents(&self) -> usize {
        self.archive.capacity().into_iter().sum()
    }

    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey> {
        let lineup = self.archive.lineup();
        let places = lineup.parents.iter().map(|&parent| self.place(parent));
        let parents = Vec::from_iter(places.map(|(list, range)| &self.genomes[list][range])).concat();
        pool.set(
            if parents.is_empty() { &self.start } else { &parents },
            self.variation(self.draws, &lineup),
        )?;
        self.survey(pool, &lineup)
    }

    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey> {
        let fitness = scores.checked(self.size)?;
        let mut archive = self.archive.clone();
        let picks = archive.update(scores, &self.cells.of(scores)?);
        let (lineup, next) = (archive.lineup(), self.draws.next(fitness));
        pool.select(
            if picks.is_empty() { &[Pick::Parent(0)] } else { &picks },
            self.variation(next, &lineup),
        )?;
        (self.draws, self.archive, self.genomes) = (next, archive, Default::default());
        self.survey(pool, &lineup)
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.draws.stop_reason()
    }

    fn download(&mut self, pool: &mut dyn GenePool) -> Result<()> {
        let (parents, length, [challengers, cells]) =
            (self.archive.lineup().parents, self.start.len(), self.archive.capacity());
        let (mut values, mut genomes) =
            (zeros(parents.len(), length)?, [zeros(challengers, length)?, zeros(cells, length)?]);
        pool.read(&Vec::from_iter((0..parents.len() as u32).map(Pick::Parent)), &mut values)?;
        for (parent, values) in parents.into_iter().zip(values.chunks(length)) {
            let (list, range) = self.place(parent);
            genomes[list][range].copy_from_slice(values);
        }
        self.genomes = genomes;
        Ok(())
    }

    fn archive(&self) -> Option<&[f64]> {
        Some(&self.archive.repertoire.fitness)
    }

    fn qd_score(&self) -> Option<f64> {
        Some(qd_score(&self.archive.repertoire.fitness, self.archive.repertoire.floor))
    }

    fn elites(&self) -> Vec<Elite> {
        self.archive.repertoire.elites(&self.cells, &self.genomes[1])
    }

    fn needs(&self) -> Needs {
        Needs { descriptors: Some(self.cells.descriptors()), ..Needs::default() }
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        let [challengers, elites] = &mut self.genomes;
        let genomes = [("elites", Numbers::F32(elites)), ("challengers", Numbers::F32(challengers))];
        self.draws.state(self.archive.state().chain(self.cells.state()).chain(genomes))
    }
}
