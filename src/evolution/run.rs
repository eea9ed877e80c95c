//! An experiment under way, generation by generation.

use std::sync::atomic::Ordering::Relaxed;

use neurula_tensor::{Context, ensure};
use serde_json::{Value, json};

use super::{
    Cluster, Episodes, Experiment, Frame, Generation, Members, Outcome, Purpose, Scores, Space,
    checkpoint::{Progress, Stored},
    normalizing,
};
use crate::{Backend, Blueprint, Noise, Result, dna::Parameters, files::Saved};

/// Before its members' rows, a rank sends whether it was told to stop.
const HEADER: usize = 1;
/// The stream of the replay follows those of the purposes.
const REPLAY: u64 = Purpose::Verdict as u64 + 1;
/// A member's row has its fitness and its descriptors, and then its sums for the normaliser.
const SCORE: usize = 3;

pub struct Run<'a> {
    experiment: &'a Experiment<'a>,
    cluster: &'a Cluster,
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
    pub fn new(experiment: &'a Experiment<'a>, cluster: &'a Cluster, stored: Option<Stored>) -> Result<Self> {
        let Experiment { network, task, budget, hardware, seed, .. } = experiment;
        task.check(network)?;
        let backend = match experiment.backend {
            Backend::Auto if stored.as_ref().is_some_and(|stored| stored.identity["backend"] == "gpu") => {
                Backend::Gpu
            }
            Backend::Auto => Backend::Cpu,
            pinned => pinned,
        };
        let space = Space::of(network)?;
        let strategy = experiment.strategy.build(&space, *seed, network.layout().len(), cluster.size())?;
        let start = space.network(network, space.start())?;
        let (size, ranks) = (strategy.size(), cluster.size());
        ensure!(size >= ranks, Invalid, "a population of {size} is too small for {ranks} ranks");
        let mut members = Members::for_strategy(&*strategy, &start, backend, hardware)?;
        members.watched = normalizing::length(network);
        let mut identity = json!({
            "task": task.name(), "strategy": experiment.strategy.identity(), "seed": seed, "backend": backend.to_string(),
            "episodes": budget.episodes, "trials": budget.trials, "trial_interval": budget.trial_interval,
            "layout": format!("{:016x}", network.layout().hash()), "network": fingerprint(network)?,
        });
        identity.sort_all_objects();
        let (judged, progress) =
            (Members::one(&start, backend, hardware)?, Progress::new(strategy, &space, members.watched));
        let mut run =
            Self { experiment, cluster, space, backend, identity, progress, members, judged, failure: None };
        match stored {
            Some(stored) => run.progress.restore(&stored, &run.identity).in_file(stored.path)?,
            None => run.progress.record = run.judge(&start, Purpose::Trial)?,
        }
        Ok(run)
    }

    /// Fails on all ranks unless they have one state and one budget, and so would all do the same next.
    pub fn compare_ranks(&mut self) -> Result<()> {
        if self.cluster.size() == 1 {
            return Ok(());
        }
        let budget = &self.experiment.budget;
        let hash = self.progress.hash(&json!([self.identity, budget.generations, budget.target]));
        let hashes = self.cluster.gather(vec![hash.into()]);
        let stranger = hashes.iter().position(|&other| other != hashes[0]);
        ensure!(
            stranger.is_none(),
            Device,
            "rank {} has another state than rank 0 after generation {}; all need the same settings, folder, build \
             and instruction set",
            stranger.unwrap_or(0),
            self.progress.history.len()
        );
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        let (budget, done) = (&self.experiment.budget, self.progress.history.len() as u64);
        done >= budget.generations || budget.target.is_some_and(|target| self.progress.record >= target)
    }

    fn noise(&self, stream: u64) -> Noise {
        // Strategies fork the seed by generation, from 0 up.
        Noise::new(self.experiment.seed).fork(u64::MAX - stream)
    }

    fn network(&self, values: &[f32], sums: &[f64]) -> Result<Blueprint> {
        normalizing::fitted(self.space.network(&self.experiment.network, values)?, sums)
    }

    /// Between trials there is one more contender. It is not recorded, so that stopping a run does not change it.
    pub fn champion(&mut self) -> Result<Blueprint> {
        if !(self.progress.history.len() as u64).is_multiple_of(self.experiment.budget.trial_interval) {
            let contender = self.network(&self.progress.strategy.best(), &self.progress.sums)?;
            let score = self.judge(&contender, Purpose::Trial)?;
            if self.progress.is_beaten_by(score) {
                return Ok(contender);
            }
        }
        self.network(&self.progress.champion, &self.progress.champion_sums)
    }

    fn judge(&mut self, network: &Blueprint, purpose: Purpose) -> Result<f64> {
        self.judged.hold(network, 1, &[])?;
        let episodes =
            Episodes { count: self.experiment.budget.trials, noise: self.noise(purpose as u64), purpose };
        Ok(measure(self.experiment, &mut self.judged, episodes)?.fitness[0])
    }

    /// Runs a generation, and returns whether any rank was told to stop.
    pub fn step(&mut self) -> Result<bool> {
        let message = self.measure_share();
        let message = self.cluster.agree(message)?;
        let (length, width) = (message.len(), SCORE + self.members.watched);
        let messages = self.cluster.gather(message);
        let number = self.progress.history.len() as u64 + 1;
        let shares = messages.chunks(length).enumerate();
        let rows: Vec<_> = shares
            .flat_map(|(rank, message)| message[HEADER..].chunks(width).take(self.share(rank).len()))
            .collect();
        let mut scores = Scores::new(rows.iter().map(|row| row[0]))
            .described(rows.iter().map(|row| [row[1] as f32, row[2] as f32]));
        scores.failure.clone_from(&self.failure);
        let strategy = &mut self.progress.strategy;
        let diversity =
            self.experiment.hardware.enter(|| strategy.tell(&scores).map(|()| strategy.diversity()))?;

        if number.is_multiple_of(self.experiment.budget.trial_interval) {
            self.try_contender()?;
        }
        // In the order of the members, which no number of ranks changes.
        for row in rows.iter().filter(|row| row[SCORE..].iter().all(|sum| sum.is_finite())) {
            self.progress.sums.iter_mut().zip(&row[SCORE..]).for_each(|(sum, more)| *sum += more);
        }
        let sound: Vec<_> = scores.fitness.iter().copied().filter(|fitness| !fitness.is_nan()).collect();
        self.progress.history.push(Generation {
            number,
            best: sound.iter().copied().fold(f64::NAN, f64::max),
            mean: sound.iter().sum::<f64>() / sound.len() as f64,
            champion: self.progress.record,
            diversity,
            failures: rows.len() - sound.len(),
        });
        Ok(messages.chunks(length).any(|message| message[0] != 0.0))
    }

    fn share(&self, rank: usize) -> std::ops::Range<usize> {
        let (size, ranks) = (self.progress.strategy.size(), self.cluster.size());
        size * rank / ranks..size * (rank + 1) / ranks
    }

    /// This rank's message to the others.
    fn measure_share(&mut self) -> Result<Vec<f64>> {
        let (share, strategy) = (self.share(self.cluster.rank()), &*self.progress.strategy);
        let network = self.network(&strategy.best(), &self.progress.sums)?;
        self.members.load(strategy, share.clone(), &self.space, &network)?;
        let noise = self.noise(Purpose::Training as u64).fork(self.progress.history.len() as u64);
        let scores = measure(
            self.experiment,
            &mut self.members,
            Episodes::new(self.experiment.budget.episodes, noise),
        )?;
        self.failure = scores.failure.or(self.failure.take());

        let (watched, most) = (self.members.watched, strategy.size().div_ceil(self.cluster.size()));
        let mut message = vec![self.experiment.stop.load(Relaxed).into()];
        for (member, &fitness) in scores.fitness.iter().enumerate() {
            let descriptors = scores.descriptors.get(member).unwrap_or(&[f32::NAN; 2]);
            message.push(fitness);
            message.extend(
                descriptors
                    .iter()
                    .chain(&self.members.sums[member * watched..][..watched])
                    .map(|&x| f64::from(x)),
            );
        }
        message.resize(HEADER + most * (SCORE + watched), 0.0);
        Ok(message)
    }

    /// The contender keeps the normaliser that its generation was measured with.
    fn try_contender(&mut self) -> Result<()> {
        let values = self.progress.strategy.best();
        let score = self.judge(&self.network(&values, &self.progress.sums)?, Purpose::Trial)?;
        if self.progress.is_beaten_by(score) {
            let Progress { record, champion, champion_sums, sums, .. } = &mut self.progress;
            (*record, *champion, *champion_sums) = (score, values, sums.clone());
        }
        Ok(())
    }

    pub fn replay(&mut self, champion: &Blueprint) -> Result<Vec<Frame>> {
        self.judged.hold(champion, 1, &[])?;
        let episode = Episodes { count: 1, noise: self.noise(REPLAY), purpose: Purpose::Verdict };
        self.experiment.task.replay(&mut self.judged, episode)
    }

    pub fn outcome(&mut self) -> Result<Outcome> {
        let champion = self.champion()?;
        Ok(Outcome {
            score: self.judge(&champion, Purpose::Verdict)?,
            baseline: self.judge(&self.network(self.space.start(), &[])?, Purpose::Verdict)?,
            champion,
            history: self.progress.history.clone(),
            backend: self.backend,
            is_interrupted: !self.is_finished(),
            failure: self.failure.clone(),
        })
    }
}

fn measure(experiment: &Experiment<'_>, members: &mut Members, episodes: Episodes) -> Result<Scores> {
    let scores = experiment.task.measure(members, episodes)?;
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
