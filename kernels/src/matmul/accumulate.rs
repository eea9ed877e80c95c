//! `x·W` for a matrix whose rows are its inputs: each row of it is scaled and added to the output.
//!
//! The matrix is read as it lies, so a row that meets only zeros is never touched. A few rows at a time are
//! decoded to `f32`, and pass over a block of outputs that stays in registers. A single output row takes quantised ones
//! with no buffer between.

use std::ops::Range;

use fearless_simd::{Level, prelude::*};
use neurula_tensor::{DType, blocks::RUN};

use super::{
    formats::{format, with_format},
    gemm::BLOCK_ROWS,
    unpack::unpack,
};
use crate::{
    simd::{
        dispatch::dispatch,
        vector::{Element, LANES, Vector, load, prefetch, splat, store, with_element},
    },
    tiles::{
        tile::Tile,
        window::{Rows, Window},
    },
};

/// The decoded numbers, which share the first-level cache with the outputs.
const BUFFER: usize = 4096;
/// The columns that are decoded together for many rows. Every block length divides it.
pub const NARROW: usize = 256;
/// The same for few rows, where long reads from memory matter more.
pub const WIDE: usize = 4 * NARROW;

/// The inputs whose zeros are sorted out at a time.
const INPUTS: usize = 2048;

/// A row-major matrix.
#[derive(Clone, Copy)]
struct Plain<'a> {
    dtype: DType,
    bytes: &'a [u8],
    columns: usize,
}

/// With shared weights, the tile's columns start at a block.
pub fn product(level: Level, tile: &Tile<'_>, output: &mut Window<'_>) {
    dispatch!(level, simd => for (agent, rows) in tile.rows_by_weights() {
        for (row, column) in rows.flat_map(|row| tile.columns.clone().step_by(LANES).map(move |at| (row, at))) {
            let bias = match tile.bias(agent) {
                Some(bias) => bias.load(simd, column, 0),
                None => splat(simd, 0.0),
            };
            store(bias, output.row(row), column - tile.columns.start);
        }
    });
    let Some(tensor) = tile.plain(0) else { return dispatch!(level, simd => own(simd, tile, output)) };
    let matrix = Plain { dtype: tensor.dtype(), bytes: tensor.bytes(), columns: tile.step.output.width };
    accumulate(level, tile.input(0), matrix, tile.columns.clone(), true, output);
}

/// The tile holds whole rows of each result.
pub fn matmul(level: Level, depth: usize, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (left, right) = (tile.input(0), tile.input(1));
    let columns = right.width / depth;
    for row in 0..output.height() {
        let values = &left.row(row)[tile.columns.start / columns * depth..];
        let matrix = Plain { dtype: DType::F32, bytes: bytemuck::cast_slice(right.row(row)), columns };
        output.row(row).fill(0.0);
        let (x, mut result) =
            (Rows { values, stride: depth, width: depth }, Window::over(output.row(row), columns));
        accumulate(level, x, matrix, 0..columns, false, &mut result);
    }
}

/// A pool holds the matrix transposed, so each output is a dot product.
#[inline(always)]
fn own<S: Simd>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (input, lanes) = (tile.input(0), Vector::from_fn(simd, |lane| lane as f32));
    for (agent, rows) in tile.rows_by_agent() {
        let weight = tile.parameter(0, agent);
        for row in rows {
            for (column, y) in tile.columns.clone().zip(output.row(row)) {
                let mut sum = splat(simd, 0.0);
                for k in (0..input.width).step_by(LANES) {
                    let more = load(simd, input.row(row), k).mul_add(weight.load(simd, k, column), sum);
                    sum = lanes.simd_lt((input.width - k) as f32).select(more, sum);
                }
                *y += sum.reduce_sum();
            }
        }
    }
}

/// Adds `x` times some columns of the matrix to the output.
fn accumulate(
    level: Level,
    x: Rows<'_>,
    matrix: Plain<'_>,
    columns: Range<usize>,
    skips_zeros: bool,
    output: &mut Window<'_>,
) {
    let mut live = [0; INPUTS];
    for first in (0..x.width).step_by(INPUTS) {
        let mut count = 0;
        // A branch on each input would often be guessed wrong.
        for k in first..x.width.min(first + INPUTS) {
            live[count] = k as u32;
            count += usize::from(
                (0..output.height()).fold(!skips_zeros, |is_live, row| is_live | (x.row(row)[k] != 0.0)),
            );
        }
        if output.height() == 1 && matrix.dtype.is_quantized() {
            with_format!(matrix.dtype, F => dispatch!(level, simd => {
                add_blocks::<_, F>(simd, x.row(0), &live[..count], matrix, columns.clone(), output.row(0));
            }));
        } else {
            add_decoded(level, x, &live[..count], matrix, columns.clone(), output);
        }
    }
}

