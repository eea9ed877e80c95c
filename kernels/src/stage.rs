//! A program on the CPU, and how a batch is shared among threads.
#![allow(unsafe_code, reason = "this is where slots are shown to be distinct")]

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use fearless_simd::Level;
use neurula_tensor::{
    Batch, Birth, Game, Memory, Operation, Pending, Perturbation, Program, Recorder, Result, Source, Stage,
    State, Step, Tensor, Tuning, memory,
};
use rayon::prelude::*;

use crate::{
    breed,
    caches::Caches,
    dispatch::dispatch,
    frame::{Frame, Shared, Workspace},
    order::Order,
    product,
    store::Store,
    vector::prefetch,
    window::Canvas,
};

/// Shared weights up to this size stay in a core's second-level cache from one block to the next.
const SMALL_NETWORK_BYTES: usize = 512 << 10;
/// The intermediates of one block of a small network, about as large as the first-level cache.
const SMALL_BLOCK_BYTES: usize = 32 << 10;
/// The intermediates of one block of a large network. This only bounds memory.
const LARGE_BLOCK_BYTES: usize = 64 << 20;
/// The bytes of weights, counted once for each row, that one thread gets through before others wake.
const WAKE_BYTES: usize = 1 << 20;

/// The genomes of a block that plays whole episodes, which stay in the second-level cache, and its most agents.
const PLAYING_BYTES: usize = 256 << 10;
const PLAYING_AGENTS: usize = 64;

pub struct CpuStage {
    level: Level,
    pub program: Arc<Program>,
    pub store: Store,
    /// By slot, if the agents have them.
    pub perturbations: Option<Vec<f32>>,
    states: Vec<f32>,
    state_offsets: Vec<usize>,
    state_length: usize,
    caches: Caches,
    pub capacity: usize,
    /// The work of one row, as the bytes of weights that would take as long.
    row_bytes: usize,
    order: Order,
    /// One for each thread.
    desks: Vec<Desk>,
    recorder: Recorder,
}

/// What a thread keeps while it takes a block through the program.
#[derive(Default)]
struct Desk {
    workspace: Workspace,
    /// The block's rows, if they are not together in the batch.
    input: Vec<f32>,
    output: Vec<f32>,
}

/// What the blocks of a run of the first `$steps` share. Unlike a method, it leaves the desks free to be borrowed.
macro_rules! shared {
    ($stage:ident, $steps:expr) => {
        Shared {
            level: $stage.level,
            program: &$stage.program,
            steps: &$stage.program.steps[..$steps],
            store: &$stage.store,
            perturbations: $stage.perturbations.as_deref(),
            states: Canvas::new(&mut $stage.states),
            state_offsets: &$stage.state_offsets,
            state_length: $stage.state_length,
            caches: &$stage.caches.by_state,
            recorder: $stage.recorder.if_on(),
        }
    };
}

impl CpuStage {
    pub fn new(level: Level, program: Arc<Program>, source: Source) -> Result<Self> {
        let program = if source == Source::Perturbed { Arc::new(program.perturbed()?) } else { program };
        let store = Store::new(&program, source, dispatch!(level, simd => product::panel(simd)))?;
        let (state_offsets, state_length) = program.state_layout(false);
        let caches = Caches::new(&program);
        let (states, capacity, order, desks) = Default::default();
        let unweighted = |step: &Step| match step.operation {
            Operation::Matmul { depth } => step.output.stride * depth,
            Operation::Linear | Operation::Product | Operation::Gated(_) if step.parts > 1 => {
                step.output.stride * step.inputs[0].width
            }
            _ => 0,
        };
        let row_bytes = store.genome_bytes
            + 32 * program.output_width
            + program.steps.iter().map(unweighted).sum::<usize>();
        Ok(Self {
            perturbations: (source == Source::Perturbed).then(Vec::new),
            row_bytes,
            level,
            program,
            store,
            states,
            state_offsets,
            state_length,
            caches,
            capacity,
            order,
            desks,
            recorder: Recorder::default(),
        })
    }

