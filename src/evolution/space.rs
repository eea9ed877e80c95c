//! The numbers that a strategy searches over.

use std::{collections::HashMap, ops::Range};

use neurula_tensor::{Init, Parameter, ensure, memory};

use crate::{Blueprint, DType, Result, Tensor, dna::Parameters};

/// A vector to optimise and the values that it starts from.
#[derive(Clone, Debug)]
pub struct Space {
    start: Vec<f32>,
    pub(super) parts: Vec<Part>,
}

/// A tensor that evolves.
#[derive(Clone, Debug)]
pub(super) struct Part {
    /// Its place among all the network's tensors.
    pub index: usize,
    pub parameter: Parameter,
    /// Where it lies in the vector.
    pub range: Range<usize>,
}

impl Space {
    /// Plain numbers, for any objective.
    pub fn new(start: &[f32]) -> Result<Self> {
        let parameter = Parameter {
            name: "values".into(),
            shape: vec![start.len()],
            dtype: DType::F32,
            init: Init::Constant(0.0),
            genes: 0..start.len(),
            is_matrix: false,
            is_frozen: false,
        };
        Self { start: start.to_vec(), parts: vec![Part { index: 0, parameter, range: 0..start.len() }] }
            .checked()
    }

    /// A network's tensors in the order of its genome, without frozen layers and a normaliser's statistics.
    pub fn of(network: &Blueprint) -> Result<Self> {
        let learned = network.parameters().iter().filter(|parameter| parameter.is_learned());
        memory::require(
            learned.map(|parameter| 4 * parameter.genes.len()).sum(),
            "the weights that evolve, in f32,",
        )?;
        let (mut space, tensors) = (Self { start: Vec::new(), parts: Vec::new() }, network.tensors());
        for (index, parameter) in network.parameters().iter().enumerate().filter(|entry| entry.1.is_learned())
        {
            tensors[index].1.require_unchanged()?;
            let first = space.start.len();
            space.start.extend(tensors[index].1.to_vec());
            space.parts.push(Part { index, parameter: parameter.clone(), range: first..space.start.len() });
        }
        space.checked()
    }

    fn checked(self) -> Result<Self> {
        ensure!(
            !self.start.is_empty(),
            Invalid,
            "there is nothing to evolve: no numbers, or only frozen layers"
        );
        ensure!(self.start.iter().all(|value| value.is_finite()), Invalid, "the start holds NaN or infinity");
        Ok(self)
    }

    /// The values that a search starts from.
    pub fn start(&self) -> &[f32] {
        &self.start
    }

    /// `network`, which this space came from, with `values` in the tensors that evolve. Those become f32.
    pub fn network(&self, network: &Blueprint, values: &[f32]) -> Result<Blueprint> {
        let (found, needed) = (values.len(), self.start.len());
        ensure!(found == needed, Invalid, "there are {found} values for {needed} dimensions");
        let mut tensors = HashMap::new();
        for Part { index, parameter: Parameter { name, shape, .. }, range } in &self.parts {
            let is_there = network.parameters().get(*index).is_some_and(|own| own.name == *name);
            ensure!(is_there, Missing, "the network has no tensor `{name}` where this space has it");
            tensors.insert(&**name, Tensor::new(shape, &values[range.clone()])?);
        }
        network.clone().with_tensors(|name| tensors.get(name).cloned())
    }

    /// Writes `values` over their genes in a whole genome.
    pub(super) fn scatter(&self, values: &[f64], genome: &mut [f32]) {
        for Part { parameter, range, .. } in &self.parts {
            let genes = genome[parameter.genes.clone()].iter_mut();
            genes.zip(&values[range.clone()]).for_each(|(gene, &value)| *gene = value as f32);
        }
    }
}

/// `rows` times `columns` zeros, unless there is no memory for them.
pub(super) fn zeros<T: Clone + Default>(rows: usize, columns: usize) -> Result<Vec<T>> {
    memory::zeros(rows.saturating_mul(columns), format_args!("{rows} members of {columns} numbers"))
}
