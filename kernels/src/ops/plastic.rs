//! A linear layer whose weights are each agent's state, and follow a Hebbian rule.
//!
//! The state is `[column, output]`, so a vector is sixteen outputs of one column. A step reads it twice, once for the outputs
//! and once to change it, and the second time it is in the cache. Memory is the limit, so the next agent's is fetched meanwhile.

use fearless_simd::{prelude::*, u32x16};
use neurula_tensor::{DType, Plasticity};

use crate::{
    simd::{
        math::{activate, clamp},
        vector::{Element, LANES, Lines, Single, load, load_or, look_up, splat, store, widen},
    },
    storage::weights::Matrix,
    tiles::{
        tile::{Sequence, Tile},
        window::Window,
    },
};

#[inline(always)]
pub fn run<S: Simd>(simd: S, plasticity: Plasticity, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (input, width) = (tile.input(0), tile.columns.len());
    let columns = input.width + usize::from(plasticity.has_bias);
    tile.each_sequence_unfetched(
        #[inline(always)]
        |Sequence { agent, rows, mut state }| {
            if tile.position(rows.start) == 0 {
                let inborn = tile.parameter(0, agent);
                for column in 0..columns {
                    (0..width)
                        .step_by(LANES)
                        .for_each(|first| store(inborn.load(simd, first, column), state.row(column), first));
                }
            }
            let mut coming = match tile.frame.batch.slots.get(agent + 1) {
                Some(&slot) => [tile.slot_weights(1).lines(slot), tile.states().lines(slot)],
                None => [Lines::NONE, Lines::NONE],
            };
            let weights = state.row_and_rest(0);
            for row in rows {
                let (pre, post) = (input.row(row), output.row(row));
                for first in (0..width).step_by(LANES) {
                    let mut sum = splat(simd, 0.0);
                    for column in 0..columns {
                        sum = load(simd, weights, column * width + first)
                            .mul_add(pre.get(column).copied().unwrap_or(1.0), sum);
                        coming[1].fetch(1);
                    }
                    store(sum, post, first);
                }
                activate(simd, plasticity.activation, post);
                learn(simd, plasticity, tile.parameter(1, agent), [pre, post], weights, &mut coming[0]);
            }
        },
    );
}

/// A vector may reach into the next columns, whose lanes it leaves as they are. Where several whole columns fill it, it takes
/// them together.
#[inline(always)]
fn learn<S: Simd>(
    simd: S,
    plasticity: Plasticity,
    rule: Matrix<'_>,
    [pre, post]: [&[f32]; 2],
    weights: &mut [f32],
    coming: &mut Lines,
) {
    let (width, gate) = (post.len(), plasticity.gate.map_or(1.0, |output| post[output]));
    let (columns, is_single, pitch) = (weights.len() / width, rule.dtype() == DType::F32, rule.pitch());
    let together = if LANES.is_multiple_of(width) && pitch == width { LANES / width } else { 1 };
    let (lanes, shift) = (u32x16::from_fn(simd, |lane| lane as u32), width.ilog2());
    for first in (0..width).step_by(LANES) {
        let (start, mut post) = (rule.index(first, 0), load(simd, post, first));
        if together > 1 {
            post = look_up(post, lanes & (width as u32 - 1));
        }
        for column in (0..columns).step_by(together) {
            let pre = match together {
                1 => splat(simd, pre.get(column).copied().unwrap_or(1.0)),
                _ => look_up(load_or(simd, pre, column, 1.0), lanes >> shift),
            };
            let (mut terms, index, step) =
                ([post; Plasticity::TERMS], start + column * pitch, columns * pitch);
            if is_single {
                // Once the last term is known to lie inside, the others need no checks.
                let bytes = &rule.bytes[4 * index..];
                for (number, term) in terms.iter_mut().enumerate().rev() {
                    *term = Single::widen(simd, &bytes[4 * number * step..]);
                }
            } else {
                for (number, term) in terms.iter_mut().enumerate() {
                    *term = widen(simd, rule.dtype(), rule.bytes, index + number * step);
                }
            }
            coming.fetch(Plasticity::TERMS);
            let ([rate, a, b, c, d], at) = (terms, column * width + first);
            let (change, old) = (a.mul_add(pre, c).mul_add(post, b.mul_add(pre, d)), load(simd, weights, at));
            let learned = clamp((rate * gate).mul_add(change, old), plasticity.limit);
            store(lanes.simd_lt((together * width - first) as u32).select(learned, old), weights, at);
        }
    }
}
