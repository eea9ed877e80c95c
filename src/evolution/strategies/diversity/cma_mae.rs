//! CMA-MAE, from Fontaine and Nikolaidis (arXiv 2205.10752).
//!
//! Each emitter is a search by CMA-ES that ranks its members by how far they are above their cells' thresholds. A threshold
//! starts at the floor, and creeps towards the fitness of the members that pass it. So an emitter climbs for a while, and is
//! then pushed on to cells that have been visited less. One that has ended starts again from a random elite. The archive
//! itself keeps the fittest member that each cell has seen.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::{Cells, Repertoire, qd_score};
use crate::{
    Result,
    evolution::{
        Elite, Numbers, Scores, Stop, Strategy,
        strategies::{
            Draws, Needs,
            cma::{Domain, HostCma},
            ranks,
        },
    },
};

/// An emitter has ended when its members' improvements lie within this share of the best elite's height above the floor.
const MIN_RANGE: f64 = 1e-12;

pub struct CmaMae {
    draws: Draws,
    domain: Arc<Domain>,
    size: usize,
    /// The members of each emitter.
    batch: usize,
    /// The share of the way that a threshold moves for each member that passes it.
    rate: f64,
    cells: Cells,
    repertoire: Repertoire,
    /// By cell: its threshold's height above the floor.
    thresholds: Vec<f64>,
    /// By cell.
    genomes: Vec<f32>,
    /// Empty once the state has been handed out, and so may have been overwritten.
    emitters: OnceLock<Vec<HostCma>>,
    /// Their states end to end, while that is so.
    packed: Vec<f64>,
}

impl CmaMae {
    pub fn new(
        domain: Arc<Domain>,
        draws: Draws,
        (size, emitters): (usize, usize),
        rate: f64,
        (cells, repertoire): (Cells, Repertoire),
    ) -> Self {
        Self {
            thresholds: vec![0.0; cells.count()],
            genomes: vec![0.0; cells.count() * domain.start.len()],
            draws,
            domain,
            size,
            batch: size / emitters,
            rate,
            cells,
            repertoire,
            emitters: OnceLock::new(),
            packed: Vec::new(),
        }
    }

    fn emitters(&self) -> &[HostCma] {
        self.emitters.get_or_init(|| {
            let mut packed = self.packed.iter().copied();
            let unpack = |number: usize| {
                let draws = Draws::of_noise(self.draws.apart().fork(number as u64));
                let mut emitter = HostCma::new(&self.domain, draws, self.batch);
                for (_, part) in emitter.lasting_state() {
                    match part {
                        Numbers::F64(values) => {
                            values.iter_mut().zip(&mut packed).for_each(|(own, new)| *own = new)
                        }
                        Numbers::Count(count) => *count = packed.next().map_or(*count, |new| new as u64),
                        Numbers::F32(_) => unreachable!("CMA-ES keeps none"),
                    }
                }
                emitter
            };
            (0..self.size / self.batch).map(unpack).collect()
        })
    }

    fn take_emitters(&mut self) -> Vec<HostCma> {
        self.emitters();
        self.packed = Vec::new();
        self.emitters.take().expect("they have just been made")
    }

    fn genome(&self, cell: usize) -> &[f32] {
        &self.genomes[cell * self.domain.start.len()..][..self.domain.start.len()]
    }

    fn keep_the_fittest(&mut self, scores: &Scores, cells: &[Option<usize>]) {
        let mut values = self.domain.start.clone();
        for (member, (cell, &fitness)) in cells.iter().zip(&scores.fitness).enumerate() {
            let Some(cell) = cell.filter(|&cell| self.repertoire.is_beaten(cell, fitness)) else { continue };
            self.ask(member, &mut values);
            self.repertoire.insert(cell, fitness, scores.descriptors.row(member));
            let genome = self.genomes[cell * values.len()..].iter_mut().zip(&values);
            genome.for_each(|(gene, &value)| *gene = value as f32);
        }
    }

