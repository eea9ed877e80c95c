//! `x·Wᵀ + bias` for quantised weights, in integers.
//!
//! A lane holds four codes of one output, which meet the same four 8-bit activations as every other lane's.
//! The kernel is written once, and each format's description folds into it as constants.
#![allow(unsafe_code, reason = "products of bytes need intrinsics")]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::hint::black_box;

use fearless_simd::{Level, i16x32, i32x16, prelude::*, u8x64, u16x32, u32x16};
use neurula_tensor::{
    DType,
    blocks::{Blocks, Field, Levels, PANEL, Piece, Plane},
};

use super::{
    formats::{format, with_format},
    rounding,
    rounding::Rounded,
    unpack::nibble_levels,
};
use crate::{
    simd::{
        dispatch::{dispatch, is_baseline},
        vector::{Element, Half, LINE, Vector, look_up, prefetch, splat, store},
    },
    tiles::{tile::Tile, window::Window},
};

/// The rows that share each unpacking of the weights. AVX2 has registers for no more.
pub const ROWS: usize = 4;
/// How far ahead of its reads a kernel asks for weights, in bytes.
const AHEAD: usize = 2048;

/// The groups in a block of the format at `index`.
const fn groups(index: usize) -> usize {
    format(index).length / format(index).group
}

/// Whether one row's arithmetic with a group takes less time than finding the group's bits in a loop. It does not with
/// narrow registers, or with levels from a table.
const fn is_worth_writing_out<S: Simd>(index: usize) -> bool {
    matches!(groups(index), 2..=16) && S::f32s::LEN > 4 && matches!(format(index).levels, Levels::Minus(_))
}

/// The tile's columns start at a panel.
pub fn linear(level: Level, tile: &Tile<'_>, output: &mut Window<'_>) {
    with_format!(tile.parameter(0, 0).dtype(), F => dispatch!(level, simd => panels::<_, F>(simd, tile, output)));
}

/// The same with activations in `f32`, one row at a time.
pub fn unrounded_linear(level: Level, tile: &Tile<'_>, output: &mut Window<'_>) {
    with_format!(tile.parameter(0, 0).dtype(), F => dispatch!(level, simd => {
        for column in tile.columns.clone().step_by(PANEL) {
            let (panel, start) = panel_and_bias::<_, F>(simd, tile, column);
            for row in 0..output.height() {
                let sums = multiply_floats::<_, F>(simd, panel, tile.input(0).row(row), start);
                store(sums, output.row(row), column - tile.columns.start);
            }
        }
    }));
}

#[inline(always)]
fn panel_and_bias<'a, S: Simd, const F: usize>(
    simd: S,
    tile: &Tile<'a>,
    column: usize,
) -> (&'a [u8], Vector<S>) {
    let size = const { format(F) }.panel_bytes(tile.input(0).width);
    let bias = match tile.bias(0) {
        Some(bias) => bias.load(simd, column, 0),
        None => splat(simd, 0.0),
    };
    (&tile.parameter(0, 0).bytes[column / PANEL * size..][..size], bias)
}

#[inline(always)]
fn multiply_floats<S: Simd, const F: usize>(
    simd: S,
    panel: &[u8],
    x: &[f32],
    mut sums: Vector<S>,
) -> Vector<S> {
    let (format, nibbles) = (const { format(F) }, nibble_levels::<S, F>(simd));
    for (bytes, x) in panel.chunks_exact(format.size * PANEL).zip(x.chunks_exact(format.length)) {
        let block = Block { simd, format, bytes };
        for (group, x) in x.chunks_exact(format.group).enumerate() {
            let (mut partial, mut total) = ([splat(simd, 0.0); 4], 0.0);
            for (word, x) in x.as_chunks::<4>().0.iter().enumerate() {
                let first = group * format.group + 4 * word;
                for byte in 0..4 {
                    let level = match nibbles {
                        Some((plane, levels)) => look_up(levels, block.lowered(plane.piece(first + byte))),
                        None => (((block.codes(first) >> (8 * byte as u32)) & 255).cast_signed()
                            - block.zero())
                        .to_float(),
                    };
                    partial[byte] = level.mul_add(x[byte], partial[byte]);
                }
                total += (x[0] + x[1]) + (x[2] + x[3]);
            }
            let [scale, offset] = block.line(group);
            sums = ((partial[0] + partial[1]) + (partial[2] + partial[3])).mul_add(scale, sums);
            if format.minimum.is_some() {
                sums = offset.mul_add(total, sums);
            }
        }
    }
    sums
}

#[inline(always)]
fn panels<S: Simd, const F: usize>(simd: S, tile: &Tile<'_>, output: &mut Window<'_>) {
    for column in tile.columns.clone().step_by(PANEL) {
        let ((panel, start), target) =
            (panel_and_bias::<S, F>(simd, tile, column), column - tile.columns.start);
        let mut row = 0;
        while let left @ 1.. = output.height() - row {
            // Three rows go faster as four, the last one twice.
            if const { !is_baseline::<S>() } && left >= ROWS - 1 {
                let x = std::array::from_fn(|r| tile.rounded(row + r.min(left - 1)));
                for sums in multiply::<S, F, ROWS>(simd, panel, x, start).into_iter().take(left) {
                    store(sums, output.row(row), target);
                    row += 1;
                }
            } else {
                let [sums] = multiply::<S, F, 1>(simd, panel, [tile.rounded(row)], start);
                store(sums, output.row(row), target);
                row += 1;
            }
        }
    }
}

