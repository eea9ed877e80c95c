//! The processor, the threads and the GPU that executors run on.
//!
//! The GPU is opened when it is first needed, and is then shared by the whole process. This is also where work that is not
//! pinned gets its backend, by the rates that `cost.rs` measures.

pub mod cost;
mod threads;

use std::sync::{Arc, OnceLock};

use neurula_kernels::Cpu;
#[cfg(feature = "gpu")]
use neurula_shaders::{Gpu, Replay, SubmissionGate};
#[cfg(feature = "gpu")]
use neurula_tensor::platform::CAN_WAIT;
use neurula_tensor::{Backend, Device, Error, Recorder, Result, ensure};
use rayon::ThreadPool;

use self::{
    cost::{Load, Rates},
    threads::Threads,
};

/// What executors may run on. Clones share the threads, the GPU and the recorder.
#[derive(Clone)]
pub struct Devices {
    cpu: Cpu,
    threads: Threads,
    gpu: GpuChoice,
    /// Of one thread, of the pool and of the GPU, once they have been measured.
    rates: Arc<[OnceLock<Option<Rates>>; 3]>,
    /// Whether a test has a software GPU count as a real one.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code, reason = "there is no GPU to trust"))]
    trusts_software: bool,
    /// Hears how long all work takes, while it is on.
    pub recorder: Recorder,
}

neurula_tensor::debug_fields!(Devices: threads);

#[derive(Clone)]
enum GpuChoice {
    /// With its turn among the GPUs of that kind.
    Best(Unopened, usize),
    None,
    #[cfg(feature = "gpu")]
    Given(Gpu),
}

impl Default for Devices {
    fn default() -> Self {
        static RATES: OnceLock<Arc<[OnceLock<Option<Rates>>; 3]>> = OnceLock::new();
        Self {
            cpu: Cpu::detect(),
            threads: Threads::Current,
            #[cfg(feature = "gpu")]
            gpu: GpuChoice::Best(best(), 0),
            #[cfg(not(feature = "gpu"))]
            gpu: GpuChoice::Best((), 0),
            rates: RATES.get_or_init(Arc::default).clone(),
            trusts_software: false,
            recorder: Recorder::default(),
        }
    }
}

impl Devices {
    /// Runs the CPU kernels on a pool of their own, with this many threads.
    pub fn threads(self, threads: usize) -> Result<Self> {
        ensure!(
            (1..=4096).contains(&threads),
            Invalid,
            "the number of threads must be from 1 to 4096, not {threads}"
        );
        if cfg!(target_family = "wasm") {
            ensure!(threads == 1, Unsupported, "in a browser neurula has one thread, not {threads}");
            return Ok(self);
        }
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
        Self { threads: Threads::Given(pool), rates: Arc::default(), ..self }
    }

    /// Runs the CPU kernels on a pool that the whole process shares, and that a forked child starts anew.
    pub fn surviving_forks(self) -> Self {
        Self { threads: Threads::OfProcess, ..self }
    }

    /// Never opens a GPU. A layer that is pinned to one reports an error.
    pub fn without_gpu(self) -> Self {
        Self { gpu: GpuChoice::None, ..self }
    }

    /// For the process with this number on its machine: takes that turn among the best GPUs, unless one was given.
    #[cfg_attr(not(feature = "gpu"), allow(clippy::unit_arg, reason = "there is nothing to open"))]
    pub fn with_nth_gpu(self, turn: usize) -> Self {
        match self.gpu {
            GpuChoice::Best(_, own) if own != turn => {
                Self { gpu: GpuChoice::Best(Unopened::default(), turn), ..self }
            }
            _ => self,
        }
    }

    /// How many threads the CPU kernels can use.
    pub fn thread_count(&self) -> usize {
        self.threads.pool().map_or_else(rayon::current_num_threads, ThreadPool::current_num_threads)
    }

    /// The instruction set that the CPU kernels use, such as `AVX2`.
    pub fn instruction_set(&self) -> &'static str {
        self.cpu.instruction_set()
    }

    /// Where `load` should run: on `favourite`, unless the other backend is much faster or there is no real GPU.
    pub fn choose(&self, load: &Load, favourite: Backend, multi_core: bool) -> Backend {
        // Opening a GPU takes a while, so ask about one only when it might be used.
        if favourite == Backend::Cpu && load.is_slight() {
            return Backend::Cpu;
        }
        self.rates(multi_core).map_or(Backend::Cpu, |rates| Rates::faster(rates, load, favourite))
    }

    /// Hands the memory that executors have freed back to the system and to the GPU's driver.
    pub fn release_freed(&self) {
        // A lost GPU is reported by the next tick.
        #[cfg(feature = "gpu")]
        self.open_gpu().map(Gpu::collect_garbage);
        neurula_tensor::platform::memory::release_freed();
    }

    /// Runs `work` on a thread of the pool, from which forks are cheap.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let (mut work, mut result) = (Some(work), None);
        self.enter_erased(&mut || result = work.take().map(|work| work()));
        result.expect("the pool has run the work")
    }

    /// Not generic, so that rayon's machinery is compiled once and not for each caller.
    fn enter_erased(&self, work: &mut (dyn FnMut() + Send)) {
        match self.threads.pool() {
            Some(pool) => pool.install(work),
            None => rayon::scope(|_| work()),
        }
    }

    /// The rates of the processor and of the GPU, unless there is no real GPU that works.
    fn rates(&self, multi_core: bool) -> Option<[Rates; 2]> {
        if !self.has_real_gpu() {
            return None;
        }
        // Not `get_or_init`: a thread that waits for the pool runs other jobs, which may ask for the same rates.
        let known = |index: usize, backend| {
            if self.rates[index].get().is_none() {
                let rates = self.enter(|| Rates::measure(self.device(backend)?, multi_core));
                let warn = |error: &Error| tracing::warn!("unpinned networks stay on the CPU: {error}");
                self.rates[index].set(rates.inspect_err(warn).ok()).ok();
            }
            *self.rates[index].get()?
        };
        Some([known(usize::from(multi_core), Backend::Cpu)?, known(2, Backend::Gpu)?])
    }

    /// The device of a backend, where `Auto` is the CPU.
    pub fn device(&self, backend: Backend) -> Result<&dyn Device> {
        if backend == Backend::Gpu { Ok(self.gpu()?) } else { Ok(&self.cpu) }
    }
}

