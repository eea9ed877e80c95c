//! How members play their episodes.
//!
//! If the members are on a GPU and the environment has a shader, the device is asked to play whole episodes by itself.
//! Otherwise the host steps the simulator for a block of agents in lock step, with one call of their networks for each
//! step. An agent that fails gets a return of NaN, and the others play on.

mod tally;

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use ndarray::Array2;
use neurula_runtime::{Devices, MemberPool};
use neurula_tensor::{Policy, Rollout, ensure};
use rayon::prelude::*;

use self::tally::Tally;
use super::{Environment, Purpose, Scores, Step, preparation::normalizing::Moments};
use crate::{Error, Noise, Result};

/// The records of a device that are worth another thread.
const TASK_RECORDS: usize = 1 << 15;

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
    let step = environment.act(state, outputs)?;
    ensure!(step.reward.is_finite(), Invalid, "a reward is {}", step.reward);
    Ok(step)
}

/// Some episodes for each of some agents.
pub struct EpisodeRunner<'a, E> {
    pub environment: &'a E,
    pub agents: usize,
    pub episodes: usize,
    pub noise: Noise,
    pub purpose: Purpose,
    pub has_own_starts: bool,
    /// By episode, for as many as have been: how often it has been drawn again.
    pub redraws: &'a [u64],
    /// By agent, unless it is empty: what that has observed.
    pub observed: &'a [Mutex<Moments>],
    /// By agent, unless it is empty: its observations, end to end.
    pub recorded: &'a [Mutex<Vec<f32>>],
    /// Whether the two descriptors of a shader are all that is needed besides the returns.
    pub suits_a_shader: bool,
}

