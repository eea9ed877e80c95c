//! The one point in a tick at which agents get slots and lose them.

use bevy_ecs::prelude::*;
use neurula_tensor::{Error, Noise, Result, Source};
use rayon::prelude::*;

use crate::{
    Brain, Faults, Hardware, Network, Seat,
    agent::{Origin, Roll, Taken},
    cohort::TRANSFER,
    plan::Plan,
    runtime::{Engine, Runtime},
};

pub fn births(world: &mut World) -> bevy_ecs::error::Result {
    Runtime::scope(world, |world, runtime| {
        for (agent, error) in resolve(world, runtime) {
            Faults::report(world, agent, error);
        }
        #[cfg(feature = "gpu")]
        crate::resident::provide_buffers(world, runtime);
    })?;
    Ok(())
}

/// Seats the agents that wait, then frees the slots of the dead. Returns those that cannot be born; they
/// stay on the roll, as do the agents of a network that is halted or not planned yet.
pub fn resolve(world: &mut World, runtime: &mut Runtime) -> Vec<(Entity, Error)> {
    let Roll { mut births, deaths } = std::mem::take(&mut *world.resource_mut());
    // A brain that was replaced before its birth is on the roll twice.
    births.sort_unstable_by_key(|agent| agent.index_u32());
    births.retain(|&agent| {
        world.get::<Brain>(agent).is_some() && world.get(agent).is_none_or(|seat: &Seat| seat.0.is_none())
    });
    births.dedup();

    let (mut refused, mut waiting, mut ready) = (Vec::new(), Vec::new(), Vec::new());
    for agent in births {
        let brain = brain(world, agent);
        let (network, source) = (brain.network(), brain.source());
        let index = runtime.by_network.get(&network).copied();
        match index.and_then(|index| Some((index, runtime.engine(index).running(source)?.0))) {
            Some((index, plan)) => match check(brain, plan) {
                Ok(()) => ready.push((index, source, agent)),
                Err(error) => refused.push((agent, error)),
            },
            None if world.get::<Network>(network).is_some() => waiting.push(agent),
            None => {
                let cause =
                    format!("its brain names {network}, which is not a network or has been despawned");
                refused.push((agent, Error::Missing(cause)));
            }
        }
    }

    ready.sort_by_key(|&(index, source, _)| (index, source as usize));
    for litter in ready.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let ((index, source, _), agents) =
            (litter[0], litter.iter().map(|&(.., agent)| agent).collect::<Vec<_>>());
        let hardware = runtime.hardware.clone();
        match bear(world, runtime.engine(index), index, source, &agents, &hardware) {
            Ok(seats) => {
                for (agent, seat) in agents.into_iter().zip(seats) {
                    brain(world, agent).with_given(Option::take);
                    world.entity_mut(agent).insert(Seat(Some(seat)));
                }
            }
            Err(error) => refused.extend(agents.into_iter().map(|agent| (agent, error.clone()))),
        }
    }
    deaths.into_iter().for_each(|seat| runtime.engine(seat.engine).vacate(seat));
    world
        .resource_mut::<Roll>()
        .births
        .extend(waiting.into_iter().chain(refused.iter().map(|&(agent, _)| agent)));
    refused
}

fn brain(world: &World, agent: Entity) -> &Brain {
    world.get(agent).expect("agents without a brain were dropped from the roll")
}

fn check(brain: &Brain, plan: &Plan) -> Result<()> {
    let spent = || Error::Missing("its brain's genome went to an earlier agent; make a new brain".into());
    brain
        .with_given(|genome| genome.as_ref().ok_or_else(spent)?.layout().require(&plan.layout))
        .unwrap_or(Ok(()))
}

/// Seats all of `agents`, or none.
fn bear(
    world: &World,
    engine: &mut Engine,
    index: u32,
    source: Source,
    agents: &[Entity],
    hardware: &Hardware,
) -> Result<Vec<Taken>> {
    let (plan, cohort) =
        (engine.plan.as_ref().expect("the network is running"), &mut engine.cohorts[source as usize]);
    cohort.reserve(agents.len(), plan, hardware)?;
    let seat = |&agent: &Entity| {
        let row = engine.rows.take();
        Taken { engine: index, source, slot: cohort.join(agent, row), row }
    };
    let seats: Vec<Taken> = agents.iter().map(seat).collect();

    let length = plan.layout.len();
    if source == Source::Own && length > 0 {
        let together = (TRANSFER / length).clamp(1, agents.len());
        let mut genomes = vec![0.0; together * length];
        let written = agents.chunks(together).zip(seats.chunks(together)).try_for_each(|(agents, seats)| {
            let genomes = &mut genomes[..agents.len() * length];
            let fill = |(genome, &agent): (&mut [f32], &Entity)| conceive(brain(world, agent), plan, genome);
            if genomes.len() < 1 << 16 {
                genomes.chunks_mut(length).zip(agents).for_each(fill);
            } else {
                hardware.enter(|| genomes.par_chunks_mut(length).zip(agents).for_each(fill));
            }
            cohort.write_genomes(&seats.iter().map(|seat| seat.slot).collect::<Vec<_>>(), genomes)
        });
        if let Err(error) = written {
            seats.into_iter().for_each(|seat| engine.vacate(seat));
            return Err(error);
        }
    }
    Ok(seats)
}

fn conceive(brain: &Brain, plan: &Plan, genome: &mut [f32]) {
    /// Keeps agents' streams apart from those of networks with the same seed.
    const AGENTS: u64 = u64::MAX;
    let parameters = plan.whole().parameters.iter();
    match brain.origin {
        Origin::Random(key) => {
            let noise = Noise::new(key).fork(AGENTS);
            parameters.for_each(|parameter| parameter.draw(noise, &mut genome[parameter.genes.clone()]));
        }
        Origin::Shared | Origin::Template => {
            for (parameter, tensor) in parameters.zip(&plan.tensors) {
                tensor.dtype().decode(tensor.bytes(), &mut genome[parameter.genes.clone()]);
            }
        }
        Origin::Given(_) => {
            brain.with_given(|given| given.iter().for_each(|given| genome.copy_from_slice(given.values())));
        }
    }
}
