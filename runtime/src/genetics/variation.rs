//! Mutation and crossover, as the user asks for them and as backends take them.
//!
//! A user names layers and kinds of crossover. A backend knows only parameters, so each birth is turned into one rule for each
//! of those: which parent its genes come from, and how far they mutate.

use std::{collections::BTreeSet, sync::Arc};

use neurula_tensor::{Error, Inheritance, Mix, Noise, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::plan::Plan;

/// Gaussian noise that is added to a genome at birth. A value out of range is a fault of the child.
///
/// In f16 and bf16, a mutated gene goes to one of the two nearest values at random, the nearer the likelier.
/// A mutation smaller than the storage's step thus becomes a rare whole step, and is right on average. No gene
/// grows beyond the largest value of its dtype.
///
/// In a `Topology` layer, the noise goes to biases and weights. Unless the scale is 0, the layer's structural mutations are
/// then tried, whatever the rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Mutation {
    scale: f32,
    rate: f32,
    layers: Option<Arc<BTreeSet<String>>>,
}

impl Mutation {
    /// Noise of deviation `scale` on every gene, apart from a normaliser's statistics.
    pub fn new(scale: f32) -> Self {
        Self { scale, rate: 1.0, layers: None }
    }

    /// Sets the chance, from 0 to 1, that a gene mutates.
    pub fn rate(self, rate: f32) -> Self {
        Self { rate, ..self }
    }

    /// Mutates only these layers, with those nested in them. The full name of a tensor works too.
    pub fn layers(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { layers: Some(Arc::new(names.into_iter().map(Into::into).collect())), ..self }
    }

    pub(crate) fn chance(&self) -> f32 {
        self.rate
    }

    /// Whether it names each of the parameters. It is empty if it is for them all.
    fn targets(&self, plan: &Plan) -> Vec<bool> {
        let Some(names) = &self.layers else { return Vec::new() };
        let mut targets =
            Vec::from_iter(plan.whole().parameters.iter().map(|parameter| names.contains(&parameter.name)));
        for (_, parameters) in plan.layers.iter().filter(|(layer, _)| names.contains(layer)) {
            targets[parameters.clone()].fill(true);
        }
        targets
    }
}

/// Fails unless a network with this `plan` can be mutated so.
pub fn check_mutation(mutation: &Mutation, plan: &Plan) -> Result<()> {
    let Mutation { scale, rate, .. } = *mutation;
    ensure!(scale >= 0.0 && scale.is_finite(), Invalid, "a mutation's scale must be 0 or more, not {scale}");
    ensure!((0.0..=1.0).contains(&rate), Invalid, "a mutation's rate must be from 0 to 1, not {rate}");
    let Some(named) = mutation.layers.as_deref() else { return Ok(()) };
    let mut unknown: BTreeSet<&str> = named.iter().map(String::as_str).collect();
    let layers = plan.layers.iter().map(|(name, _)| name.as_str());
    let mut names =
        layers.clone().chain(plan.whole().parameters.iter().map(|parameter| parameter.name.as_str()));
    while let Some(&first) = unknown.first() {
        let missing = || {
            Error::Missing(format!(
                "its mutation names `{first}`, but the layers are {}",
                Vec::from_iter(layers.clone()).join(", ")
            ))
        };
        unknown.remove(names.next().ok_or_else(missing)?);
    }
    for name in named {
        let mut held =
            plan.layers.iter().filter(|(layer, _)| layer == name).map(|(_, parameters)| parameters.len());
        ensure!(
            held.clone().next().is_none() || held.any(|tensors| tensors > 0),
            Invalid,
            "its mutation names `{name}`, which has no tensor of its own; for a tied one, name the layer that holds it"
        );
    }
    Ok(())
}

/// What a `mutation` that has been checked adds, on average, to the squared distance from any genome. There is no telling that
/// for a wiring, for which it is infinite.
pub fn mutation_variance(mutation: &Mutation, plan: &Plan) -> f32 {
    let (targets, parameters) = (mutation.targets(plan), plan.whole().parameters.iter().enumerate());
    let mutated = parameters.filter(|(index, parameter)| {
        mutation.scale > 0.0 && parameter.evolves() && targets.get(*index) != Some(&false)
    });
    let each = mutation.rate * mutation.scale * mutation.scale;
    mutated
        .map(
            |(_, parameter)| {
                if parameter.is_learned() { each * parameter.genes.len() as f32 } else { f32::INFINITY }
            },
        )
        .sum()
}