impl<E: Environment> EpisodeRunner<'_, E> {
    fn start(&self, agent: usize, episode: usize) -> Result<E::State> {
        let first = if self.has_own_starts { agent * self.episodes } else { 0 };
        let noise = self.noise.fork((first + episode) as u64);
        let noise = match self.redraws.get(episode) {
            Some(&redraws @ 1..) => noise.fork(u64::MAX - redraws),
            _ => noise,
        };
        self.environment.start_for(self.purpose, noise)
    }

    /// Gives `scores` each agent's means, and why the first agent that failed did so. Returns the episodes in which all
    /// failed.
    pub fn play(&self, pool: &mut MemberPool, scores: &mut Scores) -> Result<Vec<usize>> {
        let devices = pool.devices().clone();
        if !self.on_device(pool, 0..self.episodes, &mut |records| self.write(records, scores, &devices))? {
            return self.on_host(pool, scores);
        }
        let have_all_failed = scores.fitness.iter().all(|fitness| fitness.is_nan());
        let (mut hopeless, suspects) = (Vec::new(), if have_all_failed { self.episodes } else { 0 });
        for episode in 0..suspects {
            self.on_device(pool, episode..episode + 1, &mut |records| {
                let mut returns = records.iter().step_by(Rollout::RECORD);
                hopeless.extend(returns.all(|sum| !sum.is_finite()).then_some(episode));
            })?;
        }
        Ok(hopeless)
    }

    fn fitness(&self, rewards: f64) -> f64 {
        if rewards.is_finite() { rewards / self.episodes as f64 } else { f64::NAN }
    }

    /// From a device's `records`. The last scores lend their memory.
    fn write(&self, records: &[f32], scores: &mut Scores, devices: &Devices) {
        let Scores { mut fitness, descriptors, .. } = std::mem::take(scores);
        let (mut descriptors, share) =
            (descriptors.into_raw_vec_and_offset().0, (self.episodes as f64).recip());
        fitness.resize(self.agents, 0.0);
        descriptors.resize(2 * self.agents, 0.0);
        // Returns the steps, which it sums in two halves that need not wait for each other.
        let convert = |fitness: &mut [f64], descriptors: &mut [f32], records: &[f32]| {
            let (means, mut all_steps) = (fitness.iter_mut().zip(descriptors.as_chunks_mut().0), [0.0; 2]);
            for ((fitness, descriptors), record) in means.zip(records.as_chunks::<{ Rollout::RECORD }>().0) {
                let [reward, x, y, steps] = record.map(f64::from);
                all_steps = [all_steps[1], all_steps[0] + steps];
                (*fitness, *descriptors) = (self.fitness(reward), [(x * share) as f32, (y * share) as f32]);
            }
            (all_steps[0] + all_steps[1]) as u64
        };
        // A GPU waits for this.
        let steps = if self.agents <= TASK_RECORDS {
            convert(&mut fitness, &mut descriptors, records)
        } else {
            let parts = (
                fitness.par_chunks_mut(TASK_RECORDS),
                descriptors.par_chunks_mut(2 * TASK_RECORDS),
                records.par_chunks(Rollout::RECORD * TASK_RECORDS),
            );
            devices.enter(|| parts.into_par_iter().map(|part| convert(part.0, part.1, part.2)).sum())
        };
        let descriptors = Array2::from_shape_vec((self.agents, 2), descriptors).expect("each agent has two");
        *scores = Scores { fitness, descriptors, steps, ..Scores::default() };
    }

    fn on_host(&self, pool: &mut MemberPool, scores: &mut Scores) -> Result<Vec<usize>> {
        let (all, failure) = (Mutex::new(Tally::new(self.agents)), Mutex::new(None));
        let failures = Mutex::new(vec![0; self.episodes]);
        pool.play(self.agents, self.environment.steps(), &|block, policy| {
            let mut tally = Tally::new(block.len());
            for episode in 0..self.episodes {
                let fail = |agent: usize, error: Error| {
                    lock(&failures)[episode] += 1;
                    let mut first = lock(&failure);
                    *first = first.take().into_iter().chain([(agent, error.to_string())]).min();
                };
                self.episode(episode, block.clone(), &mut tally, policy, &fail)?;
            }
            lock(&all).insert(block.start, &tally)
        })?;
        let (all, share) = (lock(&all), (self.episodes as f64).recip());
        *scores = Scores {
            fitness: all.rewards.iter().map(|&rewards| self.fitness(rewards)).collect(),
            descriptors: all.descriptors.to_array(|sum| (sum * share) as f32),
            further_objectives: all.objectives.to_array(|sum| sum * share),
            failure: lock(&failure).take().map(|(_, cause)| cause),
            steps: all.steps,
        };
        let failures = lock(&failures);
        Ok((0..self.episodes).filter(|&episode| failures[episode] == self.agents).collect())
    }

    /// Returns whether the device could play these `episodes` by itself.
    fn on_device(
        &self,
        pool: &mut MemberPool,
        episodes: Range<usize>,
        read: &mut dyn FnMut(&[f32]),
    ) -> Result<bool> {
        // What a device observes stays there.
        let can_play =
            pool.is_on_gpu() && self.suits_a_shader && self.observed.is_empty() && self.recorded.is_empty();
        let Some(source) = self.environment.shader().filter(|_| can_play) else { return Ok(false) };
        let (starters, mut starts) = (if self.has_own_starts { self.agents } else { 1 }, Vec::new());
        for (agent, episode) in
            (0..starters).flat_map(|agent| episodes.clone().map(move |episode| (agent, episode)))
        {
            // The host finds out whom a failed start concerns.
            let Ok(state) = self.start(agent, episode) else { return Ok(false) };
            starts.extend(self.environment.numbers(&state));
        }
        ensure!(!starts.is_empty(), Invalid, "a task with a shader must give the `numbers` of a state");
        pool.roll_out(
            &Rollout {
                source,
                agents: self.agents,
                episodes: episodes.len(),
                steps: self.environment.steps(),
                state: starts.len() / starters / episodes.len(),
                starts: &starts,
                has_own_starts: self.has_own_starts,
            },
            read,
        )
    }

    /// One episode of a block of agents, in lock step. Each drops out when its own is over.
    fn episode(
        &self,
        episode: usize,
        block: Range<usize>,
        tally: &mut Tally,
        policy: &mut Policy<'_>,
        fail: &dyn Fn(usize, Error),
    ) -> Result<()> {
        let (environment, first) = (self.environment, block.start);
        let (observations, actions, steps) =
            (environment.observations(), environment.actions(), environment.steps());
        let (mut slots, mut states, mut ended) = (Vec::new(), Vec::new(), Vec::new());
        for agent in block {
            match self.start(agent, episode) {
                Ok(state) => {
                    slots.push(agent as u32);
                    states.push(state);
                }
                Err(error) => {
                    tally.rewards[agent - first] = f64::NAN;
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
            if !self.observed.is_empty() {
                for (seen, &slot) in input.chunks_exact(observations).zip(&slots) {
                    lock(&self.observed[slot as usize]).watch(seen);
                }
            }
            if !self.recorded.is_empty() {
                for (seen, &slot) in input.chunks_exact(observations).zip(&slots) {
                    lock(&self.recorded[slot as usize]).extend(seen);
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
                let agent = slot as usize - first;
                tally.rewards[agent] += f64::from(step.reward);
                if step.is_over || position + 1 == steps {
                    if !step.reward.is_nan() {
                        tally.descriptors.add(agent, &environment.descriptors(state))?;
                        tally.objectives.add(agent, &environment.further_objectives(state))?;
                    }
                    tally.steps += position as u64 + 1;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evolution::Pendulum;

    #[test]
    fn records_that_threads_share_become_their_own_agents_scores() {
        let (agents, mut scores) = (2 * TASK_RECORDS + 5, Scores::default());
        let runner = EpisodeRunner {
            environment: &Pendulum,
            agents,
            episodes: 2,
            noise: Noise::new(0),
            purpose: Purpose::Training,
            has_own_starts: false,
            redraws: &[],
            observed: &[],
            recorded: &[],
            suits_a_shader: true,
        };
        let records =
            (0..agents).flat_map(|agent| [2 * agent, 4 * agent, 6 * agent, 3].map(|sum| sum as f32));
        runner.write(&Vec::from_iter(records), &mut scores, &Devices::default());
        assert_eq!(scores.fitness, Vec::from_iter((0..agents).map(|agent| agent as f64)));
        assert_eq!(
            scores.descriptors,
            Array2::from_shape_fn((agents, 2), |(agent, axis)| (agent * (2 + axis)) as f32)
        );
        assert_eq!(scores.steps, 3 * agents as u64);
    }
}
