//! How a tensor's changes are spread, by size and by place.
//!
//! A picture is a histogram of the differences and a coarse map of their root mean square. It takes a second pass,
//! because the histogram's range comes from the sums of the first. These are only the numbers, which the comparison's
//! web page draws.

use ndarray::Array2;
use neurula_kernels::Sums;

use super::pair::Pair;

const BINS: usize = 41;
/// The cells along each side of the map, at most.
const CELLS: usize = 32;
/// The histogram reaches this many times the root mean square of the changes, or else the largest.
const REACH: f64 = 4.0;

/// The differences `b - a` of one tensor, in `f32`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Picture {
    /// The counts of the finite differences that are not zero, in equal bins from `-reach` to `reach`. The outer
    /// bins also count those beyond.
    pub histogram: Vec<usize>,
    /// Where the bins end.
    pub reach: f32,
    /// Their root mean square in up to 32 by 32 cells, or NaN where one is not finite. The last dimension runs across.
    pub map: Array2<f32>,
}

impl Picture {
    pub(super) fn of(pair: &Pair<'_>, sums: &Sums) -> Self {
        const PART: usize = 1 << 14;
        let columns = pair.shape.last().copied().unwrap_or(1);
        let (rows, typical) = (sums.count / columns, (sums.gaps / sums.changed as f64).sqrt());
        let reach = (sums.largest_gap.min(REACH * typical) as f32).clamp(f32::MIN_POSITIVE, f32::MAX);
        let [down, across] = [rows, columns].map(|size| size.min(CELLS));
        let (mut histogram, mut cells) = (vec![0; BINS], Array2::from_elem((down, across), (0.0, 0)));
        let mut values = vec![0.0; PART.min(sums.count)];
        for start in (0..sums.count).step_by(PART) {
            let (mut rest, mut index) = (&mut values[..PART.min(sums.count - start)], start);
            pair.differences(start, 1.0, rest);
            for &value in rest.iter().filter(|value| value.is_normal()) {
                histogram[(((value / reach + 1.0) * (BINS as f32 / 2.0)) as usize).min(BINS - 1)] += 1;
            }
            while !rest.is_empty() {
                let (row, column) = (index / columns, index % columns);
                let cell = column * across / columns;
                let length = (((cell + 1) * columns).div_ceil(across) - column).min(rest.len());
                let run = rest.split_off_mut(..length).expect("it is that long");
                let (squares, count) = &mut cells[[row * down / rows, cell]];
                *squares += run.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
                (*count, index) = (*count + length, index + length);
            }
        }
        let mean = |(squares, count): (f64, usize)| {
            if squares.is_finite() { (squares / count as f64).sqrt() as f32 } else { f32::NAN }
        };
        Self { histogram, reach, map: cells.mapv(mean) }
    }
}
