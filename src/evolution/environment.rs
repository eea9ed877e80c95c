//! Simulators.
//!
//! An `Environment` says how one episode starts, what the agent sees and what an action does, and knows nothing of
//! batches or threads. It may also give the same simulator in WGSL, for a GPU to play by itself. `rollout.rs` plays it
//! for a whole generation.

use std::sync::Mutex;

use neurula_tensor::ensure;

use super::{
    Episodes, Frame, Members, Purpose, Scores, Task,
    rollout::{act, lock},
    task::{Outline, Pace, require_widths},
};
use crate::{Blueprint, Noise, Result};

/// A stroke of a picture, from `[x, y]` to `[x, y]`. Both run from -1 to 1, and y points up.
pub type Line = [[f32; 2]; 2];

/// What an action led to.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// A member's fitness is the mean over its episodes of their sum.
    pub reward: f32,
    /// Whether the episode has ended.
    pub is_over: bool,
}

impl Step {
    /// A reward, and whether it is the last.
    pub fn new(reward: f32, is_over: bool) -> Self {
        Self { reward, is_over }
    }
}

/// A simulator with episodes. Every one is a [`Task`].
///
/// An error from `start` or `act`, a reward that is not finite, or a NaN among the outputs fails that member alone: its
/// fitness is NaN. An experiment draws an episode again if it fails for all members.
///
/// ```
/// use neurula::{Noise, Result, evolution::{Environment, Experiment, Step}, prelude::*};
///
/// /// Say the number that you are shown.
/// struct Echo;
///
/// impl Environment for Echo {
///     type State = f32;
///
///     fn name(&self) -> String { "echo".into() }
///     fn observations(&self) -> usize { 1 }
///     fn actions(&self) -> usize { 1 }
///     fn steps(&self) -> usize { 1 }
///     fn start(&self, noise: Noise) -> Result<f32> { Ok(noise.normal(0)) }
///     fn observe(&self, number: &f32, observation: &mut [f32]) { observation[0] = *number }
///
///     fn act(&self, number: &mut f32, outputs: &[f32]) -> Result<Step> {
///         Ok(Step::new(-(outputs[0] - *number).abs(), true))
///     }
/// }
///
/// # let folder = tempfile::tempdir()?;
/// let network = Network::builder(1).layer(Linear::new(1)).build()?;
/// assert!(Experiment::new(network, &Echo).run(&folder)?.score > -0.05);
/// # Ok::<(), neurula::Error>(())
/// ```
pub trait Environment: Sync {
    /// One episode.
    type State;

    /// It names the task in checkpoints and reports.
    fn name(&self) -> String;

    /// The numbers in an observation.
    fn observations(&self) -> usize;

    /// The network's outputs.
    fn actions(&self) -> usize;

    /// The most steps in an episode.
    fn steps(&self) -> usize;

    /// An episode whose start is drawn from `noise` alone.
    fn start(&self, noise: Noise) -> Result<Self::State>;

    /// The same for an environment that tells training from evaluation, as one does that takes the reward for staying alive
    /// off in [training](Purpose::Training) alone. Keep the purpose in the state.
    fn start_for(&self, _purpose: Purpose, noise: Noise) -> Result<Self::State> {
        self.start(noise)
    }

    /// Writes what the agent sees.
    fn observe(&self, state: &Self::State, observation: &mut [f32]);

    /// Takes one step with the network's outputs.
    fn act(&self, state: &mut Self::State, outputs: &[f32]) -> Result<Step>;

    /// For an archive: two numbers that describe an episode which has ended, as a shader's `describe` does. They lie from 0 to 1,
    /// unless the strategy has other [ranges](super::Settings::ranges).
    fn describe(&self, _state: &Self::State) -> [f32; 2] {
        [f32::NAN; 2]
    }

    /// The same with any number of descriptors. A member has their means over its episodes.
    fn descriptors(&self, state: &Self::State) -> Vec<f32> {
        self.describe(state).into()
    }

    /// For NSGA-II: what counts in an episode that has ended, besides its return. Higher is better.
    fn further_objectives(&self, _state: &Self::State) -> Vec<f64> {
        Vec::new()
    }

    /// What reports and comparisons can say about it.
    #[doc(hidden)]
    fn outline(&self) -> Outline {
        Outline::default()
    }

    /// For the replay in the report.
    fn picture(&self, _state: &Self::State) -> Vec<Line> {
        Vec::new()
    }

    /// The same simulator in WGSL, with which a GPU plays whole episodes by itself. docs/evolution.md gives the
    /// three functions that it defines.
    fn shader(&self) -> Option<&str> {
        None
    }

    /// A state as the shader has it. All are equally long.
    fn numbers(&self, _state: &Self::State) -> Vec<f32> {
        Vec::new()
    }
}

impl<E: Environment> Task for E {
    fn name(&self) -> String {
        Environment::name(self)
    }

    fn check(&self, network: &Blueprint) -> Result<()> {
        ensure!(self.steps() > 0, Invalid, "the task's episodes have no steps");
        require_widths(network, [self.observations(), self.actions()])
    }

    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores> {
        members.play(self, episodes)
    }

    fn outline(&self) -> Outline {
        Environment::outline(self)
    }

    fn pace(&self) -> Pace {
        if self.shader().is_some() { Pace::Rollouts(self.steps()) } else { Pace::Steps }
    }

    fn replay(&self, champion: &mut Members, episode: Episodes) -> Result<Vec<Frame>> {
        let frames = Mutex::new(Vec::new());
        champion.pool.play(1, self.steps(), &|_, policy| {
            let (mut input, mut outputs) = (vec![0.0; self.observations()], vec![0.0; self.actions()]);
            // A replay shows an episode that fails as far as it went.
            let Ok(mut state) = self.start_for(episode.purpose, episode.noise) else { return Ok(()) };
            for position in 0..self.steps() as u32 {
                self.observe(&state, &mut input);
                policy(&[0], &[position], &input, &mut outputs)?;
                lock(&frames).push(Frame { lines: self.picture(&state), outputs: outputs.clone() });
                if act(self, &mut state, &outputs).is_ok_and(|step| !step.is_over) {
                    continue;
                }
                break;
            }
            Ok(())
        })?;
        Ok(std::mem::take(&mut lock(&frames)))
    }
}
