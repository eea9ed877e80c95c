//! Ways of measuring networks.
//!
//! A `Task` is given many members at once, and scores them all on the same `Episodes`. Those say whether they are for
//! training, for choosing the champion or for the final verdict, so that a task with limited data can keep the three
//! apart. The built-in tasks are in `tasks`.

use neurula_tensor::ensure;

use super::{Line, Members, Scores, preparation::normalizing::Moments};
use crate::{Blueprint, InputKind, Noise, Result, files::Columns};

/// A way of measuring networks. A simulator implements [`Environment`](super::Environment) instead.
pub trait Task: Sync {
    /// It names the task in checkpoints and reports. A run is not resumed under another name, so it should tell
    /// variants and data apart.
    fn name(&self) -> String;

    /// Fails if `network` does not fit the task.
    fn check(&self, network: &Blueprint) -> Result<()>;

    /// A score for each member. It must not depend on which other members are there. A fitness that is NaN or infinite is
    /// that member's failure, and an error ends the run.
    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores>;

    /// An episode of the one member, for the report.
    fn replay(&self, _champion: &mut Members, _episode: Episodes) -> Result<Vec<Frame>> {
        Ok(Vec::new())
    }

    /// How much it gives a device to do at a time.
    #[doc(hidden)]
    fn pace(&self) -> Pace {
        Pace::Sequences(1)
    }

    /// What reports and comparisons can say about it.
    #[doc(hidden)]
    fn outline(&self) -> Outline {
        Outline::default()
    }

    /// Its data, if it has any.
    #[doc(hidden)]
    fn samples(&self) -> Option<&dyn Samples> {
        None
    }

    /// Whether the program that measures it has heard Ctrl-C. A run asks this of an external task while it does long work of its own.
    #[doc(hidden)]
    fn is_interrupted(&self) -> bool {
        false
    }
}

/// What a task with data can tell a run besides its scores.
pub trait Samples {
    /// Where the one member is wrong on the samples of the verdict.
    fn errors(&self, champion: &mut Members) -> Result<Errors>;

    /// Fails if it may only go on with a stored run.
    fn check_new_run(&self) -> Result<()>;

    /// The moments of its inputs for training, and those of its targets if it is a regression.
    fn moments(&self) -> Option<(Moments, Option<Moments>)>;

    /// The task as a stored run has it under this `name`, if that is the same data split in another way.
    fn as_stored(&self, name: &str) -> Option<Box<dyn Task>>;

    /// The table that the user gave, if its columns are searched in another order.
    fn given_table(&self) -> Option<&GivenTable>;
}

/// A table whose columns have been sorted.
#[derive(Clone)]
pub struct GivenTable {
    /// The name that it had as a task.
    pub name: String,
    /// For each of its features, the place among the sorted ones.
    pub places: Vec<usize>,
}

/// What is known of a task besides its scores.
#[derive(Clone, Default)]
pub struct Outline {
    /// What it makes of a network's outputs.
    pub actions: Actions,
    /// A negative fitness that few members are below, from which the QD-scores of all its runs count.
    pub floor: Option<f64>,
    /// Those of its data as the user gave it, if that is a table.
    pub columns: Option<Columns>,
}

impl Outline {
    /// That of a task whose action is the [`choice`] of its outputs.
    pub fn choosing(floor: Option<f64>) -> Self {
        Self { actions: Actions::Choice, floor, columns: None }
    }

    /// That of a task which clips its one output to ±`bound`.
    pub fn clipping(bound: f32, floor: Option<f64>) -> Self {
        Self { actions: Actions::Bounded(vec![[-bound, bound]]), floor, columns: None }
    }
}

/// What a task makes of a network's outputs.
#[derive(Clone, Default)]
pub enum Actions {
    /// It does not say.
    #[default]
    Outputs,
    /// The index of the largest.
    Choice,
    /// Each is clipped to its finite range.
    Bounded(Vec<[f32; 2]>),
}

/// The first of the largest outputs.
#[inline]
pub fn choice(outputs: &[f32]) -> usize {
    (1..outputs.len()).fold(0, |best, index| if outputs[index] > outputs[best] { index } else { best })
}

/// Where a network is wrong on some data.
pub enum Errors {
    /// For each sample, its class and the one that the network gives.
    Classes(Vec<[usize; 2]>),
    /// For each sample and output, the target and what the network gives.
    Amounts(Vec<[f32; 2]>),
}

impl Errors {
    /// The share of the samples that get their class.
    pub fn accuracy(&self) -> Option<f64> {
        let Self::Classes(pairs) = self else { return None };
        Some(pairs.iter().filter(|[right, given]| right == given).count() as f64 / pairs.len() as f64)
    }
}

/// How a task runs its members.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// Each call from the host takes them through this many steps.
    Sequences(usize),
    /// The host takes them through episodes, step by step.
    Steps,
    /// It has a shader for episodes of up to this many steps.
    Rollouts(usize),
    /// Another program takes their genomes, and either `plays` episodes or computes a function.
    External { plays: bool },
}

impl Pace {
    /// Whether a fitness is the return of episodes.
    pub fn plays(self) -> bool {
        !matches!(self, Self::Sequences(_) | Self::External { plays: false })
    }
}

/// Fails unless `network` can play with this many observations and actions.
pub fn require_widths(network: &Blueprint, [observations, actions]: [usize; 2]) -> Result<()> {
    let (input, outputs) = (network.input(), network.outputs());
    ensure!(
        (input, outputs) == (InputKind::Features(observations), actions),
        Invalid,
        "the task has {observations} observations and {actions} actions, but the network takes {input} and has \
         {outputs} outputs"
    );
    ensure!(network.is_causal(), Invalid, "a network that plays cannot look at later steps");
    Ok(())
}

/// What members are measured on. All get the same, so that luck favours none.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Episodes {
    /// How many episodes, samples or windows of text.
    pub count: usize,
    /// The source of their starts.
    pub noise: Noise,
    /// A task with limited data keeps a part of it for each purpose.
    pub purpose: Purpose,
}

/// Why members are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Purpose {
    /// To tell the strategy.
    Training,
    /// To choose the champion.
    Trial,
    /// To report how good that is. A task with limited data may use all of this part, whatever the count.
    Verdict,
}

impl Episodes {
    /// For training.
    pub fn new(count: usize, noise: Noise) -> Self {
        Self { count, noise, purpose: Purpose::Training }
    }

    /// As many as `count` says, from `0..end`, with replacement.
    pub fn choose(self, end: usize) -> impl Iterator<Item = usize> {
        (0..self.count as u64).map(move |episode| (self.noise.bits(episode) % end.max(1) as u64) as usize)
    }
}

/// A step of a replay.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// The picture.
    pub lines: Vec<Line>,
    /// What the network gave.
    pub outputs: Vec<f32>,
}

/// A run's streams of noise, besides the strategy's.
#[derive(Clone, Copy)]
pub enum Stream {
    Episodes(Purpose),
    Replay,
    Preparation,
}

impl Stream {
    pub fn noise(self, seed: u64) -> Noise {
        let number = match self {
            Self::Episodes(purpose) => purpose as u64,
            Self::Replay => Purpose::Verdict as u64 + 1,
            Self::Preparation => Purpose::Verdict as u64 + 2,
        };
        // Strategies fork the seed by generation, from 0 up.
        Noise::new(seed).fork(u64::MAX - number)
    }
}
