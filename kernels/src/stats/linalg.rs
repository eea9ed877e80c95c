//! Dense linear algebra, by nalgebra and ndarray.
//!
//! CMA-ES and the search for low-rank changes use these. They are here so that a debug build has them optimised, like the
//! kernels. No result depends on the number of threads.

use nalgebra::{Cholesky, DMatrix, DVectorViewMut};
use ndarray::{ArrayViewMut2, Axis, linalg::general_mat_mul, s};
use rayon::prelude::*;

/// The columns of a Cholesky factor that are found together. The rest of the work is then matrix products, which for thousands
/// of rows take a tenth of the time.
const PANEL: usize = 64;

/// The eigenvalues of a symmetric matrix with `size` rows, from the largest down.
pub fn eigenvalues(matrix: Vec<f64>, size: usize) -> Vec<f64> {
    let mut values: Vec<f64> = DMatrix::from_vec(size, size, matrix).symmetric_eigenvalues().data.into();
    values.sort_unstable_by(|a, b| b.total_cmp(a));
    values
}

/// Rows of this `length` that are orthonormal and span the given `rows`, which must be no more than that many.
pub fn orthonormalize(rows: Vec<f32>, length: usize) -> Vec<f32> {
    // nalgebra stores by columns.
    DMatrix::from_vec(length, rows.len() / length, rows).qr().q().data.into()
}

/// Makes `factor` the Cholesky factor of `matrix`. Both are lower triangles of squares with `size` rows, row by row.
/// Where rounding has left no variance, a little is put back.
pub fn cholesky(matrix: &[f64], factor: &mut [f64], size: usize) {
    let deviations = Vec::from_iter(
        matrix.iter().step_by(size + 1).map(|variance| variance.max(f64::MIN_POSITIVE).sqrt()),
    );
    // As correlations all pivots have one scale, so one substitute serves for them all.
    for (row, (correlations, values)) in factor.chunks_mut(size).zip(matrix.chunks(size)).enumerate() {
        correlations[row + 1..].fill(0.0);
        (0..=row)
            .for_each(|column| correlations[column] = values[column] / deviations[row] / deviations[column]);
    }
    let mut square = ArrayViewMut2::from_shape((size, size), factor).expect("it is a square");
    (0..size)
        .step_by(PANEL)
        .for_each(|first| factorize_panel(square.slice_mut(s![first.., ..size.min(first + PANEL)]), first));
    for (values, deviation) in factor.chunks_mut(size).zip(deviations) {
        values.iter_mut().for_each(|value| *value *= deviation);
    }
}

/// Factorises the columns of `rows` from `first` on, given the factor's in those before. The first rows are the diagonal's.
fn factorize_panel(rows: ArrayViewMut2<'_, f64>, first: usize) {
    let width = rows.ncols() - first;
    let (top, mut below) = rows.split_at(Axis(0), width);
    let (beside, mut corner) = top.split_at(Axis(1), first);
    general_mat_mul(-1.0, &beside, &beside.t(), 1.0, &mut corner);
    let square = DMatrix::from_fn(width, width, |row, column| corner[[row, column]]);
    let lower =
        Cholesky::new_with_substitute(square, f64::EPSILON).expect("the substitute is positive").unpack();
    corner.indexed_iter_mut().for_each(|(place, value)| *value = lower[place]);
    Vec::from_iter(below.axis_chunks_iter_mut(Axis(0), 4 * PANEL)).into_par_iter().for_each(|band| {
        let (known, mut own) = band.split_at(Axis(1), first);
        general_mat_mul(-1.0, &known, &beside.t(), 1.0, &mut own);
        for row in own.rows_mut() {
            lower.solve_lower_triangular_unchecked_mut(&mut DVectorViewMut::from(
                row.into_slice().expect("rows are contiguous"),
            ));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The matrix of `min(i, j)` has the eigenvalues `1 / (4 sin²((2k - 1)π / (4n + 2)))`, and a factor of ones.
    #[test]
    fn they_match_a_known_spectrum_and_factor() {
        for size in [1, 2, 9, 70, 150] {
            let matrix =
                Vec::from_iter((0..size * size).map(|at| (1 + usize::min(at / size, at % size)) as f64));
            for (k, found) in eigenvalues(matrix.clone(), size).into_iter().enumerate() {
                let angle = (2 * k + 1) as f64 * std::f64::consts::PI / (4 * size + 2) as f64;
                assert!((4.0 * found * angle.sin().powi(2) - 1.0).abs() < 1e-9, "{k} of {size}");
            }
            let mut factor = vec![7.0; size * size];
            cholesky(&matrix, &mut factor, size);
            for (at, value) in factor.into_iter().enumerate() {
                assert!((value - f64::from(at % size <= at / size)).abs() < 1e-9, "{at} of {size}");
            }
        }
    }

    #[test]
    fn a_singular_matrix_gets_a_finite_factor() {
        let mut factor = vec![0.0; 4];
        cholesky(&[4.0, 0.0, 6.0, 9.0], &mut factor, 2);
        assert!(factor[..3] == [2.0, 0.0, 3.0] && factor[3] > 0.0 && factor[3] < 1e-7, "{factor:?}");
    }

    #[test]
    fn rows_become_orthonormal_in_their_order() {
        let rows = orthonormalize(vec![3.0, 0.0, 4.0, 3.0, 2.0, 4.0], 3);
        let expected = [0.6, 0.0, 0.8, 0.0, 1.0, 0.0];
        assert!(
            rows.iter().zip(expected).all(|(found, expected)| (found.abs() - expected).abs() < 1e-6),
            "{rows:?}"
        );
    }
}
