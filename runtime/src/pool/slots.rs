//! Which slots or rows are in use.
//!
//! Numbers that are given back are handed out again before any new one, the last first. A population that turns over
//! therefore stays in the memory that it has, and the same births and deaths always give the same numbers.

/// Hands out small numbers, and reuses those given back.
#[derive(Clone, Default)]
pub struct SlotAllocator {
    pub free: Vec<u32>,
    /// One more than the largest number ever out.
    pub end: usize,
}

impl SlotAllocator {
    pub fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.end += 1;
            self.end as u32 - 1
        })
    }

    pub fn give_back(&mut self, number: u32) {
        self.free.push(number);
    }

    pub fn in_use(&self) -> usize {
        self.end - self.free.len()
    }
}
