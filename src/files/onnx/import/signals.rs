//! Nodes without weights that work on signals: activations, arithmetic, and the pieces of functions that are written out.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use neurula_tensor::{Activation, Result, ensure};

use super::{
    Import,
    constants::no_layer,
    transforms::{Transform, uniform},
    values::{Signal, Value, broadcast, unsupported},
};
use crate::{
    files::onnx::messages::{DOUBLE, FLOAT, INT64, Node},
    layers::Elementwise,
};

/// From here on, softplus is its input in f32.
const SOFTPLUS_THRESHOLD: f32 = 15.0;
/// Shifting by a larger bound and back would cost a value its precision.
const MAX_OWN_BOUND: f32 = 128.0;

impl Import<'_, '_> {
    pub(super) fn transform(&mut self, node: &Node) -> Result<Signal> {
        use Transform as T;
        let is_integer =
            |name: &String| matches!(self.values.get(&**name), Some(Value::Signal(own)) if own.is_integer);
        ensure!(
            node.op_type == "Cast" || !node.input.iter().any(is_integer),
            Unsupported,
            "it computes with integers"
        );
        match &*node.op_type {
            "Add" | "Sub" | "Mul" | "Div" => return self.arithmetic(node),
            "Where" => return self.softplus(node),
            _ => {}
        }
        let (x, elu) = (self.signal(node, 0)?, Elementwise::new().activation(Activation::Elu));
        let transform = match &*node.op_type {
            "Gemm" | "MatMul" => return self.linear(node, x),
            "Conv" => return self.convolution(node, x),
            "LayerNormalization" | "RMSNormalization" => return self.norm(node, x),
            "BatchNormalization" => return self.batch_norm(node, x),
            "ReduceMean" => return self.reduce(node, x, T::Mean),
            "ReduceLogSumExp" => return self.reduce(node, x, T::LogSumExp),
            "ArgMax" => return self.reduce(node, x, T::ArgMax),
            "Cast" => {
                let is_choice =
                    x.last.is_some_and(|last| matches!(self.tree.links[last].transform, T::ArgMax));
                let to = node.integer("to", 0) as i32;
                ensure!(
                    to == FLOAT || to == DOUBLE || (is_choice && to == INT64),
                    Unsupported,
                    "it rounds its input"
                );
                return Ok(Signal { is_integer: false, ..x });
            }
            "Relu" => T::Activate(Activation::Relu),
            "Tanh" => T::Activate(Activation::Tanh),
            "Sigmoid" => T::Activate(Activation::Sigmoid),
            "Softplus" => T::Activate(Activation::Softplus),
            "Swish" if node.float("alpha", 1.0) == 1.0 => T::Activate(Activation::Silu),
            "Gelu" if node.has_usual("approximate", "none") => T::Activate(Activation::Gelu),
            "Gelu" => T::Activate(Activation::GeluTanh),
            "Elu" if node.float("alpha", 1.0) == 1.0 => T::Activate(Activation::Elu),
            "Elu" => T::Elementwise(elu.leak(node.float("alpha", 1.0))),
            "Selu" => T::Elementwise(
                elu.leak(node.float("alpha", 1.673_263_2)).scale(node.float("gamma", 1.050_701)),
            ),
            "LeakyRelu" => T::Elementwise(Elementwise::new().leak(node.float("alpha", 0.01))),
            "Neg" => T::Elementwise(Elementwise::new().scale(-1.0)),
            "Clip" => {
                let (low, high) = (self.features(node, 1, &x)?, self.features(node, 2, &x)?);
                let [low, high] = [(low, "min", -f32::INFINITY), (high, "max", f32::INFINITY)]
                    .map(|(given, name, none)| given.unwrap_or(vec![node.float(name, none)]));
                return self.clip(node, x, [low, high]);
            }
            "Max" | "Min" if node.input.len() == 2 => {
                let mut bounds = [vec![-f32::INFINITY], vec![f32::INFINITY]];
                bounds[usize::from(node.op_type == "Min")] =
                    self.features(node, 1, &x)?.ok_or_else(no_layer)?;
                return self.clip(node, x, bounds);
            }
            "Softmax" | "LogSoftmax" => {
                x.require_row(node.integer("axis", if self.version < 13 { 1 } else { -1 }))?;
                if node.op_type == "Softmax" { T::Softmax } else { T::LogSoftmax }
            }
            "Pow" if self.number(node, &x)? == 2.0 => T::Square,
            "Pow" if self.number(node, &x)? == 3.0 => T::Cube,
            "Greater" => T::Above(self.number(node, &x)?),
            "Sqrt" => T::Root,
            "Reciprocal" => T::Reciprocal,
            "Erf" => T::Erf,
            _ => return Err(no_layer()),
        };
        self.then(x, node, transform)
    }

