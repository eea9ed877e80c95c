//! Assembles shaders: the files in `wgsl/`, joined by small functions that say where each operand lies.
//!
//! A shader holds one kernel, a bundle of neighbouring steps, a whole small program, or such a program inside a task's
//! loop. Each kernel's names get a prefix, so that several can share a module. The result is only text and the shape of
//! its dispatch; `device/compile.rs` makes the pipeline.

use minijinja::{Value, context};
use neurula_tensor::{Buffer, DType, Operation, ParameterIdInternals, Program, Rollout, Source, Step};

use super::{
    bundle::Bundle,
    kernel::{Kernel, adaptive},
    operands::{FusionMode, Operands, Route},
    template::{Target, link, render},
    user_wgsl::UserWgsl,
};
use crate::storage::{packing, packing::Packing};

/// The threads in a workgroup of a fused shader.
const FUSED_WORKGROUP: usize = 128;
/// WebGPU's 16 KiB of workgroup memory, less `partial`, in numbers.
const SCRATCH: usize = 4096 - 4 * FUSED_WORKGROUP;
/// A rollout's workgroup is one subgroup of most GPUs, whose barriers cost nothing.
const ROLLOUT_WORKGROUP: usize = 32;
/// The registers in which a thread of a rollout may hold weights.
const HELD: usize = 176;

/// The template of a `main` function, which includes all that every shader starts with.
fn prelude(main: &str, target: Target, packing: &Packing, values: Value) -> String {
    let (is_perturbed, has_own_weights) =
        (packing.source == Source::Perturbed, packing.source == Source::Own);
    render(main, target, context! { is_perturbed, has_own_weights, ..values })
}

/// A shader, and how many workgroups it needs.
pub struct Shader {
    pub text: String,
    teams_per_workgroup: usize,
    blocks: usize,
    pub rows: usize,
    parts: usize,
    pub whole_sequences: bool,
    /// As in [`Kernel`].
    pub iterations: usize,
}

impl Shader {
    pub fn workgroups(&self, agents: usize, steps: usize) -> usize {
        let rows = if self.whole_sequences { agents } else { agents * steps * self.parts };
        (rows.div_ceil(self.rows) * self.blocks).div_ceil(self.teams_per_workgroup)
    }

    /// One kernel of a step as a shader of its own. It binds parameter `i` as `weights{i}`.
    pub fn single(
        target: Target,
        program: &Program,
        packing: &Packing,
        step: &Step,
        kernel: &Kernel,
    ) -> Self {
        let &Kernel { lanes, blocks, rows, whole_sequences, workgroup, iterations, .. } = kernel;
        let uses_matrix_units = kernel.uses_matrix_units;
        let mut text = prelude(
            "main/step",
            target,
            packing,
            context! { workgroup, uses_matrix_units, has_teams => lanes < workgroup },
        );
        text += &format!("const $ROWS = {rows}u;\nconst $WHOLE_SEQUENCES = {whole_sequences};\n");
        for (binding, id) in packing::bound(step).iter().enumerate() {
            text += &weights_binding(binding, program.parameters[id.index()].dtype);
        }
        text += &Operands { target, program, packing, step, fusion: FusionMode::Alone }.around(kernel);
        let text = link(&text, "step_");
        let parts = step.parts;
        Self {
            text,
            teams_per_workgroup: workgroup / lanes,
            blocks,
            rows,
            parts,
            whole_sequences,
            iterations,
        }
    }

