//! What is done to a signal, one node at a time, and how a run of that becomes layers.
//!
//! The transforms form a tree whose root is the input. Where a node joins two signals, the path from one to the other tells what
//! it stands for: a residual block, or a function that an exporter has written out, such as SiLU or a norm.

use std::collections::HashSet;

use neurula_tensor::{Activation, Error, Result, Tensor, ensure};

use super::values::unsupported;
use crate::layers::{
    Block, Conv2d, Elementwise, Gru, Layer, LayerNorm, Linear, Lstm, Normalizer, Residual, RmsNorm, Softmax,
};

const MAX_NESTING: usize = 16;

#[derive(Clone)]
pub enum Transform {
    /// A weight of `[outputs, inputs]`, and a bias.
    Linear(Tensor, Option<Tensor>),
    /// With its weight and its bias.
    Conv(Conv2d, [Tensor; 2]),
    /// An LSTM or a GRU with this many units, and its tensors in the order of [`GATE_TENSORS`].
    Recurrent {
        is_lstm: bool,
        hidden: usize,
        tensors: [Tensor; 4],
    },
    /// An RMS norm with this epsilon, which after `Center` is a layer norm.
    Rms(f32),
    /// A number for each of a row's.
    Shift(Vec<f32>),
    Scale(Vec<f32>),
    Activate(Activation),
    Elementwise(Elementwise),
    Softmax,
    /// Its branch ends at this transform.
    Residual(usize),
    /// These are no layers by themselves.
    Center,
    LogSoftmax,
    ArgMax,
    Square,
    Cube,
    Mean,
    LogSumExp,
    Root,
    Reciprocal,
    Erf,
    Above(f32),
}

/// How many of the first `transforms` together change nothing.
fn idle(transforms: &[&Transform]) -> usize {
    match transforms {
        [Transform::Shift(added), ..] if uniform(added) == Some(0.0) => 1,
        [Transform::Scale(factors), ..] if uniform(factors) == Some(1.0) => 1,
        [Transform::Scale(first), Transform::Scale(second)]
            if first.iter().zip(second).all(|(a, b)| a * b == 1.0) =>
        {
            2
        }
        _ => 0,
    }
}

const GATE_TENSORS: [&str; 4] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

pub struct Link {
    pub parent: Option<usize>,
    pub transform: Transform,
    /// The numbers in a row that it is given.
    pub width: usize,
    /// What errors call its node.
    pub node: String,
    /// What its tensor's name, or else its node's, suggests for its layer.
    pub tensor_name: Option<String>,
    pub scope: Option<String>,
}

/// The one value that all of them have.
pub fn uniform(values: &[f32]) -> Option<f32> {
    values.first().copied().filter(|first| values.iter().all(|value| value == first))
}

#[derive(Default)]
pub struct Tree {
    pub links: Vec<Link>,
    names: HashSet<String>,
}

impl Tree {
    /// The transforms after `from` and up to `to`, if that comes from it.
    pub fn path(&self, from: Option<usize>, mut to: Option<usize>) -> Option<Vec<usize>> {
        let mut path = Vec::new();
        while to > from {
            path.push(to?);
            to = self.links[to?].parent;
        }
        path.reverse();
        (to == from).then_some(path)
    }

    pub fn transforms(&self, path: &[usize]) -> Vec<&Transform> {
        path.iter().map(|&link| &self.links[link].transform).collect()
    }

