//! Each parser as a function of bytes, with sound files to start from. The fuzzer in `fuzz/` uses this file too.
//!
//! A reader may fail, but it must not panic, hang or exhaust the memory. What it has read, it also runs.

use std::{fs, path::Path, sync::LazyLock};

use neurula::{
    Checkpoint, Conversion, InputKind, Noise, Perturbation, Result, Snapshot, Tensor,
    bevy_ecs::prelude::{Entity, Schedule, World},
    dna::Parameters,
    evolution::{Budget, CartPole, Experiment, Method, Settings},
    layers::Registry,
    ndarray::{Array3, array},
    prelude::*,
};
use serde_json::json;

pub struct Reader {
    pub name: &'static str,
    pub read: fn(&[u8]) -> Result<()>,
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const READERS: &[Reader] = &[
    Reader { name: "gguf", read: |bytes| run(&Checkpoint::from_bytes(bytes.to_vec())?), samples: ggufs },
    Reader { name: "snapshot", read: restore, samples: || vec![snapshot()] },
    Reader { name: "checkpoint", read: resume, samples: checkpoints },
    Reader { name: "metadata", read: describe, samples: descriptions },
    Reader { name: "adapter", read: adapt, samples: adapters },
    #[cfg(feature = "torch")]
    Reader { name: "torch", read: compare, samples: || policies(&["training.pt", "unzipped.pt"]) },
    #[cfg(feature = "torch")]
    Reader {
        name: "numpy",
        read: compare,
        samples: || policies(&["arrays.npz", "compressed.npz", "array.npy"]),
    },
    #[cfg(feature = "onnx")]
    Reader { name: "onnx", read: |bytes| run(&Checkpoint::from_bytes(bytes.to_vec())?), samples: graphs },
];

const FAMILIES: [&str; 8] =
    ["llama", "mixtral", "qwen2", "qwen3_moe", "gemma3_text", "gpt2", "mamba", "mamba2"];
const METHODS: [Method; 4] = [Method::Genetic, Method::Pgpe, Method::Cma, Method::MapElites];

fn fixture(name: &str) -> std::path::PathBuf {
    let has_them = |folder: &Path| Some(folder.join("tests/fixtures")).filter(|fixtures| fixtures.is_dir());
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().find_map(has_them).unwrap().join(name)
}

fn written(name: &str, write: impl FnOnce(&Path)) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    write(&folder.path().join(name));
    fs::read(folder.path().join(name)).unwrap()
}

/// It has every kind of layer that no family has.
fn zoo() -> Blueprint {
    let rope = Rope::new(100.0).yarn(2.0, [1.0, 32.0], 64, true);
    let attention = Attention::new(2).key_heads(1).window(3).rope(rope).soft_cap(5.0);
    let network =
        Network::builder(8).layer(Normalizer::new()).layer(Conv2d::new([2, 2, 2], 1, 1)).layer(Gru::new(2));
    let network =
        network.layer(Residual::new().layer(Lstm::new(2))).layer(Mamba::new().state(1).convolution(2));
    let network = network.layer(Mamba2::new(1, 2).state(1)).layer(Linear::new(4));
    network.layer(Decoder::builder(attention, Experts::new(2, 1, 1))).layer(Softmax::new()).build().unwrap()
}

fn run(checkpoint: &Checkpoint) -> Result<()> {
    dna::diff(checkpoint, checkpoint);
    #[cfg(feature = "text")]
    if let Ok(tokenizer) = neurula::text::Tokenizer::of(checkpoint) {
        tokenizer.encode("the quick <s> föx\n").and(tokenizer.encode_chat("hello")).ok();
    }
    if checkpoint.metadata().get("general.architecture")? == Some("tensors".to_owned()) {
        return Ok(());
    }
    let network = checkpoint.blueprint(&Registry::default())?.config(ExecConfig::pinned(Backend::Cpu));
    match network.input() {
        InputKind::Features(width) => Model::new(network).forward(Array3::ones((1, 4, width.min(64))).view()),
        _ => Model::new(network).forward(array![[0, 2, 1, 0]].view()),
    }
    .map(drop)
}

