//! A small graph with random weights and inputs, and the backends to run it on.

use std::sync::{Arc, LazyLock};

use neurula_kernels::Cpu;
use neurula_tensor::{
    Activation, Batch, DType, Device, Graph, GraphInternals, Init, InputKind, Noise, ParameterId,
    Perturbation, PerturbationInternals, Program, Result, Scoring, Source, Stage, Tensor, Tuning, Value,
    Wiring, WiringInternals, WiringRules, reference,
};

pub const TOLERANCE: f64 = 1e-5;

pub type Backend = (String, Box<dyn Device + Send + Sync>);

pub static BACKENDS: LazyLock<Vec<Backend>> = LazyLock::new(|| {
    let cpus = Cpu::instruction_sets().into_iter();
    cpus.map(|cpu| (cpu.instruction_set().to_owned(), Box::new(cpu) as _)).chain(gpus()).collect()
});

/// A new device, whose buffers have guards. Without an adapter a test skips and says so, except in CI.
#[cfg(feature = "gpu")]
pub fn open_gpu() -> Option<neurula_shaders::Gpu> {
    let opened = neurula_shaders::Gpu::open().inspect_err(|error| {
        assert!(std::env::var_os("CI").is_none(), "CI must test the GPU: {error}");
        skip(format_args!("the GPU: {error}"));
    });
    opened.ok().map(neurula_shaders::Gpu::with_guards)
}

/// Unlike `eprintln!`, this is shown when the tests pass.
#[cfg(feature = "gpu")]
pub fn skip(what: impl std::fmt::Display) {
    use std::io::Write;
    writeln!(std::io::stderr(), "skipping {what}").ok();
}

#[cfg(feature = "gpu")]
fn gpus() -> Vec<Backend> {
    let Some(gpu) = open_gpu() else { return Vec::new() };
    vec![
        ("GPU without subgroups".into(), Box::new(gpu.clone().without_subgroups())),
        ("unfused GPU".into(), Box::new(gpu.without_fusion().with_grouped_rows())),
    ]
}

#[cfg(not(feature = "gpu"))]
fn gpus() -> Vec<Backend> {
    Vec::new()
}

pub struct Builder {
    pub graph: Graph,
    pub dtype: DType,
}

impl Builder {
    pub fn parameter(&mut self, shape: &[usize]) -> ParameterId {
        let name = self.graph.parameters().len().to_string();
        let dtype = if shape.len() == 1 && self.dtype.is_quantized() { DType::F32 } else { self.dtype };
        self.graph.declare(&name, shape, dtype, Init::Uniform(-1.0, 1.0)).unwrap()
    }
}

pub struct Case {
    pub graph: Graph,
    pub output: Value,
    pub agents: usize,
    /// The steps of each tick.
    pub ticks: Vec<usize>,
    pub spread: f32,
    pub start: u32,
    pub packed: bool,
}

