//! The DNA system: flatten, restore and compare the parameters of networks and agents.
//!
//! These functions work on demand, between ticks or from an exclusive system. An agent with shared
//! weights stands for its network. Asking about an agent that is not born yet resolves the waiting births.

mod diff;
mod genome;

use bevy_ecs::prelude::*;
use neurula_tensor::{Context, Error, Result, Source};

pub use self::{
    diff::{Distance, Parameters, Report, TensorDiff, diff},
    genome::{Entry, Genome, Layout},
};
use crate::{
    Blueprint, Brain, Seat, agent::Taken, births, cohort::Cohort, dispatch, fault, plan, runtime::Runtime,
    tree,
};

/// The layout of the genome of a network or an agent.
pub fn layout(world: &World, entity: Entity) -> Result<Layout> {
    Ok(Blueprint::read(world, network_of(world, entity)).at(|| fault::place(world, entity))?.layout())
}

/// The genome of a network or an agent, wherever and however it is stored.
pub fn flatten(world: &mut World, entity: Entity) -> Result<Genome> {
    let genome = if has_own_genome(world, entity) {
        in_pool(world, entity, |cohort, slot, layout| {
            let mut values = vec![0.0; layout.len()];
            cohort.read_genomes(&[slot], &mut values)?;
            Genome::new(layout.clone(), values)
        })
    } else {
        Blueprint::read(world, network_of(world, entity)).map(|blueprint| blueprint.genome())
    };
    genome.at(|| fault::place(world, entity))
}

/// Gives a network, or an agent with its own genome, the values of `genome`, rounded to each tensor's
/// dtype. Restoring what was flattened changes no bit. State is left as it is.
pub fn restore(world: &mut World, entity: Entity, genome: &Genome) -> Result<()> {
    let restored = if has_own_genome(world, entity) {
        in_pool(world, entity, |cohort, slot, layout| {
            genome.layout().require(layout)?;
            cohort.write_genomes(&[slot], genome.values())
        })
    } else if world.get::<Brain>(entity).is_some() {
        Err(Error::Invalid(
            "it shares its weights; restore its network, or give it `Brain::from_genome`".into(),
        ))
    } else {
        let blueprint = Blueprint::read(world, entity).and_then(|blueprint| blueprint.with_genome(genome));
        blueprint.map(|blueprint| tree::write_back(world, entity, blueprint.layers()))
    };
    restored.at(|| fault::place(world, entity))
}

/// Compares two networks or agents, tensor by tensor and in total.
pub fn compare(world: &mut World, a: Entity, b: Entity) -> Result<Report> {
    Ok(diff(&Blueprint::of(world, a)?, &Blueprint::of(world, b)?))
}

fn network_of(world: &World, entity: Entity) -> Entity {
    world.get::<Brain>(entity).map_or(entity, Brain::network)
}

fn has_own_genome(world: &World, entity: Entity) -> bool {
    world.get::<Brain>(entity).is_some_and(|brain| brain.source() == Source::Own)
}

/// Calls `work` with an agent's cohort, its slot and the layout of the genomes there.
fn in_pool<T>(
    world: &mut World,
    agent: Entity,
    work: impl FnOnce(&mut Cohort, u32, &std::sync::Arc<Layout>) -> Result<T>,
) -> Result<T> {
    Runtime::scope(world, |world, runtime| {
        let seat = seat(world, runtime, agent)?;
        let engine = runtime.engine(seat.engine);
        let plan = engine.plan.as_ref().expect("a network with agents has a plan");
        work(&mut engine.cohorts[seat.source as usize], seat.slot, &plan.layout)
    })?
}

fn seat(world: &mut World, runtime: &mut Runtime, agent: Entity) -> Result<Taken> {
    let taken = |world: &World| world.get::<Seat>(agent).and_then(|seat| seat.0);
    if let Some(seat) = taken(world) {
        return Ok(seat);
    }
    dispatch::place_layers(world, runtime);
    plan::replan_changed(world, runtime);
    let refusal = births::resolve(world, runtime).into_iter().find(|(refused, _)| *refused == agent);
    taken(world).ok_or_else(|| {
        let engine = runtime.by_network.get(&network_of(world, agent)).copied();
        let halt = engine.and_then(|index| runtime.engine(index).halted.clone());
        refusal
            .map(|(_, error)| error)
            .or(halt)
            .unwrap_or_else(|| Error::Missing("it has not been born".into()))
    })
}
