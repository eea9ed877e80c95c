//! Which shader file does each operation, and how threads are spread over it.
//!
//! A `Kernel` is an operation's templates and constants with the shape of its work: a team of threads takes one block
//! of a row. It also estimates a thread's loop iterations, because a software GPU cuts long loops short. It knows
//! nothing of buffers, which `operands.rs` supplies.

pub mod adaptive;
mod attention;
mod products;

use std::f64::consts::TAU;

use minijinja::{Value, context};
use neurula_tensor::{
    Activation, Arithmetic, INTEGERS, MAX_RANK, Map, Meeting, Operation, ParameterIdInternals, Program,
    Rearrangement, RotationInternals, Step,
};

use super::{
    bundle::Bundle,
    template::{Target, render},
};
use crate::storage::packing;

/// The iterations that all the loops of one thread may take. Mesa's software driver ends them silently at 65,535.
pub const MAX_ITERATIONS: usize = 60_000;
/// How an error ends that is about that limit.
pub const SOFTWARE: &str = "a software GPU, which cuts long loops short; use the CPU";

/// One operation's WGSL, and the shape of its work.
pub struct Kernel {
    /// Its templates, each with its own values.
    templates: Vec<(&'static str, Value)>,
    /// The value `repeats` of them all.
    repeats: usize,
    /// The constants and the small functions that the templates use.
    declarations: String,
    /// The threads in a team: a power of two.
    pub lanes: usize,
    /// The teams that share a row.
    pub blocks: usize,
    /// The rows that a team takes together.
    pub rows: usize,
    /// Whether a team takes an agent through all its steps.
    pub whole_sequences: bool,
    /// The threads in a workgroup when the kernel is a shader of its own.
    pub workgroup: usize,
    /// At most the iterations of a thread's loops for one block and time step. A long cache comes on top.
    pub iterations: usize,
    /// Whether it has a `$start_early`, which a bundle calls before its input is ready.
    pub starts_early: bool,
    pub uses_matrix_units: bool,
}

impl Kernel {
    /// The kernels of a step, in order. `team` is the team size of a fused shader.
    pub fn for_step(program: &Program, step: &Step, team: Option<usize>) -> Vec<Self> {
        let width = step.output.width;
        let lanes = |work: usize, most: usize| team.unwrap_or(work.next_power_of_two().min(most));
        let per_element = |template| Self::spread(template, width, lanes(width, 64));
        let is_light =
            matches!(step.operation, Operation::Activate(_) | Operation::Combine(_) | Operation::Map(_));
        let each = if is_light && team.is_none() && width >= 512 { 4 } else { 1 };
        let elementwise =
            || Self::spread("ops/elementwise", width.div_ceil(each), lanes(width, 64)).repeating(each);
        let defined = |template| elementwise().with(template, context! {});
        let expression =
            |body: &str| elementwise().line(&format!("fn $element(at: At, i: u32) -> f32 {{ {body} }}"));
        let row_lanes = lanes(width.div_ceil(8), 256);
        let per_row =
            |template| Self::new(template, row_lanes, 1).iterations(32 + 3 * width.div_ceil(row_lanes));
        let per_channel = |template| Self { whole_sequences: true, ..per_element(template) };

        let declared = || &program.parameters[step.parameters[0].index()];
        let depth = step.inputs.first().map_or(0, |input| input.width);

        let kernel = match step.operation {
            Operation::Constant => expression("return $weight0(at, i / $COLUMNS, i % $COLUMNS);").count("COLUMNS", declared().matrix()[1]),
            Operation::Concat => expression(&concatenation(step)),
            Operation::Activate(activation) => {
                expression(&format!("return {}($input0(at, i));", function(activation)))
            }
            Operation::Combine(Arithmetic::Add) => expression("return $input0(at, i) + $input1(at, i);"),
            Operation::Combine(Arithmetic::Subtract) => expression("return $input0(at, i) - $input1(at, i);"),
            Operation::Combine(Arithmetic::Multiply) => expression("return $input0(at, i) * $input1(at, i);"),
            Operation::Map(map) => expression(&format!("var x = $input0(at, i); {}", mapping(map))),
            Operation::Rearrange(ref rearrangement) => expression(&rearranging(rearrangement, step)),
            Operation::Gather => expression(
                "let id = $input0(at, 0u); return nan_unless(is_below(id, $IDS), $weight0(at, clamped(id, $IDS), i) + $base0(at, i / 4u)[i % 4u]);",
            )
            .count("IDS", declared().shape[0]),
            Operation::Select => expression(
                "let id = $input1(at, i / $ROW); const IDS = $DEPTH / $ROW; \
                 return nan_unless(is_below(id, IDS), $input0(at, clamped(id, IDS) * $ROW + i % $ROW));",
            )
            .count("ROW", width / step.inputs[1].width),
            Operation::Project(meeting) => {
                let (lanes, matrices) = (lanes(depth.div_ceil(16), 64), 0..packing::bound(step).len());
                let calls: String = matrices.clone().map(|at| format!("$project{at}(at, lane); ")).collect();
                matrices.clone().fold(Self::empty(lanes, 1), |kernel, matrix| kernel.with("matmul/project", context! { matrix }))
                    .line(&format!("fn $run(at: At, lane: u32, block: u32) {{ {calls}}}"))
                    .constant("IS_LOOKUP", meeting == Meeting::NamedRow)
                    .iterations(matrices.len() * (48 + MAX_RANK * (1 + depth.div_ceil(lanes))))
            }
            Operation::Position { .. } => expression("return f32(at.position);"),
            Operation::Matmul { depth } => defined("matmul/values")
                .count("TERMS", depth)
                .count("COLUMNS", step.inputs[1].width / depth)
                .iterations(depth),
            Operation::Route { normalized } => Self::new("ops/route", lanes(1, 1), 1)
                .constant("NORMALIZED", normalized)
                .iterations((width / 2 + 1).saturating_mul(depth + 2)),
            Operation::ReadState => expression("return recall(at, $state(at) + i);"),
            Operation::WriteState => defined("ops/write_state"),
            Operation::Rope(ref rotation) => {
                let (frequencies, head, amplitude) = rotation.parts();
                let position = if step.inputs.len() > 1 { "$input1(at, 0u)" } else { "at.position" };
                let units =
                    frequencies.iter().map(|frequency| (frequency / TAU).rem_euclid(1.0) * 2f64.powi(32));
                let list = |part: fn(f64) -> String| {
                    format!("array({})", units.clone().map(part).collect::<String>())
                };
                defined("ops/rope")
                    .line(&format!("fn $position(at: At) -> i32 {{ return i32({position}); }}"))
                    .count("HEAD", head)
                    .number("AMPLITUDE", amplitude)
                    .count("HALF", frequencies.len())
                    .constant("WHOLE", list(|units| format!("{}u, ", units as u32)))
                    .constant("FRACTION", list(|units| format!("{:e}f, ", units.fract() as f32)))
            }
            Operation::Product => {
                let lanes = lanes(depth.div_ceil(16), 256);
                Self::new("matmul/accumulate", lanes, width.div_ceil(4)).iterations(depth / lanes)
            }
            Operation::Linear | Operation::UnroundedLinear | Operation::Gated(_) | Operation::Experts => {
                Self::linear(step, Self::linear_team(step, team))
            }
            Operation::Norm { centered, epsilon, offset } => per_row("ops/norm")
                .repeating(width.div_ceil(row_lanes))
                .constant("CENTERED", centered)
                .number("OFFSET", if step.parameters.is_empty() { 1.0 } else { offset })
                .number("EPSILON", epsilon),
            Operation::Topology(ref rules) => Self::topology(step, rules, team),
            Operation::Plastic(plasticity) => Self::plastic(step, plasticity, team),
            Operation::Softmax => per_row("ops/softmax"),
            Operation::Convolution => {
                let taps = declared().matrix()[1];
                per_channel("ops/convolution").count("TAPS", taps).iterations(4 * taps)
            }
            Operation::Scan | Operation::HeadScan { .. } => {
                let groups = if let Operation::HeadScan { groups } = step.operation { groups } else { 1 };
                per_channel("ops/scan")
                    .count("SIZE", step.inputs[2].width / groups)
                    .count("RATES", declared().matrix()[1])
                    .count("CHANNELS", width / step.inputs[1].width)
                    .count("SHARING", width / groups)
                    .iterations(3 * step.inputs[2].width / groups)
            }
            Operation::ConvolveImage(image) => {
                let ([channels, height, breadth], [down, across]) = (image.shape, image.output());
                let items = (width / (down * across)).div_ceil(4) * down * across;
                Self::spread("ops/image", items, lanes(items, 64))
                    .count("CHANNELS", channels)
                    .count("HEIGHT", height)
                    .count("BREADTH", breadth)
                    .count("DOWN", down)
                    .count("ACROSS", across)
                    .pair("KERNEL", image.kernel)
                    .pair("STRIDE", image.sliding.stride)
                    .pair("PADDING", image.sliding.padding)
                    .pair("DILATION", image.sliding.dilation)
                    .iterations(channels * image.kernel[0] * image.kernel[1])
            }
            Operation::Attention { heads, window, .. } => {
                let attend = match team {
                    Some(lanes) => Self::spread("ops/attention_small", heads.queries, lanes)
                        .iterations(window.saturating_add(1).saturating_mul(2 * heads.size + 3)),
                    None => Self::attention(heads, false),
                };
                return attend.with_cache(step, team.unwrap_or(64));
            }
        };
        vec![kernel]
    }

