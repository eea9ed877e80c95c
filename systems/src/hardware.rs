//! The processor, threads and GPU that a world runs on.

use std::sync::Arc;

use neurula_kernels::Cpu;
use neurula_layers::Backend;
#[cfg(feature = "gpu")]
use neurula_shaders::Gpu;
use neurula_tensor::{Device, Error, Result, ensure};
use rayon::ThreadPool;

/// What neurula may run on.
///
/// The default uses rayon's global pool, and opens the best GPU the first time one is worth having.
/// Every default `Hardware` of a process shares that GPU.
#[derive(Clone)]
pub struct Hardware {
    cpu: Cpu,
    pool: Option<Arc<ThreadPool>>,
    gpu: GpuChoice,
}

#[derive(Clone)]
enum GpuChoice {
    Best,
    None,
    #[cfg(feature = "gpu")]
    Given(Gpu),
}

impl Default for Hardware {
    fn default() -> Self {
        Self { cpu: Cpu::detect(), pool: None, gpu: GpuChoice::Best }
    }
}

impl Hardware {
    /// Runs the CPU kernels on a pool of their own, with this many threads.
    pub fn threads(self, threads: usize) -> Result<Self> {
        ensure!(
            (1..=4096).contains(&threads),
            Invalid,
            "the number of threads must be from 1 to 4096, not {threads}"
        );
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("neurula-{index}"));
        let pool = pool
            .build()
            .map_err(|error| Error::Device(format!("{threads} threads did not start: {error}")))?;
        Ok(self.thread_pool(Arc::new(pool)))
    }

    /// Runs the CPU kernels on the host's pool.
    pub fn thread_pool(self, pool: Arc<ThreadPool>) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Never opens a GPU. A layer that is pinned to one reports an error.
    pub fn without_gpu(self) -> Self {
        Self { gpu: GpuChoice::None, ..self }
    }

    /// How many threads the CPU kernels can use.
    pub fn thread_count(&self) -> usize {
        self.pool.as_ref().map_or_else(rayon::current_num_threads, |pool| pool.current_num_threads())
    }

    /// The instruction set that the CPU kernels use, such as `AVX2`.
    pub fn instruction_set(&self) -> &'static str {
        self.cpu.instruction_set()
    }

    /// Runs `work` on a thread of the pool, from which forks are cheap.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.pool {
            Some(pool) => pool.install(work),
            None => rayon::scope(|_| work()),
        }
    }

    pub(crate) fn device(&self, backend: Backend) -> Result<&dyn Device> {
        if backend == Backend::Gpu { Ok(self.gpu()?) } else { Ok(&self.cpu) }
    }
}

const SWITCHED_OFF: &str = "this world's `Hardware` is without one";

#[cfg(feature = "gpu")]
impl Hardware {
    /// The adapters of this machine, the preferred one first. The environment variables `WGPU_BACKEND`
    /// and `WGPU_ADAPTER_NAME` narrow the list.
    pub fn adapters() -> Vec<wgpu::Adapter> {
        neurula_shaders::adapters()
    }

    /// Runs on a device that the host has opened. It needs no features, and only the default limits.
    pub fn with_wgpu(self, device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        Ok(Self { gpu: GpuChoice::Given(Gpu::new(device, queue)?), ..self })
    }

    /// The GPU's device and queue. This opens it if need be.
    pub fn wgpu(&self) -> Result<(&wgpu::Device, &wgpu::Queue)> {
        self.gpu().map(|gpu| (gpu.device(), gpu.queue()))
    }

    /// Blocks until the GPU has finished everything that was submitted to it.
    pub fn wait_for_gpu(&self) -> Result<()> {
        self.gpu()?.wait()
    }

    pub(crate) fn gpu(&self) -> Result<&Gpu> {
        static BEST: std::sync::OnceLock<Result<Gpu>> = std::sync::OnceLock::new();
        match &self.gpu {
            GpuChoice::Best => BEST.get_or_init(Gpu::open).as_ref().map_err(Clone::clone),
            GpuChoice::None => Err(Error::NoGpu(SWITCHED_OFF.into())),
            GpuChoice::Given(gpu) => Ok(gpu),
        }
    }

    pub(crate) fn has_real_gpu(&self) -> bool {
        self.gpu().is_ok_and(|gpu| !gpu.is_software())
    }
}

#[cfg(not(feature = "gpu"))]
impl Hardware {
    fn gpu(&self) -> Result<&dyn Device> {
        Err(Error::NoGpu(match self.gpu {
            GpuChoice::Best => "neurula was built without its `gpu` feature".into(),
            GpuChoice::None => SWITCHED_OFF.into(),
        }))
    }

    pub(crate) fn has_real_gpu(&self) -> bool {
        false
    }
}
