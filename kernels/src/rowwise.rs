//! The operations in which each row stands alone. Their tiles hold whole rows.

use fearless_simd::prelude::*;
use neurula_tensor::Arithmetic;

use crate::{
    frame::Tile,
    math::exp,
    vector::{LANES, load, load_or, splat, store},
    window::Window,
};

#[inline(always)]
pub fn constant<S: Simd>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    for (agent, rows) in tile.rows_by_weights() {
        let values = tile.parameter(0, agent);
        for row in rows {
            for column in tile.columns.clone().step_by(LANES) {
                store(values.load(simd, column, 0), output.row(row), column);
            }
        }
    }
}

#[inline(always)]
pub fn concat(tile: &Tile<'_>, output: &mut Window<'_>) {
    let mut start = 0;
    for index in 0..tile.step.inputs.len() {
        let input = tile.input(index);
        for row in 0..output.height() {
            output.row(row)[start..][..input.width].copy_from_slice(input.row(row));
        }
        start += input.width;
    }
}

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

/// Token ids were checked against the vocabulary when they were collected.
#[inline(always)]
pub fn gather<S: Simd>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    let ids = tile.input(0);
    for (agent, rows) in tile.rows_by_weights() {
        let table = tile.parameter(0, agent);
        for row in rows {
            let id = ids.row(row)[0] as usize;
            for (column, value) in output.row(row).iter_mut().enumerate() {
                *value = table.load(simd, id - id % LANES, column)[id % LANES];
            }
        }
    }
}

#[inline(always)]
pub fn norm<S: Simd>(simd: S, centered: bool, epsilon: f32, tile: &Tile<'_>, output: &mut Window<'_>) {
    let input = tile.input(0);
    let columns = (0..input.width).step_by(LANES);
    for (agent, rows) in tile.rows_by_weights() {
        let (weight, bias) = (tile.parameter(0, agent), tile.bias(agent));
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
                let mut y = (load(simd, x, column) - mean) * scale * weight.load(simd, column, 0);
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
pub fn rope<S: Simd>(simd: S, frequencies: &[f64], tile: &Tile<'_>, output: &mut Window<'_>) {
    let (input, half) = (tile.input(0), frequencies.len());
    for row in 0..output.height() {
        let (x, y, position) = (input.row(row), output.row(row), tile.position(row) as f64);
        for (pair, frequencies) in (0..).step_by(LANES).zip(frequencies.chunks(LANES)) {
            let (mut sin, mut cos) = (splat(simd, 0.0), splat(simd, 0.0));
            for (lane, frequency) in frequencies.iter().enumerate() {
                let turn = (position * frequency).sin_cos();
                (sin[lane], cos[lane]) = (turn.0 as f32, turn.1 as f32);
            }
            for (x, y) in x.chunks_exact(2 * half).zip(y.chunks_exact_mut(2 * half)) {
                let (first, second) = (load(simd, &x[..half], pair), load(simd, &x[half..], pair));
                store(first * cos - second * sin, &mut y[..half], pair);
                store(second * cos + first * sin, &mut y[half..], pair);
            }
        }
    }
}
