//! Copies of single genomes on the host, which all who ask for one share.
//!
//! A genome seldom changes in its agent's life. The pool notes each copy that it has handed out, without keeping it alive, and
//! forgets the note when the genome changes. So a second reader needs no read, and whoever holds a copy can tell that a slot
//! still has that very genome.

use std::sync::{Arc, OnceLock, Weak};

use neurula_tensor::{
    Pending, Result,
    platform::{CAN_WAIT, memory},
};

use super::{AgentPool, host_chunk};

/// It is empty while its values are on their way.
pub type GenomeCopy = Arc<OnceLock<Vec<f32>>>;

/// By slot.
#[derive(Default)]
pub struct Notes(Vec<Weak<OnceLock<Vec<f32>>>>);

impl Notes {
    #[inline]
    pub fn forget(&mut self, slot: u32) {
        if let Some(note) = self.0.get_mut(slot as usize) {
            *note = Weak::new();
        }
    }

    pub fn add(&mut self, slot: u32, copy: &GenomeCopy) {
        self.0.resize(self.0.len().max(slot as usize + 1), Weak::new());
        self.0[slot as usize] = Arc::downgrade(copy);
    }
}

/// Genomes on their way into their copies.
pub struct GenomeRead {
    /// One for each slot that was asked for.
    pub copies: Vec<GenomeCopy>,
    values: Vec<f32>,
    stages: Vec<Pending>,
}

impl GenomeRead {
    /// Fills the copies if their values have arrived, and returns whether they have. It does not wait.
    pub fn poll(&mut self) -> Result<bool> {
        let mut is_whole = true;
        for stage in &mut self.stages {
            is_whole &= stage.poll(&mut self.values)?;
        }
        if is_whole {
            self.fill();
        }
        Ok(is_whole)
    }

    fn wait(&mut self) -> Result<()> {
        self.stages.drain(..).try_for_each(|stage| stage.wait(&mut self.values))?;
        self.fill();
        Ok(())
    }

    fn fill(&self) {
        let length = self.values.len() / self.copies.len();
        for (index, copy) in self.copies.iter().enumerate() {
            copy.get_or_init(|| self.values[index * length..][..length].to_vec());
        }
    }
}

impl AgentPool {
    /// The copy of the genome in `slot`, if someone holds one.
    pub fn genome_copy(&self, slot: u32) -> Option<GenomeCopy> {
        self.copies.0.get(slot as usize)?.upgrade()
    }

    /// Whether its genomes can be read without asking a GPU.
    pub fn is_on_host(&self) -> bool {
        self.on_gpu().next().is_none()
    }

    /// Starts to copy the genomes in one or more `slots`, which have this `length`.
    pub fn start_copies(&mut self, slots: &[u32], length: usize) -> Result<GenomeRead> {
        let (values, stages) = match &self.host_copy {
            Some(host_copy) => (host_copy.gathered(slots), Vec::new()),
            None => {
                let mut values =
                    memory::zeros(slots.len() * length, format_args!("a copy of {} genomes", slots.len()))?;
                let reads = self.stages.iter_mut().map(|stage| stage.read_genomes(slots, &mut values));
                let stages = reads.collect::<Result<_>>()?;
                (values, stages)
            }
        };
        let copies = Vec::from_iter(slots.iter().map(|&slot| self.genome_copy(slot).unwrap_or_default()));
        slots.iter().zip(&copies).for_each(|(&slot, copy)| self.copies.add(slot, copy));
        Ok(GenomeRead { copies, values, stages })
    }

    /// Waits for such copies. It reads only those that no one holds.
    pub fn copy_genomes(&mut self, slots: &[u32], length: usize) -> Result<Vec<GenomeCopy>> {
        /// The genes that are unpacked at a time, and then stay in a cache: from the CPU's stages, and for a trip to a GPU.
        const CACHED: [usize; 2] = [1 << 15, 1 << 18];
        let is_missing = |&slot: &u32| self.genome_copy(slot).is_none_or(|copy| copy.get().is_none());
        let (missing, mut held) = (Vec::from_iter(slots.iter().copied().filter(is_missing)), Vec::new());
        memory::require(
            missing.len().saturating_mul(4 * length),
            format_args!("a copy of {} genomes", missing.len()),
        )?;
        let cached = (CACHED[usize::from(!self.is_on_host())] / length.max(1)).max(1);
        for slots in missing.chunks(if CAN_WAIT { cached } else { host_chunk(length) }) {
            let mut read = self.start_copies(slots, length)?;
            read.wait()?;
            held.extend(read.copies);
        }
        Ok(slots.iter().map(|&slot| self.genome_copy(slot).expect("it is held")).collect())
    }
}
