//! From fitnesses to an order, and to weights.
//!
//! Weighing members by rank makes an update independent of the scale of the fitness and of outliers. NaN ranks last,
//! and equals share their mean weight. A large generation is sorted by radix in memory that can be reused, because the
//! device waits meanwhile.

use std::hint::select_unpredictable;

/// Fewer members are sorted by comparison.
const MIN_RADIX: usize = 256;
/// The digits of the radix sort, which together hold a prefix.
const DIGITS: usize = 3;

/// A whole number that is the lower the better the fitness is. It ends in as many zeros as the fitness does.
#[inline]
fn key(fitness: f64) -> u64 {
    if fitness.is_sign_negative() { fitness.to_bits() } else { (1 << 63) - fitness.to_bits() }
}

/// The members from the best to the worst, with NaN last. Equals keep their order.
///
/// A GPU waits for this, and a sort by comparison of 65,536 members would take as long as their episodes. So would fresh
/// memory on some hosts, which is why a strategy keeps its ranking from one generation to the next.
#[derive(Default)]
pub struct Ranking {
    entries: Vec<Entry>,
    spare: Vec<Entry>,
    /// By rank: the first rank with the same fitness.
    firsts: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    /// While sorting, the leading bits in which keys differ. Afterwards, it is the same just for equal fitnesses.
    prefix: u32,
    member: u32,
}

impl Ranking {
    pub fn of(fitness: &[f64]) -> Self {
        let mut ranking = Self::default();
        ranking.sort(fitness);
        ranking
    }

    /// Ranks these members in place of the last.
    pub fn sort(&mut self, fitness: &[f64]) {
        let keys = fitness.iter().filter(|fitness| !fitness.is_nan()).map(|&fitness| key(fitness));
        let (least, most, ones) = keys.fold((u64::MAX, 0, 1 << 63), |(least, most, ones), key| {
            (key.min(least), key.max(most), ones | key)
        });
        let (range, zeros) = (most.saturating_sub(least), u64::trailing_zeros(ones));
        let shift = (u64::BITS - range.leading_zeros()).saturating_sub(31).max(zeros);
        let last = (range >> shift) as u32 + 1;
        let entry = |(&fitness, member): (&f64, u32)| Entry {
            prefix: if fitness.is_nan() { last } else { ((key(fitness) - least) >> shift) as u32 },
            member,
        };
        self.entries.clear();
        self.entries.extend(fitness.iter().zip(0..).map(entry));
        if fitness.len() < MIN_RADIX {
            self.entries.sort_by_key(|entry| entry.prefix);
        } else {
            self.radix_sort(last.ilog2() + 1);
        }
        // Sums of f32 rewards usually fit a prefix whole.
        if shift > zeros {
            self.break_ties(fitness);
        }
    }

    /// By prefixes of this many `bits`.
    fn radix_sort(&mut self, bits: u32) {
        let width = (bits as usize).div_ceil(DIGITS);
        let digit = |entry: &Entry, place: usize| (entry.prefix as usize >> (place * width)) % (1 << width);
        let mut counts = [[0u32; 1 << 32usize.div_ceil(DIGITS)]; DIGITS];
        for entry in &self.entries {
            (0..DIGITS).for_each(|place| counts[place][digit(entry, place)] += 1);
        }
        self.spare.resize(self.entries.len(), Entry::default());
        for (place, starts) in counts.iter_mut().enumerate() {
            starts[..1 << width].iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
            let sorted = &mut self.spare[..];
            for entry in &self.entries {
                let start = &mut starts[digit(entry, place)];
                sorted[*start as usize] = *entry;
                *start += 1;
            }
            std::mem::swap(&mut self.entries, &mut self.spare);
        }
    }

    /// Orders the entries with equal prefixes by their whole keys, and numbers the prefixes anew.
    fn break_ties(&mut self, fitness: &[f64]) {
        let whole =
            |entry: &Entry| Some(fitness[entry.member as usize]).filter(|fitness| !fitness.is_nan()).map(key);
        let mut number = 0;
        for run in self.entries.chunk_by_mut(|a, b| a.prefix == b.prefix) {
            run.sort_by_key(whole);
            for equals in run.chunk_by_mut(|a, b| whole(a) == whole(b)) {
                equals.iter_mut().for_each(|entry| entry.prefix = number);
                number += 1;
            }
        }
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().map(|entry| entry.member as usize)
    }

    /// Each member's `weight` by its rank, where 0 is the best. Equals share their mean.
    pub fn weights(&self, weight: impl Fn(usize) -> f64) -> Vec<f64> {
        let (mut weights, mut rank) = (vec![0.0; self.entries.len()], 0);
        for equals in self.entries.chunk_by(|a, b| a.prefix == b.prefix) {
            let mean = (rank..rank + equals.len()).map(&weight).sum::<f64>() / equals.len() as f64;
            equals.iter().for_each(|entry| weights[entry.member as usize] = mean);
            rank += equals.len();
        }
        weights
    }

