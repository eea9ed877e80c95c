//! What the births and the thinking of a tick do for resident networks.

use std::any::Any;

use bevy_ecs::{entity_disabling::Disabled, prelude::*};
use neurula_layers::Backend;
use neurula_shaders::{Change, GpuStage, Residents};
use neurula_tensor::{Batch, Error, Result, Source};

use super::Resident;
use crate::{
    Seat, ThinkEvery, batches,
    cohort::Cohort,
    plan::Plan,
    runtime::{Engine, Runtime},
};

fn running_resident(engines: &mut [Option<Engine>]) -> impl Iterator<Item = &mut Engine> {
    engines.iter_mut().flatten().filter(|engine| engine.resident && engine.halted.is_none())
}

pub(crate) fn provide_buffers(world: &mut World, runtime: &mut Runtime, faults: &mut Vec<(Entity, Error)>) {
    for engine in running_resident(&mut runtime.engines) {
        let (Some(plan), Some(mut resident)) = (&engine.plan, world.get_mut::<Resident>(engine.network))
        else {
            continue;
        };
        let provided = runtime.hardware.gpu().and_then(|gpu| {
            require_gpu(plan)?;
            resident.provide(gpu, plan, engine.rows.end, &engine.stale_rows)
        });
        engine.has_buffers = provided.is_ok();
        if engine.has_buffers {
            engine.stale_rows.clear();
        }
        faults.extend(provided.err().map(|error| (engine.network, error)));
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
    disabled: Option<QueryState<&'static Seat, With<Disabled>>>,
    /// By slot.
    resting: Vec<bool>,
    slots: Vec<u32>,
    rows: Vec<u32>,
    positions: Vec<u32>,
}

pub(crate) fn run(world: &mut World, runtime: &mut Runtime, faults: &mut Vec<(Entity, Error)>) {
    let Runtime { engines, by_network, staggered, tick, .. } = runtime;
    for engine in running_resident(engines).filter(|engine| engine.has_buffers) {
        let (network, index) = (engine.network, by_network[&engine.network]);
        for source in Source::ALL {
            let Some((plan, cohort)) = engine.running(source).filter(|(_, cohort)| cohort.slots.in_use() > 0)
            else {
                continue;
            };
            let Staggered { query, disabled, resting, .. } = staggered;
            resting.clear();
            let ours = |seat: &Seat| seat.0.filter(|seat| (seat.engine, seat.source) == (index, source));
            let mut rest = |slot: u32| {
                resting.resize(cohort.slots.end, false);
                resting[slot as usize] = true;
            };
            for (agent, seat, interval) in query.get_or_insert_with(|| world.query()).iter(world) {
                if let Some(seat) = ours(seat)
                    && seat.thinks(Some(interval), *tick).map_err(|error| faults.push((agent, error)))
                        != Ok(true)
                {
                    rest(seat.slot);
                }
            }
            let disabled = disabled.get_or_insert_with(|| world.query_filtered()).iter(world);
            disabled.filter_map(ours).for_each(|seat| rest(seat.slot));
            if let Some(Resident { steps, buffers: Some(buffers), .. }) = world.get(network)
                && let Err(error) = run_cohort(plan, cohort, staggered, *steps, buffers)
            {
                faults.push((network, error));
            }
        }
        let is_due = |resident: &&Resident| tick.is_multiple_of(resident.ticks_per_submission.into());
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
    require_gpu(plan)?;
    let Cohort { census, stations, occupants, positions: steps_taken, .. } = cohort;
    let stage: &mut dyn Any = &mut *stations[0].stage;
    let stage: &mut GpuStage = stage.downcast_mut().expect("a plan that is all on the GPU is one GPU stage");
    let (tuning, buffers) = (plan.segments[0].tuning, buffers.each_ref());
    let is_amendable = resting.is_empty() && !plan.whole().counts_steps();

    // The stage keeps its list, and knows of each agent only whether it has started. So it hears of a
    // newborn twice, and of the others not at all.
    if let Some(mut touched) = census.touched.take().filter(|_| is_amendable) {
        let change = |&slot: &u32| Change {
            slot,
            row: occupants[slot as usize].map(|occupant| occupant.row),
            has_started: steps_taken[slot as usize] > 0,
        };
        let changes: Vec<_> = touched.iter().map(change).collect();
        let batch = Batch { slots: &census.slots, positions: &[], steps, tuning };
        stage.run_resident(&batch, Residents::Changed(&changes), buffers)?;
        touched.retain(|&slot| plan.uses_positions && steps_taken[slot as usize] == 0);
        batches::advance(steps_taken, &touched, steps);
        census.touched = Some(touched);
        return Ok(());
    }

    slots.clear();
    rows.clear();
    for (&slot, &row) in census.slots.iter().zip(&census.rows) {
        if resting.get(slot as usize) != Some(&true) {
            slots.push(slot);
            rows.push(row);
        }
    }
    if slots.is_empty() {
        return Ok(());
    }
    positions.clear();
    positions.resize(slots.len(), 0);
    if plan.uses_positions {
        batches::look_up(steps_taken, slots, positions);
        plan.require_context(positions.iter().copied().max().unwrap_or(0), steps)?;
    }
    stage.run_resident(&Batch { slots, positions, steps, tuning }, Residents::Listed(rows), buffers)?;
    let newborns =
        slots.iter().copied().filter(|&slot| plan.uses_positions && steps_taken[slot as usize] == 0);
    census.touched = is_amendable.then(|| newborns.collect());
    if plan.uses_positions {
        batches::advance(steps_taken, slots, steps);
    }
    Ok(())
}
