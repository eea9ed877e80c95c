//! Experiments on Python's simulators, from a program and from the command.
//!
//! Both run on the thread that called, so the simulator's Python code runs there too, and hears of Ctrl-C.

use std::{cell::RefCell, ffi::OsString, fs, path::PathBuf};

use neurula::{
    Backend, Result,
    bindings::{Gymnasium, numbered_folder, run_command},
    evolution::{Cluster, Experiment, Generation, Outcome},
};
use pyo3::{exceptions::PyException, prelude::*};

use crate::{
    errors::parse,
    machine::{hardware, released},
    network::Network,
    simulator,
    simulator::Caught,
    strategy::settings,
};

thread_local! {
    /// MPI can be started only once in a process, and is called only from the thread that started it.
    static CLUSTER: RefCell<Option<Cluster>> = const { RefCell::new(None) };
}

fn with_cluster<T>(work: impl FnOnce(&Cluster) -> Result<T>) -> Result<T> {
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

type Row = (u64, f64, f64, f64, f64, usize, u64);

fn row(&Generation { number, best, mean, champion, diversity, failures, steps, .. }: &Generation) -> Row {
    (number, best, mean, champion, diversity, failures, steps)
}

/// The champion, its score, the baseline, the history, the folder, and the strategy's reason to stop.
type Ending = (Network, f64, f64, Vec<Row>, PathBuf, Option<String>);

/// `progress` gets each generation's row, and the budget's generations and steps.
#[pyfunction]
pub fn evolve(
    py: Python<'_>,
    simulator: &Bound<'_, PyAny>,
    plan: Plan,
    progress: Py<PyAny>,
) -> PyResult<Ending> {
    let caught = Caught::default();
    let task = simulator::task(simulator, &caught)?;
    let run = |cluster: &Cluster| {
        let settings = settings(&plan.method, &plan.options)?;
        let given = plan.network.as_ref().map(|network| Ok(network.get().0.clone()));
        let network = given.unwrap_or_else(|| task.usual_network(settings.method(), plan.seed))?;
        let budget = task.budget(&parse("budget", &plan.budget)?, &settings, &network)?;
        let folder =
            plan.out.clone().map_or_else(|| numbered_folder(&plan.name, plan.resume, cluster), Ok)?;
        let length = (budget.generations, budget.steps);
        let outcome = Experiment::new(network, &task)
            .strategy(settings)
            .budget(budget)
            .seed(plan.seed)
            .backend(Backend::Cpu)
            .hardware(hardware())
            .resume(plan.resume)
            .cluster(cluster)
            // An exception here fails the next call of the simulator.
            .on_generation(|last| _ = caught.call(|py| progress.call1(py, (row(last), length)).map(drop)))
            .run(&folder);
        if outcome.is_err() && plan.out.is_none() {
            // This removes only a folder that is still empty.
            fs::remove_dir(&folder).ok();
        }
        let Outcome { champion, score, baseline, history, stop_reason, .. } = outcome?;
        let reason = stop_reason.map(|reason| format!("{reason:?}"));
        Ok((Network(champion), score, baseline, history.iter().map(row).collect(), folder, reason))
    };
    let ending = released(py, || with_cluster(run));
    caught.take().map_or(ending, Err)
}

/// Runs the `neurula` command, and returns its status. `make` takes the JSON of a `[task]` table and a number of workers, and
/// returns a simulator.
#[pyfunction]
pub fn command(py: Python<'_>, arguments: Vec<OsString>, make: Py<PyAny>) -> u8 {
    let (making, playing) = (Caught::default(), Caught::default());
    let simulators = |table: &Gymnasium, workers: Option<usize>| {
        let table = serde_json::json!(table).to_string();
        making.call(|py| simulator::task(&make.bind(py).call1((table, workers))?, &playing))
    };
    let status = py.detach(|| run_command(arguments, &simulators));
    playing.take().filter(|error| error.is_instance_of::<PyException>(py)).inspect(|error| error.display(py));
    status
}
