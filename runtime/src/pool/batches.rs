//! One tick's inputs and outputs for a pool, grouped by sequence length.
//!
//! A client enters agents with their inputs in any order. Those that take the same number of steps form a group, which goes
//! through the plan's stages as one batch. All buffers are kept, so a steady tick allocates nothing.

use neurula_tensor::{
    Batch, Error, Pending, Result, TokenSampling, Tuning,
    platform::{CAN_WAIT, memory},
};

use super::loaded_stage::LoadedStage;
use crate::plan::{MAX_STEPS, Plan};

/// What becomes of a run's outputs.
#[derive(Clone, Copy, Default)]
pub enum Wanted {
    /// They are delivered.
    #[default]
    Outputs,
    /// They need not be computed, but the state advances.
    Nothing,
    /// The first is a token sampled from the last step, or NaN if the logits are not sound.
    Token(TokenSampling),
}

/// The agents that take the same number of steps. Its buffers are kept from tick to tick.
#[derive(Default)]
struct Group {
    steps: usize,
    slots: Vec<u32>,
    positions: Vec<u32>,
    input: Vec<f32>,
    /// The output of each segment of the plan but the last.
    handovers: Vec<Vec<f32>>,
    output: Vec<f32>,
    /// The output of one agent. It is 0 unless the group has run.
    length: usize,
    pending: Pending,
    /// Whether a stage has taken the input, after which its state has moved on whatever else fails.
    has_advanced: bool,
}

impl Group {
    fn batch(&self, tuning: Tuning) -> Batch<'_> {
        Batch { slots: &self.slots, positions: &self.positions, steps: self.steps, tuning }
    }

    /// Takes `input` through the stages without waiting for the last, and counts the steps in `steps_taken`.
    fn start(
        &mut self,
        input: &[f32],
        plan: &Plan,
        stages: &mut [LoadedStage],
        steps_taken: &mut [u32],
        wanted: Wanted,
    ) -> Result<()> {
        self.positions.resize(self.slots.len(), 0);
        if plan.uses_positions {
            look_up(steps_taken, &self.slots, &mut self.positions);
        }
        self.run_stages(input, plan, stages, wanted)?;
        if plan.uses_positions {
            advance(steps_taken, &self.slots, self.steps);
        }
        self.length = self.steps * plan.outputs;
        Ok(())
    }

    fn run_stages<'a>(
        &'a mut self,
        mut input: &'a [f32],
        plan: &Plan,
        stages: &mut [LoadedStage],
        wanted: Wanted,
    ) -> Result<()> {
        let Self { slots, positions, steps, handovers, output, pending, has_advanced, .. } = self;
        *has_advanced = false;
        let last = stages.len() - 1;
        handovers.resize_with(last, Vec::new);
        if last > 0 {
            let batch = Batch { slots, positions, steps: *steps, tuning: Tuning::default() };
            stages.iter_mut().try_for_each(|stage| stage.make_room(&batch))?;
        }
        let outputs = handovers.iter_mut().chain([output]);
        for (index, ((stage, segment), output)) in
            stages.iter_mut().zip(&plan.segments).zip(outputs).enumerate()
        {
            let batch = Batch { slots, positions, steps: *steps, tuning: segment.tuning };
            let is_all_lasting = || segment.program.lasting_steps() == segment.program.steps.len();
            if index == last && matches!(wanted, Wanted::Nothing) && !is_all_lasting() {
                return stage.prefill(&batch, input);
            }
            let length = batch.rows() * segment.program.output_width;
            memory::resize(output, length, format_args!("the outputs of {} steps", batch.rows()))?;
            *pending = match wanted {
                Wanted::Token(sampling) if index == last => stage.sample(&batch, input, sampling, output)?,
                _ => stage.start(&batch, input, output)?,
            };
            *has_advanced = true;
            if index < last {
                std::mem::take(pending).wait(output)?;
            }
            input = output;
        }
        Ok(())
    }
}

/// Where an agent is in the groups.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry {
    group: u32,
    index: u32,
}

const ABSENT: Entry = Entry { group: u32::MAX, index: u32::MAX };
/// An agent that may not run.
const BARRED: Entry = Entry { group: u32::MAX, index: 0 };

/// The agents that run in one tick.
#[derive(Default)]
pub struct Batches {
    /// Only the first `active` are in use this tick.
    groups: Vec<Group>,
    active: usize,
    /// By slot.
    entries: Vec<Entry>,
    /// Whether the outputs are due in the next tick.
    pub(crate) is_late: bool,
    /// The width of one step of output.
    width: usize,
}

impl Batches {
    pub(crate) fn clear(&mut self, slots: usize) {
        self.groups[..self.active].iter_mut().for_each(|group| group.pending = Pending::DONE);
        (self.active, self.is_late) = (0, false);
        self.entries.clear();
        self.entries.resize(slots, ABSENT);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.active == 0
    }

