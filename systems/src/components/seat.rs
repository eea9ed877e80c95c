//! A living agent's link to its executor, and how often it thinks.
//!
//! The seat is the component that holds an agent's location: its network, its slot in a pool and its row. It is empty
//! from the moment a brain is inserted until the birth. Its hooks queue births and deaths.

use bevy_ecs::{
    archetype::Archetype, entity_disabling::DefaultQueryFilters, lifecycle::HookContext, prelude::*,
    world::DeferredWorld,
};
#[cfg(feature = "reflect")]
use bevy_reflect::std_traits::ReflectDefault;
use neurula_tensor::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::resources::lifecycle_queue::{AgentLocation, LifecycleQueue, with_resource};

/// An agent's place in its network. Every [`Brain`](crate::Brain) comes with one.
#[derive(Component, Debug)]
#[component(on_discard = lose_seat, clone_behavior = Ignore)]
#[cfg_attr(
    feature = "reflect",
    derive(bevy_reflect::Reflect),
    reflect(Component, Debug, from_reflect = false)
)]
pub struct Seat(#[cfg_attr(feature = "reflect", reflect(ignore))] pub(crate) Option<AgentLocation>);

impl Seat {
    /// The agent's row in its network's resident buffers, from its birth on. The row stays the same while
    /// the agent lives, and is then reused.
    pub fn row(&self) -> Option<usize> {
        self.0.map(|seat| seat.row as usize)
    }
}

/// On an agent: it thinks on every n-th tick only, and keeps its state and its output in between.
///
/// Agents take turns by their ids, so a population's work spreads evenly over the ticks.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, PartialEq))]
pub struct ThinkEvery(pub u32);

/// On an agent: it is born as any other, with its genome and its lineage, but does not think until this is removed. By then its
/// parents may be long dead.
#[derive(Component, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, Default))]
pub struct Egg;

impl AgentLocation {
    /// The slots of the leading `seats` that are in this one's pool.
    #[inline(always)]
    pub fn neighbours(self, seats: &[Seat]) -> impl Iterator<Item = u32> {
        seats.iter().map_while(move |seat| {
            seat.0
                .filter(|seat| (seat.network, seat.source) == (self.network, self.source))
                .map(|seat| seat.slot)
        })
    }

    #[inline(always)]
    pub fn thinks(self, interval: Option<&ThinkEvery>, tick: u64) -> Result<bool> {
        let Some(&ThinkEvery(interval)) = interval else { return Ok(true) };
        ensure!(interval > 0, Invalid, "it has `ThinkEvery(0)`; the interval must be at least 1");
        // Each `interval` phases in a row take all the turns. They start at a turn that moves on by the golden ratio, so
        // that ids in even steps, such as hundreds, spread too.
        let start =
            (u64::from((self.phase / interval).wrapping_mul(0x9e37_79b9)) * u64::from(interval)) >> 32;
        Ok(tick.wrapping_add(u64::from(self.phase) + start).is_multiple_of(interval.into()))
    }
}

pub fn location_of(world: &World, agent: Entity) -> Option<AgentLocation> {
    world.get::<Seat>(agent)?.0
}

/// The agents that Bevy's `Disabled`, or a disabling component of the host's, hides from queries.
pub fn disabled_agents(world: &World) -> impl Iterator<Item = (Entity, AgentLocation)> {
    let known = world.component_id::<Seat>().zip(world.get_resource::<DefaultQueryFilters>());
    let tables = known.into_iter().flat_map(|(seat, filters)| {
        let of_agents = world.archetypes().iter().filter(move |archetype| archetype.contains(seat));
        of_agents.filter(|archetype| filters.disabling_ids().any(|id| archetype.contains(id)))
    });
    tables
        .flat_map(Archetype::entities)
        .filter_map(|agent| Some((agent.id(), location_of(world, agent.id())?)))
}

pub fn queue_birth(world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    with_resource(world, move |queue: &mut LifecycleQueue| queue.births.push(entity));
}

/// A brain that goes before its birth no longer needs its parents.
pub fn queue_death(mut world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    let location = world.get_mut::<Seat>(entity).and_then(|mut seat| seat.0.take());
    with_resource(world, move |queue: &mut LifecycleQueue| match location {
        Some(location) => queue.add_death(entity, location),
        None => drop(queue.deferred.remove(&entity)),
    });
}

/// If the brain stays behind, its next birth is a fault.
fn lose_seat(mut world: DeferredWorld<'_>, context: HookContext) {
    if world.get::<Seat>(context.entity).is_some_and(|seat| seat.0.is_some()) {
        queue_death(world.reborrow(), context);
        queue_birth(world, context);
    }
}
