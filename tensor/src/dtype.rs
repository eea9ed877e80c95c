//! Element types and their codecs.
//!
//! One table gives each type its name, its block size, a decoder to `f64` and, if layers can run on it, an encoder. A
//! plain type counts as a block of one element, so sizes are worked out in the same way for all. The bit layouts of the
//! quantised formats are in `blocks/`.

use std::{fmt, str::FromStr};

use half::{bf16, f16};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Error, Result,
    blocks::{Blocks, LONGEST, formats, other},
    ensure,
};

#[cfg(target_endian = "big")]
compile_error!("neurula reads little-endian tensors in place and needs a little-endian target");

/// How a tensor's elements are stored.
///
/// Layers run on the types in [`DType::WEIGHTS`], and their shared matrices also on those in
/// [`DType::QUANTIZED`]. The other types can be read, inspected and compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, reason = "the block formats are known by these names")]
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
    /// An unsigned 64-bit integer.
    U64,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 16-bit integer.
    U16,
    /// An unsigned 8-bit integer.
    U8,
    /// One byte, zero or one.
    Bool,
    /// An 8-bit float with four bits of exponent and no infinity.
    F8E4M3,
    /// An 8-bit float with five bits of exponent.
    F8E5M2,
    /// Half of an [`F8E4M3`](Self::F8E4M3), with NaN in place of -0 and nowhere else.
    F8E4M3FNUZ,
    /// Half of an [`F8E5M2`](Self::F8E5M2), with NaN in place of -0 and nowhere else, and no infinity.
    F8E5M2FNUZ,
    /// A power of two in 8 bits.
    F8E8M0,
    /// 4 bits, in blocks of 32 with a scale.
    Q4_0,
    /// 4 bits, in blocks of 32 with a scale and a minimum.
    Q4_1,
    /// 5 bits, in blocks of 32 with a scale.
    Q5_0,
    /// 5 bits, in blocks of 32 with a scale and a minimum.
    Q5_1,
    /// 8 bits, in blocks of 32 with a scale.
    Q8_0,
    /// 2 bits, in blocks of 256 whose groups have scales and minimums.
    Q2_K,
    /// 3 bits, in blocks of 256 whose groups have scales.
    Q3_K,
    /// 4 bits, in blocks of 256 whose groups have scales and minimums.
    Q4_K,
    /// 5 bits, in blocks of 256 whose groups have scales and minimums.
    Q5_K,
    /// 6 bits, in blocks of 256 whose groups have scales.
    Q6_K,
    /// 16 uneven levels, in blocks of 32 with a scale.
    IQ4_NL,
    /// 16 uneven levels, in blocks of 256 whose groups have scales.
    IQ4_XS,
    /// 4-bit floats, in blocks of 32 with a power of two.
    MXFP4,
    /// Ternary digits, five to a byte, in blocks of 256.
    TQ1_0,
    /// Ternary digits, four to a byte, in blocks of 256.
    TQ2_0,
    /// A 4-bit float, two to a byte.
    F4,
    /// A 6-bit float with two bits of exponent.
    F6E2M3,
    /// A 6-bit float with three bits of exponent.
    F6E3M2,
    /// A complex number of two `f32`. Its value is its magnitude, but a comparison takes both parts.
    C64,
}

struct Codec {
    dtype: DType,
    name: &'static str,
    /// The elements and the bytes in a block.
    length: usize,
    size: usize,
    decode: fn(&[u8], &mut [f64]),
    encode: Option<Encode>,
    blocks: Option<&'static Blocks>,
}

type Encode = fn(&[f32], &mut [u8]);

