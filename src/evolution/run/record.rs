//! run.json: what a run was, where it ran and how it ended. docs/formats.md gives the format.

use std::{io::Write, path::Path};

use neurula_tensor::platform;
use serde_json::{Value, json};

use super::Run;
use crate::{
    Backend, Result,
    evolution::{Outcome, budget::MAX_GENERATIONS},
    files::{Saved, write_atomically},
};

pub const RECORD: &str = "run.json";
pub const VERSION: u32 = 1;

/// The seed, the strategy and the budget, with every default, as an experiment file has them.
pub fn settings(run: &Run<'_>) -> Value {
    let mut budget = json!(run.setup.budget);
    if let Some(entries) = budget.as_object_mut() {
        let has_other_end = run.setup.budget.steps.or(run.setup.budget.evaluations).is_some();
        let is_endless =
            |key: &str, value: &Value| has_other_end && key == "generations" && *value == MAX_GENERATIONS;
        entries.retain(|key, value| !value.is_null() && !is_endless(key, value));
    }
    json!({ "seed": run.setup.seed, "strategy": run.identity["strategy"], "budget": budget })
}

fn machine(run: &Run<'_>) -> Value {
    let hardware = &run.members.hardware;
    #[cfg(feature = "gpu")]
    let gpu = (run.backend == Backend::Gpu)
        .then(|| hardware.wgpu().ok().map(|(device, _)| device.adapter_info().name));
    #[cfg(not(feature = "gpu"))]
    let gpu = (run.backend == Backend::Gpu).then_some(());
    json!({
        "system": std::env::consts::OS, "processor": platform::processor(), "instruction_set": hardware.instruction_set(),
        "threads": hardware.thread_count(), "ranks": run.ranks, "backend": run.backend.to_string(), "gpu": gpu,
    })
}

pub fn write(path: &Path, run: &Run<'_>, outcome: Option<&Outcome>) -> Result<()> {
    let mut experiment = settings(run);
    (experiment["task"], experiment["network"]) =
        (run.identity["task"].clone(), json!(Saved::new(&run.setup.start)?));
    let score = outcome.map(|Outcome { score, interval, returns, accuracy, baseline, .. }| {
        json!({ "mean": score, "interval": interval, "returns": returns, "accuracy": accuracy, "baseline": baseline })
    });
    let record = json!({
        "version": VERSION, "neurula": env!("CARGO_PKG_VERSION"), "experiment": experiment, "machine": machine(run),
        "generations": run.progress.history.len(), "finished": run.is_finished(), "score": score,
    });
    write_atomically(path, |file| file.write_all(format!("{record:#}\n").as_bytes()))
}
