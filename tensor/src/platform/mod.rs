//! All that the runtime asks of the machine: clocks, memory, caches, mapped files and signals.
//!
//! No other module names those parts of the standard library or the crates for them, so a target that lacks one has a
//! single place to replace it.

pub mod cache;
pub mod mapped;
pub mod memory;
pub mod signals;

pub use std::time::Instant;
