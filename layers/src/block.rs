//! A layer of any kind, as an owned value and as an entity.
//!
//! A `Block` erases a layer's type, so that layers of different kinds can be listed, nested and lowered without a
//! `World`. Spawning one makes an entity for each layer, joined to its parent by `LayerOf`. The `Kind` component then
//! gives access to the layer without its type being known.

use std::{any::Any, fmt};

use bevy_ecs::{change_detection::Tick, prelude::*};
use neurula_tensor::{Error, Result, Value};

use crate::{ExecConfig, Layer, Scope, Weights};

/// On a layer: the network, or the layer such as a [`Residual`](crate::Residual), that it is part of.
#[derive(Component, Clone, Debug)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug))]
#[relationship(relationship_target = Layers)]
pub struct LayerOf(pub Entity);

/// The layers of a network, or those nested in a layer, in order. They are despawned with it.
#[derive(Component, Debug)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Debug))]
#[relationship_target(relationship = LayerOf, linked_spawn)]
pub struct Layers(Vec<Entity>);

impl std::ops::Deref for Layers {
    type Target = [Entity];

    fn deref(&self) -> &[Entity] {
        &self.0
    }
}

/// [`Layer`] without its type.
pub(crate) trait AnyLayer: Any + Send + Sync {
    fn kind(&self) -> &'static str;
    fn tensors(&self) -> &Weights;
    fn tensors_mut(&mut self) -> &mut Weights;
    fn lower_any(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value>;
    fn options(&self) -> serde_json::Result<serde_json::Value>;
    fn boxed(&self) -> Box<dyn AnyLayer>;
    fn insert(self: Box<Self>, entity: &mut EntityWorldMut<'_>);
}

impl<L: Layer> AnyLayer for L {
    fn kind(&self) -> &'static str {
        L::KIND
    }

    fn tensors(&self) -> &Weights {
        self.weights()
    }

    fn tensors_mut(&mut self) -> &mut Weights {
        self.weights_mut()
    }

    fn lower_any(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        self.lower(scope, input)
    }

    fn options(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(self)
    }

    fn boxed(&self) -> Box<dyn AnyLayer> {
        Box::new(self.clone())
    }

    fn insert(self: Box<Self>, entity: &mut EntityWorldMut<'_>) {
        entity.insert((*self, Kind::of::<L>()));
    }
}

/// On a layer entity: how to reach its layer component without knowing the type.
#[derive(Component, Clone, Copy)]
pub struct Kind {
    get: for<'w> fn(EntityRef<'w>) -> Option<(&'w dyn AnyLayer, Tick)>,
    get_mut: for<'w> fn(&'w mut World, Entity) -> Option<&'w mut Weights>,
}

impl Kind {
    fn of<L: Layer>() -> Self {
        Self {
            get: |entity| {
                let layer = entity.get_ref::<L>()?;
                let changed = layer.last_changed();
                Some((layer.into_inner(), changed))
            },
            get_mut: |world, entity| Some(world.get_mut::<L>(entity)?.into_inner().weights_mut()),
        }
    }

    /// The weights of a layer entity, and when its layer component last changed.
    pub fn weights(entity: EntityRef<'_>) -> Option<(&Weights, Tick)> {
        (entity.get::<Self>()?.get)(entity).map(|(layer, changed)| (layer.tensors(), changed))
    }

    /// The weights of a layer entity, which this marks as changed.
    pub fn weights_mut(world: &mut World, entity: Entity) -> Option<&mut Weights> {
        (world.get::<Self>(entity)?.get_mut)(world, entity)
    }
}

/// A layer of any kind with its name, its [`ExecConfig`] and the layers nested in it. Every [`Layer`]
/// converts into one.
pub struct Block {
    pub(crate) layer: Box<dyn AnyLayer>,
    pub(crate) name: String,
    pub(crate) config: ExecConfig,
    pub(crate) nested: Vec<Block>,
}

