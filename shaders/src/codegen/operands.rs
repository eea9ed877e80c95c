//! The small generated functions by which an operation's WGSL reaches its operands.
//!
//! A template calls functions such as `$input0`, `$weight0` and `$emit`, and their definitions here hold the offsets,
//! strides, dtypes and any perturbation. The same template can thus run as a shader of its own, in a bundle or in a
//! fused shader.

use minijinja::context;
use neurula_tensor::{
    Buffer, DType, DTypeInternals, Operation, ParameterIdInternals, Program, Source, State, Step, View,
};

use super::{
    blocks,
    kernel::{Kernel, function},
    template::{Target, render},
};
use crate::storage::{
    packing,
    packing::{Packing, unit},
};

pub struct Operands<'a> {
    pub program: &'a Program,
    pub packing: &'a Packing,
    pub step: &'a Step,
    pub fusion: FusionMode<'a>,
    pub target: Target,
}

/// What else is in a step's shader.
#[derive(Clone, Copy)]
pub enum FusionMode<'a> {
    /// Nothing. Each parameter's bank has a binding.
    Alone,
    /// The whole program. Here and below, one bank is bound twice: for elements of 16 bytes, and of 8.
    Fused,
    /// The same, with the input and the output after the intermediates, as in a rollout.
    Enclosed,
    /// The rest of a bundle, some of whose intermediates are never stored.
    Bundled(&'a [(Buffer, Route)]),
}

/// How an intermediate gets from one step of a bundle to another.
pub enum Route {
    /// Through workgroup memory.
    Staged,
    /// Its reader calls the `$element` of this prefix.
    Inlined(String),
    /// Its writer passes each element to the `$element` of this prefix, and emits that.
    Handed(String),
}

