//! A population whose births and deaths never reach the host.
//!
//! Its agents are the rows of a few buffers, and each row is the slot of the same number. Which rows are alive, their
//! lineages, their steps and the agent table all lie here, and shaders keep them up. The host only queues dispatches, always
//! for the whole capacity. This file has the buffers and their way to and from the host, and `breeding.rs` the dispatches.

mod breeding;

use std::sync::Arc;

use neurula_tensor::{Result, ensure};

use self::breeding::GenomePass;
pub use self::breeding::{Heredity, TensorHeredity};
use crate::{
    codegen::kernel::{MAX_ITERATIONS, SOFTWARE},
    device::{
        Gpu,
        buffers::{Uniform, uniform},
        dispatch_queue::Dispatch,
    },
    storage::{packing::Packing, pool::Pool},
};

/// The WGSL types in the buffers that users' shaders bind.
pub const WGSL: &str = include_str!("../wgsl/population/types.wgsl");

/// These are as in `population/pairing.wgsl`.
const BLOCK: usize = 256;
const HEADER: usize = 16;
const LIVING: usize = 8;
const NO_FATE: [u32; 4] = [0, 0, 0, u32::MAX];
/// Where a `Run` has its page, and which of that page's agents it takes.
const SHARE: usize = 16;

/// `Lineage` in [`WGSL`].
pub type LineageWords = [u32; 10];

/// The buffers that your shaders share with a population. Each can be bound as storage, and copied to and from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentBuffers {
    /// `array<f32>`, as `[row, input]`. Write it before a step. A token id is an `f32` too.
    pub input: wgpu::Buffer,
    /// `array<f32>`, as `[row, output]`. An agent that has not stepped yet has zeros, as has an empty row.
    pub output: wgpu::Buffer,
    /// `array<Fate>`, by row. Write it before a breeding.
    pub fates: wgpu::Buffer,
    /// `Births`: the children of the last breeding on the GPU. Only read it.
    pub births: wgpu::Buffer,
    /// `array<u32>`, by row: 1 for an agent and 0 for an empty row. Only read it.
    pub living: wgpu::Buffer,
    /// `array<Lineage>`, by row. Only read it.
    pub lineages: wgpu::Buffer,
}

impl AgentBuffers {
    /// Those whose contents follow from nothing else, with the bytes before their first row.
    fn lasting(&self) -> [(&wgpu::Buffer, usize); 4] {
        [(&self.input, 0), (&self.output, 0), (&self.fates, 0), (&self.births, 8)]
    }
}

/// What the host and the device tell each other when one takes over from the other. The lists are by row.
pub struct RowData {
    /// 1 or 0.
    pub living: Vec<u32>,
    /// Those of empty rows mean nothing.
    pub lineages: Vec<LineageWords>,
    /// The steps that each agent has taken.
    pub positions: Vec<u32>,
    /// The births, deaths, refused births and faults so far.
    pub counts: [u64; 4],
}

/// Up to `most` of a page's agents, after the `skipped` ones. They are one run of the network.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub page: usize,
    pub skipped: usize,
    pub most: usize,
}

/// The rows of a population, and the dispatches that keep them up. It serves until the stage's pool grows.
pub struct DeviceRows {
    gpu: Gpu,
    capacity: usize,
    page_slots: usize,
    /// Of the input and of the output.
    widths: [usize; 2],
    /// What users' shaders see.
    pub buffers: AgentBuffers,
    pub(crate) agent_table: wgpu::Buffer,
    pub(crate) shares: Vec<Share>,
    /// A `Run` for each share, and what the host last sent of them.
    pub(crate) runs: wgpu::Buffer,
    sent: Vec<Uniform>,
    work: wgpu::Buffer,
    /// The steps since the rows came from the host.
    clock: u32,
    group: wgpu::BindGroup,
    /// `check`, `sum_blocks`, `sum_all`, `place` and `name`.
    pairing: [wgpu::ComputePipeline; 5],
    share_out: wgpu::ComputePipeline,
    genome_passes: Vec<GenomePass>,
    /// What those were made for.
    packing: Arc<Packing>,
}

