//! What a study makes of its runs' folders: a tidy table of all generations, a summary, and a page.
//!
//! Only one variant's histories are in memory at a time. All but the seconds follows from the experiments and the seeds.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use neurula_tensor::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{curves, curves::History};
use crate::{
    Error, Result,
    evolution::{
        Budget,
        budget::GivenBudget,
        run::{checkpoint::Stored, folder::CHECKPOINT, metrics, record::RECORD},
        statistics,
    },
    files::{chart_page, table::inert, write_atomically},
};

pub const RUNS: &str = "variants";
pub const RESULTS: &str = "results.csv";
const SUMMARY: &str = "summary.csv";
const PAGE: &str = "study.html";
pub const FILES: [&str; 3] = [RESULTS, SUMMARY, PAGE];
/// The characters of a variant's name that its folder has.
const MAX_NAME: usize = 100;

/// A statistic of a variant's runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// What the runs gave.
    pub value: f64,
    /// Its 95% bootstrap interval, if there are several runs.
    pub interval: Option<[f64; 2]>,
}

/// How the finished runs of a variant did by one measure: a row of summary.csv.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Its name.
    pub variant: String,
    /// `score` for the champions' last scores, or else `accuracy`, `qd_score` or `coverage`.
    pub measure: &'static str,
    /// How many runs have it.
    pub runs: usize,
    /// Over those.
    pub median: Estimate,
    /// Likewise.
    pub mean: Estimate,
}

/// A run of a study that gave no result.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FailedRun {
    /// Its variant's name.
    pub variant: String,
    /// Its seed.
    pub seed: u64,
    /// Its error.
    pub cause: String,
}

/// How a study ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StudyOutcome {
    /// By variant, and then by measure.
    pub summaries: Vec<Summary>,
    /// In the same order.
    pub failures: Vec<FailedRun>,
    /// Whether it was stopped before every run had ended.
    pub is_interrupted: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// This attempt has no result of it. One in its folder may be that of another budget.
    Unfinished,
    /// It was told to stop, perhaps in its last generation.
    Stopped,
    Finished,
    Failed(String),
}

/// A study's runs, which are numbered by variant and then by seed.
pub struct Plan {
    pub factors: Vec<String>,
    /// Each one's values of those.
    pub variants: Vec<Vec<String>>,
    pub seeds: Vec<u64>,
}

struct FinishedRun {
    seed: u64,
    backend: String,
    history: History,
    /// Those of [`MEASURES`].
    measures: [Option<f64>; 4],
}

const MEASURES: [&str; 4] = ["score", "accuracy", "qd_score", "coverage"];

impl FinishedRun {
    /// One that has ended without a result gets a failure as its `ending`.
    fn read(folder: &Path, seed: u64, ending: &mut Ending) -> Result<Option<Self>> {
        if matches!(ending, Ending::Failed(_) | Ending::Unfinished) {
            return Ok(None);
        }
        let path = folder.join(RECORD);
        let damaged = |error| Error::Format(format!("it is damaged: {error}"));
        let record: Value =
            serde_json::from_slice(&fs::read(&path).in_file(&path)?).map_err(damaged).in_file(&path)?;
        if *ending == Ending::Stopped && record["finished"] != true {
            return Ok(None);
        }
        let generations = Stored::open(&folder.join(CHECKPOINT))?.history(0)?;
        let budget =
            GivenBudget::deserialize(&record["experiment"]["budget"]).map_err(damaged).in_file(&path)?;
        let is_past =
            generations.iter().nth_back(1).is_some_and(|own| budget.over(Budget::default()).is_spent(own));
        let Some(score) = record["score"]["mean"].as_f64().filter(|_| !is_past) else {
            *ending = Ending::Failed(match is_past {
                true => {
                    format!("it has had {} generations, which is more than this budget", generations.len())
                }
                false => "its champion fails in most episodes".into(),
            });
            return Ok(None);
        };
        let last = generations.last().copied().unwrap_or_default();
        Ok(Some(Self {
            seed,
            backend: if record["machine"]["backend"] == "gpu" { "gpu" } else { "cpu" }.into(),
            measures: [Some(score), record["score"]["accuracy"].as_f64(), last.qd_score, last.coverage],
            history: History {
                seconds: metrics::read_timing(&folder.join(metrics::TIMING), generations.len()),
                generations,
            },
        }))
    }
}

