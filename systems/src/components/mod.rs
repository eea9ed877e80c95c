//! The components of agents, and those that say where and how a network runs.
//!
//! The layers are in a crate of their own, and the `Network` component is with its builder in `network/`.

pub mod brain;
pub mod lineage;
pub mod placement;
pub mod ports;
#[cfg(feature = "gpu")]
pub mod resident;
pub mod seat;
