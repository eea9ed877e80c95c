//! A network as a plain object, for programs that have no ECS.

use std::{ops::Range, path::Path};

use bevy_ecs::prelude::{Entity, Schedule, World};
use ndarray::{Array2, Array3, ArrayView2, ArrayView3, Axis, s};
use neurula_systems::Wanted;
use neurula_tensor::{ensure, memory};

use crate::{
    Backend, Blueprint, Brain, Checkpoint, DynamicInput, DynamicOutput, Error, ExecConfig, Faults, Hardware,
    InputKind, Placement, Result, Tensor, Tokens, dna::Parameters, layers::Registry, plugin::private_world,
    reset_state,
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
    world: World,
    schedule: Schedule,
    network: Entity,
    /// One for each sequence of the batch.
    agents: Vec<Entity>,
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
        let (mut world, schedule) = private_world(hardware);
        let network = blueprint.clone().spawn_in(&mut world);
        Self { blueprint, world, schedule, network, agents: Vec::new(), steps: 0 }
    }

    /// Loads a Hugging Face folder, a hub id, a GGUF, or a file that [`Model::save`] wrote. For bytes in
    /// memory, or layers of your own, use [`Checkpoint::blueprint`].
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Checkpoint::open(source)?.blueprint(&Registry::default())?))
    }

    /// See [`save`](crate::save).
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
        self.world.entity_mut(self.network).insert(config);
    }

    /// Where the network ran last, or [`Backend::Auto`] if it has not run.
    pub fn backend(&self) -> Backend {
        self.world.get::<Placement>(self.network).map_or(Backend::Auto, |placement| placement.backend)
    }

    /// Runs sequences from their start, and returns `[batch, step, outputs]`.
    pub fn forward(&mut self, input: impl Sequences) -> Result<Array3<f32>> {
        self.reset();
        self.feed(input)
    }

    /// Continues the sequences of the last call, which must have been as many.
    pub fn feed(&mut self, input: impl Sequences) -> Result<Array3<f32>> {
        let (batch, steps) = self.admit(&input)?;
        // The runtime, the components and the array each hold them.
        let bytes = (batch * steps).saturating_mul(12 * self.blueprint.outputs());
        memory::require(bytes, format_args!("the outputs of {batch} sequences of {steps} steps"))?;
        self.run(&input, batch, 0..steps, Wanted::Outputs)?;
        Ok(self.outputs(batch, steps))
    }

    /// As [`Model::feed`], but returns only the last step, `[batch, outputs]`. The outputs of the others are not
    /// computed, so a long prompt takes little memory.
    pub fn feed_last(&mut self, input: impl Sequences) -> Result<Array2<f32>> {
        let (batch, steps) = self.run_to_last(&input, Wanted::Outputs)?;
        Ok(self.outputs(batch, steps).index_axis(Axis(1), steps - 1).to_owned())
    }

    /// Continues one sequence, and draws the next token where the logits are, unless they are not sound.
    #[cfg(feature = "text")]
    pub(crate) fn feed_and_draw(&mut self, ids: &[u32], draw: neurula_tensor::Draw) -> Result<Option<u32>> {
        self.run_to_last(&ndarray::aview1(ids).insert_axis(Axis(0)), Wanted::Token(draw))?;
        let drawn = self.world.get::<DynamicOutput>(self.agents[0]).expect("the agent ran").0[0];
        Ok((!drawn.is_nan()).then_some(drawn as u32))
    }

    /// Computes as few outputs as it can before the last. Returns the batch size and the steps of the last tick.
    fn run_to_last(&mut self, input: &impl Sequences, wanted: Wanted) -> Result<(usize, usize)> {
        /// The most steps in one tick.
        const PIECE: usize = 256;
        let (batch, steps) = self.admit(input)?;
        ensure!(steps > 0, Invalid, "the input has no steps, so none is the last");
        let silent = if self.blueprint.is_causal() { steps - 1 } else { 0 };
        for first in (0..silent).step_by(PIECE) {
            self.run(input, batch, first..silent.min(first + PIECE), Wanted::Nothing)?;
        }
        self.run(input, batch, silent..steps, wanted)?;
        Ok((batch, steps - silent))
    }

    /// Checks that the sequences can go on with `input`, and returns its batch size and its steps.
    fn admit(&self, input: &impl Sequences) -> Result<(usize, usize)> {
        let ((batch, steps), running) = (input.check(&self.blueprint)?, self.agents.len());
        ensure!(
            self.steps == 0 || batch == running,
            Invalid,
            "{running} sequences are under way, but {batch} were fed"
        );
        let (end, context) = (self.steps + steps, self.blueprint.context().unwrap_or(usize::MAX));
        ensure!(
            end <= context,
            Invalid,
            "a sequence of {end} steps is over the network's {context} positions"
        );
        Ok((batch, steps))
    }

    fn run(
        &mut self,
        input: &impl Sequences,
        batch: usize,
        steps: Range<usize>,
        wanted: Wanted,
    ) -> Result<()> {
        if batch * steps.len() == 0 {
            return Ok(());
        }
        let running = self.agents.len();
        for agent in self.agents.drain(batch.min(running)..) {
            self.world.despawn(agent);
        }
        let newcomers = (running..batch).map(|_| (Brain::shared(self.network), DynamicOutput::default()));
        self.agents.extend(self.world.spawn_batch(newcomers));
        for (row, &agent) in self.agents.iter().enumerate() {
            input.give(row, steps.clone(), self.world.entity_mut(agent));
        }
        self.world.entity_mut(self.network).insert(wanted);
        let mut ran = self.tick();
        // The next tick moves a network that the GPU has no room for, unless it is pinned.
        if ran.as_ref().is_err_and(|error| matches!(error.cause(), Error::Device(_))) {
            ran = self.tick();
        }
        if ran.as_ref().is_err_and(|error| matches!(error.cause(), Error::Lost(_))) {
            self.reset();
        }
        ran?;
        self.steps += steps.len();
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        self.schedule.run(&mut self.world);
        self.world.clear_trackers();
        // The only network here needs no naming.
        self.world.resource::<Faults>().check().map_err(|error| match error {
            Error::At { inner, .. } => *inner,
            other => other,
        })
    }

    fn outputs(&self, batch: usize, steps: usize) -> Array3<f32> {
        let rows = self
            .agents
            .iter()
            .filter(|_| batch * steps > 0)
            .filter_map(|&agent| self.world.get::<DynamicOutput>(agent));
        let values = rows.map(|output| &output.0[..]).collect::<Vec<_>>().concat();
        Array3::from_shape_vec((batch, steps, self.blueprint.outputs()), values).expect("every agent ran")
    }

    /// Forgets the sequences under way.
    pub fn reset(&mut self) {
        self.agents.iter().for_each(|&agent| reset_state(self.world.entity_mut(agent)));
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
}

