//! The tensors that a layer holds.
//!
//! These are the network's shared weights; agents with genomes of their own keep those in a backend's pool. Beside the
//! tensors, `Weights` records which are tied to an earlier layer's or renamed, and whether they are transposed or
//! frozen. Shapes are checked only when the layer is lowered.

use std::{borrow::Cow, collections::BTreeMap};

use neurula_tensor::{Context, DType, DTypeInternals, Error, Place, Result, Tensor, ensure, is_wiring_table};
use serde::{Deserialize, Serialize};

use crate::experts::ROUTER;

/// A layer's tensors by name, such as `weight` or `in_proj.bias`, and their dtype.
///
/// Shared agents run on these, and the next tick sees any edit. A tensor that a layer needs and lacks is
/// drawn at random when the network is built. Serialising keeps only how they are named, tied, turned
/// and frozen; a saved network stores the tensors themselves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    #[serde(skip)]
    dtype: DType,
    /// Why [`Layer::dtype`](crate::Layer::dtype) failed, for when the network is built.
    #[serde(skip)]
    pub(crate) refusal: Option<Error>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) ties: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) renames: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) transposed: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) frozen: bool,
    /// Whether the folders of its family have its matrices transposed, and it has not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) upright: bool,
    #[serde(skip)]
    tensors: BTreeMap<String, Tensor>,
}

impl Weights {
    /// The dtype of the largest tensor or, while there is none, the one that new tensors will get.
    /// Loaded and inserted tensors keep their own dtypes, so the others may differ.
    pub fn dtype(&self) -> DType {
        self.tensors.values().max_by_key(|tensor| tensor.len()).map_or(self.dtype, Tensor::dtype)
    }

    /// Changes the layer's dtype, and rounds every tensor to it. Agents' own genomes follow.
    ///
    /// One of [`DType::QUANTIZED`] goes only to weight matrices whose rows are whole blocks, a router's apart. A
    /// wiring stays f32.
    /// It is an error if the layer has matrices and none is like that.
    pub fn convert(&mut self, dtype: DType) -> Result<()> {
        dtype.require_weight()?;
        let mut converted = Self { dtype, refusal: None, ..self.clone() };
        for (name, tensor) in
            converted.tensors.iter_mut().filter(|(name, t)| self.takes(name, t.shape(), dtype))
        {
            *tensor = tensor.to_dtype(dtype).at(|| Place::Tensor(name.clone()))?;
        }
        converted.require_blocks()?;
        *self = converted;
        Ok(())
    }

    /// Keeps evolution away from these tensors, or lets it back. A random genome copies frozen tensors from the
    /// layer, and no mutation, perturbation or strategy changes them.
    pub fn freeze(&mut self, frozen: bool) {
        self.frozen = frozen;
    }

    /// The dtype of the tensors that are drawn at random, if they can take it. This looks at every tensor.
    pub(crate) fn drawn_dtype(&self) -> DType {
        if self.dtype.is_quantized() { self.dtype } else { self.dtype() }
    }

    /// Fails if a block format was asked for, and fits none of the matrices.
    pub(crate) fn require_blocks(&self) -> Result<()> {
        let (dtype, matrices) =
            (self.dtype, || self.iter().filter(|(name, t)| self.is_matrix(name, t.shape())));
        if let Some((name, tensor)) = matrices().next().filter(|_| dtype.is_quantized()) {
            ensure!(
                matrices().any(|(name, tensor)| self.takes(name, tensor.shape(), dtype)),
                Invalid,
                "{dtype} needs rows that are whole blocks of {}, but `{name}` has shape {:?}",
                dtype.block_length(),
                tensor.shape()
            );
        }
        Ok(())
    }

    /// `name` with each of its dotted parts renamed.
    pub(crate) fn renamed<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.renames.is_empty() {
            return name.into();
        }
        let parts = name.split('.').map(|part| self.renames.get(part).map_or(part, String::as_str));
        parts.collect::<Vec<_>>().join(".").into()
    }

    /// Those of its own tensors and of its ties.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().chain(self.ties.keys()).map(String::as_str)
    }

    /// The tensor called `name`. A tied one is held by the layer that it is tied to.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// The tensor called `name`, for [`Tensor::edit`].
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Tensor> {
        self.tensors.get_mut(name)
    }

    /// Sets the tensor called `name`, and ends any tie of that name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        let name = name.into();
        self.ties.remove(&name);
        self.tensors.insert(name, tensor);
    }

    /// Takes out the tensor called `name`.
    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.tensors.remove(name)
    }

    /// Makes `name` stand for the tensor of an earlier layer, given by its full name such as
    /// `embedding.weight`. It appears once in the genome, and an edit there shows in both layers.
    pub fn tie(&mut self, name: impl Into<String>, earlier: impl Into<String>) {
        let name = name.into();
        self.tensors.remove(&name);
        self.ties.insert(name, earlier.into());
    }

    /// The tensors held here, in alphabetical order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    fn is_matrix(&self, name: &str, shape: &[usize]) -> bool {
        let is_weight = name.contains("weight") || name.ends_with(&*self.renamed("weight"));
        shape.len() == 2 && is_weight && name != self.renamed(ROUTER)
    }

    /// Whether a layer of `dtype` stores this tensor in it.
    pub(crate) fn takes(&self, name: &str, shape: &[usize], dtype: DType) -> bool {
        if is_wiring_table(name, shape) {
            return dtype == DType::F32;
        }
        !dtype.is_quantized()
            || (self.is_matrix(name, shape) && shape[1].is_multiple_of(dtype.block_length()))
    }
}

/// What neurula's other crates need of a [`Weights`], and its users do not.
#[allow(missing_docs, reason = "it is internal")]
pub trait WeightsInternals: Sized {
    /// Says that its matrices are the transposes of those in its family's folders.
    fn set_upright(&mut self, upright: bool);

    fn is_upright(&self) -> bool;

    /// The full names of the earlier layers' tensors that it uses.
    fn ties(&self) -> impl Iterator<Item = &str>;
}

impl WeightsInternals for Weights {
    fn set_upright(&mut self, upright: bool) {
        self.upright = upright;
    }

    fn is_upright(&self) -> bool {
        self.upright
    }

    fn ties(&self) -> impl Iterator<Item = &str> {
        self.ties.values().map(String::as_str)
    }
}