    /// The kernels of a step in a bundle, each for a whole workgroup.
    pub fn bundled(program: &Program, step: &Step, bundle: &Bundle, breadth: usize) -> Vec<Self> {
        match step.operation {
            Operation::Attention { heads, .. } => Self::attention(heads, true).with_cache(step, bundle.lanes),
            _ if step.operation.is_linear() => vec![Self::bundled_linear(program, step, bundle, breadth)],
            _ => Self::for_step(program, step, Some(bundle.lanes)),
        }
    }

    /// What prepares the input of a bundle's quantised products, such as `step`.
    pub fn digits(step: &Step, lanes: usize) -> Self {
        Self::new("matmul/digits", lanes, 1).repeating(step.inputs[0].width.div_ceil(4 * lanes))
    }

    /// Its text, still with `$` for the step's prefix.
    pub fn text(&self, target: Target) -> String {
        let rendered = |(name, values): &(&str, Value)| {
            render(name, target, context! { repeats => self.repeats, ..values.clone() })
        };
        self.templates.iter().map(rendered).collect::<String>() + &self.declarations
    }

    fn new(template: &'static str, lanes: usize, blocks: usize) -> Self {
        Self::empty(lanes, blocks).with(template, context! {})
    }

    fn empty(lanes: usize, blocks: usize) -> Self {
        Self {
            templates: Vec::new(),
            repeats: 1,
            declarations: String::new(),
            lanes,
            blocks,
            rows: 1,
            whole_sequences: false,
            workgroup: lanes.max(128),
            // A sum across the team, and storing the results.
            iterations: 24,
            starts_early: false,
            uses_matrix_units: false,
        }
    }

