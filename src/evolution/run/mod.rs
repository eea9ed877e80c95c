//! An experiment under way, generation by generation.
//!
//! In a generation this rank measures its share of the members, the ranks exchange their scores, and the strategy is
//! told them. `trials.rs` chooses the champion, and `saving.rs` keeps the state.

pub mod checkpoint;
pub mod elites;
mod exchange;
pub mod folder;
mod journal;
pub mod metrics;
#[cfg(feature = "cli")]
pub mod numbering;
pub mod record;
pub mod report;
mod saving;
pub mod setup;
mod trials;

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Mutex,
};

use neurula_tensor::{ensure, platform::Instant};
use serde_json::{Value, json};

use self::{
    checkpoint::{Progress, Stored},
    journal::Journal,
    saving::listener,
    setup::Setup,
    trials::Trial,
};
use super::{
    Budget, Cluster, Episodes, Generation, Members, Purpose, Scores,
    listener::Listener,
    members,
    preparation::{normalizing, normalizing::Moments},
    rollout::lock,
    search::Search,
    strategies::coverage,
    task::{Pace, Stream},
};
use crate::{Backend, Error, Hardware, Result, Tensor};

/// How often a generation is played while all its members fail. A task that still fails then ends the run.
const MAX_DRAWS: usize = 20;

pub struct Run<'a> {
    pub setup: Setup<'a>,
    /// Those of the start. A generation and a trial edit a copy of this list, and build no network.
    tensors: Vec<Tensor>,
    pub backend: Backend,
    /// What must be the same for a run to be resumed.
    pub identity: Value,
    pub progress: Progress,
    /// There is one if the task is external and the strategy is large.
    journal: Option<Journal>,
    /// By generation: the run's time up to its end, which is NaN where it is not known.
    pub seconds: Vec<f64>,
    /// When the last generation ended, or this process began.
    clock: Instant,
    /// The MPI processes that share it.
    ranks: usize,
    /// This rank's share of a generation.
    members: Members,
    /// One network at a time.
    judged: Members,
    /// The last contender's values and normaliser, and its trial. An elite stays for many generations.
    last_trial: Option<([Vec<f32>; 2], Trial)>,
    failure: Option<String>,
    /// Whether a failing device or an interruption has left the strategy between two generations.
    is_torn: bool,
    /// Whether the files may ask the task for a last trial and a replay.
    pub is_task_usable: bool,
    /// That of the task, if it has panicked.
    panic: Option<Box<dyn Any + Send>>,
}

impl<'a> Run<'a> {
    /// `strategy` is what a checkpoint says about `search`.
    pub(super) fn new(
        setup: Setup<'a>,
        (mut search, strategy): (Search, Value),
        (backend, hardware, cluster): (Backend, &Hardware, &Cluster),
        stored: Option<Stored>,
    ) -> Result<Self> {
        let (Setup { start, budget, seed, .. }, clock) = (&setup, Instant::now());
        let mut identity = json!({
            "task": setup.task().name(), "strategy": strategy, "seed": seed, "backend": backend.to_string(),
            "episodes": budget.episodes, "trials": budget.trials, "trial_interval": budget.trial_interval,
            "layout": format!("{:016x}", start.layout().hash()), "network": setup.fingerprint,
        });
        identity.sort_all_objects();
        let fitted = stored.is_none().then(|| setup.fitted_normalizer(&mut search, hardware)).transpose()?;
        let (mut members, mut judged) =
            (search.members(start, backend, hardware)?, Members::one(start, backend, hardware)?);
        (members.target_scale, judged.target_scale) =
            (setup.target_scale.clone(), setup.target_scale.clone());
        members.reserve(exchange::share(search.size(), cluster.rank(), cluster).len())?;
        let mut run = Self {
            progress: Progress::new(search, &setup.space, normalizing::values(start)),
            tensors: members::tensors(start),
            journal: None,
            seconds: Vec::new(),
            clock,
            ranks: cluster.size(),
            setup,
            backend,
            identity,
            members,
            judged,
            last_trial: None,
            failure: None,
            is_torn: false,
            is_task_usable: true,
            panic: None,
        };
        if run.setup.is_normalizer_running(&run.progress.search) {
            run.progress.observed = Moments::new(run.progress.normalizer.len() / 2).to_numbers();
        }
        fitted.into_iter().for_each(|fitted| run.progress.normalizer = fitted);
        if matches!(run.setup.task().pace(), Pace::External { .. }) {
            run.progress.search.download(&mut run.members)?;
            run.journal = Journal::for_state(run.progress.bytes());
        }
        // A task may have been edited and kept its name, so a stored score is not trusted.
        let began = stored.map_or(Ok(()), |stored| run.restore(&stored));
        let began = began.and_then(|()| run.score_champion()).and_then(|()| run.try_contender());
        run.resume_panic();
        began.map(|()| run)
    }

