//! Crossover and mutation of packed genomes. `Birth` says how the noise is drawn.
//!
//! A child is made in its slot of the pool, one parameter at a time and sixteen genes at once, in the order in which
//! they are stored. Births can run on several threads without locks, because no child's slot is part of another birth;
//! `breed` asserts that first.
#![allow(unsafe_code, reason = "threads read parents and write children within one page of the pool")]

use fearless_simd::{Level, prelude::*, u32x16};
use neurula_tensor::{Birth, DType, DTypeInternals, Inheritance, Mix, NoiseInternals, Parameter, Program};
use rayon::prelude::*;

use crate::{
    simd::{
        dispatch::dispatch,
        noise::{box_muller, threefry, unit},
        vector::{LANES, Vector, prefetch, splat, store, widen},
    },
    storage::weights::{Store, paged},
};

/// Up to this size, the next birth's genomes are fetched while the current child is made.
const SMALL_GENOME_BYTES: usize = 64 << 10;

/// Threads make children side by side, in place. Panics if a child's slot is in another birth too.
pub fn breed(level: Level, program: &Program, pool: &mut Store, births: &[Birth<'_>], multi_core: bool) {
    let mut children: Vec<_> = births.iter().map(|birth| birth.child).collect();
    children.sort_unstable();
    let is_free = |birth: &Birth<'_>| {
        birth.parents.iter().all(|parent| *parent == birth.child || children.binary_search(parent).is_err())
    };
    assert!(children.is_sorted_by(|a, b| a < b) && births.iter().all(is_free), "births overlap");

    pool.wirings.breed(program, births, multi_core);
    let (is_small, place) = (pool.genome_bytes <= SMALL_GENOME_BYTES, pool.places());
    let make = |genes: &mut Vec<f32>, number: usize| {
        let birth = &births[number];
        let (next, lead) = births.get(number + 1).filter(|_| is_small).map_or((birth, 512), |next| (next, 0));
        for (index, parameter) in paged(program) {
            genes.resize(parameter.genes.len().max(genes.len()), 0.0);
            let genes = &mut genes[..parameter.genes.len()];
            let ahead = [next.parents[0], next.parents[1], next.child]
                .map(|slot| place(index, slot).cast::<u8>().wrapping_add(lead).cast_const());
            // SAFETY: `place` holds the pool, and the assertion shows that no other birth writes a parent.
            let parents = birth.parents.map(|slot| unsafe { &*place(index, slot) });
            dispatch!(level, simd => conceive(simd, birth, (index, parameter), parents, ahead, genes));
            // SAFETY: no other birth reads or writes the child, and `parents` is not used again.
            parameter.dtype.encode(genes, unsafe { &mut *place(index, birth.child) });
        }
    };
    if multi_core {
        (0..births.len()).into_par_iter().for_each_init(Vec::new, make);
    } else {
        let mut genes = Vec::new();
        (0..births.len()).for_each(|number| make(&mut genes, number));
    }
}

/// Writes the child's values of one parameter, in the pool's order. They are exact in its dtype. As many
/// bytes are prefetched from each address in `ahead`.
#[inline(always)]
fn conceive<S: Simd>(
    simd: S,
    birth: &Birth<'_>,
    (index, parameter): (usize, &Parameter),
    [mother, father]: [&[u8]; 2],
    ahead: [*const u8; 3],
    child: &mut [f32],
) {
    let dtype = parameter.dtype;
    let (Inheritance { mix, scale }, [rows, columns]) = (birth.tensors[index], parameter.matrix());
    let (key, stream) = (birth.noise.key(), 2 * index as u32);
    let rounds = dtype != DType::F32 && (scale > 0.0 || matches!(mix, Mix::Blend(_)));
    let draws_twice = rounds || mix == Mix::Uniform || (scale > 0.0 && birth.rate < 1.0);
    let (lanes, size) = (u32x16::from_fn(simd, |lane| lane as u32), dtype.bytes(1));

    let largest = splat(simd, dtype.largest());
    let mut normals = [splat(simd, 0.0); 2];
    for start in (0..child.len()).step_by(LANES) {
        let genes = lanes + start as u32;
        for place in ahead {
            prefetch(place.wrapping_add(size * start));
        }
        let [chance, coins] =
            if draws_twice { threefry(key, genes, stream + 1) } else { [u32x16::splat(simd, 0); 2] };
        let (first, second) =
            (inherit(simd, dtype, &mother[size * start..]), inherit(simd, dtype, &father[size * start..]));
        let mut value = match mix {
            Mix::Cut(0) => second,
            Mix::Cut(cut) if cut >= child.len() => first,
            Mix::Cut(cut) => {
                let place = |lane| ((start + lane) % rows * columns + (start + lane) / rows) as u32;
                u32x16::from_fn(simd, place).simd_lt(cut as u32).select(first, second)
            }
            Mix::Uniform => (coins & 1).simd_eq(0).select(first, second),
            Mix::Blend(share) => (second - first).mul_add(share, first),
        };
        if scale > 0.0 {
            normals = match start & LANES {
                0 => box_muller(threefry(key, genes, stream)),
                _ => [normals[1]; 2],
            };
            value = unit(chance).simd_lt(birth.rate).select(normals[0].mul_add(scale, value), value);
        }
        if rounds || scale > 0.0 {
            // An infinite gene would be inherited for ever. NaN passes both comparisons.
            value = value.simd_gt(largest).select(largest, value.simd_lt(-largest).select(-largest, value));
        }
        if rounds {
            value = round_at_random(value, dtype, unit(coins & 0xffff_0000));
        }
        store(value, child, start);
    }
}

/// The first sixteen genes, and zeros if there are fewer: what follows may be another thread's child.
#[inline(always)]
fn inherit<S: Simd>(simd: S, dtype: DType, genes: &[u8]) -> Vector<S> {
    if genes.len() >= 4 * LANES {
        return widen(simd, dtype, genes, 0);
    }
    let mut padded = [0; 4 * LANES];
    padded[..genes.len()].copy_from_slice(genes);
    widen(simd, dtype, &padded, 0)
}

/// Up to the next step of `dtype` if `draw` is below the fraction of the step, and down otherwise.
#[inline(always)]
fn round_at_random<S: Simd>(value: Vector<S>, dtype: DType, draw: Vector<S>) -> Vector<S> {
    let [precision, least] = dtype.steps();
    let step = (Vector::from_bits(value.to_bits() & 0x7f80_0000) * precision).max(least);
    let (steps, whole) = (value / step, (value / step).floor());
    let rounded = draw.simd_lt(steps - whole).select(whole + 1.0, whole) * step;
    value.abs().simd_lt(splat(value.simd, f32::INFINITY)).select(rounded, value)
}
