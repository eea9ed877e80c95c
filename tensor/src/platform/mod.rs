//! All that the runtime asks of the machine: clocks, memory, caches, mapped files and signals.
//!
//! No other module names those parts of the standard library or the crates for them, so a target that lacks one has a
//! single place to replace it.

pub mod cache;
pub mod mapped;
pub mod memory;
pub mod signals;

pub use std::time::Instant;

/// The processor's name, or its architecture where the system gives none.
pub fn processor() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
