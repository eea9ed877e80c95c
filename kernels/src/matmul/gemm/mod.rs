//! `x·Wᵀ + bias`, for weights that serve several rows: shared ones, or an agent's own over a sequence.
//!
//! The inner loop keeps a block of the output in registers. For each input it loads a few vectors of
//! weights and multiplies them by that input of each row, so nothing is summed across lanes.
#![allow(unsafe_code, reason = "the inner loop checks its bounds once, before it starts")]

#[cfg(target_arch = "x86_64")]
pub mod skylake;

use std::hint::black_box;

use fearless_simd::{Level, prelude::*};
use neurula_tensor::DType;

use crate::{
    simd::vector::{Element, LANES, prefetch, splat, store, with_element},
    storage::weights::Matrix,
    tiles::{
        tile::Tile,
        window::{Rows, Window},
    },
};

/// Rows in a register block. With [`panel`] columns that is 24 of AVX-512's 32 registers, 12 of AVX2's
/// 16 and 24 of NEON's 32, which leaves room for the weights and one input.
pub const BLOCK_ROWS: usize = 6;
/// The widest block, which any instruction set can hold for a single row.
pub const BLOCK_COLUMNS: usize = 4 * LANES;
/// How far ahead of its reads a block of one vector asks for weights, in bytes.
const AHEAD: usize = 1024;

/// Columns in a register block of several rows, and so in a panel of shared weights.
#[inline(always)]
pub const fn panel<S: Simd>(_: S) -> usize {
    if S::f32s::LEN == LANES { BLOCK_COLUMNS } else { LANES }
}

/// Whether AVX2 is the processor's widest. Many such have a second-level cache of 512 KB or less, from which passing panels
/// push a tall tile's rows. Half the height is then 4% faster.
pub fn has_small_cache(level: Level) -> bool {
    #[cfg(target_arch = "x86_64")]
    if matches!(level, Level::Avx2(_)) {
        return !is_x86_feature_detected!("avx512f");
    }
    _ = level;
    false
}

#[inline(always)]
pub fn linear<S: Simd>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    with_element!(tile.parameter(0, 0).dtype(), E => gemm::<S, E>(simd, tile, output));
}

#[inline(always)]
fn gemm<S: Simd, E: Element>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    let x = tile.input(0);
    for (agent, rows) in tile.rows_by_weights() {
        let (weight, bias) = (tile.parameter(0, agent), tile.bias(agent));
        // A single row waits for memory, which delivers several panels at once faster than one.
        let span = if rows.len() == 1 { BLOCK_COLUMNS } else { panel(simd) };
        let mut column = tile.columns.start;
        let first = Block { x, weight, bias, row: rows.start, column, target: 0 };
        let [done_rows, done_columns] =
            first.run_wider::<S, E>(simd, [rows.len(), tile.columns.len()], output);
        while column < tile.columns.end {
            let vectors = (tile.columns.end - column).min(span).div_ceil(LANES);
            let mut row = rows.start + if column - first.column < done_columns { done_rows } else { 0 };
            while row < rows.end {
                let block = Block { x, weight, bias, row, column, target: column - tile.columns.start };
                let height = (rows.end - row).min(BLOCK_ROWS);
                match vectors {
                    1 => block.run_rows::<S, E, 1>(simd, height, output),
                    2 => block.run_rows::<S, E, 2>(simd, height, output),
                    3 => block.run_rows::<S, E, 3>(simd, height, output),
                    _ => block.run_rows::<S, E, 4>(simd, height, output),
                }
                row += height;
            }
            column += span;
        }
    }
}

struct Block<'a> {
    x: Rows<'a>,
    weight: Matrix<'a>,
    bias: Option<Matrix<'a>>,
    row: usize,
    /// The first output, among the layer's and in the window.
    column: usize,
    target: usize,
}

