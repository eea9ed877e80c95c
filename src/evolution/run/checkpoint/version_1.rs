//! Reading a run's checkpoint of version 1.
//!
//! It has the sums from which a normaliser follows, where version 2 has the normaliser. It also lacks some parts of the
//! strategies' state, which start as they would in a new run.

/// The tensors that stand for the normaliser and for the champion's.
pub const SUMS: [&str; 2] = ["sums", "champion.sums"];

/// The tensors that its checksum covers before the strategy's.
pub const OWN_TENSORS: [&str; 4] = [SUMS[0], "champion.values", SUMS[1], "champion.fitness"];

/// Sets the means and scales in `normalizer` from a count, each feature's sum and each one's sum of squares, unless those
/// are of nothing. A deviation counted as at least a hundredth of its mean.
pub fn fit_normalizer(sums: &[f64], normalizer: &mut [f32]) {
    let Some((&count, rest)) = sums.split_first().filter(|(count, _)| **count > 0.0) else { return };
    let ((totals, squares), (means, scales)) =
        (rest.split_at(rest.len() / 2), normalizer.split_at_mut(rest.len() / 2));
    for (feature, (total, square)) in totals.iter().zip(squares).enumerate() {
        let mean = total / count;
        let deviation = (square / count - mean * mean).max(0.0).sqrt().max(1e-2 * mean.abs());
        (means[feature], scales[feature]) =
            (mean as f32, if deviation > 1e-12 { deviation.recip() as f32 } else { 1.0 });
    }
}
