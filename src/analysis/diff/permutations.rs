//! Hidden units that have only changed places.
//!
//! That reorders the rows of the matrices that feed them, and the columns of those that read them, and changes no output. A sum of
//! hashes over a row does not depend on the order of the columns, and the reverse, so each order is found by itself. The matrix is
//! then checked value by value. A recurrent layer has the same order once for each of its gates.

use std::collections::{BTreeMap, HashMap};

use neurula_tensor::Tensor;

use super::{Finding, Side, TensorDiff};

/// Reordering keeps a tensor's length, up to the rounding of its sum.
const SAME_LENGTH: f64 = 1e-7;

/// The bits of its values, mixed so that sums of them tell sets apart.
fn hashes(tensor: &Tensor) -> Vec<u64> {
    let hash = |value: f32| {
        let mixed = (u64::from((value + 0.0).to_bits()) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    tensor.to_vec().into_iter().map(hash).collect()
}

/// For each of `b`, its place in `a`, if they hold the same. Equals keep their order.
fn order([a, b]: [&[u64]; 2]) -> Option<Vec<usize>> {
    let mut places = HashMap::<_, Vec<_>>::new();
    a.iter().enumerate().rev().for_each(|(place, key)| places.entry(key).or_default().push(place));
    b.iter().map(|key| places.get_mut(key)?.pop()).collect()
}

/// Those of the rows and of the columns, if they are all that differs.
fn orders(sides: [&Tensor; 2]) -> Option<[Vec<usize>; 2]> {
    let (&[rows, columns], [a, b]) = (sides[0].shape(), sides.map(hashes)) else { return None };
    let [first, second] = [&a, &b].map(|values| {
        let mut sums = [vec![0u64; rows], vec![0u64; columns]];
        for (row, values) in values.chunks(columns).enumerate() {
            sums[0][row] = values.iter().fold(0, |sum, value| sum.wrapping_add(*value));
            sums[1].iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.wrapping_add(*value));
        }
        sums
    });
    let [down, across] = [order([&first[0], &second[0]])?, order([&first[1], &second[1]])?];
    let expected = down.iter().flat_map(|row| across.iter().map(move |column| row * columns + column));
    expected.map(|at| &a[at]).eq(&b).then_some([down, across])
}

/// Whether `whole` is `part` again and again.
fn repeats(whole: impl ExactSizeIterator<Item = usize>, part: &[usize]) -> bool {
    whole.len().is_multiple_of(part.len())
        && whole
            .enumerate()
            .all(|(place, origin)| origin == place - place % part.len() + part[place % part.len()])
}

/// The order of one gate, if there are up to four alike, unless it moves nothing.
fn of_units(order: &[usize]) -> Option<Vec<usize>> {
    let mut parts = (1..=4).rev().map(|gates| &order[..order.len().div_ceil(gates)]);
    let part = parts.find(|part| {
        part.iter().all(|&origin| origin < part.len()) && repeats(order.iter().copied(), part)
    })?;
    (!part.is_sorted()).then(|| part.to_vec())
}

pub fn find([a, b]: [&Side; 2], compared: &[TensorDiff]) -> Vec<Finding> {
    let suspects = Vec::from_iter(compared.iter().filter(|own| {
        own.distance.changed > 0
            && !own.is_rounded
            && (own.sums.aa - own.sums.bb).abs() <= SAME_LENGTH * own.sums.aa
    }));
    if suspects.len() < 2 {
        return Vec::new();
    }
    let sides =
        [a, b].map(|side| HashMap::<_, _>::from_iter(side.iter().map(|(name, tensor)| (name, tensor))));
    let pair = |name: &String| [sides[0][name], sides[1][name]];
    // By order: the matrices whose rows have it, and those whose columns do.
    let mut groups = BTreeMap::<Vec<usize>, [Vec<&String>; 2]>::new();
    for TensorDiff { name, .. } in suspects.iter().filter(|own| own.shape.len() == 2) {
        for (axis, order) in orders(pair(name)).into_iter().flatten().enumerate() {
            of_units(&order).into_iter().for_each(|order| groups.entry(order).or_default()[axis].push(name));
        }
    }
    let layer = |name: &str| name.rsplit_once('.').map_or("", |(layer, _)| layer).to_owned();
    let finding = |(order, [feeding, reading]): (Vec<usize>, [Vec<&String>; 2])| {
        let follows = |vector: &TensorDiff| {
            let ([a, b], units) = (pair(&vector.name).map(hashes), order.len());
            b.iter()
                .enumerate()
                .all(|(place, value)| a[place - place % units + order[place % units]] == *value)
        };
        let mut tensors = Vec::from_iter(feeding.iter().map(|&name| name.clone()));
        for vector in compared
            .iter()
            .filter(|own| matches!(own.shape[..], [length] if length.is_multiple_of(order.len())))
        {
            let is_bias = feeding.iter().any(|matrix| {
                layer(matrix) == layer(&vector.name) && pair(matrix)[0].shape()[0] == vector.shape[0]
            });
            match (is_bias, vector.distance.changed > 0) {
                (true, _) if !follows(vector) => return None,
                (_, true) if follows(vector) => tensors.push(vector.name.clone()),
                _ => {}
            }
        }
        let count = tensors.len();
        tensors.extend(reading.into_iter().filter(|name| !feeding.contains(name)).cloned());
        (!feeding.is_empty() && tensors.len() > count).then_some(Finding::Permuted { tensors, order })
    };
    let mut findings = Vec::from_iter(groups.into_iter().filter_map(finding));
    findings.sort_by_cached_key(|own| {
        compared
            .iter()
            .position(|diff| matches!(own, Finding::Permuted { tensors, .. } if tensors[0] == diff.name))
    });
    findings
}
