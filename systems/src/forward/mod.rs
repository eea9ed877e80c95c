//! The forward system: collects the inputs, runs every network, and delivers the outputs.
//!
//! It is exclusive because the types of the inputs and outputs are only known as they are added. It is one system so that no
//! birth, snapshot or edit can come between an input and its output.

#[cfg(feature = "gpu")]
pub mod resident;
pub mod transfer;

use bevy_ecs::prelude::*;
use neurula_tensor::Error;

use self::transfer::Ports;
use crate::{
    components::ports::OneTickLate,
    resources::{executors::Executors, faults::Faults},
};

pub fn forward(
    world: &mut World,
    #[cfg(feature = "gpu")] mut resting: Local<'_, resident::Resting>,
) -> Result {
    Ok(Executors::scope(world, |world, executors| {
        let (mut has_host_work, mut faults) = (false, Vec::new());
        for network in executors.iter_mut() {
            network.executor.begin_tick(world.get::<OneTickLate>(network.entity).is_some());
            has_host_work |= network.executor.has_host_work();
        }
        #[cfg(feature = "gpu")]
        resident::run(world, executors, &mut resting, &mut faults);
        if has_host_work {
            let (mut ports, recorder) =
                (std::mem::take(&mut *world.resource_mut::<Ports>()), executors.devices.recorder.clone());
            recorder.time("inputs", || ports.collect(world, executors, &mut faults));
            run_networks(executors, &mut faults);
            recorder.time("outputs", || ports.deliver(world, executors, &mut faults));
            *world.resource_mut() = ports;
        }
        faults.into_iter().for_each(|(entity, error)| Faults::report(world, entity, error));
    })?)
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
