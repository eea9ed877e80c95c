//! `x·Wᵀ + bias` for agents that have their own weights and take one step.
//!
//! Each weight is used once, so the speed is that of memory. The processor's prefetcher follows a full pool
//! by itself. Where the dead or the resting leave gaps, each load asks for its counterpart a few agents on.
#![allow(
    unsafe_code,
    reason = "for a small network, checking bounds for each agent takes longer than its sums"
)]

use fearless_simd::{Level, prelude::*};
use neurula_tensor::DType;

use super::gemm::BLOCK_COLUMNS;
use crate::{
    simd::{
        dispatch::{dispatch, is_baseline},
        math,
        vector::{Element, LANES, LINE, Vector, prefetch, splat, store, with_element},
    },
    storage::weights::Page,
    tiles::{tile::Tile, window::Window},
};

/// Whether this kernel can do a linear step.
pub fn suits(tile: &Tile<'_>) -> bool {
    tile.frame.batch.steps == 1
        && !tile.is_shared()
        && tile.biases().is_none_or(|biases| biases.dtype == tile.slot_weights(0).dtype)
}

/// The tile's rows must each be one agent, in ascending slots. Taking the `tanh` here, the commonest activation, costs
/// little: it is computed while the next agent's weights arrive.
pub fn linear(level: Level, tile: &Tile<'_>, tanh: bool, output: &mut Window<'_>) {
    let (weights, mut row) = (tile.slot_weights(0), 0);
    for slots in weights.runs(tile.slots()) {
        // Each variant is a function of its own. Together they would run out of registers.
        macro_rules! run {
            ($width:literal, $gaps:literal) => {
                with_element!(weights.dtype, E => {
                    dispatch!(level, simd => agents::<_, E, $width, $gaps>(simd, tile, tanh, row, slots, output))
                })
            };
        }
        let has_gaps = (slots[slots.len() - 1] - slots[0]) as usize > slots.len() + slots.len() / 4;
        match (tile.columns.len(), has_gaps) {
            _ if !tanh && tile.step.output.width == 1 && tile.input(0).width.is_multiple_of(LANES) => {
                with_element!(weights.dtype, E => {
                    dispatch!(level, simd => single_outputs::<_, E>(simd, tile, row, slots, output))
                })
            }
            _ if dispatch!(level, simd => has_one_variant(simd)) => run!(0, false),
            (..=8, false) => run!(8, false),
            (..=16, false) => run!(16, false),
            (..=16, true) => run!(16, true),
            (..=32, false) => run!(32, false),
            (..=32, true) => run!(32, true),
            (_, false) => run!(0, false),
            (_, true) => run!(0, true),
        }
        row += slots.len();
    }
}

#[inline(always)]
fn has_one_variant<S: Simd>(_: S) -> bool {
    is_baseline::<S>()
}

/// With one output, neighbouring weights belong to neighbouring inputs, which must be whole vectors.
#[inline(always)]
fn single_outputs<S: Simd, E: Element>(
    simd: S,
    tile: &Tile<'_>,
    first: usize,
    slots: &[u32],
    output: &mut Window<'_>,
) {
    let (x, weights) = (tile.input(0), tile.slot_weights(0).page(slots[0]));
    let biases = tile.biases().map(|biases| biases.page(slots[0]));
    for (row, &slot) in (first..).zip(slots) {
        let mut sums = splat(simd, 0.0);
        for (x, weights) in
            x.row(row).as_chunks().0.iter().zip(weights.bytes(slot).chunks_exact(LANES * E::SIZE))
        {
            sums = E::widen(simd, weights).mul_add(Vector::load_array_ref(simd, x), sums);
        }
        let bias = if let Some(biases) = biases { E::widen(simd, biases.bytes(slot))[0] } else { 0.0 };
        output.row(row)[0] = sums.reduce_sum() + bias;
    }
}

