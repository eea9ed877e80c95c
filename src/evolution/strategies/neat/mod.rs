//! NEAT, from "Evolving Neural Networks through Augmenting Topologies" (Stanley and Miikkulainen, 2002).
//!
//! Its members are the wirings of one `Topology` layer, whose options say how their structure mutates. Members compete within
//! their species (`species.rs`), which gives a new node or link some generations to become useful.

pub mod species;
#[cfg(feature = "cli")]
pub mod usual;

use std::sync::{Arc, OnceLock};

use neurula_tensor::{Wiring, WiringInternals, WiringRules};
use rayon::prelude::*;

use self::species::{Brood, Species};
use super::{Draws, Numbers, Scores, Stop, Strategy, ranks, ranks::Ranking};
use crate::{Noise, Result};

/// The members that are worth another thread.
const TASK_MEMBERS: usize = 32;
/// One in so many of a species may breed.
const BREEDING: usize = 5;
/// A species with fewer children keeps no elite, unless it has the fittest member.
const LARGE_BROOD: usize = 5;
/// The chances that a child of two different parents is crossed, that their genes are then averaged, and that its values mutate.
const CROSSED: f32 = 0.75;
const AVERAGED: f32 = 0.4;
const MUTATED: f32 = 0.8;
/// A child's noise is up to this many halvings below `sigma`, so that some children explore while others refine.
const OCTAVES: f32 = 5.0;
/// The chance that the biases mutate along with the weights. A task that is symmetric, as balancing is, is best served by none.
const WITH_BIASES: f32 = 0.25;
/// The chance that a value which mutates is drawn anew.
const REPLACED: f32 = 0.03;

pub struct Neat {
    draws: Draws,
    rules: Arc<WiringRules>,
    size: usize,
    elites: usize,
    sigma: f32,
    species: Species,
    /// It is emptied when `tables` is lent out, and read from that again when it is next needed.
    members: OnceLock<Result<Vec<Wiring>>>,
    /// Those of the members end to end, once the state has been asked for.
    tables: Vec<f32>,
    /// That of the fittest member of the generation before, or the start.
    best: Vec<f32>,
    contender: Vec<f32>,
}

/// The options of [`Neat`].
#[derive(Clone, Copy)]
pub struct Options {
    pub size: usize,
    pub elites: usize,
    pub sigma: f32,
    pub spread: f32,
    pub species: usize,
    pub stagnation: u64,
}

impl Neat {
    /// The first generation is the wiring in the table `start`, and copies of that with other weights.
    pub fn new(draws: Draws, rules: Arc<WiringRules>, start: &[f32], options: Options) -> Result<Self> {
        let (Options { size, elites, sigma, spread, .. }, first) = (options, rules.read("the start", start)?);
        let founder = |member: usize| {
            let (mut wiring, noise, biases) = (first.clone(), draws.of(member), first.nodes().len() as u64);
            wiring.edit_values(|gene, value| {
                if member == 0 || gene < biases { value } else { value + spread * noise.normal(gene) }
            });
            wiring
        };
        let (members, mut species) =
            (Vec::from_iter((0..size).map(founder)), Species::new(size, options.species, options.stagnation));
        species.sort(0, members.iter().map(|member| (member, None)), Vec::new());
        Ok(Self {
            draws,
            rules,
            size,
            elites,
            sigma,
            species,
            members: Ok(members).into(),
            tables: Vec::new(),
            best: start.to_vec(),
            contender: start.to_vec(),
        })
    }

    fn members(&self) -> Result<&[Wiring]> {
        let read = || {
            self.tables
                .chunks(self.best.len())
                .map(|table| self.rules.read("a stored member", table))
                .collect()
        };
        self.members.get_or_init(read).as_deref().map_err(Clone::clone)
    }

    /// A child of two of the best in `brood`, with the structure of the fitter.
    fn child(&self, members: &[Wiring], brood: &Brood, noise: Noise) -> Wiring {
        let (parents, is) =
            (&brood.members[..brood.members.len().div_ceil(BREEDING)], |chance: f32, draw| {
                noise.uniform(draw) < chance
            });
        let picks = noise.bits(u64::MAX);
        let [first, second] = [picks as u32, (picks >> 32) as u32].map(|pick| pick as usize % parents.len());
        let is_crossed = first != second && is(CROSSED, 0);
        let mut child = match is_crossed {
            true => {
                let parents = [first.min(second), first.max(second)].map(|parent| &members[parents[parent]]);
                self.rules.crossed(parents, is(AVERAGED, 1).then_some(0.5), noise.fork(0))
            }
            false => members[parents[first]].clone(),
        };
        self.rules.rewire(&mut child, noise.fork(1));
        if !is_crossed || is(MUTATED, 2) {
            let sigma = self.sigma * (-OCTAVES * noise.uniform(3)).exp2();
            let (kept, chances, steps) = (
                if is(WITH_BIASES, 4) { 0 } else { child.nodes().len() as u64 },
                noise.fork(2),
                noise.fork(3),
            );
            child.edit_values(|gene, value| match gene < kept {
                true => value,
                false if chances.uniform(gene) < REPLACED => self.sigma * steps.normal(gene),
                false => value + sigma * steps.normal(gene),
            });
        }
        child
    }
}

