//! Moving a pool's agents to other stages.
//!
//! A replan and a compaction work alike: new stages are built and filled through the host, and the old ones are dropped
//! only once that has worked. So neither can lose a genome, and backends need to know of neither.

use neurula_tensor::{Backend, Program, Result, Source, platform::CAN_WAIT};

use super::{AgentPool, host_chunk, loaded_stage::LoadedStage};
use crate::{devices::Devices, plan::Plan};

/// A pool is compacted once it has stayed below this share of its slots.
const SPARSE: usize = 4;
/// Freeing less is not worth new stages.
const MIN_FREED_BYTES: usize = 256 << 10;
/// About what the pool and its batches keep for a slot, besides its numbers.
const SLOT_BYTES: usize = 128;

impl AgentPool {
    /// For each segment of a new plan, a stage with every agent's genome and state, unless the one there still serves.
    /// Changes nothing.
    pub(crate) fn prepare(&mut self, plan: &Plan, devices: &Devices) -> Result<Vec<Option<LoadedStage>>> {
        let mut successors = Vec::new();
        if self.agents() == 0 {
            return Ok(successors);
        }
        for (index, segment) in plan.segments.iter().enumerate() {
            let serves = |old: &LoadedStage| {
                old.backend == segment.backend && old.program == segment.program && !old.is_retired
            };
            let is_needed = !self.stages.get(index).is_some_and(serves);
            successors
                .push(is_needed.then(|| self.load(segment, self.positions.len(), devices)).transpose()?);
        }
        let mut fresh = Vec::from_iter(successors.iter_mut().flatten());
        if !fresh.is_empty() {
            let slots = self.taken();
            self.copy_agents(plan.whole(), &slots, &slots, &mut fresh)?;
        }
        Ok(successors)
    }

    /// Switches to the stages from [`AgentPool::prepare`].
    pub(crate) fn adopt(&mut self, successors: Vec<Option<LoadedStage>>) {
        self.active.touched = None;
        // A new stage may round to another dtype.
        if successors.iter().any(Option::is_some) {
            self.copies = Default::default();
        }
        let mut old = std::mem::take(&mut self.stages).into_iter();
        self.stages.extend(successors.into_iter().filter_map(|successor| successor.or(old.next())));
    }

    /// Copies the agents in the slots `from` to the slots `to` of `targets`.
    fn copy_agents(
        &mut self,
        whole: &Program,
        from: &[u32],
        to: &[u32],
        targets: &mut [&mut LoadedStage],
    ) -> Result<()> {
        let length = whole.stored_length(self.source);
        let chunk = host_chunk(length);
        for (from, to) in from.chunks(chunk).zip(to.chunks(chunk)).filter(|_| length > 0) {
            let mut genomes = vec![0.0; from.len() * length];
            self.read_genomes(from, &mut genomes)?;
            targets.iter_mut().try_for_each(|stage| stage.write_genomes(to, &genomes))?;
        }
        let (from, to): (Vec<u32>, Vec<u32>) =
            from.iter().zip(to).filter(|(slot, _)| self.position(**slot) > 0).unzip();
        let chunk = host_chunk(self.longest_state(whole));
        for (from, to) in from.chunks(chunk).zip(to.chunks(chunk)) {
            let states = self.read_states(whole, from)?;
            targets.iter_mut().try_for_each(|stage| stage.write_states(to, &states))?;
        }
        Ok(())
    }

    /// Puts empty stages on the CPU in the place of those on the GPU.
    pub(crate) fn leave_gpu(&mut self, devices: &Devices) -> Result<()> {
        for stage in self.stages.iter_mut().filter(|stage| stage.backend == Backend::Gpu) {
            *stage = LoadedStage::new(
                devices,
                Backend::Cpu,
                stage.program.clone(),
                self.source,
                self.positions.len(),
            )?;
        }
        Ok(())
    }

    /// Moves the agents to the first slots of smaller stages, in their order, if most slots have been empty since the last
    /// call. Returns whether it did.
    pub(crate) fn compact_if_sparse(&mut self, plan: &Plan, devices: &Devices) -> Result<bool> {
        let (agents, capacity, whole) = (self.agents(), self.positions.len(), plan.whole());
        let peak = std::mem::replace(&mut self.peak, agents);
        // Agents pass through the host, for which a browser cannot wait.
        if SPARSE * peak >= capacity || (!CAN_WAIT && agents > 0 && !self.is_on_host()) {
            return Ok(false);
        }
        let weights: usize = plan.segments.iter().map(|segment| segment.program.weight_bytes()).sum();
        let (own, repacked) = if self.source == Source::Own { (weights, 0) } else { (0, weights) };
        let slot_bytes =
            SLOT_BYTES + own + 4 * (self.longest_state(whole) + plan.input.width() + plan.outputs);
        if (capacity - peak).saturating_mul(slot_bytes) < repacked.max(MIN_FREED_BYTES) {
            return Ok(false);
        }

        let (kept, mut compact) = (self.taken(), Self::new(self.source));
        if agents > 0 {
            compact.reserve(peak, plan, devices)?;
            let slots = Vec::from_iter(0..agents as u32);
            self.copy_agents(whole, &kept, &slots, &mut Vec::from_iter(&mut compact.stages))?;
        }
        for &old in &kept {
            let slot = compact.slots.take();
            compact.occupy(slot, *self.occupant(old));
            compact.positions[slot as usize] = self.position(old);
        }
        compact.host_copy = self.host_copy.as_ref().map(|copy| copy.compacted(&kept));
        compact.batches = std::mem::take(&mut self.batches);
        compact.batches.renumber(&kept);
        *self = compact;
        Ok(true)
    }
}
