//! The copies between agents' components and their cohorts' batches.
//!
//! Neighbours in a table are mostly of one cohort, so both directions work in runs.

use std::slice::from_ref;

use bevy_ecs::prelude::*;
use neurula_tensor::{Error, Result};

use crate::{
    Seat, ThinkEvery,
    agent::Taken,
    batches::Outputs,
    cohort::Cohort,
    plan::Plan,
    ports::{Inlet, Outlet},
    runtime::Runtime,
};

/// The most agents in a run, whose numbers then stay in the first-level cache.
const RUN: usize = 256;

/// Copies one type of component for all agents, and lists the agents for which it could not.
pub type Transfer = Box<dyn FnMut(&mut World, &mut Runtime, &mut Vec<(Entity, Error)>) + Send + Sync>;

/// Keeps agents whose output has the wrong width from running, so that they keep their state.
pub fn screen<C: Outlet>(width: usize) -> Transfer {
    let mut query: Option<QueryState<(Entity, &Seat), With<C>>> = None;
    Box::new(move |world, runtime, faults| {
        if runtime.engines.iter().flatten().flat_map(|engine| &engine.plan).all(|plan| plan.outputs == width)
        {
            return;
        }
        query.get_or_insert_with(|| world.query_filtered()).iter(world).for_each(|(agent, seat)| {
            if let Some(seat) = seat.0
                && let Some((plan, cohort)) = runtime.engine(seat.engine).hosted(seat.source)
                && plan.outputs != width
            {
                cohort.batches.bar(seat.slot);
                let cause =
                    format!("it has an `Output<{width}>`, but its network gives {} numbers", plan.outputs);
                faults.push((agent, Error::Invalid(cause)));
            }
        });
    })
}

pub fn collect<C: Inlet>() -> Transfer {
    let mut query = None;
    Box::new(move |world, runtime, faults| {
        let query = query.get_or_insert_with(|| world.query::<(Entity, &Seat, &C, Option<&ThinkEvery>)>());
        match query.contiguous_iter(world) {
            Ok(tables) => tables.for_each(|table| collect_table(table, runtime, faults)),
            // The host disables entities by a component that is not stored in tables.
            Err(_) => query.iter(world).for_each(|(agent, seat, input, interval)| {
                collect_table(
                    (&[agent], from_ref(seat), from_ref(input), interval.map(from_ref)),
                    runtime,
                    faults,
                );
            }),
        }
    })
}

type Table<'a, C> = (&'a [Entity], &'a [Seat], &'a [C], Option<&'a [ThinkEvery]>);

fn collect_table<C: Inlet>(
    (agents, seats, inputs, intervals): Table<'_, C>,
    runtime: &mut Runtime,
    faults: &mut Vec<(Entity, Error)>,
) {
    let (tick, mut row) = (runtime.tick, 0);
    while let Some(first) = seats.get(row) {
        let home = first.0.and_then(|seat| Some((seat, runtime.engine(seat.engine).hosted(seat.source)?)));
        let Some((home, (plan, cohort))) = home else {
            row += 1;
            continue;
        };
        if C::IS_FIXED
            && intervals.is_none()
            && plan.context.is_none()
            && let Ok(steps) = inputs[row].steps(plan)
        {
            let run = &seats[row..seats.len().min(row + RUN)];
            let (joined, batch) = cohort.batches.join_all(home.fellows(run), steps);
            C::append(&inputs[row..][..joined], batch);
            row += joined;
            if joined > 0 {
                continue;
            }
        }
        while let Some(&Seat(Some(seat))) = seats.get(row)
            && (seat.engine, seat.source) == (home.engine, home.source)
        {
            if let Err(error) =
                enter(plan, cohort, seat, &inputs[row], intervals.map(|intervals| &intervals[row]), tick)
            {
                faults.push((agents[row], error));
            }
            row += 1;
        }
    }
}

#[inline(always)]
fn enter(
    plan: &Plan,
    cohort: &mut Cohort,
    seat: Taken,
    input: &impl Inlet,
    interval: Option<&ThinkEvery>,
    tick: u64,
) -> Result<()> {
    if seat.thinks(interval, tick)?
        && let steps @ 1.. = input.steps(plan)?
        && let () = plan.require_context(cohort.positions[seat.slot as usize], steps)?
        && let Some(batch) = cohort.batches.join(seat.slot, steps)?
    {
        Inlet::append(from_ref(input), batch);
    }
    Ok(())
}

pub fn deliver<C: Outlet>() -> Transfer {
    let mut query: Option<QueryState<(&Seat, &mut C)>> = None;
    Box::new(move |world, runtime, _| {
        let query = query.get_or_insert_with(|| world.query());
        if let Ok(tables) = query.contiguous_iter_mut(world) {
            for (seats, mut outputs) in tables {
                let mut row = 0;
                while row < seats.len() {
                    let Some(due) = due::<C>(runtime, &seats[row..]) else {
                        row += 1;
                        continue;
                    };
                    // Only these count as changed.
                    let mut outputs = outputs.reborrow().slice(row as u32..(row + due.agents) as u32);
                    outputs
                        .iter_mut()
                        .zip(due.values.chunks_exact(due.length))
                        .for_each(|(output, values)| output.receive(values));
                    row += due.agents;
                }
            }
            return;
        }
        for (seat, mut output) in query.iter_mut(world) {
            due::<C>(runtime, from_ref(seat)).inspect(|due| output.receive(due.values));
        }
    })
}

/// The outputs for the leading `seats`, if the first has one that fits a `C`.
#[inline(always)]
fn due<'a, C: Outlet>(runtime: &'a mut Runtime, seats: &[Seat]) -> Option<Outputs<'a>> {
    let seat = seats[0].0?;
    let outputs = runtime.cohort(seat).due(seat.slot, seat.fellows(&seats[1..]))?;
    C::WIDTH.is_none_or(|width| width == outputs.width).then_some(outputs)
}
