//! What a run reports: a row for each generation, and how it ended.

use super::Stop;
use crate::{Backend, Blueprint};

/// The raw fitnesses of one generation.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Generation {
    /// Counted from 1.
    pub number: u64,
    /// That of its best member.
    pub best: f64,
    /// The mean of those that did not fail.
    pub mean: f64,
    /// That of the champion so far, on the trial episodes.
    pub champion: f64,
    /// See [`Strategy::diversity`](super::Strategy::diversity).
    pub diversity: f64,
    /// The members that failed, and the episodes of its trial that did.
    pub failures: usize,
    /// The steps of a simulator that training has taken up to its end.
    pub steps: u64,
}

impl Generation {
    /// From its members' `fitness`. Eight sums and maxima side by side need not wait for each other.
    pub(super) fn of(number: u64, fitness: &[f64], champion: f64, diversity: f64, steps: u64) -> Self {
        let (mut sums, mut bests, mut failures) = ([0.0; 8], [f64::NEG_INFINITY; 8], 0);
        for members in fitness.chunks(8) {
            for ((&fitness, sum), best) in members.iter().zip(&mut sums).zip(&mut bests) {
                *sum += if fitness.is_nan() { 0.0 } else { fitness };
                *best = if fitness > *best { fitness } else { *best };
                failures += usize::from(fitness.is_nan());
            }
        }
        let mean = sums.iter().sum::<f64>() / (fitness.len() - failures) as f64;
        let best =
            if failures == fitness.len() { f64::NAN } else { bests.into_iter().fold(f64::NAN, f64::max) };
        Self { number, best, mean, champion, diversity, failures, steps }
    }
}

/// How a run ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The best network, with its normaliser.
    pub champion: Blueprint,
    /// Its fitness on episodes that played no part in training or in choosing it.
    pub score: f64,
    /// That of the network that the experiment started from, on the same episodes.
    pub baseline: f64,
    /// Every generation, also those from before it was resumed.
    pub history: Vec<Generation>,
    /// Where it ran.
    pub backend: Backend,
    /// Whether it was stopped before its budget was spent.
    pub is_interrupted: bool,
    /// Why a member or an episode failed, if one did in this process.
    pub failure: Option<String>,
    /// Why its strategy would end, if it would. Only a [final](Stop::is_final) reason ends a run.
    pub stop_reason: Option<Stop>,
}
