//! The parents of a generation in the host's memory, and the sums over its noise.
//!
//! All work goes through a row in stretches, so that a stretch's noise is used while it is in the first-level cache.

use std::{ops::Range, sync::Arc};

use fearless_simd::{Level, prelude::*, u32x16};
use neurula_tensor::{
    Among, GeneLayout, GenePool, Noise, NoiseInternals, Offspring, Pending, Pick, Reading, Result, Survey,
    Variation, platform::memory,
};
use rayon::prelude::*;

use super::low_rank;
use crate::simd::{
    dispatch::dispatch,
    noise::{box_muller, threefry},
    vector::{LANES, load, splat, store},
};

/// The genes in a stretch.
pub const STRETCH: usize = 2048;
/// The most numbers in the partial sums of all chunks.
const MAX_PARTIALS: usize = 1 << 18;

/// A [`GenePool`] on the CPU. Threads come from whichever rayon pool the caller is in.
pub struct CpuGenePool {
    level: Level,
    pub(super) layout: Arc<GeneLayout>,
    pub(super) variation: Variation,
    /// A row for each.
    parents: Vec<f32>,
    /// The rows of the generation before, whose memory the next selection takes.
    spare: Vec<f32>,
    /// Whether other threads may help. It never changes a result.
    pub multi_core: bool,
}

impl CpuGenePool {
    pub(crate) fn new(level: Level, layout: Arc<GeneLayout>) -> Self {
        let (parents, spare) = Default::default();
        Self { level, layout, variation: Variation::copies(0), parents, spare, multi_core: true }
    }

    /// Writes the vector of `pick`.
    pub fn vector<T: From<f32>>(&self, pick: Pick, vector: &mut [T]) {
        let mut row = vec![0.0; self.layout.row_length()];
        self.row(pick, &mut row);
        self.layout.unpack(&row, vector);
    }

    /// Writes the vector of standard normal numbers by which a birth with `noise` is mutated.
    pub fn normals<T: From<f32>>(&self, noise: Noise, vector: &mut [T]) {
        let mut row = vec![0.0; self.layout.row_length()];
        self.draw(noise, 0..row.len(), &mut row);
        self.layout.unpack(&row, vector);
    }

    pub(super) fn stretches(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let length = self.layout.row_length();
        (0..length).step_by(STRETCH).map(move |start| start..length.min(start + STRETCH))
    }

    /// The fewest rows in a task.
    pub(super) fn task_rows(&self) -> usize {
        if self.multi_core { self.layout.rows_per_task() } else { usize::MAX }
    }

    /// Writes the normal numbers of a stretch, with zeros in its padding.
    pub(super) fn draw(&self, noise: Noise, stretch: Range<usize>, normals: &mut [f32]) {
        dispatch!(self.level, simd => {
            let lanes = u32x16::from_fn(simd, |lane| lane as u32);
            for (segment, genes) in self.layout.within(stretch.clone()) {
                let normals = &mut normals[segment.offset + genes.start - stretch.start..];
                let normals = &mut normals[..genes.len().next_multiple_of(GeneLayout::BLOCK)];
                let blocks = normals.as_chunks_mut::<{ GeneLayout::BLOCK }>().0;
                for (gene, block) in (genes.start as u32..).step_by(GeneLayout::BLOCK).zip(blocks) {
                    let [first, second] = box_muller(threefry(noise.key(), lanes + gene, 2 * segment.index as u32));
                    store(first, block, 0);
                    store(second, block, LANES);
                }
                normals[genes.len()..].fill(0.0);
            }
        });
    }

    fn parent(&self, number: usize, start: usize) -> &[f32] {
        let length = self.layout.row_length();
        &self.parents[number * length..][start..length]
    }

