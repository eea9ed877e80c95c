//! Quantising: a search for the scales with the least squared error.
//!
//! Each group first gets the best free scale and offset. Those are then rounded to what the format can store,
//! and the codes are chosen last, for the scales as they will be read.

use half::f16;

use super::{Blocks, Field, LONGEST, Levels, RUN};

/// The levels that a field can hold.
#[derive(Clone, Copy)]
struct Grid {
    levels: Levels,
    lowest: f32,
    highest: f32,
}

impl Grid {
    fn new(field: Field, levels: Levels) -> Self {
        let [lowest, highest] = match levels {
            // Other readers negate levels, which -128 does not survive.
            Levels::Signed => [-127, 127],
            _ => [0, (1 << field.bits()) - 1].map(|code| levels.of(code)),
        };
        Self { levels, lowest: lowest.into(), highest: highest.into() }
    }

    #[inline(always)]
    fn nearest(self, x: f32) -> f32 {
        /// Adding this rounds to a whole number, in a way that vectorises everywhere.
        const ROUNDER: f32 = 12_582_912.0;
        let Levels::Table(table) = self.levels else {
            let x = if x > self.lowest { x } else { self.lowest };
            return (if x < self.highest { x } else { self.highest } + ROUNDER) - ROUNDER;
        };
        let above = table.windows(2).filter(|pair| 2.0 * x > f32::from(pair[0]) + f32::from(pair[1]));
        table[above.count()].into()
    }

    fn code(self, level: f32) -> u8 {
        match self.levels {
            Levels::Minus(zero) => (level as i8 as u8).wrapping_add(zero),
            Levels::Signed => level as i8 as u8,
            Levels::Table(table) => table.partition_point(|&entry| entry < level as i8) as u8,
        }
    }
}

/// A group's values are about `scale · level + offset`.
#[derive(Clone, Copy, Default)]
struct Line {
    scale: f32,
    offset: f32,
}

fn inverse(x: f32) -> f32 {
    if x.is_normal() { x.recip() } else { 0.0 }
}

/// The value of the largest magnitude, with its sign.
fn peak(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |peak, x| if x.abs() > peak.abs() { x } else { peak })
}

/// Sums `terms` of each value and of its nearest level on `line`.
#[inline(always)]
fn sums<const N: usize>(x: &[f32], grid: Grid, line: Line, terms: impl Fn(f32, f32) -> [f32; N]) -> [f32; N] {
    let (mut lanes, inverse) = ([[0.0; RUN]; N], inverse(line.scale));
    for run in x.as_chunks::<RUN>().0 {
        for (lane, &x) in run.iter().enumerate() {
            let terms = terms(x, grid.nearest((x - line.offset) * inverse));
            (0..N).for_each(|term| lanes[term][lane] += terms[term]);
        }
    }
    lanes.map(|lanes| (0..4).map(|i| (lanes[i] + lanes[i + 4]) + (lanes[i + 8] + lanes[i + 12])).sum())
}

/// The line on which `x` has the least squared error.
fn best(x: &[f32], grid: Grid, lines: impl Iterator<Item = Line>) -> (usize, Line) {
    let error = |line: Line| sums(x, grid, line, |x, level| [(line.scale * level + line.offset - x).powi(2)]);
    let scored = lines.enumerate().map(|(index, line)| (error(line)[0], (index, line)));
    scored.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a candidate").1
}

/// Tries several scales that put the peak near the lowest level, and refits each to its levels.
fn fit_scale(x: &[f32], grid: Grid) -> Line {
    let (peak, step) = (peak(x.iter().copied()), (grid.lowest / 40.0).clamp(-3.0, -0.2));
    // With 8 bits, the error is too small to be worth a search.
    let reach = if matches!(grid.levels, Levels::Signed) { 0 } else { 4 };
    let candidates = (-reach..=reach).map(|notch| {
        let line = Line { scale: peak / (grid.lowest + step * notch as f32), offset: 0.0 };
        let [overlap, squares] = sums(x, grid, line, |x, level| [x * level, level * level]);
        let scale = overlap * inverse(squares);
        (scale * overlap, Line { scale, offset: 0.0 })
    });
    candidates.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a candidate").1
}

