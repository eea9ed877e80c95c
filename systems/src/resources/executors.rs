//! An executor for each network of a world.
//!
//! Exclusive systems need the world and the executors at once, so the resource lends its contents out. Beside each
//! executor lies what only the ECS knows of its network: the layer entities, and when they were last looked at.

use std::{collections::HashSet, sync::Arc};

use bevy_ecs::{
    change_detection::Tick, entity::EntityHashMap, entity_disabling::Disabled, prelude::*, query::Allow,
};
use neurula_runtime::{AgentPool, Devices, Executor, SiblingCounts};
use neurula_tensor::{Error, Noise, Result, Source};

use super::lifecycle_queue::{AgentLocation, LifecycleQueue};
use crate::{
    components::seat::{Seat, location_of},
    dna::genome::Layout,
    network::Network,
};

/// One network.
pub struct NetworkState {
    pub entity: Entity,
    /// Its place among the executors, by which an [`AgentLocation`] names it.
    pub index: u32,
    pub executor: Executor,
    /// That of the executor's plan.
    pub layout: Arc<Layout>,
    /// Follows from the layout and the network's seed, and goes into the ids of children.
    pub species: Noise,
    /// What a lost GPU took, until a tick has reported it.
    pub loss: Option<Error>,
    /// The layer entities, and the time, of the last attempt to plan.
    pub seen: Option<(Vec<Entity>, Tick)>,
    pub siblings: SiblingCounts,
    /// Whether the resident buffers fit this tick's agents.
    #[cfg(feature = "gpu")]
    pub has_buffers: bool,
}

impl NetworkState {
    /// The agent in a slot that is taken, and its location.
    pub fn occupant(&self, source: Source, slot: u32) -> (Entity, AgentLocation) {
        let occupant = self.executor.pool(source).occupant(slot);
        let location = AgentLocation {
            network: self.index,
            source,
            slot,
            row: occupant.row,
            phase: occupant.descent.id as u32,
        };
        (Entity::from_bits(occupant.owner), location)
    }

    /// All of them, the dead that still have their slots included.
    pub fn occupants(&self) -> impl Iterator<Item = (Entity, AgentLocation)> {
        let of_source = move |source| {
            self.executor.pool(source).taken().into_iter().map(move |slot| self.occupant(source, slot))
        };
        Source::ALL.into_iter().flat_map(of_source)
    }
}

/// Whether `agent` still has the brain that was born at `location`.
pub fn is_alive(world: &World, (agent, location): (Entity, AgentLocation)) -> bool {
    location_of(world, agent).is_some_and(|now| (now.network, now.row) == (location.network, location.row))
}

type AnyNetwork = (With<Network>, Allow<Disabled>);

/// Holds the executors, except while they are lent out. Taking a box costs less than taking a resource.
#[derive(Resource)]
struct ExecutorsResource(Option<Box<Executors>>);

pub struct Executors {
    pub devices: Devices,
    /// How many ticks have had their births. With the agents' ids, it is the position of every random stream.
    pub tick: u64,
    pub networks: Vec<Option<NetworkState>>,
    pub by_entity: EntityHashMap<u32>,
    free_indices: Vec<u32>,
    query: Option<QueryState<Entity, AnyNetwork>>,
}

impl Executors {
    /// A world that has executors keeps them.
    pub fn install(world: &mut World, devices: &Devices) {
        let (tick, networks, by_entity, free_indices, query) = Default::default();
        let executors = Self { devices: devices.clone(), tick, networks, by_entity, free_indices, query };
        world.get_resource_or_insert_with(|| ExecutorsResource(Some(Box::new(executors))));
    }

    pub fn of(world: &mut World) -> Option<&mut Self> {
        world.get_resource_mut::<ExecutorsResource>()?.into_inner().0.as_deref_mut()
    }

    /// Lends out the executors beside their world. `work` must not trigger observers, which might need them.
    pub fn scope<T>(world: &mut World, work: impl FnOnce(&mut World, &mut Self) -> T) -> Result<T> {
        let missing =
            || Error::Missing("neurula is not in this world; add `NeuralPlugin` or call `install`".into());
        let mut executors = world
            .get_resource_mut::<ExecutorsResource>()
            .and_then(|mut resource| resource.0.take())
            .ok_or_else(missing)?;
        let result = work(world, &mut executors);
        world.resource_mut::<ExecutorsResource>().0 = Some(executors);
        Ok(result)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut NetworkState> {
        self.networks.iter_mut().flatten()
    }

    /// The network of a location. Locations are cleared before their network goes.
    #[inline(always)]
    pub fn network(&mut self, index: u32) -> &mut NetworkState {
        self.networks[index as usize].as_mut().expect("a location does not outlive its network")
    }

    #[inline(always)]
    pub fn pool(&mut self, location: AgentLocation) -> &mut AgentPool {
        self.network(location.network).executor.pool_mut(location.source)
    }

    /// The state of a network entity, which it gets now if it is new.
    pub fn of_entity(&mut self, entity: Entity) -> &mut NetworkState {
        let index = *self.by_entity.entry(entity).or_insert_with(|| {
            let index = self.free_indices.pop().unwrap_or(self.networks.len() as u32);
            self.networks.resize_with(self.networks.len().max(index as usize + 1), || None);
            self.networks[index as usize] = Some(NetworkState {
                entity,
                index,
                executor: Executor::new(&self.devices),
                layout: Arc::new(Layout::empty()),
                species: Noise::new(0),
                loss: None,
                seen: None,
                siblings: SiblingCounts::default(),
                #[cfg(feature = "gpu")]
                has_buffers: false,
            });
            index
        });
        self.network(index)
    }

    /// Drops the executors of despawned networks, and gives each new network one.
    pub fn follow_networks(&mut self, world: &mut World) {
        let known_free = self.free_indices.len();
        for place in &mut self.networks {
            let Some(network) = place.take_if(|network| world.get::<Network>(network.entity).is_none())
            else {
                continue;
            };
            self.by_entity.remove(&network.entity);
            self.free_indices.push(network.index);
            for occupant in network.occupants() {
                unseat(world, occupant);
            }
        }
        if self.free_indices.len() > known_free {
            let gone: HashSet<_> = self.free_indices[known_free..].iter().collect();
            world.resource_mut::<LifecycleQueue>().forget(|location| gone.contains(&location.network));
        }
        let mut query = self.query.take().unwrap_or_else(|| world.query_filtered());
        for entity in query.iter(world) {
            self.of_entity(entity);
        }
        self.query = Some(query);
    }
}

/// Has an agent whose slot is gone wait to be born again, which reports why it cannot be. Returns whether it was alive.
pub fn unseat(world: &mut World, occupant @ (agent, _): (Entity, AgentLocation)) -> bool {
    let is_alive = is_alive(world, occupant);
    if let Some(mut seat) = world.get_mut::<Seat>(agent).filter(|_| is_alive) {
        seat.0 = None;
        world.resource_mut::<LifecycleQueue>().births.push(agent);
    }
    is_alive
}
