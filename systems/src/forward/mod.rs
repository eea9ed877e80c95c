//! The forward system: collects the inputs, runs every network, and delivers the outputs.
//!
//! It is exclusive because the types of the inputs and outputs are only known as they are added. It is one system so that no
//! birth, snapshot or edit can come between an input and its output.

pub mod held_outputs;
pub mod port_types;
mod probes;
#[cfg(feature = "gpu")]
pub mod resident;
pub mod restored_ports;
pub mod transfer;

use bevy_ecs::prelude::*;
use neurula_tensor::{Error, Source};

use self::transfer::Transfers;
use crate::{
    components::{ports::OneTickLate, probe::Probe},
    resources::{executors::Executors, faults::Faults},
};

pub fn forward(
    world: &mut World,
    mut transfers: Local<'_, Transfers>,
    mut probed: Local<'_, probes::Probed>,
    #[cfg(feature = "gpu")] mut staggered: Local<'_, resident::Staggered>,
) -> Result {
    let are_ports_waiting = restored_ports::insert_known(world);
    held_outputs::release(world);
    Ok(Executors::scope(world, |world, executors| {
        let (mut has_host_work, mut faults) = (false, Vec::new());
        if are_ports_waiting {
            restored_ports::report_unknown(world, &mut faults);
        }
        for network in executors.iter_mut() {
            let begun = network.executor.begin_tick(world.get::<OneTickLate>(network.entity).is_some());
            begun.unwrap_or_else(|error| faults.push((network.entity, error)));
            has_host_work |= network.executor.has_host_work();
        }
        if has_host_work {
            executors.time("inputs", |executors| transfers.collect(world, executors, &mut faults));
        }
        if world.component_id::<Probe>().is_some() {
            probes::run(world, executors, &mut probed, &mut faults);
        }
        #[cfg(feature = "gpu")]
        resident::run(world, executors, &mut staggered, &mut faults);
        if has_host_work {
            run_networks(executors, &mut faults);
            executors.time("outputs", |executors| transfers.deliver(world, executors, &mut faults));
            held_outputs::hold(world, executors);
            report_unsound(executors, &mut faults);
        }
        faults.into_iter().for_each(|(entity, error)| Faults::report(world, entity, error));
    })?)
}

fn report_unsound(executors: &mut Executors, faults: &mut Vec<(Entity, Error)>) {
    const CAUSE: &str =
        "its output is NaN, from its input, its weights or its state; `reset_state` clears the last";
    for network in executors.iter_mut() {
        for source in Source::ALL {
            let agents =
                network.executor.pool(source).unsound_slots().map(|slot| network.occupant(source, slot).0);
            faults.extend(
                agents
                    .filter(|&agent| agent != Entity::PLACEHOLDER)
                    .map(|agent| (agent, Error::Invalid(CAUSE.into()))),
            );
        }
    }
}

/// Enters the thread pool once for all networks, or not at all if the work is too small to share.
fn run_networks(Executors { devices, networks, .. }: &mut Executors, faults: &mut Vec<(Entity, Error)>) {
    let wants_threads = networks.iter().flatten().any(|network| network.executor.wants_threads());
    let mut start = || {
        for network in networks.iter_mut().flatten() {
            network.executor.start(&mut |error| faults.push((network.entity, error)));
        }
    };
    if wants_threads {
        devices.enter(start)
    } else {
        start()
    }
    for network in networks.iter_mut().flatten() {
        network.executor.finish_due(&mut |error| faults.push((network.entity, error)));
    }
}
