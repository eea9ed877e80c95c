//! Whole episodes of a task, played by the agents of a stage.
//!
//! In a host rollout the simulator runs on the CPU, and calls the stage for each step. In a device rollout the simulator is
//! WGSL, which the GPU joins to the network's shader, and only each agent's record comes back.

use std::ops::Range;

use crate::Result;

/// One step of some agents: from their ascending slots, their positions and their inputs to their outputs.
pub type Policy<'a> = dyn FnMut(&[u32], &[u32], &[f32], &mut [f32]) -> Result<()> + 'a;

/// Plays all the episodes of the agents in a range of slots.
pub type HostRollout<'a> = dyn Fn(Range<usize>, &mut Policy<'_>) -> Result<()> + Sync + 'a;

/// Episodes of a task that a GPU can play by itself, for the agents in the first slots.
#[derive(Clone, Copy, Debug)]
pub struct Rollout<'a> {
    /// The task's WGSL.
    pub source: &'a str,
    /// How many agents play.
    pub agents: usize,
    /// How many episodes each plays.
    pub episodes: usize,
    /// The most steps in one.
    pub steps: usize,
    /// The numbers in a state.
    pub state: usize,
    /// The state in which each episode starts.
    pub starts: &'a [f32],
    /// Whether those are given for each agent in turn.
    pub has_own_starts: bool,
}

impl Rollout<'_> {
    /// The numbers in an agent's record: its sums of the reward, of the two descriptors and of its steps.
    pub const RECORD: usize = 4;
}
