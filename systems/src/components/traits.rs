//! Genes that are not weights.
//!
//! A network names them, and each of its agents has a value for each. They are crossed and mutated on the host, with the
//! child's own noise, so a GPU is never asked for them. The values are kept by row, where a child finds those of a parent that
//! has just died. The component is a copy for the user's systems, and one that the user inserts is passed on.

use std::{
    ops::{Index, RangeInclusive},
    sync::Arc,
};

use bevy_ecs::{lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_runtime::{Crossover, Mutation, fathers_share, trait_chance};
use neurula_tensor::{Error, Noise, Result, ensure};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::resources::lifecycle_queue::{LifecycleQueue, TraitValues, queue_ancestry, with_resource};

/// One of [`BodyGenes`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Gene {
    name: String,
    start: f32,
    range: [f32; 2],
    deviation: f32,
    is_logarithmic: bool,
}

impl Gene {
    /// Founders have the value `start`. A mutation that would leave the `range` is reflected back into it.
    pub fn new(name: impl Into<String>, start: f32, range: RangeInclusive<f32>) -> Self {
        Self {
            name: name.into(),
            start,
            range: range.into_inner().into(),
            deviation: 0.05,
            is_logarithmic: false,
        }
    }

    /// Sets the deviation of a mutation, as a share of the range. The default is 0.05.
    pub fn deviation(self, deviation: f32) -> Self {
        Self { deviation, ..self }
    }

    /// Has a mutation multiply the value, as suits a rate or a size. The range must then be above 0.
    pub fn logarithmic(self) -> Self {
        Self { is_logarithmic: true, ..self }
    }

    fn check(&self) -> Result<()> {
        let &Self { ref name, start, range: [low, high], deviation, is_logarithmic } = self;
        ensure!(
            low < high && (high - low).is_finite(),
            Invalid,
            "the gene `{name}` needs a finite range that is not empty, not {low} to {high}"
        );
        ensure!(
            (low..=high).contains(&start),
            Invalid,
            "the gene `{name}` starts at {start}, outside {low} to {high}"
        );
        ensure!(
            (0.0..=1.0).contains(&deviation),
            Invalid,
            "the deviation of the gene `{name}` must be from 0 to 1, not {deviation}"
        );
        ensure!(
            !is_logarithmic || low > 0.0,
            Invalid,
            "the gene `{name}` is logarithmic, so its range must be above 0"
        );
        Ok(())
    }

    fn within(&self, value: f32) -> f32 {
        value.clamp(self.range[0], self.range[1])
    }

    /// `value`, moved by this many deviations.
    fn moved(&self, value: f32, deviations: f32) -> f32 {
        let place = |value: f32| if self.is_logarithmic { f64::from(value).ln() } else { value.into() };
        let [low, high] = self.range.map(place);
        let share =
            ((place(value) - low) / (high - low) + f64::from(self.deviation * deviations)).rem_euclid(2.0);
        let moved = low + (high - low) * share.min(2.0 - share);
        self.within(if self.is_logarithmic { moved.exp() } else { moved } as f32)
    }
}

/// On a network: the genes that its agents have besides their weights, such as a size or a rate of mutation. Each agent gets
/// its values as [`Traits`].
///
/// A child's are crossed by its brain's `Crossover`. Each `Mutation` of the brain then changes each gene with the mutation's
/// rate, by the gene's own deviation, unless it has a scale of 0 or is for some layers only.
///
/// It can be replaced while agents live. They keep their values by name, and get the start of a gene that is new.
#[derive(Component, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[component(immutable, on_discard = queue_ancestry, on_insert = queue_ancestry)]
#[serde(try_from = "Vec<Gene>")]
pub struct BodyGenes(Arc<[Gene]>);

impl BodyGenes {
    /// It fails if a gene's numbers make no sense, or if two have one name.
    pub fn new(genes: impl IntoIterator<Item = Gene>) -> Result<Self> {
        let (genes, mut names) = (Arc::<[Gene]>::from_iter(genes), std::collections::HashSet::new());
        for gene in genes.iter() {
            gene.check()?;
            ensure!(names.insert(&gene.name), Invalid, "two genes are called `{}`", gene.name);
        }
        Ok(Self(genes))
    }

    fn place(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|gene| gene.name == name)
    }
}

impl TryFrom<Vec<Gene>> for BodyGenes {
    type Error = Error;

    fn try_from(genes: Vec<Gene>) -> Result<Self> {
        Self::new(genes)
    }
}

/// An agent's values of its network's [`BodyGenes`], as in `traits["speed"]`. It is inserted at birth.
///
/// One that you insert yourself, such as another agent's, becomes the agent's at the next births.
#[derive(Component, Clone, Debug, PartialEq)]
#[component(immutable, on_insert = queue_traits)]
pub struct Traits {
    genes: BodyGenes,
    values: SmallVec<[f32; 4]>,
}

fn queue_traits(mut world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    let is_announced =
        |mut queue: Mut<'_, LifecycleQueue>| queue.announced.pop_if(|&mut next| next == entity).is_some();
    if !world.get_resource_mut().is_some_and(is_announced) {
        let given = world.get::<Traits>(entity).map(Traits::to_values).unwrap_or_default();
        with_resource(world, move |queue: &mut LifecycleQueue| {
            queue.given_traits.entry(entity).or_default().extend(given)
        });
    }
}

