//! A program on the CPU, and how a batch is shared among threads.
#![allow(unsafe_code, reason = "this is where slots are shown to be distinct")]

use std::sync::{Arc, Mutex, PoisonError};

use fearless_simd::{Level, dispatch};
use neurula_tensor::{Batch, Birth, Memory, Pending, Program, Result, Source, Stage, State, Tensor, Tuning};
use rayon::prelude::*;

use crate::{
    aligned::Aligned,
    attention::Cache,
    breed,
    frame::{Frame, Shared},
    product,
    store::Store,
    window::Canvas,
};

/// Shared weights up to this size stay in a core's second-level cache from one block to the next.
const SMALL_NETWORK_BYTES: usize = 512 << 10;
/// The intermediates of one block of a small network, sized for the first-level cache.
const SMALL_BLOCK_BYTES: usize = 16 << 10;
/// The intermediates of one block of a large network. This only bounds memory.
const LARGE_BLOCK_BYTES: usize = 64 << 20;
/// The bytes of weights, counted once for each row, that one thread gets through before others wake.
const WAKE_BYTES: usize = 1 << 20;

pub struct CpuStage {
    level: Level,
    program: Arc<Program>,
    store: Store,
    states: Vec<f32>,
    state_offsets: Vec<usize>,
    state_length: usize,
    caches: Vec<Vec<Cache>>,
    /// One set of intermediates for each thread.
    scratch: Vec<Vec<Aligned>>,
    /// All false between runs; used to check that a batch's slots are distinct.
    seen: Vec<bool>,
}

impl CpuStage {
    pub fn new(level: Level, program: Arc<Program>, source: Source) -> Result<Self> {
        let store = Store::new(&program, source, dispatch!(level, simd => product::panel(simd)))?;
        let (state_offsets, state_length) = program.state_layout(false);
        let caches = program.states.iter().map(|_| Vec::new()).collect();
        let (states, scratch, seen) = Default::default();
        Ok(Self { level, program, store, states, state_offsets, state_length, caches, scratch, seen })
    }

    /// The agents in a block, and the threads that take whole blocks through the program. With one such
    /// thread, the steps fork instead.
    fn blocks(&self, batch: &Batch<'_>, threads: usize) -> (usize, usize) {
        let agents = batch.slots.len();
        let row_bytes = 4 * self.program.scratch.iter().sum::<usize>().max(1);
        let small = !self.store.is_shared() || self.store.genome_bytes <= SMALL_NETWORK_BYTES;
        if small && agents >= threads {
            let fitting = (SMALL_BLOCK_BYTES / row_bytes).clamp(product::BLOCK_ROWS, 256);
            let rows = if batch.tuning.tile_size == 0 { fitting } else { batch.tuning.tile_size };
            (rows.div_ceil(batch.steps).min(agents.div_ceil(threads)), threads)
        } else {
            ((LARGE_BLOCK_BYTES / row_bytes / batch.steps).clamp(1, agents), 1)
        }
    }

    fn assert_distinct(&mut self, slots: &[u32]) {
        for &slot in slots {
            assert!(
                !std::mem::replace(&mut self.seen[slot as usize], true),
                "slot {slot} is in a batch twice"
            );
        }
        slots.iter().for_each(|&slot| self.seen[slot as usize] = false);
    }

    fn fixed_state(&mut self, slot: u32, index: usize, length: usize) -> &mut [f32] {
        &mut self.states[slot as usize * self.state_length + self.state_offsets[index]..][..length]
    }
}

impl Stage for CpuStage {
    fn set_weights(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        self.store.set_shared(index, &self.program.parameters[index], tensor);
        Ok(())
    }

    fn reserve(&mut self, slots: usize) -> Result<()> {
        if slots > self.seen.len() {
            self.store.reserve(slots)?;
            self.seen.resize(slots, false);
            self.states.resize(slots * self.state_length, 0.0);
            for (index, _) in
                self.program.used_states().filter(|(_, state)| matches!(state, State::Cache { .. }))
            {
                self.caches[index].resize_with(slots, Cache::default);
            }
        }
        Ok(())
    }

    fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()> {
        self.store.write_genomes(&self.program, slots, genomes);
        Ok(())
    }

    fn read_genomes(&mut self, slots: &[u32], genomes: &mut [f32]) -> Result<()> {
        self.store.read_genomes(&self.program, slots, genomes);
        Ok(())
    }

    fn breed(&mut self, births: &[Birth<'_>], _: bool) -> Result<()> {
        let mut child = Vec::new();
        for (index, parameter) in self.program.used_parameters() {
            child.resize(parameter.genes.len(), 0.0);
            for birth in births {
                dispatch!(self.level, simd => breed::conceive(simd, &self.store, birth, index, parameter, &mut child));
                parameter.dtype.encode(&child, self.store.bytes_mut(index, birth.child));
            }
        }
        Ok(())
    }

    fn write_memories(&mut self, slots: &[u32], memories: &[Memory]) -> Result<()> {
        for (index, state) in self.program.clone().used_states() {
            for (&slot, memory) in slots.iter().zip(memories) {
                match state {
                    State::Fixed(length) => {
                        self.fixed_state(slot, index, length).copy_from_slice(&memory[index])
                    }
                    State::Cache { .. } => {
                        self.caches[index][slot as usize].write().clone_from(&memory[index])
                    }
                }
            }
        }
        Ok(())
    }

    fn read_memories(&mut self, slots: &[u32], positions: &[u32], memories: &mut [Memory]) -> Result<()> {
        for (index, state) in self.program.clone().used_states() {
            for ((&slot, &position), memory) in slots.iter().zip(positions).zip(&mut *memories) {
                memory[index] = match state {
                    State::Fixed(length) => self.fixed_state(slot, index, length).to_vec(),
                    State::Cache { .. } => {
                        self.caches[index][slot as usize].read()[..state.length(position as usize)].to_vec()
                    }
                };
            }
        }
        Ok(())
    }

    fn wants_threads(&self, batch: &Batch<'_>) -> bool {
        let row_bytes = self.store.genome_bytes + 32 * self.program.output_width;
        batch.tuning.multi_core && batch.rows() * row_bytes >= WAKE_BYTES
    }

    fn start(&mut self, batch: &Batch<'_>, input: &[f32], output: &mut [f32]) -> Result<Option<Pending>> {
        if batch.rows() == 0 {
            return Ok(None);
        }
        if self.state_length > 0 {
            self.assert_distinct(batch.slots);
        }
        let threads = if self.wants_threads(batch) { rayon::current_num_threads() } else { 1 };
        let (agents, workers) = self.blocks(batch, threads);
        let (program, rows) = (&*self.program, agents * batch.steps);
        if self.scratch.len() < workers {
            self.scratch
                .resize_with(workers, || program.scratch.iter().map(|_| Aligned::default()).collect());
        }
        for scratch in &mut self.scratch[..workers] {
            scratch
                .iter_mut()
                .zip(&program.scratch)
                .try_for_each(|(buffer, width)| buffer.reserve(rows * width))?;
        }

        let shared = Shared {
            level: self.level,
            program,
            store: &self.store,
            states: Canvas::new(&mut self.states),
            state_offsets: &self.state_offsets,
            state_length: self.state_length,
            caches: &self.caches,
        };
        let tuning = Tuning { multi_core: workers < threads, ..batch.tuning };
        let batches = batch.slots.chunks(agents).zip(batch.positions.chunks(agents));
        let buffers =
            input.chunks(rows * program.input_width).zip(output.chunks_mut(rows * program.output_width));
        let queue = Mutex::new(batches.zip(buffers));
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = |scratch: &mut Vec<Aligned>| {
            while let Some(((slots, positions), (input, output))) = next() {
                let block = Batch { slots, positions, steps: batch.steps, tuning };
                // SAFETY: blocks are disjoint parts of one batch, whose slots were checked to be distinct
                // if there is any state for them to share.
                unsafe { Frame::run(&shared, block, scratch, input, output) };
            }
        };
        match &mut self.scratch[..workers] {
            [scratch] => work(scratch),
            several => several.par_iter_mut().for_each(work),
        }
        Ok(None)
    }
}
