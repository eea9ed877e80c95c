//! The GPU backend of neurula: WGSL compute shaders on wgpu.
//!
//! Each operation is written once, in `wgsl/`. A small network becomes one shader that calls them all
//! in turn; a large one gets a shader for each. Weights and state stay on the device.
//! This crate is internal: depend on `neurula`.

mod backlog;
mod blocks;
mod breed;
mod buffers;
mod bundle;
mod clear;
mod compile;
mod draw;
mod foreign;
mod gpu;
mod health;
mod kernel;
mod limits;
mod operands;
mod packing;
mod passes;
mod pool;
mod readback;
mod rehearsal;
mod rollout;
mod roster;
mod source;
mod stage;
mod stopwatch;
mod unroll;
mod upload;
mod variation;

pub use backlog::Dispatch;
pub use gpu::{Gpu, adapters};
pub use rollout::can_roll_out;
pub use roster::Change;
pub use stage::{GpuStage, Residents};
