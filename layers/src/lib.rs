//! The layer components of neurula, one file for each kind.
//!
//! A [`Layer`] declares its parameters, its state and its graph in one method, and knows no backend.
//! This crate is internal: depend on `neurula`.

mod attention;
mod block;
mod config;
mod embedding;
mod feed_forward;
mod layer;
mod linear;
mod lower;
mod mamba;
mod norm;
mod registry;
mod residual;
mod softmax;
mod weights;

pub use attention::{Attention, Rope};
pub use block::{Block, Kind, LayerOf, Layers};
pub use config::{Backend, ExecConfig};
pub use embedding::Embedding;
pub use feed_forward::GatedFeedForward;
pub use layer::Layer;
pub use linear::Linear;
pub use lower::{Fill, Lowered, Scope};
pub use mamba::Mamba;
pub use norm::{LayerNorm, RmsNorm};
pub use registry::{Description, Registry};
pub use residual::Residual;
pub use softmax::Softmax;
pub use weights::Weights;
