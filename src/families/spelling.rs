//! The terms in which a family says how its GGUF differs from its folder.
//!
//! A `Key` pairs an entry of the GGUF's metadata with one of config.json. A `Name` pairs a tensor's two names, and
//! lists the `Change`s to its shape or values, each of which can be undone. So `translation.rs` reads and writes a GGUF
//! by the same tables.

use neurula_tensor::{TensorInternals, ensure};

use crate::{Error, Result, Tensor};

/// A key of the metadata, after the architecture's name, and the key of the config that it stands for. A slash
/// there leads into an object.
#[derive(Clone, Copy)]
pub enum Key {
    Count(&'static str, &'static str),
    Number(&'static str, &'static str),
    Text(&'static str, &'static str),
}

impl Key {
    pub fn names(self) -> (&'static str, &'static str) {
        let (Self::Count(gguf, config) | Self::Number(gguf, config) | Self::Text(gguf, config)) = self;
        (gguf, config)
    }
}

/// A tensor's two names, which may leave out `.weight` and `.bias`. One that starts with `blk.` is in each
/// layer, and `#` is an expert's number.
pub struct Name {
    pub gguf: &'static str,
    pub folder: &'static str,
    /// From the folder to the GGUF, in order.
    pub changes: &'static [Change],
}

pub const fn name(gguf: &'static str, folder: &'static str, changes: &'static [Change]) -> Name {
    Name { gguf, folder, changes }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The two halves that RoPE pairs alternate, in each of as many heads as this key says.
    Interleaved(&'static str),
    PlusOne,
    NegativeExp,
    /// Only a matrix is.
    Transposed,
    /// The experts are one tensor.
    Stacked,
    /// `[n, 1, m]` is `[n, m]`.
    Squeezed,
    /// `[n]` is `[n, 1]`.
    Column,
    /// `[n]` is `[groups, n / groups]`.
    Grouped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToGguf,
    FromGguf,
}

impl Change {
    /// No weight is read until the result is. `count` looks up a key of the metadata.
    pub fn apply(
        self,
        direction: Direction,
        tensor: Tensor,
        count: &dyn Fn(&str) -> Result<Option<usize>>,
    ) -> Result<Tensor> {
        use Direction::{FromGguf, ToGguf};
        let (shape, length) = (tensor.shape().to_vec(), tensor.len());
        ensure!(length > 0, Format, "it is empty");
        match (self, direction, &shape[..]) {
            (Self::Interleaved(key), ..) => {
                let heads = count(key)?.or(count("attention.head_count")?).unwrap_or(0);
                interleave(tensor, direction, heads, count("rope.dimension_count")?)
            }
            (Self::PlusOne, ToGguf, _) => Ok(tensor.computed(|x| x + 1.0)),
            (Self::PlusOne, FromGguf, _) => Ok(tensor.computed(|x| x - 1.0)),
            (Self::NegativeExp, ToGguf, _) => Ok(tensor.computed(|x| -f64::from(x).exp() as f32)),
            (Self::NegativeExp, FromGguf, _) => Ok(tensor.computed(|x| f64::from(-x).ln() as f32)),
            (Self::Transposed, ..) => Ok(tensor.transposed()),
            (Self::Stacked, ..) => Ok(tensor),
            (Self::Squeezed, ToGguf, &[rows, 1, columns]) => tensor.reshaped(&[rows, columns]),
            (Self::Squeezed, FromGguf, &[rows, columns]) => tensor.reshaped(&[rows, 1, columns]),
            (Self::Column, ToGguf, _) => tensor.reshaped(&[length, 1]),
            (Self::Grouped, ToGguf, _) => {
                let groups = count("ssm.group_count")?.unwrap_or(1);
                tensor.reshaped(&[groups, length / groups])
            }
            (Self::Column | Self::Grouped, FromGguf, _) => tensor.reshaped(&[length]),
            (Self::Squeezed, ..) => Err(Error::Format(format!("its shape {shape:?} is not a convolution's"))),
        }
    }
}

/// Whole rows move, so blocks stay as they are.
fn interleave(tensor: Tensor, direction: Direction, heads: usize, turned: Option<usize>) -> Result<Tensor> {
    let (rows, shape) = (tensor.shape().first().copied().unwrap_or(0), tensor.shape().to_vec());
    let size = rows.checked_div(heads).unwrap_or(0);
    let turned = turned.unwrap_or(size);
    ensure!(
        size > 0
            && size * heads == rows
            && turned <= size
            && turned.is_multiple_of(2)
            && (shape.len() > 1 || !tensor.dtype().is_quantized()),
        Format,
        "its shape {shape:?} is not that of {heads} heads in which {turned} elements turn"
    );
    Ok(Tensor::derived(&shape, tensor.dtype(), vec![tensor.clone()], move || {
        let (source, length) = (tensor.contents(), tensor.byte_len() / rows);
        let origin = |row: usize| match (row % size, direction) {
            (within, _) if within >= turned => row,
            (within, Direction::ToGguf) => row - within + within / 2 + within % 2 * (turned / 2),
            (within, Direction::FromGguf) => row - within + within % (turned / 2) * 2 + within / (turned / 2),
        };
        (0..rows).map(|row| &source[origin(row) * length..][..length]).collect::<Vec<_>>().concat()
    }))
}
