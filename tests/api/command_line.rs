//! The `neurula` command.

use std::{fs, path::Path, process::Command};

use neurula::{Checkpoint, prelude::*};
use serde_json::{Value, json};

use crate::{files::llama, support::*};

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    #[track_caller]
    pub fn assert_fails(self, words: &[&str]) {
        assert_eq!((self.status, self.stdout.as_str()), (2, ""), "{}", self.stderr);
        assert_mentions(self.stderr, words);
    }
}

/// Words that start with `@` name a fixture.
pub fn command(folder: impl AsRef<Path>, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_neurula"));
    let words = line.split(' ').map(|word| word.strip_prefix('@').map_or(word.into(), fixture));
    command.current_dir(folder).args(words).env("HF_HUB_OFFLINE", "1");
    command
}

pub fn run(folder: impl AsRef<Path>, line: &str) -> Outcome {
    Outcome::of(&mut command(folder, line))
}

#[test]
fn forward_gives_transformers_logits_whole_and_stepwise() {
    let folder = tempfile::tempdir().unwrap();
    let reference = Checkpoint::open(fixture("models/mamba.safetensors")).unwrap();
    let expected: Vec<f64> = bytemuck::pod_collect_to_vec(reference.tensor("output").unwrap().bytes());
    for (backend, step) in backends().into_iter().flat_map(|backend| [(backend, ""), (backend, " --step")]) {
        run(&folder, &format!("forward @models/mamba --input @models/mamba.safetensors --output out --backend {backend}{step}")).success();
        let output = Checkpoint::open(folder.path().join("out")).unwrap().tensor("output").unwrap().clone();
        assert_eq!((output.shape(), output.dtype()), (&[2, 9, 19][..], DType::F32));
        assert_close(&expected, &output.to_vec(), (backend, step));
    }
}

#[test]
fn forward_names_what_is_wrong_with_its_files() {
    let folder = llama(|_| ());
    let ids =
        neurula::Tensor::from_bytes(&[1, 2], DType::I64, bytemuck::cast_slice(&[1i64, -1]).to_vec()).unwrap();
    neurula::save_tensors(&[("input_ids".to_owned(), ids)], folder.path().join("ids")).unwrap();
    run(&folder, "forward . --input ids --output out")
        .assert_fails(&["ids: token id -1 at [0, 1]", "vocabulary of 19"]);
    run(&folder, "forward . --input ids --output ./ids").assert_fails(&["./ids", "would replace"]);
    run(&folder, "forward . --input no/such --output out").assert_fails(&["no/such: no such file"]);
    run(&folder, "forward . --input @layers/mamba.safetensors --output out")
        .assert_fails(&["`input_ids` is missing"]);
    run(&folder, "forward . --input @models/llama.safetensors --output no/out")
        .assert_fails(&["folder no does not exist"]);
    run(&folder, "forward . --input ids --output out --threads 0").assert_fails(&["threads"]);
    let mut without_gpu =
        command(&folder, "forward . --input @models/llama.safetensors --output out --backend gpu");
    Outcome::of(without_gpu.env("WGPU_ADAPTER_NAME", "there is no such adapter")).assert_fails(&["no GPU"]);
    assert!(!folder.path().join("out").exists());
}

#[test]
fn generate_takes_the_likeliest_tokens_and_stops_at_any_end_token() {
    let folder = llama(|_| ());
    let vocabulary: serde_json::Map<_, _> =
        ('a'..='s').zip(0..).map(|(letter, id)| (letter.into(), id.into())).collect();
    let write = |name, value: Value| fs::write(folder.path().join(name), value.to_string()).unwrap();
    write(
        "tokenizer.json",
        json!({ "model": { "type": "BPE", "vocab": vocabulary, "merges": [] }, "decoder": { "type": "Fuse" } }),
    );
    write("generation_config.json", json!({ "eos_token_id": [] }));

    // After the first eight ids of the fixture, transformers' logits say which token comes next.
    let reference = Checkpoint::open(fixture("models/llama.safetensors")).unwrap();
    let letter = |id: usize| char::from(b'a' + id as u8);
    let prompt: String =
        reference.tensor("input_ids").unwrap().to_vec()[..8].iter().map(|&id| letter(id as usize)).collect();
    let logits = &reference.tensor("output").unwrap().to_vec()[7 * 19..][..19];
    let next = (0..19).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
    let generate = |flags: &str| run(&folder, &format!("generate . --prompt {prompt} {flags}"));
    let text = generate("--max-tokens 5").success();
    assert!(text.starts_with(letter(next)) && text.len() == 6, "{text:?}");

    let [first, again, other] =
        [1, 1, 2].map(|seed| generate(&format!("--temperature 2 --seed {seed}")).success());
    assert!(first == again && first != other);
    generate("--temperature -1").assert_fails(&["temperature"]);
    for narrowed in ["--top-k 1", "--top-p 0.01"] {
        assert_eq!(generate(&format!("--temperature 2 --max-tokens 5 {narrowed}")).success(), text);
    }
    generate("--top-p 1.5").assert_fails(&["top-p"]);
    generate("--chat").assert_fails(&["no chat template"]);
    let template = "{{ bos_token }}{% for m in messages %}{{ m.content[:1].strip() }}{% endfor %}{% if add_generation_prompt %}s{% endif %}";
    write("tokenizer_config.json", json!({ "chat_template": template, "bos_token": { "content": "b" } }));
    assert_eq!(
        generate("--chat --json").json()["prompt_tokens"],
        json!([1, prompt.as_bytes()[0] - b'a', 18])
    );
    write("generation_config.json", json!({ "eos_token_id": [99, next] }));
    assert_eq!(generate("--json").json()["tokens"], json!([next]));
}

