//! A program on the CPU, and how a batch is shared among threads.
//!
//! A batch is sorted by slot and cut into blocks of agents. With own weights or a small shared network, and agents
//! enough, each thread takes whole blocks through every step, so that their intermediates stay in its cache. Otherwise
//! the blocks run one after another, and threads share the tiles of each step, as `tiling.rs` arranges.
#![allow(unsafe_code, reason = "this is where slots are shown to be distinct")]

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use fearless_simd::Level;
use neurula_tensor::{
    Batch, Birth, Forward, GeneLayout, GenePool, Generations, Genomes, HostRollout, Operation,
    PERTURBATION_LENGTH, Pending, Program, Recorder, Result, Rollouts, Sampling, Source, State, StateValues,
    Step, Storage, Tensor, TokenSampling, Tuning, Wiring, platform::memory,
};
use rayon::prelude::*;

use super::{slot_order::Order, tiling::Workspace};
use crate::{
    matmul::gemm,
    simd::{dispatch::dispatch, vector::prefetch},
    storage::{caches::Caches, weights::Store},
    tiles::{
        frame::{Frame, Shared},
        window::SharedMatrix,
    },
    variation::{breed, gene_pool::CpuGenePool, members},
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
    program: Arc<Program>,
    store: Store,
    /// By slot, if the agents have them.
    perturbations: Option<Vec<f32>>,
    states: Vec<f32>,
    state_offsets: Vec<usize>,
    state_length: usize,
    caches: Caches,
    capacity: usize,
    /// The work of one row, as the bytes of weights that would take as long.
    row_bytes: usize,
    order: Order,
    /// One for each thread.
    scratches: Vec<ThreadScratch>,
    recorder: Recorder,
    gene_pool: Option<CpuGenePool>,
}

/// What a thread keeps while it takes a block through the program.
#[derive(Default)]
struct ThreadScratch {
    workspace: Workspace,
    /// The block's rows, if they are not together in the batch.
    input: Vec<f32>,
    output: Vec<f32>,
}

/// What the blocks of a run of the first `$steps` share. Unlike a method, it leaves the scratches free to be borrowed.
macro_rules! shared {
    ($stage:ident, $steps:expr) => {
        Shared {
            level: $stage.level,
            program: &$stage.program,
            steps: &$stage.program.steps[..$steps],
            store: &$stage.store,
            perturbations: $stage.perturbations.as_deref(),
            states: SharedMatrix::new(&mut $stage.states),
            state_offsets: &$stage.state_offsets,
            state_length: $stage.state_length,
            caches: &$stage.caches.by_state,
            recorder: $stage.recorder.if_on(),
        }
    };
}

