//! The weights, genomes and state that a stage keeps on the device.
//!
//! Slots are divided into pages, each as large as a binding allows, so a population is not limited by
//! the size of one buffer.

mod wiring_room;

use std::{ops::Range, sync::Arc};

use neurula_tensor::{
    Batch, DTypeInternals, PERTURBATION_LENGTH, Pending, Program, Result, Source, State, StateValues, Tensor,
    TensorInternals, Wiring,
};

use self::wiring_room::SizeBounds;
use super::{packing, packing::Packing, wirings, wirings::Size};
use crate::device::{
    Gpu,
    readback::{Downloads, Spares, end_to_end},
};

/// A page has few enough slots for each to cache this many positions, if one slot alone can.
const PLANNED_POSITIONS: usize = 4096;

const PERTURBATION_BYTES: usize = 4 * PERTURBATION_LENGTH;

pub struct Page {
    slots: usize,
    /// The positions that each slot has room for in every cache, if its window allows.
    pub capacity: usize,
    /// With shared weights, every page has the same buffers here.
    pub banks: Vec<wgpu::Buffer>,
    /// By slot, if the agents have them.
    pub perturbations: wgpu::Buffer,
    /// `[slot, fixed states]`
    pub state: wgpu::Buffer,
    /// By state index: `[slot, position, entry]`, or `None` for a state that is not a cache here.
    pub caches: Vec<Option<wgpu::Buffer>>,
    /// One for each pass of the stage. Emptied whenever a buffer is replaced.
    pub bind_groups: Vec<wgpu::BindGroup>,
}

pub struct Pool {
    gpu: Gpu,
    pub program: Arc<Program>,
    /// It is replaced when wirings get more room.
    pub packing: Arc<Packing>,
    pub pages: Vec<Page>,
    pub page_slots: usize,
    /// The pipeline of births that the host has listed, once there has been one.
    pub breeding: Option<wgpu::ComputePipeline>,
    /// The caches that have buffers of their own, with their indices.
    caches: Vec<(usize, State)>,
    sizes: SizeBounds,
}

impl Pool {
    pub fn new(gpu: Gpu, program: Arc<Program>, packing: Packing) -> Result<Self> {
        let is_apart = |(_, state): &(usize, State)| matches!(state, State::Cache { .. }) && !packing.fused;
        let caches: Vec<_> = program.used_states().filter(is_apart).collect();
        let genomes = packing.banks.iter().filter(|_| packing.source == Source::Own).map(|bank| bank.bytes);
        let planned = caches.iter().map(|(_, cache)| 4 * cache.length(PLANNED_POSITIONS));
        let slot_bytes =
            genomes.chain(planned).fold(4 * packing.state_length, usize::max).max(PERTURBATION_BYTES);
        let page_slots = (gpu.limit as usize / slot_bytes).max(1);
        let mut pool = Self {
            gpu,
            packing: Arc::new(wiring_room::narrowed(&program, packing)),
            sizes: SizeBounds::new(&program),
            program,
            pages: Vec::new(),
            page_slots,
            breeding: None,
            caches,
        };
        pool.add_page()?;
        Ok(pool)
    }

    fn add_page(&mut self) -> Result<()> {
        let shared = self.packing.source != Source::Own;
        let banks = match self.pages.first() {
            Some(first) if shared => first.banks.clone(),
            _ => {
                let bank = |bank: &packing::Bank| self.gpu.storage(&bank.label, bank.bytes as u64);
                self.packing.banks.iter().map(bank).collect::<Result<_>>()?
            }
        };
        let state = self.gpu.storage("an agent's state", 4 * self.packing.state_length as u64)?;
        let mut caches = vec![None; self.program.states.len()];
        for &(index, cache) in &self.caches {
            caches[index] = Some(self.gpu.storage("an attention cache", 4 * cache.length(1) as u64)?);
        }
        let perturbations = self.gpu.storage("the perturbations", PERTURBATION_BYTES as u64)?;
        self.pages.push(Page {
            slots: 1,
            capacity: 1,
            banks,
            perturbations,
            state,
            caches,
            bind_groups: Vec::new(),
        });
        Ok(())
    }

