//! Copies from the device to the host.
//!
//! Starting one submits it and returns at once. It can then be polled, and waiting is a loop around that. `Downloads` makes
//! some of them the [`Pending`] of a stage's read. A browser cannot wait, and `replay.rs` has what it does instead.

pub mod replay;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use neurula_tensor::{Download, Pending, Result, platform::CAN_WAIT};

use super::{Gpu, dispatch_queue::Dispatch, health::failure};

/// Bytes on their way to the host.
#[derive(Clone)]
pub struct Readback {
    gpu: Gpu,
    staging: wgpu::Buffer,
    pub bytes: usize,
    submission: wgpu::SubmissionIndex,
    mapped: Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>,
    /// Whether a replay may want the bytes again, so that the buffer stays mapped.
    is_kept: bool,
}

impl Readback {
    /// Submits `encoder`, followed by a copy of byte ranges of buffers, each given as its offset and length.
    /// `spare` is used for the copy if it is large enough.
    pub fn start(
        gpu: &Gpu,
        mut encoder: wgpu::CommandEncoder,
        ranges: &[(&wgpu::Buffer, u64, u64)],
        spare: Option<wgpu::Buffer>,
    ) -> Result<Self> {
        Self::submitted(gpu, ranges, spare, |copy| {
            copy(&mut encoder);
            gpu.submit_commands([encoder.finish()])
        })
    }

    /// The same after the dispatch queue and `dispatches`, in the last of their submissions.
    pub fn after(
        gpu: &Gpu,
        dispatches: Vec<Dispatch>,
        ranges: &[(&wgpu::Buffer, u64, u64)],
        spare: Option<wgpu::Buffer>,
    ) -> Result<Self> {
        Self::submitted(gpu, ranges, spare, |copy| Ok(gpu.submit_with(dispatches, copy)))
    }

    /// `submit` gets a function that records the copy.
    fn submitted(
        gpu: &Gpu,
        ranges: &[(&wgpu::Buffer, u64, u64)],
        spare: Option<wgpu::Buffer>,
        submit: impl FnOnce(&dyn Fn(&mut wgpu::CommandEncoder)) -> Result<wgpu::SubmissionIndex>,
    ) -> Result<Self> {
        let bytes: u64 = ranges.iter().map(|range| range.2).sum();
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging = match spare.filter(|spare| spare.size() >= bytes) {
            Some(spare) => spare,
            None => gpu.buffer("a copy to the host", bytes, usage)?,
        };
        let submission = submit(&|encoder| {
            let mut end = 0;
            // A copy costs the host about a microsecond, however short it is.
            for run in ranges.chunk_by(|a, b| a.0 == b.0 && a.1 + a.2 == b.1) {
                let ((buffer, offset, _), length) = (run[0], run.iter().map(|range| range.2).sum::<u64>());
                encoder.copy_buffer_to_buffer(buffer, offset, &staging, end, length);
                end += length;
            }
        })?;
        let mapped = Arc::new(OnceLock::new());
        let (signal, ticket) = (mapped.clone(), gpu.health.in_flight.ticket());
        staging.map_async(wgpu::MapMode::Read, ..bytes, move |result| {
            signal.get_or_init(|| result);
            drop(ticket);
        });
        Ok(Self { gpu: gpu.clone(), staging, bytes: bytes as usize, submission, mapped, is_kept: false })
    }

    /// Whether the bytes have arrived. It does not wait.
    pub fn is_ready(&self) -> Result<bool> {
        if self.mapped.get().is_none() {
            self.gpu.poll()?;
        }
        Ok(self.mapped.get().is_some())
    }

