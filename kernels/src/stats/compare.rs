//! The sums from which the distance between two runs of values follows, in `f64`.
//!
//! Both sides are decoded a block at a time, so they may have different dtypes and are never widened whole. Positions
//! that are not finite are counted and left out of the sums, and the sums of parts can be merged. `Leeway` checks
//! instead that every difference is within a tolerance.

use fearless_simd::{Level, f64x8, prelude::*};
use neurula_tensor::{DType, DTypeInternals};

use crate::simd::{
    dispatch::dispatch,
    vector::{Element, LANES, store, with_element},
};

/// The elements that are decoded at a time: whole blocks of every format.
const BLOCK: usize = 1024;

/// Values of one dtype. They start with a whole block.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    /// How they are stored.
    pub dtype: DType,
    /// At least as many bytes as are read.
    pub bytes: &'a [u8],
}

impl Run<'_> {
    /// The same without its first `count` values, which must be whole blocks.
    #[inline]
    pub fn after(self, count: usize) -> Self {
        Self { bytes: &self.bytes[self.dtype.bytes(count)..], ..self }
    }

    /// Whether `f32` holds every value of its dtype.
    fn fits_f32(self) -> bool {
        !matches!(self.dtype, DType::F64 | DType::I64 | DType::I32 | DType::U64 | DType::U32 | DType::C64)
    }

    pub(crate) fn decode(self, level: Level, values: &mut [f32]) {
        let whole = if DType::WEIGHTS.contains(&self.dtype) { values.len() / LANES * LANES } else { 0 };
        if whole > 0 {
            with_element!(self.dtype, E => dispatch!(level, simd => {
                for (values, bytes) in values[..whole].chunks_exact_mut(LANES).zip(self.bytes.chunks_exact(LANES * E::SIZE)) {
                    store(E::widen(simd, bytes), values, 0);
                }
            }));
        }
        self.dtype.decode(self.after(whole).bytes, &mut values[whole..]);
    }

    /// What `f64` lacks of the value at `index`, which it has as `rounded`.
    fn remainder(self, index: usize, rounded: f64) -> f64 {
        let bytes = || self.bytes.as_chunks().0[index];
        match self.dtype {
            DType::I64 => (i128::from(i64::from_le_bytes(bytes())) - rounded as i128) as f64,
            DType::U64 | DType::C64 => (i128::from(u64::from_le_bytes(bytes())) - rounded as i128) as f64,
            _ => 0.0,
        }
    }
}

/// Sums over the positions at which both `a` and `b` are finite, and counts over all.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the products are named for their factors")]
pub struct Sums {
    pub count: usize,
    /// The four sums of products are of values times 2 to the minus this, which keeps those of f64 within range.
    pub exponent: i32,
    pub aa: f64,
    pub bb: f64,
    pub ab: f64,
    /// Of the squared differences.
    pub gaps: f64,
    pub largest_gap: f64,
    pub changed: usize,
    /// The positions that were skipped; those at which `a` is not finite, and `b`; and those that changed.
    pub skipped: usize,
    pub non_finite: [usize; 2],
    pub skipped_changes: usize,
}

