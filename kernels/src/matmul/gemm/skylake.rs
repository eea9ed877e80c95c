//! The product's register block for the first processors with AVX-512, on which every other kernel uses AVX2.
//!
//! `fearless_simd` has no level for them, but their wide multipliers double the speed of a large product. Each output is
//! summed in the same order as in `gemm.rs`, so the bits are the same.
#![allow(unsafe_code, reason = "intrinsics, and an inner loop that checks its bounds once")]

use std::{arch::x86_64::*, hint::black_box, mem::transmute, sync::LazyLock};

use fearless_simd::{Level, Simd};
use neurula_tensor::DType;

use super::{BLOCK_COLUMNS, BLOCK_ROWS};
use crate::{
    simd::vector::{Element, LANES, prefetch},
    tiles::window::Rows,
};

const VECTORS: usize = BLOCK_COLUMNS / LANES;
/// The inputs by which weights are fetched ahead.
const AHEAD: usize = 16;

/// Proof that the processor has AVX-512F.
#[derive(Clone, Copy)]
pub struct Skylake(());

impl Skylake {
    /// If `simd` is AVX2 only because this processor's AVX-512 is too old for a level of its own.
    #[inline(always)]
    pub fn beside<S: Simd>(simd: S) -> Option<Self> {
        static IS_ONE: LazyLock<bool> =
            LazyLock::new(|| is_x86_feature_detected!("avx512f") && Level::new().as_avx512().is_none());
        (matches!(simd.level(), Level::Avx2(_)) && *IS_ONE).then_some(Self(()))
    }

    /// `start` plus the first rows of `x` times four vectors of weights, each with `pitch` bytes from one input to the next.
    pub fn block<E: Element>(
        self,
        x: Rows<'_>,
        weights: [&[u8]; VECTORS],
        pitch: usize,
        start: [[f32; LANES]; VECTORS],
    ) -> [[f32; BLOCK_COLUMNS]; BLOCK_ROWS] {
        let inputs = std::array::from_fn(|row| x.row(row)[..x.width].as_ptr());
        let weights = weights.map(|bytes| bytes[..(x.width - 1) * pitch + LANES * E::SIZE].as_ptr());
        // SAFETY: `self` proves the feature, and both kinds of pointer come from slices of the lengths needed.
        unsafe { sums::<E>(inputs, weights, [x.width, pitch], start) }
    }

    /// Counts `steps` multiply-adds of whole vectors, lane by lane, as fast as the processor can.
    pub fn count(self, steps: usize) -> f64 {
        #[target_feature(enable = "avx512f")]
        fn in_chains<const CHAINS: usize>(steps: usize) -> f64 {
            let (one, mut sums) = black_box((_mm512_set1_ps(1.0), [_mm512_setzero_ps(); CHAINS]));
            for _ in 0..steps / CHAINS {
                for sum in &mut sums {
                    *sum = _mm512_fmadd_ps(*sum, one, one);
                }
            }
            sums.into_iter().map(|sum| f64::from(_mm512_reduce_add_ps(sum))).sum()
        }
        // SAFETY: `self` proves the feature.
        unsafe { in_chains::<12>(steps) }
    }
}

/// # Safety
/// Each of `inputs` must point to `depth` numbers, and each of `weights` to as many vectors, `pitch` bytes apart.
#[target_feature(enable = "avx512f")]
unsafe fn sums<E: Element>(
    inputs: [*const f32; BLOCK_ROWS],
    weights: [*const u8; VECTORS],
    [depth, pitch]: [usize; 2],
    start: [[f32; LANES]; VECTORS],
) -> [[f32; BLOCK_COLUMNS]; BLOCK_ROWS] {
    // SAFETY: a vector is sixteen f32, and any bits are valid for both.
    let start = unsafe { transmute::<[[f32; LANES]; VECTORS], [__m512; VECTORS]>(start) };
    let mut sums = [start; BLOCK_ROWS];
    for k in 0..depth {
        let mut weight = start;
        for v in 0..VECTORS {
            prefetch(weights[v].wrapping_add((k + AHEAD) * pitch));
            // SAFETY: `k < depth`, and these loads need no alignment.
            weight[v] = unsafe {
                let packed = weights[v].add(k * pitch);
                match E::DTYPE {
                    DType::F32 => _mm512_loadu_ps(packed.cast()),
                    DType::F16 => _mm512_cvtph_ps(_mm256_loadu_si256(packed.cast())),
                    _ => _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(
                        _mm256_loadu_si256(packed.cast()),
                    ))),
                }
            };
        }
        for r in 0..BLOCK_ROWS {
            // SAFETY: `k < depth`.
            let input = _mm512_set1_ps(unsafe { *inputs[r].add(k) });
            for v in 0..VECTORS {
                sums[r][v] = _mm512_fmadd_ps(input, weight[v], sums[r][v]);
            }
        }
    }
    // SAFETY: as for `start`.
    unsafe { transmute(sums) }
}