fn policies(names: &[&str]) -> Vec<Vec<u8>> {
    names.iter().map(|name| fs::read(fixture(&format!("policies/{name}"))).unwrap()).collect()
}

#[cfg(feature = "torch")]
fn compare(bytes: &[u8]) -> Result<()> {
    Checkpoint::from_bytes(bytes.to_vec()).map(|model| drop(dna::diff(&model, &model)))
}

#[cfg(feature = "onnx")]
fn graphs() -> Vec<Vec<u8>> {
    let network = Network::builder(2).layer(Gru::new(1)).layer(Topology::new(1).max_nodes(1).max_links(1));
    let own = written("a.onnx", |path| neurula::save(&network.build().unwrap(), path).unwrap());
    [policies(&["pixels.onnx", "memory.onnx", "block.onnx"]), vec![own]].concat()
}

/// The first byte chooses the config or the weights.
fn adapters() -> Vec<Vec<u8>> {
    let files = policies(&["adapter/adapter_config.json", "adapter/adapter_model.safetensors"]);
    (0..).zip(files).map(|(index, file)| [vec![index], file].concat()).collect()
}

fn adapt(bytes: &[u8]) -> Result<()> {
    let (mut files, (&index, file)) = (adapters(), bytes.split_first().unwrap_or((&0, &[])));
    files.iter_mut().for_each(|file| _ = file.remove(0));
    files[usize::from(index) % 2] = file.to_vec();
    let adapter =
        Checkpoint::from_files(["adapter_config.json", "adapter_model.safetensors"].into_iter().zip(files))?;
    let base = Checkpoint::open(fixture("policies/base.safetensors"))?;
    dna::diff(&adapter, &adapter);
    base.with_adapter(&adapter).map(|merged| drop(dna::diff(&base, &merged)))
}

fn ggufs() -> Vec<Vec<u8>> {
    let convert = |family| {
        let source = Checkpoint::open(fixture(&format!("models/{family}"))).unwrap();
        written("a.gguf", |path| drop(Conversion::default().dtype(DType::F16).write(&source, path).unwrap()))
    };
    let given =
        ["blocks", "pieces", "mistral"].map(|name| fs::read(fixture(&format!("gguf/{name}.gguf"))).unwrap());
    let own = written("a.gguf", |path| neurula::save(&zoo(), path).unwrap());
    // These fixtures have a window or a `head_dim` that llama.cpp lacks.
    let portable = FAMILIES.into_iter().filter(|family| !["mistral", "qwen2", "qwen3"].contains(family));
    portable.map(convert).chain(given).chain([own]).collect()
}

fn world() -> (World, Schedule) {
    let (mut world, mut schedule) = (World::new(), Schedule::default());
    neurula::install(&mut world, &mut schedule, Hardware::default().without_gpu());
    (world, schedule)
}

/// Without its checksum, which would stop all damage at the door.
fn snapshot() -> Vec<u8> {
    let ((mut world, mut schedule), mut bytes) = (world(), Vec::new());
    let network = zoo().spawn_in(&mut world);
    world.entity_mut(network).insert(OneTickLate::default());
    let perturbation = Perturbation::new(Noise::new(1), 0.1);
    let brains = [
        Brain::shared(network),
        Brain::random(network, 1),
        Brain::perturbed(network, perturbation),
        Brain::shared(network),
    ];
    let agents =
        brains.map(|brain| world.spawn((brain, Input([0.5; 8]), Output([0.0; 4]), ThinkEvery(1))).id());
    schedule.run(&mut world);
    world.despawn(agents[3]);
    Snapshot::write(&mut world, &mut bytes, &agents[..3].to_vec()).unwrap();
    bytes[..bytes.len() - 4].to_vec()
}

