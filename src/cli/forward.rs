//! `neurula forward`
//!
//! It runs a batch of sequences from one tensor file, and writes the outputs of every position to another. With
//! `--step` the positions go through the caches one at a time, as in generation, so the two ways of running a model can
//! be compared. A champion that was evolved on a table also takes one, and gives a table of predictions.

use std::path::{Path, PathBuf};

use neurula_tensor::ensure;

use crate::{
    Checkpoint, Error, Model, Result, Sequences, Tensor,
    cli::{Compute, decimal_mark, experiment_file::names_table, inputs::Inputs, open_model},
    evolution::{DecimalMark, predict_csv},
    files::require_replaceable,
    ndarray::{Array, Array3, ArrayD, ArrayView, Axis, Dimension, Slice, concatenate},
    save_tensors,
};

/// The only tensor of the file that the command writes.
const OUTPUT: &str = "output";

/// Run a model on a file of inputs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula forward swing/best.safetensors --input in.safetensors --output out.safetensors
  neurula forward runs/flowers-1 --input new.csv --output predictions.csv")]
pub struct Forward {
    /// A Hugging Face folder, a hub id, a .gguf file, or a .safetensors file that neurula wrote
    model: PathBuf,
    /// Holds `input_ids` (I64, [batch, seq]) or `input` ([batch, seq, features] or [samples, features]), or is a .csv file
    #[arg(long, value_name = "IN.safetensors")]
    input: PathBuf,
    /// Will hold `output` (F32, [batch, seq, outputs] or [samples, outputs]), or the predictions for a .csv file
    #[arg(long, value_name = "OUT.safetensors")]
    output: PathBuf,
    /// Feed one position at a time through the caches
    #[arg(long)]
    step: bool,
    /// The decimal mark of a .csv file whose numbers do not show it
    #[arg(long, value_name = "MARK", value_parser = decimal_mark)]
    decimal: Option<DecimalMark>,
    #[command(flatten)]
    compute: Compute,
}

impl Forward {
    pub fn run(self) -> Result<()> {
        ensure!(
            names_table(&self.input) == names_table(&self.output),
            Invalid,
            "a .csv file gives a .csv file, and a file of tensors gives tensors; name the output as the input"
        );
        if names_table(&self.input) {
            let mut model = self.compute.model(&open_model(&self.model)?)?;
            return predict_csv(&mut model, &self.input, &self.output, self.decimal);
        }
        require_replaceable(&self.output, "an earlier output of `forward`", |_| is_output(&self.output))?;
        let (inputs, checkpoint) = (Checkpoint::open_file(&self.input)?, open_model(&self.model)?);
        let mut model = self.compute.model(&checkpoint)?;
        ensure!(
            !self.step || model.blueprint().is_causal(),
            Invalid,
            "--step cannot run a network with non-causal attention"
        );
        let output = self.forward(&mut model, &inputs).map_err(|error| match error {
            Error::Invalid(_) | Error::Missing(_) => error.at(crate::Place::File(self.input.clone())),
            other => other,
        })?;
        let tensor = Tensor::new(output.shape(), &output.iter().copied().collect::<Vec<_>>())?;
        save_tensors(&[(OUTPUT.to_owned(), tensor)], &self.output)
    }

    fn forward(&self, model: &mut Model, inputs: &Checkpoint) -> Result<ArrayD<f32>> {
        Ok(match Inputs::read(inputs, model.blueprint().input())? {
            Inputs::Tokens(ids) => self.feed(model, ids)?.into_dyn(),
            Inputs::Numbers(numbers) => self.feed(model, numbers)?.into_dyn(),
            Inputs::Samples(samples) => self.feed(model, samples)?.remove_axis(Axis(1)).into_dyn(),
        })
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

fn is_output(path: &Path) -> bool {
    let is_only_output = |file: Checkpoint| matches!(&file.stored()[..], [(name, _)] if name == OUTPUT);
    Checkpoint::open_file(path).is_ok_and(is_only_output)
}
