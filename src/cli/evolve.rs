//! `neurula evolve`
//!
//! It reads an experiment file, lets the flags override its seed, strategy and length, and runs it as an
//! `Experiment` with a progress bar. Without `--out`, each run gets the next numbered folder under `runs/`. Under MPI
//! only rank 0 shows progress and the result.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::PathBuf,
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use neurula_tensor::platform::{Instant, signals};

use crate::{
    Backend, Error, Result,
    cli::{
        Compute, Status, devices,
        experiment_file::{ExperimentFile, Simulators},
        table::printable,
    },
    evolution::{
        Cluster, Experiment, Generation, Method, Outcome, run::numbering::numbered_folder, stop_signal,
    },
};

const INTERRUPTED: &str = "It was interrupted. Repeat the command with --resume to go on.";
const SIGTERM: u8 = 15;

/// Evolve a champion for a task
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula evolve cartpole
  neurula evolve pendulum --strategy cma --out swing
  neurula evolve pendulum --strategy cma --out swing --resume --generations 1500")]
pub struct Evolve {
    /// cartpole, cartpole-blind, acrobot, mountain-car, pendulum, xor, double-pole, double-pole-blind, t-maze, an
    /// experiment's .toml file, or with the Python package a Gymnasium id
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
    pub fn run(self, out: &mut dyn Write, status: &mut Status, simulators: Simulators<'_>) -> Result<()> {
        let (started, mut file) = (Instant::now(), ExperimentFile::open(&self.task)?);
        if let Some(method) = self.strategy {
            file.set_method(method);
        }
        file.budget = file.budget.ending_at(self.generations, self.steps);
        let (seed, hardware) = (self.seed.unwrap_or(file.seed), self.compute.hardware()?);
        let (task, network, budget) = file.build(seed, &|task| simulators(task, self.compute.threads))?;
        let (name, cluster) = (self.task.file_stem().unwrap_or_default().to_string_lossy(), Cluster::join()?);
        let folder = self.out.clone().map_or_else(|| numbered_folder(&name, self.resume, &cluster), Ok)?;

        let (unit, length) = budget.steps.map_or(("generation", budget.generations), |steps| ("step", steps));
        let style = ProgressStyle::with_template(&format!("{unit} {{pos}}/{{len}} {{wide_bar}} {{msg}}"));
        let bar = if cluster.rank() == 0 { ProgressBar::new(length) } else { ProgressBar::hidden() };
        bar.set_style(style.expect("the template is sound"));
        let counts_steps = budget.steps.is_some();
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
            .budget(budget)
            .seed(seed)
            .backend(self.compute.config().backend)
            .hardware(hardware.clone())
            .resume(self.resume)
            .cluster(&cluster)
            .stop_when(stop_signal()?)
            .on_start(announce)
            .on_generation(|Generation { number, mean, champion, steps, .. }| {
                bar.set_message(format!("mean {mean:.3}, champion {champion:.3}"));
                bar.set_position(if counts_steps { *steps } else { *number });
            })
            .run(&folder);
        bar.finish_and_clear();
        if outcome.is_err() && self.out.is_none() {
            // This removes only a folder that is still empty.
            fs::remove_dir(&folder).ok();
        }
        // A simulator in Python does not wait for the end of its generation.
        if let (Err(Error::Io(error)), Some(signal)) = (&outcome, signals::last())
            && error.kind() == ErrorKind::Interrupted
        {
            *status = 128 + signal;
            return Ok(writeln!(out, "{INTERRUPTED}")?);
        }
        let Outcome { score, baseline, history, backend, is_interrupted, failure, stop_reason, .. } =
            outcome?;
        if is_interrupted {
            // The signal may have gone to another rank.
            *status = 128 + signals::last().unwrap_or(SIGTERM);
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
        writeln!(out, "Wrote best.safetensors, metrics.csv and report.html in {}.", folder.display())?;
        if is_interrupted {
            writeln!(out, "{INTERRUPTED}")?;
        }
        Ok(())
    }
}
