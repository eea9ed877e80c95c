//! Finished networks on Python's tasks, and on tables.

use std::path::PathBuf;

use neurula::{
    Error, Model, Result,
    bindings::USUAL_TRIALS,
    evolution::{Dataset, Evaluation, Evaluator, predict_csv},
};
use pyo3::prelude::*;

use crate::{
    errors::parse,
    evolve::Verdict,
    machine::{hardware, released},
    network::Network,
    simulator::Caught,
    tasks::GivenTask,
};

fn verdict(Evaluation { mean, interval, returns, accuracy, .. }: Evaluation) -> Verdict {
    (mean, interval.map(Into::into), returns, accuracy)
}

/// Gives `work` an evaluator. If `task` is a path, that table is read by the names that the `champion` has learned.
fn with_evaluator<T: Send>(
    task: &Bound<'_, PyAny>,
    champion: &Network,
    (episodes, seed): (Option<usize>, u64),
    work: impl FnOnce(Evaluator<'_>) -> Result<T> + Send,
) -> PyResult<T> {
    if let Ok(path) = task.extract::<PathBuf>() {
        return released(task.py(), || match episodes {
            Some(_) => Err(Error::Invalid("`episodes` is not for a table, of which every row counts".into())),
            None => work(Evaluator::new(&Dataset::to_judge(&path, &champion.0, None)?).hardware(hardware())),
        });
    }
    let caught = Caught::default();
    let given = GivenTask::of(task, &caught)?;
    let is_function = matches!(&given, GivenTask::Simulator(simulator) if simulator.widths.is_none());
    let episodes = episodes.unwrap_or(if is_function { 1 } else { USUAL_TRIALS });
    let done = released(task.py(), || {
        work(Evaluator::new(given.as_task()).episodes(episodes).seed(seed).hardware(hardware()))
    });
    caught.take().map_or(done, Err)
}

#[pyfunction]
pub fn evaluate(
    network: &Network,
    task: &Bound<'_, PyAny>,
    episodes: Option<usize>,
    seed: u64,
) -> PyResult<Verdict> {
    with_evaluator(task, network, (episodes, seed), |evaluator| evaluator.evaluate(&network.0).map(verdict))
}

/// The fields of a `PolicyDiff` of `_evaluate.py`.
type Compared = ([Verdict; 2], Option<(f64, f64)>, Option<f64>, Option<f64>, f64);

#[pyfunction]
pub fn compare(
    a: &Network,
    b: &Network,
    task: &Bound<'_, PyAny>,
    episodes: Option<usize>,
    seed: u64,
) -> PyResult<Compared> {
    let diff = with_evaluator(task, a, (episodes, seed), |evaluator| evaluator.compare(&a.0, &b.0))?;
    let (gain, distance) = (diff.gain_interval.map(Into::into), diff.behaviour.outputs.size());
    Ok((diff.scores.map(verdict), gain, diff.agreement, diff.action_gap, distance))
}

/// `decimal` is JSON.
#[pyfunction]
pub fn predict(
    py: Python<'_>,
    network: &Network,
    table: PathBuf,
    out: PathBuf,
    decimal: &str,
) -> PyResult<()> {
    released(py, || {
        let mut model = Model::with_hardware(network.0.clone(), hardware().without_gpu());
        predict_csv(&mut model, table, out, parse("`decimal`", decimal)?)
    })
}