#[test]
fn convert_says_what_each_tensor_became_and_never_replaces_its_source() {
    let folder = tempfile::tempdir().unwrap();
    let report = run(&folder, "convert @models/gpt2 a.gguf --dtype Q4_K_M").success();
    assert_mentions(report, &["q5_0", "not whole q4_k blocks", "a.gguf"]);
    run(&folder, "convert a.gguf b.gguf --dtype q4_0 --uniform").success();
    let report = run(&folder, "inspect b.gguf --stored --json").json();
    assert_eq!(
        [&report["architecture"], &report["metadata"]["gpt2.block_count"]],
        [&json!("gpt2"), &json!(1)]
    );
    assert_eq!(report["bytes_by_dtype"]["q4_0"], (19 + 96 + 3 * 32) * 18);
    assert_mentions(&report["tensors"], &["blk.0.attn_qkv.weight"]);

    run(&folder, "convert a.gguf ./a.gguf --force").assert_fails(&["would replace"]);
    run(&folder, "convert a.gguf c.safetensors --dtype q4_0").assert_fails(&["q4_0", ".gguf"]);
    run(&folder, "convert a.gguf c.bin").assert_fails(&["c.bin", ".gguf, .safetensors or .onnx"]);
    run(&folder, "convert a.gguf c.gguf --dtype tq1_0").assert_fails(&["not tq1_0"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn inspect_and_devices_describe_what_is_there() {
    let report = run(".", "inspect @models/mamba --json").json();
    assert_eq!([&report["architecture"], &report["network"]["outputs"]], [&json!("mamba"), &json!(19)]);
    assert_mentions(
        run(".", "inspect @models/mamba").success(),
        &["embedding, 2 × [residual(rms_norm, mamba)], rms_norm, linear"],
    );
    assert_mentions(
        run(".", "inspect @models/mixtral").success(),
        &["layers.0.block_sparse_moe.experts.0-", "w3.weight"],
    );
    let unknown = llama(|config| config["model_type"] = "quokka".into());
    assert_mentions(run(&unknown, "inspect .").success(), &["Cannot run", "quokka"]);
    let devices = run(".", "devices --json").json()["devices"].as_array().unwrap().clone();
    assert_eq!((&devices[0]["backend"], devices.len() > 1), (&json!("cpu"), has_gpu()));
}

#[test]
fn bench_reports_a_time_and_a_checked_result() {
    let resident = has_gpu().then_some("mamba --profile smoke --backend gpu --resident");
    for workload in
        ["swarm --agents 37 --dtype f16", "decode --model @gguf/mistral.gguf", "operators --only 6x512"]
            .into_iter()
            .chain(resident)
    {
        let record = run(".", &format!("bench {workload} --iters 1 --json")).json();
        let [seconds, error] = ["seconds", "relative_error"].map(|key| record[key].as_f64().unwrap());
        assert!(seconds > 0.0 && error > 0.0 && error < 1e-5, "{record}");
    }
    assert_mentions(run(".", "bench rollout --agents 3 --iters 1").success(), &["relative error"]);
    let perturbed = run(".", "bench perturbed --model @models/llama --agents 3 --iters 1").success();
    assert_mentions(perturbed, &["of the plain throughput", "relative error"]);
    let matmul = run(".", "bench matmul --size 37 --backend cpu --iters 1 --json").json();
    let per_call =
        |rate: &str| (matmul[rate].as_f64().unwrap() * matmul["seconds"].as_f64().unwrap()).round();
    assert_eq!(
        [per_call("bytes_per_second"), per_call("flops_per_second")],
        [4.0 * 37.0 * 37.0, 2.0 * 37f64.powi(3)]
    );
    for backend in backends() {
        let limits = run(".", &format!("bench limits --backend {backend} --iters 1")).success();
        assert_mentions(limits, &["reading", "arithmetic", "relative error 0.0e0"]);
    }
    run(".", "bench swarm --dtype i8").assert_fails(&["not i8"]);
    run(".", "bench projection --layers 2").assert_fails(&["--layers is for `decoder`"]);
    run(".", "bench swarm --agents 0").assert_fails(&["agents"]);
}
