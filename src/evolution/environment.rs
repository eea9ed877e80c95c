//! Simulators, and how members play their episodes.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use neurula_systems::Arena;
use neurula_tensor::{Rollout, Think, ensure};

use super::{Episodes, Frame, Members, Scores, Task};
use crate::{Blueprint, InputKind, Noise, Result};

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
/// An error from `start` or `act`, or a NaN among the outputs, fails that member alone: its fitness is NaN.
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

    /// Writes what the agent sees.
    fn observe(&self, state: &Self::State, observation: &mut [f32]);

    /// Takes one step with the network's outputs.
    fn act(&self, state: &mut Self::State, outputs: &[f32]) -> Result<Step>;

    /// For MAP-Elites: two numbers from 0 to 1 that describe an episode which has ended.
    fn describe(&self, _state: &Self::State) -> [f32; 2] {
        [f32::NAN; 2]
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
        let (input, outputs, observations, actions) =
            (network.input(), network.outputs(), self.observations(), self.actions());
        ensure!(
            (input, outputs) == (InputKind::Features(observations), actions),
            Invalid,
            "the task has {observations} observations and {actions} actions, but the network takes {input} and has \
             {outputs} outputs"
        );
        let steps = self.steps();
        ensure!(steps > 0, Invalid, "the task's episodes have no steps");
        ensure!(network.is_causal(), Invalid, "a network that plays cannot look at later steps");
        ensure!(
            network.context().is_none_or(|most| most >= steps),
            Invalid,
            "the network has no positions for {steps} steps"
        );
        Ok(())
    }

    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores> {
        members.play(self, episodes)
    }

    fn replay(&self, champion: &mut Members, noise: Noise) -> Result<Vec<Frame>> {
        let frames = Mutex::new(Vec::new());
        champion.arena.play(1, &|_, think| {
            let (mut input, mut outputs) = (vec![0.0; self.observations()], vec![0.0; self.actions()]);
            // A replay shows an episode that fails as far as it went.
            let Ok(mut state) = self.start(noise) else { return Ok(()) };
            for position in 0..self.steps() as u32 {
                self.observe(&state, &mut input);
                think(&[0], &[position], &input, &mut outputs)?;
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

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes out the items at ascending `indices`.
fn remove<T>(items: &mut Vec<T>, indices: &[usize]) {
    let (mut indices, mut index) = (indices.iter().peekable(), 0..);
    items.retain(|_| indices.next_if_eq(&&index.next().expect("it counts for ever")).is_none());
}

#[inline(always)]
fn act<E: Environment>(environment: &E, state: &mut E::State, outputs: &[f32]) -> Result<Step> {
    ensure!(!outputs.iter().any(|output| output.is_nan()), Invalid, "the network's output is NaN");
    environment.act(state, outputs)
}

/// Some episodes for each of some agents.
pub(super) struct Match<'a, E> {
    pub environment: &'a E,
    pub agents: usize,
    pub episodes: usize,
    pub noise: Noise,
    pub has_own_starts: bool,
    /// The length of an agent's record, as [`Rollout::record`] has it.
    pub width: usize,
}

impl<E: Environment> Match<'_, E> {
    fn start(&self, agent: usize, episode: usize) -> Result<E::State> {
        let first = if self.has_own_starts { agent * self.episodes } else { 0 };
        self.environment.start(self.noise.fork((first + episode) as u64))
    }

    /// Writes the records, and returns why the first agent that failed did so.
    pub fn play(&self, arena: &mut Arena, records: &mut Vec<f32>) -> Result<Option<String>> {
        records.resize(self.agents * self.width, 0.0);
        if self.on_device(arena, records)? {
            return Ok(None);
        }
        let (all, failure) = (Mutex::new(records), Mutex::new(None));
        arena.play(self.agents, &|block, think| {
            let mut records = vec![0.0; block.len() * self.width];
            let fail = |agent: usize, error: crate::Error| {
                let mut first = lock(&failure);
                *first = first.take().into_iter().chain([(agent, error.to_string())]).min();
            };
            for episode in 0..self.episodes {
                self.episode(episode, block.clone(), &mut records, think, &fail)?;
            }
            lock(&all)[block.start * self.width..][..records.len()].copy_from_slice(&records);
            Ok(())
        })?;
        Ok(lock(&failure).take().map(|(_, cause)| cause))
    }

    fn on_device(&self, arena: &mut Arena, records: &mut [f32]) -> Result<bool> {
        let Some(source) = self.environment.shader().filter(|_| arena.is_on_gpu()) else { return Ok(false) };
        let (count, mut starts) =
            (self.episodes * if self.has_own_starts { self.agents } else { 1 }, Vec::new());
        for index in 0..count {
            // The host finds out whom a failed start concerns.
            let Ok(state) = self.start(index / self.episodes, index % self.episodes) else {
                return Ok(false);
            };
            starts.extend(self.environment.numbers(&state));
        }
        ensure!(!starts.is_empty(), Invalid, "a task with a shader must give the `numbers` of a state");
        arena.roll_out(
            &Rollout {
                source,
                agents: self.agents,
                episodes: self.episodes,
                steps: self.environment.steps(),
                state: starts.len() / count,
                starts: &starts,
                has_own_starts: self.has_own_starts,
                watches: self.width > 3,
            },
            records,
        )
    }

    /// One episode of a block of agents, in lock step. Each drops out when its own is over.
    fn episode(
        &self,
        episode: usize,
        block: Range<usize>,
        records: &mut [f32],
        think: &mut Think<'_>,
        fail: &dyn Fn(usize, crate::Error),
    ) -> Result<()> {
        let (environment, first) = (self.environment, block.start);
        let (observations, actions, steps) =
            (environment.observations(), environment.actions(), environment.steps());
        let record_of =
            |slot: u32| (slot as usize - first) * self.width..(slot as usize - first + 1) * self.width;
        let (mut slots, mut states, mut ended) = (Vec::new(), Vec::new(), Vec::new());
        for agent in block {
            match self.start(agent, episode) {
                Ok(state) => {
                    slots.push(agent as u32);
                    states.push(state);
                }
                Err(error) => {
                    records[record_of(agent as u32).start] = f32::NAN;
                    fail(agent, error);
                }
            }
        }
        let (mut positions, mut input, mut output) =
            (vec![0; slots.len()], vec![0.0; slots.len() * observations], vec![0.0; slots.len() * actions]);
        for position in 0..steps {
            let count = slots.len();
            if count == 0 {
                break;
            }
            let rows = input.chunks_exact_mut(observations);
            states.iter().zip(rows).for_each(|(state, seen)| environment.observe(state, seen));
            if self.width > 3 {
                for (seen, &slot) in input.chunks_exact(observations).zip(&slots) {
                    super::normalizing::watch(&mut records[record_of(slot)][3..], seen);
                }
            }
            positions.fill(position as u32);
            think(
                &slots,
                &positions[..count],
                &input[..count * observations],
                &mut output[..count * actions],
            )?;
            let playing = states.iter_mut().zip(&slots).zip(output.chunks_exact(actions));
            for (index, ((state, &slot), outputs)) in playing.enumerate() {
                let step = act(environment, state, outputs).unwrap_or_else(|error| {
                    fail(slot as usize, error);
                    Step::new(f32::NAN, true)
                });
                let record = record_of(slot).start;
                records[record] += step.reward;
                if step.is_over || position + 1 == steps {
                    let shares = records[record + 1..].iter_mut().zip(environment.describe(state));
                    shares.for_each(|(sum, share)| *sum += share);
                    ended.push(index);
                }
            }
            if !ended.is_empty() {
                remove(&mut slots, &ended);
                remove(&mut states, &ended);
                ended.clear();
            }
        }
        Ok(())
    }
}
