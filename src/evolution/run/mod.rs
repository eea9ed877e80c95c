//! An experiment under way, generation by generation.
//!
//! In a generation this rank measures its share of the members, the ranks exchange their scores, and the strategy is
//! told them. At intervals its best guess is tried on fixed episodes, and becomes the champion if it does at least as
//! well. Training, trials and the final verdict each have their own stream of noise, so the reported score played no
//! part in the choice.

pub mod checkpoint;
pub mod exchange;
pub mod folder;
#[cfg(feature = "cli")]
pub mod numbering;
mod report;
pub mod setup;

use std::{
    any::Any,
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    path::Path,
    sync::Mutex,
};

use neurula_systems::BlueprintInternals;
use neurula_tensor::{Context, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use self::{
    checkpoint::{Progress, Stored},
    exchange::Measurement,
    setup::{Setup, Stream},
};
use super::{
    Cluster, Episodes, Frame, Generation, Members, Outcome, Purpose, Scores, Settings, members,
    preparation::{normalizing, normalizing::Moments},
    rollout::lock,
    search::Search,
    task::Pace,
};
use crate::{Backend, Blueprint, Error, Hardware, Result, Tensor};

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
    /// This rank's share of a generation.
    members: Members,
    /// One network at a time.
    judged: Members,
    /// The last contender's values and normaliser, its score and its failed episodes. An elite stays for many generations.
    last_trial: Option<([Vec<f32>; 2], f64, usize)>,
    failure: Option<String>,
    /// Whether a device failed while the strategy was being told, which may have left that between two generations.
    is_torn: bool,
    /// Whether the files may ask the task for a last trial and a replay.
    pub is_task_usable: bool,
    /// That of the task, if it has panicked.
    panic: Option<Box<dyn Any + Send>>,
}

/// The best network so far, as the search has it.
pub struct Champion {
    pub tensors: Vec<Tensor>,
    /// The run's, with this network's score in its last row.
    pub history: Vec<Generation>,
}

impl<'a> Run<'a> {
    /// `strategy` is what a checkpoint says about `search`.
    pub(super) fn new(
        setup: Setup<'a>,
        (mut search, strategy): (Search, Value),
        (backend, hardware, cluster): (Backend, &Hardware, &Cluster),
        stored: Option<Stored>,
    ) -> Result<Self> {
        let Setup { start, budget, seed, .. } = &setup;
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
        // A task may have been edited and kept its name, so a stored score is not trusted.
        let began = stored.map_or(Ok(()), |stored| run.restore(&stored));
        let began = began.and_then(|()| run.score_champion()).and_then(|()| run.try_contender());
        run.resume_panic();
        began.map(|()| run)
    }

