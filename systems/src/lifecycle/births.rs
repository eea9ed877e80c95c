//! Which of the queued agents are born, and in what order.
//!
//! Births go in waves, because a parent may be a newborn too. Within a wave agents are sorted by id, so that rows do not
//! depend on the order of parallel commands. A child that cannot be born yet, for lack of memory or of a plan, is deferred:
//! its parents are noted, and keep their slots even if they die.

use std::collections::{HashMap, HashSet};

use bevy_ecs::{
    entity::{EntityHashMap, EntityHashSet},
    prelude::*,
};
use neurula_runtime::{Descent, GenomeSource, Newborn, Plan, check_mutation};
use neurula_tensor::{Error, Perturbation, PerturbationInternals, Result, Source, ensure};

use super::ancestry::Arrival;
use crate::{
    components::{
        brain::{Brain, Given, Origin},
        lineage::Lineage,
        ports::OneTickLate,
        seat::{Seat, location_of},
    },
    dna::creature::Life,
    network::{Loading, Network},
    resources::{
        executors::{Executors, NetworkState, is_alive},
        lifecycle_queue::{AgentLocation, LifecycleQueue, Parents, Refusals},
    },
};

/// An agent that has been checked, and has its id.
#[derive(Clone, Copy)]
struct PendingBirth {
    agent: Entity,
    network: u32,
    source: Source,
    /// The slots of the mother and the father.
    parents: Option<[u32; 2]>,
    descent: Descent,
    /// As in [`Newborn`].
    replaces: Option<u32>,
}

/// What stands between an agent and its birth.
enum Readiness {
    Ready(PendingBirth),
    /// Its network cannot take agents yet.
    Waiting,
    /// This parent has not been born.
    After(Entity),
}

#[derive(Default)]
pub struct BirthResolver {
    /// The agents that were unborn at the start, in the order of their commands.
    queue: Vec<Entity>,
    /// The world's, while the births last.
    lifecycle: LifecycleQueue,
    /// For each unborn parent, the places of its children in `queue`.
    blocked: EntityHashMap<Vec<usize>>,
    /// The agents that a later tick may yet see born as they are.
    postponed: Vec<Entity>,
    /// The networks and rows of the dead whose slots their children have taken.
    replaced: HashSet<(u32, u32)>,
    /// By network and row: the unborn children of each parent, as counted when a pool first lacked room.
    children: Option<HashMap<(u32, u32), usize>>,
    /// Whether the births will be undone, and so must leave the brains and the dead as they are.
    is_rehearsal: bool,
    /// The newborns that are clones, each with its original.
    clones: Vec<(Entity, Entity)>,
    /// The newborns that were creatures.
    creatures: Vec<(Entity, Life)>,
    pub born: Vec<(Entity, Lineage)>,
    /// Those of them whose networks follow their ancestry.
    pub arrivals: Vec<Arrival>,
    pub refused: Refusals,
}

impl BirthResolver {
    pub fn run(world: &mut World, executors: &mut Executors, is_rehearsal: bool) -> Self {
        let mut lifecycle = std::mem::take(&mut *world.resource_mut::<LifecycleQueue>());
        let mut queue = std::mem::take(&mut lifecycle.births);
        lifecycle.index_dead();
        // A brain that was replaced before its birth is in the queue twice.
        let mut seen = EntityHashSet::with_capacity(queue.len());
        queue.retain(|&agent| {
            world.get::<Brain>(agent).is_some() && location_of(world, agent).is_none() && seen.insert(agent)
        });
        warm_parents(world, executors, &queue);
        let (mut wave, mut waiting) = (Vec::from_iter(0..queue.len()), Vec::new());
        let mut resolver = Self { queue, lifecycle, is_rehearsal, ..Self::default() };

        while !wave.is_empty() {
            let (mut ready, born) = (Vec::with_capacity(wave.len()), resolver.born.len());
            for place in wave.drain(..) {
                let agent = resolver.queue[place];
                match resolver.examine(world, executors, agent) {
                    Ok(Readiness::Ready(birth)) => ready.push(birth),
                    Ok(Readiness::After(parent)) => resolver.blocked.entry(parent).or_default().push(place),
                    Ok(Readiness::Waiting) => waiting.push(agent),
                    Err(error) => resolver.refused.push((agent, error)),
                }
            }
            ready.sort_by_cached_key(|birth| (birth.network, birth.source as usize, birth.descent.id));
            for births in ready.chunk_by(|a, b| (a.network, a.source) == (b.network, b.source)) {
                resolver.bear(world, executors.network(births[0].network), births);
            }
            if resolver.blocked.is_empty() {
                break;
            }
            let parents = resolver.born[born..].iter();
            wave.extend(parents.filter_map(|(parent, _)| resolver.blocked.remove(parent)).flatten());
            wave.sort_unstable();
        }
        resolver.copy_states(world, executors);
        resolver.resume_lives(world, executors);
        resolver.requeue(world, waiting);
        resolver
    }

