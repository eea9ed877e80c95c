//! Ticks whose inputs and outputs stay in two buffers on the GPU.
//!
//! Both buffers are `[row, step, width]`. The stage keeps its table of agents from tick to tick, and hears only of births,
//! deaths and resets, so the host's work does not grow with the population unless some agents rest or count their steps.

use neurula_shaders::{Change, Residents};
use neurula_tensor::{Backend, Batch, Error, Result, Source, ensure};

use super::Executor;
use crate::{
    plan::Plan,
    pool::{
        AgentPool,
        batches::{advance, look_up},
    },
};

/// The lists of a tick in which not all agents run. They are kept for their memory.
#[derive(Default)]
pub struct Scratch {
    /// By source and slot: whether the agent sits this tick out.
    pub resting: [Vec<bool>; 3],
    slots: Vec<u32>,
    rows: Vec<u32>,
    positions: Vec<u32>,
}

impl Executor {
    /// An input and an output buffer with room for all rows and this many `steps`, which start with the contents of the
    /// `old` ones. The rows of agents that have died are set to zero.
    pub fn resident_buffers(
        &mut self,
        old: Option<&[wgpu::Buffer; 2]>,
        steps: usize,
    ) -> Result<[wgpu::Buffer; 2]> {
        let rows = self.rows.end;
        let (plan, ..) = self.parts(Source::Shared)?;
        let (widths, placed) = ([plan.input.width(), plan.outputs], require_gpu(plan));
        let gpu = self.devices.gpu()?;
        placed?;
        ensure!(
            (1..=1 << 24).contains(&steps),
            Invalid,
            "a resident network cannot take {steps} steps a tick"
        );
        let provide = |side: usize, what: &str| {
            let bytes = (4 * steps * widths[side]).saturating_mul(rows) as u64;
            old.map_or_else(|| gpu.storage(what, bytes), |old| gpu.extend(&old[side], what, bytes))
        };
        let buffers = [provide(0, "the resident input")?, provide(1, "the resident output")?];
        buffers
            .iter()
            .zip(widths)
            .try_for_each(|(buffer, width)| gpu.clear_rows(buffer, &self.stale_rows, steps * width))?;
        self.stale_rows.clear();
        Ok(buffers)
    }

    /// Keeps an agent out of the resident tick that has begun.
    pub fn rest(&mut self, source: Source, slot: u32) {
        let resting = &mut self.resident.resting[source as usize];
        resting.resize(self.pools[source as usize].slots.end, false);
        resting[slot as usize] = true;
    }

    /// Adds a tick to the GPU's dispatch queue. A pool that fails does not keep the others from running.
    pub fn run_resident(&mut self, steps: usize, buffers: &[wgpu::Buffer; 2], report: &mut dyn FnMut(Error)) {
        let Some(plan) = self.plan.as_ref().filter(|_| self.halted.is_none()) else { return };
        for pool in self.pools.iter_mut().filter(|pool| pool.agents() > 0) {
            run_pool(plan, pool, &mut self.resident, steps, buffers).unwrap_or_else(&mut *report);
        }
    }
}

fn require_gpu(plan: &Plan) -> Result<()> {
    match plan.segments.iter().find(|segment| segment.backend != Backend::Gpu) {
        Some(segment) => Err(Error::Invalid(format!(
            "it is resident, but layer `{}` is placed on the CPU; pin the network to the GPU",
            segment.layer.as_deref().unwrap_or_default()
        ))),
        None => Ok(()),
    }
}

fn run_pool(
    plan: &Plan,
    pool: &mut AgentPool,
    scratch: &mut Scratch,
    steps: usize,
    buffers: &[wgpu::Buffer; 2],
) -> Result<()> {
    require_gpu(plan)?;
    let Scratch { resting, slots, rows, positions } = scratch;
    let AgentPool { source, active, stages, positions: steps_taken, .. } = pool;
    let resting = &resting[*source as usize];
    let stage = stages[0].residency().expect("a plan that is all on the GPU is one GPU stage");
    let (tuning, buffers) = (plan.segments[0].tuning, buffers.each_ref());
    let (is_amendable, counts_steps) = (resting.is_empty(), plan.whole().counts_steps());
    // Unless the program counts steps, the stage knows of each agent only whether it has started. It then hears of a newborn
    // twice, and of the others not at all.
    let is_starting = |steps: u32| plan.uses_positions && !counts_steps && steps == 0;

    slots.clear();
    if let Some(mut touched) = active.touched.take().filter(|_| is_amendable) {
        let change = |&slot: &u32| {
            let position = if plan.uses_positions { steps_taken[slot as usize] } else { 0 };
            Change { slot, row: active.row(slot), position }
        };
        let changes: Vec<_> = touched.iter().map(change).collect();
        if counts_steps {
            slots.extend(active.iter().map(|(slot, _)| slot));
        }
        positions.resize(slots.len(), 0);
        look_up(steps_taken, slots, positions);
        plan.require_context(positions.iter().copied().max().unwrap_or(0), steps)?;
        let batch = Batch { slots, positions, steps, tuning };
        stage.run_resident(&batch, Residents::Changed(&changes), buffers)?;
        touched.retain(|&slot| is_starting(steps_taken[slot as usize]));
        advance(steps_taken, if counts_steps { slots } else { &touched }, steps);
        active.touched = Some(touched);
        return Ok(());
    }

    rows.clear();
    for (slot, row) in active.iter() {
        if resting.get(slot as usize) != Some(&true) {
            slots.push(slot);
            rows.push(row);
        }
    }
    if slots.is_empty() {
        return Ok(());
    }
    positions.clear();
    positions.resize(slots.len(), 0);
    if plan.uses_positions {
        look_up(steps_taken, slots, positions);
        plan.require_context(positions.iter().copied().max().unwrap_or(0), steps)?;
    }
    stage.run_resident(&Batch { slots, positions, steps, tuning }, Residents::Listed(rows), buffers)?;
    let newborns = slots.iter().copied().filter(|&slot| is_starting(steps_taken[slot as usize]));
    active.touched = is_amendable.then(|| newborns.collect());
    if plan.uses_positions {
        advance(steps_taken, slots, steps);
    }
    Ok(())
}
