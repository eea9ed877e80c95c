//! How newborns get their genomes.
//!
//! A founder's genome is made on the host and written to its slot. A child's is made from its parents' slots by the
//! backend, so on the GPU it never passes through the host.

use neurula_tensor::{
    Backend, Birth, DTypeInternals, Noise, Perturbation, PerturbationInternals, Result, Source,
    platform::memory,
};
use rayon::prelude::*;

use super::{
    lineage::Descent,
    variation,
    variation::{Crossover, Mutation},
};
use crate::{
    devices::Devices,
    plan::Plan,
    pool::{AgentPool, host_chunk},
};

/// The genes of all newborns from which other threads help.
const PARALLEL_GENES: usize = 1 << 16;

/// An agent that is about to be born.
#[derive(Clone, Copy, Default)]
pub struct Newborn<'a> {
    /// As in [`Occupant`](crate::Occupant).
    pub owner: u64,
    /// Its id, from which its mutation follows.
    pub descent: Descent,
    /// What its weights are made from.
    pub genome: GenomeSource<'a>,
    /// They have been [checked](crate::check_mutation), and are applied in turn.
    pub mutations: &'a [Mutation],
    /// The slot of a parent whose place it takes, so that it needs no memory. No other birth may need that parent.
    pub replaces: Option<u32>,
}

/// What a newborn's weights are made from.
#[derive(Clone, Copy, Default)]
pub enum GenomeSource<'a> {
    /// The layers' weights.
    #[default]
    Template,
    /// Those with this noise.
    Perturbed(Perturbation),
    /// A random genome with this key.
    Random(u64),
    /// These values, which must be as many as the network has.
    Given(&'a [f32]),
    /// The slots of a mother and a father, who are the same if there is no crossover.
    Parents([u32; 2], Option<Crossover>),
}

/// Writes the weights of `newborns` to their `slots`.
pub fn write(
    plan: &Plan,
    pool: &mut AgentPool,
    newborns: &[Newborn<'_>],
    slots: &[u32],
    devices: &Devices,
) -> Result<()> {
    let length = plan.whole().stored_length(pool.source);
    if length == 0 {
        return Ok(());
    }
    if pool.source == Source::Perturbed {
        let numbers = |newborn: &Newborn<'_>| match newborn.genome {
            GenomeSource::Perturbed(perturbation) => perturbation.to_numbers(),
            _ => unreachable!("a perturbed agent has a perturbation"),
        };
        return pool.write_genomes(slots, &Vec::from_iter(newborns.iter().flat_map(numbers)));
    }
    // A child that only a GPU holds leaves the host nothing to share out.
    let is_on_host =
        pool.host_copy.is_some() || plan.segments.iter().any(|segment| segment.backend == Backend::Cpu);
    let made_here =
        newborns.iter().filter(|newborn| is_on_host || !matches!(newborn.genome, GenomeSource::Parents(..)));
    let is_parallel = made_here.count() * length >= PARALLEL_GENES
        && plan.segments.iter().any(|segment| segment.allows_threads());
    let mut work = || {
        write_founders(plan, pool, newborns, slots, is_parallel)?;
        let rounds_of = |newborn: &Newborn<'_>| {
            newborn.mutations.len().max(matches!(newborn.genome, GenomeSource::Parents(..)).into())
        };
        let rounds = newborns.iter().map(rounds_of).fold(0, usize::max);
        // A child may overwrite its parent, so no stage may run out of memory once one has begun.
        pool.stages.iter_mut().try_for_each(|stage| stage.reserve_growth(rounds))?;
        (0..rounds).try_for_each(|round| breed(plan, pool, (newborns, slots), round, is_parallel))
    };
    if is_parallel { devices.enter(work) } else { work() }
}

