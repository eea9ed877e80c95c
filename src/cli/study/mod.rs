//! `neurula study`
//!
//! It runs a study file, says at once when a run fails, and prints the summary. A failed run makes the command fail, but only
//! after all the others have ended and the files have been written.

pub mod file;

use std::{io::Write, path::PathBuf};

use neurula_tensor::{ensure, platform::Instant};

use self::file::StudyFile;
use crate::{
    Result,
    cli::{
        Compute, Status,
        evolve::{INTERRUPTED, folder, interrupted_status, progress_bar},
        experiment_file::Simulators,
        print_json, table,
    },
    evolution::{Cluster, FailedRun, Summary, evaluation::estimate, stop_signal},
};

/// Run an experiment with many seeds and settings, and compare them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula study examples/studies/pendulum.toml --out compared
  neurula study examples/studies/pendulum.toml --out compared --resume")]
pub struct Study {
    /// A .toml file with an experiment, seeds and the values to sweep
    file: PathBuf,
    /// The folder for the tables, the page and the runs [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on with the study in --out if there is one, or else with the latest under runs/
    #[arg(long)]
    resume: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

impl Study {
    pub fn run(self, out: &mut dyn Write, status: &mut Status, simulators: Simulators<'_>) -> Result<()> {
        let (started, file, cluster) = (Instant::now(), StudyFile::open(&self.file)?, Cluster::join()?);
        let simulator = |task: &_| simulators(task, self.compute.threads);
        let study =
            file.study(self.compute.config().backend, &simulator, &|| ()).hardware(self.compute.hardware()?);
        let (folder, runs) = (folder(self.out.as_deref(), &self.file, self.resume, &cluster)?, study.runs());
        let bar = progress_bar(&cluster, "run", runs.div_ceil(cluster.size()) as u64);
        let study = study.resume(self.resume).cluster(&cluster).stop_when(stop_signal()?).on_run(|failure| {
            if let Some(FailedRun { variant, seed, cause }) = failure {
                let message = table::line(&format!("{variant}, seed {seed}, failed: {cause}"));
                // A closed stderr is no reason to end a study.
                bar.suspend(|| writeln!(std::io::stderr(), "{message}").ok());
            }
            bar.inc(1);
        });
        bar.tick();
        let outcome = study.run(&folder);
        bar.finish_and_clear();
        let outcome = outcome?;
        if outcome.is_interrupted {
            *status = interrupted_status();
        }
        if cluster.rank() > 0 {
            return Ok(());
        }
        if self.json {
            print_json(out, &outcome)?;
        } else {
            let row = |Summary { variant, measure, runs, median, mean }: &Summary| {
                let [median, mean] = [median, mean].map(|own| estimate(own.value, own.interval));
                [variant.clone(), (*measure).into(), runs.to_string(), median, mean]
            };
            let header = ["variant", "measure", "runs", "median (95% interval)", "mean (95% interval)"];
            table::write(out, header, 2, outcome.summaries.iter().map(row))?;
            let seconds = started.elapsed().as_secs_f64();
            writeln!(
                out,
                "\nWrote results.csv, summary.csv and study.html in {} after {seconds:.1} s.",
                folder.display()
            )?;
            if outcome.is_interrupted {
                writeln!(out, "{INTERRUPTED}")?;
            }
        }
        let failed = outcome.failures.len();
        ensure!(
            failed == 0 || outcome.is_interrupted,
            Invalid,
            "{failed} of {runs} runs failed; study.html lists them, and --resume tries them again"
        );
        Ok(())
    }
}