fn restore(bytes: &[u8]) -> Result<()> {
    let ((mut world, mut schedule), checksum) = (world(), crc32fast::hash(bytes).to_le_bytes());
    let restored = Snapshot::from_bytes([bytes, &checksum].concat())?.restore::<Vec<Entity>>(&mut world)?;
    let agents = Vec::from_iter(restored.data.iter().filter_map(|old| restored.entities.get(old).copied()));
    world.try_insert_batch(agents.iter().map(|&agent| (agent, (Input([0.5; 8]), Output([0.0; 4]))))).ok();
    world.spawn_batch(agents.iter().map(|&agent| Brain::child_of(agent).mutated(0.1)));
    (0..2).for_each(|_| schedule.run(&mut world));
    for agent in agents {
        world.try_despawn(agent).ok();
    }
    schedule.run(&mut world);
    Ok(())
}

fn evolve(method: Method, generations: u64, folder: &Path) -> Result<()> {
    let network = Network::builder(4).layer(Normalizer::new()).layer(Linear::new(2)).build()?;
    let (mut budget, settings) = (Budget::new(generations), Settings::new(method).population(4));
    (budget.episodes, budget.trials) = (1, 1);
    let settings = if method == Method::MapElites { settings.cells(2) } else { settings };
    Experiment::new(network, &CartPole).strategy(settings).budget(budget).resume(true).run(folder).map(drop)
}

/// The first byte chooses the strategy.
fn checkpoints() -> Vec<Vec<u8>> {
    let file =
        |method| written("checkpoint.safetensors", |path| evolve(method, 2, path.parent().unwrap()).unwrap());
    (0..).zip(METHODS).map(|(index, method)| [vec![index], file(method)].concat()).collect()
}

fn resume(bytes: &[u8]) -> Result<()> {
    let (folder, (&index, file)) = (tempfile::tempdir()?, bytes.split_first().unwrap_or((&0, &[])));
    fs::write(folder.path().join("checkpoint.safetensors"), file)?;
    evolve(METHODS[usize::from(index) % METHODS.len()], 3, folder.path())
}

/// The first byte chooses a family's config.json, or else the description of a saved network.
fn descriptions() -> Vec<Vec<u8>> {
    let configs = FAMILIES.map(|family| fs::read(fixture(&format!("models/{family}/config.json"))).unwrap());
    let saved = Checkpoint::from_bytes(written("a.safetensors", |path| neurula::save(&zoo(), path).unwrap()));
    let saved = saved.unwrap().metadata().require::<String>("neurula").unwrap().into_bytes();
    (0..).zip(configs.into_iter().chain([saved])).map(|(index, text)| [vec![index], text].concat()).collect()
}

fn describe(bytes: &[u8]) -> Result<()> {
    static ZOO: LazyLock<Vec<(String, Tensor)>> = LazyLock::new(|| zoo().tensors());
    let (&index, text) = bytes.split_first().unwrap_or((&0, &[]));
    if let Some(family) = FAMILIES.get(usize::from(index)) {
        let weights = fs::read(fixture(&format!("models/{family}/model.safetensors")))?;
        return run(&Checkpoint::from_files([
            ("config.json", text.to_vec()),
            ("model.safetensors", weights),
        ])?);
    }
    let (mut header, mut data) =
        (json!({ "__metadata__": { "neurula": String::from_utf8_lossy(text) } }), Vec::new());
    for (name, tensor) in &*ZOO {
        let offsets = [data.len(), data.len() + tensor.byte_len()];
        header[name] = json!({ "dtype": "F32", "shape": tensor.shape(), "data_offsets": offsets });
        data.extend(tensor.bytes());
    }
    let header = header.to_string().into_bytes();
    run(&Checkpoint::from_bytes([&(header.len() as u64).to_le_bytes()[..], &header, &data].concat())?)
}