impl Block<'_> {
    /// Does the whole blocks from this one on, if the processor has wider vectors than `simd`, and returns the rows and
    /// the columns that those cover. Fewer rows than two blocks' wait for memory anyway.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "no other has such vectors"))]
    fn run_wider<S: Simd, E: Element>(
        &self,
        simd: S,
        [rows, columns]: [usize; 2],
        output: &mut Window<'_>,
    ) -> [usize; 2] {
        #[cfg(target_arch = "x86_64")]
        if rows >= 2 * BLOCK_ROWS
            && let Some(skylake) = skylake::Skylake::beside(simd)
        {
            let [rows, columns] = [rows - rows % BLOCK_ROWS, columns - columns % BLOCK_COLUMNS];
            for target in (0..columns).step_by(BLOCK_COLUMNS) {
                let (mut weights, mut start) = ([&[][..]; 4], [[0.0; LANES]; 4]);
                for (v, column) in (self.column + target..).step_by(LANES).take(4).enumerate() {
                    weights[v] = &self.weight.bytes[self.weight.index(column, 0) * E::SIZE..];
                    if let Some(bias) = self.bias {
                        start[v] = bias.load(simd, column, 0).to_array();
                    }
                }
                for row in (self.row..self.row + rows).step_by(BLOCK_ROWS) {
                    let x = Rows { values: &self.x.values[row * self.x.stride..], ..self.x };
                    for (r, sums) in skylake
                        .block::<E>(x, weights, self.weight.pitch() * E::SIZE, start)
                        .iter()
                        .enumerate()
                    {
                        output.row(row + r)[target..][..BLOCK_COLUMNS].copy_from_slice(sums);
                    }
                }
            }
            return [rows, columns];
        }
        [0; 2]
    }

    #[inline(always)]
    fn run_rows<S: Simd, E: Element, const VECTORS: usize>(
        &self,
        simd: S,
        rows: usize,
        output: &mut Window<'_>,
    ) {
        match rows {
            1 => self.run::<S, E, 1, VECTORS>(simd, output),
            _ if const { VECTORS > 1 && S::f32s::LEN < LANES } => unreachable!("wider than a panel"),
            2 => self.run::<S, E, 2, VECTORS>(simd, output),
            3 => self.run::<S, E, 3, VECTORS>(simd, output),
            4 => self.run::<S, E, 4, VECTORS>(simd, output),
            5 => self.run::<S, E, 5, VECTORS>(simd, output),
            _ => self.run::<S, E, BLOCK_ROWS, VECTORS>(simd, output),
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    fn run<S: Simd, E: Element, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        output: &mut Window<'_>,
    ) {
        let (depth, pitch, is_narrow) = (self.x.width, self.weight.pitch() * E::SIZE, S::f32s::LEN < LANES);
        // Where a panel is one vector wide, the next vector lies in the next panel.
        let gap = if is_narrow { self.weight.index(LANES, 0) } else { LANES } * E::SIZE;
        let mut x = [std::ptr::null(); ROWS];
        for r in 0..ROWS {
            x[r] = self.x.row(self.row + r)[..depth].as_ptr();
        }
        // A compiler that knows how the rows are spaced works their addresses out again in every turn.
        let x = if is_narrow && ROWS > 1 { black_box(x) } else { x };
        let weights = &self.weight.bytes[self.weight.index(self.column, 0) * E::SIZE..];
        let weights = &weights[..(depth - 1) * pitch + (VECTORS - 1) * gap + LANES * E::SIZE];

        let mut start = [splat(simd, 0.0); VECTORS];
        if let Some(bias) = self.bias {
            for v in 0..VECTORS {
                start[v] = bias.load(simd, self.column + v * LANES, 0);
            }
        }
        let mut sums = [start; ROWS];
        for k in 0..depth {
            let mut weight = start;
            for v in 0..VECTORS {
                // SAFETY: `k < depth` and `v < VECTORS`, and `weights` was cut to end with the last such vector.
                let packed =
                    unsafe { weights.get_unchecked(k * pitch + v * gap..).get_unchecked(..LANES * E::SIZE) };
                if is_narrow && ROWS > 1 {
                    prefetch(packed.as_ptr().wrapping_add(AHEAD));
                }
                weight[v] = E::widen(simd, packed);
            }
            for r in 0..ROWS {
                // SAFETY: `k < depth`, and each pointer of `x` comes from a slice of that length.
                let input = splat(simd, unsafe { *x[r].add(k) });
                for v in 0..VECTORS {
                    sums[r][v] = input.mul_add(weight[v], sums[r][v]);
                }
            }
        }
        for r in 0..ROWS {
            let row = output.row(self.row + r);
            for v in 0..VECTORS {
                store(sums[r][v], row, self.target + v * LANES);
            }
        }
    }
}
