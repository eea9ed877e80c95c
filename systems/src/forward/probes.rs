//! Filling the probes, after the inputs are in and before the networks run.
//!
//! A network that has probed agents gets a second executor, whose plan gives the result of every layer. It goes with the last
//! probe, and with each replan. In a browser that executor is on the CPU, and takes the step of a GPU's agents when their copies
//! have arrived.

use std::collections::{BTreeMap, BTreeSet};

use bevy_ecs::prelude::*;
use neurula_runtime::{Executor, Plan};
use neurula_tensor::{Backend, Error, Pending, Result, Source, platform::CAN_WAIT};

use crate::{
    components::{
        probe::Probe,
        seat::{Egg, Seat, ThinkEvery},
    },
    resources::{
        executors::{Executors, NetworkState},
        lifecycle_queue::AgentLocation,
        tapped::{ProbedStep, Tapped},
    },
};

/// The query for the agents that have one.
pub type Probed =
    Option<QueryState<(Entity, &'static Seat, Option<&'static ThinkEvery>), (With<Probe>, Without<Egg>)>>;

pub fn run(
    world: &mut World,
    executors: &mut Executors,
    query: &mut Probed,
    faults: &mut Vec<(Entity, Error)>,
) {
    let (mut groups, mut probed) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for (agent, seat, interval) in query.get_or_insert_with(|| world.query_filtered()).iter(world) {
        let Some(at) = seat.0 else { continue };
        probed.insert(at.network);
        let network = executors.network(at.network);
        let runs = network.executor.halted().is_none() && !network.executor.sits_out();
        if runs && at.thinks(interval, network.tick).unwrap_or(false) {
            groups.entry((at.network, at.source as usize)).or_default().push((agent, at));
        }
    }
    executors
        .iter_mut()
        .filter(|network| !probed.contains(&network.index))
        .for_each(|network| network.tapped = None);
    let unfilled =
        |agent, error: &Error| (agent, Error::Invalid(format!("its `Probe` was not filled: {error}")));
    for tapped in executors.iter_mut().filter_map(|network| network.tapped.as_deref_mut()) {
        while tapped.under_way.first().is_some_and(|step| !step.is_under_way()) {
            let step = tapped.under_way.remove(0);
            let agents = step.agents.clone();
            if let Err(error) = fill(world, tapped, step) {
                faults.extend(agents.iter().map(|&(agent, _)| unfilled(agent, &error)));
            }
        }
    }
    for ((network, source), agents) in groups {
        if let Err(error) = start(world, executors.network(network), Source::ALL[source], &agents) {
            faults.extend(agents.iter().map(|&(agent, _)| unfilled(agent, &error)));
        }
    }
}

/// Starts to copy those of the `agents` that run, and fills their probes unless a browser would have to wait.
fn start(
    world: &mut World,
    network: &mut NetworkState,
    source: Source,
    agents: &[(Entity, AgentLocation)],
) -> Result<()> {
    let (lengths, inputs, input_read) = inputs(world, network, agents)?;
    let thinkers = agents.iter().zip(lengths).filter(|&(_, length)| length > 0);
    let (agents, slots): (Vec<_>, Vec<_>) =
        thinkers.map(|(&(agent, at), length)| ((agent, length), at.slot)).unzip();
    if slots.is_empty() {
        return Ok(());
    }
    let step = ProbedStep { agents, inputs, input_read, read: network.executor.start_probe(source, &slots)? };
    let tapped = network.tapped.take().map_or_else(|| tap(network), Ok)?;
    let tapped = network.tapped.insert(tapped);
    if !CAN_WAIT && step.is_under_way() {
        tapped.under_way.push(step);
        return Ok(());
    }
    fill(world, tapped, step)
}

fn fill(world: &mut World, Tapped { executor, taps, .. }: &mut Tapped, step: ProbedStep) -> Result<()> {
    let ProbedStep { agents, mut inputs, input_read, read } = step;
    input_read.wait(&mut inputs)?;
    let (mut rest, width) = (&inputs[..], taps.last().map_or(0, |(_, range)| range.end));
    let own = |&(_, length): &(Entity, usize)| rest.split_off(..length).expect("the lengths add up");
    let outputs = executor.probe(read, &Vec::from_iter(agents.iter().map(own)))?;
    for ((agent, _), values) in agents.into_iter().zip(outputs) {
        if let Some(mut probe) = world.get_mut(agent) {
            *probe = Probe { taps: taps.clone(), values: values[values.len() - width..].to_vec() };
        }
    }
    Ok(())
}

/// The length of each agent's input, which is 0 if it does not run, and the inputs end to end with the rest of their read.
#[cfg_attr(
    not(feature = "gpu"),
    expect(unused_variables, reason = "only a resident network needs the world")
)]
fn inputs(
    world: &World,
    network: &NetworkState,
    agents: &[(Entity, AgentLocation)],
) -> Result<(Vec<usize>, Vec<f32>, Pending)> {
    #[cfg(feature = "gpu")]
    if network.executor.is_resident {
        let resident = world.get::<crate::components::resident::Resident>(network.entity);
        let Some(resident) = resident.filter(|_| network.has_buffers) else { return Ok(Default::default()) };
        let width = network.executor.plan().map_or(0, |plan| plan.input.width());
        let (length, read) = resident.read_inputs(agents.iter().map(|(_, at)| at.row), width)?;
        return Ok((vec![length; agents.len()], vec![0.0; length * agents.len()], read));
    }
    let input = |(_, at): &(Entity, AgentLocation)| {
        network.executor.pool(at.source).batches.input(at.slot).unwrap_or_default()
    };
    let inputs = Vec::from_iter(agents.iter().map(input));
    Ok((inputs.iter().map(|input| input.len()).collect(), inputs.concat(), Pending::DONE))
}

fn tap(network: &NetworkState) -> Result<Box<Tapped>> {
    let planned = network.planned()?;
    let lowered = planned.blueprint.lowered.tapped()?;
    let place = |layer: usize| {
        let placement = planned.placements[layer];
        (if CAN_WAIT { placement.backend } else { Backend::Cpu }, placement.tuning())
    };
    let plan = Plan::new(&lowered, vec![0; lowered.layers.len()], place);
    let mut end = 0;
    let taps = lowered.layers.iter().zip(&lowered.results).map(|((name, _), result)| {
        end += result.width();
        (name.clone(), end - result.width()..end)
    });
    let executor = Executor::shared(network.executor.devices(), plan, 0)?;
    Ok(Box::new(Tapped { executor, taps: taps.collect(), under_way: Vec::new() }))
}
