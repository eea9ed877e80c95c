//! `neurula diff` for the checkpoints of one run.
//!
//! Each layer has a line of bars, one for each move from a checkpoint to the next, and the events follow as sentences.

use std::io::Write;

use neurula_systems::HardwareInternals;

use super::Diff;
use crate::{
    Hardware, Result,
    cli::{Status, print_json, table, table::figure, tell},
    dna::{Comparison, Trajectory},
};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The bars in a line, and the layers and the events that fit on one screen.
const MAX_BARS: usize = 40;
const SHOWN: usize = 24;

/// Each bar is the largest of its moves, as a share of the layer's largest.
fn bars(moves: &[Option<f64>]) -> String {
    let largest = |moves: &[Option<f64>]| moves.iter().flatten().copied().reduce(f64::max);
    let peak = largest(moves).unwrap_or(0.0);
    let bar = |moves| match largest(moves) {
        None => '?',
        Some(0.0) => '·',
        Some(size) => BARS[(size / peak * 7.0).round() as usize],
    };
    moves.chunks(moves.len().div_ceil(MAX_BARS)).map(bar).collect()
}

impl Diff {
    pub(super) fn print_series(
        &self,
        out: &mut dyn Write,
        status: &mut Status,
        comparison: &Comparison,
        hardware: &Hardware,
    ) -> Result<()> {
        let series = hardware.enter(|| comparison.series(&self.models))?;
        series.notes.iter().for_each(|note| tell(note));
        *status = Status::from(series.has_changed());
        self.html.iter().try_for_each(|path| series.save(path))?;
        if self.json {
            return print_json(out, &series);
        }
        let (steps, most) = (&series.steps, if self.all { usize::MAX } else { SHOWN });
        let last = steps.len() - 1;
        writeln!(out, "{} checkpoints, from step {} to {}.\n", steps.len(), steps[0], steps[last])?;
        let row = |own: &Trajectory| {
            [
                own.layer.clone(),
                bars(&own.from_previous[1..]),
                own.from_first[last].map(figure).unwrap_or_default(),
            ]
        };
        table::write(
            out,
            ["layer", "moves", "from the first"],
            2,
            series.layers.iter().take(most).chain([&series.total]).map(row),
        )?;
        writeln!(out)?;
        series
            .events
            .iter()
            .take(most)
            .try_for_each(|event| writeln!(out, "{}.", table::line(&event.to_string())))?;
        if series.events.is_empty() {
            writeln!(out, "No layer freezes or jumps, and every value stays finite.")?;
        }
        if series.layers.len().max(series.events.len()) > most {
            writeln!(out, "\n--all lists the rest.")?;
        }
        Ok(())
    }
}
