//! One tick's inputs and outputs for a cohort, grouped by sequence length.

use neurula_tensor::{Batch, Error, Pending, Result, Tuning, memory};

use crate::{Wanted, plan::Plan, station::Station};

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
    pending: Option<Pending>,
}

impl Group {
    fn batch(&self, tuning: Tuning) -> Batch<'_> {
        Batch { slots: &self.slots, positions: &self.positions, steps: self.steps, tuning }
    }

    fn start(&mut self, plan: &Plan, stations: &mut [Station], wanted: Wanted) -> Result<()> {
        let Self { slots, positions, steps, input, handovers, output, pending, .. } = self;
        handovers.resize_with(stations.len() - 1, Vec::new);
        if stations.len() > 1 {
            let batch = Batch { slots, positions, steps: *steps, tuning: Tuning::default() };
            stations.iter_mut().try_for_each(|station| station.stage.make_room(&batch))?;
        }
        let (mut input, last) = (&*input, handovers.len());
        let stages = stations.iter_mut().map(|station| &mut station.stage).zip(&plan.segments);
        for (index, ((stage, segment), output)) in
            stages.zip(handovers.iter_mut().chain([output])).enumerate()
        {
            let batch = Batch { slots, positions, steps: *steps, tuning: segment.tuning };
            let is_all_lasting = || segment.program.lasting_steps() == segment.program.steps.len();
            if index == last && matches!(wanted, Wanted::Nothing) && !is_all_lasting() {
                return stage.absorb(&batch, input);
            }
            let length = batch.rows() * segment.program.output_width;
            memory::resize(output, length, format_args!("the outputs of {} steps", batch.rows()))?;
            if index < last {
                stage.run(&batch, input, output)?;
            } else if let Wanted::Token(draw) = wanted {
                output[0] = stage.draw(&batch, input, draw, output)?.map_or(f32::NAN, |token| token as f32);
                self.length = 1;
                return Ok(());
            } else {
                *pending = stage.start(&batch, input, output)?;
            }
            input = output;
        }
        self.length = self.steps * plan.outputs;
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

#[derive(Default)]
pub struct Batches {
    /// Only the first `active` are in use this tick.
    groups: Vec<Group>,
    active: usize,
    /// By slot.
    entries: Vec<Entry>,
    /// Whether the outputs are due in the next tick.
    pub is_late: bool,
    pub wanted: Wanted,
    /// The width of one step of output.
    width: usize,
}

impl Batches {
    pub fn clear(&mut self, slots: usize) {
        self.groups[..self.active].iter_mut().for_each(|group| group.pending = None);
        (self.active, self.is_late) = (0, false);
        self.entries.clear();
        self.entries.resize(slots, ABSENT);
    }

    pub fn is_empty(&self) -> bool {
        self.active == 0
    }

    pub fn agents(&self) -> usize {
        self.groups[..self.active].iter().map(|group| group.slots.len()).sum()
    }

    pub fn rows(&self) -> usize {
        self.groups[..self.active].iter().map(|group| group.slots.len() * group.steps).sum()
    }

    /// Keeps an agent out of this tick.
    pub fn bar(&mut self, slot: u32) {
        self.entries[slot as usize] = BARRED;
    }

    /// Drops the output for a slot, so that it cannot reach the next owner.
    pub fn forget(&mut self, slot: u32) {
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

    /// Enters an output that was computed before a snapshot was taken.
    pub fn owe(&mut self, slot: u32, output: &[f32], width: usize) -> Result<()> {
        self.entries.resize(self.entries.len().max(slot as usize + 1), ABSENT);
        self.join(slot, output.len() / width)?;
        let Entry { group, index } = self.entries[slot as usize];
        let group = &mut self.groups[group as usize];
        group.output.truncate(index as usize * output.len());
        group.output.extend(output);
        (group.length, self.width, self.is_late) = (output.len(), width, true);
        Ok(())
    }

    pub fn wants_threads(&self, plan: &Plan, stations: &[Station]) -> bool {
        let mut pairs = stations.iter().zip(&plan.segments);
        let groups = &self.groups[..self.active];
        pairs.any(|(station, segment)| {
            groups.iter().any(|group| station.stage.wants_threads(&group.batch(segment.tuning)))
        })
    }

    /// Takes each group through the stations without waiting for the last, and counts its steps in
    /// `positions`.
    pub fn start(&mut self, plan: &Plan, stations: &mut [Station], positions: &mut [u32]) -> Result<()> {
        self.width = plan.outputs;
        for group in self.groups[..self.active].iter_mut().filter(|group| !group.slots.is_empty()) {
            group.positions.resize(group.slots.len(), 0);
            if plan.uses_positions {
                look_up(positions, &group.slots, &mut group.positions);
            }
            group.start(plan, stations, self.wanted)?;
            if plan.uses_positions {
                advance(positions, &group.slots, group.steps);
            }
        }
        Ok(())
    }

    /// Waits for the outputs.
    pub fn finish(&mut self) -> Result<()> {
        let mut finished = Ok(());
        for group in &mut self.groups[..self.active] {
            if let Some(Err(error)) = group.pending.take().map(|finish| finish(&mut group.output)) {
                (group.length, finished) = (0, Err(error));
            }
        }
        finished
    }

    /// What the agent in `slot` produced, if it ran, and with it the outputs of as many of the `following`
    /// slots as come next in its group. The batches must have finished.
    #[inline(always)]
    pub fn outputs(&self, slot: u32, following: impl Iterator<Item = u32>) -> Option<Outputs<'_>> {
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
    pub values: &'a [f32],
    pub agents: usize,
    /// The numbers of one agent, and of one step.
    pub length: usize,
    pub width: usize,
}

#[cold]
fn twice() -> Error {
    Error::Invalid("it has more than one input component; only the first was used".into())
}

pub fn look_up(positions: &[u32], slots: &[u32], found: &mut [u32]) {
    found.iter_mut().zip(slots).for_each(|(position, &slot)| *position = positions[slot as usize]);
}

/// An agent's count of steps stops here, well short of wrapping round to 0, which would clear its state.
pub const MOST_STEPS: usize = i32::MAX as usize;

pub fn advance(positions: &mut [u32], slots: &[u32], steps: usize) {
    for &slot in slots {
        let position = &mut positions[slot as usize];
        *position = (*position as usize + steps).min(MOST_STEPS) as u32;
    }
}
