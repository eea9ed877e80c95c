//! Fitting inputs to targets.
//!
//! This is supervised learning without gradients: the fitness is minus the mean squared error, or minus the
//! cross-entropy if the targets are classes. All members of a generation get the same random samples. Data often comes
//! sorted, so what is held out is a random part of it, with each class in its share.

#[cfg(feature = "csv")]
pub mod from_csv;
#[cfg(feature = "csv")]
pub mod predictions;
#[cfg(feature = "cli")]
pub mod usual;

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    path::Path,
};

use neurula_tensor::{Context, DType, DTypeInternals, TensorInternals, ensure};

use super::split;
use crate::{
    Blueprint, Checkpoint, Error, InputKind, Noise, Result, Tensor,
    evolution::{
        Episodes, Members, Purpose, Scores, Task,
        preparation::normalizing::Moments,
        task::{Actions, Errors, GivenTable, Outline, Pace, Samples, choice},
    },
    files::{Columns, Provenance},
};

/// About how many numbers all members take and give in one call.
const BATCH_NUMBERS: usize = 1 << 20;

/// Samples with the outputs that they should give. An episode is one sample, and the fitness is minus the loss.
#[derive(Clone)]
pub struct Dataset {
    inputs: Vec<f32>,
    targets: Vec<f32>,
    features: usize,
    outputs: usize,
    has_classes: bool,
    /// If it came from a table.
    columns: Option<Columns>,
    /// If `inputs` has those columns in another order.
    given: Option<GivenTable>,
    /// Why only a stored run may use the data, if that is so.
    flaw: Option<Error>,
    /// The samples in the order in which they are split, unless that is their own, as in a run of version 1.
    order: Option<Vec<usize>>,
    /// By purpose: its places in that order.
    parts: [Range<usize>; 3],
}

neurula_tensor::debug_fields!(Dataset: features, outputs, parts);

impl Dataset {
    /// `input` is `[samples, features]`, or `[samples, steps, features]` with only the last step judged. `target`
    /// is `[samples, outputs]` for the mean squared error, or `[samples]` with the numbers of classes, as integers, for the
    /// cross-entropy. A random share `held_out`, which is always the same, is kept from training.
    pub fn new(input: &Tensor, target: &Tensor, held_out: f64) -> Result<Self> {
        Self::named(input, target, held_out, None)
    }

    fn named(input: &Tensor, target: &Tensor, held_out: f64, columns: Option<Columns>) -> Result<Self> {
        let whole = Self::whole(input, target, columns)?;
        let samples = whole.parts[2].end;
        let order = Some(shuffled(samples, whole.has_classes.then_some(&whole.targets)));
        Ok(Self { order, parts: split(samples, held_out, 1, "samples")?, ..whole })
    }

