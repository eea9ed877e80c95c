//! Networks whose inputs and outputs stay on the GPU.

use std::any::Any;

use bevy_ecs::prelude::*;
use neurula_layers::Backend;
use neurula_shaders::{Gpu, GpuStage};
use neurula_tensor::{Batch, Error, Result, Source, ensure};

use crate::{
    Faults, batches,
    cohort::Cohort,
    plan::Plan,
    runtime::{Engine, Runtime},
};

/// On a network: its agents read and write two GPU buffers in place of their input and output
/// components, and a tick queues its work without waiting. All its layers must be on the GPU.
///
/// Both buffers are `array<f32>` laid out as `[row, step, width]`, where an agent's row is
/// [`Seat::row`](crate::Seat::row). A token id is written as an `f32`. The buffers exist from the first
/// [`NeuralSystems::Births`](crate::NeuralSystems) on, and are replaced there, with their contents, when
/// the population outgrows them. Submit work that writes the input between that set and `Think`.
#[derive(Component, Debug)]
pub struct Resident {
    steps: usize,
    buffers: Option<[wgpu::Buffer; 2]>,
}

impl Default for Resident {
    fn default() -> Self {
        Self::with_steps(1)
    }
}

impl Resident {
    /// Every agent takes this many steps in a tick. The default is one.
    pub fn with_steps(steps: usize) -> Self {
        Self { steps, buffers: None }
    }

    /// The buffer that the network reads. It can be bound as storage, and copied to and from.
    pub fn input(&self) -> Option<&wgpu::Buffer> {
        self.buffers.as_ref().map(|[input, _]| input)
    }

    /// The buffer that the network writes, with the same uses.
    pub fn output(&self) -> Option<&wgpu::Buffer> {
        self.buffers.as_ref().map(|[_, output]| output)
    }

    /// Waits for the GPU, and copies the whole output buffer to the host.
    pub fn read_output(&self, hardware: &crate::Hardware) -> Result<Vec<f32>> {
        let output =
            self.output().ok_or_else(|| Error::Missing("the resident network has not run yet".into()))?;
        let bytes = hardware.gpu()?.read(&[(output, 0, output.size())])?;
        Ok(bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect())
    }

    /// Makes sure that the buffers hold `rows`.
    fn provide(&mut self, gpu: &Gpu, plan: &Plan, rows: usize) -> Result<()> {
        ensure!(
            (1..=1 << 24).contains(&self.steps),
            Invalid,
            "a resident network cannot take {} steps a tick",
            self.steps
        );
        let provide = |side: usize, what: &str, width: usize| {
            let bytes = (4 * self.steps * width).saturating_mul(rows) as u64;
            match &self.buffers {
                Some(old) => gpu.extend(&old[side], what, bytes),
                None => gpu.storage(what, bytes),
            }
        };
        let buffers = [
            provide(0, "the resident input", plan.input.width())?,
            provide(1, "the resident output", plan.outputs)?,
        ];
        self.buffers = Some(buffers);
        Ok(())
    }
}

fn running_resident(engines: &mut [Option<Engine>]) -> impl Iterator<Item = &mut Engine> {
    engines.iter_mut().flatten().filter(|engine| engine.resident && engine.halted.is_none())
}

pub(crate) fn provide_buffers(world: &mut World, runtime: &mut Runtime) {
    for engine in running_resident(&mut runtime.engines) {
        let (Some(plan), Some(mut resident)) = (&engine.plan, world.get_mut::<Resident>(engine.network))
        else {
            continue;
        };
        let provided =
            require_gpu(plan).and_then(|()| resident.provide(runtime.hardware.gpu()?, plan, engine.rows.end));
        engine.has_buffers = provided.is_ok();
        if let Err(error) = provided {
            Faults::report(world, engine.network, error);
        }
    }
}

fn require_gpu(plan: &Plan) -> Result<()> {
    match plan.segments.iter().find(|segment| segment.backend != Backend::Gpu) {
        Some(segment) => Err(Error::Invalid(format!(
            "it is resident, but layer `{}` is placed on the CPU; pin the network to the GPU",
            segment.layer
        ))),
        None => Ok(()),
    }
}

pub(crate) fn run(world: &World, runtime: &mut Runtime, faults: &mut Vec<(Entity, Error)>) {
    for engine in running_resident(&mut runtime.engines).filter(|engine| engine.has_buffers) {
        let Some(Resident { steps, buffers: Some(buffers) }) = world.get(engine.network) else { continue };
        for source in [Source::Shared, Source::Own] {
            if let Some((plan, cohort)) =
                engine.running(source).filter(|(_, cohort)| cohort.slots.in_use() > 0)
                && let Err(error) = run_cohort(plan, cohort, *steps, buffers)
            {
                faults.push((engine.network, error));
            }
        }
    }
}

fn run_cohort(plan: &Plan, cohort: &mut Cohort, steps: usize, buffers: &[wgpu::Buffer; 2]) -> Result<()> {
    let [slots, rows, positions] = cohort.census.get_or_insert_with(|| {
        let living =
            (0..).zip(&cohort.occupants).filter_map(|(slot, occupant)| Some((slot, occupant.as_ref()?.1)));
        let (slots, rows): (Vec<u32>, Vec<u32>) = living.unzip();
        let positions = vec![0; slots.len()];
        [slots, rows, positions]
    });
    if plan.uses_positions {
        positions
            .iter_mut()
            .zip(&*slots)
            .for_each(|(position, &slot)| *position = cohort.positions[slot as usize]);
    }
    let stage: &mut dyn Any = &mut *cohort.stations[0].stage;
    let stage: &mut GpuStage = stage.downcast_mut().expect("a plan that is all on the GPU is one GPU stage");
    stage.run_resident(
        &Batch { slots, positions, steps, tuning: plan.segments[0].tuning },
        rows,
        buffers.each_ref(),
    )?;
    if plan.uses_positions {
        batches::advance(&mut cohort.positions, slots, steps);
    }
    Ok(())
}
