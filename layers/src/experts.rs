//! The sparse mixture of experts.
//!
//! A linear router scores every expert at each step. Only the best few run, and their outputs are mixed by their shares
//! of the softmax. The experts' work thus grows with the number chosen, although the weights of all are held.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Result, Value, ensure};
use serde::{Deserialize, Serialize};

use crate::{Layer, RmsNorm, Scope, Weights, layer::weights_field};

/// The tensor that scores the experts. A choice can flip on a small error, so it is never quantised unasked.
pub(crate) const ROUTER: &str = "gate.weight";
/// The largest models have a few hundred.
const MAX_EXPERTS: usize = 4096;

/// A mixture of gated feed-forward blocks, of which each step runs only those that a router scores highest.
/// It is as wide as its input.
///
/// Tensors: `gate.weight` `[experts, width]`; for each expert `experts.N.gate_proj.weight` and
/// `experts.N.up_proj.weight` `[inner, width]`, and `experts.N.down_proj.weight` `[width, inner]`; then
/// `output_norm.weight` `[width]` if there is that norm.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Experts {
    experts: usize,
    chosen: usize,
    inner: usize,
    normalized: bool,
    activation: Activation,
    output_norm: Option<RmsNorm>,
    weights: Weights,
}

impl Experts {
    /// `experts` blocks of width `inner` with SiLU gates, of which `chosen` run, with shares that sum to one.
    pub fn new(experts: usize, chosen: usize, inner: usize) -> Self {
        let (output_norm, weights) = Default::default();
        Self { experts, chosen, inner, normalized: true, activation: Activation::Silu, output_norm, weights }
    }

    /// If not normalised, the chosen experts keep their shares of the softmax over all of them.
    pub fn normalized(self, normalized: bool) -> Self {
        Self { normalized, ..self }
    }

    /// Sets the function applied to the gates.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Applies one norm to each expert's output, before they are mixed.
    pub fn output_norm(self, norm: RmsNorm) -> Self {
        Self { output_norm: Some(norm), ..self }
    }
}

impl Layer for Experts {
    const KIND: &'static str = "experts";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let (&Self { chosen, inner, .. }, width) = (self, input.width());
        ensure!(
            self.experts <= MAX_EXPERTS,
            Unsupported,
            "{} experts are over the limit of {MAX_EXPERTS}",
            self.experts
        );
        let router = scope.matrix(ROUTER, [self.experts, width])?;
        let scores = scope.linear(input, router, None)?;
        let (ids, shares) = scope.route(scores, chosen, self.normalized)?;

        let [mut gates, mut ups, mut downs] = [const { Vec::new() }; 3];
        for expert in 0..self.experts {
            gates.push(scope.matrix(&format!("experts.{expert}.gate_proj.weight"), [inner, width])?);
            ups.push(scope.matrix(&format!("experts.{expert}.up_proj.weight"), [inner, width])?);
            downs.push(scope.matrix(&format!("experts.{expert}.down_proj.weight"), [width, inner])?);
        }
        let copies = scope.contiguous(input.broadcast(&[chosen, width])?)?;
        let gate = scope.experts(copies, ids, &gates)?;
        let gate = scope.activate(gate, self.activation)?;
        let up = scope.experts(copies, ids, &ups)?;
        let hidden = scope.multiply(gate, up)?;
        let mut outputs = scope.experts(hidden, ids, &downs)?;
        if let Some(norm) = &self.output_norm {
            outputs = norm.apply(scope, "output_norm.", outputs)?;
        }
        scope.matmul(shares.broadcast(&[1, chosen])?, outputs)
    }
}
