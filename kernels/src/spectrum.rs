//! The eigenvalues of a small symmetric matrix, to two digits.

use fearless_simd::{f64x8, prelude::*};

/// Smaller shares of the trace are reported as this.
const FLOOR: f64 = 1e-12;
/// Halvings of the range of logarithms, which leave 0.2%.
const HALVINGS: usize = 13;

/// The `count` largest, in falling order, of a matrix with `size` rows that has no negative ones. It is overwritten.
#[inline(always)]
pub fn eigenvalues<S: Simd>(simd: S, matrix: &mut [f64], size: usize, count: usize) -> Vec<f64> {
    let trace = (0..size).map(|row| matrix[row * (size + 1)]).sum::<f64>().max(f64::MIN_POSITIVE);
    matrix.iter_mut().for_each(|value| *value /= trace);
    let rows = tridiagonal(simd, matrix, size);

    // Bisection for all of them at once. The pivots of the matrix less a bound are negative as often as
    // eigenvalues lie below that bound.
    let (mut bounds, mut factor) = (vec![FLOOR.sqrt(); count], FLOOR.powf(-0.25));
    let (mut pivots, mut above) = (vec![0.0; count], vec![0.0; count]);
    for _ in 0..HALVINGS {
        pivots.fill(1.0);
        above.fill(0.0);
        for &[diagonal, square] in &rows {
            for ((pivot, above), bound) in pivots.iter_mut().zip(&mut above).zip(&bounds) {
                *pivot = diagonal - bound - square / *pivot;
                *above += if *pivot >= 0.0 { 1.0 } else { 0.0 };
            }
        }
        for (rank, (bound, above)) in bounds.iter_mut().zip(&above).enumerate() {
            *bound *= if *above > rank as f64 { factor } else { factor.recip() };
        }
        factor = factor.sqrt();
    }
    bounds.into_iter().map(|bound| bound * trace).collect()
}

/// Householder's reflections, from the last row up. Gives each diagonal element, and the square of the one that
/// joins it to the element before it in the list. No square is 0.
#[inline(always)]
fn tridiagonal<S: Simd>(simd: S, matrix: &mut [f64], size: usize) -> Vec<[f64; 2]> {
    let (mut rows, mut joining, mut image) = (Vec::with_capacity(size), 0.0, vec![0.0; size]);
    for last in (0..size).rev() {
        let (rest, row) = matrix.split_at_mut(last * size);
        rows.push([row[last], f64::max(joining, f64::MIN_POSITIVE)]);
        let (mirror, image) = (&mut row[..last], &mut image[..last]);
        joining = dot(simd, mirror, mirror);
        if joining < FLOOR.powi(3) {
            continue;
        }
        let shift = joining.sqrt().copysign(mirror[last - 1]);
        let half = joining + shift * mirror[last - 1];
        mirror[last - 1] += shift;
        for (image, row) in image.iter_mut().zip(rest.chunks_exact(size)) {
            *image = dot(simd, &row[..last], mirror) / half;
        }
        let along = dot(simd, image, mirror) / (2.0 * half);
        image.iter_mut().zip(&*mirror).for_each(|(image, mirror)| *image -= along * mirror);
        for ((row, &own_image), &own_mirror) in rest.chunks_exact_mut(size).zip(&*image).zip(&*mirror) {
            for ((value, image), mirror) in row.iter_mut().zip(&*image).zip(&*mirror) {
                *value -= own_mirror * image + own_image * mirror;
            }
        }
    }
    rows
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest), mut sums) =
        (a.as_chunks::<8>(), b.as_chunks::<8>(), f64x8::splat(simd, 0.0));
    for (a, b) in a.iter().zip(b) {
        sums = f64x8::load_array_ref(simd, a).mul_add(f64x8::load_array_ref(simd, b), sums);
    }
    sums.reduce_sum() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use crate::Cpu;

    /// The matrix of `min(i, j)` has the eigenvalues `1 / (4 sin²((2k - 1)π / (4n + 2)))`.
    #[test]
    fn they_match_a_known_spectrum() {
        for (cpu, size) in
            Cpu::instruction_sets().into_iter().flat_map(|cpu| [1, 2, 9, 70].map(|size| (cpu, size)))
        {
            let mut matrix =
                Vec::from_iter((0..size * size).map(|at| (1 + usize::min(at / size, at % size)) as f64));
            for (k, found) in cpu.eigenvalues(&mut matrix, size, size).into_iter().enumerate() {
                let angle = (2 * k + 1) as f64 * std::f64::consts::PI / (4 * size + 2) as f64;
                assert!((4.0 * found * angle.sin().powi(2) - 1.0).abs() < 0.003, "{cpu:?}: {k} of {size}");
            }
        }
        let found = Cpu::detect().eigenvalues(&mut [0.0, 0.0, 0.0, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0], 3, 2);
        assert!((found[0] - 3.0).abs() < 0.01 && found[1] < 1e-11, "{found:?}");
    }
}
