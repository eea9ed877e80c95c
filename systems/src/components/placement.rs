//! Where a layer runs, and how that follows from what the user asked for.
//!
//! A network's config flows down to its layers, and a pinned layer's flows down from there. The rules are here, apart from
//! the dispatch system, because a `Model` follows them without a world.

use bevy_ecs::prelude::*;
use neurula_layers::ExecConfig;
use neurula_runtime::{Executor, WeightSize};
use neurula_tensor::{Backend, Tuning};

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

    /// That of a network, which is now at `current`. `expected` and `size` are for [`Executor::choose_backend`].
    pub(crate) fn of_network(
        config: ExecConfig,
        current: Option<&Self>,
        executor: &Executor,
        expected: [usize; 3],
        size: impl FnOnce() -> (WeightSize, usize),
    ) -> Self {
        let favourite = match config.backend {
            Backend::Auto => current.map_or(Backend::Cpu, |placement| placement.backend),
            backend => backend,
        };
        let unpinned = current.filter(|current| !current.pinned).map(|current| current.backend);
        Self::resolve(config, current, || {
            executor.choose_backend((favourite, config.multi_core), unpinned, expected, size)
        })
    }

    /// That of a layer with its own `config`, inside the network or the layer that has this one.
    pub(crate) fn of_layer<'a>(self, config: ExecConfig, current: impl FnOnce() -> Option<&'a Self>) -> Self {
        if config.pinned { Self::resolve(config, current(), || self.backend) } else { self }
    }

    pub(crate) fn tuning(self) -> Tuning {
        Tuning { multi_core: self.multi_core, tile_size: self.tile_size }
    }
}
