//! Where the activations of two networks part, given the same inputs.
//!
//! Each network is compiled again so that it gives the output of every outermost layer, and layers with the same name
//! and width are compared step by step. For networks that take tokens it also measures the KL divergence of the next
//! token. `diff` compares the weights, and runs nothing.

use std::collections::HashMap;

use neurula_kernels::{Cpu, Run, Sums};
use neurula_runtime::{Executor, Plan, Wanted};
use neurula_systems::{BlueprintInternals, HardwareInternals};
use neurula_tensor::{DType, GraphInternals, InputKind, Program, Result, Source, Tensor, Tuning, ensure};
use rayon::prelude::*;
use serde::Serialize;

use super::{Distance, Group, diff::names};
use crate::{Blueprint, Hardware};

/// The numbers that a network gives at a time, for all its layers.
const PIECE: usize = 1 << 23;

/// How differently two networks behave.
///
/// In the distances each step counts the same, however large its activations: those of a text's first token would
/// drown the rest. `relative_l2` is thus the root mean square of each step's.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Behaviour {
    /// The steps of all the sequences.
    pub steps: usize,
    /// The distance between the outputs of the outermost layers with the same name and width, in the order of `a`.
    pub layers: Vec<Group>,
    /// The same for the networks' outputs. If one has more, as with a larger vocabulary, those are left out.
    pub outputs: Distance,
    /// If the networks take tokens.
    pub divergence: Option<Divergence>,
}

/// How the chances that `b` gives to the next token differ from those of `a`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The mean over the steps of KL(a ‖ b), in nats.
    pub mean_kl: f64,
    /// The largest at one step.
    pub max_kl: f64,
    /// The share of the steps at which both find the same token likeliest.
    pub agreement: f64,
}

/// A network that gives the outputs of its outermost layers side by side.
struct Tapped {
    executor: Executor,
    /// Where each layer's outputs start, and where the last one's end.
    bounds: Vec<usize>,
    output: Vec<f32>,
}

impl Tapped {
    fn new(network: &Blueprint, hardware: &Hardware) -> Result<Self> {
        let (lowered, config) = (network.lowered(), network.own_config());
        let mut graph = lowered.graph.clone();
        let taps = Vec::from_iter(lowered.outputs.iter().map(|output| output.to_floats()));
        let all = graph.concat(&taps)?;
        let (program, tuning) = (
            Program::compile(&graph, all, 1..graph.node_count()),
            Tuning { multi_core: config.multi_core, tile_size: config.tile_size },
        );
        let plan =
            Plan::of_program(program, lowered.tensors.clone(), graph.context(), config.backend, tuning);
        let mut bounds = vec![0];
        taps.iter().for_each(|tap| bounds.push(bounds[bounds.len() - 1] + tap.width()));
        Ok(Self { executor: Executor::shared(hardware.devices(), plan, 1)?, bounds, output: Vec::new() })
    }

    fn width(&self) -> usize {
        self.bounds[self.bounds.len() - 1]
    }

    /// Takes the next piece of a sequence, or its first.
    fn run(&mut self, is_first: bool, input: &[f32]) -> Result<()> {
        if is_first {
            self.executor.reset_first(Source::Shared, 1);
        }
        std::mem::swap(&mut self.output, self.executor.run_first(Source::Shared, 1, input, Wanted::Outputs)?);
        Ok(())
    }

    fn layer(&self, layer: usize, step: usize) -> &[f32] {
        &self.output[step * self.width()..][self.bounds[layer]..self.bounds[layer + 1]]
    }
}

