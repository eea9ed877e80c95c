//! Assembles shaders: the files in `wgsl/`, joined by small functions that say where each operand lies.

use neurula_tensor::{Activation, DType, Operation, Program, Rollout, Source, Step};

use crate::{
    bundle::Bundle,
    foreign::Foreign,
    kernel::Kernel,
    operands::{Company, Operands, Route},
    packing::{self, Packing},
    unroll::unrolled,
};

/// The threads in a workgroup of a fused shader.
const FUSED_WORKGROUP: usize = 128;
/// WebGPU's 16 KiB of workgroup memory, less `partial`, in numbers.
const SCRATCH: usize = 4096 - 4 * FUSED_WORKGROUP;
/// A rollout's workgroup is one subgroup of most GPUs, whose barriers cost nothing.
const ROLLOUT_WORKGROUP: usize = 32;
/// The registers in which a thread of a rollout may hold weights.
const HELD: usize = 176;

fn prelude(packing: &Packing, main: &str) -> String {
    let perturbation = concat!(include_str!("wgsl/stream.wgsl"), include_str!("wgsl/perturbation.wgsl"));
    let noise = if packing.source == Source::Perturbed { perturbation } else { "" };
    [include_str!("wgsl/common.wgsl"), include_str!("wgsl/math.wgsl"), noise, main].concat()
}

/// A shader's text with what depends on the device.
pub fn completed(text: &str, subgroup: u32, unrolls: bool) -> String {
    let extensions =
        if text.contains("coop_mat") { "enable f16; enable wgpu_cooperative_matrix; " } else { "" };
    let exchanged = if subgroup > 1 { "subgroupShuffleXor(value, gap)" } else { "value" };
    format!(
        "{extensions}{}const SUBGROUP = {subgroup}u;\nfn exchanged(value: vec4f, gap: u32) -> vec4f {{ return {exchanged}; }}\n",
        if unrolls { unrolled(text) } else { text.to_owned() },
    )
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
    pub turns: usize,
}

impl Shader {
    pub fn workgroups(&self, agents: usize, steps: usize) -> usize {
        let rows = if self.whole_sequences { agents } else { agents * steps * self.parts };
        (rows.div_ceil(self.rows) * self.blocks).div_ceil(self.teams_per_workgroup)
    }

    /// One kernel of a step as a shader of its own. It binds parameter `i` as `weights{i}`.
    pub fn single(program: &Program, packing: &Packing, step: &Step, kernel: &Kernel) -> Self {
        let &Kernel { lanes, blocks, rows, whole_sequences, workgroup, turns, .. } = kernel;
        let mut text = prelude(packing, include_str!("wgsl/main_step.wgsl"));
        text += &format!("const WORKGROUP = {workgroup}u;\nconst IS_BUNDLE = false;\n");
        text += &format!("const $ROWS = {rows}u;\nconst $WHOLE_SEQUENCES = {whole_sequences};\n");
        for (binding, id) in packing::bound(step).iter().enumerate() {
            text += &weights_binding(binding, program.parameters[id.index()].dtype);
        }
        text += &Operands { program, packing, step, company: Company::Alone }.around(kernel);
        let text = text.replace('$', "step_");
        let parts = step.parts;
        Self { text, teams_per_workgroup: workgroup / lanes, blocks, rows, parts, whole_sequences, turns }
    }

