//! A rectangle of one step's output, and what its kernel reads.
//!
//! A kernel asks its `Tile` for inputs, parameters, positions and state, and so need not know in which buffer or slot
//! they lie. `rows_by_weights` groups the rows that have the same weights, which lets one loop serve shared and own
//! weights alike. The output is written through a `Window`, which is passed separately.
#![allow(unsafe_code, reason = "this is where the states of tiles are shown not to overlap")]

use std::ops::Range;

use neurula_tensor::{
    Buffer, PERTURBATION_LENGTH, Parameter, ParameterId, ParameterIdInternals, Perturbation,
    PerturbationInternals, State, Step, Tensor, View,
};

use super::{
    frame::Frame,
    window::{Rows, SharedMatrix, Window},
};
use crate::{
    matmul::{rounding, rounding::Rounded},
    simd::vector::{LINE, Lines},
    storage::{
        aligned::Aligned,
        caches::Cache,
        weights::{Matrix, SlotWeights},
        wirings::SlotWirings,
    },
};

/// A rectangle of one step's output, and everything a kernel reads to fill it. Its methods count rows
/// from the tile's first, and agents from the frame's first.
#[derive(Clone)]
pub struct Tile<'a> {
    pub frame: &'a Frame<'a>,
    pub scratch: &'a [Aligned],
    /// The frame's rows of the first input, if the step has quantised weights.
    pub rounded: &'a [Rounded],
    pub step: &'a Step,
    /// Those of the step, or the one matrix among them whose turn it is.
    pub parameters: &'a [ParameterId],
    /// The values of the parameters, if the tile is of one perturbed agent.
    pub copies: Option<&'a [Matrix<'a>; 2]>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl<'a> Tile<'a> {
    #[inline(always)]
    pub fn each_sequence(&self, mut kernel: impl FnMut(Sequence<'_>)) {
        let states = self.states();
        self.each_sequence_unfetched(
            #[inline(always)]
            |sequence| {
                let batch = &self.frame.batch;
                if let Some(&next) = batch.slots.get(sequence.agent + 1).filter(|_| batch.steps == 1) {
                    let mut lines = states.lines(next);
                    lines.fetch(lines.left);
                    (0..self.parameters.len()).for_each(|index| self.slot_weights(index).prefetch(next));
                }
                kernel(sequence);
            },
        );
    }

    /// As [`Tile::each_sequence`], for a kernel that knows better what to fetch. An agent that has taken no step gets a clean state.
    #[inline(always)]
    pub fn each_sequence_unfetched(&self, mut kernel: impl FnMut(Sequence<'_>)) {
        let (states, width) = (self.states(), self.step.output.width);
        let shape = [states.length / width, self.columns.len()];
        for (agent, rows) in self.rows_by_agent() {
            // SAFETY: the caller of `Frame::run` gives each agent a slot of its own. A tile with a fixed state
            // holds whole sequences, so any other tile with this agent has other columns.
            let mut state =
                unsafe { states.all.window(states.start(self.frame.batch.slots[agent]), shape, width) };
            if self.positions(agent).start == 0 {
                (0..state.height()).for_each(|row| state.row(row).fill(0.0));
            }
            kernel(Sequence { agent, rows, state });
        }
    }

    #[inline(always)]
    pub fn states(&self) -> SlotStates<'a> {
        let (shared, index) = (self.frame.shared, self.step.state.expect("these operations have a state"));
        let State::Fixed(length) = shared.program.states[index] else {
            unreachable!("only attention has a cache")
        };
        let offset = shared.state_offsets[index] + self.columns.start;
        SlotStates { all: shared.states, stride: shared.state_length, offset, length }
    }

    #[inline(always)]
    pub fn wirings(&self) -> SlotWirings<'a> {
        self.frame.shared.store.wirings.by_slot(self.parameters[0].index())
    }

    /// The tile's rows of an input, with all its columns.
    #[inline(always)]
    pub fn input(&self, index: usize) -> Rows<'a> {
        self.view_from(self.step.inputs[index], self.rows.start)
    }

    /// All of an agent's rows of an input, also those outside the tile.
    #[inline(always)]
    pub fn sequence(&self, index: usize, agent: usize) -> Rows<'a> {
        self.view_from(self.step.inputs[index], agent * self.frame.batch.steps)
    }

    #[inline(always)]
    fn view_from(&self, view: View, row: usize) -> Rows<'a> {
        let (values, stride) = match view.buffer {
            Buffer::Scratch(index) => (self.scratch[index].values(), view.stride),
            _ => (self.frame.input, view.stride * self.frame.spacing),
        };
        let stride = if self.step.parts == 1 { stride } else { view.width };
        Rows { values: &values[row * stride + view.start..], stride, width: view.width }
    }

    pub fn projection(&self) -> Rows<'a> {
        self.view_from(self.step.projection.expect("the agents are perturbed"), self.rows.start)
    }

    pub fn perturbation(&self, agent: usize) -> Perturbation {
        let all = self.frame.shared.perturbations.expect("the agents are perturbed");
        Perturbation::from_numbers(&all[self.frame.batch.slots[agent] as usize * PERTURBATION_LENGTH..])
    }

    /// The parameter that a row's second input names.
    pub fn expert(&self, row: usize) -> usize {
        (self.input(1).row(row)[0] as usize).min(self.parameters.len() - 1)
    }

    /// A row of the first input, in 8 bits.
    #[inline(always)]
    pub fn rounded(&self, row: usize) -> &'a [Rounded] {
        let length = self.step.inputs[0].width / rounding::LENGTH;
        &self.rounded[(self.rows.start + row) * length..][..length]
    }

    pub fn declaration(&self, index: usize) -> &'a Parameter {
        &self.frame.shared.program.parameters[self.parameters[index].index()]
    }

    /// A shared matrix that is read as it is.
    pub fn plain(&self, index: usize) -> Option<&'a Tensor> {
        self.frame.shared.store.plain(self.parameters[index].index())
    }

    #[inline(always)]
    pub fn parameter(&self, index: usize, agent: usize) -> Matrix<'a> {
        if let Some(copies) = self.copies {
            return copies[index];
        }
        self.frame.shared.store.matrix(self.parameters[index].index(), self.frame.batch.slots[agent])
    }

    #[inline(always)]
    pub fn optional(&self, index: usize, agent: usize) -> Option<Matrix<'a>> {
        if index < self.parameters.len() { Some(self.parameter(index, agent)) } else { None }
    }

    #[inline(always)]
    pub fn bias(&self, agent: usize) -> Option<Matrix<'a>> {
        self.optional(1, agent)
    }

    #[inline(always)]
    pub fn slot_weights(&self, index: usize) -> SlotWeights<'a> {
        self.frame.shared.store.slot_weights(self.parameters[index].index())
    }

    #[inline(always)]
    pub fn biases(&self) -> Option<SlotWeights<'a>> {
        if self.parameters.len() > 1 { Some(self.slot_weights(1)) } else { None }
    }

    /// The weights of the next product, if it comes soon and the agents have their own.
    pub fn next_own_matrix(&self) -> Option<SlotWeights<'a>> {
        let shared = Some(self.frame.shared).filter(|_| !self.is_shared())?;
        let mut soon = shared.steps[shared.steps.element_offset(self.step)?..].iter().take(4);
        Some(shared.store.slot_weights(soon.find(|step| step.operation.is_linear())?.parameters[0].index()))
    }

    /// The slot of each row, in a frame of one step.
    #[inline(always)]
    pub fn slots(&self) -> &'a [u32] {
        &self.frame.batch.slots[self.rows.clone()]
    }

    #[inline(always)]
    pub fn cache(&self, agent: usize) -> &'a Cache {
        let caches = &self.frame.shared.caches[self.step.state.expect("attention has a cache")];
        &caches[self.frame.batch.slots[agent] as usize]
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.frame.shared.store.is_shared()
    }

    /// How many steps the row's agent took before it.
    #[inline(always)]
    pub fn position(&self, row: usize) -> usize {
        let (row, batch) = (self.rows.start + row, &self.frame.batch);
        batch.positions[row / batch.steps] as usize + self.frame.elapsed + row % batch.steps
    }

    /// The positions of all of an agent's rows.
    #[inline(always)]
    pub fn positions(&self, agent: usize) -> Range<usize> {
        let first = self.frame.batch.positions[agent] as usize + self.frame.elapsed;
        first..first + self.frame.batch.steps
    }

    /// Each agent with its rows.
    #[inline(always)]
    pub fn rows_by_agent(&self) -> Runs {
        let steps = self.frame.batch.steps;
        let (agent, first) = (self.rows.start / steps, steps - self.rows.start % steps);
        Runs { agent, row: 0, length: first, steps, end: self.rows.len() }
    }

    /// As [`Tile::rows_by_agent`], but with shared weights one agent stands for all the rows.
    #[inline(always)]
    pub fn rows_by_weights(&self) -> Runs {
        let runs = self.rows_by_agent();
        if self.is_shared() { Runs { length: runs.end, ..runs } } else { runs }
    }
}

