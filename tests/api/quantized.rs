//! Block formats: reading them, making them, and networks that hold them.

use neurula::{Checkpoint, Noise, Snapshot, Tensor, dna::Parameters, ndarray::Array3, prelude::*};
use neurula_systems::BlueprintInternals;
use neurula_tensor::reference::relative_l2;

use crate::support::*;

#[test]
fn every_format_decodes_as_the_gguf_package_and_pytorch_do() {
    let packed = Checkpoint::open(fixture("gguf/blocks.gguf")).unwrap();
    let values = Checkpoint::open(fixture("gguf/blocks.safetensors")).unwrap().tensors();
    assert_eq!(values.len(), 17);
    for (name, expected) in values {
        let every_byte = || Tensor::from_bytes(&[256], name.parse().unwrap(), (0..=255).collect()).unwrap();
        let tensor = packed.tensor(&name).cloned().unwrap_or_else(every_byte);
        assert_eq!((tensor.dtype().name(), tensor.shape()), (&*name, expected.shape()));
        let mut pairs = tensor.to_vec().into_iter().zip(expected.to_vec());
        assert!(pairs.all(|(a, b)| a == b || (a.is_nan() && b.is_nan())), "{name}");
    }
}

/// The bounds are the relative errors of `llama-quantize --pure` on a matrix of normal numbers.
#[test]
fn quantising_loses_no_more_than_llama_cpp() {
    let values: Vec<_> = (0..1 << 16).map(|index| 0.02 * Noise::new(1).normal(index)).collect();
    let (tensor, exact) =
        (Tensor::new(&[128, 512], &values).unwrap(), Vec::from_iter(values.into_iter().map(f64::from)));
    let bounds = [
        0.08607, 0.07812, 0.04274, 0.03781, 0.00536, 0.29708, 0.15082, 0.0714, 0.0361, 0.01775, 0.07628,
        0.07687,
    ];
    for (&dtype, bound) in DType::QUANTIZED.iter().zip(bounds) {
        let error = relative_l2(&exact, &tensor.to_dtype(dtype).unwrap().to_vec());
        assert!(error <= bound, "{dtype}: {error}");
    }
}

#[test]
fn flat_and_extreme_blocks_survive_and_non_finite_ones_are_refused() {
    for &dtype in DType::QUANTIZED {
        for value in [0.0, 1e-30, 0.37, -60_000.0] {
            let again = Tensor::encoded(&[256], dtype, &[value; 256]).unwrap().to_vec();
            assert!(
                again.iter().all(|x| (x - value).abs() <= 0.01 * value.abs() + 1e-30),
                "{dtype}: {value} {}",
                again[0]
            );
        }
        assert_mentions(
            Tensor::encoded(&[256], dtype, &[f32::NAN; 256]).unwrap_err(),
            &["NaN", dtype.name()],
        );
        assert_mentions(Tensor::encoded(&[16, 16], dtype, &[0.0; 256]).unwrap_err(), &["[16, 16]", "blocks"]);
    }
    assert_mentions(Tensor::encoded(&[32], DType::MXFP4, &[0.0; 32]).unwrap_err(), &["not mxfp4"]);
}

fn mixed() -> Blueprint {
    let network = Network::builder(32)
        .layer(Linear::new(256).dtype(DType::Q4_0).activation(Tanh))
        .layer(Linear::new(32).dtype(DType::Q6_K))
        .layer(Mamba::new().dtype(DType::Q8_0));
    network.build().unwrap()
}

#[test]
fn a_network_keeps_a_format_for_each_tensor_through_files_and_snapshots() {
    let (folder, network) = (tempfile::tempdir().unwrap(), mixed());
    let dtypes = |network: &Blueprint| {
        network.tensors().iter().map(|(_, t)| t.dtype().name()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(dtypes(&network), "q4_0 f32 q6_k f32 q8_0 f32 f32 q8_0 f32 f32 f32 f32 q8_0");
    let refusal = neurula::save(&network, folder.path().join("a.safetensors")).unwrap_err();
    assert_mentions(refusal, &["`0.weight`", ".gguf"]);
    neurula::save(&network, folder.path().join("a.gguf")).unwrap();
    let loaded = Model::load(folder.path().join("a.gguf")).unwrap().blueprint().clone();

    let (mut before, mut after, mut bytes) = (Simulation::new(), Simulation::new(), Vec::new());
    let entity = loaded.spawn_in(&mut before.world);
    before.agent(Brain::shared(entity));
    Snapshot::write(&mut before.world, &mut bytes, &()).unwrap();
    Snapshot::from_reader(&bytes[..]).unwrap().restore::<()>(&mut after.world).unwrap();
    let entity =
        after.world.query::<(neurula::bevy_ecs::entity::Entity, &Network)>().single(&after.world).unwrap().0;
    let restored = Blueprint::of(&mut after.world, entity).unwrap();
    assert_eq!(dtypes(&restored), dtypes(&network));
    assert!(dna::diff(&restored, &network).is_identical());

    let input = Array3::from_shape_vec((1, 5, 32), random(1, 160)).unwrap();
    for backend in backends() {
        let output =
            Model::new(restored.clone().config(ExecConfig::pinned(backend))).forward(input.view()).unwrap();
        let error = relative_l2(&network.reference(input.as_slice().unwrap()), output.as_slice().unwrap());
        assert!(error < if backend == Backend::Cpu { 0.02 } else { 1e-5 }, "{backend}: {error}");
    }
}

#[test]
fn quantized_weights_are_never_own_and_need_whole_blocks() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = mixed().config(ExecConfig::pinned(backend)).spawn_in(&mut simulation.world);
        let [own, shared] =
            [Brain::random(network, 1), Brain::shared(network)].map(|brain| simulation.agent(brain));
        simulation.give(shared, &[0.5; 32]);
        let faults = simulation.try_tick();
        assert_eq!((faults.len(), faults[0].0, simulation.output(shared).len()), (1, own, 32));
        assert_mentions(&faults[0].1, &["q4_0", "Brain::shared"]);
    }
    let narrow = Network::builder(20).layer(Linear::new(4).dtype(DType::Q4_0));
    assert_mentions(narrow.build().unwrap_err(), &["layer `0`", "blocks of 32", "[4, 20]"]);
    assert_mentions(
        stateful().build().unwrap().convert(DType::Q4_K).unwrap_err(),
        &["layer `stem`", "blocks of 256"],
    );
}