    /// Writes the genes of `offspring` from `start` in its row on, given their `normals`.
    pub(super) fn vary(
        &self,
        variation: &Variation,
        offspring: &Offspring,
        start: usize,
        normals: &[f32],
        genes: &mut [f32],
    ) {
        let [mother, father] = [offspring.mother, offspring.father].map(|number| self.parent(number, start));
        if offspring.noise.is_none() {
            return genes.copy_from_slice(&mother[..genes.len()]);
        }
        let scales = variation.has_scales.then(|| self.parent(1, start));
        let &Offspring { along, scale, .. } = offspring;
        dispatch!(self.level, simd => for gene in (0..genes.len()).step_by(LANES) {
            let (mut base, mut step) = (load(simd, mother, gene), load(simd, normals, gene));
            if along != 0.0 {
                base = (load(simd, father, gene) - base).mul_add(along, base);
            }
            if let Some(scales) = scales {
                step *= load(simd, scales, gene);
            }
            store(step.mul_add(scale, base), genes, gene);
        });
    }

    /// Writes a stretch of `pick`, with `normals` as room for its noise.
    fn stretch(
        &self,
        variation: &Variation,
        pick: Pick,
        stretch: Range<usize>,
        normals: &mut [f32],
        genes: &mut [f32],
    ) {
        let offspring = variation.offspring(pick);
        offspring.noise.into_iter().for_each(|noise| self.draw(noise, stretch.clone(), normals));
        self.vary(variation, &offspring, stretch.start, normals, genes);
    }

    fn row(&self, pick: Pick, row: &mut [f32]) {
        let mut normals = [0.0; STRETCH];
        for stretch in self.stretches() {
            self.stretch(&self.variation, pick, stretch.clone(), &mut normals, &mut row[stretch]);
        }
    }

    /// The rows of the sums of `a·x` and of `b·x²` over `count` terms. `term` writes a stretch of one term's `x` into the
    /// second of two buffers, and returns its `[a, b]`.
    ///
    /// Chunks of terms are summed side by side, and then added in their order. The threads do not change the chunks.
    fn moments(
        &self,
        count: usize,
        term: impl Fn(usize, Range<usize>, &mut [f32], &mut [f32]) -> [f32; 2] + Sync,
    ) -> [Vec<f32>; 2] {
        let length = self.layout.row_length();
        let chunks =
            (MAX_PARTIALS / length).min(count * length / GeneLayout::TASK_GENES).clamp(1, count.max(1));
        let (chunk, across) = (count.div_ceil(chunks), length.div_ceil(STRETCH));
        let sum_chunk = |task: usize| {
            let (first, start) = (task / across * chunk, task % across * STRETCH);
            let (stretch, mut room, mut values) =
                (start..length.min(start + STRETCH), [0.0; STRETCH], [0.0; STRETCH]);
            let (mut sums, mut squares) = (vec![0.0; stretch.len()], vec![0.0; stretch.len()]);
            for index in first..count.min(first + chunk) {
                let [a, b] = term(index, stretch.clone(), &mut room, &mut values[..stretch.len()]);
                dispatch!(self.level, simd => for gene in (0..stretch.len()).step_by(LANES) {
                    let x = load(simd, &values, gene);
                    store(x.mul_add(a, load(simd, &sums, gene)), &mut sums, gene);
                    store((x * x).mul_add(b, load(simd, &squares, gene)), &mut squares, gene);
                });
            }
            [sums, squares]
        };
        let least = if self.multi_core { 1 } else { usize::MAX };
        let partials: Vec<_> =
            (0..chunks * across).into_par_iter().with_min_len(least).map(sum_chunk).collect();
        [0, 1].map(|moment| {
            let mut total = vec![0.0; length];
            for (task, partial) in partials.iter().enumerate() {
                let pairs = total[task % across * STRETCH..].iter_mut().zip(&partial[moment]);
                pairs.for_each(|(total, more)| *total += more);
            }
            total
        })
    }

