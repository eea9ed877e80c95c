//! Element types and their codecs.

use std::{fmt, str::FromStr};

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, ensure};

#[cfg(target_endian = "big")]
compile_error!("neurula reads little-endian tensors in place and needs a little-endian target");

/// How a tensor's elements are stored.
///
/// Layers run on the types in [`DType::WEIGHTS`] and always compute in `f32`. The other types can be
/// read, inspected and compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    #[default]
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// IEEE double precision.
    F64,
    /// A signed 64-bit integer.
    I64,
    /// A signed 32-bit integer.
    I32,
    /// A signed 16-bit integer.
    I16,
    /// A signed 8-bit integer.
    I8,
    /// An unsigned 8-bit integer.
    U8,
    /// One byte, zero or one.
    Bool,
}

struct Codec {
    dtype: DType,
    name: &'static str,
    size: usize,
    decode: fn(&[u8], &mut [f64]),
    encode: Option<Encode>,
}

type Encode = fn(&[f32], &mut [u8]);

macro_rules! codec {
    ($dtype:ident, $name:literal, $element:ty, $widen:expr, $encode:expr) => {
        Codec {
            dtype: DType::$dtype,
            name: $name,
            size: size_of::<$element>(),
            decode: |bytes, values| {
                for (value, element) in values.iter_mut().zip(bytes.as_chunks().0) {
                    *value = $widen(<$element>::from_le_bytes(*element));
                }
            },
            encode: $encode,
        }
    };
}

/// One row per type, in the order of the enum.
const CODECS: [Codec; 10] = [
    codec!(F32, "f32", f32, f64::from, Some(|values, bytes| narrow(values, bytes, f32::to_le_bytes))),
    codec!(F16, "f16", f16, f64::from, Some(|values, bytes| narrow(values, bytes, f16_bytes))),
    codec!(BF16, "bf16", u16, bf16_value, Some(|values, bytes| narrow(values, bytes, bf16_bytes))),
    codec!(F64, "f64", f64, f64::from, None),
    codec!(I64, "i64", i64, |value| value as f64, None),
    codec!(I32, "i32", i32, f64::from, None),
    codec!(I16, "i16", i16, f64::from, None),
    codec!(I8, "i8", i8, f64::from, None),
    codec!(U8, "u8", u8, f64::from, None),
    codec!(Bool, "bool", u8, f64::from, None),
];

fn narrow<const N: usize>(values: &[f32], bytes: &mut [u8], encode: impl Fn(f32) -> [u8; N]) {
    for (element, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
        *element = encode(value);
    }
}

fn f16_bytes(value: f32) -> [u8; 2] {
    f16::from_f32(value).to_le_bytes()
}

fn bf16_bytes(value: f32) -> [u8; 2] {
    bf16::from_f32(value).to_le_bytes()
}

/// A plain shift, which vectorises where `half`'s conversion branches on NaN.
fn bf16_value(bits: u16) -> f64 {
    f32::from_bits(u32::from(bits) << 16).into()
}

impl DType {
    /// The types that a layer's weights can have.
    pub const WEIGHTS: &[Self] = &[Self::F32, Self::F16, Self::BF16];