macro_rules! codec {
    ($dtype:ident, $name:literal, $element:ty, $widen:expr, $encode:expr) => {
        Codec {
            dtype: DType::$dtype,
            name: $name,
            length: 1,
            size: size_of::<$element>(),
            decode: |bytes, values| {
                for (value, element) in values.iter_mut().zip(bytes.as_chunks().0) {
                    *value = $widen(<$element>::from_le_bytes(*element));
                }
            },
            encode: $encode,
            blocks: None,
        }
    };
    ($dtype:ident, $name:literal) => {
        Codec {
            dtype: DType::$dtype,
            name: $name,
            length: formats::$dtype.length,
            size: formats::$dtype.size,
            decode: |bytes, values| formats::$dtype.decode(bytes, values),
            encode: Some(|values, bytes| formats::$dtype.encode(values, bytes)),
            blocks: Some(&formats::$dtype),
        }
    };
}

const fn read_only(
    dtype: DType,
    name: &'static str,
    [length, size]: [usize; 2],
    decode: fn(&[u8], &mut [f64]),
) -> Codec {
    Codec { dtype, name, length, size, decode, encode: None, blocks: None }
}

/// One row per type, in the order of the enum.
const CODECS: [Codec; 37] = [
    codec!(F32, "f32", f32, f64::from, Some(|values, bytes| narrow(values, bytes, f32::to_le_bytes))),
    codec!(F16, "f16", f16, f64::from, Some(|values, bytes| narrow(values, bytes, f16_bytes))),
    codec!(BF16, "bf16", u16, bf16_value, Some(|values, bytes| narrow(values, bytes, bf16_bytes))),
    codec!(F64, "f64", f64, f64::from, None),
    codec!(I64, "i64", i64, |value| value as f64, None),
    codec!(I32, "i32", i32, f64::from, None),
    codec!(I16, "i16", i16, f64::from, None),
    codec!(I8, "i8", i8, f64::from, None),
    codec!(U64, "u64", u64, |value| value as f64, None),
    codec!(U32, "u32", u32, f64::from, None),
    codec!(U16, "u16", u16, f64::from, None),
    codec!(U8, "u8", u8, f64::from, None),
    codec!(Bool, "bool", u8, f64::from, None),
    codec!(F8E4M3, "f8_e4m3", u8, other::f8_e4m3, None),
    codec!(F8E5M2, "f8_e5m2", u8, other::f8_e5m2, None),
    codec!(F8E4M3FNUZ, "f8_e4m3fnuz", u8, other::f8_fnuz::<3>, None),
    codec!(F8E5M2FNUZ, "f8_e5m2fnuz", u8, other::f8_fnuz::<2>, None),
    codec!(F8E8M0, "f8_e8m0", u8, other::f8_e8m0, None),
    codec!(Q4_0, "q4_0"),
    codec!(Q4_1, "q4_1"),
    codec!(Q5_0, "q5_0"),
    codec!(Q5_1, "q5_1"),
    codec!(Q8_0, "q8_0"),
    codec!(Q2_K, "q2_k"),
    codec!(Q3_K, "q3_k"),
    codec!(Q4_K, "q4_k"),
    codec!(Q5_K, "q5_k"),
    codec!(Q6_K, "q6_k"),
    codec!(IQ4_NL, "iq4_nl"),
    codec!(IQ4_XS, "iq4_xs"),
    read_only(DType::MXFP4, "mxfp4", [32, 17], other::mxfp4),
    read_only(DType::TQ1_0, "tq1_0", [256, 54], other::tq1_0),
    read_only(DType::TQ2_0, "tq2_0", [256, 66], other::tq2_0),
    read_only(DType::F4, "f4", [2, 1], other::small_floats::<2, 1>),
    read_only(DType::F6E2M3, "f6_e2m3", [4, 3], other::small_floats::<2, 3>),
    read_only(DType::F6E3M2, "f6_e3m2", [4, 3], other::small_floats::<3, 2>),
    codec!(C64, "c64", u64, other::magnitude, None),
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

/// The description of one of [`DType::QUANTIZED`], for constants.
pub const fn block_format(dtype: DType) -> Option<&'static Blocks> {
    dtype.codec().blocks
}

impl DType {
    /// The types that any of a layer's weights can have, and so those of genomes.
    pub const WEIGHTS: &[Self] = &[Self::F32, Self::F16, Self::BF16];

