//! Choosing the next token.
//!
//! `Sampling` holds the user's options, and makes a `TokenSampling` for each step, with a random number that depends
//! only on the seed and the step. The backend that has the logits applies it, so only the token comes back.

use neurula_tensor::{TokenSampling, ensure};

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

    /// Draws only among the `top_k` likeliest tokens, and any that tie with the last of them.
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

    /// The rule for the token at `step`.
    pub(super) fn draw(&self, step: usize) -> TokenSampling {
        let Self { temperature, top_k, top_p, .. } = *self;
        TokenSampling { temperature, top_k, top_p, place: Noise::new(self.seed).uniform(step as u64) }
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
        (0..20_000).for_each(|step| counts[sampling.draw(step).choose(&logits).unwrap() as usize] += 1);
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
            (0..10_000)
                .for_each(|step| shares[sampling.draw(step).choose(&logits).unwrap() as usize] += 1e-4);
            let is_close = |(a, b): (&f64, f64)| (a - b).abs() < 0.02 && (*a == 0.0) == (b == 0.0);
            assert!(shares.iter().zip(expected).all(is_close), "{sampling:?}: {shares:?}");
        }
    }
}
