//! A graph that runs by itself, from arrays to arrays.
//!
//! It has the operations that layers lower to, and runs on the same backends, but needs no network or world. Compiling
//! puts its tensors on the backend once, and each run takes arrays of the declared shapes. It has no time steps, so
//! operations that keep state are refused.

use std::ops::{Deref, DerefMut, Range};

use ndarray::{ArrayBase, ArrayD, Data, Dimension};
use neurula_tensor::{GraphInternals, INTEGERS, Program, ensure, reference};

use super::{Graph, Init, ParameterId, Value, runner::Runner};
use crate::{Backend, Error, ExecConfig, Hardware, Result, Tensor};

/// A [`Graph`] with inputs and tensors of its own, outside any network. It dereferences to the graph. Nothing
/// runs until it is compiled, and then only what the outputs need.
///
/// ```
/// use neurula::{graph::Computation, ndarray::array, prelude::*};
///
/// let mut graph = Computation::new();
/// let (table, ids) = (graph.input(&[3, 2])?, graph.integer_input(&[2])?);
/// let rows = graph.select(ids, table)?;
/// let gram = graph.matmul(rows, rows.permute(&[1, 0])?)?;
///
/// let mut compiled = graph.compile(&[gram], &Hardware::default(), ExecConfig::default())?;
/// let numbers = array![[1.0f32, 2.0], [3.0, 4.0], [5.0, 6.0]];
/// let results = compiled.run(&[(table, &numbers), (ids, &array![2, 0])])?;
/// assert_eq!(results.floats(gram)?, array![[61.0, 17.0], [17.0, 5.0]].into_dyn());
/// # Ok::<(), neurula::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Computation {
    graph: Graph,
    tensors: Vec<Tensor>,
    inputs: Vec<Value>,
}

/// The bytes that a [`Computation`] needs on its backend, before any padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The tensors that the outputs depend on, each in its dtype.
    pub weights: usize,
    /// The inputs.
    pub inputs: usize,
    /// The values in between, whose buffers are reused.
    pub intermediates: usize,
    /// The outputs.
    pub outputs: usize,
}

impl Footprint {
    /// All four together.
    pub fn total(&self) -> usize {
        self.weights + self.inputs + self.intermediates + self.outputs
    }
}

impl Default for Computation {
    fn default() -> Self {
        Self { graph: Graph::without_input(), tensors: Vec::new(), inputs: Vec::new() }
    }
}

impl Computation {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Floats of this shape, which each run is given.
    pub fn input(&mut self, shape: &[usize]) -> Result<Value> {
        self.graph.extend_input(shape, false).inspect(|&value| self.inputs.push(value))
    }

    /// Integers of this shape, likewise.
    pub fn integer_input(&mut self, shape: &[usize]) -> Result<Value> {
        self.graph.extend_input(shape, true).inspect(|&value| self.inputs.push(value))
    }

    /// A tensor that stays on the backend from run to run, in its own dtype. [`Graph::constant`] makes it a value.
    pub fn tensor(&mut self, tensor: &Tensor) -> Result<ParameterId> {
        let name = format!("tensor {}", self.tensors.len());
        let id = self.graph.declare(&name, tensor.shape(), tensor.dtype(), Init::Constant(0.0))?;
        self.tensors.push(tensor.clone());
        Ok(id)
    }

    /// The memory that computing `outputs` needs. This allocates none of it.
    pub fn footprint(&self, outputs: &[Value]) -> Result<Footprint> {
        let (graph, output) = self.joined(outputs)?;
        let program = Program::compile_needed(&graph, output);
        let gated =
            program.steps.iter().filter(|step| matches!(step.operation, neurula_tensor::Operation::Gated(_)));
        let spare = gated.map(|step| step.output.stride).max().unwrap_or(0);
        Ok(Footprint {
            weights: program.weight_bytes(),
            inputs: 4 * self.inputs.iter().map(|input| input.width()).sum::<usize>(),
            intermediates: 4 * (program.scratch.iter().sum::<usize>() + spare),
            outputs: 4 * program.output_width,
        })
    }

