//! Keeping a network's traits, species and family tree in step with its births and deaths.
//!
//! All three are kept by row, and hear of each birth and each death once. A network that has none of them is passed over.

use bevy_ecs::prelude::*;
use neurula_runtime::{Descent, Mutation, host_chunk, mutation_variance};
use neurula_tensor::{Result, Source, platform::CAN_WAIT};
use serde::{Deserialize, Serialize};

use crate::{
    components::{
        brain::{Brain, Origin},
        family_tree::{FamilyTree, Pedigree},
        seat::location_of,
        species::{Census, Speciation, Species},
        traits::{BodyGenes, TraitTable, Traits},
    },
    resources::{
        executors::{Executors, NetworkState, is_alive},
        lifecycle_queue::{AgentLocation, LifecycleQueue, Refusals, TraitValues},
    },
};

/// A newborn of a network that has any of the three.
pub struct Arrival {
    pub agent: Entity,
    pub at: AgentLocation,
    /// The rows of its mother and its father.
    pub parents: Option<[u32; 2]>,
    pub descent: Descent,
    /// Those of the creature that it was.
    pub traits: TraitValues,
}

/// The components that agents should get or lose, once the executors are back in the world.
#[derive(Default)]
pub struct Labels {
    traits: Vec<(Entity, Traits)>,
    species: Vec<(Entity, Species)>,
    /// Whether each loses its traits, and its species.
    lost: Vec<(Entity, [bool; 2])>,
}

impl Labels {
    /// Adds what differs for each living agent of `network`.
    pub fn compare(&mut self, world: &World, network: &NetworkState) {
        let census = world.get::<Speciation>(network.entity);
        for (agent, at) in network.occupants().filter(|&occupant| is_alive(world, occupant)) {
            let traits = network.traits.as_ref().map(|table| table.traits(at.row));
            let (species, old) =
                (census.and_then(|census| census.0.species(at.row)), (world.get(agent), world.get(agent)));
            let lost = [traits.is_none() && old.0.is_some(), species.is_none() && old.1.is_some()];
            self.lost.extend(lost.contains(&true).then_some((agent, lost)));
            self.traits.extend(traits.filter(|traits| old.0 != Some(traits)).map(|traits| (agent, traits)));
            self.species
                .extend(species.filter(|species| old.1 != Some(species)).map(|species| (agent, species)));
        }
    }

    /// Has the `newborns` lose what their entities' earlier brains have left.
    pub fn renew(&mut self, world: &World, newborns: impl Iterator<Item = Entity>) {
        if world.component_id::<Traits>().or(world.component_id::<Species>()).is_none() {
            return;
        }
        for agent in newborns.map(|agent| world.entity(agent)) {
            let lost = [agent.contains::<Traits>(), agent.contains::<Species>()];
            self.lost.extend(lost.contains(&true).then_some((agent.id(), lost)));
        }
    }

    pub fn insert(self, world: &mut World) {
        for (agent, [traits, species]) in self.lost {
            world
                .get_entity_mut(agent)
                .into_iter()
                .filter(|_| traits)
                .for_each(|mut agent| _ = agent.remove::<Traits>());
            world
                .get_entity_mut(agent)
                .into_iter()
                .filter(|_| species)
                .for_each(|mut agent| _ = agent.remove::<Species>());
        }
        if !self.traits.is_empty() {
            world.resource_mut::<LifecycleQueue>().announced =
                self.traits.iter().rev().map(|&(agent, _)| agent).collect();
            world.try_insert_batch(self.traits).ok();
            world.resource_mut::<LifecycleQueue>().announced = Vec::new();
        }
        if !self.species.is_empty() {
            world.try_insert_batch(self.species).ok();
        }
    }
}

