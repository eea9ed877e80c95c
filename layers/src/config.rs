//! Where and how the user wants a layer to run.
//!
//! An `ExecConfig` is a request, not the decision: unless it is pinned, the layer may be placed on the other backend.
//! It concerns the machine rather than the network, so a saved network leaves it out.

use bevy_ecs::component::Component;
#[cfg(feature = "reflect")]
use bevy_ecs::reflect::ReflectComponent;
use neurula_tensor::Backend;

/// Where and how a network or a layer should run. Edit it at any time: weights and state move along.
///
/// A network's config flows down to all its layers, however deeply nested. A layer's own config counts
/// only if it is pinned, and then flows down from there in the same way. neurula never changes this
/// component; what it decides goes in `Placement`.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, PartialEq))]
#[non_exhaustive]
pub struct ExecConfig {
    /// Binding if `pinned`. Otherwise a preference, which holds unless the other backend is expected to
    /// be more than twice as fast, or no real GPU exists.
    #[cfg_attr(feature = "reflect", reflect(remote = crate::reflect::ReflectedBackend))]
    pub backend: Backend,
    /// A pinned layer runs on its backend or reports an error; it never falls back. Pinned to
    /// [`Backend::Auto`], it stays wherever it is first placed.
    pub pinned: bool,
    /// Whether the CPU kernels may use more than one thread.
    pub multi_core: bool,
    /// The rows (agents times steps) in one tile of CPU work, or 0 to choose. It changes no result.
    pub tile_size: usize,
}

impl Default for ExecConfig {
    fn default() -> Self {
        Self { backend: Backend::Auto, pinned: false, multi_core: true, tile_size: 0 }
    }
}

impl ExecConfig {
    /// Pinned to `backend`.
    pub fn pinned(backend: Backend) -> Self {
        Self { backend, pinned: true, ..Self::default() }
    }

    /// Not pinned, with a preference for `backend`.
    pub fn preferring(backend: Backend) -> Self {
        Self { backend, ..Self::default() }
    }

    /// Sets the field `multi_core`.
    pub fn multi_core(self, multi_core: bool) -> Self {
        Self { multi_core, ..self }
    }

    /// Sets the field `tile_size`.
    pub fn tile_size(self, tile_size: usize) -> Self {
        Self { tile_size, ..self }
    }
}
