//! The list of a cohort's agents that resident ticks run, kept up at a fixed cost for each birth and death.

#[derive(Default)]
pub struct Census {
    pub slots: Vec<u32>,
    pub rows: Vec<u32>,
    /// By slot: where it is in the lists.
    places: Vec<u32>,
    /// The ticks that have run just these agents, none of which has been reset meanwhile.
    pub quiet_ticks: u32,
}

impl Census {
    pub fn add(&mut self, slot: u32, row: u32) {
        if self.places.len() <= slot as usize {
            self.places.resize(slot as usize + 1, 0);
        }
        self.places[slot as usize] = self.slots.len() as u32;
        self.slots.push(slot);
        self.rows.push(row);
        self.quiet_ticks = 0;
    }

    pub fn remove(&mut self, slot: u32) {
        let place = self.places[slot as usize];
        self.quiet_ticks = 0;
        self.slots.swap_remove(place as usize);
        self.rows.swap_remove(place as usize);
        if let Some(&moved) = self.slots.get(place as usize) {
            self.places[moved as usize] = place;
        }
    }
}
