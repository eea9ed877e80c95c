//! The components of agents, and those that say where a network runs and what it keeps of its agents.
//!
//! The layers are in a crate of their own, and the `Network` component is with its builder in `network/`.

pub mod brain;
pub mod family_tree;
pub mod lineage;
pub mod placement;
pub mod ports;
pub mod probe;
#[cfg(feature = "gpu")]
pub mod resident;
pub mod seat;
pub mod species;
pub mod traits;