/// The fixed state of a tile's step, in every slot.
#[derive(Clone, Copy)]
pub struct SlotStates<'a> {
    all: SharedMatrix<'a>,
    /// From one slot to the next.
    stride: usize,
    /// Where the tile's columns start in a slot.
    offset: usize,
    length: usize,
}

impl SlotStates<'_> {
    #[inline(always)]
    fn start(self, slot: u32) -> usize {
        slot as usize * self.stride + self.offset
    }

    /// The most that the state in a `slot` touches, since it may begin anywhere in the first.
    #[inline(always)]
    pub fn lines(self, slot: u32) -> Lines {
        Lines { next: self.all.address(self.start(slot)), left: (4 * self.length).div_ceil(LINE) + 1 }
    }
}

/// One agent's part of a tile.
pub struct Sequence<'a> {
    pub agent: usize,
    pub rows: Range<usize>,
    pub state: Window<'a>,
}

/// Yields agents with their rows in a tile.
pub struct Runs {
    agent: usize,
    row: usize,
    /// The rows in the next run; all later ones have `steps`.
    length: usize,
    steps: usize,
    end: usize,
}

impl Iterator for Runs {
    type Item = (usize, Range<usize>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (agent, rows) = (self.agent, self.row..self.end.min(self.row + self.length));
        (self.agent, self.row, self.length) = (agent + 1, rows.end, self.steps);
        if rows.is_empty() { None } else { Some((agent, rows)) }
    }
}
