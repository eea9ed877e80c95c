//! Copies from the device to the host, which the host need not wait for at once.

use std::sync::{Arc, OnceLock};

use neurula_tensor::Result;

use crate::{Gpu, health::failure};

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
        let bytes: u64 = ranges.iter().map(|range| range.2).sum();
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging = match spare.filter(|spare| spare.size() >= bytes) {
            Some(spare) => spare,
            None => gpu.buffer("a copy to the host", bytes, usage)?,
        };
        let mut end = 0;
        for &(buffer, offset, length) in ranges {
            encoder.copy_buffer_to_buffer(buffer, offset, &staging, end, length);
            end += length;
        }
        let (submission, mapped) = (gpu.queue()?.submit([encoder.finish()]), Arc::new(OnceLock::new()));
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