impl Strategy for Neat {
    fn size(&self) -> usize {
        self.size
    }

    /// A state that is damaged gives NaN, and `tell` says why.
    fn ask(&self, member: usize, values: &mut [f64]) {
        assert_eq!(values.len(), self.best.len(), "the values are as long as the space");
        let mut table = vec![f32::NAN; values.len()];
        self.members().iter().for_each(|members| members[member].write_table(&mut table));
        values.iter_mut().zip(table).for_each(|(value, number)| *value = number.into());
    }

    fn wirings(&self) -> Option<Result<&[Wiring]>> {
        Some(self.members())
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let fitness = scores.checked(self.size)?;
        self.members()?;
        let order =
            Vec::from_iter(Ranking::of(fitness).members().take_while(|&member| !fitness[member].is_nan()));
        let mut merits = ranks::standardized(fitness);
        let least = merits.iter().copied().fold(0.0, f64::min);
        merits.iter_mut().for_each(|merit| *merit -= least);
        let broods = self.species.broods(self.draws.generation, &order, fitness, &merits);

        let (next, members) = (self.draws.next(fitness), self.members.take().expect("they have been read")?);
        let leader = |brood: &Brood| (brood.place, &members[brood.members[0]]);
        let leaders = Vec::from_iter(broods.iter().filter(|brood| brood.children > 0).map(leader));
        let births = Vec::from_iter(
            broods.iter().flat_map(|brood| (0..brood.children).map(move |number| (brood, number))),
        );
        let noise = next.noise();
        let bear = |(member, &(brood, number)): (usize, &(&Brood, usize))| {
            let has_elites = brood.children >= LARGE_BROOD || brood.place == broods[0].place;
            let child = match brood.members.get(number).filter(|_| has_elites && number < self.elites) {
                Some(&elite) => members[elite].clone(),
                None => self.child(&members, brood, noise.fork(member as u64)),
            };
            (self.species.find(&child, &leaders), child)
        };
        let (found, children): (Vec<_>, Vec<_>) =
            births.par_iter().enumerate().with_min_len(TASK_MEMBERS).map(bear).unzip();
        self.species.sort(next.generation, children.iter().zip(found), leaders);

        let former = self.best.clone();
        members[order[0]].write_table(&mut self.best);
        let improver = broods.iter().find(|brood| brood.has_improved).filter(|_| former == self.best);
        members[improver.map_or(order[0], |brood| brood.members[0])].write_table(&mut self.contender);
        (self.draws, self.members, self.tables) = (next, Ok(children).into(), Vec::new());
        Ok(())
    }

    /// As in the paper: while the fittest member stays the same, the leader of the best species that has just improved.
    fn contender(&self) -> Vec<f32> {
        self.contender.clone()
    }

    fn best(&self) -> Vec<f32> {
        self.best.clone()
    }

    /// The mean compatibility distance between members that are half a generation apart.
    fn diversity(&self) -> f64 {
        let Ok((first, second)) = self.members().map(|members| members.split_at(self.size / 2)) else {
            return f64::NAN;
        };
        first.iter().zip(second).map(|(a, b)| f64::from(a.distance(b))).sum::<f64>() / first.len() as f64
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.draws.stop_reason()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        if let (Some(Ok(members)), true) = (self.members.take(), self.tables.is_empty()) {
            self.tables = vec![0.0; self.size * self.best.len()];
            members
                .iter()
                .zip(self.tables.chunks_mut(self.best.len()))
                .for_each(|(member, table)| member.write_table(table));
        }
        let own = [
            ("members", Numbers::F32(&mut self.tables)),
            ("best", Numbers::F32(&mut self.best)),
            ("contender", Numbers::F32(&mut self.contender)),
        ];
        self.draws.state(own.into_iter().chain(self.species.state()))
    }
}
