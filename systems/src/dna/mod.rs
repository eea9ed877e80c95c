//! The DNA system: flatten, restore and compare the parameters of networks and agents.

mod behaviour;
mod diff;
mod distances;
mod genome;
mod population;

use bevy_ecs::prelude::*;
use neurula_tensor::{Context, Error, Result, Source};

pub use self::{
    behaviour::{Behaviour, Divergence},
    diff::{Comparison, Distance, Finding, Group, Parameters, Picture, Report, TensorDiff, diff},
    distances::Distances,
    genome::{Entry, Genome, Layout},
    population::{Diversity, Population},
};
use crate::{
    Blueprint, Brain, agent::Taken, births, brain::Origin, cohort::Cohort, fault, runtime::Runtime, tree,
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
    } else if world.get::<Brain>(entity).is_some_and(|brain| brain.perturbation().is_some()) {
        Blueprint::of(world, entity).map(|blueprint| blueprint.genome())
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

/// The network of an agent, or else the entity itself. An unborn child's is that of its mother.
pub(crate) fn network_of(world: &World, entity: Entity) -> Entity {
    /// Unborn children may be each other's mothers.
    const MOST_GENERATIONS: usize = 1 << 16;
    let mother = |&child: &Entity| match world.get::<Brain>(child)?.origin {
        Origin::Child([mother, _], _) => Some(mother),
        _ => None,
    };
    let mut ancestors = std::iter::successors(Some(entity), mother).take(MOST_GENERATIONS);
    ancestors.find_map(|agent| world.get::<Brain>(agent)?.network()).unwrap_or(entity)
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
    let seat = seat(world, agent)?;
    Runtime::scope(world, |_, runtime| {
        let engine = runtime.engine(seat.engine);
        let plan = engine.plan.as_ref().expect("a network with agents has a plan");
        work(&mut engine.cohorts[seat.source as usize], seat.slot, &plan.layout)
    })?
}

fn seat(world: &mut World, agent: Entity) -> Result<Taken> {
    if let Some(seat) = births::seat(world, agent) {
        return Ok(seat);
    }
    let refusal = births::hasten(world)?.into_iter().find(|(refused, _)| *refused == agent);
    births::seat(world, agent).ok_or_else(|| {
        let network = network_of(world, agent);
        let halt = Runtime::of(world)
            .and_then(|runtime| runtime.engine(*runtime.by_network.get(&network)?).halted.clone());
        refusal
            .map(|(_, error)| error)
            .or(halt)
            .unwrap_or_else(|| Error::Missing("it has not been born".into()))
    })
}
