//! NSGA-II (Deb, Pratap, Agarwal and Meyarivan, 2002), for several objectives at once.
//!
//! A generation is the children of a population of parents. The next parents are the best of both: whole fronts first, and of
//! the front that does not fit, those with the most room around them. `fronts.rs` has that order, and `variation.rs` the
//! children.

mod fronts;
mod variation;

use neurula_tensor::ensure;

use self::fronts::Standing;
pub use self::variation::Breeder;
use super::{Draws, Elite, Needs, Numbers, Scores, Stop, Strategy, ranks};
use crate::{Noise, Result};

/// A front of three or more objectives takes time with the square of its size.
pub const MAX_MEMBERS: usize = 1 << 14;
/// The state has room for as many, since its length is fixed before the first scores come.
pub const MAX_OBJECTIVES: usize = 16;

pub struct Nsga {
    draws: Draws,
    size: usize,
    breeder: Breeder,
    /// How many objectives there are, once that is known.
    width: u64,
    /// How many parents there are. They are in the order of their standing, and none has failed.
    count: u64,
    parents: Vec<f64>,
    objectives: Vec<f64>,
    /// By parent: its front and its room.
    standings: Vec<[f64; 2]>,
}

impl Nsga {
    pub fn new(draws: Draws, size: usize, breeder: Breeder) -> Self {
        Self {
            parents: vec![0.0; size * breeder.start.len()],
            objectives: vec![0.0; size * MAX_OBJECTIVES],
            standings: vec![[0.0; 2]; size],
            draws,
            size,
            breeder,
            width: 0,
            count: 0,
        }
    }

    fn parent(&self, number: usize) -> &[f64] {
        &self.parents[number * self.breeder.start.len()..][..self.breeder.start.len()]
    }

    fn objectives(&self, parent: usize) -> &[f64] {
        &self.objectives[parent * MAX_OBJECTIVES..][..self.width as usize]
    }

    /// Of two random parents, the one that dominates, or else that with more room.
    fn tournament(&self, noise: Noise, round: u64) -> &[f64] {
        let bits = noise.bits(round);
        let [a, b] = [bits & u64::from(u32::MAX), bits >> 32].map(|word| (word % self.count) as usize);
        let beats = |a, b| fronts::covers(self.objectives(a), self.objectives(b));
        let is_roomier = self.standings[a][1] >= self.standings[b][1];
        self.parent(if beats(a, b) || (is_roomier && !beats(b, a)) { a } else { b })
    }

    /// Each member's objectives, end to end, and how many each has.
    fn rows(&self, scores: &Scores) -> Result<(Vec<f64>, usize)> {
        let (fitness, further) = (scores.checked(self.size)?, &scores.further_objectives);
        let width = 1 + further.ncols();
        ensure!(
            further.nrows() == self.size && (2..=MAX_OBJECTIVES).contains(&width),
            Invalid,
            "`nsga2` needs from 2 to {MAX_OBJECTIVES} objectives for each member, and there {}",
            if further.nrows() == self.size && width > 1 {
                format!("are {width}")
            } else {
                "is only a fitness".into()
            }
        );
        ensure!(
            self.width == 0 || self.width == width as u64,
            Invalid,
            "the members have {width} objectives, and earlier ones had {}",
            self.width
        );
        let row =
            |(member, &fitness)| std::iter::once(fitness).chain(further.row(member).into_iter().copied());
        let rows = Vec::from_iter(fitness.iter().enumerate().flat_map(row));
        let is_sound = |row: &[f64]| row.iter().all(|value| value.is_finite());
        ensure!(
            rows.chunks(width).any(is_sound),
            Invalid,
            "every member has an objective that is not finite"
        );
        Ok((rows, width))
    }
}

impl Strategy for Nsga {
    fn size(&self) -> usize {
        self.size
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        let noise = self.draws.of(member);
        if self.count == 0 {
            return self.breeder.found(noise, values);
        }
        let parents = [0, 1].map(|round| self.tournament(noise, round));
        self.breeder.breed(parents, noise.fork(0), self.draws, values);
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let ((children, width), count) = (self.rows(scores)?, self.count as usize);
        let all =
            Vec::from_iter((0..count).map(|parent| self.objectives(parent)).chain(children.chunks(width)));
        let survivors = fronts::select(&all, self.size);
        let (mut parents, mut objectives) = (vec![0.0; self.parents.len()], vec![0.0; self.objectives.len()]);
        let rows = parents.chunks_mut(self.breeder.start.len()).zip(objectives.chunks_mut(MAX_OBJECTIVES));
        for ((values, objectives), &Standing { index, .. }) in rows.zip(&survivors) {
            objectives[..width].copy_from_slice(all[index]);
            match index.checked_sub(count) {
                Some(member) => self.ask(member, values),
                None => values.copy_from_slice(self.parent(index)),
            }
        }
        (self.standings.iter_mut().zip(&survivors))
            .for_each(|(own, new)| *own = [new.front as f64, new.room]);
        (self.parents, self.objectives) = (parents, objectives);
        (self.width, self.count) = (width as u64, survivors.len() as u64);
        self.draws = self.draws.next(&children);
        Ok(())
    }

    /// The first objective decides.
    fn best(&self) -> Vec<f32> {
        let fitness = Vec::from_iter((0..self.count as usize).map(|parent| self.objectives(parent)[0]));
        let best = ranks::fittest(&fitness).map_or(&self.breeder.start[..], |parent| self.parent(parent));
        best.iter().map(|&value| value as f32).collect()
    }

    fn diversity(&self) -> f64 {
        let (count, length) = (self.count as usize, self.breeder.start.len());
        if count == 0 {
            return self.breeder.spread;
        }
        let variance = |gene: usize| {
            let values = (0..count).map(|parent| self.parent(parent)[gene]);
            let mean = values.clone().sum::<f64>() / count as f64;
            values.map(|value| (value - mean).powi(2)).sum::<f64>() / count as f64
        };
        ((0..length).map(variance).sum::<f64>() / length as f64).sqrt()
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.draws.stop_reason()
    }

    fn elites(&mut self) -> Vec<Elite> {
        let mut front =
            Vec::from_iter((0..self.count as usize).filter(|&parent| self.standings[parent][0] == 0.0));
        front.sort_by(|&a, &b| self.objectives(b)[0].total_cmp(&self.objectives(a)[0]));
        let elite = |(number, parent): (usize, usize)| Elite {
            number,
            objectives: self.objectives(parent).to_vec(),
            descriptors: Vec::new(),
            values: self.parent(parent).iter().map(|&value| value as f32).collect(),
        };
        front.into_iter().enumerate().map(elite).collect()
    }

    fn needs(&self) -> Needs {
        Needs { objectives: true, same_episodes: true, ..Needs::default() }
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.draws.state([
            ("width", Numbers::Count(&mut self.width)),
            ("count", Numbers::Count(&mut self.count)),
            ("parents", Numbers::F64(&mut self.parents)),
            ("objectives", Numbers::F64(&mut self.objectives)),
            ("standings", Numbers::F64(self.standings.as_flattened_mut())),
        ])
    }
}
