//! Many genomes at once: how varied each layer is, and how far apart they all are.
//!
//! A population is one `f32` matrix with a row for each member, copied from models or from a world's agents. Unlike a
//! comparison of two models, it refuses members whose tensors do not match or are not finite. `distances.rs` computes
//! the distances and the species.

use bevy_ecs::prelude::*;
use ndarray::{Array2, Axis, s};
use neurula_systems::dna::{flatten_population, layout, place};
use neurula_tensor::{DTypeInternals, Error, Result, Tensor, TensorInternals, ensure};
use rayon::prelude::*;
use serde::Serialize;

use super::{Comparison, Distances, Parameters, diff::names, distances};

/// The values of many networks with the same tensors. It holds them all in `f32`.
///
/// ```
/// # use neurula::{Network, dna::Population, layers::Linear};
/// let genome = |seed| Network::builder(4).layer(Linear::new(2)).seed(seed).build().map(|network| network.genome());
/// let distances = Population::new(&[genome(1)?, genome(2)?, genome(1)?])?.distances()?;
/// assert_eq!(distances.matrix()[[0, 2]], 0.0);
/// assert_eq!(distances.species(0.01), [0, 1, 0]);
/// # Ok::<(), neurula::Error>(())
/// ```
#[derive(Clone)]
pub struct Population {
    /// Each tensor's name and length.
    tensors: Vec<(String, usize)>,
    values: Array2<f32>,
    agents: Vec<Entity>,
}

neurula_tensor::debug_fields!(Population: tensors);

/// How much the members of a [`Population`] differ in one layer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diversity {
    /// As in [`TensorDiff::layer`](super::TensorDiff::layer).
    pub layer: String,
    /// How many values each member has there.
    pub parameters: usize,
    /// The root mean square deviation of the members from their mean.
    pub deviation: f64,
    /// That over the root mean square of the values: 0 for clones, and near 1 for unrelated members.
    pub relative: f64,
}

impl Population {
    /// Genomes, blueprints, models or checkpoints. It fails if their tensors differ in name or shape, or are not finite.
    pub fn new(members: &[impl Parameters]) -> Result<Self> {
        Self::selected(members, &Comparison::new())
    }

    /// The same with only the tensors that the patterns of `comparison` leave.
    pub fn selected(members: &[impl Parameters], comparison: &Comparison) -> Result<Self> {
        let tensors_of = |member: &dyn Parameters| {
            let mut tensors = member.comparable();
            tensors.retain(|(name, _)| !member.is_spare(name));
            tensors
        };
        let mut first = [tensors_of(members.first().ok_or_else(no_members)?)];
        comparison.select(&mut first)?;
        let tensors = Vec::from_iter(first[0].iter().map(|(name, tensor)| (name.clone(), tensor.len())));
        let mut population = Self::zeros(tensors, members.len())?;
        for (index, (member, mut row)) in members.iter().zip(population.values.rows_mut()).enumerate() {
            let (own, mut row) = (
                aligned(&first[0], tensors_of(member), comparison),
                row.as_slice_mut().expect("it is contiguous"),
            );
            for tensor in
                own.map_err(|cause| Error::Invalid(format!("member {index} is of another network: {cause}")))?
            {
                tensor
                    .dtype()
                    .decode(&tensor.contents(), row.split_off_mut(..tensor.len()).expect("the shapes agree"));
            }
        }
        population.require_finite()
    }

    /// The agents of `network` that have genomes of their own, in the order of their [ids](crate::Lineage::id).
    pub fn of(world: &mut World, network: Entity) -> Result<Self> {
        let (layout, (agents, values)) = (layout(world, network)?, flatten_population(world, network)?);
        let tensors = layout.entries().iter().map(|entry| (entry.name.clone(), entry.range.len())).collect();
        let values =
            Array2::from_shape_vec((agents.len(), layout.len()), values).expect("each agent has a genome");
        let population = if agents.is_empty() {
            Err(no_members())
        } else {
            Self { tensors, values, agents }.require_finite()
        };
        population.map_err(|error| error.at(place(world, network)))
    }