/// Gives the same bits as [`add_decoded`].
#[inline(always)]
fn add_blocks<S: Simd, const F: usize>(
    simd: S,
    x: &[f32],
    live: &[u32],
    matrix: Plain<'_>,
    columns: Range<usize>,
    y: &mut [f32],
) {
    /// The rows that pass over the outputs together.
    const ROWS: usize = 8;
    let format = const { format(F) };
    let [pitch, start, length] =
        [matrix.columns, columns.start, columns.len()].map(|count| count / format.length * format.size);
    let segment = |k: u32| &matrix.bytes[k as usize * pitch + start..][..length];
    for (index, picked) in live.chunks(ROWS).enumerate() {
        let mut rows = [(&[][..], 0.0, std::ptr::null()); ROWS];
        for (row, &k) in picked.iter().enumerate() {
            rows[row] = (
                segment(k),
                x[k as usize],
                segment(*live.get((index + 1) * ROWS + row).unwrap_or(&k)).as_ptr(),
            );
        }
        for (block, y) in y.chunks_exact_mut(format.length).enumerate() {
            for (pair, y) in y.as_chunks_mut::<{ 2 * RUN }>().0.iter_mut().enumerate() {
                let mut sums = [load(simd, y, 0), load(simd, y, RUN)];
                for &(bytes, x, next) in &rows[..picked.len()] {
                    prefetch(
                        next.wrapping_add(block * format.size + pair * format.size * 2 * RUN / format.length),
                    );
                    let block = &bytes[block * format.size..][..format.size];
                    sums[0] = unpack::<S, F>(simd, block, 2 * pair).mul_add(x, sums[0]);
                    sums[1] = unpack::<S, F>(simd, block, 2 * pair + 1).mul_add(x, sums[1]);
                }
                store(sums[0], y, 0);
                store(sums[1], y, RUN);
            }
        }
    }
}

fn add_decoded(
    level: Level,
    x: Rows<'_>,
    live: &[u32],
    matrix: Plain<'_>,
    columns: Range<usize>,
    output: &mut Window<'_>,
) {
    let (height, dtype) = (output.height(), matrix.dtype);
    let span = if height > 2 * BLOCK_ROWS { NARROW } else { WIDE };
    let mut buffer = [0.0; BUFFER];
    for first in columns.clone().step_by(span) {
        let count = span.min(columns.end - first);
        let segment =
            |k: u32| &matrix.bytes[dtype.bytes(k as usize * matrix.columns + first)..][..dtype.bytes(count)];
        for (index, picked) in live.chunks(BUFFER / span).enumerate() {
            let mut next = [std::ptr::null(); BUFFER / NARROW];
            for (row, (values, &k)) in buffer.chunks_exact_mut(span).zip(picked).enumerate() {
                decode(level, dtype, segment(k), &mut values[..count.next_multiple_of(LANES)]);
                next[row] = segment(*live.get((index + 1) * (BUFFER / span) + row).unwrap_or(&k)).as_ptr();
            }
            let (pace, target) = (dtype.bytes(NARROW), first - columns.start);
            let pass = Pass { x, picked, buffer: &buffer, next, pace, span, count, target };
            dispatch!(level, simd => for row in (0..height).step_by(BLOCK_ROWS) {
                match height - row {
                    1 => pass.run::<_, 1>(simd, row, output),
                    2 => pass.run::<_, 2>(simd, row, output),
                    3 => pass.run::<_, 3>(simd, row, output),
                    4 => pass.run::<_, 4>(simd, row, output),
                    5 => pass.run::<_, 5>(simd, row, output),
                    _ => pass.run::<_, BLOCK_ROWS>(simd, row, output),
                }
            });
        }
    }
}

/// `values` is whole vectors, the last of which `bytes` may not fill.
fn decode(level: Level, dtype: DType, bytes: &[u8], values: &mut [f32]) {
    if dtype.is_quantized() {
        return with_format!(dtype, F => dispatch!(level, simd => decode_blocks::<_, F>(simd, bytes, values)));
    }
    with_element!(dtype, E => dispatch!(level, simd => {
        let (whole, mut last) = (bytes.chunks_exact(LANES * E::SIZE), [0; 4 * LANES]);
        last[..whole.remainder().len()].copy_from_slice(whole.remainder());
        for (bytes, values) in whole.chain([&last[..]]).zip(values.as_chunks_mut().0) {
            E::widen(simd, bytes).store_array(values);
        }
    }));
}

#[inline(always)]
fn decode_blocks<S: Simd, const F: usize>(simd: S, bytes: &[u8], values: &mut [f32]) {
    let format = const { format(F) };
    for (block, values) in bytes.chunks_exact(format.size).zip(values.chunks_exact_mut(format.length)) {
        for (run, values) in values.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            unpack::<S, F>(simd, block, run).store_array(values);
        }
    }
}

/// Some decoded rows of the matrix, `span` apart in the buffer.
struct Pass<'a> {
    x: Rows<'a>,
    picked: &'a [u32],
    /// The rows that are fetched meanwhile, and their bytes for [`NARROW`] columns.
    next: [*const u8; BUFFER / NARROW],
    pace: usize,
    buffer: &'a [f32; BUFFER],
    span: usize,
    /// The columns, and the first of them in the output.
    count: usize,
    target: usize,
}

impl Pass<'_> {
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    fn run<S: Simd, const ROWS: usize>(&self, simd: S, row: usize, output: &mut Window<'_>) {
        let mut factors = [[0.0; ROWS]; BUFFER / NARROW];
        for (factors, &k) in factors.iter_mut().zip(self.picked) {
            (0..ROWS).for_each(|r| factors[r] = self.x.row(row + r)[k as usize]);
        }
        for column in (0..self.count).step_by(LANES) {
            let mut sums = [splat(simd, 0.0); ROWS];
            for r in 0..ROWS {
                sums[r] = load(simd, output.row(row + r), self.target + column);
            }
            for (index, factors) in factors[..self.picked.len()].iter().enumerate() {
                prefetch(self.next[index].wrapping_add(column * self.pace / NARROW));
                let weights = load(simd, &self.buffer[index * self.span + column..][..LANES], 0);
                for r in 0..ROWS {
                    sums[r] = weights.mul_add(factors[r], sums[r]);
                }
            }
            for r in 0..ROWS {
                store(sums[r], output.row(row + r), self.target + column);
            }
        }
    }
}