    /// Prepares to compute `outputs` where `config` says, and puts the tensors there.
    pub fn compile(&self, outputs: &[Value], hardware: &Hardware, config: ExecConfig) -> Result<Compiled> {
        // The ids of experts come back too, so that a run can check them.
        let expert_bounds = self.graph.computed_bounds().iter().filter(|_| !outputs.is_empty()).copied();
        let outputs =
            Vec::from_iter(outputs.iter().copied().chain(expert_bounds.clone().map(|(ids, _)| ids)));
        Ok(Compiled {
            runner: self.runner(&outputs, hardware, config)?,
            inputs: self.inputs.clone(),
            outputs,
            expert_bounds: expert_bounds.collect(),
            bounds: self.graph.bounds().to_vec(),
        })
    }

    pub(super) fn runner(
        &self,
        outputs: &[Value],
        hardware: &Hardware,
        config: ExecConfig,
    ) -> Result<Runner> {
        let (graph, output) = self.joined(outputs)?;
        Runner::new(Program::compile_needed(&graph, output), &self.tensors, hardware, config)
    }

    /// One output for inputs that lie end to end, by plain `f64` loops.
    pub(crate) fn reference(&self, output: Value, inputs: &[f32]) -> Result<Vec<f64>> {
        let (graph, output) = self.joined(&[output])?;
        Ok(reference::forward(&graph, output, &self.tensors, inputs))
    }

    /// The graph with one more value, in which the outputs lie end to end.
    fn joined(&self, outputs: &[Value]) -> Result<(Graph, Value)> {
        ensure!(!outputs.is_empty(), Invalid, "a computation needs an output");
        ensure!(
            !self.graph.has_time(),
            Unsupported,
            "a computation has no time steps; operations that keep state or count steps belong in a `Layer`"
        );
        ensure!(
            self.graph.parameters().len() == self.tensors.len(),
            Invalid,
            "a parameter has no values; add tensors with `Computation::tensor`"
        );
        let mut graph = self.graph.clone();
        if self.inputs.is_empty() {
            graph.extend_input(&[1], false)?;
        }
        let flat = outputs.iter().map(|output| graph.reshape(output.to_floats(), &[output.width()]));
        let flat = flat.collect::<Result<Vec<_>>>()?;
        let output = if let [only] = flat[..] { only } else { graph.concat(&flat)? };
        Ok((graph, output))
    }
}

impl Deref for Computation {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl DerefMut for Computation {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }
}

/// A [`Computation`] on a backend, ready to run any number of times.
pub struct Compiled {
    runner: Runner,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    bounds: Vec<(Range<usize>, usize)>,
    expert_bounds: Vec<(Value, usize)>,
}

neurula_tensor::debug_fields!(Compiled);

impl Compiled {
    /// Where it runs.
    pub fn backend(&self) -> Backend {
        self.runner.backend()
    }

    pub(crate) fn program(&self) -> &neurula_tensor::Program {
        self.runner.program()
    }

