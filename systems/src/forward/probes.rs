//! Filling the probes, after the inputs are in and before the networks run.
//!
//! A network that has probed agents gets a second executor, whose plan gives the result of every layer. It goes with the last
//! probe, and with each replan.

use std::collections::{BTreeMap, BTreeSet};

use bevy_ecs::prelude::*;
use neurula_runtime::{Executor, Plan};
use neurula_tensor::{Error, Result, Source};

use crate::{
    components::{
        probe::{Probe, Taps},
        seat::{Egg, Seat, ThinkEvery},
    },
    resources::{
        executors::{Executors, NetworkState},
        lifecycle_queue::AgentLocation,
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
        if network.executor.halted().is_none() && at.thinks(interval, network.tick).unwrap_or(false) {
            groups.entry((at.network, at.source as usize)).or_default().push((agent, at));
        }
    }
    executors
        .iter_mut()
        .filter(|network| !probed.contains(&network.index))
        .for_each(|network| network.tapped = None);
    for ((network, source), agents) in groups {
        let network = executors.network(network);
        if let Err(error) = fill(world, network, Source::ALL[source], &agents) {
            faults.extend(
                agents.iter().map(|&(agent, _)| {
                    (agent, Error::Invalid(format!("its `Probe` was not filled: {error}")))
                }),
            );
        }
    }
}

fn fill(
    world: &mut World,
    network: &mut NetworkState,
    source: Source,
    agents: &[(Entity, AgentLocation)],
) -> Result<()> {
    let (mut thinkers, mut slots, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
    for (&(agent, at), input) in agents.iter().zip(self::inputs(world, network, agents)?) {
        if !input.is_empty() {
            thinkers.push(agent);
            slots.push(at.slot);
            inputs.push(input);
        }
    }
    if slots.is_empty() {
        return Ok(());
    }
    let mut tapped = network.tapped.take().map_or_else(|| tap(network), Ok)?;
    let (executor, taps) = &mut *tapped;
    let width = taps.last().map_or(0, |(_, range)| range.end);
    for (agent, values) in
        thinkers.into_iter().zip(network.executor.probe(executor, source, &slots, &inputs)?)
    {
        *world.get_mut(agent).expect("the query found it") =
            Probe { taps: taps.clone(), values: values[values.len() - width..].to_vec() };
    }
    network.tapped = Some(tapped);
    Ok(())
}

/// That of an agent which does not run is empty.
#[cfg_attr(
    not(feature = "gpu"),
    expect(unused_variables, reason = "only a resident network needs the world")
)]
fn inputs(
    world: &World,
    network: &NetworkState,
    agents: &[(Entity, AgentLocation)],
) -> Result<Vec<Vec<f32>>> {
    #[cfg(feature = "gpu")]
    if network.executor.is_resident {
        let resident = world
            .get::<crate::components::resident::Resident>(network.entity)
            .filter(|_| network.has_buffers);
        let width = network.executor.plan().map_or(0, |plan| plan.input.width());
        return resident.map_or(Ok(Vec::new()), |resident| {
            resident.read_inputs(agents.iter().map(|(_, at)| at.row), width)
        });
    }
    let input = |(_, at): &(Entity, AgentLocation)| {
        network.executor.pool(at.source).batches.input(at.slot).unwrap_or_default().to_vec()
    };
    Ok(agents.iter().map(input).collect())
}

fn tap(network: &NetworkState) -> Result<Box<(Executor, Taps)>> {
    let planned = network.planned()?;
    let lowered = planned.blueprint.lowered.tapped()?;
    let place = |layer: usize| (planned.placements[layer].backend, planned.placements[layer].tuning());
    let plan = Plan::new(&lowered, vec![0; lowered.layers.len()], place);
    let mut end = 0;
    let taps = lowered.layers.iter().zip(&lowered.results).map(|((name, _), result)| {
        end += result.width();
        (name.clone(), end - result.width()..end)
    });
    Ok(Box::new((Executor::shared(network.executor.devices(), plan, 0)?, taps.collect())))
}
