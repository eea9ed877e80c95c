//! Saving, loading, and files as people really have them.

use std::{fs, path::Path};

use neurula::{Checkpoint, Tensor, dna::Parameters, ndarray::array, prelude::*};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// A copy of the llama fixture with an edited config.
pub fn llama(edit: impl FnOnce(&mut Value)) -> TempDir {
    crate::families::edited("llama", edit)
}

fn logits(source: impl AsRef<Path>) -> Vec<f32> {
    Model::load(source)
        .unwrap()
        .forward(array![[3, 1, 4, 1, 5, 9]].view())
        .unwrap()
        .into_raw_vec_and_offset()
        .0
}

#[track_caller]
fn assert_refused(source: impl AsRef<Path>, words: &[&str]) {
    assert_mentions(Model::load(source).unwrap_err(), words);
}

#[test]
fn any_network_survives_saving_with_its_dtypes_options_and_ties() {
    let folder = tempfile::tempdir().unwrap();
    let network = Network::token_builder()
        .layer(Embedding::new(11, 8).dtype(DType::F16).named("table"))
        .layer(
            Residual::new()
                .layer(Residual::new().layer(Mamba::new().state(3).dtype(DType::BF16)))
                .layer(LayerNorm::new()),
        )
        .layer(Attention::new(2).causal(false).rope(Rope::new(7.3).llama3(2.0, 1.0, 4.0, 16)))
        .layer(FeedForward::gated(5).activation(Gelu))
        .layer(RmsNorm::new().epsilon(0.1))
        .layer(Linear::new(11).tied_to("table.weight"))
        .layer(Softmax::new());
    let (mut model, [first, second]) =
        (Model::new(network.build().unwrap()), ["a", "b"].map(|name| folder.path().join(name)));
    model.save(&first).unwrap();
    let mut loaded = Model::load(&first).unwrap();
    loaded.save(&second).unwrap();
    assert_eq!(fs::read(&first).unwrap(), fs::read(&second).unwrap());
    assert_eq!(loaded.blueprint().layers()[0].weights().dtype(), DType::F16);
    // Replacing the file that a model is mapped from must not disturb it.
    Model::new(stateful().build().unwrap()).save(&first).unwrap();
    assert_eq!(
        loaded.forward(array![[1, 10, 0]].view()).unwrap(),
        model.forward(array![[1, 10, 0]].view()).unwrap()
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn a_file_of_a_newer_format_is_refused_by_its_version() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("future.safetensors");
    neurula::save(&stateful().build().unwrap(), &path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let version = bytes.windows(11).position(|window| window == br#"version\":1"#).unwrap();
    bytes[version + 10] = b'2';
    fs::write(&path, bytes).unwrap();
    assert_refused(&path, &["future.safetensors", "format version 2"]);
}

#[test]
fn older_spellings_other_encodings_and_bare_infinity_change_nothing() {
    let expected = logits(fixture("models/llama"));
    let folder = llama(|config| {
        let mut rope = config.as_object_mut().unwrap().remove("rope_parameters").unwrap();
        config["rope_theta"] = rope["rope_theta"].take();
        rope["type"] = rope["rope_type"].take();
        (config["rope_scaling"], config["limit"]) = (rope, json!("∞"));
    });
    let path = folder.path().join("config.json");
    let text = format!(
        "\u{feff}{}",
        fs::read_to_string(&path).unwrap().replace("\"∞\"", "Infinity").replace('\n', "\r\n")
    );
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(logits(&folder), expected);
    }
    // These bytes are sound UTF-8 too.
    fs::write(&path, Vec::from_iter("Привет, мир".encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_refused(&folder, &["config.json", "byte-order mark"]);
}

#[test]
fn a_config_that_cannot_be_honoured_is_refused_by_name() {
    let cases = [
        ("model_type", json!("quokka"), &["config.json", "`quokka`"][..]),
        ("hidden_act", json!("mish"), &["config.json", "`mish`"]),
        ("rope_parameters", json!({ "rope_type": "longrope" }), &["config.json", "`longrope`"]),
        ("hidden_size", json!("12"), &["config.json", "`hidden_size`"]),
        ("vocab_size", Value::Null, &["`vocab_size` is missing"]),
        ("num_hidden_layers", json!(1u64 << 40), &["`num_hidden_layers`"]),
        ("num_hidden_layers", json!(3), &["`model.layers.2.input_layernorm.weight` is missing"]),
        ("num_hidden_layers", json!(1), &["`model.layers.1.input_layernorm.weight` has no place"]),
        ("intermediate_size", json!(18), &["layer `model.layers.0.mlp`", "[17, 12], expected [18, 12]"]),
        ("num_attention_heads", json!(0), &["0 heads"]),
        ("tie_word_embeddings", json!(false), &["`lm_head.weight` is missing"]),
    ];
    for (key, value, words) in cases {
        let folder = llama(|config| config[key] = value);
        assert_refused(&folder, words);
    }
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let folder = llama(|_| ());
    let path = folder.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    let cases: [(&[u8], &str); 8] = [
        (b"", "empty"),
        (b"\0\0\0\x10\0\0\0\0{}", "100 MB"),
        (&whole[..40], "truncated"),
        (&whole[..whole.len() - 1], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"<!DOCTYPE html><title>Sign in</title>", "HTML"),
        (b"GGUF\x03\0\0\0", "truncated"),
        (b"\x89HDF and the rest of such a file", "not a safetensors file"),
    ];
    for (bytes, cause) in cases {
        fs::write(&path, bytes).unwrap();
        assert_refused(&folder, &["model.safetensors", cause]);
    }
    assert_refused(fixture("models/llama/model.safetensors"), &["no architecture"]);
    assert_refused(folder.path().join("typo"), &["typo", "no such file"]);
}

#[test]
fn shards_load_as_one_model_and_must_lie_in_its_folder() {
    let folder = llama(|_| ());
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    let tensors: Vec<(String, Tensor)> = Checkpoint::open(fixture("models/llama")).unwrap().tensors();
    let mut map = json!({});
    for (index, shard) in tensors.chunks(7).enumerate() {
        neurula::save_tensors(shard, folder.path().join(format!("part-{index}"))).unwrap();
        shard.iter().for_each(|(name, _)| map[name] = format!("part-{index}").into());
    }
    let write_index = |map: &Value| {
        fs::write(
            folder.path().join("model.safetensors.index.json"),
            json!({ "weight_map": map }).to_string(),
        )
    };
    write_index(&map).unwrap();
    assert_eq!(logits(&folder), logits(fixture("models/llama")));
    for (shard, cause) in [("part-9", "part-9 is missing"), ("../part-0", "outside")] {
        map["model.norm.weight"] = shard.into();
        write_index(&map).unwrap();
        assert_refused(&folder, &["index.json", cause]);
    }
}

#[test]
fn converting_plain_tensors_keeps_the_text_of_their_metadata() {
    let header = r#"{"__metadata__":{"licence":"MIT"},"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
    let bytes = [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &[0; 4]].concat();
    let (folder, mut file) = (tempfile::tempdir().unwrap(), neurula::Checkpoint::from_bytes(bytes).unwrap());
    for name in ["a.safetensors", "b.gguf", "c.safetensors"] {
        neurula::Conversion::default().write(&file, folder.path().join(name)).unwrap();
        file = neurula::Checkpoint::open_file(folder.path().join(name)).unwrap();
        assert_eq!(file.metadata().require::<String>("licence").unwrap(), "MIT");
    }
    assert_mentions(
        neurula::evolution::Dataset::open("data/train", 0.1).unwrap_err(),
        &["data/train: no such file"],
    );
}
