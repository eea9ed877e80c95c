//! Two tensors side by side, read a part at a time.
//!
//! The kernels read each side in its own dtype, so neither is expanded to `f32` as a whole. Parts have a fixed length
//! and their sums are merged in order, which makes the result independent of the threads. If one tensor has more rows,
//! only those that both have are compared.

use std::borrow::Cow;

use neurula_kernels::{Cpu, Leeway, Run, Sums};
use neurula_tensor::{DTypeInternals, Tensor, TensorInternals};
use rayon::prelude::*;

/// The elements that one thread takes.
const PART: usize = 1 << 19;

pub struct Pair<'a> {
    pub tensors: [&'a Tensor; 2],
    /// Of the rows that both have.
    pub shape: Vec<usize>,
    contents: [Cow<'a, [u8]>; 2],
}

impl<'a> Pair<'a> {
    /// There is one if they differ at most in their number of rows, and those that they share are whole blocks.
    pub fn common_shape([a, b]: [&Tensor; 2]) -> Option<Vec<usize>> {
        let (shorter, longer) = if a.shape() <= b.shape() { (a, b) } else { (b, a) };
        let fits = a.shape().get(1..) == b.shape().get(1..)
            && shorter.len().is_multiple_of(longer.dtype().block_length());
        fits.then(|| shorter.shape().to_vec())
    }

    pub fn new(tensors: [&'a Tensor; 2]) -> Self {
        let shape = Self::common_shape(tensors).expect("only such tensors are paired");
        Self { tensors, shape, contents: tensors.map(Tensor::contents) }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements that are stored together on one side or the other.
    pub fn block_length(&self) -> usize {
        self.tensors[0].dtype().block_length().max(self.tensors[1].dtype().block_length())
    }

    fn runs(&self, start: usize) -> [Run<'_>; 2] {
        [0, 1].map(|side| Run { dtype: self.tensors[side].dtype(), bytes: &self.contents[side] }.after(start))
    }

    pub fn sums(&self) -> Sums {
        let part =
            |part: usize| Cpu::detect().compare(self.runs(part * PART), PART.min(self.len() - part * PART));
        let parts: Vec<_> = (0..self.len().div_ceil(PART)).into_par_iter().map(part).collect();
        parts.into_iter().fold(Sums::default(), Sums::merge)
    }

    pub fn is_within(&self, leeway: Leeway) -> bool {
        let is_within = |part: usize| {
            Cpu::detect().is_within(self.runs(part * PART), PART.min(self.len() - part * PART), leeway)
        };
        (0..self.len().div_ceil(PART)).into_par_iter().all(is_within)
    }

    /// The NaN and infinities in the rows that only this side has.
    pub fn non_finite_beyond(&self, side: usize) -> usize {
        Cpu::detect().compare([self.runs(self.len())[side]; 2], self.tensors[side].len() - self.len()).skipped
    }

    /// The same [`sample`] of either side.
    pub fn sample(&self, side: usize) -> Vec<f32> {
        sample(self.runs(0)[side], self.len())
    }

    /// Sets `values` to `scale · (b - a)`, from `start` on. Both must be whole blocks.
    pub fn differences(&self, start: usize, scale: f32, values: &mut [f32]) {
        Cpu::detect().differences(self.runs(start), scale, values);
    }
}

/// A few evenly spaced stretches of whole blocks, from the first `length` values.
pub fn sample(run: Run<'_>, length: usize) -> Vec<f32> {
    const STRETCH: usize = 256;
    let count = (length / STRETCH).clamp(1, 8);
    let mut values = vec![0.0; length.min(count * STRETCH)];
    for (index, values) in values.chunks_mut(STRETCH).enumerate() {
        run.dtype.decode(run.after(length / STRETCH * index / count * STRETCH).bytes, values);
    }
    values
}

pub fn squared_gap(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a - b).powi(2)).sum()
}
