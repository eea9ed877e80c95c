//! The operation graph: what a [`Layer`](crate::layers::Layer) lowers to, and what a [`Computation`] runs by
//! itself.

mod computation;
mod product;
mod runner;

pub use neurula_layers::Scope;
pub use neurula_tensor::{Graph, Init, Norm, ParameterId, Rotation, Scoring, Sliding, Value};

pub use self::{
    computation::{Compiled, Computation, Elements, Footprint, Results},
    product::Product,
};
