//! Loading and storing the vector type that all kernels use.
//!
//! A vector is sixteen `f32` on every instruction set, however many registers that takes. Loads pad and stores stop at
//! the end of a slice, so a kernel needs no scalar loop for the remainder. Weights in `f16` or `bf16` are widened as
//! they are loaded.
#![allow(unsafe_code, reason = "half-precision conversion and masked access need intrinsics")]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::{f32x16, prelude::*, u32x16};
use neurula_tensor::DType;
pub use neurula_tensor::platform::cache::{LINE, prefetch};

/// One AVX-512 register, two of AVX2 or four of NEON.
pub type Vector<S> = f32x16<S>;

pub const LANES: usize = 16;

/// Cache lines that are asked for a few at a time. A request for many at once waits until most have come.
pub struct Lines {
    pub next: *const u8,
    pub left: usize,
}

impl Lines {
    pub const NONE: Self = Self { next: std::ptr::null(), left: 0 };

    #[inline(always)]
    pub fn fetch(&mut self, count: usize) {
        if self.left >= count {
            (0..count).for_each(|line| prefetch(self.next.wrapping_add(line * LINE)));
            (self.next, self.left) = (self.next.wrapping_add(count * LINE), self.left - count);
        }
    }

    /// The same without a branch, for lines whose number no processor could predict. After the last it asks for that one again.
    #[inline(always)]
    pub fn fetch_blindly(&mut self, count: usize) {
        for _ in 0..count {
            prefetch(self.next);
            let more = usize::from(self.left > 1);
            (self.next, self.left) = (self.next.wrapping_add(more * LINE), self.left - more);
        }
    }
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::splat(simd, value)
}

/// The values from `start` on. Lanes past the end are zero.
#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], start: usize) -> Vector<S> {
    load_or(simd, values, start, 0.0)
}

/// The values from `start` on. Lanes past the end are `padding`.
#[inline(always)]
pub fn load_or<S: Simd>(simd: S, values: &[f32], start: usize, padding: f32) -> Vector<S> {
    let values = &values[start..];
    if let Some(whole) = values.first_chunk() {
        return Vector::load_array_ref(simd, whole);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(_avx512) = simd.level().as_avx512() {
        let mask = (1 << values.len()) - 1;
        // SAFETY: the token proves AVX-512, and the mask covers only lanes inside `values`.
        return unsafe { _mm512_mask_loadu_ps(_mm512_set1_ps(padding), mask, values.as_ptr()) }
            .simd_into(simd);
    } else if let Some(_avx2) = simd.level().as_avx2() {
        let is_inside = u32x16::from_fn(simd, |lane| lane as u32).simd_lt(values.len() as u32);
        let [low, high]: [__m256i; 2] = bytemuck::cast(
            is_inside.select(u32x16::splat(simd, u32::MAX), u32x16::splat(simd, 0)).to_array(),
        );
        let start = values.as_ptr();
        // SAFETY: the token proves AVX2, and the masks cover only lanes inside `values`.
        let halves = unsafe {
            [_mm256_maskload_ps(start, low), _mm256_maskload_ps(start.wrapping_add(LANES / 2), high)]
        };
        return is_inside.select(Vector::load_array(simd, bytemuck::cast(halves)), splat(simd, padding));
    }
    let mut lanes = [padding; LANES];
    lanes[..values.len()].copy_from_slice(values);
    Vector::load_array(simd, lanes)
}

/// Writes from `start` on, and drops the lanes past the end.
#[inline(always)]
pub fn store<S: Simd>(vector: Vector<S>, values: &mut [f32], start: usize) {
    let values = &mut values[start..];
    if let Some(whole) = values.first_chunk_mut() {
        return vector.store_array(whole);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(_avx512) = vector.simd.level().as_avx512() {
        let mask = (1 << values.len()) - 1;
        // SAFETY: the token proves AVX-512, and the mask covers only lanes inside `values`.
        return unsafe { _mm512_mask_storeu_ps(values.as_mut_ptr(), mask, vector.into()) };
    }
    values.copy_from_slice(&vector.to_array()[..values.len()]);
}

/// A weight type, as something that widens to a vector.
pub trait Element {
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only `skylake.rs` asks"))]
    const DTYPE: DType;
    const SIZE: usize;

    /// Widens the sixteen elements at the start of `bytes`.
    fn widen<S: Simd>(simd: S, bytes: &[u8]) -> Vector<S>;
}

pub struct Single;
pub struct Half;
pub struct Bf16;

impl Element for Single {
    const DTYPE: DType = DType::F32;
    const SIZE: usize = 4;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, bytes: &[u8]) -> Vector<S> {
        Vector::load_array(simd, bytemuck::pod_read_unaligned(&bytes[..4 * LANES]))
    }
}

impl Element for Half {
    const DTYPE: DType = DType::F16;
    const SIZE: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, bytes: &[u8]) -> Vector<S> {
        let bytes = &bytes[..2 * LANES];
        #[cfg(target_arch = "x86_64")]
        if let Some(_avx512) = simd.level().as_avx512() {
            // SAFETY: the token proves AVX-512.
            return unsafe { _mm512_cvtph_ps(bytemuck::pod_read_unaligned(bytes)) }.simd_into(simd);
        } else if let Some(_avx2) = simd.level().as_avx2() {
            let [low, high]: [__m128i; 2] = bytemuck::pod_read_unaligned(bytes);
            // SAFETY: the AVX2 token includes F16C.
            let (low, high) = unsafe { (_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)) };
            return simd.combine_f32x8(low.simd_into(simd), high.simd_into(simd));
        }
        // Move the exponent and the mantissa into place. The product rebiases the exponent, and with it
        // normalises subnormals; only infinity and NaN need their exponent set.
        let bits = zero_extend(simd, bytes);
        let finite = Vector::from_bits((bits & 0x7fff) << 13) * f32::from_bits((127 + 112) << 23);
        let special = Vector::from_bits(finite.to_bits() | 0x7f80_0000);
        let magnitude = finite.simd_ge(65536.0).select(special, finite);
        Vector::from_bits(magnitude.to_bits() | ((bits & 0x8000) << 16))
    }
}