    pub fn blocks(&mut self, mut path: &[usize], depth: usize) -> Result<Vec<Block>> {
        ensure!(depth <= MAX_NESTING, Unsupported, "its residual blocks are nested over {MAX_NESTING} deep");
        let mut blocks = Vec::new();
        while let Some(&first) = path.first() {
            // A normaliser that changes nothing would be taken for one that has yet to be fitted.
            if let idle @ 1.. = idle(&self.transforms(&path[..path.len().min(2)])) {
                path = &path[idle..];
                continue;
            }
            let (taken, mut block) = self.block(&path[..path.len().min(4)])?;
            let links = Vec::from_iter(path[..taken].iter().map(|&link| &self.links[link]));
            let has_tensors = block.weights().iter().next().is_some() && block.get::<Normalizer>().is_none();
            let named = links
                .iter()
                .find_map(|link| link.tensor_name.as_ref())
                .or(links[0].scope.as_ref())
                .filter(|_| has_tensors);
            let name = named.map_or(block.kind(), |name| name).to_owned();
            if let Transform::Residual(end) = self.links[first].transform {
                let branch =
                    self.path(self.links[first].parent, Some(end)).expect("it was made from that path");
                block = self.blocks(&branch, depth + 1)?.into_iter().fold(block, Block::layer);
            }
            let mut names = [name.clone()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
            blocks.push(
                block.named(
                    names.find(|name| self.names.insert(name.clone())).expect("there is no end to them"),
                ),
            );
            path = &path[taken..];
        }
        Ok(blocks)
    }

    /// The layer for the first few transforms of `path`, and how many it stands for.
    fn block(&self, path: &[usize]) -> Result<(usize, Block)> {
        use Transform as T;
        let (transforms, Link { width, node, .. }) = (self.transforms(path), &self.links[path[0]]);
        let vector = |values: &[f32]| Tensor::new(&[values.len()], values);
        let activation =
            |at: usize| if let Some(&&T::Activate(own)) = transforms.get(at) { Some(own) } else { None };
        let scale =
            |at: usize| if let Some(T::Scale(values)) = transforms.get(at) { Some(values) } else { None };
        let shift =
            |at: usize| if let Some(T::Shift(values)) = transforms.get(at) { Some(values) } else { None };
        let ones = vec![1.0; *width];
        Ok(match transforms[..] {
            [T::Linear(weight, bias), ..] => {
                let added = shift(1).filter(|_| bias.is_none()).map(|values| vector(values)).transpose()?;
                let (taken, bias) = (1 + usize::from(added.is_some()), bias.clone().or(added));
                let layer = Linear::new(weight.shape()[0])
                    .bias(bias.is_some())
                    .activation(activation(taken).unwrap_or_default());
                let tensors = [("weight", weight.clone())].into_iter().chain(bias.map(|bias| ("bias", bias)));
                (taken + usize::from(activation(taken).is_some()), filled(layer, tensors))
            }
            [T::Conv(layer, tensors), ..] => {
                let layer = layer.clone().activation(activation(1).unwrap_or_default());
                (
                    1 + usize::from(activation(1).is_some()),
                    filled(layer, ["weight", "bias"].into_iter().zip(tensors.clone())),
                )
            }
            [&T::Recurrent { is_lstm, hidden, ref tensors }, ..] => {
                let tensors = GATE_TENSORS.into_iter().zip(tensors.clone());
                (
                    1,
                    if is_lstm {
                        filled(Lstm::new(hidden), tensors)
                    } else {
                        filled(Gru::new(hidden), tensors)
                    },
                )
            }
            [T::Center, &T::Rms(epsilon), ..] => {
                let taken = 2 + usize::from(scale(2).is_some());
                let (weight, bias) =
                    (vector(scale(2).unwrap_or(&ones))?, shift(taken).map(|own| vector(own)).transpose()?);
                let layer = LayerNorm::new().epsilon(epsilon).bias(bias.is_some());
                (
                    taken + usize::from(bias.is_some()),
                    filled(layer, [("weight", weight)].into_iter().chain(bias.map(|own| ("bias", own)))),
                )
            }
            [&T::Rms(epsilon), ..] => {
                let weight = scale(1).map(|own| vector(own)).transpose()?;
                let layer = RmsNorm::new().epsilon(epsilon).weight(weight.is_some());
                (1 + usize::from(weight.is_some()), filled(layer, weight.map(|own| ("weight", own))))
            }
            [T::Shift(added), ..] => {
                let mean = vector(&Vec::from_iter(added.iter().map(|added| -added)))?;
                let tensors = [("mean", mean), ("scale", vector(scale(1).unwrap_or(&ones))?)];
                (1 + usize::from(scale(1).is_some()), filled(Normalizer::new(), tensors))
            }
            [T::Scale(factors), ..] => match uniform(factors) {
                Some(factor) => (1, Elementwise::new().scale(factor).into()),
                None => (
                    1,
                    filled(
                        Normalizer::new(),
                        [("mean", vector(&vec![0.0; *width])?), ("scale", vector(factors)?)],
                    ),
                ),
            },
            [&T::Activate(activation), ..] => (1, Elementwise::new().activation(activation).into()),
            [T::Elementwise(layer), ..] => (1, layer.clone().into()),
            [T::LogSoftmax, T::Softmax, ..] => (2, Softmax::new().into()),
            [T::Softmax, ..] => (1, Softmax::new().into()),
            [T::Residual(_), ..] => (1, Residual::new().into()),
            _ => return Err(refusal(node, &unsupported("no layer does that by itself"))),
        })
    }
}

pub fn refusal(node: &str, error: &Error) -> Error {
    unsupported(format!("{node} cannot be imported: {error}"))
}

fn filled(mut layer: impl Layer, tensors: impl IntoIterator<Item = (&'static str, Tensor)>) -> Block {
    tensors.into_iter().for_each(|(name, tensor)| layer.weights_mut().insert(name, tensor));
    layer.into()
}
