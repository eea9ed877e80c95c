//! Many genomes at once: how varied each layer is, and how far apart they all are.
//!
//! A population is one `f32` matrix with a row for each member, copied from models or from a world's agents. Unlike a
//! comparison of two models, it refuses members whose tensors do not match or are not finite. `distances.rs` computes
//! the distances and the species.

use bevy_ecs::prelude::*;
use ndarray::{Array2, Axis, s};
use neurula_systems::dna::{flatten_population, layout, place};
use neurula_tensor::{
    DType, DTypeInternals, Error, Result, Tensor, TensorInternals, Wiring, WiringInternals, ensure,
    is_wiring_table,
};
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
    /// What has been taken off each column, or nothing if all tensors fit f32.
    offsets: Vec<f64>,
    /// Each table of a wiring by its name, with every member's. These are not among the tensors.
    wirings: Vec<(String, Vec<Wiring>)>,
    agents: Vec<Entity>,
}

neurula_tensor::debug_fields!(Population: tensors);

/// How much the members of a [`Population`] differ in one layer.
///
/// For a topology layer, the three numbers are the mean count of nodes and links, the mean compatibility distance between
/// members that are half the population apart, and the second over the first.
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
            let mut tensors = super::parameters::real_tensors(member);
            tensors.retain(|(name, _)| !member.is_spare(name));
            tensors
        };
        let mut first = [tensors_of(members.first().ok_or_else(no_members)?)];
        comparison.select(&mut first)?;
        let (tables, plain): (Vec<_>, Vec<_>) =
            first[0].iter().partition(|(name, tensor)| is_wiring_table(name, tensor.shape()));
        let tensors = Vec::from_iter(plain.iter().map(|(name, tensor)| (name.clone(), tensor.len())));
        let mut population = Self::zeros(tensors, members.len())?;
        population.wirings = tables.iter().map(|(name, _)| (name.clone(), Vec::new())).collect();
        // Wide values may differ by less than f32 resolves, so they are held as differences from the first member's.
        let is_wide = |(_, tensor): &(String, Tensor)| {
            !tensor.dtype().is_quantized() && tensor.dtype().bytes(1) >= 4 && tensor.dtype() != DType::F32
        };
        if first[0].iter().any(is_wide) {
            population.offsets = plain.iter().flat_map(|(_, tensor)| widened(tensor)).collect();
        }
        for (index, (member, mut row)) in members.iter().zip(population.values.rows_mut()).enumerate() {
            let (own, mut row) = (
                aligned(&first[0], tensors_of(member), comparison),
                row.as_slice_mut().expect("it is contiguous"),
            );
            let (mut offsets, mut wirings) =
                (&population.offsets[..], population.wirings.iter_mut().peekable());
            let own = own
                .map_err(|cause| Error::Invalid(format!("member {index} is of another network: {cause}")))?;
            for (tensor, (name, _)) in own.into_iter().zip(&first[0]) {
                if let Some((_, others)) = wirings.next_if(|(table, _)| table == name) {
                    add_wiring(others, (name, &tensor.to_vec()), || format!("member {index}"))?;
                    continue;
                }
                let values = row.split_off_mut(..tensor.len()).expect("the shapes agree");
                let Some(offsets) = offsets.split_off(..tensor.len()) else {
                    tensor.dtype().decode(&tensor.contents(), values);
                    continue;
                };
                for ((value, wide), offset) in values.iter_mut().zip(widened(&tensor)).zip(offsets) {
                    *value = (wide - offset) as f32;
                }
            }
        }
        population.require_finite(|member| format!("member {member}"))
    }

    /// The agents of `network` that have genomes of their own, in the order of their [ids](crate::Lineage::id). There may
    /// be none. Those that wait to be born are there as they would be, and go on waiting.
    pub fn of(world: &mut World, network: Entity) -> Result<Self> {
        let (layout, (agents, values)) = (layout(world, network)?, flatten_population(world, network)?);
        let tensors = layout.entries().iter().map(|entry| (entry.name.clone(), entry.range.len())).collect();
        let values =
            Array2::from_shape_vec((agents.len(), layout.len()), values).expect("each agent has a genome");
        let population =
            Self { tensors, values, offsets: Vec::new(), wirings: Vec::new(), agents: agents.clone() }
                .checked(layout.entries().iter().map(|entry| &entry.shape[..]), |member| {
                    place(world, agents[member]).to_string()
                });
        population.map_err(|error| error.at(place(world, network)))
    }

    fn zeros(tensors: Vec<(String, usize)>, members: usize) -> Result<Self> {
        let values = distances::zeros(
            [members, tensors.iter().map(|(_, length)| length).sum()],
            "the members' values",
        )?;
        Ok(Self { tensors, values, offsets: Vec::new(), wirings: Vec::new(), agents: Vec::new() })
    }

    /// With the wirings taken out of the values, given the tensors' `shapes`. It fails if a member is damaged.
    fn checked<'a>(
        self,
        shapes: impl Iterator<Item = &'a [usize]>,
        member_name: impl Fn(usize) -> String,
    ) -> Result<Self> {
        let (mut all, mut start, mut plain) = (self.require_finite(&member_name)?, 0, Vec::new());
        for ((name, length), shape) in std::mem::take(&mut all.tensors).into_iter().zip(shapes) {
            let columns = start..start + length;
            start += length;
            if !is_wiring_table(&name, shape) {
                plain.push(columns);
                all.tensors.push((name, length));
                continue;
            }
            let mut wirings = Vec::new();
            for (member, row) in all.values.rows().into_iter().enumerate() {
                let table = &row.to_slice().expect("it is contiguous")[columns.clone()];
                add_wiring(&mut wirings, (&name, table), || member_name(member))?;
            }
            all.wirings.push((name, wirings));
        }
        if !all.wirings.is_empty() {
            let columns = Vec::from_iter(plain.into_iter().flatten());
            all.values = Array2::from_shape_fn((all.values.nrows(), columns.len()), |(member, at)| {
                all.values[[member, columns[at]]]
            });
        }
        Ok(all)
    }

    fn require_finite(self, member_name: impl Fn(usize) -> String) -> Result<Self> {
        let wide = if self.offsets.is_empty() {
            ""
        } else {
            ", or differs there by more than f32 holds; compare it in a pair"
        };
        for (member, row) in self.values.rows().into_iter().enumerate() {
            let mut rest = row.to_slice().expect("it is contiguous");
            for (name, length) in &self.tensors {
                let values = rest.split_off(..*length).expect("the tensors make up a row");
                let is_finite = values.iter().fold(true, |all, value| all & value.is_finite());
                ensure!(is_finite, Invalid, "{} has NaN or Inf in `{name}`{wide}", member_name(member));
            }
        }
        Ok(self)
    }

    /// The agent of each member, if they came from a world.
    pub fn agents(&self) -> &[Entity] {
        &self.agents
    }

    /// The Euclidean distance between every two members, plus the [compatibility distance](Wiring::distance) of each of their
    /// wirings. It fails if there is no memory for the matrix.
    pub fn distances(&self) -> Result<Distances> {
        let mut distances = Distances::of(self.values.view())?;
        self.wirings.iter().for_each(|(_, wirings)| distances.add(|a, b| wirings[a].distance(&wirings[b])));
        Ok(distances)
    }

    /// One for each layer, in order, but with the topology layers last.
    pub fn diversity(&self) -> Vec<Diversity> {
        /// The columns that one thread takes.
        const PART: usize = 512;
        let (mut layers, mut start) = (Vec::<(&str, usize, [f64; 2])>::new(), 0);
        for (name, length) in &self.tensors {
            let part = |part: usize| {
                let values =
                    self.values.slice(s![.., start + part * PART..start + (part * PART + PART).min(*length)]);
                let mean = distances::mean(values);
                let offsets = self.offsets.iter().skip(start + part * PART).chain(std::iter::repeat(&0.0));
                let columns =
                    values.axis_iter(Axis(0)).flat_map(|row| row.into_iter().zip(&mean).zip(offsets.clone()));
                columns.fold([0.0; 2], |[gaps, squares], ((&value, mean), offset)| {
                    [gaps + (f64::from(value) - mean).powi(2), squares + (f64::from(value) + offset).powi(2)]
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
        let of_wirings = |(name, wirings): &(String, Vec<Wiring>)| {
            let (count, others) =
                (wirings.len().max(1) as f64, wirings.iter().cycle().skip(wirings.len() / 2));
            let deviation =
                wirings.iter().zip(others).map(|(a, b)| f64::from(a.distance(b))).sum::<f64>() / count;
            let genes =
                wirings.iter().map(|own| own.nodes().len() + own.links().len()).sum::<usize>() as f64 / count;
            Diversity {
                layer: names::split(name).0.to_owned(),
                parameters: genes.round() as usize,
                deviation,
                relative: deviation / genes.max(1.0),
            }
        };
        layers.into_iter().map(diversity).chain(self.wirings.iter().map(of_wirings)).collect()
    }
}

fn widened(tensor: &Tensor) -> Vec<f64> {
    let mut values = vec![0.0; tensor.len()];
    tensor.dtype().decode_f64(&tensor.contents(), &mut values);
    values
}

/// Adds a member's wiring, from the table with this name, to those of the members before it.
fn add_wiring(
    all: &mut Vec<Wiring>,
    (name, table): (&str, &[f32]),
    member: impl Fn() -> String,
) -> Result<()> {
    let wiring = Wiring::from_table(table)
        .map_err(|error| Error::Invalid(format!("{} has a damaged `{name}`: {error}", member())))?;
    let kind = |own: &Wiring| (own.inputs(), own.outputs(), own.is_recurrent());
    ensure!(
        all.first().is_none_or(|first| kind(first) == kind(&wiring)),
        Invalid,
        "{} is of another network: `{name}` differs in its inputs, in its outputs or in being recurrent",
        member()
    );
    all.push(wiring);
    Ok(())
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
        || [&tensor, like].iter().all(|table| is_wiring_table(&name, table.shape()))
    {
        true => Ok(tensor),
        false => Err(format!("`{name}` has shape {:?}, not {:?}", tensor.shape(), like.shape())),
    };
    own.into_iter().zip(first).map(check).collect()
}