    pub(crate) fn agents(&self) -> usize {
        self.groups[..self.active].iter().map(|group| group.slots.len()).sum()
    }

    pub(crate) fn rows(&self) -> usize {
        self.groups[..self.active].iter().map(|group| group.slots.len() * group.steps).sum()
    }

    /// Keeps an agent out of this tick.
    pub fn bar(&mut self, slot: u32) {
        self.entries[slot as usize] = BARRED;
    }

    /// Drops the output for a slot, so that it cannot reach the next owner.
    pub(crate) fn forget(&mut self, slot: u32) {
        if let Some(entry) = self.entries.get_mut(slot as usize).map(|entry| std::mem::replace(entry, ABSENT))
            && let Some(group) = self.groups.get_mut(entry.group as usize)
        {
            group.slots[entry.index as usize] = u32::MAX;
        }
    }

    /// Enters an agent, and returns the buffer to which its input must be appended, unless it is barred.
    #[inline(always)]
    pub fn join(&mut self, slot: u32, steps: usize) -> Result<Option<&mut Vec<f32>>> {
        match self.entries[slot as usize] {
            ABSENT => Ok(Some(self.join_all([slot].into_iter(), steps).1)),
            BARRED => Ok(None),
            _ => Err(twice()),
        }
    }

    /// Enters agents up to the first that is barred or has been entered. Returns how many, and the buffer to
    /// which their inputs must be appended. `slots` must know its most items.
    #[inline(always)]
    pub fn join_all(&mut self, slots: impl Iterator<Item = u32>, steps: usize) -> (usize, &mut Vec<f32>) {
        let found = self.groups[..self.active].iter().position(|group| group.steps == steps);
        let number = found.unwrap_or_else(|| self.open(steps));
        let (group, entries) = (&mut self.groups[number], &mut self.entries[..]);
        let before = group.slots.len();
        group.slots.resize(before + slots.size_hint().1.unwrap_or(0), 0);
        let mut end = before;
        for (place, slot) in group.slots[before..].iter_mut().zip(slots) {
            let entry = &mut entries[slot as usize];
            if *entry != ABSENT {
                break;
            }
            (*entry, *place) = (Entry { group: number as u32, index: end as u32 }, slot);
            end += 1;
        }
        group.slots.truncate(end);
        (end - before, &mut group.input)
    }

    #[cold]
    fn open(&mut self, steps: usize) -> usize {
        if self.active == self.groups.len() {
            self.groups.push(Group::default());
        }
        let group = &mut self.groups[self.active];
        (group.steps, group.length) = (steps, 0);
        group.slots.clear();
        group.input.clear();
        self.active += 1;
        self.active - 1
    }

    /// The input that the agent in `slot` has been entered with, if it has.
    pub fn input(&self, slot: u32) -> Option<&[f32]> {
        let Entry { group, index } = *self.entries.get(slot as usize)?;
        let group = self.groups.get(group as usize)?;
        group.input.chunks(group.input.len() / group.slots.len()).nth(index as usize)
    }

    /// Enters an output that was computed earlier or elsewhere. The batches must have finished.
    pub(crate) fn owe(&mut self, slot: u32, output: &[f32], width: usize) -> Result<()> {
        self.entries.resize(self.entries.len().max(slot as usize + 1), ABSENT);
        self.join(slot, output.len() / width)?;
        let Entry { group, index } = self.entries[slot as usize];
        let group = &mut self.groups[group as usize];
        group.output.resize(index as usize * output.len(), 0.0);
        group.output.extend(output);
        (group.length, self.width, self.is_late) = (output.len(), width, true);
        Ok(())
    }

    pub(crate) fn wants_threads(&self, plan: &Plan, stages: &[LoadedStage]) -> bool {
        let groups = &self.groups[..self.active];
        stages.iter().zip(&plan.segments).any(|(stage, segment)| {
            groups.iter().any(|group| stage.wants_threads(&group.batch(segment.tuning)))
        })
    }

    /// Starts each group on the inputs that were entered.
    pub(crate) fn start(
        &mut self,
        plan: &Plan,
        stages: &mut [LoadedStage],
        positions: &mut [u32],
    ) -> Result<()> {
        self.width = plan.outputs;
        for group in self.groups[..self.active].iter_mut().filter(|group| !group.slots.is_empty()) {
            let input = std::mem::take(&mut group.input);
            let started = group.start(&input, plan, stages, positions, Wanted::Outputs);
            group.input = input;
            started?;
        }
        Ok(())
    }

