//! How much an experiment measures, and when it ends.
//!
//! A `GivenBudget` is the `[budget]` table of an experiment file. What that leaves out depends on the task.

use neurula_tensor::ensure;
use serde::{Deserialize, Serialize};

use super::Generation;
use crate::Result;

const MAX_EPISODES: u64 = 1 << 20;
pub const MAX_GENERATIONS: u64 = u32::MAX as u64;
/// A checkpoint counts them in an f64.
const MAX_STEPS: u64 = 1 << 53;

/// How much an experiment measures, and when it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Budget {
    /// The total to reach, resumed or not: 100.
    pub generations: u64,
    /// The run ends sooner, with the generation in which its members have taken this many steps of training in all.
    pub steps: Option<u64>,
    /// The same for the number of members that have been measured.
    pub evaluations: Option<u64>,
    /// The run ends sooner if its champion scores this.
    pub target: Option<f64>,
    /// The episodes of each member in a generation: 4.
    pub episodes: usize,
    /// The episodes on which a contender is compared with the champion: 100.
    pub trials: usize,
    /// The generations from one contender to the next: 1.
    pub trial_interval: u64,
    /// The time from one checkpoint to the next: 30. With 0, every generation has one.
    pub checkpoint_seconds: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(100)
    }
}

impl Budget {
    /// This many generations, and otherwise the defaults.
    pub fn new(generations: u64) -> Self {
        Self {
            generations,
            steps: None,
            evaluations: None,
            target: None,
            episodes: 4,
            trials: 100,
            trial_interval: 1,
            checkpoint_seconds: 30,
        }
    }

    /// As many generations as it takes to reach this many [`steps`](field@Self::steps) of a simulator.
    pub fn of_steps(steps: u64) -> Self {
        Self { steps: Some(steps), ..Self::new(MAX_GENERATIONS) }
    }

    /// As many generations as it takes to measure this many members.
    pub fn of_evaluations(evaluations: u64) -> Self {
        Self { evaluations: Some(evaluations), ..Self::new(MAX_GENERATIONS) }
    }

    /// Whether a run is over after its `last` generation, whatever its champion scores.
    pub(super) fn is_spent(&self, last: &Generation) -> bool {
        last.number >= self.generations
            || self.steps.is_some_and(|steps| last.steps >= steps)
            || self.evaluations.is_some_and(|evaluations| last.evaluations >= evaluations)
    }

    /// For a progress bar: a unit, how many of those a run has taken with its `last` generation, and how many it will.
    #[cfg(feature = "cli")]
    pub(crate) fn progress(&self, last: &Generation) -> (&'static str, u64, u64) {
        match (self.steps, self.evaluations) {
            (Some(steps), _) => ("step", last.steps.min(steps), steps),
            (_, Some(evaluations)) => ("evaluation", last.evaluations.min(evaluations), evaluations),
            _ => ("generation", last.number, self.generations),
        }
    }

    /// Sets [`target`](field@Self::target).
    pub fn target(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }

    /// Sets [`episodes`](field@Self::episodes).
    pub fn episodes(self, episodes: usize) -> Self {
        Self { episodes, ..self }
    }

    /// Sets [`trials`](field@Self::trials).
    pub fn trials(self, trials: usize) -> Self {
        Self { trials, ..self }
    }

    /// Sets [`trial_interval`](field@Self::trial_interval).
    pub fn trial_interval(self, trial_interval: u64) -> Self {
        Self { trial_interval, ..self }
    }

    /// Sets [`checkpoint_seconds`](field@Self::checkpoint_seconds).
    pub fn checkpoint_seconds(self, checkpoint_seconds: u64) -> Self {
        Self { checkpoint_seconds, ..self }
    }

    /// Fails if a value is out of range.
    pub fn check(&self) -> Result<()> {
        for (name, value, most) in [
            ("generations", self.generations, MAX_GENERATIONS),
            ("steps", self.steps.unwrap_or(1), MAX_STEPS),
            ("evaluations", self.evaluations.unwrap_or(1), MAX_STEPS),
            ("episodes", self.episodes as u64, MAX_EPISODES),
            ("trials", self.trials as u64, MAX_EPISODES),
            ("trial_interval", self.trial_interval, u32::MAX.into()),
        ] {
            ensure!((1..=most).contains(&value), Invalid, "`{name}` must be from 1 to {most}, not {value}");
        }
        ensure!(self.target.is_none_or(f64::is_finite), Invalid, "`target` must be a finite number");
        Ok(())
    }
}

/// The fields of a [`Budget`] that a user has given.
#[cfg(feature = "csv")]
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GivenBudget {
    generations: Option<u64>,
    steps: Option<u64>,
    evaluations: Option<u64>,
    target: Option<f64>,
    episodes: Option<usize>,
    trials: Option<usize>,
    trial_interval: Option<u64>,
    checkpoint_seconds: Option<u64>,
}

#[cfg(feature = "csv")]
impl GivenBudget {
    /// With the `usual` values for the rest. A given length replaces every usual end.
    pub fn over(&self, usual: Budget) -> Budget {
        let ends = match (self.generations, self.steps, self.evaluations) {
            (None, None, None) => usual.clone(),
            (generations, steps, evaluations) => {
                Budget { steps, evaluations, ..Budget::new(generations.unwrap_or(MAX_GENERATIONS)) }
            }
        };
        Budget {
            target: self.target.or(ends.target),
            episodes: self.episodes.unwrap_or(usual.episodes),
            trials: self.trials.unwrap_or(usual.trials),
            trial_interval: self.trial_interval.unwrap_or(usual.trial_interval),
            checkpoint_seconds: self.checkpoint_seconds.unwrap_or(usual.checkpoint_seconds),
            ..ends
        }
    }
}
