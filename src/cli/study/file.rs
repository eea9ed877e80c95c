//! Study files. docs/studies.md lists their keys.
//!
//! A study file names an experiment, its seeds, values to set in every run and values to sweep. Each combination of the swept
//! values is a variant. One that is invalid fails its own runs, and the study is refused only if all are.

use std::path::{Path, PathBuf};

use neurula_tensor::{Context, ensure};
use serde::Deserialize;

use crate::{
    Backend, Error, Result,
    cli::{
        experiment_file::{
            BUILT_IN, Edit, ExperimentFile, Gymnasium, flatten, is_gymnasium_id, parse_versioned,
        },
        misspelling,
    },
    evolution::{Study, external::External, study::MAX_RUNS},
    files::read_text,
};

const VERSION: i64 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "version")]
    _version: Option<u32>,
    experiment: String,
    seeds: Seeds,
    #[serde(default)]
    set: toml::Table,
    #[serde(default)]
    sweep: toml::Table,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`seeds` must be a count, or a list of whole numbers from 0")]
enum Seeds {
    Count(u64),
    List(Vec<u64>),
}

/// A study file that has been read.
pub struct StudyFile {
    seeds: Vec<u64>,
    factors: Vec<String>,
    /// Each one's labels and experiment.
    variants: Vec<(Vec<String>, Result<ExperimentFile>)>,
}

impl StudyFile {
    /// Fails if none of its variants is an experiment.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path, &read_text(path)?).in_file(path)
    }

    fn parse(path: &Path, text: &str) -> Result<Self> {
        let (_, Contents { experiment, seeds, set, sweep, .. }) = parse_versioned(text, VERSION)?;
        let seeds = match seeds {
            Seeds::Count(count) => Vec::from_iter(0..count.min(MAX_RUNS as u64 + 1)),
            Seeds::List(seeds) => seeds,
        };
        let (fixed, swept) = (flatten("", &set), flatten("", &sweep));
        let refusal = |key: &str, cause: &str| {
            let start = misspelling::find(text, 0, key.rsplit('.').next().unwrap_or(key)).unwrap_or(0);
            misspelling::located(text, start, &format!("`{key}` {cause}"))
        };
        if fixed.iter().chain(&swept).any(|edit| edit.key == "seed") {
            return Err(refusal("seed", "is given by the study's `seeds`"));
        }
        let mut combinations = vec![Vec::new()];
        for Edit { key, value } in &swept {
            let values = value.as_array().filter(|values| !values.is_empty());
            let values = values.ok_or_else(|| refusal(key, "must be a list of the values to sweep"))?;
            let runs = combinations.len().saturating_mul(values.len()).saturating_mul(seeds.len().max(1));
            ensure!(runs <= MAX_RUNS, Invalid, "a study must have from 1 to {MAX_RUNS} runs");
            let extended = |earlier: &Vec<Edit>, value: &toml::Value| {
                [&earlier[..], &[Edit::new(key, value.clone())]].concat()
            };
            combinations = combinations
                .iter()
                .flat_map(|earlier| values.iter().map(|value| extended(earlier, value)))
                .collect();
        }
        let beside = path.with_file_name(&experiment);
        let has_name = BUILT_IN.iter().any(|own| own.0.eq_ignore_ascii_case(&experiment))
            || is_gymnasium_id(&experiment);
        let source = if has_name && !beside.is_file() { PathBuf::from(experiment) } else { beside };
        let variant = |edits: Vec<Edit>| {
            (
                edits.iter().map(Edit::label).collect(),
                ExperimentFile::open(&source, &[&fixed[..], &edits].concat()),
            )
        };
        let variants: Vec<(_, Result<_, Error>)> = combinations.into_iter().map(variant).collect();
        if let (Err(error), true) = (&variants[0].1, variants.iter().all(|(_, file)| file.is_err())) {
            return Err(error.clone());
        }
        Ok(Self { seeds, factors: swept.into_iter().map(|edit| edit.key).collect(), variants })
    }

    /// `heartbeat` is called after each generation of any run.
    pub fn study<'a>(
        &'a self,
        backend: Backend,
        simulator: &'a (dyn Fn(&Gymnasium) -> Result<External> + Sync),
        heartbeat: &'a (dyn Fn() + Sync),
    ) -> Study<'a> {
        let needs_python =
            self.variants.iter().any(|(_, file)| file.as_ref().is_ok_and(ExperimentFile::needs_python));
        let study = Study::of_factors(self.factors.clone(), self.seeds.iter().copied()).serial(needs_python);
        self.variants.iter().fold(study, |study, (labels, file)| {
            study.labelled(labels.clone(), move |assignment| {
                let file = file.as_ref().map_err(Error::clone)?;
                let built = file.build(assignment.seed, simulator)?;
                assignment.run(file.experiment(&built).backend(backend).on_generation(|_| heartbeat()))
            })
        })
    }
}
