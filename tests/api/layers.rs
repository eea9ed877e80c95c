//! Each layer against PyTorch's results, which the scripts in tests/fixtures store.

use neurula::{
    Checkpoint, InputKind, NetworkBuilder, Tensor,
    layers::Block,
    ndarray::{Array2, Array3},
    prelude::*,
};

use crate::support::*;

fn expected(file: &Checkpoint) -> Vec<f64> {
    bytemuck::pod_collect_to_vec(file.tensor("output").unwrap().bytes())
}

fn run(model: &mut Model, input: &Tensor) -> Vec<f32> {
    let output = match *input.shape() {
        [batch, steps] => model.forward(
            Array2::from_shape_vec((batch, steps), input.to_vec()).unwrap().mapv(|id| id as u32).view(),
        ),
        [batch, steps, width] => {
            model.forward(Array3::from_shape_vec((batch, steps, width), input.to_vec()).unwrap().view())
        }
        _ => unreachable!(),
    };
    output.unwrap().into_raw_vec_and_offset().0
}

/// Checks the layer with shared weights and as each agent's own genome.
fn check(name: &str, layer: impl Into<Block>) {
    let file = Checkpoint::open(fixture(&format!("layers/{name}.safetensors"))).unwrap();
    let input = file.tensor("input").unwrap();
    let kind = input.shape().get(2).map_or(InputKind::Tokens, |&width| InputKind::Features(width));
    let network = NetworkBuilder::new(kind).layer(layer.into().named("layer")).build().unwrap();
    let mut genome = network.genome();
    for entry in network.layout().entries() {
        let tensor = file.tensor(&entry.name).unwrap();
        assert_eq!(tensor.shape(), entry.shape, "{}", entry.name);
        genome.tensor_mut(&entry.name).unwrap().copy_from_slice(&tensor.to_vec());
    }

    for backend in backends() {
        let network = network.clone().config(ExecConfig::pinned(backend));
        let mut model = Model::new(network.clone().with_genome(&genome).unwrap());
        assert_close(&expected(&file), &run(&mut model, input), (name, backend, "shared"));

        let mut simulation = Simulation::new();
        let network = network.spawn_in(&mut simulation.world);
        let spawn = |sequence: &[f32]| {
            let mut agent = simulation
                .world
                .spawn((Brain::from_genome(network, genome.clone()), DynamicOutput::default()));
            match kind {
                InputKind::Tokens => {
                    agent.insert(Tokens(sequence.iter().map(|&id| id as u32).collect())).id()
                }
                _ => agent.insert(DynamicInput(sequence.to_vec())).id(),
            }
        };
        let agents: Vec<_> = input.to_vec().chunks(input.len() / input.shape()[0]).map(spawn).collect();
        simulation.tick();
        let output: Vec<_> = agents.iter().flat_map(|&agent| simulation.output(agent)).collect();
        assert_close(&expected(&file), &output, (name, backend, "own"));
    }
}

#[test]
fn linear_matches_pytorch_with_every_activation() {
    for &activation in Activation::ALL {
        let name = serde_json::to_value(activation).unwrap();
        check(&format!("linear_{}", name.as_str().unwrap()), Linear::new(7).activation(activation));
    }
}

#[test]
fn embedding_softmax_and_norms_match_pytorch() {
    check("embedding", Embedding::new(19, 12));
    check("softmax", Softmax::new());
    check("rms_norm", RmsNorm::new().epsilon(0.01));
    check("layer_norm", LayerNorm::new().epsilon(0.01));
}

#[test]
fn feed_forward_and_residual_match_pytorch() {
    check("feed_forward", FeedForward::gated(17).bias(true));
    check("residual", Residual::new().layer(LayerNorm::new()).layer(Linear::new(12)));
}

#[test]
fn mamba_matches_transformers() {
    check("mamba", Mamba::new().state(5));
    check(
        "mamba_options",
        Mamba::new().state(5).bias(true).convolution_bias(false).convolution(2).expand(3).step_rank(2),
    );
}

#[test]
fn attention_matches_transformers() {
    let attention = Attention::new(4).key_heads(2).head_size(6);
    check("attention", attention.clone().rope(Rope::new(100.0)));
    check("attention_non_causal", attention.rope(Rope::new(100.0).linear(3.0)).bias(true).causal(false));
}

#[test]
fn a_sliding_window_matches_a_banded_mask_in_transformers() {
    check("attention_window", Attention::new(4).key_heads(2).head_size(6).rope(Rope::new(100.0)).window(4));
}

#[test]
fn gru_lstm_and_conv2d_match_pytorch() {
    check("gru", Gru::new(7));
    check("lstm", Lstm::new(7));
    check("conv2d", Conv2d::new([2, 2, 3], 5, 3).stride(2).padding(2).activation(Relu));
}