impl Sums {
    pub(crate) fn of(level: Level, sides: [Run<'_>; 2], count: usize) -> Self {
        let (mut sums, mut blocks) = (Self::default(), [[0.0; BLOCK]; 2]);
        for start in (0..count).step_by(BLOCK) {
            let (length, sides) = (BLOCK.min(count - start), sides.map(|side| side.after(start)));
            let quick = sides.iter().all(|side| side.fits_f32()).then(|| {
                for (side, block) in sides.iter().zip(&mut blocks) {
                    side.decode(level, &mut block[..length]);
                    block[length..length.next_multiple_of(LANES)].fill(0.0);
                }
                let [a, b] = blocks.each_ref().map(|block| &block[..length.next_multiple_of(LANES)]);
                Self { count: length, ..dispatch!(level, simd => Self::of_finite(simd, a, b)) }
            });
            // No square of an `f32` overflows an `f64`.
            let sound = quick.filter(|quick| (quick.aa + quick.bb).is_finite());
            sums = sums.merge(sound.unwrap_or_else(|| Self::one_by_one(sides, length)));
        }
        sums
    }

    #[inline(always)]
    fn of_finite<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> Self {
        let [mut aa, mut bb, mut ab, mut gaps, mut largest] = [f64x8::splat(simd, 0.0); 5];
        for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
            let (a, b) =
                (f64x8::load_array(simd, a.map(f64::from)), f64x8::load_array(simd, b.map(f64::from)));
            let square = (a - b) * (a - b);
            (aa, bb, ab) = (a.mul_add(a, aa), b.mul_add(b, bb), a.mul_add(b, ab));
            (gaps, largest) = (gaps + square, largest.max(square));
        }
        Self {
            aa: aa.reduce_sum(),
            bb: bb.reduce_sum(),
            ab: ab.reduce_sum(),
            gaps: gaps.reduce_sum(),
            largest_gap: largest.reduce_max().sqrt(),
            changed: a.iter().zip(b).fold(0u32, |count, (a, b)| count.wrapping_add(u32::from(a != b)))
                as usize,
            ..Self::default()
        }
    }

    #[cold]
    fn one_by_one(sides: [Run<'_>; 2], count: usize) -> Self {
        let (mut sums, mut values) = (Self { count, ..Self::default() }, [[0.0; BLOCK]; 2]);
        sides
            .iter()
            .zip(&mut values)
            .for_each(|(side, values)| side.dtype.decode_f64(side.bytes, &mut values[..count]));
        let sizes = values.iter().flat_map(|values| &values[..count]).map(|value| value.abs());
        let largest = sizes.filter(|size| size.is_finite()).fold(0.0, f64::max);
        if largest > 0.0 && !(1e-100..1e100).contains(&largest) {
            sums.exponent = (largest.log2() as i32).clamp(-1000, 1000);
        }
        let scale = 0.5f64.powi(sums.exponent);
        for (index, (&a, &b)) in values[0][..count].iter().zip(&values[1]).enumerate() {
            if a.is_finite() && b.is_finite() {
                let gap = (a - b + (sides[0].remainder(index, a) - sides[1].remainder(index, b))).abs();
                let (a, b) = (a * scale, b * scale);
                let scaled_gap = if gap.is_finite() { gap * scale } else { a - b };
                (sums.aa, sums.bb, sums.ab) = (sums.aa + a * a, sums.bb + b * b, sums.ab + a * b);
                (sums.gaps, sums.largest_gap) =
                    (sums.gaps + scaled_gap.powi(2), sums.largest_gap.max(gap.min(f64::MAX)));
                sums.changed += usize::from(gap != 0.0);
            } else {
                let has_changed = usize::from(a != b && !(a.is_nan() && b.is_nan()));
                (sums.skipped, sums.skipped_changes) = (sums.skipped + 1, sums.skipped_changes + has_changed);
                sums.changed += has_changed;
                sums.non_finite
                    .iter_mut()
                    .zip([a, b])
                    .for_each(|(count, value)| *count += usize::from(!value.is_finite()));
            }
        }
        sums
    }

    /// Those of two runs end to end.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        let exponents =
            [self, other].into_iter().filter(|sums| sums.aa + sums.bb > 0.0).map(|sums| sums.exponent);
        let exponent = exponents.max().unwrap_or(0);
        let [ours, theirs] = [self, other].map(|sums| 0.25f64.powi((exponent - sums.exponent).max(0)));
        Self {
            count: self.count + other.count,
            exponent,
            aa: ours * self.aa + theirs * other.aa,
            bb: ours * self.bb + theirs * other.bb,
            ab: ours * self.ab + theirs * other.ab,
            gaps: ours * self.gaps + theirs * other.gaps,
            largest_gap: self.largest_gap.max(other.largest_gap),
            changed: self.changed + other.changed,
            skipped: self.skipped + other.skipped,
            non_finite: [0, 1].map(|side| self.non_finite[side] + other.non_finite[side]),
            skipped_changes: self.skipped_changes + other.skipped_changes,
        }
    }
}

