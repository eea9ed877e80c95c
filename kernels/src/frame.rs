//! Runs a program over a block of agents: cuts each step into tiles and hands them to the kernels.
#![allow(unsafe_code, reason = "this is where tiles are shown not to overlap")]

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use neurula_tensor::{Activation, Batch, Buffer, Operation, Program, State, Step};
use rayon::prelude::*;

use crate::{
    aligned::Aligned,
    attention::{self, Cache},
    image, math,
    product::{self, BLOCK_COLUMNS, BLOCK_ROWS},
    recurrent::{self, Sequence},
    rowwise,
    store::{Matrix, Series, Store},
    stream,
    vector::{LINE, prefetch},
    window::{Canvas, Rows, Window},
};

/// The multiply-adds below which a step stays on one thread. They take about as long as a fork.
const FORK_WORK: usize = 1 << 16;

/// What all the blocks of one run share.
pub struct Shared<'a> {
    pub level: Level,
    pub program: &'a Program,
    pub store: &'a Store,
    /// `[slot, state_length]`, with each state at its entry of `state_offsets`.
    pub states: Canvas<'a>,
    pub state_offsets: &'a [usize],
    pub state_length: usize,
    /// By state, then by slot.
    pub caches: &'a [Vec<Cache>],
}

/// A block of agents at some of their steps. Row `agent * batch.steps + step` is one step of one agent.
pub struct Frame<'a> {
    shared: &'a Shared<'a>,
    batch: Batch<'a>,
    /// The steps that earlier frames of this run have taken.
    elapsed: usize,
    /// The rows of the run's input and output from one row of this frame to the next.
    spacing: usize,
    input: &'a [f32],
}

impl<'a> Frame<'a> {
    /// Runs the program for `batch`, whose tuning says whether a step may fork.
    ///
    /// # Safety
    /// The slots of `batch` must differ from each other, and from those of every other batch that is
    /// running on `shared`.
    pub unsafe fn run(
        shared: &'a Shared<'a>,
        batch: Batch<'a>,
        scratch: &mut [Aligned],
        input: &'a [f32],
        output: &mut [f32],
    ) {
        let (passes, steps) = if shared.program.is_recurrent() { (batch.steps, 1) } else { (1, batch.steps) };
        for elapsed in 0..passes {
            let input = &input[elapsed * shared.program.input_width..];
            let frame = Self { shared, batch: Batch { steps, ..batch }, elapsed, spacing: passes, input };
            for step in &shared.program.steps {
                let width = step.output.width;
                if let Buffer::Scratch(index) = step.output.buffer {
                    let mut target = std::mem::take(&mut scratch[index]);
                    frame.run_step(step, scratch, Canvas::new(target.values_mut()), width);
                    scratch[index] = target;
                } else {
                    frame.run_step(
                        step,
                        scratch,
                        Canvas::new(&mut output[elapsed * width..]),
                        passes * width,
                    );
                }
            }
        }
    }

    fn run_step(&self, step: &Step, scratch: &[Aligned], output: Canvas<'_>, stride: usize) {
        let (rows, width) = (self.batch.rows(), step.output.width);
        let tile = |rows, columns| Tile { frame: self, step, scratch, rows, columns };
        let fork = self.batch.tuning.multi_core && rows * self.work_per_row(step) >= FORK_WORK;
        let [height, span] = self.tile_shape(step, fork);
        let across = width.div_ceil(span);
        let run = |index: usize| {
            let (row, column) = (index / across * height, index % across * span);
            let tile = tile(row..rows.min(row + height), column..width.min(column + span));
            // SAFETY: each index names another rectangle of the grid, and is run once.
            let window = unsafe {
                output.window(row * stride + column, [tile.rows.len(), tile.columns.len()], stride)
            };
            tile.run(window);
        };
        let count = rows.div_ceil(height) * across;
        if fork {
            (0..count).into_par_iter().for_each(run)
        } else {
            (0..count).for_each(run)
        }
        if let Operation::Attention { window, .. } = step.operation {
            attention::remember(window, &tile(0..rows, 0..width));
        }
    }

