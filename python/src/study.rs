//! Studies whose runs are calls of Python's `evolve`, and studies from a file.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use neurula::{
    Backend, Result,
    bindings::{Assignment, StudyFile, numbered_folder, serial_study},
    evolution::Study,
};
use pyo3::prelude::*;

use crate::{
    evolve::{IS_IN_STUDY, with_cluster},
    machine::{hardware, released},
    simulator::{Caught, Maker},
};

/// The folder if the user gave one, whether to resume, and what updates a progress bar.
#[derive(FromPyObject)]
pub struct Place(Option<PathBuf>, bool, Py<PyAny>);

/// Its folder, and its outcome as JSON.
type Ending = (PathBuf, String);

/// An exception that is `caught` ends the study, as does the flag `stop`.
fn run(
    study: Study<'_>,
    name: &Path,
    place: &Place,
    caught: &Caught,
    stop: &Arc<AtomicBool>,
) -> Result<Ending> {
    let (Place(out, resumes, progress), done) = (place, AtomicUsize::new(0));
    with_cluster(|cluster| {
        let name = name.file_stem().unwrap_or_default().to_string_lossy();
        let folder = out.clone().map_or_else(|| numbered_folder(&name, *resumes, cluster), Ok)?;
        let total = study.runs().div_ceil(cluster.size());
        let study =
            study.hardware(hardware()).resume(*resumes).cluster(cluster).stop_when(stop.clone()).on_run(
                |_| {
                    let shown =
                        caught.call(|py| progress.call1(py, ("run", done.fetch_add(1, Relaxed) + 1, total)));
                    stop.fetch_or(shown.is_err(), Relaxed);
                },
            );
        let outcome = study.run(&folder)?;
        Ok((folder, serde_json::json!(outcome).to_string()))
    })
}

/// `run` gets the number of a variant, a seed and a folder.
#[pyfunction]
pub fn study(
    py: Python<'_>,
    factors: Vec<String>,
    variants: Vec<Vec<String>>,
    seeds: Vec<u64>,
    run: Py<PyAny>,
    place: Place,
) -> PyResult<Ending> {
    let (caught, run) = (Caught::default(), &run);
    let ending = released(py, || {
        let caught = &caught;
        let runner = |variant: usize| {
            move |assignment: &Assignment<'_>| {
                caught.attempt(|py| run.call1(py, (variant, assignment.seed, &assignment.folder)).map(drop))
            }
        };
        let study = serial_study(factors, seeds, variants.into_iter().zip((0..).map(runner)));
        let was_in_study = IS_IN_STUDY.replace(true);
        let ending = self::run(study, "study".as_ref(), &place, caught, &Arc::default());
        IS_IN_STUDY.set(was_in_study);
        ending
    });
    caught.take().map_or(ending, Err)
}

/// `make` is for a [`Maker`].
#[pyfunction]
pub fn study_file(py: Python<'_>, path: PathBuf, make: Py<PyAny>, place: Place) -> PyResult<Ending> {
    let (maker, caught, stop) = (Maker::new(make), Caught::default(), Arc::new(AtomicBool::new(false)));
    let ending = released(py, || {
        let (file, simulator) = (StudyFile::open(&path)?, |table: &_| maker.simulator(table, None));
        let heartbeat = || _ = stop.fetch_or(caught.call(|py| py.check_signals()).is_err(), Relaxed);
        run(file.study(Backend::Cpu, &simulator, &heartbeat), &path, &place, &caught, &stop)
    });
    maker.interruption(py).or(caught.take()).map_or(ending, Err)
}
