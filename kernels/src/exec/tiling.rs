//! Runs a program over a block of agents: cuts each step into tiles and hands them to the kernels.
//!
//! A step with enough work is cut into a grid of tiles that threads share. Each operation has its own shape of tile, which
//! keeps what its kernel reads in a cache, and never changes the order of a sum.
#![allow(unsafe_code, reason = "this is where tiles are shown not to overlap")]

use neurula_tensor::{Batch, Buffer, Operation, Program, Result, State, Step, Work, platform::Instant};
use rayon::prelude::*;

use crate::{
    matmul::{
        accumulate, gemm,
        gemm::{BLOCK_COLUMNS, BLOCK_ROWS},
        quantized, rounding,
        rounding::Rounded,
    },
    ops::attention,
    storage::aligned::Aligned,
    tiles::{
        frame::{Frame, Shared},
        tile::Tile,
        window::SharedMatrix,
    },
};

/// The multiply-adds below which a step stays on one thread. They take about as long as a fork.
const FORK_WORK: usize = 1 << 16;

/// The buffers that one frame works in.
#[derive(Default)]
pub struct Workspace {
    scratch: Vec<Aligned>,
    /// The second product of a gated step.
    spare: Aligned,
    rounded: Vec<Rounded>,
    /// The most rows that it has room for.
    rows: usize,
}

