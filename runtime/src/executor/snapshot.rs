//! Agents on their way into a snapshot, and back.
//!
//! An agent is stored with its row, its genome, its state and any output that is still owed to it, but not with its slot.
//! Restoring fills the first slots in order, and brings back the free rows as they were, so later births get the same rows.

use neurula_tensor::{Result, Source, StateValues, ensure};

use super::{Executor, births::make_room};
use crate::pool::{Occupant, host_chunk};

/// All that an executor has of an agent.
pub struct StoredAgent<'a> {
    /// Who it is.
    pub occupant: Occupant,
    /// Its genome, the numbers of its perturbation, or nothing if it shares its weights.
    pub genome: &'a [f32],
    /// The steps that it has taken.
    pub position: u32,
    /// It is empty before the first step.
    pub state: StateValues,
    /// The output that is due in the next tick, or nothing.
    pub late_output: Vec<f32>,
}

impl Executor {
    /// The rows that the next births will get, the last first.
    pub fn free_rows(&self) -> &[u32] {
        &self.rows.free
    }

    /// Shows `store` each agent of a pool with its slot, in the order of the slots.
    pub fn store_agents(
        &mut self,
        source: Source,
        store: &mut dyn FnMut(u32, StoredAgent<'_>) -> Result<()>,
    ) -> Result<()> {
        self.store_slots(source, &self.pool(source).taken(), store)
    }

    /// The same for the agents in `slots`.
    pub fn store_slots(
        &mut self,
        source: Source,
        slots: &[u32],
        store: &mut dyn FnMut(u32, StoredAgent<'_>) -> Result<()>,
    ) -> Result<()> {
        let (plan, pool, _) = self.parts(source)?;
        pool.batches.finish()?;
        let (whole, length) = (plan.whole(), plan.whole().stored_length(source));
        let longest = slots.iter().map(|&slot| pool.position(slot) as usize).max().unwrap_or(0);
        for slots in slots.chunks(host_chunk(
            length + whole.states.iter().map(|state| state.length(longest)).sum::<usize>(),
        )) {
            let mut genomes = vec![0.0; slots.len() * length];
            if length > 0 {
                pool.read_genomes(slots, &mut genomes)?;
            }
            for (index, (&slot, state)) in slots.iter().zip(pool.read_states(whole, slots)?).enumerate() {
                let agent = StoredAgent {
                    occupant: *pool.occupant(slot),
                    genome: &genomes[index * length..][..length],
                    position: pool.position(slot),
                    state,
                    late_output: pool.late_output(slot).to_vec(),
                };
                store(slot, agent)?;
            }
        }
        Ok(())
    }

    /// Adds agents whose genomes and states fit the plan, and returns their slots. [`Executor::restore_rows`] must follow.
    pub fn restore_agents(&mut self, source: Source, agents: Vec<StoredAgent<'_>>) -> Result<Vec<u32>> {
        let (plan, pool, devices) = self.parts(source)?;
        make_room(plan, pool, agents.len(), devices)?;
        let (mut slots, mut genomes, mut states) = (Vec::new(), Vec::new(), Vec::new());
        for StoredAgent { occupant, genome, position, state, late_output } in agents {
            let slot = pool.slots.take();
            pool.occupy(slot, occupant);
            slots.push(slot);
            genomes.extend(genome);
            states.push((slot, position, state));
            if !late_output.is_empty() {
                pool.batches.owe(slot, &late_output, plan.outputs)?;
            }
        }
        if !genomes.is_empty() {
            pool.write_genomes(&slots, &genomes)?;
        }
        pool.write_states(states).map(|()| slots)
    }

    /// Owes a newborn the `output` of a step that it took in another world, in a network whose outputs are late.
    pub fn owe(&mut self, source: Source, slot: u32, output: &[f32]) -> Result<()> {
        let (plan, pool, _) = self.parts(source)?;
        if !pool.batches.is_late {
            pool.drop_outputs();
        }
        pool.batches.finish()?;
        pool.batches.owe(slot, output, plan.outputs)
    }

    /// Sets the [free rows](Executor::free_rows), which must be just those that no agent has.
    pub fn restore_rows(&mut self, free: Vec<u32>) -> Result<()> {
        let taken = self.pools.iter().flat_map(|pool| pool.active.iter()).map(|(_, row)| row);
        let mut rows = Vec::from_iter(taken.chain(free.iter().copied()));
        rows.sort_unstable();
        ensure!(rows.iter().copied().eq(0..rows.len() as u32), Format, "its agents' rows clash");
        (self.rows.free, self.rows.end) = (free, rows.len());
        Ok(())
    }
}
