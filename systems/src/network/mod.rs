//! Networks: as entities, as owned values, and being built.
//!
//! A builder collects layers, and building lowers them to a checked blueprint with all its weights. Spawning a blueprint
//! makes a network entity with an entity for each layer, and reading those back gives a blueprint again.

pub mod blueprint;
pub mod placer;
pub mod tree;

use std::{any::Any, sync::Arc};

use bevy_ecs::{
    entity::{ComponentCloneCtx, SourceComponent},
    lifecycle::HookContext,
    prelude::*,
    world::DeferredWorld,
};
use neurula_layers::{Block, ExecConfig, Fill, lower};
use neurula_tensor::{InputKind, Noise, Result};

use self::blueprint::Blueprint;
use crate::resources::lifecycle_queue::{LifecycleQueue, with_resource};

/// What a network keeps of the files that it was loaded from, so that saving it can pass their tokenizer on. Only the
/// code that reads and writes files looks inside.
type Origin = Option<Arc<dyn Any + Send + Sync>>;

/// Marks an entity as a network. Its [`Layers`](neurula_layers::Layers) are entities related to it, and its [`ExecConfig`] flows
/// down to them. A clone of the entity gets copies of the layers, and no agents.
#[derive(Component, Debug)]
#[component(immutable, on_add = queue_network, clone_behavior = Custom(clone_with_layers))]
#[require(ExecConfig)]
#[cfg_attr(
    feature = "reflect",
    derive(bevy_reflect::Reflect),
    reflect(Component, Debug, from_reflect = false)
)]
pub struct Network {
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    input: InputKind,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    seed: u64,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    origin: Origin,
}

/// On an entity that will be a network once its file has been read. Its agents wait for that, and are no faults.
#[derive(Component, Default)]
pub struct Loading;

/// A query would miss a network that the host has disabled.
fn queue_network(world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    with_resource(world, move |queue: &mut LifecycleQueue| queue.networks.push(entity));
}

fn clone_with_layers(source: &SourceComponent<'_>, context: &mut ComponentCloneCtx<'_, '_>) {
    let Some(&Network { input, seed, ref origin }) = source.read() else { return };
    context.write_target_component(Network { input, seed, origin: origin.clone() });
    // Bevy clones the layer entities by itself only on request.
    if !context.linked_cloning() {
        let (original, clone) = (context.source(), context.target());
        context.queue_deferred(move |world, _| {
            tree::read(world, original)
                .into_iter()
                .flatten()
                .for_each(|block| _ = block.spawn_in(world, clone));
        });
    }
}

impl Network {
    /// Starts a network that takes this many numbers at each step.
    pub fn builder(features: usize) -> NetworkBuilder {
        NetworkBuilder::new(InputKind::Features(features))
    }

    /// Starts a network that takes a token id at each step. Its first layer is an `Embedding`.
    pub fn token_builder() -> NetworkBuilder {
        NetworkBuilder::new(InputKind::Tokens)
    }

    /// What the network takes at each step.
    pub fn input(&self) -> InputKind {
        self.input
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed
    }
}

/// Collects a network's layers. Shapes are inferred and checked at the end.
#[derive(Clone, Debug)]
#[must_use]
pub struct NetworkBuilder {
    input: InputKind,
    seed: u64,
    config: ExecConfig,
    blocks: Vec<Block>,
    origin: Origin,
}

impl NetworkBuilder {
    /// A network with no layers yet.
    pub fn new(input: InputKind) -> Self {
        Self { input, seed: 0, config: ExecConfig::default(), blocks: Vec::new(), origin: None }
    }

    /// Adds a layer at the end.
    pub fn layer(mut self, layer: impl Into<Block>) -> Self {
        self.blocks.push(layer.into());
        self
    }

    /// Sets the seed of the layers' first weights. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets the network's [`ExecConfig`].
    pub fn config(self, config: ExecConfig) -> Self {
        Self { config, ..self }
    }

    /// Checks the layers and draws the weights that they lack.
    pub fn build(self) -> Result<Blueprint> {
        let noise = Noise::new(self.seed);
        self.build_from(Fill::Random(noise))
    }

    /// Builds the network and spawns it.
    pub fn spawn(self, commands: &mut Commands<'_, '_>) -> Result<Entity> {
        Ok(self.build()?.spawn(commands))
    }
}

/// What neurula's other crates need of a [`NetworkBuilder`], and its users do not.
pub trait NetworkBuilderInternals: Sized {
    /// Builds the network with the weights of a file.
    fn build_from(self, fill: Fill<'_>) -> Result<Blueprint>;
}

impl NetworkBuilderInternals for NetworkBuilder {
    fn build_from(mut self, fill: Fill<'_>) -> Result<Blueprint> {
        let lowered = lower(self.input, &mut self.blocks, fill)?;
        Ok(Blueprint { parts: self, lowered })
    }
}