fn write_founders(
    plan: &Plan,
    pool: &mut AgentPool,
    newborns: &[Newborn<'_>],
    slots: &[u32],
    is_parallel: bool,
) -> Result<()> {
    let sources = newborns.iter().map(|newborn| newborn.genome).zip(slots);
    let (sources, slots): (Vec<_>, Vec<u32>) =
        sources.filter(|(source, _)| !matches!(source, GenomeSource::Parents(..))).unzip();
    let (length, mut genomes) = (plan.whole().genome_length(), Vec::new());
    let chunk = host_chunk(length);
    sources.chunks(chunk).zip(slots.chunks(chunk)).try_for_each(|(sources, slots)| {
        memory::resize(&mut genomes, sources.len() * length, "the founders' genomes")?;
        let fill = |(genome, &source): (&mut [f32], &GenomeSource<'_>)| fill(source, plan, genome);
        if is_parallel {
            genomes.par_chunks_mut(length).zip(sources).for_each(fill);
        } else {
            genomes.chunks_mut(length).zip(sources).for_each(fill);
        }
        pool.write_genomes(slots, &genomes)
    })
}

fn fill(source: GenomeSource<'_>, plan: &Plan, genome: &mut [f32]) {
    /// Keeps agents' streams apart from those of networks with the same seed.
    const AGENTS: u64 = u64::MAX;
    for (parameter, tensor) in plan.whole().parameters.iter().zip(&plan.tensors) {
        let genes = &mut genome[parameter.genes.clone()];
        match source {
            GenomeSource::Random(key) if parameter.evolves() => {
                parameter.draw(Noise::new(key).fork(AGENTS), genes)
            }
            GenomeSource::Given(values) => {
                let largest = parameter.dtype.largest();
                let within =
                    |&value: &f32| if value.is_finite() { value.clamp(-largest, largest) } else { value };
                genes
                    .iter_mut()
                    .zip(&values[parameter.genes.clone()])
                    .for_each(|(gene, value)| *gene = within(value));
            }
            _ => tensor.dtype().decode(tensor.bytes(), genes),
        }
    }
}

/// Has the backends make the children's genomes, and mutate those of founders in place. Each later `round` is one more
/// mutation in place.
fn breed(
    plan: &Plan,
    pool: &mut AgentPool,
    (newborns, slots): (&[Newborn<'_>], &[u32]),
    round: usize,
    is_parallel: bool,
) -> Result<()> {
    // Births in a row that inherit alike share their rules, which start at their place in `starts`.
    let (mut births, mut starts, mut tensors) = (Vec::with_capacity(newborns.len()), Vec::new(), Vec::new());
    let mut last = None;
    for (newborn, &child) in newborns.iter().zip(slots) {
        let mutation = newborn.mutations.get(round);
        let (parents, crossover) = match newborn.genome {
            GenomeSource::Parents(parents, crossover) if round == 0 => (parents, crossover),
            _ if mutation.is_some() => ([child; 2], None),
            _ => continue,
        };
        // Fork 0 has the choices of the crossover.
        let noise =
            if round == 0 { newborn.descent.noise() } else { newborn.descent.noise().fork(round as u64) };
        let is_drawn = crossover.is_some_and(|crossover| crossover != Crossover::Uniform);
        if last.replace((crossover, mutation)) != Some((crossover, mutation)) || is_drawn {
            variation::inherit(plan, crossover, mutation, noise, &mut tensors);
        }
        starts.push(tensors.len() - plan.tensors.len());
        births.push(Birth {
            child,
            parents,
            noise,
            rate: mutation.map_or(0.0, Mutation::chance),
            tensors: &[],
        });
    }
    births
        .iter_mut()
        .zip(starts)
        .for_each(|(birth, start)| birth.tensors = &tensors[start..][..plan.tensors.len()]);
    if births.is_empty() {
        return Ok(());
    }
    pool.stages.iter_mut().try_for_each(|stage| stage.breed(&births, is_parallel))?;
    if pool.host_copy.is_none() {
        return Ok(());
    }
    pool.copy_to_host(&Vec::from_iter(births.iter().map(|birth| birth.child)))
}
