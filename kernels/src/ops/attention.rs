//! Attention over each agent's cache, with a running softmax so that no score matrix is built.
//!
//! A tick's own keys and values are read from its inputs, and join the cache only afterwards. A cache with
//! a window can therefore be a ring of just that length, however many steps a tick has.

use std::ops::Range;

use fearless_simd::prelude::*;
use neurula_tensor::Heads;

use crate::{
    simd::{
        math::{exp, tanh},
        vector::{LANES, load, splat, store},
    },
    tiles::{
        tile::Tile,
        window::{Rows, Window},
    },
};

/// Adds the tile's keys and values to its agents' caches. The tile holds whole sequences.
pub fn remember(window: usize, tile: &Tile<'_>) {
    let (keys, values) = (tile.input(1), tile.input(2));
    for (agent, rows) in tile.rows_by_agent() {
        let (mut cache, positions) = (tile.cache(agent).write(), tile.positions(agent));
        cache.resize(positions.end.min(window) * 2 * keys.width, 0.0);
        for (row, position) in rows.zip(positions) {
            let (key, value) = cache[position % window * 2 * keys.width..].split_at_mut(keys.width);
            key.copy_from_slice(keys.row(row));
            value[..keys.width].copy_from_slice(values.row(row));
        }
    }
}

/// The keys and values that one agent can see.
struct Past<'a> {
    cache: &'a [f32],
    window: usize,
    /// The keys and values of this tick, and the position of their first row.
    recent: [Rows<'a>; 2],
    first_recent: usize,
}

impl<'a> Past<'a> {
    #[inline(always)]
    fn at(&self, position: usize) -> (&'a [f32], &'a [f32]) {
        let [keys, values] = self.recent;
        match position.checked_sub(self.first_recent) {
            Some(row) => (keys.row(row), values.row(row)),
            None => {
                let entry = if position < self.window { position } else { position % self.window };
                self.cache[entry * 2 * keys.width..].split_at(keys.width)
            }
        }
    }
}

/// The tile holds whole heads.
#[inline(always)]
pub fn attend<S: Simd>(
    simd: S,
    heads: Heads,
    causal: bool,
    window: usize,
    tile: &Tile<'_>,
    output: &mut Window<'_>,
) {
    let queries = tile.input(0).columns(&tile.columns);
    for (agent, rows) in tile.rows_by_agent() {
        let (cache, positions) = (tile.cache(agent).read(), tile.positions(agent));
        let recent = [tile.sequence(1, agent), tile.sequence(2, agent)];
        let past = Past { cache: &cache, window, recent, first_recent: positions.start };
        for row in rows {
            let end = if causal { tile.position(row) + 1 } else { positions.end };
            let pairs = queries.row(row).chunks(heads.size).zip(output.row(row).chunks_mut(heads.size));
            for (head, (query, result)) in (tile.columns.start / heads.size..).zip(pairs) {
                let key_head = head / (heads.queries / heads.keys);
                attend_head(simd, heads, key_head, query, &past, end.saturating_sub(window)..end, result);
            }
        }
    }
}

/// Takes sixteen positions at a time, and rescales the sum so far whenever the largest score grows.
#[inline(always)]
fn attend_head<S: Simd>(
    simd: S,
    heads: Heads,
    key_head: usize,
    query: &[f32],
    past: &Past<'_>,
    visible: Range<usize>,
    result: &mut [f32],
) {
    let (head, columns, scale) =
        (key_head * heads.size..(key_head + 1) * heads.size, (0..heads.size).step_by(LANES), heads.scale);
    let (mut largest, mut total) = (f32::MIN, 0.0);
    result.fill(0.0);
    for first in visible.clone().step_by(LANES) {
        let count = LANES.min(visible.end - first);
        let (mut scores, mut values) = ([f32::NEG_INFINITY; LANES], [query; LANES]);
        for at in 0..count {
            let (key, value) = past.at(first + at);
            let (key, mut sum) = (&key[head.clone()], splat(simd, 0.0));
            for column in columns.clone() {
                sum = load(simd, query, column).mul_add(load(simd, key, column), sum);
            }
            (scores[at], values[at]) = (sum.reduce_sum() * scale, &value[head.clone()]);
        }
        let mut scores = load(simd, &scores, 0);
        if let Some(cap) = heads.cap {
            scores = scores.simd_eq(f32::NEG_INFINITY).select(scores, tanh(scores / cap) * cap);
        }
        let peak = largest.max(scores.reduce_max());
        let (shares, fade) = (exp(scores - peak), exp(splat(simd, largest - peak)));
        (largest, total) = (peak, total * fade[0] + shares.reduce_sum());
        for column in columns.clone() {
            let mut sum = load(simd, result, column) * fade;
            for (value, &share) in values[..count].iter().zip(shares.as_slice()) {
                sum = load(simd, value, column).mul_add(share, sum);
            }
            store(sum, result, column);
        }
    }
    // If every score is -∞, the result stays zeros.
    let total = if total == 0.0 { 1.0 } else { total };
    result.iter_mut().for_each(|value| *value /= total);
}
