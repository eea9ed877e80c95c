//! A range of a graph, fused and with its buffers laid out.

use std::ops::Range;

use crate::{Activation, Graph, Operation, Parameter, ParameterId, State, Value, graph::Node};

/// A matrix with one row for each agent and time step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// What the program is given.
    Input,
    /// What it returns. Only the last step writes it, and none reads it.
    Output,
    /// An intermediate, by its index in [`Program::scratch`].
    Scratch(usize),
}

/// Some neighbouring columns of a [`Buffer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// The buffer.
    pub buffer: Buffer,
    /// The buffer's full width.
    pub stride: usize,
    /// The first column.
    pub start: usize,
    /// The number of columns.
    pub width: usize,
}

/// One operation with its operands.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// What is computed.
    pub operation: Operation,
    /// Applied to the result.
    pub activation: Activation,
    /// The values read.
    pub inputs: Vec<View>,
    /// A whole buffer, and never one of the inputs.
    pub output: View,
    /// The parameters read.
    pub parameters: Vec<ParameterId>,
    /// The state kept, by its index in [`Program::states`].
    pub state: Option<usize>,
}

/// What one backend runs in one go.
///
/// When a network is cut between backends, all the values that cross a cut travel side by side as one
/// row, so a program always has one input and one output.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// The steps, in order.
    pub steps: Vec<Step>,
    /// The width of an input row.
    pub input_width: usize,
    /// The width of an output row.
    pub output_width: usize,
    /// The width of each intermediate buffer.
    pub scratch: Vec<usize>,
    /// The parameters of the whole network, of which this program may use only some.
    pub parameters: Vec<Parameter>,
    /// The states of the whole network, likewise.
    pub states: Vec<State>,
}

impl Program {
    /// The most parameters of a network that a GPU runs as one shader.
    pub const SMALL: usize = 1 << 15;

    /// Compiles the nodes in `range` of a graph that ends in `output`. The range starts at 1 or later.
    pub fn compile(graph: &Graph, output: Value, range: Range<usize>) -> Self {
        let incoming = crossing(graph, output, range.start);
        let is_last = range.end == graph.nodes.len();
        let outgoing = if is_last { vec![output] } else { crossing(graph, output, range.end) };

        let mut program = Self {
            steps: Vec::new(),
            input_width: incoming.iter().map(|value| value.width).sum(),
            output_width: outgoing.iter().map(|value| value.width).sum(),
            scratch: Vec::new(),
            parameters: graph.parameters().to_vec(),
            states: graph.states().to_vec(),
        };
        // Where each node's value lies. The node at `range.end` stands for the program's output.
        let mut places = vec![None; range.end + 1];
        let mut start = 0;
        for value in &incoming {
            let (stride, width) = (program.input_width, value.width);
            places[value.node] = Some(View { buffer: Buffer::Input, stride, start, width });
            start += width;
        }
        let pack = Node {
            operation: Some(Operation::Concat),
            inputs: outgoing,
            parameters: Vec::new(),
            state: None,
            width: program.output_width,
        };
        let nodes: Vec<_> = (range.start..).zip(graph.nodes[range].iter().chain([&pack])).collect();
        program.lay_out(&nodes, &mut places);
        program
    }

    /// Turns nodes into steps. A node that only applies an activation or copies is folded into the step
    /// before it, and a buffer is reused once its last reader has run.
    fn lay_out(&mut self, nodes: &[(usize, &Node)], places: &mut [Option<View>]) {
        let mut readers = vec![0usize; places.len()];
        nodes.iter().flat_map(|(_, node)| &node.inputs).for_each(|input| readers[input.node] += 1);
        let mut free: Vec<usize> = Vec::new();

        for &(index, node) in nodes {
            let operation = node.operation.clone().expect("only node 0 has no operation");
            let place = |value: &Value| {
                let whole = places[value.node].expect("a node's inputs come before it");
                View { start: whole.start + value.start, width: value.width, ..whole }
            };
            let inputs: Vec<View> = node.inputs.iter().map(place).collect();
            let previous = self
                .steps
                .last_mut()
                .filter(|step| inputs == [step.output] && readers[node.inputs[0].node] == 1);
            match (previous, &operation) {
                (Some(step), &Operation::Activate(activation)) if step.activation == Activation::Identity => {
                    step.activation = activation;
                    places[index] = Some(step.output);
                    continue;
                }
                (Some(step), Operation::Concat) if index + 1 == places.len() => {
                    step.output.buffer = Buffer::Output;
                    continue;
                }
                _ => {}
            }

            let width = node.width;
            let buffer =
                if index + 1 == places.len() { Buffer::Output } else { self.claim(&mut free, width) };
            let output = View { buffer, stride: width, start: 0, width };
            places[index] = Some(output);
            for (value, view) in node.inputs.iter().zip(&inputs) {
                readers[value.node] -= 1;
                if let (0, Buffer::Scratch(scratch)) = (readers[value.node], view.buffer) {
                    free.push(scratch);
                }
            }
            let (parameters, state) = (node.parameters.clone(), node.state);
            self.steps.push(Step {
                operation,
                activation: Activation::Identity,
                inputs,
                output,
                parameters,
                state,
            });
        }
    }