    /// Gives the clones among the newborns the states of their originals.
    fn copy_states(&mut self, world: &World, executors: &mut Executors) {
        for &(agent, original) in &self.clones {
            let from = self.lifecycle.former(original).or(location_of(world, original));
            let pair = from.zip(location_of(world, agent));
            if let Some((from, to)) =
                pair.filter(|(from, to)| (from.network, from.source) == (to.network, to.source))
            {
                let copied = executors.pool(to).copy_state(from.slot, to.slot);
                self.refused.extend(copied.err().map(|error| (agent, error)));
            }
        }
    }

    /// Gives the creatures among the newborns their states, and the outputs that they are owed.
    fn resume_lives(&mut self, world: &World, executors: &mut Executors) {
        for (agent, Life { state, late_output, .. }) in std::mem::take(&mut self.creatures) {
            let AgentLocation { network, source, slot, .. } =
                location_of(world, agent).expect("it has just been born");
            let NetworkState { entity, executor, .. } = executors.network(network);
            let mut resumed =
                executor.pool_mut(source).write_states([(slot, state.0.steps, state.split().1)]);
            if !late_output.is_empty() && world.get::<OneTickLate>(*entity).is_some() {
                resumed = resumed.and_then(|()| executor.owe(source, slot, &late_output));
            }
            self.refused.extend(resumed.err().map(|error| (agent, error)));
        }
    }

    /// Puts back those who were not born. The descendants of the `waiting` are no faults either.
    fn requeue(&mut self, world: &mut World, waiting: Vec<Entity>) {
        let waiting = self.with_descendants(waiting);
        let mut orphans = Vec::from_iter(
            self.blocked
                .iter()
                .flat_map(|(&parent, places)| places.iter().map(move |&place| (place, parent))),
        );
        orphans.sort_unstable();
        let cause = |parent| Error::Missing(format!("its parent {parent} has not been born"));
        self.refused.extend(orphans.into_iter().map(|(place, parent)| (self.queue[place], cause(parent))));

        let postponed = std::mem::take(&mut self.postponed);
        let later = self.with_descendants(postponed).into_iter().chain(waiting);
        let deferred = later
            .map(|agent| (agent, self.parents(world, agent)))
            .filter(|(_, parents)| parents.iter().any(Option::is_some))
            .collect();
        if self.born.len() == self.queue.len() {
            self.queue.clear();
        }
        self.queue.retain(|&agent| location_of(world, agent).is_none());
        let mut queue = world.resource_mut::<LifecycleQueue>();
        *queue = std::mem::take(&mut self.lifecycle);
        (queue.births, queue.deferred) = (std::mem::take(&mut self.queue), deferred);
        if !self.replaced.is_empty() {
            queue.deaths_mut().retain(|(_, dead)| !self.replaced.contains(&(dead.network, dead.row)));
        }
    }