    /// The second input, which must be the same for all features.
    fn number(&mut self, node: &Node, x: &Signal) -> Result<f32> {
        self.features(node, 1, x)?.as_deref().and_then(uniform).ok_or_else(no_layer)
    }

    /// A bound that differs between features is moved to zero.
    fn clip(&mut self, node: &Node, mut x: Signal, bounds: [Vec<f32>; 2]) -> Result<Signal> {
        let between = |[low, high]: [f32; 2]| Transform::Elementwise(Elementwise::new().clip(low, high));
        if let [Some(low), Some(high)] = bounds.each_ref().map(|own| uniform(own)) {
            return self.then(x, node, between([low, high]));
        }
        for (side, bound) in bounds.into_iter().enumerate() {
            let (mut ends, same) = ([-f32::INFINITY, f32::INFINITY], uniform(&bound));
            if same == Some(ends[side]) {
                continue;
            }
            ends[side] = same.unwrap_or(0.0);
            let is_small = same.is_some() || bound.iter().all(|own| own.abs() <= MAX_OWN_BOUND);
            ensure!(
                is_small,
                Unsupported,
                "its bounds differ between features, and one is beyond {MAX_OWN_BOUND}"
            );
            let shift = |sign: f32| {
                same.is_none().then(|| Transform::Shift(bound.iter().map(|own| sign * own).collect()))
            };
            for transform in [shift(-1.0), Some(between(ends)), shift(1.0)].into_iter().flatten() {
                x = self.then(x, node, transform)?;
            }
        }
        Ok(x)
    }

    fn reduce(&mut self, node: &Node, x: Signal, transform: Transform) -> Result<Signal> {
        let axes = if node.op_type == "ArgMax" {
            Some(vec![node.integer("axis", 0)])
        } else {
            self.integers(node, 1, "axes")?
        };
        let Some(&[along]) = axes.as_deref() else { return Err(no_layer()) };
        x.require_row(along)?;
        let (mut y, along) =
            (self.then(x.clone(), node, transform)?, super::values::axis(along, x.shape.len())?);
        y.shape.splice(along..=along, (node.integer("keepdims", 1) != 0).then_some(1));
        Ok(Signal { width: 1, ..y })
    }

    fn arithmetic(&mut self, node: &Node) -> Result<Signal> {
        let (x, number) = match (self.value(node, 0)?, self.value(node, 1)?) {
            (Value::Signal(a), Value::Signal(b)) => return self.join(node, a, b),
            (Value::Signal(x), _) => (x, 1),
            _ => (self.signal(node, 1)?, 0),
        };
        let constant = self.constant(node, number)?;
        let shape = broadcast(&x.shape, constant.shape())?;
        let is_kept = neurula_tensor::element_count(&shape)? == x.shape.iter().product::<usize>();
        ensure!(is_kept, Unsupported, "it repeats its input");
        self.spend(&[x.width])?;
        let x = x.reshaped(shape)?;
        let (values, negated) =
            (x.per_feature(&constant)?, |values: Vec<f32>| values.iter().map(|value| -value).collect());
        let transform = match (&*node.op_type, number) {
            ("Add", _) => Transform::Shift(values),
            ("Mul", _) => Transform::Scale(values),
            ("Sub", 1) => Transform::Shift(negated(values)),
            ("Div", 1) => Transform::Scale(values.into_iter().map(f32::recip).collect()),
            ("Sub", _) => {
                let x = self.then(x.clone(), node, Transform::Shift(negated(values)))?;
                return self.then(x.clone(), node, Transform::Scale(vec![-1.0; x.width]));
            }
            _ if uniform(&values) == Some(1.0) => Transform::Reciprocal,
            _ => return Err(no_layer()),
        };
        self.then(x, node, transform)
    }

