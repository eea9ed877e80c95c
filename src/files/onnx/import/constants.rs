//! Nodes whose inputs are all constants, which are computed at once.

use std::rc::Rc;

use ndarray::{Axis, Zip, arr0, arr1};
use neurula_tensor::{Result, ensure};

use super::{
    Import,
    values::{Array, Value, axis, broadcast, unsupported},
};
use crate::files::onnx::messages::{BOOL, FLOATS, Node};

pub fn constant(array: Array, is_integer: bool) -> Value {
    Value::Constant(Rc::new(array), is_integer)
}

pub fn no_layer() -> neurula_tensor::Error {
    unsupported("neurula has no layer for that operator")
}

impl Import<'_, '_> {
    pub(super) fn fold(&mut self, node: &Node) -> Result<Value> {
        let unary: fn(f64) -> f64 = match &*node.op_type {
            "Constant" => return self.literal(node),
            "ConstantOfShape" => return self.filled(node),
            "Concat" => return self.concat(node),
            "Cast" => return self.cast(node),
            "Sqrt" => f64::sqrt,
            "Exp" => f64::exp,
            "Log" => f64::ln,
            "Abs" => f64::abs,
            "Reciprocal" => f64::recip,
            "Neg" => |x| -x,
            _ => return self.binary(node),
        };
        let (array, is_integer) = self.typed_constant(node, 0)?;
        Ok(constant(array.mapv(unary), is_integer))
    }

    fn cast(&mut self, node: &Node) -> Result<Value> {
        let array = self.constant(node, 0)?;
        Ok(match node.integer("to", 0) as i32 {
            to if FLOATS.contains(&to) => Value::Constant(array, false),
            BOOL => constant(array.mapv(|value| f64::from(value != 0.0)), true),
            // The codes of the integer types.
            2..=7 | 12 | 13 => constant(array.mapv(f64::trunc), true),
            _ => return Err(no_layer()),
        })
    }

    fn binary(&mut self, node: &Node) -> Result<Value> {
        let function: fn(f64, f64) -> f64 = match &*node.op_type {
            "Add" => |a, b| a + b,
            "Sub" => |a, b| a - b,
            "Mul" => |a, b| a * b,
            "Div" => |a, b| a / b,
            "Pow" => f64::powf,
            _ => return Err(no_layer()),
        };
        let ((a, is_integer), b) = (self.typed_constant(node, 0)?, self.constant(node, 1)?);
        let shape = broadcast(a.shape(), b.shape())?;
        self.spend(&shape)?;
        let [a, b] = [&a, &b].map(|own| own.broadcast(&*shape).expect("the shapes fit"));
        let each = |&a: &f64, &b: &f64| if is_integer { function(a, b).trunc() } else { function(a, b) };
        Ok(constant(Zip::from(a).and(b).map_collect(each), is_integer))
    }

    fn literal(&mut self, node: &Node) -> Result<Value> {
        let attribute = node.attribute.first().ok_or_else(no_layer)?;
        Ok(match (&*attribute.name, &attribute.t) {
            ("value", Some(tensor)) => Value::Stored(self.sources.tensor(tensor)?),
            ("value_float", _) => constant(arr0(node.float("value_float", 0.0).into()).into_dyn(), false),
            ("value_int", _) => constant(arr0(node.integer("value_int", 0) as f64).into_dyn(), true),
            ("value_floats", _) => constant(arr1(&attribute.floats).mapv(f64::from).into_dyn(), false),
            ("value_ints", _) => constant(arr1(&attribute.ints).mapv(|own| own as f64).into_dyn(), true),
            _ => return Err(no_layer()),
        })
    }

    fn filled(&mut self, node: &Node) -> Result<Value> {
        let (shape, stored) =
            (self.lengths(node, 0)?, node.attribute("value").and_then(|attribute| attribute.t.as_ref()));
        let value = stored.map(|stored| self.sources.tensor(stored)).transpose()?;
        ensure!(value.as_ref().is_none_or(|value| value.len() == 1), Format, "its value must be one number");
        self.spend(&shape)?;
        let (number, is_integer) =
            value.map_or((0.0, false), |value| (value.to_vec()[0], !value.dtype().is_float()));
        Ok(constant(Array::from_elem(shape, number.into()), is_integer))
    }

    fn concat(&mut self, node: &Node) -> Result<Value> {
        let parts = (0..node.input.len().max(1))
            .map(|number| self.typed_constant(node, number))
            .collect::<Result<Vec<_>>>()?;
        let (along, rank) = (axis(node.integer("axis", 0), parts[0].0.ndim())?, parts[0].0.ndim());
        let views = Vec::from_iter(parts.iter().map(|(part, _)| part.view()));
        let joined = views
            .iter()
            .all(|view| view.ndim() == rank)
            .then(|| ndarray::concatenate(Axis(along), &views).ok());
        Ok(constant(
            joined.flatten().ok_or_else(|| unsupported("the shapes of its inputs do not fit each other"))?,
            parts[0].1,
        ))
    }
}
