//! Weights that differ from the shared ones by noise which is made from a seed, and never stored.
//!
//! An agent keeps four numbers in place of a genome: two for the key, a scale and a rank. A matrix's noise has low
//! rank, so a backend multiplies by the shared weights and adds a small correction for each agent. The noise comes from
//! the cheap hash of `Stream`, not from Threefry.

use crate::{Noise, Parameter, Result, ensure};

/// The highest rank of a perturbation.
pub const MAX_RANK: usize = 8;
/// The numbers that a backend keeps for a perturbation.
pub const PERTURBATION_LENGTH: usize = 4;

/// What sets one agent's weights apart from its network's.
///
/// Each matrix `W` of a product or a lookup becomes `W + (scale/√rank)·A·Bᵀ`, and every other tensor gets `scale`
/// times noise in each element. Frozen layers and a normaliser's statistics get none. The noise is bell-shaped
/// with a deviation of 1, and is the same on every backend, bit for bit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Perturbation {
    /// Two numbers of 24 bits, which `f32` can carry.
    key: [u32; 2],
    scale: f32,
    rank: usize,
}

/// The noise of one tensor of one agent. A matrix has A's first column, then B's, and so on for each rank. Any
/// other tensor is in the order of its transposed [`matrix`](Parameter::matrix).
#[derive(Clone, Copy, Debug)]
pub struct Stream(pub [u32; 2]);

impl Stream {
    /// The multipliers of the hash.
    pub const MIXERS: [u32; 2] = [0x7feb_352d, 0x846c_a68b];
    /// One over the deviation of a sum of four random bytes.
    pub const UNIT: f32 = 0.006_765_875;

    /// A tenth of the work of a normal number, so that a kernel can afford one for each output.
    pub fn at(self, index: usize) -> f32 {
        let mix = |x: u32| {
            let x = Self::MIXERS
                .into_iter()
                .zip([16, 15])
                .fold(x, |x, (by, shift)| (x ^ x >> shift).wrapping_mul(by));
            x ^ x >> 16
        };
        let bytes = mix(mix(self.0[0].wrapping_add(index as u32)) ^ self.0[1]).to_le_bytes();
        (bytes.into_iter().map(i32::from).sum::<i32>() - 510) as f32 * Self::UNIT
    }
}

impl Perturbation {
    /// Of rank 1. The same `noise` with the opposite `scale` is the mirror image.
    pub fn new(noise: Noise, scale: f32) -> Self {
        let bits = noise.bits(0);
        Self { key: [bits as u32 >> 8, (bits >> 40) as u32], scale, rank: 1 }
    }

    /// Sets the rank.
    pub fn rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }
}

/// What neurula's other crates need of a [`Perturbation`], and its users do not.
#[allow(missing_docs, reason = "it is internal")]
pub trait PerturbationInternals: Sized {
    fn check(&self) -> Result<()>;

    fn to_numbers(self) -> [f32; PERTURBATION_LENGTH];

    fn from_numbers(numbers: &[f32]) -> Self;

    /// The rank, and the factor on the noise of `parameter`, which is 0 if it is not learned.
    fn terms(&self, parameter: &Parameter) -> (usize, f32);

    /// That of the parameter at `index`.
    fn stream(&self, index: usize) -> Stream;

    /// Adds it to the row-major values of the parameter at `index`.
    fn add_to(&self, parameter: (usize, &Parameter), values: &mut [f32]);
}

impl PerturbationInternals for Perturbation {
    fn check(&self) -> Result<()> {
        let (Self { scale, rank, .. }, most) = (*self, MAX_RANK);
        ensure!(scale.is_finite(), Invalid, "a perturbation's scale must be finite, not {scale}");
        ensure!(
            (1..=most).contains(&rank),
            Invalid,
            "a perturbation's rank must be from 1 to {most}, not {rank}"
        );
        Ok(())
    }

    fn to_numbers(self) -> [f32; PERTURBATION_LENGTH] {
        [self.key[0] as f32, self.key[1] as f32, self.scale, self.rank as f32]
    }

    fn from_numbers(numbers: &[f32]) -> Self {
        let rank = (numbers[3] as usize).clamp(1, MAX_RANK);
        Self { key: [numbers[0] as u32, numbers[1] as u32], scale: numbers[2], rank }
    }

    fn terms(&self, parameter: &Parameter) -> (usize, f32) {
        let divisor = if parameter.is_matrix { (self.rank as f32).sqrt() } else { 1.0 };
        (self.rank, if parameter.is_learned() { self.scale / divisor } else { 0.0 })
    }

    fn stream(&self, index: usize) -> Stream {
        const SPREAD: u32 = 0x9e37_79b9;
        Stream([
            self.key[0].wrapping_mul(SPREAD),
            self.key[1].wrapping_add((index as u32).wrapping_mul(SPREAD)),
        ])
    }

    fn add_to(&self, (index, parameter): (usize, &Parameter), values: &mut [f32]) {
        let ([rows, columns], (rank, scale), stream) =
            (parameter.matrix(), self.terms(parameter), self.stream(index));
        if !parameter.is_matrix {
            let noise = |element: usize| stream.at(element % columns * rows + element / columns);
            return values
                .iter_mut()
                .enumerate()
                .for_each(|(element, value)| *value += scale * noise(element));
        }
        for first in (0..rank).map(|term| term * (rows + columns)) {
            let across: Vec<_> = (0..columns).map(|column| stream.at(first + rows + column)).collect();
            for (row, values) in values.chunks_mut(columns).enumerate() {
                let factor = scale * stream.at(first + row);
                values.iter_mut().zip(&across).for_each(|(value, across)| *value += factor * across);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_are_uncorrelated_with_a_deviation_of_one() {
        let stream = |seed, tensor| Perturbation::new(Noise::new(seed), 1.0).stream(tensor);
        let mean = |f: &dyn Fn(usize) -> f32| (0..200_000).map(|i| f64::from(f(i))).sum::<f64>() / 2e5;
        let own = stream(1, 0);
        assert!(mean(&|i| own.at(i)).abs() < 0.01 && (mean(&|i| own.at(i).powi(2)) - 1.0).abs() < 0.01);
        for (other, lag) in [(own, 1), (own, 256), (stream(1, 1), 0), (stream(2, 0), 0)] {
            assert!(mean(&|i| own.at(i) * other.at(i + lag)).abs() < 0.01);
        }
    }
}
