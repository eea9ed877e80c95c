//! What a lost GPU means for a network's entities.
//!
//! The executor saves what it can. Agents whose genomes were on the device lose their seats, and are faults until they get
//! new brains. Dispatch then moves an unpinned network to the CPU, and a pinned one halts.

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

pub fn recover(world: &mut World, network: &mut NetworkState) {
    if !network.executor.has_lost_gpu() {
        return;
    }
    let loss = network
        .executor
        .leave_lost_gpu(&|owner| world.get::<Brain>(Entity::from_bits(owner))?.perturbation());
    let (index, source, mut genomes) = (network.index, Source::Own, 0);
    for &(slot, occupant) in &loss.removed {
        let agent = Entity::from_bits(occupant.owner);
        if unseat(world, (agent, AgentLocation { network: index, source, slot, row: occupant.row, phase: 0 }))
        {
            world.get::<Brain>(agent).into_iter().for_each(Brain::lose);
            genomes += 1;
        }
    }
    if !loss.removed.is_empty() {
        world
            .resource_mut::<LifecycleQueue>()
            .forget(|location| (location.network, location.source) == (index, source));
    }
    (network.loss, network.seen) = (loss.error(genomes).or(network.loss.take()), None);
    loss.recovery.unwrap_or_else(|error| Faults::report(world, network.entity, error));
}
