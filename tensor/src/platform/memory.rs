//! Refusing what the machine has no memory for, before any of it is allocated.
//!
//! An operating system grants more than it has, and ends the process when that is written. A failed allocation is
//! therefore too late a sign.

use std::fmt::Display;

#[cfg(not(target_family = "wasm"))]
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::{Error, Result};

/// Less than this is granted without asking the system.
const UNCHECKED_BYTES: usize = 16 << 20;

/// Fails unless `bytes` more fit in the machine, in its container and in the address space. `what` needs them.
pub fn require(bytes: usize, what: impl Display) -> Result<()> {
    if bytes < UNCHECKED_BYTES {
        return Ok(());
    }
    match available().filter(|&available| bytes as u64 > available) {
        Some(available) => Err(refusal(bytes, what, &format!("only {} is available", size(available)))),
        None if is_granted(bytes.saturating_add(UNCHECKED_BYTES)) => Ok(()),
        None => Err(refused(bytes, what)),
    }
}

/// Makes room for `length` values in all, and touches none of it, unless there is no memory for `what`.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, length: usize, what: impl Display) -> Result<()> {
    if length > values.capacity() {
        let more = length - values.len();
        let bytes = more.saturating_mul(size_of::<T>());
        require(bytes, &what)?;
        values
            .try_reserve(more)
            .or_else(|_| values.try_reserve_exact(more))
            .map_err(|_| refused(bytes, what))?;
    }
    Ok(())
}

/// As [`Vec::resize`] with zeros, unless there is no memory for `what`.
#[inline]
pub fn resize<T: Clone + Default>(values: &mut Vec<T>, length: usize, what: impl Display) -> Result<()> {
    reserve(values, length, what).map(|()| values.resize(length, T::default()))
}

/// This many zeros, unless there is no memory for `what`.
pub fn zeros<T: Clone + Default>(length: usize, what: impl Display) -> Result<Vec<T>> {
    let mut values = Vec::new();
    resize(&mut values, length, what).map(|()| values)
}

/// Asks for huge pages where nothing has been written yet. A long read then misses the address cache 512 times less often.
#[allow(unsafe_code, reason = "a system call")]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "no other system takes the advice"))]
pub fn prefer_huge_pages(bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE: usize = 2 << 20;
        if let Some(bytes) = bytes.get_mut(bytes.as_ptr().addr().wrapping_neg() % HUGE..) {
            // SAFETY: the range is ours, and this advice changes no contents. It is free to fail.
            unsafe {
                libc::madvise(bytes.as_mut_ptr().cast(), bytes.len() / HUGE * HUGE, libc::MADV_HUGEPAGE)
            };
        }
    }
}

/// Gives freed memory back to the system. glibc would keep any that lies below a block which is still in use.
#[allow(unsafe_code, reason = "a call into the C library")]
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it may be called at any time from any thread, and touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The error for an allocation that has failed.
pub fn refused(bytes: usize, what: impl Display) -> Error {
    refusal(bytes, what, "this process may not have so much more")
}

fn refusal(bytes: usize, what: impl Display, cause: &str) -> Error {
    Error::Memory(format!("{what} would take {} of memory, but {cause}", size(bytes as u64)))
}

fn size(bytes: u64) -> String {
    if bytes < 1_000_000_000 {
        format!("{:.1} MB", bytes as f64 / 1e6)
    } else {
        format!("{:.1} GB", bytes as f64 / 1e9)
    }
}

/// It touches no page, so it finds only a limit on the address space.
fn is_granted(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let granted = probe.try_reserve_exact(bytes).is_ok();
    std::hint::black_box(&probe);
    granted
}

/// A browser does not say.
#[cfg(target_family = "wasm")]
fn available() -> Option<u64> {
    None
}

#[cfg(not(target_family = "wasm"))]
fn available() -> Option<u64> {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()));
    let mut system = system.ok().filter(|system| system.total_memory() > 0)?;
    // Other systems compress memory, and grow their swap as they need it.
    let machine = if cfg!(target_os = "linux") { system.available_memory() } else { system.total_memory() };
    let machine = machine + system.free_swap();
    // Slurm and systemd give a job a control group of its own, below the machine's or the container's.
    let own = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let group = system.process(own).and_then(sysinfo::Process::cgroup_limits);
    // The files that it has cached would give way. Swap does not count, since sysinfo gives the host's, which a group may be denied.
    Some(group.map_or(machine, |group| machine.min(group.total_memory.saturating_sub(group.rss))))
}
