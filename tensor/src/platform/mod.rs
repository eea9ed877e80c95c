//! All that the runtime asks of the machine: clocks, memory, caches, mapped files and signals.
//!
//! No other module names those parts of the standard library or the crates for them, so a target that lacks one has a
//! single place to replace it.

pub mod cache;
#[cfg(not(target_family = "wasm"))]
pub mod mapped;
pub mod memory;
#[cfg(not(target_family = "wasm"))]
pub mod signals;

pub use web_time::Instant;

/// Whether a thread may wait for the GPU. In a browser, the GPU answers only once the program has returned.
pub const CAN_WAIT: bool = !cfg!(target_family = "wasm");

/// Files, which a browser does not have.
#[cfg(target_family = "wasm")]
pub mod mapped {
    use crate::{Result, SharedBytes};

    /// It always fails.
    pub fn open(_: &std::path::Path) -> Result<SharedBytes> {
        Err(super::no_files())
    }
}

/// Fails in a browser.
pub fn require_files() -> crate::Result<()> {
    if cfg!(target_family = "wasm") { Err(no_files()) } else { Ok(()) }
}

fn no_files() -> crate::Error {
    crate::Error::Unsupported(
        "a browser has no files; use `Checkpoint::from_bytes`, `neurula::to_bytes`, `Snapshot::from_bytes` or `Snapshot::write`".into(),
    )
}

/// The processor's name, or its architecture where the system gives none.
pub fn processor() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
