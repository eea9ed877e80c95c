//! A population on its way into a snapshot, and back.
//!
//! Its agents are stored as entities are, and each returns to the row that it had.

use neurula_tensor::{Result, Source, ensure};
use serde::{Deserialize, Serialize};

use super::{Counts, Population};
use crate::executor::snapshot::StoredAgent;

/// How far a population has come. The order and the types of the fields are part of a snapshot.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    /// The number of rows.
    pub capacity: usize,
    /// The number of agents.
    pub living: usize,
    tick: u64,
    founders: u64,
    totals: [u64; 4],
}

impl Population {
    /// After this, its executor can [store](crate::Executor::store_agents) the agents.
    pub fn progress(&mut self) -> Result<Progress> {
        self.begin_read()?;
        let Self { tick, founders, counts, .. } = *self;
        Ok(Progress {
            capacity: self.capacity(),
            living: counts.living,
            tick,
            founders,
            totals: counts.totals(),
        })
    }

    /// Has a population with no agents go on from `progress`. Its agents must follow.
    pub fn resume(&mut self, progress: Progress) {
        (self.tick, self.founders, self.counts) =
            (progress.tick, progress.founders, Counts::new(0, progress.totals));
    }

    /// Adds agents whose genomes and states fit the plan. They must come in the order of their rows.
    pub fn restore_agents(&mut self, agents: Vec<StoredAgent<'_>>) -> Result<()> {
        let (mut rows, mut genomes, mut started, mut states) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for StoredAgent { occupant, genome, position, state, .. } in agents {
            let row = occupant.row;
            ensure!(
                (row as usize) < self.capacity() && self.living.last() < Some(&row),
                Format,
                "its agents' rows clash"
            );
            self.seat(row, occupant.descent);
            self.living.push(row);
            rows.push(row);
            genomes.extend(genome);
            if position > 0 {
                self.executor.pool_mut(Source::Own).positions[row as usize] = position;
                started.push(row);
                states.push(state);
            }
        }
        self.counts.living = self.living.len();
        let pool = self.executor.pool_mut(Source::Own);
        if !genomes.is_empty() {
            pool.write_genomes(&rows, &genomes)?;
        }
        pool.stages.iter_mut().try_for_each(|stage| stage.write_states(&started, &states))
    }
}
