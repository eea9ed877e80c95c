//! The CPU backend of neurula: tiled SIMD kernels on rayon threads.
//!
//! Each kernel is written once over vectors of sixteen `f32` and compiled for every instruction set;
//! [`Cpu`] picks one at run time. Threads come from whichever rayon pool the caller is in.
//!
//! Every output element is summed in one fixed order, so on one instruction set its bits do not depend
//! on the batch, the slot, the tile size or the threads. This crate is internal: depend on `neurula`.

mod accumulate;
mod aligned;
mod attention;
mod breed;
mod frame;
mod image;
mod math;
mod moves;
mod order;
mod perturb;
mod product;
mod quantized;
mod recurrent;
mod rounding;
mod rowwise;
mod stage;
mod store;
mod stream;
mod tile;
mod vector;
mod window;

use std::sync::Arc;

use fearless_simd::Level;
use neurula_tensor::{Device, Program, Result, Source, Stage, Stream};

/// This machine's processor, with one of its instruction sets.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    level: Level,
    name: &'static str,
}

impl Cpu {
    /// The processor with its widest instruction set.
    pub fn detect() -> Self {
        Self::instruction_sets()[0]
    }

    /// The processor once for each instruction set that it has, widest first.
    pub fn instruction_sets() -> Vec<Self> {
        let best = Level::new();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let levels = [
            ("AVX-512", best.as_avx512().map(Level::Avx512)),
            ("AVX2", best.as_avx2().map(Level::Avx2)),
            ("SSE4.2", best.as_sse4_2().map(Level::Sse4_2)),
            ("baseline", Some(Level::baseline())),
        ];
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        let levels = [(if cfg!(target_arch = "aarch64") { "NEON" } else { "baseline" }, Some(best))];
        levels.into_iter().filter_map(|(name, level)| Some(Self { level: level?, name })).collect()
    }

    /// Fills `values` with the noise of a perturbation, from `first` on.
    pub fn fill(self, stream: Stream, first: usize, values: &mut [f32]) {
        perturb::fill(self.level, stream, first, values);
    }

    /// The name of the instruction set in use.
    pub fn instruction_set(self) -> &'static str {
        self.name
    }
}

impl Device for Cpu {
    fn stage(&self, program: Arc<Program>, source: Source) -> Result<Box<dyn Stage>> {
        Ok(Box::new(stage::CpuStage::new(self.level, program, source)?))
    }
}
