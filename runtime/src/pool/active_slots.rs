//! The list of a pool's agents that resident ticks run, kept up at a fixed cost for each birth and death.
//!
//! A resident tick never looks at all agents on the host. The GPU keeps its own table of them, and hears only of the slots
//! that have changed since the last tick.

#[derive(Default)]
pub struct ActiveSlots {
    pub slots: Vec<u32>,
    pub rows: Vec<u32>,
    /// By slot: where it is in the lists.
    places: Vec<u32>,
    /// The slots that the stage must hear about, or `None` if it needs the whole list.
    pub touched: Option<Vec<u32>>,
}

impl ActiveSlots {
    /// Notes a birth, a death or a reset.
    pub fn touch(&mut self, slot: u32) {
        self.touched.take_if(|touched| touched.len() > self.slots.len());
        self.touched.iter_mut().for_each(|touched| touched.push(slot));
    }

    pub fn add(&mut self, slot: u32, row: u32) {
        if self.places.len() <= slot as usize {
            self.places.resize(slot as usize + 1, 0);
        }
        self.places[slot as usize] = self.slots.len() as u32;
        self.slots.push(slot);
        self.rows.push(row);
        self.touch(slot);
    }

    pub fn remove(&mut self, slot: u32) {
        let place = self.places[slot as usize];
        self.touch(slot);
        self.slots.swap_remove(place as usize);
        self.rows.swap_remove(place as usize);
        if let Some(&moved) = self.slots.get(place as usize) {
            self.places[moved as usize] = place;
        }
    }
}
