//! Populations in which every agent has a genome of its own.
//!
//! No weights are shared, so a tick reads the whole genome of every agent that thinks. A swarm can also replace agents
//! by mutated children in each tick, start with some dead, or think only on some ticks, which measures the cost of
//! births and of gaps in a pool. `world.rs` runs the ticks.

use bevy_ecs::prelude::{Entity, World};
use neurula_systems::BlueprintInternals;
use neurula_tensor::{ensure, platform::memory};
use rand::RngExt;

use super::{Setting, Workload};
use crate::{
    Activation::Tanh,
    Backend, Blueprint, Brain, Input, Network, Noise, Output, Result, ThinkEvery,
    layers::{Attention, Block, Gru, Linear, Mamba, Plastic, Topology},
    wiring::{Link, Node, NodeActivation, Wiring},
};

/// About what an agent takes besides its genome: its components, and its entries in the runtime's lists.
const AGENT_BYTES: usize = 700;

/// The least and the most nodes and links of [`Shape::Topology`], and its nodes' activations.
const NODES: [usize; 2] = [4, 44];
const LINKS: [usize; 2] = [16, 200];
const ACTIVATIONS: [NodeActivation; 3] =
    [NodeActivation::Tanh, NodeActivation::Sigmoid, NodeActivation::Clamped];

/// The network of a swarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Shape {
    /// 16-32-32-4, with tanh
    Standard,
    /// 37-50-7, with tanh
    Odd,
    /// 3-8-4, with tanh
    Tiny,
    /// A GRU of 32 between 16 inputs and 4 outputs
    Gru,
    /// Two heads of attention over 8 steps of 16 inputs, and 4 outputs
    Attention,
    /// One Mamba layer of width 32
    #[cfg_attr(feature = "cli", value(skip))]
    Mamba,
    /// A recurrent graph of its own for each agent
    #[cfg_attr(feature = "cli", value(skip))]
    Topology,
    /// 16-32-4, with tanh, no biases and a Hebbian rule for each weight
    #[cfg_attr(feature = "cli", value(skip))]
    Plastic,
}

/// A population, and how it lives.
#[derive(Clone, Copy, Debug)]
pub struct Swarm {
    pub shape: Shape,
    pub agents: usize,
    /// The share that mutated children replace in each tick.
    pub churn: f64,
    /// The share, chosen at random, that dies before the first timed tick.
    pub dead: f64,
    pub think_every: u32,
}

/// Spawns an agent with the input and output components of its shape.
pub type Spawn = fn(&mut World, Brain, &[f32]) -> Entity;

fn hidden(width: usize) -> Block {
    Linear::new(width).activation(Tanh).into()
}

fn last(width: usize) -> Block {
    Linear::new(width).into()
}

fn standard_layers() -> [Block; 3] {
    [hidden(32), hidden(32), last(4)]
}

/// That of [`Shape::Standard`].
pub fn standard_network() -> Result<Blueprint> {
    standard_layers().into_iter().fold(Network::builder(16), |network, layer| network.layer(layer)).build()
}

/// Its links join different pairs of ends, so the few graphs with under nine nodes may have fewer than were drawn.
fn random_wiring([inputs, outputs]: [usize; 2], noise: Noise) -> Result<Wiring> {
    let mut rng = noise.rng();
    let [nodes, links] = [NODES, LINKS].map(|[least, most]| rng.random_range(least..=most));
    let pairs =
        rand::seq::index::sample(&mut rng, (inputs + nodes) * nodes, links.min((inputs + nodes) * nodes));
    let link = |pair: usize| {
        Link::new((pair / nodes) as i32 - inputs as i32, (pair % nodes) as i32, rng.random_range(-1.0..1.0))
    };
    let links = pairs.into_iter().map(link).collect();
    let node =
        |id| Node::new(id, ACTIVATIONS[rng.random_range(0..ACTIVATIONS.len())], rng.random_range(-0.2..0.2));
    Wiring::recurrent(inputs, outputs, (0..nodes as i32).map(node).collect(), links)
}

impl Swarm {
    /// A population that never changes and thinks on every tick.
    pub fn steady(shape: Shape, agents: usize) -> Self {
        Self { shape, agents, churn: 0.0, dead: 0.0, think_every: 1 }
    }

