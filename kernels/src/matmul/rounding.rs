//! Activations rounded to 8 bits, for products with quantised weights.
//!
//! Each 32 activations become signed bytes with one scale, so that `quantized.rs` can multiply them with the weights'
//! codes in integers. Their sums are kept too, for the offsets of the block formats. A NaN or an infinity reaches the
//! outputs through the scale.

use fearless_simd::{Level, i32x16, prelude::*};
use rayon::prelude::*;

use crate::{
    simd::{
        dispatch::dispatch,
        vector::{LANES, load},
    },
    tiles::window::Rows,
};

/// The activations that share a scale.
pub const LENGTH: usize = 2 * LANES;

/// Activation `i` is about `scale` times signed byte `i` of `words`.
#[derive(Clone, Copy, Default)]
pub struct Rounded {
    pub words: [u32; LENGTH / 4],
    pub scale: f32,
    /// Of the first half, of the second half and of both, as rounded.
    pub sums: [f32; 3],
}

/// Rounds as many rows as `rounded` holds.
pub fn round_rows(level: Level, x: Rows<'_>, rounded: &mut [Rounded], fork: bool) {
    /// The activations that are worth another thread.
    const SHARE: usize = 1 << 14;
    let round_row = |(row, rounded): (usize, &mut [Rounded])| {
        dispatch!(level, simd => for (x, rounded) in x.row(row).as_chunks().0.iter().zip(rounded) {
            *rounded = round(simd, x);
        });
    };
    if fork && rounded.len() * LENGTH > SHARE {
        let rows = rounded.par_chunks_mut(x.width / LENGTH).with_min_len(SHARE.div_ceil(x.width));
        rows.enumerate().for_each(round_row);
    } else {
        rounded.chunks_mut(x.width / LENGTH).enumerate().for_each(round_row);
    }
}

#[inline(always)]
fn round<S: Simd>(simd: S, x: &[f32; LENGTH]) -> Rounded {
    let halves = [load(simd, x, 0), load(simd, x, LANES)];
    // As integers, NaN is larger than infinity. Either reaches every output through the scale.
    let peak = f32::from_bits(halves[0].abs().to_bits().max(halves[1].abs().to_bits()).reduce_max());
    let (scale, inverse) = (peak / 127.0, if peak > 1e-36 { 127.0 / peak } else { 0.0 });
    let (mut bytes, mut sums) = ([0i8; LENGTH], [0.0; 3]);
    for half in 0..2 {
        let levels = (halves[half] * inverse).round_ties_even();
        sums[half] = scale * levels.reduce_sum();
        let levels = levels.to_int::<i32x16<S>>().to_array();
        (0..LANES).for_each(|lane| bytes[half * LANES + lane] = levels[lane] as i8);
    }
    sums[2] = sums[0] + sums[1];
    Rounded { words: bytemuck::cast(bytes), scale, sums }
}
