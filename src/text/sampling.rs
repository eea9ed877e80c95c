//! Choosing the next token.

use neurula_tensor::ensure;

use crate::{Noise, Result};

/// How tokens are chosen. The default takes the likeliest, for up to 32 tokens.
#[derive(Clone, Debug)]
pub struct Sampling {
    pub(super) max_tokens: usize,
    temperature: f32,
    seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { max_tokens: 32, temperature: 0.0, seed: 0 }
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
        let shares = logits.iter().map(|logit| f64::from((logit - logits[best]) / self.temperature).exp());
        let mut left = shares.clone().sum::<f64>() * f64::from(Noise::new(self.seed).uniform(step as u64));
        let drawn = shares.into_iter().position(|share| {
            left -= share;
            left < 0.0
        });
        Ok(drawn.unwrap_or(best) as u32)
    }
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
    fn nan_logits_are_an_error() {
        assert!(Sampling::default().choose(&[1.0, f32::NAN], 0).is_err());
    }
}
