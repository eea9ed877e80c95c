//! The threads and the GPU of a Python process, which may fork.
//!
//! A child gets threads of its own. It cannot have a GPU that its parent has opened, because no driver survives a fork.

use std::sync::{
    Mutex, MutexGuard, PoisonError, TryLockError,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use neurula::{Backend, Error, ExecConfig, Hardware, Result};
use neurula_systems::HardwareInternals;
use pyo3::prelude::*;

use crate::errors::exception;

/// The process that has opened the GPU, or 0.
static GPU_OWNER: AtomicU32 = AtomicU32::new(0);

fn is_gpu_inherited() -> bool {
    let owner = GPU_OWNER.load(Relaxed);
    owner != 0 && owner != std::process::id()
}

pub fn hardware() -> Hardware {
    let hardware = Hardware::of(Hardware::default().devices().clone().surviving_forks());
    if is_gpu_inherited() { hardware.without_gpu() } else { hardware }
}

/// Call it after any work that may have opened the GPU.
pub fn note_gpu() {
    if GPU_OWNER.load(Relaxed) == 0 && Hardware::default().devices().open_gpu().is_some() {
        GPU_OWNER.store(std::process::id(), Relaxed);
    }
}

/// Fails if work on this `backend` would use the GPU of a parent process.
pub fn require_usable(backend: Backend) -> Result<()> {
    if backend == Backend::Gpu && is_gpu_inherited() {
        let cause = "it was opened before this process was forked; start processes with `spawn`";
        return Err(Error::NoGpu(cause.into()));
    }
    Ok(())
}

/// What the user's word for a backend asks for.
pub fn config(backend: &str) -> Result<ExecConfig> {
    match backend {
        "auto" => Ok(ExecConfig::default()),
        "cpu" => Ok(ExecConfig::pinned(Backend::Cpu)),
        "gpu" => require_usable(Backend::Gpu).map(|()| ExecConfig::pinned(Backend::Gpu)),
        _ => Err(Error::Invalid(format!("the backend is `auto`, `cpu` or `gpu`, not `{backend}`"))),
    }
}

/// Runs `work` without the GIL, on the thread that called.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(exception)
}

/// Runs `work` without the GIL, in this process's thread pool.
pub fn pooled<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    released(py, || hardware().enter(work))
}

/// An object with which Python's threads take turns.
pub struct Shared<T> {
    object: Mutex<T>,
    /// The process that had the last turn.
    user: AtomicU32,
}

impl<T> Shared<T> {
    pub fn new(object: T) -> Self {
        Self { object: Mutex::new(object), user: AtomicU32::new(std::process::id()) }
    }

    /// Waits for a turn, so call it without the GIL. A turn that a fork has cut off would never end.
    pub fn lock(&self) -> Result<MutexGuard<'_, T>> {
        let process = std::process::id();
        if self.user.load(Relaxed) != process {
            if matches!(self.object.try_lock(), Err(TryLockError::WouldBlock)) {
                let cause =
                    "another thread was using this object when the process was forked, so it is not whole";
                return Err(Error::Invalid(cause.into()));
            }
            self.user.store(process, Relaxed);
        }
        Ok(self.object.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
