//! Hugging Face model families. Each describes its layers and their names, and has no forward code.

mod llama;
mod mamba;

use std::collections::HashMap;

use neurula_tensor::ensure;

use crate::{
    Activation, Error, NetworkBuilder, Result, Tensor,
    files::Json,
    layers::{Block, Layer, Linear},
};

type Tensors = HashMap<String, Tensor>;
type Describe = fn(&Json, &Tensors) -> Result<NetworkBuilder>;

/// By the `model_type` of config.json.
const FAMILIES: [(&str, Describe); 2] = [("llama", llama::describe), ("mamba", mamba::describe)];

const HEAD: &str = "lm_head.weight";

/// The layers that `config` describes, without their tensors.
pub fn describe(config: &Json, tensors: &Tensors) -> Result<NetworkBuilder> {
    let model_type: String = config.require("model_type")?;
    let Some((_, describe)) = FAMILIES.iter().find(|(name, _)| *name == model_type) else {
        let known = FAMILIES.map(|(name, _)| name).join(", ");
        return Err(Error::Unsupported(format!(
            "the architecture `{model_type}` is not supported; the families are {known}"
        )));
    };
    ensure!(
        config.get::<Json>("quantization_config")?.is_none(),
        Unsupported,
        "`quantization_config` is not supported"
    );
    describe(config, tensors)
}

/// Whether a checkpoint may hold this tensor although the network does not read it.
pub fn is_redundant(name: &str) -> bool {
    name == HEAD || name.ends_with("rotary_emb.inv_freq")
}

fn layer_count(config: &Json, tensors: &Tensors) -> Result<usize> {
    let count = config.require("num_hidden_layers")?;
    ensure!(
        count <= tensors.len(),
        Format,
        "`num_hidden_layers` is {count}, but there are only {} tensors",
        tensors.len()
    );
    Ok(count)
}

fn activation(config: &Json) -> Result<Activation> {
    Ok(match config.or("hidden_act", "silu".to_owned())?.as_str() {
        "silu" | "swish" => Activation::Silu,
        "relu" => Activation::Relu,
        "gelu" => Activation::Gelu,
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        other => return Err(Error::Unsupported(format!("the activation `{other}` is not supported"))),
    })
}

/// The output layer. As in transformers, a stored head that differs from the embedding is used even if
/// the config ties them.
fn head(vocabulary: usize, tied: bool, embedding: &str, tensors: &Tensors) -> Block {
    let (head, table) = (Linear::new(vocabulary).bias(false), format!("{embedding}.weight"));
    let differs =
        tensors.get(HEAD).zip(tensors.get(&table)).is_some_and(|(head, table)| head.bytes() != table.bytes());
    if tied && !differs { head.tied_to(table) } else { head }.named("lm_head")
}
