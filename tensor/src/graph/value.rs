//! The tensors that flow through a graph.
//!
//! A `Value` holds no numbers: it names a node's result, with an offset, a shape and strides. Its shape has no
//! dimension for agents or for time. Stored numbers, such as weights, are a `Tensor` instead.

use std::fmt;

use super::MAX_WIDTH;
use crate::{Result, element_count, ensure};

const MAX_DIMENSIONS: usize = 6;

/// Some neighbouring elements of a node's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub node: usize,
    pub start: usize,
    pub width: usize,
}

/// A tensor of up to six dimensions that exists for each agent at each time step. It belongs to the
/// [`Graph`](super::Graph) that made it.
///
/// Its own methods only look at the same elements in another way, and cost nothing. An operation that
/// needs them in order copies them first.
///
/// It holds floats or integers. Integers have magnitudes below 2²⁴.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value {
    pub(super) node: usize,
    pub(super) start: usize,
    rank: usize,
    shape: [usize; MAX_DIMENSIONS],
    strides: [usize; MAX_DIMENSIONS],
    pub(super) is_integer: bool,
}

impl Value {
    /// Row-major elements of a node.
    pub(super) fn dense(node: usize, start: usize, shape: &[usize], is_integer: bool) -> Result<Self> {
        let (width, rank) = (element_count(shape).unwrap_or(usize::MAX), shape.len());
        ensure!(
            (1..=MAX_WIDTH).contains(&width),
            Invalid,
            "a width must be from 1 to {MAX_WIDTH}, not {}",
            shape.iter().map(usize::to_string).collect::<Vec<_>>().join(" × ")
        );
        ensure!(
            (1..=MAX_DIMENSIONS).contains(&rank),
            Invalid,
            "a value has from 1 to {MAX_DIMENSIONS} dimensions, unlike {shape:?}"
        );
        let mut value = Self { node, start, rank, shape: [1; _], strides: [0; _], is_integer };
        value.shape[..rank].copy_from_slice(shape);
        (0..rank).for_each(|axis| value.strides[axis] = shape[axis + 1..].iter().product());
        Ok(value)
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// How many elements it holds at one time step.
    pub fn width(self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it holds integers, such as ids or positions.
    pub fn is_integer(self) -> bool {
        self.is_integer
    }

    /// Whether its elements lie in row-major order with no gaps.
    pub fn is_contiguous(self) -> bool {
        (0..self.rank).all(|axis| {
            self.shape[axis] == 1 || self.strides[axis] == self.shape[axis + 1..].iter().product::<usize>()
        })
    }

    /// The same numbers as floats.
    pub fn to_floats(self) -> Self {
        Self { is_integer: false, ..self }
    }

    /// The `length` elements from `start` on, along the last dimension.
    pub fn slice(self, start: usize, length: usize) -> Result<Self> {
        self.narrow(self.rank - 1, start, length)
    }

    /// The `length` elements from `start` on, along `axis`.
    pub fn narrow(mut self, axis: usize, start: usize, length: usize) -> Result<Self> {
        self.require_axis(axis)?;
        ensure!(
            length > 0 && start.checked_add(length).is_some_and(|end| end <= self.shape[axis]),
            Invalid,
            "a slice of {length} from {start} does not fit dimension {axis} of {:?}",
            self.shape()
        );
        self.start += start * self.strides[axis];
        self.shape[axis] = length;
        Ok(self)
    }

    /// Without the elements before and after, given for each dimension. This undoes
    /// [`Graph::pad`](super::Graph::pad).
    pub fn unpad(self, margins: &[[usize; 2]]) -> Result<Self> {
        self.require_rank("the margins", margins.len())?;
        margins.iter().enumerate().try_fold(self, |value, (axis, &[before, after])| {
            value.narrow(axis, before, self.shape[axis].saturating_sub(before.saturating_add(after)))
        })
    }

    /// Dimension `i` of the result is dimension `axes[i]` of this value.
    pub fn permute(self, axes: &[usize]) -> Result<Self> {
        ensure!(
            axes.len() == self.rank && (0..self.rank).all(|axis| axes.contains(&axis)),
            Invalid,
            "{axes:?} is not an order of the dimensions of {:?}",
            self.shape()
        );
        let mut value = self;
        for (to, &from) in axes.iter().enumerate() {
            (value.shape[to], value.strides[to]) = (self.shape[from], self.strides[from]);
        }
        Ok(value)
    }

    /// The elements at `offset + Σ index·stride` of a contiguous value, for each index of `shape`. Windows
    /// may overlap, and a stride of 0 repeats.
    pub fn view(self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Self> {
        ensure!(self.is_contiguous(), Invalid, "a view needs a contiguous value; see `Graph::contiguous`");
        let mut value = Self::dense(self.node, self.start, shape, self.is_integer)?;
        value.require_rank("the strides", strides.len())?;
        let reach = |last: usize, (size, stride): (&usize, &usize)| {
            last.saturating_add((size - 1).saturating_mul(*stride))
        };
        let (last, width) = (shape.iter().zip(strides).fold(offset, reach), self.width());
        ensure!(last < width, Invalid, "the view reaches element {last} of a value that has {width}");
        value.start += offset;
        (0..value.rank).for_each(|axis| value.strides[axis] = strides[axis].min(MAX_WIDTH));
        Ok(value)
    }

    /// Repeated to fill `shape`, by numpy's rules.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        let mut value = Self::dense(self.node, self.start, shape, self.is_integer)?;
        let fits = self.rank <= shape.len()
            && self.shape().iter().rev().zip(shape.iter().rev()).all(|(&own, &new)| own == new || own == 1);
        ensure!(fits, Invalid, "shape {:?} does not broadcast to {shape:?}", self.shape());
        value.strides = [0; _];
        for axis in (0..self.rank).filter(|&axis| self.shape[axis] > 1) {
            value.strides[shape.len() - self.rank + axis] = self.strides[axis];
        }
        Ok(value)
    }

    pub(super) fn strides(&self) -> &[usize] {
        &self.strides[..self.rank]
    }

    /// The size of the last dimension.
    pub(super) fn last(self) -> usize {
        self.shape[self.rank - 1]
    }

    /// The number of vectors along the last dimension.
    pub(super) fn rows(self) -> usize {
        self.width() / self.last()
    }

    /// The shape with another last dimension.
    pub(super) fn ending_in(self, size: usize) -> Vec<usize> {
        [&self.shape[..self.rank - 1], &[size]].concat()
    }

    /// From its first element to its last.
    pub(crate) fn span(self) -> Span {
        let reach: usize =
            self.shape.iter().zip(self.strides).map(|(size, stride)| (size - 1) * stride).sum();
        Span { node: self.node, start: self.start, width: reach + 1 }
    }

    pub(super) fn require_axis(self, axis: usize) -> Result<()> {
        ensure!(axis < self.rank, Invalid, "shape {:?} has no dimension {axis}", self.shape());
        Ok(())
    }

    pub(super) fn require_rank(self, what: &str, count: usize) -> Result<()> {
        let shape = self.shape();
        ensure!(count == self.rank, Invalid, "{what} are for {count} dimensions, but the shape is {shape:?}");
        Ok(())
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value({} {:?})", if self.is_integer { "integers" } else { "floats" }, self.shape())
    }
}
