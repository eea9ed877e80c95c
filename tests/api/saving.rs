//! Writing a file destroys no other, and a saved model has all that it was loaded with.

use std::fs;

use neurula::{Checkpoint, Snapshot, bevy_ecs::world::World, prelude::*};

#[cfg(feature = "cli")]
use crate::command_line::run;
use crate::support::*;

fn network(width: usize, seed: u64) -> Blueprint {
    Network::builder(width).layer(Linear::new(width)).seed(seed).build().unwrap()
}

#[cfg(feature = "cli")]
#[test]
fn an_output_replaces_only_an_earlier_one_of_its_kind() {
    let folder = tempfile::tempdir().unwrap();
    neurula::save(&network(2, 0), folder.path().join("champion.safetensors")).unwrap();
    fs::write(folder.path().join("notes.html"), "<!doctype html><title>Mine</title>").unwrap();
    let commands = [
        "diff @models/llama @models/llama --html",
        "forward @models/mamba --input @models/mamba.safetensors --output",
        "bench linear --profile smoke --iters 1 --backend cpu --trace",
    ];
    for (index, command) in commands.into_iter().enumerate() {
        (0..2).for_each(|_| drop(run(&folder, &format!("{command} {index}")).success()));
        for name in ["champion.safetensors", "notes.html", "0", "1"].into_iter().take(2 + index) {
            let before = fs::read(folder.path().join(name)).unwrap();
            run(&folder, &format!("{command} {name}")).assert_fails(&[name, "would replace"]);
            assert_eq!(fs::read(folder.path().join(name)).unwrap(), before);
        }
    }
    run(&folder, "convert @models/llama champion.safetensors").assert_fails(&["champion", "--force"]);
    assert_eq!(Model::load(folder.path().join("champion.safetensors")).unwrap().blueprint().outputs(), 2);
    run(&folder, "convert @models/llama champion.safetensors --force").success();
    run(&folder, "diff @models/llama champion.safetensors").success();
}

#[cfg(unix)]
#[test]
fn a_replaced_file_stays_private_and_owned_and_a_read_only_one_stays() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [link, path] = ["link", "target"].map(|name| folder.path().join(name));
    symlink("target", &link).unwrap();
    neurula::save(&network(2, 0), &link).unwrap();
    assert!(link.is_symlink() && path.is_file());

    fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    // Anyone but root stays the owner.
    chown(&path, Some(4321), Some(4321)).ok();
    let identity = |file: fs::Metadata| (file.uid(), file.gid(), file.mode() & 0o777);
    let before = identity(path.metadata().unwrap());
    /// Data that looks around while it is being written.
    struct Spy<F>(F);
    impl<F: Fn()> neurula::serde::Serialize for Spy<F> {
        fn serialize<S: neurula::serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.0();
            serializer.serialize_unit()
        }
    }
    let spy = Spy(|| {
        let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path().metadata().unwrap());
        assert_eq!(Vec::from_iter(files.map(identity)), [before; 3]);
    });
    neurula::Snapshot::save(&mut Simulation::new().world, &link, &spy).unwrap();
    assert_eq!(identity(path.metadata().unwrap()), before);

    fs::set_permissions(&path, PermissionsExt::from_mode(0o400)).unwrap();
    assert_mentions(neurula::save(&network(2, 0), &link).unwrap_err(), &["link", "read-only"]);
    neurula::Snapshot::open(&path).unwrap();
}

#[test]
fn a_model_whose_file_was_overwritten_never_saves_the_other_weights() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, saved] = ["first", "second", "saved"].map(|name| folder.path().join(name));
    let overwritten = |width| {
        neurula::save(&network(width, 1), &first).unwrap();
        neurula::save(&network(width, 2), &second).unwrap();
        let model = Model::load(&first).unwrap();
        fs::copy(&second, &first).unwrap();
        model
    };
    overwritten(3).save(&saved).unwrap();
    assert!(dna::diff(&Checkpoint::open(&saved).unwrap(), &network(3, 1)).is_identical());

    let large = overwritten(1500).blueprint().clone();
    let (mut world, mut schedule) = (World::new(), Default::default());
    neurula::install(&mut world, &mut schedule, Hardware::default().without_gpu());
    large.clone().spawn_in(&mut world);
    schedule.run(&mut world);
    for error in [
        neurula::save(&large, &saved).unwrap_err(),
        large.convert(DType::F16).unwrap_err(),
        Snapshot::save(&mut world, &saved, &()).unwrap_err(),
    ] {
        assert_mentions(error, &["first", "rewritten"]);
    }
    assert!(dna::diff(&Checkpoint::open(&saved).unwrap(), &network(3, 1)).is_identical());
}

#[cfg(feature = "text")]
#[test]
fn a_language_model_is_saved_with_its_tokenizer_and_its_architecture() {
    use neurula::text::Tokenizer;
    let folder = crate::text::folder_with(|_| ());
    let source = folder.path().join("source.gguf");
    neurula::Conversion::default().write(&Checkpoint::open(&folder).unwrap(), &source).unwrap();
    let described = |model: &Checkpoint| {
        (model.architecture().unwrap(), Tokenizer::of(model).unwrap().encode("the rain in Spain").unwrap())
    };
    let (original, loaded) =
        (Checkpoint::open(&source).unwrap(), Model::load(&source).unwrap().blueprint().clone());
    let mut genome = loaded.genome();
    genome.values_mut().iter_mut().for_each(|value| *value = (*value * 64.0).round() / 128.0);
    let edited = loaded.clone().convert(DType::F32).unwrap().with_genome(&genome).unwrap();
    let frozen = edited.clone().freeze(&["backbone.norm_f"]).unwrap();
    let mut world = World::new();
    let entity = edited.clone().spawn_in(&mut world);
    let copied = Blueprint::of(&mut world, entity).unwrap();

    let from_folder = Model::load(&folder).unwrap().blueprint().clone();
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();

    for (network, name, stored_as) in [
        (&from_folder, "f.safetensors", None),
        (&loaded, "a.gguf", Some("mamba")),
        (&edited, "b.gguf", Some("mamba")),
        (&frozen, "c.gguf", Some("neurula")),
        (&frozen, "d.safetensors", None),
        (&copied, "e.safetensors", None),
    ] {
        let (path, converted) = (folder.path().join(name), folder.path().join("converted.gguf"));
        neurula::save(network, &path).unwrap();
        let saved = Checkpoint::open(&path).unwrap();
        neurula::Conversion::default().write(&saved, &converted).unwrap();
        for (model, stored_as) in [(saved, stored_as), (Checkpoint::open(&converted).unwrap(), Some("mamba"))]
        {
            assert_eq!(described(&model), described(&original), "{name}");
            assert_eq!(model.metadata().get::<String>("general.architecture").unwrap().as_deref(), stored_as);
            assert!(dna::diff(&model, network).is_within(1e-6), "{name}");
        }
    }
}
