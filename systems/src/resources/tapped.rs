//! What a network keeps while some of its agents have probes.

use bevy_ecs::prelude::*;
use neurula_runtime::{Executor, ProbeRead};
use neurula_tensor::Pending;

use crate::components::probe::Taps;

pub struct Tapped {
    /// Its plan gives the result of every layer.
    pub executor: Executor,
    pub taps: Taps,
    /// The steps for which a browser could not wait, the oldest first.
    pub under_way: Vec<ProbedStep>,
}

/// All that is needed to take a step of some agents again.
pub struct ProbedStep {
    /// Each with the length of its input.
    pub agents: Vec<(Entity, usize)>,
    pub inputs: Vec<f32>,
    pub input_read: Pending,
    pub read: ProbeRead,
}

impl ProbedStep {
    pub fn is_under_way(&self) -> bool {
        self.input_read.is_under_way() || self.read.is_under_way()
    }
}
