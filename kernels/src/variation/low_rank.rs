//! The weighted sum of a generation's low-rank perturbations.
//!
//! The factors of each draw are made again from its seed. Those of a group of draws are stacked, so that their sum is
//! one matrix product and no single perturbation is ever expanded. Threads take bands of a matrix's rows, and other
//! tensors are summed element by element.

use fearless_simd::Level;
use ndarray::{Array2, ArrayViewMut2, linalg::general_mat_mul};
use neurula_tensor::{GeneLayout, Noise, Perturbation, PerturbationInternals, Segment};
use rayon::prelude::*;

use crate::matmul::perturbed::fill;

/// The draws whose factors are in memory at a time.
const GROUP: usize = 256;
/// The rows of a matrix that one task takes. Each makes the factors along the columns anew.
const BAND: usize = 512;

/// As a vector. TokenSampling `d` is the perturbation from `noise.fork(d)` with a scale of 1, and has the first of its weights.
pub fn sum(
    level: Level,
    layout: &GeneLayout,
    (noise, rank): (Noise, usize),
    weights: &[[f32; 2]],
) -> Vec<f32> {
    let term =
        |(draw, &[weight, _]): (usize, &[f32; 2])| (Perturbation::new(noise.fork(draw as u64), 1.0), weight);
    let terms: Vec<_> = weights.par_iter().enumerate().with_min_len(4096).map(term).collect();
    let mut sum = vec![0.0; layout.dimensions()];
    let (mut rest, mut tasks) = (&mut sum[..], Vec::new());
    for segment in layout.segments() {
        let values = rest.split_off_mut(..segment.range.len()).expect("the segments make up the vector");
        let band =
            if segment.parameter.is_matrix { BAND * segment.parameter.matrix()[1] } else { values.len() };
        tasks
            .extend((0..).step_by(BAND).zip(values.chunks_mut(band)).map(|(row, band)| (segment, row, band)));
    }
    tasks.into_par_iter().with_max_len(1).for_each(|(segment, first_row, band)| {
        if segment.parameter.is_matrix {
            sum_matrices(level, segment, (&terms, rank), first_row, band);
        } else {
            sum_elements(level, segment, &terms, band);
        }
    });
    sum
}

/// The sum of the terms' A·Bᵀ in a band of rows, as one product of all the A and all the B.
fn sum_matrices(
    level: Level,
    segment: &Segment,
    (terms, rank): (&[(Perturbation, f32)], usize),
    first_row: usize,
    band: &mut [f32],
) {
    let [rows, columns] = segment.parameter.matrix();
    let height = band.len() / columns;
    let mut band = ArrayViewMut2::from_shape((height, columns), band).expect("it has whole rows");
    for group in terms.chunks(GROUP) {
        let [mut a, mut b] = [height, columns].map(|width| Array2::zeros((group.len() * rank, width)));
        for (index, (mut a, mut b)) in a.rows_mut().into_iter().zip(b.rows_mut()).enumerate() {
            let (perturbation, weight) = group[index / rank];
            let (stream, first) = (perturbation.stream(segment.index), index % rank * (rows + columns));
            fill(level, stream, first + first_row, a.as_slice_mut().expect("a row is contiguous"));
            fill(level, stream, first + rows, b.as_slice_mut().expect("a row is contiguous"));
            a *= weight;
        }
        general_mat_mul((rank as f32).sqrt().recip(), &a.t(), &b, 1.0, &mut band);
    }
}

fn sum_elements(level: Level, segment: &Segment, terms: &[(Perturbation, f32)], sum: &mut [f32]) {
    let [rows, columns] = segment.parameter.matrix();
    let (mut noise, mut transposed) = (vec![0.0; sum.len()], vec![0.0; sum.len()]);
    for (perturbation, weight) in terms {
        fill(level, perturbation.stream(segment.index), 0, &mut noise);
        transposed.iter_mut().zip(&noise).for_each(|(sum, noise)| *sum += weight * noise);
    }
    for (element, value) in sum.iter_mut().enumerate() {
        *value = transposed[element % columns * rows + element / columns];
    }
}