#[inline(always)]
fn multiply<S: Simd, const F: usize, const R: usize>(
    simd: S,
    panel: &[u8],
    x: [&[Rounded]; R],
    start: Vector<S>,
) -> [Vector<S>; R] {
    let (format, mut sums) = (const { format(F) }, [start; R]);
    for (index, bytes) in panel.chunks_exact(format.size * PANEL).enumerate() {
        macro_rules! written_out {
            ($($group:literal)*) => {{
                $(if const { $group < groups(F) } {
                    add_group::<S, F, R>(simd, bytes, [index, $group], x, &mut sums);
                    // Otherwise the compiler puts off all the arithmetic to the end, and copies the block to the stack.
                    black_box(&mut sums);
                })*
            }};
        }
        if const { R == 1 && is_worth_writing_out::<S>(F) } {
            written_out!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        } else {
            for group in 0..groups(F) {
                add_group::<S, F, R>(simd, bytes, [index, group], x, &mut sums);
            }
        }
    }
    sums
}

/// Adds the products with one group of a panel's block number `index`.
#[inline(always)]
fn add_group<S: Simd, const F: usize, const R: usize>(
    simd: S,
    bytes: &[u8],
    [index, group]: [usize; 2],
    x: [&[Rounded]; R],
    sums: &mut [Vector<S>; R],
) {
    let format = const { format(F) };
    let (block, words) = (Block { simd, format, bytes }, format.group / 4);
    // Sums of 16 bits overflow after this many words, and take a wide code as two halves.
    let (passes, chain) = match format.codes.bits() {
        _ if has_wide_sums(simd) => (1, words),
        _ if !matches!(format.levels, Levels::Minus(_)) => (2, words),
        bits => (1, (128 >> bits).min(words)),
    };

    let share = format.size * PANEL / groups(F);
    for line in 0..share.div_ceil(LINE) {
        prefetch(bytes.as_ptr().wrapping_add(AHEAD + group * share + line * LINE));
    }
    let first = group * format.group;
    let (place, within) = ((index * format.length + first) / rounding::LENGTH, first % rounding::LENGTH);
    let mut inputs = [&x[0][place]; R];
    for r in 1..R {
        inputs[r] = &x[r][place];
    }
    let mut totals = [i32x16::splat(simd, 0); R];
    for pass in 0..passes {
        for link in 0..words / chain {
            let mut partial = [i32x16::splat(simd, 0); R];
            for word in link * chain..(link + 1) * chain {
                let mut codes = block.codes(first + 4 * word);
                if passes == 2 {
                    codes = (codes >> (4 * pass as u32)) & 0x0f0f_0f0f;
                }
                for r in 0..R {
                    partial[r] = add_products(partial[r], codes, inputs[r].words[within / 4 + word]);
                }
            }
            for r in 0..R {
                totals[r] += widen(partial[r], 1 << (4 * pass));
            }
        }
    }

    let ([scale, offset], zero) = (block.line(group), block.zero() as f32);
    for r in 0..R {
        let sum = inputs[r].sums[if words == 8 { 2 } else { group % 2 }];
        let total = totals[r].to_float::<Vector<S>>();
        let product =
            if zero == 0.0 { total * inputs[r].scale } else { total.mul_add(inputs[r].scale, -zero * sum) };
        sums[r] = product.mul_add(scale, sums[r]);
        if format.minimum.is_some() {
            sums[r] = offset.mul_add(sum, sums[r]);
        }
    }
}

/// The interleaved blocks of a panel's sixteen rows at one column.
struct Block<'a, S> {
    simd: S,
    format: &'static Blocks,
    bytes: &'a [u8],
}

