//! Fitting inputs to targets.
//!
//! This is supervised learning without gradients: the fitness is minus the mean squared error, or minus the
//! cross-entropy if the targets are classes. All members of a generation get the same random samples. The data is not
//! shuffled before its end is held out.

use std::{ops::Range, path::Path};

use neurula_tensor::{Context, ensure};

use super::split;
use crate::{
    Blueprint, Checkpoint, Error, InputKind, Result, Tensor,
    evolution::{Episodes, Members, Scores, Task, task::Pace},
};

/// Samples with the outputs that they should give. An episode is one sample, and the fitness is minus the loss.
#[derive(Clone)]
pub struct Dataset {
    inputs: Vec<f32>,
    targets: Vec<f32>,
    features: usize,
    outputs: usize,
    has_classes: bool,
    /// By purpose.
    parts: [Range<usize>; 3],
}

neurula_tensor::debug_fields!(Dataset: features, outputs, parts);

impl Dataset {
    /// `input` is `[samples, features]`, or `[samples, steps, features]` with only the last step judged. `target`
    /// is `[samples, outputs]` for the mean squared error, or `[samples]` with the numbers of classes for the
    /// cross-entropy. The share `held_out` at the end is kept from training.
    pub fn new(input: &Tensor, target: &Tensor, held_out: f64) -> Result<Self> {
        let (&[samples, features] | &[samples, _, features]) = input.shape() else {
            let shape = input.shape();
            return Err(Error::Invalid(format!(
                "`input` must have two or three dimensions, not shape {shape:?}"
            )));
        };
        let (shape, inputs, targets) = (target.shape(), input.to_vec(), target.to_vec());
        ensure!(
            matches!(*shape, [count] | [count, _] if count == samples),
            Invalid,
            "`target` must have one or two dimensions, the first being {samples}, not shape {shape:?}"
        );
        ensure!(!inputs.is_empty() && !targets.is_empty(), Invalid, "the dataset is empty");
        ensure!(
            inputs.iter().chain(&targets).all(|value| value.is_finite()),
            Invalid,
            "the dataset holds NaN or infinity"
        );
        let has_classes = shape.len() == 1;
        ensure!(
            !has_classes || targets.iter().all(|class| class.fract() == 0.0 && *class >= 0.0),
            Invalid,
            "a `target` of one dimension holds classes, which count from 0; give other values the shape [{samples}, 1]"
        );
        let outputs =
            if has_classes { (targets.iter().copied().fold(0.0, f32::max) + 1.0) as usize } else { shape[1] };
        Ok(Self {
            inputs,
            targets,
            features,
            outputs,
            has_classes,
            parts: split(samples, held_out, 1, "samples")?,
        })
    }

    /// From the tensors `input` and `target` of a file.
    pub fn open(path: impl AsRef<Path>, held_out: f64) -> Result<Self> {
        let file = Checkpoint::open_file(&path)?;
        file.require("input")
            .and_then(|input| Self::new(input, file.require("target")?, held_out))
            .in_file(path)
    }

    /// The numbers in a step of the input.
    pub fn features(&self) -> usize {
        self.features
    }

    /// The outputs or the classes.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    fn loss(&self, sample: usize, outputs: &[f32]) -> f64 {
        let outputs = outputs.iter().map(|&output| f64::from(output));
        if !self.has_classes {
            let errors = outputs
                .zip(&self.targets[sample * self.outputs..])
                .map(|(output, &target)| output - f64::from(target));
            return errors.map(|error| error * error).sum::<f64>() / self.outputs as f64;
        }
        let right = outputs.clone().nth(self.targets[sample] as usize).unwrap_or(f64::NAN);
        let most = outputs.clone().fold(right, f64::max);
        outputs.map(|output| (output - most).exp()).sum::<f64>().ln() + most - right
    }
}

impl Task for Dataset {
    fn name(&self) -> String {
        let [inputs, targets] =
            [&self.inputs, &self.targets].map(|values| crc32fast::hash(bytemuck::cast_slice(values)));
        format!(
            "dataset {inputs:08x}{targets:08x}, {} + {} samples",
            self.parts[0].len(),
            2 * self.parts[1].len()
        )
    }

    fn check(&self, network: &Blueprint) -> Result<()> {
        let (Self { features, outputs, .. }, input, own) = (self, network.input(), network.outputs());
        ensure!(
            (input, own) == (InputKind::Features(*features), *outputs),
            Invalid,
            "the dataset has {features} features and {outputs} outputs, but the network takes {input} and has {own} outputs"
        );
        Ok(())
    }

    fn pace(&self) -> Pace {
        Pace::Sequences(self.inputs.len() / self.parts[2].end / self.features)
    }

    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores> {
        let (part, length) = (&self.parts[episodes.purpose as usize], self.inputs.len() / self.parts[2].end);
        let mut fitness = vec![0.0; members.count()];
        for sample in episodes.choose(part.len()).map(|index| part.start + index) {
            let outputs = members.forward(&self.inputs[sample * length..][..length])?;
            for (fitness, steps) in
                fitness.iter_mut().zip(outputs.chunks(length / self.features * self.outputs))
            {
                *fitness -= self.loss(sample, &steps[steps.len() - self.outputs..]) / episodes.count as f64;
            }
        }
        Ok(Scores::new(fitness))
    }
}
