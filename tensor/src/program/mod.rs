//! A range of a graph, fused and with its buffers laid out.
//!
//! A `Program` is what a backend is given: a list of steps that read and write columns of flat buffers, with a row for
//! each agent and time step. It holds no weights and no batch size. Its methods tell a backend what it may do, such as
//! whether a sequence can run in pieces.

mod compile;
pub mod states;

use std::sync::Arc;

use crate::{
    Activation, MAX_RANK, Meeting, Operation, PERTURBATION_LENGTH, Parameter, ParameterId,
    ParameterIdInternals, Result, Source, State, WiringRules, ensure,
};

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
    /// The number of columns, in one [part](Step::parts).
    pub width: usize,
}

impl View {
    fn whole(buffer: Buffer, width: usize) -> Self {
        Self { buffer, stride: width, start: 0, width }
    }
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
    /// The parts of a row, on each of which the operation runs by itself. If there are several, every operand
    /// is a whole buffer with no gaps between its rows, so the parts can be taken for more rows.
    pub parts: usize,
    /// For perturbed agents, what [`Operation::Project`] made for this step's matrices.
    pub projection: Option<View>,
    /// The name of its layer, if it has one.
    pub layer: Arc<str>,
}

impl Step {
    fn new(operation: Operation, inputs: Vec<View>, output: View, layer: &Arc<str>) -> Self {
        let (activation, parameters, state) = Default::default();
        Self {
            operation,
            activation,
            inputs,
            output,
            parameters,
            state,
            parts: 1,
            projection: None,
            layer: layer.clone(),
        }
    }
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

    /// The parameters that the steps read, each once, with their indices.
    pub fn used_parameters(&self) -> impl Iterator<Item = (usize, &Parameter)> {
        let mut used = vec![false; self.parameters.len()];
        self.steps.iter().flat_map(|step| &step.parameters).for_each(|id| used[id.index()] = true);
        self.parameters.iter().enumerate().filter(move |(index, _)| used[*index])
    }

    /// Those of them that are wirings, each with its rules.
    pub fn wirings(&self) -> impl Iterator<Item = (usize, &WiringRules)> {
        self.used_parameters().filter_map(|(index, parameter)| Some((index, &**parameter.wiring()?)))
    }

