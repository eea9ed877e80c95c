//! Turning wgpu's complaints, and the loss of the device, into errors.
//!
//! By default wgpu panics on an error, so `Gpu::checked` runs work inside error scopes and returns what they catch. It
//! then probes the device, and once that is found lost, all later work fails with `Error::Lost`. Polling and waiting
//! are here too, since wgpu can panic if the device is lost during them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use neurula_tensor::{Error, Result, ensure, platform::Instant};

use super::Gpu;

/// How long a wait keeps asking before it sleeps. A driver can wake a sleeper milliseconds late.
const WAKEFUL: Duration = Duration::from_millis(50);

/// Finds out whether a device is lost.
///
/// wgpu tells of that through one callback, and on a borrowed device that is the host's. But a lost device reports no
/// errors, so this makes a mistake on purpose and listens for the complaint.
#[derive(Clone)]
pub struct LossProbe {
    unwritable: wgpu::Buffer,
    is_silent: Arc<AtomicBool>,
}

impl LossProbe {
    pub fn new(device: &wgpu::Device) -> Result<Self> {
        let usage = wgpu::BufferUsages::STORAGE;
        let descriptor = wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false };
        let unwritable = scoped(device, || Ok(device.create_buffer(&descriptor)))?;
        Ok(Self { unwritable, is_silent: Arc::default() })
    }
}

impl Gpu {
    /// Fails once the driver has reset the device, or someone has destroyed it. It takes a few microseconds.
    pub fn probe(&self) -> Result<()> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
        self.raw_queue.write_buffer(&self.loss_probe.unwritable, 0, &[]);
        self.loss_probe.is_silent.fetch_or(pollster::block_on(scope.pop()).is_none(), Relaxed);
        self.require_alive()
    }

    /// Fails once a [probe](Gpu::probe) has. Every submission makes one.
    pub fn require_alive(&self) -> Result<()> {
        ensure!(!self.loss_probe.is_silent.load(Relaxed), Lost, "the GPU was lost, with all that it held");
        Ok(())
    }

    /// Runs `work`, and returns wgpu's complaints about it, which would otherwise panic.
    pub(crate) fn checked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.require_alive()?;
        let result = scoped(&self.device, work);
        self.probe().and(result)
    }

    /// Lets wgpu run the callbacks of work that has ended. It does not wait.
    pub(crate) fn poll(&self) -> Result<()> {
        self.guarded(|| self.device.poll(wgpu::PollType::Poll))
    }

    /// Waits for a submission, or for them all. `is_done` may tell of the end before the queue is empty.
    pub(crate) fn block(
        &self,
        submission_index: Option<wgpu::SubmissionIndex>,
        is_done: impl Fn() -> bool,
    ) -> Result<()> {
        let start = Instant::now();
        self.guarded(|| {
            // A wait that times out could trip an assertion of wgpu's, if another thread polls meanwhile.
            while self.waits_awake
                && start.elapsed() < WAKEFUL
                && !self.device.poll(wgpu::PollType::Poll)?.is_queue_empty()
                && !is_done()
            {
                std::thread::yield_now();
            }
            self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None })
        })
    }

    /// wgpu panics if the device is lost during a poll. A program built to abort on panics ends here.
    fn guarded(&self, poll: impl FnOnce() -> Result<wgpu::PollStatus, wgpu::PollError>) -> Result<()> {
        self.require_alive()?;
        let waited = catch_unwind(AssertUnwindSafe(poll));
        self.probe()?;
        waited.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(drop).map_err(failure)
    }
}

pub fn scoped<T>(device: &wgpu::Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let scopes = [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let result = work();
    let mut first = None;
    for scope in scopes.into_iter().rev() {
        first = first.or(pollster::block_on(scope.pop()));
    }
    first.map_or(result, |error| Err(failure(error)))
}

pub fn failure(error: impl std::fmt::Display) -> Error {
    Error::Device(format!("the GPU failed: {error}"))
}
