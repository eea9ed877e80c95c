//! Finding a run's checkpoints, and the step of each.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use neurula_tensor::{Context, Error, Result, ensure};
use regex_lite::Regex;

use crate::{
    Checkpoint,
    files::{names_model, tensor_file::STEP},
};

/// Each number in `text`. There is none for a fraction such as a loss, and one that ends in `k`, `m` or `b` counts that many
/// thousands, millions or billions.
fn numbers(text: &str) -> impl Iterator<Item = Option<u64>> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)(\d+(?:\.\d+)?)([a-z]*)").expect("the pattern is sound"));
    NUMBER.captures_iter(text).map(|found| {
        let thousands = ["k", "m", "b"]
            .iter()
            .position(|own| own.eq_ignore_ascii_case(&found[2]))
            .map_or(0, |place| place + 1);
        found[1].parse::<u64>().ok()?.checked_mul(1000u64.pow(thousands as u32))
    })
}

/// The model files and the folders in `folder` that have numbers in their names, and a note on any others.
pub fn checkpoints_in(folder: &Path) -> Result<(Vec<PathBuf>, Vec<String>)> {
    let alone = || Error::Invalid("give another model to compare it with, or a folder of checkpoints".into());
    let entries =
        folder.is_dir().then(|| folder.read_dir()).ok_or_else(alone).in_file(folder)?.in_file(folder)?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>().in_file(folder)?;
    let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let holds_model = |path: &PathBuf| {
        path.read_dir().into_iter().flatten().flatten().any(|entry| names_model(&entry.path()))
    };
    paths.retain(|path| !name(path).starts_with('.') && (names_model(path) || holds_model(path)));
    paths.sort();
    let is_numbered = |path: &PathBuf| numbers(&name(path)).next().is_some() && !name(path).contains("-of-");
    let (numbered, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_numbered);
    if numbered.len() < 2 {
        let cause = "it has no two checkpoints with numbers in their names; name the checkpoints, or another model to compare it with";
        return Err(Error::Missing(cause.into())).in_file(folder);
    }
    Ok((
        numbered,
        others
            .iter()
            .map(|path| format!("{} has no step in its name, and is left out", path.display()))
            .collect(),
    ))
}

/// The number after the word `step`, or else the only number by which the paths differ.
fn named_steps(paths: &[PathBuf]) -> Option<Vec<u64>> {
    let texts = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy().to_lowercase()));
    let after_word = |text: &String| {
        let rest = text.rsplit_once("step")?.1.trim_start_matches(['s', '=', '-', '_']);
        numbers(rest).next()?.filter(|_| rest.starts_with(|own: char| own.is_ascii_digit()))
    };
    let varies = |steps: &Vec<u64>| steps.iter().any(|&step| step != steps[0]);
    if let Some(steps) = texts.iter().map(after_word).collect::<Option<_>>().filter(varies) {
        return Some(steps);
    }
    let all = Vec::from_iter(texts.iter().map(|text| Vec::from_iter(numbers(text))));
    let count = Some(all[0].len()).filter(|&count| all.iter().all(|own| own.len() == count))?;
    let mut varying =
        (0..count).filter_map(|place| all.iter().map(|own| own[place]).collect()).filter(varies);
    varying.next().filter(|_| varying.next().is_none())
}

fn stored_step(path: &PathBuf) -> Result<u64> {
    let step = Checkpoint::open(path)?
        .metadata()
        .get::<String>(STEP)
        .ok()
        .flatten()
        .and_then(|step| step.parse().ok());
    let cause = "the names do not tell the steps apart, and the file has none; put `step` before each one's, as in model-step500.pt";
    step.ok_or_else(|| Error::Missing(cause.into())).in_file(path)
}

pub fn in_order(paths: Vec<PathBuf>) -> Result<Vec<(u64, PathBuf)>> {
    let steps = named_steps(&paths).map_or_else(|| paths.iter().map(stored_step).collect(), Ok)?;
    let mut all = Vec::from_iter(steps.into_iter().zip(paths));
    all.sort();
    for [(step, a), (next, b)] in all.array_windows() {
        ensure!(
            step != next,
            Invalid,
            "{} and {} are both of step {step}; name the checkpoints of one model",
            a.display(),
            b.display()
        );
    }
    Ok(all)
}
