//! Model families against transformers' logits, and the ways of feeding them.

use std::fs;

use neurula::{
    Checkpoint,
    layers::Registry,
    ndarray::{Array2, Axis, concatenate, s},
    prelude::*,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

pub const FAMILIES: [&str; 11] = [
    "llama",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "mamba",
    "mamba2",
];

/// A copy of a family's fixture with an edited config.
pub fn edited(family: &str, edit: impl FnOnce(&mut Value)) -> TempDir {
    let (folder, source) = (tempfile::tempdir().unwrap(), fixture(&format!("models/{family}")));
    fs::copy(source.join("model.safetensors"), folder.path().join("model.safetensors")).unwrap();
    let mut config: Value = serde_json::from_slice(&fs::read(source.join("config.json")).unwrap()).unwrap();
    edit(&mut config);
    fs::write(folder.path().join("config.json"), serde_json::to_string_pretty(&config).unwrap()).unwrap();
    folder
}

/// Feeds the fixture's ids in three uneven pieces, and then again for the last logits only.
#[track_caller]
pub fn assert_logits(family: &str, checkpoint: &Checkpoint, backend: Backend) {
    let file = Checkpoint::open(fixture(&format!("models/{family}.safetensors"))).unwrap();
    let ids = Array2::from_shape_vec((2, 9), file.tensor("input_ids").unwrap().to_vec())
        .unwrap()
        .mapv(|id| id as u32);
    let expected: Vec<f64> = bytemuck::pod_collect_to_vec(file.tensor("output").unwrap().bytes());
    let mut model =
        Model::new(checkpoint.blueprint(&Registry::default()).unwrap().config(ExecConfig::pinned(backend)));
    let pieces = [0..2, 2..3, 3..9].map(|steps| model.feed(ids.slice(s![.., steps])).unwrap());
    let logits = concatenate(Axis(1), &pieces.each_ref().map(|piece| piece.view())).unwrap();
    assert_close(&expected, &Vec::from_iter(logits), (family, backend));
    model.reset();
    let last: Vec<_> = expected.chunks(9 * 19).flat_map(|sequence| &sequence[8 * 19..]).copied().collect();
    assert_close(
        &last,
        &Vec::from_iter(model.feed_last(ids.slice(s![.., ..])).unwrap()),
        (family, backend, "last"),
    );
}

#[test]
fn every_family_matches_transformers_in_pieces() {
    for (family, backend) in
        FAMILIES.into_iter().flat_map(|family| backends().into_iter().map(move |on| (family, on)))
    {
        assert_logits(family, &Checkpoint::open(fixture(&format!("models/{family}"))).unwrap(), backend);
    }
}

#[test]
fn every_family_saves_under_its_own_tensor_names() {
    let folder = tempfile::tempdir().unwrap();
    for family in FAMILIES {
        let (source, path) = (fixture(&format!("models/{family}")), folder.path().join(family));
        Model::load(&source).unwrap().save(&path).unwrap();
        let saved = Checkpoint::open(&path).unwrap();
        assert!(dna::diff(&Checkpoint::open(&source).unwrap(), &saved).is_identical(), "{family}");
        assert_logits(family, &saved, Backend::Cpu);
    }
}

#[test]
fn a_folder_loads_from_memory_although_its_tensors_are_not_aligned() {
    let [config, weights] = ["config.json", "model.safetensors"]
        .map(|name| fs::read(fixture("models/mamba2").join(name)).unwrap());
    let length = u64::from_le_bytes(weights[..8].try_into().unwrap());
    let (header, data) = weights[8..].split_at(length as usize);
    let shifted = [&(length + 1).to_le_bytes(), header, b" ", data].concat();
    let files = Checkpoint::from_files([("config.json", config), ("model.safetensors", shifted)]).unwrap();
    assert_logits("mamba2", &files, Backend::Cpu);
}

#[test]
fn older_and_wrapped_configs_mean_the_same() {
    let gemma = edited("gemma3_text", |config| {
        let (mut text, object) = (config.take(), json!({ "type": "linear", "factor": 2.0 }));
        (text["rope_parameters"], text["layer_types"], text["rope_scaling"]) =
            (Value::Null, Value::Null, object);
        (text["rope_theta"], text["rope_local_base_freq"], text["sliding_window_pattern"]) =
            (300.into(), 20.into(), 2.into());
        *config = json!({ "model_type": "gemma3", "text_config": text });
    });
    assert_logits("gemma3_text", &Checkpoint::open(&gemma).unwrap(), Backend::Cpu);
    let extended = edited("gemma3_text", |config| {
        let bases = |base: u32| json!({ "rope_type": "default", "rope_theta": base });
        config["rope_parameters"] = json!({ "full_attention": bases(300), "sliding_attention": {} });
        (config["rope_scaling"], config["rope_local_base_freq"]) =
            (json!({ "rope_type": "linear", "factor": 2.0 }), 20.into());
    });
    assert_logits("gemma3_text", &Checkpoint::open(&extended).unwrap(), Backend::Cpu);
    let empty = edited("mistral", |config| config["rope_scaling"] = json!({}));
    assert_logits("mistral", &Checkpoint::open(&empty).unwrap(), Backend::Cpu);
    let qwen = edited("qwen3", |config| config["layer_types"] = Value::Null);
    assert_logits("qwen3", &Checkpoint::open(&qwen).unwrap(), Backend::Cpu);
}

#[test]
fn options_that_we_lack_are_refused_by_name() {
    let cases = [
        ("gemma2", "hidden_activation", json!("mish"), "`mish`"),
        ("gemma2", "use_bidirectional_attention", json!(true), "`use_bidirectional_attention`"),
        ("gemma2", "layer_types", json!(["chunked_attention"]), "`chunked_attention`"),
        ("mistral", "is_causal", json!(false), "`is_causal`"),
        ("gpt2", "add_cross_attention", json!(true), "`add_cross_attention`"),
        ("mixtral", "num_experts_per_tok", json!(9), "9 of 3 experts"),
        ("mamba2", "n_groups", json!(4), "4 groups"),
        ("qwen2", "quantization_config", json!({ "quant_method": "awq" }), "`quantization_config`"),
        ("qwen2", "head_dim", json!(1u64 << 40), "q_proj"),
    ];
    for (family, key, value, words) in cases {
        let folder = edited(family, |config| config[key] = value);
        assert_mentions(Model::load(&folder).err().unwrap(), &[words]);
    }
}

#[test]
fn a_sequence_past_the_table_of_positions_is_refused_and_changes_nothing() {
    let mut model = Model::load(fixture("models/gpt2")).unwrap();
    let ids = Array2::<u32>::ones((1, 10));
    let whole = model.forward(ids.slice(s![.., ..9])).unwrap();
    model.forward(ids.slice(s![.., ..8])).unwrap();
    assert_mentions(model.feed(ids.slice(s![.., ..2])).unwrap_err(), &["10 steps", "9 positions"]);
    assert_eq!(model.feed(ids.slice(s![.., ..1])).unwrap(), whole.slice(s![.., 8.., ..]));

    let mut simulation = Simulation::new();
    let network = model.blueprint().clone().spawn_in(&mut simulation.world);
    let [long, short] = [10, 9].map(|steps| {
        simulation
            .world
            .spawn((Brain::shared(network), Tokens(vec![1; steps]), DynamicOutput::default()))
            .id()
    });
    let faults = simulation.try_tick();
    assert_eq!((faults.len(), faults[0].0, simulation.output(short)), (1, long, Vec::from_iter(whole)));
}

#[test]
fn a_key_that_transformers_ignores_is_ignored() {
    let partial = edited("qwen3", |config| config["partial_rotary_factor"] = 0.5.into());
    assert_logits("qwen3", &Checkpoint::open(&partial).unwrap(), Backend::Cpu);
    let biased = edited("mistral", |config| config["attention_bias"] = true.into());
    assert_logits("mistral", &Checkpoint::open(&biased).unwrap(), Backend::Cpu);
    let scaled = edited("llama", |config| config["partial_rotary_factor"] = 0.5.into());
    assert_mentions(Model::load(&scaled).err().unwrap(), &["partial_rotary_factor"]);
}

#[test]
fn a_tied_matrix_may_be_stored_as_the_head() {
    let folder = edited("llama", |_| ());
    let mut tensors = Checkpoint::open(&folder).unwrap().stored();
    tensors
        .iter_mut()
        .filter(|(name, _)| name.contains("embed_tokens"))
        .for_each(|(name, _)| *name = "lm_head.weight".into());
    neurula::save_tensors(&tensors, folder.path().join("model.safetensors")).unwrap();
    let stored = Checkpoint::open(&folder).unwrap();
    assert_logits("llama", &stored, Backend::Cpu);
    assert!(dna::diff(&stored, &Checkpoint::open(fixture("models/llama")).unwrap()).is_identical());
}

#[test]
fn a_folder_that_could_mean_two_models_is_refused() {
    let adapted = edited("llama", |_| ());
    fs::write(adapted.path().join("adapter_config.json"), "{}").unwrap();
    assert_mentions(Checkpoint::open(&adapted).unwrap_err(), &["adapter_config.json"]);

    let resaved = edited("llama", |_| ());
    let (mut tensors, shard) =
        (Checkpoint::open(&resaved).unwrap().stored(), resaved.path().join("shard.safetensors"));
    let map: serde_json::Map<_, _> =
        tensors.iter().map(|(name, _)| (name.clone(), "shard.safetensors".into())).collect();
    fs::write(resaved.path().join("model.safetensors.index.json"), json!({ "weight_map": map }).to_string())
        .unwrap();
    neurula::save_tensors(&tensors, &shard).unwrap();
    assert_logits("llama", &Checkpoint::open(&resaved).unwrap(), Backend::Cpu);
    tensors[0].1 =
        neurula::Tensor::new(tensors[0].1.shape(), &random(1, tensors[0].1.to_vec().len())).unwrap();
    neurula::save_tensors(&tensors, &shard).unwrap();
    assert_mentions(Checkpoint::open(&resaved).unwrap_err(), &["model.safetensors", "index.json"]);
}
