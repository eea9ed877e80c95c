//! The DNA system: flatten and restore the parameters of networks and agents, and take agents out of a world.
//!
//! These work on demand, between ticks or from an exclusive system. An agent's own genome is read from its executor, and
//! any other from its network's layers. Asking about an agent that is not born yet resolves the waiting births, and so does
//! every change, which no child that was spawned before it inherits.

mod breeding;
pub(crate) mod creature;
pub(crate) mod genome;
mod genomes;
mod migration;

use bevy_ecs::prelude::*;
use neurula_runtime::host_chunk;
use neurula_tensor::{
    Context, DType, DTypeInternals, Error, Noise, Parameter, Result, Source, ensure, platform::memory,
};

use self::creature::Life;
pub use self::{
    creature::{AgentState, Creature},
    genome::{Entry, Genome, Layout},
    genomes::Genomes,
    migration::Migration,
};
pub use crate::resources::faults::place;
use crate::{
    components::{
        brain::{Brain, Origin},
        lineage::Lineage,
        seat::location_of,
        species::Speciation,
    },
    lifecycle::{flush_births, rehearse_births},
    network::{
        blueprint::{Blueprint, BlueprintInternals},
        tree,
    },
    resources::{
        executors::{Executors, NetworkState, is_alive},
        lifecycle_queue::{AgentLocation, LifecycleQueue},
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

impl Creature {
    /// A copy of an agent. One that shares its weights gets them as its genome.
    pub fn of(world: &mut World, agent: Entity) -> Result<Self> {
        let at = locate_agent(world, agent)?;
        let genome = flatten(world, agent)?;
        let life = Executors::scope(world, |world, executors| {
            let (network, mut stored) = (executors.network(at.network), None);
            network.executor.store_slots(at.source, &[at.slot], &mut |_, agent| {
                stored = Some((agent.occupant.descent, agent.position, agent.state, agent.late_output));
                Ok(())
            })?;
            let (descent, steps, values, late_output) = stored.expect("it has a slot");
            let (queue, held) = (
                world.resource::<LifecycleQueue>(),
                world.resource::<crate::forward::held_outputs::HeldOutputs>(),
            );
            let mut table =
                network.traits.as_ref().map(|table| table.traits(at.row).to_values()).unwrap_or_default();
            for (name, value) in queue.given_traits.get(&agent).into_iter().flatten() {
                table.iter_mut().filter(|(own, _)| own == name).for_each(|(_, own)| *own = *value);
            }
            Ok::<_, Error>(Life {
                state: AgentState::new(network.states()?, steps, values, &genome),
                lineage: Lineage(queue.given_lineages.get(&agent).copied().unwrap_or(descent)),
                traits: table,
                late_output: held.0.get(&agent).map_or(late_output, |(_, output)| output.clone()),
            })
        });
        Ok(Self { life: life.flatten().at(|| place(world, agent))?, genome })
    }
}

/// What an agent remembers, on any backend.
pub fn state(world: &mut World, agent: Entity) -> Result<AgentState> {
    Creature::of(world, agent).map(|creature| creature.life.state)
}

/// Gives an agent a `state` that it, or another agent of such a network, has had and that you may have edited.
///
/// In a network with attention or positions, that of an agent which has taken no step cannot be edited.
pub fn set_state(world: &mut World, agent: Entity, state: &AgentState) -> Result<()> {
    let at = locate_agent(world, agent)?;
    let genome = (state.0.steps == 0).then(|| flatten(world, agent)).transpose()?;
    let written = Executors::scope(world, |_, executors| {
        let network = executors.network(at.network);
        let states = network.states()?;
        state.require(states)?;
        let is_edited =
            genome.is_some_and(|genome| *state != AgentState::new(states, 0, Vec::new(), &genome));
        let counts_steps = network.executor.plan().is_some_and(|plan| plan.context.is_some());
        ensure!(
            !is_edited || !counts_steps,
            Invalid,
            "its network counts steps, so a state from before the first cannot be edited"
        );
        network.executor.pool_mut(at.source).write_states([(
            at.slot,
            state.0.steps.max(is_edited.into()),
            state.split().1,
        )])
    });
    written.flatten().at(|| place(world, agent))
}

/// Replaces the layers of `network` by `layers` with their own weights, and moves its agents to those.
pub fn reload(world: &mut World, network: Entity, layers: Blueprint) -> Result<()> {
    if world.get::<crate::network::Network>(network).is_some() {
        return Migration::to(layers).replace(world, network, false);
    }
    let config = world.get(network).copied().unwrap_or_default();
    world.get_entity_mut(network).into_iter().for_each(|entity| layers.clone().config(config).insert(entity));
    Ok(())
}

fn locate_agent(world: &mut World, agent: Entity) -> Result<AgentLocation> {
    let missing = || Err(Error::Missing("it is no agent, or has been despawned".into()));
    if world.get::<Brain>(agent).is_some() { locate(world, agent) } else { missing() }
        .at(|| place(world, agent))
}

/// The layout of the genome of a network or an agent.
pub fn layout(world: &World, entity: Entity) -> Result<Layout> {
    Ok(Blueprint::read(world, network_of(world, entity)).at(|| place(world, entity))?.layout())
}

/// The genome of a network or an agent, wherever and however it is stored.
pub fn flatten(world: &mut World, entity: Entity) -> Result<Genome> {
    let genome = if has_own_genome(world, entity) {
        in_network(world, entity, |network, slot| {
            let mut values = vec![0.0; network.layout.len()];
            network.executor.pool_mut(Source::Own).read_genomes(&[slot], &mut values)?;
            Genome::new(network.layout.clone(), values)
        })
    } else if world.get::<Brain>(entity).is_some_and(|brain| brain.perturbation().is_some()) {
        Blueprint::of(world, entity).map(|blueprint| blueprint.genome())
    } else {
        Blueprint::read(world, network_of(world, entity)).map(|blueprint| blueprint.genome())
    };
    genome.at(|| place(world, entity))
}

/// As [`flatten`], with the weights that an agent's plastic layers have learned in the place of those that it was born with.
/// Give it to `Brain::from_genome`, or [`restore`] it to the agent before that breeds, and its children start from them.
pub fn learned(world: &mut World, entity: Entity) -> Result<Genome> {
    let mut genome = flatten(world, entity)?;
    let Some(AgentLocation { network, source, slot, .. }) = location_of(world, entity) else {
        return Ok(genome);
    };
    let read = Executors::scope(world, |_, executors| {
        let executor = &mut executors.network(network).executor;
        executor.halted().cloned().map_or(Ok(()), Err)?;
        let (plan, pool) = executor.running(source).expect("a network with agents has a plan");
        pool.put_learned(plan, &[slot], genome.values_mut())
    });
    read.flatten().map(|()| genome).at(|| place(world, entity))
}

/// Gives a network, or an agent with its own genome, the values of `genome`, which f16 and bf16 round at
/// random, as they do a [`Mutation`](neurula_runtime::Mutation). Restoring what was flattened changes no bit. State is left
/// as it is. Agents that wait to be born are born first, so none of them inherits the change.
pub fn restore(world: &mut World, entity: Entity, genome: &Genome) -> Result<()> {
    if world.get_resource::<LifecycleQueue>().is_some_and(|queue| !queue.births.is_empty())
        && Executors::of(world).is_some()
    {
        flush_births(world)?;
    }
    let restored = if has_own_genome(world, entity) {
        in_network(world, entity, |network, slot| {
            genome.layout().require(&network.layout)?;
            let noise = rounding_noise(network, network.executor.pool(Source::Own).occupant(slot).descent.id);
            let plan = network.executor.plan().expect("a network with agents has a plan");
            plan.whole().require_wirings(genome.values())?;
            let genome = rounded(genome, &plan.whole().parameters, noise);
            network.executor.pool_mut(Source::Own).write_genomes(&[slot], genome.values())
        })
    } else if world.get::<Brain>(entity).is_some() {
        Err(Error::Invalid(
            "it shares its weights; restore its network, or give it `Brain::from_genome`".into(),
        ))
    } else {
        let blueprint = Blueprint::read(world, entity).and_then(|blueprint| {
            genome.layout().require(&blueprint.layout())?;
            let noise = Executors::of(world)
                .map_or(Noise::new(0), |executors| rounding_noise(executors.of_entity(entity), 0));
            let genome = rounded(genome, blueprint.parameters(), noise);
            blueprint.with_genome(&genome)
        });
        blueprint.map(|blueprint| tree::write_back(world, entity, blueprint.layers()))
    };
    if let Some(at) = location_of(world, entity).filter(|_| restored.is_ok()) {
        world
            .get_mut::<Speciation>(network_of(world, entity))
            .into_iter()
            .for_each(|mut own| own.0.doubt(at.row));
    }
    restored.at(|| place(world, entity))
}

/// A stream that no other change to the genome with this `id` has had, and that is the same in every run.
fn rounding_noise(network: &mut NetworkState, id: u64) -> Noise {
    // Births fork the same two numbers the other way round.
    let stream = Noise::new(network.tick).fork(id);
    stream.fork(network.siblings.count(stream))
}

fn rounded(genome: &Genome, parameters: &[Parameter], noise: Noise) -> Genome {
    let mut genome = genome.clone();
    for Parameter { dtype, genes, .. } in parameters.iter().filter(|parameter| parameter.dtype != DType::F32)
    {
        for (gene, value) in genes.clone().zip(&mut genome.values_mut()[genes.clone()]) {
            *value = dtype.round_at_random(*value, noise.uniform(gene as u64));
        }
    }
    genome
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
/// Those that wait to be born are there as they would be, and go on waiting.
pub fn flatten_population(world: &mut World, network: Entity) -> Result<(Vec<Entity>, Vec<f32>)> {
    let population = rehearse_births(world, |world, executors| {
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

/// Calls `work` with the network and the slot of an agent that has its own genome.
fn in_network<T>(
    world: &mut World,
    agent: Entity,
    work: impl FnOnce(&mut NetworkState, u32) -> Result<T>,
) -> Result<T> {
    let location = locate(world, agent)?;
    Executors::scope(world, |_, executors| work(executors.network(location.network), location.slot))?
}

fn locate(world: &mut World, agent: Entity) -> Result<AgentLocation> {
    if let Some(location) = location_of(world, agent) {
        return Ok(location);
    }
    let refusal = flush_births(world)?.into_iter().find(|(refused, _)| *refused == agent);
    // An agent whose new brain cannot be born keeps its old genome.
    let former = world.resource::<LifecycleQueue>().former(agent).filter(|at| at.source == Source::Own);
    location_of(world, agent).or(former).ok_or_else(|| {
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