impl Behaviour {
    /// Each sequence is `[step, feature]`, and has been checked against both networks.
    pub(crate) fn of(networks: [&Blueprint; 2], sequences: &[Vec<f32>], hardware: &Hardware) -> Result<Self> {
        let width = networks[0].input().width();
        let [steps, longest] =
            [sequences.iter().map(Vec::len).sum(), sequences.iter().map(Vec::len).max().unwrap_or(0)]
                .map(|length| length / width);
        ensure!(steps > 0, Invalid, "the input has no steps");
        let (mut pairs, takes_tokens) = (matching_layers(networks), networks[0].input() == InputKind::Tokens);
        let last = networks.map(|network| network.layers().len() - 1);
        pairs.push(last);

        hardware.enter(|| {
            let mut sides = [Tapped::new(networks[0], hardware)?, Tapped::new(networks[1], hardware)?];
            sides
                .iter_mut()
                .try_for_each(|side| side.executor.require_context(Source::Shared, 1, longest))?;
            let is_causal = networks.iter().all(|network| network.is_causal());
            let piece =
                if is_causal { (PIECE / sides[0].width().max(sides[1].width())).max(1) } else { longest };
            let (mut sums, mut divergence) = (vec![Sums::default(); pairs.len()], Divergence::default());
            for (index, input) in
                sequences.iter().flat_map(|sequence| sequence.chunks(piece * width).enumerate())
            {
                let rows = input.len() / width;
                sides.iter_mut().try_for_each(|side| side.run(index == 0, input))?;
                let outputs =
                    |layers: [usize; 2], step| [0, 1].map(|side| sides[side].layer(layers[side], step));
                for (sums, &layers) in sums.iter_mut().zip(&pairs) {
                    *sums = (0..rows).map(|step| compare(outputs(layers, step))).fold(*sums, Sums::merge);
                }
                let each = (0..if takes_tokens { rows } else { 0 })
                    .into_par_iter()
                    .map(|step| diverge(outputs(last, step)));
                for (kl, agrees) in each.collect::<Vec<_>>() {
                    divergence.mean_kl += kl / steps as f64;
                    divergence.max_kl =
                        if kl > divergence.max_kl || kl.is_nan() { kl } else { divergence.max_kl };
                    divergence.agreement += f64::from(agrees);
                }
            }
            divergence.agreement /= steps as f64;
            let outputs = Distance::of(sums.pop().expect("the outputs were added"));
            let group = |(sums, [layer, _]): (Sums, &[usize; 2])| Group {
                name: networks[0].layers()[*layer].name().to_owned(),
                distance: Distance::of(sums),
            };
            let layers = sums.into_iter().zip(&pairs).map(group).collect();
            Ok(Self { steps, layers, outputs, divergence: takes_tokens.then_some(divergence) })
        })
    }
}

/// The indices of the layers with the same name and width.
fn matching_layers(networks: [&Blueprint; 2]) -> Vec<[usize; 2]> {
    let nothing = Tensor::new(&[0], &[]).expect("no values fill that shape");
    let mut sides = networks.map(|network| {
        Vec::from_iter(network.layers().iter().map(|layer| (format!("{}.", layer.name()), nothing.clone())))
    });
    names::strip_prefixes(&mut sides);
    let width = |side: usize, layer: usize| networks[side].lowered().outputs[layer].width();
    let theirs: HashMap<_, _> =
        sides[1].iter().enumerate().rev().map(|(index, (name, _))| (name, index)).collect();
    let find = |(ours, (name, _)): (usize, &(String, _))| Some([ours, *theirs.get(name)?]);
    sides[0]
        .iter()
        .enumerate()
        .filter_map(find)
        .filter(|&[ours, theirs]| width(0, ours) == width(1, theirs))
        .collect()
}

/// In units of the first side's length.
fn compare(values: [&[f32]; 2]) -> Sums {
    let runs = values.map(|values| Run { dtype: DType::F32, bytes: bytemuck::cast_slice(values) });
    let sums = Cpu::detect().compare(runs, values[0].len().min(values[1].len()));
    let unit = if sums.aa > 0.0 { sums.aa } else { 1.0 };
    Sums { aa: sums.aa / unit, bb: sums.bb / unit, ab: sums.ab / unit, gaps: sums.gaps / unit, ..sums }
}

/// KL(a ‖ b) over the tokens that both have, and whether the likeliest is the same.
fn diverge([a, b]: [&[f32]; 2]) -> (f64, bool) {
    let count = a.len().min(b.len());
    let [(a_top, a_shift), (b_top, b_shift)] = [&a[..count], &b[..count]].map(|logits| {
        let top = (1..count).fold(0, |best, token| if logits[token] > logits[best] { token } else { best });
        let peak = f64::from(logits[top]);
        (top, peak + logits.iter().map(|&logit| (f64::from(logit) - peak).exp()).sum::<f64>().ln())
    });
    let logarithms = a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - a_shift, f64::from(b) - b_shift));
    let terms = logarithms.filter(|&(a, _)| a != f64::NEG_INFINITY).map(|(a, b)| a.exp() * (a - b));
    (terms.sum(), a_top == b_top)
}
