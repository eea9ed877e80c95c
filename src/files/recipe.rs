//! Which dtype each tensor of a GGUF gets.
//!
//! Matrices get the dtype that was asked for, while vectors and delicate tensors such as norms and routers are `f32`. A
//! mixed recipe raises the head and some sensitive projections to `Q6_K`, as in Q4_K_M. A matrix whose rows are not
//! whole blocks falls back to a format with shorter blocks, or to `f16`.

use neurula_tensor::{DType, Tensor};

use super::{Entry, Metadata, Outgoing, TensorFile};

/// Matrices that other readers want in f32, or in which a small error does much harm.
const DELICATE: [&str; 5] = ["_norm.", "ffn_gate_inp.", "ssm_conv1d.", "position_embd.", "rope_freqs."];

/// `general.file_type` for a file that is mostly of a dtype.
const FILE_TYPES: [(DType, u32); 15] = [
    (DType::F32, 0),
    (DType::F16, 1),
    (DType::Q4_0, 2),
    (DType::Q4_1, 3),
    (DType::Q8_0, 7),
    (DType::Q5_0, 8),
    (DType::Q5_1, 9),
    (DType::Q2_K, 10),
    (DType::Q3_K, 11),
    (DType::Q4_K, 15),
    (DType::Q5_K, 17),
    (DType::Q6_K, 18),
    (DType::IQ4_NL, 25),
    (DType::IQ4_XS, 30),
    (DType::BF16, 32),
];

pub struct Recipe {
    dtype: Option<DType>,
    is_mixed: bool,
    /// The tensor that makes the logits.
    head: &'static str,
    layers: usize,
}

/// The layer of a tensor, and the rest of its name.
fn in_layer(name: &str) -> Option<(usize, &str)> {
    let (layer, rest) = name.strip_prefix("blk.")?.split_once('.')?;
    Some((layer.parse::<u16>().ok()?.into(), rest))
}

/// `dtype` if rows of this length are whole blocks of it, and otherwise the next larger format that they fit.
pub fn fitting(dtype: DType, length: usize) -> DType {
    let shorter = match dtype {
        DType::Q2_K | DType::Q3_K => DType::Q4_0,
        DType::IQ4_XS => DType::IQ4_NL,
        DType::Q4_K => DType::Q5_0,
        DType::Q5_K => DType::Q5_1,
        _ => DType::Q8_0,
    };
    [dtype, shorter]
        .into_iter()
        .find(|dtype| length.is_multiple_of(dtype.block_length()))
        .unwrap_or(DType::F16)
}

impl Recipe {
    pub fn new(dtype: Option<DType>, is_mixed: bool, file: &TensorFile) -> Self {
        let head =
            if file.tensors.contains_key("output.weight") { "output.weight" } else { "token_embd.weight" };
        let last = file.tensors.keys().filter_map(|name| in_layer(name)).map(|(layer, _)| layer).max();
        Self { dtype, is_mixed, head, layers: last.map_or(0, |last| last + 1) }
    }

    /// A tensor's dtype, and the one that it would have had with longer rows.
    pub fn dtype(&self, name: &str, tensor: &Tensor) -> (DType, Option<DType>) {
        let is_state = name.ends_with(".ssm_a") || name.ends_with(".ssm_d");
        let is_matrix =
            tensor.shape().len() > 1 && !is_state && !DELICATE.iter().any(|part| name.contains(part));
        let wanted = match self.dtype {
            _ if !tensor.dtype().is_float() => return (tensor.dtype(), None),
            _ if !is_matrix => return (DType::F32, None),
            None => return (tensor.dtype(), None),
            Some(dtype) if self.is_mixed && self.deserves_more(name, dtype) => DType::Q6_K,
            Some(dtype) => dtype,
        };
        let dtype = fitting(wanted, tensor.shape()[tensor.shape().len() - 1]);
        (dtype, (dtype != wanted).then_some(wanted))
    }

    /// The head always does. With 4- and 5-bit groups, so do the values and the down projection of the first
    /// and the last eighth of the layers, and of every third between.
    fn deserves_more(&self, name: &str, dtype: DType) -> bool {
        let is_sensitive = |(layer, rest): (usize, &str)| {
            let (first, last) = (self.layers / 8, 7 * self.layers / 8);
            ["attn_v.", "attn_qkv.", "ffn_down"].iter().any(|part| rest.starts_with(part))
                && (!(first..last).contains(&layer) || (layer - first) % 3 == 2)
        };
        dtype.bytes(256) < DType::Q6_K.bytes(256)
            && (name == self.head
                || (matches!(dtype, DType::Q4_K | DType::Q5_K) && in_layer(name).is_some_and(is_sensitive)))
    }

    /// As [`Recipe::label`], in place of what the metadata said of other tensors.
    pub fn relabel<'a>(metadata: &mut Metadata, tensors: impl Iterator<Item = &'a Outgoing>) {
        metadata.0.remove(FILE_TYPE);
        Self::label(metadata, None, tensors);
    }

    /// Says in the metadata what the file is mostly made of.
    pub fn label<'a>(
        metadata: &mut Metadata,
        asked: Option<DType>,
        tensors: impl Iterator<Item = &'a Outgoing>,
    ) {
        let largest = tensors.max_by_key(|outgoing| outgoing.tensor.len()).map(|outgoing| outgoing.dtype);
        let label = FILE_TYPES.iter().find(|row| Some(row.0) == asked.or(largest));
        if let Some(&(_, number)) = label.filter(|_| asked.is_some() || !metadata.0.contains_key(FILE_TYPE)) {
            metadata.set(FILE_TYPE, Entry::U32(number));
        }
    }
}

const FILE_TYPE: &str = "general.file_type";
