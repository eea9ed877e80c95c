//! The copies between agents' components and their pools' batches.
//!
//! Each type of input or output component has a transfer, which is registered when its first value is added. Neighbours in
//! a table are mostly of one pool, so both directions work in runs.

use std::{any::TypeId, slice::from_ref};

use bevy_ecs::{component::Mutable, lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_runtime::{AgentPool, Outputs, Plan};
use neurula_tensor::{Error, Result};

use crate::{
    components::seat::{Egg, Seat, ThinkEvery},
    resources::{
        executors::Executors,
        lifecycle_queue::{AgentLocation, with_resource},
    },
};

pub trait InputPort: Component {
    /// Checks the input, and says how many steps it holds.
    fn steps(&self, plan: &Plan) -> Result<usize>;
    fn append(inputs: &[Self], batch: &mut Vec<f32>)
    where
        Self: Sized;
    /// Whether every value of the type has the same number of steps.
    const IS_FIXED: bool = false;
}

pub trait OutputPort: Component<Mutability = Mutable> {
    /// The width of a step, unless any will do.
    const WIDTH: Option<usize>;
    fn receive(&mut self, values: &[f32]);
}

/// Each type of input and output component in the world, with the function that adds its transfers. Their widths are type
/// parameters, so each type signs up when its first value is added.
#[derive(Resource, Default)]
pub(crate) struct Ports(Vec<(TypeId, AddTransfers)>);

type AddTransfers = fn(&mut Transfers);

impl Ports {
    fn has<C: 'static>(&self) -> bool {
        self.0.iter().any(|(known, _)| *known == TypeId::of::<C>())
    }

    fn sign_up<C: 'static>(world: DeferredWorld<'_>, add: AddTransfers) {
        with_resource(world, move |ports: &mut Self| {
            ports.0.extend((!ports.has::<C>()).then_some((TypeId::of::<C>(), add)))
        });
    }
}

pub fn register_input<C: InputPort>(world: DeferredWorld<'_>, _: HookContext) {
    Ports::sign_up::<C>(world, |transfers| transfers.inputs.push(collect::<C>()));
}

pub fn register_output<C: OutputPort>(world: DeferredWorld<'_>, _: HookContext) {
    Ports::sign_up::<C>(world, |transfers| {
        transfers.screens.extend(C::WIDTH.map(bar_misfits::<C>));
        transfers.outputs.push(deliver::<C>());
    });
}

/// Those of one forward system.
#[derive(Default)]
pub struct Transfers {
    /// How many of the [`Ports`] they are for.
    ports: usize,
    screens: Vec<Transfer>,
    inputs: Vec<Transfer>,
    outputs: Vec<Transfer>,
}

impl Transfers {
    pub fn collect(
        &mut self,
        world: &mut World,
        executors: &mut Executors,
        faults: &mut Vec<(Entity, Error)>,
    ) {
        let ports = &world.resource::<Ports>().0;
        ports.iter().skip(std::mem::replace(&mut self.ports, ports.len())).for_each(|(_, add)| add(self));
        self.screens
            .iter_mut()
            .chain(&mut self.inputs)
            .for_each(|transfer| transfer(world, executors, faults));
    }

    pub fn deliver(
        &mut self,
        world: &mut World,
        executors: &mut Executors,
        faults: &mut Vec<(Entity, Error)>,
    ) {
        self.outputs.iter_mut().for_each(|transfer| transfer(world, executors, faults));
    }
}

/// Adds a type of port to the world's registry of types, if it has one.
#[cfg(feature = "reflect")]
pub fn register_type<C: bevy_reflect::GetTypeRegistration>(
    mut world: DeferredWorld<'_>,
) -> DeferredWorld<'_> {
    if !world.get_resource::<Ports>().is_some_and(Ports::has::<C>) {
        // Whoever inserts the port may hold the registry's lock.
        world.commands().queue(|world: &mut World| {
            world
                .get_resource::<AppTypeRegistry>()
                .and_then(|registry| registry.internal.try_write().ok())
                .into_iter()
                .for_each(|mut registry| registry.register::<C>());
        });
    }
    world
}

/// The most agents in a run, whose numbers then stay in the first-level cache.
const RUN: usize = 256;

/// Copies one type of component for all agents, and lists the agents for which it could not.
type Transfer = Box<dyn FnMut(&mut World, &mut Executors, &mut Vec<(Entity, Error)>) + Send + Sync>;