    pub fn reserve(&mut self, slots: usize) -> Result<()> {
        for index in 0..slots.div_ceil(self.page_slots) {
            if index == self.pages.len() {
                self.add_page()?;
            }
            let (page, needed) = (&self.pages[index], self.page_slots.min(slots - index * self.page_slots));
            if needed > page.slots {
                self.resize(index, needed.max(page.slots * 3 / 2).min(self.page_slots), page.capacity)?;
            }
        }
        Ok(())
    }

    /// Makes room in the caches for the steps of `batch`.
    pub fn reserve_batch(&mut self, batch: &Batch<'_>) -> Result<()> {
        if !self.caches.is_empty() {
            for (&slot, &position) in batch.slots.iter().zip(batch.positions) {
                self.reserve_positions(slot as usize / self.page_slots, position as usize + batch.steps)?;
            }
        }
        Ok(())
    }

    /// Makes room for `positions` in each cache of a page.
    fn reserve_positions(&mut self, index: usize, positions: usize) -> Result<()> {
        let page = &self.pages[index];
        if positions <= page.capacity {
            return Ok(());
        }
        let fits = |capacity: &usize| {
            self.caches
                .iter()
                .all(|(_, cache)| 4 * cache.length(*capacity) * page.slots <= self.gpu.limit as usize)
        };
        // Room to spare, unless that is more than a binding holds.
        let spare = std::iter::successors(Some(positions.max(16)), |spare| (*spare > 0).then_some(spare / 2));
        let capacity = spare.map(|spare| positions + spare).find(fits).unwrap_or(positions);
        let slots = page.slots;
        self.gpu.clone().checked(|| self.resize(index, slots, capacity))
    }

    /// Replaces the buffers that must grow. If one cannot, the page stays as it was.
    fn resize(&mut self, index: usize, slots: usize, capacity: usize) -> Result<()> {
        let old = &self.pages[index];
        let regrow = |what: &str, buffer: &wgpu::Buffer, before: usize, after: usize| {
            let (bytes, before, after) = ((slots * after) as u64, before as u64, after as u64);
            if before != after {
                let rows = (0..old.slots as u64).map(|slot| [slot * before, slot * after, before]);
                self.gpu.regrow(what, bytes, buffer, rows)
            } else if slots != old.slots {
                self.gpu.regrow(what, bytes, buffer, [[0, 0, old.slots as u64 * before]])
            } else {
                Ok(buffer.clone())
            }
        };
        let (mut banks, mut caches) = (old.banks.clone(), old.caches.clone());
        if self.packing.source == Source::Own {
            for (buffer, bank) in banks.iter_mut().zip(&self.packing.banks) {
                *buffer = regrow(&bank.label, buffer, bank.bytes, bank.bytes)?;
            }
        }
        for (buffer, (_, cache)) in caches.iter_mut().flatten().zip(&self.caches) {
            let what = format!(
                "an attention cache of {capacity} positions for {slots} agents, which `Attention::window` can bound,"
            );
            *buffer = regrow(&what, buffer, 4 * cache.length(old.capacity), 4 * cache.length(capacity))?;
        }
        let state_bytes = 4 * self.packing.state_length;
        let state = regrow("the agents' state", &old.state, state_bytes, state_bytes)?;
        let perturbations = match self.packing.source {
            Source::Perturbed => {
                regrow("the perturbations", &old.perturbations, PERTURBATION_BYTES, PERTURBATION_BYTES)?
            }
            _ => old.perturbations.clone(),
        };
        self.pages[index] =
            Page { slots, capacity, banks, perturbations, state, caches, bind_groups: Vec::new() };
        Ok(())
    }

