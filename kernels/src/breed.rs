//! Crossover and mutation of packed genomes. `Birth` says how the noise is drawn.

use fearless_simd::{Level, dispatch, prelude::*, u32x16};
use neurula_tensor::{Birth, DType, Inheritance, Mix, Parameter, Program};
use rayon::prelude::*;

use crate::{
    math::{ln, sin_turns},
    store::Store,
    vector::{LANES, Vector, prefetch, splat, store, widen},
};

/// Threads make a litter of children at a time beside the pool, which they all read.
pub fn breed(level: Level, program: &Program, pool: &mut Store, births: &[Birth<'_>], multi_core: bool) {
    /// The genes of a litter, which stay in cache until they are stored.
    const LITTER: usize = 1 << 19;
    let parameters: Vec<_> = program.used_parameters().collect();
    let length = parameters.iter().map(|(_, parameter)| parameter.genes.len()).sum::<usize>().max(1);
    let mut children = Vec::new();
    for litter in births.chunks((LITTER / length).max(2)) {
        children.resize(litter.len() * length, 0.0);
        let make = |(birth, mut child): (&Birth<'_>, &mut [f32])| {
            for &(index, parameter) in &parameters {
                let genes = child.split_off_mut(..parameter.genes.len()).expect("they make up the length");
                dispatch!(level, simd => conceive(simd, pool, birth, index, parameter, genes));
            }
        };
        if multi_core {
            litter.par_iter().zip(children.par_chunks_mut(length)).for_each(make);
        } else {
            litter.iter().zip(children.chunks_mut(length)).for_each(make);
        }
        let mut born: Vec<_> = litter.iter().map(|birth| birth.child).zip(children.chunks(length)).collect();
        pool.write_packed(program, &mut born, multi_core);
    }
}

/// Writes the child's values of one parameter, in the pool's order. They are exact in its dtype.
#[inline(always)]
fn conceive<S: Simd>(
    simd: S,
    pool: &Store,
    birth: &Birth<'_>,
    index: usize,
    parameter: &Parameter,
    child: &mut [f32],
) {
    let ([mother, father], dtype) =
        (birth.parents.map(|slot| pool.matrix(index, slot).bytes), parameter.dtype);
    let (Inheritance { mix, scale }, [rows, columns]) = (birth.tensors[index], parameter.matrix());
    let (key, stream) = (birth.noise.key(), 2 * index as u32);
    let rounds = dtype != DType::F32 && (scale > 0.0 || matches!(mix, Mix::Blend(_)));
    let draws_twice = rounds || mix == Mix::Uniform || (scale > 0.0 && birth.rate < 1.0);
    let places = [mother, father, pool.matrix(index, birth.child).bytes].map(<[u8]>::as_ptr);
    let (lanes, size) = (u32x16::from_fn(simd, |lane| lane as u32), dtype.bytes(1));

    let mut normals = [splat(simd, 0.0); 2];
    for start in (0..child.len()).step_by(LANES) {
        let genes = lanes + start as u32;
        for place in places {
            prefetch(place.wrapping_add(size * start + 512));
        }
        let [chance, coins] =
            if draws_twice { threefry(key, genes, stream + 1) } else { [u32x16::splat(simd, 0); 2] };
        let (first, second) = (widen(simd, dtype, mother, start), widen(simd, dtype, father, start));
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
        if rounds {
            value = round_at_random(value, dtype, unit(coins & 0xffff_0000));
        }
        store(value, child, start);
    }
}

/// Two independent standard normals in each lane: the one with the cosine, then the one with the sine.
#[inline(always)]
fn box_muller<S: Simd>([radius, angle]: [u32x16<S>; 2]) -> [Vector<S>; 2] {
    let (radius, turns) = ((ln(-unit(radius) + 1.0) * -2.0).sqrt(), -unit(angle) + 0.5);
    let folded = turns.abs() - 0.25;
    [radius * sin_turns(folded), radius * sin_turns(-folded.abs() + 0.25).copysign(turns)]
}

#[inline(always)]
fn unit<S: Simd>(bits: u32x16<S>) -> Vector<S> {
    (bits >> 8).cast_signed().to_float::<Vector<S>>() * (1.0 / 16_777_216.0)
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

/// `Noise`'s generator, for sixteen counters at once.
#[inline(always)]
fn threefry<S: Simd>(key: [u32; 2], low: u32x16<S>, high: u32) -> [u32x16<S>; 2] {
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let (mut a, mut b) = (low + keys[0], u32x16::splat(low.simd, high.wrapping_add(keys[1])));
    macro_rules! rounds {
        ($($group:literal: $($rotation:literal)*;)*) => {$(
            $(a += b; b = ((b << $rotation) | (b >> (32 - $rotation))) ^ a;)*
            a += keys[$group % 3];
            b += keys[($group + 1) % 3].wrapping_add($group);
        )*};
    }
    rounds!(1: 13 15 26 6; 2: 17 29 16 24; 3: 13 15 26 6; 4: 17 29 16 24; 5: 13 15 26 6;);
    [a, b]
}
