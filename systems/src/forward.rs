//! The forward system: collects inputs, runs every network, and delivers outputs.

use bevy_ecs::prelude::*;
use neurula_tensor::{Draw, Error, Source};

use crate::{
    Faults,
    cohort::Cohort,
    ports::Ports,
    runtime::{Engine, Runtime},
};

/// On a network: its agents get their outputs one tick after their inputs, so that a tick does not wait
/// for the GPU.
///
/// The outputs are just as late on the CPU, so a simulation behaves the same on both. The output of an
/// agent that dies meanwhile is dropped.
#[derive(Component, Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct OneTickLate {}

/// On a network: what becomes of its agents' outputs.
#[derive(Component, Clone, Copy, Default)]
pub enum Wanted {
    /// They are delivered.
    #[default]
    Outputs,
    /// They need not be computed, but the state advances.
    Nothing,
    /// The network's one agent gets a token drawn from its last step, or NaN if the logits are not sound.
    Token(Draw),
}

pub fn forward(world: &mut World) -> Result {
    let mut ports = std::mem::take(&mut *world.resource_mut::<Ports>());
    let mut faults = Vec::new();
    let ran = Runtime::scope(world, |world, runtime| {
        for engine in runtime.engines.iter_mut().flatten() {
            let is_late = world.get::<OneTickLate>(engine.network).is_some();
            let wanted = world.get::<Wanted>(engine.network).copied().unwrap_or_default();
            for cohort in &mut engine.cohorts {
                cohort.begin_tick(!engine.resident, is_late);
                cohort.batches.wanted = wanted;
            }
        }
        #[cfg(feature = "gpu")]
        crate::resident::run(world, runtime, &mut faults);
        let has_work = |engine: &Engine| {
            (!engine.resident && engine.rows.in_use() > 0) || engine.cohorts.iter().any(Cohort::has_overdue)
        };
        if !runtime.engines.iter().flatten().any(has_work) {
            return;
        }
        let recorder = runtime.hardware.recorder.clone();
        let inlets = ports.screens.iter_mut().chain(&mut ports.inlets);
        recorder.time("inputs", || inlets.for_each(|transfer| transfer(world, runtime, &mut faults)));
        start(runtime, &mut faults);
        for engine in runtime.engines.iter_mut().flatten() {
            let failures = engine.cohorts.iter_mut().filter_map(|cohort| cohort.finish_due().err());
            faults.extend(failures.map(|error| (engine.network, error)));
        }
        recorder.time("outputs", || {
            ports.outlets.iter_mut().for_each(|deliver| deliver(world, runtime, &mut faults))
        });
    });
    *world.resource_mut() = ports;
    for (entity, error) in faults {
        Faults::report(world, entity, error);
    }
    Ok(ran?)
}

/// Enters the thread pool once for all networks, or not at all if the work is too small to share.
fn start(Runtime { hardware, engines, .. }: &mut Runtime, faults: &mut Vec<(Entity, Error)>) {
    let threaded = engines.iter().flatten().any(|engine| {
        let wants =
            |plan| engine.cohorts.iter().any(|cohort| cohort.batches.wants_threads(plan, &cohort.stations));
        engine.plan.as_ref().is_some_and(wants)
    });
    let mut run = || {
        for engine in engines.iter_mut().flatten() {
            for source in Source::ALL {
                if let Some((plan, cohort)) = engine.hosted(source)
                    && let Err(error) =
                        cohort.batches.start(plan, &mut cohort.stations, &mut cohort.positions)
                {
                    engine.note_failure(&error);
                    faults.push((engine.network, error));
                }
            }
        }
    };
    if threaded { hardware.enter(run) } else { run() }
}
