//! The numbers that a strategy searches over.
//!
//! For a network they are its learned tensors end to end in `f32`, without frozen layers and a normaliser's statistics.
//! The space keeps where each tensor lies, so that a vector can be made into a network again. It can also be plain
//! numbers, with no network at all.

use std::{collections::HashMap, sync::Arc};

use neurula_systems::BlueprintInternals;
use neurula_tensor::{GeneLayout, Init, Parameter, Segment, TensorInternals, ensure, platform::memory};

use super::Method;
use crate::{Blueprint, DType, Error, Result, Tensor, dna::Parameters};

/// A vector to optimise and the values that it starts from.
#[derive(Clone, Debug)]
pub struct Space {
    start: Vec<f32>,
    pub(super) layout: Arc<GeneLayout>,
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
        Self { start: start.to_vec(), layout: Arc::new(GeneLayout::of(&[parameter])) }.checked()
    }

    /// A network's tensors in the order of its genome, without frozen layers and a normaliser's statistics. A
    /// wiring must be the only one of them.
    pub fn of(network: &Blueprint) -> Result<Self> {
        let (layout, tensors) = (Arc::new(GeneLayout::of(network.parameters())), network.tensors());
        memory::require(4 * layout.dimensions(), "the weights that evolve, in f32,")?;
        let mut start = Vec::with_capacity(layout.dimensions());
        for (_, tensor) in layout.segments().iter().map(|segment| &tensors[segment.index]) {
            tensor.require_unchanged()?;
            start.extend(tensor.to_vec());
        }
        let space = Self { start, layout }.checked()?;
        let tensors = space.layout.segments().iter().map(|segment| &segment.parameter);
        if let Some(wiring) = space.wiring()
            && let Some(other) = tensors.map(|parameter| &parameter.name).find(|&name| *name != wiring.name)
        {
            return Err(Error::Unsupported(format!(
                "`{}` is a graph, which a strategy evolves by itself; freeze its layer, or that of `{other}`",
                wiring.name
            )));
        }
        Ok(space)
    }

    /// The table of a wiring, if that is what evolves.
    pub(super) fn wiring(&self) -> Option<&Parameter> {
        self.layout
            .segments()
            .iter()
            .map(|segment| &segment.parameter)
            .find(|parameter| parameter.wiring().is_some())
    }

    /// Fails unless `method` searches such a space.
    pub(super) fn require_method(&self, method: Method) -> Result<()> {
        let cause = match (self.wiring(), method) {
            (Some(_), Method::Neat) => return Ok(()),
            (Some(wiring), _) => format!(
                "`{}` is a graph, which `{}` cannot evolve; use the strategy `neat`",
                wiring.name,
                method.name()
            ),
            (None, Method::Neat) => "`neat` needs a network with a topology layer that is not frozen".into(),
            (None, _) => return Ok(()),
        };
        Err(Error::Invalid(cause))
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
        for Segment { index, parameter: Parameter { name, shape, .. }, range, .. } in self.layout.segments() {
            let is_there = network.parameters().get(*index).is_some_and(|own| own.name == *name);
            ensure!(is_there, Missing, "the network has no tensor `{name}` where this space has it");
            tensors.insert(&**name, Tensor::new(shape, &values[range.clone()])?);
        }
        network.clone().with_tensors(|name| tensors.get(name).cloned())
    }

    /// The values that evolve, out of a `genome` of the network that this space came from.
    pub(super) fn values_in<'a>(&'a self, genome: &'a [f32]) -> impl Iterator<Item = f32> + 'a {
        self.layout.segments().iter().flat_map(|segment| &genome[segment.parameter.genes.clone()]).copied()
    }

    /// Puts `values` in their places among all the `tensors` of the network that this space came from.
    pub(super) fn insert(&self, values: &[f32], tensors: &mut [Tensor]) -> Result<()> {
        let (found, needed) = (values.len(), self.start.len());
        ensure!(found == needed, Invalid, "there are {found} values for {needed} dimensions");
        for Segment { index, parameter, range, .. } in self.layout.segments() {
            tensors[*index] = Tensor::new(&parameter.shape, &values[range.clone()])?;
        }
        Ok(())
    }
}

/// `rows` times `columns` zeros, unless there is no memory for them.
pub(super) fn zeros<T: Clone + Default>(rows: usize, columns: usize) -> Result<Vec<T>> {
    memory::zeros(rows.saturating_mul(columns), format_args!("{rows} members of {columns} numbers"))
}
