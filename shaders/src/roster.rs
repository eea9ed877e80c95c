//! The list of agents that shaders read, kept on the device and changed only where it differs.

use std::ops::Range;

use neurula_tensor::{Batch, Program, Result};

use crate::Gpu;

/// `Agent` in `common.wgsl`.
type Entry = [u32; 3];

/// The entries that are compared, and sent, together.
const PART: usize = 256;
/// From this many changed parts on, one large copy costs less than many small ones.
const MOST_PATCHES: usize = 32;

/// Entries are sorted by page. Their positions are relative to a clock, so that a population that advances
/// together needs no new list.
pub struct Roster {
    pub buffer: wgpu::Buffer,
    /// Each page in use, with its entries.
    pub pages: Vec<(usize, Range<usize>)>,
    pub clock: u32,
    /// The slots, rows and relative positions of the batch that the buffer holds.
    sent: [Vec<u32>; 3],
    /// 0, 1, 2 and so on.
    counting: Vec<u32>,
    leads: Vec<u32>,
}

impl Roster {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let (pages, clock, sent, counting, leads) = Default::default();
        Ok(Self { buffer: gpu.storage("the list of agents", 0)?, pages, clock, sent, counting, leads })
    }

    /// `rows` are the agents' places in the input and the output; without them they count up from 0.
    pub fn update(
        &mut self,
        gpu: &Gpu,
        program: &Program,
        batch: &Batch<'_>,
        rows: Option<&[u32]>,
        page_slots: usize,
    ) -> Result<()> {
        let count = batch.slots.len();
        self.set_leads(program, batch.positions);
        self.counting.extend(self.counting.len() as u32..if rows.is_none() { count as u32 } else { 0 });
        let lists = [batch.slots, rows.unwrap_or_else(|| &self.counting[..count]), &self.leads];
        let compared = if program.uses_positions() { 3 } else { 2 };
        let differs = |part: &Range<usize>| {
            (0..compared).any(|list| self.sent[list].get(part.clone()) != Some(&lists[list][part.clone()]))
        };
        let parts = (0..count).step_by(PART).map(|start| start..count.min(start + PART));
        let changed: Vec<_> = parts.filter(differs).take(MOST_PATCHES).collect();
        if changed.is_empty() && self.sent[0].len() == count {
            return Ok(());
        }

        let page = |agent: usize| batch.slots[agent] as usize / page_slots;
        let entry = |agent: usize| {
            [(batch.slots[agent] as usize % page_slots) as u32, lists[1][agent], lists[2][agent]]
        };
        let queue = gpu.queue()?;
        let send = |buffer: &wgpu::Buffer, first: usize, entries: &[Entry]| {
            queue.write_buffer(buffer, (first * size_of::<Entry>()) as u64, bytemuck::cast_slice(entries));
        };
        if let [(only, entries)] = &mut self.pages[..]
            && changed.len() < MOST_PATCHES
            && (count * size_of::<Entry>()) as u64 <= self.buffer.size()
            && changed.iter().cloned().flatten().all(|agent| page(agent) == *only)
        {
            *entries = 0..count;
            self.sent.iter_mut().for_each(|sent| sent.resize(count, 0));
            for part in changed {
                send(&self.buffer, part.start, &part.clone().map(entry).collect::<Vec<_>>());
                self.sent
                    .iter_mut()
                    .zip(lists)
                    .for_each(|(sent, list)| sent[part.clone()].copy_from_slice(&list[part.clone()]));
            }
            return Ok(());
        }

        gpu.grow(&mut self.buffer, "the list of agents", count * size_of::<Entry>())?;
        let last = batch.slots.iter().max().map_or(0, |&slot| slot as usize / page_slots);
        let mut by_page: Vec<Vec<Entry>> = vec![Vec::new(); last + 1];
        match &mut by_page[..] {
            [only] => only.extend(
                lists[0].iter().zip(lists[1]).zip(lists[2]).map(|((&slot, &row), &lead)| [slot, row, lead]),
            ),
            _ => (0..count).for_each(|agent| by_page[page(agent)].push(entry(agent))),
        }
        self.pages.clear();
        for (page, entries) in by_page.into_iter().enumerate().filter(|(_, entries)| !entries.is_empty()) {
            let start = self.pages.last().map_or(0, |(_, entries)| entries.end);
            send(&self.buffer, start, &entries);
            self.pages.push((page, start..start + entries.len()));
        }
        self.sent.iter_mut().zip(lists).for_each(|(sent, list)| list.clone_into(sent));
        Ok(())
    }

    fn set_leads(&mut self, program: &Program, positions: &[u32]) {
        self.leads.resize(positions.len(), 0);
        let pairs = self.leads.iter_mut().zip(positions);
        if program.counts_steps() {
            // The agent in the middle is the likeliest to have been there last time, with the same lead.
            let middle = positions.len() / 2;
            self.clock = positions[middle].wrapping_sub(self.sent[2].get(middle).copied().unwrap_or(0));
            pairs.for_each(|(lead, position)| *lead = position.wrapping_sub(self.clock));
        } else if program.uses_positions() {
            pairs.for_each(|(lead, &position)| *lead = position.min(1));
        }
    }
}