#[test]
fn a_normalizer_matches_pytorch_and_can_be_fitted() {
    check("normalizer", Normalizer::new());
    let samples = [1.0, 5.0, 3.0, 5.0];
    let mut model =
        Model::new(Network::builder(2).layer(Normalizer::fit(&samples, 2).unwrap()).build().unwrap());
    assert_eq!(run(&mut model, &Tensor::new(&[1, 2, 2], &samples).unwrap()), [-1.0, 0.0, 1.0, 0.0]);
    let samples = [1001.0, 1003.0];
    let network = Network::builder(1).layer(Normalizer::fit(&samples, 1).unwrap()).build().unwrap();
    let mut model = Model::new(network.convert(DType::BF16).unwrap());
    assert_eq!(run(&mut model, &Tensor::new(&[1, 2, 1], &samples).unwrap()), [-1.0, 1.0]);
    assert_mentions(Normalizer::fit(&[0.0; 4], 3).unwrap_err(), &["4 numbers are not rows of 3"]);
    assert_mentions(Normalizer::fit(&[f32::NAN], 1).unwrap_err(), &["NaN"]);
}

#[test]
fn the_options_of_a_decoder_that_no_family_has_match_pytorch() {
    let attention = Attention::new(2).value_norm(RmsNorm::new()).rope(Rope::new(30.0).partial(4)).scale(0.75);
    let experts = Experts::new(3, 2, 5).normalized(false).activation(Gelu).output_norm(RmsNorm::new());
    let decoder = Decoder::builder(attention, experts).norms_before(false).norms_after(true);
    check("decoder", decoder.output_scale(1.0).named("layer"));
}

#[test]
fn a_network_that_cannot_be_built_names_the_layer_and_the_cause() {
    let fails = |layer: Block, words: &[&str]| {
        assert_mentions(Network::builder(6).layer(Linear::new(6)).layer(layer).build().unwrap_err(), words);
    };
    fails(Linear::new(0).into(), &["layer `1`", "empty shape [0, 6]"]);
    fails(Linear::new(usize::MAX).into(), &["layer `1`", "too many"]);
    fails(Linear::new(2).dtype(DType::I8).into(), &["layer `1`", "not i8"]);
    fails(Linear::new(2).named("0"), &["two tensors are called `0.weight`"]);
    fails(Linear::new(2).tied_to("0.weight").into(), &["[6, 6], expected [2, 6]"]);
    fails(Linear::new(6).tied_to("9.weight").into(), &["`9.weight`, which no earlier layer has"]);
    fails(Linear::new(2).named("leaf").layer(Softmax::new()), &["layer `leaf`", "cannot hold"]);
    fails(Attention::new(4).into(), &["4 heads do not divide width 6"]);
    fails(Attention::new(0).into(), &["0 heads"]);
    fails(Attention::new(3).key_heads(2).into(), &["2 key heads"]);
    fails(Attention::new(2).rope(Rope::new(1e4)).into(), &["even head size, not 3"]);
    fails(Mamba::new().convolution(0).into(), &["conv1d.weight"]);
    fails(Mamba::new().state(usize::MAX).into(), &["x_proj.weight"]);
    fails(RmsNorm::new().epsilon(f32::NAN).into(), &["epsilon is NaN"]);
    fails(Attention::new(2).window(0).into(), &["window"]);
    fails(Normalizer::new().dtype(DType::F16).into(), &["need f32, not f16"]);
    fails(Gru::new(0).into(), &["weight_ih"]);
    fails(Lstm::new(usize::MAX).into(), &["weight_ih"]);
    fails(Conv2d::new([1, 2, 2], 1, 1).into(), &["layer `1`", "6"]);
    fails(Conv2d::new([1, 2, 3], 1, 3).into(), &["kernel"]);
    fails(Conv2d::new([1, 2, 3], 1, 1).stride(0).into(), &["stride"]);
    fails(Embedding::new(5, 5).into(), &["needs token ids"]);
    fails(Residual::new().layer(Linear::new(5)), &["layer `1`", "[5], expected [6]"]);
    fails(Residual::new().layer(Softmax::new()).layer(Linear::new(0)), &["layer `1.1`"]);
    assert_mentions(Network::builder(3).build().unwrap_err(), &["at least one layer"]);
    assert_mentions(
        Network::token_builder().layer(Linear::new(2)).build().unwrap_err(),
        &["begin with an Embedding"],
    );
}

#[test]
fn a_dtype_that_cannot_hold_the_weights_fails_the_build() {
    let mut layer = Linear::new(1).bias(false);
    layer.weights_mut().insert("weight", neurula::Tensor::new(&[1, 1], &[1e6]).unwrap());
    assert_mentions(
        Network::builder(1).layer(layer.dtype(DType::F16)).build().unwrap_err(),
        &["weight", "f16"],
    );
}

#[test]
fn a_convolution_knows_the_shape_of_its_output() {
    // Each side is (length + 2 · padding - dilation · (kernel - 1) - 1) / stride + 1.
    assert_eq!(Conv2d::new([3, 9, 6], 5, 3).stride(2).padding(1).dilation(2).output_shape(), [5, 4, 2]);
}
