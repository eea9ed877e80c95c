//! `neurula._native`, the extension module of the Python package.
//!
//! It only carries calls across: arrays come in contiguous and of one dtype, and options as JSON. The classes that users see,
//! with their docstrings and their checks of arguments, are in `python/neurula/`. Every call that takes long lets go of the GIL.
#![cfg(feature = "extension")]

mod actor;
mod agents;
mod diff;
mod errors;
mod evaluate;
mod evolve;
mod machine;
mod network;
mod simulator;
mod strategy;
mod study;
mod tasks;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        actor::Actor,
        agents::Agents,
        diff::Comparison,
        evaluate::{compare, evaluate, predict},
        evolve::{command, evolve, leave_cluster, ranks},
        network::{Model, Network},
        strategy::Strategy,
        study::{study, study_file},
        tasks::Dataset,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