    /// The agents in a block, and the threads that take whole blocks through the program. With one such
    /// thread, the steps fork instead.
    fn blocks(&self, batch: &Batch<'_>, threads: usize) -> (usize, usize) {
        let (agents, steps) = (batch.slots.len(), self.steps_at_once(batch));
        let row_bytes = 4 * self.program.scratch.iter().sum::<usize>().max(1);
        let small = !self.store.is_shared() || self.store.genome_bytes <= SMALL_NETWORK_BYTES;
        if small && agents >= threads {
            let fitting = (SMALL_BLOCK_BYTES / row_bytes).clamp(product::BLOCK_ROWS, 256);
            let rows = if batch.tuning.tile_size == 0 { fitting } else { batch.tuning.tile_size };
            (rows.div_ceil(steps).min(agents.div_ceil(threads)), threads)
        } else {
            ((LARGE_BLOCK_BYTES / row_bytes / steps).clamp(1, agents), 1)
        }
    }

    fn steps_at_once(&self, batch: &Batch<'_>) -> usize {
        if self.program.is_recurrent() { 1 } else { batch.steps }
    }

    fn fixed_state(&mut self, slot: u32, index: usize, length: usize) -> &mut [f32] {
        &mut self.states[slot as usize * self.state_length + self.state_offsets[index]..][..length]
    }
}

impl Stage for CpuStage {
    fn report_to(&mut self, recorder: Recorder) {
        self.recorder = recorder;
    }

    fn set_weights(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        self.store.set_shared(index, &self.program.parameters[index], tensor);
        Ok(())
    }

    fn reserve(&mut self, slots: usize) -> Result<()> {
        if slots > self.capacity {
            let states = (slots - self.capacity).saturating_mul(4 * self.state_length);
            let what = format_args!("the genomes and state of {slots} agents");
            memory::require(self.store.lack(slots).saturating_add(states), what)?;
            self.store.reserve(slots)?;
            memory::resize(&mut self.states, slots * self.state_length, what)?;
            self.perturbations.iter_mut().for_each(|all| all.resize(slots * Perturbation::LENGTH, 0.0));
            self.caches.reserve(slots);
            self.capacity = slots;
        }
        Ok(())
    }

    fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()> {
        match &mut self.perturbations {
            Some(all) => slots.iter().zip(genomes.as_chunks().0).for_each(|(&slot, numbers)| {
                all.as_chunks_mut::<{ Perturbation::LENGTH }>().0[slot as usize] = *numbers;
            }),
            None => self.store.write_genomes(&self.program, slots, genomes),
        }
        Ok(())
    }

    fn read_genomes(&mut self, slots: &[u32], genomes: &mut [f32]) -> Result<()> {
        match &self.perturbations {
            Some(all) => slots.iter().zip(genomes.as_chunks_mut().0).for_each(|(&slot, numbers)| {
                *numbers = all.as_chunks::<{ Perturbation::LENGTH }>().0[slot as usize];
            }),
            None => self.store.read_genomes(&self.program, slots, genomes),
        }
        Ok(())
    }

    fn breed(&mut self, births: &[Birth<'_>], multi_core: bool) -> Result<()> {
        breed::breed(self.level, &self.program, &mut self.store, births, multi_core);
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
                        self.caches.by_state[index][slot as usize].write().clone_from(&memory[index])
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
                    State::Cache { .. } => self.caches.by_state[index][slot as usize].read()
                        [..state.length(position as usize)]
                        .to_vec(),
                };
            }
        }
        Ok(())
    }

    fn wants_threads(&self, batch: &Batch<'_>) -> bool {
        batch.tuning.multi_core && batch.rows() * self.row_bytes >= WAKE_BYTES
    }

    fn start(&mut self, batch: &Batch<'_>, input: &[f32], output: &mut [f32]) -> Result<Option<Pending>> {
        self.run_steps(self.program.steps.len(), batch, input, output).map(|()| None)
    }

    fn make_room(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.caches.make_room(batch)
    }

    fn absorb(&mut self, batch: &Batch<'_>, input: &[f32]) -> Result<()> {
        self.run_steps(self.program.lasting_steps(), batch, input, &mut [])
    }

    /// Each thread takes a block of agents through all their episodes, while their weights are in its cache.
    fn play(&mut self, agents: usize, tuning: Tuning, game: &Game<'_>) -> Result<()> {
        assert!(agents <= self.capacity, "the slots are reserved");
        let threads = if tuning.multi_core { rayon::current_num_threads() } else { 1 };
        let fitting =
            if self.store.is_shared() { usize::MAX } else { PLAYING_BYTES / self.store.genome_bytes.max(1) };
        let size = match tuning.tile_size {
            0 => fitting.min(PLAYING_AGENTS).min(agents.div_ceil(threads)).max(1),
            size => size.min(agents.max(1)),
        };
        let (program, caches) = (&*self.program, &self.caches);
        let shared = shared!(self, program.steps.len());
        let taken = AtomicUsize::new(0);
        let work = |Desk { workspace, .. }: &mut Desk| {
            workspace.reserve(program, size)?;
            while let first = taken.fetch_add(size, Relaxed)
                && first < agents
            {
                let block = first..agents.min(first + size);
                game(block.clone(), &mut |slots, positions, input, output| {
                    let is_own =
                        |slot: Option<&u32>| slot.is_some_and(|&slot| block.contains(&(slot as usize)));
                    assert!(
                        slots.is_sorted_by(|a, b| a < b) && is_own(slots.first()) && is_own(slots.last())
                    );
                    let batch = Batch { slots, positions, steps: 1, tuning: Tuning::default() };
                    caches.make_room(&batch)?;
                    // SAFETY: the slots differ, and lie in a block that no other thread has.
                    unsafe { Frame::run(&shared, batch, workspace, input, output) };
                    Ok(())
                })?;
                caches.release(block);
            }
            Ok(())
        };
        self.desks.resize_with(threads.max(self.desks.len()), Desk::default);
        self.desks[..threads].par_iter_mut().try_for_each(work)
    }
}

