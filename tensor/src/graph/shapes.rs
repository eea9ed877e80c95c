//! The operations that move elements and compute nothing. They take floats and integers alike.
//!
//! Padding, copying into a value and making one contiguous all become the same strided copy, a `Rearrangement`. Joins
//! and lookups have operations of their own. Slices, permutations and broadcasts need no node, and are in `value.rs`.

use std::sync::Arc;

use super::{Addition, Graph, Value, same_shape};
use crate::{Error, INTEGERS, Operation, ParameterId, Rearrangement, Result, ensure};

impl Graph {
    /// The elements of a parameter, as a value.
    pub fn constant(&mut self, parameter: ParameterId) -> Result<Value> {
        let shape = self.parameter(parameter)?.shape.clone();
        self.push(Addition::new(Operation::Constant, &[]).with(&[parameter]), &shape)
    }

    /// `x` with its elements in row-major order. This copies only if they are not so already.
    pub fn contiguous(&mut self, x: Value) -> Result<Value> {
        self.require_known(x)?;
        if x.is_contiguous() { Ok(x) } else { self.place(x, x.shape(), &vec![0; x.shape().len()], None) }
    }

    /// The elements of `x`, in row-major order, in another shape.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let fits = Value::dense(0, 0, shape, false)?.width() == x.width();
        ensure!(fits, Invalid, "shape {:?} cannot become {shape:?}", x.shape());
        let x = self.contiguous(x)?;
        Value::dense(x.node, x.start, shape, x.is_integer)
    }

    /// The values side by side, along their last dimension.
    pub fn concat(&mut self, values: &[Value]) -> Result<Value> {
        self.concat_along(values.first().map_or(0, |first| first.shape().len() - 1), values)
    }

    /// The values one after another along `axis`. Their other dimensions must agree.
    pub fn concat_along(&mut self, axis: usize, values: &[Value]) -> Result<Value> {
        let first = first_of(values)?;
        first.require_axis(axis)?;
        let (mut shape, mut total) = (first.shape().to_vec(), 0);
        for &value in values {
            same_kind(first, value)?;
            shape[axis] = value.shape().get(axis).copied().unwrap_or(1);
            if shape != value.shape() {
                return Err(Error::shape("a value to join", &shape, value.shape()));
            }
            total += shape[axis];
        }
        shape[axis] = total;
        let addition = Addition::new(Operation::Concat, values).in_parts(shape[..axis].iter().product());
        self.push(addition.of_integers(first.is_integer), &shape)
    }

    /// Values of one shape, along a new dimension at `axis`.
    pub fn stack(&mut self, axis: usize, values: &[Value]) -> Result<Value> {
        let first = first_of(values)?;
        let mut shape = first.shape().to_vec();
        ensure!(axis <= shape.len(), Invalid, "shape {shape:?} has no room for a new dimension {axis}");
        shape.insert(axis, 1);
        values.iter().try_for_each(|&value| same_shape("a value to stack", first, value))?;
        let raised = values.iter().map(|&value| self.reshape(value, &shape)).collect::<Result<Vec<_>>>()?;
        self.concat_along(axis, &raised)
    }

    /// `x` with zeros before and after, given for each dimension.
    pub fn pad(&mut self, x: Value, margins: &[[usize; 2]]) -> Result<Value> {
        x.require_rank("the margins", margins.len())?;
        let padded = |(&size, &[before, after]): (&usize, &[usize; 2])| {
            (size.saturating_add(before).saturating_add(after), before)
        };
        let (shape, corner): (Vec<_>, Vec<_>) = x.shape().iter().zip(margins).map(padded).unzip();
        self.place(x, &shape, &corner, None)
    }

    /// `target` with `source` copied over it, from the index `corner` on. `target` itself stays as it is.
    pub fn copy(&mut self, source: Value, target: Value, corner: &[usize]) -> Result<Value> {
        same_kind(target, source)?;
        target.require_rank("the corner's indices", corner.len())?;
        let (small, large) = (source.shape(), target.shape());
        ensure!(
            small.len() == large.len()
                && (0..small.len()).all(|axis| corner[axis].saturating_add(small[axis]) <= large[axis]),
            Invalid,
            "shape {small:?} at {corner:?} does not fit in {large:?}"
        );
        self.place(source, large, corner, Some(target))
    }

    /// The rows of `table`, of shape `[rows, width]`, that the integers `ids` name: `[..ids, width]`, or just
    /// `[width]` for one id. An id that is out of range is an error if it is an input, and otherwise gives NaN.
    pub fn gather(&mut self, ids: Value, table: ParameterId) -> Result<Value> {
        let [rows, width] = self.dimensions(table)?;
        let shape = self.rows_named(ids, rows, &[width])?;
        self.push(Addition::new(Operation::Gather, &[ids]).with(&[table]).in_parts(ids.width()), &shape)
            .inspect(|_| self.bound(ids, rows))
    }

    /// As [`Graph::gather`], along the first dimension of a value.
    pub fn select(&mut self, ids: Value, table: Value) -> Result<Value> {
        let shape = self.rows_named(ids, table.shape()[0], &table.shape()[1..])?;
        self.push(Addition::new(Operation::Select, &[table, ids]).of_integers(table.is_integer), &shape)
            .inspect(|_| self.bound(ids, table.shape()[0]))
    }

    /// The shape of the rows that `ids` name.
    fn rows_named(&self, ids: Value, rows: usize, row: &[usize]) -> Result<Vec<usize>> {
        ensure!(ids.is_integer, Invalid, "a lookup needs token ids, but its input is numbers");
        ensure!(rows <= INTEGERS, Unsupported, "a table of {rows} rows has over {INTEGERS}");
        Ok(if ids.shape() == [1] && !row.is_empty() { row.to_vec() } else { [ids.shape(), row].concat() })
    }

    /// Notes that `ids` must be below `rows`.
    pub(super) fn bound(&mut self, ids: Value, rows: usize) {
        if ids.node == 0 && ids.is_contiguous() {
            self.bounds.push((ids.start..ids.start + ids.width(), rows));
        }
    }

    fn place(&mut self, x: Value, shape: &[usize], corner: &[usize], around: Option<Value>) -> Result<Value> {
        let rearrangement = Rearrangement {
            shape: shape.to_vec(),
            corner: corner.to_vec(),
            extent: x.shape().to_vec(),
            strides: x.strides().to_vec(),
        };
        let reached = Value::dense(x.node, x.start, &[x.span().width], x.is_integer)?;
        let inputs: Vec<_> = std::iter::once(reached).chain(around).collect();
        let addition = Addition::new(Operation::Rearrange(Arc::new(rearrangement)), &inputs);
        self.push(addition.of_integers(x.is_integer), shape)
    }
}

fn first_of(values: &[Value]) -> Result<Value> {
    values.first().copied().ok_or_else(|| Error::Invalid("there are no values to join".into()))
}

pub(super) fn same_kind(a: Value, b: Value) -> Result<()> {
    ensure!(a.is_integer == b.is_integer, Invalid, "floats and integers do not mix; see `Value::to_floats`");
    Ok(())
}
