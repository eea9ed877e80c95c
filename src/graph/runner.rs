//! A program without state, run on its own.
//!
//! It is an executor with one agent, whose steps are the rows of the input. `Computation` and `Product` run through it.

use neurula_runtime::{Executor, Load, Plan, Wanted};
use neurula_systems::HardwareInternals;
use neurula_tensor::{Program, Source, Tuning};

use crate::{Backend, ExecConfig, Hardware, Result, Tensor};

/// A program on a device, with its weights.
pub struct Runner(Executor);

impl Runner {
    /// Unless `config` pins it, it goes where one row of it runs faster.
    pub fn new(
        program: Program,
        tensors: &[Tensor],
        hardware: &Hardware,
        config: ExecConfig,
    ) -> Result<Self> {
        let choose =
            |favourite| hardware.devices().choose(&Load::of_row(&program), favourite, config.multi_core);
        let backend = match config.backend {
            Backend::Cpu | Backend::Gpu if config.pinned => config.backend,
            Backend::Gpu => choose(Backend::Gpu),
            _ => choose(Backend::Cpu),
        };
        let tuning = Tuning { multi_core: config.multi_core, tile_size: config.tile_size };
        let load = |backend| {
            Executor::shared(
                hardware.devices(),
                Plan::of_program(program.clone(), tensors.to_vec(), None, backend, tuning),
                1,
            )
        };
        let executor = match load(backend) {
            Err(error) if backend == Backend::Gpu && !config.pinned => {
                tracing::warn!("an unpinned computation stays on the CPU: {error}");
                load(Backend::Cpu)
            }
            loaded => loaded,
        };
        executor.map(Self)
    }

    fn plan(&self) -> &Plan {
        self.0.plan().expect("it was made with a plan")
    }

    pub fn program(&self) -> &Program {
        self.plan().whole()
    }

    pub fn backend(&self) -> Backend {
        self.plan().segments[0].backend
    }

    /// The output for each row of `input`.
    pub fn run(&mut self, input: &[f32]) -> Result<Vec<f32>> {
        if input.is_empty() {
            return Ok(Vec::new());
        }
        self.0.run_first(Source::Shared, 1, input, Wanted::Outputs).map(std::mem::take)
    }
}
