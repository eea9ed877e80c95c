//! Copies to the device through buffers that are used again. The queue would allocate one for each copy,
//! and wgpu's staging belt panics when memory runs out.

use std::sync::{Arc, Mutex, PoisonError};

use neurula_tensor::Result;

use super::{Gpu, buffers::SMALL_WRITE, health::failure};

/// The buffers that the device has done with, mapped for writing.
#[derive(Default)]
pub struct Uploads(Arc<Mutex<Vec<wgpu::Buffer>>>);

impl Uploads {
    /// Copies `bytes` to the start of `target`, after the dispatch queue.
    pub fn write(&self, gpu: &Gpu, target: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        if bytes.len() <= SMALL_WRITE {
            return gpu.write(target, 0, bytes);
        }
        let mut encoder = gpu.encoder();
        self.send(gpu, &mut encoder, bytes, target)?;
        gpu.submit_commands([encoder.finish()])?;
        Ok(())
    }

    /// Has `encoder` copy `bytes` to the start of `target`.
    pub fn send(
        &self,
        gpu: &Gpu,
        encoder: &mut wgpu::CommandEncoder,
        bytes: &[u8],
        target: &wgpu::Buffer,
    ) -> Result<()> {
        let (length, idle) =
            (bytes.len() as u64, self.0.lock().unwrap_or_else(PoisonError::into_inner).pop());
        let staging = match idle.filter(|idle| idle.size() >= length) {
            Some(idle) => idle,
            None => {
                let usage = wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC;
                gpu.buffer("a copy to the GPU", target.size(), usage)?
            }
        };
        staging.get_mapped_range_mut(..length).map_err(failure)?.copy_from_slice(bytes);
        staging.unmap();
        encoder.copy_buffer_to_buffer(&staging, 0, target, 0, length);
        let (idle, buffer) = (self.0.clone(), staging.clone());
        encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Write, .., move |mapped| {
            idle.lock().unwrap_or_else(PoisonError::into_inner).extend(mapped.ok().map(|()| buffer));
        });
        Ok(())
    }
}
