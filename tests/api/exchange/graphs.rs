//! ONNX.

use std::fs;

use neurula::{Checkpoint, Result, layers::Registry, ndarray::Array3, prelude::*};

use super::open;
use crate::{command_line::run, support::*};

#[test]
fn an_imported_graph_gives_pytorchs_outputs_with_named_layers() -> Result<()> {
    let cases = open("cases.safetensors");
    for (name, layers) in [
        ("pixels", &["elementwise", "eye.0", "elementwise_2", "head", "elementwise_3"][..]),
        ("memory", &["gru", "lstm"]),
        ("block", &["normalizer", "elementwise", "residual", "softmax"]),
    ] {
        let network = open(&format!("{name}.onnx")).blueprint(&Registry::default())?;
        assert_eq!(Vec::from_iter(network.layers().iter().map(|layer| layer.name())), layers);
        let [input, output] =
            ["input", "output"].map(|side| cases.tensor(&format!("{name}.{side}")).unwrap());
        let input =
            Array3::from_shape_vec(<[usize; 3]>::try_from(input.shape()).unwrap(), input.to_vec()).unwrap();
        for backend in backends() {
            let actual =
                Model::new(network.clone().config(ExecConfig::pinned(backend))).forward(input.view())?;
            assert_close(
                &Vec::from_iter(output.to_vec().into_iter().map(f64::from)),
                &Vec::from_iter(actual),
                name,
            );
        }
    }
    Ok(())
}

#[test]
fn a_graph_that_is_no_network_is_refused_by_its_node_and_can_still_be_compared() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture("policies/mish.onnx"), folder.path().join("a.onnx")).unwrap();
    run(&folder, "convert a.onnx a.safetensors").assert_fails(&["node `/1/Mul` (Mul)"]);
    assert_mentions(run(&folder, "inspect a.onnx").success(), &["0.weight", "Mul"]);
    assert_mentions(run(&folder, "diff a.onnx a.onnx").success(), &["Identical: 2 tensors"]);
    let empty_nodes = [&[0x08, 0x08, 0x3a, 0x80, 0x80, 0x80, 0x04][..], &[0x0a, 0].repeat(1 << 22)].concat();
    assert_mentions(Checkpoint::from_bytes(empty_nodes).unwrap_err(), &["fields besides its weights"]);
}

#[test]
fn a_champion_that_sees_a_grid_goes_out_and_comes_back_as_itself() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let layers = "{ kind = 'conv2d', image = [1, 2, 2], outputs = 2, kernel = 2, padding = 1 }, { kind = 'elementwise', leak = 0.1 },
        { kind = 'conv2d', outputs = 1, kernel = 2 }, { kind = 'mamba' }, { kind = 'plastic' }";
    let text = format!(
        "task.name = 'cartpole'\nnetwork.layers = [{layers}]\nstrategy.population = 4\nbudget = {{ generations = 1, trials = 1, episodes = 1 }}"
    );
    fs::write(folder.path().join("grid.toml"), &text)?;
    run(&folder, "evolve grid.toml --out run").success();
    run(&folder, "convert run out.onnx").success();
    run(&folder, "convert out.onnx back.safetensors").success();
    assert_eq!(
        fs::read(folder.path().join("back.safetensors"))?,
        fs::read(folder.path().join("run/best.safetensors"))?
    );

    // Its description no longer counts once its nodes have changed.
    let mut edited = fs::read(folder.path().join("out.onnx"))?;
    let at = edited.windows(6).position(|bytes| bytes == b"\x22\x04Relu").unwrap();
    edited[at + 2..at + 6].copy_from_slice(b"Sign");
    assert_mentions(
        Checkpoint::from_bytes(edited)?.blueprint(&Registry::default()).unwrap_err(),
        &["cannot be imported"],
    );

    run(&folder, "convert run half.onnx --dtype f16").assert_fails(&["f32"]);
    fs::write(folder.path().join("grid.toml"), text.replace("image = [1, 2, 2], ", ""))?;
    run(&folder, "evolve grid.toml").assert_fails(&["line 2", "needs its `image`"]);
    let endless = Network::builder(4).layer(Attention::new(2).named("look")).build()?;
    assert_mentions(
        neurula::save(&endless, folder.path().join("endless.onnx")).unwrap_err(),
        &["look", "`window`"],
    );
    assert!(!folder.path().join("endless.onnx").exists());
    Ok(())
}