/// Sets `values` to `scale · (b - a)`.
pub fn differences(level: Level, [a, b]: [Run<'_>; 2], scale: f32, values: &mut [f32]) {
    let mut block = [0.0; BLOCK];
    for (start, values) in (0..).step_by(BLOCK).zip(values.chunks_mut(BLOCK)) {
        b.after(start).decode(level, values);
        a.after(start).decode(level, &mut block[..values.len()]);
        dispatch!(level, _ => values.iter_mut().zip(&block).for_each(|(b, a)| *b = scale * (*b - a)));
    }
}

/// How far two runs may be apart at a position.
#[derive(Clone, Copy)]
pub struct Leeway {
    /// This share of the largest magnitude among the position's group.
    pub share: f32,
    /// And this much more.
    pub floor: f32,
    /// The positions in a group: 1 or 256.
    pub group: usize,
}

impl Leeway {
    /// A NaN breaks no bound.
    pub(crate) fn covers(self, level: Level, sides: [Run<'_>; 2], count: usize) -> bool {
        let mut blocks = [[0.0; BLOCK]; 2];
        (0..count).step_by(BLOCK).all(|start| {
            let length = BLOCK.min(count - start);
            (0..2).for_each(|side| sides[side].after(start).decode(level, &mut blocks[side][..length]));
            let [a, b] = blocks.each_ref().map(|block| &block[..length]);
            let breaks = |a: f32, b: f32, size: f32| u32::from((a - b).abs() > self.share * size + self.floor);
            let broken: u32 = dispatch!(level, _ => if self.group == 1 {
                a.iter().zip(b).map(|(&a, &b)| breaks(a, b, a.abs().max(b.abs()))).fold(0, u32::wrapping_add)
            } else {
                let in_group = |(a, b): (&[f32], &[f32])| {
                    // The bits of magnitudes have their order.
                    let size = f32::from_bits(a.iter().chain(b).fold(0, |most, value| value.abs().to_bits().max(most)));
                    a.iter().zip(b).map(|(&a, &b)| breaks(a, b, size)).fold(0, u32::wrapping_add)
                };
                a.chunks(self.group).zip(b.chunks(self.group)).map(in_group).sum()
            });
            broken == 0
        })
    }
}

#[cfg(test)]
mod tests {
    use neurula_tensor::{Noise, Tensor};

    use super::*;
    use crate::Cpu;

    #[test]
    fn sums_match_plain_loops_at_every_length_and_with_a_nan() {
        for (cpu, length) in Cpu::instruction_sets()
            .into_iter()
            .flat_map(|cpu| [1, 15, 17, 1024, 2071].map(|length| (cpu, length)))
        {
            let tensors = [DType::BF16, DType::F16].map(|dtype| {
                let mut values = vec![0.0; length];
                Noise::new(1).fill_uniform(&mut values, -1.0, 1.0);
                values.iter_mut().skip(1500).take(1).for_each(|value| *value = f32::NAN);
                Tensor::encoded(&[length], dtype, &values).unwrap()
            });
            let sums = cpu.compare(
                tensors.each_ref().map(|tensor| Run { dtype: tensor.dtype(), bytes: tensor.bytes() }),
                length,
            );
            let pairs = tensors[0]
                .to_vec()
                .into_iter()
                .zip(tensors[1].to_vec())
                .map(|(a, b)| (f64::from(a), f64::from(b)));
            let pairs: Vec<_> = pairs.filter(|(a, _)| a.is_finite()).collect();
            let sum = |term: fn(f64, f64) -> f64| pairs.iter().map(|&(a, b)| term(a, b)).sum::<f64>();
            let expected =
                [sum(|a, _| a * a), sum(|_, b| b * b), sum(|a, b| a * b), sum(|a, b| (a - b).powi(2))];
            for (actual, expected) in [sums.aa, sums.bb, sums.ab, sums.gaps].into_iter().zip(expected) {
                assert!((actual - expected).abs() <= 1e-12 * expected, "{cpu:?} {length}");
            }
            assert_eq!(sums.largest_gap, pairs.iter().map(|(a, b)| (a - b).abs()).fold(0.0, f64::max));
            assert_eq!(
                (sums.changed, sums.skipped),
                (sum(|a, b| f64::from(a != b)) as usize, length - pairs.len())
            );
        }
    }
}
