//! Puts a batch in the order of its slots, in which the pool is read front to back.
//!
//! Births and deaths shuffle the ECS's order, and a shuffled pool takes over half as long again to read.

use neurula_tensor::Batch;

/// Its buffers are kept from run to run.
#[derive(Default)]
pub struct Order {
    /// A bit for each slot, all clear between runs.
    present: Vec<u64>,
    /// By slot: the agent's index in the batch.
    by_slot: Vec<u32>,
    slots: Vec<u32>,
    positions: Vec<u32>,
    indices: Vec<u32>,
}

impl Order {
    /// The batch with ascending slots and, unless it was so already, each agent's index in the original.
    /// Panics if a slot is there twice.
    pub fn sort<'a>(&'a mut self, batch: Batch<'a>, capacity: usize) -> (Batch<'a>, Option<&'a [u32]>) {
        let pairs = batch.slots.iter().zip(&batch.slots[1..]);
        if pairs.fold(true, |ascending, (a, b)| ascending & (a < b)) {
            return (batch, None);
        }
        self.present.resize(capacity.div_ceil(64), 0);
        self.by_slot.resize(capacity, 0);
        for (index, &slot) in (0..).zip(batch.slots) {
            self.present[slot as usize / 64] |= 1 << (slot % 64);
            self.by_slot[slot as usize] = index;
        }
        self.slots.clear();
        for (first, word) in (0..).step_by(64).zip(&mut self.present) {
            while *word != 0 {
                self.slots.push(first + word.trailing_zeros());
                *word &= *word - 1;
            }
        }
        assert_eq!(self.slots.len(), batch.slots.len(), "a slot is in a batch twice");
        self.indices.clear();
        self.indices.extend(self.slots.iter().map(|&slot| self.by_slot[slot as usize]));
        self.positions.clear();
        self.positions.extend(self.indices.iter().map(|&index| batch.positions[index as usize]));
        (Batch { slots: &self.slots, positions: &self.positions, ..batch }, Some(&self.indices))
    }
}
