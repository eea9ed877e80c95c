//! Going back to an earlier tick, in the same world.
//!
//! A snapshot is bytes, and restoring one spawns everything anew. A frame stays in memory, shares what has not changed with
//! other frames, and is restored into the executors and entities that are there. This file takes a frame, and `restore.rs` goes
//! back to it.

mod restore;

use bevy_ecs::{
    change_detection::Tick, entity::EntityHashMap, entity_disabling::Disabled, prelude::*, world::WorldId,
};
use neurula_runtime::{Descent, ExecutorFrame, SiblingCounts};
use neurula_tensor::{Context, Perturbation, Result};

use crate::{
    components::{
        brain::Brain,
        lineage::Lineage,
        seat::{Egg, ThinkEvery, location_of},
    },
    forward::{
        held_outputs::HeldOutputs,
        restored_ports::{AgentPorts, ports_of},
    },
    lifecycle::{ancestry::Ancestry, settle},
    network::blueprint::Blueprint,
    resources::{
        executors::{Executors, NetworkState, is_alive},
        faults::place,
        lifecycle_queue::{AgentLocation, LifecycleQueue, TraitValues},
    },
    snapshot::{BrainRecord, unborn},
};

/// A world's agents at one tick, to roll back to: their genomes, state, lineages, traits, species, inputs and outputs, those
/// that wait to be born, and the networks' weights and clocks. `Agents` components are not in it.
///
/// Frames share the genomes that they have in common, so many take little more memory than one.
///
/// ```
/// # use {bevy_ecs::prelude::*, neurula_layers::*, neurula_systems::*};
/// # let (mut world, mut schedule) = (World::new(), Schedule::default());
/// # install(&mut world, &mut schedule, Hardware::default());
/// #[derive(Component, Clone)]
/// struct Energy(f32);
///
/// let network = Network::builder(2).layer(Gru::new(1)).build()?.spawn_in(&mut world);
/// let agent = world.spawn((Brain::random(network, 1), Energy(1.0))).id();
/// schedule.run(&mut world);
/// let frame = Frame::take(&mut world)?.keep::<Energy>(&world);
/// world.despawn(agent);
/// schedule.run(&mut world);
/// let revived = frame.restore(&mut world)?[&agent];
/// assert_eq!(world.get::<Energy>(revived).unwrap().0, 1.0);
/// # Ok::<(), neurula_tensor::Error>(())
/// ```
pub struct Frame {
    world: WorldId,
    /// Entities that were spawned after this had not been there.
    taken: Tick,
    tick: u64,
    networks: Vec<NetworkFrame>,
    /// The living, network by network, and then the unborn.
    agents: Vec<Entity>,
    unborn: Vec<(Entity, BrainRecord)>,
    /// Those that still had their slots.
    deaths: Vec<(Entity, AgentLocation)>,
    given_lineages: EntityHashMap<Descent>,
    given_traits: EntityHashMap<TraitValues>,
    held_outputs: EntityHashMap<(AgentLocation, Vec<f32>)>,
    /// For each of `agents`.
    ports: Vec<AgentPorts>,
    components: Vec<Column>,
}

neurula_tensor::debug_fields!(Frame: tick);

struct NetworkFrame {
    entity: Entity,
    index: u32,
    layers: Vec<Entity>,
    blueprint: Blueprint,
    executor: ExecutorFrame,
    /// With their locations, of which only the slots may change.
    living: Vec<(Entity, AgentLocation, Option<Perturbation>)>,
    tick: u64,
    siblings: SiblingCounts,
    ancestry: Ancestry,
    /// The contents of its resident buffers.
    #[cfg(feature = "gpu")]
    buffers: Vec<Vec<u8>>,
}

/// Gives the agents, in the order of the frame, one type of component as they had it.
type Column = Box<dyn Fn(&mut World, &[Entity], &mut EntityHashMap<Entity>) + Send + Sync>;

