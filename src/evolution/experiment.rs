//! An experiment as its user sets it up.
//!
//! `Experiment` gathers the network, the task, the strategy and the budget. Its `run` chooses the backend, and then
//! takes generations and saves checkpoints until the budget is spent, the target is met or it is told to stop. What one
//! generation does is in `run.rs`.

use std::{
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use neurula_systems::HardwareInternals;
use neurula_tensor::{
    Context, ensure,
    platform::{Instant, require_files},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Budget, Cluster, Generation, Outcome, Settings, Space, Strategy, Task, backend,
    run::{
        Run,
        checkpoint::Stored,
        folder::{Folder, Recipe},
        setup::Setup,
    },
    search::Search,
};
use crate::{Backend, Blueprint, Error, Hardware, Result};

type Build<'a> = Box<dyn Fn(&Space, u64) -> Result<Box<dyn Strategy>> + 'a>;
type Callback<'a> = Box<dyn Fn(&Generation, &Blueprint) -> ControlFlow<()> + 'a>;

/// The strategy of an experiment, before it is made.
enum Choice<'a> {
    BuiltIn(Box<Settings>),
    Custom(String, Build<'a>),
}

impl Choice<'_> {
    /// A built-in strategy's settings, with every option. One that is left out has the value that a `stored` run gave it, so
    /// that a later release may change a default.
    fn settings(&self, setup: &Setup<'_>, stored: Option<&Stored>) -> Result<Option<Settings>> {
        let Self::BuiltIn(given) = self else { return Ok(None) };
        let (space, plays) = (&setup.space, setup.task().pace().plays());
        given.check()?;
        let stored = stored.and_then(|stored| Settings::deserialize(&stored.identity["strategy"]).ok());
        let fresh = || {
            let floors = setup.task().outline().floor.into_iter();
            given
                .for_experiment(space, plays)
                .or(&floors.fold(Settings::new(given.method()), Settings::floor))
        };
        Ok(Some(match stored.filter(|stored| stored.method() == given.method()) {
            Some(stored) => {
                let kept = given.or(&stored.completed(space));
                // Options that each fit may not fit together, as `parents` and a smaller `population`.
                if kept.check().is_ok() { kept } else { fresh() }
            }
            None => fresh(),
        }))
    }

    /// The strategy, and what a checkpoint says about it.
    fn build(&self, settings: Option<&Settings>, space: &Space, seed: u64) -> Result<(Search, Value)> {
        match (self, settings) {
            (Self::Custom(name, build), _) => {
                Ok((Search::Asked(build(space, seed)?), json!({ "method": name })))
            }
            (Self::BuiltIn(given), settings) => {
                let settings = settings.unwrap_or(given);
                Ok((settings.search(space, seed, true)?, json!(settings)))
            }
        }
    }
}

/// A network, a task and a strategy. The same ones with the same seed give the same files, byte for byte, on one
/// backend and instruction set: with any number of threads or ranks, and however often the run is resumed.
pub struct Experiment<'a> {
    network: Blueprint,
    task: &'a dyn Task,
    strategy: Choice<'a>,
    budget: Budget,
    seed: u64,
    backend: Backend,
    hardware: Hardware,
    stop: Arc<AtomicBool>,
    resumes: bool,
    cluster: Option<&'a Cluster>,
    on_start: Box<dyn Fn(Backend) + 'a>,
    on_generation: Box<dyn Fn(&Generation) + 'a>,
    callback: Option<Callback<'a>>,
    recipe: Option<Recipe<'a>>,
}

