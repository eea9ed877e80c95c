//! The backend for a network's layers that are not pinned.
//!
//! They go together, because each change of backend within a network costs a round trip. The choice goes by the last
//! tick's work and by the agents that are about to be born.

use neurula_tensor::{Backend, Program, Source, Tensor};

use super::Executor;
use crate::devices::cost::Load;

/// How large a network is, which can be known before it has a plan.
#[derive(Clone, Copy, Default)]
pub struct WeightSize {
    tensors: usize,
    parameters: usize,
    bytes: usize,
}

impl WeightSize {
    /// Counts one more tensor.
    #[inline]
    pub fn add(&mut self, tensor: &Tensor) {
        self.tensors += 1;
        self.parameters += tensor.len();
        self.bytes += tensor.byte_len();
    }
}

impl Executor {
    /// `favourite` wins a close call, and `current` is where the layers are, unless a pin put them there.
    /// `expected` has the agents of each source that wait to be born. `size` gives the weights and the width of the input.
    pub fn choose_backend(
        &self,
        (favourite, multi_core): (Backend, bool),
        current: Option<Backend>,
        expected: [usize; 3],
        size: impl FnOnce() -> (WeightSize, usize),
    ) -> Backend {
        if self.is_resident {
            return if self.devices.has_real_gpu() { Backend::Gpu } else { Backend::Cpu };
        }
        if self.shuns_gpu {
            return Backend::Cpu;
        }
        // A tick in which nobody ran says nothing about the next.
        let is_idle = expected == [0; 3] && self.pools.iter().all(|pool| pool.batches.is_empty());
        if let Some(current) = current.filter(|_| is_idle) {
            return current;
        }
        let (weights, inputs) = size();
        self.devices.choose(&self.load(weights, inputs, expected), favourite, multi_core)
    }

    fn load(&self, weights: WeightSize, inputs: usize, expected: [usize; 3]) -> Load {
        let (mut weight_sets, mut rows) = (0, 0);
        for (pool, expected) in self.pools.iter().zip(expected) {
            let (agents, steps) = if pool.batches.is_empty() {
                (pool.agents(), pool.agents())
            } else {
                (pool.batches.agents(), pool.batches.rows())
            };
            weight_sets +=
                if pool.source == Source::Own { agents + expected } else { (agents + expected).min(1) };
            rows += steps + expected;
        }
        let row_bytes = 4 * (inputs + self.plan.as_ref().map_or(0, |plan| plan.outputs));
        Load {
            dispatches: if weights.parameters <= Program::SMALL { 1.0 } else { 2.0 * weights.tensors as f64 },
            weight_bytes: weights.bytes as f64 * weight_sets as f64,
            multiplications: weights.parameters as f64 * rows as f64,
            copied_bytes: row_bytes as f64 * rows as f64,
        }
    }
}
