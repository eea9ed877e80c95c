//! Which kernel fills a tile.
//!
//! One match on the step's operation picks the kernel, and a linear step chooses further by its weights and batch. The
//! terms of perturbed agents and the step's fused activation are applied to the same tile straight afterwards.
//! `tiling.rs` decides how a step is cut into tiles.

use neurula_tensor::{Activation, Operation};

use crate::{
    matmul::{accumulate, batched_gemv, gemm, perturbed, quantized},
    ops::{attention, image, moves, plastic, recurrent, rowwise, topology},
    simd::{dispatch::dispatch, math},
    tiles::{tile::Tile, window::Window},
};

impl Tile<'_> {
    /// Each kernel is compiled as a function of its own for each instruction set. A gated step gets a `spare`
    /// window of the same shape.
    pub fn run(&self, mut window: Window<'_>, spare: Option<Window<'_>>) {
        let (level, output) = (self.frame.shared.level, &mut window);
        if self.frame.shared.perturbations.is_some() && self.needs_copies() {
            return self.run_on_copies(output);
        }
        match self.step.operation {
            Operation::Constant => dispatch!(level, simd => moves::constant(simd, self, output)),
            Operation::Concat => moves::concat(self, output),
            Operation::Rearrange(ref rearrangement) => moves::rearrange(rearrangement, self, output),
            Operation::Select => moves::select(self, output),
            Operation::Activate(activation) => {
                moves::concat(self, output);
                self.activate(activation, output);
            }
            Operation::Map(map) => dispatch!(level, _ => rowwise::map(map, self, output)),
            Operation::Combine(arithmetic) => {
                dispatch!(level, _ => rowwise::combine(arithmetic, self, output))
            }
            Operation::Linear if self.step.activation == Activation::Tanh && batched_gemv::suits(self) => {
                return batched_gemv::linear(level, self, true, output);
            }
            Operation::Linear => self.linear(output),
            Operation::Project(meeting) => perturbed::project(level, meeting, self, output),
            Operation::UnroundedLinear => quantized::unrounded_linear(level, self, output),
            Operation::Product => accumulate::product(level, self, output),
            Operation::Matmul { depth } => accumulate::matmul(level, depth, self, output),
            Operation::Gated(activation) => self.gated(activation, output, spare.expect("it has a spare")),
            Operation::Experts => self.experts(output),
            Operation::Route { normalized } => rowwise::route(normalized, self, output),
            Operation::Gather => dispatch!(level, simd => moves::gather(simd, self, output)),
            Operation::Position { .. } => {
                (0..output.height()).for_each(|row| output.row(row)[0] = self.position(row) as f32)
            }
            Operation::Norm { centered, epsilon, offset } => {
                dispatch!(level, simd => rowwise::norm(simd, centered, [epsilon, offset], self, output));
            }
            Operation::Softmax => dispatch!(level, simd => rowwise::softmax(simd, self, output)),
            Operation::Rope(ref rotation) => {
                dispatch!(level, simd => rowwise::rope(simd, rotation, self, output));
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
                let next = self.next_own_matrix();
                self.each_sequence(#[inline(always)] |sequence| recurrent::scan(simd, self, next, sequence, output))
            }),
            Operation::HeadScan { groups } => dispatch!(level, simd => {
                self.each_sequence(#[inline(always)] |sequence| recurrent::head_scan(simd, groups, self, sequence, output))
            }),
            Operation::Topology(_) => topology::run(self, output),
            Operation::Plastic(plasticity) => {
                dispatch!(level, simd => plastic::run(simd, plasticity, self, output))
            }
            Operation::ReadState => self.each_sequence(|sequence| recurrent::read_state(sequence, output)),
            Operation::WriteState => {
                self.each_sequence(|sequence| recurrent::write_state(self, sequence, output))
            }
        }
        if self.step.projection.is_some()
            && !matches!(self.step.operation, Operation::Gated(_) | Operation::Experts)
        {
            self.perturb(0, output);
        }
        self.activate(self.step.activation, output);
    }

    fn needs_copies(&self) -> bool {
        let is_product =
            self.step.projection.is_some() || matches!(self.step.operation, Operation::Project(_));
        let is_wiring = matches!(self.step.operation, Operation::Topology(_));
        !self.parameters.is_empty() && !is_product && !is_wiring && self.copies.is_none()
    }

    fn run_on_copies(&self, output: &mut Window<'_>) {
        for (agent, own) in self.rows_by_agent() {
            let rows = self.rows.start + own.start..self.rows.start + own.end;
            perturbed::with_copies(self.frame.shared.level, self, agent, |copies| {
                Tile { copies: Some(&copies), rows, ..self.clone() }.run(output.only(own), None);
            });
        }
    }

    /// For perturbed agents, adds what their noise makes of the matrix at `place` of the projection.
    fn perturb(&self, place: usize, output: &mut Window<'_>) {
        if let Some(meeting) = self.step.projection.and(self.step.operation.meeting()) {
            perturbed::spread(self.frame.shared.level, meeting.meets_rows(), place, self, output);
        }
    }

    fn activate(&self, activation: Activation, window: &mut Window<'_>) {
        if activation != Activation::Identity {
            let mut window = window.flattened();
            dispatch!(self.frame.shared.level, simd => for row in 0..window.height() {
                math::activate(simd, activation, window.row(row));
            });
        }
    }

    fn linear(&self, output: &mut Window<'_>) {
        let level = self.frame.shared.level;
        if batched_gemv::suits(self) {
            batched_gemv::linear(level, self, false, output);
        } else if self.parameter(0, 0).dtype().is_quantized() {
            quantized::linear(level, self, output);
        } else {
            dispatch!(level, simd => gemm::linear(simd, self, output));
        }
    }

    fn with_matrix(&self, index: usize) -> Self {
        Self { parameters: &self.parameters[index..=index], ..self.clone() }
    }

    fn gated(&self, activation: Activation, output: &mut Window<'_>, mut up: Window<'_>) {
        let project = |place: usize, output: &mut Window<'_>| {
            self.with_matrix(place).linear(output);
            self.with_matrix(place).perturb(place, output);
        };
        project(0, output);
        project(1, &mut up);
        self.activate(activation, output);
        for row in 0..output.height() {
            output.row(row).iter_mut().zip(up.row(row)).for_each(|(gate, up)| *gate *= *up);
        }
    }

    /// One expert after another, so that its weights are read from memory once for all its rows.
    fn experts(&self, output: &mut Window<'_>) {
        let expert = |row: usize| self.expert(row);
        let (mut next, height) = (0, output.height());
        while let Some(turn) = (0..height).map(expert).filter(|&expert| expert >= next).min() {
            for row in (0..height).filter(|&row| expert(row) == turn) {
                let rows = self.rows.start + row..self.rows.start + row + 1;
                let (tile, output) =
                    (Self { rows, ..self.with_matrix(turn) }, &mut output.only(row..row + 1));
                tile.linear(output);
                tile.perturb(0, output);
            }
            next = turn + 1;
        }
    }
}
