//! Every operation on every backend, against the plain `f64` loops of `neurula_tensor::reference`.
//!
//! Sizes are 1, primes, and one past a vector, a panel, a workgroup or a tile.

use std::sync::{Arc, LazyLock};

use neurula_kernels::Cpu;
use neurula_tensor::{
    Activation, Batch, Birth, DType, Device, Graph, Image, Inheritance, Init, InputKind, Mix, Noise,
    ParameterId, Program, Result, Source, Stage, Tensor, Tuning, Value, reference,
};

const TOLERANCE: f64 = 1e-5;
const WIDTHS: [usize; 5] = [1, 7, 17, 65, 257];

type Backend = (String, Box<dyn Device + Send + Sync>);

static BACKENDS: LazyLock<Vec<Backend>> = LazyLock::new(|| {
    let cpus = Cpu::instruction_sets().into_iter();
    cpus.map(|cpu| (cpu.instruction_set().to_owned(), Box::new(cpu) as _)).chain(gpus()).collect()
});

#[cfg(feature = "gpu")]
fn gpus() -> Vec<Backend> {
    use std::io::Write;
    match neurula_shaders::Gpu::open() {
        Ok(gpu) => vec![
            ("GPU".into(), Box::new(gpu.clone())),
            ("unfused GPU".into(), Box::new(gpu.without_fusion())),
        ],
        Err(error) => {
            assert!(std::env::var_os("CI").is_none(), "CI must test the GPU: {error}");
            // Unlike `eprintln!`, this is shown when the tests pass.
            writeln!(std::io::stderr(), "skipping the GPU: {error}").ok();
            Vec::new()
        }
    }
}

#[cfg(not(feature = "gpu"))]
fn gpus() -> Vec<Backend> {
    Vec::new()
}

struct Builder {
    graph: Graph,
    dtype: DType,
}

impl Builder {
    fn parameter(&mut self, shape: &[usize]) -> ParameterId {
        let name = self.graph.parameters().len().to_string();
        self.graph.declare(&name, shape, self.dtype, Init::Uniform(-1.0, 1.0)).unwrap()
    }
}

struct Case {
    graph: Graph,
    output: Value,
    agents: usize,
    /// The steps of each tick.
    ticks: Vec<usize>,
    spread: f32,
    start: u32,
    packed: bool,
}