    /// A bundle as one shader, in which a workgroup takes one block of one of the body's kernels.
    pub fn bundled(program: &Program, packing: &Packing, bundle: &Bundle, breadth: usize) -> Self {
        let prefix = |index: usize, part: usize| format!("step{}_{part}_", index - bundle.steps.start);
        // Sums across a team are quicker when written out, but that costs a swarm 6% of its bandwidth.
        let mut text = prelude(packing, include_str!("wgsl/main_step.wgsl")).replace("IN A BUNDLE, ", "");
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
            let operands = Operands { program, packing, step, company: Company::Bundled(&routes) };
            text += &operands.around(&Kernel::digits(step, bundle.lanes)).replace('$', "digits_");
            prepare("digits_");
        }
        if bundle.body.end < bundle.steps.end {
            text += "var<private> handed: f32;\n";
            routes.push((
                program.steps[bundle.body.start].output.buffer,
                Route::Handed(prefix(bundle.body.end, 0)),
            ));
        }
        let (mut blocks, mut turns, mut early) = (0, 0, String::new());
        for (index, step) in bundle.steps.clone().zip(&program.steps[bundle.steps.clone()]) {
            for (part, kernel) in Kernel::bundled(program, step, bundle, breadth).iter().enumerate() {
                let (operands, prefix) = (
                    Operands { program, packing, step, company: Company::Bundled(&routes) },
                    prefix(index, part),
                );
                text += &operands.around(kernel).replace('$', &prefix);
                turns = kernel.turns.max(turns);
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
        text += &format!(
            "fn $run(at: At, lane: u32, block: u32) {{\n{early}{calls}}}\nconst WORKGROUP = {}u;\n",
            bundle.lanes
        );
        text += &format!(
            "const $LANES = WORKGROUP;\nconst $BLOCKS = {blocks}u;\nconst $ROWS = 1u;\nconst $PARTS = 1u;\n"
        );
        let text =
            (text + "const $WHOLE_SEQUENCES = false;\nconst IS_BUNDLE = true;\n").replace('$', "bundle_");
        Self { text, teams_per_workgroup: 1, blocks, rows: 1, parts: 1, whole_sequences: false, turns }
    }

    /// A whole program as one shader.
    pub fn fused(program: &Program, packing: &Packing, lanes: usize) -> Self {
        Self::whole(program, packing, [lanes, FUSED_WORKGROUP], include_str!("wgsl/main_fused.wgsl"), false)
    }

    /// The same inside a loop over the steps of a task.
    pub fn rollout(
        program: &Program,
        packing: &Packing,
        lanes: usize,
        rollout: &Rollout<'_>,
    ) -> (Self, Foreign) {
        let main = include_str!("wgsl/main_rollout.wgsl");
        let mut shader = Self::whole(program, packing, [lanes, lanes.max(ROLLOUT_WORKGROUP)], main, true);
        let (inputs, intermediates) = (program.input_width, program.scratch.iter().sum::<usize>());
        let constants = |pairs: &[(&str, usize)]| {
            String::from_iter(pairs.iter().map(|(name, value)| format!("const {name} = {value}u;\n")))
        };
        let context = constants(&[
            ("STATE", rollout.state),
            ("OBSERVATIONS", inputs),
            ("ACTIONS", program.output_width),
        ]) + include_str!("wgsl/task.wgsl");
        shader.text += &constants(&[
            ("STEPS", rollout.steps),
            ("RECORD", rollout.record(inputs)),
            ("INPUT_OFFSET", intermediates),
            ("OUTPUT_OFFSET", intermediates + inputs),
        ]);
        shader.text += &format!("const WATCHES = {};\n", rollout.watches);
        shader.turns += inputs + program.output_width;
        (shader, Foreign::new(rollout.source, &context))
    }

    fn whole(
        program: &Program,
        packing: &Packing,
        [lanes, workgroup]: [usize; 2],
        main: &str,
        is_enclosed: bool,
    ) -> Self {
        let mut text = prelude(packing, main);
        text += &format!("const WORKGROUP = {workgroup}u;\nconst LANES = {lanes}u;\n");
        text += &format!("const TEAM_SCRATCH = {}u;\n", team_scratch(program, is_enclosed));
        text += &(weights_binding(0, DType::F32) + &weights_binding(1, DType::F16));
        let (mut calls, mut loads, mut room) =
            (String::new(), String::new(), if is_enclosed { HELD } else { 0 });
        let company = if is_enclosed { Company::Enclosed } else { Company::Fused };
        for (index, step) in program.steps.iter().enumerate() {
            let holding = Kernel::holding(step, lanes, &mut room);
            loads.extend(holding.is_some().then(|| format!("step{index}_0_hold(at, lane); ")));
            let kernels =
                holding.map_or_else(|| Kernel::for_step(program, step, Some(lanes)), |kernel| vec![kernel]);
            for (part, kernel) in kernels.into_iter().enumerate() {
                let prefix = format!("step{index}_{part}_");
                text += &Operands { program, packing, step, company }.around(&kernel).replace('$', &prefix);
                let call = "for (var i = 0u; i < $PARTS * $BLOCKS; i++) { \
                            $run(in_part(at, i / $BLOCKS % $PARTS), lane, i % $BLOCKS); }";
                calls += &format!("    {}\n    workgroupBarrier();\n", call.replace('$', &prefix));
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
            turns: fused_turns(program, lanes),
        }
    }
}

/// The team size for running `program` as one shader, if it is small enough for that.
pub fn fused_lanes(program: &Program) -> Option<usize> {
    const MOST_STEPS: usize = 48;
    /// With more turns of its loops for a thread, one team is too few for an agent.
    const MOST_TURNS: usize = 8192;
    let parameters: usize = program.used_parameters().map(|(_, parameter)| parameter.genes.len()).sum();
    let is_quantized = program.used_parameters().any(|(_, parameter)| parameter.dtype.is_quantized());
    if parameters > Program::SMALL || program.steps.len() > MOST_STEPS || is_quantized {
        return None;
    }
    let widest = program.steps.iter().map(|step| step.output.width).max()?;
    let wanted = widest.div_ceil(4).next_power_of_two().min(32);
    let mut sizes = (wanted.ilog2()..=FUSED_WORKGROUP.ilog2()).map(|log| 1 << log);
    let lanes = sizes.find(|lanes| FUSED_WORKGROUP / lanes * team_scratch(program, false) <= SCRATCH)?;
    (program.is_causal() && fused_turns(program, lanes) <= MOST_TURNS).then_some(lanes)
}

/// Whether a program that is one shader also has room for its input and output in workgroup memory.
pub fn rollout_fits(program: &Program, lanes: usize) -> bool {
    lanes.max(ROLLOUT_WORKGROUP) / lanes * team_scratch(program, true) + 2 <= SCRATCH
}

fn fused_turns(program: &Program, lanes: usize) -> usize {
    let turns = |step| {
        let kernels = Kernel::for_step(program, step, Some(lanes)).into_iter();
        kernels.map(|kernel| (step.parts * kernel.blocks).saturating_mul(kernel.turns))
    };
    program.steps.iter().flat_map(turns).fold(0, usize::saturating_add)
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

/// The function in `math.wgsl`.
pub fn function(activation: Activation) -> &'static str {
    match activation {
        Activation::Identity => "identity",
        Activation::Relu => "relu",
        Activation::Tanh => "stable_tanh",
        Activation::Sigmoid => "sigmoid",
        Activation::Silu => "silu",
        Activation::Gelu => "gelu",
        Activation::GeluTanh => "gelu_tanh",
        Activation::Softplus => "softplus",
        _ => unreachable!("every activation has a shader function"),
    }
}

/// The bytes in an element of a bank: four weights, or a word of four quantised rows.
pub fn unit(dtype: DType) -> usize {
    if dtype.is_quantized() { 16 } else { dtype.bytes(4) }
}

fn weights_binding(binding: usize, dtype: DType) -> String {
    let words = unit(dtype) / 4;
    format!("@group(1) @binding({}) var<storage, read> weights{binding}: array<vec{words}u>;\n", binding + 1)
}

#[cfg(test)]
mod tests {
    use neurula_tensor::{Graph, Init, InputKind};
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
        let text = completed(&Shader::single(&program, &packing, &program.steps[1], &kernel).text, 32, true);
        let module = wgsl::parse_str(&text).unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
        let validity = valid::Validator::new(valid::ValidationFlags::all(), valid::Capabilities::all())
            .validate(&module);
        validity.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
    }
}