impl Element for Bf16 {
    const DTYPE: DType = DType::BF16;
    const SIZE: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, bytes: &[u8]) -> Vector<S> {
        Vector::from_bits(zero_extend(simd, bytes) << 16)
    }
}

#[inline(always)]
fn zero_extend<S: Simd>(simd: S, bytes: &[u8]) -> u32x16<S> {
    let bytes = &bytes[..2 * LANES];
    #[cfg(target_arch = "x86_64")]
    if let Some(_avx512) = simd.level().as_avx512() {
        // SAFETY: the token proves AVX-512.
        return unsafe { _mm512_cvtepu16_epi32(bytemuck::pod_read_unaligned(bytes)) }.simd_into(simd);
    }
    let (low, high) =
        simd.widen_u16x16(fearless_simd::u16x16::load_array(simd, bytemuck::pod_read_unaligned(bytes)));
    simd.combine_u32x8(low, high)
}

/// The lanes of `table` that the lowest four bits of `indices` name. AVX2 takes several instructions, and others many.
#[inline(always)]
pub fn look_up<S: Simd>(table: Vector<S>, indices: u32x16<S>) -> Vector<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(_avx512) = table.simd.level().as_avx512() {
        // SAFETY: the token proves AVX-512.
        return unsafe { _mm512_permutexvar_ps(indices.into(), table.into()) }.simd_into(table.simd);
    } else if let Some(_avx2) = table.simd.level().as_avx2() {
        let (simd, halves): (S, [__m256; 2]) = (table.simd, bytemuck::cast(table.to_array()));
        let mut found: [__m256; 2] = bytemuck::cast(indices.to_array());
        for lanes in &mut found {
            // SAFETY: the token proves AVX2.
            *lanes = unsafe {
                let indices = _mm256_castps_si256(*lanes);
                let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(indices));
                _mm256_blendv_ps(
                    _mm256_permutevar8x32_ps(halves[0], indices),
                    _mm256_permutevar8x32_ps(halves[1], indices),
                    is_high,
                )
            };
        }
        return Vector::load_array(simd, bytemuck::cast(found));
    }
    Vector::from_fn(table.simd, |lane| table[indices[lane] as usize % LANES])
}

