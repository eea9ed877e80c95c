//! The processor, threads and GPU that a world runs on.
//!
//! This is the public face of the runtime's devices. It lets a host lend its own thread pool or wgpu device, and keeps
//! what only executors need out of the API.

use std::sync::Arc;

use bevy_ecs::{lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_runtime::Devices;
use neurula_tensor::Result;
use rayon::ThreadPool;

use super::profiler::Profiler;
use crate::dispatch::device_change;

/// What neurula may run on.
///
/// The default uses rayon's global pool, and opens the best GPU the first time one is worth having.
/// Every default `Hardware` of a process shares that GPU. If it is lost, one that is made afterwards opens it again.
///
/// A world has its own as a resource. Insert another, and its networks move there with their agents. `Agents` components keep
/// theirs.
#[derive(Resource, Clone, Debug, Default)]
#[component(immutable, on_insert = move_world)]
pub struct Hardware(Devices);

fn move_world(mut world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    if let Some(Hardware(devices)) = world.get::<Hardware>(entity).cloned() {
        world.commands().queue(|world: &mut World| device_change::move_to(world, devices));
    }
}

impl Hardware {
    /// Runs the CPU kernels on a pool of their own, with this many threads.
    pub fn threads(self, threads: usize) -> Result<Self> {
        self.0.threads(threads).map(Self)
    }

    /// Runs the CPU kernels on the host's pool.
    pub fn thread_pool(self, pool: Arc<ThreadPool>) -> Self {
        Self(self.0.thread_pool(pool))
    }

    /// Never opens a GPU. A layer that is pinned to one reports an error.
    pub fn without_gpu(self) -> Self {
        Self(self.0.without_gpu())
    }

    /// How many threads the CPU kernels can use.
    pub fn thread_count(&self) -> usize {
        self.0.thread_count()
    }

    /// The instruction set that the CPU kernels use, such as `AVX2`.
    pub fn instruction_set(&self) -> &'static str {
        self.0.instruction_set()
    }

    /// The profiler of everything that runs on this `Hardware` and its clones.
    pub fn profiler(&self) -> Profiler {
        Profiler(self.0.clone())
    }
}

#[cfg(feature = "gpu")]
impl Hardware {
    /// The adapters of this machine, the preferred one first. The environment variables `WGPU_BACKEND`
    /// and `WGPU_ADAPTER_NAME` narrow the list.
    #[cfg(not(target_family = "wasm"))]
    pub fn adapters() -> Vec<wgpu::Adapter> {
        neurula_runtime::adapters()
    }

    /// Runs on a device that the host has opened. It needs no features, and only the default limits.
    /// `SUBGROUP` makes it faster, and the [`Profiler`] needs `TIMESTAMP_QUERY`.
    pub fn with_wgpu(self, device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        self.0.with_wgpu(device, queue).map(Self)
    }

    /// The GPU's device and queue. This opens it if need be.
    pub fn wgpu(&self) -> Result<(&wgpu::Device, &wgpu::Queue)> {
        self.0.gpu().and_then(|gpu| Ok((gpu.device(), gpu.queue()?)))
    }

    /// Blocks until the GPU has finished everything that was submitted or queued.
    pub fn wait_for_gpu(&self) -> Result<()> {
        self.0.gpu()?.wait()
    }

    /// The same `Hardware` with its GPU open. Only a browser needs this, because no thread may wait there.
    pub async fn request_gpu(self) -> Result<Self> {
        self.0.request_gpu().await.map(Self)
    }

    /// Whether a tick can begin. In a browser that is not so while the GPU is busy with the last, and elsewhere it always is.
    pub fn is_ready(&self) -> bool {
        self.0.open_gpu().is_none_or(neurula_runtime::Gpu::is_ready)
    }

    /// Ends when it [is ready](Hardware::is_ready).
    pub async fn ready(&self) {
        self.0.ready().await;
    }

    /// Runs `work` that reads from the GPU, such as taking a snapshot, in a browser.
    ///
    /// There, `work` fails where it would have waited, and is called again when what it asked for has arrived. So it must run no
    /// tick, pass errors on, and start its output afresh. Anywhere else it is called once.
    pub async fn fetch<T>(&self, work: impl FnMut() -> Result<T>) -> Result<T> {
        self.0.fetch(work).await
    }
}

/// What neurula's other crates need of a [`Hardware`], and its users do not.
pub trait HardwareInternals {
    /// What an executor takes.
    fn devices(&self) -> &Devices;

    /// The `Hardware` that is these `devices`.
    fn of(devices: Devices) -> Self;

    /// Runs `work` on a thread of the pool, from which forks are cheap.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.devices().enter(work)
    }
}

impl HardwareInternals for Hardware {
    fn devices(&self) -> &Devices {
        &self.0
    }

    fn of(devices: Devices) -> Self {
        Self(devices)
    }
}