    /// Returns each member's improvement. All meet the thresholds as they were, so the members' order does not matter.
    fn raise_thresholds(&mut self, fitness: &[f64], cells: &[Option<usize>]) -> Vec<f64> {
        let improvement = |(cell, fitness): (&Option<usize>, &f64)| {
            cell.map_or(f64::NAN, |cell| fitness - self.repertoire.floor - self.thresholds[cell])
        };
        let improvements = Vec::from_iter(cells.iter().zip(fitness).map(improvement));
        let placed = cells.iter().zip(&improvements).filter_map(|(cell, &gain)| Some(((*cell)?, gain)));
        let mut passed = Vec::from_iter(placed.filter(|&(_, gain)| gain > 0.0));
        passed.sort_by_key(|&(cell, _)| cell);
        for members in passed.chunk_by(|a, b| a.0 == b.0) {
            let mean = members.iter().map(|(_, gain)| gain).sum::<f64>() / members.len() as f64;
            self.thresholds[members[0].0] += mean * (1.0 - (1.0 - self.rate).powi(members.len() as i32));
        }
        improvements
    }

    /// The values of a random elite, for the emitter with this `number`.
    fn new_start(&self, number: usize) -> Vec<f64> {
        let mut filled = self.repertoire.filled();
        let choice = self.draws.noise().bits(number as u64) % filled.clone().count().max(1) as u64;
        let elite = filled.nth(choice as usize).map(|cell| self.genome(cell));
        elite.map_or_else(
            || self.domain.start.clone(),
            |genome| genome.iter().map(|&gene| gene.into()).collect(),
        )
    }
}

impl Strategy for CmaMae {
    fn size(&self) -> usize {
        self.size
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        self.emitters()[member / self.batch].ask(member % self.batch, values);
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let (fitness, cells) = (scores.checked(self.size)?, self.cells.of(scores)?);
        self.repertoire.find_floor(fitness);
        self.keep_the_fittest(scores, &cells);
        let (improvements, mut emitters) = (self.raise_thresholds(fitness, &cells), self.take_emitters());
        let least = MIN_RANGE
            * self
                .repertoire
                .fitness
                .iter()
                .fold(0.0, |most, own| (own - self.repertoire.floor).abs().max(most));
        let each = emitters.par_iter_mut().zip(improvements.par_chunks(self.batch)).enumerate();
        each.with_max_len(1).for_each(|(number, (emitter, improvements))| {
            emitter.learn(improvements);
            if emitter.stop_reason().is_some() || ranks::range(improvements) <= least {
                emitter.restart(&self.new_start(number), self.batch, self.domain.sigma);
            }
            emitter.prepare();
        });
        (self.emitters, self.draws) = (emitters.into(), self.draws.next(fitness));
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        let fittest = ranks::fittest(&self.repertoire.fitness);
        fittest.map_or_else(|| self.emitters()[0].best(), |cell| self.genome(cell).to_vec())
    }

    /// Within the emitters, and between them.
    fn diversity(&self) -> f64 {
        let (emitters, mut between) = (self.emitters(), 0.0);
        let (centers, count) = (Vec::from_iter(emitters.iter().map(Strategy::best)), emitters.len() as f64);
        for gene in 0..self.domain.start.len() {
            let values = centers.iter().map(|center| f64::from(center[gene]));
            let mean = values.clone().sum::<f64>() / count;
            between +=
                values.map(|value| (value - mean).powi(2)).sum::<f64>() / self.domain.start.len() as f64;
        }
        ((between + emitters.iter().map(|emitter| emitter.diversity().powi(2)).sum::<f64>()) / count).sqrt()
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.draws.stop_reason()
    }

    fn archive(&self) -> Option<&[f64]> {
        Some(&self.repertoire.fitness)
    }

    fn qd_score(&self) -> Option<f64> {
        Some(qd_score(&self.repertoire.fitness, self.repertoire.floor))
    }

    fn elites(&mut self) -> Vec<Elite> {
        self.repertoire.elites(&self.cells, &self.genomes)
    }

    fn needs(&self) -> Needs {
        Needs { descriptors: Some(self.cells.descriptors()), same_episodes: true, ..Default::default() }
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        for mut emitter in self.take_emitters() {
            for (_, part) in emitter.lasting_state() {
                match part {
                    Numbers::F64(values) => self.packed.extend(&*values),
                    Numbers::Count(count) => self.packed.push(*count as f64),
                    Numbers::F32(_) => unreachable!("CMA-ES keeps none"),
                }
            }
        }
        let own = [
            ("thresholds", Numbers::F64(&mut self.thresholds)),
            ("elites", Numbers::F32(&mut self.genomes)),
            ("emitters", Numbers::F64(&mut self.packed)),
        ];
        self.draws.state(self.repertoire.state().into_iter().chain(self.cells.state()).chain(own))
    }
}