/// Before the births: takes in the three components as they have come and gone, and the traits that living agents were given.
pub fn adopt(world: &mut World, executors: &mut Executors, labels: &mut Labels, refused: &mut Refusals) {
    let mut changed = std::mem::take(&mut world.resource_mut::<LifecycleQueue>().ancestries);
    changed.sort_unstable();
    changed.dedup();
    changed.retain(|&entity| {
        let Some(&index) = executors.by_entity.get(&entity) else { return world.get_entity(entity).is_ok() };
        let network = executors.network(index);
        if network.executor.running(Source::Own).is_none() {
            return true;
        }
        let started = start(world, network).map_err(|error| refused.push((entity, error)));
        labels.compare(world, network);
        started.is_err()
    });
    let mut queue = world.resource_mut::<LifecycleQueue>();
    queue.ancestries = changed;
    let mut given = std::mem::take(&mut queue.given_traits);
    given.retain(|&agent, values| {
        let Some(at) = location_of(world, agent) else { return world.get::<Brain>(agent).is_some() };
        let network = executors.network(at.network);
        refused.extend(give(network, at.row, values).err().map(|error| (agent, error)));
        labels.traits.extend(network.traits.as_ref().map(|table| (agent, table.traits(at.row))));
        false
    });
    world.resource_mut::<LifecycleQueue>().given_traits = given;
}

/// Gives the agent in `row` those of the user's `values` that it can have, and fails if that is not all.
fn give(network: &mut NetworkState, row: u32, values: &TraitValues) -> Result<()> {
    let missing =
        || neurula_tensor::Error::Missing("it was given traits, but its network has no `BodyGenes`".into());
    let table = network.traits.as_mut().ok_or_else(missing)?;
    table.set(row, values.iter().map(|(name, value)| (&**name, *value)));
    table.require(values)
}

/// Has those of the three that are new take in the agents that there are, as founders.
fn start(world: &mut World, network: &mut NetworkState) -> Result<()> {
    bury(world, network);
    let genes = world.get::<BodyGenes>(network.entity);
    if genes != network.traits.as_ref().map(|table| &table.genes) {
        network.traits = genes.map(|genes| TraitTable::new(genes.clone(), network.traits.as_ref()));
    }
    network.has_ancestry = has_ancestry(world, network);
    let descent = |at: &AgentLocation| network.executor.pool(at.source).occupant(at.slot).descent;
    let mut agents = Vec::from_iter(network.occupants().map(|(_, at)| (at, descent(&at))));
    agents.sort_by_key(|(at, descent)| (descent.id, at.row));
    if let Some(mut tree) = world.get_mut::<FamilyTree>(network.entity).filter(|tree| !tree.0.is_started) {
        agents.iter().for_each(|&(at, descent)| tree.0.add(at.row, None, descent, network.tick));
        tree.0.is_started = true;
    }
    let Some(mut speciation) = world.get_mut::<Speciation>(network.entity).filter(|own| !own.0.is_started)
    else {
        return Ok(());
    };
    speciation.0.check()?;
    speciation.0.founded = speciation.0.founded.max(network.species_founded);
    let is_unsorted = |at: &AgentLocation| at.source == Source::Own && speciation.0.species(at.row).is_none();
    let own = Vec::from_iter(agents.into_iter().map(|(at, _)| at).filter(is_unsorted));
    classify(network, &mut speciation.0, &own).map(|()| speciation.0.is_started = true)
}

fn has_ancestry(world: &World, network: &NetworkState) -> bool {
    network.traits.is_some()
        || world.get::<Speciation>(network.entity).is_some()
        || world.get::<FamilyTree>(network.entity).is_some()
}

/// Tells the species and the tree of the rows that have been freed.
pub fn bury(world: &mut World, network: &mut NetworkState) {
    if network.freed_rows.is_empty() {
        return;
    }
    if let Some(mut speciation) = world.get_mut::<Speciation>(network.entity) {
        network.freed_rows.iter().for_each(|&row| speciation.0.remove(row));
    }
    if let Some(mut tree) = world.get_mut::<FamilyTree>(network.entity) {
        network.freed_rows.iter().for_each(|&row| tree.0.remove(row, network.tick));
    }
    network.freed_rows.clear();
}

/// After the births: gives the `arrivals`, which are in the order of their births, their traits, species and places in the tree.
pub fn follow(
    world: &mut World,
    executors: &mut Executors,
    mut arrivals: Vec<Arrival>,
    labels: &mut Labels,
    refused: &mut Refusals,
) {
    arrivals.sort_by_key(|arrival| arrival.at.network);
    for arrivals in arrivals.chunk_by(|a, b| a.at.network == b.at.network) {
        let network = executors.network(arrivals[0].at.network);
        bury(world, network);
        if network.traits.is_some() {
            inherit_traits(world, network, arrivals, labels, refused);
        }
        if let Some(mut tree) = world.get_mut::<FamilyTree>(network.entity).filter(|tree| tree.0.is_started) {
            arrivals.iter().for_each(|own| {
                tree.0.add(own.at.row, own.parents.map(|[mother, _]| mother), own.descent, network.tick)
            });
        }
        if world.get::<Speciation>(network.entity).is_some_and(|speciation| speciation.0.is_started) {
            refused.extend(
                inherit_species(world, network, arrivals, labels).err().map(|error| (network.entity, error)),
            );
        }
    }
}

