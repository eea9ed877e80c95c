//! `neurula diff`

use std::{io::Write, path::PathBuf};

use neurula::{
    Checkpoint, Result,
    dna::{self, Distance, Report},
};

use crate::{
    Status, print_json,
    table::{self, grouped},
};

/// The rows that fit on one screen.
const SHOWN: usize = 15;

/// Compare the weights of two models. Exits with 1 if they differ
#[derive(clap::Args)]
pub struct Diff {
    /// A .safetensors or .gguf file, a Hugging Face folder or a hub id
    a: PathBuf,
    /// The same, to compare with A
    b: PathBuf,
    /// List every tensor, not just the largest changes
    #[arg(long)]
    all: bool,
    /// Print every figure as one JSON object
    #[arg(long)]
    json: bool,
}

impl Diff {
    pub fn run(self, out: &mut dyn Write, status: &mut Status) -> Result<()> {
        let report = dna::diff(&Checkpoint::open(&self.a)?, &Checkpoint::open(&self.b)?);
        *status = Status::from(!report.is_identical());
        if self.json { print_json(out, &report) } else { self.print(out, &report) }
    }

    fn print(&self, out: &mut dyn Write, report: &Report) -> Result<()> {
        let (total, matched, most) =
            (report.total, report.tensors.len(), if self.all { usize::MAX } else { SHOWN });
        let mut listed: Vec<_> = report.tensors.iter().filter(|tensor| tensor.distance.changed > 0).collect();
        writeln!(out, "a: {}\nb: {}\n", self.a.display(), self.b.display())?;
        if report.is_identical() {
            writeln!(out, "Identical: {matched} tensors, {} parameters.", grouped(total.parameters))?;
        } else {
            let (changed, parameters) = (grouped(total.changed), grouped(total.parameters));
            writeln!(
                out,
                "Different: {changed} of {parameters} parameters changed, in {} of {matched} matched tensors.",
                listed.len()
            )?;
        }

        if self.all {
            listed = report.tensors.iter().collect();
        }
        if !listed.is_empty() {
            // Non-finite values are the worst news, so they come first.
            let size = |distance: Distance| {
                distance.relative_l2.filter(|_| distance.non_finite == 0).unwrap_or(f64::INFINITY)
            };
            listed.sort_by(|a, b| size(b.distance).total_cmp(&size(a.distance)));
            let rows = listed
                .iter()
                .take(most)
                .map(|tensor| row(&tensor.name, table::shape(&tensor.shape), tensor.distance));
            let header = ["tensor", "shape", "relative L2", "cosine", "max |a-b|", "changed", ""];
            writeln!(out)?;
            table::write(out, header, 1, rows.chain([row("total", String::new(), total)]))?;
            if listed.len() > most {
                writeln!(out, "\n{} more tensors changed by less; --all lists them.", listed.len() - most)?;
            }
        }
        let unmatched = [
            ("Only in a", &report.only_in_a),
            ("Only in b", &report.only_in_b),
            ("Shapes differ", &report.shape_mismatch),
        ];
        for (title, names) in unmatched.into_iter().filter(|(_, names)| !names.is_empty()) {
            writeln!(out, "\n{title} ({}):", names.len())?;
            names.iter().take(most).try_for_each(|name| writeln!(out, "  {}", table::printable(name)))?;
            if names.len() > most {
                writeln!(out, "  and {} more; --all lists them", names.len() - most)?;
            }
        }
        Ok(())
    }
}

fn row(name: &str, shape: String, distance: Distance) -> [String; 7] {
    let figure = |value: f64| {
        if value == 0.0 || (1e-3..1e4).contains(&value) {
            format!("{value:.4}")
        } else {
            format!("{value:.2e}")
        }
    };
    let Distance { parameters, cosine, relative_l2, max_abs, changed, non_finite, .. } = distance;
    let share = 100.0 * changed as f64 / parameters.max(1) as f64;
    [
        name.to_owned(),
        shape,
        relative_l2.map_or("a is zero".to_owned(), figure),
        format!("{cosine:.6}"),
        figure(max_abs),
        if changed > 0 && share < 0.1 { "<0.1%".to_owned() } else { format!("{share:.1}%") },
        if non_finite > 0 { format!("{} NaN or Inf", grouped(non_finite)) } else { String::new() },
    ]
}
