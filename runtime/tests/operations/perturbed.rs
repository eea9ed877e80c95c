//! Perturbed agents, against the plain loops on weights that have their noise added.

use neurula_tensor::{Activation, DType, GraphInternals, InputKind, Norm, Sliding, Source, Tuning};

use crate::case::*;

fn check(case: Case) {
    case.check_sources(&BACKENDS, &[Source::Perturbed]);
}

#[test]
fn every_kind_of_product_matches() {
    check(linear(37, 67, DType::F16, true));
    check(linear(64, 19, DType::Q4_0, true));
    check(Case { agents: 2, ticks: vec![47], ..linear(521, 263, DType::F32, false) });
    check(Case::numbers(14, |b, x| {
        let (pair, weight, bias) =
            ([b.parameter(&[9, 7]), b.parameter(&[9, 7])], b.parameter(&[9, 5]), b.parameter(&[5]));
        let rows = b.graph.reshape(x, &[2, 7])?;
        let hidden = b.graph.gated(rows, pair, Activation::Tanh)?;
        b.graph.product(hidden, weight, Some(bias))
    }));
    check(Case::numbers(14, |b, x| {
        let weights: Vec<_> = (0..3).map(|_| b.parameter(&[5, 7])).collect();
        let ((ids, _), rows) = (b.graph.route(x.slice(0, 3)?, 2, true)?, b.graph.reshape(x, &[2, 7])?);
        b.graph.experts(rows, ids, &weights)
    }));
}

#[test]
fn an_embedding_gathers_the_noise_that_a_tied_head_shares() {
    check(Case::new(InputKind::Tokens, DType::F32, |b, ids| {
        let table = b.parameter(&[19, 7]);
        let row = b.graph.gather(ids, table)?;
        b.graph.linear(row, table, None)
    }));
}

#[test]
fn other_tensors_take_dense_noise_and_frozen_ones_none() {
    check(scan(19, 3, DType::BF16));
    check(Case::numbers(18, |b, x| {
        let (weight, bias, taps) = (b.parameter(&[18]), b.parameter(&[18]), b.parameter(&[18, 1, 3]));
        let (kernel, frozen) = (b.parameter(&[5, 2, 2, 2]), b.parameter(&[3, 2]));
        b.graph.freeze(bias);
        b.graph.freeze(frozen);
        let normal = b.graph.norm(x, Norm::layer(0.01).weight(weight).bias(bias))?;
        let convolved = b.graph.convolution(normal, taps, None)?;
        let image = b.graph.reshape(convolved, &[2, 3, 3])?;
        let image = b.graph.conv2d(image, kernel, None, Sliding::default())?;
        b.graph.linear(image, frozen, None)
    }));
}

#[test]
fn an_agents_bits_do_not_depend_on_the_batch() {
    let (alone, crowd) = (
        Case { agents: 1, ..linear(67, 33, DType::F32, true) },
        Case { agents: 21, ..linear(67, 33, DType::F32, true) },
    );
    for (name, device) in &*BACKENDS {
        let first = |case: &Case| {
            case.run(&mut *case.stage(&**device, Source::Perturbed), Tuning::default()).remove(0)
        };
        assert_eq!(first(&alone), first(&crowd), "{name}");
    }
}
