//! The list of agents that shaders read, kept on the device from run to run.
//!
//! An entry gives an agent's slot, its row in the input and the output, and its position relative to a clock. A batch
//! that matches the last one sends nothing, and births and deaths can be patched in without the list being rebuilt.

use std::ops::Range;

use neurula_tensor::{Batch, Program, Result, platform::cache::warm};

use crate::device::Gpu;

/// `Agent` in `common.wgsl`.
type Entry = [u32; 3];

/// What has become of a slot since the last run.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// The slot.
    pub slot: u32,
    /// Its agent's row, unless it is empty.
    pub row: Option<u32>,
    /// The steps that this agent has taken.
    pub position: u32,
}

/// The entries of each page of the pool start at the number of its first slot, and have no gaps. Their
/// positions are relative to a clock, so that a population that advances together needs no new list.
pub struct AgentTable {
    pub buffer: wgpu::Buffer,
    pub clock: u32,
    /// No entry has a row from this one on.
    pub rows: usize,
    page_slots: usize,
    pages: Vec<Vec<Entry>>,
    /// By slot: where it was last put in its page.
    places: Vec<u32>,
    /// The slots, rows (or none) and relative positions of the batch that the entries were made from.
    listed: Option<[Vec<u32>; 3]>,
    leads: Vec<u32>,
}

impl AgentTable {
    pub fn new(gpu: &Gpu, page_slots: usize) -> Result<Self> {
        let (clock, rows, pages, places, listed, leads) = Default::default();
        Ok(Self {
            buffer: gpu.storage("the list of agents", 0)?,
            clock,
            rows,
            page_slots,
            pages,
            places,
            listed,
            leads,
        })
    }

    /// Each page, with where its entries are.
    pub fn pages(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let start = |page| page * self.page_slots;
        self.pages
            .iter()
            .enumerate()
            .map(move |(page, entries)| (page, start(page)..start(page) + entries.len()))
    }

    /// Lists `batch`. `rows` are its agents' places in the input and the output; without them they count up.
    pub fn replace(
        &mut self,
        gpu: &Gpu,
        program: &Program,
        batch: &Batch<'_>,
        rows: Option<&[u32]>,
    ) -> Result<()> {
        self.leads.resize(batch.slots.len(), 0);
        let pairs = self.leads.iter_mut().zip(batch.positions);
        if program.counts_steps() {
            self.clock = batch.positions[0];
            pairs.for_each(|(lead, position)| *lead = position.wrapping_sub(self.clock));
        } else if program.uses_positions() {
            pairs.for_each(|(lead, &position)| *lead = position.min(1));
        }
        let lists = [batch.slots, rows.unwrap_or_default(), &self.leads];
        if self.listed.as_ref().is_some_and(|listed| *listed == lists) {
            return Ok(());
        }
        let lists = lists.map(<[u32]>::to_vec);
        (self.listed, self.rows) = (None, 0);
        self.pages.iter_mut().for_each(Vec::clear);
        for (index, &slot) in batch.slots.iter().enumerate() {
            self.push(slot, rows.map_or(index as u32, |rows| rows[index]), self.leads[index]);
        }
        self.make_room(gpu)?;
        for ((_, places), entries) in self.pages().zip(&self.pages).filter(|(_, entries)| !entries.is_empty())
        {
            let offset = (places.start * size_of::<Entry>()) as u64;
            gpu.write_in_turn(&self.buffer, offset, bytemuck::cast_slice(entries))?;
        }
        self.listed = Some(lists);
        Ok(())
    }

    /// Notes that all the listed agents have taken this many `steps`.
    pub fn advance(&mut self, program: &Program, steps: usize) {
        if program.counts_steps() {
            self.clock = self.clock.wrapping_add(steps as u32);
        }
    }

    /// Edits the list, at a bounded cost for each change.
    pub fn amend(&mut self, gpu: &Gpu, program: &Program, changes: &[Change]) -> Result<()> {
        self.warm(changes);
        let (mut edited, has_positions) = (Vec::with_capacity(changes.len()), program.uses_positions());
        let counts_steps = program.counts_steps();
        for &Change { slot, row, position } in changes {
            self.listed = None;
            let (page, within) = (slot as usize / self.page_slots, (slot as usize % self.page_slots) as u32);
            let lead = if counts_steps {
                position.wrapping_sub(self.clock)
            } else {
                u32::from(position > 0 && has_positions)
            };
            if let (Some(entries), Some(&place)) = (self.pages.get_mut(page), self.places.get(slot as usize))
                && entries.get(place as usize).is_some_and(|entry| entry[0] == within)
            {
                if row.is_some_and(|row| entries[place as usize] == [within, row, lead]) {
                    continue;
                }
                entries.swap_remove(place as usize);
                if let Some(moved) = entries.get(place as usize) {
                    self.places[page * self.page_slots + moved[0] as usize] = place;
                }
                edited.push((page, place as usize));
            }
            edited.extend(row.map(|row| self.push(slot, row, lead)));
        }
        let record = |(page, place): (usize, usize)| {
            let &[slot, row, lead] = self.pages[page].get(place)?;
            Some([3 * (page * self.page_slots + place) as u32, slot, row, lead])
        };
        let records = Vec::from_iter(edited.into_iter().filter_map(record));
        self.make_room(gpu)?;
        gpu.scatter(&self.buffer, 3, records.as_flattened())
    }

    fn warm(&self, changes: &[Change]) {
        let slots = changes.iter().map(|change| change.slot as usize);
        warm(slots.clone().filter_map(|slot| self.places.get(slot)));
        warm(slots.filter_map(|slot| {
            self.pages.get(slot / self.page_slots)?.get(*self.places.get(slot)? as usize)
        }));
    }

    /// Returns the page, and the place in it.
    fn push(&mut self, slot: u32, row: u32, lead: u32) -> (usize, usize) {
        let slot = slot as usize;
        let (page, within) =
            if slot < self.page_slots { (0, slot) } else { (slot / self.page_slots, slot % self.page_slots) };
        if self.places.len() <= slot {
            self.places.resize(slot + 1, 0);
            self.pages.resize(page + 1, Vec::new());
        }
        let place = self.pages[page].len();
        self.pages[page].push([within as u32, row, lead]);
        (self.places[slot], self.rows) = (place as u32, self.rows.max(row as usize + 1));
        (page, place)
    }

    fn make_room(&mut self, gpu: &Gpu) -> Result<()> {
        let end = self
            .pages()
            .filter(|(_, entries)| !entries.is_empty())
            .last()
            .map_or(0, |(_, entries)| entries.end);
        self.buffer = gpu.extend(&self.buffer, "the list of agents", (end * size_of::<Entry>()) as u64)?;
        Ok(())
    }
}
