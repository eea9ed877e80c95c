//! The archive of MAP-Elites: who holds each cell, and how good that elite is.
//!
//! With an exact fitness, a child takes its cell if it beats the elite there. With a noisy one, that would fill the archive
//! with luck. So each generation starts with members that are measured again: elites, whose fitness is then the mean of
//! their measurements, and the last generation's most promising children, each beside the elite that it challenges. A
//! challenger must win that second match. The genomes are in a gene pool, which `map_elites.rs` keeps in step.

use neurula_tensor::Pick;

use super::{Cells, Repertoire};
use crate::evolution::{Numbers, Scores};

/// An elite that has been measured this often can be named as the best.
const TRUSTED: f64 = 3.0;

#[derive(Clone)]
pub struct Archive {
    /// The members of a generation.
    size: usize,
    pub repertoire: Repertoire,
    /// By cell: how many measurements its fitness is the mean of. The one for which an elite was chosen does not count.
    measurements: Vec<f64>,
    /// By challenger: its cell, or NaN if there are fewer challengers.
    challenged: Vec<f64>,
    /// By challenger: the descriptors that put it there.
    challenger_descriptors: Vec<f32>,
    /// 1 once two measurements of one elite have differed.
    is_noisy: u64,
}

/// A genome in the gene pool.
#[derive(Clone, Copy, PartialEq)]
pub enum Parent {
    /// That of a cell.
    Elite(usize),
    /// The challenger with this number.
    Challenger(usize),
}

/// The genomes of the gene pool, in its order.
pub struct Lineup {
    pub parents: Vec<Parent>,
    /// This many first parents are measured again, as the first members.
    pub copies: usize,
}

impl Archive {
    /// For generations of this `size`. Unless the fitness `is_noisy` from the start, a few elites test whether it is.
    pub fn new(cells: &Cells, repertoire: Repertoire, size: usize, is_noisy: bool) -> Self {
        let challengers = Self::max_challengers(cells.count(), size);
        Self {
            size,
            repertoire,
            measurements: vec![0.0; cells.count()],
            challenged: vec![f64::NAN; challengers],
            challenger_descriptors: vec![f32::NAN; challengers * cells.descriptors()],
            is_noisy: is_noisy.into(),
        }
    }

    pub fn max_challengers(cells: usize, size: usize) -> usize {
        size.div_ceil(8).min(cells)
    }

    /// The most challengers and cells.
    pub fn capacity(&self) -> [usize; 2] {
        [self.challenged.len(), self.repertoire.fitness.len()]
    }

    fn challenged(&self) -> impl Iterator<Item = usize> {
        self.challenged.iter().take_while(|cell| !cell.is_nan()).map(|&cell| cell as usize)
    }

    /// The challengers, the elites that they challenge, and then the other elites from the least measured on.
    pub fn lineup(&self) -> Lineup {
        let mut is_challenged = vec![false; self.repertoire.fitness.len()];
        self.challenged().for_each(|cell| is_challenged[cell] = true);
        let mut others = Vec::from_iter(self.repertoire.filled().filter(|&cell| !is_challenged[cell]));
        others.sort_by(|&a, &b| self.measurements[a].total_cmp(&self.measurements[b]));
        let (matches, repeats) =
            (self.challenged().count(), self.size / if self.is_noisy > 0 { 4 } else { 16 });
        let copies = (2 * matches + repeats.min(others.len())).min(self.size);
        let elites = self.challenged().chain(others).map(Parent::Elite);
        Lineup { parents: (0..matches).map(Parent::Challenger).chain(elites).collect(), copies }
    }

    /// The place in `lineup` of the best elite that has been measured enough. Among equals, that of the first cell.
    pub fn best(&self, lineup: &Lineup) -> usize {
        let enough = if self.is_noisy > 0 {
            self.measurements.iter().copied().fold(0.0, f64::max).min(TRUSTED)
        } else {
            0.0
        };
        let trusted = self.repertoire.filled().filter(|&cell| self.measurements[cell] >= enough);
        let fitness = &self.repertoire.fitness;
        let best = trusted.reduce(|best, next| if fitness[next] > fitness[best] { next } else { best });
        lineup.parents.iter().position(|&parent| Some(parent) == best.map(Parent::Elite)).unwrap_or(0)
    }

