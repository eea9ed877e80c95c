//! Files of inputs for a network.
//!
//! Such a file holds `input_ids` for a network that takes tokens, and `input` for any other. `forward` and
//! `diff --input` both read it here, which checks the dtype and the number of dimensions but not the sizes or the ids.

use neurula_tensor::{DTypeInternals, ensure};

use crate::{
    Checkpoint, DType, Error, InputKind, Result,
    ndarray::{Array, Array2, Array3},
};

pub enum Inputs {
    Tokens(Array2<i64>),
    Numbers(Array3<f32>),
}

impl Inputs {
    pub fn read(inputs: &Checkpoint, takes: InputKind) -> Result<Self> {
        let (name, dtypes, shape) = match takes {
            InputKind::Tokens => ("input_ids", &[DType::I64, DType::I32][..], "[batch, seq]"),
            _ => ("input", &[DType::F32, DType::F64, DType::F16, DType::BF16][..], "[batch, seq, features]"),
        };
        let missing = || Error::Missing(format!("tensor `{name}` is missing; the model takes {takes}"));
        let tensor = inputs.tensor(name).ok_or_else(missing)?;
        ensure!(
            dtypes.contains(&tensor.dtype()),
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
            _ => Self::Numbers(values.into_dimensionality().map_err(misshapen)?.mapv(|value| value as f32)),
        })
    }
}
