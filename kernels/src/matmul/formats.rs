//! The block formats as constants.
//!
//! A kernel for quantised weights is written once, generic over a format's place in `DType::QUANTIZED`. With the format's
//! description a constant, the compiler turns its bit fields into fixed shifts and masks.

use neurula_tensor::{DType, block_format, blocks::Blocks};

/// Evaluates `$body` with the constant `$index` as the place of a dtype in [`DType::QUANTIZED`].
macro_rules! with_format {
    ($dtype:expr, $index:ident => $body:expr) => {
        with_format!($dtype, $index => $body; 0 1 2 3 4 5 6 7 8 9 10 11)
    };
    ($dtype:expr, $index:ident => $body:expr; $($place:literal)*) => {
        match DType::QUANTIZED.iter().position(|dtype| *dtype == $dtype) {
            $(Some($place) => {
                const $index: usize = $place;
                $body
            })*
            _ => unreachable!("every format has a place in this list"),
        }
    };
}
pub(crate) use with_format;
const _: () = assert!(DType::QUANTIZED.len() == 12, "`with_format!` must list the place of every format");

pub const fn format(index: usize) -> &'static Blocks {
    block_format(DType::QUANTIZED[index]).expect("every quantised dtype is described")
}
