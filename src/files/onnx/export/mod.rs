//! One step of a network as an ONNX graph.
//!
//! It follows the network's program, so any layer that is made of these operations can be exported, also one of another
//! crate. Every value is `[batch, width]`. Each tensor is an initializer with its own name and shape, in f32.

mod memory;
mod wiring;
mod writer;

use foldhash::HashMap;
use neurula_systems::BlueprintInternals;
use neurula_tensor::{
    Arithmetic, Buffer, Context, Error, Image, InputKind, Map, Operation, Parameter, ParameterIdInternals,
    Place, Rearrangement, Result, Rotation, Step, Tensor, TensorInternals, View, Wiring, WiringInternals,
    ensure, platform,
};

pub use self::writer::OWN;
use self::writer::{INPUT, Name, Setting, Writer};
use super::messages::{FLOAT, FLOAT16, Graph, INT64};
use crate::Blueprint;

pub const MAX_BYTES: usize = i32::MAX as usize;

struct Export<'a> {
    out: Writer,
    parameters: &'a [Parameter],
    tensors: &'a [Tensor],
    /// What the input, the output and then each scratch buffer hold, and whether that is one row for the whole batch.
    buffers: Vec<(Name, bool)>,
    /// The input of each state of a recurrence, by its index in the program.
    recurrences: HashMap<usize, Name>,
    /// The angles by which each kind of rotation turns at this step.
    angles: Vec<(Rotation, Name)>,
}

fn index(buffer: Buffer) -> usize {
    match buffer {
        Buffer::Input => 0,
        Buffer::Output => 1,
        Buffer::Scratch(index) => 2 + index,
    }
}

pub fn graph(network: &Blueprint) -> Result<Graph> {
    let (program, tensors, out) = (network.program(), &network.lowered().tensors, Writer::default());
    let bytes = 4 * program.genome_length();
    ensure!(
        bytes <= MAX_BYTES,
        Unsupported,
        "its weights take {bytes} bytes in f32, and an ONNX file holds 2 GiB"
    );
    platform::memory::require(2 * bytes, "the ONNX file")?;
    let has_tokens = network.input() == InputKind::Tokens;
    out.input(INPUT, if has_tokens { INT64 } else { FLOAT }, program.input_width);
    let mut buffers = vec![(Name::new(), false); 2 + program.scratch.len()];
    buffers[0].0 =
        if has_tokens { out.apply_with("Cast", &[INPUT], "to", FLOAT.into()) } else { INPUT.into() };
    let parameters = &program.parameters;
    let mut export =
        Export { out, parameters, tensors, buffers, recurrences: HashMap::default(), angles: Vec::new() };
    for step in &program.steps {
        export.step(step).at(|| Place::Layer(step.layer.to_string()))?;
    }
    let width = program.output_width;
    let output = export.whole_batch(&View { buffer: Buffer::Output, stride: width, start: 0, width }, 1);
    export.out.output(&output, width);
    for (parameter @ Parameter { name, shape, .. }, tensor) in parameters.iter().zip(tensors) {
        ensure!(
            !name.starts_with(OWN),
            Unsupported,
            "`{name}` cannot be exported, because it starts with `{OWN}`"
        );
        let (dims, mut values) = (shape.iter().map(|&length| length as i64).collect(), tensor.to_vec());
        tensor.require_unchanged()?;
        if parameter.wiring().is_some() {
            // The nodes count on the usual order of its rows.
            Wiring::from_table(&values)?.write_table(&mut values);
        }
        export.out.initializer(name, FLOAT, dims, bytemuck::cast_slice(&values).into());
    }
    Ok(export.out.finish())
}