/// Tries several scales that stretch the levels over the values, and refits each by regression.
fn fit_line(x: &[f32], grid: Grid, most_offset: f32) -> Line {
    let (least, most) = x.iter().fold((most_offset, f32::MIN), |(a, b), &x| (a.min(x), b.max(x)));
    let (count, total) = (x.len() as f32, x.iter().sum::<f32>());
    let candidates = (-4..=4).map(|notch| {
        let line = Line { scale: (most - least) / (grid.highest + 0.22 * notch as f32), offset: least };
        let [levels, overlap, squares] = sums(x, grid, line, |x, level| [level, x * level, level * level]);
        let scale = (count * overlap - levels * total) * inverse(count * squares - levels * levels);
        match (total - scale * levels) / count {
            offset if offset <= most_offset => Line { scale, offset },
            _ => Line { scale: overlap * inverse(squares), offset: 0.0 },
        }
    });
    best(x, grid, candidates).1
}

/// Stores `value` as an f16, and returns what was stored.
fn store_half(block: &mut [u8], byte: usize, value: f32) -> f32 {
    let half = f16::from_f32(value);
    block[byte..][..2].copy_from_slice(&half.to_le_bytes());
    half.to_f32()
}

impl Blocks {
    /// Encodes whole blocks of values that an f16 could hold.
    #[inline(always)]
    pub fn encode(&self, values: &[f32], bytes: &mut [u8]) {
        let grid = Grid::new(self.codes, self.levels);
        for (values, block) in values.chunks_exact(self.length).zip(bytes.chunks_exact_mut(self.size)) {
            let mut lines = [Line::default(); LONGEST / RUN];
            let lines = &mut lines[..self.length / self.group];
            for (line, x) in lines.iter_mut().zip(values.chunks(self.group)) {
                *line = match (self.minimum, self.group_minimums) {
                    (None, _) => fit_scale(x, grid),
                    (Some(_), None) => fit_line(x, grid, f32::MAX),
                    (Some(_), Some(_)) => fit_line(x, grid, 0.0),
                };
            }
            block.fill(0);
            self.store_lines(values, grid, lines, block);
            for (group, (line, x)) in lines.iter().zip(values.chunks(self.group)).enumerate() {
                let inverse = inverse(line.scale);
                for (index, x) in (group * self.group..).zip(x) {
                    self.codes.write(block, index, grid.code(grid.nearest((x - line.offset) * inverse)));
                }
            }
        }
    }

    /// Stores each group's line, and replaces it by what was stored.
    #[inline(always)]
    fn store_lines(&self, values: &[f32], grid: Grid, lines: &mut [Line], block: &mut [u8]) {
        let Some((scale_field, levels)) = self.group_scales else {
            lines[0].scale = store_half(block, self.scale, lines[0].scale);
            lines[0].offset = self.minimum.map_or(0.0, |byte| store_half(block, byte, lines[0].offset));
            return;
        };
        let scales = Grid::new(scale_field, levels);
        let reach = if scales.lowest < 0.0 { scales.lowest } else { scales.highest };
        let scale = store_half(block, self.scale, peak(lines.iter().map(|line| line.scale)) / reach);
        // The groups' minimums have the same levels as their scales.
        let deepest = -peak(lines.iter().map(|line| line.offset));
        let minimum = self.minimum.map_or(0.0, |byte| store_half(block, byte, deepest / reach));

        for (group, (line, x)) in lines.iter_mut().zip(values.chunks(self.group)).enumerate() {
            // Either may do better rounded down or up.
            let (first, second) = (line.scale * inverse(scale), -line.offset * inverse(minimum));
            let pairs = [(-0.5, 0.5), (0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)]
                .map(|(a, b)| (scales.nearest(first + a), scales.nearest(second + b)));
            let pairs = &pairs[..if self.minimum.is_some() { 4 } else { 2 }];
            let stored = pairs.iter().map(|&(a, b)| Line { scale: scale * a, offset: -minimum * b });
            let (index, chosen) = best(x, grid, stored);
            *line = chosen;
            scale_field.write(block, group, scales.code(pairs[index].0));
            if let Some(field) = self.group_minimums {
                field.write(block, group, scales.code(pairs[index].1));
            }
        }
    }
}
