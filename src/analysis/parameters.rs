//! Anything that has named tensors, and so can be compared.
//!
//! Comparisons and populations see genomes, blueprints, models and checkpoints only through this trait.

use neurula_layers::{Block, WeightsInternals};
use neurula_systems::{
    Blueprint, BlueprintInternals,
    dna::{Entry, Genome},
};
use neurula_tensor::{DType, GraphInternals, Tensor, TensorInternals};

use super::options::Options;

/// Anything that has named tensors: a genome, a blueprint, a model or a checkpoint.
pub trait Parameters {
    /// The tensors, each under a different name.
    fn tensors(&self) -> Vec<(String, Tensor)>;

    /// The same, in the shapes that their family's folders have.
    #[doc(hidden)]
    fn comparable(&self) -> Vec<(String, Tensor)> {
        self.tensors()
    }

    /// Whether a tensor is only a copy of another, or a buffer that holds nothing learned.
    #[doc(hidden)]
    fn is_spare(&self, _name: &str) -> bool {
        false
    }

    /// What else decides its outputs.
    #[doc(hidden)]
    fn options(&self) -> Options {
        Options::default()
    }
}

/// The tensors that a comparison takes. A complex one counts as `f32`, with a last dimension for its two parts.
pub fn real_tensors(of: &(impl Parameters + ?Sized)) -> Vec<(String, Tensor)> {
    let mut tensors = of.comparable();
    for (_, tensor) in tensors.iter_mut().filter(|(_, tensor)| tensor.dtype() == DType::C64) {
        let (shape, complex) = ([tensor.shape(), &[2]].concat(), tensor.clone());
        *tensor = Tensor::derived(&shape, DType::F32, vec![complex.clone()], move || {
            complex.contents().into_owned()
        });
    }
    tensors
}

impl Parameters for Genome {
    fn tensors(&self) -> Vec<(String, Tensor)> {
        let tensor = |entry: &Entry| Tensor::new(&entry.shape, &self.values()[entry.range.clone()]);
        self.layout()
            .entries()
            .iter()
            .map(|entry| (entry.name.clone(), tensor(entry).expect("a range fills its shape")))
            .collect()
    }
}

impl Parameters for Blueprint {
    fn tensors(&self) -> Vec<(String, Tensor)> {
        let names = self.lowered().graph.parameters().iter().map(|parameter| parameter.name.clone());
        names.zip(self.lowered().tensors.iter().cloned()).collect()
    }

    fn comparable(&self) -> Vec<(String, Tensor)> {
        let turn = |((name, tensor), is_turned): ((_, Tensor), _)| {
            (name, if is_turned { tensor.transposed() } else { tensor })
        };
        self.tensors().into_iter().zip(turned(self)).map(turn).collect()
    }

    fn options(&self) -> Options {
        Options { layers: Some(self.layers().to_vec()), entries: None }
    }
}

/// For each tensor of `network`: whether its family's folders have its transpose.
pub fn turned(network: &Blueprint) -> Vec<bool> {
    fn list(blocks: &[Block], upright: &mut Vec<bool>) {
        for block in blocks {
            upright.push(block.weights().is_upright());
            list(block.layers(), upright);
        }
    }
    let mut upright = Vec::new();
    list(network.layers(), &mut upright);
    network.lowered().holders.iter().map(|&holder| upright[holder]).collect()
}