const SWITCHED_OFF: &str = "this world's `Hardware` is without one";

/// A GPU that is opened when it is first needed.
#[cfg(feature = "gpu")]
type Unopened = Arc<OnceLock<Result<Gpu>>>;
#[cfg(not(feature = "gpu"))]
type Unopened = ();

#[cfg(feature = "gpu")]
fn best() -> Unopened {
    static BEST: std::sync::Mutex<Option<Unopened>> = std::sync::Mutex::new(None);
    let mut best = BEST.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    best.take_if(|best| matches!(best.get(), Some(Ok(gpu)) if gpu.probe().is_err()));
    best.get_or_insert_default().clone()
}

#[cfg(feature = "gpu")]
impl Devices {
    /// Runs on a device that the host has opened.
    pub fn with_wgpu(self, device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        Ok(Self { gpu: GpuChoice::Given(Gpu::new(device, queue)?), rates: Arc::default(), ..self })
    }

    /// The same for a renderer's device, which holds submissions back with `gate`.
    pub fn with_renderer(
        self,
        device: wgpu::Device,
        queue: wgpu::Queue,
        gate: SubmissionGate,
    ) -> Result<Self> {
        Ok(Self {
            gpu: GpuChoice::Given(Gpu::new(device, queue)?.with_gate(gate)),
            rates: Arc::default(),
            ..self
        })
    }

    /// Whether it was left to find a GPU by itself, or has a renderer's.
    pub fn follows_a_renderer(&self) -> bool {
        matches!(&self.gpu, GpuChoice::Best(..))
            || matches!(&self.gpu, GpuChoice::Given(gpu) if gpu.has_gate())
    }

    /// For tests: measures nothing, and takes the GPU to be `speedup` times as fast as the processor. If `trusts_software`,
    /// any GPU counts as a real one.
    pub fn with_gpu_speedup(self, speedup: f64, trusts_software: bool) -> Self {
        let rates = [1.0, 1.0, speedup.recip()].map(|seconds| OnceLock::from(Some(Rates::per_trip(seconds))));
        Self { rates: Arc::new(rates), trusts_software, ..self }
    }

    /// The GPU, which this opens if need be.
    pub fn gpu(&self) -> Result<&Gpu> {
        let gpu = match &self.gpu {
            GpuChoice::Best(best, turn) => {
                best.get_or_init(|| Gpu::open_nth(*turn)).as_ref().map_err(Clone::clone)?
            }
            GpuChoice::None => return Err(Error::NoGpu(SWITCHED_OFF.into())),
            GpuChoice::Given(gpu) => gpu,
        };
        gpu.require_alive().map(|()| gpu)
    }

    /// The same with its GPU open.
    pub async fn request_gpu(self) -> Result<Self> {
        match self.gpu {
            GpuChoice::Best(_, turn) if !CAN_WAIT => {
                Ok(Self { gpu: GpuChoice::Given(Gpu::request(turn).await?), ..self })
            }
            _ => self.gpu().map(drop).map(|()| self),
        }
    }

    /// Ends when its GPU [is ready](Gpu::is_ready), or at once if it has none.
    pub async fn ready(&self) {
        if let Some(gpu) = self.open_gpu() {
            gpu.ready().await;
        }
    }

    /// Runs `work`, which may read from a GPU, also where no thread may wait.
    pub async fn fetch<T>(&self, work: impl FnMut() -> Result<T>) -> Result<T> {
        self.ready().await;
        Replay::finish(work).await
    }

    /// The GPU, if it needs no opening.
    pub fn open_gpu(&self) -> Option<&Gpu> {
        let is_closed = matches!(&self.gpu, GpuChoice::Best(best, _) if best.get().is_none());
        if is_closed { None } else { self.gpu().ok() }
    }

    /// Whether there is a GPU that work may go to unasked: one that works, is not a software one, and can be waited for.
    /// This opens it.
    pub fn has_real_gpu(&self) -> bool {
        CAN_WAIT && self.gpu().is_ok_and(|gpu| self.trusts_software || !gpu.is_software())
    }

    /// Unless it `asks` the device, this is as of the last submission.
    pub(crate) fn gpu_is_lost(&self, asks: bool) -> bool {
        matches!(self.gpu().and_then(|gpu| if asks { gpu.probe() } else { Ok(()) }), Err(Error::Lost(_)))
    }
}

#[cfg(not(feature = "gpu"))]
impl Devices {
    fn gpu(&self) -> Result<&dyn Device> {
        Err(Error::NoGpu(match self.gpu {
            GpuChoice::Best(..) => "neurula was built without its `gpu` feature".into(),
            GpuChoice::None => SWITCHED_OFF.into(),
        }))
    }

    /// Whether there is a GPU that works and is not a software one.
    pub fn has_real_gpu(&self) -> bool {
        false
    }

    pub(crate) fn gpu_is_lost(&self, _: bool) -> bool {
        false
    }
}
