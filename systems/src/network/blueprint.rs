//! A checked network with its weights, outside any world.
//!
//! A blueprint keeps its layers beside the graph that they lower to. Every edit makes new layers and lowers them again, so
//! the two never disagree. Tensors are shared, which makes that cheap.

use std::{any::Any, collections::HashSet, sync::Arc};

use bevy_ecs::prelude::*;
use neurula_layers::{Block, BlockInternals, ExecConfig, WeightsInternals};
use neurula_tensor::{
    Context, DType, Error, GraphInternals, Init, InputKind, Lowered, Parameter, ParameterIdInternals,
    Perturbation, PerturbationInternals, Place, Program, Result, Source, Tensor, ensure, reference,
};

use super::{Network, NetworkBuilder, tree};
use crate::dna::genome::{Genome, Layout};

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
    pub(super) parts: NetworkBuilder,
    pub(crate) lowered: Lowered,
}

impl Blueprint {
    pub(crate) fn read(world: &World, entity: Entity) -> Result<Self> {
        let missing = || Error::Missing(format!("{entity} is not a network, or has been despawned"));
        let &Network { input, seed, ref origin } = world.get(entity).ok_or_else(missing)?;
        let config = world.get(entity).copied().unwrap_or_default();
        NetworkBuilder { input, seed, config, blocks: tree::read(world, entity)?, origin: origin.clone() }
            .build()
    }

    /// Calls `visit` on the network's config, and then on its layers' in the order of the genome.
    pub(crate) fn visit_configs(&mut self, visit: &mut dyn FnMut(&mut ExecConfig)) {
        visit(&mut self.parts.config);
        Block::visit_configs(&mut self.parts.blocks, visit);
    }

