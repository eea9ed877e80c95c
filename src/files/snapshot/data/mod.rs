//! The encoding of a user's own data in a snapshot. docs/formats.md gives the bytes.
//!
//! It describes itself, as tagged enums, skipped fields and `serde_json::Value` need. It also keeps all of serde's data
//! model apart, which the usual formats that describe themselves do not: they read `Some(None)` back as `None`, and some
//! have no 128-bit integers, no NaN, or only text as keys.

mod decoder;
mod encoder;

use serde::de::value::Error;

pub use self::{decoder::decode, encoder::encode};

/// The most values within each other. Reading more could overflow the stack, so they are not written either.
const MAX_DEPTH: usize = 512;

/// The first byte of each value.
mod tag {
    pub const UNIT: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const NATURAL: u8 = 3;
    pub const NEGATIVE: u8 = 4;
    pub const F32: u8 = 5;
    pub const F64: u8 = 6;
    pub const TEXT: u8 = 7;
    pub const BYTES: u8 = 8;
    pub const NONE: u8 = 9;
    pub const SOME: u8 = 10;
    pub const LIST: u8 = 11;
    pub const MAP: u8 = 12;
    pub const END: u8 = 13;
}

fn deeper(depth: usize) -> Result<usize, Error> {
    let too_deep = || serde::de::Error::custom(format!("its values are nested over {MAX_DEPTH} deep"));
    Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH).ok_or_else(too_deep)
}