/// Keeps agents whose output has the wrong width from running, so that they keep their state.
fn bar_misfits<C: OutputPort>(width: usize) -> Transfer {
    let mut query: Option<QueryState<(Entity, &Seat), With<C>>> = None;
    Box::new(move |world, executors, faults| {
        if executors
            .networks
            .iter()
            .flatten()
            .filter_map(|network| network.executor.plan())
            .all(|plan| plan.outputs == width)
        {
            return;
        }
        query.get_or_insert_with(|| world.query_filtered()).iter(world).for_each(|(agent, seat)| {
            if let Some(seat) = seat.0
                && let Some((plan, pool)) = executors.network(seat.network).executor.hosted(seat.source)
                && plan.outputs != width
            {
                pool.batches.bar(seat.slot);
                let cause =
                    format!("it has an `Output<{width}>`, but its network gives {} numbers", plan.outputs);
                faults.push((agent, Error::Invalid(cause)));
            }
        });
    })
}

fn collect<C: InputPort>() -> Transfer {
    let mut query = None;
    Box::new(move |world, executors, faults| {
        let query = query.get_or_insert_with(|| {
            world.query_filtered::<(Entity, &Seat, &C, Option<&ThinkEvery>), Without<Egg>>()
        });
        match query.contiguous_iter(world) {
            Ok(tables) => tables.for_each(|table| collect_table(table, executors, faults)),
            // The host disables entities by a component that is not stored in tables.
            Err(_) => query.iter(world).for_each(|(agent, seat, input, interval)| {
                collect_table(
                    (&[agent], from_ref(seat), from_ref(input), interval.map(from_ref)),
                    executors,
                    faults,
                );
            }),
        }
    })
}

type Table<'a, C> = (&'a [Entity], &'a [Seat], &'a [C], Option<&'a [ThinkEvery]>);

fn collect_table<C: InputPort>(
    (agents, seats, inputs, intervals): Table<'_, C>,
    executors: &mut Executors,
    faults: &mut Vec<(Entity, Error)>,
) {
    let mut row = 0;
    while let Some(first) = seats.get(row) {
        let home = first.0.and_then(|seat| {
            let network = executors.network(seat.network);
            Some((seat, network.tick, network.executor.hosted(seat.source)?))
        });
        let Some((home, tick, (plan, pool))) = home else {
            row += 1;
            continue;
        };
        if C::IS_FIXED
            && intervals.is_none()
            && plan.context.is_none()
            && let Ok(steps) = inputs[row].steps(plan)
        {
            let run = &seats[row..seats.len().min(row + RUN)];
            let (joined, batch) = pool.batches.join_all(home.neighbours(run), steps);
            C::append(&inputs[row..][..joined], batch);
            row += joined;
            if joined > 0 {
                continue;
            }
        }
        while let Some(&Seat(Some(seat))) = seats.get(row)
            && (seat.network, seat.source) == (home.network, home.source)
        {
            if let Err(error) =
                enter(plan, pool, seat, &inputs[row], intervals.map(|intervals| &intervals[row]), tick)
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
    pool: &mut AgentPool,
    seat: AgentLocation,
    input: &impl InputPort,
    interval: Option<&ThinkEvery>,
    tick: u64,
) -> Result<()> {
    if seat.thinks(interval, tick)?
        && let steps @ 1.. = input.steps(plan)?
        && let () = plan.require_context(pool.position(seat.slot), steps)?
        && let Some(batch) = pool.batches.join(seat.slot, steps)?
    {
        InputPort::append(from_ref(input), batch);
    }
    Ok(())
}

fn deliver<C: OutputPort>() -> Transfer {
    let mut query: Option<QueryState<(&Seat, &mut C)>> = None;
    Box::new(move |world, executors, _| {
        let query = query.get_or_insert_with(|| world.query());
        if let Ok(tables) = query.contiguous_iter_mut(world) {
            for (seats, mut outputs) in tables {
                let mut row = 0;
                while row < seats.len() {
                    let Some(due) = due::<C>(executors, &seats[row..]) else {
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
            due::<C>(executors, from_ref(seat)).inspect(|due| output.receive(due.values));
        }
    })
}

/// The outputs for the leading `seats`, if the first has one that fits a `C`.
#[inline(always)]
fn due<'a, C: OutputPort>(executors: &'a mut Executors, seats: &[Seat]) -> Option<Outputs<'a>> {
    let seat = seats[0].0?;
    let outputs = executors.pool(seat).due(seat.slot, seat.neighbours(&seats[1..]))?;
    C::WIDTH.is_none_or(|width| width == outputs.width).then_some(outputs)
}
