//! Matrix products, expert routing and convolution of images.
//!
//! Weights are parameters rather than values, so a backend can keep them packed, and shared or for each agent. Only
//! `matmul` multiplies two computed values. Products take the last dimension or two, and convolution the last three;
//! any before those are a batch.

use super::{Addition, Graph, MAX_WIDTH, Value, arithmetic::common_shape};
use crate::{Activation, Error, Image, Operation, ParameterId, Result, Sliding, ensure};

impl Graph {
    /// `x·Wᵀ + bias` along the last dimension, for a `weight` of shape `[outputs, inputs]`.
    ///
    /// With a quantised weight, the CPU first rounds each 32 elements of `x` to 8 bits and a scale.
    pub fn linear(&mut self, x: Value, weight: ParameterId, bias: Option<ParameterId>) -> Result<Value> {
        let [outputs, _] = self.dimensions(weight)?;
        let parameters = self.weight_and_bias((weight, &[outputs, x.last()]), (bias, outputs))?;
        self.each_row(Operation::Linear, x, &parameters, outputs)
    }

    /// As [`Graph::linear`], but `x` is never rounded. With a quantised weight, that is slower on the CPU.
    pub fn unrounded_linear(
        &mut self,
        x: Value,
        weight: ParameterId,
        bias: Option<ParameterId>,
    ) -> Result<Value> {
        let result = self.linear(x, weight, bias)?;
        if self.parameter(weight)?.dtype.is_quantized() {
            self.nodes[result.node].operation = Some(Operation::UnroundedLinear);
        }
        Ok(result)
    }

    /// `x·W + bias` along the last dimension, for a `weight` of shape `[inputs, outputs]`. The rows of the
    /// weight that meet only zeros are skipped, so they must be finite.
    pub fn product(&mut self, x: Value, weight: ParameterId, bias: Option<ParameterId>) -> Result<Value> {
        let [_, outputs] = self.dimensions(weight)?;
        let parameters = self.weight_and_bias((weight, &[x.last(), outputs]), (bias, outputs))?;
        self.each_row(Operation::Product, x, &parameters, outputs)
    }

    /// `activation(x·gateᵀ) · x·upᵀ` in one pass, for two weights of shape `[outputs, inputs]`.
    pub fn gated(&mut self, x: Value, [gate, up]: [ParameterId; 2], activation: Activation) -> Result<Value> {
        let [outputs, _] = self.dimensions(gate)?;
        [gate, up].into_iter().try_for_each(|weight| self.require_shape(weight, &[outputs, x.last()]))?;
        self.each_row(Operation::Gated(activation), x, &[gate, up], outputs)
    }

    fn each_row(
        &mut self,
        operation: Operation,
        x: Value,
        with: &[ParameterId],
        last: usize,
    ) -> Result<Value> {
        self.apply(Addition::new(operation, &[x]).with(with).in_parts(x.rows()), &x.ending_in(last))
    }

