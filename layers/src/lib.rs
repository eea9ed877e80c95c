//! The layer components of neurula, one file for each kind.
//!
//! A [`Layer`] declares its parameters, its state and its graph in one method, and knows no backend.
//! This crate is internal: depend on `neurula`.

mod attention;
mod block;
mod config;
mod conv2d;
mod embedding;
mod feed_forward;
mod gated_recurrent;
mod layer;
mod linear;
mod lower;
mod mamba;
mod norm;
mod normalizer;
mod registry;
mod residual;
mod softmax;
mod weights;

pub use attention::{Attention, Rope};
pub use block::{Block, Kind, LayerOf, Layers};
pub use config::{Backend, ExecConfig};
pub use conv2d::Conv2d;
pub use embedding::Embedding;
pub use feed_forward::GatedFeedForward;
pub use gated_recurrent::{Gru, Lstm};
pub use layer::Layer;
pub use linear::Linear;
pub use lower::{Fill, Lowered, Scope};
pub use mamba::Mamba;
pub use norm::{LayerNorm, RmsNorm};
pub use normalizer::Normalizer;
pub use registry::{Description, Registry};
pub use residual::Residual;
pub use softmax::Softmax;
pub use weights::Weights;