    /// Sets every `stride`th of `utilities` to a member's, from 0.5 for the best to -0.5 for the worst.
    ///
    /// The mean rank of equals is halfway from their first to their last. Finding each in a pass of its own takes no
    /// branch, which the many ties of a large population would mispredict.
    pub fn center(&mut self, utilities: &mut [f32], stride: usize) {
        let (count, mut prefix, mut first) = (self.entries.len() as u32, u32::MAX, 0);
        self.firsts.clear();
        self.firsts.extend(self.entries.iter().zip(0..count).map(|(entry, rank)| {
            (prefix, first) = (entry.prefix, select_unpredictable(entry.prefix == prefix, first, rank));
            first
        }));
        let (step, mut prefix, mut last) = (0.5 / (count - 1) as f32, u32::MAX, 0);
        for ((entry, first), rank) in self.entries.iter().zip(&self.firsts).zip(0..count).rev() {
            (prefix, last) = (entry.prefix, select_unpredictable(entry.prefix == prefix, last, rank));
            utilities[entry.member as usize * stride] =
                ((count - 1) as i32 - (first + last) as i32) as f32 * step;
        }
    }
}

/// The first of the fittest, unless all are NaN.
pub fn fittest(fitness: &[f64]) -> Option<usize> {
    let sound = (0..fitness.len()).filter(|&member| !fitness[member].is_nan());
    sound.reduce(|best, next| if fitness[next] > fitness[best] { next } else { best })
}

/// From the lowest finite fitness to the highest. It is negative if there is none.
pub fn range(fitness: &[f64]) -> f64 {
    let finite = fitness.iter().copied().filter(|fitness| fitness.is_finite());
    finite.clone().fold(f64::NEG_INFINITY, f64::max) - finite.fold(f64::INFINITY, f64::min)
}

pub fn are_all_equal(fitness: &[f64]) -> bool {
    fitness.iter().all(|&other| other == fitness[0])
}

/// With a mean of 0 and a deviation of 1. NaN counts as the lowest finite fitness, and infinities as the nearest.
pub fn standardized(fitness: &[f64]) -> Vec<f64> {
    let finite = fitness.iter().copied().filter(|fitness| fitness.is_finite());
    let (least, most) = (finite.clone().fold(f64::MAX, f64::min), finite.fold(f64::MIN, f64::max));
    // The whole range may be beyond f64.
    let half_range = most / 2.0 - least / 2.0;
    if half_range < f64::MIN_POSITIVE {
        return Ranking::of(fitness).weights(|rank| 0.5 - rank as f64 / (fitness.len() - 1) as f64);
    }
    let (values, count) = (
        fitness.iter().map(|x| (x.max(least).min(most) / 2.0 - least / 2.0) / half_range),
        fitness.len() as f64,
    );
    let mean = values.clone().sum::<f64>() / count;
    let deviation = (values.clone().map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt();
    values.map(|x| (x - mean) / deviation).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_share_their_mean_rank_and_nan_is_last() {
        let mut utilities = [0.0; 5];
        Ranking::of(&[1.0, f64::NAN, 7.0, 1.0, f64::NEG_INFINITY]).center(&mut utilities, 1);
        assert_eq!(utilities, [0.125, -0.5, 0.5, 0.125, -0.25]);
        assert_eq!(standardized(&[f64::NAN, 2.0, 6.0, f64::INFINITY]), [-1.0, -1.0, 1.0, 1.0]);
        assert_eq!(standardized(&[f64::MAX, f64::MIN]), [1.0, -1.0]);
    }

    #[test]
    fn the_order_is_that_of_a_stable_sort_whatever_the_fitnesses_are_like() {
        let odd = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, f64::MAX, 5e-324];
        let shapes: [&dyn Fn(f64, usize) -> f64; 8] = [
            &|x, _| x,
            &|x, _| (3.0 * x).round(),
            &|x, _| f64::from((-900.0 + 0.01 * x) as f32),
            &|x, member| if member % 2 == 0 { x } else { 1.0 + (member % 5) as f64 * f64::EPSILON },
            &|x, _| -900.0 + 1e-9 * x,
            &|x, _| (200.0 * x).exp(),
            &|x, member| if member % 7 == 0 { odd[member / 7 % odd.len()] } else { x },
            &|_, member| if member == 1 { 2.0 } else { f64::NAN },
        ];
        for (shape, size) in
            shapes.into_iter().flat_map(|shape| [2, 255, 256, 5000].map(|size| (shape, size)))
        {
            let draw = |member| shape(crate::Noise::new(1).normal(member as u64).into(), member);
            let (fitness, mut expected) = (Vec::from_iter((0..size).map(draw)), Vec::from_iter(0..size));
            expected.sort_by(|&a, &b| {
                let (a, b) = (fitness[a], fitness[b]);
                b.partial_cmp(&a).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            });
            let (mut ranking, mut utilities) = (Ranking::of(&fitness), vec![0.0; size]);
            assert_eq!(Vec::from_iter(ranking.members()), expected);

            ranking.center(&mut utilities, 1);
            let mean_ranks = ranking.weights(|rank| rank as f64);
            for member in (0..size).step_by(size / 40 + 1) {
                let beats = |a: f64, b: f64| a > b || (b.is_nan() && !a.is_nan());
                let better = fitness.iter().filter(|&&other| beats(other, fitness[member])).count();
                let worse = fitness.iter().filter(|&&other| beats(fitness[member], other)).count();
                let rank = (better + size - 1 - worse) as f64 / 2.0;
                assert_eq!(mean_ranks[member], rank);
                assert!((f64::from(utilities[member]) - (0.5 - rank / (size - 1) as f64)).abs() < 1e-7);
            }
        }
    }
}
