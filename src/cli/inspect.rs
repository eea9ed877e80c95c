//! `neurula inspect`
//!
//! It needs only a model's headers and config, so it is quick at any size. A model that neurula cannot run is still
//! listed, with the reason. In the table, successive experts with the same shape and dtype share a row.

use std::{collections::BTreeMap, io::Write, ops::Range, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    Blueprint, Checkpoint, DType, Metadata, Result, Tensor,
    cli::{open_model, table, table::grouped},
    dna::Parameters,
    layers::{Block, Registry},
};

/// Show a model's architecture and tensors, without reading its weights
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula inspect HuggingFaceTB/SmolLM2-135M-Instruct
  neurula inspect smollm2.gguf --stored --json")]
pub struct Inspect {
    /// A .safetensors, .gguf, .onnx, .pt or .npz file, a Hugging Face folder or a hub id
    model: PathBuf,
    /// List a GGUF's tensors as they are stored, and not under their Hugging Face names
    #[arg(long)]
    stored: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The stored tensors' totals, and their table or JSON list.
struct Listing {
    count: usize,
    parameters: usize,
    bytes: usize,
    dtypes: BTreeMap<&'static str, usize>,
    text: Vec<u8>,
}

#[derive(serde::Serialize)]
struct Row<'a> {
    name: &'a str,
    dtype: DType,
    shape: &'a [usize],
    bytes: usize,
}

impl Inspect {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let checkpoint = open_model(&self.model)?;
        // A mixture of experts has tens of thousands of tensors.
        let (network, listing) =
            rayon::join(|| checkpoint.outline(&Registry::default()), || self.list(&checkpoint));
        let done = self.print(out, &checkpoint, &network, listing?);
        // The process ends sooner than it could free them.
        std::mem::forget((checkpoint, network));
        done
    }

    fn list(&self, checkpoint: &Checkpoint) -> Result<Listing> {
        let tensors = checkpoint.stored();
        let parameters: usize = tensors.iter().map(|(_, tensor)| tensor.len()).sum();
        let bytes: usize = tensors.iter().map(|(_, tensor)| tensor.byte_len()).sum();
        let mut dtypes = BTreeMap::<_, usize>::new();
        tensors
            .iter()
            .for_each(|(_, tensor)| *dtypes.entry(tensor.dtype().name()).or_default() += tensor.byte_len());
        let (count, is_renamed) = (tensors.len(), !self.stored && checkpoint.is_translated());
        let (tensors, mut text) = (if is_renamed { checkpoint.tensors() } else { tensors }, Vec::new());
        if self.json {
            let rows = tensors.iter().map(|(name, t)| Row {
                name,
                dtype: t.dtype(),
                shape: t.shape(),
                bytes: t.byte_len(),
            });
            serde_json::to_writer(&mut text, &Vec::from_iter(rows)).map_err(std::io::Error::from)?;
        } else {
            let rows = fold_experts(&tensors).into_iter().map(|(name, t, count)| {
                [
                    name,
                    t.dtype().to_string(),
                    table::shape(t.shape()),
                    grouped(count * t.len()),
                    grouped(count * t.byte_len()),
                ]
            });
            table::write(&mut text, ["tensor", "dtype", "shape", "parameters", "bytes"], 2, rows)?;
        }
        Ok(Listing { count, parameters, bytes, dtypes, text })
    }

    /// A model that cannot run is exactly the kind that people want to look into, so that is no error.
    fn print(
        &self,
        out: &mut dyn Write,
        checkpoint: &Checkpoint,
        network: &Result<Blueprint>,
        listing: Listing,
    ) -> Result<()> {
        let Listing { count, parameters, bytes, dtypes, text } = listing;
        let (architecture, metadata) = (checkpoint.architecture()?, brief_metadata(checkpoint.metadata())?);
        if self.json {
            let mut report = json!({
                "architecture": architecture, "parameters": parameters, "bytes": bytes, "bytes_by_dtype": dtypes,
                "metadata": metadata,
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
            write!(out, "{},\"tensors\":", report.to_string().strip_suffix('}').expect("it is an object"))?;
            out.write_all(&text)?;
            return Ok(writeln!(out, "}}")?);
        }

        out.write_all(&text)?;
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

/// Each row of the table: a name, a tensor and how many are like it. Successive experts share a row, such as
/// `experts.0-127.up_proj.weight`, if they have the same shape and dtype.
fn fold_experts(tensors: &[(String, Tensor)]) -> Vec<(String, &Tensor, usize)> {
    let (mut rows, mut open) =
        (Vec::<(&str, Range<usize>, &str, &Tensor)>::new(), foldhash::HashMap::default());
    for (name, tensor) in tensors {
        let expert = name.split_once(".experts.").and_then(|(layer, rest)| {
            let (number, part) = rest.split_once('.')?;
            Some((layer, usize::from(number.parse::<u16>().ok()?), part))
        });
        let Some((layer, number, part)) = expert else {
            rows.push((name, 0..0, "", tensor));
            continue;
        };
        let latest = open.entry((layer, part)).or_insert(usize::MAX);
        match rows.get_mut(*latest) {
            Some((_, numbers, _, like))
                if (numbers.end, like.dtype(), like.shape()) == (number, tensor.dtype(), tensor.shape()) =>
            {
                numbers.end += 1
            }
            _ => {
                *latest = rows.len();
                rows.push((layer, number..number + 1, part, tensor));
            }
        }
    }
    let rows = rows.into_iter().map(|(layer, Range { start, end }, part, tensor)| match end - start {
        0 => (layer.to_owned(), tensor, 1),
        1 => (format!("{layer}.experts.{start}.{part}"), tensor, 1),
        count => (format!("{layer}.experts.{start}-{}.{part}", end - 1), tensor, count),
    });
    rows.collect()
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
