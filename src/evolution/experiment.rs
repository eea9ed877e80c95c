//! An experiment as its user sets it up.
//!
//! `Experiment` gathers the network, the task, the strategy and the budget. Its `run` chooses the backend, and then
//! takes generations and saves checkpoints until the budget is spent, the target is met or it is told to stop. What one
//! generation does is in `run.rs`.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use neurula_systems::HardwareInternals;
use neurula_tensor::{ensure, platform::Instant};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Cluster, Settings, Space, Strategy, Task, backend, checkpoint::Stored, folder::Folder, run::Run,
    search::Search,
};
use crate::{Backend, Blueprint, Error, Hardware, Result};

const MAX_EPISODES: u64 = 1 << 20;

/// How much an experiment measures, and when it ends.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Budget {
    /// The total to reach, resumed or not: 100.
    pub generations: u64,
    /// The run ends sooner if its champion scores this.
    pub target: Option<f64>,
    /// The episodes of each member in a generation: 4.
    pub episodes: usize,
    /// The episodes on which a contender is compared with the champion: 100.
    pub trials: usize,
    /// The generations from one contender to the next: 1.
    pub trial_interval: u64,
    /// The time from one checkpoint to the next: 30. With 0, every generation has one.
    pub checkpoint_seconds: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(100)
    }
}

impl Budget {
    /// This many generations, and otherwise the defaults.
    pub fn new(generations: u64) -> Self {
        Self {
            generations,
            target: None,
            episodes: 4,
            trials: 100,
            trial_interval: 1,
            checkpoint_seconds: 30,
        }
    }

    /// Sets [`target`](field@Self::target).
    pub fn target(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }

    /// Sets [`episodes`](field@Self::episodes).
    pub fn episodes(self, episodes: usize) -> Self {
        Self { episodes, ..self }
    }

    /// Sets [`trials`](field@Self::trials).
    pub fn trials(self, trials: usize) -> Self {
        Self { trials, ..self }
    }

    /// Sets [`trial_interval`](field@Self::trial_interval).
    pub fn trial_interval(self, trial_interval: u64) -> Self {
        Self { trial_interval, ..self }
    }

    /// Sets [`checkpoint_seconds`](field@Self::checkpoint_seconds).
    pub fn checkpoint_seconds(self, checkpoint_seconds: u64) -> Self {
        Self { checkpoint_seconds, ..self }
    }

    /// Fails if a value is out of range.
    pub fn check(&self) -> Result<()> {
        for (name, value, most) in [
            ("generations", self.generations, u32::MAX.into()),
            ("episodes", self.episodes as u64, MAX_EPISODES),
            ("trials", self.trials as u64, MAX_EPISODES),
            ("trial_interval", self.trial_interval, u32::MAX.into()),
        ] {
            ensure!((1..=most).contains(&value), Invalid, "`{name}` must be from 1 to {most}, not {value}");
        }
        ensure!(self.target.is_none_or(f64::is_finite), Invalid, "`target` must be a finite number");
        Ok(())
    }
}

/// The raw fitnesses of one generation.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Generation {
    /// Counted from 1.
    pub number: u64,
    /// That of its best member.
    pub best: f64,
    /// The mean of those that did not fail.
    pub mean: f64,
    /// That of the champion so far, on the trial episodes.
    pub champion: f64,
    /// See [`Strategy::diversity`].
    pub diversity: f64,
    /// The members whose fitness was NaN.
    pub failures: usize,
}

impl Generation {
    /// From its members' `fitness`. Eight sums and maxima side by side need not wait for each other.
    pub(super) fn of(number: u64, fitness: &[f64], champion: f64, diversity: f64) -> Self {
        let (mut sums, mut bests, mut failures) = ([0.0; 8], [f64::NEG_INFINITY; 8], 0);
        for members in fitness.chunks(8) {
            for ((&fitness, sum), best) in members.iter().zip(&mut sums).zip(&mut bests) {
                *sum += if fitness.is_nan() { 0.0 } else { fitness };
                *best = if fitness > *best { fitness } else { *best };
                failures += usize::from(fitness.is_nan());
            }
        }
        let mean = sums.iter().sum::<f64>() / (fitness.len() - failures) as f64;
        let best =
            if failures == fitness.len() { f64::NAN } else { bests.into_iter().fold(f64::NAN, f64::max) };
        Self { number, best, mean, champion, diversity, failures }
    }
}

/// How a run ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The best network, with its normaliser.
    pub champion: Blueprint,
    /// Its fitness on episodes that played no part in training or in choosing it.
    pub score: f64,
    /// That of the network that the experiment started from, on the same episodes.
    pub baseline: f64,
    /// Every generation, also those from before it was resumed.
    pub history: Vec<Generation>,
    /// Where it ran.
    pub backend: Backend,
    /// Whether it was stopped before its budget was spent.
    pub is_interrupted: bool,
    /// Why a member failed, if one did in this process.
    pub failure: Option<String>,
}

type Build<'a> = Box<dyn Fn(&Space, u64) -> Result<Box<dyn Strategy>> + 'a>;

/// The strategy of an experiment, before it is made.
pub(super) enum Choice<'a> {
    BuiltIn(Settings),
    Custom(String, Build<'a>),
}