/// What a [`Model`] takes: numbers as a view of `[batch, step, features]`, or token ids of any integer
/// type as a view of `[batch, step]`.
pub trait Sequences: sealed::Sequences {}

impl<T: sealed::Sequences> Sequences for T {}

mod sealed {
    use bevy_ecs::world::EntityWorldMut;

    use super::*;

    pub trait Sequences {
        /// Returns the batch size and the number of steps.
        fn check(&self, network: &Blueprint) -> Result<(usize, usize)>;
        fn give(&self, row: usize, steps: Range<usize>, agent: EntityWorldMut<'_>);
        /// One sequence, with token ids as numbers.
        fn numbers(&self, row: usize) -> Vec<f32>;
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

        fn give(&self, row: usize, steps: Range<usize>, mut agent: EntityWorldMut<'_>) {
            agent.insert(DynamicInput(self.slice(s![row, steps, ..]).iter().copied().collect()));
        }

        fn numbers(&self, row: usize) -> Vec<f32> {
            self.slice(s![row, .., ..]).iter().copied().collect()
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

        fn give(&self, row: usize, steps: Range<usize>, mut agent: EntityWorldMut<'_>) {
            agent.insert(Tokens(
                self.slice(s![row, steps]).iter().filter_map(|&id| id.try_into().ok()).collect(),
            ));
        }

        fn numbers(&self, row: usize) -> Vec<f32> {
            self.row(row).iter().filter_map(|&id| Some(id.try_into().ok()? as f32)).collect()
        }
    }
}
