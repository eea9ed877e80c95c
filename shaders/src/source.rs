//! Assembles shaders: the files in `wgsl/`, joined by small functions that say where each operand lies.

use neurula_tensor::{Activation, Buffer, DType, Operation, Program, Source, State, Step, View};

use crate::{
    blocks,
    kernel::Kernel,
    packing::{self, Packing},
};

const PRELUDE: &str = concat!(include_str!("wgsl/common.wgsl"), include_str!("wgsl/math.wgsl"));
/// The threads in a workgroup of a fused shader.
const FUSED_WORKGROUP: usize = 128;

/// A shader, and how many workgroups it needs.
pub struct Shader {
    pub text: String,
    teams_per_workgroup: usize,
    blocks: usize,
    rows: usize,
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
        let mut text =
            format!("{PRELUDE}{}const WORKGROUP = {workgroup}u;\n", include_str!("wgsl/main_step.wgsl"));
        text += &format!("const $ROWS = {rows}u;\nconst $WHOLE_SEQUENCES = {whole_sequences};\n");
        for (binding, id) in packing::bound(step).iter().enumerate() {
            text += &weights_binding(binding, program.parameters[id.index()].dtype);
        }
        text += &Operands { program, packing, step }.around(kernel);
        let text = text.replace('$', "step_");
        let parts = step.parts;
        Self { text, teams_per_workgroup: workgroup / lanes, blocks, rows, parts, whole_sequences, turns }
    }

    /// A whole program as one shader. It binds its one bank twice, for `f32` and for 16-bit parameters.
    pub fn fused(program: &Program, packing: &Packing, lanes: usize) -> Self {
        let mut text = [PRELUDE, include_str!("wgsl/main_fused.wgsl")].concat();
        text += &format!("const WORKGROUP = {FUSED_WORKGROUP}u;\nconst LANES = {lanes}u;\n");
        text += &format!("const TEAM_SCRATCH = {}u;\n", team_scratch(program));
        text += &(weights_binding(0, DType::F32) + &weights_binding(1, DType::F16));
        let mut calls = String::new();
        for (index, step) in program.steps.iter().enumerate() {
            for (part, kernel) in Kernel::for_step(program, step, Some(lanes)).into_iter().enumerate() {
                let prefix = format!("step{index}_{part}_");
                text += &Operands { program, packing, step }.around(&kernel).replace('$', &prefix);
                let call = "for (var i = 0u; i < $PARTS * $BLOCKS; i++) { \
                            $run(in_part(at, i / $BLOCKS % $PARTS), lane, i % $BLOCKS); }";
                calls += &format!("    {}\n    workgroupBarrier();\n", call.replace('$', &prefix));
            }
        }
        text += &format!("fn network(at: At, lane: u32) {{\n{calls}}}\n");
        Self {
            text,
            teams_per_workgroup: FUSED_WORKGROUP / lanes,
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
    /// WebGPU's 16 KiB of workgroup memory, less `partial`, in numbers.
    const SCRATCH: usize = 4096 - 4 * FUSED_WORKGROUP;
    let parameters: usize = program.used_parameters().map(|(_, parameter)| parameter.genes.len()).sum();
    let is_quantized = program.used_parameters().any(|(_, parameter)| parameter.dtype.is_quantized());
    if parameters > Program::SMALL || program.steps.len() > MOST_STEPS || is_quantized {
        return None;
    }
    let widest = program.steps.iter().map(|step| step.output.width).max()?;
    let wanted = widest.div_ceil(4).next_power_of_two().min(32);
    let mut sizes = (wanted.ilog2()..=FUSED_WORKGROUP.ilog2()).map(|log| 1 << log);
    let lanes = sizes.find(|lanes| FUSED_WORKGROUP / lanes * team_scratch(program) <= SCRATCH)?;
    (program.is_causal() && fused_turns(program, lanes) <= MOST_TURNS).then_some(lanes)
}

fn fused_turns(program: &Program, lanes: usize) -> usize {
    let turns = |step| {
        let kernels = Kernel::for_step(program, step, Some(lanes)).into_iter();
        kernels.map(|kernel| (step.parts * kernel.blocks).saturating_mul(kernel.turns))
    };
    program.steps.iter().flat_map(turns).fold(0, usize::saturating_add)
}

/// An odd number, so that the teams of a subgroup read different banks of workgroup memory.
fn team_scratch(program: &Program) -> usize {
    program.scratch.iter().sum::<usize>() | 1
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
fn unit(dtype: DType) -> usize {
    if dtype.is_quantized() { 16 } else { dtype.bytes(4) }
}

fn weights_binding(binding: usize, dtype: DType) -> String {
    let words = unit(dtype) / 4;
    format!("@group(1) @binding({}) var<storage, read> weights{binding}: array<vec{words}u>;\n", binding + 1)
}

struct Operands<'a> {
    program: &'a Program,
    packing: &'a Packing,
    step: &'a Step,
}

impl Operands<'_> {
    /// The kernel's text with the definitions that `common.wgsl` lists.
    fn around(&self, kernel: &Kernel) -> String {
        let Step { inputs, output, .. } = self.step;
        let depth = inputs.first().map_or(0, |input| input.width);
        let mut text = kernel.text.clone();
        for (name, value) in [
            ("WIDTH", output.width),
            ("DEPTH", depth),
            ("PARTS", self.step.parts),
            ("LANES", kernel.lanes),
            ("BLOCKS", kernel.blocks),
        ] {
            text += &format!("const ${name} = {value}u;\n");
        }
        for (index, &input) in inputs.iter().enumerate() {
            text +=
                &format!("fn $input{index}(at: At, i: u32) -> f32 {{ return {}; }}\n", self.element(input));
        }
        for position in 0..2 {
            text += &self.accessors(position).replace('#', &position.to_string());
        }
        let store = format!("{} = {}(value);", self.element(*output), function(self.step.activation));
        text += &format!("fn $emit(at: At, i: u32, value: f32) {{ if at.live {{ {store} }} }}\n");
        if let Some(index) = self.step.state {
            let (length, offset) = (self.packing.state_length, self.packing.state_offsets[index]);
            let fixed = format!("at.slot * {length}u + {offset}u");
            let (name, start) = match self.program.states[index] {
                State::Cache { .. } if self.packing.fused => ("cache", fixed),
                State::Cache { width, .. } => {
                    ("cache", format!("at.slot * min(run.capacity, $WINDOW) * {width}u"))
                }
                State::Fixed(_) => ("state", fixed),
            };
            text += &format!("fn ${name}(at: At) -> u32 {{ return {start}; }}\n");
        }
        text
    }

    fn element(&self, View { buffer, stride, start, width }: View) -> String {
        let start = if self.step.parts == 1 { format!("{start}u") } else { format!("at.part * {width}u") };
        match buffer {
            Buffer::Input => format!("input[at.io * {stride}u + {start} + i]"),
            Buffer::Output => format!("output[at.io * {stride}u + {start} + i]"),
            Buffer::Scratch(index) => {
                let offset: usize = self.program.scratch[..index].iter().sum();
                format!("scratch[scratch_index(at, {offset}u, {stride}u) + {start} + i]")
            }
        }
    }

    /// The functions that read the parameter at `position`, with `#` for that.
    fn accessors(&self, position: usize) -> String {
        let functions = |four: &str, one: &str| {
            format!(
                "fn $parameter#(at: At, group: u32, column: u32) -> vec4f {{ return {four}; }}\n\
                 fn $weight#(at: At, row: u32, column: u32) -> f32 {{ let group = row / 4u; return {one}; }}\n"
            )
        };
        let Some(id) = packing::bound(self.step).get(position) else { return functions("vec4f()", "0.0") };
        let parameter = &self.program.parameters[id.index()];
        let (dtype, start) = (parameter.dtype, self.start(position));
        if let Some(format) = dtype.blocks() {
            return start + &blocks::accessors(format, parameter.matrix()[1]);
        }
        let binding = if self.packing.fused { usize::from(dtype != DType::F32) } else { position };
        let words =
            format!("weights{binding}[$start#(at) + column * {}u + group]", packing::pitch(parameter) / 4);
        let one = match dtype {
            DType::F32 => format!("bitcast<f32>({words}[row % 4u])"),
            _ => format!("widen_{dtype}(vec2u({words}[row % 4u / 2u], 0u))[row % 2u]"),
        };
        let terms = "const $TERMS# = 1u;\n\
                     fn $terms#(at: At, group: u32, k: u32) -> vec4f { return $input0(at, k) * $parameter#(at, group, k); }\n";
        let terms = if self.step.operation.takes_blocks() { terms } else { "" };
        start + &functions(&format!("widen_{dtype}({words})"), &one) + terms
    }

    /// The function that says where in its bank a row's values of a parameter start.
    fn start(&self, position: usize) -> String {
        let first = self.step.parameters[position].index();
        let unit = unit(self.program.parameters[first].dtype);
        let offset = |index: usize| format!("{}u", self.packing.places[index].1 / unit);
        let offset = if self.step.operation == Operation::Experts {
            let offsets: Vec<_> = self.step.parameters.iter().map(|id| offset(id.index())).collect();
            format!("array({})[clamped($input1(at, 0u), {}u)]", offsets.join(", "), offsets.len())
        } else {
            offset(first)
        };
        let bank = &self.packing.banks[self.packing.places[first].0];
        let stride = if self.packing.source == Source::Own { bank.bytes / unit } else { 0 };
        format!("fn $start#(at: At) -> u32 {{ return at.slot * {stride}u + {offset}; }}\n")
    }
}