impl<S: Simd> Block<'_, S> {
    /// The word that holds a piece, shifted so that the piece is lowest.
    #[inline(always)]
    fn lowered(&self, Piece { byte, shift, .. }: Piece) -> u32x16<S> {
        let byte = byte - self.format.lead();
        let lanes = &self.bytes[byte / 4 * 4 * PANEL..][..4 * PANEL];
        u32x16::load_array(self.simd, bytemuck::pod_read_unaligned(lanes)) >> (byte % 4 * 8 + shift) as u32
    }

    /// The block's scale, and the half after it.
    #[inline(always)]
    fn halves(&self) -> [Vector<S>; 2] {
        if self.format.has_loose_scale() {
            return [Half::widen(self.simd, &self.bytes[self.format.words() * 4 * PANEL..]); 2];
        }
        let pairs = &self.bytes[self.format.scale * PANEL..];
        let (first, second) = (Half::widen(self.simd, pairs), Half::widen(self.simd, &pairs[2 * PANEL..]));
        [first.unzip_low(second), first.unzip_high(second)]
    }

    /// The scale of a group and, if the format has a minimum, its offset.
    #[inline(always)]
    fn line(&self, group: usize) -> [Vector<S>; 2] {
        let [mut scale, mut offset] = self.halves();
        if let Some((field, levels)) = self.format.group_scales {
            scale *= self.levels(field, levels, group);
        }
        if let Some(field) = self.format.group_minimums {
            offset *= -self.levels(field, Levels::Minus(0), group);
        }
        [scale, offset]
    }

    /// The one of [`Block::codes`] that stands for level 0.
    #[inline(always)]
    fn zero(&self) -> i32 {
        if let Levels::Minus(zero) = self.format.levels { zero.into() } else { 128 }
    }

    /// The level of one number of a field.
    #[inline(always)]
    fn levels(&self, field: Field, levels: Levels, index: usize) -> Vector<S> {
        let [low, high] = field.pieces(index);
        let mut code = self.lowered(low) & u32::from(low.mask());
        if high.bits > 0 {
            code |= (self.lowered(high) & u32::from(high.mask())) << low.bits as u32;
        }
        match levels {
            Levels::Minus(zero) => code.cast_signed() - i32::from(zero),
            _ => (code << 24).cast_signed() >> 24,
        }
        .to_float()
    }

    /// A plane's numbers from `first` on, one in each byte, moved up by `raise` bits.
    #[inline(always)]
    fn four(&self, plane: Plane, first: usize, raise: usize) -> u32x16<S> {
        let piece = plane.piece(first);
        if plane.span == 1 {
            // The product spreads four neighbouring bits over four bytes.
            return ((self.lowered(piece) & 15) * (0x0020_4081 << raise)) & (0x0101_0101 << raise);
        }
        (self.lowered(piece) & (0x0101_0101 * u32::from(piece.mask()))) << raise as u32
    }

    /// The four levels from `first` on, raised to fit unsigned bytes.
    #[inline(always)]
    fn codes(&self, first: usize) -> u32x16<S> {
        let codes = match self.format.codes {
            Field::Whole(plane) => self.four(plane, first, 0),
            Field::Split(low, high) => self.four(low, first, 0) | self.four(high, first, low.bits),
            _ => unreachable!("codes lie in planes"),
        };
        match self.format.levels {
            Levels::Minus(_) => codes,
            Levels::Signed => codes ^ 0x8080_8080,
            Levels::Table(table) => {
                let table = u8x64::load_array(self.simd, bytemuck::cast([*table; 4])) ^ 0x80;
                self.simd.swizzle_dyn_within_blocks_u8x64(table, codes.bitcast()).bitcast()
            }
        }
    }
}

/// Whether [`add_products`] keeps one sum of 32 bits in a lane, and not two of 16.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "only AVX-512 has them"))]
fn has_wide_sums<S: Simd>(simd: S) -> bool {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx512().is_some() {
        return true;
    }
    false
}

/// Adds the products of each lane's four unsigned bytes with the four signed bytes of `x`.
#[inline(always)]
fn add_products<S: Simd>(sums: i32x16<S>, codes: u32x16<S>, x: u32) -> i32x16<S> {
    let simd = sums.simd;
    #[cfg(target_arch = "x86_64")]
    if let Some(_avx512) = simd.level().as_avx512() {
        // SAFETY: the AVX-512 token includes VNNI.
        return unsafe { _mm512_dpbusd_epi32(sums.into(), codes.into(), _mm512_set1_epi32(x as i32)) }
            .simd_into(simd);
    } else if let Some(_avx2) = simd.level().as_avx2() {
        let (sums, codes) = (simd.split_i32x16(sums), simd.split_u32x16(codes));
        // SAFETY: the token proves AVX2.
        let (low, high) = unsafe {
            let x = _mm256_set1_epi32(x as i32);
            (
                _mm256_add_epi16(sums.0.into(), _mm256_maddubs_epi16(codes.0.into(), x)),
                _mm256_add_epi16(sums.1.into(), _mm256_maddubs_epi16(codes.1.into(), x)),
            )
        };
        return simd.combine_i32x8(low.simd_into(simd), high.simd_into(simd));
    }
    let (codes, x): (u16x32<S>, i16x32<S>) = (codes.bitcast(), u32x16::splat(simd, x).bitcast());
    let products = (codes & 255).cast_signed() * ((x << 8) >> 8) + (codes >> 8).cast_signed() * (x >> 8);
    (sums.bitcast::<i16x32<S>>() + products).bitcast()
}

/// The sums of [`add_products`] as one for each lane, times `factor`, which is 1 if they are wide.
#[inline(always)]
fn widen<S: Simd>(sums: i32x16<S>, factor: i16) -> i32x16<S> {
    let simd = sums.simd;
    if has_wide_sums(simd) {
        return sums;
    }
    simd.pairwise_dot_product_i16x32(sums.bitcast(), i16x32::splat(simd, factor))
}
