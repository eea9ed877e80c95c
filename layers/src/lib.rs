//! The layer components of neurula, a file for each kind or pair of close kinds.
//!
//! A [`Layer`] declares its parameters, its state and its graph in one method, and knows no backend.
//! This crate is internal: depend on `neurula`.

mod attention;
mod block;
mod config;
mod conv2d;
mod decoder;
mod elementwise;
mod embedding;
mod experts;
mod feed_forward;
mod gated_recurrent;
mod layer;
mod linear;
mod lower;
mod mamba;
mod mamba2;
mod migration;
mod norm;
mod normalizer;
mod plastic;
mod position_embedding;
#[cfg(feature = "reflect")]
pub mod reflect;
mod registry;
mod residual;
mod rope;
mod soft_cap;
mod softmax;
mod topology;
mod weights;

pub use attention::Attention;
pub use block::{Block, BlockInternals, Kind, LayerOf, Layers};
pub use config::ExecConfig;
pub use conv2d::Conv2d;
pub use decoder::{Decoder, DecoderBuilder};
pub use elementwise::Elementwise;
pub use embedding::Embedding;
pub use experts::Experts;
pub use feed_forward::FeedForward;
pub use gated_recurrent::{Gru, Lstm};
pub use layer::Layer;
pub use linear::Linear;
pub use lower::{Fill, MAX_NESTING, Scope, lower};
pub use mamba::Mamba;
pub use mamba2::Mamba2;
pub use migration::{Axis, Moves, OldState, OldTensors};
pub use norm::{LayerNorm, RmsNorm};
pub use normalizer::Normalizer;
pub use plastic::Plastic;
pub use position_embedding::PositionEmbedding;
pub use registry::{Description, Registry, RegistryInternals};
pub use residual::Residual;
pub use rope::{Rope, RopeInternals};
pub use soft_cap::SoftCap;
pub use softmax::Softmax;
pub use topology::Topology;
pub use weights::{Weights, WeightsInternals};