impl Export<'_> {
    /// The columns of a `view`, with a row for each of its `parts`.
    fn read(&self, view: &View, parts: usize) -> Name {
        let whole = &self.buffers[index(view.buffer)].0;
        match parts {
            1 if view.width == view.stride => whole.clone(),
            1 => self.out.slice(whole, view.start, view.width),
            _ => self.out.rows(whole, &[view.width]),
        }
    }

    /// The same, with a constant repeated for each agent.
    fn whole_batch(&mut self, view: &View, parts: usize) -> Name {
        let (name, is_constant) = &mut self.buffers[index(view.buffer)];
        if std::mem::take(is_constant) {
            *name = self.out.add(&self.out.zeros(), name);
        }
        self.read(view, parts)
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        self.out.layer.replace(step.layer.to_string());
        let is_constant = |view: &View| self.buffers[index(view.buffer)].1;
        let broadcasts = matches!(step.operation, Operation::Combine(_))
            && step.parts == 1
            && !step.inputs.iter().all(is_constant);
        let mut read =
            |view| if broadcasts { self.read(view, 1) } else { self.whole_batch(view, step.parts) };
        let inputs = Vec::from_iter(step.inputs.iter().map(&mut read));
        let tensors = Vec::from_iter(step.parameters.iter().map(|id| &*self.parameters[id.index()].name));
        let value = self.operation(step, &Vec::from_iter(inputs.iter().map(|name| &**name)), &tensors)?;
        let value = self.out.activate(&value, step.activation);
        let value = if step.parts > 1 { self.out.rows(&value, &[step.output.stride]) } else { value };
        self.buffers[index(step.output.buffer)] = (value, step.operation == Operation::Constant);
        Ok(())
    }

    fn operation(&mut self, step: &Step, inputs: &[&str], tensors: &[&str]) -> Result<Name> {
        let (out, x, width) = (&self.out, inputs.first().copied().unwrap_or_default(), step.output.width);
        let linear = |tensors: &[&str]| out.apply_with("Gemm", &[&[x], tensors].concat(), "transB", 1);
        let cast = |x: &str, to: i32| out.apply_with("Cast", &[x], "to", to.into());
        Ok(match step.operation {
            Operation::Constant if self.parameters[step.parameters[0].index()].shape.len() == 1 => {
                tensors[0].into()
            }
            Operation::Constant => out.rows(tensors[0], &[width]),
            Operation::Concat if inputs.len() == 1 => x.into(),
            Operation::Concat => out.concat(inputs),
            Operation::Activate(activation) => out.activate(x, activation),
            Operation::Combine(Arithmetic::Add) => out.apply("Add", inputs),
            Operation::Combine(Arithmetic::Subtract) => out.apply("Sub", inputs),
            Operation::Combine(Arithmetic::Multiply) => out.apply("Mul", inputs),
            Operation::Map(Map::Scale(factor)) => out.by("Mul", x, factor),
            Operation::Map(Map::Clamp(low, high)) => out.clip(x, low, high),
            Operation::Map(Map::Whole) => cast(&cast(x, INT64), FLOAT),
            Operation::Map(Map::Half) => cast(&cast(x, FLOAT16), FLOAT),
            Operation::Rearrange(ref rearrangement) => self.rearrange(step, rearrangement, inputs),
            Operation::Linear | Operation::UnroundedLinear => linear(tensors),
            Operation::Product => out.apply("Gemm", &[&[x], tensors].concat()),
            Operation::Gated(activation) => {
                out.multiply(&out.activate(&linear(&tensors[..1]), activation), &linear(&tensors[1..]))
            }
            Operation::Matmul { depth } => {
                let [a, b] = [[step.inputs[0].width / depth, depth], [depth, step.inputs[1].width / depth]];
                out.rows(&out.apply("MatMul", &[&out.rows(x, &a), &out.rows(inputs[1], &b)]), &[width])
            }
            Operation::Gather => out.rows(&out.apply("Gather", &[tensors[0], &cast(x, INT64)]), &[width]),
            Operation::Norm { centered, epsilon, offset } => {
                let x =
                    if centered { out.apply("Sub", &[x, &out.reduce("ReduceMean", x, 2)]) } else { x.into() };
                let variance = out.by("Add", &out.reduce("ReduceMean", &out.multiply(&x, &x), 2), epsilon);
                let x = out.apply("Div", &[&x, &out.apply("Sqrt", &[&variance])]);
                let weight = tensors
                    .first()
                    .map(|&own| if offset == 0.0 { own.into() } else { out.by("Add", own, offset) });
                let x = weight.iter().fold(x, |x, weight| out.multiply(&x, weight));
                tensors.get(1).iter().fold(x, |x, bias| out.add(&x, bias))
            }
            Operation::Softmax => out.apply("Softmax", &[x]),
            Operation::ConvolveImage(Image { shape, sliding, kernel }) => {
                let pads = [sliding.padding; 2].concat();
                let settings = [
                    ("kernel_shape", &kernel[..]),
                    ("strides", &sliding.stride),
                    ("dilations", &sliding.dilation),
                    ("pads", &pads),
                ];
                let settings = settings.map(|(name, all)| (name, Setting::Integers(all)));
                out.rows(
                    &out.node("Conv", &[&[&*out.rows(x, &shape)], tensors].concat(), &settings, 1),
                    &[width],
                )
            }
            Operation::Topology(_) => {
                self.wiring(x, tensors[0], &self.tensors[step.parameters[0].index()])?
            }
            Operation::Experts | Operation::Route { .. } | Operation::Select | Operation::Project(_) => {
                return Err(Error::Unsupported(format!(
                    "its operation `{}` cannot be exported to ONNX",
                    step.operation.name()
                )));
            }
            _ => self.remember(step, inputs, tensors)?,
        })
    }

    /// The elements of one of a step's tensors.
    fn parameter_length(&self, step: &Step, number: usize) -> usize {
        self.tensors[step.parameters[number].index()].len()
    }

    fn rearrange(&self, step: &Step, rearrangement: &Rearrangement, inputs: &[&str]) -> Name {
        let (out, length) = (&self.out, step.inputs[0].width);
        let zeros = || out.rows(&out.add(&out.zeros(), &out.floats(&vec![0.0; step.parts])), &[1]);
        let rest = inputs.get(1).map_or_else(zeros, |&own| own.into());
        let place =
            |element: usize| rearrangement.source(element).unwrap_or(length + element * (inputs.len() - 1));
        out.gather(&out.concat(&[inputs[0], &rest]), (0..step.output.width).map(place))
    }
}
