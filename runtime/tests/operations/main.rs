//! Every operation on every backend, against the plain `f64` loops of `neurula_tensor::reference`.
//!
//! Sizes are 1, primes, and one past a vector, a panel, a workgroup or a tile.

mod adaptive;
mod breeding;
mod bundles;
mod case;
mod decoding;
mod hazards;
mod perturbed;
mod products;
mod sampling;
mod shapes;
mod variation;

use neurula_kernels::Cpu;
use neurula_tensor::{Activation, DType, InputKind, Norm, Rotation, Sliding, Source, Tuning, reference};

use crate::case::*;

const WIDTHS: [usize; 5] = [1, 7, 17, 65, 257];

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
            let norms = [
                b.graph.norm(x, Norm::rms(0.01).weight(weight))?,
                b.graph.norm(x, Norm::layer(0.01).weight(weight).bias(bias))?,
            ];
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
        Case::numbers(heads * 2 * half, |b, x| b.graph.rope(x, &Rotation::new(&frequencies))).check();
    }
}

#[test]
fn rope_stays_exact_after_a_million_steps() {
    let case = Case {
        agents: 1,
        ticks: vec![1],
        start: 1_000_003,
        ..Case::numbers(2, |b, x| b.graph.rope(x, &Rotation::new(&[0.7])))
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
    let plain = Sliding::default();
    for (shape, outputs, [down, across], sliding) in [
        ([1, 1, 1, 1], 1, [1, 1], plain),
        ([1, 2, 5, 7], 3, [3, 3], plain.padding([1, 1])),
        ([1, 3, 7, 11], 17, [2, 2], plain.stride([2, 2])),
        ([1, 5, 3, 2], 67, [5, 5], plain.stride([3, 3]).padding([2, 2])),
        ([3, 2, 9, 13], 5, [2, 3], plain.stride([1, 2]).padding([2, 1]).dilation([3, 2])),
    ] {
        let case = Case::numbers(shape.iter().product(), |b, x| {
            let (weight, bias) = (b.parameter(&[outputs, shape[1], down, across]), b.parameter(&[outputs]));
            let images = b.graph.reshape(x, &shape)?;
            b.graph.conv2d(images, weight, Some(bias), sliding)
        });
        case.check();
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
        // The widths are those at which the processor's kernels change. For a GPU each is just another shader.
        let count = if outputs == 33 { BACKENDS.len() } else { Cpu::instruction_sets().len() };
        Case { agents: 11, ticks: vec![1], packed, ..linear(5, outputs, dtype, true) }
            .check_on(&BACKENDS[..count]);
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
    if let Some(gpu) = open_gpu()
        && gpu.is_software()
    {
        let batch = neurula_tensor::Batch {
            slots: &[0],
            positions: &[200_000],
            steps: 1,
            tuning: Default::default(),
        };
        let run =
            attention(1, 1, 4, true, None).stage(&gpu, Source::Shared).run(&batch, &[0.0; 12], &mut [0.0; 4]);
        assert!(run.unwrap_err().to_string().contains("software GPU"));
    }
}

#[test]
fn one_output_matches_for_whole_vectors_of_inputs() {
    let cpus = &BACKENDS[..Cpu::instruction_sets().len()];
    for (inputs, &dtype) in
        [16, 48].into_iter().flat_map(|inputs| DType::WEIGHTS.iter().map(move |dtype| (inputs, dtype)))
    {
        Case { agents: 11, ticks: vec![1], ..linear(inputs, 1, dtype, inputs == 48) }.check_on(cpus);
    }
}

/// The ticks reach large tiles, small ones, a few rows and one.
#[cfg(feature = "gpu")]
#[test]
fn products_match_with_their_loops_written_out() {
    let Some(gpu) = open_gpu() else { return };
    let backends: [Backend; 1] = [("unrolled GPU".into(), Box::new(gpu.with_unrolling().without_fusion()))];
    let ticks = vec![257, 70, 5, 1];
    Case { agents: 1, ticks, ..linear(301, 131, DType::F16, true) }
        .check_sources(&backends, &[Source::Shared]);
    Case { agents: 1, ticks: vec![1], ..linear(96, 5, DType::Q4_0, true) }.check_on(&backends);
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
    let Some(gpu) = open_gpu() else { return };
    let small = gpu.with_binding_limit(4096);
    let backends: [Backend; 2] = [
        ("small GPU".into(), Box::new(small.clone())),
        ("small unfused GPU".into(), Box::new(small.without_fusion())),
    ];
    Case { agents: 37, ..linear(13, 19, DType::F32, true) }.check_on(&backends);
    Case { agents: 11, ticks: vec![61, 1], ..scan(17, 5, DType::F32) }.check_on(&backends);
    Case { agents: 5, ..attention(2, 1, 4, true, None) }.check_on(&backends);
    Case { agents: 9, ..recurrence(7) }.check_on(&backends);
    breeding::check_breeding(&backends, DType::F32, neurula_tensor::Mix::Uniform, 0.5, 0.1);
}