fn brain_of<'w>(world: &'w World, arrival: &Arrival) -> &'w Brain {
    world.get(arrival.agent).expect("it has just been born")
}

fn inherit_traits(
    world: &mut World,
    network: &mut NetworkState,
    arrivals: &[Arrival],
    labels: &mut Labels,
    refused: &mut Refusals,
) {
    let mut given = std::mem::take(&mut world.resource_mut::<LifecycleQueue>().given_traits);
    for arrival @ &Arrival { agent, at: AgentLocation { row, .. }, parents, descent, ref traits } in arrivals
    {
        let (brain, table) =
            (brain_of(world, arrival), network.traits.as_mut().expect("the caller has checked"));
        let crossover = if let Origin::Child(_, crossover) = brain.origin { crossover } else { None };
        table.inherit(row, parents.map(|parents| (parents, crossover)), &brain.mutations, descent.noise());
        table.set(row, traits.iter().map(|(name, value)| (&**name, *value)));
        refused.extend(
            given
                .remove(&agent)
                .and_then(|values| give(network, row, &values).err())
                .map(|error| (agent, error)),
        );
        labels.traits.extend(network.traits.as_ref().map(|table| (agent, table.traits(row))));
    }
    world.resource_mut::<LifecycleQueue>().given_traits = given;
}

fn inherit_species(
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
fn classify(network: &mut NetworkState, census: &mut Census, agents: &[AgentLocation]) -> Result<()> {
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

/// All that a network has of the three, for a snapshot or a frame. The fields are part of a snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ancestry {
    genes: Option<BodyGenes>,
    /// That of the genes which the network had at its last births.
    traits: Option<TraitTable>,
    census: Option<Census>,
    pedigree: Option<Pedigree>,
    freed_rows: Vec<u32>,
}

impl Ancestry {
    pub fn of(world: &World, network: &NetworkState) -> Self {
        Self {
            genes: world.get(network.entity).cloned(),
            traits: network.traits.clone(),
            census: world.get::<Speciation>(network.entity).map(|speciation| speciation.0.clone()),
            pedigree: world.get::<FamilyTree>(network.entity).map(|tree| tree.0.clone()),
            freed_rows: network.freed_rows.clone(),
        }
    }

    /// Fails unless it can be that of a network whose genomes have this `length`.
    pub fn require_length(&self, length: usize) -> Result<()> {
        self.census.iter().try_for_each(|census| census.require_length(length))
    }

    /// Gives it to a network that has the agents which it had then, and labels those.
    pub fn restore(self, world: &mut World, entity: Entity) -> Result<()> {
        let founded = self.census.as_ref().map_or(0, |census| census.founded);
        let Ok(mut holder) = world.get_entity_mut(entity) else { return Ok(()) };
        match self.genes {
            Some(genes) if holder.get() != Some(&genes) => _ = holder.insert(genes),
            Some(_) => {}
            None => _ = holder.remove::<BodyGenes>(),
        }
        // Inserting one of these starts it anew.
        match self.census {
            Some(census) => holder.entry::<Speciation>().or_default().get_mut().0 = census,
            None => _ = holder.remove::<Speciation>(),
        }
        match self.pedigree {
            Some(pedigree) => holder.entry::<FamilyTree>().or_default().get_mut().0 = pedigree,
            None => _ = holder.remove::<FamilyTree>(),
        }
        let mut labels = Labels::default();
        Executors::scope(world, |world, executors| {
            let network = executors.of_entity(entity);
            (network.traits, network.freed_rows, network.species_founded) =
                (self.traits, self.freed_rows, founded);
            network.has_ancestry = has_ancestry(world, network);
            labels.compare(world, network);
            // It may have been taken before its network had seen a change.
            world.resource_mut::<LifecycleQueue>().ancestries.extend(network.has_ancestry.then_some(entity));
        })?;
        labels.insert(world);
        Ok(())
    }
}
