//! The CPU backend of neurula: tiled SIMD kernels on rayon threads.
//!
//! Each kernel is written once over vectors of sixteen `f32` and compiled for every instruction set;
//! [`Cpu`] picks one at run time. Threads come from whichever rayon pool the caller is in.
//!
//! Every output element is summed in one fixed order, so on one instruction set its bits do not depend
//! on the batch, the slot, the tile size or the threads. This crate is internal: depend on `neurula`.

mod exec;
mod matmul;
mod ops;
mod simd;
mod stats;
mod storage;
mod tiles;
mod variation;

use std::sync::{Arc, LazyLock};

use fearless_simd::Level;
use neurula_tensor::{Device, GeneLayout, Limit, LimitTest, Program, Recorder, Result, Source, Stage};

use crate::{
    exec::stage::CpuStage,
    stats::{compare, limits},
};
pub use crate::{
    stats::{
        compare::{Leeway, Run, Sums},
        linalg::{add_outer_products, cholesky, correlate, eigenvalues, orthonormalize},
    },
    variation::gene_pool::CpuGenePool,
};

#[cfg(all(target_family = "wasm", not(target_feature = "simd128")))]
compile_error!(
    "neurula needs SIMD128, which every current browser has. Put `rustflags = [\"-C\", \"target-feature=+simd128\"]` under \
     `[target.wasm32-unknown-unknown]` in .cargo/config.toml"
);

/// Where there is no choice at run time.
#[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
const ONLY_INSTRUCTION_SET: &str = cfg_select! {
    target_arch = "aarch64" => "NEON",
    target_family = "wasm" => "SIMD128",
    _ => "baseline",
};

/// This machine's processor, with one of its instruction sets.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    level: Level,
    name: &'static str,
}

impl Cpu {
    /// The processor with its widest instruction set.
    pub fn detect() -> Self {
        static WIDEST: LazyLock<Cpu> = LazyLock::new(|| Cpu::instruction_sets()[0]);
        *WIDEST
    }

    /// The processor once for each instruction set that it has, widest first.
    pub fn instruction_sets() -> Vec<Self> {
        let best = Level::new();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let levels = [
            ("AVX-512", best.as_avx512().map(Level::Avx512)),
            ("AVX2", best.as_avx2().map(Level::Avx2)),
            ("SSE2", best.as_sse2().map(Level::Sse2)),
        ];
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        let levels = [(ONLY_INSTRUCTION_SET, Some(best))];
        levels.into_iter().filter_map(|(name, level)| Some(Self { level: level?, name })).collect()
    }

    /// A gene pool without a stage, for members that are measured elsewhere.
    pub fn gene_pool(self, layout: Arc<GeneLayout>) -> CpuGenePool {
        CpuGenePool::new(self.level, layout)
    }

    /// The sums over the first `count` values of two runs.
    pub fn compare(self, sides: [Run<'_>; 2], count: usize) -> Sums {
        Sums::of(self.level, sides, count)
    }

    /// Whether the first `count` values of two runs are nowhere further apart than `leeway` allows.
    pub fn is_within(self, sides: [Run<'_>; 2], count: usize, leeway: Leeway) -> bool {
        leeway.covers(self.level, sides, count)
    }

    /// Sets `values` to the second run less the first, times `scale`.
    pub fn differences(self, sides: [Run<'_>; 2], scale: f32, values: &mut [f32]) {
        compare::differences(self.level, sides, scale, values);
    }

    /// The name of the instruction set in use.
    pub fn instruction_set(self) -> &'static str {
        self.name
    }
}

impl Device for Cpu {
    fn limit_test(&self, limit: Limit) -> Result<LimitTest> {
        limits::limit_test(self.level, limit)
    }

    fn stage(&self, program: Arc<Program>, source: Source, recorder: &Recorder) -> Result<Box<dyn Stage>> {
        Ok(Box::new(CpuStage::new(self.level, program, source, recorder)?))
    }
}
