//! Attention over each agent's cache, with a running softmax so that no score matrix is built.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use fearless_simd::prelude::*;
use neurula_tensor::Heads;

use crate::{
    frame::Tile,
    math::exp,
    vector::{LANES, load, splat, store},
    window::Window,
};

/// One agent's keys and values, `[position, keys then values]`. Its lock is never contended for
/// writing; it lets threads that own different agents share the list of caches.
#[derive(Default)]
pub struct Cache(RwLock<Vec<f32>>);

impl Cache {
    pub fn read(&self) -> RwLockReadGuard<'_, Vec<f32>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Vec<f32>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Adds the tile's keys and values to its agents' caches. The tile holds whole sequences.
pub fn remember(tile: &Tile<'_>) {
    let (keys, values) = (tile.input(1), tile.input(2));
    for (agent, rows) in tile.rows_by_agent() {
        let mut cache = tile.cache(agent).write();
        cache.truncate(tile.position(rows.start) * 2 * keys.width);
        for row in rows {
            cache.extend_from_slice(keys.row(row));
            cache.extend_from_slice(values.row(row));
        }
    }
}

/// The tile holds whole heads.
#[inline(always)]
pub fn attend<S: Simd>(simd: S, heads: Heads, causal: bool, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (queries, entry) = (tile.input(0).columns(&tile.columns), 2 * heads.key_width());
    for (agent, rows) in tile.rows_by_agent() {
        let cache = tile.cache(agent).read();
        for row in rows {
            let visible = if causal { &cache[..(tile.position(row) + 1) * entry] } else { &cache[..] };
            let pairs = queries.row(row).chunks(heads.size).zip(output.row(row).chunks_mut(heads.size));
            for (head, (query, result)) in (tile.columns.start / heads.size..).zip(pairs) {
                attend_head(simd, heads, head / (heads.queries / heads.keys), query, visible, result);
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
    cache: &[f32],
    result: &mut [f32],
) {
    let (entry, keys, scale) = (2 * heads.key_width(), key_head * heads.size, heads.scale());
    let (values, columns) = (keys + heads.key_width(), (0..heads.size).step_by(LANES));
    let (mut largest, mut total) = (f32::MIN, 0.0);
    result.fill(0.0);
    for group in cache.chunks(LANES * entry) {
        let count = group.len() / entry;
        let mut scores = [f32::NEG_INFINITY; LANES];
        for (at, score) in scores[..count].iter_mut().enumerate() {
            let (key, mut sum) = (&group[at * entry + keys..][..heads.size], splat(simd, 0.0));
            for column in columns.clone() {
                sum = load(simd, query, column).mul_add(load(simd, key, column), sum);
            }
            *score = sum.reduce_sum() * scale;
        }
        let scores = load(simd, &scores, 0);
        let peak = largest.max(scores.reduce_max());
        let (shares, fade) = (exp(scores - peak), exp(splat(simd, largest - peak)));
        (largest, total) = (peak, total * fade[0] + shares.reduce_sum());
        for column in columns.clone() {
            let mut sum = load(simd, result, column) * fade;
            for (at, &share) in shares.as_slice()[..count].iter().enumerate() {
                sum = load(simd, &group[at * entry + values..][..heads.size], column).mul_add(share, sum);
            }
            store(sum, result, column);
        }
    }
    result.iter_mut().for_each(|value| *value /= total);
}
