//! Files of inputs for a network.
//!
//! Such a file holds `input_ids` for a network that takes tokens, and `input` for any other. `forward` and
//! `diff --input` both read it here, which checks the number of dimensions and that ids are integers, but not the sizes.

use neurula_tensor::{DTypeInternals, ensure};

use crate::{
    Checkpoint, DType, Error, InputKind, Result,
    ndarray::{Array, Array2, Array3, Axis},
};

pub enum Inputs {
    Tokens(Array2<i64>),
    Numbers(Array3<f32>),
    /// Sequences of one step, from a file that has no dimension for the steps.
    Samples(Array3<f32>),
}

impl Inputs {
    pub fn read(inputs: &Checkpoint, takes: InputKind) -> Result<Self> {
        let (name, dtypes, shape) = match takes {
            InputKind::Tokens => ("input_ids", &[DType::I64, DType::I32][..], "[batch, seq]"),
            _ => ("input", &[][..], "[batch, seq, features] or [samples, features]"),
        };
        let missing = || Error::Missing(format!("tensor `{name}` is missing; the model takes {takes}"));
        let tensor = inputs.tensor(name).ok_or_else(missing)?;
        ensure!(
            dtypes.is_empty() || dtypes.contains(&tensor.dtype()),
            Invalid,
            "`{name}` is {}, expected {}",
            tensor.dtype(),
            dtypes[0]
        );
        let misshapen =
            |_| Error::Invalid(format!("`{name}` has shape {:?}, expected {shape}", tensor.shape()));
        let mut values = Array::zeros(tensor.len());
        tensor.dtype().decode_f64(tensor.bytes(), values.as_slice_mut().expect("a new array is contiguous"));
        let values = values.into_shape_with_order(tensor.shape()).map_err(misshapen)?;
        Ok(match takes {
            InputKind::Tokens => {
                Self::Tokens(values.into_dimensionality().map_err(misshapen)?.mapv(|id| id as i64))
            }
            _ if values.ndim() == 2 => {
                let samples = values.insert_axis(Axis(1)).into_dimensionality().map_err(misshapen)?;
                Self::Samples(samples.mapv(|value| value as f32))
            }
            _ => Self::Numbers(values.into_dimensionality().map_err(misshapen)?.mapv(|value| value as f32)),
        })
    }
}
