//! Measuring a generation: whole episodes, and perturbations of a language model.
//!
//! `Rollout` plays Pendulum with members that are made once, so it times only the episodes; `generation.rs` adds the
//! making and the update. `Reading` scores a short text under each perturbation, and has the same batch on unperturbed
//! weights as its baseline.

use std::{
    f64::consts::{PI, TAU},
    path::Path,
};

use neurula_runtime::MemberPool;
use neurula_systems::{BlueprintInternals, HardwareInternals};
use neurula_tensor::{PerturbationInternals, Source, ensure, reference::relative_l2};

use super::{Load, Setting, Trial, language};
use crate::{
    Activation::Tanh,
    Backend, Blueprint, DType, Network, Noise, Perturbation, Result,
    evolution::{Environment, Episodes, Members, Method, Pendulum, Settings, Space, Strategy, members},
    layers::Linear,
};

const CHECKED_AGENTS: usize = 8;
/// Each step's rounding error is carried through the rest of the episode, and grows.
pub const EPISODE_TOLERANCE: f64 = 1e-3;
const TOKENS: usize = 32;

/// 3-32-32-1, with tanh.
pub fn pendulum_network() -> Result<Blueprint> {
    let hidden = Linear::new(32).activation(Tanh);
    Network::builder(3).layer(hidden.clone()).layer(hidden).layer(Linear::new(1)).build()
}

/// The relative error of a sample of the members' `fitness` in one episode of Pendulum, against f64 loops over the values
/// that `strategy` gives for them.
pub fn fitness_error(
    strategy: &dyn Strategy,
    (space, network): (&Space, &Blueprint),
    episodes: Episodes,
    fitness: &[f64],
) -> Result<f64> {
    let expected = |member: usize| {
        let mut values = vec![0.0; space.start().len()];
        strategy.ask(member, &mut values);
        let network = space.network(network, &Vec::from_iter(values.iter().map(|&value| value as f32)))?;
        let ([_, _, mut spin, mut angle, _], mut reward) = (Pendulum.start(episodes.noise.fork(0))?, 0.0);
        for _ in 0..Pendulum.steps() {
            let torque =
                network.reference(&[angle.cos(), angle.sin(), spin].map(|x| x as f32))[0].clamp(-2.0, 2.0);
            reward -=
                ((angle + PI).rem_euclid(TAU) - PI).powi(2) + 0.1 * spin.powi(2) + 0.001 * torque.powi(2);
            spin = (spin + 0.75 * angle.sin() + 0.15 * torque).clamp(-8.0, 8.0);
            angle += 0.05 * spin;
        }
        Ok(reward)
    };
    let sample = (0..fitness.len()).rev().step_by(fitness.len().div_ceil(CHECKED_AGENTS));
    let expected = sample.clone().map(expected).collect::<Result<Vec<_>>>()?;
    Ok(relative_l2(&expected, &Vec::from_iter(sample.map(|member| fitness[member] as f32))))
}

pub struct Rollout {
    network: Blueprint,
    space: Space,
    strategy: Box<dyn Strategy>,
    members: Members,
    episodes: Episodes,
    backend: Backend,
}

impl Rollout {
    pub fn new(agents: usize, setting: &Setting) -> Result<Self> {
        ensure!(setting.dtype == DType::F32, Invalid, "members are f32");
        let network = pendulum_network()?;
        let (space, backend) = (Space::of(&network)?, setting.backend());
        let strategy = Settings::new(Method::OpenEs).mirrored(false).population(agents).build(&space, 1)?;
        let members = Members::of(&*strategy, &space, &network, backend, &setting.hardware)?;
        Ok(Self { network, space, strategy, members, episodes: Episodes::new(1, Noise::new(2)), backend })
    }
}

impl Trial for Rollout {
    fn call(&mut self) -> Result<()> {
        self.members.play(&Pendulum, self.episodes).map(drop)
    }

