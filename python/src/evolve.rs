//! Experiments on Python's simulators, from a program and from the command.
//!
//! Both run on the thread that called, so the simulator's Python code runs there too, and hears of Ctrl-C.

use std::{
    cell::{Cell, RefCell},
    ffi::OsString,
    fs,
    ops::ControlFlow,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use neurula::{
    Backend, Result,
    bindings::{numbered_folder, progress_of, run_command},
    evolution::{Cluster, Experiment, Generation, Outcome},
};
use pyo3::prelude::*;

use crate::{
    errors::parse,
    machine::{hardware, released},
    network::Network,
    simulator::{Caught, Maker},
    strategy::settings,
    tasks::GivenTask,
};

thread_local! {
    /// MPI can be started only once in a process, and is called only from the thread that started it.
    static CLUSTER: RefCell<Option<Cluster>> = const { RefCell::new(None) };
    /// A study shares its runs among the ranks, so each run is one rank's alone.
    pub static IS_IN_STUDY: Cell<bool> = const { Cell::new(false) };
}

pub fn with_cluster<T>(work: impl FnOnce(&Cluster) -> Result<T>) -> Result<T> {
    if CLUSTER.with_borrow(Option::is_none) {
        CLUSTER.set(Some(Cluster::join()?));
    }
    CLUSTER.with_borrow(|cluster| work(cluster.as_ref().expect("it has been joined")))
}

/// This process's rank, and the number of ranks.
#[pyfunction]
pub fn ranks(py: Python<'_>) -> PyResult<(usize, usize)> {
    released(py, || with_cluster(|cluster| Ok((cluster.rank(), cluster.size()))))
}

/// Ends MPI, before the interpreter does.
#[pyfunction]
pub fn leave_cluster() {
    CLUSTER.take();
}

/// A `Plan` of `_evolve.py`.
#[derive(FromPyObject)]
pub struct Plan {
    network: Option<Py<Network>>,
    method: String,
    options: String,
    budget: String,
    seed: u64,
    out: Option<PathBuf>,
    name: String,
    resume: bool,
}

type Row = (u64, f64, f64, f64, f64, usize, u64, u64, u64, Option<f64>, Option<f64>, Option<f64>);

fn row(at: &Generation) -> Row {
    let Generation {
        number, best, mean, champion, diversity, failures, steps, evaluations, trial_steps, ..
    } = *at;
    (
        number,
        best,
        mean,
        champion,
        diversity,
        failures,
        steps,
        evaluations,
        trial_steps,
        at.contender,
        at.qd_score,
        at.coverage,
    )
}

/// The score, its interval, its returns and the accuracy.
pub type Verdict = (f64, Option<(f64, f64)>, Vec<f64>, Option<f64>);
/// The champion, its verdict, the baseline, the history, the folder, and the strategy's reason to stop.
type Ending = (Network, Verdict, f64, Vec<Row>, PathBuf, Option<String>);

/// `progress` gets each generation's row, and a unit with how many of it have been taken and will be. `callback` gets the row and
/// the champion, and returns whether to end.
#[pyfunction]
pub fn evolve(
    py: Python<'_>,
    task: &Bound<'_, PyAny>,
    plan: Plan,
    progress: Py<PyAny>,
    callback: Option<Py<PyAny>>,
) -> PyResult<Ending> {
    let caught = Caught::default();
    let mut task = GivenTask::of(task, &caught)?;
    let run = |cluster: &Cluster| {
        let (settings, alone) = (settings(&plan.method, &plan.options)?, Cluster::default());
        let cluster = if IS_IN_STUDY.get() { &alone } else { cluster };
        let given = plan.network.as_ref().map(|network| Ok(network.get().0.clone()));
        let network = given.unwrap_or_else(|| task.usual_network(settings.method(), plan.seed))?;
        let budget = task.budget(&parse("budget", &plan.budget)?, &settings, &network)?;
        let folder =
            plan.out.clone().map_or_else(|| numbered_folder(&plan.name, plan.resume, cluster), Ok)?;
        // A task without Python code would not hear of an exception.
        let stop = Arc::new(AtomicBool::new(false));
        let experiment = Experiment::new(network, task.as_task())
            .strategy(settings)
            .budget(budget.clone())
            .seed(plan.seed)
            .backend(Backend::Cpu)
            .hardware(hardware())
            .resume(plan.resume)
            .cluster(cluster)
            .stop_when(stop.clone())
            .on_generation(|last| {
                let shown = caught.call(|py| progress.call1(py, (row(last), progress_of(&budget, last))));
                stop.fetch_or(shown.is_err(), Relaxed);
            });
        let experiment = callback.iter().fold(experiment, |experiment, callback| {
            experiment.callback(|last, champion| {
                let ends = caught
                    .call(|py| callback.call1(py, (row(last), Network(champion.clone())))?.is_truthy(py));
                if ends.unwrap_or(true) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })
        });
        let outcome = experiment.run(&folder);
        drop(experiment);
        if outcome.is_err() && plan.out.is_none() {
            // This removes only a folder that is still empty.
            fs::remove_dir(&folder).ok();
        }
        let Outcome { champion, score, interval, returns, accuracy, baseline, history, stop_reason, .. } =
            outcome?;
        let (verdict, reason) = (
            (score, interval.map(Into::into), returns, accuracy),
            stop_reason.map(|reason| format!("{reason:?}")),
        );
        Ok((Network(champion), verdict, baseline, history.iter().map(row).collect(), folder, reason))
    };
    let ending = released(py, || with_cluster(run));
    caught.take().map_or(ending, Err)
}

/// Runs the `neurula` command, and returns its status. `make` is for a [`Maker`].
#[pyfunction]
pub fn command(py: Python<'_>, arguments: Vec<OsString>, make: Py<PyAny>) -> u8 {
    let maker = Maker::new(make);
    let status = py.detach(|| run_command(arguments, &|table, workers| maker.simulator(table, workers)));
    maker.show_exception(py);
    status
}