/// The start of a row, with a comma after each of these cells.
fn lead(cells: &[String]) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let cells = cells.iter().map(|cell| inert(cell).into_owned()).chain(["0".into()]);
    writer.write_record(cells).expect("memory takes any row");
    let row =
        String::from_utf8(writer.into_inner().expect("memory takes any row")).expect("the cells are text");
    row.strip_suffix("0\n").expect("that was written last").into()
}

impl Plan {
    /// As people read it.
    pub fn name(&self, variant: usize) -> String {
        let named = |(factor, label): (&String, &String)| {
            format!("{} {label}", factor.rsplit('.').next().unwrap_or(factor))
        };
        match &self.variants[variant][..] {
            [] => "all".into(),
            [word] if word.starts_with(char::is_alphabetic) && word.parse::<bool>().is_err() => word.clone(),
            labels => Vec::from_iter(self.factors.iter().zip(labels).map(named)).join(", "),
        }
    }

    /// It does not depend on the other variants. A hash stands for whatever a file system might not keep apart.
    pub fn folder_name(&self, variant: usize) -> String {
        let pairs = self
            .factors
            .iter()
            .zip(&self.variants[variant])
            .map(|(factor, label)| format!("{factor}={label}"));
        let name =
            Some(Vec::from_iter(pairs).join(",")).filter(|name| !name.is_empty()).unwrap_or("all".into());
        let keep = |own: char| {
            if own.is_ascii_alphanumeric() || "=,.-".contains(own) { own.to_ascii_lowercase() } else { '_' }
        };
        let plain = String::from_iter(name.chars().map(keep).take(MAX_NAME));
        if plain == name && !name.ends_with('.') {
            plain
        } else {
            format!("{plain}-{:08x}", crc32fast::hash(name.as_bytes()))
        }
    }

    pub fn run_folder(&self, study: &Path, run: usize) -> PathBuf {
        let (variant, seed) = (run / self.seeds.len(), self.seeds[run % self.seeds.len()]);
        study.join(RUNS).join(self.folder_name(variant)).join(format!("seed-{seed}"))
    }

    pub fn failure(&self, run: usize, ending: &Ending) -> Option<FailedRun> {
        let Ending::Failed(cause) = ending else { return None };
        Some(FailedRun {
            variant: self.name(run / self.seeds.len()),
            seed: self.seeds[run % self.seeds.len()],
            cause: cause.clone(),
        })
    }

    /// Without summaries.
    pub fn outcome(&self, endings: &[Ending]) -> StudyOutcome {
        StudyOutcome {
            summaries: Vec::new(),
            failures: endings
                .iter()
                .enumerate()
                .filter_map(|(run, ending)| self.failure(run, ending))
                .collect(),
            is_interrupted: endings
                .iter()
                .any(|ending| matches!(ending, Ending::Unfinished | Ending::Stopped)),
        }
    }

