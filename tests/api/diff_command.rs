//! `neurula diff`

use std::fs;

use neurula::{DType, Tensor, dna};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    command_line::run,
    diff::{QUERY, Tensors},
    families::edited,
    support::*,
};

/// Files called `a`, `b` and so on.
fn files(models: &[Tensors]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    ('a'..).zip(models).for_each(|(name, model)| {
        neurula::save_tensors(&model.0, folder.path().join(name.to_string())).unwrap()
    });
    folder
}

fn scaled(factor: f32) -> Tensors {
    Tensors::model().edited(QUERY, |values| values.iter_mut().for_each(|value| *value *= factor))
}

#[test]
fn it_exits_with_whether_they_differ() {
    assert_mentions(
        run(".", "diff @models/llama @models/llama/model.safetensors").success(),
        &["Identical: 20 tensors"],
    );
    let outcome = run(".", "diff @layers/rms_norm.safetensors @layers/layer_norm.safetensors");
    assert_eq!(outcome.status, 1);
    assert_mentions(outcome.stdout, &["Different", "layer.weight", "total", "Only in b (1):\n  layer.bias"]);
    run(".", "diff @models/llama missing.safetensors").assert_fails(&["missing.safetensors", "no such file"]);
}

#[test]
fn a_tolerance_and_patterns_make_it_a_gate() {
    let folder = files(&[Tensors::model(), scaled(1.02)]);
    for (flags, status) in [
        ("--tolerance 0.03", 0),
        ("--tolerance 0.01", 1),
        ("--except layers.1.", 0),
        ("--only q_proj --by layer", 1),
    ] {
        assert_eq!(run(&folder, &format!("diff a b {flags}")).status, status, "{flags}");
    }
    run(&folder, "diff a b --only k_proj").assert_fails(&["`k_proj`"]);
    run(&folder, "diff a b --tolerance -1").assert_fails(&["--tolerance", "-1"]);
    run(&folder, "diff a b --html ./b").assert_fails(&["would replace"]);
    run(&folder, "diff a b a --html page").assert_fails(&["--html is for two models"]);
}