impl Case {
    fn new(input: InputKind, dtype: DType, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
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

    fn numbers(width: usize, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        Self::new(InputKind::Features(width), DType::F32, build)
    }

    fn genome(&self, key: usize) -> Vec<f32> {
        let draw = |parameter: &neurula_tensor::Parameter| {
            let mut values = vec![0.0; parameter.genes.len()];
            parameter.draw(Noise::new(key as u64), &mut values);
            Tensor::encoded(&parameter.shape, parameter.dtype, &values).unwrap().to_vec()
        };
        self.graph.parameters().iter().flat_map(draw).collect()
    }

    fn input(&self, agent: usize) -> Vec<f32> {
        let mut input = vec![0.0; self.ticks.iter().sum::<usize>() * self.graph.input().width()];
        Noise::new(99).fork(agent as u64).fill_uniform(&mut input, -self.spread, self.spread);
        if let Some(vocabulary) = self.graph.vocabulary() {
            input.iter_mut().for_each(|id| *id = (id.abs() * vocabulary as f32).floor());
        }
        input
    }

    /// Unless they are packed, slots fall and have gaps, so that none equals its agent's place in the batch.
    fn slots(&self) -> Vec<u32> {
        let agents = 0..self.agents as u32;
        if self.packed { agents.collect() } else { agents.rev().map(|agent| 2 * agent + 1).collect() }
    }

    fn stage(&self, device: &dyn Device, source: Source) -> Box<dyn Stage> {
        let program = Program::compile(&self.graph, self.output, 1..self.graph.node_count());
        let mut stage = device.stage(Arc::new(program), source).unwrap();
        stage.reserve(2 * self.agents).unwrap();
        if source == Source::Own {
            let genomes: Vec<_> = (0..self.agents).flat_map(|agent| self.genome(agent)).collect();
            let mut stored = vec![f32::NAN; genomes.len()];
            stage.write_genomes(&self.slots(), &genomes).unwrap();
            stage.read_genomes(&self.slots(), &mut stored).unwrap();
            assert_eq!(stored, genomes);
        } else {
            let genome = self.genome(0);
            for (index, parameter) in self.graph.parameters().iter().enumerate() {
                let tensor =
                    Tensor::encoded(&parameter.shape, parameter.dtype, &genome[parameter.genes.clone()]);
                stage.set_weights(index, &tensor.unwrap()).unwrap();
            }
        }
        stage
    }

    /// Each agent's outputs over all the ticks.
    fn run(&self, stage: &mut dyn Stage, tuning: Tuning) -> Vec<Vec<f32>> {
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

    fn check_on(&self, backends: &[Backend]) {
        let sources = if self.graph.parameters().is_empty() { 1 } else { 2 };
        for source in [Source::Shared, Source::Own].into_iter().take(sources) {
            let expected = |agent| {
                let genome = self.genome(if source == Source::Own { agent } else { 0 });
                reference::forward(&self.graph, self.output, &genome, &self.input(agent))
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
            }
        }
    }

    fn check(&self) {
        self.check_on(&BACKENDS);
    }
}

fn linear(inputs: usize, outputs: usize, dtype: DType, bias: bool) -> Case {
    Case::new(InputKind::Features(inputs), dtype, |b, x| {
        let (weight, bias) = (b.parameter(&[outputs, inputs]), bias.then(|| b.parameter(&[outputs])));
        b.graph.linear(x, weight, bias)
    })
}

fn attention(heads: usize, key_heads: usize, size: usize, causal: bool, window: Option<usize>) -> Case {
    let (queries, keys) = (heads * size, key_heads * size);
    let case = Case::numbers(queries + 2 * keys, |b, x| {
        b.graph.attention(
            [x.slice(0, queries)?, x.slice(queries, keys)?, x.slice(queries + keys, keys)?],
            size,
            causal,
            window,
        )
    });
    Case { spread: 2.0, ..case }
}

fn scan(channels: usize, state: usize, dtype: DType) -> Case {
    Case::new(InputKind::Features(2 * channels + 2 * state), dtype, |b, x| {
        let (a_log, d) = (b.parameter(&[channels, state]), b.parameter(&[channels]));
        let step = b.graph.activate(x.slice(channels, channels)?, Activation::Softplus)?;
        let (into, out_of) = (x.slice(2 * channels, state)?, x.slice(2 * channels + state, state)?);
        b.graph.scan([x.slice(0, channels)?, step, into, out_of], a_log, d)
    })
}

fn recurrence(width: usize) -> Case {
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

#[test]
fn linear_matches_at_awkward_sizes() {
    for (inputs, outputs) in [(1, 1), (3, 7), (17, 16), (16, 33), (37, 50), (65, 65), (7, 129), (257, 131)] {
        linear(inputs, outputs, DType::F32, outputs % 2 == 1).check();
    }
}

#[test]
fn linear_matches_for_every_height_of_block_and_past_a_tile() {
    Case { agents: 1, ticks: vec![1, 2, 3, 4, 5, 6, 7, 65, 73], ..linear(67, 113, DType::F32, true) }.check();
    Case { agents: 257, ticks: vec![1], ..linear(19, 67, DType::F32, true) }.check();
}

#[test]
fn linear_matches_when_its_steps_fork() {
    Case { agents: 1, ticks: vec![1, 79], ..linear(521, 263, DType::F32, true) }.check();
}

#[test]
fn half_precision_weights_match() {
    for dtype in [DType::F16, DType::BF16] {
        linear(3, 7, dtype, true).check();
        linear(67, 65, dtype, true).check();
        scan(17, 3, dtype).check();
    }
}

#[test]
fn activations_match_alone_and_fused_into_a_step() {
    for &activation in Activation::ALL {
        for spread in [0.01, 5.0, 1e4] {
            Case { spread, ..Case::numbers(67, |b, x| b.graph.activate(x, activation)) }.check();
        }
        Case::numbers(17, |b, x| b.graph.add(x, x).and_then(|sum| b.graph.activate(sum, activation))).check();
    }
}

#[test]
fn arithmetic_slices_constants_and_concatenation_match() {
    for width in WIDTHS {
        let case = Case::numbers(2 * width + 1, |b, x| {
            let (left, right, offset) =
                (x.slice(0, width)?, x.slice(width + 1, width)?, b.parameter(&[width]));
            let offset = b.graph.constant(offset)?;
            let parts =
                [b.graph.add(left, offset)?, b.graph.subtract(left, right)?, b.graph.multiply(left, right)?];
            b.graph.concat(&parts)
        });
        case.check();
    }
}

#[test]
fn gather_matches() {
    for (vocabulary, width, dtype) in
        [(1, 1, DType::F32), (17, 7, DType::F16), (131, 65, DType::BF16), (65, 3, DType::F32)]
    {
        let case = Case::new(InputKind::Tokens, dtype, |b, ids| {
            let table = b.parameter(&[vocabulary, width]);
            b.graph.gather(ids, table)
        });
        case.check();
    }
}

#[test]
fn norms_match() {
    for width in WIDTHS.into_iter().chain([2053]) {
        let case = Case::numbers(width, |b, x| {
            let (weight, bias) = (b.parameter(&[width]), b.parameter(&[width]));
            let norms =
                [b.graph.rms_norm(x, weight, 0.01)?, b.graph.layer_norm(x, weight, Some(bias), 0.01)?];
            b.graph.concat(&norms)
        });
        case.check();
    }
}

#[test]
fn softmax_matches_even_for_huge_scores() {
    for width in WIDTHS.into_iter().chain([2053]) {
        for spread in [3.0, 1e4] {
            Case { spread, ..Case::numbers(width, |b, x| b.graph.softmax(x)) }.check();
        }
    }
}

#[test]
fn rope_matches() {
    for (heads, half) in [(1, 1), (3, 7), (2, 17), (1, 65)] {
        let frequencies: Vec<_> = (0..half).map(|i| 100f64.powf(-(i as f64) / half as f64)).collect();
        Case::numbers(heads * 2 * half, |b, x| b.graph.rope(x, &frequencies)).check();
    }
}

#[test]
fn rope_stays_exact_after_a_million_steps() {
    let case = Case {
        agents: 1,
        ticks: vec![1],
        start: 1_000_003,
        ..Case::numbers(2, |b, x| b.graph.rope(x, &[0.7]))
    };
    let ([x, y], (sin, cos)) =
        ([0, 1].map(|i| f64::from(case.input(0)[i])), (1_000_003.0f64 * 0.7).sin_cos());
    for (name, device) in &*BACKENDS {
        let actual =
            case.run(&mut *case.stage(&**device, Source::Shared), Tuning { multi_core: false, tile_size: 0 });
        assert!(
            reference::relative_l2(&[x * cos - y * sin, y * cos + x * sin], &actual[0]) <= TOLERANCE,
            "{name}"
        );
    }
}

#[test]
fn causal_attention_matches_as_its_cache_grows() {
    for (heads, key_heads, size) in [(1, 1, 1), (3, 1, 7), (4, 2, 17), (2, 2, 65)] {
        Case { ticks: vec![1, 16, 1, 47, 2], ..attention(heads, key_heads, size, true, None) }.check();
    }
}

#[test]
fn windowed_attention_matches_across_ticks_longer_and_shorter_than_the_window() {
    for (size, window) in [(3, 1), (7, 5), (4, 17), (33, 67)] {
        Case { ticks: vec![3, 1, 70, 1, 1, 6], ..attention(4, 2, size, true, Some(window)) }.check();
    }
}

#[test]
fn image_convolution_matches() {
    for (shape, outputs, kernel, stride, padding) in [
        ([1, 1, 1], 1, 1, 1, 0),
        ([2, 5, 7], 3, 3, 1, 1),
        ([3, 7, 11], 17, 2, 2, 0),
        ([5, 3, 2], 67, 5, 3, 2),
    ] {
        let case = Case::numbers(shape.iter().product(), |b, x| {
            let (weight, bias) = (b.parameter(&[outputs, shape[0], kernel, kernel]), b.parameter(&[outputs]));
            b.graph.convolve_image(
                x,
                Image::new(shape, kernel).stride(stride).padding(padding),
                weight,
                Some(bias),
            )
        });
        case.check();
    }
}

/// Breeds slot 0 from the first and the last agent, and checks each gene against scalar arithmetic.
fn check_breeding(backends: &[Backend], dtype: DType, mix: Mix, rate: f32, scale: f32) {
    let (case, noise) = (Case { agents: 9, ..linear(19, 7, dtype, true) }, Noise::new(5));
    let (mother, father, tensors) = (case.genome(0), case.genome(8), [Inheritance { mix, scale }; 2]);
    let mut expected = Vec::new();
    for (index, parameter) in (0u64..).zip(case.graph.parameters()) {
        let [rows, columns] = parameter.matrix();
        for (at, genome_index) in parameter.genes.clone().enumerate() {
            let counter = ((2 * index) << 32) + (at % columns * rows + at / columns) as u64;
            let (bits, m, f) = (noise.bits(counter + (1 << 32)), mother[genome_index], father[genome_index]);
            let inherited = match mix {
                Mix::Cut(cut) => [m, f][usize::from(at >= cut)],
                Mix::Uniform => [m, f][(bits >> 32) as usize & 1],
                Mix::Blend(share) => m + share * (f - m),
            };
            let mutates = f64::from(bits as u32 >> 8) / 2f64.powi(24) < f64::from(rate);
            expected.push(inherited + if mutates { scale * noise.normal(counter) } else { 0.0 });
        }
    }
    let is_copy = scale == 0.0 && !matches!(mix, Mix::Blend(_));
    for (name, device) in backends {
        let (mut stage, mut child) = (case.stage(&**device, Source::Own), vec![f32::NAN; expected.len()]);
        stage.breed(&[Birth { child: 0, parents: [17, 1], noise, rate, tensors: &tensors }], false).unwrap();
        stage.read_genomes(&[0], &mut child).unwrap();
        for (actual, expected) in child.iter().zip(&expected) {
            let allowed = if is_copy { 0.0 } else { 1e-5 + dtype.steps()[0] * expected.abs() };
            assert!((actual - expected).abs() <= allowed, "{name} {dtype} {mix:?}: {actual} for {expected}");
        }
    }
}

#[test]
fn breeding_matches_gene_for_gene() {
    for &dtype in DType::WEIGHTS {
        for mix in [Mix::Cut(0), Mix::Cut(5), Mix::Cut(100), Mix::Cut(133), Mix::Uniform, Mix::Blend(0.3)] {
            for (rate, scale) in [(1.0, 0.0), (1.0, 0.5), (0.3, 0.5)] {
                check_breeding(&BACKENDS, dtype, mix, rate, scale);
            }
        }
    }
}

/// At 1.5 each mutation is about a hundredth of a step. Rounding to the nearest would lose them all.
#[test]
fn a_mutation_smaller_than_the_storages_step_keeps_its_expectation() {
    for (name, device, dtype) in BACKENDS.iter().flat_map(|(n, d)| [(n, d, DType::F16), (n, d, DType::BF16)])
    {
        let (case, noise, genes) =
            (Case { agents: 1, ..linear(200_000, 1, dtype, false) }, Noise::new(6), 200_000);
        let (mut stage, mut child, scale) =
            (case.stage(&**device, Source::Own), vec![1.5; genes], 0.01 * dtype.steps()[0]);
        stage.write_genomes(&[1], &child).unwrap();
        let tensors = &[Inheritance { mix: Mix::Cut(genes), scale }];
        stage.breed(&[Birth { child: 1, parents: [1, 1], noise, rate: 1.0, tensors }], false).unwrap();
        stage.read_genomes(&[1], &mut child).unwrap();
        // The slope of what was stored on what was meant is 1, within five of its deviations of 0.028.
        let along: f64 = (0..)
            .zip(&child)
            .map(|(gene, value)| f64::from((value - 1.5) / scale * noise.normal(gene)))
            .sum();
        assert!((along / genes as f64 - 1.0).abs() < 0.14, "{name} {dtype}: slope {}", along / genes as f64);
    }
}

#[test]
fn non_causal_attention_matches() {
    for steps in [1, 17, 65] {
        Case { ticks: vec![steps], ..attention(6, 3, 5, false, None) }.check();
    }
}

#[test]
fn convolution_matches_across_ticks_shorter_than_its_window() {
    for (channels, taps) in [(1, 1), (7, 2), (17, 4), (257, 5)] {
        let case = Case::numbers(channels, |b, x| {
            let (weight, bias) =
                (b.parameter(&[channels, 1, taps]), (taps != 2).then(|| b.parameter(&[channels])));
            b.graph.convolution(x, weight, bias)
        });
        Case { ticks: vec![1, 2, 11, 1, 3], ..case }.check();
    }
}

#[test]
fn scan_matches() {
    for (channels, state) in [(1, 1), (7, 3), (17, 16), (65, 17), (257, 8)] {
        scan(channels, state, DType::F32).check();
    }
    Case { agents: 1, ticks: vec![257, 3], ..scan(263, 5, DType::F32) }.check();
}

#[test]
fn linear_matches_for_a_crowd_that_takes_single_steps() {
    for (outputs, dtype, packed) in [3, 16, 17, 33, 50, 131].into_iter().flat_map(|outputs| {
        DType::WEIGHTS.iter().flat_map(move |&dtype| [true, false].map(|packed| (outputs, dtype, packed)))
    }) {
        Case { agents: 11, ticks: vec![1], packed, ..linear(5, outputs, dtype, true) }.check();
    }
    // A page of the processor's pool holds 8 of these genomes.
    Case { agents: 9, ticks: vec![1], packed: true, ..linear(700, 801, DType::F32, true) }.check();
}

/// Mesa's software driver silently ends a thread's loops after 65,535 turns.
#[test]
fn long_loops_on_the_gpu_are_cut_into_dispatches_or_refused() {
    let gpus = &BACKENDS[Cpu::instruction_sets().len()..];
    Case { agents: 1, ticks: vec![9], ..linear(8000, 2, DType::F32, false) }.check_on(gpus);
    Case { agents: 1, ticks: vec![1], ..linear(30_000, 1, DType::F32, false) }.check_on(gpus);
    Case { agents: 1, ticks: vec![300], ..scan(3, 256, DType::F32) }.check_on(gpus);
    #[cfg(feature = "gpu")]
    if let Ok(gpu) = neurula_shaders::Gpu::open()
        && gpu.is_software()
    {
        let batch = Batch { slots: &[0], positions: &[100_000], steps: 1, tuning: Tuning::default() };
        let run =
            attention(1, 1, 4, true, None).stage(&gpu, Source::Shared).run(&batch, &[0.0; 12], &mut [0.0; 4]);
        assert!(run.unwrap_err().to_string().contains("software GPU"));
    }
}

#[test]
fn recurrence_matches() {
    for width in [1, 7, 17, 131] {
        recurrence(width).check();
    }
}

#[cfg(feature = "gpu")]
#[test]
fn pools_batches_and_sequences_larger_than_a_binding_are_split() {
    let Ok(gpu) = neurula_shaders::Gpu::open() else { return };
    let small = gpu.with_binding_limit(4096);
    let backends: [Backend; 2] = [
        ("small GPU".into(), Box::new(small.clone())),
        ("small unfused GPU".into(), Box::new(small.without_fusion())),
    ];
    Case { agents: 37, ..linear(13, 19, DType::F32, true) }.check_on(&backends);
    Case { agents: 11, ticks: vec![61, 1], ..scan(17, 5, DType::F32) }.check_on(&backends);
    Case { agents: 5, ..attention(2, 1, 4, true, None) }.check_on(&backends);
    Case { agents: 9, ..recurrence(7) }.check_on(&backends);
    check_breeding(&backends, DType::F32, Mix::Uniform, 0.5, 0.1);
}
