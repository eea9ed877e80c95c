//! The forward system: collects inputs, runs every network, and delivers outputs.

use bevy_ecs::prelude::*;
use neurula_tensor::{Error, Source};

use crate::{Faults, ports::Ports, runtime::Runtime};

pub fn forward(world: &mut World) -> Result {
    let mut ports = std::mem::take(&mut *world.resource_mut::<Ports>());
    let mut faults = Vec::new();
    let ran = Runtime::scope(world, |world, runtime| {
        for cohort in runtime.engines.iter_mut().flatten().flat_map(|engine| &mut engine.cohorts) {
            cohort.batches.clear(cohort.slots.end);
        }
        #[cfg(feature = "gpu")]
        crate::resident::run(world, runtime, &mut faults);
        ports.inlets.iter_mut().for_each(|collect| collect(world, runtime, &mut faults));
        run_hosted(runtime, &mut faults);
        ports.outlets.iter_mut().for_each(|deliver| deliver(world, runtime, &mut faults));
    });
    *world.resource_mut() = ports;
    for (entity, error) in faults {
        Faults::report(world, entity, error);
    }
    Ok(ran?)
}

/// Enters the thread pool once for all networks, or not at all if the work is too small to share.
fn run_hosted(Runtime { hardware, engines, .. }: &mut Runtime, faults: &mut Vec<(Entity, Error)>) {
    let threaded = engines.iter().flatten().any(|engine| {
        let wants =
            |plan| engine.cohorts.iter().any(|cohort| cohort.batches.wants_threads(plan, &cohort.stations));
        engine.plan.as_ref().is_some_and(wants)
    });
    let mut run = || {
        for engine in engines.iter_mut().flatten() {
            for source in [Source::Shared, Source::Own] {
                if let Some((plan, cohort)) = engine.hosted(source)
                    && let Err(error) = cohort.batches.run(plan, &mut cohort.stations, &mut cohort.positions)
                {
                    faults.push((engine.network, error));
                }
            }
        }
    };
    if threaded { hardware.enter(run) } else { run() }
}
