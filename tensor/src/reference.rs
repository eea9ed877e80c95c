//! Every operation as a plain `f64` loop over a whole sequence, for checking the backends.
//!
//! It reads the graph itself, so it shares no fusion, buffer layout, packing or state handling with them.

use std::{
    f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2},
    ops::Range,
};

use crate::{Activation, Arithmetic, Graph, Heads, Image, Operation, Value, graph::Node};

/// One agent's outputs for a sequence that starts from a clean state. `input` is `[step, width]`.
pub fn forward(graph: &Graph, output: Value, genome: &[f32], input: &[f32]) -> Vec<f64> {
    let widen = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>();
    let mut run = Run {
        graph,
        genome: widen(genome),
        values: vec![Vec::new(); graph.nodes.len()],
        steps: input.len() / graph.input().width(),
        scans: vec![Vec::new(); graph.states().len()],
    };
    run.values[0] = input.chunks(graph.input().width()).map(widen).collect();
    // A recurrence needs time as the outer loop and non-causal attention as the inner; a graph never has both.
    let mut order: Vec<_> =
        (1..graph.nodes.len()).flat_map(|node| (0..run.steps).map(move |step| (node, step))).collect();
    if graph.is_causal() {
        order.sort_by_key(|&(_, step)| step);
    }
    for (node, step) in order {
        let row = run.evaluate(&graph.nodes[node], step);
        run.values[node].push(row);
    }
    (0..run.steps).flat_map(|step| run.at(output, step).to_vec()).collect()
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
        Activation::Relu => x.max(0.0),
        Activation::Tanh => x.tanh(),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Gelu => 0.5 * x * (1.0 + erf(x / SQRT_2)),
        Activation::GeluTanh => 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Activation::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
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
    let inside = |corner: usize, offset: usize, size: usize| {
        (corner * image.stride + offset).checked_sub(image.padding).filter(|&at| at < size)
    };
    let mut patch = Vec::new();
    for channel in 0..channels {
        for (dy, dx) in (0..image.kernel).flat_map(|dy| (0..image.kernel).map(move |dx| (dy, dx))) {
            let place = inside(pixel / across, dy, height).zip(inside(pixel % across, dx, width));
            patch.push(place.map_or(0.0, |(row, column)| x[(channel * height + row) * width + column]));
        }
    }
    patch
}

struct Run<'a> {
    graph: &'a Graph,
    genome: Vec<f64>,
    /// Each node's row at each step so far.
    values: Vec<Vec<Vec<f64>>>,
    steps: usize,
    /// Each scan's state, `[channel, state]`.
    scans: Vec<Vec<f64>>,
}

impl Run<'_> {
    fn at(&self, value: Value, step: usize) -> &[f64] {
        &self.values[value.node][step][value.start..][..value.width]
    }

    fn parameter(&self, node: &Node, index: usize) -> &[f64] {
        node.parameters
            .get(index)
            .map_or(&[], |id| &self.genome[self.graph.parameters()[id.index()].genes.clone()])
    }

    fn evaluate(&mut self, node: &Node, step: usize) -> Vec<f64> {
        let (weight, width) = (self.parameter(node, 0), node.width);
        let bias = |index: usize| self.parameter(node, 1).get(index).copied().unwrap_or(0.0);
        let x = node.inputs.first().map_or(&[][..], |&input| self.at(input, step));
        let each = |element: &dyn Fn(usize) -> f64| (0..width).map(element).collect();
        match *node.operation.as_ref().expect("only node 0 has no operation") {
            Operation::Constant => weight.to_vec(),
            Operation::Concat => {
                node.inputs.iter().flat_map(|&input| self.at(input, step).to_vec()).collect()
            }
            Operation::Activate(activation) => each(&|i| activate(activation, x[i])),
            Operation::Combine(arithmetic) => {
                let y = self.at(node.inputs[1], step);
                each(&|i| match arithmetic {
                    Arithmetic::Add => x[i] + y[i],
                    Arithmetic::Subtract => x[i] - y[i],
                    Arithmetic::Multiply => x[i] * y[i],
                })
            }
            Operation::Linear => each(&|i| dot(x, &weight[i * x.len()..]) + bias(i)),
            Operation::Gather => weight[x[0] as usize * width..][..width].to_vec(),
            Operation::Norm { centered, epsilon } => {
                let mean = if centered { x.iter().sum::<f64>() / width as f64 } else { 0.0 };
                let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
                each(&|i| (x[i] - mean) / (variance + f64::from(epsilon)).sqrt() * weight[i] + bias(i))
            }
            Operation::Softmax => softmax(x),
            Operation::Rope { ref frequencies } => each(&|i| {
                let half = frequencies.len();
                let (sin, cos) = (step as f64 * frequencies[i % half]).sin_cos();
                if i % (2 * half) < half {
                    x[i] * cos - x[i + half] * sin
                } else {
                    x[i] * cos + x[i - half] * sin
                }
            }),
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
            Operation::Scan => self.scan(node, step),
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
            let score = |other| dot(head(0, step, query), head(1, other, key)) / (heads.size as f64).sqrt();
            let shares = softmax(&visible.clone().map(score).collect::<Vec<_>>());
            row.extend((0..heads.size).map(|i| {
                visible.clone().zip(&shares).map(|(t, share)| share * head(2, t, key)[i]).sum::<f64>()
            }));
        }
        row
    }

    fn scan(&mut self, node: &Node, step: usize) -> Vec<f64> {
        let index = node.state.expect("a scan has a state");
        let mut state = std::mem::take(&mut self.scans[index]);
        let [x, delta, b, c] = std::array::from_fn(|input| self.at(node.inputs[input], step));
        let (a_log, d) = (self.parameter(node, 0), self.parameter(node, 1));
        state.resize(a_log.len(), 0.0);
        for (at, h) in state.iter_mut().enumerate() {
            let (i, n) = (at / b.len(), at % b.len());
            *h = (-delta[i] * a_log[at].exp()).exp() * *h + delta[i] * b[n] * x[i];
        }
        let row = (0..x.len()).map(|i| dot(c, &state[i * c.len()..]) + d[i] * x[i]).collect();
        self.scans[index] = state;
        row
    }
}