#[test]
fn names_from_files_stay_text_in_the_terminal_and_in_the_page() {
    const NAME: &str = "</script><img src=x>\u{1b}[2J\u{202e}\n\"DATA\"";
    let folder = files(
        &[Tensors::model(), scaled(2.0)]
            .map(|model| model.renamed(|name| vec![name.replace("q_proj", NAME)])),
    );
    let screen = run(&folder, "diff a b --html page").stdout;
    assert!(
        screen.contains(r#"\u{1b}[2J\u{202e}\n"DATA".weight is only rescaled, by 2"#)
            && !screen.contains(['\u{1b}', '\u{202e}']),
        "{screen}"
    );
    let page = fs::read_to_string(folder.path().join("page")).unwrap();
    assert_eq!(
        (page.matches("</script").count(), page.contains("<img"), page.contains("innerHTML")),
        (1, false, false)
    );
    let data = page.lines().find_map(|line| line.split_once("behaviour } = ")).unwrap().1;
    let data: Value = serde_json::from_str(data.trim_end_matches(';')).unwrap();
    assert_eq!(data["report"]["findings"][0]["tensor"], QUERY.replace("q_proj", NAME));
}

#[test]
fn it_runs_both_models_on_a_file_of_inputs() {
    let report = run(".", "diff @models/mamba @models/mamba --input @models/mamba.safetensors --json").json();
    assert_eq!(
        (&report["behaviour"]["steps"], &report["behaviour"]["divergence"]["mean_kl"]),
        (&18.into(), &0.0.into())
    );
    run(".", "diff @models/mamba @models/mamba --text hello").assert_fails(&["tokenizer.json is missing"]);
}

#[test]
fn more_than_two_models_are_a_population() {
    let folder = files(&[1.0, 3.0, 1.01, 3.01, 3.02].map(scaled));
    let outcome = run(&folder, "diff a b c d e --json");
    assert_eq!(
        (outcome.status, &serde_json::from_str::<Value>(&outcome.stdout).unwrap()["species"]),
        (1, &vec![1, 0, 1, 0, 0].into())
    );
    assert_mentions(
        run(&folder, "diff a b c --species 0.1").stdout,
        &["3 models in 3 species", "model.layers.1"],
    );
    assert_mentions(run(&folder, "diff a b c --except q_proj").success(), &["1 species"]);
}

#[test]
fn equal_weights_with_other_options_differ() {
    for (key, value, option) in [
        ("hidden_act", json!("relu"), "activation"),
        ("rope_parameters", json!({ "rope_theta": 9.0 }), "rope"),
    ] {
        let folder = edited("mixtral", |config| config[key] = value);
        for flags in ["", " --tolerance 0.5"] {
            let outcome = run(&folder, &format!("diff . @models/mixtral{flags}"));
            assert_eq!(outcome.status, 1);
            assert_mentions(outcome.stdout, &["Different", option]);
        }
    }
}

#[test]
fn a_real_change_does_not_hide_behind_the_rounding_of_a_transposed_matrix() {
    let folder = edited("gpt2", |_| ());
    let mut tensors = neurula::Checkpoint::open(&folder).unwrap().stored();
    for (_, tensor) in tensors.iter_mut().filter(|(name, _)| name.ends_with("c_fc.weight")) {
        *tensor =
            Tensor::new(tensor.shape(), &Vec::from_iter(tensor.to_vec().iter().map(|x| 1.12 * x))).unwrap();
    }
    neurula::save_tensors(&tensors, folder.path().join("model.safetensors")).unwrap();
    run(&folder, "convert . small.gguf --dtype q4_0").success();
    assert_mentions(run(&folder, "diff . small.gguf").stdout, &["but for rounding"]);
    assert_mentions(run(&folder, "diff @models/gpt2 small.gguf").stdout, &["Different"]);
}

#[test]
fn numbers_beyond_f32_and_bits_that_are_no_numbers_are_compared() {
    let of = |dtype, shape: &[usize], bytes: Vec<u8>| {
        Tensors(vec![("x".into(), Tensor::from_bytes(shape, dtype, bytes).unwrap())])
    };
    let counts = [0, 1, 0].map(|more: i64| of(DType::I64, &[1], ((1 << 40) + more).to_le_bytes().into()));
    let folder = files(&counts);
    assert_eq!(run(&folder, "diff a b c").status, 1);
    for size in [1e250, 1e-250] {
        let pair = [size, 1.5 * size].map(|x: f64| of(DType::F64, &[1], x.to_le_bytes().into()));
        let folder = files(&pair);
        let report: Value = serde_json::from_str(&run(&folder, "diff a b --json").stdout).unwrap();
        assert!((report["total"]["relative_l2"].as_f64().unwrap() - 0.5).abs() < 1e-12, "{report}");
    }
    let folder = tempfile::tempdir().unwrap();
    let header = r#"{"z":{"dtype":"C64","shape":[1],"data_offsets":[0,8]},"q":{"dtype":"F4","shape":[2,3],"data_offsets":[8,11]}}"#;
    for (name, last) in [("a", 1), ("b", 2)] {
        let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 10], &[last]].concat();
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    assert_mentions(run(&folder, "inspect a").success(), &["c64", "f4"]);
    assert_eq!(["diff a a", "diff a b"].map(|line| run(&folder, line).status), [0, 1]);
}

/// The largest values and the smallest steps are those of the OCP's microscaling formats.
#[test]
fn tiny_floats_and_complex_numbers_are_compared_by_value() {
    let values =
        |dtype, bytes: [u8; 3], count| Tensor::from_bytes(&[count], dtype, bytes.into()).unwrap().to_vec();
    assert_eq!(values(DType::F4, [0x71, 0x2f, 0x53], 6), [0.5, 6.0, -6.0, 1.0, 1.5, 3.0]);
    assert_eq!(values(DType::F6E2M3, [0xc1, 0xf7, 0x23], 4), [0.125, 7.5, -7.5, 1.0]);
    assert_eq!(values(DType::F6E3M2, [0xc1, 0xf7, 0x33], 4), [0.0625, 28.0, -28.0, 1.0]);
    let complex = |parts: [f32; 2]| {
        let tensor = Tensor::from_bytes(&[1], DType::C64, bytemuck::cast_slice(&parts).to_vec());
        Tensors(vec![("z".into(), tensor.unwrap())])
    };
    let report = dna::diff(&complex([3.0, 4.0]), &complex([3.0, -4.0]));
    assert!((json!(report)["total"]["relative_l2"].as_f64().unwrap() - 1.6).abs() < 1e-12);
}

#[test]
fn a_list_of_names_that_is_cut_says_how_many_are_left() {
    let named = |count: usize| {
        Tensors((0..count).map(|at| (format!("t{at}"), Tensor::new(&[1], &[1.0]).unwrap())).collect())
    };
    let folder = files(&[named(8), named(1)]);
    assert_mentions(run(&folder, "diff a b").stdout, &["(7)", "more"]);
}