    /// Makes these slots the only group, for [`Batches::run_only`].
    pub(crate) fn enter_only(&mut self, slots: impl Iterator<Item = u32>, steps: usize) {
        self.clear(0);
        let number = self.open(steps);
        self.groups[number].slots.extend(slots);
    }

    /// Runs that group on `input`, which is not copied, and waits for its outputs.
    pub(crate) fn run_only(
        &mut self,
        input: &[f32],
        plan: &Plan,
        stages: &mut [LoadedStage],
        positions: &mut [u32],
        wanted: Wanted,
    ) -> Result<()> {
        self.groups[0].start(input, plan, stages, positions, wanted)?;
        self.finish()
    }

    /// Whether the last run has changed some state, also if it failed. Asking clears that.
    pub(crate) fn take_advance(&mut self) -> bool {
        self.groups.first_mut().is_some_and(|group| std::mem::take(&mut group.has_advanced))
    }

    /// The slots whose outputs hold NaN. The batches must have finished.
    #[inline]
    pub(crate) fn unsound_slots(&self) -> impl Iterator<Item = u32> {
        // Without a branch for each number, the search is vectorised.
        let has_nan = |values: &[f32]| values.iter().fold(false, |any, value| any | value.is_nan());
        let groups =
            self.groups[..self.active].iter().filter(move |group| group.length > 0 && has_nan(&group.output));
        let outputs = groups.flat_map(|group| group.slots.iter().zip(group.output.chunks(group.length)));
        outputs.filter(move |(slot, values)| **slot != u32::MAX && has_nan(values)).map(|(&slot, _)| slot)
    }

    /// The outputs of that group.
    pub(crate) fn only_output(&mut self) -> &mut Vec<f32> {
        &mut self.groups[0].output
    }

    /// Whether [`Batches::finish`] would have to wait.
    pub(crate) fn is_under_way(&self) -> bool {
        self.groups[..self.active].iter().any(|group| group.pending.is_under_way())
    }

    /// Waits for the outputs.
    #[inline]
    pub(crate) fn finish(&mut self) -> Result<()> {
        let mut finished = Ok(());
        for group in &mut self.groups[..self.active] {
            // This fails, and leaves the outputs for when they have come.
            if !CAN_WAIT && group.pending.is_under_way() {
                group.pending.block()?;
            }
            if !group.pending.is_done()
                && let Err(error) = std::mem::take(&mut group.pending).wait(&mut group.output)
            {
                (group.length, finished) = (0, Err(error));
            }
        }
        finished
    }

    /// Follows a compaction, in which the agent of slot `kept[i]` got slot `i`, and frees the memory that is to spare.
    pub(crate) fn renumber(&mut self, kept: &[u32]) {
        self.entries =
            kept.iter().map(|&slot| self.entries.get(slot as usize).copied().unwrap_or(ABSENT)).collect();
        self.groups.truncate(self.active);
        for group in &mut self.groups {
            group
                .slots
                .iter_mut()
                .for_each(|slot| *slot = kept.binary_search(slot).map_or(u32::MAX, |new| new as u32));
            (group.input, group.positions, group.handovers) = Default::default();
            group.slots.shrink_to_fit();
            group.output.shrink_to_fit();
        }
    }

    /// What the agent in `slot` produced, if it ran, and with it the outputs of as many of the `following`
    /// slots as come next in its group. The batches must have finished.
    #[inline(always)]
    pub(crate) fn outputs(&self, slot: u32, following: impl Iterator<Item = u32>) -> Option<Outputs<'_>> {
        let Entry { group, index } = *self.entries.get(slot as usize)?;
        let (group, index) =
            (self.groups.get(group as usize).filter(|group| group.length > 0)?, index as usize);
        let agents = 1 + group.slots[index + 1..]
            .iter()
            .zip(following)
            .take_while(|(ran, asked)| *ran == asked)
            .count();
        let values = &group.output[index * group.length..][..agents * group.length];
        Some(Outputs { values, agents, length: group.length, width: self.width })
    }
}

/// The outputs of some agents, end to end.
pub struct Outputs<'a> {
    /// All their numbers.
    pub values: &'a [f32],
    /// How many they are.
    pub agents: usize,
    /// The numbers of one agent.
    pub length: usize,
    /// The numbers of one step.
    pub width: usize,
}

#[cold]
fn twice() -> Error {
    Error::Invalid("it has more than one input component; only the first was used".into())
}

pub fn look_up(positions: &[u32], slots: &[u32], found: &mut [u32]) {
    found.iter_mut().zip(slots).for_each(|(position, &slot)| *position = positions[slot as usize]);
}

pub fn advance(positions: &mut [u32], slots: &[u32], steps: usize) {
    for &slot in slots {
        let position = &mut positions[slot as usize];
        *position = (*position as usize + steps).min(MAX_STEPS) as u32;
    }
}