    fn restore(&mut self, stored: &Stored) -> Result<()> {
        // A default that is spelt out is the same strategy.
        let mut identity = self.identity.clone();
        let settings =
            Settings::deserialize(&stored.identity["strategy"]).map(|then| then.completed(&self.setup.space));
        if settings.is_ok_and(|then| json!(then) == identity["strategy"]) {
            identity["strategy"] = stored.identity["strategy"].clone();
        }
        stored.require_identity(&identity).in_file(&stored.path)?;
        // That gives each part of the state its length.
        self.progress.search.download(&mut self.members)?;
        self.progress.restore(stored).in_file(&stored.path)?;
        self.progress.search.upload(&mut self.members)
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

    pub fn save_checkpoint(&mut self, path: &Path) -> Result<()> {
        self.progress.search.download(&mut self.members)?;
        self.progress.save(&self.identity, path)
    }

    /// Fails on all ranks unless they have one state and one budget, and so would all do the same next.
    pub fn compare_ranks(&mut self, cluster: &Cluster) -> Result<()> {
        if cluster.size() == 1 {
            return Ok(());
        }
        let digest = self.progress.digest(&json!([
            self.identity,
            self.setup.budget.generations,
            self.setup.budget.steps,
            self.setup.budget.target
        ]));
        let digests = cluster.gather(vec![digest.into()]);
        let stranger = digests.iter().position(|&other| other != digests[0]);
        ensure!(
            stranger.is_none(),
            Device,
            "rank {} has another state than rank 0 after generation {}; all need the same settings, folder, build, \
             instruction set and kind of GPU",
            stranger.unwrap_or(0),
            self.progress.history.len()
        );
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        self.progress.history.len() as u64 >= self.setup.budget.generations
            || self.setup.budget.steps.is_some_and(|steps| self.progress.steps() >= steps)
            || self.setup.budget.target.is_some_and(|target| self.progress.record >= target)
            || self.progress.search.stop_reason().is_some_and(|reason| reason.is_final())
    }

    /// Those of the current generation.
    pub fn training_episodes(&self) -> Episodes {
        let noise =
            self.setup.noise(Stream::Episodes(Purpose::Training)).fork(self.progress.history.len() as u64);
        Episodes::new(self.setup.budget.episodes, noise)
    }

    /// The network's, with `values` in those that evolve, and with this `normalizer`.
    fn tensors(&self, values: Option<&[f32]>, normalizer: &[f32]) -> Result<Vec<Tensor>> {
        let mut tensors = self.tensors.clone();
        values.into_iter().try_for_each(|values| self.setup.space.insert(values, &mut tensors))?;
        normalizing::insert(normalizer, &mut tensors).map(|()| tensors)
    }

    /// The strategy's best guess.
    fn contender(&self) -> Result<Vec<Tensor>> {
        self.tensors(Some(&self.progress.search.best()), &self.progress.normalizer)
    }

    fn recorded_champion(&self) -> Result<Vec<Tensor>> {
        self.tensors(Some(&self.progress.champion), &self.progress.champion_normalizer)
    }

    /// Between trials there is one more contender. It is not recorded, so that stopping a run does not change it.
    pub fn champion(&mut self) -> Result<Champion> {
        let (mut tensors, mut history) = (self.recorded_champion()?, self.progress.history.clone());
        if let Some(last) = history.last_mut() {
            last.champion = self.progress.record;
            if self.is_task_usable && !last.number.is_multiple_of(self.setup.budget.trial_interval) {
                let contender = self.contender()?;
                let score = self.judge(&contender, Purpose::Trial)?;
                if self.progress.is_beaten_by(score) {
                    (tensors, last.champion) = (contender, score);
                }
            }
        }
        Ok(Champion { tensors, history })
    }

    /// The network with these `tensors` of the search, as a user needs it.
    pub fn network(&self, tensors: &[Tensor]) -> Result<Blueprint> {
        let names = self.setup.start.parameters().iter().map(|parameter| &*parameter.name);
        let named: HashMap<_, _> = names.zip(tensors).collect();
        let network = self.setup.start.clone().with_tensors(|name| named.get(name).copied().cloned())?;
        self.setup.target_scale.iter().try_fold(network, |network, scale| scale.fold_into(network))
    }

    fn judge(&mut self, tensors: &[Tensor], purpose: Purpose) -> Result<f64> {
        self.judged.pool.update(tensors)?;
        self.judged.mishaps.set_aside = 0;
        let noise = self.setup.noise(Stream::Episodes(purpose));
        Ok(self.measure(Episodes { count: self.setup.budget.trials, noise, purpose })?.fitness[0])
    }

    fn score_champion(&mut self) -> Result<()> {
        self.judge(&self.recorded_champion()?, Purpose::Trial).map(|score| self.progress.record = score)
    }

    /// Runs a generation, and returns whether any rank has been told to stop. `stops` says whether this one has.
    pub fn step(&mut self, cluster: &Cluster, stops: impl Fn() -> bool) -> Result<bool> {
        let Measurement { scores, stops } = self.measure_generation(cluster, stops)?;
        ensure!(
            scores.steps > 0 || self.setup.budget.steps.is_none() || scores.failure.is_some(),
            Invalid,
            "the budget is in `steps`, but the task counts none; give `generations`"
        );
        let observed = self.observed_so_far(cluster)?;
        if matches!(self.setup.task().pace(), Pace::External { plays: false }) {
            self.try_fittest_member(&scores.fitness, cluster)?;
        }
        self.is_torn = true;
        let told = self.progress.search.tell(&scores, &mut self.members);
        self.is_torn = matches!(&told, Err(error) if !matches!(error.cause(), Error::Invalid(_)));

        let number = self.progress.history.len() as u64 + 1;
        let steps = self.progress.steps() + scores.steps;
        self.progress.history.push(Generation::of(
            number,
            &scores.fitness,
            self.progress.record,
            told?,
            steps,
        ));
        if let Some(observed) = observed {
            (self.progress.observed, self.progress.normalizer) =
                (observed.to_numbers(), observed.normalizer());
        }
        self.progress.due_trials = number.is_multiple_of(self.setup.budget.trial_interval).into();
        // The next generation takes their memory.
        self.members.spent = scores;
        self.try_contender().map(|()| stops)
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
    fn measure_generation(&mut self, cluster: &Cluster, stops: impl Fn() -> bool) -> Result<Measurement> {
        let (mut episodes, mut made, mut draws) = (self.training_episodes(), self.make_share(cluster), 0);
        let mut steps = 0;
        loop {
            let scores =
                cluster.agree(std::mem::replace(&mut made, Ok(())).and_then(|()| self.measure(episodes)))?;
            let mut all =
                Measurement { scores, stops: stops() }.gathered(self.progress.search.size(), cluster);
            steps += all.scores.steps;
            all.scores.steps = steps;
            draws += 1;
            if draws == MAX_DRAWS || !all.scores.fitness.iter().all(|fitness| fitness.is_nan()) {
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
        let Progress { search, normalizer, .. } = &self.progress;
        let tensors =
            if self.members.share_weights() { self.contender()? } else { self.tensors(None, normalizer)? };
        search.make(exchange::share(search.size(), cluster.rank(), cluster), &mut self.members)?;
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
        scores.descriptors.resize(count, [f32::NAN; 2]);
        self.failure = scores.failure.or(self.failure.take());
        scores.failure = self.failure.clone();
        Ok(scores)
    }

    /// Gives `values` a trial, which may make them the champion, and returns their score.
    fn challenge(&mut self, values: Vec<f32>) -> Result<f64> {
        let tried = [values, self.progress.normalizer.clone()];
        // Every trial has the same episodes, but another program's function may be noisy.
        let repeats = !matches!(self.setup.task().pace(), Pace::External { plays: false });
        let (score, set_aside) = match self.last_trial.take().filter(|(last, ..)| repeats && *last == tried) {
            Some((_, score, set_aside)) => (score, set_aside),
            None => (
                self.judge(&self.tensors(Some(&tried[0]), &tried[1])?, Purpose::Trial)?,
                self.judged.mishaps.set_aside,
            ),
        };
        self.judged.mishaps.set_aside = set_aside;
        let ([values, _], ..) = self.last_trial.insert((tried, score, set_aside));
        if self.progress.is_beaten_by(score) {
            let Progress { record, champion, champion_normalizer, normalizer, .. } = &mut self.progress;
            (*record, *champion, *champion_normalizer) = (score, values.clone(), normalizer.clone());
        }
        Ok(score)
    }

    /// A plain function may have many peaks, and a member may be on a higher one than the search ends on.
    fn try_fittest_member(&mut self, fitness: &[f64], cluster: &Cluster) -> Result<()> {
        let sound = (0..fitness.len()).filter(|&member| !fitness[member].is_nan());
        let Some(fittest) = sound.max_by(|&a, &b| fitness[a].total_cmp(&fitness[b])) else { return Ok(()) };
        if cluster.all(fitness[fittest] <= self.progress.record) {
            return Ok(());
        }
        let (genomes, space) = (cluster.agree(self.members.genomes())?, &self.setup.space);
        let values = |row| Vec::from_iter(space.values_in(&genomes.row(row).to_vec()));
        let values = exchange::member_values(fittest, values, [fitness.len(), space.start().len()], cluster)?;
        cluster.agree(self.challenge(values)).map(drop)
    }

    /// That of the last generation, if its trial is due.
    fn try_contender(&mut self) -> Result<()> {
        if self.progress.due_trials == 0 {
            return Ok(());
        }
        let score = self.challenge(match &self.progress.search {
            Search::Asked(strategy) if self.setup.budget.trial_interval == 1 => strategy.contender(),
            search => search.best().into_owned(),
        })?;
        if let Some(last) = self.progress.history.last_mut() {
            last.champion = self.progress.record;
            last.failures += self.judged.mishaps.set_aside.max(score.is_nan().into());
        }
        self.progress.due_trials = 0;
        Ok(())
    }

    pub fn replay(&mut self, champion: &[Tensor]) -> Result<Vec<Frame>> {
        if !self.is_task_usable {
            return Ok(Vec::new());
        }
        self.judged.pool.update(champion)?;
        let episode =
            Episodes { count: 1, noise: self.setup.noise(Stream::Replay), purpose: Purpose::Verdict };
        self.setup.task().replay(&mut self.judged, episode)
    }

    pub fn outcome(&mut self) -> Result<Outcome> {
        let Champion { tensors, history } = self.champion()?;
        Ok(Outcome {
            score: self.judge(&tensors, Purpose::Verdict)?,
            baseline: self.judge(&self.tensors(None, &self.progress.normalizer)?, Purpose::Verdict)?,
            champion: self.network(&tensors)?,
            history,
            backend: self.backend,
            is_interrupted: !self.is_finished(),
            failure: self.failure.clone(),
            stop_reason: self.progress.search.stop_reason(),
        })
    }
}
