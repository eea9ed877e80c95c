//! What lets a run with a large strategy be interrupted at once.
//!
//! The state of full CMA-ES can have a gigabyte, which takes seconds to update or to write. But it follows from the last
//! checkpoint and the scores that it has been told since. So the run notes those scores. If it is interrupted, it gives up any
//! update or checkpoint under way and writes this journal, and a resumed run tells the scores again. So a stored journal
//! needs the strategy to draw the same members as when it was written.

use std::time::Duration;

use ndarray::ArrayView2;
use neurula_tensor::ensure;

use super::exchange;
use crate::{Error, Result, evolution::Scores};

/// A smaller state is updated and written in a fraction of a second.
const MIN_STATE_BYTES: usize = 64 << 20;
/// A checkpoint is due when the scores would take this long to tell again, or have this many numbers.
const MAX_REPLAY: Duration = Duration::from_secs(30);
const MAX_NUMBERS: usize = 1 << 20;

#[derive(Default)]
pub struct Journal {
    /// The checksum of the last checkpoint that this process has written.
    pub checkpoint: Option<u32>,
    /// For each generation since then: how many members, descriptors and further objectives it has, and a row for each member.
    pub scores: Vec<f64>,
    /// The share of those limits that they have used up.
    backlog: f64,
}

impl Journal {
    /// One for a strategy whose state has this many `bytes`, if that needs one.
    pub fn for_state(bytes: usize) -> Option<Self> {
        (bytes >= MIN_STATE_BYTES).then(Self::default)
    }

    pub fn after(checkpoint: u32) -> Self {
        Self { checkpoint: Some(checkpoint), ..Self::default() }
    }

    /// Notes `scores`, which took this `time` to tell.
    pub fn note(&mut self, scores: &Scores, time: Duration) {
        if self.checkpoint.is_some() {
            let (widths, before) =
                ([scores.descriptors.ncols(), scores.further_objectives.ncols()], self.scores.len());
            self.scores.extend([scores.fitness.len(), widths[0], widths[1]].map(|count| count as f64));
            self.scores.extend(exchange::rows_of(scores, widths));
            self.backlog +=
                time.div_duration_f64(MAX_REPLAY) + (self.scores.len() - before) as f64 / MAX_NUMBERS as f64;
        }
    }

    /// Whether it has become long enough for a checkpoint. It says so once, since that may fail to be written.
    pub fn asks_for_checkpoint(&mut self) -> bool {
        let is_long = self.backlog >= 1.0;
        self.backlog = self.backlog.fract();
        is_long
    }
}

/// Each generation of the `numbers` of a stored journal, which must have this `count` of them.
pub fn generations(mut numbers: &[f64], count: usize) -> Result<Vec<Scores>> {
    let mut all = Vec::new();
    while let Some((&header, rest)) = numbers.split_first_chunk() {
        let [members, descriptors, objectives] = header.map(|count: f64| count as usize);
        let rows =
            ArrayView2::from_shape((members, descriptors.saturating_add(objectives).saturating_add(1)), rest)
                .map_err(|_| Error::Format("it is damaged: its scores end too soon".into()))?;
        all.push(exchange::scores_of(rows, descriptors));
        numbers = &rest[rows.len()..];
    }
    ensure!(all.len() == count, Format, "it is damaged: it scores {} of {count} generations", all.len());
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_journal_asks_once_for_a_checkpoint() {
        let (mut journal, few) = (Journal::after(0), Scores::new([1.0, 2.0]));
        let asked = [20, 9, 2, 2].map(|seconds| {
            journal.note(&few, Duration::from_secs(seconds));
            journal.asks_for_checkpoint()
        });
        assert_eq!(asked, [false, false, true, false]);

        journal.note(&Scores::new(vec![0.0; MAX_NUMBERS]), Duration::ZERO);
        assert!(journal.asks_for_checkpoint());
    }
}
