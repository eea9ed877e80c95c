//! What a stage keeps in buffers on the device: weights, genomes, state, KV caches and the table of its agents.
//!
//! Every buffer must fit in a binding, so slots are divided into pages and weights into banks.

pub mod agent_table;
pub mod packing;
pub mod pool;
pub mod wirings;
