//! The operations that move elements, and those that run on each part of a value.

use neurula_tensor::{Activation, Norm};

use crate::case::*;

#[test]
fn rearrangements_match() {
    let case = Case::numbers(3 * 5 * 7, |b, x| {
        let cube = b.graph.reshape(x, &[3, 5, 7])?;
        let corner = cube.unpad(&[[1, 0], [0, 3], [2, 1]])?;
        let moved = [
            cube.permute(&[2, 0, 1])?,
            x.view(3, &[9, 4], &[2, 5])?,
            b.graph.pad(corner, &[[0, 1], [2, 0], [1, 3]])?,
            b.graph.copy(corner.permute(&[1, 0, 2])?, cube, &[0, 3, 1])?,
            b.graph.concat_along(1, &[cube, cube.narrow(1, 2, 2)?])?,
            b.graph.stack(2, &[corner, corner])?,
        ];
        let flat: Vec<_> =
            moved.iter().map(|&value| b.graph.reshape(value, &[value.width()]).unwrap()).collect();
        b.graph.concat(&flat)
    });
    case.check();
}

#[test]
fn broadcasts_scales_clamps_and_constant_matrices_match() {
    let case = Case::numbers(17, |b, x| {
        let matrix = b.parameter(&[19, 1, 17]);
        let matrix = b.graph.constant(matrix)?;
        let sum = b.graph.add(matrix, x)?;
        let scaled = b.graph.scale(sum, -1.5)?;
        let (both, low) = (b.graph.clamp(scaled, -0.5, 1.0)?, b.graph.clamp(scaled, 0.1, f32::INFINITY)?);
        b.graph.multiply(both, low)
    });
    case.check();
}

/// The spreads reach subnormal halves, and nearly the largest.
#[test]
fn rounding_to_half_matches() {
    for spread in [1e-6, 1e-4, 1.0, 65_000.0] {
        Case { spread, ..Case::numbers(67, |b, x| b.graph.to_half(x)) }.check();
    }
}

/// Where the GPU has matrix units, the first tick is large enough to take them.
#[test]
fn a_product_of_halves_matches() {
    let case = Case::new(neurula_tensor::InputKind::Features(45), neurula_tensor::DType::F16, |b, x| {
        let (rounded, weight, bias) =
            (b.graph.to_half(x)?, b.parameter(&[11_011, 45]), b.parameter(&[11_011]));
        b.graph.linear(rounded, weight, Some(bias))
    });
    let case = Case { agents: 1, ticks: vec![259], ..case };
    case.check_sources(&BACKENDS[BACKENDS.len() - 1..], &[neurula_tensor::Source::Shared]);
    #[cfg(feature = "gpu")]
    if !open_gpu().is_some_and(|gpu| gpu.has_matrix_units()) {
        // No software adapter has them, so only a runner that promises a real one can fail here.
        assert!(std::env::var_os("NEURULA_MATRIX_UNITS").is_none(), "this GPU must have matrix units");
        skip("the matrix units, which this GPU lacks");
    }
}

#[test]
fn computed_integers_select_rows() {
    let case = Case::numbers(5 * 7, |b, x| {
        let (table, weight) = (b.graph.reshape(x, &[5, 7])?, b.parameter(&[4, 7]));
        let positive = b.graph.activate(x.slice(0, 6)?, Activation::Relu)?;
        let stretched = b.graph.scale(positive, 4.0)?;
        let ids = b.graph.to_integers(stretched)?;
        let rows = [b.graph.select(ids, table)?, b.graph.gather(ids, weight)?];
        b.graph.concat(&rows)
    });
    case.check();
}

#[test]
fn norms_and_softmax_run_along_the_last_dimension() {
    for (rows, width) in [(2, 1), (3, 7), (5, 67)] {
        let case = Case::numbers(1 + rows * width, |b, x| {
            let (x, weight) =
                (b.graph.reshape(x.slice(1, rows * width)?, &[rows, width])?, b.parameter(&[width]));
            let parts = [
                b.graph.norm(x, Norm::rms(0.01).weight(weight).offset(1.0))?,
                b.graph.norm(x, Norm::layer(0.01))?,
                b.graph.softmax(x)?,
            ];
            b.graph.concat(&parts)
        });
        case.check();
    }
}

#[test]
fn parts_of_the_input_and_the_output_match_in_a_recurrence() {
    let case = Case::numbers(6, |b, x| {
        let rows = b.graph.reshape(x, &[2, 3])?;
        let shares = b.graph.softmax(rows)?;
        let total = b.graph.recurrence(6, |graph, previous| {
            let previous = graph.reshape(previous, &[2, 3])?;
            graph.add(previous, shares)
        })?;
        b.graph.softmax(total)
    });
    case.check();
}
