//! A file of each format, in each version. Those of later versions are in `2/`, `3/` and `4/`. The networks have every kind of layer, with options that are not the defaults.
//! `outputs.json` has what plain f64 loops gave for them when they were written.

use std::{collections::HashMap, fs, path::PathBuf};

use neurula::{
    Result, Snapshot,
    bevy_ecs::{entity_disabling::Disabled, prelude::*},
    ndarray::{Array2, Array3, array},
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

/// It is a champion of `3/brains.toml`, and `brains.json` has what a numpy loop gave for it.
#[test]
fn a_network_that_learns_and_has_grown_gives_its_outputs() -> Result<()> {
    let outputs: Vec<f32> = serde_json::from_slice(&fs::read(path("3/brains.json"))?).unwrap();
    let numbers = Array3::from_shape_fn((1, 4, 3), |(_, step, index)| ((3 * step + index) % 7) as f32 - 3.0);
    assert_near(&Model::load(path("3/brains.safetensors"))?.forward(numbers.view())?, &outputs, 1e-5);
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

/// A world whose program uses the stored worlds' ports, as a game's queries would tell it.
fn world_with_ports() -> (World, Schedule) {
    let (mut world, mut schedule) = (World::new(), Schedule::default());
    neurula::install(&mut world, &mut schedule, Hardware::default());
    world.register_bundle::<(Input<3>, Output<2>)>();
    (world, schedule)
}

/// The snapshot has an agent with inline ports that takes turns, one that rests, and a child that is not born yet. Its data
/// has each one's output after it has been woken and three more ticks have run.
#[test]
fn a_world_of_version_2_goes_on_as_it_did() -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Data {
        outputs: Vec<(Entity, Vec<f32>)>,
    }
    let (mut world, mut schedule) = world_with_ports();
    let restored = Snapshot::open(path("2/world.snapshot"))?.restore::<Data>(&mut world)?;
    let agents = Vec::from_iter(restored.data.outputs.iter().map(|(old, _)| restored.entities[old]));
    assert!(agents.len() == 3 && world.entity_mut(agents[1]).take::<Disabled>().is_some());
    (0..3).for_each(|_| schedule.run(&mut world));
    assert_near(&world.get::<Output<2>>(agents[0]).unwrap().0, &restored.data.outputs[0].1, 1e-5);
    for (&agent, (_, expected)) in agents.iter().zip(&restored.data.outputs).skip(1) {
        assert_near(&world.get::<DynamicOutput>(agent).unwrap().0, expected, 1e-5);
    }
    world.resource::<Faults>().check()
}

/// The snapshot has `Agents` of a recurrent network in f16, with a crossed child and empty rows. Its data has each row's id
/// and output after one more breeding and step.
#[test]
fn a_population_of_version_3_goes_on_as_it_did() -> Result<()> {
    let mut world = World::new();
    neurula::install(&mut world, &mut Schedule::default(), Hardware::default());
    let restored = Snapshot::open(path("3/world.snapshot"))?
        .restore::<(Entity, Vec<Option<u64>>, Vec<f32>)>(&mut world)?;
    let (holder, ids, outputs) = &restored.data;
    let mut agents = world.get_mut::<Agents>(restored.entities[holder]).unwrap();
    let mut fates = [Fate::default(); 6];
    fates[3].children = 1;
    agents.breed(&fates, 0.1, Crossover::Point)?;
    assert_near(&agents.step(Array2::from_elem((6, 3), 0.5).view())?, outputs, 1e-5);
    assert_eq!(&Vec::from_iter(agents.lineages()?.iter().map(|own| own.map(|own| own.id()))), ids);
    let counts = agents.counts()?;
    assert_eq!((counts.living, counts.births, counts.deaths), (4, 2, 1));
    Ok(())
}

/// The snapshot has a network with genes, species and a family tree, an egg, and a creature that waits to be born. Its data has
/// each agent's id, size and species, and its output after the egg has hatched and two more ticks have run, and then the tree.
#[test]
fn a_world_of_version_4_and_a_creature_go_on_as_they_did() -> Result<()> {
    type Data = (Vec<(Entity, u64, f32, u32, [f32; 2])>, String);
    let (mut world, mut schedule) = world_with_ports();
    let restored = Snapshot::open(path("4/world.snapshot"))?.restore::<Data>(&mut world)?;
    let (agents, tree) = &restored.data;
    let eggs =
        agents.iter().filter_map(|(old, ..)| world.entity_mut(restored.entities[old]).take::<neurula::Egg>());
    assert_eq!((eggs.count(), agents.len()), (1, 4));
    (0..2).for_each(|_| schedule.run(&mut world));
    for (old, id, size, species, expected) in agents {
        let own =
            world
                .entity(restored.entities[old])
                .components::<(&Lineage, &neurula::Traits, &neurula::Species, &Output<2>)>();
        assert_eq!((own.0.id(), own.1["size"], own.2.0), (*id, *size, *species));
        assert_near(&own.3.0, expected, 1e-5);
    }
    let (network, found) = world.query::<(Entity, &neurula::FamilyTree)>().single(&world).unwrap();
    assert_eq!(&found.to_newick(), tree);

    // It is the one that waited.
    let creature = serde_json::from_slice(&fs::read(path("4/creature.json"))?).unwrap();
    let guest = world
        .spawn((Brain::from_creature(network, creature), Input([0.5, -1.0, 0.25]), Output([0.0; 2])))
        .id();
    (0..2).for_each(|_| schedule.run(&mut world));
    let (_, id, size, _, expected) = agents[3];
    let own = world.entity(guest).components::<(&Lineage, &neurula::Traits, &Output<2>)>();
    assert_eq!((own.0.id(), own.1["size"]), (id, size));
    assert_near(&own.2.0, &expected, 1e-5);
    world.resource::<Faults>().check()
}

/// Resumes a copy of a `stored` run until it has these `generations`, and returns its checkpoint and its metrics.
#[cfg(feature = "cli")]
fn resume(
    stored: &std::path::Path,
    strategy: &str,
    generations: &str,
) -> Result<(neurula::Checkpoint, Vec<Vec<f32>>)> {
    let folder = tempfile::tempdir()?;
    let checkpoint = folder.path().join("checkpoint.safetensors");
    fs::copy(stored, &checkpoint)?;
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_neurula"));
    command
        .args(["evolve", "--resume", "--generations", generations, "--threads", "1", "--out"])
        .arg(folder.path());
    match strategy {
        "as-in-the-file" => command.arg(path("every-key.toml")),
        "neat" => command.arg(path("3/brains.toml")),
        _ => {
            command.arg(path("small.toml")).args(["--strategy", strategy, "--seed", "4", "--backend", "cpu"])
        }
    };
    let output = command.output()?;
    assert!(output.status.success(), "{strategy}: {}", String::from_utf8_lossy(&output.stderr));
    let numbers = |row: &str| Vec::from_iter(row.split(',').map_while(|cell| cell.parse().ok()));
    let metrics =
        fs::read_to_string(folder.path().join("metrics.csv"))?.lines().skip(1).map(numbers).collect();
    Ok((neurula::Checkpoint::from_bytes(fs::read(checkpoint)?)?, metrics))
}

/// The study has two generations of an archive, a front and a search with restarts, each in a whole folder.
#[cfg(feature = "cli")]
#[test]
fn a_study_and_its_runs_of_version_4_go_on() -> Result<()> {
    use crate::command_line::run;
    let folder = tempfile::tempdir()?;
    let variants = Vec::from_iter(path("4/study/variants").read_dir()?.flatten());
    for variant in &variants {
        let copy = folder.path().join("study/variants").join(variant.file_name()).join("seed-4");
        fs::create_dir_all(&copy)?;
        for file in variant.path().join("seed-4").read_dir()?.flatten() {
            fs::copy(file.path(), copy.join(file.file_name()))?;
        }
    }
    fs::copy(path("small.toml"), folder.path().join("small.toml"))?;
    let study = fs::read_to_string(path("4/study.toml"))?.replace("../", "");
    fs::write(folder.path().join("study.toml"), study.replace("generations = 2", "generations = 3"))?;
    run(&folder, "study study.toml --out study --resume --backend cpu").success();
    assert_eq!(variants.len(), 4);
    for variant in variants {
        let (stored, resumed) =
            (variant.path(), folder.path().join("study/variants").join(variant.file_name()));
        let [before, after] =
            [&stored, &resumed].map(|run| fs::read_to_string(run.join("seed-4/timing.csv")).unwrap());
        assert!(after.starts_with(&before) && after.lines().count() == 4, "{after}");
        if let Ok(file) = neurula::Checkpoint::open(stored.join("seed-4/elites.safetensors")) {
            let elite = neurula::evolution::load_elite(
                stored.join("seed-4"),
                file.tensor("numbers").unwrap().to_vec()[0] as usize,
            )?;
            assert_near(&elite.genome().values()[6..], &file.tensor("values").unwrap().to_vec()[..4], 0.0);
        }
    }
    Ok(())
}

#[test]
fn the_champion_of_a_table_names_its_columns() -> Result<()> {
    let model = Model::load(path("4/trees.safetensors"))?;
    let provenance = neurula::evolution::Provenance::of(model.blueprint()).unwrap();
    let columns = provenance.columns.as_ref().unwrap();
    assert_eq!((provenance.seed, &*columns.target), (4, "kind"));
    assert_eq!([&columns.features, &columns.classes], [&["size", "mass"], &["elm", "oak"]]);
    Ok(())
}

#[cfg(feature = "onnx")]
#[test]
fn an_exported_champion_opens_as_itself() -> Result<()> {
    let [saved, exported] =
        ["safetensors", "onnx"].map(|ending| Model::load(path(&format!("4/trees.{ending}"))));
    let (saved, exported, provenance) = (saved?, exported?, neurula::evolution::Provenance::of);
    assert!(neurula::dna::diff(&saved, &exported).is_identical());
    assert_eq!(provenance(exported.blueprint()), provenance(saved.blueprint()));
    Ok(())
}

/// Each run has two generations.
#[cfg(feature = "cli")]
#[test]
fn runs_of_every_strategy_resume_from_their_state() -> Result<()> {
    let strategies = ["genetic", "open-es", "pgpe", "cma", "cma-diagonal", "map-elites", "low-rank"];
    let runs =
        ["runs", "2/runs"].into_iter().flat_map(|folder| strategies.map(|strategy| (folder, strategy)));
    for (folder, strategy) in
        runs.chain([("runs", "as-in-the-file"), ("3/runs", "genetic"), ("3/runs", "ars"), ("3/runs", "neat")])
    {
        let stored = path(&format!("{folder}/{strategy}.safetensors"));
        let (before, (same, _)) = (neurula::Checkpoint::open(&stored)?, resume(&stored, strategy, "2")?);
        let (after, metrics) = resume(&stored, strategy, "3")?;
        // Equal fitnesses move nothing.
        let mut has_moved = metrics[2][1] == metrics[2][2];
        for (name, tensor) in before.stored().iter().filter(|(name, _)| name.starts_with("strategy.")) {
            assert!(same.tensor(name).unwrap().bytes() == tensor.bytes(), "{folder} {strategy} {name}");
            has_moved |= tensor.shape().iter().product::<usize>() > 1
                && after.tensor(name).unwrap().bytes() != tensor.bytes();
        }
        let history = before.tensor("history").unwrap().to_vec();
        assert!(
            has_moved && metrics.len() == 3 && metrics[2].iter().all(|x| x.is_finite()),
            "{strategy}: {metrics:?}"
        );
        let second = &history[history.len() / 2..];
        assert_near([&metrics[0][1], &metrics[1][1]], &[history[0], second[0]], 1e-3);
        // The third generation has the champion and about the spread of the second.
        assert!(
            metrics[2][3] >= second[2] - 0.1 && (0.4..2.5).contains(&(metrics[2][4] / second[3])),
            "{strategy}: {metrics:?}"
        );
    }
    Ok(())
}
