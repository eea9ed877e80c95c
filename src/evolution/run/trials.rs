//! How a run chooses its champion, and judges it at the end.
//!
//! At intervals the strategy's best guess is tried on fixed episodes, and becomes the champion if it does at least as well.
//! The verdict has episodes of its own, so the reported score played no part in that choice.

use super::{Run, checkpoint::Progress, exchange};
use crate::{
    Blueprint, Result, Tensor,
    dna::Migration,
    evolution::{
        Cluster, Episodes, Evaluation, Frame, Generation, Outcome, Purpose, Scores,
        listener::Listener,
        members,
        search::Search,
        task::{Errors, GivenTable, Pace, Samples, Stream},
    },
    files::Provenance,
};

/// The best network so far, as the search has it.
pub struct Champion {
    pub tensors: Vec<Tensor>,
    /// The run's, with this network's score in its last row.
    pub history: Vec<Generation>,
}

/// How a contender did.
#[derive(Clone, Copy)]
pub struct Trial {
    score: f64,
    failed_episodes: usize,
    steps: u64,
}

impl Run<'_> {
    /// The strategy's best guess.
    pub(super) fn contender(&self) -> Result<Vec<Tensor>> {
        self.tensors(Some(&self.progress.search.best()), &self.progress.normalizer)
    }

    pub fn recorded_champion(&self) -> Result<Vec<Tensor>> {
        self.tensors(Some(&self.progress.champion), &self.progress.champion_normalizer)
    }

    /// Between trials there is one more contender. It is not recorded, so that stopping a run does not change it.
    pub fn champion(&mut self) -> Result<Champion> {
        let (mut tensors, mut history) = (self.recorded_champion()?, self.progress.history.clone());
        if let Some(last) = history.last_mut() {
            last.champion = self.progress.record;
            if self.is_task_usable && !last.number.is_multiple_of(self.setup.budget.trial_interval) {
                let contender = self.contender()?;
                let score = self.judge(&contender, Purpose::Trial)?.score;
                if self.progress.is_beaten_by(score) {
                    (tensors, last.champion) = (contender, score);
                }
            }
        }
        Ok(Champion { tensors, history })
    }

    /// The network with these `tensors` of the search, as a user needs it.
    pub fn network(&self, tensors: &[Tensor]) -> Result<Blueprint> {
        let network = members::with_tensors(&self.setup.start, tensors)?;
        let mut network =
            self.setup.target_scale.iter().try_fold(network, |network, scale| scale.fold_into(network))?;
        let mut task = self.identity["task"].as_str().unwrap_or_default();
        if let Some(GivenTable { name, places }) = self.setup.task().samples().and_then(Samples::given_table)
        {
            let back = Migration::to(network.clone()).inputs(places.iter().copied().map(Some));
            let genome = back.genome(&network.genome())?;
            (network, task) = (network.with_genome(&genome)?, name);
        }
        Ok(Provenance::new(task, self.setup.seed, self.setup.task().outline().columns).attach(network))
    }

    fn judge(&mut self, tensors: &[Tensor], purpose: Purpose) -> Result<Trial> {
        self.judged.pool.update(tensors)?;
        self.judged.mishaps.set_aside = 0;
        self.judged.returns.clear();
        let noise = self.setup.noise(Stream::Episodes(purpose));
        let Scores { fitness, steps, .. } =
            self.measure(Episodes { count: self.setup.budget.trials, noise, purpose })?;
        Ok(Trial { score: fitness[0], failed_episodes: self.judged.mishaps.set_aside, steps })
    }

    pub(super) fn score_champion(&mut self) -> Result<()> {
        self.judge(&self.recorded_champion()?, Purpose::Trial).map(|trial| self.progress.record = trial.score)
    }

    /// Gives `values` a trial, which counts once it is recorded.
    fn challenge(&mut self, values: Vec<f32>) -> Result<()> {
        let tried = [values, self.progress.normalizer.clone()];
        // Every trial has the same episodes, but another program's function may be noisy.
        let repeats = !matches!(self.setup.task().pace(), Pace::External { plays: false });
        let trial = match self.last_trial.take().filter(|(last, _)| repeats && *last == tried) {
            Some((_, trial)) => trial,
            None => self.judge(&self.tensors(Some(&tried[0]), &tried[1])?, Purpose::Trial)?,
        };
        self.last_trial = Some((tried, trial));
        Ok(())
    }

    /// Makes the last challenger the champion, if it did well enough.
    pub(super) fn record_trial(&mut self) -> Trial {
        let &(ref tried @ [ref values, _], trial) = self.last_trial.as_ref().expect("there has been a trial");
        // A resumed run plays a repeated trial again, but must count the same steps as an unbroken one.
        let mut hasher = crc32fast::Hasher::new();
        tried.iter().for_each(|values| hasher.update(bytemuck::cast_slice(values)));
        let hash = u64::from(hasher.finalize()) + 1;
        let is_new = std::mem::replace(&mut self.progress.last_contender, hash) != hash;
        if self.progress.is_beaten_by(trial.score) {
            let Progress { record, champion, champion_normalizer, normalizer, .. } = &mut self.progress;
            (*record, *champion, *champion_normalizer) = (trial.score, values.clone(), normalizer.clone());
        }
        Trial { steps: if is_new { trial.steps } else { 0 }, ..trial }
    }

    /// A plain function may have many peaks, and a member may be on a higher one than the search ends on. Returns whether one has had
    /// a trial.
    pub(super) fn try_fittest_member(&mut self, fitness: &[f64], cluster: &Cluster) -> Result<bool> {
        let sound = (0..fitness.len()).filter(|&member| !fitness[member].is_nan());
        let Some(fittest) = sound.max_by(|&a, &b| fitness[a].total_cmp(&fitness[b])) else {
            return Ok(false);
        };
        if cluster.all(fitness[fittest] <= self.progress.record) {
            return Ok(false);
        }
        let space = &self.setup.space;
        let values = |row| {
            let genome = self.members.genomes(row..row + 1, Listener::default())?;
            Ok(Vec::from_iter(space.values_in(&genome.row(0).to_vec())))
        };
        let values = exchange::member_values(fittest, values, [fitness.len(), space.start().len()], cluster)?;
        cluster.agree(self.challenge(values)).map(|()| true)
    }

    /// That of the last generation, if its trial is due.
    pub(super) fn try_contender(&mut self) -> Result<()> {
        if self.progress.due_trials == 0 {
            return Ok(());
        }
        self.challenge(match &self.progress.search {
            Search::Asked(strategy) if self.setup.budget.trial_interval == 1 => strategy.contender(),
            search => search.best().into_owned(),
        })?;
        let Trial { score, failed_episodes, steps } = self.record_trial();
        if let Some(last) = self.progress.history.last_mut() {
            (last.champion, last.contender) =
                (self.progress.record, Some(score).filter(|score| !score.is_nan()));
            last.failures += failed_episodes.max(score.is_nan().into());
            last.trial_steps += steps;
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

    pub fn errors(&mut self, champion: &[Tensor]) -> Result<Option<Errors>> {
        if !self.is_task_usable {
            return Ok(None);
        }
        self.judged.pool.update(champion)?;
        self.setup.task().samples().map(|samples| samples.errors(&mut self.judged)).transpose()
    }

    pub fn outcome(&mut self) -> Result<Outcome> {
        let Champion { tensors, history } = self.champion()?;
        let accuracy = self.errors(&tensors)?.and_then(|errors| errors.accuracy());
        let score = self.judge(&tensors, Purpose::Verdict)?.score;
        let Evaluation { interval, returns, .. } = Evaluation::of(score, &self.judged, accuracy);
        Ok(Outcome {
            score,
            interval,
            returns,
            accuracy,
            baseline: self.judge(&self.tensors(None, &self.progress.normalizer)?, Purpose::Verdict)?.score,
            champion: self.network(&tensors)?,
            history,
            backend: self.backend,
            is_interrupted: !self.is_finished(),
            failure: self.failure.clone(),
            stop_reason: self.progress.search.stop_reason(),
        })
    }
}
