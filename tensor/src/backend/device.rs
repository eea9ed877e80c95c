//! Hardware that runs programs.
//!
//! A device turns a program into a [`Stage`]. It also offers work that only one of its limits holds back, which gives the
//! benchmarks their roofline.

use std::{fmt, sync::Arc};

use super::{batch::Source, recorder::Recorder, stage::Stage};
use crate::{Program, Result};

/// A kind of hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Whichever is faster. This is never a software GPU.
    #[default]
    Auto,
    /// SIMD kernels on the processor's cores.
    Cpu,
    /// Compute shaders through wgpu.
    Gpu,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}

/// What can hold a device back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// How fast it reads memory.
    Reading,
    /// How fast it multiplies and adds in `f32`.
    Arithmetic,
}

/// Work that only one [`Limit`] holds back.
pub struct LimitTest {
    /// The bytes or the operations in a run.
    pub amount: f64,
    /// What a run returns if it did them all.
    pub expected: f64,
    /// Does them, and waits.
    pub run: Box<dyn FnMut() -> Result<f64> + Send>,
}

/// A processor or a GPU.
pub trait Device {
    /// Prepares work by which to measure `limit`.
    fn limit_test(&self, limit: Limit) -> Result<LimitTest>;

    /// Prepares `program` for agents whose weights come from `source`. It tells `recorder` how long its work takes.
    fn stage(&self, program: Arc<Program>, source: Source, recorder: &Recorder) -> Result<Box<dyn Stage>>;
}
