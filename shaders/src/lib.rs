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

pub use self::device::guards::require_guards_intact;
pub use self::{
    device::{Gpu, adapters, dispatch_queue::Dispatch, gate::SubmissionGate},
    exec::{
        rollout::can_roll_out,
        stage::{Residency, Residents},
    },
    population::{AgentBuffers, DeviceRows, Heredity, LineageWords, RowData, TensorHeredity, WGSL},
    storage::agent_table::Change,
};