impl Traits {
    /// A command that gives an agent some values, clamped to their ranges, at the next births. It keeps the others.
    ///
    /// From a system: `commands.entity(agent).queue(Traits::set([("speed", 2.0)]))`.
    pub fn set<N: Into<String>, V: IntoIterator<Item = (N, f32)>>(
        values: V,
    ) -> impl FnOnce(EntityWorldMut<'_>) + Send + use<N, V> {
        let values = TraitValues::from_iter(values.into_iter().map(|(name, value)| (name.into(), value)));
        move |agent| {
            let (agent, world) = (agent.id(), agent.into_world_mut());
            world
                .get_resource_or_init::<LifecycleQueue>()
                .given_traits
                .entry(agent)
                .or_default()
                .extend(values);
        }
    }

    /// The value of the gene with this name.
    pub fn get(&self, name: &str) -> Option<f32> {
        self.genes.place(name).map(|place| self.values[place])
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f32)> {
        self.genes.0.iter().zip(&self.values).map(|(gene, &value)| (&*gene.name, value))
    }

    pub(crate) fn to_values(&self) -> TraitValues {
        self.iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

impl Index<&str> for Traits {
    type Output = f32;

    /// As [`Traits::get`]. Like a map, it panics if there is no such gene.
    fn index(&self, name: &str) -> &f32 {
        &self.values[self.genes.place(name).unwrap_or_else(|| panic!("there is no gene `{name}`"))]
    }
}

/// The values of all a network's agents, by row.
#[derive(Clone, Serialize, Deserialize)]
pub struct TraitTable {
    pub genes: BodyGenes,
    values: Vec<f32>,
}

impl TraitTable {
    /// With the values that `old` has for these `genes`.
    pub fn new(genes: BodyGenes, old: Option<&Self>) -> Self {
        let mut table = Self { genes, values: Vec::new() };
        for (old, row) in old.iter().flat_map(|old| {
            (0..old.values.len() / old.genes.0.len().max(1)).map(move |row| (old, row as u32))
        }) {
            table.set(row, old.traits(row).iter());
        }
        table
    }

    fn row(&self, row: u32) -> SmallVec<[f32; 4]> {
        let (count, starts) = (self.genes.0.len(), || self.genes.0.iter().map(|gene| gene.start).collect());
        self.values
            .get(row as usize * count..(row as usize + 1) * count)
            .map_or_else(starts, SmallVec::from_slice)
    }

    fn row_mut(&mut self, row: u32) -> &mut [f32] {
        let count = self.genes.0.len();
        while self.values.len() < (row as usize + 1) * count {
            self.values.extend(self.genes.0.iter().map(|gene| gene.start));
        }
        &mut self.values[row as usize * count..][..count]
    }

    /// The component of the agent in `row`.
    pub fn traits(&self, row: u32) -> Traits {
        Traits { genes: self.genes.clone(), values: self.row(row) }
    }

    /// Fails unless each of `values` is a number, and of one of its genes.
    pub fn require(&self, values: &TraitValues) -> Result<()> {
        for (name, value) in values {
            let known = || Vec::from_iter(self.genes.0.iter().map(|gene| &*gene.name)).join(", ");
            ensure!(
                self.genes.place(name).is_some(),
                Missing,
                "it was given the trait `{name}`, but its network's genes are {}",
                known()
            );
            ensure!(!value.is_nan(), Invalid, "it was given NaN for the trait `{name}`");
        }
        Ok(())
    }

    /// Sets those of `values` that it [would take](TraitTable::require).
    pub fn set<'a>(&mut self, row: u32, values: impl Iterator<Item = (&'a str, f32)>) {
        self.row_mut(row);
        for (name, value) in values.filter(|(_, value)| !value.is_nan()) {
            if let Some(place) = self.genes.place(name) {
                self.row_mut(row)[place] = self.genes.0[place].within(value);
            }
        }
    }

    /// Fills the `row` of a newborn with this `noise`, from the rows of its `parents` if it has any.
    pub fn inherit(
        &mut self,
        row: u32,
        parents: Option<([u32; 2], Option<Crossover>)>,
        mutations: &[Mutation],
        noise: Noise,
    ) {
        /// The weights' mutations have the first forks.
        const TRAITS: u64 = u64::MAX;
        let genes = self.genes.0.clone();
        let mut values = parents.map_or_else(
            || genes.iter().map(|gene| gene.start).collect(),
            |([mother, _], _)| self.row(mother),
        );
        if let Some(([_, father], Some(crossover))) = parents {
            for (index, (value, fathers)) in values.iter_mut().zip(self.row(father)).enumerate() {
                let share = fathers_share(crossover, noise, index, genes.len());
                *value = genes[index].within((1.0 - share) * *value + share * fathers);
            }
        }
        for (round, mutation) in (0..).zip(mutations) {
            let noise = noise.fork(TRAITS).fork(round);
            for (index, (value, gene)) in (0..).zip(values.iter_mut().zip(genes.iter())) {
                if noise.fork(0).uniform(index) < trait_chance(mutation) && gene.deviation > 0.0 {
                    *value = gene.moved(*value, noise.normal(index));
                }
            }
        }
        self.row_mut(row).copy_from_slice(&values);
    }
}
