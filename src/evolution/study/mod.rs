//! Many runs that are compared: some variants of an experiment, each with the same seeds.
//!
//! Each run is an ordinary one with a folder of its own, and does not depend on the thread or the rank that takes it. So a study
//! needs no checkpoint: resuming it resumes every run, and its tables are made anew from their folders.

mod curves;
mod results;

use std::{
    collections::HashSet,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use neurula_tensor::{Context, ensure};

use self::results::{Ending, Plan};
pub use self::results::{Estimate, FailedRun, StudyOutcome, Summary};
use super::{Cluster, Experiment, listener::is_interruption, rollout::lock, run::folder};
use crate::{Hardware, Result};

pub const MAX_RUNS: usize = 100_000;

/// One run of a study.
pub struct Assignment<'a> {
    /// One of the study's.
    pub seed: u64,
    /// Where the run belongs.
    pub folder: PathBuf,
    hardware: &'a Hardware,
    alone: Cluster,
    stop: &'a Arc<AtomicBool>,
}

impl Assignment<'_> {
    /// Starts or resumes `experiment` as this run.
    pub fn run(&self, experiment: Experiment<'_>) -> Result<()> {
        let experiment = experiment.seed(self.seed).hardware(self.hardware.clone()).resume(true);
        experiment.cluster(&self.alone).stop_when(self.stop.clone()).run(&self.folder).map(drop)
    }
}

type Runner<'a> = Box<dyn Fn(&Assignment<'_>) -> Result<()> + Sync + 'a>;
type Observer<'a> = Box<dyn Fn(Option<&FailedRun>) + Sync + 'a>;

/// Runs each variant of an experiment with each seed, on all threads and ranks, and compares them.
///
/// ```
/// use neurula::{evolution::*, prelude::*};
///
/// # let folder = tempfile::tempdir()?;
/// let mut study = Study::new(0..3);
/// for method in [Method::Genetic, Method::Pgpe] {
///     study = study.variant(method.name(), move |seed| {
///         let network = Network::builder(4).seed(seed).layer(Linear::new(2)).build()?;
///         Ok(Experiment::new(network, &CartPole).strategy(Settings::new(method).population(8)).budget(Budget::new(2).trials(4)))
///     });
/// }
/// let outcome = study.run(&folder)?;
/// assert!(outcome.failures.is_empty() && outcome.summaries[1].runs == 3);
/// # Ok::<(), neurula::Error>(())
/// ```
#[must_use]
pub struct Study<'a> {
    plan: Plan,
    /// By variant.
    runners: Vec<Runner<'a>>,
    hardware: Hardware,
    resumes: bool,
    cluster: Option<&'a Cluster>,
    stop: Arc<AtomicBool>,
    /// Whether one run at a time, on the calling thread, already uses every core.
    is_serial: bool,
    on_run: Observer<'a>,
}

