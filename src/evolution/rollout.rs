//! How members play their episodes.
//!
//! If the members are on a GPU and the environment has a shader, the device is asked to play whole episodes by itself.
//! Otherwise the host steps the simulator for a block of agents in lock step, with one call of their networks for each
//! step. An agent that fails there gets a reward of NaN, and the others play on.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use neurula_runtime::MemberPool;
use neurula_tensor::{Policy, Rollout, ensure};

use super::{Environment, Step};
use crate::{Noise, Result};

pub fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes out the items at ascending `indices`.
fn remove<T>(items: &mut Vec<T>, indices: &[usize]) {
    let (mut indices, mut index) = (indices.iter().peekable(), 0..);
    items.retain(|_| indices.next_if_eq(&&index.next().expect("it counts for ever")).is_none());
}

#[inline(always)]
pub fn act<E: Environment>(environment: &E, state: &mut E::State, outputs: &[f32]) -> Result<Step> {
    ensure!(!outputs.iter().any(|output| output.is_nan()), Invalid, "the network's output is NaN");
    environment.act(state, outputs)
}

/// Some episodes for each of some agents.
pub struct EpisodeRunner<'a, E> {
    pub environment: &'a E,
    pub agents: usize,
    pub episodes: usize,
    pub noise: Noise,
    pub has_own_starts: bool,
    /// The length of an agent's record, as [`Rollout::record`] has it.
    pub width: usize,
}

impl<E: Environment> EpisodeRunner<'_, E> {
    fn start(&self, agent: usize, episode: usize) -> Result<E::State> {
        let first = if self.has_own_starts { agent * self.episodes } else { 0 };
        self.environment.start(self.noise.fork((first + episode) as u64))
    }

    /// Writes the records, and returns why the first agent that failed did so.
    pub fn play(&self, pool: &mut MemberPool, records: &mut Vec<f32>) -> Result<Option<String>> {
        records.resize(self.agents * self.width, 0.0);
        if self.on_device(pool, records)? {
            return Ok(None);
        }
        let (all, failure) = (Mutex::new(records), Mutex::new(None));
        pool.play(self.agents, self.environment.steps(), &|block, policy| {
            let mut records = vec![0.0; block.len() * self.width];
            let fail = |agent: usize, error: crate::Error| {
                let mut first = lock(&failure);
                *first = first.take().into_iter().chain([(agent, error.to_string())]).min();
            };
            for episode in 0..self.episodes {
                self.episode(episode, block.clone(), &mut records, policy, &fail)?;
            }
            lock(&all)[block.start * self.width..][..records.len()].copy_from_slice(&records);
            Ok(())
        })?;
        Ok(lock(&failure).take().map(|(_, cause)| cause))
    }

    fn on_device(&self, pool: &mut MemberPool, records: &mut [f32]) -> Result<bool> {
        let Some(source) = self.environment.shader().filter(|_| pool.is_on_gpu()) else { return Ok(false) };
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
        pool.roll_out(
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
        policy: &mut Policy<'_>,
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
            policy(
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