/// The chance that `mutation` changes a gene which is in no layer.
pub fn trait_chance(mutation: &Mutation) -> f32 {
    if mutation.scale > 0.0 && mutation.layers.is_none() { mutation.rate } else { 0.0 }
}

impl From<f32> for Mutation {
    fn from(scale: f32) -> Self {
        Self::new(scale)
    }
}

/// How two parents' genomes become one. A normaliser's statistics always come from the mother.
///
/// A wiring keeps its mother's nodes and links, and takes values from the father only for those that he has too. A point
/// within it crosses it as `Uniform` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Crossover {
    /// Each gene from either parent, by a coin.
    Uniform,
    /// The mother's genes up to a random point of the genome, and the father's from there on.
    Point,
    /// Each layer whole from either parent, by a coin.
    PerLayer,
    /// Every gene the same random share of the way from the mother's to the father's.
    Blend,
}

/// Appends how one child gets each parameter.
pub(crate) fn inherit(
    plan: &Plan,
    crossover: Option<Crossover>,
    mutation: Option<&Mutation>,
    noise: Noise,
    tensors: &mut Vec<Inheritance>,
) {
    // The genes draw from `noise` itself.
    let choices = noise.fork(0);
    let targets = mutation.map(|mutation| mutation.targets(plan)).unwrap_or_default();
    let point = || 1 + (choices.bits(0) % cutting_points(plan)) as usize;
    tensors.extend(plan.whole().parameters.iter().enumerate().map(|(index, parameter)| {
        let length = parameter.genes.len();
        let mix = match crossover.filter(|_| parameter.evolves()) {
            None => Mix::Cut(length),
            Some(Crossover::Uniform) => Mix::Uniform,
            Some(Crossover::Point) => Mix::Cut(point().saturating_sub(parameter.genes.start).min(length)),
            Some(Crossover::PerLayer) => {
                Mix::Cut(length * (choices.bits(plan.holders[index] as u64) & 1) as usize)
            }
            Some(Crossover::Blend) => Mix::Blend(choices.uniform(0)),
        };
        let mutation = mutation.filter(|_| parameter.evolves() && targets.get(index) != Some(&false));
        Inheritance { mix, scale: mutation.map_or(0.0, |mutation| mutation.scale) }
    }));
}

/// How much of the gene at `index`, among `count` that are in no layer, a child with this `noise` has from its father. They are
/// crossed as a genome of one layer would be, and a blend has the share of the child's weights.
pub fn fathers_share(crossover: Crossover, noise: Noise, index: usize, count: usize) -> f32 {
    let (choices, own) = (noise.fork(0), noise.fork(0).fork(0));
    match crossover {
        Crossover::Uniform => (own.bits(index as u64) & 1) as f32,
        Crossover::Point => f32::from(index as u64 >= own.bits(0) % (count as u64 + 1)),
        Crossover::PerLayer => (own.bits(0) & 1) as f32,
        Crossover::Blend => choices.uniform(0),
    }
}

/// The places between two genes.
fn cutting_points(plan: &Plan) -> u64 {
    (plan.whole().genome_length() as u64).saturating_sub(1).max(1)
}

/// What a GPU needs to do as [`inherit`] does, for the children of one `tick`.
#[cfg(feature = "gpu")]
pub(crate) fn heredity(
    plan: &Plan,
    (species, tick): (Noise, u64),
    mutation: &Mutation,
    crossover: Crossover,
) -> Result<neurula_shaders::Heredity> {
    let (points, mut tensors) = (cutting_points(plan), Vec::new());
    ensure!(points < 1 << 31, Unsupported, "a genome of over 2³¹ genes cannot be bred by a shader's fates");
    inherit(plan, None, Some(mutation), species, &mut tensors);
    let tensors = plan.whole().parameters.iter().zip(tensors).zip(&plan.holders);
    let tensors = tensors.map(|((parameter, inheritance), &layer)| neurula_shaders::TensorHeredity {
        scale: inheritance.scale,
        is_learned: parameter.evolves(),
        first_gene: parameter.genes.start as u32,
        layer: layer as u32,
    });
    let (noise, crossover, points) = (species.fork(tick), crossover as u32, points as u32);
    Ok(neurula_shaders::Heredity {
        tick,
        noise,
        crossover,
        rate: mutation.rate,
        points,
        tensors: tensors.collect(),
    })
}