    /// The pages that have some of `slots`, each with those, counted from its own first.
    pub fn paged(&self, slots: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let size = self.page_slots;
        let within =
            move |page: usize| slots.start.saturating_sub(page * size)..size.min(slots.end - page * size);
        (slots.start / size..slots.end.div_ceil(size)).map(move |page| (page, within(page)))
    }

    fn locate(&self, slot: u32) -> (&Page, usize) {
        (&self.pages[slot as usize / self.page_slots], slot as usize % self.page_slots)
    }

    pub fn set_shared(&self, index: usize, tensor: &Tensor) -> Result<()> {
        let (parameter, (bank, offset)) = (&self.program.parameters[index], self.packing.places[index]);
        let mut packed = self.packing.pack(&self.program, index, &tensor.contents())?;
        if self.packing.source == Source::Perturbed {
            let tag: packing::Tag = [index as u32, parameter.is_learned().into(), 0, 0, 0, 0, 0, 0];
            packed.resize(self.packing.padded_bytes(&self.program, index), 0);
            packed.extend(bytemuck::bytes_of(&tag));
        }
        self.gpu.write_in_turn(&self.pages[0].banks[bank], offset as u64, &packed)
    }

    /// Neighbouring slots of a page go in one copy.
    pub fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()> {
        let (length, mut plain, mut done) = (self.program.stored_length(self.packing.source), Vec::new(), 0);
        let (program, mut graphs) = (self.program.clone(), vec![Vec::new(); self.program.parameters.len()]);
        let is_own = self.packing.source == Source::Own;
        for (index, rules) in program.wirings().filter(|_| is_own) {
            let parameter = &program.parameters[index];
            let read = |genome: &[f32]| rules.read(&parameter.name, &genome[parameter.genes.clone()]);
            graphs[index] = genomes.chunks(length).map(read).collect::<Result<_>>()?;
            self.admit_wirings(index, Size::of(&graphs[index]))?;
        }
        for run in slots.chunk_by(|&a, &b| a + 1 == b && !(b as usize).is_multiple_of(self.page_slots)) {
            let (page, first) = self.locate(run[0]);
            if self.packing.source == Source::Perturbed {
                let numbers = bytemuck::cast_slice(&genomes[done * length..][..run.len() * length]);
                self.gpu.write_in_turn(&page.perturbations, (first * PERTURBATION_BYTES) as u64, numbers)?;
            }
            for (bank, buffer) in self.packing.banks.iter().zip(&page.banks).filter(|_| is_own) {
                let mut packed = vec![0; run.len() * bank.bytes];
                for (packed, agent) in packed.chunks_mut(bank.bytes).zip(done..) {
                    for &index in &bank.parameters {
                        let (parameter, packed) =
                            (&program.parameters[index], &mut packed[self.packing.places[index].1..]);
                        if let Some(wiring) = graphs[index].get(agent) {
                            let words = wirings::pack(self.packing.rooms[index], wiring);
                            packed[..4 * words.len()].copy_from_slice(bytemuck::cast_slice(&words));
                            continue;
                        }
                        plain.resize(parameter.dtype.bytes(parameter.genes.len()), 0);
                        parameter
                            .dtype
                            .encode(&genomes[agent * length..][parameter.genes.clone()], &mut plain);
                        packing::pack_matrix(parameter, &plain, packed);
                    }
                }
                self.gpu.write_in_turn(buffer, (first * bank.bytes) as u64, &packed)?;
            }
            done += run.len();
        }
        Ok(())
    }

    /// Gives the first slots one each.
    pub fn write_wirings(&mut self, index: usize, all: &[Wiring]) -> Result<()> {
        self.admit_wirings(index, Size::of(all))?;
        let (bank, offset) = self.packing.places[index];
        (0..).zip(all).try_for_each(|(slot, wiring)| {
            let (page, slot) = self.locate(slot);
            let start = (slot * self.packing.banks[bank].bytes + offset) as u64;
            self.gpu.write_in_turn(
                &page.banks[bank],
                start,
                bytemuck::cast_slice(&wirings::pack(self.packing.rooms[index], wiring)),
            )
        })
    }

