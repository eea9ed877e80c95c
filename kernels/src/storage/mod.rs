//! Where a stage keeps its weights, its genomes and its KV caches.
//!
//! Weights are packed for the kernels that read them, and genomes lie in pages of slots that grow with the population.

pub mod aligned;
pub mod caches;
pub mod packed_wiring;
pub mod weights;
pub mod wirings;