impl CpuStage {
    pub fn new(level: Level, program: Arc<Program>, source: Source, recorder: &Recorder) -> Result<Self> {
        let program = if source == Source::Perturbed { Arc::new(program.perturbed()?) } else { program };
        let store = Store::new(&program, source, dispatch!(level, simd => gemm::panel(simd)))?;
        let (state_offsets, state_length) = program.state_layout(false);
        let caches = Caches::new(&program);
        let (states, capacity, order, scratches) = Default::default();
        let unweighted = |step: &Step| match step.operation {
            Operation::Matmul { depth } => step.output.stride * depth,
            Operation::Linear | Operation::Product | Operation::Gated(_) if step.parts > 1 => {
                step.output.stride * step.inputs[0].width
            }
            Operation::Topology(ref rules) => 32 * rules.usual_links(),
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
            scratches,
            recorder: recorder.clone(),
            gene_pool: None,
        })
    }

    /// The agents in a block, and the threads that take whole blocks through the program. With one such
    /// thread, the steps fork instead.
    fn blocks(&self, batch: &Batch<'_>, threads: usize) -> (usize, usize) {
        let (agents, steps) = (batch.slots.len(), self.steps_at_once(batch));
        let row_bytes = 4 * self.program.scratch.iter().sum::<usize>().max(1);
        let small = !self.store.is_shared() || self.store.genome_bytes <= SMALL_NETWORK_BYTES;
        if small && agents >= threads {
            let fitting = (SMALL_BLOCK_BYTES / row_bytes).clamp(gemm::BLOCK_ROWS, 256);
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

impl Storage for CpuStage {
    fn set_weights(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        let parameter = &self.program.parameters[index];
        match parameter.wiring() {
            Some(rules) => self.store.wirings.fill(index, &rules.read(&parameter.name, &tensor.to_vec())?, 1),
            None => self.store.set_shared(index, parameter, tensor),
        }
        Ok(())
    }

    fn reserve(&mut self, slots: usize) -> Result<()> {
        if slots > self.capacity {
            let states = (slots - self.capacity).saturating_mul(4 * self.state_length);
            let what = format_args!("the genomes and state of {slots} agents");
            memory::require(self.store.lack(slots).saturating_add(states), what)?;
            self.store.reserve(slots)?;
            memory::resize(&mut self.states, slots * self.state_length, what)?;
            self.perturbations.iter_mut().for_each(|all| all.resize(slots * PERTURBATION_LENGTH, 0.0));
            self.caches.reserve(slots);
            self.capacity = slots;
        }
        Ok(())
    }

    fn write_states(&mut self, slots: &[u32], states: &[StateValues]) -> Result<()> {
        for (index, state) in self.program.clone().used_states() {
            for (&slot, own) in slots.iter().zip(states) {
                match state {
                    State::Fixed(length) => {
                        self.fixed_state(slot, index, length).copy_from_slice(&own[index])
                    }
                    State::Cache { .. } => {
                        self.caches.by_state[index][slot as usize].write().clone_from(&own[index])
                    }
                }
            }
        }
        Ok(())
    }

    fn read_state(
        &mut self,
        index: usize,
        slots: &[u32],
        positions: &[u32],
        mut values: &mut [f32],
    ) -> Result<Pending> {
        let state = self.program.states[index];
        for (&slot, &position) in slots.iter().zip(positions) {
            let own =
                values.split_off_mut(..state.length(position as usize)).expect("there is room for each");
            match state {
                State::Fixed(length) => own.copy_from_slice(self.fixed_state(slot, index, length)),
                State::Cache { .. } => {
                    own.copy_from_slice(&self.caches.by_state[index][slot as usize].read()[..own.len()])
                }
            }
        }
        Ok(Pending::DONE)
    }
}

impl Genomes for CpuStage {
    fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()> {
        match &mut self.perturbations {
            Some(all) => slots.iter().zip(genomes.as_chunks().0).for_each(|(&slot, numbers)| {
                all.as_chunks_mut::<PERTURBATION_LENGTH>().0[slot as usize] = *numbers;
            }),
            None => {
                self.store.wirings.write_genomes(&self.program, slots, genomes)?;
                self.store.write_genomes(self.level, &self.program, slots, genomes);
            }
        }
        Ok(())
    }

    fn read_genomes(&mut self, slots: &[u32], genomes: &mut [f32]) -> Result<Pending> {
        match &self.perturbations {
            Some(all) => slots.iter().zip(genomes.as_chunks_mut().0).for_each(|(&slot, numbers)| {
                *numbers = all.as_chunks::<PERTURBATION_LENGTH>().0[slot as usize];
            }),
            None => {
                self.store.wirings.read_genomes(&self.program, slots, genomes);
                self.store.read_genomes(self.level, &self.program, slots, genomes);
            }
        }
        Ok(Pending::DONE)
    }

    fn breed(&mut self, births: &[Birth<'_>], multi_core: bool) -> Result<()> {
        breed::breed(self.level, &self.program, &mut self.store, births, multi_core);
        Ok(())
    }
}

impl Generations for CpuStage {
    fn open_gene_pool(&mut self, layout: Arc<GeneLayout>, _: usize) -> Result<()> {
        self.gene_pool = Some(CpuGenePool::new(self.level, layout));
        Ok(())
    }

    fn gene_pool(&mut self) -> &mut dyn GenePool {
        self.gene_pool.as_mut().expect("the gene pool is open")
    }

    fn make_members(&mut self, members: Range<usize>, first_slot: usize) -> Result<()> {
        assert!(first_slot + members.len() <= self.capacity, "the slots are reserved");
        let pool = self.gene_pool.as_ref().expect("the gene pool is open");
        match &mut self.perturbations {
            Some(all) => {
                members::write_perturbations(pool, members, &mut all.as_chunks_mut().0[first_slot..])
            }
            None => members::write_genomes(pool, members, &mut self.store, first_slot),
        }
        Ok(())
    }

    fn broadcast(&mut self, index: usize, tensor: &Tensor, slots: usize) -> Result<()> {
        let parameter = &self.program.parameters[index];
        match parameter.wiring() {
            Some(rules) => {
                let wiring = rules.read(&parameter.name, &tensor.to_vec())?;
                self.store.wirings.fill(index, &wiring, slots);
            }
            None => self.store.broadcast(index, parameter, tensor, slots),
        }
        Ok(())
    }

    fn write_wirings(&mut self, index: usize, wirings: &[Wiring]) -> Result<()> {
        self.store.wirings.set_first(index, wirings);
        Ok(())
    }
}

impl Sampling for CpuStage {
    fn sample(
        &mut self,
        batch: &Batch<'_>,
        input: &[f32],
        sampling: TokenSampling,
        output: &mut [f32],
    ) -> Result<Pending> {
        self.run(batch, input, output)?;
        let token = sampling.choose(&output[output.len() - self.program.output_width..]);
        output[0] = token.map_or(f32::NAN, |token| token as f32);
        Ok(Pending::DONE)
    }
}

impl Forward for CpuStage {
    fn wants_threads(&self, batch: &Batch<'_>) -> bool {
        batch.tuning.multi_core && batch.rows() * self.row_bytes >= WAKE_BYTES
    }

    fn start(&mut self, batch: &Batch<'_>, input: &[f32], output: &mut [f32]) -> Result<Pending> {
        self.run_steps(self.program.steps.len(), batch, input, output).map(|()| Pending::DONE)
    }

    fn make_room(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.caches.make_room(batch)
    }

    fn prefill(&mut self, batch: &Batch<'_>, input: &[f32]) -> Result<()> {
        self.run_steps(self.program.lasting_steps(), batch, input, &mut [])
    }
}

impl Rollouts for CpuStage {
    /// Each thread takes a block of agents through all their episodes, while their weights are in its cache.
    fn play(&mut self, agents: usize, tuning: Tuning, rollout: &HostRollout<'_>) -> Result<()> {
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
        let work = |ThreadScratch { workspace, .. }: &mut ThreadScratch| {
            workspace.reserve(program, size)?;
            while let first = taken.fetch_add(size, Relaxed)
                && first < agents
            {
                let block = first..agents.min(first + size);
                rollout(block.clone(), &mut |slots, positions, input, output| {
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
        self.scratches.resize_with(threads.max(self.scratches.len()), ThreadScratch::default);
        self.scratches[..threads].par_iter_mut().try_for_each(work)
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
        self.scratches.resize_with(workers.max(self.scratches.len()), ThreadScratch::default);
        for ThreadScratch { workspace, input, output } in &mut self.scratches[..workers] {
            // Which thread gets a block varies, and none may allocate when it first does.
            if indices.is_some() {
                input.reserve((rows * program.input_width).saturating_sub(input.len()));
                output.reserve((rows * output_width).saturating_sub(output.len()));
            }
            workspace.reserve(program, agents * at_once)?;
        }

        let shared = shared!(self, count);
        let [inputs, outputs] = [program.input_width, output_width].map(|width| width * batch.steps);
        let (output, taken) = (SharedMatrix::new(output), AtomicUsize::new(0));
        let work = |scratch: &mut ThreadScratch| {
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
                    Frame::run(&shared, block, &mut scratch.workspace, input, output)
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
                scratch.input.clear();
                indices
                    .clone()
                    .for_each(|index| scratch.input.extend_from_slice(&input[index * inputs..][..inputs]));
                scratch.output.resize(indices.len() * outputs, 0.0);
                run(&scratch.input, &mut scratch.output);
                for (index, values) in indices.zip(scratch.output.chunks(outputs.max(1))) {
                    write(index, 1).row(0).copy_from_slice(values);
                }
            }
        };
        match &mut self.scratches[..workers] {
            [scratch] => work(scratch),
            several => several.par_iter_mut().for_each(work),
        }
        Ok(())
    }
}
