//! Choosing the next token.

use neurula_tensor::ensure;

use crate::{Noise, Result};

/// How tokens are chosen. The default takes the likeliest, for up to 32 tokens.
#[derive(Clone, Debug)]
pub struct Sampling {
    pub(super) max_tokens: usize,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { max_tokens: 32, temperature: 0.0, top_k: usize::MAX, top_p: 1.0, seed: 0 }
    }
}

impl Sampling {
    /// Sets the most tokens to generate.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// Divides the logits by `temperature` and draws from their softmax. At 0 the likeliest token is taken.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Draws only among the `top_k` likeliest tokens.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Of those, draws only among the likeliest whose chances at the temperature reach `top_p` together.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// Sets the seed of the draws.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let temperature = self.temperature;
        ensure!(
            temperature >= 0.0 && temperature.is_finite(),
            Invalid,
            "the temperature must be 0 or more, not {temperature}"
        );
        ensure!(self.top_k > 0, Invalid, "top-k must be at least 1");
        ensure!(
            self.top_p > 0.0 && self.top_p <= 1.0,
            Invalid,
            "top-p must be above 0 and at most 1, not {}",
            self.top_p
        );
        Ok(())
    }

    /// The token at `step`.
    pub(super) fn choose(&self, logits: &[f32], step: usize) -> Result<u32> {
        let best = (0..logits.len()).fold(0, |best, id| if logits[id] > logits[best] { id } else { best });
        let sound = logits[best].is_finite() && !logits.iter().any(|logit| logit.is_nan());
        ensure!(
            sound,
            Invalid,
            "the logits for token {step} hold NaN or infinity; the weights may be damaged"
        );
        if self.temperature == 0.0 {
            return Ok(best as u32);
        }
        let share = |logit: &f32| f64::from((logit - logits[best]) / self.temperature).exp();
        let mut shares: Vec<(f64, usize)> = logits.iter().map(share).zip(0..).collect();
        let likelier = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        if self.top_k < shares.len() {
            shares.select_nth_unstable_by(self.top_k, likelier);
            shares.truncate(self.top_k);
        }
        let mut sum = total(&shares);
        if self.top_p < 1.0 {
            // Those below this are together less than what top-p leaves out, and need no sorting.
            let least = (sum * f64::from(1.0 - self.top_p) / shares.len() as f64).min(1.0);
            shares.retain(|share| share.0 >= least);
        }
        if shares.len() < logits.len() || self.top_p < 1.0 {
            shares.sort_unstable_by(likelier);
        }
        if self.top_p < 1.0 {
            shares.truncate(passing(&shares, sum * f64::from(self.top_p)) + 1);
            sum = total(&shares);
        }
        Ok(shares[passing(&shares, sum * f64::from(Noise::new(self.seed).uniform(step as u64)))].1 as u32)
    }
}

fn total(shares: &[(f64, usize)]) -> f64 {
    shares.iter().map(|share| share.0).sum()
}

/// The first place at which the shares so far are more than `left`.
fn passing(shares: &[(f64, usize)], mut left: f64) -> usize {
    let place = shares.iter().position(|share| {
        left -= share.0;
        left < 0.0
    });
    place.unwrap_or(shares.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_softmax_at_the_temperature() {
        // At temperature 2, logits of 2·ln(1), 2·ln(3) and -∞ give shares of 1/4, 3/4 and 0.
        let (sampling, logits) =
            (Sampling::default().temperature(2.0), [0.0, 2.0 * 3f32.ln(), f32::NEG_INFINITY]);
        let mut counts = [0i32; 3];
        (0..20_000).for_each(|step| counts[sampling.choose(&logits, step).unwrap() as usize] += 1);
        assert!((counts[1] - 15_000).abs() < 300 && counts[2] == 0, "{counts:?}");
    }

    #[test]
    fn top_k_and_top_p_keep_only_the_likeliest_in_their_proportions() {
        let (sampling, logits) = (Sampling::default().temperature(1.0), [0.1f32, 0.4, 0.2, 0.3].map(f32::ln));
        let cases = [
            (sampling.clone().top_k(2), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]),
            (sampling.clone().top_p(0.75), [0.0, 4.0 / 9.0, 2.0 / 9.0, 3.0 / 9.0]),
            (sampling.clone().top_k(3).top_p(0.75), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]),
            (sampling.top_p(0.01), [0.0, 1.0, 0.0, 0.0]),
        ];
        for (sampling, expected) in cases {
            let mut shares = [0.0f64; 4];
            (0..10_000).for_each(|step| shares[sampling.choose(&logits, step).unwrap() as usize] += 1e-4);
            let is_close = |(a, b): (&f64, f64)| (a - b).abs() < 0.02 && (*a == 0.0) == (b == 0.0);
            assert!(shares.iter().zip(expected).all(is_close), "{sampling:?}: {shares:?}");
        }
    }

    #[test]
    fn nan_logits_are_an_error() {
        assert!(Sampling::default().choose(&[1.0, f32::NAN], 0).is_err());
    }
}
