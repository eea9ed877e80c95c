//! Buffers that start on a cache line.
//!
//! A vector is as long as a cache line, so one that is loaded from a multiple of its length never straddles two. The
//! buffer is a plain `Vec` with one line to spare, used from its first aligned element on. It holds packed weights and
//! intermediates.

use neurula_tensor::{Result, platform::memory};

use crate::simd::vector::LINE;

/// Zeroed `f32`s that start on a cache line. The operating system commits a large one page by page,
/// as it is written.
#[derive(Default)]
pub struct Aligned {
    values: Vec<f32>,
    start: usize,
}

impl Aligned {
    pub fn zeroed(length: usize, what: &str) -> Result<Self> {
        let values: Vec<f32> =
            bytemuck::try_zeroed_vec(length + LINE / 4).map_err(|()| memory::refused(4 * length, what))?;
        let start = values.as_ptr().addr().wrapping_neg() % LINE / 4;
        Ok(Self { values, start })
    }

    /// Makes room for `length` values, and may forget the old ones.
    pub fn reserve(&mut self, length: usize) -> Result<()> {
        if self.values().len() < length {
            *self = Self::zeroed(length, "the intermediates")?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn values(&self) -> &[f32] {
        &self.values[self.start..]
    }

    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..]
    }
}