    /// The matrix product of `[.., rows, depth]` and `[.., depth, columns]`. Leading dimensions broadcast.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (a.shape(), b.shape());
        let mismatch = || Error::Invalid(format!("shapes {left:?} and {right:?} have no matrix product"));
        let ((first, &[rows, depth]), (second, &[inner, columns])) =
            left.split_last_chunk().zip(right.split_last_chunk()).ok_or_else(mismatch)?;
        let batch = common_shape(first, second).filter(|_| depth == inner).ok_or_else(mismatch)?;
        let batched = |matrix: [usize; 2]| [&batch[..], &matrix].concat();
        let inputs = [a.broadcast(&batched([rows, depth]))?, b.broadcast(&batched([depth, columns]))?];
        let addition = Addition::new(Operation::Matmul { depth }, &inputs).in_parts(batch.iter().product());
        self.apply(addition, &batched([rows, columns]))
    }

    /// Picks the `count` highest of `scores`, the first among equals, and returns their ids and their shares of
    /// the softmax. If `normalized`, the shares sum to one.
    pub fn route(&mut self, scores: Value, count: usize, normalized: bool) -> Result<(Value, Value)> {
        let experts = scores.last();
        ensure!((1..=experts).contains(&count), Invalid, "{count} of {experts} experts cannot be chosen");
        let both = self.each_row(Operation::Route { normalized }, scores, &[], 2 * count)?;
        let mut ids = both.slice(0, count)?;
        ids.is_integer = true;
        Ok((ids, both.slice(count, count)?))
    }

    /// As [`Graph::linear`], where each vector of `x` meets the one of `weights` that its entry of `ids` names.
    /// The weights have one shape and one dtype. A computed id that is out of range is an error in a computation, and
    /// gives NaN in a network.
    pub fn experts(&mut self, x: Value, ids: Value, weights: &[ParameterId]) -> Result<Value> {
        self.require_floats(x)?;
        ensure!(ids.is_integer, Invalid, "experts are named by integers");
        if ids.width() != x.rows() {
            return Err(Error::shape("the experts' ids", &[x.rows()], ids.shape()));
        }
        let &first = weights.first().ok_or_else(|| Error::Invalid("there are no experts".into()))?;
        let ([outputs, _], dtype) = (self.dimensions(first)?, self.parameter(first)?.dtype);
        for &weight in weights {
            self.require_shape(weight, &[outputs, x.last()])?;
            let other = self.parameter(weight)?;
            let (name, own) = (&other.name, other.dtype);
            ensure!(own == dtype, Unsupported, "`{name}` is {own}, but the first expert is {dtype}");
        }
        let inputs = [x, ids];
        let addition = Addition::new(Operation::Experts, &inputs).with(weights).in_parts(x.rows());
        let (products, bounds) = (self.push(addition, &x.ending_in(outputs))?, self.bounds.len());
        self.bound(ids, weights.len());
        if self.bounds.len() > bounds || self.is_routed(ids, weights.len()) {
            return Ok(products);
        }
        // Kernels take the nearest expert for such an id. A lookup in a table of zeros gives NaN for it.
        self.computed_bounds.push((ids, weights.len()));
        let flat = self.reshape(ids, &[ids.width()])?;
        let zero = self.scale(flat.slice(0, 1)?.to_floats(), 0.0)?;
        let marks = self.select(flat, zero.broadcast(&[weights.len(), 1])?)?;
        let marks = self.reshape(marks, &x.ending_in(1))?;
        self.add(products, marks)
    }

    /// Whether `ids` are those of a [`Graph::route`] among at most this many `experts`.
    fn is_routed(&self, ids: Value, experts: usize) -> bool {
        let node = &self.nodes[ids.node];
        matches!(node.operation, Some(Operation::Route { .. }))
            && node.inputs[0].width <= experts * node.parts
    }

    /// PyTorch's `conv2d` of `[.., channels, height, width]` with a `weight` of shape
    /// `[outputs, channels, down, across]`.
    pub fn conv2d(
        &mut self,
        x: Value,
        weight: ParameterId,
        bias: Option<ParameterId>,
        sliding: Sliding,
    ) -> Result<Value> {
        let no_image =
            || Error::Invalid(format!("shape {:?} is not [.., channels, height, width]", x.shape()));
        let (batch, &shape) = x.shape().split_last_chunk().ok_or_else(no_image)?;
        let [outputs, _, down, across] = self.dimensions(weight)?;
        let image = Image { shape, kernel: [down, across], sliding };
        let ([height, width], Sliding { stride, padding, dilation }) = (image.output(), sliding);
        ensure!(
            height.min(width) > 0
                && !dilation.contains(&0)
                && [stride, padding, dilation].as_flattened().iter().all(|&size| size <= MAX_WIDTH),
            Invalid,
            "a kernel of {down} × {across} with stride {stride:?}, padding {padding:?} and dilation {dilation:?} \
             does not fit an image of {shape:?}"
        );
        let parameters =
            self.weight_and_bias((weight, &[outputs, shape[0], down, across]), (bias, outputs))?;
        self.apply(
            Addition::new(Operation::ConvolveImage(image), &[x])
                .with(&parameters)
                .in_parts(batch.iter().product()),
            &[batch, &[outputs, height, width]].concat(),
        )
    }
}