    pub fn read_genomes(&self, slots: &[u32]) -> Result<Pending> {
        let read = |buffer: &dyn Fn(&Page) -> &wgpu::Buffer, bytes: usize| {
            let range = |&slot: &u32| {
                let (page, slot) = self.locate(slot);
                (buffer(page), (slot * bytes) as u64, bytes as u64)
            };
            self.gpu.start_read(&Vec::from_iter(slots.iter().map(range))).transpose()
        };
        if self.packing.source == Source::Perturbed {
            let copies =
                read(&|page| &page.perturbations, PERTURBATION_BYTES).into_iter().collect::<Result<_>>()?;
            return Ok(end_to_end(copies, &Spares::default()));
        }
        let banks = self.packing.banks.iter().enumerate();
        let copies = banks
            .filter_map(|(number, bank)| read(&|page| &page.banks[number], bank.bytes))
            .collect::<Result<_>>()?;
        let (program, packing, mut spare) = (self.program.clone(), self.packing.clone(), Vec::new());
        let write = move |number: usize, packed: &[u8], genomes: &mut [f32]| {
            let bank = &packing.banks[number];
            for (packed, genome) in packed.chunks(bank.bytes).zip(genomes.chunks_mut(program.genome_length()))
            {
                for &index in &bank.parameters {
                    packing.unpack(
                        &program,
                        index,
                        packed,
                        &mut genome[program.parameters[index].genes.clone()],
                        &mut spare,
                    );
                }
            }
        };
        Ok(Pending::new(Downloads { copies, spares: Spares::default(), write }))
    }

    /// The buffer of a slot's state, and the offset there in bytes.
    fn state(&self, slot: u32, index: usize) -> (&wgpu::Buffer, u64) {
        let (page, slot) = self.locate(slot);
        match (&page.caches[index], self.program.states[index]) {
            (Some(buffer), cache) => (buffer, 4 * (slot * cache.length(page.capacity)) as u64),
            _ => (
                &page.state,
                4 * (slot * self.packing.state_length + self.packing.state_offsets[index]) as u64,
            ),
        }
    }

    pub fn write_states(&mut self, slots: &[u32], states: &[StateValues]) -> Result<()> {
        for (index, state) in self.program.clone().used_states() {
            for (&slot, own) in slots.iter().zip(states) {
                if let State::Cache { width, .. } = state {
                    self.reserve_positions(slot as usize / self.page_slots, own[index].len() / width)?;
                }
                let (buffer, offset) = self.state(slot, index);
                self.gpu.write_in_turn(buffer, offset, bytemuck::cast_slice(&own[index]))?;
            }
        }
        Ok(())
    }

    /// It goes through a third buffer, since WebGPU copies nothing within one.
    pub fn copy_state(&mut self, from: u32, to: u32, position: u32) -> Result<()> {
        for (index, state) in self.program.clone().used_states() {
            let length = state.length(position as usize);
            if let State::Cache { width, .. } = state {
                self.reserve_positions(to as usize / self.page_slots, length / width)?;
            }
            let (bytes, mut encoder) = (4 * length as u64, self.gpu.encoder());
            let between = self.gpu.storage("a copy of a state", bytes)?;
            let [source, target] = [from, to].map(|slot| self.state(slot, index));
            encoder.copy_buffer_to_buffer(source.0, source.1, &between, 0, bytes);
            encoder.copy_buffer_to_buffer(&between, 0, target.0, target.1, bytes);
            self.gpu.submit_commands([encoder.finish()])?;
        }
        Ok(())
    }

    pub fn read_state(&self, index: usize, slots: &[u32], positions: &[u32]) -> Result<Pending> {
        let range = |(&slot, &position): (&u32, &u32)| {
            let (buffer, offset) = self.state(slot, index);
            (buffer, offset, 4 * self.program.states[index].length(position as usize) as u64)
        };
        self.gpu.download(&Vec::from_iter(slots.iter().zip(positions).map(range)))
    }
}
