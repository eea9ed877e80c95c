//! A Python object that plays episodes, as the task of an experiment.
//!
//! An experiment knows only its own errors. So the first exception of a run's Python code is kept here until the run has
//! written its files, and no more of that code is called.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use neurula::{
    Error, Result,
    bindings::{External, Job, Record},
};
use numpy::{IntoPyArray, PyReadonlyArray2};
use pyo3::{exceptions::PyException, prelude::*};

use crate::network::Network;

/// The numbers of a record before its observations.
const SCORES: usize = 4;

#[derive(Clone, Default)]
pub struct Caught(Arc<Mutex<Option<(PyErr, Error)>>>);

impl Caught {
    fn first(&self) -> MutexGuard<'_, Option<(PyErr, Error)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` with the GIL, unless there has been an exception.
    pub fn call<T>(&self, work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
        if let Some((_, error)) = &*self.first() {
            return Err(error.clone());
        }
        Python::attach(|py| {
            work(py).map_err(|exception| {
                // Ctrl-C and `sys.exit` are no `Exception`.
                let error = match exception.is_instance_of::<PyException>(py) {
                    true => Error::Invalid(exception.to_string()),
                    false => io::Error::from(io::ErrorKind::Interrupted).into(),
                };
                self.first().insert((exception, error)).1.clone()
            })
        })
    }

    pub fn take(&self) -> Option<PyErr> {
        self.first().take().map(|(exception, _)| exception)
    }
}

/// `simulator` is a `Simulator` of `_simulator.py`.
pub fn task(simulator: &Bound<'_, PyAny>, caught: &Caught) -> PyResult<External> {
    let (play, caught, network) = (simulator.getattr("play")?.unbind(), caught.clone(), OnceLock::new());
    let play = move |job: Job<'_>| {
        if network.get().is_none() {
            let exact = Network(job.exact_network()?);
            network.set(caught.call(|py| Py::new(py, exact))?).ok();
        }
        caught.call(|py| {
            let arguments =
                (network.get(), job.genomes.into_pyarray(py), job.seeds, job.is_training, job.is_watched);
            let rows: PyReadonlyArray2<'_, f64> = play.bind(py).call1(arguments)?.extract()?;
            Ok(rows.as_slice()?.chunks(rows.as_array().ncols()).map(record).collect())
        })
    };
    Ok(External {
        name: simulator.getattr("name")?.extract()?,
        widths: simulator.getattr("widths")?.extract()?,
        mark: simulator.getattr("mark")?.extract()?,
        play: Box::new(play),
    })
}

fn record(row: &[f64]) -> Record {
    let (&[reward, steps, x, y], observed) =
        row.split_first_chunk::<SCORES>().expect("a record has its scores");
    Record { reward, steps: steps as u64, descriptors: [x as f32, y as f32], observed: observed.to_vec() }
}
