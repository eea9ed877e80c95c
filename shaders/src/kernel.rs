//! Which shader file does each operation, and how threads are spread over it.

use std::f64::consts::TAU;

use neurula_tensor::{Arithmetic, Operation, Program, Step};

/// The turns that all the loops of one thread may take. Mesa's software driver ends them silently at 65,535.
pub const MOST_TURNS: usize = 60_000;

/// One operation's WGSL, still with `$` for its prefix, and the shape of its work.
pub struct Kernel {
    pub text: String,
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
    /// At most the turns of a thread's loops for one block and time step. A long cache comes on top.
    pub turns: usize,
}

impl Kernel {
    /// The kernels of a step, in order. `team` is the team size of a fused shader.
    pub fn for_step(program: &Program, step: &Step, team: Option<usize>) -> Vec<Self> {
        let width = step.output.width;
        let lanes = |work: usize, most: usize| team.unwrap_or(work.next_power_of_two().min(most));
        let per_element = |text: &str| Self::spread(text, width, lanes(width, 64));
        let defined = |element: &str| per_element(&[element, include_str!("wgsl/elementwise.wgsl")].concat());
        let expression = |body: &str| defined(&format!("fn $element(at: At, i: u32) -> f32 {{ {body} }}\n"));
        let row_lanes = lanes(width.div_ceil(8), 256);
        let per_row = |text: &str| Self::new(text, row_lanes, 1).turns(16 + 3 * width.div_ceil(row_lanes));
        let per_channel = |text: &str| Self { whole_sequences: true, ..per_element(text) };

        let kernel = match step.operation {
            Operation::Constant => expression("return $weight0(at, i, 0u);"),
            Operation::Concat => expression(&concatenation(step)),
            Operation::Activate(activation) => {
                expression(&format!("return {}($input0(at, i));", crate::source::function(activation)))
            }
            Operation::Combine(Arithmetic::Add) => expression("return $input0(at, i) + $input1(at, i);"),
            Operation::Combine(Arithmetic::Subtract) => expression("return $input0(at, i) - $input1(at, i);"),
            Operation::Combine(Arithmetic::Multiply) => expression("return $input0(at, i) * $input1(at, i);"),
            Operation::Gather => {
                // A user's own shader may have written the id, so it was never checked.
                let last = program.parameters[step.parameters[0].index()].shape[0] - 1;
                let id = format!("let id = min(u32($input0(at, 0u)), {last}u);");
                expression(&format!("{id} return $weight0(at, id, i);"))
            }
            Operation::ReadState => expression("return recall(at, $state(at) + i);"),
            Operation::WriteState => defined(include_str!("wgsl/write_state.wgsl")),
            Operation::Rope { ref frequencies } => {
                let units =
                    frequencies.iter().map(|frequency| (frequency / TAU).rem_euclid(1.0) * 2f64.powi(32));
                let list = |part: fn(f64) -> String| {
                    format!("array({})", units.clone().map(part).collect::<String>())
                };
                defined(include_str!("wgsl/rope.wgsl"))
                    .count("HALF", frequencies.len())
                    .constant("WHOLE", list(|units| format!("{}u, ", units as u32)))
                    .constant("FRACTION", list(|units| format!("{:e}f, ", units.fract() as f32)))
            }
            Operation::Linear => {
                // Alone, a team reads 128 bytes at a stretch and gives each lane about 16 inputs.
                let groups = width.div_ceil(4);
                let span = groups.next_power_of_two().min(team.unwrap_or(8));
                let lanes = lanes(span * step.inputs[0].width.div_ceil(16), 256);
                Self::new(include_str!("wgsl/linear.wgsl"), lanes, groups.div_ceil(span))
                    .count("SPAN", span)
                    .turns(step.inputs[0].width / (lanes / span))
            }
            Operation::Norm { centered, epsilon } => per_row(include_str!("wgsl/norm.wgsl"))
                .constant("CENTERED", centered)
                .constant("EPSILON", format!("{epsilon:e}f")),
            Operation::Softmax => per_row(include_str!("wgsl/softmax.wgsl")),
            Operation::Convolution => {
                let taps = program.parameters[step.parameters[0].index()].matrix()[1];
                per_channel(include_str!("wgsl/convolution.wgsl")).count("TAPS", taps).turns(4 * taps)
            }
            Operation::Scan => per_channel(include_str!("wgsl/scan.wgsl"))
                .count("SIZE", step.inputs[2].width)
                .turns(3 * step.inputs[2].width),
            Operation::ConvolveImage(image) => {
                let ([channels, height, breadth], [down, across]) = (image.shape, image.output());
                let items = (width / (down * across)).div_ceil(4) * down * across;
                Self::spread(include_str!("wgsl/image.wgsl"), items, lanes(items, 64))
                    .count("CHANNELS", channels)
                    .count("HEIGHT", height)
                    .count("BREADTH", breadth)
                    .count("DOWN", down)
                    .count("ACROSS", across)
                    .count("KERNEL", image.kernel)
                    .count("STRIDE", image.stride)
                    .count("PADDING", image.padding)
                    .turns(channels * image.kernel.pow(2))
            }
            Operation::Attention { heads, causal, window } => {
                let attend = match team {
                    Some(lanes) => {
                        Self::spread(include_str!("wgsl/attention_small.wgsl"), heads.queries, lanes)
                            .turns(window.saturating_add(1).saturating_mul(2 * heads.size + 3))
                    }
                    None => Self {
                        workgroup: 64,
                        ..Self::new(include_str!("wgsl/attention.wgsl"), 64, heads.queries)
                    },
                };
                let attend = attend
                    .count("SIZE", heads.size)
                    .count("GROUP", heads.queries / heads.keys)
                    .constant("SCALE", format!("{:e}f", heads.scale()))
                    .constant("CAUSAL", causal);
                let remember =
                    Self::spread(include_str!("wgsl/remember.wgsl"), heads.key_width(), team.unwrap_or(64));
                let with_cache = |mut kernel: Self| {
                    kernel.text += include_str!("wgsl/cache.wgsl");
                    kernel.count("KEY_WIDTH", heads.key_width()).count("WINDOW", window)
                };
                return [attend, remember].map(with_cache).into();
            }
        };
        vec![kernel]
    }

    /// The kernel for a linear step with shared weights and many rows.
    pub fn product(step: &Step) -> Self {
        Self { rows: 64, ..Self::new(include_str!("wgsl/product.wgsl"), 256, step.output.width.div_ceil(64)) }
            .turns(18 * step.inputs[0].width.div_ceil(16))
    }

    /// How many positions `attention.wgsl` gets through in `turns`, for heads of this size.
    pub fn attended_positions(size: usize, turns: usize) -> usize {
        turns / (size + 66 * size.div_ceil(64) + 20) * 64
    }

    fn new(text: &str, lanes: usize, blocks: usize) -> Self {
        Self {
            text: text.to_owned(),
            lanes,
            blocks,
            rows: 1,
            whole_sequences: false,
            workgroup: lanes.max(128),
            // A sum across the team, and storing the results.
            turns: 16,
        }
    }

    /// A thread for each of `elements`.
    fn spread(text: &str, elements: usize, lanes: usize) -> Self {
        Self::new(text, lanes, elements.div_ceil(lanes))
    }

    fn turns(self, more: usize) -> Self {
        Self { turns: self.turns.saturating_add(more), ..self }
    }

    fn constant(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.text += &format!("const ${name} = {value};\n");
        self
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
