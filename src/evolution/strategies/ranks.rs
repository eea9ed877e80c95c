//! From fitnesses to an order, and to weights.

/// Fewer members are sorted by comparison alone.
const MIN_RADIX: usize = 256;

/// A whole number that is the lower the better the fitness is, and the highest for NaN.
#[inline]
fn key(fitness: f64) -> u64 {
    // Adding zero makes -0 equal to 0.
    let bits = (fitness + 0.0).to_bits();
    let key = if bits >> 63 == 1 { bits } else { bits ^ (u64::MAX >> 1) };
    if fitness.is_nan() { u64::MAX } else { key }
}

/// The members from the best to the worst. Equals keep their order.
pub struct Ranking<'a> {
    fitness: &'a [f64],
    entries: Vec<Entry>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    /// The leading bits of its key, as far as keys differ. Equal fitnesses have equal prefixes.
    prefix: u32,
    member: u32,
}

impl<'a> Ranking<'a> {
    /// A GPU waits for this, and a sort by comparison of 65,536 members would be a quarter of their generation. Two passes
    /// of a radix sort leave only the few with equal prefixes to be compared.
    pub fn of(fitness: &'a [f64]) -> Self {
        let bits = if fitness.len() < MIN_RADIX { 0 } else { (fitness.len().ilog2() / 2 + 3).min(12) };
        let keys = || fitness.iter().map(|&fitness| key(fitness));
        let widen = |(least, most): (u64, u64), key: u64| {
            (least.min(key), most.max(if key < u64::MAX { key } else { 0 }))
        };
        let (least, most) = keys().fold((u64::MAX, 0), widen);
        let shift = (u64::BITS - most.saturating_sub(least).leading_zeros()).saturating_sub(2 * bits).min(63);
        let entry = |(key, member): (u64, u32)| Entry {
            prefix: ((key - least) >> shift).min((1 << (2 * bits)) - 1) as u32,
            member,
        };
        let mut entries = Vec::from_iter(keys().zip(0..).map(entry));
        if bits > 0 {
            let mut spare = vec![Entry::default(); entries.len()];
            distribute(&entries, &mut spare, 0, bits);
            distribute(&spare, &mut entries, bits, bits);
        }
        for run in entries.chunk_by_mut(|a, b| a.prefix == b.prefix).filter(|run| run.len() > 1) {
            run.sort_by_key(|entry| key(fitness[entry.member as usize]));
        }
        Self { fitness, entries }
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().map(|entry| entry.member as usize)
    }

    /// Each member's `weight` by its rank, where 0 is the best. Equals share their mean.
    pub fn weights(&self, weight: impl Fn(usize) -> f64) -> Vec<f64> {
        let (mut weights, mut rank) = (vec![0.0; self.fitness.len()], 0);
        let key = |entry: &Entry| key(self.fitness[entry.member as usize]);
        for equals in self.entries.chunk_by(|a, b| a.prefix == b.prefix && key(a) == key(b)) {
            let mean = match equals.len() {
                1 => weight(rank),
                count => (rank..rank + count).map(&weight).sum::<f64>() / count as f64,
            };
            equals.iter().for_each(|entry| weights[entry.member as usize] = mean);
            rank += equals.len();
        }
        weights
    }
}

/// Sorts `entries` into `sorted` by this many `bits` of their prefixes, from `shift` on. Equals keep their order.
fn distribute(entries: &[Entry], sorted: &mut [Entry], shift: u32, bits: u32) {
    let (mut places, digit) =
        (vec![0u32; 1 << bits], |entry: &Entry| (entry.prefix >> shift) as usize % (1 << bits));
    entries.iter().for_each(|entry| places[digit(entry)] += 1);
    places.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for entry in entries {
        let place = &mut places[digit(entry)];
        sorted[*place as usize] = *entry;
        *place += 1;
    }
}

pub fn are_all_equal(fitness: &[f64]) -> bool {
    fitness.iter().all(|&other| other == fitness[0])
}

/// From 0.5 for the best to -0.5 for the worst.
pub fn centered(fitness: &[f64]) -> Vec<f64> {
    let step = ((fitness.len() - 1) as f64).recip();
    Ranking::of(fitness).weights(|rank| 0.5 - rank as f64 * step)
}

/// With a mean of 0 and a deviation of 1. NaN counts as the lowest finite fitness, and infinities as the nearest.
pub fn standardized(fitness: &[f64]) -> Vec<f64> {
    let finite = fitness.iter().copied().filter(|fitness| fitness.is_finite());
    let (least, most) = (finite.clone().fold(f64::MAX, f64::min), finite.fold(f64::MIN, f64::max));
    if least >= most {
        return centered(fitness);
    }
    let (values, count) =
        (fitness.iter().map(|x| (x.max(least).min(most) - least) / (most - least)), fitness.len() as f64);
    let mean = values.clone().sum::<f64>() / count;
    let deviation = (values.clone().map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt();
    values.map(|x| (x - mean) / deviation).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_share_their_mean_rank_and_nan_is_last() {
        assert_eq!(centered(&[1.0, f64::NAN, 7.0, 1.0, f64::NEG_INFINITY]), [0.125, -0.5, 0.5, 0.125, -0.25]);
        assert_eq!(standardized(&[f64::NAN, 2.0, 6.0, f64::INFINITY]), [-1.0, -1.0, 1.0, 1.0]);
    }

    #[test]
    fn the_order_is_that_of_a_stable_sort_whatever_the_fitnesses_are_like() {
        let odd = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, f64::MAX, 5e-324];
        let shapes: [&dyn Fn(f64, usize) -> f64; 6] = [
            &|x, _| x,
            &|x, _| (3.0 * x).round(),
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
            assert_eq!(Vec::from_iter(Ranking::of(&fitness).members()), expected);
        }
    }
}
