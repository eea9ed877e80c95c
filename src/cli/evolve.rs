//! `neurula evolve`
//!
//! It reads an experiment file, lets the flags override any of its values, and runs it as an
//! `Experiment` with a progress bar. Without `--out`, each run gets the next numbered folder under `runs/`. Under MPI
//! only rank 0 shows progress and the result.

use std::{fs, io::Write, path::Path, path::PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use neurula_tensor::platform::{Instant, signals};

use crate::{
    Backend, Result,
    cli::{
        Compute, Status, devices,
        experiment_file::{Edit, ExperimentFile, Simulators},
        table::printable,
    },
    evolution::{
        Cluster, Generation, Method, Outcome,
        listener::is_interruption,
        run::{elites, numbering::numbered_folder},
        stop_signal,
    },
};

pub const INTERRUPTED: &str = "It was interrupted. Repeat the command with --resume to go on.";

/// The status of a command that has been told to stop. The signal may have gone to another rank.
pub fn interrupted_status() -> Status {
    const SIGTERM: u8 = 15;
    128 + signals::last().unwrap_or(SIGTERM)
}

/// The folder that the user gave as `out`, or else a numbered one for the experiment or the study at `source`.
pub fn folder(out: Option<&Path>, source: &Path, resumes: bool, cluster: &Cluster) -> Result<PathBuf> {
    let name = source.file_stem().unwrap_or_default().to_string_lossy();
    out.map_or_else(|| numbered_folder(&name, resumes, cluster), |out| Ok(out.into()))
}

/// One that only rank 0 shows.
pub fn progress_bar(cluster: &Cluster, unit: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{unit} {{pos}}/{{len}} {{wide_bar}} {{msg}}"));
    let bar = if cluster.rank() == 0 { ProgressBar::new(length) } else { ProgressBar::hidden() };
    bar.with_style(style.expect("the template is sound"))
}

/// Evolve a champion for a task
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula evolve cartpole
  neurula evolve pendulum --strategy cma --out swing
  neurula evolve pendulum --strategy cma --out swing --resume --generations 1500
  neurula evolve pendulum --set strategy.sigma=0.2 --set network.layers.1.outputs=32
  neurula evolve flowers.csv --set task.target=species")]
pub struct Evolve {
    /// cartpole, cartpole-blind, acrobot, mountain-car, pendulum, xor, double-pole, double-pole-blind, t-maze, an
    /// experiment's .toml file, a .csv file, or with the Python package a Gymnasium id
    task: PathBuf,
    /// The folder for the champion, the checkpoint and the report [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The same seed and settings give the same champion [default: the experiment's, or 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run until there are this many generations in all [default: the experiment's budget]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    generations: Option<u64>,
    /// Run until the members have taken this many steps of training in all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    /// Use this strategy, with its default options, in place of the experiment's
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = methods())]
    strategy: Option<Method>,
    /// Give a value in place of the experiment's, such as strategy.sigma=0.2. It can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Edit>,
    /// Go on with the run in --out if there is one, or else with the latest under runs/
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    compute: Compute,
}

pub fn methods() -> impl TypedValueParser<Value = Method> {
    PossibleValuesParser::new(Method::ALL.iter().map(|method| method.name())).try_map(|name| name.parse())
}

impl Evolve {
    fn edits(&self) -> Vec<Edit> {
        let strategy = self.strategy.into_iter().flat_map(|method| {
            [Edit::new("strategy", toml::Table::new()), Edit::new("strategy.method", method.name())]
        });
        let count = |key, count: Option<u64>| Some(Edit::new(key, i64::try_from(count?).unwrap_or(i64::MAX)));
        let ends = count("budget.generations", self.generations)
            .into_iter()
            .chain(count("budget.steps", self.steps));
        strategy.chain(ends).chain(self.set.iter().cloned()).collect()
    }

