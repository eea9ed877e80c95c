//! A living agent's place in its network, and the roll of births and deaths.

use bevy_ecs::{component::Mutable, lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_tensor::{Result, Source, ensure};
use serde::{Deserialize, Serialize};

use crate::runtime::Runtime;

/// An agent's place in its network. Every [`Brain`](crate::Brain) comes with one.
#[derive(Component, Debug)]
#[component(on_discard = lose_seat)]
pub struct Seat(pub(crate) Option<Taken>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Taken {
    pub engine: u32,
    pub source: Source,
    pub slot: u32,
    pub row: u32,
    /// The low bits of the agent's id.
    pub phase: u32,
}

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
pub struct ThinkEvery(pub u32);

impl Taken {
    /// The slots of the leading `seats` that are in this one's cohort.
    #[inline(always)]
    pub fn fellows(self, seats: &[Seat]) -> impl Iterator<Item = u32> {
        seats.iter().map_while(move |seat| {
            seat.0
                .filter(|seat| (seat.engine, seat.source) == (self.engine, self.source))
                .map(|seat| seat.slot)
        })
    }

    #[inline(always)]
    pub fn thinks(self, interval: Option<&ThinkEvery>, tick: u64) -> Result<bool> {
        let Some(&ThinkEvery(interval)) = interval else { return Ok(true) };
        ensure!(interval > 0, Invalid, "it has `ThinkEvery(0)`; the interval must be at least 1");
        Ok(tick.wrapping_add(self.phase.into()).is_multiple_of(interval.into()))
    }
}

/// The births and deaths that wait for their point in the tick, in the order of their commands.
#[derive(Resource, Default)]
pub(crate) struct Roll {
    pub births: Vec<Entity>,
    pub deaths: Vec<(Entity, Taken)>,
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

pub(crate) fn announce_birth(world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    with_resource(world, move |roll: &mut Roll| roll.births.push(entity));
}

pub(crate) fn announce_death(mut world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    if let Some(seat) = world.get_mut::<Seat>(entity).and_then(|mut seat| seat.0.take()) {
        with_resource(world, move |roll: &mut Roll| roll.deaths.push((entity, seat)));
    }
}

/// If the brain stays behind, the roll reports it.
fn lose_seat(mut world: DeferredWorld<'_>, context: HookContext) {
    if world.get::<Seat>(context.entity).is_some_and(|seat| seat.0.is_some()) {
        announce_death(world.reborrow(), context);
        announce_birth(world, context);
    }
}

/// Clears an agent's recurrent state and attention cache, as for a new episode. Its genome stays.
///
/// From a system: `commands.entity(agent).queue(reset_state)`.
pub fn reset_state(agent: EntityWorldMut<'_>) {
    if let Some(&Seat(Some(seat))) = agent.get()
        && let Some(runtime) = Runtime::of(agent.into_world_mut())
    {
        let cohort = runtime.cohort(seat);
        cohort.positions[seat.slot as usize] = 0;
        cohort.census.touch(seat.slot);
    }
}
