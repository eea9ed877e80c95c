//! A network as a plain object, for programs that have no ECS.

use std::path::Path;

use bevy_ecs::prelude::{Entity, Schedule, World};
use ndarray::{Array3, ArrayView2, ArrayView3};
use neurula_tensor::ensure;

use crate::{
    Blueprint, Brain, Checkpoint, DynamicInput, DynamicOutput, Error, ExecConfig, Faults, Hardware,
    InputKind, Result, Tensor, Tokens, dna::Parameters, layers::Registry, plugin::private_world, reset_state,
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
    /// Whether the agents have taken a step since they were last reset.
    started: bool,
}

impl Model {
    /// Runs `blueprint` on the default [`Hardware`].
    pub fn new(blueprint: Blueprint) -> Self {
        Self::with_hardware(blueprint, Hardware::default())
    }

    /// Runs `blueprint` on the given threads and GPU.
    pub fn with_hardware(blueprint: Blueprint, hardware: Hardware) -> Self {
        let (mut world, schedule) = private_world(hardware);
        let network = blueprint.clone().spawn_in(&mut world);
        Self { blueprint, world, schedule, network, agents: Vec::new(), started: false }
    }

    /// Loads a Hugging Face folder, a hub id, or a file that [`Model::save`] wrote. For a file with layers
    /// of your own, use [`Checkpoint::blueprint`].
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

    /// Runs sequences from their start, and returns `[batch, step, outputs]`.
    pub fn forward(&mut self, input: impl Sequences) -> Result<Array3<f32>> {
        self.reset();
        self.feed(input)
    }

    /// Continues the sequences of the last call, which must have been as many.
    pub fn feed(&mut self, input: impl Sequences) -> Result<Array3<f32>> {
        let ((batch, steps), outputs) = (input.check(&self.blueprint)?, self.blueprint.outputs());
        let running = self.agents.len();
        ensure!(
            !self.started || batch == running,
            Invalid,
            "{running} sequences are under way, but {batch} were fed"
        );
        if batch * steps == 0 {
            return Ok(Array3::zeros((batch, steps, outputs)));
        }
        for agent in self.agents.drain(batch.min(running)..) {
            self.world.despawn(agent);
        }
        let newcomers = (running..batch).map(|_| (Brain::shared(self.network), DynamicOutput::default()));
        self.agents.extend(self.world.spawn_batch(newcomers));
        for (row, &agent) in self.agents.iter().enumerate() {
            input.give(row, self.world.entity_mut(agent));
        }
        self.schedule.run(&mut self.world);
        self.world.clear_trackers();
        // The only network here needs no naming.
        self.world.resource::<Faults>().check().map_err(|error| match error {
            Error::At { inner, .. } => *inner,
            other => other,
        })?;
        self.started = true;

        let rows = self.agents.iter().filter_map(|&agent| self.world.get::<DynamicOutput>(agent));
        let values = rows.map(|output| &output.0[..]).collect::<Vec<_>>().concat();
        Ok(Array3::from_shape_vec((batch, steps, outputs), values).expect("every agent ran"))
    }

    /// Forgets the sequences under way.
    pub fn reset(&mut self) {
        self.agents.iter().for_each(|&agent| reset_state(self.world.entity_mut(agent)));
        self.started = false;
    }
}

impl Parameters for Model {
    fn tensors(&self) -> Vec<(String, Tensor)> {
        self.blueprint.tensors()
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
        fn give(&self, row: usize, agent: EntityWorldMut<'_>);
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

        fn give(&self, row: usize, mut agent: EntityWorldMut<'_>) {
            agent.insert(DynamicInput(self.index_axis(ndarray::Axis(0), row).iter().copied().collect()));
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

        fn give(&self, row: usize, mut agent: EntityWorldMut<'_>) {
            agent.insert(Tokens(self.row(row).iter().filter_map(|&id| id.try_into().ok()).collect()));
        }
    }
}