/// Takes the `slots` of one page, from row `first` on. `WIDTH` is the tile's, rounded up to a vector or
/// half of one, or 0 for any width.
#[inline(always)]
fn agents<S: Simd, E: Element, const WIDTH: usize, const GAPS: bool>(
    simd: S,
    tile: &Tile<'_>,
    tanh: bool,
    first: usize,
    slots: &[u32],
    output: &mut Window<'_>,
) {
    if const { is_baseline::<S>() && (WIDTH > 0 || GAPS) } {
        unreachable!("the baseline takes the general variant");
    }
    let (x, columns, lead) = (tile.input(0), tile.columns.clone(), tile.slot_weights(0).lead());
    let (width, pitch) = (columns.len(), tile.step.output.width * E::SIZE);
    let (start, span) = (columns.start * E::SIZE, width.next_multiple_of(LANES) * E::SIZE);
    let weights = tile.slot_weights(0).page(slots[0]).holding(start + (x.width - 1) * pitch + span);
    let biases = tile.biases().map(|biases| biases.page(slots[0]).holding(start + span));
    let inputs = &x.values[first * x.stride..][..(slots.len() - 1) * x.stride + x.width];

    for (index, &slot) in slots.iter().enumerate() {
        let next = if GAPS { slots[(index + lead).min(slots.len() - 1)] } else { slot };
        // SAFETY: `index < slots.len()`, and `inputs` was cut to hold that many rows.
        let x = unsafe { inputs.get_unchecked(index * x.stride..index * x.stride + x.width) };
        // The next row is written later, so a whole vector may spill into it.
        let y = output.row_and_rest(first + index);
        for column in (0..if WIDTH == 0 { width } else { 1 }).step_by(BLOCK_COLUMNS) {
            let at = |page: Page<'_>| {
                [slot, next].map(|slot| page.address(slot).wrapping_add(start + column * E::SIZE))
            };
            let block = Block { x, weights: at(weights), bias: biases.map(at), pitch };
            macro_rules! run {
                ($vectors:literal, $chains:literal) => {{
                    // SAFETY: the vectors end within `span`, and `holding` has checked that each slot of the
                    // pages has that much from `start` on, for the bias and for each input.
                    let mut sums = unsafe { block.run::<S, E, $vectors, $chains, GAPS>(simd) };
                    if tanh {
                        for sum in &mut sums {
                            *sum = math::tanh(*sum);
                        }
                    }
                    match y.first_chunk_mut() {
                        // The compiler drops the arithmetic of the half that is not stored.
                        Some(half) if WIDTH == 8 => simd.split_f32x16(sums[0]).0.store_array(half),
                        None if WIDTH == 8 => y
                            .iter_mut()
                            .zip(simd.split_f32x16(sums[0]).0.to_array())
                            .for_each(|(y, sum)| *y = sum),
                        _ => {
                            for (vector, sum) in sums.into_iter().enumerate() {
                                store(sum, y, column + vector * LANES);
                            }
                        }
                    }
                }};
            }
            match if WIDTH == 0 { width - column } else { WIDTH }.div_ceil(LANES) {
                1 => run!(1, 2),
                2 => run!(2, 2),
                3 => run!(3, 1),
                _ => run!(4, 1),
            }
        }
    }
}

/// Some neighbouring outputs of one agent. Each pointer comes with its counterpart for a later agent.
struct Block<'a> {
    x: &'a [f32],
    /// With `pitch` bytes from one input to the next.
    weights: [*const u8; 2],
    bias: Option<[*const u8; 2]>,
    pitch: usize,
}

impl Block<'_> {
    /// A narrow block keeps two `CHAINS` of sums, for even and odd inputs, so that it does not wait for each.
    ///
    /// # Safety
    /// `VECTORS` of elements must be readable at the bias, and at the weights of each input.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn run<S: Simd, E: Element, const VECTORS: usize, const CHAINS: usize, const GAPS: bool>(
        &self,
        simd: S,
    ) -> [Vector<S>; VECTORS] {
        let mut sums = [[splat(simd, 0.0); VECTORS]; CHAINS];
        macro_rules! load {
            ($pointers:expr, $offset:expr, $vector:expr) => {{
                let [own, ahead] =
                    $pointers.map(|start| start.wrapping_add($offset + $vector * LANES * E::SIZE));
                if GAPS && ($vector * LANES * E::SIZE).is_multiple_of(LINE) {
                    prefetch(ahead);
                }
                // SAFETY: the offset is 0 for the bias and that of an input otherwise, as the caller allows.
                E::widen(simd, unsafe { std::slice::from_raw_parts(own, LANES * E::SIZE) })
            }};
        }
        if let Some(bias) = self.bias {
            for v in 0..VECTORS {
                sums[0][v] = load!(bias, 0, v);
            }
        }
        let ((turns, rest), mut offset) = (self.x.as_chunks::<CHAINS>(), 0);
        for inputs in turns {
            for chain in 0..CHAINS {
                for v in 0..VECTORS {
                    sums[chain][v] = load!(self.weights, offset, v).mul_add(inputs[chain], sums[chain][v]);
                }
                offset += self.pitch;
            }
        }
        for v in 0..VECTORS {
            if let Some(&input) = rest.first() {
                sums[0][v] = load!(self.weights, offset, v).mul_add(input, sums[0][v]);
            }
            if CHAINS == 2 {
                let odd = sums[CHAINS - 1][v];
                sums[0][v] += odd;
            }
        }
        sums[0]
    }
}
