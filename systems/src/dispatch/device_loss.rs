//! What a lost GPU means for a network's entities.
//!
//! The executor saves what it can. Agents whose genomes were only on the device lose their seats, and are faults until they get
//! new brains. Dispatch then moves an unpinned network to the CPU, and a pinned one halts.

use std::collections::BTreeSet;

use bevy_ecs::prelude::*;
use neurula_tensor::Source;

use crate::{
    components::brain::Brain,
    resources::{
        executors::{NetworkState, unseat},
        faults::Faults,
        lifecycle_queue::{AgentLocation, LifecycleQueue},
    },
};

pub fn recover<'a>(world: &mut World, networks: impl IntoIterator<Item = &'a mut NetworkState>) {
    let lost = networks.into_iter().filter(|network| network.executor.has_lost_gpu());
    let emptied: BTreeSet<_> =
        lost.filter_map(|network| recover_one(world, network).then_some(network.index)).collect();
    if !emptied.is_empty() {
        world
            .resource_mut::<LifecycleQueue>()
            .forget(|location| location.source == Source::Own && emptied.contains(&location.network));
    }
}

/// Returns whether its own genomes are gone.
fn recover_one(world: &mut World, network: &mut NetworkState) -> bool {
    let loss = network
        .executor
        .leave_lost_gpu(&|owner| world.get::<Brain>(Entity::from_bits(owner))?.perturbation());
    let (index, source, mut genomes) = (network.index, Source::Own, 0);
    for &(slot, occupant) in &loss.removed {
        network.freed_rows.extend(network.has_ancestry.then_some(occupant.row));
        let agent = Entity::from_bits(occupant.owner);
        if unseat(world, (agent, AgentLocation { network: index, source, slot, row: occupant.row, phase: 0 }))
        {
            world.get::<Brain>(agent).into_iter().for_each(Brain::lose);
            genomes += 1;
        }
    }
    (network.loss, network.seen) =
        (loss.error(genomes).map(|error| (error, !network.is_on_gpu_unasked)).or(network.loss.take()), None);
    loss.recovery.unwrap_or_else(|error| Faults::report(world, network.entity, error));
    !loss.removed.is_empty()
}
