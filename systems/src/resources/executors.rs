//! An executor for each network of a world.
//!
//! Exclusive systems need the world and the executors at once, so the resource lends its contents out. Beside each
//! executor lies what only the ECS knows of its network: the layer entities, and when they were last looked at.

use std::{
    collections::HashSet,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, OnceLock},
};

use bevy_ecs::{change_detection::Tick, entity::EntityHashMap, prelude::*};
use neurula_runtime::{AgentPool, Descent, Devices, Executor, SiblingCounts};
use neurula_tensor::{Error, Noise, Program, Result, Source, StatePart, platform::cache::warm};

use super::{
    genome_reads::GenomeReads,
    lifecycle_queue::{AgentLocation, LifecycleQueue},
    tapped::Tapped,
};
use crate::{
    components::{
        placement::Placement,
        seat::{Seat, location_of},
        traits::TraitTable,
    },
    dna::genome::Layout,
    network::{Network, blueprint::Blueprint},
};

/// What a network's plan was made from.
pub struct Planned {
    pub blueprint: Blueprint,
    /// Of each layer.
    pub placements: Vec<Placement>,
    state_parts: OnceLock<Vec<StatePart>>,
}

impl Planned {
    pub fn new(blueprint: Blueprint, placements: Vec<Placement>) -> Self {
        Self { blueprint, placements, state_parts: OnceLock::new() }
    }

    pub fn state_parts(&self) -> &[StatePart] {
        self.state_parts.get_or_init(|| self.blueprint.lowered.program().state_parts())
    }
}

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
    /// How many ticks have had their births. With the agents' ids, it is the position of every random stream. A network
    /// that was restored into a running world has its own count.
    pub tick: u64,
    /// By id: the entity that was last born as a founder with it, for as long as that has its slot.
    pub founders: foldhash::HashMap<u64, Entity>,
    /// Whether it has layers on a GPU that the user has not asked for.
    pub is_on_gpu_unasked: bool,
    /// What a lost GPU took, until a tick has reported it, and whether the user had asked for that GPU.
    pub loss: Option<(Error, bool)>,
    /// The layer entities, and the time, of the last attempt to plan.
    pub seen: Option<(Vec<Entity>, Tick)>,
    pub siblings: SiblingCounts,
    pub planned: Option<Planned>,
    pub tapped: Option<Box<Tapped>>,
    pub genome_reads: GenomeReads,
    pub traits: Option<TraitTable>,
    /// The id of its next species, which outlasts a `Speciation`.
    pub species_founded: u32,
    /// Whether it has traits, species or a family tree.
    pub has_ancestry: bool,
    /// The rows of the dead that these have not heard of.
    pub freed_rows: Vec<u32>,
    /// Whether the resident buffers fit this tick's agents.
    #[cfg(feature = "gpu")]
    pub has_buffers: bool,
}

impl NetworkState {
    pub fn planned(&self) -> Result<&Planned> {
        let missing = || {
            self.executor
                .halted()
                .cloned()
                .unwrap_or_else(|| Error::Missing("the network has not been planned".into()))
        };
        self.planned.as_ref().ok_or_else(missing)
    }

    /// Any of its programs, and what each of its states is.
    pub fn states(&self) -> Result<(&Program, &[StatePart])> {
        let parts = self.planned()?.state_parts();
        self.executor.halted().cloned().map_or(Ok(()), Err)?;
        Ok((self.executor.plan().expect("it has been planned").whole(), parts))
    }

    /// The agent in a slot that is taken, and its location.
    pub fn occupant(&self, source: Source, slot: u32) -> (Entity, AgentLocation) {
        let occupant = self.executor.pool(source).occupant(slot);
        let phase = (occupant.descent.id >> 32) as u32 ^ occupant.descent.id as u32;
        let location = AgentLocation { network: self.index, source, slot, row: occupant.row, phase };
        (Entity::from_bits(occupant.owner), location)
    }

    /// Notes the id of an agent that has just got it.
    pub fn register(&mut self, agent: Entity, descent: Descent) {
        if descent.parents().is_empty() {
            self.founders.insert(descent.id, agent);
        }
    }

