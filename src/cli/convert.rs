//! `neurula convert`
//!
//! `Conversion` does the work. The command adds a refusal to replace a file without `--force`, and a table of the
//! dtypes written, which shows where rows did not fit the block format that was wanted.

use std::{collections::BTreeMap, io::Write, path::PathBuf};

use neurula_tensor::{Context, ensure};

use crate::{
    Checkpoint, Conversion, DType, Error, Result,
    cli::{open_model, table, table::grouped, tell_notes},
};

/// Write a model as GGUF, safetensors or ONNX, or merge an adapter into its base
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula convert HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf --dtype q4_k_m
  neurula convert smollm2.gguf smollm2.safetensors --dtype bf16
  neurula convert runs/pendulum-1 pendulum.onnx
  neurula convert my-lora/ merged.safetensors --base HuggingFaceTB/SmolLM2-135M")]
pub struct Convert {
    /// A Hugging Face folder, a hub id, a PEFT adapter, or a .gguf, .safetensors, .onnx, .pt or .npz file
    model: PathBuf,
    /// The file to write
    #[arg(value_name = "OUT.gguf|OUT.safetensors|OUT.onnx")]
    output: PathBuf,
    /// f32, f16 or bf16; for GGUF also q8_0, q6_k, q5_k, q5_1, q5_0, q4_k (or q4_k_m), q4_1, q4_0, iq4_nl, iq4_xs,
    /// q3_k or q2_k [default: as it is]
    #[arg(long, value_name = "NAME", value_parser = dtype)]
    dtype: Option<DType>,
    /// Give the head and other sensitive matrices no more bits than the rest
    #[arg(long, requires = "dtype")]
    uniform: bool,
    /// The model that an adapter is merged into [default: the one that the adapter names]
    #[arg(long, value_name = "MODEL")]
    base: Option<PathBuf>,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
}

/// The usual mixes also go by the names that llama.cpp gives them.
pub fn dtype(name: &str) -> Result<DType> {
    match name.to_lowercase().as_str() {
        "q4_k_m" => Ok(DType::Q4_K),
        "q5_k_m" => Ok(DType::Q5_K),
        _ => name.parse(),
    }
}

impl Convert {
    /// The model, or if that is an adapter, its base with it.
    fn merged(&self) -> Result<Checkpoint> {
        let model = open_model(&self.model)?;
        let Some(base) = self.base.clone().or(model.base_name().map(PathBuf::from)) else {
            ensure!(!model.is_adapter(), Missing, "the adapter does not name its base; give --base");
            return Ok(model);
        };
        model.require_apart(&self.output).in_file(&self.output)?;
        let advise = |error| match self.base {
            Some(_) => error,
            None => Error::Missing(format!("the adapter's base cannot be opened, so give --base: {error}")),
        };
        open_model(base).map_err(advise)?.with_adapter(&model).inspect(tell_notes)
    }

    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        if !self.force
            && self.output.metadata().is_ok_and(|existing| existing.is_file() && existing.len() > 0)
        {
            let cause = "the output would replace a file; choose another name, or give --force";
            return Err(Error::Invalid(cause.into())).in_file(&self.output);
        }
        let conversion =
            self.dtype.into_iter().fold(Conversion::default().uniform(self.uniform), Conversion::dtype);
        let written = conversion.write(&self.merged()?, &self.output)?;
        let mut groups = BTreeMap::<_, [usize; 2]>::new();
        for tensor in &written {
            let group = groups.entry((tensor.dtype.name(), tensor.wanted.map(DType::name))).or_default();
            *group = [group[0] + 1, group[1] + tensor.size];
        }
        let rows = groups.into_iter().map(|((dtype, wanted), [tensors, bytes])| {
            let note = wanted.map(|wanted| format!("their rows are not whole {wanted} blocks"));
            [dtype.to_owned(), grouped(tensors), grouped(bytes), note.unwrap_or_default()]
        });
        table::write(out, ["dtype", "tensors", "bytes", ""], 1, rows)?;
        Ok(writeln!(out, "\nWrote {}", self.output.display())?)
    }
}
