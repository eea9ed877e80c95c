//! The tensors that a layer holds.

use std::collections::BTreeMap;

use neurula_tensor::{DType, Result, Tensor};
use serde::{Deserialize, Serialize};

/// A layer's tensors by name, such as `weight` or `in_proj.bias`, and their dtype.
///
/// Shared agents run on these, and the next tick sees any edit. A tensor that a layer needs and lacks is
/// drawn at random when the network is built. Serialising keeps only the ties; a saved network stores
/// the tensors themselves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    #[serde(skip)]
    pub(crate) dtype: DType,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) ties: BTreeMap<String, String>,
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
    pub fn convert(&mut self, dtype: DType) -> Result<()> {
        dtype.require_weight()?;
        for tensor in self.tensors.values_mut() {
            *tensor = tensor.to_dtype(dtype)?;
        }
        self.dtype = dtype;
        Ok(())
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
}
