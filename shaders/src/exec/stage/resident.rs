//! Runs between buffers on the device, which join the dispatch queue.
//!
//! For entities the host knows who is alive, and keeps the stage's agent table up. For [`DeviceRows`] only the device does,
//! so the stage dispatches for every row, and a workgroup past the living ends at once.

use neurula_tensor::{Batch, Forward, Result, Stage, Tuning};

use super::{Chunk, GpuStage};
use crate::{
    population::{DeviceRows, Heredity, Share},
    storage::agent_table::Change,
};

/// The agents of a resident run.
#[derive(Clone, Copy)]
pub enum Residents<'a> {
    /// Those of the batch, at these rows.
    Listed(&'a [u32]),
    /// Those of the last run, with these changes. The batch needs slots and positions only if the program counts steps.
    Changed(&'a [Change]),
}

/// A stage whose inputs and outputs can stay on the GPU.
pub trait Residency: Stage {
    /// Adds a run from and to buffers on the device to the dispatch queue. Both hold `[row, step, width]`.
    fn run_resident(
        &mut self,
        batch: &Batch<'_>,
        agents: Residents<'_>,
        buffers: [&wgpu::Buffer; 2],
    ) -> Result<()>;

    /// Rows for this many first slots, which are reserved and at least one, as successors of the `old` ones.
    fn open_rows(&mut self, capacity: usize, old: Option<&DeviceRows>) -> Result<DeviceRows>;

    /// Adds a step of the agents in `rows` to the dispatch queue. None may have taken more than `longest` steps.
    fn step_rows(&mut self, rows: &mut DeviceRows, longest: u32) -> Result<()>;

    /// Adds a breeding of the agents in `rows`, by the fates in their buffer, to the dispatch queue.
    fn breed_rows(&mut self, rows: &mut DeviceRows, heredity: &Heredity) -> Result<()>;

    /// Gives the slot `to` the state of `from`, whose agent has taken `position` steps. It does not wait.
    fn copy_state(&mut self, from: u32, to: u32, position: u32) -> Result<()>;
}

impl Residency for GpuStage {
    fn breed_rows(&mut self, rows: &mut DeviceRows, heredity: &Heredity) -> Result<()> {
        self.edit_genomes(|stage| rows.breed(&mut stage.pool, heredity))
    }

    fn copy_state(&mut self, from: u32, to: u32, position: u32) -> Result<()> {
        self.gpu.checked(|| self.pool.copy_state(from, to, position))
    }

    fn run_resident(
        &mut self,
        batch: &Batch<'_>,
        agents: Residents<'_>,
        buffers: [&wgpu::Buffer; 2],
    ) -> Result<()> {
        let gpu = self.gpu.clone();
        gpu.enqueue(gpu.checked(|| {
            match agents {
                Residents::Listed(rows) => {
                    self.agent_table.replace(&gpu, &self.program, batch, Some(rows))?
                }
                Residents::Changed(changes) => self.agent_table.amend(&gpu, &self.program, changes)?,
            }
            self.prepare(batch, buffers, true)
        })?)?;
        self.agent_table.advance(&self.program, batch.steps);
        Ok(())
    }

    fn open_rows(&mut self, capacity: usize, old: Option<&DeviceRows>) -> Result<DeviceRows> {
        let gpu = self.gpu.clone();
        gpu.checked(|| {
            let ([most, _], mut shares) = (self.chunk_size(capacity, 1)?, Vec::new());
            for (page, slots) in self.pool.paged(0..capacity) {
                let share = |skipped| Share { page, skipped, most: most.min(slots.end - skipped) };
                shares.extend(slots.clone().step_by(most).map(share));
            }
            DeviceRows::new(&gpu, &self.pool, capacity, shares, old)
        })
    }

    fn step_rows(&mut self, rows: &mut DeviceRows, longest: u32) -> Result<()> {
        // One agent stands for each page.
        let slots = Vec::from_iter((0..rows.capacity() as u32).step_by(self.pool.page_slots));
        let positions = vec![longest; slots.len()];
        self.make_room(&Batch { slots: &slots, positions: &positions, steps: 1, tuning: Tuning::default() })?;
        let gpu = self.gpu.clone();
        gpu.enqueue(gpu.checked(|| {
            self.chunks.clear();
            self.chunks.extend(rows.shares.iter().map(|share| Chunk {
                page: share.page,
                agents: share.most,
                steps: 1,
            }));
            let common =
                self.bind([&rows.runs, &rows.agent_table, &rows.buffers.input, &rows.buffers.output]);
            let dispatches = self.dispatches(&common, true)?;
            rows.begin_step(&self.pool).map(|()| dispatches)
        })?)
    }
}