    /// The block formats that shared matrices can have. Layers run on their packed bytes.
    pub const QUANTIZED: &[Self] = &[
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q8_0,
        Self::Q2_K,
        Self::Q3_K,
        Self::Q4_K,
        Self::Q5_K,
        Self::Q6_K,
        Self::IQ4_NL,
        Self::IQ4_XS,
    ];

    const fn codec(self) -> &'static Codec {
        &CODECS[self as usize]
    }

    /// The elements that are stored together. The last dimension of a quantised tensor is a multiple of it.
    pub fn block_length(self) -> usize {
        self.codec().length
    }

    /// Whether elements are stored in blocks.
    pub fn is_quantized(self) -> bool {
        self.block_length() >= 32
    }

    /// Whether it stands for real numbers, and not for integers, truth values or bits that neurula cannot read.
    pub fn is_float(self) -> bool {
        !(Self::I64 as usize..=Self::Bool as usize).contains(&(self as usize))
            && (self as usize) < Self::F4 as usize
    }

    /// The lower-case name, as flags and reports spell it.
    pub fn name(self) -> &'static str {
        self.codec().name
    }

    /// The bytes that `count` elements take, which must be whole blocks.
    pub fn bytes(self, count: usize) -> usize {
        (count >> self.codec().length.trailing_zeros()) * self.codec().size
    }
}

