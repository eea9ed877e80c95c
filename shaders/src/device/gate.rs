//! Holding submissions back while a renderer that shares the device configures a surface.
//!
//! wgpu waits for the queue to empty before it configures one, and reports a validation error if another thread has submitted
//! meanwhile. So every submission of ours goes through [`Gpu::send`].

use std::{
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::Duration,
};

use neurula_tensor::{Result, platform::CAN_WAIT};

use super::Gpu;

/// A renderer that has kept the gate shut for this long has ended, or waits for the thread that wants to submit.
const PATIENCE: Duration = Duration::from_secs(2);

/// It starts open. Clones are the same gate.
#[derive(Clone, Default)]
pub struct SubmissionGate(Arc<(Mutex<bool>, Condvar)>);

impl SubmissionGate {
    /// Shutting it waits for a submission that is being made.
    pub fn set_shut(&self, is_shut: bool) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = is_shut;
        self.0.1.notify_all();
    }

    fn pass<T>(&self, submit: impl FnOnce() -> T) -> T {
        let (is_shut, opened) = &*self.0;
        let is_shut = is_shut.lock().unwrap_or_else(PoisonError::into_inner);
        let _held = opened.wait_timeout_while(is_shut, PATIENCE, |is_shut| *is_shut);
        submit()
    }
}

impl Gpu {
    /// The same device, whose submissions wait while `gate` is shut.
    pub fn with_gate(self, gate: SubmissionGate) -> Self {
        Self { gate: Some(gate), ..self }
    }

    /// Whether it has been given one.
    pub fn has_gate(&self) -> bool {
        self.gate.is_some()
    }

    /// Submits `commands`, ahead of the dispatch queue.
    pub(super) fn send(
        &self,
        commands: impl IntoIterator<Item = wgpu::CommandBuffer>,
    ) -> wgpu::SubmissionIndex {
        // A browser's program has one thread, and no use for the gate.
        if !CAN_WAIT {
            let (submission, ticket) = (self.raw_queue.submit(commands), self.health.in_flight.ticket());
            self.raw_queue.on_submitted_work_done(move || drop(ticket));
            return submission;
        }
        match &self.gate {
            Some(gate) => gate.pass(|| self.raw_queue.submit(commands)),
            None => self.raw_queue.submit(commands),
        }
    }

    /// Submits the dispatch queue, and then `commands`.
    pub(crate) fn submit_commands(
        &self,
        commands: impl IntoIterator<Item = wgpu::CommandBuffer>,
    ) -> Result<wgpu::SubmissionIndex> {
        self.submit().map(|()| self.send(commands))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    #[test]
    fn nothing_passes_until_the_gate_opens() {
        let (gate, is_configured) = (SubmissionGate::default(), AtomicBool::new(false));
        gate.set_shut(true);
        std::thread::scope(|scope| {
            let submission = scope.spawn(|| gate.pass(|| is_configured.load(SeqCst)));
            std::thread::sleep(Duration::from_millis(50));
            is_configured.store(true, SeqCst);
            gate.set_shut(false);
            assert!(submission.join().unwrap());
        });
    }
}
