//! All-pairs distances as a matrix product, and the species that they suggest.
//!
//! `|x - y|² = |x|² + |y|² - 2·x·y` cancels for members that are much closer to each other than to the origin. So the
//! origin is put at the members' mean, each crowd that is still too close is measured again around its own mean, and
//! the pairs that remain are summed directly.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use neurula_kernels::{Cpu, Run};
use neurula_tensor::{DType, Result, platform::memory};
use rayon::prelude::*;

/// The rounding error of a product is up to 3e-6 of `|x|² + |y|²`. A squared distance below this share is in doubt.
const DOUBTFUL: f32 = 0.01;
/// Below this, the squares of a product underflow.
const TINY: f32 = 1e-25;
/// Stands for a distance that is in doubt.
const UNKNOWN: f32 = -1.0;
/// The columns in one product, which bounds its error.
const COLUMNS: usize = 4096;
/// The rows that one thread takes.
const ROWS: usize = 256;
/// The fewest members for which a product pays, and the most crowds within each other.
const CROWD: usize = 24;
const DEPTH: usize = 4;

/// The distances between the members of a [`Population`](super::Population), each right to 0.1%.
#[derive(Clone, Debug)]
pub struct Distances(Array2<f32>);

impl Distances {
    pub(super) fn of(members: ArrayView2<'_, f32>) -> Result<Self> {
        if members.nrows() == 0 {
            return Ok(Self(Array2::zeros((0, 0))));
        }
        let mut parts = members.axis_chunks_iter(Axis(1), COLUMNS).map(|part| upper(part, DEPTH));
        let mut matrix = parts.next().unwrap_or_else(|| zeros([members.nrows(); 2], "the distances"))?;
        if members.ncols() > COLUMNS {
            let mut squares = zeros::<f64>([members.nrows(); 2], "the distances")?;
            for part in std::iter::once(Ok(matrix)).chain(parts) {
                squares.zip_mut_with(&part?, |sum, &distance| *sum += f64::from(distance).powi(2));
            }
            matrix = zeros([members.nrows(); 2], "the distances")?;
            matrix.zip_mut_with(&squares, |distance, square| *distance = square.sqrt() as f32);
        }
        mirror(&mut matrix);
        Ok(Self(matrix))
    }

    /// Adds a further distance between each two members.
    pub(super) fn add(&mut self, further: impl Fn(usize, usize) -> f32 + Sync) {
        let count = self.0.nrows();
        let rows = self.0.as_slice_mut().expect("a new array is contiguous").par_chunks_mut(count.max(1));
        rows.enumerate().for_each(|(a, row)| (a + 1..count).for_each(|b| row[b] += further(a, b)));
        mirror(&mut self.0);
    }

    /// It is symmetric, with zeros on its diagonal.
    pub fn matrix(&self) -> ArrayView2<'_, f32> {
        self.0.view()
    }

    /// Each member's species. Two are of one species if a chain of members joins them, with no step longer than
    /// `threshold`. Species are numbered from 0, the largest first.
    pub fn species(&self, threshold: f32) -> Vec<usize> {
        let (mut labels, mut sizes) = (vec![0; self.0.nrows()], vec![1usize]);
        for (member, neighbour, length) in self.spanning_tree() {
            labels[member] = if length <= threshold { labels[neighbour] } else { sizes.len() };
            sizes.resize(sizes.len().max(labels[member] + 1), 0);
            sizes[labels[member]] += 1;
        }
        let mut firsts = vec![0; sizes.len()];
        labels.iter().enumerate().rev().for_each(|(member, &label)| firsts[label] = member);
        let (mut order, mut numbers) = (Vec::from_iter(0..sizes.len()), vec![0; sizes.len()]);
        order.sort_unstable_by_key(|&label| (std::cmp::Reverse(sizes[label]), firsts[label]));
        order.into_iter().enumerate().for_each(|(number, label)| numbers[label] = number);
        labels.into_iter().map(|label| numbers[label]).collect()
    }

    /// A threshold for [`Distances::species`]: the middle of the widest range over which the species stay the same,
    /// among those that leave at most 1 + n / 2 of them. If none spans a factor of 2, it makes all members one species. Only where there is no
    /// other range are exact clones species of their own.
    pub fn threshold(&self) -> f32 {
        let mut lengths = Vec::from_iter(self.spanning_tree().into_iter().map(|(_, _, length)| length));
        lengths.sort_unstable_by(|a, b| b.total_cmp(a));
        let ranges = lengths.windows(2).take(self.0.nrows() / 2).filter(|pair| pair[0] > 2.0 * pair[1]);
        let span = |pair: &[f32]| if pair[1] > 0.0 { pair[0] / pair[1] } else { 0.0 };
        let widest = ranges.max_by(|a, b| span(a).total_cmp(&span(b)));
        widest.map_or(lengths.first().copied().unwrap_or(0.0), |pair| pair[0].sqrt() * pair[1].sqrt())
    }

    /// Prim's algorithm from member 0: each other member, the earlier one that it is joined to, and their distance.
    fn spanning_tree(&self) -> Vec<(usize, usize, f32)> {
        let mut waiting = Vec::from_iter((1..self.0.nrows()).map(|member| (member, 0, self.0[[0, member]])));
        let next = || {
            let nearest = (0..waiting.len()).min_by(|&a, &b| waiting[a].2.total_cmp(&waiting[b].2))?;
            let edge = waiting.remove(nearest);
            let row = self.0.row(edge.0);
            waiting
                .iter_mut()
                .filter(|(member, _, length)| row[*member] < *length)
                .for_each(|other| *other = (other.0, edge.0, row[other.0]));
            Some(edge)
        };
        std::iter::from_fn(next).collect()
    }
}

