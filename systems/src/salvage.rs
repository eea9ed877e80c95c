//! What becomes of networks whose GPU has been lost.
//!
//! Shared weights are in the layers, and perturbations in the brains, so those agents go on. State that was on the
//! device starts clean. An agent whose genome was there loses its seat.

use bevy_ecs::prelude::*;
use neurula_tensor::{Error, Perturbation, Result, Source};

use crate::{
    Brain, Faults, Hardware, Seat,
    agent::{Roll, Taken},
    cohort::{Cohort, Occupant},
    runtime::{Engine, Runtime},
};

/// Leaves no stage on a lost GPU, and notes what went with it. Dispatch then moves unpinned networks to the CPU, and
/// pinned ones halt.
pub fn salvage(world: &mut World, Runtime { engines, hardware, .. }: &mut Runtime) {
    for (index, engine) in (0..).zip(engines) {
        let is_exposed =
            |engine: &&mut Engine| engine.cohorts.iter().any(|cohort| cohort.on_gpu().next().is_some());
        // Asking the device would take much of a resident tick.
        let is_lost = |engine: &&mut Engine| hardware.gpu_is_lost(!engine.resident);
        let Some(engine) = engine.as_mut().filter(is_exposed).filter(is_lost) else { continue };
        let genomes = unseat_owners(world, index, engine);
        let states: usize = engine.cohorts.iter_mut().map(clear_states).sum();
        if genomes + states > 0 {
            let losses = format!(
                "the GPU was lost, and with it the genomes of {genomes} agents and the state of {states} more, which \
                 start clean"
            );
            engine.loss = Some(Error::Lost(losses));
        }
        (engine.shuns_gpu, engine.seen) = (true, None);
        if let Err(error) =
            engine.cohorts.iter_mut().try_for_each(|cohort| restation(world, cohort, hardware))
        {
            Faults::report(world, engine.network, error);
        }
    }
}

/// Returns how many living agents had a part of their genome on the GPU.
fn unseat_owners(world: &mut World, index: u32, engine: &mut Engine) -> usize {
    let source = Source::Own;
    let cohort = &engine.cohorts[source as usize];
    if cohort.on_gpu().all(|program| program.used_parameters().next().is_none()) {
        return 0;
    }
    let describe = |slot| (slot, *cohort.occupant(slot), cohort.is_alive(world, index, slot));
    let (occupants, mut unseated) = (Vec::from_iter(cohort.taken().into_iter().map(describe)), Vec::new());
    for (slot, Occupant { agent, row, .. }, is_alive) in occupants {
        engine.vacate(Taken { engine: index, source, slot, row, phase: 0 });
        if let Some(mut seat) = world.get_mut::<Seat>(agent).filter(|_| is_alive) {
            seat.0 = None;
            world.get::<Brain>(agent).into_iter().for_each(Brain::lose);
            unseated.push(agent);
        }
    }
    engine.cohorts[source as usize] = Cohort::new(source);
    let mut roll = world.resource_mut::<Roll>();
    roll.deaths.retain(|(_, seat)| (seat.engine, seat.source) != (index, source));
    // They wait to be born again, which reports each until it has a new brain.
    roll.births.extend(&unseated);
    unseated.len()
}

/// Returns how many agents had some state on the GPU.
fn clear_states(cohort: &mut Cohort) -> usize {
    if cohort.on_gpu().all(|program| program.used_states().next().is_none()) {
        return 0;
    }
    let started = cohort.taken().into_iter().filter(|&slot| cohort.positions[slot as usize] > 0).count();
    cohort.positions.fill(0);
    started
}

fn restation(world: &World, cohort: &mut Cohort, hardware: &Hardware) -> Result<()> {
    cohort.leave_gpu(hardware)?;
    let perturbed = |slot| Some((slot, world.get::<Brain>(cohort.occupant(slot).agent)?.perturbation()?));
    let (slots, perturbations): (Vec<_>, Vec<_>) = cohort.taken().into_iter().filter_map(perturbed).unzip();
    if cohort.source != Source::Perturbed {
        return Ok(());
    }
    cohort
        .write_genomes(&slots, &Vec::from_iter(perturbations.into_iter().flat_map(Perturbation::to_numbers)))
}
