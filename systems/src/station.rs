//! A program on a backend, and the shared weights that it holds there.

use std::sync::Arc;

use neurula_layers::Backend;
use neurula_tensor::{Program, Result, Source, Stage, Tensor};

use crate::Hardware;

pub struct Station {
    pub stage: Box<dyn Stage>,
    pub program: Arc<Program>,
    pub backend: Backend,
    pub source: Source,
    /// Of each shared tensor that the stage holds.
    versions: Vec<u64>,
}

impl Station {
    /// With room for `slots`, and no weights yet.
    pub fn new(
        hardware: &Hardware,
        backend: Backend,
        program: Arc<Program>,
        source: Source,
        slots: usize,
    ) -> Result<Self> {
        let mut stage = hardware.device(backend)?.stage(program.clone(), source)?;
        stage.report_to(hardware.recorder.clone());
        stage.reserve(slots)?;
        Ok(Self { stage, versions: vec![0; program.parameters.len()], program, backend, source })
    }

    /// For one agent on these weights.
    pub fn shared(
        hardware: &Hardware,
        backend: Backend,
        program: Arc<Program>,
        tensors: &[Tensor],
    ) -> Result<Self> {
        let mut station = Self::new(hardware, backend, program, Source::Shared, 1)?;
        station.update(tensors).map(|()| station)
    }

    /// The indices of the tensors that it needs and does not hold.
    pub fn stale(&self, tensors: &[Tensor]) -> impl Iterator<Item = usize> {
        let used = self.program.used_parameters().map(|(index, _)| index);
        used.filter(|&index| self.source != Source::Own && self.versions[index] != tensors[index].version())
    }

    /// Packs those, and no others.
    pub fn update(&mut self, tensors: &[Tensor]) -> Result<()> {
        for index in Vec::from_iter(self.stale(tensors)) {
            tensors[index].require_unchanged()?;
            self.stage.set_weights(index, &tensors[index])?;
            self.versions[index] = tensors[index].version();
        }
        Ok(())
    }
}