    fn relative_error(&mut self) -> Result<f64> {
        let fitness = self.members.play(&Pendulum, self.episodes)?.fitness;
        fitness_error(&*self.strategy, (&self.space, &self.network), self.episodes, &fitness)
    }

    fn tolerance(&self) -> f64 {
        EPISODE_TOLERANCE
    }

    fn backend(&self) -> Backend {
        self.backend
    }

    fn load(&self) -> Load {
        let agents = self.members.count();
        Load::of(&self.network.program(), agents, agents * Pendulum.steps())
    }
}

/// The chances that agents give to the tokens of a text.
pub struct Reading {
    network: Blueprint,
    pool: MemberPool,
    agents: usize,
    ids: Vec<f32>,
    backend: Backend,
    /// The same batch on the shared weights, if these are perturbed.
    plain: Option<Box<Self>>,
}

fn perturbation(agent: usize) -> Perturbation {
    Perturbation::new(Noise::new(agent as u64), 0.002)
}

impl Reading {
    pub fn new(source: Option<&Path>, agents: usize, setting: &Setting) -> Result<Self> {
        ensure!(
            (1..=1 << 20).contains(&agents),
            Invalid,
            "the number of agents must be from 1 to 1048576, not {agents}"
        );
        let (network, backend) = (language::model(source, setting.dtype)?, setting.backend());
        let size = network.vocabulary().unwrap_or(0).min(network.outputs()) as u64;
        ensure!(size > 0, Invalid, "the model takes {}, not tokens", network.input());
        ensure!(
            network.context().is_none_or(|most| most >= TOKENS),
            Invalid,
            "the model cannot read {TOKENS} tokens"
        );
        let ids = Vec::from_iter((0..=TOKENS as u64).map(|step| (Noise::new(5).bits(step) % size) as f32));
        let reading = |source, genomes: Option<&[f32]>, plain| -> Result<Self> {
            let mut pool =
                MemberPool::new(setting.hardware.devices(), members::plan(&network, backend)?, source, 0)?;
            pool.reserve(agents)?;
            genomes.into_iter().try_for_each(|numbers| pool.write_perturbations(agents, numbers))?;
            Ok(Self { network: network.clone(), pool, agents, ids: ids.clone(), backend, plain })
        };
        let numbers = Vec::from_iter((0..agents).flat_map(|agent| perturbation(agent).to_numbers()));
        reading(Source::Perturbed, Some(&numbers), Some(Box::new(reading(Source::Shared, None, None)?)))
    }

    fn chances(&mut self) -> Result<Vec<f32>> {
        self.pool.run(self.agents, &Vec::from_iter(self.ids.windows(2).flatten().copied()))
    }
}

impl Trial for Reading {
    fn call(&mut self) -> Result<()> {
        self.chances().map(drop)
    }

    fn baseline(&mut self) -> Option<&mut dyn Trial> {
        self.plain.as_deref_mut().map(|plain| plain as _)
    }

    fn relative_error(&mut self) -> Result<f64> {
        let (last, checked) = (self.agents - 1, language::CHECKED_TOKENS);
        let logits = self.network.clone().perturbed(perturbation(last))?.reference(&self.ids[..checked]);
        let chance = |(row, &next): (&[f64], &f32)| {
            row.iter().map(|logit| (logit - row[next as usize]).exp()).sum::<f64>().recip()
        };
        let expected: Vec<_> =
            logits.chunks(self.network.outputs()).zip(&self.ids[1..]).map(chance).collect();
        Ok(relative_l2(&expected, &self.chances()?[last * TOKENS..][..checked]))
    }

    fn tolerance(&self) -> f64 {
        language::tolerance(&self.network, self.backend)
    }

    fn backend(&self) -> Backend {
        self.backend
    }

    fn load(&self) -> Load {
        Load::of(&self.network.program(), 1, self.agents * TOKENS)
    }
}
