//! The `neurula` command. Results go to stdout and progress to stderr.
//!
//! Each subcommand has a module with its flags and a `run`, and those that compute share `--backend` and `--threads`.
//! The exit status is 0 for success, 1 if `diff` found a difference, 2 for an error, and 128 plus the signal for a run that
//! was interrupted. A closed pipe is not an error.

mod bench;
mod convert;
mod devices;
mod diff;
mod elite;
mod evaluate;
mod evolve;
mod experiment_file;
mod forward;
mod generate;
mod inputs;
mod inspect;
mod misspelling;
mod profile;
mod study;
mod table;

use std::{
    ffi::OsString,
    io::{ErrorKind, Write},
    process::ExitCode,
};

use clap::{Args, Parser, ValueEnum};
use neurula_tensor::platform::signals;

use self::experiment_file::Simulators;
pub use self::{diff::diff_table, experiment_file::Gymnasium, study::file::StudyFile};
use crate::{
    Backend, Blueprint, Checkpoint, Error, ExecConfig, Hardware, Model, Result, evolution::DecimalMark,
    files, layers::Registry,
};

/// A neural runtime for populations of agents, on SIMD threads and the GPU.
///
/// A MODEL is a Hugging Face folder, a hub id, a .gguf file, a .safetensors file that neurula wrote, or a run's folder.
/// The exit status is 0 for success, 1 if `diff` found a difference, 2 for an error, and 130, 143 or 129 after Ctrl-C,
/// SIGTERM or SIGHUP.
#[derive(Parser)]
#[command(name = "neurula", version, after_help = EXAMPLES)]
enum Command {
    Evolve(evolve::Evolve),
    Study(study::Study),
    Evaluate(evaluate::Evaluate),
    Elite(elite::Elite),
    Forward(forward::Forward),
    Generate(generate::Generate),
    Diff(diff::Diff),
    Inspect(inspect::Inspect),
    Convert(convert::Convert),
    Bench(bench::Bench),
    Devices(devices::Devices),
}

const EXAMPLES: &str = "Examples:
  neurula evolve cartpole
  neurula generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt \"The capital of France is\"
  neurula diff HuggingFaceTB/SmolLM2-135M HuggingFaceTB/SmolLM2-135M-Instruct
  neurula convert HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf --dtype q8_0
  neurula bench swarm --agents 1024";

/// The flags of every command that computes.
#[derive(Args)]
struct Compute {
    /// Where to run. `cpu` and `gpu` pin, and `gpu` accepts a software adapter
    #[arg(long, value_enum, default_value_t = BackendFlag::Auto, ignore_case = true)]
    backend: BackendFlag,
    /// Threads for the CPU kernels [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendFlag {
    Auto,
    Cpu,
    Gpu,
}

impl Compute {
    fn config(&self) -> ExecConfig {
        match self.backend {
            BackendFlag::Auto => ExecConfig::default(),
            BackendFlag::Cpu => ExecConfig::pinned(Backend::Cpu),
            BackendFlag::Gpu => ExecConfig::pinned(Backend::Gpu),
        }
    }

    fn hardware(&self) -> Result<Hardware> {
        self.threads.map_or(Ok(Hardware::default()), |threads| Hardware::default().threads(threads))
    }

    fn network(&self, checkpoint: &Checkpoint) -> Result<Blueprint> {
        Ok(checkpoint.blueprint(&Registry::default())?.config(self.config()))
    }

    fn model(&self, checkpoint: &Checkpoint) -> Result<Model> {
        Ok(Model::with_hardware(self.network(checkpoint)?, self.hardware()?))
    }
}

/// Says something beside the command's output. A closed stderr is no reason to fail.
fn tell(note: &str) {
    writeln!(std::io::stderr(), "Note: {}.", table::line(note)).ok();
}

/// Opens a MODEL, and tells what that has left out or changed.
fn open_model(source: impl AsRef<std::path::Path>) -> Result<Checkpoint> {
    Checkpoint::open(source).inspect(tell_notes)
}

fn tell_notes(model: &Checkpoint) {
    model.notes().iter().for_each(|note| tell(&format!("{}: {note}", model.source().display())));
}

/// Reads the flag `--decimal`.
fn decimal_mark(mark: &str) -> Result<DecimalMark, &'static str> {
    serde_json::from_value(mark.into()).map_err(|_| "it must be . or ,")
}

fn print_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value).map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}

/// The status that the command will end with, unless it fails.
type Status = u8;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    run(std::env::args_os().collect(), &experiment_file::without_python).into()
}

/// Runs the command with these `arguments`, the first of which is its name, and returns its status.
pub fn run(arguments: Vec<OsString>, simulators: Simulators<'_>) -> u8 {
    let (out, mut status) = (&mut std::io::stdout().lock(), 0);
    let done =
        signals::tidy_before_ending(files::remove_unfinished).and_then(|()| {
            match Command::parse_from(arguments) {
                Command::Evolve(command) => command.run(out, &mut status, simulators),
                Command::Study(command) => command.run(out, &mut status, simulators),
                Command::Evaluate(command) => command.run(out, simulators),
                Command::Elite(command) => command.run(out),
                Command::Forward(command) => command.run(),
                Command::Generate(command) => command.run(out),
                Command::Diff(command) => command.run(out, &mut status, simulators),
                Command::Inspect(command) => command.run(out),
                Command::Convert(command) => command.run(out),
                Command::Bench(command) => command.run(out),
                Command::Devices(command) => command.run(out),
            }
        });
    match done {
        Ok(()) => status,
        // The reader has seen enough.
        Err(Error::Io(error)) if error.kind() == ErrorKind::BrokenPipe => status,
        Err(error) => {
            // If stderr is closed too, the status still tells.
            let _ = writeln!(std::io::stderr(), "error: {}", table::printable(&error.to_string()));
            2
        }
    }
}
