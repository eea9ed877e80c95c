//! A block of agents at some of their steps, and what all the blocks of a run share.
//!
//! This is what a tile reads through: the program, the weights, the state and the caches. `exec/tiling.rs` runs it.

use fearless_simd::Level;
use neurula_tensor::{Batch, Program, Recorder, Step};

use super::window::SharedMatrix;
use crate::storage::{caches::Cache, weights::Store};

/// What all the blocks of one run share.
pub struct Shared<'a> {
    pub level: Level,
    pub program: &'a Program,
    /// Those of the program's steps that run.
    pub steps: &'a [Step],
    pub store: &'a Store,
    /// By slot, if the agents have them.
    pub perturbations: Option<&'a [f32]>,
    /// `[slot, state_length]`, with each state at its entry of `state_offsets`.
    pub states: SharedMatrix<'a>,
    pub state_offsets: &'a [usize],
    pub state_length: usize,
    /// By state, then by slot.
    pub caches: &'a [Vec<Cache>],
    /// If it is on.
    pub recorder: Option<&'a Recorder>,
}

/// A block of agents at some of their steps. Row `agent * batch.steps + step` is one step of one agent. For an
/// operation that runs in parts, each part counts as a step.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub shared: &'a Shared<'a>,
    pub batch: Batch<'a>,
    /// The steps that earlier frames of this run have taken.
    pub elapsed: usize,
    /// The rows of the run's input and output from one row of this frame to the next.
    pub spacing: usize,
    pub input: &'a [f32],
}
