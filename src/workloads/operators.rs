//! Single products and feed-forward blocks at the size of a model with a few billion parameters.
//!
//! Each is a `Computation` with random weights, so it is timed without a network or a world. Several do like work in
//! different ways, such as fused and unfused, or six rows at once and singly, to show what the difference is worth.

use ndarray::Array2;
use neurula_tensor::{GraphInternals, Operation, reference};

use super::{EIGHT_BIT_TOLERANCE, Load, Setting, TOLERANCE, Trial, random_matrix};
use crate::{
    Activation::Silu,
    Backend, DType, Noise, Result, Tensor,
    graph::{Compiled, Computation, Value},
};

pub const WIDTH: usize = 2560;
pub const INNER: usize = 10_240;

/// One line of `bench operators`.
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    pub name: &'static str,
    /// The shape of the input.
    input: [usize; 2],
    /// Unless it is the one that was asked for.
    pub dtype: Option<DType>,
    /// Whether four inputs in five are zero.
    is_sparse: bool,
    /// The calls that the rows are shared among.
    calls: usize,
    build: Build,
}

type Build = fn(&mut Computation, Value, DType) -> Result<Value>;

const fn operator(name: &'static str, input: [usize; 2], build: Build) -> Operator {
    Operator { name, input, dtype: None, is_sparse: false, calls: 1, build }
}

const Q4_0: Option<DType> = Some(DType::Q4_0);

pub const OPERATORS: [Operator; 14] = [
    operator("6x2560", [6, WIDTH], linear::<WIDTH>),
    operator("6x512", [6, WIDTH], linear::<512>),
    operator("6x10240", [6, WIDTH], linear::<INNER>),
    operator("1x10240", [1, WIDTH], linear::<INNER>),
    operator("1x262144", [1, WIDTH], linear::<262_144>),
    operator("untransposed", [6, INNER], untransposed),
    Operator { dtype: Q4_0, ..operator("q4_0-q8", [1, WIDTH], linear::<INNER>) },
    Operator { dtype: Q4_0, is_sparse: true, ..operator("q4_0-sparse", [1, INNER], untransposed) },
    Operator { dtype: Q4_0, is_sparse: true, ..operator("q4_0-f32", [1, INNER], unrounded) },
    operator("gate-up", [6, WIDTH], |graph, x, dtype| gate_up(graph, x, &matrices(dtype)?, true)),
    // Each of six calls makes two products of one row.
    Operator {
        calls: 6,
        ..operator("gate-up-singly", [6, WIDTH], |graph, x, dtype| {
            gate_up(graph, x, &matrices(dtype)?, false)
        })
    },
    operator("block-fused", [1, WIDTH], blocks::<1, true>),
    operator("block-unfused", [1, WIDTH], blocks::<1, false>),
    Operator { dtype: Some(DType::F32), ..operator("21-blocks", [1, WIDTH], blocks::<21, true>) },
];

fn linear<const OUTPUTS: usize>(graph: &mut Computation, x: Value, dtype: DType) -> Result<Value> {
    let weight = graph.tensor(&random_matrix(0, [OUTPUTS, WIDTH], dtype)?)?;
    graph.linear(x, weight, None)
}

fn untransposed(graph: &mut Computation, x: Value, dtype: DType) -> Result<Value> {
    let weight = graph.tensor(&random_matrix(0, [INNER, WIDTH], dtype)?)?;
    graph.product(x, weight, None)
}

fn unrounded(graph: &mut Computation, x: Value, dtype: DType) -> Result<Value> {
    let weight = graph.tensor(&random_matrix(0, [WIDTH, INNER], dtype)?)?;
    graph.unrounded_linear(x, weight, None)
}

fn matrices(dtype: DType) -> Result<[Tensor; 2]> {
    Ok([random_matrix(0, [INNER, WIDTH], dtype)?, random_matrix(1, [INNER, WIDTH], dtype)?])
}

fn gate_up(graph: &mut Computation, x: Value, [gate, up]: &[Tensor; 2], is_fused: bool) -> Result<Value> {
    let [gate, up] = [graph.tensor(gate)?, graph.tensor(up)?];
    if is_fused {
        return graph.gated(x, [gate, up], Silu);
    }
    let gate = graph.linear(x, gate, None)?;
    let (gate, up) = (graph.activate(gate, Silu)?, graph.linear(x, up, None)?);
    graph.multiply(gate, up)
}

/// The blocks have the same values, but the backend holds a copy for each. Several have residual connections,
/// without which the signal would fade to zero.
fn blocks<const COUNT: usize, const FUSED: bool>(
    graph: &mut Computation,
    x: Value,
    dtype: DType,
) -> Result<Value> {
    let (pair, down) = (matrices(dtype)?, random_matrix(2, [WIDTH, INNER], dtype)?);
    (0..COUNT).try_fold(x, |x, _| {
        let (hidden, down) = (gate_up(graph, x, &pair, FUSED)?, graph.tensor(&down)?);
        let y = graph.linear(hidden, down, None)?;
        if COUNT > 1 { graph.add(x, y) } else { Ok(y) }
    })
}

struct Prepared {
    graph: Computation,
    compiled: Compiled,
    /// The input and the output.
    values: [Value; 2],
    inputs: Vec<Array2<f32>>,
}

impl Operator {
    pub(super) fn prepare(self, setting: &Setting) -> Result<Box<dyn Trial>> {
        let (mut graph, dtype) = (Computation::new(), self.dtype.unwrap_or(setting.dtype));
        let shape = [self.input[0] / self.calls, self.input[1]];
        let x = graph.input(&shape)?;
        let y = (self.build)(&mut graph, x, dtype)?;
        let input = |call: usize| {
            let noise = Noise::new(2).fork(call as u64);
            Array2::from_shape_fn(shape, |(row, column)| {
                let index = (row * shape[1] + column) as u64;
                let is_zero = self.is_sparse && noise.fork(0).uniform(index) < 0.8;
                if is_zero { 0.0 } else { 2.0 * noise.uniform(index) - 1.0 }
            })
        };
        let compiled = graph.compile(&[y], &setting.hardware, setting.config)?;
        Ok(Box::new(Prepared {
            graph,
            compiled,
            values: [x, y],
            inputs: (0..self.calls).map(input).collect(),
        }))
    }
}

impl Trial for Prepared {
    fn call(&mut self) -> Result<()> {
        self.inputs.iter().try_for_each(|input| self.compiled.run(&[(self.values[0], input)]).map(drop))
    }

    fn relative_error(&mut self) -> Result<f64> {
        let ([x, y], input) = (self.values, &self.inputs[0]);
        let actual = Vec::from_iter(self.compiled.run(&[(x, input)])?.floats(y)?);
        Ok(reference::relative_l2(&self.graph.reference(y, &Vec::from_iter(input.iter().copied()))?, &actual))
    }

    fn tolerance(&self) -> f64 {
        if self.graph.rounds_activations() && self.backend() == Backend::Cpu {
            EIGHT_BIT_TOLERANCE
        } else {
            TOLERANCE
        }
    }

    fn backend(&self) -> Backend {
        self.compiled.backend()
    }

    fn load(&self) -> Load {
        let (program, input) = (self.compiled.program(), &self.inputs[0]);
        let load = Load::of(program, self.inputs.len(), self.inputs.len());
        // `x·W` need not read the rows that meet a zero.
        let skips = program.steps[0].operation == Operation::Product;
        let share = input.iter().filter(|&&x| x != 0.0 || !skips).count() as f64 / input.len() as f64;
        Load { bytes: share * load.bytes, flops: share * load.flops, ..load }
    }
}
