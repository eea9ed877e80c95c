//! The formats that can be read but not run, and that a [`Blocks`](super::Blocks) does not describe.
//!
//! They are MXFP4, the two ternary formats, floats of up to 8 bits and complex numbers. Each has a plain decoder to `f64` and no encoder,
//! which is enough to inspect, compare or convert a tensor. The table in `dtype.rs` ties them to their dtypes.

use half::f16;

use super::plane;

fn half(block: &[u8], byte: usize) -> f64 {
    f16::from_le_bytes([block[byte], block[byte + 1]]).into()
}

/// A power of two, then 32 floats with a sign, two bits of exponent and one of mantissa.
pub(crate) fn mxfp4(bytes: &[u8], values: &mut [f64]) {
    const MAGNITUDES: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    for (block, values) in bytes.chunks(17).zip(values.chunks_mut(32)) {
        let scale = 2f64.powi(i32::from(block[0]) - 127);
        for (index, value) in values.iter_mut().enumerate() {
            let piece = plane(1, 4, 16).piece(index);
            let code = piece.of(block[piece.byte]);
            *value = MAGNITUDES[usize::from(code & 7)] * if code < 8 { scale } else { -scale };
        }
    }
}

/// Floats with a sign and these bits of `EXPONENT` and `MANTISSA`, packed from the lowest bit up. All are finite.
pub(crate) fn small_floats<const EXPONENT: usize, const MANTISSA: usize>(bytes: &[u8], values: &mut [f64]) {
    let (bits, bias) = (1 + EXPONENT + MANTISSA, (1 << (EXPONENT - 1)) - 1);
    for (index, value) in values.iter_mut().enumerate() {
        let pair = [0, 1].map(|next| bytes.get(index * bits / 8 + next).copied().unwrap_or(0));
        let code = i32::from(u16::from_le_bytes(pair) >> (index * bits % 8));
        let (exponent, mantissa) = ((code >> MANTISSA) % (1 << EXPONENT), code % (1 << MANTISSA));
        let steps = f64::from(mantissa + (i32::from(exponent > 0) << MANTISSA));
        let size = steps * 2f64.powi(exponent.max(1) - bias - MANTISSA as i32);
        *value = if code >> (bits - 1) & 1 == 0 { size } else { -size };
    }
}

/// Of a complex number.
pub(crate) fn magnitude(bits: u64) -> f64 {
    let [real, imaginary] = [bits as u32, (bits >> 32) as u32].map(|part| f64::from(f32::from_bits(part)));
    real.hypot(imaginary)
}

/// 256 ternary digits, then their scale. A byte holds four or five of them as a fraction in base 3.
pub(crate) fn tq1_0(bytes: &[u8], values: &mut [f64]) {
    for (block, values) in bytes.chunks(54).zip(values.chunks_mut(256)) {
        let digits = [(0..32, 5), (32..48, 5), (48..52, 4)].into_iter().flat_map(|(bytes, places)| {
            (0..places).flat_map(move |place| {
                let digit = move |byte: &u8| (3 * u16::from(byte.wrapping_mul(3u8.pow(place)))) >> 8;
                block[bytes.clone()].iter().map(digit)
            })
        });
        let scale = half(block, 52);
        values.iter_mut().zip(digits).for_each(|(value, digit)| *value = scale * (f64::from(digit) - 1.0));
    }
}

/// 256 ternary digits in two bits each, then their scale.
pub(crate) fn tq2_0(bytes: &[u8], values: &mut [f64]) {
    for (block, values) in bytes.chunks(66).zip(values.chunks_mut(256)) {
        let scale = half(block, 64);
        for (index, value) in values.iter_mut().enumerate() {
            let piece = plane(0, 2, 32).piece(index);
            *value = scale * (f64::from(piece.of(block[piece.byte])) - 1.0);
        }
    }
}

/// Four bits of exponent and three of mantissa, with one NaN and no infinity.
pub(crate) fn f8_e4m3(bits: u8) -> f64 {
    let (exponent, mantissa) = (i32::from(bits >> 3 & 15), f64::from(bits & 7));
    let magnitude = match exponent {
        _ if bits & 127 == 127 => f64::NAN,
        0 => mantissa / 512.0,
        _ => (8.0 + mantissa) * 2f64.powi(exponent - 10),
    };
    if bits < 128 { magnitude } else { -magnitude }
}

/// A sign, an exponent biased by half its range, and `MANTISSA` bits. The only NaN is where -0 would be.
pub(crate) fn f8_fnuz<const MANTISSA: i32>(bits: u8) -> f64 {
    let (exponent, mantissa) = (i32::from((bits & 127) >> MANTISSA), bits & ((1 << MANTISSA) - 1));
    let digits = mantissa | u8::from(exponent > 0) << MANTISSA;
    let magnitude = f64::from(digits) * 2f64.powi(exponent.max(1) - (64 >> MANTISSA) - MANTISSA);
    match bits {
        ..128 => magnitude,
        128 => f64::NAN,
        _ => -magnitude,
    }
}

pub(crate) fn f8_e8m0(bits: u8) -> f64 {
    if bits == 255 { f64::NAN } else { 2f64.powi(i32::from(bits) - 127) }
}

/// The upper half of an f16.
pub(crate) fn f8_e5m2(bits: u8) -> f64 {
    f16::from_le_bytes([0, bits]).into()
}