neurula_tensor::debug_fields!(Experiment<'_>: budget, seed, backend);

impl<'a> Experiment<'a> {
    /// Evolves the layers of `network` that are not [frozen](Blueprint::freeze), from their current values. If
    /// its first layer is a normaliser that has not been fitted, it is fitted before the first generation, or with
    /// [ARS](super::Method::Ars) after each.
    pub fn new(network: Blueprint, task: &'a dyn Task) -> Self {
        Self {
            network,
            task,
            strategy: Choice::BuiltIn(Box::default()),
            budget: Budget::default(),
            seed: 0,
            backend: Backend::Auto,
            hardware: Hardware::default(),
            stop: Arc::default(),
            resumes: false,
            cluster: None,
            on_start: Box::new(|_| ()),
            on_generation: Box::new(|_| ()),
            callback: None,
            recipe: None,
        }
    }

    /// Sets a built-in strategy. The default is the genetic algorithm.
    pub fn strategy(self, settings: Settings) -> Self {
        Self { strategy: Choice::BuiltIn(settings.into()), ..self }
    }

    /// Sets a strategy of your own, which `build` makes from a space and a seed. A run is not resumed under another
    /// `name`.
    pub fn custom_strategy(
        self,
        name: &str,
        build: impl Fn(&Space, u64) -> Result<Box<dyn Strategy>> + 'a,
    ) -> Self {
        Self { strategy: Choice::Custom(name.to_owned(), Box::new(build)), ..self }
    }

    /// Sets the budget.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Sets the seed of the strategy and of the episodes.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets the backend. `Auto` gives a large experiment the GPU, if there is one that is not a software adapter. It
    /// goes by the work in a generation, and never by timings. A resumed run keeps the backend that it has.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Sets the threads and the GPU.
    pub fn hardware(self, hardware: Hardware) -> Self {
        Self { hardware, ..self }
    }

    /// Whether to go on with a run that the folder holds. Otherwise such a folder is refused.
    pub fn resume(self, resumes: bool) -> Self {
        Self { resumes, ..self }
    }

    /// Shares the members among these processes. All must run the same experiment, and see the same folder.
    pub fn cluster(self, cluster: &'a Cluster) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// Once `stop` is set on any rank, the run ends its generation, writes its files and returns. See
    /// [`stop_signal`](super::stop_signal).
    pub fn stop_when(self, stop: Arc<AtomicBool>) -> Self {
        Self { stop, ..self }
    }

    /// Calls `observer` before the first generation, with the backend that the run has got.
    pub fn on_start(self, observer: impl Fn(Backend) + 'a) -> Self {
        Self { on_start: Box::new(observer), ..self }
    }

    /// Calls `observer` after each generation.
    pub fn on_generation(self, observer: impl Fn(&Generation) + 'a) -> Self {
        Self { on_generation: Box::new(observer), ..self }
    }

    /// Calls `callback` after each generation, with the champion so far. If it breaks on any rank, the run ends as an
    /// interrupted one does. A resumed run first shows it the last generation again, and so can stay ended. Making that network takes some time, which [`Experiment::on_generation`] spares.
    pub fn callback(self, callback: impl Fn(&Generation, &Blueprint) -> ControlFlow<()> + 'a) -> Self {
        Self { callback: Some(Box::new(callback)), ..self }
    }

    /// Has the folder keep an experiment file, which `recipe` makes.
    #[cfg(feature = "cli")]
    pub(crate) fn recipe(self, recipe: Recipe<'a>) -> Self {
        Self { recipe: Some(recipe), ..self }
    }

    /// Runs it, and keeps the checkpoint, the champion, metrics.csv, report.html and run.json in `folder`. If it fails or its
    /// task panics, they have every generation that was completed.
    pub fn run(&self, folder: impl AsRef<Path>) -> Result<Outcome> {
        require_files().in_file(&folder)?;
        let alone = Cluster::default();
        let (cluster, mut folder) =
            (self.cluster.unwrap_or(&alone), Folder::new(folder.as_ref(), self.recipe.as_ref()));
        let opened = self.budget.check().and_then(|()| folder.checkpoint(self.resumes));
        let mut run = self.start(cluster, opened)?;
        let is_writer = cluster.rank() == 0;
        let ran = self.take_generations(&mut run, cluster, &mut folder).and_then(|()| {
            let saved = if is_writer { folder.save(&mut run).and_then(|written| written) } else { Ok(()) };
            let ended = saved.and_then(|()| run.outcome());
            let record = |outcome| {
                if is_writer { folder.record(&run, Some(&outcome)).map(|()| outcome) } else { Ok(outcome) }
            };
            cluster.agree(ended.and_then(record))
        });
        if ran.is_err() {
            // What the run has achieved is kept if it can be, and the first failure is the one to report.
            if is_writer && run.is_whole() {
                let saved = catch_unwind(AssertUnwindSafe(|| folder.save_again(&mut run)));
                if !matches!(saved, Ok(Ok(()))) {
                    run.is_task_usable = false;
                    folder.save_again(&mut run).ok();
                }
            }
            folder.save_journal(&mut run).ok();
            // A rank that panics ends the job, so all wait for the files.
            cluster.all(true);
            run.resume_panic();
        }
        ran
    }

    /// Until the run is finished or told to stop. All ranks fail together.
    fn take_generations(&self, run: &mut Run<'_>, cluster: &Cluster, folder: &mut Folder<'_>) -> Result<()> {
        // A file that another program holds open is tried again with the next checkpoint.
        let mut save =
            |run: &mut Run<'_>| if cluster.rank() == 0 { folder.save(run).map(drop) } else { Ok(()) };
        run.compare_ranks(cluster, false)?;
        cluster.agree(save(run))?;
        (self.on_start)(run.backend);

        let stays_ended = if run.is_finished() { Ok(false) } else { self.ask_callback(run) };
        let (mut saved, mut is_stopped) = (Instant::now(), !cluster.all(!cluster.agree(stays_ended)?));
        while !run.is_finished() && !is_stopped {
            let step = run.step(cluster).and_then(|()| {
                if saved.elapsed().as_secs() >= self.budget.checkpoint_seconds || run.asks_for_checkpoint() {
                    save(run)?;
                    saved = Instant::now();
                }
                run.progress.history.last().into_iter().for_each(&self.on_generation);
                Ok(self.ask_callback(run)? || self.stop.load(Relaxed))
            });
            is_stopped = run.compare_ranks(cluster, cluster.agree(step)?)?;
        }
        Ok(())
    }

    /// Returns whether the callback ends the run.
    fn ask_callback(&self, run: &Run<'_>) -> Result<bool> {
        let (Some(callback), Some(last)) = (&self.callback, run.progress.history.last()) else {
            return Ok(false);
        };
        Ok(callback(last, &run.network(&run.recorded_champion()?)?).is_break())
    }

    /// The run before its next generation. It goes on from the checkpoint, if one has been `opened`.
    pub(crate) fn start(&self, cluster: &Cluster, opened: Result<Option<Stored>>) -> Result<Run<'a>> {
        let prepare = |stored: Option<Stored>| {
            let setup = Setup::new(
                &self.network,
                self.task,
                self.budget.clone(),
                self.seed,
                stored.as_ref(),
                &self.hardware,
            )?;
            let settings = self.strategy.settings(&setup, stored.as_ref())?;
            let strategy = self.strategy.build(settings.as_ref(), &setup.space, self.seed)?;
            let (size, ranks) = (strategy.0.size(), cluster.size());
            ensure!(size >= ranks, Invalid, "a population of {size} is too small for {ranks} ranks");
            Ok((stored, setup, settings, strategy))
        };
        let (stored, setup, settings, strategy) = cluster.agree(opened.and_then(prepare))?;
        let hardware = Hardware::of(self.hardware.devices().clone().with_nth_gpu(cluster.local_rank));
        let is_open = self.backend == Backend::Auto && stored.is_none();
        let wants_gpu = is_open
            && backend::is_large(&self.network, self.task.pace(), [strategy.0.size(), self.budget.episodes])
            && hardware.devices().has_real_gpu();
        let is_chosen = cluster.all(wants_gpu);
        let was_on_gpu = stored.as_ref().is_some_and(|stored| stored.identity["backend"] == "gpu");
        let backend = match self.backend {
            Backend::Auto if is_chosen || was_on_gpu => Backend::Gpu,
            Backend::Auto => Backend::Cpu,
            asked => asked,
        };
        // A software GPU keeps its genomes in the host's memory.
        let is_off_host = backend == Backend::Gpu && hardware.devices().has_real_gpu();
        let genome = if is_off_host { 0 } else { self.network.layout().len() };
        let fits =
            settings.map_or(Ok(()), |settings| settings.require_memory(&setup.space, genome, cluster.size()));
        let run = fits.and_then(|()| Run::new(setup, strategy, (backend, &hardware, cluster), stored));
        cluster.agree(run.map_err(|error| match error {
            Error::Device(cause) if is_chosen => Error::Device(format!(
                "{cause}; the experiment got the GPU for its size, and can be pinned to the CPU"
            )),
            other => other,
        }))
    }
}
