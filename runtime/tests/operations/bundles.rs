//! The steps that share a dispatch on the GPU when one or two agents take a single step.
#![cfg(feature = "gpu")]

use neurula_kernels::Cpu;
use neurula_tensor::{
    Activation, Batch, DType, InputKind, Norm, Result, Rotation, Scoring, Source, Tuning, Value,
};

use crate::case::*;

fn projection(b: &mut Builder, x: Value, outputs: usize, has_bias: bool) -> Result<Value> {
    let (weight, bias) = (b.parameter(&[outputs, x.width()]), has_bias.then(|| b.parameter(&[outputs])));
    b.graph.linear(x, weight, bias)
}

fn norm(b: &mut Builder, x: Value) -> Result<Value> {
    let (weight, bias) = (b.parameter(&[x.width()]), b.parameter(&[x.width()]));
    b.graph.norm(x, Norm::layer(0.01).weight(weight).bias(bias))
}

/// Its window wraps round within the ticks. Its heads are as wide as it is, so that buffers invite reuse.
fn decoder(width: usize, dtype: DType, agents: usize) -> Case {
    let case = Case::new(InputKind::Features(width), dtype, |b, x| {
        let (normal, rotation) = (norm(b, x)?, Rotation::new(&[1.0, 0.1, 0.01]).head(width / 2));
        let q = projection(b, normal, width, true)?;
        b.dtype = DType::F16;
        let k = projection(b, normal, width / 2, false)?;
        b.dtype = dtype;
        let v = projection(b, normal, width / 2, true)?;
        let parts = [b.graph.rope(q, &rotation)?, b.graph.rope(k, &rotation)?, v];
        let mixed = b.graph.attention(parts, Scoring::new(width / 2).scale(0.01).window(4))?;
        let attended = projection(b, mixed, width, true)?;
        let x = b.graph.add(x, attended)?;
        let (normal, pair) = (norm(b, x)?, [0; 2].map(|_| b.parameter(&[width, width])));
        let hidden = b.graph.gated(normal, pair, Activation::Silu)?;
        let fed = projection(b, hidden, width, false)?;
        b.graph.add(fed, x)
    });
    Case { agents, ticks: vec![1, 1, 2, 1, 1], ..case }
}

fn check(case: Case) {
    case.check_sources(&BACKENDS[Cpu::instruction_sets().len()..], &[Source::Shared]);
}

#[test]
fn a_decoder_layer_matches_between_ticks_that_are_not_bundled() {
    check(decoder(134, DType::F32, 2));
    let Some(gpu) = open_gpu() else { return };
    decoder(64, DType::Q4_0, 1).check_on(&[("unrolled GPU".into(), Box::new(gpu.with_unrolling()))]);
}

#[test]
fn quantized_products_match_over_many_turns_and_a_last_that_is_not_full() {
    let case = Case::new(InputKind::Features(2592), DType::Q8_0, |b, x| {
        let (normal, pair) = (norm(b, x)?, [0; 2].map(|_| b.parameter(&[10, x.width()])));
        let hidden = b.graph.gated(normal, pair, Activation::Silu)?;
        let direct = projection(b, x, 10, true)?;
        b.graph.multiply(direct, hidden)
    });
    check(Case { agents: 2, ticks: vec![1], ..case });
}

#[test]
fn large_products_match_in_wide_workgroups_and_in_small_ones() {
    let Some(gpu) = open_gpu() else { return };
    let gpus: [Backend; 2] = [
        ("wide GPU".into(), Box::new(gpu.clone())),
        ("small GPU".into(), Box::new(gpu.with_small_workgroups())),
    ];
    // The bundle is large on a real GPU too. Its digits fit in small workgroups only without the norm's output.
    let case = Case::new(InputKind::Features(2304), DType::Q4_0, |b, x| {
        let normal = norm(b, x)?;
        let wide = projection(b, normal, 3650, true)?;
        let direct = projection(b, x, 3650, false)?;
        let sum = b.graph.add(direct, wide)?;
        b.dtype = DType::F32;
        projection(b, sum, 37, true)
    });
    Case { agents: 1, ticks: vec![1], ..case }.check_sources(&gpus, &[Source::Shared]);
}

#[test]
fn each_kind_of_code_matches_on_inputs_that_are_huge_tiny_or_zero() {
    let case = Case::numbers(64, |b, x| {
        let runs = [1e20, 0.0, 1e-20, -3e19].map(|factor| b.graph.scale(x, factor).unwrap());
        let (x, mut outputs) = (b.graph.concat(&runs)?, Vec::new());
        for dtype in [DType::IQ4_NL, DType::Q5_1, DType::Q4_K, DType::Q6_K] {
            b.dtype = dtype;
            outputs.push(projection(b, x, 8, false)?);
        }
        b.graph.concat(&outputs)
    });
    check(Case { agents: 1, ticks: vec![1], spread: 2.0, ..case });
}

#[test]
fn a_quantized_product_passes_nan_on() {
    let case = Case::new(InputKind::Features(64), DType::Q8_0, |b, x| {
        let y = projection(b, x, 8, false)?;
        b.graph.add(y, x.slice(0, 8)?)
    });
    for (name, device) in &*BACKENDS {
        let (mut input, mut output) = ([1.0; 64], [0.0; 8]);
        input[41] = f32::NAN;
        let batch = Batch { slots: &[0], positions: &[0], steps: 1, tuning: Tuning::default() };
        case.stage(&**device, Source::Shared).run(&batch, &input, &mut output).unwrap();
        assert!(output.iter().all(|y| y.is_nan()), "{name}: {output:?}");
    }
}

/// Runs that repeat are recorded early. Then the steps change, or the cache moves to a larger buffer.
#[test]
fn a_long_run_matches_when_it_repeats_and_when_it_stops_repeating() {
    let case = Case::numbers(4, |b, x| {
        let mixed = b.graph.attention([x, x, x], Scoring::new(4))?;
        (0..60).try_fold(mixed, |x, _| b.graph.scale(x, 1.01))
    });
    check(Case { agents: 1, ticks: [&[1; 4][..], &[2], &[1; 16]].concat(), ..case });
}

#[test]
fn an_intermediate_that_is_needed_later_is_still_stored() {
    let case = Case::numbers(20, |b, x| {
        let (normal, turned) = (norm(b, x)?, b.graph.rope(x, &Rotation::new(&[1.0, 0.1]))?);
        let mixed = b.graph.attention([turned, x, x], Scoring::new(4))?;
        let other = norm(b, mixed)?;
        let y = projection(b, other, 20, false)?;
        let sum = b.graph.add(y, normal)?;
        b.graph.concat(&[sum, y, other, turned])
    });
    check(Case { agents: 1, ticks: vec![1, 1], ..case });
}
