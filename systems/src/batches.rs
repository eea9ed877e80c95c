//! One tick's inputs and outputs for a cohort, grouped by sequence length.

use neurula_tensor::{Batch, Result, Tuning, ensure};

use crate::{cohort::Station, plan::Plan};

/// The agents that take the same number of steps. Its buffers are kept from tick to tick.
#[derive(Default)]
struct Group {
    steps: usize,
    slots: Vec<u32>,
    positions: Vec<u32>,
    input: Vec<f32>,
    /// The output of each segment of the plan.
    outputs: Vec<Vec<f32>>,
    finished: bool,
}

impl Group {
    fn batch(&self, tuning: Tuning) -> Batch<'_> {
        Batch { slots: &self.slots, positions: &self.positions, steps: self.steps, tuning }
    }
}

#[derive(Default)]
pub struct Batches {
    /// Only the first `active` are in use this tick.
    groups: Vec<Group>,
    active: usize,
    /// By slot: a group and an index in it. It is current only if the slot is really there.
    places: Vec<(u32, u32)>,
}

impl Batches {
    pub fn clear(&mut self, slots: usize) {
        self.active = 0;
        self.places.resize(slots, (0, 0));
    }

    pub fn rows(&self) -> usize {
        self.groups[..self.active].iter().map(|group| group.slots.len() * group.steps).sum()
    }

    #[inline]
    fn find(&self, slot: u32) -> Option<(&Group, usize)> {
        let (group, index) = self.places[slot as usize];
        let group = self.groups[..self.active].get(group as usize)?;
        (group.slots.get(index as usize) == Some(&slot)).then_some((group, index as usize))
    }

    /// Enters an agent, and returns the buffer to which its input must be appended.
    #[inline]
    pub fn join(&mut self, slot: u32, position: u32, steps: usize) -> Result<&mut Vec<f32>> {
        ensure!(
            self.find(slot).is_none(),
            Invalid,
            "it has more than one input component; only the first was used"
        );
        let found = self.groups[..self.active].iter().position(|group| group.steps == steps);
        let index = found.unwrap_or_else(|| self.open(steps));
        let group = &mut self.groups[index];
        self.places[slot as usize] = (index as u32, group.slots.len() as u32);
        group.slots.push(slot);
        group.positions.push(position);
        Ok(&mut group.input)
    }

    #[cold]
    fn open(&mut self, steps: usize) -> usize {
        if self.active == self.groups.len() {
            self.groups.push(Group::default());
        }
        let group = &mut self.groups[self.active];
        (group.steps, group.finished) = (steps, false);
        group.slots.clear();
        group.positions.clear();
        group.input.clear();
        self.active += 1;
        self.active - 1
    }

    pub fn wants_threads(&self, plan: &Plan, stations: &[Station]) -> bool {
        let mut pairs = stations.iter().zip(&plan.segments);
        let groups = &self.groups[..self.active];
        pairs.any(|(station, segment)| {
            groups.iter().any(|group| station.stage.wants_threads(&group.batch(segment.tuning)))
        })
    }

    /// Takes each group through the stations, and counts its steps in `positions`.
    pub fn run(&mut self, plan: &Plan, stations: &mut [Station], positions: &mut [u32]) -> Result<()> {
        for group in &mut self.groups[..self.active] {
            let mut outputs = std::mem::take(&mut group.outputs);
            outputs.resize_with(stations.len(), Vec::new);
            let mut input = &group.input;
            for ((station, segment), output) in stations.iter_mut().zip(&plan.segments).zip(&mut outputs) {
                let batch = group.batch(segment.tuning);
                output.resize(batch.rows() * segment.program.output_width, 0.0);
                station.stage.run(&batch, input, output)?;
                input = output;
            }
            (group.outputs, group.finished) = (outputs, true);
            if plan.uses_positions {
                advance(positions, &group.slots, group.steps);
            }
        }
        Ok(())
    }

    /// What the agent in `slot` produced in this tick, if it ran.
    #[inline]
    pub fn output(&self, slot: u32, width: usize) -> Option<&[f32]> {
        let (group, index) = self.find(slot).filter(|(group, _)| group.finished)?;
        let length = group.steps * width;
        Some(&group.outputs.last()?[index * length..][..length])
    }
}

/// The count stops well short of wrapping round to 0, which would clear the state.
pub fn advance(positions: &mut [u32], slots: &[u32], steps: usize) {
    for &slot in slots {
        let position = &mut positions[slot as usize];
        *position = (*position as usize + steps).min(i32::MAX as usize) as u32;
    }
}
