//! The births and deaths that wait for their point in the tick.
//!
//! Hooks add to the queue as brains come and go, in the order of their commands, and the `lifecycle` system empties it. A
//! dead agent keeps its slot until then, so it can still be a parent.

use std::collections::HashMap;

use bevy_ecs::{
    component::Mutable, entity::EntityHashMap, lifecycle::HookContext, prelude::*, world::DeferredWorld,
};
use neurula_runtime::Descent;
use neurula_tensor::{Error, Source};

/// Where an agent's genome and state are.
#[derive(Clone, Copy, Debug)]
pub struct AgentLocation {
    /// Its network's index among the executors.
    pub network: u32,
    pub source: Source,
    pub slot: u32,
    pub row: u32,
    /// What agents take turns by. It follows from the id.
    pub phase: u32,
}

/// A child's mother and father, as far as they have been born.
pub type Parents = [Option<AgentLocation>; 2];

/// Traits by name.
pub type TraitValues = Vec<(String, f32)>;

/// The agents that cannot be born and the networks that have no room for them, with the causes.
pub type Refusals = Vec<(Entity, Error)>;

#[derive(Resource, Default)]
pub struct LifecycleQueue {
    /// Those that may have no executor yet.
    pub networks: Vec<Entity>,
    /// The lineages that the user has inserted, and that no executor has heard of.
    pub given_lineages: EntityHashMap<Descent>,
    /// The same for traits.
    pub given_traits: EntityHashMap<TraitValues>,
    /// The networks that have gained or lost their genes, their speciation or their family tree.
    pub ancestries: Vec<Entity>,
    /// The agents whose lineages or traits neurula itself is inserting, the next last.
    pub announced: Vec<Entity>,
    pub births: Vec<Entity>,
    deaths: Vec<(Entity, AgentLocation)>,
    /// For each entity among the first `indexed` deaths, the location that it had at the last births.
    dead: EntityHashMap<AgentLocation>,
    indexed: usize,
    /// The children that will be born on a later tick, as when there is memory again. Their parents keep their slots.
    pub deferred: EntityHashMap<Parents>,
}

impl LifecycleQueue {
    /// Whether the births have nothing to do.
    pub fn is_idle(&self) -> bool {
        self.births.is_empty()
            && self.given_lineages.is_empty()
            && self.given_traits.is_empty()
            && self.ancestries.is_empty()
    }

    /// Gives the dead and the parents their new slots, which `moved` has by network and row.
    pub fn follow(&mut self, moved: &HashMap<(u32, u32), AgentLocation>) {
        let follow = |location: &mut AgentLocation| {
            *location = *moved.get(&(location.network, location.row)).unwrap_or(location)
        };
        self.deaths_mut().iter_mut().for_each(|(_, dead)| follow(dead));
        self.deferred.values_mut().flatten().flatten().for_each(follow);
    }

    pub fn deaths(&self) -> &[(Entity, AgentLocation)] {
        &self.deaths
    }

    pub fn add_death(&mut self, agent: Entity, location: AgentLocation) {
        self.deaths.push((agent, location));
    }

    /// The deaths, for any other change.
    pub fn deaths_mut(&mut self) -> &mut Vec<(Entity, AgentLocation)> {
        self.dead.clear();
        self.indexed = 0;
        &mut self.deaths
    }

    /// Brings [`LifecycleQueue::parents`] up to date with the deaths.
    pub fn index_dead(&mut self) {
        self.dead.reserve(self.deaths.len() - self.indexed);
        // The dead that only a deferred child still knows of have no name.
        for &(agent, location) in
            self.deaths[self.indexed..].iter().filter(|(agent, _)| *agent != Entity::PLACEHOLDER)
        {
            self.dead.entry(agent).or_insert(location);
        }
        self.indexed = self.deaths.len();
    }

    /// Where the brain that `agent` had at the last births still is, if that has gone since.
    pub fn former(&self, agent: Entity) -> Option<AgentLocation> {
        self.dead.get(&agent).copied()
    }

    /// Those of a child with these `parents` that it has noted or that have died. The living are not here.
    pub fn parents(&self, child: Entity, parents: [Entity; 2]) -> Parents {
        let noted = self.deferred.get(&child).copied().unwrap_or_default();
        [0, 1].map(|which| noted[which].or_else(|| self.dead.get(&parents[which]).copied()))
    }

    /// Forgets the dead and the parents whose slots have gone.
    pub fn forget(&mut self, is_gone: impl Fn(&AgentLocation) -> bool) {
        self.deaths_mut().retain(|(_, location)| !is_gone(location));
        self.deferred.retain(|_, parents| !parents.iter().flatten().any(&is_gone));
    }
}

/// The hook of the components that [`LifecycleQueue::ancestries`] is about.
pub fn queue_ancestry(world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    with_resource(world, move |queue: &mut LifecycleQueue| queue.ancestries.push(entity));
}

/// Changes a resource from a hook, even one that runs before neurula is installed.
pub(crate) fn with_resource<R: Resource<Mutability = Mutable> + Default>(
    mut world: DeferredWorld<'_>,
    change: impl FnOnce(&mut R) + Send + 'static,
) {
    match world.get_resource_mut::<R>() {
        Some(mut resource) => change(&mut resource),
        None => world.commands().queue(|world: &mut World| change(&mut world.get_resource_or_init())),
    }
}
