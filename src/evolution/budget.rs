//! How much an experiment measures, and when it ends.
//!
//! A `Budget` is also the `[budget]` table of an experiment file.

use neurula_tensor::ensure;
use serde::Deserialize;

use crate::Result;

const MAX_EPISODES: u64 = 1 << 20;

/// How much an experiment measures, and when it ends.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Budget {
    /// The total to reach, resumed or not: 100.
    pub generations: u64,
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
            target: None,
            episodes: 4,
            trials: 100,
            trial_interval: 1,
            checkpoint_seconds: 30,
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
            ("generations", self.generations, u32::MAX.into()),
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
