//! Whether the change of a matrix has low rank.
//!
//! It has if one singular value is [`GAP`] times the next, and those up to it hold most of the change. Rounding
//! leaves a flat floor beneath them, so a share of the energy alone would not tell.
//!
//! The spectrum of a small sample rules out most matrices cheaply. The rest are read in full, by subspace iteration.

use ndarray::{Array2, ArrayView2, Axis};
use neurula_kernels::{Sums, eigenvalues, orthonormalize};
use neurula_tensor::Noise;
use rayon::prelude::*;

use super::pair::Pair;

const GAP: f64 = 3.0;
/// A sample's gap is narrower.
const SAMPLE_GAP: f64 = 1.5;
/// The least share of the squared change that the leading singular values hold.
const ENERGY: f64 = 0.5;
/// A change of few elements has low rank too, but says nothing of LoRA.
const MIN_CHANGED: f64 = 0.1;
/// The fewest rows and columns among which a gap is unlikely to be chance.
const MIN_SIDE: usize = 16;
/// The rows of a sample. It shows ranks of up to three quarters of them.
const MIN_SAMPLED: usize = 88;
const MAX_SAMPLED: usize = 384;
/// Products in f32 cannot tell smaller shares of the largest squared singular value apart.
const RESOLUTION: f64 = 1e-6;
/// The directions that are followed beyond the rank, and the passes that improve them.
const SPARE: usize = 8;
const PASSES: usize = 2;

/// The rank and the gap.
pub fn find(pair: &Pair<'_>, sums: &Sums) -> Option<(usize, f64)> {
    let rows = *pair.shape.first()?;
    let change = Change {
        pair,
        rows,
        columns: sums.count / rows,
        scale: (sums.count as f64 / sums.gaps).sqrt() as f32,
    };
    let side = rows.min(change.columns);
    if side < MIN_SIDE || (sums.changed as f64) < MIN_CHANGED * sums.count as f64 || !change.scale.is_normal()
    {
        return None;
    }
    let sample = change.sample();
    let (gram, most) = (sample.dot(&sample.t()), (side / 2).min(sample.nrows() * 3 / 4));
    let (guess, _) = last_gap(&gram, most, gram.diag().sum().into(), SAMPLE_GAP)?;

    let (count, noise) = (side.min(guess + guess / 4 + SPARE), Noise::new(0));
    let mut basis = Array2::from_shape_fn((count, change.columns), |(row, column)| {
        noise.fork(row as u64).uniform(column as u64) - 0.5
    });
    for _ in 0..PASSES {
        basis = orthonormal(change.sum(|part| basis.dot(&part.t()).dot(&part)));
    }
    let gram = change.sum(|part| {
        let projected = basis.dot(&part.t());
        projected.dot(&projected.t())
    });
    last_gap(&gram, most.min(count - SPARE / 2), sums.count as f64, GAP)
}

/// The highest rank up to `most` at which the roots of the eigenvalues fall by `gap`, and their fall.
fn last_gap(gram: &Array2<f32>, most: usize, total: f64, gap: f64) -> Option<(usize, f64)> {
    if !gram.iter().all(|value| value.is_finite()) {
        return None;
    }
    let matrix = Vec::from_iter(gram.iter().map(|&value| f64::from(value)));
    let squares = eigenvalues(matrix, gram.nrows());
    let fall = |rank: usize| (squares[rank - 1] / squares[rank].max(RESOLUTION * squares[0])).sqrt();
    let rank = (1..=most).rfind(|&rank| fall(rank) >= gap)?;
    (squares[..rank].iter().sum::<f64>() >= ENERGY * total).then(|| (rank, fall(rank)))
}

fn orthonormal(basis: Array2<f32>) -> Array2<f32> {
    let rows = orthonormalize(basis.iter().copied().collect(), basis.ncols());
    Array2::from_shape_vec(basis.dim(), rows).expect("there are no more rows than columns")
}

/// `b - a` as a matrix of the first dimension by the others, scaled to a mean square of 1.
struct Change<'a> {
    pair: &'a Pair<'a>,
    rows: usize,
    columns: usize,
    scale: f32,
}

impl Change<'_> {
    /// Evenly spaced rows and runs of columns, since one part of a fused matrix may have changed alone. Its spectrum costs
    /// less than reading the matrix.
    fn sample(&self) -> Array2<f32> {
        const RUNS: usize = 4;
        let wanted = ((1.1 * (self.pair.len() as f64).cbrt()) as usize).clamp(MIN_SAMPLED, MAX_SAMPLED);
        let (height, block) = (wanted.min(self.rows).min(self.columns), self.pair.block_length());
        let length = (3 * height).div_ceil(RUNS).next_multiple_of(block).min(self.columns);
        let runs = (self.columns / length).min(RUNS);
        let mut sample = Array2::zeros((height, runs * length));
        let values = sample.as_slice_mut().expect("a new array is contiguous");
        for (index, values) in values.chunks_mut(length).enumerate() {
            let (row, column) =
                (index / runs * self.rows / height, index % runs * self.columns / runs / block * block);
            self.pair.differences(row * self.columns + column, self.scale, values);
        }
        sample
    }

    /// The sum of `term` over runs of rows, in an order that the threads do not change.
    fn sum(&self, term: impl Fn(ArrayView2<'_, f32>) -> Array2<f32> + Sync) -> Array2<f32> {
        const SHARES: usize = 8;
        let height = ((1 << 18) / self.columns).clamp(1, self.rows);
        let share = |share: usize| {
            let mut part = Array2::zeros((height, self.columns));
            let terms = (share * height..self.rows).step_by(SHARES * height).map(|first| {
                let mut part = part.slice_axis_mut(Axis(0), (..height.min(self.rows - first)).into());
                let values = part.as_slice_mut().expect("whole rows are contiguous");
                self.pair.differences(first * self.columns, self.scale, values);
                term(part.view())
            });
            terms.reduce(|sum, term| sum + term)
        };
        let shares: Vec<_> =
            (0..SHARES.min(self.rows.div_ceil(height))).into_par_iter().filter_map(share).collect();
        shares.into_iter().reduce(|sum, share| sum + share).expect("there is a row")
    }
}
