//! Networks: as entities, as owned values, and being built.

use std::{any::Any, sync::Arc};

use bevy_ecs::prelude::*;
use neurula_layers::{Block, ExecConfig, Fill, Lowered};
use neurula_tensor::{
    Context, DType, Error, Init, InputKind, Noise, Parameter, Perturbation, Place, Program, Result, Tensor,
    reference,
};

use crate::{
    Brain,
    dna::{self, Genome, Layout, Parameters},
    fault, tree,
};

/// What a network keeps of the files that it was loaded from, so that saving it can pass their tokenizer on. Only the
/// code that reads and writes files looks inside.
type Origin = Option<Arc<dyn Any + Send + Sync>>;

/// Marks an entity as a network. Its [`Layers`](neurula_layers::Layers) are entities related to it, and its [`ExecConfig`] flows
/// down to them.
#[derive(Component, Debug)]
#[component(immutable)]
#[require(ExecConfig)]
pub struct Network {
    input: InputKind,
    seed: u64,
    origin: Origin,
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
    pub(crate) config: ExecConfig,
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

    /// Builds the network with the weights of a file.
    #[doc(hidden)]
    pub fn build_from(mut self, fill: Fill<'_>) -> Result<Blueprint> {
        let lowered = Lowered::new(self.input, &mut self.blocks, fill)?;
        Ok(Blueprint { parts: self, lowered })
    }
}

/// A checked network with its weights, outside any world. Clones share the weights.
///
/// ```
/// # use {neurula_layers::*, neurula_systems::*, neurula_tensor::DType};
/// let blueprint = Network::builder(8).layer(Gru::new(4).named("memory")).layer(Linear::new(2)).build()?;
/// let half = blueprint.freeze(&["memory"])?.convert(DType::F16)?;
/// assert_eq!((half.outputs(), half.layout().len()), (2, 178));
/// # Ok::<(), neurula_tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Blueprint {
    pub(crate) parts: NetworkBuilder,
    pub(crate) lowered: Lowered,
}

impl Blueprint {
    /// A copy of a network, or of an agent's network with that agent's weights.
    pub fn of(world: &mut World, entity: Entity) -> Result<Self> {
        if world.get::<Brain>(entity).is_none() {
            return Self::read(world, entity).at(|| fault::place(world, entity));
        }
        if let Some(perturbation) = world.get::<Brain>(entity).and_then(Brain::perturbation) {
            return Self::read(world, dna::network_of(world, entity))?.perturbed(perturbation);
        }
        let genome = dna::flatten(world, entity)?;
        Self::read(world, dna::network_of(world, entity))?.with_genome(&genome)
    }

    pub(crate) fn read(world: &World, entity: Entity) -> Result<Self> {
        let missing = || Error::Missing(format!("{entity} is not a network, or has been despawned"));
        let &Network { input, seed, ref origin } = world.get(entity).ok_or_else(missing)?;
        let config = world.get(entity).copied().unwrap_or_default();
        NetworkBuilder { input, seed, config, blocks: tree::read(world, entity)?, origin: origin.clone() }
            .build()
    }

