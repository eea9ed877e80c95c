//! The kernels of products with weights, for each size of batch.
//!
//! The plain kernel takes one row, and shares each sum among a team's threads. With shared weights, others reuse each
//! weight for eight rows or for a tile of 64 or 128, on matrix units where `f16` allows. This file only describes them;
//! `exec/passes.rs` picks one for each batch.

use minijinja::{Value, context};
use neurula_tensor::{Activation, DType, MAX_RANK, Map, Operation, ParameterIdInternals, Program, Step};

use super::{Kernel, function};
use crate::codegen::{bundle, bundle::Bundle};

impl Kernel {
    pub(super) fn linear(step: &Step, (span, lanes): (usize, usize)) -> Self {
        Self::row_product(step, span, lanes).summing(
            step,
            ("matmul/linear_sum", context! {}),
            step.inputs[0].width / (lanes / span) * 5 / 4 + 8,
        )
    }

    /// The same with `lanes` in a team, if the step's sums are so long that those keep more loads under way.
    pub fn long_linear(program: &Program, step: &Step, lanes: usize) -> Option<Self> {
        let is_long = step.operation.is_linear() && step.inputs[0].width >= 2048;
        (is_long && !bundle::is_quantized(program, step))
            .then(|| Self::linear(step, (Self::linear_team(step, None).0, lanes)))
    }

    /// The same for a whole workgroup of a bundle.
    pub(super) fn bundled_linear(program: &Program, step: &Step, bundle: &Bundle, breadth: usize) -> Self {
        let matrices = if matches!(step.operation, Operation::Gated(_)) { 2 } else { 1 };
        let is_quantized = bundle.has_digits && bundle::is_quantized(program, step);
        let has_norm = bundle.steps.start < bundle.body.start;
        // Decoding blocks is more work, so more teams share it, unless each must repeat a norm for one matrix.
        let span = if step.output.width >= 64 * breadth { 4 } else { 2 }
            * if is_quantized && (!has_norm || matrices == 2) { 1 } else { 2 };
        let span = bundle.span.unwrap_or(span).min(step.output.width.div_ceil(4).next_power_of_two());
        if !is_quantized {
            return Self::linear(step, (span, bundle.lanes));
        }
        Self { starts_early: true, ..Self::row_product(step, span, bundle.lanes) }
            .with("matmul/linear_blocks", context! {})
            .line(&format!("fn $last_start(at: At) -> u32 {{ return $start{}(at); }}", matrices - 1))
            .joining(step)
            .iterations(matrices * (step.inputs[0].width * span / bundle.lanes + 32))
    }

    /// `linear.wgsl`, still without its `$sums`.
    fn row_product(step: &Step, span: usize, lanes: usize) -> Self {
        Self::new("matmul/linear", lanes, step.output.width.div_ceil(4).div_ceil(span)).count("SPAN", span)
    }

    /// The groups of outputs that a team of `linear.wgsl` takes, and its lanes. Alone, it reads 128 bytes at a stretch
    /// and gives each lane about 16 inputs.
    pub(super) fn linear_team(step: &Step, team: Option<usize>) -> (usize, usize) {
        let span = step.output.width.div_ceil(4).next_power_of_two().min(team.unwrap_or(8));
        (span, team.unwrap_or((span * step.inputs[0].width.div_ceil(16)).next_power_of_two().min(256)))
    }

    /// The kernel for a few rows of `x·Wᵀ` with shared weights, if the step is that.
    pub fn few_rows(step: &Step) -> Option<Self> {
        step.operation.is_linear().then(|| {
            let (span, lanes) = Self::linear_team(step, None);
            let blocks = step.output.width.div_ceil(4).div_ceil(span);
            // Where there are teams enough, smaller ones spend less on adding up their eight sums.
            let lanes = if blocks >= 256 { lanes.min(128) } else { lanes };
            let is_gated = matches!(step.operation, Operation::Gated(_));
            let others = if is_gated { "$row_sums1(at, group, lane)" } else { "array<vec4f, 8>()" };
            Self { rows: 8, ..Self::new("matmul/linear_rows", lanes, blocks) }
                .for_each_matrix(step, "matmul/linear_rows_sum", context! {})
                .line(&format!("fn $other_sums(at: array<At, 8>, group: u32, lane: u32) -> array<vec4f, 8> {{ return {others}; }}"))
                .count("SPAN", span)
                .joining(step)
                .iterations(128 * step.inputs[0].width.div_ceil(lanes / span).div_ceil(span) + 768)
        })
    }

