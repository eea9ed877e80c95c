//! `neurula elite`
//!
//! It takes one member out of a run's archive or front, as an ordinary saved network.

use std::{io::Write, path::PathBuf};

use neurula_tensor::{Context, ensure};

use crate::{Result, evolution::load_elite, save};

/// Save a member of a run's archive or front as a network
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula evolve pendulum --strategy nsga2 --generations 100 --out trade-off
  neurula elite trade-off 12 gentle.safetensors")]
pub struct Elite {
    /// The run's folder
    run: PathBuf,
    /// The elite's number in its archive.csv or front.csv
    number: usize,
    /// A .safetensors or .gguf file
    output: PathBuf,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
}

impl Elite {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let check = || -> Result<()> {
            ensure!(self.force || !self.output.exists(), Invalid, "it exists already; --force replaces it");
            Ok(())
        };
        check().in_file(&self.output)?;
        save(&load_elite(&self.run, self.number)?, &self.output)?;
        Ok(writeln!(out, "Wrote elite {} to {}.", self.number, self.output.display())?)
    }
}