    /// Takes in a generation, and returns where each parent of the next [`Archive::lineup`] is in it.
    pub fn update(&mut self, scores: &Scores, cells: &[Option<usize>]) -> Vec<Pick> {
        let (fitness, width) = (&scores.fitness[..], scores.descriptors.ncols());
        self.repertoire.find_floor(fitness);
        let Lineup { parents, copies } = self.lineup();
        let (mut holders, mut latest) = (
            vec![Pick::Parent(0); self.repertoire.fitness.len()],
            vec![f64::NEG_INFINITY; self.repertoire.fitness.len()],
        );
        for (place, parent) in parents.into_iter().enumerate() {
            let Parent::Elite(cell) = parent else { continue };
            holders[cell] = Pick::Parent(place as u32);
            if place < copies && fitness[place].is_finite() {
                latest[cell] = fitness[place];
                self.measure_again(cell, fitness[place]);
            }
        }
        for (member, cell) in Vec::from_iter(self.challenged()).into_iter().enumerate() {
            if fitness[member].is_finite() && fitness[member] > latest[cell] {
                self.repertoire.insert(cell, fitness[member], &self.challenger_descriptors[member * width..]);
                self.measurements[cell] = 1.0;
                holders[cell] = Pick::Member(member as u32);
            }
        }

        let mut best_children = vec![None::<usize>; self.repertoire.fitness.len()];
        for (member, cell) in (copies..cells.len()).filter_map(|member| Some((member, cells[member]?))) {
            if best_children[cell].is_none_or(|other| fitness[member] > fitness[other]) {
                best_children[cell] = Some(member);
            }
        }
        let mut candidates = Vec::new();
        for (cell, member) in
            best_children.into_iter().enumerate().filter_map(|(cell, member)| Some((cell, member?)))
        {
            if self.repertoire.fitness[cell].is_nan()
                || (self.is_noisy == 0 && fitness[member] > self.repertoire.fitness[cell])
            {
                self.repertoire.insert(cell, fitness[member], scores.descriptors.row(member));
                self.measurements[cell] = 0.0;
                holders[cell] = Pick::Member(member as u32);
            } else if self.is_noisy > 0 {
                candidates.push((cell, member));
            }
        }
        self.choose_challengers(&mut candidates, fitness);
        let described = candidates.iter().flat_map(|&(_, member)| scores.descriptors.row(member));
        self.challenger_descriptors.iter_mut().zip(described).for_each(|(own, new)| *own = *new);
        let pick = |parent| match parent {
            Parent::Elite(cell) => holders[cell],
            Parent::Challenger(number) => Pick::Member(candidates[number].1 as u32),
        };
        self.lineup().parents.into_iter().map(pick).collect()
    }

    fn measure_again(&mut self, cell: usize, fitness: f64) {
        let (mean, count) = (&mut self.repertoire.fitness[cell], &mut self.measurements[cell]);
        self.is_noisy |= u64::from(fitness != *mean);
        *count += 1.0;
        if fitness != *mean {
            *mean = *mean * (1.0 - count.recip()) + fitness / *count;
        }
    }

    /// Of pairs of a cell and a child, half the places go to the fittest, and the rest to those that gain most on their
    /// elites. Either alone would starve a part of the archive.
    fn choose_challengers(&mut self, candidates: &mut [(usize, usize)], fitness: &[f64]) {
        candidates.sort_by(|a, b| fitness[b.1].total_cmp(&fitness[a.1]));
        let gain = |&(cell, member): &(usize, usize)| fitness[member] - self.repertoire.fitness[cell];
        let fittest = (self.challenged.len() / 2).min(candidates.len());
        candidates[fittest..].sort_by(|a, b| gain(b).total_cmp(&gain(a)));
        self.challenged.fill(f64::NAN);
        self.challenged
            .iter_mut()
            .zip(candidates)
            .for_each(|(challenged, (cell, _))| *challenged = *cell as f64);
    }

    pub fn state(&mut self) -> impl Iterator<Item = (&'static str, Numbers<'_>)> {
        self.repertoire.state().into_iter().chain([
            ("measurements", Numbers::F64(&mut self.measurements)),
            ("challenged", Numbers::F64(&mut self.challenged)),
            ("challenger_descriptors", Numbers::F32(&mut self.challenger_descriptors)),
            ("is_noisy", Numbers::Count(&mut self.is_noisy)),
        ])
    }
}