neurula_tensor::debug_fields!(Study<'_>: resumes);

impl<'a> Study<'a> {
    /// With no variants yet.
    pub fn new(seeds: impl IntoIterator<Item = u64>) -> Self {
        Self::of_factors(vec!["variant".into()], seeds)
    }

    /// Each variant has a value for each of the `factors`.
    pub(crate) fn of_factors(factors: Vec<String>, seeds: impl IntoIterator<Item = u64>) -> Self {
        Self {
            plan: Plan {
                factors,
                variants: Vec::new(),
                seeds: seeds.into_iter().take(MAX_RUNS + 1).collect(),
            },
            runners: Vec::new(),
            hardware: Hardware::default(),
            resumes: false,
            cluster: None,
            stop: Arc::default(),
            is_serial: false,
            on_run: Box::new(|_| ()),
        }
    }

    /// Adds a variant. `make` gets a seed, for the network's first weights. The study gives the experiment that seed, and its own
    /// hardware.
    pub fn variant(self, name: &str, make: impl Fn(u64) -> Result<Experiment<'a>> + Sync + 'a) -> Self {
        self.labelled(vec![name.into()], move |assignment| assignment.run(make(assignment.seed)?))
    }

    /// Adds a variant with these values of the factors. `run` must start or resume a run in its assignment's folder.
    pub(crate) fn labelled(
        mut self,
        labels: Vec<String>,
        run: impl Fn(&Assignment<'_>) -> Result<()> + Sync + 'a,
    ) -> Self {
        self.plan.variants.push(labels);
        self.runners.push(Box::new(run));
        self
    }

    /// Whether its runs take turns on the calling thread, as those must whose simulator is in Python.
    #[cfg(feature = "cli")]
    pub(crate) fn serial(self, is_serial: bool) -> Self {
        Self { is_serial, ..self }
    }

    /// Sets the threads and the GPU. As many runs go at once as there are threads.
    pub fn hardware(self, hardware: Hardware) -> Self {
        Self { hardware, ..self }
    }

    /// Whether to go on with a study that the folder holds, which may have gained seeds, variants or a larger budget. Otherwise
    /// such a folder is refused.
    pub fn resume(self, resumes: bool) -> Self {
        Self { resumes, ..self }
    }

    /// Shares the runs among these processes. All must run the same study, and see the same folder.
    pub fn cluster(self, cluster: &'a Cluster) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// Once `stop` is set, this process's runs end their generations, and no more begin.
    pub fn stop_when(self, stop: Arc<AtomicBool>) -> Self {
        Self { stop, ..self }
    }

    /// Calls `observer` whenever one of this process's runs has ended, with its failure if it has failed.
    pub fn on_run(self, observer: impl Fn(Option<&FailedRun>) + Sync + 'a) -> Self {
        Self { on_run: Box::new(observer), ..self }
    }

    /// How many runs it has.
    pub fn runs(&self) -> usize {
        self.plan.variants.len().saturating_mul(self.plan.seeds.len())
    }

    /// Runs it, and keeps results.csv, summary.csv, study.html and the runs' own folders in `folder`. A run that fails or panics is
    /// listed in the outcome, and the others go on. It is an error if all fail. Only rank 0 gets the summaries.
    pub fn run(&self, folder: impl AsRef<Path>) -> Result<StudyOutcome> {
        neurula_tensor::platform::require_files().in_file(&folder)?;
        let (alone, folder) = (Cluster::default(), folder.as_ref());
        let cluster = self.cluster.unwrap_or(&alone);
        let claim = || (cluster.rank() == 0).then(|| self.claim(folder).in_file(folder)).transpose();
        let _lock = cluster.agree(self.check().and_then(|()| claim()))?;
        let own = serde_json::json!(self.take_runs(folder, cluster));
        let mut endings = vec![Ending::Unfinished; self.runs()];
        for text in cluster.gather_text(&own.to_string()) {
            let ended: Vec<(usize, Ending)> =
                serde_json::from_str(&text).expect("a rank has just written it");
            ended
                .into_iter()
                .filter(|&(run, _)| run < self.runs())
                .for_each(|(run, ending)| endings[run] = ending);
        }
        cluster.agree(match cluster.rank() {
            0 => self.plan.report(folder, &mut endings).inspect_err(|_| {
                // This removes only an empty one, so that a study which never began does not block its folder.
                if !folder.join(results::RESULTS).exists() {
                    std::fs::remove_dir(folder.join(results::RUNS)).ok();
                }
            }),
            _ => Ok(self.plan.outcome(&endings)),
        })
    }

    fn check(&self) -> Result<()> {
        let (Plan { seeds, variants, .. }, runs) = (&self.plan, self.runs());
        ensure!((1..=MAX_RUNS).contains(&runs), Invalid, "a study must have from 1 to {MAX_RUNS} runs");
        let (mut known_seeds, mut known_variants) = (HashSet::new(), HashSet::new());
        let seed = seeds.iter().find(|&seed| !known_seeds.insert(seed));
        ensure!(seed.is_none(), Invalid, "the seed {} is there twice", seed.unwrap_or(&0));
        let variant =
            (0..variants.len()).find(|&variant| !known_variants.insert(self.plan.folder_name(variant)));
        ensure!(
            variant.is_none(),
            Invalid,
            "the variant `{}` is there twice",
            self.plan.name(variant.unwrap_or(0))
        );
        Ok(())
    }

    /// The folder of its runs is what shows that the other files are a study's own.
    fn claim(&self, folder: &Path) -> Result<std::fs::File> {
        let runs = folder.join(results::RUNS);
        ensure!(
            self.resumes || !runs.exists(),
            Invalid,
            "it already holds a study; resume that, or choose another folder"
        );
        let stranger = results::FILES.into_iter().find(|name| folder.join(name).exists() && !runs.exists());
        ensure!(
            stranger.is_none(),
            Invalid,
            "it already holds {}; choose another folder",
            stranger.unwrap_or_default()
        );
        let lock = folder::lock(folder)?;
        std::fs::create_dir_all(runs)?;
        Ok(lock)
    }

    /// Takes this rank's runs, and returns how each ended. The runs share one pool of threads, so the last ones get all of it.
    fn take_runs(&self, folder: &Path, cluster: &Cluster) -> Vec<(usize, Ending)> {
        let Self { plan, runners, hardware, stop, on_run, .. } = self;
        let (next, endings) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let (runs, rank, ranks, local_rank) =
            (self.runs(), cluster.rank(), cluster.size(), cluster.local_rank);
        let work = || {
            while let turn = rank + ranks * next.fetch_add(1, Relaxed)
                && turn < runs
                && !stop.load(Relaxed)
            {
                // Seed by seed, so that an early look covers every variant. They rotate, so that no rank has just the slow ones.
                let place = turn / runners.len();
                let variant = (turn + place * usize::from(ranks > 1)) % runners.len();
                let (seed, run) = (plan.seeds[place], variant * plan.seeds.len() + place);
                let (folder, alone) = (plan.run_folder(folder, run), Cluster::alone(local_rank));
                let assignment = Assignment { seed, folder, hardware, alone, stop };
                let ending = match catch_unwind(AssertUnwindSafe(|| runners[variant](&assignment))) {
                    Ok(Err(error)) if is_interruption(&error) => {
                        stop.store(true, Relaxed);
                        Ending::Unfinished
                    }
                    Ok(Ok(())) if stop.load(Relaxed) => Ending::Stopped,
                    Ok(Ok(())) => Ending::Finished,
                    Ok(Err(error)) => Ending::Failed(error.to_string()),
                    Err(_) => Ending::Failed("it panicked".into()),
                };
                on_run(plan.failure(run, &ending).as_ref());
                lock(&endings).push((run, ending));
            }
        };
        let threads = if self.is_serial { 1 } else { hardware.thread_count().min(runs.div_ceil(ranks)) };
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        std::mem::take(&mut lock(&endings))
    }
}
