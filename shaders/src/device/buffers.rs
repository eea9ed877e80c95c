//! Allocating and binding buffers, and writing to them.
//!
//! A buffer that is too large to bind, or that cannot be allocated, gives an error that says what it was for. Storage
//! buffers grow by doubling, up to the binding limit. Large writes get a staging buffer of their own, because wgpu
//! gives up the device if the queue's staging finds no memory.

use neurula_tensor::{Error, Result, ensure};
use wgpu::BufferUsages;

use super::{Gpu, health::failure};

/// The most bytes that are left to the queue to stage. If that finds no memory, wgpu gives up the whole device.
pub const SMALL_WRITE: usize = 1 << 20;

/// The numbers that one dispatch is told, padded to the alignment of a dynamic offset.
pub type Uniform = [u32; 64];

pub fn uniform(fields: &[usize]) -> Uniform {
    std::array::from_fn(|index| fields.get(index).map_or(0, |&field| field as u32))
}

impl Gpu {
    /// A zeroed storage buffer for `what`, which can also be copied to and from.
    pub fn storage(&self, what: &str, bytes: u64) -> Result<wgpu::Buffer> {
        let limit = self.limit;
        ensure!(
            bytes <= limit,
            Device,
            "{what} would take {bytes} bytes, but this GPU binds at most {limit}"
        );
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.buffer(what, bytes.max(16) + self.guard, usage).inspect(|buffer| self.post_guard(buffer, what))
    }

    /// `buffer` if it has `bytes`, or else a larger one that starts with its contents.
    pub fn extend(&self, buffer: &wgpu::Buffer, what: &str, bytes: u64) -> Result<wgpu::Buffer> {
        if self.capacity(buffer) >= bytes {
            return Ok(buffer.clone());
        }
        self.checked(|| self.regrow(what, self.roomy(buffer, bytes), buffer, [[0, 0, self.capacity(buffer)]]))
    }

    /// The size for a successor of `buffer` that must hold `bytes`.
    fn roomy(&self, buffer: &wgpu::Buffer, bytes: u64) -> u64 {
        (2 * self.capacity(buffer)).min(self.limit).max(bytes)
    }

    /// Replaces a storage buffer that is smaller than `bytes`, without keeping what it holds.
    pub(crate) fn grow(&self, buffer: &mut wgpu::Buffer, what: &str, bytes: usize) -> Result<()> {
        if self.capacity(buffer) < bytes as u64 {
            *buffer = self.storage(what, self.roomy(buffer, bytes as u64))?;
        }
        Ok(())
    }

    /// One that the host can write starts mapped.
    pub(crate) fn buffer(&self, what: &str, size: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
        let descriptor = wgpu::BufferDescriptor { label: Some(what), size, usage, mapped_at_creation };
        self.checked(|| Ok(self.device.create_buffer(&descriptor))).map_err(|error| match error {
            Error::Lost(_) => error,
            _ => Error::Device(format!("{size} bytes for {what} could not be allocated: {error}")),
        })
    }

    /// A new buffer of `bytes` that starts with the `kept` rows of `old`, each given as its offset
    /// there, its offset here and its length.
    pub(crate) fn regrow(
        &self,
        what: &str,
        bytes: u64,
        old: &wgpu::Buffer,
        kept: impl IntoIterator<Item = [u64; 3]>,
    ) -> Result<wgpu::Buffer> {
        let new = self.storage(what, bytes)?;
        let mut encoder = self.encoder();
        for [from, to, length] in kept.into_iter().filter(|[.., length]| *length > 0) {
            encoder.copy_buffer_to_buffer(old, from, &new, to, length);
        }
        self.submit_commands([encoder.finish()])?;
        Ok(new)
    }

    /// Copies `bytes` to `offset` in `buffer`.
    pub fn write(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        if bytes.len() <= SMALL_WRITE {
            self.queue()?.write_buffer(buffer, offset, bytes);
            return Ok(());
        }
        let (length, mut encoder) = (bytes.len() as u64, self.encoder());
        let staging =
            self.buffer("a copy to the GPU", length, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?;
        staging.get_mapped_range_mut(..).map_err(failure)?.copy_from_slice(bytes);
        staging.unmap();
        encoder.copy_buffer_to_buffer(&staging, 0, buffer, offset, length);
        self.submit_commands([encoder.finish()])?;
        Ok(())
    }

    /// Copies `bytes` to the start of a buffer that no queued dispatch uses. If they are few, the queue goes on waiting.
    pub(crate) fn write_ahead(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        match bytes.len() {
            0 => {}
            1..=SMALL_WRITE => self.raw_queue.write_buffer(buffer, 0, bytes),
            _ => self.write(buffer, 0, bytes)?,
        }
        Ok(())
    }

    /// A buffer for this many [`Uniform`]s, which shaders can also write.
    pub(crate) fn uniforms(&self, count: usize) -> Result<wgpu::Buffer> {
        let bytes = (count * size_of::<Uniform>()) as u64;
        self.buffer(
            "the dispatches",
            bytes,
            BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST,
        )
    }

    /// Puts `uniforms` in `buffer`, or in a larger one, unless they are what was `sent` last.
    pub(crate) fn send_uniforms(
        &self,
        buffer: &mut wgpu::Buffer,
        sent: &mut Vec<Uniform>,
        uniforms: Vec<Uniform>,
    ) -> Result<()> {
        if uniforms != *sent {
            if buffer.size() < size_of_val(&uniforms[..]) as u64 {
                *buffer = self.uniforms(uniforms.len())?;
            }
            self.write_in_turn(buffer, 0, bytemuck::cast_slice(uniforms.as_flattened()))?;
            *sent = uniforms;
        }
        Ok(())
    }

    pub(crate) fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Binds whole storage buffers, and one [`Uniform`] where the layout has that.
    pub(crate) fn bind(&self, group: usize, buffers: &[&wgpu::Buffer]) -> wgpu::BindGroup {
        let entries = (0..).zip(buffers).map(|(binding, &buffer)| {
            let is_uniform = binding == 0 && group != 1;
            let size = wgpu::BufferSize::new(size_of::<Uniform>() as u64).filter(|_| is_uniform);
            let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: 0, size });
            wgpu::BindGroupEntry { binding, resource }
        });
        let entries: Vec<_> = entries.collect();
        let layout = &self.layouts[group];
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }
}
