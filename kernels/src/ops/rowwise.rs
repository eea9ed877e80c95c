//! The operations in which each row stands alone. Their tiles hold whole rows.
//!
//! They are elementwise arithmetic, norms, softmax, RoPE and the routing of experts. None keeps a state, so a tile may
//! start or end anywhere in an agent's sequence. Those that do keep one are in `attention.rs` and `recurrent.rs`.

use fearless_simd::prelude::*;
use neurula_tensor::{Arithmetic, INTEGERS, Map, Rotation, RotationInternals};

use crate::{
    simd::{
        math::exp,
        vector::{LANES, load, load_or, splat, store},
    },
    tiles::{tile::Tile, window::Window},
};

#[inline(always)]
pub fn combine(arithmetic: Arithmetic, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (a, b) = (tile.input(0), tile.input(1));
    for row in 0..output.height() {
        for ((result, a), b) in output.row(row).iter_mut().zip(a.row(row)).zip(b.row(row)) {
            *result = match arithmetic {
                Arithmetic::Add => a + b,
                Arithmetic::Subtract => a - b,
                Arithmetic::Multiply => a * b,
            };
        }
    }
}

#[inline(always)]
pub fn map(map: Map, tile: &Tile<'_>, output: &mut Window<'_>) {
    let input = tile.input(0);
    for row in 0..output.height() {
        for (result, &x) in output.row(row).iter_mut().zip(input.row(row)) {
            *result = match map {
                Map::Scale(factor) => x * factor,
                Map::Clamp(low, high) => x.clamp(low, high),
                Map::Whole if x.abs() < INTEGERS as f32 => x.trunc(),
                Map::Whole => f32::NAN,
                Map::Half => nearest_half(x),
            };
        }
    }
}

/// Each pick is the best score that ranks after the one before it, which needs no memory.
pub fn route(normalized: bool, tile: &Tile<'_>, output: &mut Window<'_>) {
    for row in 0..output.height() {
        let (scores, (ids, shares)) =
            (tile.input(0).row(row), output.row(row).split_at_mut(tile.columns.len() / 2));
        let mut previous = None;
        for (id, share) in ids.iter_mut().zip(&mut *shares) {
            let ranks =
                |a: &usize, b: &usize| (scores[*b] + 0.0).total_cmp(&(scores[*a] + 0.0)).then(a.cmp(b));
            let left =
                (0..scores.len()).filter(|id| previous.is_none_or(|previous| ranks(&previous, id).is_lt()));
            let best = left.min_by(ranks).expect("no more are chosen than there are");
            (previous, *id, *share) = (Some(best), best as f32, scores[best]);
        }
        let (largest, among) = (shares[0], if normalized { &*shares } else { scores });
        let total: f32 = among.iter().map(|score| (score - largest).exp()).sum();
        shares.iter_mut().for_each(|share| *share = (*share - largest).exp() / total);
    }
}

#[inline(always)]
pub fn norm<S: Simd>(
    simd: S,
    centered: bool,
    [epsilon, offset]: [f32; 2],
    tile: &Tile<'_>,
    output: &mut Window<'_>,
) {
    let input = tile.input(0);
    let columns = (0..input.width).step_by(LANES);
    for (agent, rows) in tile.rows_by_weights() {
        let (weight, bias) = (tile.optional(0, agent), tile.bias(agent));
        for row in rows {
            let x = input.row(row);
            let (mut sum, mut squares) = (splat(simd, 0.0), splat(simd, 0.0));
            if centered {
                for column in columns.clone() {
                    sum += load(simd, x, column);
                }
            }
            let mean = sum.reduce_sum() / x.len() as f32;
            for column in columns.clone() {
                let gap = load_or(simd, x, column, mean) - mean;
                squares = gap.mul_add(gap, squares);
            }
            let scale = (squares.reduce_sum() / x.len() as f32 + epsilon).sqrt().recip();
            for column in columns.clone() {
                let mut y = (load(simd, x, column) - mean) * scale;
                if let Some(weight) = weight {
                    y *= weight.load(simd, column, 0) + offset;
                }
                if let Some(bias) = bias {
                    y += bias.load(simd, column, 0);
                }
                store(y, output.row(row), column);
            }
        }
    }
}

#[inline(always)]
pub fn softmax<S: Simd>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    let input = tile.input(0);
    let columns = (0..input.width).step_by(LANES);
    for row in 0..output.height() {
        let (x, y) = (input.row(row), output.row(row));
        let mut largest = splat(simd, f32::NEG_INFINITY);
        for column in columns.clone() {
            largest = largest.max(load_or(simd, x, column, f32::NEG_INFINITY));
        }
        let (largest, mut sum) = (largest.reduce_max(), splat(simd, 0.0));
        for column in columns.clone() {
            let share = exp(load_or(simd, x, column, f32::NEG_INFINITY) - largest);
            store(share, y, column);
            sum += share;
        }
        let scale = sum.reduce_sum().recip();
        y.iter_mut().for_each(|share| *share *= scale);
    }
}

/// Angles are in `f64`, so they stay exact however long an agent lives.
#[inline(always)]
pub fn rope<S: Simd>(simd: S, rotation: &Rotation, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (frequencies, head, amplitude) = rotation.parts();
    let (input, half) = (tile.input(0), frequencies.len());
    for row in 0..output.height() {
        let (x, y) = (input.row(row), output.row(row));
        let position = if tile.step.inputs.len() > 1 {
            tile.input(1).row(row)[0].into()
        } else {
            tile.position(row) as f64
        };
        if 2 * half < head {
            y.copy_from_slice(x);
        }
        for (pair, frequencies) in (0..).step_by(LANES).zip(frequencies.chunks(LANES)) {
            let (mut sin, mut cos) = (splat(simd, 0.0), splat(simd, 0.0));
            for (lane, frequency) in frequencies.iter().enumerate() {
                let turn = (position * frequency).sin_cos();
                (sin[lane], cos[lane]) = (turn.0 as f32 * amplitude, turn.1 as f32 * amplitude);
            }
            for (x, y) in x.chunks_exact(head).zip(y.chunks_exact_mut(head)) {
                let (first, second) = (load(simd, &x[..half], pair), load(simd, &x[half..2 * half], pair));
                store(first * cos - second * sin, &mut y[..half], pair);
                store(second * cos + first * sin, &mut y[half..2 * half], pair);
            }
        }
    }
}

/// Counts in the steps that `f16` has around `x`.
#[inline(always)]
fn nearest_half(x: f32) -> f32 {
    let step = (x.to_bits() & 0x7f80_0000).max(0x3880_0000) - (10 << 23);
    let rounded = (x * f32::from_bits(0x7f00_0000 - step)).round_ties_even() * f32::from_bits(step);
    if rounded.abs() > 65504.0 { rounded * f32::INFINITY } else { rounded }
}
