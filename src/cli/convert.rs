//! `neurula convert`
//!
//! `Conversion` does the work. The command adds a refusal to replace a file without `--force`, and a table of the
//! dtypes written, which shows where rows did not fit the block format that was wanted.

use std::{collections::BTreeMap, io::Write, path::PathBuf};

use neurula_tensor::Context;

use crate::{
    Checkpoint, Conversion, DType, Error, Result,
    cli::{table, table::grouped},
};

/// Write a model as GGUF or safetensors, with its architecture and tokenizer
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula convert HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf --dtype q4_k_m
  neurula convert smollm2.gguf smollm2.safetensors --dtype bf16")]
pub struct Convert {
    /// A Hugging Face folder, a hub id, or a .gguf or .safetensors file
    model: PathBuf,
    /// The file to write
    #[arg(value_name = "OUT.gguf|OUT.safetensors")]
    output: PathBuf,
    /// f32, f16 or bf16; for GGUF also q8_0, q6_k, q5_k, q5_1, q5_0, q4_k (or q4_k_m), q4_1, q4_0, iq4_nl, iq4_xs,
    /// q3_k or q2_k [default: as it is]
    #[arg(long, value_name = "NAME", value_parser = dtype)]
    dtype: Option<DType>,
    /// Give the head and other sensitive matrices no more bits than the rest
    #[arg(long, requires = "dtype")]
    uniform: bool,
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
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        if !self.force
            && self.output.metadata().is_ok_and(|existing| existing.is_file() && existing.len() > 0)
        {
            let cause = "the output would replace a file; choose another name, or give --force";
            return Err(Error::Invalid(cause.into())).in_file(&self.output);
        }
        let conversion =
            self.dtype.into_iter().fold(Conversion::default().uniform(self.uniform), Conversion::dtype);
        let written = conversion.write(&Checkpoint::open(&self.model)?, &self.output)?;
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
