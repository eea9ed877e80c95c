//! Which of a pool's slots resident ticks run, kept up at a fixed cost for each birth and death.
//!
//! A resident tick never looks at all agents on the host. The GPU keeps its own table of them, and hears only of the slots
//! that have changed since the last tick.

const EMPTY: u32 = u32::MAX;

#[derive(Default)]
pub struct ActiveSlots {
    /// By slot: its agent's row, or [`EMPTY`].
    rows: Vec<u32>,
    /// The slots that the stage must hear about, or `None` if it needs the whole list.
    pub touched: Option<Vec<u32>>,
}

impl ActiveSlots {
    /// Notes a birth, a death or a reset.
    pub fn touch(&mut self, slot: u32) {
        self.touched.take_if(|touched| touched.len() > self.rows.len());
        self.touched.iter_mut().for_each(|touched| touched.push(slot));
    }

    pub fn add(&mut self, slot: u32, row: u32) {
        self.rows.resize(self.rows.len().max(slot as usize + 1), EMPTY);
        self.rows[slot as usize] = row;
        self.touch(slot);
    }

    pub fn remove(&mut self, slot: u32) {
        self.rows[slot as usize] = EMPTY;
        self.touch(slot);
    }

    /// That of the agent in a slot which has had one.
    #[cfg(feature = "gpu")]
    pub fn row(&self, slot: u32) -> Option<u32> {
        Some(self.rows[slot as usize]).filter(|&row| row != EMPTY)
    }

    /// Each agent's slot and row.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip(self.rows.iter().copied()).filter(|&(_, row)| row != EMPTY)
    }
}
