//! Means, medians and how sure they are.
//!
//! An interval is the percentile bootstrap's at 95%. Its draws have a fixed seed, so the same values always give the same interval.

use crate::Noise;

const RESAMPLES: usize = 4000;
/// The mean of more values than this is as good as normal, and resampling them would be slow.
const MAX_RESAMPLED: usize = 1000;
const TAILS: [f64; 2] = [0.025, 0.975];
/// The normal deviate of those tails.
const DEVIATIONS: f64 = 1.959_963_984_540_054;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The value below which this `share` lies, by linear interpolation. It reorders the `values`, of which there must be some.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let place = share * (values.len() - 1) as f64;
    let (_, &mut low, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    above.iter().copied().reduce(f64::min).map_or(low, |high| low + place.fract() * (high - low))
}

/// That of a `statistic` of `values`, unless there are fewer than two.
pub fn interval(values: &[f64], statistic: impl Fn(&mut [f64]) -> f64) -> Option<[f64; 2]> {
    let mut resampled = values.to_vec();
    let estimate = |round: usize| {
        let noise = Noise::new(round as u64);
        (resampled.iter_mut().zip(0..))
            .for_each(|(own, at)| *own = values[(noise.bits(at) % values.len() as u64) as usize]);
        statistic(&mut resampled)
    };
    let mut estimates: Vec<_> = (values.len() > 1).then(|| (0..RESAMPLES).map(estimate).collect())?;
    Some(TAILS.map(|share| quantile(&mut estimates, share)))
}

pub fn interval_of_mean(values: &[f64]) -> Option<[f64; 2]> {
    if values.len() <= MAX_RESAMPLED {
        return interval(values, |values| mean(values));
    }
    let center = mean(values);
    let error = values.iter().map(|value| (value - center).powi(2)).sum::<f64>().sqrt() / values.len() as f64;
    Some([center - DEVIATIONS * error, center + DEVIATIONS * error])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are from numpy's `quantile`, and from scipy's `bootstrap` by percentiles.
    #[test]
    fn they_match_numpy_and_scipy() {
        let values = Vec::from_iter((0..20).map(|at| f64::from(at * at % 23)));
        assert_eq!(
            [0.0, 0.3, 0.5, 1.0].map(|share| (quantile(&mut values.clone(), share) * 1e9).round() / 1e9),
            [0.0, 3.7, 8.0, 18.0]
        );
        let [low, high] = interval_of_mean(&values).unwrap();
        assert!((low - 6.00).abs() < 0.15 && (high - 11.05).abs() < 0.15, "{low} {high}");
        let [low, high] = interval_of_mean(&values.repeat(100)).unwrap();
        assert!((low - 8.248).abs() < 0.005 && (high - 8.753).abs() < 0.005, "{low} {high}");
        assert_eq!(interval_of_mean(&[3.0]), None);
    }
}
