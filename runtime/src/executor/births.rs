//! Births and deaths, and the memory that follows them.
//!
//! Newborns of one source are added all together or not at all: room is made first, then their genomes are written, and
//! only then do they occupy their slots. A pool that has stayed mostly empty for a while is compacted.

use neurula_tensor::{Backend, Result, Source, platform::memory};

use super::Executor;
use crate::{
    devices::Devices,
    genetics::{genome_init, genome_init::Newborn},
    plan::Plan,
    pool::{AgentPool, Occupant},
};

/// The ticks for which a pool must be mostly empty before it is compacted. Generations that die together and are replaced
/// soon after keep their memory.
const COMPACTION_TICKS: u32 = 256;
/// About what a newborn takes on the host besides its numbers: in the pool, in a batch, and in its client's tables.
const NEWBORN_BYTES: usize = 1024;
/// The same for a row that has no entity.
const ROW_BYTES: usize = 256;
/// What a population must leave free when it grows: a page of genomes, a chunk on its way there, and a heap for a thread.
const HEADROOM_BYTES: usize = 112 << 20;
/// The growth after which the headroom is checked again.
const UNCHECKED_BYTES: usize = 8 << 20;

impl Executor {
    /// Adds `newborns`, whose weights come from `source`, and returns their slots.
    pub fn add_agents(&mut self, source: Source, newborns: &[Newborn<'_>]) -> Result<Vec<u32>> {
        let slots = self.write_newborns(source, newborns).inspect_err(|error| self.note_failure(error))?;
        for (newborn, &slot) in newborns.iter().zip(&slots) {
            if newborn.replaces.is_some() {
                self.evict(source, slot);
            }
            let occupant = Occupant { owner: newborn.owner, row: self.rows.take(), descent: newborn.descent };
            self.pool_mut(source).occupy(slot, occupant);
        }
        Ok(slots)
    }

    fn write_newborns(&mut self, source: Source, newborns: &[Newborn<'_>]) -> Result<Vec<u32>> {
        let (plan, pool, devices) = self.parts(source)?;
        make_room(plan, pool, newborns.iter().filter(|newborn| newborn.replaces.is_none()).count(), devices)?;
        let slots = Vec::from_iter(
            newborns.iter().map(|newborn| newborn.replaces.unwrap_or_else(|| pool.slots.take())),
        );
        genome_init::write(plan, pool, newborns, &slots, devices).inspect_err(|_| {
            let fresh = newborns.iter().zip(&slots).filter(|(newborn, _)| newborn.replaces.is_none());
            fresh.rev().for_each(|(_, &slot)| pool.slots.give_back(slot));
        })?;
        Ok(slots)
    }

    /// Frees an agent's slot and its row. Removing newborns from the last to the first undoes their births.
    pub fn remove_agent(&mut self, source: Source, slot: u32) {
        self.evict(source, slot);
        self.pool_mut(source).slots.give_back(slot);
    }

    fn evict(&mut self, source: Source, slot: u32) {
        let row = self.pool_mut(source).evict(slot).row;
        self.rows.give_back(row);
        self.stale_rows.extend(self.is_resident.then_some(row));
    }

    /// For a client whose agents have no names: has this many on the shared weights, in the first slots. Those that are
    /// there already keep their state.
    pub fn set_shared_agents(&mut self, agents: usize) -> Result<()> {
        let present = self.pool(Source::Shared).agents();
        (agents..present).rev().for_each(|slot| self.remove_agent(Source::Shared, slot as u32));
        if agents > present {
            let newborns = memory::zeros(agents - present, format_args!("{agents} sequences"))?;
            self.add_agents(Source::Shared, &newborns)?;
        }
        Ok(())
    }

    /// For a client that chooses its agents' slots itself: has this many, which are also their rows, taken in the pool of own
    /// genomes. The new ones have no occupant yet.
    pub(crate) fn take_rows(&mut self, rows: usize) -> Result<()> {
        let (plan, pool, devices) = self.parts(Source::Own)?;
        let each = ROW_BYTES + 8 * (plan.input.width() + plan.outputs);
        memory::require(
            (rows - pool.slots.end).saturating_mul(each),
            format_args!("the rows of {rows} agents"),
        )?;
        pool.reserve(rows, plan, devices).inspect_err(|error| self.note_failure(error))?;
        let pool = self.pool_mut(Source::Own);
        pool.occupants.resize(rows, None);
        (pool.slots.end, self.rows.end) = (rows, rows);
        Ok(())
    }

    /// Call it once a tick, between the deaths and the inputs. Now and then it frees the memory of agents that have died.
    /// It returns whether it did, in which case slots have changed and [`Devices::release_freed`] should follow.
    #[inline]
    pub fn compact_if_due(&mut self) -> bool {
        self.ticks_unchecked = (self.ticks_unchecked + 1) % COMPACTION_TICKS;
        self.ticks_unchecked == 0 && self.compact()
    }

    fn compact(&mut self) -> bool {
        let Some(plan) = self.plan.as_ref().filter(|_| self.halted.is_none()) else { return false };
        let mut is_compacted = false;
        for pool in &mut self.pools {
            // A pool that cannot be copied now stays as it is, and is tried again later.
            is_compacted |= pool.compact_if_sparse(plan, &self.devices).unwrap_or(false);
        }
        #[cfg(feature = "gpu")]
        if is_compacted {
            self.resident = Default::default();
        }
        is_compacted
    }
}

/// Makes room in `pool` for this many more `agents`.
///
/// An allocation that fails aborts the process, and most are too small to be checked. So a population grows only if
/// enough is left for all that follows a birth.
pub(super) fn make_room(plan: &Plan, pool: &mut AgentPool, agents: usize, devices: &Devices) -> Result<()> {
    let slots = pool.agents() + agents;
    if slots > pool.positions.len() {
        let on_host = plan.segments.iter().filter(|segment| segment.backend == Backend::Cpu);
        let stored = on_host.map(|segment| {
            4 * segment.program.state_layout(false).1
                + if pool.source == Source::Own { segment.program.weight_bytes() } else { 0 }
        });
        // Inputs and outputs lie in the client's tables and in a batch, both of which grow by doubling.
        let numbers = 16 * (plan.input.width() + plan.outputs);
        let each = NEWBORN_BYTES + numbers + stored.sum::<usize>();
        if (slots - pool.checked_slots.min(slots)).saturating_mul(each) >= UNCHECKED_BYTES {
            let doubling = pool.agents() * (NEWBORN_BYTES + numbers) / 4;
            let bytes =
                (slots - pool.positions.len()).saturating_mul(each).saturating_add(doubling + HEADROOM_BYTES);
            // The threads take their stacks first.
            devices
                .enter(|| memory::require(bytes, format_args!("the genomes and state of {slots} agents")))?;
            pool.checked_slots = slots;
        }
    }
    pool.reserve(slots, plan, devices)
}