    /// Spawns the network and its layers, and returns the network.
    pub fn spawn(self, commands: &mut Commands<'_, '_>) -> Entity {
        let mut entity = commands.spawn_empty();
        entity.queue(move |entity: EntityWorldMut<'_>| self.insert(entity));
        entity.id()
    }

    /// As [`Blueprint::spawn`], at once.
    pub fn spawn_in(self, world: &mut World) -> Entity {
        let entity = world.spawn_empty();
        let network = entity.id();
        self.insert(entity);
        network
    }

    fn insert(self, mut entity: EntityWorldMut<'_>) {
        let NetworkBuilder { input, seed, config, blocks, origin } = self.parts;
        let network = entity.insert((Network { input, seed, origin }, config)).id();
        let world = entity.into_world_mut();
        for block in blocks {
            block.spawn_in(world, network);
        }
    }

    /// What the network takes at each step.
    pub fn input(&self) -> InputKind {
        self.parts.input
    }

    /// One more than the largest token id that it takes, if it takes token ids.
    pub fn vocabulary(&self) -> Option<usize> {
        self.lowered.graph.vocabulary()
    }

    /// The most steps that an agent can take, if a table of positions limits them.
    pub fn context(&self) -> Option<usize> {
        self.lowered.graph.context()
    }

    /// How many numbers it gives at each step.
    pub fn outputs(&self) -> usize {
        self.lowered.output.width()
    }

    /// The layers, in order.
    pub fn layers(&self) -> &[Block] {
        &self.parts.blocks
    }

    /// Whether no step depends on a later one, so that a sequence may be fed in pieces.
    pub fn is_causal(&self) -> bool {
        self.lowered.graph.is_causal()
    }

    /// The same network with another [`ExecConfig`].
    pub fn config(self, config: ExecConfig) -> Self {
        Self { parts: self.parts.config(config), ..self }
    }

    /// The same network with every tensor rounded to `dtype`, apart from a normaliser's statistics. A
    /// block format goes only to matrices, as in [`Weights::convert`](neurula_layers::Weights::convert).
    pub fn convert(mut self, dtype: DType) -> Result<Self> {
        let statistics: Vec<_> = self
            .lowered
            .graph
            .parameters()
            .iter()
            .filter(|parameter| matches!(parameter.init, Init::Statistic(_)))
            .collect();
        Block::visit(&mut self.parts.blocks, &mut |layer, weights| {
            let before = weights.clone();
            weights.convert(dtype).at(|| Place::Layer(layer.to_owned()))?;
            for (name, tensor) in before.iter() {
                if statistics.iter().any(|parameter| parameter.name == format!("{layer}.{name}")) {
                    weights.insert(name, tensor.clone());
                }
            }
            Ok(())
        })?;
        self.parts.build()
    }

    /// The same network with these layers, and those nested in them, [frozen](neurula_layers::Weights::freeze).
    pub fn freeze(mut self, layers: &[impl AsRef<str>]) -> Result<Self> {
        let mut frozen = vec![false; self.lowered.layers.len()];
        for name in layers.iter().map(AsRef::as_ref) {
            let Some((_, parameters)) = self.lowered.layers.iter().find(|(layer, _)| layer == name) else {
                let known: Vec<_> = self.layers().iter().map(Block::name).collect();
                return Err(Error::Missing(format!(
                    "there is no layer `{name}`; the layers are {}",
                    known.join(", ")
                )));
            };
            parameters.clone().for_each(|index| frozen[self.lowered.holders[index]] = true);
        }
        let mut frozen = frozen.into_iter();
        Block::visit(&mut self.parts.blocks, &mut |_, weights| {
            frozen.next().into_iter().filter(|&is| is).for_each(|is| weights.freeze(is));
            Ok(())
        })?;
        self.parts.build()
    }

    /// The network that an agent with `perturbation` runs, with every tensor in f32.
    pub fn perturbed(self, perturbation: Perturbation) -> Result<Self> {
        perturbation.check()?;
        let mut genome = self.genome();
        for entry @ (_, parameter) in self.parameters().iter().enumerate() {
            perturbation.add_to(entry, &mut genome.values_mut()[parameter.genes.clone()]);
        }
        self.convert(DType::F32)?.with_genome(&genome)
    }

    /// The same network, with a note of where it was loaded from.
    #[doc(hidden)]
    pub fn with_origin(mut self, origin: impl Any + Send + Sync) -> Self {
        self.parts.origin = Some(Arc::new(origin));
        self
    }

    /// That note, if it has one of this type.
    #[doc(hidden)]
    pub fn origin<T: Any>(&self) -> Option<&T> {
        self.parts.origin.as_ref()?.downcast_ref()
    }

    /// The whole network as one program.
    #[doc(hidden)]
    pub fn program(&self) -> Program {
        Program::compile(&self.lowered.graph, self.lowered.output, 1..self.lowered.graph.node_count())
    }

    /// The declarations of the tensors, in the order of the genome.
    #[doc(hidden)]
    pub fn parameters(&self) -> &[Parameter] {
        self.lowered.graph.parameters()
    }

    /// The same network with other tensors where `replacement` gives one for a full name.
    #[doc(hidden)]
    pub fn with_tensors(mut self, replacement: impl Fn(&str) -> Option<Tensor>) -> Result<Self> {
        Block::visit(&mut self.parts.blocks, &mut |layer, weights| {
            for (name, _) in weights.clone().iter() {
                replacement(&format!("{layer}.{name}"))
                    .into_iter()
                    .for_each(|tensor| weights.insert(name, tensor));
            }
            Ok(())
        })?;
        self.parts.build()
    }

    /// The names, shapes and offsets of the genome.
    pub fn layout(&self) -> Layout {
        Layout::of(&self.lowered.graph)
    }

    /// Every parameter as one flat vector.
    pub fn genome(&self) -> Genome {
        Genome::whole(self.layout(), self.lowered.tensors.iter().flat_map(Tensor::to_vec).collect())
    }

    /// The same network with the values of `genome`, rounded to each tensor's dtype.
    pub fn with_genome(mut self, genome: &Genome) -> Result<Self> {
        genome.layout().require(&self.layout())?;
        Block::visit(&mut self.parts.blocks, &mut |layer, weights| {
            for (name, tensor) in weights.clone().iter() {
                let values = genome.tensor(&format!("{layer}.{name}")).expect("the layouts are equal");
                weights.insert(name, Tensor::encoded(tensor.shape(), tensor.dtype(), values)?);
            }
            Ok(())
        })?;
        self.parts.build()
    }

    /// Whether the CPU rounds some of its activations to 8 bits.
    #[doc(hidden)]
    pub fn rounds_activations(&self) -> bool {
        self.lowered.graph.rounds_activations()
    }

    /// The outputs for one sequence `[step, width]`, by plain `f64` loops. It is slow, and meant for checks.
    #[doc(hidden)]
    pub fn reference(&self, input: &[f32]) -> Vec<f64> {
        reference::forward(&self.lowered.graph, self.lowered.output, &self.lowered.tensors, input)
    }
}

impl Parameters for Blueprint {
    fn tensors(&self) -> Vec<(String, Tensor)> {
        let names = self.lowered.graph.parameters().iter().map(|parameter| parameter.name.clone());
        names.zip(self.lowered.tensors.iter().cloned()).collect()
    }

    fn comparable(&self) -> Vec<(String, Tensor)> {
        fn list(blocks: &[Block], upright: &mut Vec<bool>) {
            for block in blocks {
                upright.push(block.weights().is_upright());
                list(block.layers(), upright);
            }
        }
        let mut upright = Vec::new();
        list(self.layers(), &mut upright);
        let turn = |((name, tensor), &holder): ((_, Tensor), &usize)| {
            (name, if upright[holder] { tensor.transposed() } else { tensor })
        };
        self.tensors().into_iter().zip(&self.lowered.holders).map(turn).collect()
    }
}
