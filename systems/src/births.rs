//! The one point in a tick at which agents get slots and lose them.

use bevy_ecs::{
    entity::{EntityHashMap, EntityHashSet},
    prelude::*,
};
use neurula_tensor::{Error, Perturbation, Result, Source, ensure};

use crate::{
    Brain, Faults, Lineage, Network, Seat,
    agent::{Roll, Taken},
    brain::Origin,
    conception::{self, Embryo},
    dispatch, plan,
    runtime::Runtime,
};

/// The agents that cannot be born and the networks that have no room for them, with the causes.
pub type Refusals = Vec<(Entity, Error)>;

pub fn births(world: &mut World) -> bevy_ecs::error::Result {
    let recorder = Runtime::of(world).map(|runtime| runtime.hardware.recorder.clone()).unwrap_or_default();
    let mut faults = recorder.time("births", || resolve(world))?;
    Runtime::scope(world, |world, runtime| {
        free_the_dead(world, runtime);
        runtime.tick += 1;
        runtime.engines.iter_mut().flatten().for_each(|engine| engine.litters = Default::default());
    })?;
    provide_buffers(world, &mut faults)?;
    for (entity, error) in faults {
        Faults::report(world, entity, error);
    }
    Ok(())
}

#[cfg(feature = "gpu")]
fn provide_buffers(world: &mut World, faults: &mut Refusals) -> Result<()> {
    Runtime::scope(world, |world, runtime| crate::resident::provide_buffers(world, runtime, faults))
}

#[cfg(not(feature = "gpu"))]
fn provide_buffers(_: &mut World, _: &mut Refusals) -> Result<()> {
    Ok(())
}

/// Brings the plans up to date and seats the agents that wait, between ticks. The dead keep their slots.
pub fn hasten(world: &mut World) -> Result<Refusals> {
    dispatch::place_layers(world)?;
    plan::replan_changed(world)?;
    let mut refused = resolve(world)?;
    provide_buffers(world, &mut refused)?;
    Ok(refused)
}

/// Seats the agents that wait. Those that cannot be born stay on the roll, as do those of a network that is
/// halted or not planned yet.
fn resolve(world: &mut World) -> Result<Refusals> {
    if world.get_resource::<Roll>().is_some_and(|roll| roll.births.is_empty()) {
        return Ok(Vec::new());
    }
    let Ward { born, refused, .. } = Runtime::scope(world, Ward::deliver)?;
    // Observers of these may use the runtime, so it is back in the world first.
    world.try_insert_batch(born).ok();
    Ok(refused)
}

/// A halted network keeps its dead, because children that wait for it may need them.
fn free_the_dead(world: &mut World, runtime: &mut Runtime) {
    let mut deaths = std::mem::take(&mut world.resource_mut::<Roll>().deaths);
    // The order decides who gets which row next.
    deaths.sort_unstable_by_key(|(_, seat)| std::cmp::Reverse(seat.row));
    deaths.retain_mut(|(agent, taken)| {
        let engine = runtime.engine(taken.engine);
        if engine.halted.is_none() {
            engine.vacate(*taken);
        } else if seat(world, *agent).is_some() {
            // From now on, the entity stands for its new brain.
            *agent = Entity::PLACEHOLDER;
        }
        engine.halted.is_some()
    });
    world.resource_mut::<Roll>().deaths = deaths;
}

/// What stands between an agent and its birth.
enum Readiness {
    Ready(Embryo),
    /// Its network cannot take agents yet.
    Waiting,
    /// This parent has not been born.
    After(Entity),
}

#[derive(Default)]
struct Ward {
    /// The seats that entities had at the last births, and have lost.
    dead: EntityHashMap<Taken>,
    born: Vec<(Entity, Lineage)>,
    waiting: EntityHashSet,
    refused: Refusals,
}