    /// Roughly, in multiply-adds.
    fn work_per_row(&self, step: &Step) -> usize {
        let per_output = match step.operation {
            Operation::Linear => step.inputs[0].width,
            Operation::Attention { .. } => 4 * (self.batch.positions[0] as usize + self.batch.steps),
            Operation::ConvolveImage(image) => image.shape[0] * image.kernel * image.kernel,
            Operation::Scan => 16 * step.inputs[2].width,
            _ => 8,
        };
        step.output.width * per_output
    }

    /// The rows and columns of a tile. One with a fixed state holds whole sequences.
    fn tile_shape(&self, step: &Step, fork: bool) -> [usize; 2] {
        /// The rows of a product's tile, which stay in the second-level cache while the panels pass.
        const PRODUCT_ROWS: usize = 12 * BLOCK_ROWS;
        let (rows, width, steps) = (self.batch.rows(), step.output.width, self.batch.steps);
        let (height, span) = match step.operation {
            Operation::Linear if rows > PRODUCT_ROWS || fork => {
                (rows.div_ceil(rows.div_ceil(PRODUCT_ROWS)).next_multiple_of(BLOCK_ROWS), BLOCK_COLUMNS)
            }
            _ if !fork => (rows, width),
            Operation::Attention { heads, .. } => (16, heads.size),
            Operation::Convolution | Operation::Scan => (16, 4 * BLOCK_COLUMNS),
            _ => ((FORK_WORK / 8).div_ceil(width), width),
        };
        let height =
            if self.batch.tuning.tile_size == 0 { height } else { self.batch.tuning.tile_size.min(rows) };
        let whole =
            matches!(step.state.map(|index| self.shared.program.states[index]), Some(State::Fixed(_)));
        [if whole { height.next_multiple_of(steps) } else { height }, span]
    }
}

/// A rectangle of one step's output, and everything a kernel reads to fill it. Its methods count rows
/// from the tile's first, and agents from the frame's first.
pub struct Tile<'a> {
    frame: &'a Frame<'a>,
    scratch: &'a [Aligned],
    rows: Range<usize>,
    pub step: &'a Step,
    pub columns: Range<usize>,
}