impl Workspace {
    pub fn reserve(&mut self, program: &Program, rows: usize) -> Result<()> {
        if rows <= self.rows {
            return Ok(());
        }
        let bytes = program.scratch.iter().sum::<usize>().saturating_mul(4 * rows);
        neurula_tensor::platform::memory::require(
            bytes,
            format_args!("the intermediates of {rows} steps at once"),
        )?;
        self.scratch.resize_with(program.scratch.len(), Aligned::default);
        self.scratch
            .iter_mut()
            .zip(&program.scratch)
            .try_for_each(|(buffer, width)| buffer.reserve(rows * width))?;
        for step in &program.steps {
            if let Operation::Gated(_) = step.operation {
                self.spare.reserve(rows * step.output.stride)?;
            }
            if step.operation.rounds_its_input(&step.parameters, &program.parameters) {
                let length = rows * step.parts * step.inputs[0].width / rounding::LENGTH;
                self.rounded.resize(length.max(self.rounded.len()), Rounded::default());
            }
        }
        self.rows = rows;
        Ok(())
    }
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
        workspace: &mut Workspace,
        input: &'a [f32],
        output: &mut [f32],
    ) {
        let (passes, steps) = if shared.program.is_recurrent() { (batch.steps, 1) } else { (1, batch.steps) };
        for elapsed in 0..passes {
            let input = &input[elapsed * shared.program.input_width..];
            // The input that the step before left in 8 bits.
            let mut rounded = None;
            for step in shared.steps {
                let timed = shared.recorder.map(|recorder| (recorder, Instant::now()));
                let batch = Batch { steps: steps * step.parts, ..batch };
                let frame = Self { shared, batch, elapsed, spacing: passes, input };
                let wanted = step
                    .operation
                    .rounds_its_input(&step.parameters, &shared.program.parameters)
                    .then(|| step.inputs[0]);
                if wanted.is_some() && wanted != rounded {
                    frame.round_input(step, workspace);
                }
                if !matches!(step.operation, Operation::Project(_)) {
                    rounded = wanted;
                }

                let width = step.output.width;
                if let Buffer::Scratch(index) = step.output.buffer {
                    let mut target = std::mem::take(&mut workspace.scratch[index]);
                    frame.run_step(step, workspace, SharedMatrix::new(target.values_mut()), width);
                    workspace.scratch[index] = target;
                } else {
                    frame.run_step(
                        step,
                        workspace,
                        SharedMatrix::new(&mut output[elapsed * width..]),
                        passes * width,
                    );
                }
                if let Some((recorder, start)) = timed {
                    recorder.report(Work::of(step), start);
                }
            }
        }
    }

    fn whole_tile<'t>(&'t self, step: &'t Step, scratch: &'t [Aligned], rounded: &'t [Rounded]) -> Tile<'t> {
        let (rows, columns) = (0..self.batch.rows(), 0..step.output.width);
        Tile {
            frame: self,
            scratch,
            rounded,
            step,
            parameters: &step.parameters,
            copies: None,
            rows,
            columns,
        }
    }

    fn round_input(&self, step: &Step, Workspace { scratch, rounded, .. }: &mut Workspace) {
        let x = self.whole_tile(step, scratch, &[]).input(0);
        let rounded = &mut rounded[..self.batch.rows() * x.width / rounding::LENGTH];
        rounding::round_rows(self.shared.level, x, rounded, self.batch.tuning.multi_core);
    }

    fn run_step<'c>(
        &self,
        step: &Step,
        workspace: &'c mut Workspace,
        output: SharedMatrix<'c>,
        stride: usize,
    ) {
        let (rows, width) = (self.batch.rows(), step.output.width);
        let whole = self.whole_tile(step, &workspace.scratch, &workspace.rounded);
        let spare = matches!(step.operation, Operation::Gated(_))
            .then(|| SharedMatrix::new(workspace.spare.values_mut()));
        let fork = self.batch.tuning.multi_core && rows * self.work_per_row(step) >= FORK_WORK;
        let [height, span] = self.tile_shape(step, fork);
        let run = |[row, column]: [usize; 2]| {
            let (rows, columns) = (row..rows.min(row + height), column..width.min(column + span));
            // SAFETY: each corner names another rectangle of the grid, and is run once.
            let cut = |matrix: SharedMatrix<'c>, stride: usize| unsafe {
                matrix.window(row * stride + column, [rows.len(), columns.len()], stride)
            };
            let (window, spare) = (cut(output, stride), spare.map(|spare| cut(spare, width)));
            Tile { rows, columns, ..whole }.run(window, spare);
        };
        // A tiny step would feel the grid's divisions.
        if (1..=height).contains(&rows) && (1..=span).contains(&width) {
            run([0, 0]);
        } else {
            let across = width.div_ceil(span);
            let (tiles, corner) =
                (0..rows.div_ceil(height) * across, |index| [index / across * height, index % across * span]);
            if fork {
                tiles.into_par_iter().map(corner).for_each(run)
            } else {
                tiles.map(corner).for_each(run)
            }
        }
        if let Operation::Attention { window, .. } = step.operation {
            attention::remember(window, &whole);
        }
    }

    /// Roughly, in multiply-adds.
    fn work_per_row(&self, step: &Step) -> usize {
        let per_output = match step.operation {
            Operation::Linear
            | Operation::UnroundedLinear
            | Operation::Product
            | Operation::Gated(_)
            | Operation::Experts => step.inputs[0].width,
            Operation::Matmul { depth } => depth,
            Operation::Project(_) => step.inputs[0].width,
            Operation::Attention { .. } => 4 * (self.batch.positions[0] as usize + self.batch.steps),
            Operation::ConvolveImage(image) => image.shape[0] * image.kernel[0] * image.kernel[1],
            Operation::Topology(_) => 16 * step.inputs[0].width,
            Operation::Plastic(_) => 6 * step.inputs[0].width,
            Operation::Scan => 16 * step.inputs[2].width,
            Operation::HeadScan { groups } => 4 * step.inputs[2].width / groups,
            _ => 8,
        };
        step.output.width * per_output
    }

    /// The rows and columns of a tile. One with a fixed state holds whole sequences.
    fn tile_shape(&self, step: &Step, fork: bool) -> [usize; 2] {
        /// The rows of a product's tile, which stay in the second-level cache while the panels pass. Twice as many short
        /// ones do.
        const PRODUCT_ROWS: usize = 3 * quantized::ROWS * BLOCK_ROWS;
        let (rows, width, steps) = (self.batch.rows(), step.output.width, self.batch.steps);
        let most =
            if step.inputs.first().is_some_and(|x| x.width <= 512) { 2 * PRODUCT_ROWS } else { PRODUCT_ROWS };
        let is_dense = !matches!(step.operation, Operation::Product)
            && !step.operation.rounds_its_input(&step.parameters, &self.shared.program.parameters);
        let most = if is_dense && gemm::has_small_cache(self.shared.level) { most / 2 } else { most };
        let product_rows = || rows.div_ceil(rows.div_ceil(most)).next_multiple_of(2 * BLOCK_ROWS);
        let (height, span) = match step.operation {
            Operation::Linear | Operation::UnroundedLinear | Operation::Gated(_)
                if rows > PRODUCT_ROWS || fork =>
            {
                (product_rows(), BLOCK_COLUMNS)
            }
            Operation::Experts if fork => (rows.min(8 * PRODUCT_ROWS), BLOCK_COLUMNS),
            Operation::Product if rows > PRODUCT_ROWS || fork => {
                let share = width.div_ceil(if fork { rayon::current_num_threads() } else { 1 });
                let span = if rows > 2 * BLOCK_ROWS {
                    1
                } else {
                    share.div_ceil(share.div_ceil(accumulate::WIDE * 2))
                };
                (product_rows(), span.next_multiple_of(accumulate::NARROW))
            }
            Operation::Matmul { depth } if fork => (1, PRODUCT_ROWS * step.inputs[1].width / depth),
            _ if !fork => (rows, width),
            Operation::Attention { heads, .. } => (16, heads.size),
            Operation::Convolution | Operation::Scan => (16, 4 * BLOCK_COLUMNS),
            Operation::Project(_) => (32, width),
            Operation::HeadScan { .. } => (16, width / step.inputs[1].width),
            _ => ((FORK_WORK / 8).div_ceil(width), width),
        };
        let height =
            if self.batch.tuning.tile_size == 0 { height } else { self.batch.tuning.tile_size.min(rows) };
        let whole =
            matches!(step.state.map(|index| self.shared.program.states[index]), Some(State::Fixed(_)));
        [if whole { height.next_multiple_of(steps) } else { height }, span]
    }
}