    /// `agents` and all that are blocked by them, which no longer count as blocked.
    fn with_descendants(&mut self, mut agents: Vec<Entity>) -> Vec<Entity> {
        let mut next = 0;
        while let Some(parent) = agents.get(next) {
            agents.extend(self.blocked.remove(parent).into_iter().flatten().map(|place| self.queue[place]));
            next += 1;
        }
        agents
    }

    /// A parent is the brain that its entity had at the last births before the child was first examined.
    fn parents(&self, world: &World, agent: Entity) -> Parents {
        match world.get::<Brain>(agent).map(|brain| &brain.origin) {
            Some(&Origin::Child(entities, _)) => self.locate(world, agent, entities),
            _ => [None; 2],
        }
    }

    /// The same for a `child` whose brain names these parents.
    fn locate(&self, world: &World, child: Entity, [mother, father]: [Entity; 2]) -> Parents {
        let [first, second] = self.lifecycle.parents(child, [mother, father]);
        let first = first.or_else(|| location_of(world, mother));
        [first, second.or_else(|| if father == mother { first } else { location_of(world, father) })]
    }

    fn examine(&self, world: &World, executors: &mut Executors, agent: Entity) -> Result<Readiness> {
        let brain: &Brain = world.get(agent).expect("agents without a brain were dropped from the queue");
        if let Some(network) = brain.network() {
            let exists = world.get::<Network>(network).is_some();
            if !exists && world.get::<Loading>(network).is_some() {
                return Ok(Readiness::Waiting);
            }
            ensure!(
                exists,
                Missing,
                "its brain names {network}, which is not a network or has been despawned"
            );
        }
        ensure!(world.get::<Seat>(agent).is_some(), Missing, "its `Seat` was removed; give it a new brain");
        brain.require_fresh()?;

        let (mut parents, mut count) = ([None; 2], 0);
        if let Origin::Child(entities, crossover) = brain.origin {
            (parents, count) = (self.locate(world, agent, entities), 1 + usize::from(crossover.is_some()));
            for (found, parent) in parents.iter().zip(entities) {
                let Some(found) = found else {
                    let is_expected = world.get::<Brain>(parent).is_some();
                    ensure!(
                        is_expected,
                        Missing,
                        "its parent {parent} is no agent, or died before this tick"
                    );
                    return Ok(Readiness::After(parent));
                };
                ensure!(
                    found.source == Source::Own,
                    Invalid,
                    "its parent {parent} shares its weights and has no genome to pass on; use `Brain::from_template`"
                );
            }
        }
        let parents = parents[0].zip(parents[1]).map(<[AgentLocation; 2]>::from);
        let index = match parents {
            Some([mother, father]) => {
                ensure!(mother.network == father.network, Invalid, "its parents are of different networks");
                Some(mother.network)
            }
            None => brain.network().and_then(|network| executors.by_entity.get(&network).copied()),
        };
        let (Some(index), source) = (index, brain.source()) else { return Ok(Readiness::Waiting) };
        let is_key_taken = parents.is_none()
            && brain.key.is_some_and(|key| executors.network(index).has_founder(world, key));
        let NetworkState { executor, layout, planned, species, siblings, tick, .. } =
            executors.network(index);
        let Some((plan, pool)) = executor.running(source) else { return Ok(Readiness::Waiting) };

        brain.perturbation().iter().try_for_each(Perturbation::check)?;
        for mutation in &brain.mutations {
            ensure!(source == Source::Own, Invalid, "it shares its weights, so it cannot be mutated");
            check_mutation(mutation, plan)?;
        }
        let mut given = self.lifecycle.given_lineages.get(&agent).copied();
        for Given { genome, life } in brain.given().iter().flat_map(|given| given.iter()) {
            genome.layout().require(layout)?;
            plan.whole().require_wirings(genome.values())?;
            if let Some((life, planned)) = life.as_ref().zip(planned.as_ref()) {
                life.state.require((plan.whole(), planned.state_parts()))?;
                ensure!(
                    life.late_output.len().is_multiple_of(plan.outputs),
                    Invalid,
                    "the output that its creature is owed is of another network"
                );
                given = given.or(Some(life.lineage.0));
            }
        }
        let parents = parents.map(|parents| parents.map(|parent| parent.slot));
        let descents = parents.map(|slots| slots.map(|slot| pool.occupant(slot).descent));
        let (descents, key) =
            (descents.as_ref().map_or(&[][..], |both| &both[..count]), brain.key.filter(|_| !is_key_taken));
        let descent = given.unwrap_or_else(|| siblings.assign_id(*species, *tick, descents, key));
        Ok(Readiness::Ready(PendingBirth { agent, network: index, source, parents, descent, replaces: None }))
    }