    /// The lowest free buffer of this width, so that repeated blocks get the same layout and with it the
    /// same shaders.
    fn claim(&mut self, free: &mut Vec<usize>, width: usize) -> Buffer {
        let reused = free.iter().copied().filter(|&index| self.scratch[index] == width).min();
        free.retain(|&index| Some(index) != reused);
        Buffer::Scratch(reused.unwrap_or_else(|| {
            self.scratch.push(width);
            self.scratch.len() - 1
        }))
    }

    /// The parameters that the steps read, each once, with their indices.
    pub fn used_parameters(&self) -> impl Iterator<Item = (usize, &Parameter)> {
        let mut used = vec![false; self.parameters.len()];
        self.steps.iter().flat_map(|step| &step.parameters).for_each(|id| used[id.index()] = true);
        self.parameters.iter().enumerate().filter(move |(index, _)| used[*index])
    }

    /// The states that the steps keep, each once, with their indices.
    pub fn used_states(&self) -> impl Iterator<Item = (usize, State)> {
        let used = |(index, _): &(usize, State)| self.steps.iter().any(|step| step.state == Some(*index));
        self.states.iter().copied().enumerate().filter(used)
    }

    /// Where each state in use starts when they lie end to end, and their total length. A cache takes its
    /// whole window if `with_caches`, and otherwise no room.
    pub fn state_layout(&self, with_caches: bool) -> (Vec<usize>, usize) {
        let (mut offsets, mut total) = (vec![0; self.states.len()], 0);
        for (index, state) in self.used_states() {
            offsets[index] = total;
            total += state.length(if with_caches { usize::MAX } else { 0 });
        }
        (offsets, total)
    }

    /// The length of the whole network's genome.
    pub fn genome_length(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.genes.end)
    }

    /// Whether a time step needs the whole program's result for the step before it.
    pub fn is_recurrent(&self) -> bool {
        self.steps.iter().any(|step| step.operation == Operation::ReadState)
    }

    /// Whether no time step depends on a later one, so that a sequence may run in pieces.
    pub fn is_causal(&self) -> bool {
        !self.steps.iter().any(|step| matches!(step.operation, Operation::Attention { causal: false, .. }))
    }

    /// Whether the result depends on how many steps an agent has taken, beyond whether it has taken any.
    pub fn counts_steps(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.operation, Operation::Rope { .. } | Operation::Attention { .. }))
    }

    /// Whether the result depends on an agent's position at all.
    pub fn uses_positions(&self) -> bool {
        self.steps.iter().any(|step| step.state.is_some() || matches!(step.operation, Operation::Rope { .. }))
    }
}

/// The whole values made before node `cut` that are still needed from there on.
fn crossing(graph: &Graph, output: Value, cut: usize) -> Vec<Value> {
    let mut needed = vec![false; graph.nodes.len()];
    // The first program takes the network's input even if nothing reads it.
    needed[0] = cut == 1;
    let later = graph.nodes[cut..].iter().flat_map(|node| &node.inputs);
    later.chain([&output]).for_each(|value| needed[value.node] = true);
    // A row is never empty.
    if !needed[..cut].contains(&true) {
        needed[cut - 1] = true;
    }
    (0..cut)
        .filter(|&node| needed[node])
        .map(|node| Value { node, start: 0, width: graph.nodes[node].width })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Init, InputKind};

    fn residual_tower(blocks: usize) -> (Graph, Value) {
        let (mut graph, mut x) = Graph::new(InputKind::Features(4)).unwrap();
        for block in 0..blocks {
            let weight = graph.declare(&block.to_string(), &[4, 4], DType::F32, Init::Constant(0.0)).unwrap();
            let y = graph.linear(x, weight, None).unwrap();
            let y = graph.activate(y, Activation::Tanh).unwrap();
            x = graph.add(x, y).unwrap();
        }
        (graph, x)
    }

    #[test]
    fn activations_fuse_and_buffers_are_reused() {
        let (graph, output) = residual_tower(20);
        let program = Program::compile(&graph, output, 1..graph.node_count());
        assert_eq!(program.steps.len(), 40);
        assert_eq!(program.steps[0].activation, Activation::Tanh);
        assert_eq!(program.scratch.len(), 3);
        assert_eq!(program.steps[39].output.buffer, Buffer::Output);
    }

    #[test]
    fn a_cut_inside_a_residual_carries_both_branches() {
        let (graph, output) = residual_tower(1);
        let (first, second) =
            (Program::compile(&graph, output, 1..3), Program::compile(&graph, output, 3..4));
        assert_eq!([first.input_width, first.output_width], [4, 8]);
        assert_eq!([second.input_width, second.output_width], [8, 4]);
    }
}
