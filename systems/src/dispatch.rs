//! The dispatch system: from what the user asked for to where each layer runs.

use bevy_ecs::prelude::*;
use neurula_layers::{Backend, ExecConfig, Kind};
use neurula_tensor::{Source, Tuning};

use crate::{
    Brain, Faults, Hardware, Network,
    agent::Roll,
    runtime::{Engine, Runtime},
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
    /// `free` is where an unpinned layer goes, and `current` where this one is.
    fn resolve(config: ExecConfig, current: Option<&Self>, free: impl FnOnce() -> Backend) -> Self {
        let backend = match (config.pinned, config.backend, current) {
            (true, Backend::Auto, Some(current)) => current.backend,
            (true, Backend::Auto, None) | (false, ..) => free(),
            (true, backend, _) => backend,
        };
        Self { backend, pinned: config.pinned, multi_core: config.multi_core, tile_size: config.tile_size }
    }

    pub(crate) fn tuning(self) -> Tuning {
        Tuning { multi_core: self.multi_core, tile_size: self.tile_size }
    }
}

pub fn dispatch(world: &mut World) -> Result {
    world.resource_mut::<Faults>().begin_tick();
    Ok(Runtime::scope(world, place_layers)?)
}

pub fn place_layers(world: &mut World, runtime: &mut Runtime) {
    runtime.follow_networks(world);
    runtime.engines.iter_mut().flatten().for_each(|engine| engine.expected = [0; 2]);
    for brain in world.resource::<Roll>().births.iter().filter_map(|&agent| world.get::<Brain>(agent)) {
        if let Some(&index) = runtime.by_network.get(&brain.network()) {
            runtime.engine(index).expected[brain.source() as usize] += 1;
        }
    }

    let mut moves = Vec::new();
    for engine in runtime.engines.iter_mut().flatten() {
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
        let top =
            Placement::resolve(asked, current, || choose(world, engine, &runtime.hardware, asked, current));
        tree::walk(world, engine.network, place(engine.network, top), &mut |layer, above| {
            let own = config(layer);
            place(
                layer,
                if own.pinned { Placement::resolve(own, world.get(layer), || above.backend) } else { above },
            )
        });
    }
    for (entity, placement) in moves {
        world.entity_mut(entity).insert(placement);
    }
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
    let favourite = match asked.backend {
        Backend::Auto => current.map_or(Backend::Cpu, |placement| placement.backend),
        backend => backend,
    };
    let threads = if asked.multi_core { hardware.thread_count() } else { 1 };
    // Opening a GPU takes a while, so ask about one only when it would be used.
    let wanted = engine.resident || Load::of(world, engine).faster(favourite, threads) == Backend::Gpu;
    if wanted && hardware.has_real_gpu() { Backend::Gpu } else { Backend::Cpu }
}

/// The size of one tick of a network.
#[derive(Default)]
struct Load {
    layers: f64,
    parameters: f64,
    /// The bytes of one set of weights, and how many sets a tick reads.
    weight_bytes: f64,
    weight_sets: f64,
    rows: f64,
    /// The input and output of one row.
    row_bytes: f64,
}

impl Load {
    fn of(world: &World, engine: &Engine) -> Self {
        let mut load = Self::default();
        tree::walk(world, engine.network, (), &mut |layer, ()| {
            load.layers += 1.0;
            for (_, tensor) in
                Kind::weights(world.entity(layer)).iter().flat_map(|(weights, _)| weights.iter())
            {
                load.parameters += tensor.len() as f64;
                load.weight_bytes += tensor.dtype().bytes(tensor.len()) as f64;
            }
        });
        for (cohort, expected) in engine.cohorts.iter().zip(engine.expected) {
            let agents = cohort.slots.in_use() + expected;
            load.weight_sets += if cohort.source == Source::Own { agents } else { agents.min(1) } as f64;
            load.rows += agents.max(cohort.rows()) as f64;
        }
        let inputs = world.get::<Network>(engine.network).map_or(0, |network| network.input().width());
        load.row_bytes = 4.0 * (inputs + engine.plan.as_ref().map_or(0, |plan| plan.outputs)) as f64;
        load
    }

    /// `favourite`, unless the other backend is expected to take less than half the time. The rates are
    /// those of a desktop processor and a modest graphics card.
    fn faster(&self, favourite: Backend, threads: usize) -> Backend {
        let (bytes, operations) = (self.weight_bytes * self.weight_sets, 2.0 * self.parameters * self.rows);
        let cpu = (bytes / (12e9 * threads.min(4) as f64)).max(operations / (60e9 * threads as f64));
        let overhead = 100e-6 + 15e-6 * self.layers + self.rows * self.row_bytes / 7e9;
        let gpu = overhead + (bytes / 300e9).max(operations / 3e12);
        match favourite {
            Backend::Gpu if 2.0 * cpu < gpu => Backend::Cpu,
            Backend::Cpu if 2.0 * gpu < cpu => Backend::Gpu,
            _ => favourite,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn swarm(agents: f64) -> Load {
        Load {
            layers: 3.0,
            parameters: 1732.0,
            weight_bytes: 6928.0,
            weight_sets: agents,
            rows: agents,
            row_bytes: 80.0,
        }
    }

    #[test]
    fn a_clear_winner_overrides_a_preference() {
        assert_eq!(swarm(100.0).faster(Backend::Gpu, 4), Backend::Cpu);
        assert_eq!(swarm(100_000.0).faster(Backend::Cpu, 4), Backend::Gpu);
    }

    #[test]
    fn a_close_call_moves_nothing() {
        for favourite in [Backend::Cpu, Backend::Gpu] {
            assert_eq!(swarm(1500.0).faster(favourite, 4), favourite);
        }
    }
}
