//! Turning wgpu's complaints, and the loss of the device, into errors.
//!
//! By default wgpu panics on an error, so `Gpu::checked` runs work inside error scopes and returns what they catch. It
//! then probes the device, and once that is found lost, all later work fails with `Error::Lost`. No scope is waited for. A
//! browser answers them later, when the work can no longer be undone, so there any complaint counts as the device's loss.
//! Polling and waiting are here too, since wgpu can panic if the device is lost during them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    task::{Context, Poll, Waker},
    time::Duration,
};

use neurula_tensor::{
    Error, Result,
    platform::{CAN_WAIT, Instant},
};

use super::{Gpu, in_flight::InFlight};

/// How long a wait keeps asking before it sleeps. A driver can wake a sleeper milliseconds late.
const WAKEFUL: Duration = Duration::from_millis(50);
const LOST: &str = "the GPU was lost, with all that it held";

/// What an error scope has caught, once the device has said.
type Answer = Pin<Box<dyn Future<Output = Option<wgpu::Error>> + Send>>;

/// What is known of a device's failures.
///
/// wgpu tells of a loss through one callback, and on a borrowed device that is the host's. But a lost device reports no
/// errors, so a probe makes a mistake on purpose and listens for the complaint.
#[derive(Default)]
pub struct Health {
    unwritable: OnceLock<wgpu::Buffer>,
    loss: OnceLock<String>,
    unanswered: Mutex<Unanswered>,
    pub in_flight: Arc<InFlight>,
}

#[derive(Default)]
struct Unanswered {
    scopes: Vec<Answer>,
    probe: Option<Answer>,
}

impl Health {
    pub fn new(device: &wgpu::Device) -> Result<Arc<Self>> {
        let (health, usage) = (Self::default(), wgpu::BufferUsages::STORAGE);
        let descriptor = wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false };
        let unwritable = health.scoped(device, || Ok(device.create_buffer(&descriptor)))?;
        health.unwritable.get_or_init(|| unwritable);
        Ok(Arc::new(health))
    }

    fn unanswered(&self) -> MutexGuard<'_, Unanswered> {
        self.unanswered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work`, and returns the complaints about it that come at once.
    pub fn scoped<T>(&self, device: &wgpu::Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
        let result = work();
        let mut first = None;
        for scope in scopes.into_iter().rev() {
            let mut answer: Answer = Box::pin(scope.pop());
            match self.poll(&mut answer) {
                Poll::Ready(error) => first = first.or(error),
                Poll::Pending => self.unanswered().scopes.push(answer),
            }
        }
        first.map_or(result, |error| Err(failure(error)))
    }

    fn poll(&self, answer: &mut Answer) -> Poll<Option<wgpu::Error>> {
        answer.as_mut().poll(&mut Context::from_waker(&Waker::from(self.in_flight.clone())))
    }

    /// Whether the probe has been answered.
    fn hear_probe(&self, probe: &mut Answer) -> bool {
        let answer = self.poll(probe);
        if matches!(answer, Poll::Ready(None)) {
            self.loss.get_or_init(|| LOST.into());
        }
        answer.is_ready()
    }

    /// Takes in the answers that have come since, and returns whether all work has been answered for. A probe is no work.
    fn collect(&self) -> bool {
        let Unanswered { scopes, probe } = &mut *self.unanswered();
        scopes.retain_mut(|scope| {
            let answer = self.poll(scope);
            if let Poll::Ready(Some(error)) = &answer {
                self.loss.get_or_init(|| format!("{LOST}, because it failed: {error}"));
            }
            answer.is_pending()
        });
        probe.take_if(|probe| self.hear_probe(probe));
        scopes.is_empty()
    }
}

impl Gpu {
    /// Fails once the driver has reset the device, or someone has destroyed it. It takes a few microseconds. In a browser
    /// it is a later probe that fails.
    pub fn probe(&self) -> Result<()> {
        let health = &self.health;
        health.collect();
        if health.unanswered().probe.is_none() {
            let scope = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
            // A browser may drop an empty write unchecked.
            let bytes: &[u8] = if CAN_WAIT { &[] } else { &[0; 4] };
            health.unwritable.get().into_iter().for_each(|own| self.raw_queue.write_buffer(own, 0, bytes));
            let mut probe: Answer = Box::pin(scope.pop());
            if !health.hear_probe(&mut probe) {
                health.unanswered().probe = Some(probe);
            }
        }
        self.require_alive()
    }

    /// Fails once a [probe](Gpu::probe) has. Every submission makes one.
    pub fn require_alive(&self) -> Result<()> {
        self.health.loss.get().map_or(Ok(()), |cause| Err(Error::Lost(cause.clone())))
    }

    /// Runs `work`, and returns wgpu's complaints about it, which would otherwise panic.
    pub(crate) fn checked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.require_alive()?;
        let result = self.health.scoped(&self.device, work);
        self.probe().and(result)
    }

    /// Whether nothing would have to be waited for: a browser has reported the end of all that was submitted, and its errors.
    pub fn is_ready(&self) -> bool {
        CAN_WAIT || (self.health.collect() && self.health.in_flight.is_empty())
    }

    /// Ends when it [is ready](Gpu::is_ready).
    pub async fn ready(&self) {
        std::future::poll_fn(|context| {
            if self.is_ready() {
                return Poll::Ready(());
            }
            self.health.in_flight.listen(context.waker());
            Poll::Pending
        })
        .await;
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

pub fn failure(error: impl std::fmt::Display) -> Error {
    Error::Device(format!("the GPU failed: {error}"))
}