    /// A thread for each of `elements`.
    fn spread(template: &'static str, elements: usize, lanes: usize) -> Self {
        Self::new(template, lanes, elements.div_ceil(lanes))
    }

    fn iterations(self, more: usize) -> Self {
        Self { iterations: self.iterations.saturating_add(more), ..self }
    }

    fn repeating(self, repeats: usize) -> Self {
        Self { repeats, ..self }
    }

    fn with(mut self, template: &'static str, values: Value) -> Self {
        self.templates.push((template, values));
        self
    }

    fn line(mut self, line: &str) -> Self {
        self.declarations.extend([line, "\n"]);
        self
    }

    fn constant(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.line(&format!("const ${name} = {value};"))
    }

    fn number(self, name: &str, value: f32) -> Self {
        self.constant(name, format!("{value:e}f"))
    }

    fn pair(self, name: &str, [down, across]: [usize; 2]) -> Self {
        self.constant(name, format!("vec2u({across}u, {down}u)"))
    }

    fn count(self, name: &str, value: usize) -> Self {
        self.constant(name, format!("{value}u"))
    }
}

fn concatenation(step: &Step) -> String {
    let (mut body, mut start) = (String::new(), 0);
    for (index, input) in step.inputs.iter().enumerate() {
        let (value, end) = (format!("return $input{index}(at, i - {start}u);"), start + input.width);
        body += &if end == step.output.width { value } else { format!("if i < {end}u {{ {value} }} ") };
        start = end;
    }
    body
}

/// Statements that return a function of `x`.
fn mapping(map: Map) -> String {
    let bound = |comparison: &str, bound: f32| match bound.is_finite() {
        true => format!("x = select(x, {bound:e}f, x {comparison} {bound:e}f); "),
        false => String::new(),
    };
    match map {
        Map::Scale(factor) => format!("return x * {factor:e}f;"),
        Map::Clamp(low, high) => format!("{}{}return x;", bound("<", low), bound(">", high)),
        Map::Half => "return nearest_half(x);".to_owned(),
        Map::Whole => format!("return nan_unless(abs(x) < {INTEGERS}.0, trunc(x));"),
    }
}

/// An index before the corner wraps round to one that is out of range.
fn rearranging(Rearrangement { shape, corner, extent, strides }: &Rearrangement, step: &Step) -> String {
    let (mut body, mut inside, mut source) = (String::new(), Vec::new(), Vec::new());
    for axis in 0..shape.len() {
        let inner: usize = shape[axis + 1..].iter().product();
        body += &format!("let j{axis} = i / {inner}u % {}u - {}u; ", shape[axis], corner[axis]);
        inside.push(format!("(j{axis} < {}u)", extent[axis]));
        source.push(format!("j{axis} * {}u", strides[axis]));
    }
    let around = if step.inputs.len() > 1 { "$input1(at, i)" } else { "0.0" };
    format!(
        "{body}if {} {{ return $input0(at, {}); }} return {around};",
        inside.join(" && "),
        source.join(" + ")
    )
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
        Activation::Elu => "elu",
        _ => unreachable!("every activation has a shader function"),
    }
}
