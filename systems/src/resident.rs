//! Networks whose inputs and outputs stay on the GPU.

use std::any::Any;

use bevy_ecs::prelude::*;
use neurula_layers::Backend;
use neurula_shaders::{Gpu, GpuStage};
use neurula_tensor::{Batch, Error, Result, Source, ensure};

use crate::{
    Faults, Seat, ThinkEvery, batches,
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

    /// The steps, and the contents of the buffers.
    pub(crate) fn dump(&self, hardware: &crate::Hardware) -> Result<(usize, Vec<Vec<u8>>)> {
        let Some(buffers) = &self.buffers else { return Ok((self.steps, Vec::new())) };
        let gpu = hardware.gpu()?;
        let contents = buffers.iter().map(|buffer| gpu.read(&[(buffer, 0, buffer.size())]));
        Ok((self.steps, contents.collect::<Result<_>>()?))
    }

    /// The inverse of [`Resident::dump`].
    pub(crate) fn refill(steps: usize, contents: &[&[u8]], hardware: &crate::Hardware) -> Result<Self> {
        let &[input, output] = contents else { return Ok(Self::with_steps(steps)) };
        let gpu = hardware.gpu()?;
        let fill = |what, bytes: &[u8]| {
            ensure!(bytes.len().is_multiple_of(4), Format, "{what} does not hold whole numbers");
            gpu.storage(what, bytes.len() as u64).inspect(|buffer| gpu.queue().write_buffer(buffer, 0, bytes))
        };
        Ok(Self {
            steps,
            buffers: Some([fill("the resident input", input)?, fill("the resident output", output)?]),
        })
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

/// Finds the agents that sit a resident tick out. Its buffers are kept from tick to tick.
#[derive(Default)]
pub(crate) struct Staggered {
    query: Option<QueryState<(Entity, &'static Seat, &'static ThinkEvery)>>,
    /// By slot.
    resting: Vec<bool>,
    slots: Vec<u32>,
    rows: Vec<u32>,
    positions: Vec<u32>,
}

pub(crate) fn run(world: &mut World, runtime: &mut Runtime, faults: &mut Vec<(Entity, Error)>) {
    let Runtime { engines, by_network, staggered, clock, .. } = runtime;
    for engine in running_resident(engines).filter(|engine| engine.has_buffers) {
        let (network, index) = (engine.network, by_network[&engine.network]);
        for source in [Source::Shared, Source::Own] {
            let Some((plan, cohort)) = engine.running(source).filter(|(_, cohort)| cohort.slots.in_use() > 0)
            else {
                continue;
            };
            let Staggered { query, resting, .. } = staggered;
            resting.clear();
            for (agent, seat, interval) in query.get_or_insert_with(|| world.query()).iter(world) {
                let Some(seat) = seat.0.filter(|seat| (seat.engine, seat.source) == (index, source)) else {
                    continue;
                };
                resting.resize(cohort.slots.end, false);
                let thinks =
                    seat.thinks(Some(interval), clock.tick).map_err(|error| faults.push((agent, error)));
                resting[seat.slot as usize] = thinks != Ok(true);
            }
            if let Some(Resident { steps, buffers: Some(buffers) }) = world.get(network)
                && let Err(error) = run_cohort(plan, cohort, staggered, *steps, buffers)
            {
                faults.push((network, error));
            }
        }
    }
}

fn run_cohort(
    plan: &Plan,
    cohort: &mut Cohort,
    Staggered { resting, slots, rows, positions, .. }: &mut Staggered,
    steps: usize,
    buffers: &[wgpu::Buffer; 2],
) -> Result<()> {
    let census = &cohort.census;
    let (slots, rows) = if resting.is_empty() {
        (&census.slots, &census.rows)
    } else {
        slots.clear();
        rows.clear();
        for (&slot, &row) in
            census.slots.iter().zip(&census.rows).filter(|(slot, _)| !resting[**slot as usize])
        {
            slots.push(slot);
            rows.push(row);
        }
        (&*slots, &*rows)
    };
    if slots.is_empty() {
        return Ok(());
    }
    positions.resize(positions.len().max(slots.len()), 0);
    let positions = &mut positions[..slots.len()];
    if plan.uses_positions {
        batches::look_up(&cohort.positions, slots, positions);
    }
    let stage: &mut dyn Any = &mut *cohort.stations[0].stage;
    let stage: &mut GpuStage = stage.downcast_mut().expect("a plan that is all on the GPU is one GPU stage");
    let batch = Batch { slots, positions, steps, tuning: plan.segments[0].tuning };
    stage.run_resident(&batch, rows, buffers.each_ref())?;
    if plan.uses_positions {
        batches::advance(&mut cohort.positions, slots, steps);
    }
    Ok(())
}
