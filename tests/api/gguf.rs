//! GGUF files, and conversion to and from them.

use std::{fs, path::Path};

use neurula::{Checkpoint, Conversion, dna::Parameters, layers::Registry, prelude::*};
use neurula_systems::BlueprintInternals;
use serde_json::json;

use crate::{
    families::{FAMILIES, assert_logits, edited},
    support::*,
};

fn mistral() -> Vec<u8> {
    fs::read(fixture("gguf/mistral.gguf")).unwrap()
}

/// The bytes with the first `old` replaced by `new`.
fn patched(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
    [&bytes[..at], new, &bytes[at + old.len()..]].concat()
}

fn load(bytes: Vec<u8>) -> neurula::Result<Blueprint> {
    Checkpoint::from_bytes(bytes)?.blueprint(&Registry::default())
}

fn convert(source: impl AsRef<Path>, target: &Path, conversion: Conversion) -> Checkpoint {
    conversion.write(&Checkpoint::open(source).unwrap(), target).unwrap();
    Checkpoint::open(target).unwrap()
}

#[test]
fn rope_pairs_follow_the_architecture_in_a_file_from_the_gguf_package() {
    let file = Checkpoint::open(fixture("gguf/mistral.gguf")).unwrap();
    assert_logits("mistral", &file, Backend::Cpu);
    assert!(dna::diff(&file, &Checkpoint::open(fixture("models/mistral")).unwrap()).is_identical());
    let [stored, shown] = ["blk.0.attn_q.weight", "model.layers.0.self_attn.q_proj.weight"]
        .map(|name| file.tensor(name).unwrap().to_vec());
    assert_eq!(stored[12..24], shown[4 * 12..5 * 12]);
}

#[test]
fn version_2_padding_bytes_and_readers_all_load() {
    let older = patched(&mistral(), b"GGUF\x03", b"GGUF\x02");
    let padded = [mistral(), vec![0; 77]].concat();
    // One byte ahead, so that no tensor is aligned.
    let unaligned: &'static [u8] = &[vec![0], mistral()].concat().leak()[1..];
    for file in [
        Checkpoint::from_bytes(older),
        Checkpoint::from_reader(&padded[..]),
        Checkpoint::from_bytes(unaligned),
    ] {
        assert_logits("mistral", &file.unwrap(), Backend::Cpu);
    }
}

#[test]
fn metadata_reads_as_any_type_that_holds_it() {
    let file = Checkpoint::open(fixture("gguf/blocks.gguf")).unwrap();
    let metadata = file.metadata();
    assert_eq!(metadata.require::<i64>("small").unwrap(), -3);
    assert_eq!(metadata.require::<u64>("large").unwrap(), 1 << 63);
    assert_eq!(metadata.require::<f64>("precise").unwrap(), 0.1);
    assert_eq!(metadata.require::<Vec<Vec<u8>>>("nested").unwrap(), [vec![1, 2], vec![3]]);
    assert_eq!(metadata.get::<bool>("absent").unwrap(), None);
    assert_mentions(metadata.get::<u32>("small").unwrap_err(), &["`small`", "-3"]);
    assert_mentions(metadata.get::<String>("large").unwrap_err(), &["`large`"]);
}

/// A part with no tensors and just the keys of a split.
fn empty_part(number: u16, count: u16) -> Vec<u8> {
    [
        b"GGUF\x03\0\0\0".to_vec(),
        0u64.to_le_bytes().into(),
        2u64.to_le_bytes().into(),
        split_keys(number, count),
    ]
    .concat()
}

fn split_keys(number: u16, count: u16) -> Vec<u8> {
    let key = |name: &str, value: u16| {
        [&(name.len() as u64).to_le_bytes()[..], name.as_bytes(), &[2, 0, 0, 0], &value.to_le_bytes()]
            .concat()
    };
    [key("split.no", number), key("split.count", count)].concat()
}