impl Choice<'_> {
    /// What a checkpoint says about it.
    pub fn identity(&self) -> Value {
        match self {
            Self::BuiltIn(settings) => json!(settings),
            Self::Custom(name, _) => json!({ "method": name }),
        }
    }

    fn build(&self, space: &Space, seed: u64) -> Result<Search> {
        match self {
            Self::BuiltIn(settings) => settings.search(space, seed),
            Self::Custom(_, build) => build(space, seed).map(Search::Asked),
        }
    }

    /// A member takes `genome` numbers of the host's memory, and `ranks` share the members.
    fn require_memory(&self, space: &Space, genome: usize, ranks: usize) -> Result<()> {
        let Self::BuiltIn(settings) = self else { return Ok(()) };
        settings.require_memory(space, genome, ranks)
    }
}

/// A network, a task and a strategy. The same ones with the same seed give the same files, byte for byte, on one
/// backend and instruction set: with any number of threads or ranks, and however often the run is resumed.
pub struct Experiment<'a> {
    pub(super) network: Blueprint,
    pub(super) task: &'a dyn Task,
    pub(super) strategy: Choice<'a>,
    pub(super) budget: Budget,
    pub(super) seed: u64,
    pub(super) backend: Backend,
    pub(super) hardware: Hardware,
    pub(super) stop: Arc<AtomicBool>,
    resumes: bool,
    cluster: Option<&'a Cluster>,
    on_start: Box<dyn Fn(Backend) + 'a>,
    on_generation: Box<dyn Fn(&Generation) + 'a>,
}

neurula_tensor::debug_fields!(Experiment<'_>: budget, seed, backend);

impl<'a> Experiment<'a> {
    /// Evolves the layers of `network` that are not [frozen](Blueprint::freeze), from their current values. If
    /// its first layer is a normaliser, that follows the observations.
    pub fn new(network: Blueprint, task: &'a dyn Task) -> Self {
        Self {
            network,
            task,
            strategy: Choice::BuiltIn(Settings::default()),
            budget: Budget::default(),
            seed: 0,
            backend: Backend::Auto,
            hardware: Hardware::default(),
            stop: Arc::default(),
            resumes: false,
            cluster: None,
            on_start: Box::new(|_| ()),
            on_generation: Box::new(|_| ()),
        }
    }

    /// Sets a built-in strategy. The default is the genetic algorithm.
    pub fn strategy(self, settings: Settings) -> Self {
        Self { strategy: Choice::BuiltIn(settings), ..self }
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

    /// Runs it, and keeps checkpoint.safetensors, best.safetensors, metrics.csv and report.html in `folder`.
    pub fn run(&self, folder: impl AsRef<Path>) -> Result<Outcome> {
        let alone = Cluster::default();
        let (cluster, mut folder) = (self.cluster.unwrap_or(&alone), Folder::new(folder.as_ref()));
        let opened = self.budget.check().and_then(|()| folder.checkpoint(self.resumes));
        let mut run = self.start(cluster, opened)?;
        let mut save = |run: &mut Run<'_>| if cluster.rank() == 0 { folder.save(run) } else { Ok(()) };
        run.compare_ranks(cluster)?;
        cluster.agree(save(&mut run))?;
        (self.on_start)(run.backend);

        let (mut saved, mut is_stopped) = (Instant::now(), false);
        while !run.is_finished() && !is_stopped {
            let step = run.step(cluster, || self.stop.load(Relaxed)).and_then(|stops| {
                if saved.elapsed().as_secs() >= self.budget.checkpoint_seconds {
                    save(&mut run)?;
                    saved = Instant::now();
                }
                Ok(stops)
            });
            is_stopped = cluster.agree(step)?;
            run.compare_ranks(cluster)?;
            run.progress.history.last().into_iter().for_each(&self.on_generation);
        }
        cluster.agree(save(&mut run).and_then(|()| run.outcome()))
    }

    /// The run before its next generation. It goes on from the checkpoint, if one has been `opened`.
    pub(crate) fn start(&self, cluster: &Cluster, opened: Result<Option<Stored>>) -> Result<Run<'a>> {
        let prepare = |stored| {
            self.task.check(&self.network)?;
            let space = Space::of(&self.network)?;
            let search = self.strategy.build(&space, self.seed)?;
            let (size, ranks) = (search.size(), cluster.size());
            ensure!(size >= ranks, Invalid, "a population of {size} is too small for {ranks} ranks");
            Ok((stored, space, search))
        };
        let (stored, space, search) = cluster.agree(opened.and_then(prepare))?;
        let is_open = self.backend == Backend::Auto && stored.is_none();
        let wants_gpu = is_open
            && backend::is_large(&self.network, self.task.pace(), [search.size(), self.budget.episodes])
            && self.hardware.devices().has_real_gpu();
        let is_chosen = cluster.all(wants_gpu);
        let was_on_gpu = stored.as_ref().is_some_and(|stored| stored.identity["backend"] == "gpu");
        let backend = match self.backend {
            Backend::Auto if is_chosen || was_on_gpu => Backend::Gpu,
            Backend::Auto => Backend::Cpu,
            asked => asked,
        };
        // A software GPU keeps its genomes in the host's memory.
        let is_off_host = backend == Backend::Gpu && self.hardware.devices().has_real_gpu();
        let genome = if is_off_host { 0 } else { self.network.layout().len() };
        let fits = self.strategy.require_memory(&space, genome, cluster.size());
        let run = fits.and_then(|()| Run::new(self, (space, search), (backend, cluster), stored));
        cluster.agree(run.map_err(|error| match error {
            Error::Device(cause) if is_chosen => Error::Device(format!(
                "{cause}; the experiment got the GPU for its size, and can be pinned to the CPU"
            )),
            other => other,
        }))
    }
}