    /// With all its samples in the part of the verdict.
    fn whole(input: &Tensor, target: &Tensor, columns: Option<Columns>) -> Result<Self> {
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
        let is_whole = targets.iter().all(|target| target.fract() == 0.0);
        let has_classes = shape.len() == 1 && is_whole;
        let largest = targets.iter().copied().fold(0.0, f32::max);
        let is_ambiguous = has_classes && largest > 1.0 && target.dtype().is_float();
        if has_classes
            && (targets.iter().any(|&class| class < 0.0) || is_ambiguous && largest > samples as f32)
        {
            return Err(ambiguity(samples));
        }
        let names = columns.as_ref().map(|own| [&own.features[..], std::slice::from_ref(&own.target)]);
        let rounding = require_f32_holds(input, &inputs, features, ("input", names.map(|own| own[0])))
            .and_then(|()| {
                require_f32_holds(
                    target,
                    &targets,
                    targets.len() / samples,
                    ("target", names.map(|own| own[1])),
                )
            });
        let classes = columns.as_ref().map_or((largest + 1.0) as usize, |own| own.classes.len());
        let outputs = if has_classes { classes } else { targets.len() / samples };
        Ok(Self {
            order: None,
            given: None,
            columns,
            inputs,
            targets,
            features,
            outputs,
            has_classes,
            flaw: is_ambiguous.then(|| ambiguity(samples)).or(rounding.err()),
            parts: [0..0, 0..0, 0..samples],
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

    fn sample(&self, place: usize) -> usize {
        self.order.as_ref().map_or(place, |order| order[place])
    }

    fn input(&self, sample: usize) -> &[f32] {
        let length = self.inputs.len() / self.parts[2].end;
        &self.inputs[sample * length..][..length]
    }

    /// Shows `visit` each member's number, each of the samples at these `places`, and the outputs of its last step.
    fn run(
        &self,
        members: &mut Members,
        places: Vec<usize>,
        mut visit: impl FnMut(usize, usize, &[f32]),
    ) -> Result<()> {
        let samples = Vec::from_iter(places.into_iter().map(|place| self.sample(place)));
        let steps = self.input(0).len() / self.features;
        let numbers = members.count() * steps * (self.features + self.outputs);
        let batch = if members.are_memoryless() { (BATCH_NUMBERS / numbers.max(1)).max(1) } else { 1 };
        for batch in samples.chunks(batch) {
            let outputs =
                members.forward(&Vec::from_iter(batch.iter().map(|&sample| self.input(sample))).concat())?;
            for (member, outputs) in outputs.chunks(batch.len() * steps * self.outputs).enumerate() {
                for (&sample, steps) in batch.iter().zip(outputs.chunks(steps * self.outputs)) {
                    visit(member, sample, &steps[steps.len() - self.outputs..]);
                }
            }
        }
        Ok(())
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

fn ambiguity(samples: usize) -> Error {
    Error::Invalid(format!(
        "`target` holds whole numbers, which could be classes or amounts; store classes as integers from 0, or give amounts \
         the shape [{samples}, 1]"
    ))
}

/// Fails if a column of `tensor` is so far from zero that its `rounded` values have lost much of its variation. The tensor has
/// a `name`, and its columns may have `names`.
fn require_f32_holds(
    tensor: &Tensor,
    rounded: &[f32],
    columns: usize,
    (name, names): (&str, Option<&[String]>),
) -> Result<()> {
    /// The most that rounding may add, as a share of the variance.
    const MAX_ERROR: f64 = 1e-2;
    if tensor.dtype() == DType::F32 {
        return Ok(());
    }
    let mut exact = vec![0.0; rounded.len()];
    tensor.dtype().decode_f64(&tensor.contents(), &mut exact);
    for column in 0..columns {
        let pairs = exact.iter().zip(rounded).skip(column).step_by(columns);
        let first = exact[column];
        let mean = first + pairs.clone().map(|(x, _)| x - first).sum::<f64>() / pairs.len() as f64;
        let variance: f64 = pairs.clone().map(|(x, _)| (x - mean).powi(2)).sum();
        let error: f64 = pairs.map(|(x, &rounded)| (x - f64::from(rounded)).powi(2)).sum();
        ensure!(
            variance == 0.0 || error <= MAX_ERROR * variance,
            Invalid,
            "column {} varies too little around {mean:.0} for a network's f32; subtract that from it",
            names.map_or(format!("{column} of `{name}`"), |names| format!("`{}`", names[column]))
        );
    }
    Ok(())
}

/// This many `samples` in a random order, in which each of their `classes` is spread evenly.
fn shuffled(samples: usize, classes: Option<&[f32]>) -> Vec<usize> {
    let mut order = Vec::from_iter(0..samples);
    order.sort_by_cached_key(|&sample| Noise::new(0).bits(sample as u64));
    let Some(classes) = classes else { return order };
    let (mut counts, mut ranks) = (HashMap::<u32, f64>::new(), vec![0.0; samples]);
    for &sample in &order {
        let count = counts.entry(classes[sample] as u32).or_default();
        (ranks[sample], *count) = (*count + 0.5, *count + 1.0);
    }
    order.sort_by_cached_key(|&sample| (ranks[sample] / counts[&(classes[sample] as u32)]).to_bits());
    order
}

impl Task for Dataset {
    fn name(&self) -> String {
        let [inputs, targets] =
            [&self.inputs, &self.targets].map(|values| crc32fast::hash(bytemuck::cast_slice(values)));
        format!(
            "dataset {inputs:08x}{targets:08x}, {} + {} samples{}",
            self.parts[0].len(),
            2 * self.parts[1].len(),
            if self.order.is_some() { " at random" } else { "" }
        )
    }

    fn check(&self, network: &Blueprint) -> Result<()> {
        let (Self { features, outputs, .. }, input, own) = (self, network.input(), network.outputs());
        ensure!(
            (input, own) == (InputKind::Features(*features), *outputs),
            Invalid,
            "the dataset has {features} features and {outputs} outputs, but the network takes {input} and has {own} outputs"
        );
        // A network that has learned on the same columns in another order would take each for another.
        if let (Some(learned), Some(given)) =
            (Provenance::of(network).and_then(|own| own.columns.as_ref()), &self.columns)
            && HashSet::<&String>::from_iter(&learned.features) == HashSet::from_iter(&given.features)
        {
            let (learned, given) = (&learned.features, &given.features);
            ensure!(
                learned == given,
                Invalid,
                "the network takes the columns {learned:?}; give the table that order"
            );
        }
        Ok(())
    }

    fn pace(&self) -> Pace {
        Pace::Sequences(self.inputs.len() / self.parts[2].end / self.features)
    }

    /// The verdict takes each of its samples once, and so does a trial that asks for as many.
    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores> {
        let part = &self.parts[episodes.purpose as usize];
        let places = match episodes.purpose {
            Purpose::Verdict => Vec::from_iter(part.clone()),
            Purpose::Trial if episodes.count >= part.len() => Vec::from_iter(part.clone()),
            _ => episodes.choose(part.len()).map(|place| part.start + place).collect(),
        };
        let (mut fitness, mut returns, count) = (vec![0.0; members.count()], Vec::new(), places.len() as f64);
        self.run(members, places, |member, sample, outputs| {
            let loss = self.loss(sample, outputs);
            fitness[member] -= loss / count;
            returns.extend((member == 0).then_some(-loss));
        })?;
        returns.into_iter().for_each(|score| members.note_return(score));
        Ok(Scores::new(fitness))
    }

    fn outline(&self) -> Outline {
        let actions = if self.has_classes { Actions::Choice } else { Actions::Outputs };
        Outline { actions, floor: None, columns: self.columns.clone() }
    }

    fn samples(&self) -> Option<&dyn Samples> {
        Some(self)
    }
}

impl Samples for Dataset {
    fn moments(&self) -> Option<(Moments, Option<Moments>)> {
        let (mut inputs, mut targets) =
            (Moments::new(self.features), (!self.has_classes).then(|| Moments::new(self.outputs)));
        for &sample in &self.order.as_ref()?[self.parts[0].clone()] {
            inputs.watch(self.input(sample));
            targets
                .iter_mut()
                .for_each(|targets| targets.watch(&self.targets[sample * self.outputs..][..self.outputs]));
        }
        Some((inputs, targets))
    }

    fn check_new_run(&self) -> Result<()> {
        self.flaw.clone().map_or(Ok(()), Err)
    }

    fn as_stored(&self, name: &str) -> Option<Box<dyn Task>> {
        let is_in_order = self.name().strip_suffix(" at random") == Some(name);
        is_in_order.then(|| Box::new(Self { order: None, ..self.clone() }) as _)
    }

    fn given_table(&self) -> Option<&GivenTable> {
        self.given.as_ref()
    }

    fn errors(&self, champion: &mut Members) -> Result<Errors> {
        let mut errors =
            if self.has_classes { Errors::Classes(Vec::new()) } else { Errors::Amounts(Vec::new()) };
        self.run(champion, self.parts[2].clone().collect(), |_, sample, outputs| match &mut errors {
            Errors::Classes(pairs) => pairs.push([self.targets[sample] as usize, choice(outputs)]),
            Errors::Amounts(pairs) => {
                pairs.extend(
                    self.targets[sample * self.outputs..]
                        .iter()
                        .zip(outputs)
                        .map(|(&right, &given)| [right, given]),
                );
            }
        })?;
        Ok(errors)
    }
}