    fn zeros(tensors: Vec<(String, usize)>, members: usize) -> Result<Self> {
        if members == 0 {
            return Err(no_members());
        }
        let values = distances::zeros(
            [members, tensors.iter().map(|(_, length)| length).sum()],
            "the members' values",
        )?;
        Ok(Self { tensors, values, agents: Vec::new() })
    }

    fn require_finite(self) -> Result<Self> {
        for (member, row) in self.values.rows().into_iter().enumerate() {
            let mut rest = row.to_slice().expect("it is contiguous");
            for (name, length) in &self.tensors {
                let values = rest.split_off(..*length).expect("the tensors make up a row");
                let is_finite = values.iter().fold(true, |all, value| all & value.is_finite());
                ensure!(is_finite, Invalid, "member {member} has NaN or Inf in `{name}`");
            }
        }
        Ok(self)
    }

    /// The agent of each member, if they came from a world.
    pub fn agents(&self) -> &[Entity] {
        &self.agents
    }

    /// The Euclidean distance between every two members. It fails if there is no memory for the matrix.
    pub fn distances(&self) -> Result<Distances> {
        Distances::of(self.values.view())
    }

    /// One for each layer, in order.
    pub fn diversity(&self) -> Vec<Diversity> {
        /// The columns that one thread takes.
        const PART: usize = 512;
        let (mut layers, mut start) = (Vec::<(&str, usize, [f64; 2])>::new(), 0);
        for (name, length) in &self.tensors {
            let part = |part: usize| {
                let values =
                    self.values.slice(s![.., start + part * PART..start + (part * PART + PART).min(*length)]);
                let mean = distances::mean(values);
                let pairs = values.axis_iter(Axis(0)).flat_map(|row| row.into_iter().zip(&mean));
                pairs.fold([0.0; 2], |[gaps, squares], (&value, mean)| {
                    [gaps + (f64::from(value) - mean).powi(2), squares + f64::from(value).powi(2)]
                })
            };
            let parts: Vec<_> = (0..length.div_ceil(PART)).into_par_iter().map(part).collect();
            let layer = names::split(name).0;
            let (_, count, sums) = layers.pop_if(|last| last.0 == layer).unwrap_or_default();
            layers.push((
                layer,
                count + length,
                parts.into_iter().fold(sums, |a, b| [a[0] + b[0], a[1] + b[1]]),
            ));
            start += length;
        }
        let diversity = |(layer, parameters, [gaps, squares]): (&str, usize, [f64; 2])| Diversity {
            layer: layer.to_owned(),
            parameters,
            deviation: (gaps / (parameters * self.values.nrows()).max(1) as f64).sqrt(),
            relative: (gaps / squares.max(f64::MIN_POSITIVE)).sqrt(),
        };
        layers.into_iter().map(diversity).collect()
    }
}

fn no_members() -> Error {
    Error::Invalid("a population needs at least one member with weights of its own".into())
}

/// A member's tensors in the order of the first member's.
fn aligned(
    first: &[(String, Tensor)],
    mut own: Vec<(String, Tensor)>,
    comparison: &Comparison,
) -> Result<Vec<Tensor>, String> {
    let is_in_order =
        |own: &[(String, Tensor)]| own.iter().map(|(name, _)| name).eq(first.iter().map(|(name, _)| name));
    if !is_in_order(&own) {
        let mut sides = [first.to_vec(), own];
        let [prefix, _] = names::strip_prefixes(&mut sides);
        let [ours, theirs] = sides;
        let mut theirs: std::collections::BTreeMap<_, _> = theirs.into_iter().collect();
        let take = |(name, _): (String, _)| theirs.remove_entry(&name).ok_or(format!("it lacks `{name}`"));
        own = ours.into_iter().map(take).collect::<Result<_, _>>()?;
        if let Some(extra) = theirs.keys().find(|name| comparison.takes(&format!("{prefix}{name}"))) {
            return Err(format!("only it has `{extra}`"));
        }
    }
    let check = |((name, tensor), (_, like)): ((String, Tensor), &(String, Tensor))| match tensor.shape()
        == like.shape()
    {
        true => Ok(tensor),
        false => Err(format!("`{name}` has shape {:?}, not {:?}", tensor.shape(), like.shape())),
    };
    own.into_iter().zip(first).map(check).collect()
}