impl DeviceRows {
    /// The first rows start with the inputs, outputs, fates and births of the `old` ones. [`DeviceRows::upload`] must follow.
    pub(crate) fn new(
        gpu: &Gpu,
        pool: &Pool,
        capacity: usize,
        shares: Vec<Share>,
        old: Option<&Self>,
    ) -> Result<Self> {
        let widths = [pool.program.input_width, pool.program.output_width];
        ensure!(!gpu.is_software() || widths[1] <= MAX_ITERATIONS, Device, "it is too wide for {SOFTWARE}");
        let storage = |what: &str, words: usize| {
            gpu.storage(&format!("the {what} of {capacity} agents"), 4 * words as u64)
        };
        let buffers = AgentBuffers {
            input: storage("inputs", capacity * widths[0])?,
            output: storage("outputs", capacity * widths[1])?,
            fates: storage("fates", capacity * NO_FATE.len())?,
            births: storage("births", 2 + 3 * capacity)?,
            living: storage("rows", capacity)?,
            lineages: storage("lineages", capacity * size_of::<LineageWords>() / 4)?,
        };
        gpu.write(&buffers.fates, 0, bytemuck::cast_slice(&NO_FATE.repeat(capacity)))?;
        if let Some(old) = old {
            let mut encoder = gpu.encoder();
            for ((from, _, bytes), (to, _)) in old.contents().into_iter().zip(buffers.lasting()) {
                encoder.copy_buffer_to_buffer(from, 0, to, 0, bytes);
            }
            gpu.submit_commands([encoder.finish()])?;
        }
        let (agent_table, runs) = (storage("table", 3 * capacity)?, gpu.uniforms(shares.len())?);
        let work = storage("pairing", pages_at(capacity) + capacity.div_ceil(pool.page_slots) + 1)?;
        let AgentBuffers { fates, living, lineages, births, output, .. } = &buffers;
        let data = gpu.data_buffers()?.data;
        let [check, sum_blocks, sum_all, place, name, share_out] =
            ["check", "sum_blocks", "sum_all", "place", "name", "share_out"]
                .map(|entry_point| gpu.entry_point("population/pairing", entry_point));
        Ok(Self {
            group: gpu.bind(2, &[&data, fates, living, lineages, births, output, &agent_table, &runs, &work]),
            pairing: [check?, sum_blocks?, sum_all?, place?, name?],
            share_out: share_out?,
            genome_passes: GenomePass::all(gpu, pool, capacity, &buffers)?,
            packing: pool.packing.clone(),
            gpu: gpu.clone(),
            page_slots: pool.page_slots,
            sent: Vec::new(),
            clock: 0,
            capacity,
            widths,
            buffers,
            agent_table,
            shares,
            runs,
            work,
        })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// The lasting buffers, each with the offset and the length of what it holds.
    fn contents(&self) -> [(&wgpu::Buffer, u64, u64); 4] {
        let (lasting, words) = (self.buffers.lasting(), [self.widths[0], self.widths[1], NO_FATE.len(), 3]);
        std::array::from_fn(|index| {
            (lasting[index].0, 0, (lasting[index].1 + 4 * self.capacity * words[index]) as u64)
        })
    }

    /// Waits for the bytes of the inputs, outputs, fates and births.
    pub fn dump(&self) -> Result<Vec<Vec<u8>>> {
        self.contents().into_iter().map(|range| self.gpu.read(&[range])).collect()
    }

    /// The inverse of [`DeviceRows::dump`].
    pub fn refill(&self, dumped: &[&[u8]]) -> Result<()> {
        let lengths = dumped.iter().map(|bytes| bytes.len() as u64);
        ensure!(lengths.eq(self.contents().map(|range| range.2)), Format, "its buffers do not fit its rows");
        let mut pairs = self.contents().into_iter().zip(dumped);
        self.gpu.checked(|| pairs.try_for_each(|((buffer, ..), bytes)| self.gpu.write(buffer, 0, bytes)))
    }

    /// Takes over from the host.
    pub fn upload(&mut self, rows: &RowData) -> Result<()> {
        let (mut table, mut pages) = (Vec::new(), Vec::new());
        for (page, living) in rows.living.chunks(self.page_slots).enumerate() {
            pages.push(table.len() as u32);
            let slots = (0..living.len()).filter(|&slot| living[slot] != 0);
            let entry = |slot| [slot, page * self.page_slots + slot].map(|number| number as u32);
            table.extend(slots.map(entry).map(|[slot, row]| [slot, row, rows.positions[row as usize]]));
        }
        let alive = table.len() as u32;
        pages.push(alive);
        let mut work = vec![0; HEADER];
        work[..LIVING].copy_from_slice(bytemuck::cast_slice(&rows.counts));
        work[LIVING] = alive;
        work.extend(rows.positions.iter().map(|position| position.wrapping_neg()));
        self.clock = 0;
        let writes = [
            (&self.buffers.living, 0, &rows.living[..]),
            (&self.buffers.lineages, 0, rows.lineages.as_flattened()),
            (&self.buffers.births, 1, &[alive]),
            (&self.agent_table, 0, table.as_flattened()),
            (&self.work, 0, &work),
            (&self.work, pages_at(self.capacity), &pages),
        ];
        let write = |(buffer, word, words): (_, usize, _)| {
            self.gpu.write(buffer, 4 * word as u64, bytemuck::cast_slice(words))
        };
        self.gpu.checked(|| writes.into_iter().try_for_each(write))
    }

    /// Waits for all that has been queued, and gives the rows as they then are.
    pub fn download(&self) -> Result<RowData> {
        let (work, capacity) = (self.read(&self.work, HEADER + self.capacity)?, self.capacity);
        let lineages = self.read(&self.buffers.lineages, capacity * size_of::<LineageWords>() / 4)?;
        Ok(RowData {
            living: self.read(&self.buffers.living, capacity)?,
            lineages: lineages.as_chunks().0.to_vec(),
            positions: work[HEADER..].iter().map(|&start| self.clock.wrapping_sub(start)).collect(),
            counts: counts(&work),
        })
    }

    /// The same for the number of the living and [`RowData::counts`] alone.
    pub fn counts(&self) -> Result<(usize, [u64; 4])> {
        self.read(&self.work, HEADER).map(|header| (header[LIVING] as usize, counts(&header)))
    }

    fn read(&self, buffer: &wgpu::Buffer, words: usize) -> Result<Vec<u32>> {
        Ok(bytemuck::pod_collect_to_vec(&self.gpu.read(&[(buffer, 0, 4 * words as u64)])?))
    }

    /// Adds the zeroing of these rows' outputs to the dispatch queue.
    pub fn clear_outputs(&self, rows: &[u32]) -> Result<()> {
        self.gpu.clear_rows(&self.buffers.output, rows, self.widths[1])
    }

    /// Queues what must come before the runs of one step, and counts that step.
    pub(crate) fn begin_step(&mut self, pool: &Pool) -> Result<()> {
        let run = |&Share { page, skipped, most }: &Share| {
            let mut run = uniform(&[0, 0, 1, 0, 1, 0, pool.pages[page].capacity]);
            run[SHARE..][..3].copy_from_slice(&[page, skipped, most].map(|field| field as u32));
            run
        };
        self.gpu.send_uniforms(&mut self.runs, &mut self.sent, self.shares.iter().map(run).collect())?;
        let dispatch = self.dispatch(&self.share_out, self.shares.len());
        self.gpu.enqueue_with(&self.settings(), &[], [dispatch])?;
        self.clock = self.clock.wrapping_add(1);
        Ok(())
    }

    /// The fields of `Settings` in `population/pairing.wgsl` up to the tick.
    fn settings(&self) -> [u32; 5] {
        [self.capacity, self.page_slots, self.widths[1], self.clock as usize, self.shares.len()]
            .map(|field| field as u32)
    }

    fn dispatch(&self, entry_point: &wgpu::ComputePipeline, threads: usize) -> Dispatch {
        Dispatch::new(entry_point, std::slice::from_ref(&self.group), [threads.div_ceil(BLOCK) as u32, 1, 1])
    }
}

/// `page_at(0)` in `population/pairing.wgsl`.
fn pages_at(capacity: usize) -> usize {
    HEADER + 3 * capacity + 4 * capacity.div_ceil(BLOCK)
}

fn counts(header: &[u32]) -> [u64; 4] {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&header[..LIVING]))
}
