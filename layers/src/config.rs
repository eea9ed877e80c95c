//! Where and how the user wants a layer to run.

use std::fmt;

use bevy_ecs::component::Component;

/// A kind of hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Whichever is faster. This is never a software GPU.
    #[default]
    Auto,
    /// SIMD kernels on the processor's cores.
    Cpu,
    /// Compute shaders through wgpu.
    Gpu,
}

impl Backend {
    /// For work that must repeat exactly, and so is not placed by timings: `Auto` is then the CPU.
    #[doc(hidden)]
    pub fn or_cpu(self) -> Self {
        if self == Self::Gpu { self } else { Self::Cpu }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}

/// Where and how a network or a layer should run. Edit it at any time: weights and state move along.
///
/// A network's config flows down to all its layers, however deeply nested. A layer's own config counts
/// only if it is pinned, and then flows down from there in the same way. neurula never changes this
/// component; what it decides goes in `Placement`.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecConfig {
    /// Binding if `pinned`. Otherwise a preference, which holds unless the other backend is expected to
    /// be more than twice as fast, or no real GPU exists.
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
