//! Ctrl-C, SIGTERM and a terminal that closes.
//!
//! A run wants to end its generation first, and takes them as a flag. Any other command ends at once, but tidies up before.
//! A signal that the process was started to ignore, as by `nohup`, stays ignored.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use signal_hook::{consts, consts::SIGINT, flag, low_level};

use crate::Result;

/// The number of the last signal, or 0.
static LAST: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// Whether a [`stop_signal`] has taken charge of them.
static HAS_FLAG: AtomicBool = AtomicBool::new(false);
/// How long a signal may go unnoticed.
const PATIENCE: Duration = Duration::from_millis(20);

/// The signals that ask a process to end, and that this one does not ignore.
#[cfg(unix)]
#[allow(unsafe_code, reason = "no safe call tells whether a signal is ignored")]
fn heeded() -> Vec<i32> {
    let is_heeded = |&signal: &i32| {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only writes the present one to it.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) != 0
                || action.sa_sigaction != libc::SIG_IGN
        }
    };
    [SIGINT, consts::SIGTERM, consts::SIGHUP].into_iter().filter(is_heeded).collect()
}

#[cfg(not(unix))]
fn heeded() -> Vec<i32> {
    vec![SIGINT, consts::SIGTERM]
}

fn note_signals() -> Result<()> {
    for signal in heeded() {
        flag::register_usize(signal, LAST.clone(), signal as usize)?;
    }
    Ok(())
}

/// A flag that Ctrl-C, SIGTERM and SIGHUP set from now on, for `Experiment::stop_when`. They
/// no longer end the process, but a second Ctrl-C does.
pub fn stop_signal() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in heeded() {
        if signal == SIGINT {
            flag::register_conditional_default(signal, stop.clone())?;
        }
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
