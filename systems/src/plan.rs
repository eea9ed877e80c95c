//! The plan system: a replan for each network whose layers or placements have changed.
//!
//! It reads the layer entities back into a blueprint, makes a plan of that, and has the executor move its agents there. If
//! that fails the network halts, and is reported on every tick. It is exclusive because it edits layers of any type.

use std::{
    collections::{BTreeSet, HashMap},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bevy_ecs::{change_detection::Tick, prelude::*};
use neurula_layers::Kind;
use neurula_runtime::Plan;
use neurula_tensor::{Error, Result};

use crate::{
    components::placement::Placement,
    network::{Network, blueprint::Blueprint, tree},
    resources::{
        executors::{Executors, NetworkState, Planned},
        faults::Faults,
        lifecycle_queue::LifecycleQueue,
    },
};

pub fn plan(world: &mut World) -> bevy_ecs::error::Result {
    Ok(Executors::scope(world, |world, executors| {
        replan_changed(world, executors.iter_mut());
        for network in executors.iter_mut() {
            for error in network
                .loss
                .take()
                .map(|(error, _)| error)
                .into_iter()
                .chain(network.executor.halted().cloned())
            {
                Faults::report(world, network.entity, error);
            }
        }
    })?)
}

/// The same for some `networks`, with no reports.
pub fn replan_changed<'a>(world: &mut World, networks: impl IntoIterator<Item = &'a mut NetworkState>) {
    let mut dying = Dying::default();
    for network in networks {
        // The host gets its copy before the genomes leave it, and keeps it until they are back.
        let is_needed = network.is_on_gpu_unasked;
        let mut kept = if is_needed { network.executor.keep_host_copy(true) } else { Ok(()) };
        if kept.is_ok() {
            replan_if_changed(world, network, &mut dying);
            kept = network.executor.keep_host_copy(is_needed);
        }
        kept.unwrap_or_else(|error| network.executor.halt(error));
    }
    if !dying.freed.is_empty() {
        world.resource_mut::<LifecycleQueue>().forget(|location| dying.freed.contains(&location.network));
    }
}

/// The agents that have died and still have their slots.
#[derive(Default)]
struct Dying {
    /// How many each network has. They are counted only if someone asks.
    counts: Option<HashMap<u32, usize>>,
    /// The networks whose dead a replan has removed.
    freed: BTreeSet<u32>,
}

impl Dying {
    fn are_all_of(&mut self, world: &World, network: &NetworkState) -> bool {
        let counts = self.counts.get_or_insert_with(|| {
            let mut counts = HashMap::new();
            world
                .resource::<LifecycleQueue>()
                .deaths()
                .iter()
                .for_each(|(_, location)| *counts.entry(location.network).or_default() += 1);
            counts
        });
        counts.get(&network.index) == Some(&network.executor.agents())
    }
}

fn replan_if_changed(world: &mut World, network: &mut NetworkState, dying: &mut Dying) {
    // Memory may have been freed since, and an edit that was refused because of the agents is fine once they have died.
    let may_pass = network.executor.halted().is_some_and(|error| {
        matches!(error.cause(), Error::Memory(_) | Error::Device(_)) || dying.are_all_of(world, network)
    });
    if !may_pass && !has_changed(world, network) {
        if let Some((_, seen)) = &mut network.seen {
            *seen = world.increment_change_tick();
        }
        return;
    }
    let (mut layers, mut placements) = (Vec::new(), Vec::new());
    tree::walk(world, network.entity, (), &mut |layer, ()| {
        layers.push(layer);
        placements.extend(world.get::<Placement>(layer).copied());
    });
    // A layer that was added after this tick's dispatch waits for the next.
    if placements.len() < layers.len() {
        return;
    }
    replan(world, network, &layers, &placements, dying).unwrap_or_else(|error| network.executor.halt(error));
    network.seen = Some((layers, world.increment_change_tick()));
}

fn has_changed(world: &World, network: &NetworkState) -> bool {
    let Some((layers, seen)) = &network.seen else { return true };
    let is_new =
        |tick: Option<Tick>| tick.is_some_and(|tick| tick.is_newer_than(*seen, world.read_change_tick()));
    let (mut expected, mut changed) = (layers.iter(), false);
    tree::walk(world, network.entity, (), &mut |layer, ()| {
        let entity = world.entity(layer);
        changed |= expected.next() != Some(&layer)
            || is_new(Kind::weights(entity).map(|(_, tick)| tick))
            || is_new(entity.get_change_ticks::<Placement>().map(|ticks| ticks.changed))
            || is_new(entity.get_change_ticks::<neurula_layers::LayerOf>().map(|ticks| ticks.changed))
            || is_new(entity.get_change_ticks::<Name>().map(|ticks| ticks.changed));
    });
    changed || expected.next().is_some()
}

fn replan(
    world: &mut World,
    network: &mut NetworkState,
    layers: &[Entity],
    placements: &[Placement],
    dying: &mut Dying,
) -> Result<()> {
    // Lowering runs the code of the user's own layers.
    let blueprint =
        catch_unwind(AssertUnwindSafe(|| Blueprint::read(world, network.entity))).map_err(|panic| {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Error::Invalid(format!("one of its layers panicked: {}", message.unwrap_or("it gave no reason")))
        })??;
    let ids = layers.iter().map(|layer| layer.to_bits()).collect();
    let plan =
        Plan::new(&blueprint.lowered, ids, |layer| (placements[layer].backend, placements[layer].tuning()));
    // The dead may yet be parents, so they go early only if they stand in the way.
    if network.executor.require_fit(&plan).is_err() && dying.are_all_of(world, network) {
        for (_, dead) in Vec::from_iter(network.occupants()) {
            network.remove(world, dead);
        }
        dying.freed.insert(network.index);
    }
    network.executor.require_fit(&plan)?;
    let (layout, seed) = (blueprint.layout(), world.get(network.entity).map_or(0, Network::seed));
    (network.species, network.layout) = (layout.species(seed), Arc::new(layout));
    tree::write_back(world, network.entity, blueprint.layers());
    (network.planned, network.tapped) = (Some(Planned::new(blueprint, placements.to_vec())), None);
    network.executor.replan(plan)
}
