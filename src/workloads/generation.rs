//! A whole generation, by the very step that an experiment takes.
//!
//! A call makes the members, plays one episode of Pendulum with each and updates the strategy, with no trials and no
//! files. To check it, the same strategy follows a fresh run on the host, and the fitnesses and the best guess must
//! agree.

use neurula_systems::{BlueprintInternals, HardwareInternals};
use neurula_tensor::{ensure, reference::relative_l2};

use serde::Deserialize;

use super::{
    Load, Setting, Trial,
    evolution::{EPISODE_TOLERANCE, fitness_error, pendulum_network},
};
use crate::{
    Backend, Blueprint, DType, Hardware, Result,
    evolution::{Budget, Cluster, Environment, Experiment, Method, Pendulum, Settings, run::Run},
};

const SEED: u64 = 1;
const SIGMA: f64 = 0.1;
const LEARNING_RATE: f64 = 0.02;
/// The generations of a new run that are checked. The second has parents.
const CHECKED_GENERATIONS: usize = 2;

pub struct Generation {
    network: Blueprint,
    settings: Settings,
    hardware: Hardware,
    run: Run<'static>,
}

/// One episode for each member, and no trial after the start.
fn start(
    network: &Blueprint,
    settings: &Settings,
    backend: Backend,
    hardware: &Hardware,
) -> Result<Run<'static>> {
    let budget = Budget::new(u32::MAX.into()).episodes(1).trials(1).trial_interval(u32::MAX.into());
    let experiment =
        Experiment::new(network.clone(), &Pendulum).strategy(settings.clone()).budget(budget).seed(SEED);
    experiment.backend(backend).hardware(hardware.clone()).start(&Cluster::default(), Ok(None))
}

impl Generation {
    pub fn new(agents: usize, method: Method, setting: &Setting) -> Result<Self> {
        ensure!(setting.dtype == DType::F32, Invalid, "members are f32");
        let (network, settings) =
            (pendulum_network()?, Settings::new(method).population(agents).sigma(SIGMA));
        let climbs = matches!(method, Method::OpenEs | Method::Pgpe | Method::LowRank);
        let settings = if climbs { settings.learning_rate(LEARNING_RATE) } else { settings };
        let run = start(&network, &settings, setting.config.backend, &setting.hardware)?;
        Ok(Self { network, settings, hardware: setting.hardware.clone(), run })
    }
}

impl Trial for Generation {
    fn call(&mut self) -> Result<()> {
        self.run.step(&Cluster::default())
    }

    /// The same strategy follows on the host, through `ask` and `tell`. The error is the larger of that in the members'
    /// fitness and that in the best guess after the update.
    fn relative_error(&mut self) -> Result<f64> {
        self.run = start(&self.network, &self.settings, self.run.backend, &self.hardware)?;
        let settings =
            Settings::deserialize(&self.run.identity["strategy"]).expect("a run names its settings");
        let (mut follower, mut errors) = (settings.on_host(&self.run.setup.space, SEED, true)?, Vec::new());
        for _ in 0..CHECKED_GENERATIONS {
            let episodes = self.run.training_episodes();
            self.call()?;
            let scores = self.run.scores();
            errors.push(fitness_error(
                &*follower,
                (&self.run.setup.space, &self.network),
                episodes,
                &scores.fitness,
            )?);
            self.hardware.enter(|| follower.tell(scores))?;
            let expected = Vec::from_iter(follower.best().into_iter().map(f64::from));
            errors.push(relative_l2(&expected, &self.run.progress.search.best()));
        }
        // A NaN is the largest.
        Ok(errors.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN))
    }

    fn tolerance(&self) -> f64 {
        EPISODE_TOLERANCE
    }

    fn backend(&self) -> Backend {
        self.run.backend
    }

    fn load(&self) -> Load {
        let agents = self.run.progress.search.size();
        Load::of(&self.network.program(), agents, agents * Pendulum.steps())
    }
}
