//! Finding a shader that strays past its operands, in tests.
//!
//! A real GPU runs our shaders without bounds checks. A software one has them, and so would hide an overrun. With guards,
//! each storage buffer is longer than was asked for, and ends in NaN: reading that spoils a result, and writing it shows here.

use std::cell::RefCell;

use neurula_tensor::{Result, ensure};

use super::Gpu;

const GUARD_BYTES: usize = 1024;
/// Bytes of this value are NaN in f32, f16 and bf16.
const FILLING: u8 = 0xff;

thread_local! {
    /// The buffers that this thread has made since it last checked them, with what each is for.
    static GUARDED: RefCell<Vec<(Gpu, wgpu::Buffer, String)>> = RefCell::default();
}

impl Gpu {
    /// The same device with a guard after each storage buffer.
    pub fn with_guards(self) -> Self {
        Self { guard: GUARD_BYTES as u64, limit: self.limit - GUARD_BYTES as u64, ..self }
    }

    /// The bytes of a storage buffer that may be used.
    pub(super) fn capacity(&self, buffer: &wgpu::Buffer) -> u64 {
        buffer.size() - self.guard
    }

    pub(super) fn post_guard(&self, buffer: &wgpu::Buffer, what: &str) {
        if self.guard > 0 {
            self.raw_queue.write_buffer(buffer, self.capacity(buffer), &[FILLING; GUARD_BYTES]);
            GUARDED.with_borrow_mut(|guarded| guarded.push((self.clone(), buffer.clone(), what.to_owned())));
        }
    }
}

/// Fails if a guard that this thread has posted since the last call was written to.
pub fn require_guards_intact() -> Result<()> {
    for (gpu, buffer, what) in GUARDED.take() {
        let guard = gpu.read(&[(&buffer, gpu.capacity(&buffer), gpu.guard)])?;
        ensure!(guard.iter().all(|&byte| byte == FILLING), Device, "a shader wrote past the end of {what}");
    }
    Ok(())
}