/// The values that the first sixteen `indices` name, if this processor can look them up quickly among 64. It takes only their
/// lowest six bits.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "no other processor can"))]
pub fn look_up_64<S: Simd>(table: &[Vector<S>; 4], indices: &[u16]) -> Option<Vector<S>> {
    #[cfg(target_arch = "x86_64")]
    if let Some(_avx512) = table[0].simd.level().as_avx512() {
        let indices: __m512i = zero_extend(table[0].simd, bytemuck::cast_slice(indices)).into();
        // SAFETY: the token proves AVX-512.
        let values = unsafe {
            let low = _mm512_permutex2var_ps(table[0].into(), indices, table[1].into());
            let high = _mm512_permutex2var_ps(table[2].into(), indices, table[3].into());
            _mm512_mask_blend_ps(_mm512_test_epi32_mask(indices, _mm512_set1_epi32(32)), low, high)
        };
        return Some(values.simd_into(table[0].simd));
    }
    None
}

/// The first sixteen bytes, one in each lane.
#[inline(always)]
pub fn spread_bytes<S: Simd>(simd: S, bytes: &[u8]) -> u32x16<S> {
    let bytes = &bytes[..LANES];
    #[cfg(target_arch = "x86_64")]
    if let Some(_avx512) = simd.level().as_avx512() {
        // SAFETY: the token proves AVX-512.
        return unsafe { _mm512_cvtepu8_epi32(bytemuck::pod_read_unaligned(bytes)) }.simd_into(simd);
    } else if let Some(_avx2) = simd.level().as_avx2() {
        let [low, high]: [i64; 2] = bytemuck::pod_read_unaligned(bytes);
        // SAFETY: the token proves AVX2.
        let (low, high) = unsafe {
            (_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(low)), _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(high)))
        };
        return simd.combine_u32x8(low.simd_into(simd), high.simd_into(simd));
    }
    u32x16::from_fn(simd, |lane| bytes[lane].into())
}

/// Evaluates `$body` with `$element` as the [`Element`] of a weight dtype.
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        match $dtype {
            DType::F32 => {
                type $element = $crate::simd::vector::Single;
                $body
            }
            DType::F16 => {
                type $element = $crate::simd::vector::Half;
                $body
            }
            DType::BF16 => {
                type $element = $crate::simd::vector::Bf16;
                $body
            }
            _ => unreachable!("a graph declares only weight dtypes"),
        }
    };
}
pub(crate) use with_element;

/// Widens the sixteen elements from `index` on.
#[inline(always)]
pub fn widen<S: Simd>(simd: S, dtype: DType, bytes: &[u8], index: usize) -> Vector<S> {
    with_element!(dtype, E => E::widen(simd, &bytes[index * E::SIZE..]))
}

#[cfg(test)]
mod tests {
    use neurula_tensor::DTypeInternals;

    use super::*;
    use crate::simd::dispatch::dispatch;

    #[test]
    fn every_half_widens_exactly_on_every_instruction_set() {
        let bits: Vec<u16> = (0..=u16::MAX).collect();
        let bytes: &[u8] = bytemuck::cast_slice(&bits);
        for (cpu, dtype) in
            crate::Cpu::instruction_sets().into_iter().flat_map(|c| [(c, DType::F16), (c, DType::BF16)])
        {
            let mut expected = vec![0.0; bits.len()];
            dtype.decode(bytes, &mut expected);
            for start in (0..bits.len()).step_by(LANES) {
                let actual = dispatch!(cpu.level, simd => widen(simd, dtype, bytes, start).to_array());
                for (a, e) in actual.iter().zip(&expected[start..]) {
                    assert!(
                        a.to_bits() == e.to_bits() || (a.is_nan() && e.is_nan()),
                        "{cpu:?} {dtype}: {a} {e}"
                    );
                }
            }
        }
    }
}
