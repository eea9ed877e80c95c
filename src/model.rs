//! A network as a plain object, for programs that have no ECS.
//!
//! A model is an executor with one shared agent for each sequence of the batch. It follows the same rules of placement as a
//! network in a world, before each call.

use std::{ops::Range, path::Path};

use ndarray::{Array2, Array3, ArrayView2, ArrayView3, s};
use neurula_runtime::{Executor, Wanted};
use neurula_systems::{HardwareInternals, Placer};
use neurula_tensor::{Source, ensure, platform::memory};

use crate::{
    Backend, Blueprint, Checkpoint, Error, ExecConfig, Hardware, InputKind, Result, Tensor, dna::Parameters,
    layers::Registry,
};

/// A network that runs batches of sequences on its own weights: ndarray in, ndarray out.
///
/// ```
/// use neurula::{ndarray::Array3, prelude::*};
///
/// let blueprint = Network::builder(8).layer(Mamba::new()).layer(Linear::new(2)).build()?;
/// let mut model = Model::new(blueprint);
/// let output = model.forward(Array3::<f32>::ones((3, 5, 8)).view())?;
/// assert_eq!(output.dim(), (3, 5, 2));
/// # Ok::<(), neurula::Error>(())
/// ```
pub struct Model {
    blueprint: Blueprint,
    executor: Executor,
    placer: Placer,
    /// The steps that the agents have taken since they were last reset.
    steps: usize,
}

neurula_tensor::debug_fields!(Model: steps);

impl Model {
    /// Runs `blueprint` on the default [`Hardware`].
    pub fn new(blueprint: Blueprint) -> Self {
        Self::with_hardware(blueprint, Hardware::default())
    }

    /// Runs `blueprint` on the given threads and GPU.
    pub fn with_hardware(blueprint: Blueprint, hardware: Hardware) -> Self {
        Self {
            placer: Placer::new(&blueprint),
            blueprint,
            executor: Executor::new(hardware.devices()),
            steps: 0,
        }
    }

    /// Loads a Hugging Face folder, a hub id, a GGUF, or a file that [`Model::save`] wrote. For bytes in
    /// memory, or layers of your own, use [`Checkpoint::blueprint`].
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Checkpoint::open(source)?.blueprint(&Registry::default())?))
    }

    /// See [`save`](crate::save()).
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        crate::save(&self.blueprint, path)
    }

    /// The network. Clone and spawn it to use it in a world.
    pub fn blueprint(&self) -> &Blueprint {
        &self.blueprint
    }

    /// Changes where and how the network runs. Sequences under way carry on.
    pub fn set_config(&mut self, config: ExecConfig) {
        self.blueprint = self.blueprint.clone().config(config);
    }

    /// Where the network ran last, or [`Backend::Auto`] if it has not run.
    pub fn backend(&self) -> Backend {
        self.placer.backend()
    }

    /// Runs sequences from their start, and returns `[batch, step, outputs]`.
    pub fn forward(&mut self, input: impl Sequences) -> Result<Array3<f32>> {
        self.reset();
        self.feed(input)
    }

    /// Continues the sequences of the last call, which must have been as many.
    pub fn feed(&mut self, input: impl Sequences) -> Result<Array3<f32>> {
        let (batch, steps) = self.admit(&input)?;
        let bytes = (batch * steps).saturating_mul(4 * self.blueprint.outputs());
        memory::require(bytes, format_args!("the outputs of {batch} sequences of {steps} steps"))?;
        let outputs = if batch * steps == 0 {
            Vec::new()
        } else {
            std::mem::take(self.run(&input, batch, 0..steps, steps, Wanted::Outputs)?)
        };
        Ok(Array3::from_shape_vec((batch, steps, self.blueprint.outputs()), outputs)
            .expect("every sequence ran"))
    }

    /// As [`Model::feed`], but returns only the last step, `[batch, outputs]`. The outputs of the others are not
    /// computed, so a long prompt takes little memory.
    pub fn feed_last(&mut self, input: impl Sequences) -> Result<Array2<f32>> {
        let (width, (batch, _)) = (self.blueprint.outputs(), input.check(&self.blueprint)?);
        let outputs = self.run_to_last(&input, Wanted::Outputs)?;
        let sequences = outputs.chunks((outputs.len() / batch.max(1)).max(1));
        let last = Vec::from_iter(sequences.map(|steps| &steps[steps.len() - width..])).concat();
        Ok(Array2::from_shape_vec((batch, width), last).expect("every sequence ran"))
    }

    /// Continues one sequence, and samples the next token where the logits are, unless they are not sound.
    #[cfg(feature = "text")]
    pub(crate) fn feed_and_sample(
        &mut self,
        ids: &[u32],
        sampling: neurula_tensor::TokenSampling,
    ) -> Result<Option<u32>> {
        let token = self
            .run_to_last(&ndarray::aview1(ids).insert_axis(ndarray::Axis(0)), Wanted::Token(sampling))?[0];
        Ok((!token.is_nan()).then_some(token as u32))
    }

    /// Computes as few outputs as it can before the last, and returns those of its last run.
    fn run_to_last(&mut self, input: &impl Sequences, wanted: Wanted) -> Result<&[f32]> {
        /// The most steps in one run.
        const PIECE: usize = 256;
        let (batch, steps) = self.admit(input)?;
        ensure!(steps > 0, Invalid, "the input has no steps, so none is the last");
        if batch == 0 {
            return Ok(&[]);
        }
        let silent = if self.blueprint.is_causal() { steps - 1 } else { 0 };
        for first in (0..silent).step_by(PIECE) {
            self.run(input, batch, first..silent.min(first + PIECE), steps, Wanted::Nothing)?;
        }
        Ok(self.run(input, batch, silent..steps, steps, wanted)?)
    }

    /// Checks that the sequences can go on with `input`, and returns its batch size and its steps.
    fn admit(&self, input: &impl Sequences) -> Result<(usize, usize)> {
        let ((batch, steps), running) = (input.check(&self.blueprint)?, self.executor.agents());
        ensure!(
            self.steps == 0 || batch == running,
            Invalid,
            "{running} sequences are under way, but {batch} were fed"
        );
        Ok((batch, steps))
    }

    /// Runs some `steps` of `input`, unless its steps up to `end` would be over the context.
    fn run(
        &mut self,
        input: &impl Sequences,
        batch: usize,
        steps: Range<usize>,
        end: usize,
        wanted: Wanted,
    ) -> Result<&mut Vec<f32>> {
        let mut numbers = Vec::new();
        memory::require(4 * batch * steps.len() * self.blueprint.input().width(), "the input")?;
        input.append(0..batch, steps.clone(), &mut numbers);
        let mut attempt = || {
            self.executor.take_advance(Source::Shared);
            self.prepare(batch)?;
            self.executor.require_context(Source::Shared, batch, end - steps.start)?;
            let Err(error) = self.executor.run_first(Source::Shared, batch, &numbers, wanted) else {
                return Ok(());
            };
            // The state has taken the input, and its outputs are gone. Only sequences that had just begun can be repeated.
            if self.executor.take_advance(Source::Shared) {
                ensure!(self.steps == 0, Lost, "{error}; the sequences under way must start again");
                self.reset();
            }
            Err(error)
        };
        // The second attempt moves a network that the GPU has no room for, unless it is pinned.
        let ran = attempt()
            .or_else(|error| if matches!(error.cause(), Error::Device(_)) { attempt() } else { Err(error) });
        if ran.as_ref().is_err_and(|error| matches!(error.cause(), Error::Lost(_))) {
            self.reset();
        }
        ran?;
        self.steps += steps.len();
        Ok(self.executor.last_outputs(Source::Shared))
    }

    /// Brings the plan up to date, and has an agent for each of this many sequences.
    fn prepare(&mut self, batch: usize) -> Result<()> {
        let loss = self.executor.has_lost_gpu().then(|| self.executor.leave_lost_gpu(&|_| None));
        let expected = [batch.saturating_sub(self.executor.agents()), 0, 0];
        let replanned = self.placer.update(&self.blueprint, &mut self.executor, expected, loss.is_some());
        loss.map_or(Ok(()), |loss| loss.error(0).map_or(loss.recovery, Err)).and(replanned)?;
        self.executor.set_shared_agents(batch)?;
        if self.executor.compact_if_due() {
            self.executor.devices().release_freed();
        }
        Ok(())
    }

    /// Forgets the sequences under way.
    pub fn reset(&mut self) {
        self.executor.reset_first(Source::Shared, self.executor.agents());
        self.steps = 0;
    }
}