impl Ward {
    /// Works in waves, because a parent may be a newborn too.
    fn deliver(world: &mut World, runtime: &mut Runtime) -> Self {
        let mut roll = std::mem::take(&mut world.resource_mut::<Roll>().births);
        // A brain that was replaced before its birth is on the roll twice.
        let mut seen = EntityHashSet::with_capacity(roll.len());
        let is_unborn =
            |world: &World, agent| world.get::<Brain>(agent).is_some() && seat(world, agent).is_none();
        roll.retain(|&agent| is_unborn(world, agent) && seen.insert(agent));
        let dead = world.resource::<Roll>().deaths.iter().rev().copied().collect();
        let (mut ward, mut expected) = (Self { dead, ..Self::default() }, roll.clone());

        while !expected.is_empty() {
            let (mut ready, mut later) = (Vec::new(), Vec::new());
            for &agent in &expected {
                match ward.examine(world, runtime, agent) {
                    Ok(Readiness::Ready(embryo)) => ready.push(embryo),
                    Ok(Readiness::After(parent)) if !ward.waiting.contains(&parent) => {
                        later.push((agent, parent))
                    }
                    Ok(_) => drop(ward.waiting.insert(agent)),
                    Err(error) => ward.refused.push((agent, error)),
                }
            }
            if later.len() == expected.len() {
                let cause = |parent| Error::Missing(format!("its parent {parent} has not been born"));
                ward.refused.extend(later.drain(..).map(|(agent, parent)| (agent, cause(parent))));
            }
            ward.bear(world, runtime, ready);
            expected = later.into_iter().map(|(agent, _)| agent).collect();
        }
        roll.retain(|&agent| seat(world, agent).is_none());
        world.resource_mut::<Roll>().births = roll;
        ward
    }

    fn examine(&self, world: &World, runtime: &mut Runtime, agent: Entity) -> Result<Readiness> {
        let brain: &Brain = world.get(agent).expect("agents without a brain were dropped from the roll");
        if let Some(network) = brain.network() {
            let exists = world.get::<Network>(network).is_some();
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
            count = 1 + usize::from(crossover.is_some());
            for (found, parent) in parents.iter_mut().zip(entities) {
                *found = self.dead.get(&parent).copied().or_else(|| seat(world, parent));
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
        let parents = parents[0].zip(parents[1]).map(<[Taken; 2]>::from);
        let engine = match parents {
            Some([mother, father]) => {
                ensure!(mother.engine == father.engine, Invalid, "its parents are of different networks");
                Some(mother.engine)
            }
            None => brain.network().and_then(|network| runtime.by_network.get(&network).copied()),
        };
        let source = brain.source();
        let running = engine.and_then(|index| Some((index, runtime.engine(index).running(source)?)));
        let Some((engine, (plan, cohort))) = running else { return Ok(Readiness::Waiting) };

        brain.perturbation().iter().try_for_each(Perturbation::check)?;
        if let Some(mutation) = &brain.mutation {
            ensure!(source == Source::Own, Invalid, "it shares its weights, so it cannot be mutated");
            mutation.check(plan)?;
        }
        brain
            .with_given(|genome| genome.iter().try_for_each(|genome| genome.layout().require(&plan.layout)))
            .transpose()?;
        let parents = parents.map(|parents| parents.map(|parent| parent.slot));
        let lineages = parents.map(|slots| slots.map(|slot| cohort.occupant(slot).lineage));
        let (species, tick) = (plan.species, runtime.tick);
        let lineages = lineages.as_ref().map_or(&[][..], |both| &both[..count]);
        let lineage = runtime.engine(engine).litters.christen(species, tick, lineages, brain.key);
        Ok(Readiness::Ready(Embryo { agent, engine, source, parents, lineage }))
    }

    fn bear(&mut self, world: &mut World, runtime: &mut Runtime, mut ready: Vec<Embryo>) {
        // The order decides who gets which row, so it must not be that of parallel commands.
        ready.sort_by_key(|embryo| (embryo.engine, embryo.source as usize, embryo.lineage.id()));
        let hardware = runtime.hardware.clone();
        for litter in ready.chunk_by(|a, b| (a.engine, a.source) == (b.engine, b.source)) {
            let engine = runtime.engine(litter[0].engine);
            match conception::bear(world, engine, litter, &hardware) {
                Ok(seats) => {
                    for (embryo, seat) in litter.iter().zip(seats) {
                        embryo.brain(world).spend(engine.network);
                        world.get_mut::<Seat>(embryo.agent).expect("it was examined").0 = Some(seat);
                        self.born.push((embryo.agent, embryo.lineage));
                    }
                }
                Err(error) => {
                    engine.note_failure(&error);
                    self.refused.extend(litter.iter().map(|embryo| (embryo.agent, error.clone())));
                }
            }
        }
    }
}

pub fn seat(world: &World, agent: Entity) -> Option<Taken> {
    world.get::<Seat>(agent)?.0
}