    pub(crate) fn seed(&self) -> u64 {
        self.parts.seed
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

    pub(crate) fn insert(self, mut entity: EntityWorldMut<'_>) {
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

    /// The same network with every tensor rounded to `dtype`, apart from a normaliser's statistics and wirings. A
    /// block format goes only to matrices, as in [`Weights::convert`](neurula_layers::Weights::convert).
    pub fn convert(mut self, dtype: DType) -> Result<Self> {
        let statistics: HashSet<_> = self
            .lowered
            .graph
            .parameters()
            .iter()
            .filter(|parameter| matches!(parameter.init, Init::Statistic(_)))
            .map(|parameter| &parameter.name)
            .collect();
        Block::visit(&mut self.parts.blocks, &mut |layer, weights| {
            let before = weights.clone();
            weights.convert(dtype).at(|| Place::Layer(layer.to_owned()))?;
            for (name, tensor) in before.iter() {
                if statistics.contains(&format!("{layer}.{name}")) {
                    weights.insert(name, tensor.clone());
                }
            }
            Ok(())
        })?;
        self.parts.build()
    }

    /// The same network with all layers of these names, and those nested in them,
    /// [frozen](neurula_layers::Weights::freeze). A tensor that one is tied to must then be frozen too.
    pub fn freeze(mut self, layers: &[impl AsRef<str>]) -> Result<Self> {
        let names: HashSet<_> = layers.iter().map(AsRef::as_ref).collect();
        let known: HashSet<_> = self.lowered.layers.iter().map(|(layer, _)| &**layer).collect();
        if let Some(name) = layers.iter().map(AsRef::as_ref).find(|name| !known.contains(name)) {
            let known = Vec::from_iter(self.layers().iter().map(Block::name)).join(", ");
            return Err(Error::Missing(format!("there is no layer `{name}`; the layers are {known}")));
        }
        let mut frozen = vec![false; self.lowered.layers.len()];
        for (_, parameters) in self.lowered.layers.iter().filter(|(layer, _)| names.contains(&**layer)) {
            parameters.clone().for_each(|index| frozen[self.lowered.holders[index]] = true);
        }
        let mut frozen = frozen.into_iter();
        Block::visit(&mut self.parts.blocks, &mut |_, weights| {
            frozen.next().into_iter().filter(|&is| is).for_each(|is| weights.freeze(is));
            Ok(())
        })?;
        let network = self.parts.build()?;
        network.require_frozen_ties(network.layers(), &|name| names.contains(name)).map(|()| network)
    }

    /// Fails if one of `blocks` that `is_named`, or a layer in such a one, uses a tensor that is not frozen.
    fn require_frozen_ties(&self, blocks: &[Block], is_named: &dyn Fn(&str) -> bool) -> Result<()> {
        for block in blocks {
            let (graph, name) = (&self.lowered.graph, block.name());
            for id in
                block.weights().ties().filter(|_| is_named(name)).filter_map(|tensor| graph.find(tensor))
            {
                let (tensor, holder) = (&graph.parameters()[id.index()], self.lowered.holders[id.index()]);
                ensure!(
                    !tensor.evolves(),
                    Invalid,
                    "`{name}` is tied to `{}`, which would still change; freeze `{}` too",
                    tensor.name,
                    self.lowered.layers[holder].0
                );
            }
            self.require_frozen_ties(block.layers(), &|inner| is_named(name) || is_named(inner))?;
        }
        Ok(())
    }

    /// The network that an agent with `perturbation` runs, with every tensor in f32.
    pub fn perturbed(self, perturbation: Perturbation) -> Result<Self> {
        perturbation.check()?;
        self.program().require_source(Source::Perturbed)?;
        let mut genome = self.genome();
        for entry @ (_, parameter) in self.parameters().iter().enumerate() {
            perturbation.add_to(entry, &mut genome.values_mut()[parameter.genes.clone()]);
        }
        self.convert(DType::F32)?.with_genome(&genome)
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
        let graph = &self.lowered.graph;
        Block::visit(&mut self.parts.blocks, &mut |layer, weights| {
            for (name, tensor) in weights.clone().iter() {
                let id = graph.find(&format!("{layer}.{name}")).expect("each tensor is a parameter");
                let values = &genome.values()[graph.parameters()[id.index()].genes.clone()];
                weights.insert(name, Tensor::encoded(tensor.shape(), tensor.dtype(), values)?);
            }
            Ok(())
        })?;
        self.parts.build()
    }
}

/// What neurula's other crates need of a [`Blueprint`], and its users do not.
pub trait BlueprintInternals: Sized {
    /// The same network, with a note of where it was loaded from.
    fn with_origin(self, origin: impl Any + Send + Sync) -> Self;

    /// That note, if it has one of this type.
    fn origin<T: Any>(&self) -> Option<&T>;

    /// The whole network as one program.
    fn program(&self) -> Program;

    /// Its graph and its tensors.
    fn lowered(&self) -> &Lowered;

    /// What [`Blueprint::config`] has set.
    fn own_config(&self) -> ExecConfig;

    /// The declarations of the tensors, in the order of the genome.
    fn parameters(&self) -> &[Parameter];

    /// The same network with other tensors where `replacement` gives one for a full name.
    fn with_tensors(self, replacement: impl Fn(&str) -> Option<Tensor>) -> Result<Self>;

    /// Whether the CPU rounds some of its activations to 8 bits.
    fn rounds_activations(&self) -> bool;

    /// The outputs for one sequence `[step, width]`, by plain `f64` loops. It is slow, and meant for checks.
    fn reference(&self, input: &[f32]) -> Vec<f64>;
}

impl BlueprintInternals for Blueprint {
    fn with_origin(mut self, origin: impl Any + Send + Sync) -> Self {
        self.parts.origin = Some(Arc::new(origin));
        self
    }

    fn origin<T: Any>(&self) -> Option<&T> {
        self.parts.origin.as_ref()?.downcast_ref()
    }

    fn program(&self) -> Program {
        self.lowered.program()
    }

    fn lowered(&self) -> &Lowered {
        &self.lowered
    }

    fn own_config(&self) -> ExecConfig {
        self.parts.config
    }

    fn parameters(&self) -> &[Parameter] {
        self.lowered.graph.parameters()
    }

    fn with_tensors(mut self, replacement: impl Fn(&str) -> Option<Tensor>) -> Result<Self> {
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

    fn rounds_activations(&self) -> bool {
        self.lowered.graph.rounds_activations()
    }

    fn reference(&self, input: &[f32]) -> Vec<f64> {
        reference::forward(&self.lowered.graph, self.lowered.output, &self.lowered.tensors, input)
    }
}
