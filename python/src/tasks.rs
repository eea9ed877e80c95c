//! The tasks that Python can give: a simulator of its own, or a table of samples.

use std::{path::PathBuf, sync::Arc};

use neurula::{
    Blueprint, Result,
    bindings::{External, GivenBudget, table_budget, table_search},
    evolution,
    evolution::{Budget, Method, Settings, Task},
};
use pyo3::prelude::*;

use crate::{errors::parse, machine::released, simulator, simulator::Caught};

#[pyclass(frozen, module = "neurula._native")]
pub struct Dataset(Arc<evolution::Dataset>);

#[pymethods]
impl Dataset {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, options: &str) -> PyResult<Self> {
        released(py, || {
            evolution::Dataset::from_csv(path, &parse("options", options)?).map(Arc::new).map(Self)
        })
    }
}

pub enum GivenTask {
    Simulator(External),
    Dataset(Arc<evolution::Dataset>),
}

impl GivenTask {
    pub fn of(task: &Bound<'_, PyAny>, caught: &Caught) -> PyResult<Self> {
        match task.cast::<Dataset>() {
            Ok(dataset) => Ok(Self::Dataset(dataset.get().0.clone())),
            Err(_) => simulator::task(task, caught).map(Self::Simulator),
        }
    }

    pub fn as_task(&self) -> &dyn Task {
        match self {
            Self::Simulator(simulator) => simulator,
            Self::Dataset(dataset) => &**dataset,
        }
    }

    /// The network for a user who gives none. A table's columns are sorted for it.
    pub fn usual_network(&mut self, method: Method, seed: u64) -> Result<Blueprint> {
        match self {
            Self::Simulator(simulator) => simulator.usual_network(method, seed),
            Self::Dataset(dataset) => {
                let (sorted, network) = table_search(dataset, method, seed)?;
                *dataset = Arc::new(sorted);
                Ok(network)
            }
        }
    }

    pub fn budget(&self, given: &GivenBudget, settings: &Settings, network: &Blueprint) -> Result<Budget> {
        match self {
            Self::Simulator(simulator) => simulator.budget(given, settings, network),
            Self::Dataset(_) => Ok(given.over(table_budget())),
        }
    }
}
