//! What makes an entity an agent, and where its weights come from.
//!
//! A brain is an immutable recipe, and holds no weights once its agent has been born. Inserting one queues a birth, and
//! removing or replacing it queues a death.

use std::sync::{
    Mutex, MutexGuard, OnceLock, PoisonError,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bevy_ecs::{
    entity::{ComponentCloneCtx, SourceComponent},
    lifecycle::HookContext,
    prelude::*,
    world::DeferredWorld,
};
use neurula_runtime::{Crossover, Mutation};
use neurula_tensor::{Perturbation, Result, Source, ensure, platform::cache::prefetch_value};
use smallvec::SmallVec;

use super::seat::{Seat, queue_birth, queue_death};
use crate::dna::{
    creature::{Creature, Life},
    genome::Genome,
};

/// Makes an entity an agent of a network. Give it an input and an output component as well.
///
/// A brain is a recipe. The agent is born at the next [`NeuralSystems::Births`](crate::NeuralSystems), and
/// its genome and state then live in the network's pool until the brain is removed or replaced. They do
/// not follow a brain that is moved to another entity: use [`Brain::child_of`] for that. A clone of the entity is born with
/// a copy of both, and an id of its own.
///
/// ```
/// # use {bevy_ecs::prelude::*, neurula_layers::*, neurula_runtime::Crossover, neurula_systems::*};
/// let (mut world, mut schedule) = (World::new(), Schedule::default());
/// install(&mut world, &mut schedule, Hardware::default());
/// let network = Network::builder(2).layer(Linear::new(1)).build()?.spawn_in(&mut world);
/// let [mother, father] = [1, 2].map(|key| world.spawn(Brain::random(network, key)).id());
/// let child = world.spawn(Brain::crossed(mother, father, Crossover::Uniform).mutated(0.05)).id();
/// schedule.run(&mut world);
/// assert_eq!(world.get::<Lineage>(child).unwrap().parents(), [1, 2]);
/// # Ok::<(), neurula_tensor::Error>(())
/// ```
#[derive(Component, Debug)]
#[component(immutable, on_insert = queue_birth, on_discard = discard, clone_behavior = Custom(clone_agent))]
#[require(Seat = Seat(None))]
#[cfg_attr(
    feature = "reflect",
    derive(bevy_reflect::Reflect),
    reflect(Component, Debug, from_reflect = false)
)]
pub struct Brain {
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    network: OnceLock<Entity>,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    pub(crate) origin: Origin,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    pub(crate) key: Option<u64>,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    pub(crate) mutations: SmallVec<[Mutation; 1]>,
    /// The agent whose state it starts with, if its entity is a clone.
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    pub(crate) original: Option<Entity>,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    pub(crate) spent: AtomicBool,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    pub(crate) lost: AtomicBool,
}

/// Bevy is about to drop the brain, and to edit its archetype's list of entities.
fn discard(world: DeferredWorld<'_>, context: HookContext) {
    let agent = world.entity(context.entity);
    agent.get::<Brain>().into_iter().for_each(prefetch_value);
    prefetch_value(&agent.archetype().entities()[agent.location().archetype_row.index()]);
    queue_death(world, context);
}

fn clone_agent(source: &SourceComponent<'_>, context: &mut ComponentCloneCtx<'_, '_>) {
    let Some(brain) = source.read::<Brain>() else { return };
    let origin = match brain.origin {
        Origin::Shared => Origin::Shared,
        Origin::Perturbed(perturbation) => Origin::Perturbed(perturbation),
        _ => Origin::Child([context.source(); 2], None),
    };
    context.write_target_component(Brain {
        original: Some(context.source()),
        ..Brain::new(brain.network(), origin)
    });
}

/// Where a new agent's weights come from.
#[derive(Debug)]
pub(crate) enum Origin {
    Shared,
    Perturbed(Perturbation),
    Template,
    Random(u64),
    /// Taken at birth, so that the pool holds the only copy.
    Given(Box<Mutex<Option<Given>>>),
    /// Without a crossover, both parents are the mother.
    Child([Entity; 2], Option<Crossover>),
}

/// A genome, and the rest of the creature if it is a creature's.
#[derive(Clone, Debug)]
pub(crate) struct Given {
    pub genome: Genome,
    pub life: Option<Life>,
}

impl Origin {
    pub fn given(given: Option<Given>) -> Self {
        Self::Given(Box::new(Mutex::new(given)))
    }
}

impl Brain {
    pub(crate) fn new(network: Option<Entity>, origin: Origin) -> Self {
        let network = network.map_or_else(OnceLock::new, OnceLock::from);
        Self {
            network,
            origin,
            key: None,
            mutations: SmallVec::new(),
            original: None,
            spent: false.into(),
            lost: false.into(),
        }
    }

