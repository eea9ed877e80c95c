//! The dispatch system: from what the user asked for to where each layer runs.

use bevy_ecs::prelude::*;
use neurula_layers::{Backend, ExecConfig, Kind};
use neurula_tensor::{Program, Result, Source, Tuning};

use crate::{
    Brain, Faults, Hardware, Network,
    agent::Roll,
    births,
    cost::{Load, Rates},
    runtime::{Engine, Runtime},
    salvage::salvage,
    tree,
};

/// Where and how a layer runs, as dispatch resolved it from the [`ExecConfig`]s. On a network, it says
/// where the layers go that are not pinned themselves.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq)]
#[component(immutable)]
#[non_exhaustive]
pub struct Placement {
    /// [`Backend::Cpu`] or [`Backend::Gpu`].
    pub backend: Backend,
    /// Whether a pin, its own or one above it, holds it there.
    pub pinned: bool,
    /// Whether the CPU kernels may use more than one thread.
    pub multi_core: bool,
    /// The rows in a tile of CPU work, or 0 to choose.
    pub tile_size: usize,
}

impl Placement {
    pub(crate) fn on(backend: Backend, config: ExecConfig) -> Self {
        Self { backend, pinned: config.pinned, multi_core: config.multi_core, tile_size: config.tile_size }
    }

    /// `free` is where an unpinned layer goes, and `current` where this one is.
    fn resolve(config: ExecConfig, current: Option<&Self>, free: impl FnOnce() -> Backend) -> Self {
        let backend = match (config.pinned, config.backend, current) {
            (true, Backend::Auto, Some(current)) => current.backend,
            (true, Backend::Auto, None) | (false, ..) => free(),
            (true, backend, _) => backend,
        };
        Self::on(backend, config)
    }

    pub(crate) fn tuning(self) -> Tuning {
        Tuning { multi_core: self.multi_core, tile_size: self.tile_size }
    }
}

pub fn dispatch(world: &mut World) -> bevy_ecs::error::Result {
    world.resource_mut::<Faults>().begin_tick();
    Ok(place_layers(world)?)
}

pub fn place_layers(world: &mut World) -> Result<()> {
    place_expecting(world, None)
}

/// `newcomers` is a network with the agents of each source that it is about to get, besides the roll's.
pub fn place_expecting(world: &mut World, newcomers: Option<(Entity, [usize; 3])>) -> Result<()> {
    let moves = Runtime::scope(world, |world, runtime| {
        runtime.follow_networks(world);
        salvage(world, runtime);
        for engine in runtime.engines.iter_mut().flatten() {
            engine.expected =
                newcomers.filter(|(network, _)| *network == engine.network).map_or([0; 3], |new| new.1);
        }
        let unborn =
            world.resource::<Roll>().births.iter().filter(|&&agent| births::seat(world, agent).is_none());
        for brain in unborn.filter_map(|&agent| world.get::<Brain>(agent)) {
            if let Some(&index) = brain.network().and_then(|network| runtime.by_network.get(&network)) {
                runtime.engine(index).expected[brain.source() as usize] += 1;
            }
        }
        let mut moves = Vec::new();
        for engine in runtime.engines.iter_mut().flatten() {
            place_network(world, engine, &runtime.hardware, &mut moves);
        }
        moves
    })?;
    // Observers of these may use the runtime, so it is back in the world first.
    if !moves.is_empty() {
        world.try_insert_batch(moves).ok();
    }
    Ok(())
}

fn place_network(
    world: &World,
    engine: &mut Engine,
    hardware: &Hardware,
    moves: &mut Vec<(Entity, Placement)>,
) {
    #[cfg(feature = "gpu")]
    {
        engine.resident = world.get::<crate::Resident>(engine.network).is_some();
    }
    let config = |entity| world.get::<ExecConfig>(entity).copied().unwrap_or_default();
    let mut place = |entity, placement| {
        if world.get(entity) != Some(&placement) {
            moves.push((entity, placement));
        }
        placement
    };
    let (asked, current) = (config(engine.network), world.get(engine.network));
    let top = Placement::resolve(asked, current, || choose(world, engine, hardware, asked, current));
    tree::walk(world, engine.network, place(engine.network, top), &mut |layer, above| {
        let own = config(layer);
        place(
            layer,
            if own.pinned { Placement::resolve(own, world.get(layer), || above.backend) } else { above },
        )
    });
}

/// The backend for a network's unpinned layers. They go together, because each change of backend within
/// a network costs a round trip.
fn choose(
    world: &World,
    engine: &Engine,
    hardware: &Hardware,
    asked: ExecConfig,
    current: Option<&Placement>,
) -> Backend {
    if engine.resident {
        return if hardware.has_real_gpu() { Backend::Gpu } else { Backend::Cpu };
    }
    // A tick in which nobody thought says nothing about the next.
    let is_idle = engine.expected == [0; 3] && engine.cohorts.iter().all(|cohort| cohort.batches.is_empty());
    if let Some(current) = current.filter(|current| is_idle && !current.pinned && !engine.shuns_gpu) {
        return current.backend;
    }
    let favourite = match asked.backend {
        Backend::Auto => current.map_or(Backend::Cpu, |placement| placement.backend),
        backend => backend,
    };
    if engine.shuns_gpu {
        return Backend::Cpu;
    }
    Rates::choose(hardware, &load(world, engine), favourite, asked.multi_core)
}

fn load(world: &World, engine: &Engine) -> Load {
    let (mut tensors, mut parameters, mut bytes) = (0, 0, 0);
    tree::walk(world, engine.network, (), &mut |layer, ()| {
        for (_, tensor) in Kind::weights(world.entity(layer)).iter().flat_map(|(weights, _)| weights.iter()) {
            (tensors, parameters, bytes) = (tensors + 1, parameters + tensor.len(), bytes + tensor.size());
        }
    });
    let (mut weight_sets, mut rows) = (0, 0);
    for (cohort, expected) in engine.cohorts.iter().zip(engine.expected) {
        let alive = cohort.slots.in_use();
        let (agents, steps) = if cohort.batches.is_empty() {
            (alive, alive)
        } else {
            (cohort.batches.agents(), cohort.batches.rows())
        };
        weight_sets +=
            if cohort.source == Source::Own { agents + expected } else { (agents + expected).min(1) };
        rows += steps + expected;
    }
    let inputs = world.get::<Network>(engine.network).map_or(0, |network| network.input().width());
    let row_bytes = 4 * (inputs + engine.plan.as_ref().map_or(0, |plan| plan.outputs));
    Load {
        dispatches: if parameters <= Program::SMALL { 1.0 } else { 2.0 * tensors as f64 },
        weight_bytes: bytes as f64 * weight_sets as f64,
        multiplications: parameters as f64 * rows as f64,
        copied_bytes: row_bytes as f64 * rows as f64,
    }
}
