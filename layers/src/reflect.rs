//! Bevy's reflection for the layers.
//!
//! A layer is opaque: an inspector can show and clone it, but its options hold only together with its tensors.

use bevy_ecs::reflect::ReflectComponent;
use bevy_reflect::{TypeRegistry, impl_reflect_opaque, reflect_remote};
use neurula_tensor::Backend;

use crate::{
    Attention, Conv2d, Decoder, Elementwise, Embedding, ExecConfig, Experts, FeedForward, Gru, LayerNorm,
    LayerOf, Layers, Linear, Lstm, Mamba, Mamba2, Normalizer, Plastic, PositionEmbedding, Residual, RmsNorm,
    SoftCap, Softmax, Topology,
};

/// Reflects a [`Backend`], whose crate knows nothing of Bevy.
#[reflect_remote(Backend)]
#[derive(Clone, Debug)]
#[reflect(opaque, Debug)]
pub struct ReflectedBackend;

macro_rules! reflect_layers {
    ($($layer:ident),+) => {
        $(impl_reflect_opaque!((in neurula::layers) $layer(Clone, Component, Debug));)+

        /// Adds the components of this crate to `registry`.
        pub fn register_types(registry: &mut TypeRegistry) {
            $(registry.register::<$layer>();)+
            registry.register::<ExecConfig>();
            registry.register::<LayerOf>();
            registry.register::<Layers>();
        }
    };
}

reflect_layers!(
    Attention,
    Conv2d,
    Decoder,
    Elementwise,
    Embedding,
    Experts,
    FeedForward,
    Gru,
    LayerNorm,
    Linear,
    Lstm,
    Mamba,
    Mamba2,
    Normalizer,
    Plastic,
    PositionEmbedding,
    Residual,
    RmsNorm,
    SoftCap,
    Softmax,
    Topology
);
