//! `neurula forward`

use std::path::PathBuf;

use neurula::{
    Checkpoint, DType, Error, InputKind, Model, Result, Sequences, Tensor,
    ndarray::{Array, Array3, ArrayView, Axis, Dimension, Ix2, Ix3, Slice, concatenate},
    save_tensors,
};
use neurula_tensor::{Context, ensure};

use crate::Compute;

/// Run a model on a file of inputs
#[derive(clap::Args)]
pub struct Forward {
    /// A Hugging Face folder, a hub id, a .gguf file, or a .safetensors file that neurula wrote
    model: PathBuf,
    /// Holds `input_ids` (I64, [batch, seq]) or `input` (F32, [batch, seq, features])
    #[arg(long, value_name = "IN.safetensors")]
    input: PathBuf,
    /// Will hold `output` (F32, [batch, seq, outputs])
    #[arg(long, value_name = "OUT.safetensors")]
    output: PathBuf,
    /// Feed one position at a time through the caches
    #[arg(long)]
    step: bool,
    #[command(flatten)]
    compute: Compute,
}

impl Forward {
    pub fn run(self) -> Result<()> {
        if !self.input.is_file() {
            return Err(Error::Missing("no such file".into())).in_file(&self.input);
        }
        let checkpoint = Checkpoint::open(&self.model)?;
        checkpoint.require_apart(&self.output).in_file(&self.output)?;
        let mut model = self.compute.model(&checkpoint)?;
        ensure!(
            !self.step || model.blueprint().is_causal(),
            Invalid,
            "--step cannot run a network with non-causal attention"
        );
        let inputs = Checkpoint::open(&self.input)?;
        inputs.require_apart(&self.output).in_file(&self.output)?;
        let output = self.forward(&mut model, &inputs).map_err(|error| match error {
            Error::Invalid(_) | Error::Missing(_) => error.at(neurula::Place::File(self.input.clone())),
            other => other,
        })?;
        let tensor = Tensor::new(output.shape(), &output.iter().copied().collect::<Vec<_>>())?;
        save_tensors(&[("output".to_owned(), tensor)], &self.output)
    }

    fn forward(&self, model: &mut Model, inputs: &Checkpoint) -> Result<Array3<f32>> {
        let takes = model.blueprint().input();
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
        if takes == InputKind::Tokens {
            self.feed(model, values.into_dimensionality::<Ix2>().map_err(misshapen)?.mapv(|id| id as i64))
        } else {
            self.feed(
                model,
                values.into_dimensionality::<Ix3>().map_err(misshapen)?.mapv(|value| value as f32),
            )
        }
    }

    fn feed<T, D: Dimension>(&self, model: &mut Model, input: Array<T, D>) -> Result<Array3<f32>>
    where
        for<'a> ArrayView<'a, T, D>: Sequences,
    {
        if !self.step || input.is_empty() {
            return model.forward(input.view());
        }
        let step = |step| model.feed(input.slice_axis(Axis(1), Slice::from(step..=step)));
        let outputs = (0..input.len_of(Axis(1))).map(step).collect::<Result<Vec<_>>>()?;
        Ok(concatenate(Axis(1), &outputs.iter().map(|output| output.view()).collect::<Vec<_>>())
            .expect("the steps are alike"))
    }
}