    /// The states that the steps keep, each once, with their indices.
    pub fn used_states(&self) -> impl Iterator<Item = (usize, State)> {
        let mut used = vec![false; self.states.len()];
        self.steps.iter().filter_map(|step| step.state).for_each(|index| used[index] = true);
        self.states.iter().copied().enumerate().filter(move |(index, _)| used[*index])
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

    /// The same program for perturbed agents, with a step before each product that projects its input.
    pub fn perturbed(&self) -> Result<Self> {
        let mut program = Self { steps: Vec::new(), ..self.clone() };
        for step in &self.steps {
            let is_matrix = |id: &&ParameterId| self.parameters[id.index()].is_matrix;
            let parameters: Vec<_> = step.parameters.iter().filter(is_matrix).copied().collect();
            let Some(meeting) = step.operation.meeting() else {
                if let Some(id) = parameters.first() {
                    let name = &self.parameters[id.index()].name;
                    let cause =
                        format!("`{name}` is both a matrix and a plain tensor, so it cannot be perturbed");
                    return Err(crate::Error::Unsupported(cause));
                }
                program.steps.push(step.clone());
                continue;
            };
            let width = MAX_RANK * if meeting == Meeting::Expert { 1 } else { parameters.len() };
            let buffer =
                program.claim(&mut (self.scratch.len()..program.scratch.len()).collect(), step.parts * width);
            let output =
                View { buffer: Buffer::Scratch(buffer), stride: step.parts * width, start: 0, width };
            let project = Step::new(Operation::Project(meeting), step.inputs.clone(), output, &step.layer);
            program.steps.push(Step { parameters, parts: step.parts, ..project });
            program.steps.push(Step { projection: Some(output), ..step.clone() });
        }
        Ok(program)
    }

    /// The numbers that stand for one agent's weights.
    pub fn stored_length(&self, source: Source) -> usize {
        match source {
            Source::Shared => 0,
            Source::Own => self.genome_length(),
            Source::Perturbed => PERTURBATION_LENGTH,
        }
    }

    /// Fails unless agents can take their weights from `source`.
    pub fn require_source(&self, source: Source) -> Result<()> {
        for (_, Parameter { name, dtype, .. }) in self.used_parameters().filter(|_| source == Source::Own) {
            ensure!(
                !dtype.is_quantized(),
                Unsupported,
                "`{name}` is {dtype}, and quantised weights can only be shared or perturbed; use `Brain::shared`, or convert the \
                 network to f32, f16 or bf16"
            );
        }
        for (_, parameter) in self.used_parameters().filter(|_| source == Source::Perturbed) {
            ensure!(
                parameter.wiring().is_none() || !parameter.evolves(),
                Unsupported,
                "`{}` is a graph, which no perturbation can change; freeze its layer, or give agents genomes of their own",
                parameter.name
            );
        }
        Ok(())
    }

    /// Fails unless each wiring in these whole `genomes`, which lie end to end, is one that its layer can run.
    pub fn require_wirings(&self, genomes: &[f32]) -> Result<()> {
        for parameter in &self.parameters {
            let Some(rules) = parameter.wiring() else { continue };
            let mut tables =
                genomes.chunks(self.genome_length()).map(|genome| &genome[parameter.genes.clone()]);
            tables.try_for_each(|table| rules.read(&parameter.name, table).map(drop))?;
        }
        Ok(())
    }

    /// The bytes of one set of the parameters that the steps read.
    pub fn weight_bytes(&self) -> usize {
        self.used_parameters().map(|(_, parameter)| parameter.bytes()).sum()
    }

    /// For one row, the bytes of weights that the first `steps` read, and the multiplications in their products.
    pub fn work(&self, steps: usize) -> [f64; 2] {
        let mut sums = [0.0; 2];
        for step in &self.steps[..steps] {
            let read = step.parameters.iter().map(|id| &self.parameters[id.index()]);
            let [bytes, terms] = read.fold([0; 2], |[bytes, terms], parameter| {
                [
                    bytes + parameter.bytes(),
                    terms + if parameter.is_matrix { parameter.genes.len() } else { 0 },
                ]
            });
            let (parts, count) = (step.parts, step.parameters.len());
            let work = match step.operation {
                Operation::Gather => [0, 0],
                Operation::Experts => [bytes / count * parts, terms / count * parts],
                Operation::Matmul { depth } => [0, step.output.stride * depth],
                Operation::ConvolveImage(image) => {
                    [bytes, step.output.stride * image.shape[0] * image.kernel[0] * image.kernel[1]]
                }
                // A link costs about as much as sixteen terms of a product, which are one vector.
                Operation::Topology(ref rules) => [bytes, 16 * rules.usual_links()],
                // It reads its rule and its state, and writes that again.
                Operation::Plastic(_) => [bytes, 6 * step.output.width * step.inputs[0].width],
                _ => [bytes, terms * parts],
            };
            sums = [0, 1].map(|kind| sums[kind] + work[kind] as f64);
        }
        sums
    }

    /// The length of the whole network's genome.
    pub fn genome_length(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.genes.end)
    }

    /// Whether a time step needs the whole program's result for the step before it.
    #[inline]
    pub fn is_recurrent(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.operation, Operation::ReadState))
    }

    /// Whether no time step depends on a later one, so that a sequence may run in pieces.
    pub fn is_causal(&self) -> bool {
        !self.steps.iter().any(|step| matches!(step.operation, Operation::Attention { causal: false, .. }))
    }

    /// Whether the result depends on how many steps an agent has taken, beyond whether it has taken any.
    pub fn counts_steps(&self) -> bool {
        self.steps.iter().any(|step| step.operation.counts_steps(step.inputs.len()))
    }

    /// Whether the result depends on an agent's position at all.
    pub fn uses_positions(&self) -> bool {
        self.counts_steps() || self.lasting_steps() > 0
    }

    /// How many steps there are up to the last one that keeps a state. Those after it affect only the output.
    pub fn lasting_steps(&self) -> usize {
        self.steps.iter().rposition(|step| step.state.is_some()).map_or(0, |last| last + 1)
    }
}
