//! All that the runtime asks of the operating system: clocks, memory, mapped files and signals.
//!
//! No other module names those parts of the standard library or the crates for them, so a target that lacks one has a
//! single place to replace it.

pub mod mapped;
pub mod memory;

use std::sync::{Arc, atomic::AtomicBool};
pub use std::time::Instant;

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};

use crate::Result;

/// A flag that Ctrl-C and SIGTERM set from now on, for `Experiment::stop_when`. They
/// no longer end the process, but a second Ctrl-C does.
pub fn stop_signal() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, stop.clone())?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}
