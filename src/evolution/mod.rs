//! Evolving a network's weights for a task.
//!
//! ```
//! use neurula::{evolution::{CartPole, Evolution}, prelude::*};
//!
//! let network = Network::builder(4).layer(Linear::new(2)).build()?;
//! let mut evolution = Evolution::<CartPole>::new(network, Hardware::default(), 1)?;
//! let generation = evolution.step()?;
//! assert!(generation.best >= generation.mean);
//! let champion = evolution.champion();
//! # Ok::<(), neurula::Error>(())
//! ```

mod cartpole;

use std::marker::PhantomData;

use bevy_ecs::prelude::{Component, Entity, Schedule, World};
pub use neurula_systems::Genetic;
use neurula_tensor::ensure;

pub use self::cartpole::CartPole;
use crate::{
    Blueprint, Brain, DynamicInput, DynamicOutput, Faults, Hardware, InputKind, Noise, Result,
    dna::{self, Genome},
    plugin::private_world,
};

const POPULATION: u64 = 128;
const SIGMA: f32 = 0.1;
/// All members of a generation play from the same starts, so that luck favours none.
const EPISODES: u64 = 4;
/// The episodes on which a generation's best member is measured afresh.
const TRIALS: u64 = 100;

/// One episode of a control problem.
pub trait Task: Send + Sync + 'static {
    /// The numbers in an observation.
    const OBSERVATIONS: usize;
    /// The network's outputs.
    const ACTIONS: usize;
    /// The most steps in an episode.
    const STEPS: usize;

    /// An episode whose start is drawn from `noise`.
    fn start(noise: Noise) -> Self;

    /// Writes what the agent sees.
    fn observe(&self, observation: &mut [f32]);

    /// Takes one step with the network's outputs, and returns the reward.
    fn act(&mut self, outputs: &[f32]) -> f32;

    /// Whether the episode has ended early.
    fn is_over(&self) -> bool;
}

/// The mean returns of one generation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// How many generations have run, this one included.
    pub number: u64,
    /// That of its best member.
    pub best: f32,
    /// That of all its members.
    pub mean: f32,
    /// That of the champion so far, on 100 episodes that played no part in selection.
    pub champion: f32,
}

#[derive(Component)]
struct Episode<T: Task> {
    task: T,
    score: f32,
}

/// A population of 128 that [`Genetic`] evolves for the task `T`. The same seed gives the same champion on
/// the same backend and instruction set.
pub struct Evolution<T> {
    world: World,
    schedule: Schedule,
    network: Entity,
    strategy: Genetic,
    noise: Noise,
    generation: u64,
    champion: Blueprint,
    record: f32,
    task: PhantomData<T>,
}

impl<T: Task> Evolution<T> {
    /// Starts from random genomes for `network`, which runs where its `ExecConfig` says.
    pub fn new(network: Blueprint, hardware: Hardware, seed: u64) -> Result<Self> {
        let (input, outputs) = (network.input(), network.outputs());
        ensure!(
            (input, outputs) == (InputKind::Features(T::OBSERVATIONS), T::ACTIONS),
            Invalid,
            "the task has {} observations and {} actions, but the network takes {input} and has {outputs} outputs",
            T::OBSERVATIONS,
            T::ACTIONS
        );
        let ((mut world, schedule), noise) = (private_world(hardware), Noise::new(seed));
        let (champion, network) = (network.clone(), network.spawn_in(&mut world));
        let founders: Vec<_> = world
            .spawn_batch((0..POPULATION).map(|member| Brain::random(network, noise.bits(member))))
            .collect();
        let members =
            founders.iter().map(|&founder| dna::flatten(&mut world, founder)).collect::<Result<_>>()?;
        for founder in founders {
            world.despawn(founder);
        }
        let strategy = Genetic::new(members, SIGMA, noise.bits(POPULATION))?;
        let record = f32::NEG_INFINITY;
        Ok(Self {
            world,
            schedule,
            network,
            strategy,
            noise,
            generation: 0,
            champion,
            record,
            task: PhantomData,
        })
    }

    /// Measures the current generation and breeds the next.
    pub fn step(&mut self) -> Result<Generation> {
        let (starts, members) = (self.noise.fork(self.generation), self.strategy.ask().to_vec());
        let fitness = self.play(&members, starts.fork(0), EPISODES)?;
        self.strategy.tell(&fitness)?;
        let contender = self.strategy.ask()[..1].to_vec();
        let score = self.play(&contender, starts.fork(1), TRIALS)?[0];
        if score >= self.record {
            (self.champion, self.record) = (self.champion.clone().with_genome(&contender[0])?, score);
        }
        self.generation += 1;
        let (best, mean) = (fitness.iter().copied().fold(f32::NAN, f32::max), mean(&fitness));
        Ok(Generation { number: self.generation, best, mean, champion: self.record })
    }

    /// The network with the best genome so far.
    pub fn champion(&self) -> &Blueprint {
        &self.champion
    }

    /// Each genome's mean return. Every episode has an agent of its own, and all play in lock step.
    fn play(&mut self, genomes: &[Genome], starts: Noise, episodes: u64) -> Result<Vec<f32>> {
        let players = genomes.iter().flat_map(|genome| (0..episodes).map(move |episode| (genome, episode)));
        let bundles = players.map(|(genome, episode)| {
            let (task, mut input) =
                (T::start(starts.fork(episode)), DynamicInput(vec![0.0; T::OBSERVATIONS]));
            task.observe(&mut input.0);
            (
                Brain::from_genome(self.network, genome.clone()),
                Episode { task, score: 0.0 },
                input,
                DynamicOutput::default(),
            )
        });
        let agents: Vec<_> = self.world.spawn_batch(bundles).collect();
        let played = self.play_out();
        let scores: Vec<_> =
            agents.iter().filter_map(|&agent| Some(self.world.get::<Episode<T>>(agent)?.score)).collect();
        for agent in agents {
            self.world.despawn(agent);
        }
        self.world.clear_trackers();
        played.map(|()| scores.chunks(episodes as usize).map(mean).collect())
    }

    fn play_out(&mut self) -> Result<()> {
        let mut query = self.world.query::<(&mut Episode<T>, &mut DynamicInput, &DynamicOutput)>();
        for _ in 0..T::STEPS {
            self.schedule.run(&mut self.world);
            self.world.resource::<Faults>().check()?;
            let mut playing = false;
            for (mut episode, mut input, output) in
                query.iter_mut(&mut self.world).filter(|agent| !agent.1.0.is_empty())
            {
                episode.score += episode.task.act(&output.0);
                // An agent without input sits out.
                if episode.task.is_over() {
                    input.0.clear();
                } else {
                    episode.task.observe(&mut input.0);
                    playing = true;
                }
            }
            if !playing {
                break;
            }
        }
        Ok(())
    }
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}
