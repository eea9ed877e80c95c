//! The kernels of attention over a cache.
//!
//! An attention step has two kernels: one attends, and one stores the step's keys and values in the cache. A workgroup
//! takes one query head, and its threads form crews that each take a share of the positions. In a fused shader a thread
//! takes a whole head instead, as chosen in `mod.rs`.

use minijinja::context;
use neurula_tensor::{Heads, Operation, Step};

use super::Kernel;
use crate::codegen::bundle;

/// The lanes of attention as a shader of its own.
const ATTENDING: usize = 64;

impl Kernel {
    pub(super) fn attention(heads: Heads, is_bundled: bool) -> Self {
        let lanes = if is_bundled { bundle::LANES } else { ATTENDING };
        let (crew, fours) = Self::crew(heads.size, lanes);
        Self { workgroup: lanes, ..Self::new("ops/attention", lanes, heads.queries) }
            .repeating(fours)
            .count("CREW", crew)
    }

    /// The lanes that share a position in `attention.wgsl`, and the fours of elements that each takes.
    fn crew(size: usize, lanes: usize) -> (usize, usize) {
        let crew = size.div_ceil(12).next_power_of_two().min(lanes);
        (crew, size.div_ceil(4 * crew))
    }

    /// Completes an attention kernel, and adds the one that stores the keys and values.
    pub(super) fn with_cache(self, step: &Step, lanes: usize) -> Vec<Self> {
        let Operation::Attention { heads, causal, window } = step.operation else {
            unreachable!("only attention has a cache")
        };
        let attend = self
            .count("SIZE", heads.size)
            .count("GROUP", heads.queries / heads.keys)
            .number("SCALE", heads.scale)
            .constant("CAUSAL", causal);
        let complete = |kernel: Self| {
            kernel
                .with("ops/cache", context! {})
                .count("KEY_WIDTH", heads.key_width())
                .count("WINDOW", window)
                .number("CAP", heads.cap.unwrap_or(0.0))
        };
        [attend, Self::spread("ops/cache_write", heads.key_width(), lanes)].map(complete).into()
    }

    /// How many positions `attention.wgsl` gets through in `iterations`, for heads of this size.
    pub fn attended_positions(size: usize, iterations: usize) -> usize {
        let (crew, fours) = Self::crew(size, ATTENDING);
        iterations.saturating_sub(64 + 32 * fours) / (2 * fours + 24) * (ATTENDING / crew)
    }
}
