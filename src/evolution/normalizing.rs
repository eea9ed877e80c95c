//! Keeping a network's normaliser fitted to everything that its members have seen.
//!
//! Sums are a count, then each feature's sum, then each feature's sum of squares.

use neurula_systems::BlueprintInternals;

use crate::{Blueprint, Result, Tensor, layers::Normalizer};

/// A feature that varies by less than this share of its size is scaled as if by this much: f32 sums cannot tell.
const MIN_DEVIATION: f64 = 1e-2;

/// The length of the sums, which is 0 unless the first layer is a normaliser that is not frozen.
pub fn length(network: &Blueprint) -> usize {
    let is_first = network.layers().first().is_some_and(|layer| layer.get::<Normalizer>().is_some());
    network
        .parameters()
        .first()
        .filter(|mean| is_first && !mean.is_frozen)
        .map_or(0, |mean| 1 + 2 * mean.genes.len())
}

#[inline]
pub fn watch(sums: &mut [f32], row: &[f32]) {
    let Some((count, rest)) = sums.split_first_mut() else { return };
    *count += 1.0;
    for (feature, value) in row.iter().enumerate() {
        rest[feature] += value;
        rest[row.len() + feature] += value * value;
    }
}

/// Adds each member's `seen` sums to those of the run, unless they have overflowed. The order is that of the members,
/// which no number of ranks changes.
pub fn accumulate(sums: &mut [f64], seen: &[f32]) {
    for own in seen.chunks(sums.len().max(1)).filter(|own| own.iter().all(|sum| sum.is_finite())) {
        sums.iter_mut().zip(own).for_each(|(sum, &more)| *sum += f64::from(more));
    }
}

/// Replaces the first two of a network's `tensors`, which are its normaliser's, if anything has been seen.
pub fn fit(tensors: &mut [Tensor], sums: &[f64]) -> Result<()> {
    let Some((&count, rest)) = sums.split_first().filter(|(count, _)| **count > 0.0) else { return Ok(()) };
    let (totals, squares) = rest.split_at(rest.len() / 2);
    let fit = |(total, square): (&f64, &f64)| {
        let mean = total / count;
        let deviation = (square / count - mean * mean).max(0.0).sqrt().max(MIN_DEVIATION * mean.abs());
        (mean as f32, if deviation > 1e-12 { deviation.recip() as f32 } else { 1.0 })
    };
    let (means, scales): (Vec<_>, Vec<_>) = totals.iter().zip(squares).map(fit).unzip();
    tensors[0] = Tensor::new(&[means.len()], &means)?;
    tensors[1] = Tensor::new(&[scales.len()], &scales)?;
    Ok(())
}