fn transpose<const N: usize>(source: &[u8], target: &mut [u8], shape: [usize; 2], pitches: [usize; 2]) {
    /// Rows taken together, so that a cache line of the target is written in one go.
    const BAND: usize = 32;
    /// Squares of this side go through registers.
    const SIDE: usize = 4;
    let ([rows, columns], [from, to]) = (shape, pitches);
    let (source, target) = (source.as_chunks::<N>().0, target.as_chunks_mut::<N>().0);
    let [whole_rows, whole_columns] = shape.map(|length| length - length % SIDE);
    for first in (0..whole_rows).step_by(BAND) {
        for column in (0..whole_columns).step_by(SIDE) {
            for row in (first..whole_rows.min(first + BAND)).step_by(SIDE) {
                let line =
                    |line: usize| *source[(row + line) * from + column..].first_chunk().expect("it is whole");
                let square: [[[u8; N]; SIDE]; SIDE] = [line(0), line(1), line(2), line(3)];
                for line in 0..SIDE {
                    target[(column + line) * to + row..][..SIDE]
                        .copy_from_slice(&square.map(|own| own[line]));
                }
            }
        }
    }
    for row in (if whole_columns == columns { whole_rows } else { 0 })..rows {
        for column in (if row < whole_rows { whole_columns } else { 0 })..columns {
            target[column * to + row] = source[row * from + column];
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for DType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for DType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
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

/// What neurula's other crates need of a [`DType`], and its users do not.
pub trait DTypeInternals: Sized {
    /// The description of one of [`DType::QUANTIZED`].
    fn blocks(self) -> Option<&'static Blocks>;

    /// The step between values of a weight type as a share of the power of two below them, and the smallest
    /// step that mutation takes.
    fn steps(self) -> [f32; 2];

    /// The largest finite value of a weight type.
    fn largest(self) -> f32;

    /// One of the two values of a weight type around `value`: the upper if `draw`, from 0 to 1, is below the share of the
    /// way there. A finite value beyond the type's range gives the end of that.
    fn round_at_random(self, value: f32, draw: f32) -> f32;

    /// Fails unless layers can run on this type.
    fn require_weight(self) -> Result<()>;

    /// Reads as many elements as `values` holds. `bytes` need not be aligned.
    fn decode_f64(self, bytes: &[u8], values: &mut [f64]);

    /// As [`DType::decode_f64`]. Exact for the weight types.
    fn decode(self, bytes: &[u8], values: &mut [f32]);

    /// Rounds `values` to the nearest of this type, which layers must be able to run on.
    fn encode(self, values: &[f32], bytes: &mut [u8]);

    /// Copies a `rows` by `columns` matrix of a weight type to its transpose. Rows of the source start
    /// `pitches[0]` elements apart, and rows of the target `pitches[1]`.
    fn transpose(self, source: &[u8], target: &mut [u8], shape: [usize; 2], pitches: [usize; 2]);
}

impl DTypeInternals for DType {
    fn blocks(self) -> Option<&'static Blocks> {
        block_format(self)
    }

    fn steps(self) -> [f32; 2] {
        match self {
            Self::F16 => [2f32.powi(-10), 2f32.powi(-24)],
            Self::BF16 => [2f32.powi(-7), f32::MIN_POSITIVE],
            _ => [f32::EPSILON, f32::MIN_POSITIVE],
        }
    }

    fn largest(self) -> f32 {
        match self {
            Self::F16 => f16::MAX.into(),
            Self::BF16 => bf16::MAX.into(),
            _ => f32::MAX,
        }
    }

    fn round_at_random(self, value: f32, draw: f32) -> f32 {
        if !matches!(self, Self::F16 | Self::BF16) || !value.is_finite() || value.is_subnormal() {
            return value;
        }
        let (value, [precision, least]) = (value.clamp(-self.largest(), self.largest()), self.steps());
        let step = (f32::from_bits(value.to_bits() & 0x7f80_0000) * precision).max(least);
        let (steps, whole) = (value / step, (value / step).floor());
        if steps == whole { value } else { (whole + f32::from(draw < steps - whole)) * step }
    }

    fn require_weight(self) -> Result<()> {
        ensure!(
            self.codec().encode.is_some(),
            Unsupported,
            "weights must be f32, f16 or bf16, not {self}; shared matrices may also be {}",
            Self::QUANTIZED.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ")
        );
        Ok(())
    }

    fn decode_f64(self, bytes: &[u8], values: &mut [f64]) {
        (self.codec().decode)(&bytes[..self.bytes(values.len())], values);
    }

    fn decode(self, bytes: &[u8], values: &mut [f32]) {
        if self == Self::F32 {
            let length = size_of_val(values);
            return bytemuck::cast_slice_mut(values).copy_from_slice(&bytes[..length]);
        }
        let mut wide = [0.0; LONGEST];
        for (values, bytes) in values.chunks_mut(wide.len()).zip(bytes.chunks(self.bytes(wide.len()))) {
            self.decode_f64(bytes, &mut wide[..values.len()]);
            values.iter_mut().zip(wide).for_each(|(value, wide)| *value = wide as f32);
        }
    }

    fn encode(self, values: &[f32], bytes: &mut [u8]) {
        let encode = self.codec().encode.expect("only weight types are encoded");
        encode(values, &mut bytes[..self.bytes(values.len())]);
    }

    fn transpose(self, source: &[u8], target: &mut [u8], shape: [usize; 2], pitches: [usize; 2]) {
        match self.codec().size {
            2 => transpose::<2>(source, target, shape, pitches),
            4 => transpose::<4>(source, target, shape, pitches),
            _ => unreachable!("only weight types are packed"),
        }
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
            assert_eq!(codec.blocks.is_some(), DType::QUANTIZED.contains(&codec.dtype));
            assert_eq!(
                codec.encode.is_some(),
                codec.blocks.is_some() || DType::WEIGHTS.contains(&codec.dtype)
            );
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
    fn rare_types_decode_as_in_pytorch() {
        let decoded = |dtype: DType| {
            let mut values = [0.0; 4];
            dtype.decode_f64(&[0x01, 0x7f, 0xc4, 0x80], &mut values);
            format!("{values:?}")
        };
        assert_eq!(decoded(DType::F8E4M3FNUZ), "[0.0009765625, 240.0, -1.5, NaN]");
        assert_eq!(decoded(DType::F8E5M2FNUZ), "[7.62939453125e-6, 57344.0, -2.0, NaN]");
        assert_eq!(decoded(DType::F8E8M0), "[1.1754943508222875e-38, 1.0, 5.902958103587057e20, 2.0]");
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
