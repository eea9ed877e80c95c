//! Keeping a network's traits, species and family tree in step with its births and deaths.
//!
//! All three are kept by row, and hear of each birth and each death once. A network that has none of them is passed over.

mod species;

use bevy_ecs::prelude::*;
use neurula_runtime::Descent;
use neurula_tensor::{Result, Source};
use serde::{Deserialize, Serialize};

pub use self::species::classify_arrived;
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

    /// Takes out the species, if they are those of just these `newborns`. They can then go in with the lineages, which moves each
    /// entity once and not twice.
    pub fn take_species(&mut self, newborns: impl Iterator<Item = Entity>) -> Option<Vec<(Entity, Species)>> {
        let are_theirs =
            !self.species.is_empty() && self.species.iter().map(|&(agent, _)| agent).eq(newborns);
        are_theirs.then(|| std::mem::take(&mut self.species))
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
    species::classify(network, &mut speciation.0, &own).map(|()| speciation.0.is_started = true)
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
                species::inherit(world, network, arrivals, labels).err().map(|error| (network.entity, error)),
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