impl Case {
    pub fn new(
        input: InputKind,
        dtype: DType,
        build: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Self {
        let (graph, x) = Graph::new(input).unwrap();
        let mut builder = Builder { graph, dtype };
        let output = build(&mut builder, x).unwrap();
        Self {
            graph: builder.graph,
            output,
            agents: 3,
            ticks: vec![7, 1, 2],
            spread: 1.0,
            start: 0,
            packed: false,
        }
    }

    pub fn numbers(width: usize, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        Self::new(InputKind::Features(width), DType::F32, build)
    }

    pub fn genome(&self, key: usize) -> Vec<f32> {
        self.tensors(key).iter().flat_map(Tensor::to_vec).collect()
    }

    pub fn tensors(&self, key: usize) -> Vec<Tensor> {
        let draw = |parameter: &neurula_tensor::Parameter| {
            let mut values = vec![0.0; parameter.genes.len()];
            parameter.draw(Noise::new(key as u64), &mut values);
            if let Some(rules) = parameter.wiring() {
                grow(rules, Noise::new(key as u64), &mut values);
            }
            Tensor::encoded(&parameter.shape, parameter.dtype, &values).unwrap()
        };
        self.graph.parameters().iter().map(draw).collect()
    }

    pub fn input(&self, agent: usize) -> Vec<f32> {
        let mut input = vec![0.0; self.ticks.iter().sum::<usize>() * self.graph.input().width()];
        Noise::new(99).fork(agent as u64).fill_uniform(&mut input, -self.spread, self.spread);
        if let Some(vocabulary) = self.graph.vocabulary() {
            input.iter_mut().for_each(|id| *id = (id.abs() * vocabulary as f32).floor());
        }
        // Such inputs survive rounding to 8 bits, so integer kernels must then be exact too.
        for (index, run) in
            input.chunks_mut(32).enumerate().filter(|_| self.is_quantized() && self.spread == 1.0)
        {
            if self.graph.vocabulary().is_none() {
                run.iter_mut().for_each(|x| *x = (*x * 127.0).round() / 128.0);
                run[index % run.len()] = 127.0 / 128.0;
                run.iter_mut().for_each(|x| *x *= (1 + index % 3) as f32);
            }
        }
        input
    }

    pub fn is_quantized(&self) -> bool {
        self.graph.parameters().iter().any(|parameter| parameter.dtype.is_quantized())
    }

    /// Unless they are packed, slots fall and have gaps, so that none equals its agent's place in the batch.
    pub fn slots(&self) -> Vec<u32> {
        let agents = 0..self.agents as u32;
        if self.packed { agents.collect() } else { agents.rev().map(|agent| 2 * agent + 1).collect() }
    }

    pub fn stage(&self, device: &dyn Device, source: Source) -> Box<dyn Stage> {
        let program = Program::compile(&self.graph, self.output, 1..self.graph.node_count());
        let mut stage = device.stage(Arc::new(program), source, &Default::default()).unwrap();
        stage.reserve(2 * self.agents).unwrap();
        if source == Source::Own {
            let genomes: Vec<_> = (0..self.agents).flat_map(|agent| self.genome(agent)).collect();
            let mut stored = vec![f32::NAN; genomes.len()];
            stage.write_genomes(&self.slots(), &genomes).unwrap();
            stage.read_genomes(&self.slots(), &mut stored).unwrap().wait(&mut stored).unwrap();
            assert_eq!(stored, genomes);
        } else {
            for (index, tensor) in self.tensors(0).iter().enumerate() {
                stage.set_weights(index, tensor).unwrap();
            }
        }
        if source == Source::Perturbed {
            let numbers: Vec<_> =
                (0..self.agents).flat_map(|agent| self.perturbation(agent).to_numbers()).collect();
            stage.write_genomes(&self.slots(), &numbers).unwrap();
        }
        stage
    }

    /// Each agent's outputs over all the ticks.
    pub fn run(&self, stage: &mut dyn Stage, tuning: Tuning) -> Vec<Vec<f32>> {
        let (width, inputs) = (self.graph.input().width(), (0..self.agents).map(|agent| self.input(agent)));
        let (mut outputs, mut taken) = (vec![Vec::new(); self.agents], 0);
        for &steps in &self.ticks {
            let input: Vec<_> =
                inputs.clone().flat_map(|all| all[taken * width..][..steps * width].to_vec()).collect();
            let mut output = vec![f32::NAN; self.agents * steps * self.output.width()];
            let positions = &vec![self.start + taken as u32; self.agents];
            stage
                .run(&Batch { slots: &self.slots(), positions, steps, tuning }, &input, &mut output)
                .unwrap();
            outputs
                .iter_mut()
                .zip(output.chunks(steps * self.output.width()))
                .for_each(|(all, new)| all.extend(new));
            taken += steps;
        }
        outputs
    }

    pub fn check_on(&self, backends: &[Backend]) {
        let sources = if self.graph.parameters().is_empty() || self.is_quantized() { 1 } else { 2 };
        self.check_sources(backends, &Source::ALL[..sources]);
    }

    pub fn check_sources(&self, backends: &[Backend], sources: &[Source]) {
        for &source in sources {
            let expected = |agent| {
                let mut tensors = self.tensors(if source == Source::Own { agent } else { 0 });
                for (entry, tensor) in self.graph.parameters().iter().enumerate().zip(&mut tensors) {
                    if source == Source::Perturbed {
                        let mut values = tensor.to_vec();
                        self.perturbation(agent).add_to(entry, &mut values);
                        *tensor = Tensor::new(tensor.shape(), &values).unwrap();
                    }
                }
                reference::forward(&self.graph, self.output, &tensors, &self.input(agent))
            };
            let expected: Vec<_> = (0..self.agents).flat_map(expected).collect();
            for (name, device) in backends {
                let mut stage = self.stage(&**device, source);
                let actual = self.run(&mut *stage, Tuning { multi_core: true, tile_size: 0 });
                let error = reference::relative_l2(&expected, &actual.concat());
                assert!(error <= TOLERANCE, "{name}, {source:?}: error {error:e} for {:?}", self.graph);
                // Starting again on used slots, with other tiles, must give the very same bits.
                let again = self.run(&mut *stage, Tuning { multi_core: true, tile_size: 5 });
                assert!(again == actual, "{name}, {source:?}: a second run differs for {:?}", self.graph);
                #[cfg(feature = "gpu")]
                neurula_shaders::require_guards_intact().unwrap_or_else(|error| panic!("{name}: {error}"));
            }
        }
    }

    pub fn perturbation(&self, agent: usize) -> Perturbation {
        Perturbation::new(Noise::new(agent as u64), [0.3, -0.1, 0.2][agent % 3]).rank([1, 8, 3][agent % 3])
    }

    pub fn check(&self) {
        self.check_on(&BACKENDS);
    }
}

/// Takes the founder in `table` through many mutations, and gives its nodes random aggregations and responses.
fn grow(rules: &WiringRules, noise: Noise, table: &mut [f32]) {
    let mut wiring = Wiring::from_table(table).unwrap();
    (0..60).for_each(|round| rules.rewire(&mut wiring, noise.fork(round)));
    wiring.write_table(table);
    for (node, row) in (0..).zip(table.chunks_mut(6).skip(1).take(wiring.nodes().len())) {
        row[3] = (rules.aggregations[noise.bits(node) as usize % rules.aggregations.len()] as u8).into();
        row[5] = 0.2 + 0.4 * noise.uniform(1000 + node);
    }
}

pub fn linear(inputs: usize, outputs: usize, dtype: DType, bias: bool) -> Case {
    Case::new(InputKind::Features(inputs), dtype, |b, x| {
        let (weight, bias) = (b.parameter(&[outputs, inputs]), bias.then(|| b.parameter(&[outputs])));
        b.graph.linear(x, weight, bias)
    })
}

pub fn attention(heads: usize, key_heads: usize, size: usize, causal: bool, window: Option<usize>) -> Case {
    let (queries, keys) = (heads * size, key_heads * size);
    let case = Case::numbers(queries + 2 * keys, |b, x| {
        b.graph.attention(
            [x.slice(0, queries)?, x.slice(queries, keys)?, x.slice(queries + keys, keys)?],
            Scoring::new(size).causal(causal).window(window),
        )
    });
    Case { spread: 2.0, ..case }
}

pub fn scan(channels: usize, state: usize, dtype: DType) -> Case {
    Case::new(InputKind::Features(2 * channels + 2 * state), dtype, |b, x| {
        let (a_log, d) = (b.parameter(&[channels, state]), b.parameter(&[channels]));
        let step = b.graph.activate(x.slice(channels, channels)?, Activation::Softplus)?;
        let (into, out_of) = (x.slice(2 * channels, state)?, x.slice(2 * channels + state, state)?);
        b.graph.scan([x.slice(0, channels)?, step, into, out_of], a_log, d)
    })
}

pub fn recurrence(width: usize) -> Case {
    Case::numbers(width, |b, x| {
        let weight = b.parameter(&[width, 2 * width]);
        let damping = b.graph.declare("damping", &[width], DType::F32, Init::Constant(0.5 / width as f32))?;
        b.graph.recurrence(width, |graph, previous| {
            let both = graph.concat(&[x, previous])?;
            let (mixed, damping) = (graph.linear(both, weight, None)?, graph.constant(damping)?);
            let damped = graph.multiply(mixed, damping)?;
            graph.activate(damped, Activation::Tanh)
        })
    })
}
