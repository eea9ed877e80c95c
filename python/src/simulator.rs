//! A Python object that plays episodes, as the task of an experiment.
//!
//! An experiment knows only its own errors. So the first exception of a run's Python code is kept here until the run has
//! written its files, and no more of that code is called.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use neurula::{
    Error, Result,
    bindings::{Actions, External, Gymnasium, Job, Record},
};
use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::{exceptions::PyException, prelude::*};

use crate::network::Network;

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

    /// The same for work that others may follow if it fails: of its exceptions, only Ctrl-C is kept.
    pub fn attempt<T>(&self, work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
        self.call(|py| match work(py) {
            Err(error) if error.is_instance_of::<PyException>(py) => {
                Ok(Err(Error::Invalid(error.to_string())))
            }
            done => done.map(Ok),
        })?
    }

    pub fn take(&self) -> Option<PyErr> {
        self.first().take().map(|(exception, _)| exception)
    }
}

/// A `Record` of `_job.py`.
#[derive(FromPyObject)]
struct Played<'py>(f64, u64, Vec<f32>, Vec<f64>, Vec<f64>, Option<PyReadonlyArray1<'py, f32>>);

impl Played<'_> {
    fn into_record(self) -> Record {
        let Self(reward, steps, descriptors, further_objectives, observed, observations) = self;
        let observations = observations.map(|all| all.as_array().to_vec()).unwrap_or_default();
        Record { reward, steps, descriptors, further_objectives, observed, observations }
    }
}

/// `simulator` is a `Simulator` of `_simulator.py`.
pub fn task(simulator: &Bound<'_, PyAny>, caught: &Caught) -> PyResult<External> {
    let (play, caught, listener) = (simulator.getattr("play")?.unbind(), caught.clone(), caught.clone());
    // All jobs of a run have one architecture, but the two sides of a comparison need not.
    let shown = Mutex::new(None::<Py<Network>>);
    let play = move |job: Job<'_>| {
        let mut network = shown.lock().unwrap_or_else(PoisonError::into_inner);
        if network.is_none() || job.is_recorded {
            let exact = Network(job.exact_network()?);
            *network = Some(caught.call(|py| Py::new(py, exact))?);
        }
        caught.call(|py| {
            let purposes = (job.is_training, job.is_watched, job.is_recorded);
            let records =
                play.bind(py).call1((network.as_ref(), job.genomes.into_pyarray(py), job.seeds, purposes))?;
            Ok(records.extract::<Vec<Played<'_>>>()?.into_iter().map(Played::into_record).collect())
        })
    };
    let bounds: Option<Vec<[f32; 2]>> = simulator.getattr("bounds")?.extract()?;
    let is_choice = simulator.getattr("is_choice")?.extract()?;
    Ok(External {
        name: simulator.getattr("name")?.extract()?,
        widths: simulator.getattr("widths")?.extract()?,
        mark: simulator.getattr("mark")?.extract()?,
        actions: if is_choice { Actions::Choice } else { bounds.map(Actions::Bounded).unwrap_or_default() },
        play: Box::new(play),
        is_interrupted: Box::new(move || matches!(listener.call(|py| py.check_signals()), Err(Error::Io(_)))),
    })
}

/// Makes the simulators of experiment files. `make` takes the JSON of a `[task]` table and a number of workers.
pub struct Maker {
    make: Py<PyAny>,
    /// That of the latest simulator.
    playing: Caught,
}

impl Maker {
    pub fn new(make: Py<PyAny>) -> Self {
        Self { make, playing: Caught::default() }
    }

    pub fn simulator(&self, table: &Gymnasium, workers: Option<usize>) -> Result<External> {
        let table = serde_json::json!(table).to_string();
        Python::attach(|py| self.show_exception(py));
        self.playing.attempt(|py| task(&self.make.bind(py).call1((table, workers))?, &self.playing))
    }

    /// Prints the latest simulator's, and forgets it. Ctrl-C is kept, and so ends the later ones too.
    pub fn show_exception(&self, py: Python<'_>) {
        let shown =
            self.playing.first().take_if(|(exception, _)| exception.is_instance_of::<PyException>(py));
        shown.iter().for_each(|(exception, _)| exception.display(py));
    }

    /// Ctrl-C, if it came while a simulator played.
    pub fn interruption(&self, py: Python<'_>) -> Option<PyErr> {
        self.show_exception(py);
        self.playing.take()
    }
}
