//! A stage, with a note of the shared weights that it holds.
//!
//! Tensors have versions, so after an edit only those that changed are packed again. A stage on the GPU is kept as the
//! wider trait that only that backend has.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use neurula_tensor::{Backend, Program, Result, Source, Stage, Tensor, TensorInternals};

use crate::devices::Devices;

pub struct LoadedStage {
    stage: AnyStage,
    pub program: Arc<Program>,
    pub backend: Backend,
    /// Whether it is on a GPU that the executor has left, so that the next replan replaces it.
    pub is_retired: bool,
    source: Source,
    /// Of each shared tensor that the stage holds.
    versions: Vec<u64>,
}

enum AnyStage {
    Plain(Box<dyn Stage>),
    #[cfg(feature = "gpu")]
    Resident(Box<dyn neurula_shaders::Residency>),
}

impl LoadedStage {
    /// With room for `slots`, and no weights yet.
    pub fn new(
        devices: &Devices,
        backend: Backend,
        program: Arc<Program>,
        source: Source,
        slots: usize,
    ) -> Result<Self> {
        let stage = match backend {
            #[cfg(feature = "gpu")]
            Backend::Gpu => AnyStage::Resident(devices.gpu()?.resident_stage(
                program.clone(),
                source,
                &devices.recorder,
            )?),
            _ => {
                AnyStage::Plain(devices.device(backend)?.stage(program.clone(), source, &devices.recorder)?)
            }
        };
        let mut loaded = Self {
            stage,
            versions: vec![0; program.parameters.len()],
            program,
            backend,
            is_retired: false,
            source,
        };
        loaded.reserve(slots).map(|()| loaded)
    }

    /// The stage, if its inputs and outputs can stay on its device.
    #[cfg(feature = "gpu")]
    pub fn residency(&mut self) -> Option<&mut dyn neurula_shaders::Residency> {
        if let AnyStage::Resident(stage) = &mut self.stage { Some(&mut **stage) } else { None }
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
            self.set_weights(index, &tensors[index])?;
            self.versions[index] = tensors[index].version();
        }
        Ok(())
    }
}

impl Deref for LoadedStage {
    type Target = dyn Stage;

    fn deref(&self) -> &Self::Target {
        match &self.stage {
            AnyStage::Plain(stage) => &**stage,
            #[cfg(feature = "gpu")]
            AnyStage::Resident(stage) => &**stage,
        }
    }
}

impl DerefMut for LoadedStage {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match &mut self.stage {
            AnyStage::Plain(stage) => &mut **stage,
            #[cfg(feature = "gpu")]
            AnyStage::Resident(stage) => &mut **stage,
        }
    }
}
