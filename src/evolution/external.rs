//! Tasks that another program measures, such as a Gymnasium environment or a function in Python.
//!
//! Such a simulator is far slower than a network, and may run in other processes. So it gets the members' genomes and a seed
//! for each episode, plays whole episodes by itself, and returns a record of each. This file makes a task of that, and has
//! the defaults that suit a simulator whose steps are the cost of a run.

use ndarray::Array2;
use neurula_tensor::ensure;

use super::{
    Budget, Episodes, Members, Method, Purpose, Scores, Settings, Space, Task,
    budget::GivenBudget,
    listener::Listener,
    preparation::normalizing::Moments,
    rollout::lock,
    strategies::{neat::usual::usual_graph, scores::padded},
    task::{Actions, Outline, Pace, require_widths},
};
use crate::{
    Activation::Tanh,
    Blueprint, DType, Network, Result,
    dna::Genome,
    layers::{Layer, Linear, Normalizer},
};

/// The steps of a run whose budget says nothing, which also ends at the simulator's mark.
const USUAL_STEPS: u64 = 1_000_000;
/// The episodes of a trial, and of a last score.
pub const USUAL_TRIALS: usize = 16;
/// The episodes of a strategy whose generations all play the same.
const LASTING_EPISODES: usize = 4;
/// The episodes of training for each one of a trial.
const TRAINING_PER_TRIAL: usize = 8;

/// Each of some genomes plays an episode from each of some seeds.
pub struct Job<'a> {
    /// The genomes' architecture.
    pub network: &'a Blueprint,
    /// `[member, gene]`.
    pub genomes: Array2<f32>,
    /// One for each episode. All members get the same.
    pub seeds: Vec<u32>,
    /// Whether the scores go to the strategy.
    pub is_training: bool,
    /// Whether the records must have [`Record::observed`].
    pub is_watched: bool,
    /// Whether they must have [`Record::observations`].
    pub is_recorded: bool,
}

/// One episode.
pub struct Record {
    /// The sum of its rewards, which is not finite if it failed.
    pub reward: f64,
    /// How many steps it took.
    pub steps: u64,
    /// For an archive.
    pub descriptors: Vec<f32>,
    /// For a front.
    pub further_objectives: Vec<f64>,
    /// The number of its observations, each feature's mean, and each one's sum of squared distances from that.
    pub observed: Vec<f64>,
    /// All of them, end to end.
    pub observations: Vec<f32>,
}

