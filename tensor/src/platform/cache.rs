//! Asking the processor for memory before it is needed.
//!
//! Kernels do so for the weights ahead of them. Births and deaths need entries that lie scattered over tables which no cache
//! holds. One short pass loads them all first, so that they arrive side by side and not one after another.

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// Asks for the cache line at any address, without waiting for it.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", allow(unsafe_code, reason = "the hint is an intrinsic"))]
#[cfg_attr(
    not(target_arch = "x86_64"),
    expect(unused_variables, reason = "stable Rust has no such hint there")
)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither faults nor reads.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

/// The same for every line of a small `value`.
#[inline(always)]
pub fn prefetch_value<T>(value: &T) {
    let (start, last) = (std::ptr::from_ref(value).cast::<u8>(), size_of::<T>().saturating_sub(1));
    (0..last).step_by(LINE).chain([last]).for_each(|offset| prefetch(start.wrapping_add(offset)));
}

/// Loads `values`, and does nothing with them. A processor may drop most of as many prefetches in a row.
#[inline(always)]
pub fn warm<'a, T: Copy + 'a>(values: impl Iterator<Item = &'a T>) {
    values.for_each(|&value| _ = std::hint::black_box(value));
}
