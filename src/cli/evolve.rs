//! `neurula evolve`
//!
//! It reads an experiment file, lets the flags override its seed, strategy and generations, and runs it as an
//! `Experiment` with a progress bar. Without `--out`, each run gets the next numbered folder under `runs/`. Under MPI
//! only rank 0 shows progress and the result.

use std::{fs::DirEntry, io::Write, path::PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use neurula_tensor::platform::Instant;

use crate::{
    Backend, Result,
    cli::{Compute, devices, experiment_file::ExperimentFile, table::printable},
    evolution::{Cluster, Experiment, Generation, Method, Outcome, Settings, stop_signal},
};

/// Evolve a champion for a task
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula evolve cartpole
  neurula evolve pendulum --strategy cma --out swing
  neurula evolve pendulum --strategy cma --out swing --resume --generations 500")]
pub struct Evolve {
    /// cartpole, cartpole-blind, acrobot, mountain-car, pendulum, or an experiment's .toml file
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
    /// Use this strategy, with its default options, in place of the experiment's
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = methods())]
    strategy: Option<Method>,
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
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let (started, mut file) = (Instant::now(), ExperimentFile::open(&self.task)?);
        if let Some(method) = self.strategy {
            file.strategy = Settings::new(method);
        }
        if let Some(generations) = self.generations {
            (file.budget.generations, file.budget.target) = (generations, None);
        }
        let (seed, folder) = (self.seed.unwrap_or(file.seed), self.folder());
        let ((task, network), hardware, cluster) =
            (file.build(seed)?, self.compute.hardware()?, Cluster::join()?);

        let style = ProgressStyle::with_template("generation {pos}/{len} {wide_bar} {msg}");
        let bar = if cluster.rank() == 0 {
            ProgressBar::new(file.budget.generations)
        } else {
            ProgressBar::hidden()
        };
        bar.set_style(style.expect("the template is sound"));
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
        let outcome = Experiment::new(network, &*task)
            .strategy(file.strategy)
            .budget(file.budget)
            .seed(seed)
            .backend(self.compute.config().backend)
            .hardware(hardware.clone())
            .resume(self.resume)
            .cluster(&cluster)
            .stop_when(stop_signal()?)
            .on_start(announce)
            .on_generation(|Generation { number, mean, champion, .. }| {
                bar.set_message(format!("mean {mean:.3}, champion {champion:.3}"));
                bar.set_position(*number);
            })
            .run(&folder);
        bar.finish_and_clear();
        let Outcome { score, baseline, history, backend, is_interrupted, failure, .. } = outcome?;
        if cluster.rank() > 0 {
            return Ok(());
        }
        let (seconds, failures) =
            (started.elapsed().as_secs_f64(), history.iter().map(|at| at.failures).sum::<usize>());
        writeln!(out, "Reached generation {} in {seconds:.2} s on the {backend}.", history.len())?;
        writeln!(
            out,
            "The champion averages {score:.3} on fresh episodes, and the first network {baseline:.3}."
        )?;
        if failures > 0 {
            let cause =
                failure.map(|cause| format!(", one because {}", printable(&cause))).unwrap_or_default();
            writeln!(out, "{failures} members failed{cause}.")?;
        }
        writeln!(out, "Wrote best.safetensors, metrics.csv and report.html in {}.", folder.display())?;
        if is_interrupted {
            writeln!(out, "It was interrupted. Repeat the command with --resume to go on.")?;
        }
        Ok(())
    }

    fn folder(&self) -> PathBuf {
        let name = self.task.file_stem().unwrap_or_default().to_string_lossy();
        let runs = std::fs::read_dir("runs").into_iter().flatten().flatten();
        let number =
            |run: DirEntry| run.file_name().to_str()?.strip_prefix(&format!("{name}-"))?.parse::<u32>().ok();
        let latest = u64::from(runs.filter_map(number).max().unwrap_or(0));
        let run = if self.resume { latest.max(1) } else { latest + 1 };
        self.out.clone().unwrap_or_else(|| format!("runs/{name}-{run}").into())
    }
}
