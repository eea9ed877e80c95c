//! The operations with a fixed state: causal convolution, selective scan, and plain state.
//!
//! Each function takes one agent's rows of a tile, with that agent's state for the tile's columns.

use fearless_simd::prelude::*;

use crate::{
    simd::{
        math::exp,
        vector::{LANES, Lines, load, prefetch, splat, store},
    },
    storage::weights::SlotWeights,
    tiles::{
        tile::{Sequence, Tile},
        window::Window,
    },
};

#[inline(always)]
pub fn read_state(mut sequence: Sequence<'_>, output: &mut Window<'_>) {
    output.row(sequence.rows.start).copy_from_slice(sequence.state.row(0));
}

#[inline(always)]
pub fn write_state(tile: &Tile<'_>, mut sequence: Sequence<'_>, output: &mut Window<'_>) {
    let next = tile.input(0).columns(&tile.columns).row(sequence.rows.start);
    sequence.state.row(0).copy_from_slice(next);
    output.row(sequence.rows.start).copy_from_slice(next);
}

/// Asks for the vector after the one at `column`. A processor does not foresee a walk down the rows.
#[inline(always)]
fn fetch_beside(row: &[f32], column: usize) {
    prefetch(row.as_ptr().wrapping_add(column + LANES).cast());
}

/// The state holds the inputs just before the sequence, so tap `k` of step `t` reads row `t + k` of the
/// state followed by the input.
#[inline(always)]
pub fn convolution<S: Simd>(simd: S, tile: &Tile<'_>, sequence: Sequence<'_>, output: &mut Window<'_>) {
    let Sequence { agent, rows, mut state } = sequence;
    let (input, weight, bias) =
        (tile.input(0).columns(&tile.columns), tile.parameter(0, agent), tile.bias(agent));
    let kept = state.height();
    // Mamba's four taps, and the inputs under them, stay in registers.
    if kept == 3 {
        for column in (0..input.width).step_by(LANES) {
            let channel = tile.columns.start + column;
            let (mut taps, mut under) = ([splat(simd, 0.0); 4], [splat(simd, 0.0); 3]);
            for (tap, weights) in taps.iter_mut().enumerate() {
                *weights = weight.load(simd, channel, tap);
            }
            for (row, x) in under.iter_mut().enumerate() {
                *x = load(simd, state.row(row), column);
            }
            let start = match bias {
                Some(bias) => bias.load(simd, channel, 0),
                None => splat(simd, 0.0),
            };
            for row in rows.clone() {
                if rows.len() > 1 {
                    fetch_beside(input.row(row), column);
                    fetch_beside(output.row(row), column);
                }
                let (x, sum) = (load(simd, input.row(row), column), under[0].mul_add(taps[0], start));
                let sum = under[2].mul_add(taps[2], under[1].mul_add(taps[1], sum));
                store(x.mul_add(taps[3], sum), output.row(row), column);
                under = [under[1], under[2], x];
            }
            for (row, &x) in under.iter().enumerate() {
                store(x, state.row(row), column);
            }
        }
        return;
    }
    for step in 0..rows.len() {
        let y = output.row(rows.start + step);
        for column in (0..input.width).step_by(LANES) {
            let channel = tile.columns.start + column;
            let mut sum = splat(simd, 0.0);
            if let Some(bias) = bias {
                sum = bias.load(simd, channel, 0);
            }
            for tap in 0..=kept {
                let at = step + tap;
                let x = if at < kept { &*state.row(at) } else { input.row(rows.start + at - kept) };
                sum = load(simd, x, column).mul_add(weight.load(simd, channel, tap), sum);
            }
            store(sum, y, column);
        }
    }
    for (row, at) in (0..kept).zip(rows.len()..) {
        for column in (0..input.width).step_by(LANES) {
            let x = if at < kept { &*state.row(at) } else { input.row(rows.start + at - kept) };
            store(load(simd, x, column), state.row(row), column);
        }
    }
}