pub fn zeros<T: bytemuck::Zeroable>([rows, columns]: [usize; 2], what: &str) -> Result<Array2<T>> {
    let (count, what) = (rows.saturating_mul(columns), format_args!("{what}, {rows} by {columns},"));
    let bytes = count.saturating_mul(size_of::<T>());
    memory::require(bytes, what)?;
    let values = bytemuck::try_zeroed_vec(count).map_err(|()| memory::refused(bytes, what))?;
    Ok(Array2::from_shape_vec((rows, columns), values).expect("they fill the shape"))
}

pub fn mean(members: ArrayView2<'_, f32>) -> Array1<f64> {
    let mut sums = Array1::zeros(members.ncols());
    members
        .rows()
        .into_iter()
        .for_each(|row| sums.zip_mut_with(&row, |sum, &value| *sum += f64::from(value)));
    sums / members.nrows() as f64
}

/// The distances above the diagonal. Below it is nothing of use.
fn upper(members: ArrayView2<'_, f32>, depth: usize) -> Result<Array2<f32>> {
    let count = members.nrows();
    let mut matrix = zeros([count; 2], "the distances")?;
    if count < CROWD {
        matrix.fill(UNKNOWN);
    } else {
        estimate(members, &mut matrix)?;
    }
    let mut is_taken = vec![depth == 0; count];
    for leader in 0..count {
        if is_taken[leader] {
            continue;
        }
        let near = (leader + 1..count)
            .zip(matrix.slice(s![leader, leader + 1..]))
            .filter(|&(other, &distance)| distance == UNKNOWN && !is_taken[other]);
        let crowd = Vec::from_iter(std::iter::once(leader).chain(near.map(|(other, _)| other)));
        if crowd.len() >= CROWD {
            memory::require(4 * crowd.len() * members.ncols(), "a copy of the members that are alike")?;
            let inner = upper(members.select(Axis(0), &crowd).view(), depth - 1)?;
            for (index, (&member, row)) in crowd.iter().zip(inner.rows()).enumerate() {
                is_taken[member] = true;
                crowd
                    .iter()
                    .zip(row)
                    .skip(index + 1)
                    .for_each(|(&other, &distance)| matrix[[member, other]] = distance);
            }
        }
    }
    let run = |member: usize| {
        let values = members.index_axis_move(Axis(0), member).to_slice().expect("rows are contiguous");
        Run { dtype: DType::F32, bytes: bytemuck::cast_slice(values) }
    };
    let rows = matrix.as_slice_mut().expect("a new array is contiguous").par_chunks_mut(count);
    rows.enumerate().for_each(|(member, row)| {
        for (other, distance) in
            row.iter_mut().enumerate().skip(member + 1).filter(|(_, distance)| **distance == UNKNOWN)
        {
            *distance = Cpu::detect().compare([run(member), run(other)], members.ncols()).gaps.sqrt() as f32;
        }
    });
    Ok(matrix)
}

/// Fills the part above the diagonal by products, with [`UNKNOWN`] where those cannot tell.
fn estimate(members: ArrayView2<'_, f32>, matrix: &mut Array2<f32>) -> Result<()> {
    let ((count, width), origin) = (members.dim(), mean(members).mapv(|mean| mean as f32));
    let mut centered = zeros::<f32>([count, width], "a copy of the members")?;
    let center = |(member, row): (usize, &mut [f32])| {
        let values = members.row(member);
        row.iter_mut()
            .zip(values.as_slice().expect("rows are contiguous"))
            .zip(&origin)
            .for_each(|((own, value), origin)| *own = value - origin);
        row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()
    };
    let squares: Vec<_> = centered
        .as_slice_mut()
        .expect("a new array is contiguous")
        .par_chunks_mut(width)
        .enumerate()
        .map(center)
        .collect();
    if squares.iter().all(|&square| square == 0.0) {
        return Ok(());
    }
    let squares = Vec::from_iter(squares.into_iter().map(|square| square as f32));
    // The first bands are the widest, and threads take them in order.
    matrix.axis_chunks_iter_mut(Axis(0), ROWS).enumerate().par_bridge().for_each(|(band, mut rows)| {
        let (first, mut rows) = (band * ROWS, rows.slice_mut(s![.., band * ROWS..]));
        let own = centered.slice(s![first..first + rows.nrows(), ..]);
        ndarray::linalg::general_mat_mul(-2.0, &own, &centered.slice(s![first.., ..]).t(), 0.0, &mut rows);
        for (mut row, own) in rows.rows_mut().into_iter().zip(&squares[first..]) {
            for (value, other) in
                row.as_slice_mut().expect("rows are contiguous").iter_mut().zip(&squares[first..])
            {
                let square = own + other + *value;
                *value = if square > DOUBTFUL * (own + other) + TINY && square < f32::MAX {
                    square.sqrt()
                } else {
                    UNKNOWN
                };
            }
        }
    });
    Ok(())
}

/// Copies the part above the diagonal to the part below, a square at a time.
fn mirror(matrix: &mut Array2<f32>) {
    const SIDE: usize = 64;
    let count = matrix.nrows();
    let values = matrix.as_slice_mut().expect("a new array is contiguous");
    for (top, left) in
        (0..count).step_by(SIDE).flat_map(|top| (0..=top).step_by(SIDE).map(move |left| (top, left)))
    {
        let mut square = [[0.0; SIDE]; SIDE];
        let height = SIDE.min(count - top);
        for (column, line) in (left..count).zip(&mut square) {
            line[..height].copy_from_slice(&values[column * count + top..][..height]);
        }
        for row in top..top + height {
            let below = values[row * count..][left..row.min(left + SIDE)].iter_mut();
            below.zip(&square).for_each(|(value, line)| *value = line[row - top]);
            values[row * (count + 1)] = 0.0;
        }
    }
}
