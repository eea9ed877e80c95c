//! A comparison of two models, for the terminal.
//!
//! The verdict comes first, then the findings, the largest changes and the unmatched names. Each of these lists is cut
//! short to fit a screen, unless `--all` is given.

use std::{io::Write, mem::discriminant};

use crate::{
    Result,
    cli::{
        table,
        table::{figure, grouped, line},
    },
    dna::{Behaviour, Distance, Report},
};

/// What fits on one screen: rows of the table, findings of one sort, and unmatched names of one sort.
const ROWS: usize = 12;
const FINDINGS: usize = 2;
const NAMES: usize = 3;
/// The characters in the longest bar.
const BAR: f64 = 30.0;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Rows {
    Tensor,
    Layer,
    Kind,
}

pub struct Screen<'a> {
    pub report: &'a Report,
    pub names: [String; 2],
    pub rows: Rows,
    pub is_whole: bool,
}

impl Screen<'_> {
    pub fn print(
        &self,
        out: &mut dyn Write,
        tolerance: Option<f64>,
        behaviour: Option<&Behaviour>,
    ) -> Result<()> {
        let report = self.report;
        for ((side, name), prefix) in ["a", "b"].into_iter().zip(&self.names).zip(&report.prefixes) {
            let stripped =
                if prefix.is_empty() { String::new() } else { format!(", without the prefix `{prefix}`") };
            writeln!(out, "{side}: {}", line(&format!("{name}{stripped}")))?;
        }
        writeln!(out, "\n{}", line(&report.to_string()))?;
        if let Some(most) = tolerance {
            let over = report.tensors.iter().filter(|tensor| tensor.distance.size() > most).count();
            match (over, report.is_matched()) {
                (0, true) => writeln!(out, "Within the tolerance of {most}.")?,
                (0, false) => {
                    writeln!(out, "Beyond the tolerance of {most}: some tensors or options have no match.")?
                }
                _ => writeln!(out, "Beyond the tolerance of {most}: {over} of the tensors.")?,
            }
        }
        report.options.iter().try_for_each(|option| writeln!(out, "- {}", line(&option.to_string())))?;
        for alike in report.findings.chunk_by(|a, b| discriminant(a) == discriminant(b)) {
            let shown = self.most(FINDINGS).min(alike.len());
            for (index, finding) in alike[..shown].iter().enumerate() {
                let more = if index + 1 == shown && shown < alike.len() {
                    format!(" (and {} more like it)", alike.len() - shown)
                } else {
                    String::new()
                };
                writeln!(out, "- {}{more}", line(&finding.to_string()))?;
            }
        }
        self.print_changes(out)?;
        self.print_unmatched(out)?;
        behaviour.map_or(Ok(()), |behaviour| self.print_behaviour(out, behaviour))
    }

    fn most(&self, fitting: usize) -> usize {
        if self.is_whole { usize::MAX } else { fitting }
    }

    fn print_changes(&self, out: &mut dyn Write) -> Result<()> {
        let report = self.report;
        let (title, mut rows): (_, Vec<_>) = match self.rows {
            Rows::Tensor => {
                ("tensor", report.tensors.iter().map(|tensor| (&*tensor.name, tensor.distance)).collect())
            }
            Rows::Layer => {
                ("layer", report.layers.iter().map(|group| (&*group.name, group.distance)).collect())
            }
            Rows::Kind => ("kind", report.kinds.iter().map(|group| (&*group.name, group.distance)).collect()),
        };
        rows.retain(|(_, distance)| self.is_whole || distance.changed > 0);
        if rows.is_empty() {
            return Ok(());
        }
        rows.sort_by(|a, b| b.1.size().total_cmp(&a.1.size()));
        let hidden = rows.len().saturating_sub(self.most(ROWS));
        rows.truncate(self.most(ROWS));
        let more = (hidden > 0).then(|| {
            std::array::from_fn(|column| {
                if column == 0 { format!("{hidden} more; --all lists them") } else { String::new() }
            })
        });
        let header = [title, "parameters", "relative L2", "cosine", "max |a-b|", "changed", ""];
        writeln!(out)?;
        Ok(table::write(
            out,
            header,
            1,
            rows.into_iter().map(row).chain(more).chain([row(("total", report.total))]),
        )?)
    }

    fn print_unmatched(&self, out: &mut dyn Write) -> Result<()> {
        let Report { only_in_a, only_in_b, shape_mismatch, ignored, .. } = self.report;
        let lists = [
            ("Only in a", only_in_a),
            ("Only in b", only_in_b),
            ("Shapes differ", shape_mismatch),
            ("Ignored, as copies or buffers", ignored),
        ];
        for (title, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            writeln!(out, "\n{title} ({}):", names.len())?;
            names.iter().take(self.most(NAMES)).try_for_each(|name| writeln!(out, "  {}", line(name)))?;
            if let hidden @ 1.. = names.len().saturating_sub(self.most(NAMES)) {
                writeln!(out, "  and {hidden} more; --all lists them")?;
            }
        }
        Ok(())
    }

    fn print_behaviour(
        &self,
        out: &mut dyn Write,
        Behaviour { steps, layers, outputs, divergence, .. }: &Behaviour,
    ) -> Result<()> {
        writeln!(
            out,
            "\nOver {} steps, the outputs differ by a relative L2 of {}.",
            grouped(*steps),
            figure(outputs.size())
        )?;
        if let Some(divergence) = divergence {
            let [mean, most, share] = [divergence.mean_kl, divergence.max_kl, 100.0 * divergence.agreement];
            writeln!(
                out,
                "KL divergence: {} nats on average, {} at most. Same likeliest token: {share:.1}%.",
                figure(mean),
                figure(most)
            )?;
        }
        let sizes = layers.iter().map(|layer| layer.distance.size());
        let longest = sizes.filter(|size| size.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
        let rows = layers.iter().map(|layer| {
            let (size, cosine) = (layer.distance.size(), layer.distance.cosine);
            let bar = "#".repeat((BAR * (size / longest).min(1.0)).ceil() as usize);
            [layer.name.clone(), figure(size), format!("{cosine:.6}"), format!("{bar:<0$}", BAR as usize)]
        });
        writeln!(out)?;
        Ok(table::write(out, ["after layer", "relative L2", "cosine", ""], 1, rows)?)
    }
}

fn row((name, distance): (&str, Distance)) -> [String; 7] {
    let Distance { parameters, cosine, relative_l2, max_abs, changed, non_finite, .. } = distance;
    let share = 100.0 * changed as f64 / parameters.max(1) as f64;
    [
        name.to_owned(),
        grouped(parameters),
        relative_l2.map_or("a is zero".to_owned(), figure),
        format!("{cosine:.6}"),
        figure(max_abs),
        if changed > 0 && share < 0.1 { "<0.1%".to_owned() } else { format!("{share:.1}%") },
        if non_finite > 0 { format!("{} NaN or Inf", grouped(non_finite)) } else { String::new() },
    ]
}
