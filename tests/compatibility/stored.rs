//! A file of each format, in version 1. The networks have every kind of layer, with options that are not the defaults.
//! `outputs.json` has what plain f64 loops gave for them when they were written.

use std::{collections::HashMap, fs, path::PathBuf};

use neurula::{
    Result, Snapshot,
    bevy_ecs::prelude::*,
    ndarray::{Array3, array},
    prelude::*,
};

fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/compatibility/stored", name].iter().collect()
}

#[track_caller]
fn assert_near<'a>(actual: impl IntoIterator<Item = &'a f32>, expected: &[f32], tolerance: f32) {
    let actual: Vec<_> = actual.into_iter().collect();
    let is_near = actual.iter().zip(expected).all(|(a, b)| (*a - b).abs() <= tolerance);
    assert!(is_near && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}

#[test]
fn networks_and_a_converted_model_give_their_outputs() -> Result<()> {
    let outputs: HashMap<String, Vec<f32>> =
        serde_json::from_slice(&fs::read(path("outputs.json"))?).unwrap();
    let numbers =
        Array3::from_shape_fn((1, 4, 25), |(_, step, index)| ((25 * step + index) % 7) as f32 - 3.0);
    let tokens = array![[3, 1, 4, 1, 5]];
    let name = "numbers.safetensors";
    assert_near(&Model::load(path(name))?.forward(numbers.view())?, &outputs[name], 1e-5);
    // Quantised weights may round the activations.
    for (name, tolerance) in
        [("tokens.safetensors", 1e-5), ("converted.safetensors", 1e-5), ("quantised.gguf", 0.02)]
    {
        assert_near(&Model::load(path(name))?.forward(tokens.view())?, &outputs[name], tolerance);
    }
    Ok(())
}

#[test]
fn a_genome_fits_its_network() -> Result<()> {
    let genome: Genome = serde_json::from_slice(&fs::read(path("genome.json"))?).unwrap();
    let network = Network::builder(2).layer(Linear::new(1).named("only")).build()?.with_genome(&genome)?;
    assert_eq!(Model::new(network).forward(array![[[10.0, 100.0]]].view())?, array![[[213.0]]]);
    Ok(())
}

/// The snapshot has shared, own and perturbed agents, a child, a late network, and an agent that takes turns. Its data
/// has each agent's id and generation, and its output three ticks later.
#[test]
fn a_world_goes_on_as_it_did() -> Result<()> {
    let (mut world, mut schedule) = (World::new(), Schedule::default());
    neurula::install(&mut world, &mut schedule, Hardware::default());
    let restored =
        Snapshot::open(path("world.snapshot"))?.restore::<Vec<(Entity, u64, u32, [f32; 2])>>(&mut world)?;
    assert_eq!(restored.data.len(), 6);
    for (old, ..) in &restored.data {
        world.entity_mut(restored.entities[old]).insert((Input([0.5, -1.0, 0.25]), Output([0.0; 2])));
    }
    (0..3).for_each(|_| schedule.run(&mut world));
    for (old, id, generation, expected) in &restored.data {
        let (lineage, output) = world.entity(restored.entities[old]).components::<(&Lineage, &Output<2>)>();
        assert_eq!((lineage.id(), lineage.generation()), (*id, *generation));
        assert_near(&output.0, expected, 1e-5);
    }
    world.resource::<Faults>().check()
}

/// Each run has two generations.
#[cfg(feature = "cli")]
#[test]
fn runs_of_every_strategy_resume() -> Result<()> {
    for strategy in
        ["genetic", "open-es", "pgpe", "cma", "cma-diagonal", "map-elites", "low-rank", "as-in-the-file"]
    {
        let (folder, stored) = (tempfile::tempdir()?, path(&format!("runs/{strategy}.safetensors")));
        let checkpoint = folder.path().join("checkpoint.safetensors");
        fs::copy(&stored, &checkpoint)?;
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_neurula"));
        command
            .arg("evolve")
            .args(["--resume", "--generations", "3", "--threads", "1", "--out"])
            .arg(folder.path());
        match strategy {
            "as-in-the-file" => command.arg(path("every-key.toml")),
            _ => command.arg(path("small.toml")).args([
                "--strategy",
                strategy,
                "--seed",
                "4",
                "--backend",
                "cpu",
            ]),
        };
        let output = command.output()?;
        assert!(output.status.success(), "{strategy}: {}", String::from_utf8_lossy(&output.stderr));

        let history = neurula::Checkpoint::open(stored)?.tensor("history").unwrap().to_vec();
        let metrics = fs::read_to_string(folder.path().join("metrics.csv"))?;
        let best: Vec<f32> =
            metrics.lines().skip(1).map(|row| row.split(',').nth(1).unwrap().parse().unwrap()).collect();
        assert_eq!(best.len(), 3);
        assert_near(&best[..2], &[history[0], history[5]], 1e-3);
    }
    Ok(())
}
