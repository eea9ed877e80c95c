//! One matrix product, as a plain call.
//!
//! `Product` is a `Computation` of one operation, which is compiled on its first run and keeps the packed weights for
//! later ones. A computation's shapes are fixed, but this takes any number of rows in each call.

use ndarray::{Array2, ArrayView2};

use super::{Computation, Value, runner::Runner};
use crate::{Activation, Error, ExecConfig, Hardware, Result, Tensor};

/// A matrix that is packed once, and then multiplies any number of rows in one pass over its weights. It may
/// have any dtype that layers run on.
///
/// ```
/// use neurula::{Tensor, graph::Product, ndarray::Array2, prelude::*};
///
/// let weight = Tensor::new(&[3, 32], &[0.5; 96])?.to_dtype(DType::Q4_0)?;
/// let y = Product::linear(&weight)?.run(Array2::ones((6, 32)).view())?;
/// assert_eq!(y.dim(), (6, 3));
/// assert!((y[[0, 0]] - 16.0).abs() < 1e-4);
/// # Ok::<(), neurula::Error>(())
/// ```
pub struct Product {
    graph: Computation,
    /// The widths of a row of the input and of the output.
    inputs: usize,
    output: Value,
    hardware: Hardware,
    config: ExecConfig,
    runner: Option<Runner>,
}

neurula_tensor::debug_fields!(Product);

impl Product {
    /// `x·Wᵀ`, as [`Graph::linear`](super::Graph::linear).
    pub fn linear(weight: &Tensor) -> Result<Self> {
        Self::new(weight, 1, |graph, x| graph.tensor(weight).and_then(|weight| graph.linear(x, weight, None)))
    }

    /// `x·W`, skipping zeros in `x`, as [`Graph::product`](super::Graph::product).
    pub fn untransposed(weight: &Tensor) -> Result<Self> {
        Self::new(weight, 0, |graph, x| {
            graph.tensor(weight).and_then(|weight| graph.product(x, weight, None))
        })
    }

    /// `activation(x·gateᵀ) · x·upᵀ`, as [`Graph::gated`](super::Graph::gated).
    pub fn gated(gate: &Tensor, up: &Tensor, activation: Activation) -> Result<Self> {
        Self::new(gate, 1, |graph, x| {
            let weights = [graph.tensor(gate)?, graph.tensor(up)?];
            graph.gated(x, weights, activation)
        })
    }

    /// The input meets dimension `axis` of `weight`.
    fn new(
        weight: &Tensor,
        axis: usize,
        build: impl FnOnce(&mut Computation, Value) -> Result<Value>,
    ) -> Result<Self> {
        let (mut graph, inputs) = (Computation::new(), weight.shape().get(axis).copied().unwrap_or(1));
        let output = graph.input(&[inputs]).and_then(|x| build(&mut graph, x))?;
        let (hardware, config, runner) = Default::default();
        Ok(Self { graph, inputs, output, hardware, config, runner })
    }

    /// Runs it elsewhere than on the default [`Hardware`] with the default [`ExecConfig`].
    pub fn on(self, hardware: Hardware, config: ExecConfig) -> Self {
        Self { hardware, config, runner: None, ..self }
    }

    /// The product for each row of `x`. The first call packs the weights.
    pub fn run(&mut self, x: ArrayView2<'_, f32>) -> Result<Array2<f32>> {
        if x.ncols() != self.inputs {
            return Err(Error::shape("the input", &[x.nrows(), self.inputs], x.shape()));
        }
        let runner = match &mut self.runner {
            Some(runner) => runner,
            None => self.runner.insert(self.graph.runner(&[self.output], &self.hardware, self.config)?),
        };
        let values = runner.run(x.as_standard_layout().as_slice().expect("the layout is standard"))?;
        Ok(Array2::from_shape_vec((x.nrows(), self.output.width()), values).expect("each row ran"))
    }
}
