//! Searching for a regression's outputs in units of its target.
//!
//! A strategy's steps suit outputs of about one. So members give the target less its mean, over its deviation, and that is
//! undone before their loss is taken. The champion has the same done by its last layer, which must be a plain linear one.

use neurula_systems::BlueprintInternals;
use serde_json::json;

use super::normalizing::Moments;
use crate::{Activation, Blueprint, Result, Tensor, layers::Linear};

#[derive(Clone)]
pub struct TargetScale {
    /// By output: an offset and a factor.
    lines: Vec<[f64; 2]>,
    /// The names of the last layer's weight and bias.
    names: [String; 2],
}

impl TargetScale {
    /// There is none unless the last layer of `network` evolves, and could take it in.
    pub fn of(network: &Blueprint, targets: &Moments) -> Option<Self> {
        let last = network.layers().last()?;
        let names = ["weight", "bias"].map(|tensor| format!("{}.{tensor}", last.name()));
        let [has_weight, has_bias] = names.each_ref().map(|name| {
            network.parameters().iter().any(|parameter| parameter.name == *name && parameter.is_learned())
        });
        let is_plain = json!(last.get::<Linear>()?)["activation"] == json!(Activation::Identity);
        let line = |[mean, deviation]: [f64; 2]| {
            if has_bias { [mean, deviation] } else { [0.0, mean.hypot(deviation)] }
        };
        (is_plain && has_weight).then(|| Self { lines: targets.features().map(line).collect(), names })
    }

    /// The mean squared error of a network that always gives the offsets.
    pub fn idle_loss(&self) -> f64 {
        self.lines.iter().map(|[_, factor]| factor * factor).sum::<f64>() / self.lines.len() as f64
    }

    /// Brings rows of `outputs` to the target's own units.
    pub fn apply(&self, outputs: &mut [f32]) {
        for (output, [offset, factor]) in outputs.iter_mut().zip(self.lines.iter().cycle()) {
            *output = (offset + factor * f64::from(*output)) as f32;
        }
    }

    /// The network that does that by itself.
    pub fn fold_into(&self, network: Blueprint) -> Result<Blueprint> {
        let mut changed = Vec::new();
        for (parameter, tensor) in network.parameters().iter().zip(&network.lowered().tensors) {
            let Some(which) = self.names.iter().position(|name| *name == parameter.name) else { continue };
            let mut values = tensor.to_vec();
            for (row, [offset, factor]) in values.chunks_mut(tensor.len() / self.lines.len()).zip(&self.lines)
            {
                let offset = if which == 1 { *offset } else { 0.0 };
                row.iter_mut().for_each(|value| *value = (offset + factor * f64::from(*value)) as f32);
            }
            changed.push((parameter.name.clone(), Tensor::new(tensor.shape(), &values)?));
        }
        network.with_tensors(|name| {
            changed.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor.clone())
        })
    }

    /// The scale that undoes this one.
    pub fn inverse(&self) -> Self {
        let lines = self.lines.iter().map(|[offset, factor]| [-offset / factor, factor.recip()]).collect();
        Self { lines, names: self.names.clone() }
    }
}
