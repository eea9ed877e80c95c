//! Which of many samples may be close to another, without comparing it with them all.
//!
//! This is locality-sensitive hashing. A table sorts the samples by whether a few of their values are above the mean, and
//! samples that are close agree on most values, so they meet in some table. One that is half its length away is found 99
//! times in 100, and an exact copy always.

use std::{collections::HashMap, hash::BuildHasher};

use foldhash::fast::FixedState;
use neurula_tensor::Noise;

/// Up to this many samples are all candidates, which covers the layers of any real model.
const MAX_EXHAUSTIVE: usize = 256;
const TABLES: u64 = 48;
/// Only clones and near-clones fill a bucket, and any of them will do.
const MAX_BUCKET: usize = 8;

pub struct Neighbours {
    /// All equally long.
    pub samples: Vec<Vec<f32>>,
    means: Vec<f32>,
    /// For each table, the values that it looks at.
    columns: Vec<Vec<usize>>,
    /// By table and key. The table after the last is for exact copies.
    buckets: HashMap<(usize, u64), Vec<usize>, FixedState>,
}

impl Neighbours {
    pub fn new(samples: Vec<Vec<f32>>) -> Self {
        let (count, length) = (samples.len(), samples[0].len());
        let mut neighbours =
            Self { samples, means: Vec::new(), columns: Vec::new(), buckets: HashMap::default() };
        if count <= MAX_EXHAUSTIVE {
            return neighbours;
        }
        neighbours.means = vec![0.0; length];
        for sample in &neighbours.samples {
            let finite = neighbours.means.iter_mut().zip(sample).filter(|(_, value)| value.is_finite());
            finite.for_each(|(mean, value)| *mean += value / count as f32);
        }
        let columns = |table| {
            (0..count.ilog2().into())
                .map(|bit| (Noise::new(table).bits(bit) % length as u64) as usize)
                .collect()
        };
        neighbours.columns = (0..TABLES).map(columns).collect();
        for index in 0..count {
            for key in neighbours.keys(&neighbours.samples[index]) {
                let bucket = neighbours.buckets.entry(key).or_default();
                bucket.extend((bucket.len() < MAX_BUCKET).then_some(index));
            }
        }
        neighbours
    }

    fn keys(&self, sample: &[f32]) -> Vec<(usize, u64)> {
        let key = |columns: &Vec<usize>| {
            columns.iter().fold(0, |key, &column| key << 1 | u64::from(sample[column] > self.means[column]))
        };
        let exact = FixedState::default().hash_one(bytemuck::cast_slice::<_, u8>(sample));
        self.columns.iter().map(key).chain([exact]).enumerate().collect()
    }

    /// The indices of the samples that may be close to `wanted`, in ascending order.
    pub fn candidates(&self, wanted: &[f32]) -> Vec<usize> {
        if self.columns.is_empty() {
            return (0..self.samples.len()).collect();
        }
        let mut found = Vec::from_iter(
            self.keys(wanted).iter().filter_map(|key| self.buckets.get(key)).flatten().copied(),
        );
        found.sort_unstable();
        found.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distant_neighbour_is_among_few_candidates() {
        let draw = |key: u64| (0..256).map(move |index| Noise::new(key).normal(index));
        let neighbours = Neighbours::new((0..2000).map(|key| draw(key).collect()).collect());
        let candidates = |key| {
            neighbours
                .candidates(&Vec::from_iter(draw(key).zip(draw(!key)).map(|(x, noise)| x + 0.5 * noise)))
        };
        let all = Vec::from_iter((0..200).map(candidates));
        assert!(all.iter().enumerate().filter(|(key, found)| found.contains(key)).count() >= 198);
        assert!(all.iter().all(|found| found.len() < 200));
    }
}
