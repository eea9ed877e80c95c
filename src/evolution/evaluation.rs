//! Measuring finished networks, one by itself or two side by side.
//!
//! An evaluation plays the episodes that a run with its seed takes for its last score. A comparison also gathers what both
//! networks observe there, and runs each on all of it, because two policies that part ways soon see different things.

use std::fmt;

use neurula_systems::BlueprintInternals;
use neurula_tensor::ensure;
use serde::Serialize;

use super::{
    Budget, Episodes, Members, Purpose, Task,
    statistics::{interval_of_mean, mean},
    task::{Actions, Stream, choice},
};
use crate::{
    Blueprint, Hardware, InputKind, Result, dna::Behaviour, figures::significant, files::Provenance,
};

/// How a network does on a task. It displays as its mean with the interval.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// Its score: the mean of the returns that did not fail, or NaN if most did.
    pub mean: f64,
    /// The 95% bootstrap interval of that mean, if there are several returns.
    pub interval: Option<[f64; 2]>,
    /// That of each episode, sample or window, with NaN for a failure. A task with just one score gives that.
    pub returns: Vec<f64>,
    /// The share of a dataset's samples that get their class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
}

impl Evaluation {
    /// Of a single `network` that has just been given this `score`.
    pub(super) fn of(score: f64, network: &Members, accuracy: Option<f64>) -> Self {
        let sound = Vec::from_iter(network.returns.iter().copied().filter(|own| own.is_finite()));
        // A task may make something else of the episodes that it plays.
        let is_mean = (mean(&sound) - score).abs() <= 1e-9 * score.abs().max(1.0);
        let interval = interval_of_mean(if is_mean { &sound } else { &[] });
        let has_returns = is_mean || (score.is_nan() && !network.returns.is_empty());
        Self {
            mean: score,
            interval,
            returns: if has_returns { network.returns.clone() } else { vec![score] },
            accuracy,
        }
    }
}

/// How differently two networks `a` and `b` act on a task. It displays as a few sentences.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PolicyDiff {
    /// That of each, on the same episodes.
    pub scores: [Evaluation; 2],
    /// The 95% bootstrap interval of what `b` gains on `a`, episode by episode.
    pub gain_interval: Option<[f64; 2]>,
    /// If an action is a choice or a class: the share of the observations on which they make the same.
    pub agreement: Option<f64>,
    /// If an action has bounds: the mean distance between their clipped actions, as a share of its range.
    pub action_gap: Option<f64>,
    /// Their layers and their outputs on all that either has observed.
    #[serde(skip)]
    pub behaviour: Behaviour,
}

/// A `number` with its interval, if it has one.
pub fn estimate(number: f64, interval: Option<[f64; 2]>) -> String {
    let ends = interval.map(|ends| format!(" ({} to {})", significant(ends[0], 4), significant(ends[1], 4)));
    format!("{}{}", significant(number, 4), ends.unwrap_or_default())
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&estimate(self.mean, self.interval))
    }
}

impl fmt::Display for PolicyDiff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([a, b], steps) = (&self.scores, self.behaviour.steps);
        let gain = estimate(b.mean - a.mean, self.gain_interval);
        write!(f, "On the same episodes, a scores {a} and b {b}.\nb gains {gain}.")?;
        if self.gain_interval.is_some() {
            write!(f, " The ranges are 95% intervals.")?;
        }
        let percent = |share: f64| significant(100.0 * share, 4);
        if let Some(share) = self.agreement {
            write!(f, "\nOn the same {steps} observations, they choose alike in {}%.", percent(share))?;
        }
        if let Some(gap) = self.action_gap {
            write!(
                f,
                "\nOn the same {steps} observations, their actions are {}% of their range apart on average.",
                percent(gap)
            )?;
        }
        Ok(())
    }
}

/// Measures networks on a task. Each runs on the GPU if its [config](Blueprint::config) says so, and otherwise on the CPU.
///
/// ```
/// use neurula::{evolution::{CartPole, Evaluator}, prelude::*};
///
/// let network = Network::builder(4).layer(Linear::new(2)).build()?;
/// let evaluation = Evaluator::new(&CartPole).episodes(20).evaluate(&network)?;
/// assert!(evaluation.returns.len() == 20 && evaluation.mean >= 8.0);
/// # Ok::<(), neurula::Error>(())
/// ```
#[must_use]
pub struct Evaluator<'a> {
    task: &'a dyn Task,
    episodes: usize,
    seed: u64,
    hardware: Hardware,
}

