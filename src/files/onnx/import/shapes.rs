//! Nodes that only move numbers, or read a shape. They work on constants and on signals alike.

use ndarray::{Axis, Slice, arr1};
use neurula_tensor::{Result, element_count, ensure};

use super::{
    Import,
    constants::constant,
    values::{Array, Signal, Value, axis, broadcast, unsupported},
};
use crate::files::{onnx::messages::Node, tensor_file::extent};

/// Whether its result has the shape to which its inputs broadcast.
pub fn keeps_shape(node: &Node) -> bool {
    [
        "Add", "Sub", "Mul", "Div", "Pow", "Exp", "Log", "Neg", "Abs", "Clip", "Tanh", "Softplus", "Cast",
        "Identity",
    ]
    .contains(&&*node.op_type)
}

impl Import<'_, '_> {
    /// There is none unless the node is of that kind.
    pub(super) fn reshape(&mut self, node: &Node) -> Result<Option<Value>> {
        let operator = &*node.op_type;
        let moves = ["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Gather"]
            .contains(&operator);
        if !moves && !["Shape", "Identity", "Dropout"].contains(&operator) {
            return Ok(None);
        }
        let value = self.value(node, 0)?;
        if operator == "Dropout" && Self::has_input(node, 2) {
            ensure!(
                self.constant(node, 2)?.iter().all(|&trains| trains == 0.0),
                Unsupported,
                "it is training; export it after `eval()`"
            );
        }
        let Some(shape) = value.shape().map(<[_]>::to_vec) else {
            return Ok((operator != "Shape").then_some(value));
        };
        let rank = shape.len();
        Ok(Some(match operator {
            "Shape" => {
                let [start, end] =
                    [node.integer("start", 0), node.integer("end", i64::MAX)].map(|own| clamped(own, rank));
                constant(arr1(&shape[start..end.max(start)]).mapv(|length| length as f64).into_dyn(), true)
            }
            "Identity" | "Dropout" => value,
            "Transpose" => {
                let given = node
                    .attribute("perm")
                    .map(|order| order.ints.iter().map(|&own| axis(own, rank)).collect::<Result<Vec<_>>>());
                let order = given.unwrap_or_else(|| Ok((0..rank).rev().collect()))?;
                ensure!(
                    order.len() == rank && (0..rank).all(|own| order.contains(&own)),
                    Format,
                    "its `perm` is no order of its axes"
                );
                match value {
                    Value::Signal(signal) => Value::Signal(signal.transposed(&order)?),
                    _ => self.mapped(node, |array| array.clone().permuted_axes(order))?,
                }
            }
            "Expand" => {
                let target = broadcast(&shape, &self.lengths(node, 1)?)?;
                if matches!(value, Value::Signal(_)) {
                    return self.with_shape(node, target).map(Some);
                }
                self.spend(&target)?;
                self.mapped(node, |array| array.broadcast(target).expect("the shapes fit").to_owned())?
            }
            "Slice" => self.slice(node, value, &shape)?,
            "Gather" => self.gather(node, value, &shape)?,
            _ => {
                let target = self.new_shape(node, shape)?;
                self.with_shape(node, target)?
            }
        }))
    }

    /// An input that is a shape.
    pub(super) fn lengths(&mut self, node: &Node, number: usize) -> Result<Vec<usize>> {
        let lengths = self.integers(node, number, "shape")?.unwrap_or_default();
        lengths
            .into_iter()
            .map(|length| length.try_into().map_err(|_| unsupported("its shape has a negative length")))
            .collect()
    }

    /// A function of its first input, which is a constant.
    fn mapped(&mut self, node: &Node, function: impl FnOnce(&Array) -> Array) -> Result<Value> {
        let (array, is_integer) = self.typed_constant(node, 0)?;
        Ok(constant(function(&array), is_integer))
    }

    fn with_shape(&mut self, node: &Node, shape: Vec<usize>) -> Result<Value> {
        let value = self.value(node, 0)?;
        let own = value.shape().unwrap_or_default();
        extent(&shape)?;
        ensure!(
            element_count(&shape)? == element_count(own)?,
            Unsupported,
            "the shape {own:?} cannot become {shape:?}"
        );
        match value {
            Value::Signal(signal) => signal.reshaped(shape).map(Value::Signal),
            _ => self.mapped(node, |array| {
                Array::from_shape_vec(shape, array.iter().copied().collect()).expect("there are as many")
            }),
        }
    }

