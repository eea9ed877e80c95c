//! Copies from the device to the host, which the host need not wait for at once.

use std::sync::{Arc, OnceLock};

use neurula_tensor::Result;

use crate::{Dispatch, Gpu, health::failure};

/// Bytes on their way to the host.
pub struct Readback {
    gpu: Gpu,
    staging: wgpu::Buffer,
    pub bytes: usize,
    submission: wgpu::SubmissionIndex,
    mapped: Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>,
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
            Ok(gpu.queue()?.submit([encoder.finish()]))
        })
    }

    /// The same after the backlog and `dispatches`, in one submission.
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
            for &(buffer, offset, length) in ranges {
                encoder.copy_buffer_to_buffer(buffer, offset, &staging, end, length);
                end += length;
            }
        })?;
        let mapped = Arc::new(OnceLock::new());
        let signal = mapped.clone();
        staging.map_async(wgpu::MapMode::Read, ..bytes, move |result| drop(signal.set(result)));
        Ok(Self { gpu: gpu.clone(), staging, bytes: bytes as usize, submission, mapped })
    }

    /// Waits for this submission and no later one, fills `bytes`, and returns the buffer for another copy.
    pub fn finish(self, bytes: &mut [u8]) -> Result<wgpu::Buffer> {
        self.gpu.checked(|| {
            // Another thread that polls the device may be the one that runs the callback.
            let mapped = loop {
                self.gpu.poll(Some(self.submission.clone()), || self.mapped.get().is_some())?;
                if let Some(mapped) = self.mapped.get() {
                    break mapped;
                }
                std::thread::yield_now();
            };
            mapped.as_ref().map_err(failure)?;
            bytes.copy_from_slice(&self.staging.get_mapped_range(..self.bytes as u64).map_err(failure)?);
            self.staging.unmap();
            Ok(self.staging.clone())
        })
    }
}
