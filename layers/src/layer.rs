//! What a kind of layer must provide.
//!
//! A layer does not compute anything itself. It declares its parameters and adds operations to a graph, which the
//! backends run, so a new kind needs no kernel or shader. Its options are saved through serde, under the name in
//! `Layer::KIND`.

use bevy_ecs::component::{Component, Mutable};
use neurula_tensor::{DType, Result, Value};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Block, ExecConfig, Scope, Weights};

/// A kind of layer: a component that holds its options and its [`Weights`], and lowers to the graph.
///
/// An implementation gets both backends, shared and own weights, the genome and saving. To load a file
/// that uses it, add it to a [`Registry`](crate::Registry).
///
/// ```
/// # use {bevy_ecs::prelude::Component, neurula_layers::*, neurula_tensor::{Result, Value}};
/// /// `x · gate(x)`
/// #[derive(Component, Clone, Default, serde::Serialize, serde::Deserialize)]
/// struct SelfGate {
///     weights: Weights,
/// }
///
/// impl Layer for SelfGate {
///     const KIND: &'static str = "self_gate";
///
///     fn weights(&self) -> &Weights { &self.weights }
///     fn weights_mut(&mut self) -> &mut Weights { &mut self.weights }
///
///     fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
///         let gate = scope.projection("gate.", input, input.width(), true)?;
///         scope.multiply(input, gate)
///     }
/// }
///
/// let registry = Registry::default().with::<SelfGate>();
/// ```
pub trait Layer: Component<Mutability = Mutable> + Clone + Serialize + DeserializeOwned {
    /// The name of this kind in saved files. It must never change.
    const KIND: &'static str;

    /// The layer's tensors.
    fn weights(&self) -> &Weights;

    /// The layer's tensors, for editing.
    fn weights_mut(&mut self) -> &mut Weights;

    /// Declares the parameters, in the order that they take in the genome, and adds the operations that
    /// turn one step of `input` into one step of output.
    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value>;

    /// Stores the weights as `dtype`, as by [`Weights::convert`]. If that fails, so does building the network.
    fn dtype(mut self, dtype: DType) -> Self {
        self.weights_mut().refusal = self.weights_mut().convert(dtype).err();
        self
    }

    /// Replaces one dotted part of its tensors' names, such as `up_proj`, to match a checkpoint.
    fn rename(mut self, part: impl Into<String>, name: impl Into<String>) -> Self {
        self.weights_mut().renames.insert(part.into(), name.into());
        self
    }

    /// Gives the weights of its [projections](Scope::projection) the shape `[inputs, outputs]`, so that they
    /// compute `x·W` and skip zeros in `x`.
    fn transposed(mut self, transposed: bool) -> Self {
        self.weights_mut().transposed = transposed;
        self
    }

    /// See [`Block::named`].
    fn named(self, name: impl Into<String>) -> Block {
        Block::from(self).named(name)
    }

    /// See [`Block::config`].
    fn config(self, config: ExecConfig) -> Block {
        Block::from(self).config(config)
    }
}

/// The two accessors of [`Layer`], for a struct with a field called `weights`.
macro_rules! weights_field {
    () => {
        fn weights(&self) -> &$crate::Weights {
            &self.weights
        }

        fn weights_mut(&mut self) -> &mut $crate::Weights {
            &mut self.weights
        }
    };
}
pub(crate) use weights_field;