    /// Adds `births` to one pool. If that cannot grow, children still get the room that their dead parents leave.
    fn bear(&mut self, world: &mut World, network: &mut NetworkState, births: &[PendingBirth]) {
        let Err(error) = self.add(world, network, births) else { return };
        let lacks_room = matches!(error.cause(), Error::Memory(_) | Error::Device(_));
        let may_pass = lacks_room || matches!(error.cause(), Error::Lost(_));
        let fitting = if lacks_room && !self.is_rehearsal {
            self.fitting_children(world, network, births)
        } else {
            Vec::new()
        };
        if !fitting.is_empty() {
            // If this fails too, they are refused with the others.
            self.add(world, network, &fitting).ok();
        }
        for birth in births.iter().filter(|birth| location_of(world, birth.agent).is_none()) {
            self.refused.push((birth.agent, error.clone()));
            self.postponed.extend(may_pass.then_some(birth.agent));
        }
    }

    /// The children among `births` that need no more memory: each takes the slot of a dead parent, or of its own
    /// entity's former brain, that no one else needs, or else a spare one.
    fn fitting_children(
        &mut self,
        world: &World,
        network: &NetworkState,
        births: &[PendingBirth],
    ) -> Vec<PendingBirth> {
        let children = self.children.take().unwrap_or_else(|| self.count_children(world));
        // With several stages, one could overwrite the parent before another fails.
        let is_one_stage = network.executor.plan().is_some_and(|plan| plan.segments.len() == 1);
        // A child's wiring is a copy of its mother's while the father's is still being read.
        let is_wired =
            |plan: &Plan| plan.whole().parameters.iter().any(|parameter| parameter.wiring().is_some());
        let replaceable = if network.executor.plan().is_some_and(is_wired) { 1 } else { 2 };
        let mut spare = network.executor.pool(Source::Own).spare_slots();
        let fit = |birth: &PendingBirth| {
            let is_free = |slot: u32, own_claims: usize| {
                let parent @ (_, location) = network.occupant(Source::Own, slot);
                is_one_stage
                    && children.get(&(location.network, location.row)).copied().unwrap_or(0) == own_claims
                    && !is_alive(world, parent)
            };
            let is_clone = world.get::<Brain>(birth.agent).is_some_and(|brain| brain.original.is_some());
            let former = self
                .lifecycle
                .former(birth.agent)
                .filter(|at| (at.network, at.source) == (birth.network, Source::Own));
            if is_clone || birth.source != Source::Own || (birth.parents.is_none() && former.is_none()) {
                return None;
            }
            let parent = birth.parents.into_iter().flatten().take(replaceable).find(|&slot| is_free(slot, 1));
            let replaces = parent.or(former.map(|at| at.slot).filter(|&slot| is_free(slot, 0)));
            spare = spare.checked_sub(replaces.is_none().into())?;
            Some(PendingBirth { replaces, ..*birth })
        };
        let fitting = births.iter().filter_map(fit).collect();
        self.children = Some(children);
        fitting
    }

    fn count_children(&self, world: &World) -> HashMap<(u32, u32), usize> {
        let mut children = HashMap::new();
        for &agent in self.queue.iter().filter(|&&agent| location_of(world, agent).is_none()) {
            let [mother, father] =
                self.parents(world, agent).map(|parent| parent.map(|parent| (parent.network, parent.row)));
            [mother, father.filter(|_| father != mother)]
                .into_iter()
                .flatten()
                .for_each(|parent| *children.entry(parent).or_default() += 1);
        }
        children
    }

