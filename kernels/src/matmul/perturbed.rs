//! What the agents' perturbations add to the work on shared weights.
//!
//! A product gets a low-rank term, `A·(Bᵀx)`, whose inner part a step before it has made. Any other step runs
//! agent by agent on a noisy copy of its small tensors.

use std::{cell::RefCell, ops::Range};

use fearless_simd::{Level, prelude::*, u32x16};
use neurula_tensor::{MAX_RANK, Meeting, ParameterIdInternals, PerturbationInternals, Stream};

use crate::{
    simd::{
        dispatch::dispatch,
        vector::{LANES, Vector, load, splat, store},
    },
    storage::weights::{Matrix, Packing},
    tiles::{tile::Tile, window::Window},
};

thread_local! {
    /// The noise or the noisy tensors of one agent. A kernel never forks, so it is borrowed once at a time.
    static BUFFER: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// [`Stream::at`], from `first` on.
#[inline(always)]
fn noise<S: Simd>(simd: S, stream: Stream, first: usize) -> Vector<S> {
    #[inline(always)]
    fn mix<S: Simd>(x: u32x16<S>) -> u32x16<S> {
        let x = (x ^ (x >> 16)) * Stream::MIXERS[0];
        let x = (x ^ (x >> 15)) * Stream::MIXERS[1];
        x ^ (x >> 16)
    }
    let indices = u32x16::from_fn(simd, |lane| lane as u32) + stream.0[0].wrapping_add(first as u32);
    let bits = mix(mix(indices) ^ stream.0[1]);
    let pairs = (bits & 0x00ff_00ff) + ((bits >> 8) & 0x00ff_00ff);
    (((pairs + (pairs >> 16)) & 0xffff).cast_signed() - 510).to_float::<Vector<S>>() * Stream::UNIT
}

/// Fills `values` with a stream from `first` on.
pub fn fill(level: Level, stream: Stream, first: usize, values: &mut [f32]) {
    dispatch!(level, simd => for start in (0..values.len()).step_by(LANES) {
        store(noise(simd, stream, first + start), values, start);
    });
}

/// Makes `Bᵀx`, with the perturbation's scale, for each rank and matrix.
pub fn project(level: Level, meeting: Meeting, tile: &Tile<'_>, output: &mut Window<'_>) {
    let input = tile.input(0);
    let mut project = |agent: usize, rows: Range<usize>, matrix: usize, target: usize| {
        let (perturbation, declared) = (tile.perturbation(agent), tile.declaration(matrix));
        let (stream, [down, across]) =
            (perturbation.stream(tile.parameters[matrix].index()), declared.matrix());
        let (rank, scale) = perturbation.terms(declared);
        for term in 0..rank {
            let first = term * (down + across) + if meeting.meets_rows() { 0 } else { down };
            if meeting == Meeting::NamedRow {
                let named = |row: usize| scale * stream.at(first + (input.row(row)[0] as usize).min(down));
                rows.clone().for_each(|row| output.row(row)[term] = named(row));
                continue;
            }
            BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(input.width), 0.0);
                let factor = &mut buffer[..input.width];
                fill(level, stream, first, factor);
                dispatch!(level, simd => for row in rows.clone() {
                    let (x, mut sum) = (input.row(row), splat(simd, 0.0));
                    for column in (0..x.len()).step_by(LANES) {
                        sum = load(simd, x, column).mul_add(load(simd, factor, column), sum);
                    }
                    output.row(row)[target + term] = scale * sum.reduce_sum();
                });
            });
        }
    };
    for (agent, rows) in tile.rows_by_agent() {
        if meeting == Meeting::Expert {
            rows.for_each(|row| project(agent, row..row + 1, tile.expert(row), 0));
        } else {
            (0..tile.parameters.len())
                .for_each(|matrix| project(agent, rows.clone(), matrix, matrix * MAX_RANK));
        }
    }
}

/// Adds the low-rank term of the tile's matrix, which is at `place` of the projection, and the noise of its bias.
pub fn spread(level: Level, meets_rows: bool, place: usize, tile: &Tile<'_>, output: &mut Window<'_>) {
    let (projected, [down, across]) = (tile.projection(), tile.declaration(0).matrix());
    dispatch!(level, simd => for (agent, rows) in tile.rows_by_agent() {
        let perturbation = tile.perturbation(agent);
        let stream = |position: usize| perturbation.stream(tile.parameters[position].index());
        for (target, column) in (0..).step_by(LANES).zip(tile.columns.clone().step_by(LANES)) {
            for term in 0..perturbation.terms(tile.declaration(0)).0 {
                let factor = noise(simd, stream(0), term * (down + across) + column + if meets_rows { down } else { 0 });
                for row in rows.clone() {
                    let (y, by) = (output.row(row), projected.row(row)[place * MAX_RANK + term]);
                    store(factor.mul_add(by, load(simd, y, target)), y, target);
                }
            }
            if tile.parameters.len() > 1 {
                let bias = noise(simd, stream(1), column) * perturbation.terms(tile.declaration(1)).1;
                for row in rows.clone() {
                    store(load(simd, output.row(row), target) + bias, output.row(row), target);
                }
            }
        }
    });
}

/// Calls `run` with an agent's own values of the tile's parameters, of which there are one or two.
pub fn with_copies(level: Level, tile: &Tile<'_>, agent: usize, run: impl FnOnce([Matrix<'_>; 2])) {
    let (perturbation, last) = (tile.perturbation(agent), tile.parameters.len() - 1);
    let shapes = [0, last].map(|position| tile.declaration(position).matrix());
    let lengths = shapes.map(|[rows, columns]| rows.next_multiple_of(LANES) * columns);
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(buffer.len().max(lengths[0] + lengths[1]), 0.0);
        for (position, &[rows, columns]) in shapes[..=last].iter().enumerate() {
            let shared = tile.parameter(position, agent);
            let stream = perturbation.stream(tile.parameters[position].index());
            let scale = perturbation.terms(tile.declaration(position)).1;
            dispatch!(level, simd => for column in 0..columns {
                for row in (0..rows).step_by(LANES) {
                    let noisy = noise(simd, stream, column * rows + row).mul_add(scale, shared.load(simd, row, column));
                    store(noisy, buffer, position * lengths[0] + column * rows.next_multiple_of(LANES) + row);
                }
            });
        }
        let packings = shapes.map(|[rows, _]| Packing::plain(rows.next_multiple_of(LANES)));
        run([0, 1].map(|position| Matrix::new(&buffer[position * lengths[0]..], &packings[position])));
    });
}
