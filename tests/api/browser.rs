//! The native half of the tests in a browser, which `.ci/web` runs.

#[path = "../web/src/case.rs"]
mod case;

use std::{collections::BTreeSet, fs, path::PathBuf};

use neurula::{
    Checkpoint, Noise, Perturbation, Snapshot,
    layers::{Block, Elementwise, PositionEmbedding, Registry, SoftCap},
    prelude::*,
};

use self::case::{Case, Cast};
use crate::support::*;

/// A network for each kind of layer, and for each other dtype and path.
fn networks() -> Vec<(String, Blueprint)> {
    let attention = || Attention::new(2).rope(Rope::new(100.0));
    let layers: [Block; _] = [
        attention().window(3).into(),
        Conv2d::new([2, 2, 3], 5, 2).padding(1).activation(Relu).into(),
        Decoder::builder(attention(), FeedForward::gated(9)).into(),
        Elementwise::new().activation(Gelu).scale(1.5).clip(-0.1, 0.8).into(),
        Experts::new(3, 2, 5).into(),
        FeedForward::gated(17).into(),
        Gru::new(7).into(),
        LayerNorm::new().into(),
        Linear::new(19).activation(Tanh).into(),
        Lstm::new(7).into(),
        Mamba::new().state(5).into(),
        Mamba2::new(2, 6).state(5).into(),
        Normalizer::fit(&random(1, 36), 12).unwrap().into(),
        Plastic::new(5).into(),
        Residual::new().layer(Linear::new(12)),
        RmsNorm::new().into(),
        SoftCap::new(0.5).into(),
        Softmax::new().into(),
        Topology::new(3).recurrent(true).into(),
    ];
    let mut networks = Vec::from_iter(
        layers
            .map(|layer| (layer.kind().to_owned(), Network::builder(12).layer(layer).layer(Linear::new(4)))),
    );
    let tokens = Network::token_builder().layer(Embedding::new(11, 8)).layer(PositionEmbedding::new(16));
    networks.push(("tokens".into(), tokens));
    let mut networks =
        Vec::from_iter(networks.into_iter().map(|(name, network)| (name, network.build().unwrap())));
    // It is too large for one shader.
    let large =
        Network::builder(256).layer(Linear::new(256).activation(Silu)).layer(Linear::new(4)).build().unwrap();
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::Q8_0, DType::Q4_K] {
        networks.push((format!("large-{dtype}"), large.clone().convert(dtype).unwrap()));
    }
    networks
}

#[test]
fn the_cases_have_every_kind_of_layer() {
    let networks = networks();
    let kinds = networks.iter().flat_map(|(_, network)| network.layers()).map(Block::kind);
    let registered = format!("{:?}", Registry::default());
    assert_eq!(BTreeSet::from_iter(kinds), BTreeSet::from_iter(registered.split('"').skip(1).step_by(2)));
}

#[test]
fn a_network_has_the_same_bytes_in_memory_and_in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    for (name, network) in networks() {
        let path = folder.path().join(if name.contains("-q") { "a.gguf" } else { "a.safetensors" });
        neurula::save(&network, &path).unwrap();
        let bytes = neurula::to_bytes(&network).unwrap();
        assert!(bytes == fs::read(path).unwrap(), "{name}");
        let loaded = Checkpoint::from_bytes(bytes).unwrap().blueprint(&Registry::default()).unwrap();
        assert_eq!(loaded.genome(), network.genome(), "{name}");
    }
}

#[test]
#[ignore = "it writes the cases for `.ci/web`, to the folder in NEURULA_CASES"]
fn a_native_world_goes_on_after_its_snapshot() {
    let folder = PathBuf::from(std::env::var_os("NEURULA_CASES").unwrap());
    for (name, blueprint) in networks() {
        let (mut simulation, is_quantized) = (Simulation::new(), name.contains("-q"));
        let network =
            blueprint.clone().config(ExecConfig::pinned(Backend::Cpu)).spawn_in(&mut simulation.world);
        simulation.world.entity_mut(network).insert(OneTickLate::default());
        let mut brains = vec![Brain::random(network, 1), Brain::random(network, 2), Brain::shared(network)];
        if is_quantized {
            brains.fill_with(|| Brain::shared(network));
        } else if name == "linear" {
            brains.push(Brain::perturbed(network, Perturbation::new(Noise::new(3), 0.1)));
        }
        let agents =
            brains.into_iter().map(|brain| simulation.world.spawn((brain, DynamicOutput::default())).id());
        let (agents, features) = (agents.collect(), (name != "tokens").then(|| blueprint.input().width()));
        // In 16 bits a mutation is rounded at random, which the last bit of its noise can tip.
        let breeds = !name.starts_with("large") || name == "large-f32";
        let mut cast = Cast { network, agents, features, breeds };
        for tick in 10..13 {
            cast.prepare(&mut simulation.world, tick);
            simulation.tick();
        }
        Snapshot::save(&mut simulation.world, folder.join(format!("{name}.snapshot")), &cast).unwrap();
        let outputs = Vec::from_iter((0..7).map(|tick| {
            cast.prepare(&mut simulation.world, tick);
            simulation.tick();
            cast.outputs(&simulation.world)
        }));
        assert!(outputs.windows(2).all(|pair| pair[0] != pair[1]), "{name} ignores its input");
        // Only the CPU rounds the activations of a quantised product, to 8 bits.
        let case = Case { tolerance: if is_quantized { 0.02 } else { 1e-5 }, outputs };
        fs::write(folder.join(format!("{name}.json")), serde_json::to_vec(&case).unwrap()).unwrap();
        fs::write(folder.join(format!("{name}.network")), neurula::to_bytes(&blueprint).unwrap()).unwrap();
    }
}