    /// The kernel for small or large tiles of a product with shared weights, if the step is one.
    pub fn tiles(step: &Step, is_large: bool) -> Option<Self> {
        let is_gated = matches!(step.operation, Operation::Gated(_));
        (step.operation.is_linear() || step.operation == Operation::Product).then(|| {
            let rows = if is_large { 128 } else { 64 };
            let blocks = step.output.width.div_ceil(if is_gated { 64 } else { rows });
            Self { rows, ..Self::new("matmul/gemm", 256, blocks) }
                .with("matmul/gemm_side", context! { side => "left", matrix => 0 })
                .with("matmul/gemm_side", context! { side => "right", matrix => usize::from(is_gated) })
                .constant("TRANSPOSED", step.operation != Operation::Product)
                .constant("TALL", is_large)
                .constant("WIDE", is_large || is_gated)
                .joining(step)
                .iterations(26 * step.inputs[0].width.div_ceil(16) + 64 + 16 * (1 + MAX_RANK))
        })
    }

    /// The kernel for matrix units, if the step at `index` is a product of `f16` weights with inputs rounded to `f16`.
    pub fn halves(program: &Program, index: usize) -> Option<Self> {
        let step = Some(&program.steps[index]).filter(|step| step.operation == Operation::Linear)?;
        let writer =
            program.steps[..index].iter().rfind(|writer| writer.output.buffer == step.inputs[0].buffer)?;
        let is_rounded =
            (&writer.operation, writer.activation) == (&Operation::Map(Map::Half), Activation::Identity);
        (is_rounded && program.parameters[step.parameters[0].index()].dtype == DType::F16).then(|| Self {
            rows: 128,
            uses_matrix_units: true,
            ..Self::new("matmul/gemm_halves", 256, step.output.width.div_ceil(256))
        })
    }

    /// A linear step whose thread keeps its weights in registers from one time step to the next, if they take no
    /// more than `room` of them, which this then lessens. `$hold` loads them.
    pub fn holding(step: &Step, lanes: usize, room: &mut usize) -> Option<Self> {
        let groups = step.output.width.div_ceil(4);
        let is_plain = step.operation == Operation::Linear && step.parts == 1 && step.projection.is_none();
        let span = (is_plain && groups <= lanes).then(|| groups.next_power_of_two())?;
        let (parts, iterations) = (lanes / span, step.inputs[0].width.div_ceil(lanes / span));
        *room = room.checked_sub(4 * (iterations + 1))?;
        let inputs = Vec::from_iter((0..iterations).map(|iteration| iteration * parts));
        Some(Self::row_product(step, span, lanes).summing(step, ("matmul/held_sum", context! { inputs }), 0))
    }

    /// Adds `$GATED`, and `$joined`, which makes an output from the sums of the step's one or two matrices.
    fn joining(self, step: &Step) -> Self {
        let output = match step.operation {
            Operation::Gated(activation) => format!("{}(first) * second", function(activation)),
            _ => "first".to_owned(),
        };
        self.constant("GATED", matches!(step.operation, Operation::Gated(_)))
            .line(&format!("fn $joined(first: f32, second: f32) -> f32 {{ return {output}; }}"))
    }

    /// Adds `template` once for each of the step's one or two matrices.
    fn for_each_matrix(self, step: &Step, template: &'static str, values: Value) -> Self {
        let matrices = 0..1 + usize::from(matches!(step.operation, Operation::Gated(_)));
        matrices.fold(self, |kernel, matrix| kernel.with(template, context! { matrix, ..values.clone() }))
    }

    /// Adds a template that sums one matrix in this many `iterations`, for each of the step's, and `$sums`.
    fn summing(self, step: &Step, (template, values): (&'static str, Value), iterations: usize) -> Self {
        let iterations = iterations + if step.projection.is_some() { MAX_RANK } else { 0 };
        let (more, second) = match step.operation {
            Operation::Gated(_) => (iterations + 24, "$sum1(at, group, lane)"),
            _ => (0, "vec4f()"),
        };
        self.for_each_matrix(step, template, values).iterations(iterations + more).joining(step).line(&format!(
            "fn $sums(at: At, group: u32, lane: u32) -> mat2x4f {{ return mat2x4f($sum0(at, group, lane), {second}); }}"
        ))
    }
}