    fn new_shape(&mut self, node: &Node, mut shape: Vec<usize>) -> Result<Vec<usize>> {
        let rank = shape.len();
        if node.op_type == "Flatten" {
            let (outer, inner) = shape.split_at(clamped(node.integer("axis", 1), rank));
            return Ok(vec![outer.iter().product(), inner.iter().product()]);
        }
        if node.op_type == "Reshape" {
            let (given, copies) =
                (self.integers(node, 1, "shape")?.unwrap_or_default(), node.integer("allowzero", 0) == 0);
            let length = |(dimension, &length): (usize, &i64)| match length {
                0 if copies => shape.get(dimension).copied().unwrap_or(0),
                length => length.try_into().unwrap_or(1),
            };
            let mut lengths = Vec::from_iter(given.iter().enumerate().map(length));
            if let Some(free) = given.iter().position(|&length| length < 0) {
                lengths[free] = element_count(&shape)? / element_count(&lengths)?.max(1);
            }
            return Ok(lengths);
        }
        let (given, adds) = (self.integers(node, 1, "axes")?, node.op_type == "Unsqueeze");
        let given = given.unwrap_or_else(|| {
            (0..rank).filter(|&own| !adds && shape[own] == 1).map(|own| own as i64).collect()
        });
        let rank = rank + if adds { given.len() } else { 0 };
        let mut axes = given.into_iter().map(|own| axis(own, rank)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        ensure!(axes.is_sorted_by(|a, b| a < b), Format, "it has an axis twice");
        match adds {
            true => axes.into_iter().for_each(|axis| shape.insert(axis, 1)),
            false => axes.into_iter().rev().for_each(|axis| _ = shape.remove(axis)),
        }
        Ok(shape)
    }

    fn slice(&mut self, node: &Node, value: Value, shape: &[usize]) -> Result<Value> {
        let [starts, ends] = [self.integers(node, 1, "starts")?, self.integers(node, 2, "ends")?]
            .map(Option::unwrap_or_default);
        let axes = self.integers(node, 3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = self.integers(node, 4, "steps")?.unwrap_or_default();
        ensure!(steps.iter().all(|&step| step == 1), Unsupported, "it has steps");
        let mut ranges = Vec::from_iter(shape.iter().map(|&length| 0..length));
        for ((start, end), dimension) in starts.into_iter().zip(ends).zip(axes) {
            let dimension = axis(dimension, shape.len())?;
            // A window that covers the length which a free dimension is given here may not cover another.
            let counts_rows =
                matches!(&value, Value::Signal(signal) if dimension < signal.lead() && shape[dimension] > 1);
            let is_window = start < -1 || (end != shape[dimension] as i64 && end < i32::MAX.into());
            ensure!(
                !(counts_rows && is_window),
                Unsupported,
                "it takes only some of the agents or the steps"
            );
            let [start, end] = [start, end].map(|own| clamped(own, shape[dimension]));
            ranges[dimension] = start..end.max(start);
        }
        let Value::Signal(mut signal) = value else {
            return self.mapped(node, |array| {
                array.slice_each_axis(|own| Slice::from(ranges[own.axis.index()].clone())).to_owned()
            });
        };
        for (dimension, range) in ranges.into_iter().enumerate() {
            if range.len() != shape[dimension] {
                signal = self.last_step(signal, dimension, (range.len() == 1).then_some(range.start))?;
            }
        }
        Ok(Value::Signal(signal))
    }

    fn gather(&mut self, node: &Node, value: Value, shape: &[usize]) -> Result<Value> {
        let (along, indices) = (axis(node.integer("axis", 0), shape.len())?, self.constant(node, 1)?);
        let places =
            indices.iter().map(|&index| axis(index as i64, shape[along])).collect::<Result<Vec<_>>>()?;
        let target = [&shape[..along], indices.shape(), &shape[along + 1..]].concat();
        let Value::Signal(signal) = value else {
            self.spend(&target)?;
            let taken = |array: &Array| array.select(Axis(along), &places).iter().copied().collect();
            return self.mapped(node, |array| {
                Array::from_shape_vec(target, taken(array)).expect("there are as many")
            });
        };
        let only = places.first().copied().filter(|_| places.len() == 1);
        self.last_step(signal, along, only)?.reshaped(target).map(Value::Signal)
    }

    /// `signal` with just this `place` of a `dimension`. A network gives at each step what the graph gives if that is its last.
    pub(super) fn last_step(
        &mut self,
        mut signal: Signal,
        dimension: usize,
        place: Option<usize>,
    ) -> Result<Signal> {
        let part = || unsupported("it takes a part of its input, and a layer takes all");
        ensure!(place == Some(signal.shape[dimension] - 1), Unsupported, "{}", part());
        if signal.shape[dimension] > 1 {
            let row = signal.row_dimensions()?.iter().position(|&own| own == dimension);
            signal
                .rows
                .remove(row.filter(|&row| self.time == Some(Some(signal.rows[row]))).ok_or_else(part)?);
            signal.shape[dimension] = 1;
        }
        Ok(signal)
    }
}

/// A `place` that may count from the end, within `0..=length`.
fn clamped(place: i64, length: usize) -> usize {
    (if place < 0 { place.saturating_add(length as i64) } else { place }).clamp(0, length as i64) as usize
}
