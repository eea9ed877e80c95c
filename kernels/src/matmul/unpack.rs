//! Decodes a quantised matrix as it is stored, with neighbouring columns in neighbouring lanes.
//!
//! Sixteen codes of a block become one vector of `f32`, with their scale and offset applied. The format is a const
//! parameter, so each gets code of its own. This serves `x·W` in `accumulate.rs`; `x·Wᵀ` in `quantized.rs` has an
//! output in each lane instead.

use fearless_simd::{i32x16, prelude::*, u8x64, u32x16};
use neurula_tensor::blocks::{Field, Levels, Plane, RUN};

use super::formats::format;
use crate::simd::vector::{Element, Half, LANES, Vector, look_up, splat, spread_bytes};

/// The values of run `run` of a block.
#[inline(always)]
pub fn unpack<S: Simd, const F: usize>(simd: S, block: &[u8], run: usize) -> Vector<S> {
    let format = const { format(F) };
    let (scale, offset) = format.line(
        block,
        run,
        #[inline(always)]
        |bits| Half::widen(simd, bytemuck::cast_slice(&[bits; LANES]))[0],
    );
    if let Some((plane, levels)) = nibble_levels::<S, F>(simd) {
        let piece = plane.piece(RUN * run);
        return look_up(
            levels.mul_add(scale, splat(simd, offset)),
            spread_bytes(simd, &block[piece.byte..]) >> piece.shift as u32,
        );
    }
    let codes = match format.codes {
        Field::Whole(plane) => numbers(simd, plane, block, run),
        Field::Split(low, high) => {
            numbers(simd, low, block, run) | numbers(simd, high, block, run) << low.bits as u32
        }
        _ => unreachable!("codes lie in planes"),
    };
    let levels: i32x16<S> = match format.levels {
        Levels::Minus(zero) => codes.cast_signed() - i32::from(zero),
        Levels::Signed => (codes << 24).cast_signed() >> 24,
        Levels::Table(table) => {
            let table = u8x64::load_array(simd, bytemuck::cast([*table; 4]));
            simd.swizzle_dyn_within_blocks_u8x64(table, (codes << 24).bitcast()).bitcast::<i32x16<S>>() >> 24
        }
    };
    levels.to_float::<Vector<S>>().mul_add(scale, splat(simd, offset))
}

/// If the codes are one plane of four bits, and a register holds all that they can stand for: that plane and those levels.
#[inline(always)]
pub fn nibble_levels<S: Simd, const F: usize>(simd: S) -> Option<(Plane, Vector<S>)> {
    let format = const { format(F) };
    let Field::Whole(plane @ Plane { bits: 4, .. }) = format.codes else { return None };
    if S::f32s::LEN < LANES {
        return None;
    }
    Some((plane, Vector::load_array(simd, std::array::from_fn(|code| format.levels.of(code as u8).into()))))
}

#[inline(always)]
fn numbers<S: Simd>(simd: S, plane: Plane, block: &[u8], run: usize) -> u32x16<S> {
    let piece = plane.piece(RUN * run);
    if plane.span == 1 {
        let bits = u16::from_le_bytes([block[piece.byte], block[piece.byte + 1]]);
        return (u32x16::splat(simd, bits.into()) >> u32x16::from_fn(simd, |lane| lane as u32)) & 1;
    }
    (spread_bytes(simd, &block[piece.byte..]) >> piece.shift as u32) & u32::from(piece.mask())
}
