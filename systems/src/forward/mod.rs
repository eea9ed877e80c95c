//! The forward systems: collect the inputs, run every network, and deliver the outputs.
//!
//! The first and the last are exclusive, because the types of the inputs and outputs are only known as they are added. The
//! one between them takes nearly all the time and touches only the executors, so other systems can run beside it.

#[cfg(feature = "gpu")]
pub mod resident;
pub mod transfer;

use bevy_ecs::prelude::*;

use self::transfer::Ports;
use crate::{
    components::ports::OneTickLate,
    resources::{
        executors::{Executors, ExecutorsResource},
        faults::Faults,
    },
};

/// A resident tick is only queued, so all of it happens here.
pub fn collect_inputs(
    world: &mut World,
    #[cfg(feature = "gpu")] mut resting: Local<'_, resident::Resting>,
) -> Result {
    Ok(Executors::scope(world, |world, executors| {
        let mut has_host_work = false;
        for network in executors.iter_mut() {
            network.executor.begin_tick(world.get::<OneTickLate>(network.entity).is_some());
            has_host_work |= network.executor.has_host_work();
        }
        #[cfg(feature = "gpu")]
        resident::run(world, executors, &mut resting);
        executors.has_host_work = has_host_work;
        if has_host_work {
            Ports::collect(world, executors);
        }
    })?)
}

/// Enters the thread pool once for all networks, or not at all if the work is too small to share.
pub fn run_networks(resource: ResMut<'_, ExecutorsResource>) {
    let Some(Executors { devices, networks, failures, has_host_work: true, .. }) =
        resource.into_inner().0.as_deref_mut()
    else {
        return;
    };
    let wants_threads = networks.iter().flatten().any(|network| network.executor.wants_threads());
    let mut start = || {
        for network in networks.iter_mut().flatten() {
            network.executor.start(&mut |error| failures.push((network.entity, error)));
        }
    };
    if wants_threads {
        devices.enter(start)
    } else {
        start()
    }
    for network in networks.iter_mut().flatten() {
        network.executor.finish_due(&mut |error| failures.push((network.entity, error)));
    }
}

pub fn deliver_outputs(world: &mut World) -> Result {
    Ok(Executors::scope(world, |world, executors| {
        if executors.has_host_work {
            Ports::deliver(world, executors);
        }
        executors.failures.drain(..).for_each(|(entity, error)| Faults::report(world, entity, error));
    })?)
}