    pub fn run(self, out: &mut dyn Write, status: &mut Status, simulators: Simulators<'_>) -> Result<()> {
        let (started, file) = (Instant::now(), ExperimentFile::open(&self.task, &self.edits())?);
        let (seed, hardware) = (self.seed.unwrap_or(file.seed), self.compute.hardware()?);
        let (built, cluster) =
            (file.build(seed, &|task| simulators(task, self.compute.threads))?, Cluster::join()?);
        let folder = folder(self.out.as_deref(), &self.task, self.resume, &cluster)?;

        let (unit, _, length) = built.budget.progress(&Generation::default());
        let (bar, counts_steps) = (progress_bar(&cluster, unit, length), built.budget.steps.is_some());
        let announce = |backend| {
            if (self.compute.config().backend, backend, cluster.rank()) == (Backend::Auto, Backend::Gpu, 0) {
                let name = devices::name(&hardware, backend);
                // A closed stderr is no reason to end a run.
                writeln!(
                    std::io::stderr(),
                    "Running on the GPU: {name}. --backend cpu keeps a new run off it."
                )
                .ok();
            }
        };
        let outcome = file
            .experiment(&built)
            .backend(self.compute.config().backend)
            .hardware(hardware.clone())
            .resume(self.resume)
            .cluster(&cluster)
            .stop_when(stop_signal()?)
            .on_start(announce)
            .on_generation(|last| {
                bar.set_message(format!("mean {:.3}, champion {:.3}", last.mean, last.champion));
                bar.set_position(built.budget.progress(last).1);
            })
            .run(&folder);
        bar.finish_and_clear();
        if outcome.is_err() && self.out.is_none() {
            // This removes only a folder that is still empty.
            fs::remove_dir(&folder).ok();
        }
        if outcome.as_ref().is_err_and(is_interruption)
            && let Some(signal) = signals::last()
        {
            *status = 128 + signal;
            return Ok(writeln!(out, "{INTERRUPTED}")?);
        }
        let Outcome {
            score, accuracy, baseline, history, backend, is_interrupted, failure, stop_reason, ..
        } = outcome?;
        if is_interrupted {
            *status = interrupted_status();
        }
        if cluster.rank() > 0 {
            return Ok(());
        }
        let (seconds, failures) =
            (started.elapsed().as_secs_f64(), history.iter().map(|at| at.failures).sum::<usize>());
        let steps = history.last().filter(|_| counts_steps).map(|last| format!(" and step {}", last.steps));
        writeln!(
            out,
            "Reached generation {}{} in {seconds:.2} s on the {backend}.",
            history.len(),
            steps.unwrap_or_default()
        )?;
        writeln!(
            out,
            "The champion averages {score:.3} on fresh episodes, and the first network {baseline:.3}."
        )?;
        if let Some(accuracy) = accuracy {
            writeln!(out, "It gives the right class to {:.1}% of those samples.", 100.0 * accuracy)?;
        }
        if let Some(&Generation { qd_score: Some(score), coverage: Some(coverage), .. }) = history.last() {
            writeln!(
                out,
                "The archive has a QD-score of {score:.1}, and {:.1}% of its cells are filled.",
                100.0 * coverage
            )?;
        }
        if failures > 0 {
            let cause =
                failure.map(|cause| format!(", one because {}", printable(&cause))).unwrap_or_default();
            writeln!(out, "{failures} members or trial episodes failed{cause}.")?;
        }
        if let Some(reason) = stop_reason {
            let lead =
                if reason.is_final() { "The search cannot go on" } else { "More generations may not help" };
            writeln!(out, "{lead}: {reason}.")?;
        }
        let tables = elites::TABLES.into_iter().filter(|name| folder.join(name).exists());
        let tables = String::from_iter(tables.map(|name| format!("{name}, ")));
        writeln!(
            out,
            "Wrote best.safetensors, {tables}metrics.csv and report.html in {}.",
            folder.display()
        )?;
        if is_interrupted {
            writeln!(out, "{INTERRUPTED}")?;
        }
        Ok(())
    }
}
