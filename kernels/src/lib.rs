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
mod caches;
mod compare;
mod dispatch;
mod frame;
mod image;
mod limits;
mod math;
mod moves;
mod noise;
mod order;
mod perturb;
mod product;
mod quantized;
mod recurrent;
mod rounding;
mod route;
mod rowwise;
#[cfg(target_arch = "x86_64")]
mod skylake;
mod spectrum;
mod stage;
mod store;
mod stream;
mod tile;
mod unpack;
mod variation;
mod vector;
mod window;

use std::sync::{Arc, LazyLock};

use fearless_simd::Level;
use neurula_tensor::{
    Breeder, Device, Exercise, GeneLayout, Limit, Program, Recorder, Result, Source, Stage,
};

use crate::dispatch::dispatch;
pub use crate::{
    compare::{Leeway, Run, Sums},
    variation::CpuGenePool,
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
        let levels = [(if cfg!(target_arch = "aarch64") { "NEON" } else { "baseline" }, Some(best))];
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

    /// The `count` largest eigenvalues, to 0.2%, of a symmetric matrix with `size` rows and no negative ones.
    /// This overwrites it.
    pub fn eigenvalues(self, matrix: &mut [f64], size: usize, count: usize) -> Vec<f64> {
        dispatch!(self.level, simd => spectrum::eigenvalues(simd, matrix, size, count))
    }

    /// The name of the instruction set in use.
    pub fn instruction_set(self) -> &'static str {
        self.name
    }
}

impl Device for Cpu {
    fn exercise(&self, limit: Limit) -> Result<Exercise> {
        limits::exercise(self.level, limit)
    }

    fn stage(&self, program: Arc<Program>, source: Source) -> Result<Box<dyn Stage>> {
        Ok(Box::new(stage::CpuStage::new(self.level, program, source)?))
    }

    fn breeder(
        &self,
        program: Arc<Program>,
        source: Source,
        (layout, _): (Arc<GeneLayout>, usize),
        recorder: &Recorder,
    ) -> Result<Box<dyn Breeder>> {
        let stage = stage::CpuStage::new(self.level, program, source)?;
        Ok(Box::new(variation::CpuBreeder::new(stage, self.gene_pool(layout), recorder)))
    }
}