    /// Whether a living founder has this `id`.
    pub fn has_founder(&self, world: &World, id: u64) -> bool {
        let location = self.founders.get(&id).and_then(|&agent| location_of(world, agent));
        location.is_some_and(|at| {
            at.network == self.index && self.executor.pool(at.source).occupant(at.slot).descent.id == id
        })
    }

    /// Frees the slot of an agent that is no longer seated there.
    pub fn remove(&mut self, world: &World, location: AgentLocation) {
        let descent = self.executor.pool(location.source).occupant(location.slot).descent;
        if descent.parents().is_empty() && !self.has_founder(world, descent.id) {
            self.founders.remove(&descent.id);
        }
        self.freed_rows.extend(self.has_ancestry.then_some(location.row));
        self.executor.remove_agent(location.source, location.slot);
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

/// Holds the executors, except while they are lent out. Taking a box costs less than taking a resource.
#[derive(Resource)]
pub struct ExecutorsResource(pub Option<Box<Executors>>);

/// How many agents the networks of `world` have, and how many have been born there.
pub fn agents_and_births(world: &World) -> (usize, u64) {
    let executors = world.get_resource::<ExecutorsResource>().and_then(|resource| resource.0.as_ref());
    executors.map_or((0, 0), |all| {
        (all.networks.iter().flatten().map(|network| network.executor.agents()).sum(), all.births)
    })
}

pub struct Executors {
    pub devices: Devices,
    /// How many ticks have had their births. A new network counts on from it.
    pub tick: u64,
    pub births: u64,
    pub networks: Vec<Option<NetworkState>>,
    pub by_entity: EntityHashMap<u32>,
    free_indices: Vec<u32>,
}

impl Executors {
    /// A world that has executors keeps them.
    pub fn install(world: &mut World, devices: &Devices) {
        let (tick, networks, by_entity, free_indices) = Default::default();
        let executors = Self { devices: devices.clone(), tick, births: 0, networks, by_entity, free_indices };
        world.get_resource_or_insert_with(|| ExecutorsResource(Some(Box::new(executors))));
    }

    pub fn of(world: &mut World) -> Option<&mut Self> {
        world.get_resource_mut::<ExecutorsResource>()?.into_inner().0.as_deref_mut()
    }

    /// Lends out the executors beside their world. `work` must not trigger observers, which might need them.
    pub fn scope<T>(world: &mut World, work: impl FnOnce(&mut World, &mut Self) -> T) -> Result<T> {
        let missing = || {
            let cause = "neurula is not in this world, or the world was cleared; add `NeuralPlugin` or call `install`";
            Error::Missing(cause.into())
        };
        let mut executors = world
            .get_resource_mut::<ExecutorsResource>()
            .and_then(|mut resource| resource.0.take())
            .ok_or_else(missing)?;
        // The host may outlive a panic, and every genome is in here.
        let result = catch_unwind(AssertUnwindSafe(|| work(world, &mut executors)));
        world.resource_mut::<ExecutorsResource>().0 = Some(executors);
        Ok(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Does `work`, and tells the profiler its time if that is on.
    #[inline]
    pub fn time(&mut self, operation: &'static str, work: impl FnOnce(&mut Self)) {
        match self.devices.recorder.if_on().cloned() {
            Some(recorder) => recorder.time(operation, || work(self)),
            None => work(self),
        }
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

    /// Has the entries of the agents at these `locations` come from memory side by side.
    pub fn warm(&self, locations: impl Iterator<Item = AgentLocation>) {
        let entry = |at: AgentLocation| {
            Some(self.networks[at.network as usize].as_ref()?.executor.pool(at.source).entry(at.slot))
        };
        warm(locations.filter_map(entry));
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
                tick: self.tick,
                founders: Default::default(),
                is_on_gpu_unasked: false,
                loss: None,
                seen: None,
                siblings: SiblingCounts::default(),
                planned: None,
                tapped: None,
                genome_reads: GenomeReads::default(),
                traits: None,
                species_founded: 0,
                has_ancestry: false,
                freed_rows: Vec::new(),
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
        for entity in std::mem::take(&mut world.resource_mut::<LifecycleQueue>().networks) {
            if world.get::<Network>(entity).is_some() {
                self.of_entity(entity);
            }
        }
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
