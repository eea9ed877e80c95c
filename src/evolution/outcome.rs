//! What a run reports: a row for each generation, and how it ended.

use super::{Scores, Stop};
use crate::{Backend, Blueprint};

/// The raw fitnesses of one generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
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
    /// The members that have been measured up to its end.
    pub evaluations: u64,
    /// The steps that trials have taken up to its end.
    pub trial_steps: u64,
    /// The score of the strategy's best guess, if that had a trial.
    pub contender: Option<f64>,
    /// See [`Strategy::qd_score`](super::Strategy::qd_score).
    pub qd_score: Option<f64>,
    /// The share of an archive's cells that are filled.
    pub coverage: Option<f64>,
}

impl Generation {
    /// The one after the `last`, as far as its `scores` tell. Eight sums and maxima side by side need not wait for each other.
    pub(super) fn after(last: Option<&Self>, Scores { fitness, steps, .. }: &Scores) -> Self {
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
        let last = last.copied().unwrap_or_default();
        Self {
            number: last.number + 1,
            best,
            mean,
            failures,
            steps: last.steps + steps,
            evaluations: last.evaluations + fitness.len() as u64,
            trial_steps: last.trial_steps,
            ..Self::default()
        }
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
    /// The 95% bootstrap interval of that score, if it is the mean of several returns.
    pub interval: Option<[f64; 2]>,
    /// Those of its episodes, as in an [`Evaluation`](super::Evaluation).
    pub returns: Vec<f64>,
    /// The share of a dataset's samples that it gives their class.
    pub accuracy: Option<f64>,
    /// The score of the network that the experiment started from, on the same episodes.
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