impl<L: Layer> From<L> for Block {
    fn from(layer: L) -> Self {
        Self {
            layer: Box::new(layer),
            name: String::new(),
            config: ExecConfig::default(),
            nested: Vec::new(),
        }
    }
}

impl Block {
    /// Names the layer. Its tensors are then called `name.weight` and so on in the genome and in files.
    /// The default is its position, such as `2`, or `2.0` for the first layer nested in that.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Gives the layer a config of its own, which counts if it is pinned.
    pub fn config(self, config: ExecConfig) -> Self {
        Self { config, ..self }
    }

    /// Nests another layer in this one, after any others.
    pub fn layer(mut self, layer: impl Into<Block>) -> Self {
        self.nested.push(layer.into());
        self
    }

    /// The layer's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The layer's [`Layer::KIND`].
    pub fn kind(&self) -> &'static str {
        self.layer.kind()
    }

    /// The layer, if it is an `L`.
    pub fn get<L: Layer>(&self) -> Option<&L> {
        (&*self.layer as &dyn Any).downcast_ref()
    }

    /// The layer's tensors.
    pub fn weights(&self) -> &Weights {
        self.layer.tensors()
    }

    /// The layers nested in this one.
    pub fn layers(&self) -> &[Block] {
        &self.nested
    }

    /// Spawns this layer, and those nested in it, as the last part of `parent`: a network or a layer.
    pub fn spawn_in(self, world: &mut World, parent: Entity) -> Entity {
        let mut entity = world.spawn((self.config, Name::new(self.name), LayerOf(parent)));
        self.layer.insert(&mut entity);
        let entity = entity.id();
        for block in self.nested {
            block.spawn_in(world, entity);
        }
        entity
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        Self {
            layer: self.layer.boxed(),
            name: self.name.clone(),
            config: self.config,
            nested: self.nested.clone(),
        }
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind(), self.name)?;
        if self.nested.is_empty() { Ok(()) } else { write!(f, " {:?}", self.nested) }
    }
}

/// What neurula's other crates need of a [`Block`], and its users do not.
pub trait BlockInternals: Sized {
    /// What [`Block::config`] has set.
    fn own_config(&self) -> ExecConfig;

    /// A copy of one layer entity, without the layers nested in it.
    fn read(entity: EntityRef<'_>) -> Result<Self>;

    /// Calls `visit` on each block and then on those nested in it, which is the order of the genome.
    fn visit(blocks: &mut [Self], visit: &mut impl FnMut(&str, &mut Weights) -> Result<()>) -> Result<()>;

    /// Calls `visit` on each one's config, in the same order.
    fn visit_configs(blocks: &mut [Self], visit: &mut dyn FnMut(&mut ExecConfig));
}

impl BlockInternals for Block {
    fn own_config(&self) -> ExecConfig {
        self.config
    }

    fn read(entity: EntityRef<'_>) -> Result<Self> {
        let lost =
            || Error::Missing(format!("{} holds no layer; add layers with `Block::spawn_in`", entity.id()));
        let (layer, _) = entity.get::<Kind>().and_then(|kind| (kind.get)(entity)).ok_or_else(lost)?;
        Ok(Self {
            layer: layer.boxed(),
            name: entity.get::<Name>().map_or_else(String::new, ToString::to_string),
            config: entity.get().copied().unwrap_or_default(),
            nested: Vec::new(),
        })
    }

    fn visit(blocks: &mut [Self], visit: &mut impl FnMut(&str, &mut Weights) -> Result<()>) -> Result<()> {
        blocks.iter_mut().try_for_each(|block| {
            visit(&block.name, block.layer.tensors_mut())?;
            Self::visit(&mut block.nested, visit)
        })
    }

    fn visit_configs(blocks: &mut [Self], visit: &mut dyn FnMut(&mut ExecConfig)) {
        for block in blocks {
            visit(&mut block.config);
            Self::visit_configs(&mut block.nested, visit);
        }
    }
}