impl Parameters for Model {
    fn tensors(&self) -> Vec<(String, Tensor)> {
        self.blueprint.tensors()
    }

    fn comparable(&self) -> Vec<(String, Tensor)> {
        self.blueprint.comparable()
    }

    fn options(&self) -> crate::analysis::Options {
        self.blueprint.options()
    }
}

/// What a [`Model`] takes: numbers as a view of `[batch, step, features]`, or token ids of any integer
/// type as a view of `[batch, step]`.
pub trait Sequences: sealed::Sequences {}

impl<T: sealed::Sequences> Sequences for T {}

mod sealed {
    use super::*;

    pub trait Sequences {
        /// Returns the batch size and the number of steps.
        fn check(&self, network: &Blueprint) -> Result<(usize, usize)>;
        /// Appends some steps of some sequences, with token ids as numbers.
        fn append(&self, rows: Range<usize>, steps: Range<usize>, numbers: &mut Vec<f32>);
    }

    impl Sequences for ArrayView3<'_, f32> {
        fn check(&self, network: &Blueprint) -> Result<(usize, usize)> {
            let ((batch, steps, width), takes) = (self.dim(), network.input());
            ensure!(
                takes == InputKind::Features(width),
                Invalid,
                "the input has {width} features, but the network takes {takes}"
            );
            Ok((batch, steps))
        }

        fn append(&self, rows: Range<usize>, steps: Range<usize>, numbers: &mut Vec<f32>) {
            let part = self.slice(s![rows, steps, ..]);
            match part.as_slice() {
                Some(values) => numbers.extend_from_slice(values),
                None => numbers.extend(part),
            }
        }
    }

    impl<T: Copy + TryInto<u32> + std::fmt::Display> Sequences for ArrayView2<'_, T> {
        fn check(&self, network: &Blueprint) -> Result<(usize, usize)> {
            let takes = network.input();
            ensure!(
                takes == InputKind::Tokens,
                Invalid,
                "the input is token ids, but the network takes {takes}"
            );
            let size = network.vocabulary().unwrap_or(0);
            for ((row, step), &id) in self.indexed_iter() {
                let known = id.try_into().is_ok_and(|id| (id as usize) < size);
                ensure!(
                    known,
                    Invalid,
                    "token id {id} at [{row}, {step}] is out of range for a vocabulary of {size}"
                );
            }
            Ok(self.dim())
        }

        fn append(&self, rows: Range<usize>, steps: Range<usize>, numbers: &mut Vec<f32>) {
            numbers.extend(
                self.slice(s![rows, steps]).iter().filter_map(|&id| Some(id.try_into().ok()? as f32)),
            );
        }
    }
}