impl CpuStage {
    /// Runs the first `count` steps. Unless those are all, there is no output.
    fn run_steps(
        &mut self,
        count: usize,
        batch: &Batch<'_>,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<()> {
        if batch.rows() == 0 {
            return Ok(());
        }
        self.caches.make_room(batch)?;
        let output_width = if count == self.program.steps.len() { self.program.output_width } else { 0 };
        let threads = if self.wants_threads(batch) { rayon::current_num_threads() } else { 1 };
        let (agents, workers) = self.blocks(batch, threads);
        let (program, rows, at_once) = (&*self.program, agents * batch.steps, self.steps_at_once(batch));
        let tuning = Tuning { multi_core: workers < threads, ..batch.tuning };
        let (batch, indices) = self.order.sort(Batch { tuning, ..*batch }, self.capacity);
        self.desks.resize_with(workers.max(self.desks.len()), Desk::default);
        for Desk { workspace, input, output } in &mut self.desks[..workers] {
            // Which thread gets a block varies, and none may allocate when it first does.
            if indices.is_some() {
                input.reserve((rows * program.input_width).saturating_sub(input.len()));
                output.reserve((rows * output_width).saturating_sub(output.len()));
            }
            workspace.reserve(program, agents * at_once)?;
        }

        let shared = shared!(self, count);
        let [inputs, outputs] = [program.input_width, output_width].map(|width| width * batch.steps);
        let (output, taken) = (Canvas::new(output), AtomicUsize::new(0));
        let work = |desk: &mut Desk| {
            while let first = taken.fetch_add(agents, Relaxed)
                && first < batch.slots.len()
            {
                let range = first..batch.slots.len().min(first + agents);
                let block = Batch {
                    slots: &batch.slots[range.clone()],
                    positions: &batch.positions[range.clone()],
                    ..batch
                };
                let write = |first: usize, agents: usize| {
                    // SAFETY: each agent is in one block, and has an index of its own.
                    unsafe { output.window(first * outputs, [1, agents * outputs], agents * outputs) }
                };
                // SAFETY: blocks are disjoint parts of a batch whose slots ascend.
                let mut run = |input: &[f32], output: &mut [f32]| unsafe {
                    Frame::run(&shared, block, &mut desk.workspace, input, output)
                };
                let Some(indices) = indices else {
                    run(&input[first * inputs..], write(first, range.len()).row(0));
                    continue;
                };
                let indices = indices[range].iter().map(|&index| index as usize);
                for index in indices.clone() {
                    let [row, last] =
                        [0, inputs - 1].map(|column| input[index * inputs + column..].as_ptr().cast());
                    [row, last, output.address(index * outputs)].into_iter().for_each(prefetch);
                }
                desk.input.clear();
                indices
                    .clone()
                    .for_each(|index| desk.input.extend_from_slice(&input[index * inputs..][..inputs]));
                desk.output.resize(indices.len() * outputs, 0.0);
                run(&desk.input, &mut desk.output);
                for (index, values) in indices.zip(desk.output.chunks(outputs.max(1))) {
                    write(index, 1).row(0).copy_from_slice(values);
                }
            }
        };
        match &mut self.desks[..workers] {
            [desk] => work(desk),
            several => several.par_iter_mut().for_each(work),
        }
        Ok(())
    }
}
