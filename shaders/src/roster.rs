//! The list of agents that shaders read, kept on the device while it stays the same.

use std::ops::Range;

use neurula_tensor::{Batch, Result};

use crate::Gpu;

/// Entries are `Agent` in `common.wgsl`, sorted by page. Positions are stored relative to the first
/// agent's, so a population that advances together needs no new list.
pub struct Roster {
    pub buffer: wgpu::Buffer,
    /// Each page in use, with its entries.
    pub pages: Vec<(usize, Range<usize>)>,
    slots: Vec<u32>,
    rows: Option<Vec<u32>>,
    leads: Vec<u32>,
}

impl Roster {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let buffer = gpu.storage("the list of agents", 0)?;
        Ok(Self { buffer, pages: Vec::new(), slots: Vec::new(), rows: None, leads: Vec::new() })
    }

    /// `rows` are the agents' places in the input and the output; without them they count up from 0.
    pub fn update(
        &mut self,
        gpu: &Gpu,
        batch: &Batch<'_>,
        rows: Option<&[u32]>,
        page_slots: usize,
        uses_positions: bool,
    ) -> Result<()> {
        let leads = batch.positions.iter().map(|position| position.wrapping_sub(batch.positions[0]));
        if self.slots == batch.slots
            && self.rows.as_deref() == rows
            && (!uses_positions || leads.clone().zip(&self.leads).fold(true, |same, (a, &b)| same & (a == b)))
        {
            return Ok(());
        }
        let leads: Vec<u32> = leads.collect();
        let page = |agent: &usize| batch.slots[*agent] as usize / page_slots;
        let mut order: Vec<usize> = (0..batch.slots.len()).collect();
        order.sort_by_key(page);
        let entry = |&agent: &usize| {
            let slot = batch.slots[agent] as usize % page_slots;
            [slot as u32, rows.map_or(agent as u32, |rows| rows[agent]), leads[agent]]
        };
        let entries: Vec<[u32; 3]> = order.iter().map(entry).collect();
        let bytes: &[u8] = bytemuck::cast_slice(&entries);
        gpu.grow(&mut self.buffer, "the list of agents", bytes.len())?;
        gpu.queue.write_buffer(&self.buffer, 0, bytes);

        self.pages.clear();
        for run in order.chunk_by(|a, b| page(a) == page(b)) {
            let start = self.pages.last().map_or(0, |(_, entries)| entries.end);
            self.pages.push((page(&run[0]), start..start + run.len()));
        }
        (self.slots, self.rows, self.leads) = (batch.slots.to_vec(), rows.map(<[u32]>::to_vec), leads);
        Ok(())
    }
}
