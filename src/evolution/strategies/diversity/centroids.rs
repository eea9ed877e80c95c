//! A centroidal Voronoi tessellation of the unit cube (Vassiliades, Chatzilygeroudis and Mouret, 2018).
//!
//! Lloyd's method moves random points until each is the mean of the samples nearest to it. The points follow from their count
//! and dimensions alone, so all seeds of a study have the same cells. Their order is a k-d tree: the middle point of a range
//! splits the others along one axis, and the axes take turns.

use rayon::prelude::*;

use crate::Noise;

const SAMPLES_PER_POINT: usize = 32;
const MAX_ROUNDS: usize = 16;
/// About the most differences that all rounds may take. With many dimensions a search visits most points, and random ones
/// are nearly as even as moved ones.
const MAX_WORK: usize = 1 << 30;

pub struct Centroids {
    /// End to end.
    pub points: Vec<f32>,
    dimensions: usize,
}

impl Centroids {
    pub fn new(count: usize, dimensions: usize) -> Self {
        let visited = count.min(8 << dimensions.min(20));
        let rounds = (MAX_WORK / (count * SAMPLES_PER_POINT) / (visited * dimensions)).min(MAX_ROUNDS);
        let mut samples = vec![0.0; count * dimensions * if rounds > 0 { SAMPLES_PER_POINT } else { 1 }];
        Noise::new(0).fill_uniform(&mut samples, 0.0, 1.0);
        let first = Self::arranged(&samples[..count * dimensions], dimensions);
        (0..rounds).fold(first, |centroids, _| centroids.moved(&samples))
    }

    fn arranged(points: &[f32], dimensions: usize) -> Self {
        fn arrange(points: &mut [&[f32]], axis: usize) {
            let Some(next) = points.get(1).map(|point| (axis + 1) % point.len()) else { return };
            let (low, _, high) =
                points.select_nth_unstable_by(points.len() / 2, |a, b| a[axis].total_cmp(&b[axis]));
            [low, high].into_iter().for_each(|half| arrange(half, next));
        }
        let mut points = Vec::from_iter(points.chunks(dimensions));
        arrange(&mut points, 0);
        Self { points: points.concat(), dimensions }
    }

    /// One round. A point counts as one of its own samples, so it stays where it is if it has no others.
    fn moved(mut self, samples: &[f32]) -> Self {
        let owners: Vec<_> = samples.par_chunks(self.dimensions).map(|sample| self.nearest(sample)).collect();
        let mut counts = vec![1.0; self.points.len() / self.dimensions];
        for (sample, owner) in samples.chunks(self.dimensions).zip(owners) {
            counts[owner] += 1.0;
            let means = self.points[owner * self.dimensions..].iter_mut().zip(sample);
            means.for_each(|(mean, value)| *mean += (value - *mean) / counts[owner]);
        }
        Self::arranged(&self.points, self.dimensions)
    }

    /// The number of the point that is nearest to `target`.
    pub fn nearest(&self, target: &[f32]) -> usize {
        let mut nearest = (f32::INFINITY, 0);
        self.search(target, 0..self.points.len() / self.dimensions, 0, &mut nearest);
        nearest.1
    }

    /// `nearest` has a squared distance and a point's number.
    fn search(&self, target: &[f32], range: std::ops::Range<usize>, axis: usize, nearest: &mut (f32, usize)) {
        if range.is_empty() {
            return;
        }
        let middle = range.start + range.len() / 2;
        let point = &self.points[middle * self.dimensions..][..self.dimensions];
        let distance = point.iter().zip(target).map(|(a, b)| (a - b) * (a - b)).sum();
        if distance < nearest.0 {
            *nearest = (distance, middle);
        }
        let (gap, next) = (target[axis] - point[axis], (axis + 1) % self.dimensions);
        let (low, high) = (range.start..middle, middle + 1..range.end);
        let (near, far) = if gap < 0.0 { (low, high) } else { (high, low) };
        self.search(target, near, next, nearest);
        if gap * gap < nearest.0 {
            self.search(target, far, next, nearest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Random points in a square have cells whose areas deviate by 0.53 of their mean.
    #[test]
    fn the_tree_finds_what_a_scan_does_and_the_cells_are_even() {
        for (count, dimensions) in [(1, 1), (7, 1), (100, 2), (60, 5)] {
            let (centroids, mut targets) =
                (Centroids::new(count, dimensions), vec![0.0; 200 * count * dimensions]);
            Noise::new(9).fill_uniform(&mut targets, 0.0, 1.0);
            let mut hits = vec![0.0f64; count];
            for target in targets.chunks(dimensions) {
                let distance =
                    |point: &[f32]| point.iter().zip(target).map(|(a, b)| (a - b) * (a - b)).sum::<f32>();
                let (points, found) = (centroids.points.chunks(dimensions), centroids.nearest(target));
                let distances = Vec::from_iter(points.map(distance));
                assert!(distances.iter().all(|&other| other >= distances[found]));
                hits[found] += 1.0 / 200.0;
            }
            let deviation = (hits.iter().map(|hits| (hits - 1.0).powi(2)).sum::<f64>() / count as f64).sqrt();
            assert!(deviation < 0.3, "{count} in {dimensions} dimensions: {deviation}");
        }
    }
}