    /// Writes the three files. If every run has failed, that is the error, and any earlier files stay.
    pub fn report(&self, folder: &Path, endings: &mut [Ending]) -> Result<StudyOutcome> {
        let (mut all_summaries, mut summary_rows, mut variants) = (Vec::new(), Vec::new(), Vec::new());
        let mut all_failed = Ok(());
        let written = write_atomically(&folder.join(RESULTS), |file| -> Result<()> {
            let mut file = std::io::BufWriter::new(file);
            writeln!(file, "{}seed,{},score,seconds", lead(&self.factors), metrics::COLUMNS.join(","))?;
            for (variant, labels) in self.variants.iter().enumerate() {
                let (runs, lead) = (self.finished(folder, variant, endings)?, lead(labels));
                for FinishedRun { seed, backend, history, measures } in &runs {
                    for (generation, seconds) in history.generations.iter().zip(&history.seconds) {
                        let [score, seconds] =
                            [measures[0], Some(*seconds).filter(|own| !own.is_nan())].map(metrics::cell);
                        writeln!(
                            file,
                            "{lead}{seed},{},{score},{seconds}",
                            metrics::row(generation, backend)
                        )?;
                    }
                }
                let summaries = Vec::from_iter(
                    (0..MEASURES.len()).filter_map(|measure| self.summary(variant, &runs, measure)),
                );
                summary_rows
                    .extend(summaries.iter().map(|(summary, _)| format!("{lead}{}", summary_row(summary))));
                variants.push(json!({
                    "name": self.name(variant),
                    "summaries": Vec::from_iter(summaries.iter().map(|(summary, values)| json!({ "summary": summary, "values": values }))),
                    "curves": curves::bands(&Vec::from_iter(runs.iter().map(|run| &run.history))),
                }));
                all_summaries.extend(summaries.into_iter().map(|(summary, _)| summary));
            }
            all_failed = self.require_result(endings);
            all_failed.clone().and_then(|()| Ok(file.flush()?))
        });
        all_failed.and(written)?;
        let outcome = StudyOutcome { summaries: all_summaries, ..self.outcome(endings) };
        let header = format!(
            "{}measure,runs,median,median_low,median_high,mean,mean_low,mean_high",
            lead(&self.factors)
        );
        metrics::write_table(&folder.join(SUMMARY), &header, summary_rows.into_iter())?;
        let failures =
            outcome.failures.iter().map(|run| format!("{}, seed {}: {}", run.variant, run.seed, run.cause));
        let data = json!({
            "factors": self.factors, "seeds": self.seeds.len(), "variants": variants, "failures": Vec::from_iter(failures),
            "isInterrupted": outcome.is_interrupted,
        });
        let page = chart_page("Study", include_str!("../../pages/study.js"), &data);
        write_atomically(&folder.join(PAGE), |file| file.write_all(page.as_bytes()))?;
        Ok(outcome)
    }

    fn require_result(&self, endings: &[Ending]) -> Result<()> {
        match self
            .failure(0, &endings[0])
            .filter(|_| endings.iter().all(|own| matches!(own, Ending::Failed(_))))
        {
            Some(FailedRun { variant, seed, cause }) => Err(Error::Invalid(format!(
                "every run failed. One is {variant} with the seed {seed}: {cause}"
            ))),
            None => Ok(()),
        }
    }

    fn finished(&self, folder: &Path, variant: usize, endings: &mut [Ending]) -> Result<Vec<FinishedRun>> {
        let mut runs = Vec::new();
        for (run, &seed) in (variant * self.seeds.len()..).zip(&self.seeds) {
            runs.extend(FinishedRun::read(&self.run_folder(folder, run), seed, &mut endings[run])?);
        }
        Ok(runs)
    }

    /// With each run's value, if any has the measure.
    fn summary(&self, variant: usize, runs: &[FinishedRun], measure: usize) -> Option<(Summary, Vec<f64>)> {
        let values = Some(Vec::from_iter(runs.iter().filter_map(|run| run.measures[measure])))
            .filter(|all| !all.is_empty())?;
        let median = |values: &mut [f64]| statistics::quantile(values, 0.5);
        let summary = Summary {
            variant: self.name(variant),
            measure: MEASURES[measure],
            runs: values.len(),
            median: Estimate {
                value: median(&mut values.clone()),
                interval: statistics::interval(&values, median),
            },
            mean: Estimate {
                value: statistics::mean(&values),
                interval: statistics::interval_of_mean(&values),
            },
        };
        Some((summary, values))
    }
}

fn summary_row(Summary { measure, runs, median, mean, .. }: &Summary) -> String {
    let cells = [median, mean].map(|own| {
        [Some(own.value), own.interval.map(|ends| ends[0]), own.interval.map(|ends| ends[1])]
            .map(metrics::cell)
    });
    format!("{measure},{runs},{}", cells.as_flattened().join(","))
}
