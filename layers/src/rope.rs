//! The frequencies of rotary position embedding.
//!
//! RoPE turns pairs of elements of the queries and keys by angles that grow with position, so that scores depend on the
//! distance between steps. The scalings for longer contexts each come down to a factor by which a pair is slowed.
//! `Rope` is an option of `Attention`, not a layer, and the backends get only the resulting `Rotation`.

use std::f64::consts::TAU;

use neurula_tensor::{Result, Rotation, ensure};
use serde::{Deserialize, Serialize};

/// Rotary position embedding. The two halves of the part of a head that turns pair up, as in transformers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rope {
    base: f64,
    width: Option<usize>,
    amplitude: f32,
    scaling: Option<Scaling>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Scaling {
    Linear { factor: f64 },
    Llama3 { factor: f64, low: f64, high: f64, context: f64 },
    Yarn { factor: f64, slow: f64, fast: f64, context: f64, truncate: bool },
    Factors(Vec<f64>),
}

impl Rope {
    /// Pair `i` of `n` elements turns by `base^(-2i/n)` radians a step. 10,000 is usual.
    pub fn new(base: f64) -> Self {
        Self { base, width: None, amplitude: 1.0, scaling: None }
    }

    /// Turns only the first `width` elements of each head.
    pub fn partial(self, width: usize) -> Self {
        Self { width: Some(width), ..self }
    }

    /// Multiplies the elements that turn by `amplitude`.
    pub fn amplitude(self, amplitude: f32) -> Self {
        Self { amplitude, ..self }
    }

    /// Slows every pair by `factor`.
    pub fn linear(self, factor: f64) -> Self {
        Self { scaling: Some(Scaling::Linear { factor }), ..self }
    }

    /// Slows each pair by a factor of its own.
    pub fn factors(self, factors: &[f64]) -> Self {
        Self { scaling: Some(Scaling::Factors(factors.to_vec())), ..self }
    }

    /// Llama 3's scaling. Pairs that make fewer than `low` turns in `context` steps slow by `factor`,
    /// those that make more than `high` stay as they are, and those between are blended.
    pub fn llama3(self, factor: f64, low: f64, high: f64, context: usize) -> Self {
        Self { scaling: Some(Scaling::Llama3 { factor, low, high, context: context as f64 }), ..self }
    }

    /// YaRN, which does the same between `slow` and `fast` turns, usually 1 and 32, but blends by a pair's
    /// index. If `truncate`, as is usual, the blend starts and ends on whole pairs. This also sets the
    /// [amplitude](Rope::amplitude) to `1 + ln(factor) / 10`.
    pub fn yarn(self, factor: f64, [slow, fast]: [f64; 2], context: usize, truncate: bool) -> Self {
        let scaling = Some(Scaling::Yarn { factor, slow, fast, context: context as f64, truncate });
        Self { scaling, amplitude: (1.0 + factor.max(1.0).ln() / 10.0) as f32, ..self }
    }

    fn unscaled(&self, pair: usize, width: usize) -> f64 {
        self.base.powf(-2.0 * pair as f64 / width as f64)
    }

    /// What the graph's RoPE operations take, for heads of this size.
    pub fn rotation(&self, head_size: usize) -> Result<Rotation> {
        let slowing = self.slowing(head_size)?;
        let frequency = |(pair, factor): (usize, &f64)| self.unscaled(pair, 2 * slowing.len()) / factor;
        let frequencies: Vec<_> = slowing.iter().enumerate().map(frequency).collect();
        Ok(Rotation::new(&frequencies).head(head_size).amplitude(self.amplitude))
    }
}

/// What neurula's other crates need of a [`Rope`], and its users do not.
pub trait RopeInternals: Sized {
    /// How much each pair of a head of this size is slowed.
    fn slowing(&self, head_size: usize) -> Result<Vec<f64>>;
}

impl RopeInternals for Rope {
    fn slowing(&self, head_size: usize) -> Result<Vec<f64>> {
        let (width, base) = (self.width.unwrap_or(head_size), self.base);
        ensure!(width.is_multiple_of(2), Invalid, "RoPE needs an even head size, not {width}");
        ensure!(width <= head_size, Invalid, "RoPE cannot turn {width} elements of a head of {head_size}");
        ensure!(base > 0.0 && base.is_finite(), Invalid, "the RoPE base {base} is not above 0");
        let blend = |kept: f64, factor: f64| (kept + (1.0 - kept) / factor).recip();
        let slowing = |pair: usize| match self.scaling {
            Some(Scaling::Linear { factor }) => factor,
            Some(Scaling::Llama3 { factor, low, high, context }) => {
                let turns = context * self.unscaled(pair, width) / TAU;
                blend(((turns - low) / (high - low)).clamp(0.0, 1.0), factor)
            }
            Some(Scaling::Yarn { factor, slow, fast, context, truncate }) => {
                let [first, last] = [fast, slow]
                    .map(|turns| width as f64 * (context / (turns * TAU)).ln() / (2.0 * base.ln()));
                let (first, last) = if truncate { (first.floor(), last.ceil()) } else { (first, last) };
                let (first, last) = (first.max(0.0), last.min(width as f64 - 1.0));
                let length = if first == last { 1e-3 } else { last - first };
                blend(1.0 - ((pair as f64 - first) / length).clamp(0.0, 1.0), factor)
            }
            _ => 1.0,
        };
        let Some(Scaling::Factors(factors)) = &self.scaling else {
            return Ok((0..width / 2).map(slowing).collect());
        };
        ensure!(
            2 * factors.len() == width,
            Invalid,
            "RoPE has {} factors for {} pairs",
            factors.len(),
            width / 2
        );
        Ok(factors.clone())
    }
}