impl Operands<'_> {
    /// The kernel's text with the definitions that `common.wgsl` lists.
    pub fn around(&self, kernel: &Kernel) -> String {
        let Step { inputs, output, .. } = self.step;
        let depth = inputs.first().map_or(0, |input| input.width);
        let mut text = kernel.text(self.target);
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
        if let Some(projection) = self.step.projection {
            text +=
                &format!("fn $projected(at: At, i: u32) -> f32 {{ return {}; }}\n", self.element(projection));
        }
        for position in 0..2 {
            text += &(self.accessors(position) + &self.noise(position));
        }
        let assign = || format!("{} = {}(value);", self.element(*output), function(self.step.activation));
        let store = match self.route(output.buffer) {
            Some(Route::Inlined(_)) => String::new(),
            Some(Route::Handed(next)) => assign() + &format!(" {next}emit(at, i, {next}element(at, i));"),
            _ => assign(),
        };
        // An enclosed team writes only to memory of its own.
        let guard = if matches!(self.fusion, FusionMode::Enclosed) { "true" } else { "at.live" };
        text += &format!("fn $emit(at: At, i: u32, value: f32) {{ if {guard} {{ {store} }} }}\n");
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

    fn route(&self, buffer: Buffer) -> Option<&Route> {
        let FusionMode::Bundled(routes) = self.fusion else { return None };
        routes.iter().find(|(routed, _)| *routed == buffer).map(|(_, route)| route)
    }

    fn element(&self, View { buffer, stride, start, width }: View) -> String {
        let start = if self.step.parts == 1 { format!("{start}u") } else { format!("at.part * {width}u") };
        let intermediates = self.program.scratch.iter().sum::<usize>();
        let enclosed = |offset: usize| format!("scratch[scratch_index(at, {offset}u, 0u) + {start} + i]");
        let is_enclosed = matches!(self.fusion, FusionMode::Enclosed);
        match self.route(buffer) {
            Some(Route::Staged) => return format!("staged[{start} + i]"),
            Some(Route::Inlined(prefix)) => return format!("{prefix}element(at, {start} + i)"),
            Some(Route::Handed(_)) => return "handed".to_owned(),
            None => {}
        }
        match buffer {
            Buffer::Input if is_enclosed => enclosed(intermediates),
            Buffer::Output if is_enclosed => enclosed(intermediates + self.program.input_width),
            Buffer::Input => format!("input[at.io * {stride}u + {start} + i]"),
            Buffer::Output => format!("output[at.io * {stride}u + {start} + i]"),
            Buffer::Scratch(index) => {
                let offset: usize = self.program.scratch[..index].iter().sum();
                format!("scratch[scratch_index(at, {offset}u, {stride}u) + {start} + i]")
            }
        }
    }

    /// The functions that read the parameter at `position`.
    fn accessors(&self, position: usize) -> String {
        let functions = |four: &str, one: &str| {
            format!(
                "fn $parameter{position}(at: At, group: u32, column: u32) -> vec4f {{ return {four}; }}\n\
                 fn $weight{position}(at: At, row: u32, column: u32) -> f32 {{ let group = row / 4u; return {one}; }}\n"
            )
        };
        let Some(id) = packing::bound(self.step).get(position) else { return functions("vec4f()", "0.0") };
        let parameter = &self.program.parameters[id.index()];
        let (dtype, start) = (parameter.dtype, self.start(position));
        let binding = self.binding(position, dtype);
        if parameter.wiring().is_some() {
            return start
                + &format!(
                    "const $NODES = {}u;\nfn $packed(at: At, i: u32) -> vec4u {{ return weights{binding}[$start{position}(at) + i]; }}\n",
                    self.packing.rooms[id.index()].nodes
                );
        }
        if let Some(format) = dtype.blocks() {
            let file = render("matmul/blocks", self.target, context! { matrix => position, binding });
            return start + &file + &blocks::accessors(format, parameter.matrix()[1], position);
        }
        let words = format!(
            "weights{binding}[$start{position}(at) + column * {}u + group]",
            packing::pitch(parameter) / 4
        );
        let one = match dtype {
            DType::F32 => format!("bitcast<f32>({words}[row % 4u])"),
            _ => format!("widen_{dtype}(vec2u({words}[row % 4u / 2u], 0u))[row % 2u]"),
        };
        let terms = &format!(
            "const $TERMS{position} = 1u;\n\
                     fn $terms{position}(at: At, group: u32, k: u32) -> vec4f {{ return $input0(at, k) * $parameter{position}(at, group, k); }}\n"
        );
        let terms = if self.step.operation.takes_blocks() { terms } else { "" };
        let four = format!("widen_{dtype}({words})");
        if self.packing.source != Source::Perturbed || parameter.is_matrix {
            return start + &functions(&four, &one) + terms;
        }
        let noise = format!("(stream(at, $tensor{position}(at)), column * {}u +", parameter.matrix()[0]);
        let four = format!("{four} + $scale{position}(at) * four_noises{noise} 4u * group)");
        start + &functions(&four, &format!("{one} + $scale{position}(at) * noise{noise} row)"))
    }

    fn binding(&self, position: usize, dtype: DType) -> usize {
        if matches!(self.fusion, FusionMode::Alone) { position } else { usize::from(unit(dtype) == 8) }
    }

    /// `$base0` or `$base1`, and what perturbed agents need for the parameter at `position`.
    fn noise(&self, position: usize) -> String {
        let Step { operation, projection, .. } = self.step;
        let Some(id) = packing::bound(self.step).get(position) else { return String::new() };
        let (parameter, mut text) = (&self.program.parameters[id.index()], String::new());
        let meeting =
            if let Operation::Project(meeting) = operation { Some(*meeting) } else { operation.meeting() };
        if self.packing.source == Source::Perturbed {
            let (binding, length) = (
                self.binding(position, parameter.dtype),
                self.packing.padded_bytes(self.program, id.index()) / unit(parameter.dtype),
            );
            let tag = format!("weights{binding}[$start{position}(at) + {length}u]");
            text += &format!("fn $tensor{position}(at: At) -> u32 {{ return {tag}.x; }}\n");
            text += &format!(
                "fn $scale{position}(at: At) -> f32 {{ return perturbations[at.slot].z * f32({tag}.y); }}\n"
            );
        }
        let Some(meeting) = meeting.filter(|_| parameter.is_matrix) else { return text };
        let [rows, columns] = parameter.matrix();
        let [input, output] = if meeting.meets_rows() { [0, rows] } else { [rows, 0] };
        let bias =
            if matches!(operation, Operation::Gated(_)) { "vec4f()" } else { "$parameter1(at, group, 0u)" };
        let four_rows = [0, 1, 2, 3].map(|row| bias.replace("(at,", &format!("(at[{row}],"))).join(", ");
        let (mut base, mut bases) = (bias.to_owned(), format!("mat4x4f({four_rows})"));
        if self.packing.source == Source::Perturbed {
            text += &format!(
                "const $FACTORS{position} = {}u;\nconst $INPUT_SIDE{position} = {input}u;\nconst $OUTPUT_SIDE{position} = {output}u;\n",
                rows + columns
            );
        }
        if projection.is_some() {
            text += &render("matmul/low_rank", self.target, context! { matrix => position });
            base += &format!(" + $low_rank{position}(at, 4u * group)");
            bases += &format!(" + $low_ranks{position}(at, 4u * group)");
        }
        text += &format!("fn $base{position}(at: At, group: u32) -> vec4f {{ return {base}; }}\n");
        text + &format!(
            "fn $bases{position}(at: array<At, 4>, group: u32) -> mat4x4f {{ return {bases}; }}\n"
        )
    }

    /// An expression for `value` of the parameter at `position` or, if there are experts, of a row's.
    fn per_expert(&self, position: usize, value: impl Fn(usize) -> String) -> String {
        if !packing::has_experts(self.step) {
            return value(self.step.parameters[position].index());
        }
        let values: Vec<_> = self.step.parameters.iter().map(|id| value(id.index())).collect();
        format!("array({})[clamped($input1(at, 0u), {}u)]", values.join(", "), values.len())
    }

    /// The function that says where in its bank a row's values of a parameter start.
    fn start(&self, position: usize) -> String {
        let first = self.step.parameters[position].index();
        let unit = unit(self.program.parameters[first].dtype);
        let offset = self.per_expert(position, |index| format!("{}u", self.packing.places[index].1 / unit));
        let bank = &self.packing.banks[self.packing.places[first].0];
        let stride = if self.packing.source == Source::Own { bank.bytes / unit } else { 0 };
        format!("fn $start{position}(at: At) -> u32 {{ return at.slot * {stride}u + {offset}; }}\n")
    }
}
