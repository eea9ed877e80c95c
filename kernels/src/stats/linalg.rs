//! Dense linear algebra, by nalgebra and ndarray.
//!
//! CMA-ES and the search for low-rank changes use these. They are here so that a debug build has them optimised, like the
//! kernels. No result depends on the number of threads.

use nalgebra::{Cholesky, DMatrix, DVectorViewMut};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, linalg::general_mat_mul, s};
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

/// Each of `rows`, multiplied by `factor`, which is the lower triangle of a square with `size` rows.
pub fn correlate(factor: &[f64], rows: &[f64], size: usize, multi_core: bool) -> Vec<f64> {
    let factor = ArrayView2::from_shape((size, size), factor).expect("it is a square");
    let rows = ArrayView2::from_shape((rows.len() / size, size), rows).expect("the rows are whole");
    let mut products = Array2::zeros(rows.dim());
    let multiply = |(band, mut own): (usize, ArrayViewMut2<'_, f64>)| {
        let (first, end) = (band * PANEL, band * PANEL + own.ncols());
        general_mat_mul(
            1.0,
            &rows.slice(s![.., ..end]),
            &factor.slice(s![first..end, ..end]).t(),
            0.0,
            &mut own,
        );
    };
    for_each_band(products.axis_chunks_iter_mut(Axis(1), PANEL).collect(), multi_core, multiply);
    products.into_raw_vec_and_offset().0
}

/// Multiplies the lower triangle of a square `matrix` by `kept`, and adds each of `rows` times its transpose and its share.
/// Some of the upper triangle changes too.
pub fn add_outer_products(matrix: &mut [f64], kept: f64, shares: &[f64], rows: &[f64]) {
    let size = rows.len() / shares.len();
    let mut matrix = ArrayViewMut2::from_shape((size, size), matrix).expect("it is a square");
    let rows = ArrayView2::from_shape((shares.len(), size), rows).expect("the rows are whole");
    let scaled = Array2::from_shape_fn(rows.dim(), |place| shares[place.0] * rows[place]);
    let add = |(band, mut own): (usize, ArrayViewMut2<'_, f64>)| {
        let (first, end) = (band * PANEL, band * PANEL + own.nrows());
        let (left, right) = (scaled.slice(s![.., first..end]), rows.slice(s![.., ..end]));
        general_mat_mul(1.0, &left.t(), &right, kept, &mut own.slice_mut(s![.., ..end]));
    };
    for_each_band(matrix.axis_chunks_iter_mut(Axis(0), PANEL).collect(), true, add);
}

/// A few bands take less time than waking a thread.
fn for_each_band<T: Send>(bands: Vec<T>, multi_core: bool, work: impl Fn((usize, T)) + Send + Sync) {
    if multi_core && bands.len() > 2 {
        bands.into_par_iter().enumerate().with_max_len(1).for_each(work);
    } else {
        bands.into_iter().enumerate().for_each(work);
    }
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
    fn the_products_in_bands_are_those_of_plain_loops() {
        for size in [1, 5, 64, 200] {
            let value = |at: usize| (at * 37 % 11) as f64 - 5.0;
            let lower =
                Vec::from_iter((0..size * size).map(|at| value(at) * f64::from(at % size <= at / size)));
            let (rows, shares) = (Vec::from_iter((7..7 + 3 * size).map(value)), [2.0, -1.0, 0.5]);
            for (at, found) in correlate(&lower, &rows, size, true).into_iter().enumerate() {
                let terms = (0..size).map(|k| lower[at % size * size + k] * rows[at / size * size + k]);
                assert_eq!(found, terms.sum::<f64>());
            }
            let mut matrix = lower.clone();
            add_outer_products(&mut matrix, 0.25, &shares, &rows);
            for at in (0..size * size).filter(|at| at % size <= at / size) {
                let terms =
                    rows.chunks(size).zip(shares).map(|(row, share)| share * row[at / size] * row[at % size]);
                assert_eq!(matrix[at], 0.25 * lower[at] + terms.sum::<f64>());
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
