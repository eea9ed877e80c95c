//! PEFT adapters.

use std::fs;

use neurula::{Checkpoint, Result, dna, dna::Parameters};

use super::open;
use crate::{command_line::run, support::*};

#[test]
fn an_adapter_does_to_its_base_what_pefts_merge_does() -> Result<()> {
    let (folder, policies) = (tempfile::tempdir()?, fixture("policies"));
    assert!(
        dna::diff(&open("merged.safetensors"), &open("base.safetensors").with_adapter(&open("adapter"))?)
            .is_within(1e-6)
    );
    let total = |line: &str| {
        let report: serde_json::Value = serde_json::from_str(&run(&policies, line).stdout).unwrap();
        report["total"]["relative_l2"].as_f64().unwrap()
    };
    let expected = total("diff base.safetensors merged.safetensors --json");
    for adapter in ["adapter", "adapter/adapter_model.safetensors"] {
        assert!((total(&format!("diff base.safetensors {adapter} --json")) / expected - 1.0).abs() < 1e-6);
    }

    let config = fs::read_to_string(policies.join("adapter/adapter_config.json"))?;
    let copy = |name: &str, config: &str| -> Result<_> {
        fs::create_dir_all(folder.path().join(name))?;
        fs::write(folder.path().join(name).join("adapter_config.json"), config)?;
        fs::copy(
            policies.join("adapter/adapter_model.safetensors"),
            folder.path().join(name).join("adapter_model.safetensors"),
        )?;
        Ok(Checkpoint::open(folder.path().join(name)))
    };
    copy("a", &config)??;
    copy("b", &config.replace("\"lora_alpha\": 3", "\"lora_alpha\": 6"))??;
    assert_mentions(run(&folder, "diff a b").stdout, &["2 of 5 tensors changed", "rescaled"]);
    assert_mentions(
        copy("c", &config.replace("\"use_dora\": false", "\"use_dora\": true"))?.unwrap_err(),
        &["use_dora"],
    );

    fs::copy(policies.join("base.safetensors"), folder.path().join("base.safetensors"))?;
    run(&folder, "convert a out.safetensors").assert_fails(&["--base"]);
    run(&folder, "convert a a/adapter_model.safetensors --base base.safetensors --force")
        .assert_fails(&["would replace"]);
    run(&folder, "convert a out.safetensors --base base.safetensors").success();
    let merged = Checkpoint::open(folder.path().join("out.safetensors"))?;
    assert!(dna::diff(&open("merged.safetensors"), &merged).is_within(1e-6) && merged.tensors().len() == 7);
    assert_mentions(
        open("twin.safetensors").with_adapter(&open("adapter")).unwrap_err(),
        &["the base does not have"],
    );
    Ok(())
}
