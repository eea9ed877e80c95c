//! Every operation as a plain `f64` loop over a whole sequence, for checking the backends.
//!
//! It reads the graph itself, so it shares no fusion, buffer layout, packing or state handling with them.

mod adaptive;

use std::{
    f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2},
    ops::Range,
};

use rayon::prelude::*;

use crate::{
    Activation, Arithmetic, DTypeInternals, Graph, GraphInternals, Heads, INTEGERS, Image, Map, Operation,
    ParameterIdInternals, Rotation, Tensor, TensorInternals, Value, Wiring, WiringInternals,
    graph::{Node, Span},
};

/// One agent's outputs for a sequence that starts from a clean state. `input` is `[step, width]`, and
/// `tensors` are the values of the parameters.
pub fn forward(graph: &Graph, output: Value, tensors: &[Tensor], input: &[f32]) -> Vec<f64> {
    let widen = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>();
    let mut run = Run {
        graph,
        tensors,
        values: vec![Vec::new(); graph.nodes.len()],
        steps: input.len() / graph.input().width(),
        states: vec![Vec::new(); graph.states().len()],
    };
    run.values[0] = input.chunks(graph.input().width()).map(widen).collect();
    // A recurrence needs time as the outer loop and non-causal attention as the inner; a graph never has both.
    let mut order: Vec<_> =
        (1..graph.nodes.len()).flat_map(|node| (0..run.steps).map(move |step| (node, step))).collect();
    if graph.is_causal() {
        order.sort_by_key(|&(_, step)| step);
    }
    for (node, step) in order {
        let parts = 0..graph.nodes[node].parts;
        let row = parts.flat_map(|part| run.evaluate(&graph.nodes[node], step, part)).collect();
        run.values[node].push(row);
    }
    (0..run.steps).flat_map(|step| run.at(output.span(), step).to_vec()).collect()
}

/// `|expected - actual| / |expected|`. It is NaN if the lengths differ or `actual` holds a NaN.
pub fn relative_l2(expected: &[f64], actual: &[f32]) -> f64 {
    if expected.len() != actual.len() {
        return f64::NAN;
    }
    let gap: f64 = expected.iter().zip(actual).map(|(e, &a)| (e - f64::from(a)).powi(2)).sum();
    if gap == 0.0 { 0.0 } else { (gap / dot(expected, expected)).sqrt() }
}

/// The value of `activation` at `x`.
pub fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Identity => x,
        Activation::Relu => x.clamp(0.0, f64::INFINITY),
        Activation::Tanh => x.tanh(),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Gelu => 0.5 * x * (1.0 + erf(x / SQRT_2)),
        Activation::GeluTanh => 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Activation::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Activation::Elu if x < 0.0 => x.exp_m1(),
        Activation::Elu => x,
    }
}

/// The error function, by the series whose terms all have one sign.
fn erf(x: f64) -> f64 {
    if x.abs() > 6.0 {
        return x.signum();
    }
    let (mut term, mut sum) = (x, 0.0);
    for n in 1..200 {
        sum += term;
        term *= 2.0 * x * x / f64::from(2 * n + 1);
    }
    FRAC_2_SQRT_PI * (-x * x).exp() * sum
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn softmax(x: &[f64]) -> Vec<f64> {
    let largest = x.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = x.iter().map(|x| (x - largest).exp()).sum();
    x.iter().map(|x| (x - largest).exp() / total).collect()
}

/// What the window of one output pixel covers, `[channel, y, x]`.
fn patch(x: &[f64], image: Image, pixel: usize) -> Vec<f64> {
    let ([channels, height, width], across) = (image.shape, image.output()[1]);
    let inside = |axis: usize, corner: usize, tap: usize, size: usize| {
        let padded = corner * image.sliding.stride[axis] + tap * image.sliding.dilation[axis];
        padded.checked_sub(image.sliding.padding[axis]).filter(|&at| at < size)
    };
    let mut patch = Vec::new();
    for channel in 0..channels {
        for (dy, dx) in (0..image.kernel[0]).flat_map(|dy| (0..image.kernel[1]).map(move |dx| (dy, dx))) {
            let place = inside(0, pixel / across, dy, height).zip(inside(1, pixel % across, dx, width));
            patch.push(place.map_or(0.0, |(row, column)| x[(channel * height + row) * width + column]));
        }
    }
    patch
}

fn rotate(x: &[f64], rotation: &Rotation, position: f64, element: usize) -> f64 {
    let (half, within) = (rotation.frequencies.len(), element % rotation.head);
    if within >= 2 * half {
        return x[element];
    }
    let (sin, cos) = (position * rotation.frequencies[within % half]).sin_cos();
    let other = if within < half { -x[element + half] } else { x[element - half] };
    f64::from(rotation.amplitude) * (x[element] * cos + other * sin)
}

fn route(scores: &[f64], count: usize, normalized: bool) -> Vec<f64> {
    let (shares, mut ids) = (softmax(scores), (0..scores.len()).collect::<Vec<_>>());
    ids.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let ids = &ids[..count];
    let total = if normalized { ids.iter().map(|&id| shares[id]).sum() } else { 1.0 };
    ids.iter().map(|&id| id as f64).chain(ids.iter().map(|&id| shares[id] / total)).collect()
}

/// One row of a matrix. A large model would not fit in memory as `f64`, so rows are decoded as they are used.
fn row(matrix: &Tensor, bytes: &[u8], index: usize) -> Vec<f64> {
    let mut values = vec![0.0; matrix.shape()[1]];
    matrix.dtype().decode_f64(&bytes[matrix.dtype().bytes(index * values.len())..], &mut values);
    values
}

/// `x·Wᵀ`
fn linear(x: &[f64], matrix: &Tensor) -> Vec<f64> {
    let (bytes, rows) = (matrix.contents(), (0..matrix.shape()[0]).into_par_iter().with_min_len(256));
    rows.map(|index| dot(x, &row(matrix, &bytes, index))).collect()
}

struct Run<'a> {
    graph: &'a Graph,
    tensors: &'a [Tensor],
    /// Each node's row at each step so far.
    values: Vec<Vec<Vec<f64>>>,
    steps: usize,
    /// The states of scans, wirings and plastic weights. A scan's is `[channel, state]`.
    states: Vec<Vec<f64>>,
}

