//! Products both ways round, in every dtype that layers run on.

use neurula_tensor::{
    Activation, DType, DTypeInternals, GraphInternals, Init, InputKind, Source, Tuning, reference,
};

use crate::case::*;

fn product(inputs: usize, outputs: usize, dtype: DType) -> Case {
    Case::new(InputKind::Features(inputs), dtype, |b, x| {
        let (weight, bias) = (b.parameter(&[inputs, outputs]), b.parameter(&[outputs]));
        // Half of the inputs are then zero.
        let sparse = b.graph.activate(x, Activation::Relu)?;
        b.graph.product(sparse, weight, Some(bias))
    })
}

fn gated(inputs: usize, outputs: usize, dtypes: [DType; 2]) -> Case {
    Case::numbers(inputs, |b, x| {
        let mut declare = |index: usize| {
            b.graph.declare(&index.to_string(), &[outputs, inputs], dtypes[index], Init::fan_in(inputs))
        };
        let weights = [declare(0)?, declare(1)?];
        b.graph.gated(x, weights, Activation::Silu)
    })
}

#[test]
fn every_block_format_runs_both_products_and_lookups_from_its_packed_bytes() {
    for &dtype in DType::QUANTIZED {
        let length = dtype.block_length();
        Case { ticks: vec![7, 1], ..linear(3 * length, 37, dtype, true) }.check();
        Case { agents: 1, ticks: vec![1, 2], ..product(19, 2 * length, dtype) }.check();
        let unrounded = Case::new(InputKind::Features(length), dtype, |b, x| {
            let weight = b.parameter(&[19, length]);
            b.graph.unrounded_linear(x, weight, None)
        });
        Case { spread: 3.0, ticks: vec![2], ..unrounded }.check();
        let lookup = Case::new(InputKind::Tokens, dtype, |b, ids| {
            let table = b.parameter(&[35, 2 * length]);
            b.graph.gather(ids, table)
        });
        lookup.check();
    }
}

#[test]
fn quantized_products_match_for_every_height_of_block_and_when_they_fork() {
    Case { agents: 1, ticks: vec![1, 2, 3, 4, 5, 6, 7, 73], ..linear(32, 1, DType::Q4_0, false) }.check();
    Case { agents: 1, ticks: vec![1, 79], ..linear(1024, 1031, DType::Q4_K, false) }.check();
    Case { agents: 1, ticks: vec![1, 79], ..product(521, 2304, DType::Q8_0) }.check();
}

/// The largest codes and inputs, all of one sign, are what would overflow a sum of 16 bits.
#[test]
fn integer_sums_do_not_overflow() {
    for &dtype in DType::QUANTIZED {
        let case = Case { agents: 1, ticks: vec![1], ..linear(256, 1, dtype, false) };
        let format = dtype.blocks().unwrap();
        let mut block = vec![if dtype == DType::Q8_0 { 0x7f } else { 0xff }; format.size];
        for byte in [Some(format.scale), format.minimum].into_iter().flatten() {
            block[byte..][..2].copy_from_slice(&[0x00, 0x3c]);
        }
        let tensor =
            neurula_tensor::Tensor::from_bytes(&[1, 256], dtype, block.repeat(256 / format.length)).unwrap();
        let expected: f64 = tensor.to_vec().into_iter().map(f64::from).sum();
        for (name, device) in &*BACKENDS {
            let (mut stage, mut output) = (case.stage(&**device, Source::Shared), [0.0]);
            stage.set_weights(0, &tensor).unwrap();
            let batch =
                neurula_tensor::Batch { slots: &[0], positions: &[0], steps: 1, tuning: Tuning::default() };
            stage.run(&batch, &[1.0; 256], &mut output).unwrap();
            assert!(reference::relative_l2(&[expected], &output) <= TOLERANCE, "{name}, {dtype}");
        }
    }
}

