//! Reading from a device in a browser, where no thread may wait.
//!
//! Work that needs a read stops there with an error, and is tried again when the bytes have arrived. Its reads are kept from one
//! attempt to the next, so each gets at least one read further. Snapshots, frames and migrations thus need no asynchronous twins.
//! They only have to change nothing when they fail, as they must anyway.

use std::cell::RefCell;

use neurula_tensor::{Error, Result, platform::CAN_WAIT};

use super::{Gpu, Readback};

/// Work that is stopped this often without getting further asks for something new each time.
const MAX_STALLS: u32 = 8;

/// The reads of some work that has not ended yet.
#[derive(Default)]
pub struct Replay {
    /// Those of the last attempt that the present one has not asked for.
    earlier: Vec<Read>,
    present: Vec<Read>,
    /// The device for which the present attempt has stopped.
    awaited: Option<Gpu>,
    /// The most reads of any attempt.
    furthest: usize,
    stalls: u32,
}

struct Read {
    ranges: Vec<(wgpu::Buffer, u64, u64)>,
    readback: Readback,
}

thread_local! {
    static ATTEMPT: RefCell<Option<Replay>> = const { RefCell::new(None) };
}

impl Replay {
    /// The result of `work`, or `None` if it has stopped for a read. Within another attempt, it is just part of that.
    pub fn attempt<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Option<Result<T>> {
        if CAN_WAIT || ATTEMPT.with_borrow(Option::is_some) {
            return Some(work());
        }
        (self.earlier, self.awaited) = (std::mem::take(&mut self.present), None);
        ATTEMPT.set(Some(std::mem::take(self)));
        let result = work();
        *self = ATTEMPT.take().expect("only this function takes it");
        self.stalls = if self.present.len() > self.furthest { 0 } else { self.stalls + 1 };
        self.furthest = self.furthest.max(self.present.len());
        if self.awaited.is_some() && self.stalls < MAX_STALLS {
            return None;
        }
        let cause = "it asks the GPU for something new each time that it is tried; it must only read, and run no tick";
        Some(std::mem::take(self).awaited.map_or(result, |_| Err(Error::Invalid(cause.into()))))
    }

    /// Whether another attempt would get further.
    pub fn is_ready(&self) -> bool {
        self.present.iter().all(|read| read.readback.mapped.get().is_some())
    }

    /// Attempts `work` until it ends.
    pub async fn finish<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut replay = Self::default();
        loop {
            if let Some(result) = replay.attempt(&mut work) {
                return result;
            }
            replay.awaited.as_ref().expect("it has stopped for a device").ready().await;
        }
    }
}

/// What the last attempt has read of these `ranges`, or else what `start` does.
pub(super) fn read(
    ranges: &[(&wgpu::Buffer, u64, u64)],
    start: impl FnOnce() -> Result<Readback>,
) -> Result<Readback> {
    ATTEMPT.with_borrow_mut(|attempt| {
        let Some(Replay { earlier, present, .. }) = attempt else { return start() };
        let ranges =
            Vec::from_iter(ranges.iter().map(|&(buffer, from, length)| (buffer.clone(), from, length)));
        let readback = match earlier.iter().position(|read| read.ranges == ranges) {
            Some(index) => earlier.remove(index).readback,
            None => Readback { is_kept: true, ..start()? },
        };
        present.push(Read { ranges, readback: readback.clone() });
        Ok(readback)
    })
}

/// The error with which work stops where it would have waited for `gpu`.
pub(super) fn interrupt(gpu: &Gpu) -> Error {
    ATTEMPT
        .with_borrow_mut(|attempt| attempt.iter_mut().for_each(|replay| replay.awaited = Some(gpu.clone())));
    Error::Device("a browser cannot wait for the GPU; call this inside `Hardware::fetch`".into())
}
