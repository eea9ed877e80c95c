//! `x·Wᵀ + bias` for agents that have their own weights and take one step.
//!
//! Each weight is used once, so the speed is that of memory. The processor's prefetcher follows a full pool
//! by itself. Where the dead or the resting leave gaps, each load asks for its counterpart a few agents on.
#![allow(unsafe_code, reason = "the inner loop checks its bounds once, before it starts")]

use fearless_simd::{Level, dispatch, prelude::*};
use neurula_tensor::DType;

use crate::{
    frame::Tile,
    product::BLOCK_COLUMNS,
    vector::{Element, LANES, LINE, Vector, prefetch, splat, store, widen, with_element},
    window::Window,
};

/// Each variant is a function of its own. Together they would run out of registers.
pub fn linear(level: Level, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (weights, mut row) = (tile.series(0), 0);
    for slots in weights.runs(tile.slots()) {
        macro_rules! run {
            ($vectors:literal, $gaps:literal) => {
                with_element!(weights.dtype, E => {
                    dispatch!(level, simd => agents::<_, E, $vectors, $gaps>(simd, tile, row, slots, output))
                })
            };
        }
        let has_gaps = (slots[slots.len() - 1] - slots[0]) as usize > slots.len() + slots.len() / 4;
        match (tile.columns.len().div_ceil(LANES), has_gaps) {
            (1, false) => run!(1, false),
            (1, true) => run!(1, true),
            (2, false) => run!(2, false),
            (2, true) => run!(2, true),
            (_, false) => run!(0, false),
            (_, true) => run!(0, true),
        }
        row += slots.len();
    }
}

/// Takes the `slots` of one page, from row `first` on. `VECTORS` is how many cover the tile's columns, or 0
/// for any number.
#[inline(always)]
fn agents<S: Simd, E: Element, const VECTORS: usize, const GAPS: bool>(
    simd: S,
    tile: &Tile<'_>,
    first: usize,
    slots: &[u32],
    output: &mut Window<'_>,
) {
    let (x, weights, lead) = (tile.input(0), tile.series(0).page(slots[0]), tile.series(0).lead());
    let biases = tile.biases().map(|biases| (biases.page(slots[0]), biases.dtype, biases.size));
    let (pitch, columns) = (tile.step.output.width * E::SIZE, tile.columns.clone());
    let width = columns.len();
    for (index, &slot) in slots.iter().enumerate() {
        let next = if GAPS { slots[(index + lead).min(slots.len() - 1)] } else { slot };
        let (x, own, ahead) = (x.row(first + index), weights.of(slot), weights.address(next));
        // The next row is written later, so a whole vector may spill into it.
        let y = output.row_and_rest(first + index);
        for start in (0..if VECTORS == 0 { width } else { 1 }).step_by(BLOCK_COLUMNS) {
            let column = columns.start + start;
            let ahead = GAPS.then_some(ahead.wrapping_add(column * E::SIZE));
            let block = Block { x, weights: &own[column * E::SIZE..], ahead, pitch };
            macro_rules! run {
                ($vectors:literal, $chains:literal) => {{
                    let mut sums = [splat(simd, 0.0); $vectors];
                    if let Some((biases, dtype, size)) = biases {
                        for (column, sum) in (column..).step_by(LANES).zip(&mut sums) {
                            if GAPS {
                                prefetch(biases.address(next).wrapping_add(column * size));
                            }
                            *sum = widen(simd, dtype, biases.of(slot), column);
                        }
                    }
                    for (vector, sum) in
                        block.run::<S, E, $vectors, $chains>(simd, sums).into_iter().enumerate()
                    {
                        store(sum, y, start + vector * LANES);
                    }
                }};
            }
            match if VECTORS == 0 { (width - start).div_ceil(LANES) } else { VECTORS } {
                1 => run!(1, 2),
                2 => run!(2, 2),
                3 => run!(3, 1),
                _ => run!(4, 1),
            }
        }
    }
}

struct Block<'a> {
    x: &'a [f32],
    /// From the block's first output on, with `pitch` bytes from one input to the next.
    weights: &'a [u8],
    pitch: usize,
    /// The same place in a later agent's weights.
    ahead: Option<*const u8>,
}

impl Block<'_> {
    /// A narrow block keeps two `CHAINS` of sums, for even and odd inputs, so that it does not wait for each.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    fn run<S: Simd, E: Element, const VECTORS: usize, const CHAINS: usize>(
        &self,
        simd: S,
        start: [Vector<S>; VECTORS],
    ) -> [Vector<S>; VECTORS] {
        let (length, depth) = (VECTORS * LANES * E::SIZE, self.x.len());
        let weights = &self.weights[..(depth - 1) * self.pitch + length];
        let mut sums = [[splat(simd, 0.0); VECTORS]; CHAINS];
        sums[0] = start;
        let mut offset = 0;
        macro_rules! add {
            ($chain:expr, $input:expr) => {
                // SAFETY: this runs once for each of the `depth` inputs, so `offset` is at most
                // `(depth - 1) * pitch`, and `weights` was cut to `length` more than that.
                let packed = unsafe { std::slice::from_raw_parts(weights.as_ptr().add(offset), length) };
                if let Some(ahead) = self.ahead {
                    (0..length).step_by(LINE).for_each(|line| prefetch(ahead.wrapping_add(offset + line)));
                }
                for v in 0..VECTORS {
                    sums[$chain][v] =
                        E::widen(simd, &packed[v * LANES * E::SIZE..]).mul_add($input, sums[$chain][v]);
                }
                offset += self.pitch;
            };
        }
        let (turns, rest) = self.x.as_chunks::<CHAINS>();
        for inputs in turns {
            for chain in 0..CHAINS {
                add!(chain, inputs[chain]);
            }
        }
        for &input in rest {
            add!(0, input);
        }
        for chain in 1..CHAINS {
            for v in 0..VECTORS {
                let other = sums[chain][v];
                sums[0][v] += other;
            }
        }
        sums[0]
    }
}
