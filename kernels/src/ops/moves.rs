//! The operations that only move elements. Their tiles hold whole rows.
//!
//! They are constants, concatenation, strided copies and lookups by id. Those that read a parameter decode it from its
//! packed form to `f32`, and an id that names no row gives a row of NaN.

use fearless_simd::prelude::*;
use neurula_tensor::{DTypeInternals, Rearrangement, blocks::PANEL};

use crate::{
    simd::vector::{LANES, store},
    storage::weights::Matrix,
    tiles::{tile::Tile, window::Window},
};

/// One row of a matrix.
#[inline(always)]
fn read_row<S: Simd>(simd: S, matrix: Matrix<'_>, row: usize, values: &mut [f32]) {
    if let Some(blocks) = matrix.dtype().blocks() {
        let size = blocks.panel_bytes(values.len());
        return blocks.decode_lane(&matrix.bytes[row / PANEL * size..][..size], row % PANEL, values);
    }
    for (column, value) in values.iter_mut().enumerate() {
        *value = matrix.load(simd, row - row % LANES, column)[row % LANES];
    }
}

/// The row that an id names, if there is one.
#[inline(always)]
fn named(id: f32, rows: usize) -> Option<usize> {
    (id >= 0.0 && id < rows as f32).then_some(id as usize)
}

#[inline(always)]
pub fn constant<S: Simd>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    let [_, columns] = tile.declaration(0).matrix();
    for (agent, rows) in tile.rows_by_weights() {
        let values = tile.parameter(0, agent);
        for row in rows {
            if columns == 1 {
                // The next row is written later, so a whole vector may spill into it.
                for column in tile.columns.clone().step_by(LANES) {
                    store(values.load(simd, column, 0), output.row_and_rest(row), column);
                }
                continue;
            }
            for (index, target) in output.row(row).chunks_mut(columns).enumerate() {
                read_row(simd, values, index, target);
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
pub fn gather<S: Simd>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (ids, [count, _]) = (tile.input(0), tile.declaration(0).matrix());
    for (agent, rows) in tile.rows_by_weights() {
        let table = tile.parameter(0, agent);
        for row in rows {
            match named(ids.row(row)[0], count) {
                Some(id) => read_row(simd, table, id, output.row(row)),
                None => output.row(row).fill(f32::NAN),
            }
        }
    }
}

pub fn select(tile: &Tile<'_>, output: &mut Window<'_>) {
    let (table, ids) = (tile.input(0), tile.input(1));
    let length = tile.columns.len() / ids.width;
    for row in 0..output.height() {
        for (target, &id) in output.row(row).chunks_mut(length).zip(ids.row(row)) {
            match named(id, table.width / length) {
                Some(id) => target.copy_from_slice(&table.row(row)[id * length..][..length]),
                None => target.fill(f32::NAN),
            }
        }
    }
}

pub fn rearrange(rearrangement: &Rearrangement, tile: &Tile<'_>, output: &mut Window<'_>) {
    for row in 0..output.height() {
        let target = output.row(row);
        if tile.step.inputs.len() > 1 {
            target.copy_from_slice(tile.input(1).row(row));
        } else if rearrangement.extent != rearrangement.shape {
            target.fill(0.0);
        }
        place(rearrangement, 0, tile.input(0).row(row), target);
    }
}

/// Copies the dimensions from `axis` on.
fn place(rearrangement: &Rearrangement, axis: usize, source: &[f32], target: &mut [f32]) {
    let Rearrangement { shape, corner, extent, strides } = rearrangement;
    let (inner, stride) = (target.len() / shape[axis], strides[axis]);
    let target = &mut target[corner[axis] * inner..][..extent[axis] * inner];
    if axis + 1 < shape.len() {
        for (index, target) in target.chunks_mut(inner).enumerate() {
            place(rearrangement, axis + 1, &source[index * stride..], target);
        }
    } else if stride == 1 {
        target.copy_from_slice(&source[..target.len()]);
    } else {
        target.iter_mut().enumerate().for_each(|(index, value)| *value = source[index * stride]);
    }
}