impl Run<'_> {
    fn at(&self, value: Span, step: usize) -> &[f64] {
        &self.values[value.node][step][value.start..][..value.width]
    }

    fn tensor(&self, node: &Node, index: usize) -> &Tensor {
        &self.tensors[node.parameters[index].index()]
    }

    /// Empty if there is none.
    fn parameter(&self, node: &Node, index: usize) -> Vec<f64> {
        let tensor = node.parameters.get(index).map(|_| self.tensor(node, index));
        tensor.map_or_else(Vec::new, Tensor::to_vec).into_iter().map(f64::from).collect()
    }

    fn evaluate(&mut self, node: &Node, step: usize, part: usize) -> Vec<f64> {
        let operation = node.operation.as_ref().expect("only node 0 has no operation");
        let weight = if operation.takes_blocks() { Vec::new() } else { self.parameter(node, 0) };
        let has_bias = !matches!(operation, Operation::Gated(_) | Operation::Experts);
        let biases = if has_bias { self.parameter(node, 1) } else { Vec::new() };
        let (bias, width) =
            (|index: usize| biases.get(index).copied().unwrap_or(0.0), node.width / node.parts);
        let input = |index: usize| match node.inputs.get(index) {
            Some(&input) => {
                &self.at(input, step)[part * (input.width / node.parts)..][..input.width / node.parts]
            }
            None => &[],
        };
        let (x, y) = (input(0), input(1));
        let each = |element: &dyn Fn(usize) -> f64| (0..width).map(element).collect();
        let named = |id: f64, rows: usize| (id >= 0.0 && id < rows as f64).then_some(id as usize);
        match *operation {
            Operation::Constant => weight,
            Operation::Concat => (0..node.inputs.len()).flat_map(input).copied().collect(),
            Operation::Activate(activation) => each(&|i| activate(activation, x[i])),
            Operation::Combine(arithmetic) => each(&|i| match arithmetic {
                Arithmetic::Add => x[i] + y[i],
                Arithmetic::Subtract => x[i] - y[i],
                Arithmetic::Multiply => x[i] * y[i],
            }),
            Operation::Map(map) => each(&|i| match map {
                Map::Scale(factor) => x[i] * f64::from(factor),
                Map::Clamp(low, high) => x[i].clamp(low.into(), high.into()),
                Map::Whole if x[i].abs() < INTEGERS as f64 => x[i].trunc(),
                Map::Whole => f64::NAN,
                Map::Half => half::f16::from_f32(x[i] as f32).into(),
            }),
            Operation::Rearrange(ref rearrangement) => {
                each(&|i| rearrangement.source(i).map_or(y.get(i).copied().unwrap_or(0.0), |from| x[from]))
            }
            Operation::Linear | Operation::UnroundedLinear => {
                let sums = linear(x, self.tensor(node, 0));
                each(&|i| sums[i] + bias(i))
            }
            Operation::Product => {
                let (mut sums, matrix): (Vec<f64>, _) = (each(&bias), self.tensor(node, 0));
                let bytes = matrix.contents();
                for (index, x) in x.iter().enumerate() {
                    sums.iter_mut()
                        .zip(row(matrix, &bytes, index))
                        .for_each(|(sum, weight)| *sum += x * weight);
                }
                sums
            }
            Operation::Gated(activation) => {
                let [gate, up] = [0, 1].map(|index| linear(x, self.tensor(node, index)));
                each(&|i| activate(activation, gate[i]) * up[i])
            }
            Operation::Experts => {
                linear(x, self.tensor(node, (y[0] as usize).min(node.parameters.len() - 1)))
            }
            Operation::Route { normalized } => route(x, width / 2, normalized),
            Operation::Matmul { depth } => {
                let columns = y.len() / depth;
                each(&|i| (0..depth).map(|k| x[i / columns * depth + k] * y[k * columns + i % columns]).sum())
            }
            Operation::Gather => {
                let table = self.tensor(node, 0);
                named(x[0], table.shape()[0])
                    .map_or(vec![f64::NAN; width], |id| row(table, &table.contents(), id))
            }
            Operation::Select => each(&|i| {
                let length = width / y.len();
                named(y[i / length], x.len() / length).map_or(f64::NAN, |id| x[id * length + i % length])
            }),
            Operation::Project(_) => unreachable!("no graph has it"),
            Operation::Position { .. } => vec![step as f64],
            Operation::Norm { centered, epsilon, offset } => {
                let mean = if centered { x.iter().sum::<f64>() / width as f64 } else { 0.0 };
                let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
                let weight = |i: usize| weight.get(i).map_or(1.0, |weight| weight + f64::from(offset));
                each(&|i| (x[i] - mean) / (variance + f64::from(epsilon)).sqrt() * weight(i) + bias(i))
            }
            Operation::Softmax => softmax(x),
            Operation::Rope(ref rotation) => {
                each(&|i| rotate(x, rotation, y.first().copied().unwrap_or(step as f64), i))
            }
            Operation::Attention { heads, causal, window } => {
                let end = if causal { step + 1 } else { self.steps };
                self.attend(node, heads, step, end.saturating_sub(window)..end)
            }
            Operation::ConvolveImage(image) => {
                let pixels = image.output()[0] * image.output()[1];
                each(&|i| {
                    let patch = patch(x, image, i % pixels);
                    dot(&patch, &weight[i / pixels * patch.len()..]) + bias(i / pixels)
                })
            }
            Operation::Convolution => each(&|i| {
                let taps = weight.len() / width;
                let term =
                    |back| weight[i * taps + taps - 1 - back] * self.at(node.inputs[0], step - back)[i];
                (0..taps.min(step + 1)).map(term).sum::<f64>() + bias(i)
            }),
            Operation::Scan => self.scan(node, step, 1),
            Operation::HeadScan { groups } => self.scan(node, step, groups),
            Operation::Topology(_) => {
                let (x, wiring) = (x.to_vec(), Wiring::from_table(&self.tensor(node, 0).to_vec()));
                let mut none = Vec::new();
                let state = node.state.map_or(&mut none, |index| &mut self.states[index]);
                adaptive::topology(&wiring.expect("lowering has checked it"), &x, state)
            }
            Operation::Plastic(plasticity) => {
                let (x, state) =
                    (x.to_vec(), &mut self.states[node.state.expect("its weights are its state")]);
                if step == 0 {
                    *state = weight;
                }
                adaptive::plastic(plasticity, &biases, &x, state)
            }
            Operation::ReadState if step == 0 => vec![0.0; width],
            Operation::ReadState => {
                let writer = self.graph.nodes.iter().rposition(|other| other.state == node.state);
                self.values[writer.expect("a recurrence writes its state")][step - 1].clone()
            }
            Operation::WriteState => x.to_vec(),
        }
    }

    fn attend(&self, node: &Node, heads: Heads, step: usize, visible: Range<usize>) -> Vec<f64> {
        let head = |input: usize, step, head: usize| {
            &self.at(node.inputs[input], step)[head * heads.size..][..heads.size]
        };
        let mut row = Vec::new();
        for query in 0..heads.queries {
            let key = query / (heads.queries / heads.keys);
            let score = |other| {
                let score = dot(head(0, step, query), head(1, other, key)) * f64::from(heads.scale);
                heads.cap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh())
            };
            let shares = softmax(&visible.clone().map(score).collect::<Vec<_>>());
            row.extend((0..heads.size).map(|i| {
                visible.clone().zip(&shares).map(|(t, share)| share * head(2, t, key)[i]).sum::<f64>()
            }));
        }
        row
    }

    /// In Mamba's own scan, each channel is a head.
    fn scan(&mut self, node: &Node, step: usize, groups: usize) -> Vec<f64> {
        let index = node.state.expect("a scan has a state");
        let mut state = std::mem::take(&mut self.states[index]);
        let [x, delta, b, c] = std::array::from_fn(|input| self.at(node.inputs[input], step));
        let (a_log, d) = (self.parameter(node, 0), self.parameter(node, 1));
        let size = b.len() / groups;
        let (head, group) = (|i: usize| i / (x.len() / d.len()), |i: usize| i / (x.len() / groups) * size);
        state.resize(x.len() * size, 0.0);
        for (at, h) in state.iter_mut().enumerate() {
            let (i, n) = (at / size, at % size);
            let rate = a_log[if node.operation == Some(Operation::Scan) { at } else { head(i) }].exp();
            *h = (-delta[head(i)] * rate).exp() * *h + delta[head(i)] * b[group(i) + n] * x[i];
        }
        let result = |i| dot(&c[group(i)..][..size], &state[i * size..]) + d[head(i)] * x[i];
        let row = (0..x.len()).map(result).collect();
        self.states[index] = state;
        row
    }
}
