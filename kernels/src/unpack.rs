//! Decodes a quantised matrix as it is stored, with neighbouring columns in neighbouring lanes.

use fearless_simd::{i32x16, prelude::*, u8x64, u32x16};
use neurula_tensor::blocks::{Field, Levels, Plane, RUN};

use crate::{
    quantized::format,
    vector::{Element, Half, LANES, Vector, splat},
};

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

#[inline(always)]
fn numbers<S: Simd>(simd: S, plane: Plane, block: &[u8], run: usize) -> u32x16<S> {
    let piece = plane.piece(RUN * run);
    if plane.span == 1 {
        let bits = u16::from_le_bytes([block[piece.byte], block[piece.byte + 1]]);
        return (u32x16::splat(simd, bits.into()) >> u32x16::from_fn(simd, |lane| lane as u32)) & 1;
    }
    (crate::vector::spread_bytes(simd, &block[piece.byte..]) >> piece.shift as u32) & u32::from(piece.mask())
}
