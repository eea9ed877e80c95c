//! A run's tables of generations: metrics.csv and timing.csv.
//!
//! The seconds have a file of their own, because all else in the metrics is the same each time that an experiment is run.

use std::{fs, io::BufWriter, io::Write, path::Path};

use crate::{Backend, Result, evolution::Generation, files::write_atomically};

pub const TIMING: &str = "timing.csv";
/// The columns of metrics.csv. New ones go at the end.
pub const COLUMNS: [&str; 13] = [
    "generation",
    "best",
    "mean",
    "champion",
    "diversity",
    "failures",
    "backend",
    "steps",
    "evaluations",
    "trial_steps",
    "contender",
    "qd_score",
    "coverage",
];

/// A number, or an empty cell.
pub fn cell(value: Option<f64>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The cells of those columns, between commas.
pub fn row(generation: &Generation, backend: impl std::fmt::Display) -> String {
    let Generation {
        number, best, mean, champion, diversity, failures, steps, evaluations, trial_steps, ..
    } = generation;
    let optional = [generation.contender, generation.qd_score, generation.coverage].map(cell).join(",");
    format!(
        "{number},{best},{mean},{champion},{diversity},{failures},{backend},{steps},{evaluations},{trial_steps},{optional}"
    )
}

/// Writes a table whose cells need no quotes.
pub fn write_table(path: &Path, header: &str, mut rows: impl Iterator<Item = String>) -> Result<()> {
    write_atomically(path, |file| {
        let mut file = BufWriter::new(file);
        writeln!(file, "{header}")?;
        rows.try_for_each(|row| writeln!(file, "{row}")).and_then(|()| file.flush())
    })
}

pub fn write(path: &Path, history: &[Generation], backend: Backend) -> Result<()> {
    write_table(path, &COLUMNS.join(","), history.iter().map(|generation| row(generation, backend)))
}

pub fn write_timing(path: &Path, seconds: &[f64]) -> Result<()> {
    let rows = (1..).zip(seconds).map(|(generation, seconds): (u64, _)| format!("{generation},{seconds:.6}"));
    write_table(path, "generation,seconds", rows)
}

/// The seconds of this many `generations`. They are NaN where the file lacks them: a run may be from a release that kept
/// none, or have been killed just after its checkpoint.
pub fn read_timing(path: &Path, generations: usize) -> Vec<f64> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let known = text.lines().skip(1).map_while(|row| row.split_once(',')?.1.parse().ok());
    known.chain(std::iter::repeat(f64::NAN)).take(generations).collect()
}