    /// Computes the outputs from an array for each input.
    pub fn run(&mut self, arrays: &[(Value, &dyn Elements)]) -> Result<Results> {
        let (wanted, given) = (self.inputs.len(), arrays.len());
        ensure!(
            wanted == given,
            Invalid,
            "the computation has {wanted} inputs, but {given} arrays were given"
        );
        let mut row = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            let missing = || Error::Missing(format!("input {index}, {input:?}, has no array"));
            let (_, array) = arrays.iter().find(|(value, _)| value == input).ok_or_else(missing)?;
            if array.dimensions() != input.shape() {
                return Err(Error::shape(
                    format!("the array for input {index}"),
                    input.shape(),
                    array.dimensions(),
                ));
            }
            array
                .append(input.is_integer(), &mut row)
                .map_err(|cause| Error::Invalid(format!("input {index} {cause}")))?;
        }
        for (ids, rows) in &self.bounds {
            if let Some(id) = row[ids.clone()].iter().find(|&&id| id < 0.0 || id >= *rows as f32) {
                return Err(Error::Invalid(format!("id {id} is out of range for {rows} rows")));
            }
        }
        row.resize(row.len().max(1), 0.0);
        let results = Results { values: self.runner.run(&row)?, outputs: self.outputs.clone() };
        for &(ids, experts) in &self.expert_bounds {
            if let Some(id) = results.floats(ids)?.into_iter().find(|id| !(0.0..experts as f32).contains(id))
            {
                return Err(Error::Invalid(format!(
                    "the computed id {id} is out of range for {experts} experts"
                )));
            }
        }
        Ok(results)
    }
}

/// The outputs of one run.
#[derive(Clone, Debug)]
pub struct Results {
    values: Vec<f32>,
    outputs: Vec<Value>,
}

impl Results {
    /// One of the outputs that were compiled.
    pub fn floats(&self, output: Value) -> Result<ArrayD<f32>> {
        let index = self.outputs.iter().position(|other| *other == output);
        let index =
            index.ok_or_else(|| Error::Missing(format!("{output:?} is not among the compiled outputs")))?;
        let start: usize = self.outputs[..index].iter().map(|earlier| earlier.width()).sum();
        let values = self.values[start..][..output.width()].to_vec();
        Ok(ArrayD::from_shape_vec(output.shape(), values).expect("the values fill the shape"))
    }

    /// The same for an output of integers. It is an error if one overflowed.
    pub fn integers(&self, output: Value) -> Result<ArrayD<i32>> {
        ensure!(output.is_integer(), Invalid, "{output:?} holds floats; see `Graph::to_integers`");
        let values = self.floats(output)?;
        ensure!(
            !values.iter().any(|value| value.is_nan()),
            Invalid,
            "an integer reached a magnitude of {INTEGERS}, or came from NaN or from an id out of range"
        );
        Ok(values.mapv(|value| value as i32))
    }
}

/// What an input can be given: an array or a view of `f32`, `i32`, `i64` or `u32`.
pub trait Elements: sealed::Elements {}

impl<T: sealed::Elements> Elements for T {}

mod sealed {
    use super::*;

    pub trait Elements {
        fn dimensions(&self) -> &[usize];
        /// The error continues a sentence about the input.
        fn append(&self, is_integer: bool, row: &mut Vec<f32>) -> Result<(), String>;
    }

    pub trait Element: Copy + std::fmt::Display {
        const IS_INTEGER: bool;
        fn to_f32(self) -> f32;
    }

    macro_rules! element {
        ($($type:ty: $is_integer:literal),*) => {$(
            impl Element for $type {
                const IS_INTEGER: bool = $is_integer;

                fn to_f32(self) -> f32 {
                    self as f32
                }
            }
        )*};
    }
    element!(f32: false, i32: true, i64: true, u32: true);

    impl<T: Element, S: Data<Elem = T>, D: Dimension> Elements for ArrayBase<S, D> {
        fn dimensions(&self) -> &[usize] {
            self.shape()
        }

        fn append(&self, is_integer: bool, row: &mut Vec<f32>) -> Result<(), String> {
            if is_integer != T::IS_INTEGER {
                return Err(format!(
                    "takes {}",
                    if is_integer { "integers, not floats" } else { "floats, not integers" }
                ));
            }
            if is_integer
                && let Some(large) = self.iter().find(|value| value.to_f32().abs() >= INTEGERS as f32)
            {
                return Err(format!("holds {large}, but integers must have magnitudes below {INTEGERS}"));
            }
            match self.as_slice() {
                Some(values) => row.extend(values.iter().map(|value| value.to_f32())),
                None => row.extend(self.iter().map(|value| value.to_f32())),
            }
            Ok(())
        }
    }
}
