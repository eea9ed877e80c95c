//! A program without state, run on its own with no world around it.

use std::sync::Arc;

use neurula_layers::{Backend, ExecConfig};
use neurula_tensor::{Batch, Program, Result, Tensor, Tuning, memory};

use crate::{
    Hardware,
    cost::{Load, Rates},
    station::Station,
};

/// A program on a device, with its weights.
pub struct Standalone {
    station: Station,
    hardware: Hardware,
    tuning: Tuning,
}

impl Standalone {
    /// Unless `config` pins it, it goes where one row of it runs faster.
    pub fn new(
        program: Program,
        tensors: &[Tensor],
        hardware: &Hardware,
        config: ExecConfig,
    ) -> Result<Self> {
        let backend = match config.backend {
            Backend::Cpu | Backend::Gpu if config.pinned => config.backend,
            Backend::Gpu => Rates::choose(hardware, &load(&program), Backend::Gpu, config.multi_core),
            _ => Rates::choose(hardware, &load(&program), Backend::Cpu, config.multi_core),
        };
        let program = Arc::new(program);
        let load = |backend| Station::shared(hardware, backend, program.clone(), tensors);
        let station = hardware.enter(|| match load(backend) {
            Err(error) if backend == Backend::Gpu && !config.pinned => {
                tracing::warn!("an unpinned computation stays on the CPU: {error}");
                load(Backend::Cpu)
            }
            loaded => loaded,
        })?;
        let tuning = Tuning { multi_core: config.multi_core, tile_size: config.tile_size };
        Ok(Self { station, hardware: hardware.clone(), tuning })
    }

    /// What it runs.
    pub fn program(&self) -> &Program {
        &self.station.program
    }

    /// Where it runs.
    pub fn backend(&self) -> Backend {
        self.station.backend
    }

    /// The output for each row of `input`.
    pub fn run(&mut self, input: &[f32]) -> Result<Vec<f32>> {
        let steps = input.len() / self.station.program.input_width;
        let batch = Batch { slots: &[0], positions: &[0], steps, tuning: self.tuning };
        let mut output = memory::zeros(steps * self.station.program.output_width, "the outputs")?;
        let threaded = self.station.stage.wants_threads(&batch);
        let mut run = || self.station.stage.run(&batch, input, &mut output);
        if threaded { self.hardware.enter(run) } else { run() }?;
        Ok(output)
    }
}

fn load(program: &Program) -> Load {
    let elements: usize = program.steps.iter().map(|step| step.output.stride).sum();
    Load {
        dispatches: program.steps.len() as f64,
        weight_bytes: program.weight_bytes() as f64,
        multiplications: program.work(program.steps.len())[1] + elements as f64,
        copied_bytes: (4 * (program.input_width + program.output_width)) as f64,
    }
}
