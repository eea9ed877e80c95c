//! The GPU backend of neurula: WGSL compute shaders on wgpu.
//!
//! Each operation is written once, in `wgsl/`. A small network becomes one shader that calls them all
//! in turn; a large one gets a shader for each. Weights and state stay on the device.
//! This crate is internal: depend on `neurula`.

mod codegen;
mod device;
mod exec;
mod population;
mod storage;
mod variation;

#[cfg(not(target_family = "wasm"))]
pub use self::device::adapters;
pub use self::{
    device::{
        Gpu, dispatch_queue::Dispatch, gate::SubmissionGate, guards::require_guards_intact,
        readback::replay::Replay,
    },
    exec::{
        rollout::can_roll_out,
        stage::{Residency, Residents},
    },
    population::{AgentBuffers, DeviceRows, Heredity, LineageWords, RowData, TensorHeredity, WGSL},
    storage::agent_table::Change,
};