    /// Takes `rows` of `spare`, once `fill` has written them, for the parents.
    fn replace(
        &mut self,
        rows: usize,
        variation: Variation,
        fill: impl Fn(&Self, usize, &mut [f32]) + Sync,
    ) -> Result<()> {
        let (mut next, length) = (std::mem::take(&mut self.spare), self.layout.row_length());
        memory::resize(
            &mut next,
            rows.saturating_mul(length),
            format_args!("{rows} parents of {length} numbers"),
        )?;
        let each = next.par_chunks_mut(length).enumerate().with_min_len(self.task_rows());
        each.for_each(|(number, row)| fill(self, number, row));
        (self.spare, self.variation) = (std::mem::replace(&mut self.parents, next), variation);
        Ok(())
    }
}

impl GenePool for CpuGenePool {
    fn set(&mut self, parents: &[f32], variation: Variation) -> Result<()> {
        let dimensions = self.layout.dimensions();
        // The old parents are not needed, so their memory serves.
        std::mem::swap(&mut self.parents, &mut self.spare);
        self.replace(parents.len() / dimensions, variation, |pool, number, row| {
            pool.layout.pack(&parents[number * dimensions..], row);
        })
    }

    fn select(&mut self, picks: &[Pick], variation: Variation) -> Result<()> {
        self.replace(picks.len(), variation, |pool, number, row| pool.row(picks[number], row))
    }

    fn start_read(&mut self, picks: &[Pick], values: &mut [f32]) -> Result<Pending> {
        let each = values.par_chunks_mut(self.layout.dimensions()).zip(picks).with_min_len(self.task_rows());
        each.for_each(|(vector, &pick)| self.vector(pick, vector));
        Ok(Pending::DONE)
    }

    fn survey(&mut self, best: usize, among: Among) -> Result<Reading<Survey>> {
        let (count, variation) = among.as_members(self.variation);
        let [sums, squares] = self.moments(count, |member, stretch, normals, genes| {
            self.stretch(&variation, Pick::Member(member as u32), stretch.clone(), normals, genes);
            let best = self.parent(best, stretch.start);
            dispatch!(self.level, _ => genes.iter_mut().zip(best).for_each(|(gene, best)| *gene -= best));
            [1.0; 2]
        });
        Ok(Reading::done(Survey::of_moments(
            self.layout.unpacked(self.parent(best, 0)),
            [&sums, &squares],
            count,
        )))
    }

    fn sum_noise(&mut self, weights: &[[f32; 2]]) -> Result<Reading<[Vec<f32>; 2]>> {
        if let Some(rank) = self.variation.rank {
            let sum = low_rank::sum(self.level, &self.layout, (self.variation.noise, rank), weights);
            return Ok(Reading::done([sum, Vec::new()]));
        }
        let rows = self.moments(weights.len(), |draw, stretch, _, normals| {
            self.draw(self.variation.noise.fork(draw as u64), stretch, normals);
            weights[draw]
        });
        Ok(Reading::done(rows.map(|row| self.layout.unpacked(&row))))
    }

    fn squared_lengths(&mut self, draws: usize) -> Result<Reading<Vec<f32>>> {
        let length = |normals: &mut [f32; STRETCH], draw: usize| {
            let of_stretch = |stretch: Range<usize>| {
                self.draw(self.variation.noise.fork(draw as u64), stretch.clone(), normals);
                dispatch!(self.level, simd => {
                    let mut sum = splat(simd, 0.0);
                    for gene in (0..stretch.len()).step_by(LANES) {
                        let z = load(simd, normals, gene);
                        sum = z.mul_add(z, sum);
                    }
                    f64::from(sum.reduce_sum())
                })
            };
            self.stretches().map(of_stretch).sum::<f64>() as f32
        };
        let draws = (0..draws).into_par_iter().with_min_len(self.task_rows());
        Ok(Reading::done(draws.map_init(|| [0.0; STRETCH], length).collect()))
    }
}
