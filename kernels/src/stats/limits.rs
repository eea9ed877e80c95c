//! Workloads that measure the processor's peak memory bandwidth and arithmetic rate.
//!
//! One test sums a buffer far larger than the caches, and the other runs independent chains of multiply-adds, both on
//! all threads. Each returns a total that is known beforehand, which shows that the work was done. The caller does the
//! timing.

use fearless_simd::{Level, prelude::*};
use neurula_tensor::{Limit, LimitTest, Result, platform::memory};
use rayon::prelude::*;

use crate::{
    simd::{
        dispatch::dispatch,
        vector::{LANES, Vector, splat},
    },
    storage::aligned::Aligned,
};

/// Far more than the last cache holds.
const NUMBERS: usize = 128 << 20;
const PART: usize = 1 << 18;
/// Places that a thread reads from in turn, which keeps more requests under way than one does.
const STREAMS: usize = 4;
/// The multiply-adds of whole vectors that each thread does.
const STEPS: usize = 6 << 22;

pub fn limit_test(level: Level, limit: Limit) -> Result<LimitTest> {
    if limit == Limit::Arithmetic {
        let threads = rayon::current_num_threads();
        let run = move || {
            Ok((0..threads).into_par_iter().map(|_| dispatch!(level, simd => count_in_chains(simd))).sum())
        };
        let steps = (threads * LANES * STEPS) as f64;
        return Ok(LimitTest { amount: 2.0 * steps, expected: steps, run: Box::new(run) });
    }
    let mut memory = Aligned::zeroed(NUMBERS, "a measurement of the memory")?;
    memory::prefer_huge_pages(bytemuck::cast_slice_mut(memory.values_mut()));
    memory.values_mut().par_chunks_mut(PART).for_each(|part| part.fill(1.0));
    let run = move || {
        Ok(memory.values()[..NUMBERS]
            .par_chunks(PART)
            .map(|part| dispatch!(level, simd => sum(simd, part)))
            .sum())
    };
    Ok(LimitTest { amount: 4.0 * NUMBERS as f64, expected: NUMBERS as f64, run: Box::new(run) })
}

#[inline(always)]
fn sum<S: Simd>(simd: S, values: &[f32]) -> f64 {
    let (vectors, mut sums) = (values.as_chunks::<LANES>().0, [splat(simd, 0.0); STREAMS]);
    for index in 0..PART / LANES / STREAMS {
        for (stream, sum) in sums.iter_mut().enumerate() {
            *sum += Vector::load_array_ref(simd, &vectors[stream * (PART / LANES / STREAMS) + index]);
        }
    }
    total(sums)
}

/// With enough independent sums to fill the pipelines, and no more than fit the registers.
#[inline(always)]
fn count_in_chains<S: Simd>(simd: S) -> f64 {
    #[cfg(target_arch = "x86_64")]
    if let Some(skylake) = crate::matmul::gemm::skylake::Skylake::beside(simd) {
        return skylake.count(STEPS);
    }
    if S::f32s::LEN == LANES { count::<S, 12>(simd) } else { count::<S, 6>(simd) }
}

/// Counts the turns of each lane by multiply-adds.
#[inline(always)]
fn count<S: Simd, const CHAINS: usize>(simd: S) -> f64 {
    let (one, mut sums) =
        (splat(simd, std::hint::black_box(1.0)), std::hint::black_box([splat(simd, 0.0); CHAINS]));
    for _ in 0..STEPS / CHAINS {
        for sum in &mut sums {
            *sum = sum.mul_add(one, one);
        }
    }
    total(sums)
}

#[inline(always)]
fn total<S: Simd, const N: usize>(sums: [Vector<S>; N]) -> f64 {
    sums.iter().flat_map(|sum| sum.to_array()).map(f64::from).sum()
}
