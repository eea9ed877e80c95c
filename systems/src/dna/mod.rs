//! The DNA system: flatten and restore the parameters of networks and agents.
//!
//! These work on demand, between ticks or from an exclusive system. An agent's own genome is read from its executor, and
//! any other from its network's layers. Asking about an agent that is not born yet resolves the waiting births.

pub(crate) mod genome;

use std::sync::Arc;

use bevy_ecs::prelude::*;
use neurula_runtime::{AgentPool, host_chunk};
use neurula_tensor::{Context, Error, Result, Source, platform::memory};

pub use self::genome::{Entry, Genome, Layout};
pub use crate::resources::faults::place;
use crate::{
    components::{
        brain::{Brain, Origin},
        seat::location_of,
    },
    lifecycle::flush_births,
    network::{blueprint::Blueprint, tree},
    resources::{
        executors::{Executors, is_alive},
        lifecycle_queue::AgentLocation,
    },
};

impl Blueprint {
    /// A copy of a network, or of an agent's network with that agent's weights.
    pub fn of(world: &mut World, entity: Entity) -> Result<Self> {
        if world.get::<Brain>(entity).is_none() {
            return Self::read(world, entity).at(|| place(world, entity));
        }
        if let Some(perturbation) = world.get::<Brain>(entity).and_then(Brain::perturbation) {
            return Self::read(world, network_of(world, entity))?.perturbed(perturbation);
        }
        let genome = flatten(world, entity)?;
        Self::read(world, network_of(world, entity))?.with_genome(&genome)
    }
}

/// The layout of the genome of a network or an agent.
pub fn layout(world: &World, entity: Entity) -> Result<Layout> {
    Ok(Blueprint::read(world, network_of(world, entity)).at(|| place(world, entity))?.layout())
}

/// The genome of a network or an agent, wherever and however it is stored.
pub fn flatten(world: &mut World, entity: Entity) -> Result<Genome> {
    let genome = if has_own_genome(world, entity) {
        in_pool(world, entity, |pool, slot, layout| {
            let mut values = vec![0.0; layout.len()];
            pool.read_genomes(&[slot], &mut values)?;
            Genome::new(layout.clone(), values)
        })
    } else if world.get::<Brain>(entity).is_some_and(|brain| brain.perturbation().is_some()) {
        Blueprint::of(world, entity).map(|blueprint| blueprint.genome())
    } else {
        Blueprint::read(world, network_of(world, entity)).map(|blueprint| blueprint.genome())
    };
    genome.at(|| place(world, entity))
}

/// Gives a network, or an agent with its own genome, the values of `genome`, rounded to each tensor's
/// dtype. Restoring what was flattened changes no bit. State is left as it is.
pub fn restore(world: &mut World, entity: Entity, genome: &Genome) -> Result<()> {
    let restored = if has_own_genome(world, entity) {
        in_pool(world, entity, |pool, slot, layout| {
            genome.layout().require(layout)?;
            pool.write_genomes(&[slot], genome.values())
        })
    } else if world.get::<Brain>(entity).is_some() {
        Err(Error::Invalid(
            "it shares its weights; restore its network, or give it `Brain::from_genome`".into(),
        ))
    } else {
        let blueprint = Blueprint::read(world, entity).and_then(|blueprint| blueprint.with_genome(genome));
        blueprint.map(|blueprint| tree::write_back(world, entity, blueprint.layers()))
    };
    restored.at(|| place(world, entity))
}

/// The network of an agent, or else the entity itself. An unborn child's is that of its mother.
pub(crate) fn network_of(world: &World, entity: Entity) -> Entity {
    /// Unborn children may be each other's mothers.
    const MAX_GENERATIONS: usize = 1 << 16;
    let mother = |&child: &Entity| match world.get::<Brain>(child)?.origin {
        Origin::Child([mother, _], _) => Some(mother),
        _ => None,
    };
    let mut ancestors = std::iter::successors(Some(entity), mother).take(MAX_GENERATIONS);
    ancestors.find_map(|agent| world.get::<Brain>(agent)?.network()).unwrap_or(entity)
}

fn has_own_genome(world: &World, entity: Entity) -> bool {
    world.get::<Brain>(entity).is_some_and(|brain| brain.source() == Source::Own)
}

/// The living agents of `network` that have genomes of their own, in the order of their ids, and those genomes end to end.
pub fn flatten_population(world: &mut World, network: Entity) -> Result<(Vec<Entity>, Vec<f32>)> {
    flush_births(world)?;
    let population = Executors::scope(world, |world, executors| {
        let Some(&index) = executors.by_entity.get(&network) else { return Ok(Default::default()) };
        let network = executors.network(index);
        let mut slots = network.executor.pool(Source::Own).taken();
        slots.retain(|&slot| is_alive(world, network.occupant(Source::Own, slot)));
        slots.sort_by_key(|&slot| network.executor.pool(Source::Own).occupant(slot).descent.id);
        let (agents, length) =
            (slots.iter().map(|&slot| network.occupant(Source::Own, slot).0).collect(), network.layout.len());
        let (mut values, chunk) =
            (memory::zeros(slots.len().saturating_mul(length), "the members' values")?, host_chunk(length));
        for (slots, genomes) in slots.chunks(chunk).zip(values.chunks_mut((chunk * length).max(1))) {
            network.executor.pool_mut(Source::Own).read_genomes(slots, genomes)?;
        }
        Ok::<_, Error>((agents, values))
    })?;
    population.at(|| place(world, network))
}

/// Calls `work` with an agent's pool, its slot and the layout of the genomes there.
fn in_pool<T>(
    world: &mut World,
    agent: Entity,
    work: impl FnOnce(&mut AgentPool, u32, &Arc<Layout>) -> Result<T>,
) -> Result<T> {
    let location = locate(world, agent)?;
    Executors::scope(world, |_, executors| {
        let network = executors.network(location.network);
        work(network.executor.pool_mut(location.source), location.slot, &network.layout)
    })?
}

fn locate(world: &mut World, agent: Entity) -> Result<AgentLocation> {
    if let Some(location) = location_of(world, agent) {
        return Ok(location);
    }
    let refusal = flush_births(world)?.into_iter().find(|(refused, _)| *refused == agent);
    location_of(world, agent).ok_or_else(|| {
        let network = network_of(world, agent);
        let halt = Executors::of(world).and_then(|executors| {
            executors.network(*executors.by_entity.get(&network)?).executor.halted().cloned()
        });
        refusal
            .map(|(_, error)| error)
            .or(halt)
            .unwrap_or_else(|| Error::Missing("it has not been born".into()))
    })
}
