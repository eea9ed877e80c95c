//! `neurula inspect`

use std::{collections::BTreeMap, io::Write, path::PathBuf};

use neurula::{
    Checkpoint, Metadata, Result,
    dna::Parameters,
    layers::{Block, Registry},
};
use serde_json::{Value, json};

use crate::{
    print_json,
    table::{self, grouped},
};

/// Show a model's architecture and tensors, without reading its weights
#[derive(clap::Args)]
pub struct Inspect {
    /// A .safetensors or .gguf file, a Hugging Face folder or a hub id
    model: PathBuf,
    /// List a GGUF's tensors as they are stored, and not under their Hugging Face names
    #[arg(long)]
    stored: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let checkpoint = Checkpoint::open(&self.model)?;
        let (architecture, tensors) = (checkpoint.architecture()?, checkpoint.stored());
        // A model that cannot run is exactly the kind that people want to look into.
        let network = checkpoint.outline(&Registry::default());
        let parameters: usize = tensors.iter().map(|(_, tensor)| tensor.len()).sum();
        let bytes: usize = tensors.iter().map(|(_, tensor)| tensor.size()).sum();
        let mut dtypes = BTreeMap::<_, usize>::new();
        tensors
            .iter()
            .for_each(|(_, tensor)| *dtypes.entry(tensor.dtype().name()).or_default() += tensor.size());
        let (count, tensors) = (tensors.len(), if self.stored { tensors } else { checkpoint.tensors() });
        let metadata = brief_metadata(checkpoint.metadata())?;

        if self.json {
            let tensors = tensors.iter().map(
                |(name, tensor)| json!({ "name": name, "dtype": tensor.dtype(), "shape": tensor.shape(), "bytes": tensor.size() }),
            );
            let mut report = json!({
                "architecture": architecture, "parameters": parameters, "bytes": bytes, "bytes_by_dtype": dtypes,
                "metadata": metadata, "tensors": tensors.collect::<Value>(),
            });
            match network {
                Ok(network) => {
                    report["network"] = json!({
                        "input": network.input(),
                        "outputs": network.outputs(),
                        "layout_hash": format!("{:016x}", network.layout().hash()),
                        "layers": describe(network.layers()),
                    });
                }
                Err(error) => report["cannot_run"] = error.to_string().into(),
            }
            return print_json(out, &report);
        }

        let rows = tensors.iter().map(|(name, t)| {
            [
                name.clone(),
                t.dtype().to_string(),
                table::shape(t.shape()),
                grouped(t.len()),
                grouped(t.size()),
            ]
        });
        table::write(out, ["tensor", "dtype", "shape", "parameters", "bytes"], 2, rows)?;
        if !metadata.is_empty() {
            writeln!(out)?;
            table::write(
                out,
                ["key", "value"],
                2,
                metadata.iter().map(|(key, value)| [key.to_string(), value.to_string()]),
            )?;
        }
        writeln!(out, "\nArchitecture: {}", table::printable(architecture.as_deref().unwrap_or("unknown")))?;
        writeln!(
            out,
            "Size: {} tensors, {} parameters, {} bytes",
            count,
            grouped(parameters),
            grouped(bytes)
        )?;
        let dtypes: Vec<_> =
            dtypes.iter().map(|(dtype, bytes)| format!("{dtype} {}", grouped(*bytes))).collect();
        writeln!(out, "Bytes by dtype: {}", dtypes.join(", "))?;
        match network {
            Ok(network) => {
                writeln!(out, "Network: {} in, {} outputs", network.input(), network.outputs())?;
                writeln!(out, "Layers: {}", outline(network.layers()))?;
            }
            Err(error) => writeln!(out, "Cannot run: {}", table::printable(&error.to_string()))?,
        }
        Ok(())
    }
}

/// With a few words in place of long lists and texts, such as a tokenizer's.
fn brief_metadata(metadata: &Metadata) -> Result<BTreeMap<&str, Value>> {
    let brief = |key| {
        let value = match metadata.list_length(key) {
            Some(length @ 9..) => format!("({} items)", grouped(length)).into(),
            _ => metadata.get(key)?.unwrap_or(Value::Null),
        };
        Ok(match value.as_str().map(str::len) {
            Some(length @ 81..) => (key, format!("({} bytes)", grouped(length)).into()),
            _ => (key, value),
        })
    };
    metadata.keys().map(brief).collect()
}

fn describe(blocks: &[Block]) -> Value {
    blocks
        .iter()
        .map(
            |block| json!({ "name": block.name(), "kind": block.kind(), "layers": describe(block.layers()) }),
        )
        .collect()
}

/// The kinds of the layers on one line, with repeats of one or two of them counted.
fn outline(blocks: &[Block]) -> String {
    let kind = |block: &Block| match block.layers() {
        [] => block.kind().to_owned(),
        nested => format!("{}({})", block.kind(), outline(nested)),
    };
    let kinds: Vec<_> = blocks.iter().map(kind).collect();
    let (mut parts, mut rest) = (Vec::new(), &kinds[..]);
    while !rest.is_empty() {
        let repeats = |period: usize| {
            rest.chunks(period).take_while(|&chunk| Some(chunk) == rest.get(..period)).count()
        };
        let period = if repeats(1) == 1 && repeats(2) > 1 { 2 } else { 1 };
        let (count, unit) = (repeats(period), rest[..period].join(", "));
        parts.push(if count > 1 { format!("{count} × [{unit}]") } else { unit });
        rest = &rest[count * period..];
    }
    parts.join(", ")
}