/// Gives the records of a job as `[member, episode]`.
pub type Play = Box<dyn Fn(Job<'_>) -> Result<Vec<Record>> + Send + Sync>;

/// A simulator or a fitness function.
pub struct External {
    /// As [`Task::name`].
    pub name: String,
    /// The numbers in an observation and the network's outputs, unless it is a function.
    pub widths: Option<[usize; 2]>,
    /// The score at which it counts as solved.
    pub mark: Option<f64>,
    /// What it makes of a network's outputs.
    pub actions: Actions,
    /// What measures the members.
    pub play: Play,
    /// Whether its program has heard Ctrl-C. It is asked on the thread that runs the experiment.
    pub is_interrupted: Box<dyn Fn() -> bool + Send + Sync>,
}

impl External {
    /// The policy for a user who gives none. That of ARS is linear and starts from zero, as in its paper.
    pub fn usual_network(&self, method: Method, seed: u64) -> Result<Blueprint> {
        let Some([observations, actions]) = self.widths else {
            return Err(crate::Error::Missing(
                "a fitness function needs a network, or numbers to start from".into(),
            ));
        };
        if method == Method::Neat {
            return usual_graph(observations, actions, seed);
        }
        let network = Network::builder(observations).seed(seed).layer(Normalizer::new());
        if method != Method::Ars {
            return network.layer(Linear::new(16).activation(Tanh)).layer(Linear::new(actions)).build();
        }
        let network = network.layer(Linear::new(actions).bias(false)).build()?;
        let space = Space::of(&network)?;
        space.network(&network, &vec![0.0; space.start().len()])
    }

    /// `given`, with defaults for the rest that keep trials a small part of the run.
    pub fn budget(&self, given: &GivenBudget, settings: &Settings, network: &Blueprint) -> Result<Budget> {
        if self.widths.is_none() {
            return Ok(given.over(Budget::default().episodes(1).trials(1)));
        }
        settings.check()?;
        let episodes = if settings.method().keeps_its_episodes() { LASTING_EPISODES } else { 1 };
        let target = self.mark.filter(|_| !settings.method().keeps_its_episodes());
        let usual =
            Budget { target, ..Budget::of_steps(USUAL_STEPS).episodes(episodes).trials(USUAL_TRIALS) };
        let Budget { trials, episodes, .. } = given.over(usual.clone());
        let training = settings.for_experiment(&Space::of(network)?, true).size().saturating_mul(episodes);
        let interval = TRAINING_PER_TRIAL.saturating_mul(trials).div_ceil(training.max(1));
        Ok(given.over(usual.trial_interval(interval as u64)))
    }
}

impl Task for External {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn check(&self, network: &Blueprint) -> Result<()> {
        self.widths.map_or(Ok(()), |widths| require_widths(network, widths))
    }

    fn pace(&self) -> Pace {
        Pace::External { plays: self.widths.is_some() }
    }

    fn outline(&self) -> Outline {
        Outline { actions: self.actions.clone(), ..Outline::default() }
    }

    fn is_interrupted(&self) -> bool {
        (self.is_interrupted)()
    }

    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores> {
        let (genomes, count) = (members.genomes(0..members.count(), Listener::of(self))?, episodes.count);
        let records = (self.play)(Job {
            network: &members.network,
            // Some simulators take only 31 bits.
            seeds: (0..count as u64).map(|episode| (episodes.noise.bits(episode) >> 33) as u32).collect(),
            is_training: episodes.purpose == Purpose::Training,
            is_watched: !members.observed.is_empty() && self.widths.is_some(),
            is_recorded: members.recorded.is_some(),
            genomes,
        })?;
        let (found, due) = (records.len(), members.count() * count);
        ensure!(found == due, Invalid, "the simulator gave {found} records for {due} episodes");
        for (observed, records) in members.observed.iter().zip(records.chunks(count)) {
            let mut all = lock(observed);
            for record in records.iter().filter(|record| !record.observed.is_empty()) {
                *all = all.clone().merged(&Moments::from_numbers(&record.observed));
            }
        }
        records.iter().for_each(|record| members.record(&record.observations));
        // The episodes of a single network stay apart, so that its failed ones can be set aside.
        let each = if members.is_one() { 1 } else { count };
        let mean = |records: &[Record], of: &dyn Fn(&Record) -> f64| {
            Some(records.iter().map(of).sum::<f64>() / each as f64)
                .filter(|mean| mean.is_finite())
                .unwrap_or(f64::NAN)
        };
        let widths = |record: &Record| [record.descriptors.len(), record.further_objectives.len()];
        let mut sound = records.iter().filter(|record| record.reward.is_finite()).map(widths);
        let [descriptors, objectives] = sound.next().unwrap_or_default();
        ensure!(
            sound.all(|own| own == [descriptors, objectives]),
            Invalid,
            "the task does not always give equally many descriptors and objectives"
        );
        let descriptors = records.chunks(each).map(|records| {
            let value =
                |record: &Record, at: usize| record.descriptors.get(at).map_or(f64::NAN, |&own| own.into());
            Vec::from_iter((0..descriptors).map(|at| mean(records, &|record| value(record, at)) as f32))
        });
        let objectives = records.chunks(each).map(|records| {
            let value =
                |record: &Record, at: usize| record.further_objectives.get(at).copied().unwrap_or(f64::NAN);
            Vec::from_iter((0..objectives).map(|at| mean(records, &|record| value(record, at))))
        });
        let scores = Scores {
            steps: records.iter().map(|record| record.steps).sum(),
            further_objectives: padded(objectives),
            failure: records.iter().any(|record| !record.reward.is_finite()).then(|| FAILURE.into()),
            ..Scores::new(records.chunks(each).map(|records| mean(records, &|record| record.reward)))
                .described(descriptors)
        };
        Ok(if members.is_one() { members.mean_of_sound(scores) } else { scores })
    }
}

const FAILURE: &str = "a reward or a fitness is not finite, or the network's output is NaN";

impl Job<'_> {
    /// The architecture with every tensor in f32, so that it can take any of the genomes as it is.
    pub fn exact_network(&self) -> Result<Blueprint> {
        self.network.clone().convert(DType::F32)
    }
}

/// A network whose genome is just these `values`, for a function of plain numbers.
pub fn holder_of(values: &[f32]) -> Result<Blueprint> {
    Space::new(values)?;
    let network = Network::builder(1).layer(Linear::new(values.len()).bias(false).named("values")).build()?;
    let genome = Genome::new(network.layout(), values.to_vec())?;
    network.with_genome(&genome)
}
