//! Transposing a matrix of `f32`, as a genome's are on their way into a slot and out of it.
//!
//! Squares of four by four go through registers, which is about four times as fast as moving single numbers, and twice
//! as fast as what the compiler makes of `DType::transpose`.

use fearless_simd::{f32x4, prelude::*};

/// Writes the transpose of `source`, which has this shape.
#[inline(always)]
pub fn transpose<S: Simd>(simd: S, source: &[f32], target: &mut [f32], [rows, columns]: [usize; 2]) {
    /// Rows taken together, so that a cache line of the target is written in one go.
    const BAND: usize = 16;
    if rows == 1 || columns == 1 {
        return target[..rows * columns].copy_from_slice(&source[..rows * columns]);
    }
    let [whole_rows, whole_columns] = [rows, columns].map(|length| length - length % 4);
    for first in (0..whole_rows).step_by(BAND) {
        for column in (0..whole_columns).step_by(4) {
            for row in (first..whole_rows.min(first + BAND)).step_by(4) {
                let start = row * columns + column;
                let a = f32x4::from_slice(simd, &source[start..][..4]);
                let b = f32x4::from_slice(simd, &source[start + columns..][..4]);
                let c = f32x4::from_slice(simd, &source[start + 2 * columns..][..4]);
                let d = f32x4::from_slice(simd, &source[start + 3 * columns..][..4]);
                let ([ac_low, ac_high], [bd_low, bd_high]) =
                    ([a.zip_low(c), a.zip_high(c)], [b.zip_low(d), b.zip_high(d)]);
                let lines = [
                    ac_low.zip_low(bd_low),
                    ac_low.zip_high(bd_low),
                    ac_high.zip_low(bd_high),
                    ac_high.zip_high(bd_high),
                ];
                for (line, values) in lines.into_iter().enumerate() {
                    values.store_slice(&mut target[(column + line) * rows + row..][..4]);
                }
            }
        }
    }
    for row in (if whole_columns == columns { whole_rows } else { 0 })..rows {
        for column in (if row < whole_rows { whole_columns } else { 0 })..columns {
            target[column * rows + row] = source[row * columns + column];
        }
    }
}
