//! `Noise` on vectors, and the normal numbers that `Birth` describes.
//!
//! Each lane runs Threefry on a counter of its own, and gets the same bits as the scalar generator. The Box-Muller
//! transform uses the polynomials of `math.rs`, so its normals match `Noise::normal` only to within rounding.

use fearless_simd::{prelude::*, u32x16};

use super::{
    math::{ln, sin_turns},
    vector::Vector,
};

/// `Noise`'s generator, for sixteen counters at once.
#[inline(always)]
pub fn threefry<S: Simd>(key: [u32; 2], low: u32x16<S>, high: u32) -> [u32x16<S>; 2] {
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

/// Two independent standard normals in each lane: the one with the cosine, then the one with the sine.
#[inline(always)]
pub fn box_muller<S: Simd>([radius, angle]: [u32x16<S>; 2]) -> [Vector<S>; 2] {
    let (radius, turns) = ((ln(-unit(radius) + 1.0) * -2.0).sqrt(), -unit(angle) + 0.5);
    let folded = turns.abs() - 0.25;
    [radius * sin_turns(folded), radius * sin_turns(-folded.abs() + 0.25).copysign(turns)]
}

#[inline(always)]
pub fn unit<S: Simd>(bits: u32x16<S>) -> Vector<S> {
    (bits >> 8).cast_signed().to_float::<Vector<S>>() * (1.0 / 16_777_216.0)
}
