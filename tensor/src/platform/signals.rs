//! Ctrl-C and SIGTERM.
//!
//! A run wants to end its generation first, and takes them as a flag. Any other command ends at once, but tidies up before.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag, low_level,
};

use crate::Result;

/// The number of the last signal, or 0.
static LAST: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// Whether a [`stop_signal`] has taken charge of them.
static HAS_FLAG: AtomicBool = AtomicBool::new(false);
/// How long a signal may go unnoticed.
const PATIENCE: Duration = Duration::from_millis(20);

fn note_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_usize(signal, LAST.clone(), signal as usize)?;
    }
    Ok(())
}

/// A flag that Ctrl-C and SIGTERM set from now on, for `Experiment::stop_when`. They
/// no longer end the process, but a second Ctrl-C does.
pub fn stop_signal() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, stop.clone())?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, stop.clone())?;
    }
    note_signals()?;
    HAS_FLAG.store(true, Relaxed);
    stop.fetch_or(last().is_some(), Relaxed);
    Ok(stop)
}

/// The number of the last one that came.
pub fn last() -> Option<u8> {
    Some(LAST.load(Relaxed) as u8).filter(|&signal| signal > 0)
}

/// Has them call `tidy` before they end the process, until there is a [`stop_signal`]. What that returns is never dropped.
pub fn tidy_before_ending<T: 'static>(tidy: fn() -> T) -> Result<()> {
    note_signals()?;
    std::thread::Builder::new().stack_size(64 << 10).spawn(move || {
        while !HAS_FLAG.load(Relaxed) {
            if let Some(signal) = last() {
                let _kept = tidy();
                low_level::emulate_default_handler(signal.into()).ok();
            }
            std::thread::sleep(PATIENCE);
        }
    })?;
    Ok(())
}
