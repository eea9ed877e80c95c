//! [`Noise`] as a generator for the `rand` crate.
//!
//! `NoiseRng` adds a counter to the key, so unlike with `Noise` itself, what it gives depends on the order of the
//! draws. It is for code on the host that wants ranges, shuffles or other distributions.

use std::convert::Infallible;

use rand::{TryRng, rand_core::utils::fill_bytes_via_next_word};

use crate::Noise;

/// A [`rand`] generator that walks through a [`Noise`]: its draws are [`Noise::bits`] at 0, 1, 2 and so on.
///
/// The same noise gives the same samples on any thread or rank. They also depend on the versions of `rand` and of
/// whichever crate has the distribution.
///
/// ```
/// # use neurula_tensor::Noise;
/// use rand::RngExt;
///
/// let (seed, tick) = (7, 1200);
/// let roll = || Noise::new(seed).fork(tick).rng().random_range(1..=6);
/// assert_eq!(roll(), roll());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoiseRng {
    noise: Noise,
    index: u64,
}

impl Noise {
    /// A generator for the distributions of [`rand`]. Each call starts at the same place, so [fork](Noise::fork) the
    /// noise for each independent use.
    pub fn rng(self) -> NoiseRng {
        NoiseRng { noise: self, index: 0 }
    }
}

impl TryRng for NoiseRng {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.try_next_u64().map(|bits| bits as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        let bits = self.noise.bits(self.index);
        self.index = self.index.wrapping_add(1);
        Ok(bits)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    /// The first word is JAX's `threefry_2x32` of a zero key and counter.
    #[test]
    fn the_generator_walks_through_the_bits_of_its_noise() {
        let (noise, mut bytes) = (Noise::new(0), [0; 11]);
        let mut rng = noise.rng();
        assert_eq!(rng.next_u64(), 0x99ba_4efe_6b20_0159);
        assert_eq!(rng.next_u32(), noise.bits(1) as u32);
        rng.fill_bytes(&mut bytes);
        assert_eq!(bytes, [2, 3].map(|index| noise.bits(index).to_le_bytes()).as_flattened()[..11]);
        assert_eq!(rng.next_u64(), noise.bits(4));
    }
}
