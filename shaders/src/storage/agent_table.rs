//! The list of agents that shaders read, kept on the device from run to run.
//!
//! An entry gives an agent's slot, its row in the input and the output, and its position relative to a clock. A batch
//! that matches the last one sends nothing. For a program that does not count steps, births and deaths can be patched
//! in without the list being rebuilt.

use std::ops::Range;

use neurula_tensor::{Batch, Program, Result};

use crate::device::Gpu;

/// `Agent` in `common.wgsl`.
type Entry = [u32; 3];

/// Sending one entry by itself takes about as long as sending this many together.
const PATCH_COST: usize = 1024;

/// What has become of a slot since the last run.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// The slot.
    pub slot: u32,
    /// Its agent's row, unless it is empty.
    pub row: Option<u32>,
    /// Whether that agent has taken a step.
    pub has_started: bool,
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
        self.send(gpu, None)?;
        self.listed = Some(lists);
        Ok(())
    }

    /// Edits the list of a program that does not count steps, at a bounded cost for each change.
    pub fn amend(&mut self, gpu: &Gpu, program: &Program, changes: &[Change]) -> Result<()> {
        let (mut edited, has_positions) = (Vec::new(), program.uses_positions());
        for &Change { slot, row, has_started } in changes {
            self.listed = None;
            let (page, within) = (slot as usize / self.page_slots, (slot as usize % self.page_slots) as u32);
            let lead = u32::from(has_started && has_positions);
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
        let is_few = edited.len() * PATCH_COST < self.pages.iter().map(Vec::len).sum();
        if edited.is_empty() { Ok(()) } else { self.send(gpu, is_few.then_some(&edited)) }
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

    /// Sends the entries at the `edited` pages and places, or else all.
    fn send(&mut self, gpu: &Gpu, edited: Option<&[(usize, usize)]>) -> Result<()> {
        let end = self
            .pages()
            .filter(|(_, entries)| !entries.is_empty())
            .last()
            .map_or(0, |(_, entries)| entries.end);
        self.buffer = gpu.extend(&self.buffer, "the list of agents", (end * size_of::<Entry>()) as u64)?;
        let queue = gpu.queue()?;
        let send = |page: usize, places: Range<usize>| {
            let offset = ((page * self.page_slots + places.start) * size_of::<Entry>()) as u64;
            if let Some(entries @ [_, ..]) = self.pages[page].get(places) {
                queue.write_buffer(&self.buffer, offset, bytemuck::cast_slice(entries));
            }
        };
        match edited {
            Some(edited) => edited.iter().for_each(|&(page, place)| send(page, place..place + 1)),
            None => self.pages.iter().enumerate().for_each(|(page, entries)| send(page, 0..entries.len())),
        }
        Ok(())
    }
}