/// Takes sixteen channels through the whole sequence, with their state on the stack. The arithmetic of a single step
/// leaves memory idle, so it fetches the agent's `next` weights meanwhile.
#[inline(always)]
pub fn scan<S: Simd>(
    simd: S,
    tile: &Tile<'_>,
    next: Option<SlotWeights<'_>>,
    sequence: Sequence<'_>,
    output: &mut Window<'_>,
) {
    /// State elements taken in one pass. A larger state takes several passes, which add up in the output.
    const GROUP: usize = 16;
    let Sequence { agent, rows, mut state } = sequence;
    let (signal, steps) = (tile.input(0).columns(&tile.columns), tile.input(1).columns(&tile.columns));
    let (b, c, a_log, d) = (tile.input(2), tile.input(3), tile.parameter(0, agent), tile.parameter(1, agent));
    let mut coming = next.map_or(Lines::NONE, |weights| weights.lines(tile.frame.batch.slots[agent]));
    let (mut rates, mut held) = ([splat(simd, 0.0); GROUP], [splat(simd, 0.0); GROUP]);
    for column in (0..signal.width).step_by(LANES) {
        let channel = tile.columns.start + column;
        let skip = d.load(simd, channel, 0);
        // A single step uses each element of the state once, and needs no copy of it.
        if rows.len() == 1 {
            let row = rows.start;
            let (x, step) = (load(simd, signal.row(row), column), load(simd, steps.row(row), column));
            let (mut y, drive, back) = (skip * x, step * x, -step);
            for (group, (b, c)) in b.row(row).chunks(GROUP).zip(c.row(row).chunks(GROUP)).enumerate() {
                // In one loop, too few of the long chains of two exponentials would be under way together.
                for (n, rate) in (group * GROUP..).zip(&mut rates[..b.len()]) {
                    *rate = back * exp(a_log.load(simd, channel, n));
                    coming.fetch(2);
                }
                for ((n, &rate), (&b, &c)) in (group * GROUP..).zip(&rates).zip(b.iter().zip(c)) {
                    let held = exp(rate).mul_add(load(simd, state.row(n), column), drive * b);
                    store(held, state.row(n), column);
                    y = held.mul_add(c, y);
                    coming.fetch(2);
                }
            }
            store(y, output.row(row), column);
            continue;
        }
        for first in (0..b.width).step_by(GROUP) {
            let count = GROUP.min(b.width - first);
            for n in 0..count {
                rates[n] = -exp(a_log.load(simd, channel, first + n));
                held[n] = load(simd, state.row(first + n), column);
            }
            for row in rows.clone() {
                let (x, step) = (load(simd, signal.row(row), column), load(simd, steps.row(row), column));
                fetch_beside(signal.row(row), column);
                fetch_beside(steps.row(row), column);
                fetch_beside(output.row(row), column);
                let (b, c) = (&b.row(row)[first..][..count], &c.row(row)[first..][..count]);
                let mut y = if first == 0 { skip * x } else { load(simd, output.row(row), column) };
                let drive = step * x;
                for n in 0..count {
                    held[n] = exp(step * rates[n]).mul_add(held[n], drive * b[n]);
                    y = held[n].mul_add(c[n], y);
                }
                store(y, output.row(row), column);
            }
            for (n, &held) in held[..count].iter().enumerate() {
                store(held, state.row(first + n), column);
            }
        }
    }
}

/// The tile holds whole heads. A head decays by one factor, so its state stays where it lies.
#[inline(always)]
pub fn head_scan<S: Simd>(
    simd: S,
    groups: usize,
    tile: &Tile<'_>,
    sequence: Sequence<'_>,
    output: &mut Window<'_>,
) {
    let Sequence { agent, rows, mut state } = sequence;
    let (signal, steps, b, c) = (tile.input(0), tile.input(1), tile.input(2), tile.input(3));
    let (channels, size) = (signal.width / steps.width, b.width / groups);
    for head in tile.columns.start / channels..tile.columns.end / channels {
        let (lane, group) = (head % LANES, head / (steps.width / groups) * size);
        let rate = -exp(tile.parameter(0, agent).load(simd, head - lane, 0))[lane];
        let skip = tile.parameter(1, agent).load(simd, head - lane, 0)[lane];
        let own = head * channels - tile.columns.start..(head + 1) * channels - tile.columns.start;
        for row in rows.clone() {
            let (step, b, c) =
                (steps.row(row)[head], &b.row(row)[group..][..size], &c.row(row)[group..][..size]);
            let decay = exp(splat(simd, step * rate));
            for column in (0..channels).step_by(LANES) {
                let x = load(simd, &signal.row(row)[head * channels..][..channels], column);
                let (mut y, drive) = (x * skip, x * step);
                for (n, (&b, &c)) in b.iter().zip(c).enumerate() {
                    let state = &mut state.row(n)[own.clone()];
                    let held = decay.mul_add(load(simd, state, column), drive * b);
                    store(held, state, column);
                    y = held.mul_add(c, y);
                }
                store(y, &mut output.row(row)[own.clone()], column);
            }
        }
    }
}