    /// A bundle as one shader, in which a workgroup takes one block of one of the body's kernels.
    pub fn bundled(
        target: Target,
        program: &Program,
        packing: &Packing,
        bundle: &Bundle,
        breadth: usize,
    ) -> Self {
        let prefix = |index: usize, part: usize| format!("step{}_{part}_", index - bundle.steps.start);
        let mut text =
            prelude("main/step", target, packing, context! { workgroup => bundle.lanes, is_bundle => true });
        text += &(weights_binding(0, DType::F32) + &weights_binding(1, DType::F16));
        let (mut routes, mut calls) = (Vec::new(), String::new());
        let mut prepare =
            |prefix: &str| calls += &format!("    {prefix}run(at, lane, 0u);\n    workgroupBarrier();\n");
        for index in bundle.steps.start..bundle.body.start {
            let (step, prefix) = (&program.steps[index], prefix(index, 0));
            if matches!(step.operation, Operation::Norm { .. }) {
                text += &format!("var<workgroup> staged: array<f32, {}>;\n", step.output.width);
                prepare(&prefix);
                routes.push((step.output.buffer, Route::Staged));
            } else {
                routes.push((step.output.buffer, Route::Inlined(prefix)));
            }
        }
        if bundle.has_digits {
            let step = &program.steps[bundle.body.start];
            let operands = Operands { target, program, packing, step, fusion: FusionMode::Bundled(&routes) };
            text += &link(&operands.around(&Kernel::digits(step, bundle.lanes)), "digits_");
            prepare("digits_");
        }
        if bundle.body.end < bundle.steps.end {
            text += "var<private> handed: f32;\n";
            routes.push((
                program.steps[bundle.body.start].output.buffer,
                Route::Handed(prefix(bundle.body.end, 0)),
            ));
        }
        let (mut blocks, mut iterations, mut early) = (0, 0, String::new());
        for (index, step) in bundle.steps.clone().zip(&program.steps[bundle.steps.clone()]) {
            for (part, kernel) in Kernel::bundled(program, step, bundle, breadth).iter().enumerate() {
                let (operands, prefix) = (
                    Operands { target, program, packing, step, fusion: FusionMode::Bundled(&routes) },
                    prefix(index, part),
                );
                text += &link(&operands.around(kernel), &prefix);
                iterations = kernel.iterations.max(iterations);
                if bundle.body.contains(&index) {
                    let call = |name: &str| {
                        format!(
                            "    if block - {blocks}u < {prefix}BLOCKS {{ {prefix}{name}(at, lane, block - {blocks}u); }}\n"
                        )
                    };
                    early.extend(kernel.starts_early.then(|| call("start_early")));
                    calls += &call("run");
                    blocks += kernel.blocks;
                }
            }
        }
        text += &format!("fn $run(at: At, lane: u32, block: u32) {{\n{early}{calls}}}\n");
        text += &format!(
            "const $LANES = WORKGROUP;\nconst $BLOCKS = {blocks}u;\nconst $ROWS = 1u;\nconst $PARTS = 1u;\n"
        );
        let text = link(&(text + "const $WHOLE_SEQUENCES = false;\n"), "bundle_");
        Self { text, teams_per_workgroup: 1, blocks, rows: 1, parts: 1, whole_sequences: false, iterations }
    }

    /// A whole program as one shader.
    pub fn fused(target: Target, program: &Program, packing: &Packing, lanes: usize) -> Self {
        Self::whole(target, program, packing, [lanes, FUSED_WORKGROUP], "main/fused", false)
    }

    /// The same inside a loop over the steps of a task.
    pub fn rollout(
        target: Target,
        program: &Program,
        packing: &Packing,
        lanes: usize,
        rollout: &Rollout<'_>,
    ) -> (Self, UserWgsl) {
        let main = "main/rollout";
        let mut shader =
            Self::whole(target, program, packing, [lanes, lanes.max(ROLLOUT_WORKGROUP)], main, true);
        let (inputs, intermediates) = (program.input_width, program.scratch.iter().sum::<usize>());
        let constants = |pairs: &[(&str, usize)]| {
            String::from_iter(pairs.iter().map(|(name, value)| format!("const {name} = {value}u;\n")))
        };
        let shared = constants(&[
            ("STATE", rollout.state),
            ("OBSERVATIONS", inputs),
            ("ACTIONS", program.output_width),
        ]) + &render("main/task", target, context! {});
        shader.text += &constants(&[
            ("STEPS", rollout.steps),
            ("RECORD", Rollout::RECORD),
            ("INPUT_OFFSET", intermediates),
            ("OUTPUT_OFFSET", intermediates + inputs),
        ]);
        shader.iterations += inputs + program.output_width;
        (shader, UserWgsl::new(rollout.source, &shared))
    }

    fn whole(
        target: Target,
        program: &Program,
        packing: &Packing,
        [lanes, workgroup]: [usize; 2],
        main: &str,
        is_enclosed: bool,
    ) -> Self {
        let team_scratch = team_scratch(program, is_enclosed);
        let mut text = prelude(main, target, packing, context! { workgroup, lanes, team_scratch });
        text += &(weights_binding(0, DType::F32) + &weights_binding(1, DType::F16));
        let (mut calls, mut loads, mut room) =
            (String::new(), String::new(), if is_enclosed { HELD } else { 0 });
        let fusion = if is_enclosed { FusionMode::Enclosed } else { FusionMode::Fused };
        for (index, step) in program.steps.iter().enumerate() {
            let holding = Kernel::holding(step, lanes, &mut room);
            loads.extend(holding.is_some().then(|| format!("step{index}_0_hold(at, lane); ")));
            let kernels =
                holding.map_or_else(|| Kernel::for_step(program, step, Some(lanes)), |kernel| vec![kernel]);
            for (part, kernel) in kernels.into_iter().enumerate() {
                let prefix = format!("step{index}_{part}_");
                text += &link(&Operands { target, program, packing, step, fusion }.around(&kernel), &prefix);
                let call = "for (var i = 0u; i < $PARTS * $BLOCKS; i++) { \
                            $run(in_part(at, i / $BLOCKS % $PARTS), lane, i % $BLOCKS); }";
                calls += &format!("    {}\n    workgroupBarrier();\n", link(call, &prefix));
                // Other threads of the team read, or overwrite, what this one has just stored or read there.
                let is_read_back = step.output.buffer == Buffer::Output
                    && program
                        .steps
                        .iter()
                        .flat_map(|step| &step.inputs)
                        .any(|input| input.buffer == Buffer::Output);
                if step.state.is_some() || is_read_back {
                    calls += "    storageBarrier();\n";
                }
            }
        }
        text += &format!(
            "fn network(at: At, lane: u32) {{\n{calls}}}\nfn hold(at: At, lane: u32) {{ {loads}}}\n"
        );
        Self {
            text,
            teams_per_workgroup: workgroup / lanes,
            blocks: 1,
            rows: 1,
            parts: 1,
            whole_sequences: true,
            iterations: fused_iterations(program, lanes),
        }
    }
}