impl<'a> Tile<'a> {
    /// Each kernel is compiled as a function of its own for each instruction set.
    fn run(&self, mut window: Window<'_>) {
        let (level, output) = (self.frame.shared.level, &mut window);
        let mut activations = [Activation::Identity, self.step.activation];
        match self.step.operation {
            Operation::Constant => dispatch!(level, simd => rowwise::constant(simd, self, output)),
            Operation::Concat => rowwise::concat(self, output),
            Operation::Activate(activation) => {
                rowwise::concat(self, output);
                activations[0] = activation;
            }
            Operation::Combine(arithmetic) => {
                dispatch!(level, _ => rowwise::combine(arithmetic, self, output))
            }
            Operation::Linear if self.frame.batch.steps == 1 && stream::suits(self) => {
                stream::linear(level, self, output);
            }
            Operation::Linear => dispatch!(level, simd => product::linear(simd, self, output)),
            Operation::Gather => dispatch!(level, simd => rowwise::gather(simd, self, output)),
            Operation::Norm { centered, epsilon } => {
                dispatch!(level, simd => rowwise::norm(simd, centered, epsilon, self, output));
            }
            Operation::Softmax => dispatch!(level, simd => rowwise::softmax(simd, self, output)),
            Operation::Rope { ref frequencies } => {
                dispatch!(level, simd => rowwise::rope(simd, frequencies, self, output));
            }
            Operation::ConvolveImage(shape) => {
                dispatch!(level, simd => image::convolve(simd, shape, self, output))
            }
            Operation::Attention { heads, causal, window } => {
                dispatch!(level, simd => attention::attend(simd, heads, causal, window, self, output));
            }
            Operation::Convolution => dispatch!(level, simd => {
                self.each_sequence(#[inline(always)] |sequence| recurrent::convolution(simd, self, sequence, output))
            }),
            Operation::Scan => dispatch!(level, simd => {
                self.each_sequence(#[inline(always)] |sequence| recurrent::scan(simd, self, sequence, output))
            }),
            Operation::ReadState => self.each_sequence(|sequence| recurrent::read_state(sequence, output)),
            Operation::WriteState => {
                self.each_sequence(|sequence| recurrent::write_state(self, sequence, output))
            }
        }
        let mut window = window.flattened();
        for activation in activations.into_iter().filter(|&activation| activation != Activation::Identity) {
            dispatch!(level, simd => for row in 0..window.height() {
                math::activate(simd, activation, window.row(row));
            });
        }
    }

    #[inline(always)]
    fn each_sequence(&self, mut kernel: impl FnMut(Sequence<'_>)) {
        let (shared, width) = (self.frame.shared, self.step.output.width);
        let index = self.step.state.expect("these operations have a state");
        let State::Fixed(length) = shared.program.states[index] else {
            unreachable!("only attention has a cache")
        };
        let (offset, shape) =
            (shared.state_offsets[index] + self.columns.start, [length / width, self.columns.len()]);
        for (agent, rows) in self.rows_by_agent() {
            let slot = self.frame.batch.slots[agent] as usize;
            if let Some(&next) = self.frame.batch.slots.get(agent + 1).filter(|_| self.frame.batch.steps == 1)
            {
                let state = shared.states.address(next as usize * shared.state_length + offset);
                (0..4 * length).step_by(LINE).for_each(|line| prefetch(state.wrapping_add(line)));
                (0..self.step.parameters.len()).for_each(|index| self.series(index).prefetch(next));
            }
            // SAFETY: the caller of `Frame::run` gives each agent a slot of its own. A tile with a fixed state
            // holds whole sequences, so any other tile with this agent has other columns.
            let mut state =
                unsafe { shared.states.window(slot * shared.state_length + offset, shape, width) };
            if self.position(rows.start) == 0 {
                (0..state.height()).for_each(|row| state.row(row).fill(0.0));
            }
            kernel(Sequence { agent, rows, state });
        }
    }

    /// The tile's rows of an input, with all its columns.
    #[inline(always)]
    pub fn input(&self, index: usize) -> Rows<'a> {
        self.input_from(index, self.rows.start)
    }

    /// All of an agent's rows of an input, also those outside the tile.
    #[inline(always)]
    pub fn sequence(&self, index: usize, agent: usize) -> Rows<'a> {
        self.input_from(index, agent * self.frame.batch.steps)
    }

    #[inline(always)]
    fn input_from(&self, index: usize, row: usize) -> Rows<'a> {
        let view = self.step.inputs[index];
        let (values, stride) = match view.buffer {
            Buffer::Scratch(index) => (self.scratch[index].values(), view.stride),
            _ => (self.frame.input, view.stride * self.frame.spacing),
        };
        Rows { values: &values[row * stride + view.start..], stride, width: view.width }
    }

    #[inline(always)]
    pub fn parameter(&self, index: usize, agent: usize) -> Matrix<'a> {
        self.frame.shared.store.matrix(self.step.parameters[index].index(), self.frame.batch.slots[agent])
    }

    #[inline(always)]
    pub fn bias(&self, agent: usize) -> Option<Matrix<'a>> {
        if self.step.parameters.len() > 1 { Some(self.parameter(1, agent)) } else { None }
    }

    #[inline(always)]
    pub fn series(&self, index: usize) -> Series<'a> {
        self.frame.shared.store.series(self.step.parameters[index].index())
    }

    #[inline(always)]
    pub fn biases(&self) -> Option<Series<'a>> {
        if self.step.parameters.len() > 1 { Some(self.series(1)) } else { None }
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