    fn codec(self) -> &'static Codec {
        &CODECS[self as usize]
    }

    /// The lower-case name, as flags and reports spell it.
    pub fn name(self) -> &'static str {
        self.codec().name
    }

    /// The bytes that `count` elements take.
    pub fn bytes(self, count: usize) -> usize {
        count * self.codec().size
    }

    /// The step between values of a weight type as a share of the power of two below them, and the smallest
    /// step that mutation takes.
    #[doc(hidden)]
    pub fn steps(self) -> [f32; 2] {
        match self {
            Self::F16 => [2f32.powi(-10), 2f32.powi(-24)],
            Self::BF16 => [2f32.powi(-7), f32::MIN_POSITIVE],
            _ => [f32::EPSILON, f32::MIN_POSITIVE],
        }
    }

    /// Fails unless layers can run on this type.
    #[doc(hidden)]
    pub fn require_weight(self) -> Result<()> {
        ensure!(Self::WEIGHTS.contains(&self), Unsupported, "weights must be f32, f16 or bf16, not {self}");
        Ok(())
    }

    /// Reads as many elements as `values` holds. `bytes` need not be aligned.
    #[doc(hidden)]
    pub fn decode_f64(self, bytes: &[u8], values: &mut [f64]) {
        (self.codec().decode)(&bytes[..self.bytes(values.len())], values);
    }

    /// As [`DType::decode_f64`]. Exact for the weight types.
    #[doc(hidden)]
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        if self == Self::F32 {
            let length = size_of_val(values);
            return bytemuck::cast_slice_mut(values).copy_from_slice(&bytes[..length]);
        }
        let mut wide = [0.0; 256];
        for (values, bytes) in values.chunks_mut(wide.len()).zip(bytes.chunks(self.bytes(wide.len()))) {
            self.decode_f64(bytes, &mut wide[..values.len()]);
            values.iter_mut().zip(wide).for_each(|(value, wide)| *value = wide as f32);
        }
    }

    /// Rounds `values` to the nearest of this type, which must be a weight type.
    #[doc(hidden)]
    pub fn encode(self, values: &[f32], bytes: &mut [u8]) {
        let encode = self.codec().encode.expect("only weight types are encoded");
        encode(values, &mut bytes[..self.bytes(values.len())]);
    }

    /// Copies a `rows` by `columns` matrix of a weight type to its transpose. Rows of the source start
    /// `pitches[0]` elements apart, and rows of the target `pitches[1]`.
    #[doc(hidden)]
    pub fn transpose(self, source: &[u8], target: &mut [u8], shape: [usize; 2], pitches: [usize; 2]) {
        match self.codec().size {
            2 => transpose::<2>(source, target, shape, pitches),
            4 => transpose::<4>(source, target, shape, pitches),
            _ => unreachable!("only weight types are packed"),
        }
    }
}

fn transpose<const N: usize>(source: &[u8], target: &mut [u8], shape: [usize; 2], pitches: [usize; 2]) {
    /// Rows taken together, so that a cache line of the target is written in one go.
    const BAND: usize = 32;
    let ([rows, columns], [from, to]) = (shape, pitches);
    let (source, target) = (source.as_chunks::<N>().0, target.as_chunks_mut::<N>().0);
    for first in (0..rows).step_by(BAND) {
        for column in 0..columns {
            let band = &mut target[column * to + first..][..BAND.min(rows - first)];
            for (row, element) in (first..).zip(band) {
                *element = source[row * from + column];
            }
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = CODECS.iter().find(|codec| codec.name.eq_ignore_ascii_case(name));
        found.map(|codec| codec.dtype).ok_or_else(|| {
            let known = CODECS.map(|codec| codec.name).join(", ");
            Error::Unsupported(format!("dtype `{name}` is not supported; the dtypes are {known}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_follows_the_enum() {
        for (index, codec) in CODECS.iter().enumerate() {
            assert_eq!(codec.dtype as usize, index);
            assert_eq!(codec.name.to_uppercase().parse::<DType>().unwrap(), codec.dtype);
            assert_eq!(codec.encode.is_some(), DType::WEIGHTS.contains(&codec.dtype));
        }
    }

    #[test]
    fn every_half_value_survives_decoding_and_encoding() {
        for dtype in [DType::F16, DType::BF16] {
            let bits: Vec<u16> = (0..=u16::MAX).collect();
            let (mut values, mut again) = (vec![0.0; bits.len()], vec![0u16; bits.len()]);
            dtype.decode(bytemuck::cast_slice(&bits), &mut values);
            dtype.encode(&values, bytemuck::cast_slice_mut(&mut again));
            assert!((0..bits.len()).all(|i| values[i].is_nan() || bits[i] == again[i]), "{dtype}");
        }
    }

    #[test]
    fn halves_decode_to_their_ieee_values() {
        let mut values = [0.0; 2];
        DType::F16.decode(&[0x00, 0x3c, 0xff, 0xfb], &mut values);
        assert_eq!(values, [1.0, -65504.0]);
        DType::BF16.decode(&[0x80, 0x3f, 0x49, 0xc0], &mut values);
        assert_eq!(values, [1.0, -3.140625]);
    }
}