    /// Goes on with the task's panic, if it had one.
    pub fn resume_panic(&mut self) {
        if let Some(panic) = self.panic.take() {
            resume_unwind(panic);
        }
    }

    /// Whether its state is that of a whole number of generations.
    pub fn is_whole(&self) -> bool {
        !self.is_torn
    }

    /// Fails on all ranks unless they have one state and one budget, and so would all do the same next. Returns whether
    /// any `stops`.
    pub fn compare_ranks(&mut self, cluster: &Cluster, stops: bool) -> Result<bool> {
        if cluster.size() == 1 {
            return Ok(stops);
        }
        let Budget { generations, steps, evaluations, target, .. } = self.setup.budget;
        let digest = self.progress.digest(&json!([self.identity, generations, steps, evaluations, target]));
        let all = cluster.gather(vec![digest.into(), stops.into()]);
        let stranger = all.iter().step_by(2).position(|&other| other != all[0]);
        ensure!(
            stranger.is_none(),
            Device,
            "rank {} has another state than rank 0 after generation {}; all need the same settings, folder, build, \
             instruction set and kind of GPU",
            stranger.unwrap_or(0),
            self.progress.history.len()
        );
        Ok(all.chunks(2).any(|rank| rank[1] != 0.0))
    }

    pub fn is_finished(&self) -> bool {
        self.progress.history.last().is_some_and(|last| self.setup.budget.is_spent(last))
            || self.setup.budget.target.is_some_and(|target| self.progress.record >= target)
            || self.progress.search.stop_reason().is_some_and(|reason| reason.is_final())
    }

    /// Those of the current generation.
    pub fn training_episodes(&self) -> Episodes {
        let generation =
            if self.progress.search.needs().same_episodes { 0 } else { self.progress.history.len() };
        let noise = self.setup.noise(Stream::Episodes(Purpose::Training)).fork(generation as u64);
        Episodes::new(self.setup.budget.episodes, noise)
    }

    /// The network's, with `values` in those that evolve, and with this `normalizer`.
    fn tensors(&self, values: Option<&[f32]>, normalizer: &[f32]) -> Result<Vec<Tensor>> {
        let mut tensors = self.tensors.clone();
        values.into_iter().try_for_each(|values| self.setup.space.insert(values, &mut tensors))?;
        normalizing::insert(normalizer, &mut tensors).map(|()| tensors)
    }

    /// Runs a generation.
    pub fn step(&mut self, cluster: &Cluster) -> Result<()> {
        let scores = self.measure_generation(cluster)?;
        ensure!(
            scores.steps > 0 || self.setup.budget.steps.is_none() || scores.failure.is_some(),
            Invalid,
            "the budget is in `steps`, but the task counts none; give `generations`"
        );
        let observed = self.observed_so_far(cluster)?;
        let is_function = matches!(self.setup.task().pace(), Pace::External { plays: false });
        let has_challenger = is_function && self.try_fittest_member(&scores.fitness, cluster)?;
        // Up to here a failure leaves no trace of this generation.
        let diversity = self.tell(&scores)?;
        if has_challenger {
            self.record_trial();
        }

        let Progress { history, search, record, .. } = &mut self.progress;
        history.push(Generation {
            champion: *record,
            diversity,
            qd_score: search.qd_score(),
            coverage: search.archive().map(coverage),
            ..Generation::after(history.last(), &scores)
        });
        let number = history.len() as u64;
        if let Some(observed) = observed {
            (self.progress.observed, self.progress.normalizer) =
                (observed.to_numbers(), observed.normalizer());
        }
        self.progress.due_trials = number.is_multiple_of(self.setup.budget.trial_interval).into();
        // The next generation takes their memory.
        self.members.spent = scores;
        let tried = self.try_contender();
        let earlier = self.seconds.iter().rfind(|seconds| !seconds.is_nan()).unwrap_or(&0.0);
        self.seconds
            .push(earlier + std::mem::replace(&mut self.clock, Instant::now()).elapsed().as_secs_f64());
        tried
    }