/// The team size for running `program` as one shader, if it is small enough for that.
pub fn fused_lanes(program: &Program) -> Option<usize> {
    const MAX_STEPS: usize = 48;
    /// With more iterations of its loops for a thread, one team is too few for an agent.
    const MAX_FUSED_ITERATIONS: usize = 8192;
    let parameters: usize = program.used_parameters().map(|(_, parameter)| parameter.genes.len()).sum();
    let is_quantized = program.used_parameters().any(|(_, parameter)| parameter.dtype.is_quantized());
    if parameters > Program::SMALL || program.steps.len() > MAX_STEPS || is_quantized {
        return None;
    }
    let widest = program.steps.iter().map(adaptive::breadth).max()?;
    let wanted = widest.div_ceil(4).next_power_of_two().min(32);
    let mut sizes = (wanted.ilog2()..=FUSED_WORKGROUP.ilog2()).map(|log| 1 << log);
    let lanes = sizes.find(|lanes| FUSED_WORKGROUP / lanes * team_scratch(program, false) <= SCRATCH)?;
    (program.is_causal() && fused_iterations(program, lanes) <= MAX_FUSED_ITERATIONS).then_some(lanes)
}

/// Whether a program that is one shader also has room for its input and output in workgroup memory.
pub fn rollout_fits(program: &Program, lanes: usize) -> bool {
    lanes.max(ROLLOUT_WORKGROUP) / lanes * team_scratch(program, true) + 2 <= SCRATCH
}

fn fused_iterations(program: &Program, lanes: usize) -> usize {
    let iterations = |step| {
        let kernels = Kernel::for_step(program, step, Some(lanes)).into_iter();
        kernels.map(|kernel| (step.parts * kernel.blocks).saturating_mul(kernel.iterations))
    };
    program.steps.iter().flat_map(iterations).fold(0, usize::saturating_add)
}

/// An odd number, so that the teams of a subgroup read different banks of workgroup memory. A rollout has an odd number of
/// fours, which a thread can then load at once.
fn team_scratch(program: &Program, is_enclosed: bool) -> usize {
    let intermediates = program.scratch.iter().sum::<usize>();
    match is_enclosed {
        true => 4 * ((intermediates + program.input_width + program.output_width).div_ceil(4) | 1),
        false => intermediates | 1,
    }
}

fn weights_binding(binding: usize, dtype: DType) -> String {
    let words = packing::unit(dtype) / 4;
    format!("@group(1) @binding({}) var<storage, read> weights{binding}: array<vec{words}u>;\n", binding + 1)
}

#[cfg(test)]
mod tests {
    use neurula_tensor::{Graph, GraphInternals, Init, InputKind};
    use wgpu::naga::{front::wgsl, valid};

    use super::*;

    /// No software adapter can run it.
    #[test]
    fn the_shader_for_matrix_units_is_valid_and_only_for_inputs_that_were_rounded() {
        let (mut graph, x) = Graph::new(InputKind::Features(37)).unwrap();
        let weight = graph.declare("weight", &[37, 37], DType::F16, Init::Constant(1.0)).unwrap();
        let rounded = graph.to_half(x).unwrap();
        let first = graph.linear(rounded, weight, None).unwrap();
        let second = graph.linear(first, weight, None).unwrap();
        let program = Program::compile(&graph, second, 1..graph.node_count());
        assert!(Kernel::halves(&program, 2).is_none());

        let (packing, kernel) =
            (Packing::new(&program, Source::Shared, false, &[]), Kernel::halves(&program, 1).unwrap());
        let text = Shader::single(
            Target { subgroup: 32, unrolls: true },
            &program,
            &packing,
            &program.steps[1],
            &kernel,
        )
        .text;
        let module = wgsl::parse_str(&text).unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
        let validity = valid::Validator::new(valid::ValidationFlags::all(), valid::Capabilities::all())
            .validate(&module);
        validity.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
    }
}