#[test]
fn a_split_file_loads_from_any_part_and_names_one_that_is_missing() {
    // The two keys and a filler take 64 bytes, which keeps the tensors aligned.
    let (whole, filler) = (mistral(), [&4u64.to_le_bytes()[..], b"fill", &[0; 5]].concat());
    let first =
        [&whole[..16], &[whole[16] + 3], &whole[17..24], &split_keys(0, 2), &filler, &whole[24..]].concat();
    let parts = [("m-00001-of-00002.gguf", first), ("m-00002-of-00002.gguf", empty_part(1, 2))];
    assert_logits("mistral", &Checkpoint::from_files(parts.clone()).unwrap(), Backend::Cpu);

    let folder = tempfile::tempdir().unwrap();
    let paths = parts.each_ref().map(|(name, _)| folder.path().join(name));
    fs::write(&paths[0], &parts[0].1).unwrap();
    assert_mentions(Model::load(&paths[0]).err().unwrap(), &["m-00002-of-00002.gguf is missing"]);
    fs::write(&paths[1], empty_part(0, 2)).unwrap();
    assert_mentions(Model::load(&paths[0]).err().unwrap(), &["not part 2 of 2"]);
    fs::write(&paths[1], &parts[1].1).unwrap();
    let joined = Checkpoint::open(&paths[1]).unwrap();
    assert_logits("mistral", &joined, Backend::Cpu);
    assert_mentions(Conversion::default().write(&joined, &paths[0]).unwrap_err(), &["would replace"]);
    assert_logits(
        "mistral",
        &convert(&paths[0], &folder.path().join("one.gguf"), Conversion::default()),
        Backend::Cpu,
    );
    assert_mentions(load(parts[0].1.clone()).unwrap_err(), &["one of 2 parts"]);
}

#[test]
fn what_we_do_not_support_is_refused_by_name() {
    let norm = |dtype: u8| [b"output_norm.weight\x01\0\0\0\x0c\0\0\0\0\0\0\0", &[dtype][..]].concat();
    let cases: [(&[u8], &[u8], &str); 8] = [
        (b"GGUF\x03", b"GGUF\x01", "version 1"),
        (b"GGUF\x03\0\0\0", b"GGUF\0\0\0\x03", "big-endian"),
        (b"llama", b"gecko", "`gecko`"),
        (b"attention.key_length", b"attention.alibi_bias", "`llama.attention.alibi_bias` is 8"),
        (b"blk.1.ffn_up", b"blk.1.ffn_op", "up_proj"),
        (&norm(0), &norm(16), "iq2_xxs"),
        (&norm(0), &norm(2), "q4_0 blocks"),
        (&norm(0), &norm(26), "not i32"),
    ];
    for (old, new, words) in cases {
        assert_mentions(load(patched(&mistral(), old, new)).unwrap_err(), &[words]);
    }
}

#[test]
fn no_cut_and_no_damaged_byte_of_the_header_panics() {
    let whole = mistral();
    for length in (4..whole.len() - 32).step_by(23) {
        assert_mentions(load(whole[..length].to_vec()).unwrap_err(), &["truncated"]);
    }
    let mut refused = 0;
    for at in 0..1600 {
        let mut damaged = whole.clone();
        damaged[at] ^= [0xff, 0x01, 0x40][at % 3];
        refused += usize::from(load(damaged).is_err());
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn every_family_survives_gguf_and_safetensors_and_back() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, third] = ["a.gguf", "b.safetensors", "c.GGUF"].map(|name| folder.path().join(name));
    // These fixtures have a window or a `head_dim` that llama.cpp lacks.
    for family in FAMILIES.into_iter().filter(|family| !["mistral", "qwen2", "qwen3"].contains(family)) {
        let source = fixture(&format!("models/{family}"));
        for (from, to) in [(&source, &first), (&first, &second), (&second, &third)] {
            let converted = convert(from, to, Conversion::default());
            assert_logits(family, &converted, Backend::Cpu);
            let report = dna::diff(&Checkpoint::open(&source).unwrap(), &converted);
            assert!(report.is_matched() && report.total.max_abs < 1e-6, "{family}: {report:?}");
        }
    }
}

#[test]
fn text_that_is_not_utf8_is_copied_byte_for_byte() {
    let source =
        patched(&fs::read(fixture("gguf/pieces.gguf")).unwrap(), b"<0xE2>", b"\xe2\x80\xe2\x80\xe2\x80");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("copy.gguf");
    Conversion::default().write(&Checkpoint::from_bytes(source).unwrap(), &path).unwrap();
    assert!(fs::read(path).unwrap().windows(6).any(|bytes| bytes == b"\xe2\x80\xe2\x80\xe2\x80"));
}