neurula_tensor::debug_fields!(Evaluator<'_>: episodes, seed);

impl<'a> Evaluator<'a> {
    /// With 100 episodes and the seed 0. A dataset always gives all the samples that it holds out for a last score.
    pub fn new(task: &'a dyn Task) -> Self {
        Self { task, episodes: Budget::default().trials, seed: 0, hardware: Hardware::default() }
    }

    /// Sets the number of episodes.
    pub fn episodes(self, episodes: usize) -> Self {
        Self { episodes, ..self }
    }

    /// Sets their seed. With a run's seed and `trials`, its champion gets that run's last score.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets the threads and the GPU.
    pub fn hardware(self, hardware: Hardware) -> Self {
        Self { hardware, ..self }
    }

    /// Plays the episodes with `network`.
    pub fn evaluate(&self, network: &Blueprint) -> Result<Evaluation> {
        self.play(network, false).map(|(evaluation, _)| evaluation)
    }

    /// Also gives each sequence of observations, if it `records` them.
    fn play(&self, network: &Blueprint, records: bool) -> Result<(Evaluation, Vec<Vec<f32>>)> {
        Budget::default().episodes(self.episodes).check()?;
        self.task.check(network)?;
        let learned = Provenance::of(network).and_then(|provenance| provenance.columns.as_ref());
        if let (Some(learned), Some(given)) = (learned, &self.task.outline().columns) {
            learned.require_same(given)?;
        }
        let mut one = Members::one(network, network.own_config().backend, &self.hardware)?;
        one.recorded = records.then(Vec::new);
        let noise = Stream::Episodes(Purpose::Verdict).noise(self.seed);
        let scores = self
            .task
            .measure(&mut one, Episodes { count: self.episodes, noise, purpose: Purpose::Verdict })?;
        let found = scores.fitness.len();
        ensure!(found == 1, Invalid, "the task gave {found} fitnesses for one network");
        let cause = scores.failure.map(|cause| format!(", one because {cause}")).unwrap_or_default();
        ensure!(scores.fitness[0].is_finite(), Invalid, "the network fails in most episodes{cause}");
        let recorded = one.recorded.take().unwrap_or_default();
        let errors = self.task.samples().map(|samples| samples.errors(&mut one)).transpose()?;
        let accuracy = errors.and_then(|errors| errors.accuracy());
        Ok((Evaluation::of(scores.fitness[0], &one, accuracy), recorded))
    }

    /// Plays them with both networks, and then runs both on all that either has observed.
    pub fn compare(&self, a: &Blueprint, b: &Blueprint) -> Result<PolicyDiff> {
        let ((first, mut sequences), (second, others)) = (self.play(a, true)?, self.play(b, true)?);
        // Data is the same for both.
        if others != sequences {
            sequences.extend(others);
        }
        sequences.retain(|sequence| !sequence.is_empty());
        ensure!(!sequences.is_empty(), Unsupported, "the task does not show what its networks observe");
        let gains =
            first.returns.iter().zip(&second.returns).map(|(a, b)| b - a).filter(|gain| gain.is_finite());
        let behaviour = Behaviour::of([a, b], &sequences, &self.hardware)?;
        let mut diff = PolicyDiff {
            gain_interval: interval_of_mean(&Vec::from_iter(gains)),
            agreement: behaviour.divergence.map(|divergence| divergence.agreement),
            action_gap: None,
            scores: [first, second],
            behaviour,
        };
        if a.input() != InputKind::Tokens {
            let [ours, theirs] = [a, b].map(|network| self.outputs(network, &sequences));
            let (ours, theirs) = (ours?, theirs?);
            let steps = ours.chunks(a.outputs()).zip(theirs.chunks(b.outputs()));
            match self.task.outline().actions {
                Actions::Outputs => {}
                Actions::Choice => {
                    diff.agreement =
                        Some(mean(&Vec::from_iter(steps.map(|(a, b)| f64::from(choice(a) == choice(b))))));
                }
                Actions::Bounded(bounds) => {
                    let gap = |((a, b), &[low, high]): ((&f32, &f32), &[f32; 2])| {
                        f64::from((a.clamp(low, high) - b.clamp(low, high)).abs() / (high - low))
                    };
                    let gaps = steps.flat_map(|(a, b)| a.iter().zip(b).zip(&bounds).map(gap));
                    diff.action_gap = Some(mean(&Vec::from_iter(gaps)));
                }
            }
        }
        Ok(diff)
    }

    /// `[step, output]` for all the `sequences`, each from a clean state.
    fn outputs(&self, network: &Blueprint, sequences: &[Vec<f32>]) -> Result<Vec<f32>> {
        let (mut one, mut all) =
            (Members::one(network, network.own_config().backend, &self.hardware)?, Vec::new());
        sequences.iter().try_for_each(|sequence| one.forward(sequence).map(|outputs| all.extend(outputs)))?;
        Ok(all)
    }
}
