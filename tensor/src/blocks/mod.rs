//! The block formats of quantised weights, as descriptions of where their bits lie.
//!
//! The decoder, the encoder and both backends' kernels are all driven by a [`Blocks`], so a format of this
//! kind needs no code of its own.

mod encode;
pub mod other;
mod panel;

use half::f16;

pub use self::panel::PANEL;

/// The most elements in a block.
pub const LONGEST: usize = 256;
/// The neighbouring elements that share a scale in every format.
pub const RUN: usize = 16;

/// Numbers of `bits` each, packed from byte `start` on. The first `span` of them take the lowest bits of
/// `span` bytes, the next `span` take the bits above, and so on until those bytes are full.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the summary explains the fields")]
pub struct Plane {
    pub start: usize,
    pub bits: usize,
    pub span: usize,
}

/// Some neighbouring bits of one byte.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the summary explains the fields")]
pub struct Piece {
    pub byte: usize,
    pub shift: usize,
    pub bits: usize,
}

impl Plane {
    /// Where the number at `index` lies.
    #[inline(always)]
    pub const fn piece(self, index: usize) -> Piece {
        let (row, per_byte) = (index >> self.span.trailing_zeros(), 3 - self.bits.trailing_zeros());
        let byte = self.start + (row >> per_byte) * self.span + (index & (self.span - 1));
        Piece { byte, shift: (row * self.bits) & 7, bits: self.bits }
    }
}

impl Piece {
    const NONE: Self = Self { byte: 0, shift: 0, bits: 0 };

    /// The piece's bits, once they are shifted down.
    #[inline(always)]
    pub const fn mask(self) -> u8 {
        ((1u32 << self.bits) - 1) as u8
    }

    #[inline(always)]
    fn of(self, byte: u8) -> u8 {
        (byte >> self.shift) & self.mask()
    }
}

/// Small unsigned numbers, each of which may be split into low and high bits.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    /// All in one plane.
    Whole(Plane),
    /// The low bits, then the high bits.
    Split(Plane, Plane),
    /// The upper four bits of each byte from this one on.
    Upper(usize),
    /// The first (0) or the second (1) eight of the sixteen six-bit numbers in bytes 4 to 15.
    Sixes(usize),
}

impl Field {
    /// The low and the high bits of the number at `index`. The second piece may have no bits.
    #[inline(always)]
    pub const fn pieces(self, index: usize) -> [Piece; 2] {
        match self {
            Self::Whole(plane) => [plane.piece(index), Piece::NONE],
            Self::Split(low, high) => [low.piece(index), high.piece(index)],
            Self::Upper(start) => [Piece { byte: start + index, shift: 4, bits: 4 }, Piece::NONE],
            Self::Sixes(set) if index < 4 => {
                [Piece { byte: 4 + 4 * set + index, shift: 0, bits: 6 }, Piece::NONE]
            }
            Self::Sixes(set) => [
                Piece { byte: 8 + index, shift: 4 * set, bits: 4 },
                Piece { byte: 4 * set + index, shift: 6, bits: 2 },
            ],
        }
    }

    /// The bits in one number.
    #[inline(always)]
    pub const fn bits(self) -> usize {
        let [low, high] = self.pieces(0);
        low.bits + high.bits
    }

    #[inline(always)]
    fn read(self, block: &[u8], index: usize) -> u8 {
        let [low, high] = self.pieces(index);
        low.of(block[low.byte]) | high.of(block[high.byte]) << (low.bits % 8)
    }

    /// The bits must be clear.
    fn write(self, block: &mut [u8], index: usize, number: u8) {
        let [low, high] = self.pieces(index);
        block[low.byte] |= (number & low.mask()) << low.shift;
        block[high.byte] |= (number >> (low.bits % 8) & high.mask()) << high.shift;
    }

    /// The numbers of the run that starts at `first`.
    #[inline(always)]
    fn read_run(self, block: &[u8], first: usize) -> [u8; RUN] {
        #[inline(always)]
        fn run(plane: Plane, block: &[u8], first: usize) -> [u8; RUN] {
            let (piece, mut numbers) = (plane.piece(first), [0; RUN]);
            if plane.span == 1 {
                let bits = u16::from_le_bytes([block[piece.byte], block[piece.byte + 1]]);
                (0..RUN).for_each(|index| numbers[index] = u8::from(bits & (1 << index) != 0));
            } else {
                let bytes = &block[piece.byte..][..RUN];
                (0..RUN).for_each(|index| numbers[index] = piece.of(bytes[index]));
            }
            numbers
        }
        match self {
            Self::Whole(plane) => run(plane, block, first),
            Self::Split(low, high) => {
                let (mut numbers, above) = (run(low, block, first), run(high, block, first));
                (0..RUN).for_each(|index| numbers[index] |= above[index] << low.bits);
                numbers
            }
            Self::Upper(_) | Self::Sixes(_) => unreachable!("codes lie in planes"),
        }
    }
}