    /// Returns the next generation's diversity.
    fn tell(&mut self, scores: &Scores) -> Result<f64> {
        let (search, began) = (&mut self.progress.search, Instant::now());
        self.is_torn = true;
        let told = search.tell(scores, &mut self.members, listener(&self.journal, &self.setup));
        self.is_torn = matches!(&told, Err(error) if !matches!(error.cause(), Error::Invalid(_)));
        told.inspect(|_| self.journal.iter_mut().for_each(|journal| journal.note(scores, began.elapsed())))
    }

    /// If the normaliser follows the run: what earlier generations observed, and then each member of this one in turn.
    fn observed_so_far(&self, cluster: &Cluster) -> Result<Option<Moments>> {
        let (earlier, size) = (&self.progress.observed, self.progress.search.size());
        if earlier.is_empty() {
            return Ok(None);
        }
        let own = self.members.observed.iter().flat_map(|observed| lock(observed).to_numbers());
        let rows = exchange::all_rows(own.collect(), earlier.len(), size, cluster)?;
        let members = rows.chunks(earlier.len()).map(Moments::from_numbers);
        Ok(Some(members.fold(Moments::from_numbers(earlier), |all, own| all.merged(&own))))
    }

    /// How all the members of the last generation did.
    pub fn scores(&self) -> &Scores {
        &self.members.spent
    }

    /// Members share their episodes, so one that fails for all of them says nothing of any. It is drawn again.
    fn measure_generation(&mut self, cluster: &Cluster) -> Result<Scores> {
        let (mut episodes, mut made, mut draws) = (self.training_episodes(), self.make_share(cluster), 0);
        let mut steps = 0;
        loop {
            let scores =
                cluster.agree(std::mem::replace(&mut made, Ok(())).and_then(|()| self.measure(episodes)))?;
            let mut all = exchange::all_scores(scores, self.progress.search.size(), cluster)?;
            steps += all.steps;
            all.steps = steps;
            draws += 1;
            if draws == MAX_DRAWS || !all.fitness.iter().all(|fitness| fitness.is_nan()) {
                return Ok(all);
            }
            let mishaps = &mut self.members.mishaps;
            let hopeless = exchange::hopeless_for_all(&mishaps.hopeless, episodes.count, cluster)?;
            mishaps.redraws.resize(episodes.count, 0);
            hopeless.iter().for_each(|&episode| mishaps.redraws[episode] += 1);
            if hopeless.is_empty() {
                episodes.noise = episodes.noise.fork(u64::MAX);
            }
        }
    }

    fn make_share(&mut self, cluster: &Cluster) -> Result<()> {
        self.is_torn = true;
        self.progress.search.draw(self.setup.space.start().len(), listener(&self.journal, &self.setup))?;
        self.is_torn = false;
        let Progress { search, normalizer, .. } = &self.progress;
        let tensors =
            if self.members.share_weights() { self.contender()? } else { self.tensors(None, normalizer)? };
        let share = exchange::share(search.size(), cluster.rank(), cluster);
        search.make(share, &mut self.members, Listener::of(self.setup.task()))?;
        self.members.mishaps = Default::default();
        if !self.progress.observed.is_empty() {
            let nothing = || Mutex::new(Moments::new(normalizer.len() / 2));
            self.members.observed = std::iter::repeat_with(nothing).take(self.members.count()).collect();
        }
        self.members.pool.update(&tensors)
    }

    /// This rank's members in training, and otherwise the network that is being judged. A fitness that is infinite
    /// becomes NaN. A panic becomes an error, so that all ranks hear of it, and is kept.
    fn measure(&mut self, episodes: Episodes) -> Result<Scores> {
        let members =
            if episodes.purpose == Purpose::Training { &mut self.members } else { &mut self.judged };
        let mut scores = catch_unwind(AssertUnwindSafe(|| self.setup.task().measure(members, episodes)))
            .map_err(|panic| {
            self.panic.get_or_insert(panic);
            Error::Invalid("the task panicked".into())
        })??;
        let (found, count) = (scores.fitness.len(), members.count());
        ensure!(found == count, Invalid, "the task gave {found} fitnesses for {count} members");
        scores
            .fitness
            .iter_mut()
            .for_each(|fitness| *fitness = if fitness.is_finite() { *fitness } else { f64::NAN });
        self.failure = scores.failure.or(self.failure.take());
        scores.failure = self.failure.clone();
        Ok(scores)
    }
}
