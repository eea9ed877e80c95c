//! The genomes that systems have asked a network's GPU for.
//!
//! They are kept beside the executor, so that all systems share them.

use std::collections::VecDeque;

use bevy_ecs::prelude::*;
use neurula_runtime::{GenomeCopy, GenomeRead};
use neurula_tensor::Result;

#[derive(Default)]
pub struct GenomeReads {
    /// One that could not start has its error, for the next system that asks.
    pub under_way: Vec<Result<GenomeRead>>,
    /// By row: the copy, and the tick in which it was last asked for.
    pub kept: foldhash::HashMap<u32, (GenomeCopy, u64)>,
    /// In a browser: the newborns whose species wait for their genomes, each with its id, the oldest first.
    pub unclassified: VecDeque<(Vec<(Entity, u64)>, GenomeRead)>,
}

impl GenomeReads {
    /// Fills the copies that have arrived. It does not wait. If one read has failed, all are dropped.
    pub fn poll(&mut self) -> Result<()> {
        for read in std::mem::take(&mut self.under_way) {
            let mut read = read.inspect_err(|_| self.under_way.clear())?;
            if !read.poll().inspect_err(|_| self.under_way.clear())? {
                self.under_way.push(Ok(read));
            }
        }
        Ok(())
    }
}