/// Rounding to a 127th of the largest of 32 uniform numbers is off by 0.38% of their deviation.
#[test]
fn eight_bit_activations_keep_their_error_and_pass_nan_on() {
    let case = Case { spread: 3.0, agents: 1, ..linear(512, 64, DType::Q6_K, false) };
    let expected = reference::forward(&case.graph, case.output, &case.tensors(0), &case.input(0));
    for (name, device) in &*BACKENDS {
        let mut stage = case.stage(&**device, Source::Shared);
        let error = reference::relative_l2(&expected, &case.run(&mut *stage, Tuning::default())[0]);
        assert!(error < if name.contains("GPU") { TOLERANCE } else { 0.0045 }, "{name}: {error}");

        let (mut input, mut output) = ([0.0; 1024], [0.0; 128]);
        input[600] = f32::NAN;
        let batch =
            neurula_tensor::Batch { slots: &[0], positions: &[0], steps: 2, tuning: Tuning::default() };
        stage.run(&batch, &input, &mut output).unwrap();
        assert!(output[..64] == [0.0; 64] && output[64..].iter().all(|y| y.is_nan()), "{name}");
    }
}

#[test]
fn the_untransposed_product_matches() {
    for (inputs, outputs, dtype) in
        [(1, 1, DType::F32), (7, 3, DType::F16), (17, 33, DType::BF16), (67, 1031, DType::F32)]
    {
        product(inputs, outputs, dtype).check();
    }
}

#[test]
fn one_matrix_serves_both_ways_round() {
    let case = Case::numbers(19, |b, x| {
        let weight = b.parameter(&[7, 19]);
        let code = b.graph.linear(x, weight, None)?;
        b.graph.product(code, weight, None)
    });
    case.check();
}

#[test]
fn a_gate_and_up_pair_matches_with_a_format_for_each() {
    gated(7, 3, [DType::F32; 2]).check();
    gated(37, 67, [DType::F16, DType::F32]).check();
    gated(256, 19, [DType::Q4_K, DType::Q5_0]).check();
    Case { agents: 1, ticks: vec![1, 79], ..gated(512, 263, [DType::F32, DType::Q4_0]) }.check();
}

#[test]
fn products_run_on_each_row_of_a_value() {
    let case = Case::numbers(1 + 15 * 7, |b, x| {
        let (weight, other) = (b.parameter(&[9, 7]), b.parameter(&[9, 4]));
        let rows = b.graph.reshape(x.slice(1, 15 * 7)?, &[3, 5, 7])?;
        let wide = b.graph.linear(rows, weight, None)?;
        b.graph.product(wide, other, None)
    });
    case.check();
}

#[test]
fn matmul_matches() {
    for [batch, rows, depth, columns] in [[1, 1, 1, 1], [3, 7, 5, 17], [1, 79, 67, 261]] {
        let case = Case::numbers((batch * rows + columns) * depth, |b, x| {
            let left = b.graph.reshape(x.slice(0, batch * rows * depth)?, &[batch, rows, depth])?;
            let right = b.graph.reshape(x.slice(left.width(), depth * columns)?, &[depth, columns])?;
            b.graph.matmul(left, right)
        });
        Case { ticks: vec![2], ..case }.check();
    }
}

#[test]
fn routed_experts_match() {
    for (experts, chosen, outputs, dtype, normalized) in [
        (1, 1, 1, DType::F32, true),
        (5, 2, 7, DType::F16, true),
        (7, 7, 17, DType::F32, false),
        (9, 3, 131, DType::Q5_0, false),
    ] {
        let case = Case::new(InputKind::Features(32 * chosen), dtype, |b, x| {
            let weights: Vec<_> = (0..experts).map(|_| b.parameter(&[outputs, 32])).collect();
            let (ids, shares) = b.graph.route(x.slice(0, experts)?, chosen, normalized)?;
            let rows = b.graph.reshape(x, &[chosen, 32])?;
            let outputs = b.graph.experts(rows, ids, &weights)?;
            b.graph.multiply(outputs, shares.view(0, &[chosen, 1], &[1, 0])?)
        });
        case.check();
    }
}

#[test]
fn routing_takes_the_first_among_equal_scores() {
    let case = Case::numbers(9, |b, x| {
        let tied = b.graph.activate(x, Activation::Relu)?;
        let (ids, shares) = b.graph.route(tied, 8, false)?;
        b.graph.concat(&[ids.to_floats(), shares])
    });
    case.check();
}
