//! The agents of one network whose weights come from one source, and the stages that run them.
//!
//! Each agent has a slot, the same in all the stages. State is never cleared: the pool counts each agent's steps, and
//! kernels take the state of one at step 0 for zeros. `migration.rs` moves a pool to other stages, or into less memory.

pub mod active_slots;
pub mod batches;
pub mod genome_copies;
mod host_copy;
pub mod loaded_stage;
mod migration;
pub mod slots;
pub mod state_read;

use neurula_tensor::{
    Backend, Operation, ParameterIdInternals, Program, Result, Source, StateValues, platform::CAN_WAIT,
};

use self::{
    active_slots::ActiveSlots,
    batches::{Batches, Outputs},
    host_copy::HostCopy,
    loaded_stage::LoadedStage,
    slots::SlotAllocator,
};
use crate::{
    devices::Devices,
    genetics::lineage::Descent,
    plan::{Plan, Segment},
};

/// How many agents pass through the host at a time, when each takes this many numbers.
pub fn host_chunk(numbers: usize) -> usize {
    // In a browser, each further read costs another attempt at the whole job.
    let most = if CAN_WAIT { 1 << 22 } else { 1 << 24 };
    (most / numbers.max(1)).max(1)
}

/// The agent in a slot.
#[derive(Clone, Copy)]
pub struct Occupant {
    /// Any number by which the executor's client knows it.
    pub owner: u64,
    /// Its row.
    pub row: u32,
    /// Its id and its parents.
    pub descent: Descent,
}

/// Slots, and all that lies in them.
pub struct AgentPool {
    /// Where its agents' weights come from.
    pub source: Source,
    /// One for each segment of the plan, from the first birth on.
    pub(crate) stages: Vec<LoadedStage>,
    pub(crate) slots: SlotAllocator,
    /// By slot.
    pub(crate) occupants: Vec<Option<Occupant>>,
    /// By slot: the steps taken. There is one for each slot that the stages have room for.
    pub(crate) positions: Vec<u32>,
    pub(crate) active: ActiveSlots,
    /// This tick's work.
    pub batches: Batches,
    /// The last tick's, if its outputs are late.
    overdue: Batches,
    /// The most agents that it has had since it last asked whether to compact.
    peak: usize,
    /// The slots for which the host was last found to have memory to spare.
    pub(crate) checked_slots: usize,
    pub(crate) host_copy: Option<HostCopy>,
    pub(crate) copies: genome_copies::Notes,
    /// Whether a genome has been written since a replan last asked.
    pub(crate) is_edited: bool,
}

impl AgentPool {
    pub(crate) fn new(source: Source) -> Self {
        let (stages, slots, occupants, positions, active, batches, overdue) = Default::default();
        Self {
            source,
            stages,
            slots,
            occupants,
            positions,
            active,
            batches,
            overdue,
            peak: 0,
            checked_slots: 0,
            host_copy: None,
            copies: Default::default(),
            is_edited: false,
        }
    }

    /// How many agents it has.
    pub fn agents(&self) -> usize {
        self.slots.in_use()
    }

    /// How many more it has room for without growing.
    pub fn spare_slots(&self) -> usize {
        self.positions.len() - self.agents()
    }

    /// The agent in a slot that is taken.
    pub fn occupant(&self, slot: u32) -> &Occupant {
        self.occupants[slot as usize].as_ref().expect("the slot is taken")
    }

    /// The entry of `slot`, to [warm](neurula_tensor::platform::cache::warm) it.
    #[inline]
    pub fn entry(&self, slot: u32) -> &Option<Occupant> {
        &self.occupants[slot as usize]
    }

    /// Changes the number by which the client knows the agent in `slot`.
    pub fn set_owner(&mut self, slot: u32, owner: u64) {
        self.occupants[slot as usize].as_mut().expect("the slot is taken").owner = owner;
    }

    /// Changes the id and the parents of the agent in `slot`.
    pub fn set_descent(&mut self, slot: u32, descent: Descent) {
        self.occupants[slot as usize].as_mut().expect("the slot is taken").descent = descent;
    }

    /// The slots in use, in ascending order.
    pub fn taken(&self) -> Vec<u32> {
        (0..).zip(&self.occupants).filter_map(|(slot, occupant)| occupant.map(|_| slot)).collect()
    }

    /// The steps that the agent in `slot` has taken.
    #[inline]
    pub fn position(&self, slot: u32) -> u32 {
        self.positions[slot as usize]
    }

