//! An experiment under way, generation by generation.
//!
//! In a generation this rank measures its share of the members, the ranks exchange their scores, and the strategy is
//! told them. At intervals its best guess is tried on fixed episodes, and becomes the champion if it does at least as
//! well. Training, trials and the final verdict each have their own stream of noise, so the reported score played no
//! part in the choice.

use std::{collections::HashMap, path::Path};

use neurula_systems::BlueprintInternals;
use neurula_tensor::{Context, TensorInternals, ensure};
use serde_json::{Value, json};

use super::{
    Budget, Cluster, Episodes, Experiment, Frame, Generation, Members, Outcome, Purpose, Scores, Space, Task,
    checkpoint::{Progress, Stored},
    exchange,
    exchange::Measurement,
    members, normalizing,
    search::Search,
};
use crate::{Backend, Blueprint, Noise, Result, Tensor, dna::Parameters, files::Saved};

/// The stream of the replay follows those of the purposes.
const REPLAY: u64 = Purpose::Verdict as u64 + 1;

pub struct Run<'a> {
    task: &'a dyn Task,
    budget: Budget,
    seed: u64,
    /// The network that the run starts from, with the tensors that evolve in f32.
    start: Blueprint,
    /// Its tensors. A generation and a trial edit a copy of this list, and build no network.
    tensors: Vec<Tensor>,
    pub space: Space,
    pub backend: Backend,
    /// What must be the same for a run to be resumed.
    pub identity: Value,
    pub progress: Progress,
    /// This rank's share of a generation.
    members: Members,
    /// One network at a time.
    judged: Members,
    failure: Option<String>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        experiment: &Experiment<'a>,
        (space, mut search): (Space, Search),
        (backend, cluster): (Backend, &Cluster),
        stored: Option<Stored>,
    ) -> Result<Self> {
        let Experiment { network, task, budget, hardware, seed, .. } = experiment;
        let start = space.network(network, space.start())?;
        let mut members = search.members(&start, backend, hardware)?;
        members.watched = normalizing::length(network);
        members.reserve(exchange::share(search.size(), cluster.rank(), cluster).len())?;
        let mut identity = json!({
            "task": task.name(), "strategy": experiment.strategy.identity(), "seed": seed, "backend": backend.to_string(),
            "episodes": budget.episodes, "trials": budget.trials, "trial_interval": budget.trial_interval,
            "layout": format!("{:016x}", network.layout().hash()), "network": fingerprint(network)?,
        });
        identity.sort_all_objects();
        let mut run = Self {
            task: *task,
            budget: budget.clone(),
            seed: *seed,
            judged: Members::one(&start, backend, hardware)?,
            progress: Progress::new(search, &space, members.watched),
            tensors: members::tensors(&start),
            start,
            space,
            backend,
            identity,
            members,
            failure: None,
        };
        match stored {
            Some(stored) => run.restore(&stored)?,
            None => run.progress.record = run.judge(&run.tensors.clone(), Purpose::Trial)?,
        }
        Ok(run)
    }

    fn restore(&mut self, stored: &Stored) -> Result<()> {
        // That gives each part of the state its length.
        self.progress.search.download(&mut self.members)?;
        self.progress.restore(stored, &self.identity).in_file(&stored.path)?;
        self.progress.search.upload(&mut self.members)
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
        let digest =
            self.progress.digest(&json!([self.identity, self.budget.generations, self.budget.target]));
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
        self.progress.history.len() as u64 >= self.budget.generations
            || self.budget.target.is_some_and(|target| self.progress.record >= target)
    }

    fn noise(&self, stream: u64) -> Noise {
        // Strategies fork the seed by generation, from 0 up.
        Noise::new(self.seed).fork(u64::MAX - stream)
    }

    /// Those of the current generation.
    pub fn training_episodes(&self) -> Episodes {
        let noise = self.noise(Purpose::Training as u64).fork(self.progress.history.len() as u64);
        Episodes::new(self.budget.episodes, noise)
    }

    /// The network's, with `values` in those that evolve, and with the normaliser that fits `sums`.
    fn tensors(&self, values: Option<&[f32]>, sums: &[f64]) -> Result<Vec<Tensor>> {
        let mut tensors = self.tensors.clone();
        values.into_iter().try_for_each(|values| self.space.insert(values, &mut tensors))?;
        normalizing::fit(&mut tensors, sums).map(|()| tensors)
    }

    /// The strategy's best guess, with the current normaliser.
    fn contender(&self) -> Result<Vec<Tensor>> {
        self.tensors(Some(&self.progress.search.best()), &self.progress.sums)
    }

    /// Between trials there is one more contender. It is not recorded, so that stopping a run does not change it.
    pub fn champion(&mut self) -> Result<Blueprint> {
        let mut tensors = self.tensors(Some(&self.progress.champion), &self.progress.champion_sums)?;
        if !(self.progress.history.len() as u64).is_multiple_of(self.budget.trial_interval) {
            let contender = self.contender()?;
            let score = self.judge(&contender, Purpose::Trial)?;
            if self.progress.is_beaten_by(score) {
                tensors = contender;
            }
        }
        let names = self.start.parameters().iter().map(|parameter| &*parameter.name);
        let named: HashMap<_, _> = names.zip(tensors).collect();
        self.start.clone().with_tensors(|name| named.get(name).cloned())
    }

    fn judge(&mut self, tensors: &[Tensor], purpose: Purpose) -> Result<f64> {
        self.judged.pool.update(tensors)?;
        let episodes = Episodes { count: self.budget.trials, noise: self.noise(purpose as u64), purpose };
        Ok(measure(self.task, &mut self.judged, episodes)?.fitness[0])
    }

    /// Runs a generation, and returns whether any rank has been told to stop. `stops` says whether this one has.
    pub fn step(&mut self, cluster: &Cluster, stops: impl FnOnce() -> bool) -> Result<bool> {
        let scores = cluster.agree(self.measure_share(cluster))?;
        let own = Measurement { scores, sums: std::mem::take(&mut self.members.sums), stops: stops() };
        let all = own.gathered(self.progress.search.size(), cluster);
        let diversity = self.progress.search.tell(&all.scores, &mut self.members)?;

        let number = self.progress.history.len() as u64 + 1;
        if number.is_multiple_of(self.budget.trial_interval) {
            self.try_contender()?;
        }
        normalizing::accumulate(&mut self.progress.sums, &all.sums);
        self.progress.history.push(Generation::of(
            number,
            &all.scores.fitness,
            self.progress.record,
            diversity,
        ));
        // The next generation takes their memory.
        (self.members.sums, self.members.spent) = (all.sums, all.scores);
        Ok(all.stops)
    }

    /// How all the members of the last generation did.
    pub fn scores(&self) -> &Scores {
        &self.members.spent
    }

    fn measure_share(&mut self, cluster: &Cluster) -> Result<Scores> {
        let Progress { search, sums, .. } = &self.progress;
        let tensors =
            if self.members.share_weights() { self.contender()? } else { self.tensors(None, sums)? };
        search.make(exchange::share(search.size(), cluster.rank(), cluster), &mut self.members)?;
        self.members.pool.update(&tensors)?;
        let episodes = self.training_episodes();
        let mut scores = measure(self.task, &mut self.members, episodes)?;
        scores.descriptors.resize(scores.fitness.len(), [f32::NAN; 2]);
        self.failure = scores.failure.or(self.failure.take());
        scores.failure = self.failure.clone();
        Ok(scores)
    }

    /// The contender keeps the normaliser that its generation was measured with.
    fn try_contender(&mut self) -> Result<()> {
        let score = self.judge(&self.contender()?, Purpose::Trial)?;
        if self.progress.is_beaten_by(score) {
            let Progress { record, champion, champion_sums, sums, search, .. } = &mut self.progress;
            (*record, *champion, *champion_sums) = (score, search.best().into_owned(), sums.clone());
        }
        Ok(())
    }

    pub fn replay(&mut self, champion: &Blueprint) -> Result<Vec<Frame>> {
        self.judged.pool.update(&members::tensors(champion))?;
        let episode = Episodes { count: 1, noise: self.noise(REPLAY), purpose: Purpose::Verdict };
        self.task.replay(&mut self.judged, episode)
    }

    pub fn outcome(&mut self) -> Result<Outcome> {
        let champion = self.champion()?;
        Ok(Outcome {
            score: self.judge(&members::tensors(&champion), Purpose::Verdict)?,
            baseline: self.judge(&self.tensors.clone(), Purpose::Verdict)?,
            champion,
            history: self.progress.history.clone(),
            backend: self.backend,
            is_interrupted: !self.is_finished(),
            failure: self.failure.clone(),
        })
    }
}

fn measure(task: &dyn Task, members: &mut Members, episodes: Episodes) -> Result<Scores> {
    let scores = task.measure(members, episodes)?;
    let (found, count) = (scores.fitness.len(), members.count());
    ensure!(found == count, Invalid, "the task gave {found} fitnesses for {count} members");
    Ok(scores)
}

/// Of the layers' options and all the values.
fn fingerprint(network: &Blueprint) -> Result<String> {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(json!({ "neurula": Saved::of(network)? }).to_string().as_bytes());
    for ((_, tensor), parameter) in network.tensors().iter().zip(network.parameters()) {
        hasher.update(&tensor.contents());
        hasher.update(&[parameter.is_frozen.into()]);
    }
    Ok(format!("{:08x}", hasher.finalize()))
}
