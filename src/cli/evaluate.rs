//! `neurula evaluate`
//!
//! It measures a model on the episodes of a last score. `diff --task` chooses its episodes with the same flags.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use neurula_tensor::ensure;

use crate::{
    Blueprint, Result,
    cli::{
        Compute, decimal_mark,
        experiment_file::{ExperimentFile, Simulators, names_table},
        open_model, print_json,
        table::grouped,
    },
    evolution::{Dataset, DecimalMark, Evaluator, run::folder::RESOLVED},
    figures::significant,
    files::Provenance,
};

/// Measure a model on a task
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula evaluate runs/pendulum-1 pendulum --episodes 1000
  neurula evaluate runs/pendulum-1 runs/pendulum-1/resolved.toml --json
  neurula evaluate runs/flowers-1 more-flowers.csv")]
pub struct Evaluate {
    /// A file that neurula wrote, a run's folder, or any other MODEL
    model: PathBuf,
    /// A task, an experiment's .toml file or a Gymnasium id, as for `evolve`; or a .csv file, of which every row counts
    task: PathBuf,
    #[command(flatten)]
    episodes: Episodes,
    /// Print one JSON object, with each episode's return
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

#[derive(clap::Args)]
pub struct Episodes {
    /// The episodes of the task [default: the experiment's trials]
    #[arg(long, value_name = "N")]
    episodes: Option<usize>,
    /// The seed of those episodes [default: the experiment's, or 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The decimal mark of a .csv file whose numbers do not show it
    #[arg(long, value_name = "MARK", value_parser = decimal_mark)]
    decimal: Option<DecimalMark>,
}

impl Episodes {
    pub fn are_given(&self) -> bool {
        self.episodes.is_some() || self.seed.is_some() || self.decimal.is_some()
    }

    /// Gives `work` an evaluator for these episodes of `task`. A table is read by the names that the `champion` has learned.
    pub fn with_evaluator<T>(
        &self,
        task: &Path,
        champion: &Blueprint,
        compute: &Compute,
        simulators: Simulators<'_>,
        work: impl FnOnce(Evaluator<'_>) -> Result<T>,
    ) -> Result<T> {
        if names_table(task) {
            ensure!(
                self.episodes.is_none(),
                Invalid,
                "--episodes is not for a table, of which every row counts"
            );
            return work(
                Evaluator::new(&Dataset::to_judge(task, champion, self.decimal)?)
                    .hardware(compute.hardware()?),
            );
        }
        let (file, is_of_a_run) = (ExperimentFile::open(task, &[])?, task.ends_with(RESOLVED));
        let (task, trials) = file.task(&|task| simulators(task, compute.threads))?;
        let is_dataset = |name: &str| name.starts_with("dataset ");
        if is_dataset(&task.name()) {
            ensure!(
                self.episodes.is_none(),
                Invalid,
                "--episodes is not for a dataset, which gives all that it holds out"
            );
            let learned =
                Provenance::of(champion).map(|own| &own.task).filter(|own| is_of_a_run && is_dataset(own));
            ensure!(
                learned.is_none_or(|learned| *learned == task.name()),
                Invalid,
                "the experiment's data or its split is not the one that the network has learned from, so the samples that it \
                 holds out may have been trained on; to score every row of a table, give the table itself"
            );
        }
        let evaluator = Evaluator::new(&*task).episodes(self.episodes.unwrap_or(trials));
        work(evaluator.seed(self.seed.unwrap_or(file.seed)).hardware(compute.hardware()?))
    }
}

impl Evaluate {
    pub fn run(self, out: &mut dyn Write, simulators: Simulators<'_>) -> Result<()> {
        let network = self.compute.network(&open_model(&self.model)?)?;
        let evaluation =
            self.episodes.with_evaluator(&self.task, &network, &self.compute, simulators, |own| {
                own.evaluate(&network)
            })?;
        if self.json {
            return print_json(out, &evaluation);
        }
        let (returns, mean) = (&evaluation.returns, significant(evaluation.mean, 6));
        let Some([low, high]) = evaluation.interval else { return Ok(writeln!(out, "It scores {mean}.")?) };
        let extremes = [f64::min, f64::max].map(|pick| returns.iter().copied().fold(f64::NAN, pick));
        let [low, high, least, most] =
            [low, high, extremes[0], extremes[1]].map(|value| significant(value, 4));
        writeln!(
            out,
            "The mean of its {} returns is {mean}, with a 95% interval from {low} to {high}.",
            grouped(returns.len())
        )?;
        writeln!(out, "They run from {least} to {most}.")?;
        if let Some(accuracy) = evaluation.accuracy {
            writeln!(out, "It gives the right class to {:.1}% of the samples.", 100.0 * accuracy)?;
        }
        if let failed @ 1.. = returns.iter().filter(|own| own.is_nan()).count() {
            writeln!(out, "{failed} episodes failed, and are left out.")?;
        }
        Ok(())
    }
}
