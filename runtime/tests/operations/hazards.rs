//! What has gone wrong on GPUs elsewhere. The binding limit and long loops have their tests beside the operations.

use neurula_tensor::{Activation, Batch, DType, GraphInternals, InputKind, Source, Tensor, Tuning};

use crate::case::*;

/// What each backend gives for one agent's `input`, with `weights` in every element.
fn outputs(case: &Case, weights: f32, input: &[f32]) -> Vec<(&'static str, Vec<f32>)> {
    let steps = input.len() / case.graph.input().width();
    let batch = Batch { slots: &[0], positions: &[0], steps, tuning: Tuning::default() };
    let on = |(name, device): &'static Backend| {
        let (mut stage, mut output) =
            (case.stage(&**device, Source::Shared), vec![f32::NAN; steps * case.output.width()]);
        for (index, parameter) in case.graph.parameters().iter().enumerate() {
            let values = vec![weights; parameter.genes.len()];
            stage
                .set_weights(index, &Tensor::encoded(&parameter.shape, parameter.dtype, &values).unwrap())
                .unwrap();
        }
        stage.run(&batch, input, &mut output).unwrap();
        (&name[..], output)
    };
    BACKENDS.iter().map(on).collect()
}

#[test]
fn tanh_gelu_and_silu_stay_finite_for_the_largest_inputs() {
    let input = [-3e38, -1e13, 100.0, 1e13, 3e38];
    let cut = input.map(|x: f32| x.max(0.0));
    for (activation, expected) in [
        (Activation::Tanh, input.map(f32::signum)),
        (Activation::Gelu, cut),
        (Activation::GeluTanh, cut),
        (Activation::Silu, cut),
    ] {
        for (name, actual) in outputs(&Case::numbers(5, |b, x| b.graph.activate(x, activation)), 0.0, &input)
        {
            let is_close = |(a, b): (&f32, f32)| (a - b).abs() <= 1e-6 * b.abs().max(1.0);
            assert!(actual.iter().zip(expected).all(is_close), "{name}, {activation:?}: {actual:?}");
        }
    }
}

#[test]
fn attention_whose_every_score_is_minus_infinity_gives_zeros() {
    for window in [None, Some(2)] {
        let input = [1e30, -1e30, 7.0, 1e30, -1e30, 5.0, 1e30, 0.0, 3.0];
        for (name, actual) in outputs(&attention(1, 1, 1, true, window), 0.0, &input) {
            assert_eq!(actual, [0.0, 0.0, 3.0], "{name}, {window:?}");
        }
    }
}

#[test]
fn sums_of_halves_go_past_the_largest_half() {
    let case = Case::new(InputKind::Features(64), DType::F16, |b, x| {
        let (weight, x) = (b.parameter(&[128, 64]), b.graph.to_half(x)?);
        b.graph.linear(x, weight, None)
    });
    for (name, actual) in outputs(&case, 32_768.0, &[32_768.0; 64 * 128]) {
        assert!(actual.iter().all(|&sum| sum == 2f32.powi(36)), "{name}");
    }
}

#[test]
fn more_workgroups_than_one_dimension_holds_are_folded() {
    // A workgroup takes four rows of this width.
    let case = Case::numbers(130, |b, x| b.graph.norm(x, neurula_tensor::Norm::rms(1e-6)));
    let unfused = BACKENDS.iter().position(|(name, _)| name == "unfused GPU");
    let Some(index) = unfused else { return };
    Case { agents: 4 * 66_000, ticks: vec![1], packed: true, ..case }.check_on(&BACKENDS[index..=index]);
}
