//! How newborns get their slots and their genomes.

use bevy_ecs::prelude::*;
use neurula_tensor::{Birth, Noise, Perturbation, Result, Source};
use rayon::prelude::*;

use crate::{
    Brain, Hardware, Lineage,
    agent::Taken,
    brain::Origin,
    cohort::{self, Cohort},
    heredity,
    plan::Plan,
    runtime::Engine,
};

/// The genes of a litter from which other threads help.
const PARALLEL_GENES: usize = 1 << 16;

/// An agent that has been checked and named.
pub struct Embryo {
    pub agent: Entity,
    pub engine: u32,
    pub source: Source,
    /// The slots of the mother and the father.
    pub parents: Option<[u32; 2]>,
    pub lineage: Lineage,
}

impl Embryo {
    pub fn brain<'w>(&self, world: &'w World) -> &'w Brain {
        world.get(self.agent).expect("an embryo has a brain")
    }
}

/// Seats all of a litter of one cohort, or none.
pub fn bear(
    world: &World,
    engine: &mut Engine,
    litter: &[Embryo],
    hardware: &Hardware,
) -> Result<Vec<Taken>> {
    let Embryo { engine: index, source, .. } = litter[0];
    let (plan, cohort) = engine.running(source).expect("an embryo's network is running");
    cohort.reserve(litter.len(), plan, hardware)?;
    let join = |embryo: &Embryo| {
        let row = engine.rows.take();
        engine.cohorts[source as usize].join(index, embryo.agent, row, embryo.lineage)
    };
    let seats: Vec<Taken> = litter.iter().map(join).collect();

    let (plan, cohort) = engine.running(source).expect("an embryo's network is running");
    let written = if source == Source::Perturbed {
        let numbers = litter
            .iter()
            .filter_map(|embryo| embryo.brain(world).perturbation())
            .flat_map(Perturbation::to_numbers);
        cohort.write_genomes(&Vec::from_iter(seats.iter().map(|seat| seat.slot)), &Vec::from_iter(numbers))
    } else if source == Source::Own && !plan.layout.is_empty() {
        let parallel = litter.len() * plan.layout.len() >= PARALLEL_GENES
            && plan.segments.iter().any(|segment| segment.allows_threads());
        let mut work = || {
            found(world, plan, cohort, litter, &seats, parallel)?;
            breed(world, plan, cohort, litter, &seats, parallel)
        };
        if parallel { hardware.enter(work) } else { work() }
    } else {
        Ok(())
    };
    written.inspect_err(|_| seats.iter().rev().for_each(|&seat| engine.vacate(seat)))?;
    Ok(seats)
}

/// Writes the founders' genomes, which are made on the host.
fn found(
    world: &World,
    plan: &Plan,
    cohort: &mut Cohort,
    litter: &[Embryo],
    seats: &[Taken],
    parallel: bool,
) -> Result<()> {
    let founders = litter.iter().zip(seats).filter(|(embryo, _)| embryo.parents.is_none());
    let (brains, slots): (Vec<_>, Vec<_>) =
        founders.map(|(embryo, seat)| (embryo.brain(world), seat.slot)).unzip();
    let (length, mut genomes) = (plan.layout.len(), Vec::new());
    let together = cohort::together(length);
    brains.chunks(together).zip(slots.chunks(together)).try_for_each(|(brains, slots)| {
        genomes.resize(brains.len() * length, 0.0);
        let fill = |(genome, brain): (&mut [f32], &&Brain)| draw(brain, plan, genome);
        if parallel {
            genomes.par_chunks_mut(length).zip(brains).for_each(fill);
        } else {
            genomes.chunks_mut(length).zip(brains).for_each(fill);
        }
        cohort.write_genomes(slots, &genomes)
    })
}

fn draw(brain: &Brain, plan: &Plan, genome: &mut [f32]) {
    /// Keeps agents' streams apart from those of networks with the same seed.
    const AGENTS: u64 = u64::MAX;
    let copy = |given: &mut Option<crate::dna::Genome>| {
        given.iter().for_each(|given| genome.copy_from_slice(given.values()))
    };
    if brain.with_given(copy).is_some() {
        return;
    }
    for (parameter, tensor) in plan.whole().parameters.iter().zip(&plan.tensors) {
        let genes = &mut genome[parameter.genes.clone()];
        match brain.origin {
            Origin::Random(key) if parameter.is_learned() => {
                parameter.draw(Noise::new(key).fork(AGENTS), genes)
            }
            _ => tensor.dtype().decode(tensor.bytes(), genes),
        }
    }
}

/// Has the backends make the children's genomes, and mutate those of founders in place.
fn breed(
    world: &World,
    plan: &Plan,
    cohort: &mut Cohort,
    litter: &[Embryo],
    seats: &[Taken],
    parallel: bool,
) -> Result<()> {
    let (mut births, mut tensors) = (Vec::new(), Vec::new());
    for (embryo, seat) in litter.iter().zip(seats) {
        let (brain, noise) = (embryo.brain(world), embryo.lineage.noise());
        if embryo.parents.is_some() || brain.mutation.is_some() {
            let crossover = if let Origin::Child(_, crossover) = brain.origin { crossover } else { None };
            let rate = heredity::inherit(plan, crossover, brain.mutation.as_ref(), noise, &mut tensors);
            let parents = embryo.parents.unwrap_or([seat.slot; 2]);
            births.push(Birth { child: seat.slot, parents, noise, rate, tensors: &[] });
        }
    }
    births.iter_mut().zip(tensors.chunks(plan.tensors.len())).for_each(|(birth, own)| birth.tensors = own);
    if births.is_empty() {
        return Ok(());
    }
    cohort.stations.iter_mut().try_for_each(|station| station.stage.breed(&births, parallel))
}
