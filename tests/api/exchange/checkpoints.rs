//! The files of `torch.save` and of numpy.

use std::{fs, io::Write};

use neurula::{Checkpoint, dna};

use super::open;
use crate::{command_line::run, support::*};

#[test]
fn views_and_orders_of_any_kind_have_the_values_of_their_twin() {
    for name in ["training.pt", "unzipped.pt", "arrays.npz", "compressed.npz"] {
        let report = dna::diff(&open("twin.safetensors"), &open(name));
        assert!(report.is_identical() && report.tensors.len() == 4, "{name}: {report}");
    }
    let outcome = run(fixture("policies"), "diff twin.safetensors training.pt");
    assert_mentions(&outcome.stderr, &["the model is in `model`", "left out: `optimizer`"]);
    assert_mentions(outcome.success(), &["module."]);
    assert_eq!(open("training.pt").metadata().require::<String>("step").unwrap(), "70000");
}

#[test]
fn a_folder_can_have_shards_of_pytorch() {
    let folder = tempfile::tempdir().unwrap();
    let index = r#"{"weight_map": {"half": "pytorch_model-1.bin", "module.half": "pytorch_model-2.bin"}}"#;
    fs::write(folder.path().join("pytorch_model.bin.index.json"), index).unwrap();
    fs::copy(fixture("policies/unzipped.pt"), folder.path().join("pytorch_model-1.bin")).unwrap();
    assert_mentions(Checkpoint::open(&folder).unwrap_err(), &["pytorch_model-2.bin is missing"]);
    fs::copy(fixture("policies/training.pt"), folder.path().join("pytorch_model-2.bin")).unwrap();
    assert_eq!(Checkpoint::open(&folder).unwrap().stored().len(), 8);
}

fn zipped(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_pickle_is_data_and_cannot_take_more_than_its_size() {
    assert_mentions(
        Checkpoint::open(fixture("policies/module.pt")).unwrap_err(),
        &["torch.nn.modules.linear.Linear", "state_dict"],
    );
    // Each list holds the one before it many times.
    let doubling =
        [&b"]q\0"[..], &[&b"("[..], &b"h\0".repeat(9), b"lq\0"].concat().repeat(14), b"."].concat();
    let repeated = b"ctorch._utils\n_rebuild_tensor_v2\n((Nctorch\nFloatStorage\n\x8c\x010NK\x01tQK\0J\0\0\0\x40\x85K\0\x85tR.";
    for (pickle, words) in [
        (&b"cbuiltins\nprint\n)R."[..], "`builtins.print`"),
        (b"]q\0h\0a.", "nested"),
        (&doubling, "too many"),
        (&b"N".repeat(5 << 20), "instructions"),
        (repeated, "repeat their storages"),
        (b"}.", "no tensor"),
    ] {
        let file = zipped(&[("a/data.pkl", pickle), ("a/data/0", &[0; 4])]);
        assert_mentions(Checkpoint::from_bytes(file).unwrap_err(), &[words]);
    }
    assert_mentions(
        Checkpoint::from_bytes(zipped(&[("policy.pth", b"")])).unwrap_err(),
        &["`policy.pth`", "unpack"],
    );
}