    /// An agent that runs on the layers' weights. It has its own state, and no genome of its own.
    pub fn shared(network: Entity) -> Self {
        Self::new(Some(network), Origin::Shared)
    }

    /// An agent that runs on the layers' weights with noise of its own, which takes no memory.
    pub fn perturbed(network: Entity, perturbation: Perturbation) -> Self {
        Self::new(Some(network), Origin::Perturbed(perturbation))
    }

    /// An agent with a random genome of its own, which depends only on the network's layers and `key`.
    /// The key is also its id, unless a living founder has that.
    pub fn random(network: Entity, key: u64) -> Self {
        Self::new(Some(network), Origin::Random(key)).key(key)
    }

    /// An agent whose own genome starts as a copy of the layers' weights.
    pub fn from_template(network: Entity) -> Self {
        Self::new(Some(network), Origin::Template)
    }

    /// An agent with this genome of its own, which must have the network's layout.
    pub fn from_genome(network: Entity, genome: Genome) -> Self {
        Self::new(Some(network), Origin::given(Some(Given { genome, life: None })))
    }

    /// An agent that goes on where `creature` left off, with its genome, state, lineage and traits. The network must have the
    /// tensors and the state of the one that it came from. Of its traits, those count for which the network has genes.
    ///
    /// It keeps its id, also if it is brought in twice. For a new individual, use [`Brain::from_genome`].
    pub fn from_creature(network: Entity, Creature { genome, life }: Creature) -> Self {
        Self::new(Some(network), Origin::given(Some(Given { genome, life: Some(life) })))
    }

    /// An agent of the mother's network, with a copy of her genome and a clean state.
    ///
    /// The mother may die, or get another brain, before the child is born: it is the brain that she had at
    /// the last births that counts. She may therefore be the child's own entity.
    pub fn child_of(mother: Entity) -> Self {
        Self::new(None, Origin::Child([mother; 2], None))
    }

    /// As [`Brain::child_of`], with a genome crossed from two parents of one network.
    pub fn crossed(mother: Entity, father: Entity, crossover: Crossover) -> Self {
        Self::new(None, Origin::Child([mother, father], Some(crossover)))
    }

    /// Mutates the genome at birth. A plain number is the deviation for every gene. Each call adds a mutation.
    #[must_use]
    pub fn mutated(mut self, mutation: impl Into<Mutation>) -> Self {
        self.mutations.push(mutation.into());
        self
    }

    /// Sets a founder's id, or a child's number among those born to the same parents in the same tick.
    ///
    /// Without a key, agents are numbered in the order of their spawning. Give one where that order varies:
    /// to founders spawned from a parallel loop, and to siblings spawned from different turns of one.
    #[must_use]
    pub fn key(self, key: u64) -> Self {
        Self { key: Some(key), ..self }
    }

    /// The network that the agent runs. A child has none until it is born.
    pub fn network(&self) -> Option<Entity> {
        self.network.get().copied()
    }

    /// The perturbation, if the agent has one.
    pub fn perturbation(&self) -> Option<Perturbation> {
        if let Origin::Perturbed(perturbation) = self.origin { Some(perturbation) } else { None }
    }

    /// A brain for an agent that is already in the pool.
    pub(crate) fn seated(network: Entity, source: Source, perturbation: Option<Perturbation>) -> Self {
        let usual = if source == Source::Own { Origin::Template } else { Origin::Shared };
        let brain = Self::new(Some(network), perturbation.map_or(usual, Origin::Perturbed));
        brain.spend(network);
        brain
    }

    pub(crate) fn source(&self) -> Source {
        match self.origin {
            Origin::Shared => Source::Shared,
            Origin::Perturbed(_) => Source::Perturbed,
            _ => Source::Own,
        }
    }

    /// Records the birth, after which the recipe no longer says what the genome is.
    pub(crate) fn spend(&self, network: Entity) {
        self.network.get_or_init(|| network);
        self.given().map(|mut genome| genome.take());
        self.spent.store(self.source() == Source::Own, Relaxed);
    }

    /// Records that the genome went with its GPU.
    pub(crate) fn lose(&self) {
        self.lost.store(true, Relaxed);
    }

    /// Fails if no agent can be born from it any more.
    pub(crate) fn require_fresh(&self) -> Result<()> {
        ensure!(!self.lost.load(Relaxed), Lost, "its genome was lost with the GPU; give it a new brain");
        ensure!(
            !self.spent.load(Relaxed),
            Missing,
            "its brain's genome went to an earlier agent; make a new brain"
        );
        Ok(())
    }

    /// The given genome, if the brain was made from one.
    pub(crate) fn given(&self) -> Option<MutexGuard<'_, Option<Given>>> {
        let Origin::Given(genome) = &self.origin else { return None };
        Some(genome.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