    /// Waits for this submission and no later one.
    fn block(&self) -> Result<()> {
        while self.mapped.get().is_none() {
            if !CAN_WAIT {
                return Err(replay::interrupt(&self.gpu));
            }
            self.gpu.block(Some(self.submission.clone()), || self.mapped.get().is_some())?;
            // Another thread that polls the device may be the one that runs the callback.
            if self.mapped.get().is_none() {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// Shows `read` the bytes, which must have arrived, and returns the buffer for another copy.
    fn take(self, read: impl FnOnce(&[u8])) -> Result<wgpu::Buffer> {
        self.gpu.checked(|| {
            self.mapped.get().expect("the bytes have arrived").as_ref().map_err(failure)?;
            read(&self.staging.get_mapped_range(..self.bytes as u64).map_err(failure)?);
            if !self.is_kept {
                self.staging.unmap();
            }
            Ok(self.staging.clone())
        })
    }

    /// Waits, fills `bytes`, and returns the buffer for another copy.
    pub fn wait(self, bytes: &mut [u8]) -> Result<wgpu::Buffer> {
        self.block()?;
        self.take(|arrived| bytes.copy_from_slice(arrived))
    }
}

impl Gpu {
    /// Starts to read byte ranges of buffers, each given as its offset and length, unless they are all empty.
    pub(crate) fn start_read(&self, ranges: &[(&wgpu::Buffer, u64, u64)]) -> Result<Option<Readback>> {
        let start = || self.checked(|| Readback::start(self, self.encoder(), ranges, None));
        ranges.iter().any(|range| range.2 > 0).then(|| replay::read(ranges, start)).transpose()
    }

    /// The same for `f32`, which come end to end.
    pub fn download(&self, ranges: &[(&wgpu::Buffer, u64, u64)]) -> Result<Pending> {
        Ok(end_to_end(Vec::from_iter(self.start_read(ranges)?), &Spares::default()))
    }

    /// Blocks until everything submitted, and the dispatch queue, has finished.
    pub fn wait(&self) -> Result<()> {
        self.submit()?;
        if CAN_WAIT {
            return self.block(None, || false);
        }
        if self.is_ready() { self.require_alive() } else { Err(replay::interrupt(self)) }
    }

    /// Waits for such ranges, and returns them end to end.
    pub fn read(&self, ranges: &[(&wgpu::Buffer, u64, u64)]) -> Result<Vec<u8>> {
        let Some(readback) = self.start_read(ranges)? else { return Ok(Vec::new()) };
        let mut bytes = vec![0; readback.bytes];
        readback.wait(&mut bytes).map(|_| bytes)
    }
}

/// Staging buffers that are idle, shared with the copies that are under way.
#[derive(Clone, Default)]
pub struct Spares(Arc<Mutex<Vec<wgpu::Buffer>>>);

impl Spares {
    pub fn take(&self) -> Option<wgpu::Buffer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    /// Shows `read` the number and the bytes of each of `copies`, and takes their buffers.
    fn recycle(&self, copies: Vec<Readback>, mut read: impl FnMut(usize, &[u8])) -> Result<()> {
        for (number, copy) in copies.into_iter().enumerate() {
            let staging = copy.take(|bytes| read(number, bytes))?;
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(staging);
        }
        Ok(())
    }
}

/// The copies that make up one read. `write` gets the number and the bytes of each in turn, with all the values.
pub struct Downloads<W> {
    pub copies: Vec<Readback>,
    pub spares: Spares,
    pub write: W,
}

/// For copies that hold the values as they are, end to end.
pub fn end_to_end(copies: Vec<Readback>, spares: &Spares) -> Pending {
    let mut done = 0;
    let write = move |_: usize, bytes: &[u8], values: &mut [f32]| {
        bytemuck::cast_slice_mut(values)[done..][..bytes.len()].copy_from_slice(bytes);
        done += bytes.len();
    };
    Pending::new(Downloads { copies, spares: spares.clone(), write })
}

impl<W: FnMut(usize, &[u8], &mut [f32]) + Send + Sync> Download for Downloads<W> {
    fn is_ready(&self) -> Result<bool> {
        self.copies.iter().try_fold(true, |all, copy| Ok(all && copy.is_ready()?))
    }

    fn block(&self) -> Result<()> {
        self.copies.iter().try_for_each(Readback::block)
    }

    fn write_to(mut self: Box<Self>, values: &mut [f32]) -> Result<()> {
        self.spares.recycle(self.copies, |number, bytes| (self.write)(number, bytes, values))
    }

    fn show(self: Box<Self>, read: &mut dyn FnMut(&[f32])) -> Result<()> {
        self.spares.recycle(self.copies, |_, bytes| read(bytemuck::cast_slice(bytes)))
    }
}