    /// All of `births` are born, or none.
    fn add(&mut self, world: &mut World, network: &mut NetworkState, births: &[PendingBirth]) -> Result<()> {
        let source = births[0].source;
        let replaced = Vec::from_iter(
            births
                .iter()
                .filter_map(|birth| Some((network.index, network.occupant(source, birth.replaces?).1.row))),
        );
        let brains = Vec::from_iter(
            births.iter().map(|birth| world.get::<Brain>(birth.agent).expect("it was examined")),
        );
        let row = |slot| network.executor.pool(source).occupant(slot).row;
        let parents = Vec::from_iter(
            births
                .iter()
                .filter(|_| network.has_ancestry)
                .map(|birth| birth.parents.map(|slots| slots.map(row))),
        );
        let mut given = Vec::from_iter(brains.iter().map(|brain| brain.given()));
        let newborns = births.iter().zip(&brains).zip(&given).map(|((birth, brain), given)| Newborn {
            owner: birth.agent.to_bits(),
            descent: birth.descent,
            genome: match (&brain.origin, birth.parents, given.as_deref()) {
                (&Origin::Child(_, crossover), Some(parents), _) => GenomeSource::Parents(parents, crossover),
                (_, _, Some(Some(given))) => GenomeSource::Given(given.genome.values()),
                (&Origin::Perturbed(perturbation), ..) => GenomeSource::Perturbed(perturbation),
                (&Origin::Random(key), ..) => GenomeSource::Random(key),
                _ => GenomeSource::Template,
            },
            mutations: &brain.mutations,
            replaces: birth.replaces,
        });
        let slots = network.executor.add_agents(source, &Vec::from_iter(newborns))?;
        for (index, (birth, given)) in
            births.iter().zip(&mut given).enumerate().filter(|_| !self.is_rehearsal)
        {
            let mut life = given.as_deref_mut().and_then(|given| given.as_mut()?.life.take());
            if let Some(&parents) = parents.get(index) {
                let (at, traits) = (
                    network.occupant(source, slots[index]).1,
                    life.iter_mut().flat_map(|life| life.traits.drain(..)).collect(),
                );
                self.arrivals.push(Arrival {
                    agent: birth.agent,
                    at,
                    parents,
                    descent: birth.descent,
                    traits,
                });
            }
            self.creatures.extend(life.map(|life| (birth.agent, life)));
        }
        drop(given);
        brains.iter().filter(|_| !self.is_rehearsal).for_each(|brain| brain.spend(network.entity));
        self.replaced.extend(replaced);
        let originals =
            births.iter().zip(brains).filter_map(|(birth, brain)| Some((birth.agent, brain.original?)));
        self.clones.extend(originals);
        for (birth, slot) in births.iter().zip(slots) {
            world.get_mut::<Seat>(birth.agent).expect("it was examined").0 =
                Some(network.occupant(source, slot).1);
            network.register(birth.agent, birth.descent);
            self.born.push((birth.agent, Lineage(birth.descent)));
        }
        Ok(())
    }
}

/// Loads what the births of the `unborn` will read of their parents. Each link of that chain has a pass of its own.
fn warm_parents(world: &World, executors: &Executors, unborn: &[Entity]) {
    let mut parents = Vec::with_capacity(unborn.len());
    for brain in unborn.iter().filter_map(|&agent| world.get::<Brain>(agent)) {
        if let Origin::Child(entities, crossover) = &brain.origin {
            parents.extend_from_slice(&entities[..1 + usize::from(crossover.is_some())]);
        }
    }
    let parents = Vec::from_iter(parents.into_iter().filter_map(|parent| world.get_entity(parent).ok()));
    let seats = Vec::from_iter(parents.iter().filter_map(EntityRef::get::<Seat>));
    let locations = Vec::from_iter(seats.into_iter().map(|seat| seat.0));
    executors.warm(locations.into_iter().flatten());
}
