//! What the births and the thinking of a tick do for resident networks.

use std::any::Any;

use bevy_ecs::prelude::*;
use neurula_layers::Backend;
use neurula_shaders::GpuStage;
use neurula_tensor::{Batch, Error, Result, Source};

use super::Resident;
use crate::{
    Faults, Seat, ThinkEvery, batches,
    cohort::Cohort,
    plan::Plan,
    runtime::{Engine, Runtime},
};

fn running_resident(engines: &mut [Option<Engine>]) -> impl Iterator<Item = &mut Engine> {
    engines.iter_mut().flatten().filter(|engine| engine.resident && engine.halted.is_none())
}

pub(crate) fn provide_buffers(world: &mut World, runtime: &mut Runtime) {
    for engine in running_resident(&mut runtime.engines) {
        let (Some(plan), Some(mut resident)) = (&engine.plan, world.get_mut::<Resident>(engine.network))
        else {
            continue;
        };
        let provided = require_gpu(plan).and_then(|()| {
            resident.provide(runtime.hardware.gpu()?, plan, engine.rows.end, &engine.stale_rows)
        });
        engine.stale_rows.clear();
        engine.has_buffers = provided.is_ok();
        if let Err(error) = provided {
            Faults::report(world, engine.network, error);
        }
    }
}

fn require_gpu(plan: &Plan) -> Result<()> {
    match plan.segments.iter().find(|segment| segment.backend != Backend::Gpu) {
        Some(segment) => Err(Error::Invalid(format!(
            "it is resident, but layer `{}` is placed on the CPU; pin the network to the GPU",
            segment.layer
        ))),
        None => Ok(()),
    }
}

/// Finds the agents that sit a resident tick out. Its buffers are kept from tick to tick.
#[derive(Default)]
pub(crate) struct Staggered {
    query: Option<QueryState<(Entity, &'static Seat, &'static ThinkEvery)>>,
    /// By slot.
    resting: Vec<bool>,
    slots: Vec<u32>,
    rows: Vec<u32>,
    positions: Vec<u32>,
}

pub(crate) fn run(world: &mut World, runtime: &mut Runtime, faults: &mut Vec<(Entity, Error)>) {
    let Runtime { engines, by_network, staggered, clock, .. } = runtime;
    for engine in running_resident(engines).filter(|engine| engine.has_buffers) {
        let (network, index) = (engine.network, by_network[&engine.network]);
        for source in [Source::Shared, Source::Own] {
            let Some((plan, cohort)) = engine.running(source).filter(|(_, cohort)| cohort.slots.in_use() > 0)
            else {
                continue;
            };
            let Staggered { query, resting, .. } = staggered;
            resting.clear();
            for (agent, seat, interval) in query.get_or_insert_with(|| world.query()).iter(world) {
                let Some(seat) = seat.0.filter(|seat| (seat.engine, seat.source) == (index, source)) else {
                    continue;
                };
                resting.resize(cohort.slots.end, false);
                let thinks =
                    seat.thinks(Some(interval), clock.tick).map_err(|error| faults.push((agent, error)));
                resting[seat.slot as usize] = thinks != Ok(true);
            }
            if let Some(Resident { steps, buffers: Some(buffers), .. }) = world.get(network)
                && let Err(error) = run_cohort(plan, cohort, staggered, *steps, buffers)
            {
                faults.push((network, error));
            }
        }
        let is_due = |resident: &&Resident| clock.tick.is_multiple_of(resident.ticks_per_submission.into());
        if let Some(Err(error)) = world.get(network).filter(is_due).map(Resident::submit) {
            faults.push((network, error));
        }
    }
}

fn run_cohort(
    plan: &Plan,
    cohort: &mut Cohort,
    Staggered { resting, slots, rows, positions, .. }: &mut Staggered,
    steps: usize,
    buffers: &[wgpu::Buffer; 2],
) -> Result<()> {
    // After two ticks every agent is known to have started, and unless the network counts steps, the stage's
    // list of agents says all there is to say.
    let quiet_ticks = std::mem::take(&mut cohort.census.quiet_ticks);
    let is_same = resting.is_empty() && quiet_ticks >= 2 && !plan.whole().counts_steps();
    let (census, follows_positions) = (&cohort.census, plan.uses_positions && !is_same);
    let (slots, rows) = if resting.is_empty() {
        (&census.slots, &census.rows)
    } else {
        slots.clear();
        rows.clear();
        for (&slot, &row) in
            census.slots.iter().zip(&census.rows).filter(|(slot, _)| !resting[**slot as usize])
        {
            slots.push(slot);
            rows.push(row);
        }
        (&*slots, &*rows)
    };
    if slots.is_empty() {
        return Ok(());
    }
    positions.resize(positions.len().max(slots.len()), 0);
    let positions = &mut positions[..slots.len()];
    if follows_positions {
        batches::look_up(&cohort.positions, slots, positions);
    }
    let stage: &mut dyn Any = &mut *cohort.stations[0].stage;
    let stage: &mut GpuStage = stage.downcast_mut().expect("a plan that is all on the GPU is one GPU stage");
    let batch = Batch { slots, positions, steps, tuning: plan.segments[0].tuning };
    stage.run_resident(&batch, (!is_same).then_some(rows), buffers.each_ref())?;
    if follows_positions {
        batches::advance(&mut cohort.positions, slots, steps);
    }
    cohort.census.quiet_ticks = if resting.is_empty() { quiet_ticks.saturating_add(1) } else { 0 };
    Ok(())
}