impl Frame {
    /// Call it between ticks. It changes nothing, and waits for the GPU. A halted network is an error, as for a snapshot.
    pub fn take(world: &mut World) -> Result<Self> {
        settle(world)?;
        let frame = Executors::scope(world, |world, executors| -> Result<_> {
            let take = |network: &mut NetworkState| {
                NetworkFrame::take(world, network).at(|| place(world, network.entity))
            };
            let networks: Vec<_> = executors.iter_mut().map(take).collect::<Result<_>>()?;
            let (unborn, queue) = (unborn(world, executors), world.resource::<LifecycleQueue>());
            let living = networks.iter().flat_map(|network| &network.living).map(|&(agent, ..)| agent);
            let agents = Vec::from_iter(living.chain(unborn.iter().map(|&(agent, _)| agent)));
            Ok(Self {
                world: world.id(),
                tick: executors.tick,
                deaths: queue.deaths().to_vec(),
                given_lineages: queue.given_lineages.clone(),
                given_traits: queue.given_traits.clone(),
                held_outputs: world.resource::<HeldOutputs>().0.clone(),
                ports: ports_of(world, &agents),
                components: Vec::new(),
                taken: world.increment_change_tick(),
                networks,
                agents,
                unborn,
            })
        })??;
        let frame =
            frame.keep_unless::<Lineage>(world, Lineage::eq).keep_unless::<ThinkEvery>(world, ThinkEvery::eq);
        Ok(frame.keep_unless::<Egg>(world, |_, _| true).keep_unless::<Disabled>(world, |_, _| true))
    }

    /// Also keeps the agents' components of your type `C`. Call it right after [`Frame::take`]. Restoring gives each agent the
    /// one that it had or none, with the entities in its `#[entities]` fields brought up to date.
    #[must_use]
    pub fn keep<C: Component + Clone>(self, world: &World) -> Self {
        self.keep_unless::<C>(world, |_, _| false)
    }

    /// The same, but it leaves a component alone that `is_same` as the one that was kept.
    fn keep_unless<C: Component + Clone>(mut self, world: &World, is_same: fn(&C, &C) -> bool) -> Self {
        let kept = Vec::from_iter(self.agents.iter().map(|&agent| world.get::<C>(agent).cloned()));
        self.components.push(Box::new(move |world, agents, successors| {
            for (&agent, kept) in agents.iter().zip(&kept) {
                let Ok(mut agent) = world.get_entity_mut(agent) else { continue };
                match (agent.get::<C>(), kept) {
                    (None, None) => {}
                    (Some(own), Some(kept)) if is_same(own, kept) => {}
                    (Some(_), None) => _ = agent.remove::<C>(),
                    (_, Some(kept)) => {
                        let mut component = kept.clone();
                        C::map_entities(&mut component, successors);
                        agent.insert(component);
                    }
                }
            }
        }));
        self
    }
}

impl NetworkFrame {
    fn take(world: &World, network: &mut NetworkState) -> Result<Self> {
        let seated = |(agent, _): (Entity, AgentLocation)| {
            Some((agent, location_of(world, agent)?, world.get::<Brain>(agent)?.perturbation()))
        };
        Ok(Self {
            executor: network.executor.frame()?,
            entity: network.entity,
            index: network.index,
            layers: network.seen.iter().flat_map(|(layers, _)| layers).copied().collect(),
            blueprint: network.planned()?.blueprint.clone(),
            living: network
                .occupants()
                .filter(|&occupant| is_alive(world, occupant))
                .filter_map(seated)
                .collect(),
            tick: network.tick,
            siblings: network.siblings.clone(),
            ancestry: Ancestry::of(world, network),
            #[cfg(feature = "gpu")]
            buffers: world
                .get::<crate::components::resident::Resident>(network.entity)
                .map_or(Ok(Vec::new()), |own| Ok::<_, neurula_tensor::Error>(own.dump()?.2))?,
        })
    }
}
