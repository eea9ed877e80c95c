//! From fitnesses to an order, and to weights.

use std::cmp::Ordering;

fn better(a: f64, b: f64) -> Ordering {
    b.partial_cmp(&a).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

/// The members from the best to the worst. Equals keep their order.
pub fn order(fitness: &[f64]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..fitness.len());
    order.sort_by(|&a, &b| better(fitness[a], fitness[b]));
    order
}

pub fn are_all_equal(fitness: &[f64]) -> bool {
    fitness.iter().all(|&other| other == fitness[0])
}

/// Each member's `weight` by its rank, where 0 is the best. Equals share their mean.
pub fn weights(fitness: &[f64], weight: impl Fn(usize) -> f64) -> Vec<f64> {
    let (mut weights, mut rank) = (vec![0.0; fitness.len()], 0);
    for equals in order(fitness).chunk_by(|&a, &b| better(fitness[a], fitness[b]).is_eq()) {
        let mean = (rank..rank + equals.len()).map(&weight).sum::<f64>() / equals.len() as f64;
        equals.iter().for_each(|&member| weights[member] = mean);
        rank += equals.len();
    }
    weights
}

/// From 0.5 for the best to -0.5 for the worst.
pub fn centered(fitness: &[f64]) -> Vec<f64> {
    weights(fitness, |rank| 0.5 - rank as f64 / (fitness.len() - 1) as f64)
}

/// With a mean of 0 and a deviation of 1. NaN counts as the lowest finite fitness, and infinities as the nearest.
pub fn standardized(fitness: &[f64]) -> Vec<f64> {
    let finite = fitness.iter().copied().filter(|fitness| fitness.is_finite());
    let (least, most) = (finite.clone().fold(f64::MAX, f64::min), finite.fold(f64::MIN, f64::max));
    if least >= most {
        return centered(fitness);
    }
    let (values, count) =
        (fitness.iter().map(|x| (x.max(least).min(most) - least) / (most - least)), fitness.len() as f64);
    let mean = values.clone().sum::<f64>() / count;
    let deviation = (values.clone().map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt();
    values.map(|x| (x - mean) / deviation).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_share_their_mean_rank_and_nan_is_last() {
        assert_eq!(centered(&[1.0, f64::NAN, 7.0, 1.0, f64::NEG_INFINITY]), [0.125, -0.5, 0.5, 0.125, -0.25]);
        assert_eq!(standardized(&[f64::NAN, 2.0, 6.0, f64::INFINITY]), [-1.0, -1.0, 1.0, 1.0]);
    }
}
