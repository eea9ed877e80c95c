//! A second copy, on the host, of genomes that `auto` has put on a GPU.
//!
//! A GPU can be lost, and a user who never asked for one must not lose a population with it. So each genome that is written
//! or bred there is read back once, and the pool can be filled again from those.

use neurula_tensor::{Result, platform::memory};

use super::{AgentPool, host_chunk};

/// The genomes, by slot.
pub struct HostCopy {
    length: usize,
    genomes: Vec<f32>,
}

impl HostCopy {
    fn genome(&self, slot: u32) -> &[f32] {
        &self.genomes[slot as usize * self.length..][..self.length]
    }

    pub fn gathered(&self, slots: &[u32]) -> Vec<f32> {
        Vec::from_iter(slots.iter().map(|&slot| self.genome(slot))).concat()
    }

    /// For a pool in which the agent of slot `kept[i]` has slot `i`.
    pub fn compacted(&self, kept: &[u32]) -> Self {
        Self { length: self.length, genomes: self.gathered(kept) }
    }
}

impl AgentPool {
    /// Starts to keep genomes of this `length` on the host too, or with none stops.
    pub(crate) fn keep_host_copy(&mut self, length: Option<usize>) -> Result<()> {
        if self.host_copy.as_ref().map(|copy| copy.length) == length {
            return Ok(());
        }
        self.host_copy = length.map(|length| HostCopy { length, genomes: Vec::new() });
        self.copy_to_host(&self.taken()).inspect_err(|_| self.host_copy = None)
    }

    /// Brings the copy of these `slots` up to date, if there is one.
    pub(crate) fn copy_to_host(&mut self, slots: &[u32]) -> Result<()> {
        let Some(HostCopy { length, genomes }) = &mut self.host_copy else { return Ok(()) };
        let (length, all) = (*length, self.positions.len());
        memory::resize(genomes, all * length, format_args!("a copy of {all} genomes"))?;
        for slots in slots.chunks(host_chunk(length)) {
            let mut values = vec![0.0; slots.len() * length];
            self.stages
                .iter_mut()
                .try_for_each(|stage| stage.read_genomes(slots, &mut values)?.wait(&mut values))?;
            for (&slot, values) in slots.iter().zip(values.chunks(length.max(1))) {
                genomes[slot as usize * length..][..length].copy_from_slice(values);
            }
        }
        Ok(())
    }

    /// Writes the copy, if there is one, to the stages.
    pub(crate) fn refill_from_host(&mut self) -> Result<()> {
        let Some(copy) = &self.host_copy else { return Ok(()) };
        for slots in self.taken().chunks(host_chunk(copy.length)) {
            let genomes = copy.gathered(slots);
            self.stages.iter_mut().try_for_each(|stage| stage.write_genomes(slots, &genomes))?;
        }
        Ok(())
    }
}
