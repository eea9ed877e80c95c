//! Ways of measuring networks.
//!
//! A `Task` is given many members at once, and scores them all on the same `Episodes`. Those say whether they are for
//! training, for choosing the champion or for the final verdict, so that a task with limited data can keep the three
//! apart. The built-in tasks are in `tasks`.

use neurula_tensor::ensure;

use super::{Line, Members, Scores, preparation::normalizing::Moments};
use crate::{Blueprint, InputKind, Noise, Result};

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

    /// Fails if it may only go on with a stored run.
    #[doc(hidden)]
    fn check_new_run(&self) -> Result<()> {
        Ok(())
    }

    /// If it has data: the moments of its inputs for training, and those of its targets if it is a regression.
    #[doc(hidden)]
    fn moments(&self) -> Option<(Moments, Option<Moments>)> {
        None
    }

    /// The task as a stored run has it under this `name`, if that is the same data split in another way.
    #[doc(hidden)]
    fn as_stored(&self, _name: &str) -> Option<Box<dyn Task>> {
        None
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