    /// Gives the agent in `slot` a clean state, and drops an output that is still owed to it.
    #[inline]
    pub fn reset(&mut self, slot: u32) {
        self.positions[slot as usize] = 0;
        self.active.touch(slot);
        self.batches.forget(slot);
    }

    pub(crate) fn begin_tick(&mut self, is_hosted: bool, is_late: bool) {
        if self.batches.is_late {
            std::mem::swap(&mut self.batches, &mut self.overdue);
        } else {
            self.overdue.clear(0);
        }
        self.batches.clear(if is_hosted { self.slots.end } else { 0 });
        self.batches.is_late = is_late;
        if is_hosted {
            self.active.touched = None;
        }
    }

    /// In place of [`AgentPool::begin_tick`]: leaves the last tick's outputs for the next.
    pub(crate) fn skip_tick(&mut self) {
        self.overdue.clear(0);
    }

    pub(crate) fn has_overdue(&self) -> bool {
        !self.overdue.is_empty()
    }

    /// Waits for the outputs that are due in this tick.
    pub(crate) fn finish_due(&mut self) -> Result<()> {
        self.overdue.finish().and(if self.batches.is_late { Ok(()) } else { self.batches.finish() })
    }

    /// What is due in this tick for the agent in `slot`, if it ran, and with it the outputs of as many of the `following`
    /// slots as came next in its batch.
    #[inline(always)]
    pub fn due(&self, slot: u32, following: impl Iterator<Item = u32>) -> Option<Outputs<'_>> {
        if self.batches.is_late {
            return self.overdue.outputs(slot, following);
        }
        self.batches.outputs(slot, following).or_else(|| self.overdue.outputs(slot, std::iter::empty()))
    }

    /// The slots whose outputs are due in this tick and hold NaN.
    #[inline]
    pub fn unsound_slots(&self) -> impl Iterator<Item = u32> {
        let punctual = (!self.batches.is_late).then_some(&self.batches);
        punctual.into_iter().chain([&self.overdue]).flat_map(Batches::unsound_slots)
    }

    /// Makes room for this many slots in all.
    pub(crate) fn reserve(&mut self, slots: usize, plan: &Plan, devices: &Devices) -> Result<()> {
        if self.stages.is_empty() {
            let load = |segment| self.load(segment, self.positions.len(), devices);
            self.stages = plan.segments.iter().map(load).collect::<Result<_>>()?;
        }
        self.update_weights(plan, devices)?;
        if slots > self.positions.len() {
            self.stages.iter_mut().try_for_each(|stage| stage.reserve(slots))?;
            self.positions.resize(slots, 0);
        }
        Ok(())
    }

    fn load(&self, segment: &Segment, slots: usize, devices: &Devices) -> Result<LoadedStage> {
        segment.blame(LoadedStage::new(devices, segment.backend, segment.program.clone(), self.source, slots))
    }

    /// Puts an agent in a slot that has been taken for it, with a clean state.
    pub(crate) fn occupy(&mut self, slot: u32, occupant: Occupant) {
        self.occupants.resize(self.slots.end, None);
        self.occupants[slot as usize] = Some(occupant);
        self.positions[slot as usize] = 0;
        self.active.add(slot, occupant.row);
        self.peak = self.peak.max(self.agents());
    }

    /// Takes the agent out of a slot, which stays taken.
    pub(crate) fn evict(&mut self, slot: u32) -> Occupant {
        self.active.remove(slot);
        self.batches.forget(slot);
        self.copies.forget(slot);
        self.occupants[slot as usize].take().expect("the slot is taken")
    }

    /// Frees a slot, but not its agent's row.
    pub(crate) fn vacate(&mut self, slot: u32) {
        self.evict(slot);
        self.slots.give_back(slot);
    }

    /// The output that is due to the agent in `slot` in the next tick, or nothing. The batches must have finished.
    pub(crate) fn late_output(&self, slot: u32) -> &[f32] {
        self.batches
            .outputs(slot, std::iter::empty())
            .filter(|_| self.batches.is_late)
            .map_or(&[], |output| output.values)
    }

    /// Drops every output that is still owed.
    pub(crate) fn drop_outputs(&mut self) {
        self.batches.clear(0);
        self.overdue.clear(0);
    }

    /// Stores own genomes, or the numbers of perturbations, which lie end to end.
    pub fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()> {
        slots.iter().for_each(|&slot| self.copies.forget(slot));
        self.is_edited = true;
        self.stages.iter_mut().try_for_each(|stage| stage.write_genomes(slots, genomes))?;
        self.copy_to_host(slots)
    }

    /// Waits for them.
    pub fn read_genomes(&mut self, slots: &[u32], genomes: &mut [f32]) -> Result<()> {
        self.stages.iter_mut().try_for_each(|stage| stage.read_genomes(slots, genomes)?.wait(genomes))
    }

    /// Waits for the states of the agents in `slots`. That of one which has taken no step is empty.
    pub(crate) fn read_states(&mut self, whole: &Program, slots: &[u32]) -> Result<Vec<StateValues>> {
        self.start_states(whole, slots)?.wait()
    }

    /// Gives each of these slots a count of steps, and a state that fits the plan. With no steps, the state does not count.
    pub fn write_states(&mut self, agents: impl IntoIterator<Item = (u32, u32, StateValues)>) -> Result<()> {
        let (mut started, mut states) = (Vec::new(), Vec::new());
        for (slot, position, state) in agents {
            self.positions[slot as usize] = position;
            self.active.touch(slot);
            if position > 0 {
                started.push(slot);
                states.push(state);
            }
        }
        self.stages.iter_mut().try_for_each(|stage| stage.write_states(&started, &states))
    }

    /// Gives the agent in the slot `to` the state of that in `from`. A GPU's does not pass through the host.
    pub fn copy_state(&mut self, from: u32, to: u32) -> Result<()> {
        let position = self.position(from);
        for stage in self.stages.iter_mut().filter(|_| position > 0) {
            #[cfg(feature = "gpu")]
            if let Some(stage) = stage.residency() {
                stage.copy_state(from, to, position)?;
                continue;
            }
            let mut states = vec![Vec::new(); stage.program.states.len()];
            for (index, state) in stage.program.clone().used_states() {
                let values = &mut states[index];
                values.resize(state.length(position as usize), 0.0);
                stage.read_state(index, &[from], &[position], values)?.wait(values)?;
            }
            stage.write_states(&[to], &[states])?;
        }
        self.positions[to as usize] = position;
        self.active.touch(to);
        Ok(())
    }

    /// Puts the present weights of the agents' plastic layers in the place of the inborn ones, in their whole `genomes`.
    pub fn put_learned(&mut self, plan: &Plan, slots: &[u32], genomes: &mut [f32]) -> Result<()> {
        let (whole, steps) = (plan.whole(), plan.segments.iter().flat_map(|segment| &segment.program.steps));
        let plastic = steps.filter(|step| matches!(step.operation, Operation::Plastic(_)));
        let owners = slots.iter().zip(genomes.chunks_mut(whole.genome_length().max(1)));
        let (slots, mut genomes): (Vec<u32>, Vec<_>) =
            owners.filter(|(slot, _)| self.position(**slot) > 0).unzip();
        let chunk = host_chunk(self.longest_state(whole));
        for (slots, genomes) in slots.chunks(chunk).zip(genomes.chunks_mut(chunk)) {
            for (states, genome) in self.read_states(whole, slots)?.iter().zip(genomes) {
                for step in plastic.clone() {
                    let (weight, state) =
                        (&whole.parameters[step.parameters[0].index()], step.state.expect("it has a state"));
                    let [rows, columns] = weight.matrix();
                    for (index, gene) in genome[weight.genes.clone()].iter_mut().enumerate() {
                        *gene = states[state][index % columns * rows + index / columns];
                    }
                }
            }
        }
        Ok(())
    }

    /// The numbers in the largest state that a slot holds.
    pub(crate) fn longest_state(&self, whole: &Program) -> usize {
        let longest = self.positions.iter().max().map_or(0, |&steps| steps as usize);
        whole.states.iter().map(|state| state.length(longest)).sum()
    }

    /// Packs the shared tensors that the stages do not hold yet, and no others.
    pub(crate) fn update_weights(&mut self, plan: &Plan, devices: &Devices) -> Result<()> {
        if self.source == Source::Own
            || self.stages.iter().all(|stage| stage.stale(&plan.tensors).next().is_none())
        {
            return Ok(());
        }
        let mut update = || self.stages.iter_mut().try_for_each(|stage| stage.update(&plan.tensors));
        // Only large tensors are packed on many threads.
        if plan.whole().genome_length() > Program::SMALL { devices.enter(update) } else { update() }
    }

    /// The programs of its stages on the GPU.
    pub(crate) fn on_gpu(&self) -> impl Iterator<Item = &Program> {
        self.stages.iter().filter(|stage| stage.backend == Backend::Gpu).map(|stage| &*stage.program)
    }
}