    /// One of the two signals must come from the other.
    fn join(&mut self, node: &Node, a: Signal, b: Signal) -> Result<Signal> {
        use Transform as T;
        let (operator, commutes) = (&*node.op_type, matches!(&*node.op_type, "Add" | "Mul"));
        let (x, y) = if commutes && b.last < a.last { (b, a) } else { (a, b) };
        let branches = || {
            unsupported(
                "no layer joins two values in that way; a residual block adds a value to a function of it",
            )
        };
        let fits =
            x.rows == y.rows && x.shape.len() == y.shape.len() && broadcast(&x.shape, &y.shape)? == x.shape;
        let path = self.tree.path(x.last, y.last).filter(|_| fits).ok_or_else(branches)?;
        if let Some((gelu, factor)) = self.gelu(x.last, &path).filter(|_| operator == "Mul") {
            let gelu = self.then(x, node, T::Activate(gelu))?;
            return self.then(gelu.clone(), node, T::Scale(vec![factor; gelu.width]));
        }
        let transform = match (operator, &self.tree.transforms(&path)[..], y.last) {
            ("Add", [_, ..], Some(end)) if x.shape == y.shape => T::Residual(end),
            ("Mul", [], _) if x.shape == y.shape => T::Square,
            ("Mul", [T::Square], _) if x.shape == y.shape => T::Cube,
            ("Mul", [T::Activate(Activation::Sigmoid)], _) if x.shape == y.shape => {
                T::Activate(Activation::Silu)
            }
            ("Mul", [T::Square, T::Mean, T::Shift(epsilon), T::Root, T::Reciprocal], _)
            | ("Div", [T::Square, T::Mean, T::Shift(epsilon), T::Root], _) => T::Rms(epsilon[0]),
            ("Sub", [T::Mean], _) => T::Center,
            ("Sub", [T::LogSumExp], _) => T::LogSoftmax,
            _ => return Err(branches()),
        };
        self.then(x, node, transform)
    }

    /// The kind of GELU that a value `from` times the end of this `path` is, and the factor on that.
    fn gelu(&self, from: Option<usize>, path: &[usize]) -> Option<(Activation, f32)> {
        use Transform as T;
        let is_near =
            |values: &[f32], number: f32| uniform(values).is_some_and(|value| (value - number).abs() < 1e-6);
        let is_cubic = |end: usize| {
            let branch = self.tree.transforms(&self.tree.path(from, Some(end)).unwrap_or_default());
            matches!(branch[..], [T::Cube, T::Scale(factor)] if is_near(factor, 0.044715))
        };
        let transforms = self.tree.transforms(path);
        let (kind, rest) = match &transforms[..] {
            [T::Scale(factor), T::Erf, rest @ ..] if is_near(factor, FRAC_1_SQRT_2) => {
                (Activation::Gelu, rest)
            }
            [T::Residual(end), T::Scale(factor), T::Activate(Activation::Tanh), rest @ ..]
                if is_cubic(*end) && is_near(factor, FRAC_2_PI.sqrt()) =>
            {
                (Activation::GeluTanh, rest)
            }
            _ => return None,
        };
        match rest {
            [T::Shift(one)] if is_near(one, 1.0) => Some((kind, 2.0)),
            [T::Shift(one), T::Scale(factor)] if is_near(one, 1.0) => Some((kind, 2.0 * uniform(factor)?)),
            _ => None,
        }
    }

    /// PyTorch's softplus gives a large input back as it is.
    fn softplus(&mut self, node: &Node) -> Result<Signal> {
        let (test, x, soft) = (self.signal(node, 0)?, self.signal(node, 1)?, self.signal(node, 2)?);
        let path = |to: &Signal| self.tree.transforms(&self.tree.path(x.last, to.last).unwrap_or_default());
        match (&path(&test)[..], &path(&soft)[..]) {
            ([Transform::Above(SOFTPLUS_THRESHOLD..)], [Transform::Activate(Activation::Softplus)]) => {
                Ok(soft)
            }
            _ => Err(no_layer()),
        }
    }
}
