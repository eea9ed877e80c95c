//! From a graph's nodes to a program's steps and buffers.
//!
//! One pass over the nodes folds activations into the steps before them, and reuses each scratch buffer after its last
//! reader. If the range is only part of the graph, the values that cross each end are packed side by side as the input
//! or the output. Nothing here depends on the backend.

use std::{ops::Range, sync::Arc};

use super::{Buffer, Program, Step, View};
use crate::{
    Activation, Graph, GraphInternals, Operation, Value,
    graph::{Node, Span},
};

impl Program {
    /// Compiles the nodes in `range` of a graph that ends in `output`. The range starts at 1 or later.
    pub fn compile(graph: &Graph, output: Value, range: Range<usize>) -> Self {
        Self::of_nodes(graph, output.span(), range, |_| true)
    }

    /// Compiles those nodes of a graph without state that `output` depends on.
    pub fn compile_needed(graph: &Graph, output: Value) -> Self {
        let mut needed = vec![false; graph.nodes.len()];
        needed[output.span().node] = true;
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            node.inputs.iter().for_each(|input| needed[input.node] |= needed[index]);
        }
        Self::of_nodes(graph, output.span(), 1..graph.nodes.len(), |node| needed[node])
    }

    fn of_nodes(graph: &Graph, output: Span, range: Range<usize>, keeps: impl Fn(usize) -> bool) -> Self {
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
            parts: 1,
            layer: Arc::default(),
        };
        let kept = range.clone().zip(&graph.nodes[range.clone()]).filter(|(index, _)| keeps(*index));
        let nodes: Vec<_> = kept.chain([(range.end, &pack)]).collect();
        program.lay_out(&nodes, &mut places);
        // The last step's buffer may have been claimed for it alone, before it turned out to write the output.
        let last = Buffer::Scratch(program.scratch.len().wrapping_sub(1));
        if program.steps.iter().all(|step| step.output.buffer != last) {
            program.scratch.pop();
        }
        for step in &mut program.steps {
            step.inputs.iter_mut().chain([&mut step.output]).for_each(|view| view.width /= step.parts);
        }
        program
    }

    /// Turns nodes into steps. A node that only applies an activation or copies is folded into the step
    /// before it, and a buffer is reused once its last reader has run.
    fn lay_out(&mut self, nodes: &[(usize, &Node)], places: &mut [Option<View>]) {
        let mut readers = vec![0usize; places.len()];
        nodes.iter().flat_map(|(_, node)| &node.inputs).for_each(|input| readers[input.node] += 1);
        let mut free: Vec<usize> = Vec::new();
        // A recurrence runs one time step at a time, which leaves gaps in the input and the output.
        let has_gaps = nodes.iter().any(|(_, node)| node.operation == Some(Operation::ReadState));

        for &(index, node) in nodes {
            let operation = node.operation.clone().expect("only node 0 has no operation");
            let place = |value: &Span| {
                let whole = places[value.node].expect("a node's inputs come before it");
                View { start: whole.start + value.start, width: value.width, ..whole }
            };
            let mut inputs: Vec<View> = node.inputs.iter().map(place).collect();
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
                (Some(step), Operation::Concat)
                    if index + 1 == places.len() && (step.parts == 1 || !has_gaps) =>
                {
                    step.output.buffer = Buffer::Output;
                    continue;
                }
                _ => {}
            }

            let mut finished = Vec::new();
            for (value, view) in node.inputs.iter().zip(&mut inputs) {
                readers[value.node] -= 1;
                finished.extend((readers[value.node] == 0).then_some(view.buffer));
                if node.parts > 1 && (view.width < view.stride || (has_gaps && view.buffer == Buffer::Input))
                {
                    let copy = View::whole(Buffer::Scratch(self.claim(&mut free, view.width)), view.width);
                    self.steps.push(Step::new(Operation::Concat, vec![*view], copy, &node.layer));
                    finished.push(copy.buffer);
                    *view = copy;
                }
            }
            let buffer = if index + 1 == places.len() {
                Buffer::Output
            } else {
                Buffer::Scratch(self.claim(&mut free, node.width))
            };
            let output = View::whole(buffer, node.width);
            places[index] = Some(output);
            for buffer in finished {
                if let Buffer::Scratch(scratch) = buffer {
                    free.push(scratch);
                }
            }
            let (parameters, state, parts) = (node.parameters.clone(), node.state, node.parts);
            self.steps.push(Step {
                parameters,
                state,
                parts,
                ..Step::new(operation, inputs, output, &node.layer)
            });
        }
    }

    /// The lowest free buffer of this width, so that repeated blocks get the same layout and with it the
    /// same shaders.
    pub fn claim(&mut self, free: &mut Vec<usize>, width: usize) -> usize {
        let reused = free.iter().copied().filter(|&index| self.scratch[index] == width).min();
        free.retain(|&index| Some(index) != reused);
        reused.unwrap_or_else(|| {
            self.scratch.push(width);
            self.scratch.len() - 1
        })
    }
}

/// The whole values made before node `cut` that are still needed from there on.
fn crossing(graph: &Graph, output: Span, cut: usize) -> Vec<Span> {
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
        .map(|node| Span { node, start: 0, width: graph.nodes[node].width })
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