/// The whole number that a stored code stands for.
#[derive(Clone, Copy, Debug)]
pub enum Levels {
    /// The code less this.
    Minus(u8),
    /// The code in two's complement.
    Signed,
    /// The entry at the code. The entries ascend.
    Table(&'static [i8; 16]),
}

impl Levels {
    /// That of one code.
    #[inline(always)]
    pub fn of(self, code: u8) -> i8 {
        match self {
            Self::Minus(zero) => code.wrapping_sub(zero) as i8,
            Self::Signed => code as i8,
            Self::Table(table) => table[usize::from(code & 15)],
        }
    }
}

/// A block format. An element is `scale · group scale · level + offset`, where the offset is the block's
/// minimum, or `-minimum · group minimum` if the groups have their own.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    /// The elements in a block.
    pub length: usize,
    /// The bytes in a block.
    pub size: usize,
    /// The byte at which the block's f16 scale starts.
    pub scale: usize,
    /// The same for its minimum.
    pub minimum: Option<usize>,
    /// One for each element.
    pub codes: Field,
    /// What the codes stand for.
    pub levels: Levels,
    /// The elements in a group: 16 or 32.
    pub group: usize,
    /// One for each group.
    pub group_scales: Option<(Field, Levels)>,
    /// Likewise.
    pub group_minimums: Option<Field>,
}

const fn plane(start: usize, bits: usize, span: usize) -> Plane {
    Plane { start, bits, span }
}

const NON_LINEAR: Levels =
    Levels::Table(&[-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);

impl Blocks {
    /// 32 elements after their scale.
    const fn short(size: usize, codes: Field, levels: Levels) -> Self {
        let (minimum, group_scales, group_minimums) = (None, None, None);
        Self { length: 32, size, scale: 0, minimum, codes, levels, group: 32, group_scales, group_minimums }
    }

    /// 256 elements in groups.
    const fn long(size: usize, codes: Field, levels: Levels, group: usize, scales: (Field, Levels)) -> Self {
        Self { length: LONGEST, group, group_scales: Some(scales), ..Self::short(size, codes, levels) }
    }

    /// The scale and the offset that the elements of run `run` of a block share.
    #[inline(always)]
    pub fn line(&self, block: &[u8], run: usize, half: impl Fn(u16) -> f32) -> (f32, f32) {
        let (group, half) = (if self.group == RUN { run } else { run / 2 }, |byte: usize| {
            half(u16::from_le_bytes([block[byte], block[byte + 1]]))
        });
        let mut scale = half(self.scale);
        if let Some((field, levels)) = self.group_scales {
            scale *= f32::from(levels.of(field.read(block, group)));
        }
        let offset = match (self.minimum, self.group_minimums) {
            (None, _) => 0.0,
            (Some(byte), None) => half(byte),
            (Some(byte), Some(field)) => -half(byte) * f32::from(field.read(block, group)),
        };
        (scale, offset)
    }

    /// Decodes whole blocks. Each value is exact in `f32`.
    #[inline(always)]
    pub fn decode<T: From<f32>>(&self, bytes: &[u8], values: &mut [T]) {
        for (block, values) in bytes.chunks_exact(self.size).zip(values.chunks_exact_mut(self.length)) {
            for (run, values) in values.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
                let (scale, offset) = self.line(block, run, |bits| f16::from_bits(bits).to_f32());
                for (value, code) in values.iter_mut().zip(self.codes.read_run(block, RUN * run)) {
                    *value = (scale * f32::from(self.levels.of(code)) + offset).into();
                }
            }
        }
    }
}

pub(crate) mod formats {
    use super::{
        Blocks,
        Field::{Sixes, Split, Upper, Whole},
        Levels::{Minus, Signed},
        NON_LINEAR, plane,
    };

    pub const Q4_0: Blocks = Blocks::short(18, Whole(plane(2, 4, 16)), Minus(8));
    pub const Q4_1: Blocks =
        Blocks { minimum: Some(2), ..Blocks::short(20, Whole(plane(4, 4, 16)), Minus(0)) };
    pub const Q5_0: Blocks = Blocks::short(22, Split(plane(6, 4, 16), plane(2, 1, 1)), Minus(16));
    pub const Q5_1: Blocks =
        Blocks { minimum: Some(2), ..Blocks::short(24, Split(plane(8, 4, 16), plane(4, 1, 1)), Minus(0)) };
    pub const Q8_0: Blocks = Blocks::short(34, Whole(plane(2, 8, 32)), Signed);
    pub const IQ4_NL: Blocks = Blocks::short(18, Whole(plane(2, 4, 16)), NON_LINEAR);
    pub const Q2_K: Blocks = Blocks {
        scale: 80,
        minimum: Some(82),
        group_minimums: Some(Upper(0)),
        ..Blocks::long(84, Whole(plane(16, 2, 32)), Minus(0), 16, (Whole(plane(0, 4, 16)), Minus(0)))
    };
    pub const Q3_K: Blocks = Blocks {
        scale: 108,
        ..Blocks::long(
            110,
            Split(plane(32, 2, 32), plane(0, 1, 32)),
            Minus(4),
            16,
            (Split(plane(96, 4, 8), plane(104, 2, 4)), Minus(32)),
        )
    };
    pub const Q4_K: Blocks = Blocks {
        minimum: Some(2),
        group_minimums: Some(Sixes(1)),
        ..Blocks::long(144, Whole(plane(16, 4, 32)), Minus(0), 32, (Sixes(0), Minus(0)))
    };
    pub const Q5_K: Blocks = Blocks { size: 176, codes: Split(plane(48, 4, 32), plane(16, 1, 32)), ..Q4_K };
    pub const Q6_K: Blocks = Blocks {
        scale: 208,
        ..Blocks::long(
            210,
            Split(plane(0, 4, 64), plane(128, 2, 32)),
            Minus(32),
            16,
            (Whole(plane(192, 8, 16)), Signed),
        )
    };
    pub const IQ4_XS: Blocks = Blocks::long(
        136,
        Whole(plane(8, 4, 16)),
        NON_LINEAR,
        32,
        (Split(plane(4, 4, 1), plane(2, 2, 1)), Minus(32)),
    );
}