    pub(super) fn workload(self, setting: Setting) -> Result<Workload> {
        let Self { agents, churn, dead, .. } = self;
        ensure!(
            (1..=1 << 26).contains(&agents),
            Invalid,
            "the number of agents must be from 1 to 2^26, not {agents}"
        );
        ensure!((0.0..=1.0).contains(&churn), Invalid, "the churn must be from 0 to 1, not {churn}");
        ensure!(
            (0.0..1.0).contains(&dead),
            Invalid,
            "the share that dies must be from 0 to under 1, not {dead}"
        );
        match self.shape {
            Shape::Standard => self.populate::<16, 4>(standard_layers(), setting),
            Shape::Odd => self.populate::<37, 7>([hidden(50), last(7)], setting),
            Shape::Tiny => self.populate::<3, 4>([hidden(8), last(4)], setting),
            Shape::Gru => self.populate::<16, 4>([Gru::new(32).into(), last(4)], setting),
            Shape::Attention => {
                self.populate::<16, 4>([Attention::new(2).window(8).into(), last(4)], setting)
            }
            Shape::Mamba => self.populate::<32, 32>([Mamba::new().state(8).into()], setting),
            Shape::Topology => {
                let layer = Topology::new(4).recurrent(true).max_nodes(NODES[1]).max_links(LINKS[1]);
                self.populate::<16, 4>([layer.activations(ACTIVATIONS).into()], setting)
            }
            Shape::Plastic => {
                self.populate::<16, 4>([32, 4].map(|width| Plastic::new(width).bias(false).into()), setting)
            }
        }
    }

    fn populate<const IN: usize, const OUT: usize>(
        self,
        layers: impl IntoIterator<Item = Block>,
        setting: Setting,
    ) -> Result<Workload> {
        let network: Blueprint =
            layers.into_iter().fold(Network::builder(IN), |network, layer| network.layer(layer)).build()?;
        let spawn: Spawn = match setting.resident {
            true => |world, brain, _| world.spawn(brain).id(),
            false => |world, brain, input| {
                let input = Input::<IN>(input.try_into().expect("the network takes IN features"));
                world.spawn((brain, input, Output([0.0; OUT]))).id()
            },
        };
        let network = network.convert(setting.dtype)?;
        let genome =
            if setting.config.backend == Backend::Gpu { 0 } else { network.program().weight_bytes() };
        memory::require(self.agents * (AGENT_BYTES + genome), format_args!("{} agents", self.agents))?;
        let (mut genome, is_wired) = (network.genome(), self.shape == Shape::Topology);
        let mut workload = Workload::empty(network, 1, setting);
        workload.output = |world, agent| Some(&world.get::<Output<OUT>>(agent)?.0);
        for index in 0..self.agents {
            if is_wired {
                genome.set_wiring("0", &random_wiring([IN, OUT], Noise::new(5).fork(index as u64))?)?;
            }
            let brain = |network| {
                if is_wired {
                    Brain::from_genome(network, genome.clone())
                } else {
                    Brain::random(network, index as u64)
                }
            };
            let agent = self.add(&mut workload, spawn, index, brain);
            workload.agents.push(agent);
            // Until its birth an agent holds its genome as a whole table.
            if is_wired && index % 16_384 == 16_383 {
                workload.tick()?;
            }
        }
        if self.dead > 0.0 {
            workload.tick()?;
            let mut survivors = Vec::new();
            for (index, agent) in (0..).zip(std::mem::take(&mut workload.agents)) {
                if index > 0 && f64::from(Noise::new(3).uniform(index)) < self.dead {
                    workload.world.despawn(agent);
                } else {
                    survivors.push(agent);
                }
            }
            // Validation knows an agent's input by its place in the list.
            for (index, &agent) in survivors.iter().enumerate() {
                let input = workload.input(index);
                workload
                    .world
                    .get_mut::<Input<IN>>(agent)
                    .iter_mut()
                    .for_each(|own| own.0.copy_from_slice(&input));
            }
            workload.agents = survivors;
        }
        workload.swarm = Some((self, spawn));
        workload.started()
    }

    fn add(
        self,
        workload: &mut Workload,
        spawn: Spawn,
        index: usize,
        brain: impl FnOnce(Entity) -> Brain,
    ) -> Entity {
        let input = if workload.setting.resident { Vec::new() } else { workload.input(index) };
        let agent = spawn(&mut workload.world, brain(workload.network), &input);
        if self.think_every != 1 {
            workload.world.entity_mut(agent).insert(ThinkEvery(self.think_every));
        }
        agent
    }

    /// Replaces some agents by mutated children of others, all chosen at random.
    pub(super) fn turn_over(self, workload: &mut Workload, spawn: Spawn) {
        let (noise, size) = (Noise::new(4).fork(workload.calls), workload.agents.len());
        let count = (self.churn * size as f64).round() as usize;
        let draw = |index: usize, below: usize| (noise.bits(index as u64) % below as u64) as usize;
        let mothers: Vec<_> = (0..count).map(|birth| workload.agents[draw(2 * birth, size)]).collect();
        // One from each of `count` equal parts of the list, so that none is picked twice.
        let place = |birth: usize| {
            let (first, end) = (birth * size / count, (birth + 1) * size / count);
            first + draw(2 * birth + 1, end - first)
        };
        let places = Vec::from_iter((0..count).map(place));
        let dead = Vec::from_iter(places.iter().map(|&index| workload.agents[index]));
        for (mother, index) in mothers.into_iter().zip(places) {
            workload.agents[index] =
                self.add(workload, spawn, index, |_| Brain::child_of(mother).mutated(0.05));
        }
        dead.into_iter().for_each(|agent| _ = workload.world.despawn(agent));
    }
}