#[test]
fn a_shard_of_any_name_is_not_replaced() {
    let folder = edited("mistral", |_| ());
    let shard = folder.path().join("weights-0.safetensors");
    fs::rename(folder.path().join("model.safetensors"), &shard).unwrap();
    let index = json!({ "weight_map": { "model.norm.weight": "weights-0.safetensors" } });
    fs::write(folder.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    let refusal = Conversion::default().write(&Checkpoint::open(&folder).unwrap(), shard).unwrap_err();
    assert_mentions(refusal, &["would replace"]);
}

#[test]
fn a_model_that_gguf_cannot_describe_is_not_written() {
    let cases = [
        ("qwen3", "sliding_window", json!(3), "`window`"),
        ("mistral", "sliding_window", json!(3), "`sliding_window`"),
        ("qwen2", "head_dim", json!(8), "`head_dim`"),
        ("gemma2", "query_pre_attn_scalar", json!(5), "`scale`"),
        ("llama", "hidden_act", json!("relu"), "`activation`"),
        ("qwen3_moe", "norm_topk_prob", json!(false), "`normalized`"),
        ("mamba2", "time_step_limit", json!([0.0, 0.5]), "`most_step`"),
    ];
    for (family, key, value, option) in cases {
        let folder = edited(family, |config| config[key] = value);
        let path = folder.path().join("out.gguf");
        let refusal = Conversion::default().write(&Checkpoint::open(&folder).unwrap(), &path).unwrap_err();
        assert_mentions(refusal, &["cannot hold", option]);
        assert!(!path.exists());
    }
}

#[test]
fn quantised_gpt2_runs_packed_and_diffs_in_its_folders_shapes() {
    let (folder, source) = (tempfile::tempdir().unwrap(), fixture("models/gpt2"));
    let packed = convert(&source, &folder.path().join("a.gguf"), Conversion::default().dtype(DType::Q8_0));
    let report = dna::diff(&Checkpoint::open(&source).unwrap(), &packed);
    assert!(
        report.is_matched() && (1e-3..1e-2).contains(&report.total.relative_l2.unwrap()),
        "{:?}",
        report.total
    );

    let network = packed.blueprint(&Registry::default()).unwrap();
    let (live, saved) = (Model::new(network.clone()), folder.path().join("saved.gguf"));
    live.save(&saved).unwrap();
    assert!(dna::diff(&live, &packed).is_identical() && report.is_rounding());
    assert!(dna::diff(&Checkpoint::open(saved).unwrap(), &packed).is_identical());
    assert_eq!(network.tensors().iter().filter(|(_, tensor)| tensor.dtype() == DType::Q8_0).count(), 5);
    let inflated =
        convert(folder.path().join("a.gguf"), &folder.path().join("b.safetensors"), Conversion::default());
    let ids = [3.0, 1.0, 4.0];
    let actual: Vec<_> = network.reference(&ids).into_iter().map(|x| x as f32).collect();
    assert_close(&inflated.blueprint(&Registry::default()).unwrap().reference(&ids), &actual, "gpt2");
}

#[test]
fn a_name_or_a_shape_that_ggml_refuses_is_not_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.gguf");
    for (name, shape, words) in [("n".repeat(64), &[1][..], "63"), ("deep".into(), &[1; 5], "dimensions")] {
        let tensors = [(name, neurula::Tensor::new(shape, &[1.0]).unwrap())];
        assert_mentions(neurula::save_tensors(&tensors, &path).unwrap_err(), &[words]);
        assert!(!path.exists());
    }
    let network = Network::builder(32).layer(Linear::new(2).dtype(DType::Q8_0)).build().unwrap();
    neurula::save(&network, &path).unwrap();
    let file = Checkpoint::open(path).unwrap();
    assert_eq!(file.metadata().require::<u32>("general.quantization_version").unwrap(), 2);
    assert_mentions(neurula::save(&network, folder.path().join("out.pt")).unwrap_err(), &[".pt"]);
}

#[test]
fn yarns_betas_survive_as_a_factor_for_each_frequency() {
    let folder = edited("llama", |config| {
        config["rope_parameters"] = json!({
            "rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 64,
            "beta_fast": 4.0, "beta_slow": 2.0,
        })
    });
    let converted = convert(&folder, &folder.path().join("out.gguf"), Conversion::default());
    assert!(converted.tensor("rope_freqs.weight").is_some());
    let [own, converted] = [Checkpoint::open(&folder).unwrap(), converted]
        .map(|file| file.blueprint(&Registry::default()).unwrap().reference(&[3.0, 1.0, 4.0, 1.0, 5.0]));
    assert_close(&own, &Vec::from_iter(converted.into_iter().map(|x| x as f32)), "YaRN");
}
