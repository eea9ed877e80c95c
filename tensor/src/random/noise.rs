//! Counter-based random numbers.
//!
//! A number is a pure function of a key and an index, so there is no state to share or advance, and results do not
//! depend on how work is divided among threads. `fork` derives an independent key from a label. For the distributions
//! of `rand`, see `rng.rs`.

/// A random stream in which any element can be computed without those before it.
///
/// The generator is Threefry-2x32 with 20 rounds. It needs only 32-bit additions, rotations and
/// exclusive ors, so a shader can produce the same bits. The streams never change between releases.
///
/// ```
/// # use neurula_tensor::Noise;
/// let (seed, generation, member) = (7, 12, 3);
/// let noise = Noise::new(seed).fork(generation).fork(member);
/// assert_eq!(noise.uniform(1000), noise.uniform(1000));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Noise([u32; 2]);

impl Noise {
    /// The stream of a seed.
    pub fn new(seed: u64) -> Self {
        Self(halves(seed))
    }

    /// An independent stream for `label`, such as a generation, a member or a tensor's index.
    #[inline]
    pub fn fork(self, label: u64) -> Self {
        // Another key than the one for elements, so that a fork's key is never a drawn number.
        Self(threefry([!self.0[0], self.0[1] ^ 0x9e37_79b9], halves(label)))
    }

    /// The 64 random bits at `index`.
    #[inline]
    pub fn bits(self, index: u64) -> u64 {
        let [low, high] = threefry(self.0, halves(index));
        u64::from(high) << 32 | u64::from(low)
    }

    /// The number at `index`, uniform in `[0, 1)`.
    #[inline]
    pub fn uniform(self, index: u64) -> f32 {
        unit(threefry(self.0, halves(index / 2))[index as usize % 2])
    }

    /// The number at `index`, normal with mean 0 and deviation 1.
    pub fn normal(self, index: u64) -> f32 {
        let [radius, angle] = threefry(self.0, halves(index)).map(unit);
        (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f32::consts::TAU * angle).cos()
    }

    /// Sets `values[i]` to [`Noise::uniform`] at `i`, stretched from `low` to `high`.
    pub fn fill_uniform(self, values: &mut [f32], low: f32, high: f32) {
        let stretch = |unit: f32| low + (high - low) * unit;
        let count = values.len() as u64;
        let (pairs, rest) = values.as_chunks_mut::<2>();
        for (index, pair) in pairs.iter_mut().enumerate() {
            let [first, second] = threefry(self.0, halves(index as u64));
            *pair = [stretch(unit(first)), stretch(unit(second))];
        }
        if let [last] = rest {
            *last = stretch(self.uniform(count - 1));
        }
    }
}

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

fn unit(bits: u32) -> f32 {
    (bits >> 8) as f32 / (1 << 24) as f32
}

#[inline(always)]
fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let (mut a, mut b) = (counter[0].wrapping_add(keys[0]), counter[1].wrapping_add(keys[1]));
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[group % 3]);
        b = b.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    [a, b]
}

/// What neurula's other crates need of a [`Noise`], and its users do not.
pub trait NoiseInternals: Sized {
    /// The generator's key, for kernels that draw the same numbers.
    fn key(self) -> [u32; 2];
}

impl NoiseInternals for Noise {
    fn key(self) -> [u32; 2] {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected words come from JAX's `threefry_2x32`.
    #[test]
    fn the_generator_is_threefry() {
        assert_eq!(threefry([0, 0], [0, 0]), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(
            threefry([0x1319_8a2e, 0x0370_7344], [0x243f_6a88, 0x85a3_08d3]),
            [0xc492_3a9c, 0x483d_f7a0]
        );
    }

    #[test]
    fn filling_equals_addressing_by_element() {
        let (noise, mut values) = (Noise::new(3).fork(1), [0.0; 7]);
        noise.fill_uniform(&mut values, 0.0, 1.0);
        assert_eq!(values, std::array::from_fn(|index| noise.uniform(index as u64)));
    }

    #[test]
    fn forks_are_uncorrelated_standard_normals() {
        let (a, b) = (Noise::new(1).fork(0), Noise::new(1).fork(1));
        let mean = |f: &dyn Fn(u64) -> f32| (0..100_000).map(|i| f64::from(f(i))).sum::<f64>() / 1e5;
        assert!(mean(&|i| a.normal(i)).abs() < 0.015);
        assert!((mean(&|i| a.normal(i).powi(2)) - 1.0).abs() < 0.02);
        assert!(mean(&|i| a.normal(i) * b.normal(i)).abs() < 0.015);
    }
}
