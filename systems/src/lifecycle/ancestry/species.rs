//! Settling the species of newborns.
//!
//! Most take their mother's unread. The genomes of the others are read at once, or in a browser by the next tick.

use bevy_ecs::prelude::*;
use neurula_runtime::{Mutation, host_chunk, mutation_variance};
use neurula_tensor::{Result, Source, platform::CAN_WAIT};

use super::{Arrival, Labels, brain_of};
use crate::{
    components::{
        seat::location_of,
        species::{Census, Speciation},
    },
    resources::{
        executors::{Executors, NetworkState},
        lifecycle_queue::{AgentLocation, Refusals},
    },
};

/// Gives the `arrivals` their mothers' species, and measures those that may have drifted out of it.
pub fn inherit(
    world: &mut World,
    network: &mut NetworkState,
    arrivals: &[Arrival],
    labels: &mut Labels,
) -> Result<()> {
    let plan = network.executor.plan().expect("a network with agents has a plan");
    let own = || arrivals.iter().filter(|arrival| arrival.at.source == Source::Own);
    // Births in a row mostly mutate alike.
    let mut last: (&[Mutation], f32) = (&[], 0.0);
    let variances = Vec::from_iter(own().map(|arrival| {
        let mutations = &brain_of(world, arrival).mutations[..];
        if mutations != last.0 {
            last = (mutations, mutations.iter().map(|mutation| mutation_variance(mutation, plan)).sum());
        }
        last.1
    }));
    let census =
        &mut world.get_mut::<Speciation>(network.entity).expect("the caller has checked").into_inner().0;
    let doubtful = own()
        .zip(variances)
        .filter(|(arrival, variance)| census.inherit(arrival.at.row, arrival.parents, *variance));
    let doubtful = Vec::from_iter(doubtful.map(|(arrival, _)| arrival.at));
    let classified = classify(network, census, &doubtful);
    labels.species.extend(own().filter_map(|arrival| Some((arrival.agent, census.species(arrival.at.row)?))));
    classified
}

/// Reads the genomes of `agents`, and settles their species in this order. A browser's GPU leaves that to [`classify_arrived`].
pub fn classify(network: &mut NetworkState, census: &mut Census, agents: &[AgentLocation]) -> Result<()> {
    let (layout, mut genomes) = (&network.layout, Vec::new());
    for agents in agents.chunks(host_chunk(layout.len())) {
        let (pool, slots) =
            (network.executor.pool_mut(Source::Own), Vec::from_iter(agents.iter().map(|at| at.slot)));
        if !CAN_WAIT && !pool.is_on_host() {
            let occupants = slots.iter().map(|&slot| pool.occupant(slot));
            let newborns = occupants.map(|own| (Entity::from_bits(own.owner), own.descent.id)).collect();
            network.genome_reads.unclassified.push_back((newborns, pool.start_copies(&slots, layout.len())?));
            continue;
        }
        genomes.resize(agents.len() * layout.len(), 0.0);
        pool.read_genomes(&slots, &mut genomes)?;
        for (index, at) in agents.iter().enumerate() {
            census.classify(
                at.row,
                &genomes[index * layout.len()..][..layout.len()],
                network.tick,
                &|a, b| layout.distance(a, b),
            )?;
            network.species_founded = census.founded;
        }
    }
    Ok(())
}

/// Settles the species of the agents whose genomes have come from a browser's GPU since their births.
pub fn classify_arrived(world: &mut World) -> Result<Refusals> {
    if CAN_WAIT {
        return Ok(Vec::new());
    }
    let (mut labels, mut refused) = (Labels::default(), Vec::new());
    Executors::scope(world, |world, executors| {
        for network in executors.iter_mut() {
            refused
                .extend(take_arrived(world, network, &mut labels).err().map(|error| (network.entity, error)));
        }
    })?;
    labels.insert(world);
    Ok(refused)
}

fn take_arrived(world: &mut World, network: &mut NetworkState, labels: &mut Labels) -> Result<()> {
    while let Some((newborns, mut read)) = network.genome_reads.unclassified.pop_front() {
        if !read.poll()? {
            network.genome_reads.unclassified.push_front((newborns, read));
            break;
        }
        for ((agent, id), genome) in newborns.into_iter().zip(&read.copies) {
            let is_same = |at: &AgentLocation| {
                (at.network, at.source) == (network.index, Source::Own)
                    && network.executor.pool(at.source).occupant(at.slot).descent.id == id
            };
            if let Some((at, genome)) = location_of(world, agent).filter(is_same).zip(genome.get())
                && let Some(speciation) = world.get_mut::<Speciation>(network.entity)
                && let census @ Census { is_started: true, .. } = &mut speciation.into_inner().0
            {
                census.classify(at.row, genome, network.tick, &|a, b| network.layout.distance(a, b))?;
                network.species_founded = census.founded;
                labels.species.extend(census.species(at.row).map(|species| (agent, species)));
            }
        }
    }
    Ok(())
}
