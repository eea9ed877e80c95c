//! The parents of a generation on the device.
//!
//! Rows are cut into slabs of genes, each narrow enough for all parents to fit in one binding. No gene depends on another,
//! so a dispatch needs just one slab, whichever parents its members have.

use std::{ops::Range, sync::Arc};

use neurula_tensor::{
    Among, GeneLayout, GenePool, Pending, Pick, Reading, Recorder, Result, Survey, Variation,
    platform::memory,
};

use super::{
    job::{Job, Kernel, Launch, Launcher},
    low_rank,
    sums::Summer,
};
use crate::device::{Gpu, readback::Downloads, upload::Uploads};

const BLOCK: usize = GeneLayout::BLOCK;
/// The members that a workgroup of `make.wgsl` takes.
const MAKE_CHUNK: usize = 32;
/// The most blocks in a slab. Two rows of sums then fit in one trip.
const MAX_SLAB_BLOCKS: usize = 1 << 16;
/// `PARENT` in `common.wgsl`.
const PARENT: u32 = 1 << 31;

/// Where a tensor lies in a slot of a stage.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    /// In numbers.
    pub start: usize,
    pub pitch: usize,
}

pub struct Slab {
    pub blocks: Range<usize>,
    /// A row for each.
    pub parents: wgpu::Buffer,
    /// Takes the next parents, and members that are read back.
    spare: wgpu::Buffer,
}

impl Slab {
    /// Its part of a whole row.
    fn genes(&self) -> Range<usize> {
        BLOCK * self.blocks.start..BLOCK * self.blocks.end
    }

    /// The job of making this many members, in all its blocks.
    pub fn job(&self, members: usize) -> Job {
        let (first_block, blocks, row_length) = (self.blocks.start, self.blocks.len(), self.genes().len());
        Job {
            members,
            chunk: MAKE_CHUNK,
            first_block,
            blocks,
            slab_start: first_block,
            row_length,
            ..Job::default()
        }
    }

    /// Makes the listed picks into `spare`.
    fn make_picks(&mut self, gpu: &Gpu, picks: usize) -> Result<Launch> {
        let job = Job { has_list: true, output_stride: self.genes().len(), ..self.job(picks) };
        gpu.grow(&mut self.spare, "a generation's parents", 4 * picks * job.row_length)?;
        let (input, output) = (self.parents.clone(), self.spare.clone());
        Ok(Launch { kernel: Kernel::Make, job, workgroups: job.tiled_workgroups(), input, output })
    }
}

pub struct GpuGenePool {
    gpu: Gpu,
    pub layout: Arc<GeneLayout>,
    pub variation: Variation,
    max_parents: usize,
    /// `Block` in `common.wgsl`, for the whole row.
    pub blocks: wgpu::Buffer,
    /// There are none if the members are perturbations.
    pub slabs: Vec<Slab>,
    /// For the dispatches that wait in the dispatch queue.
    launcher: Launcher,
    summer: Summer,
    uploads: Uploads,
    /// Room for rows on their way to the device.
    rows: Vec<f32>,
}

impl GpuGenePool {
    /// `placements` has one for each segment, unless there will be no parents.
    pub fn new(
        gpu: &Gpu,
        recorder: &Recorder,
        layout: Arc<GeneLayout>,
        max_parents: usize,
        placements: &[Placement],
    ) -> Result<Self> {
        let mut table = Vec::new();
        for (segment, &Placement { start, pitch }) in layout.segments().iter().zip(placements) {
            let (stream, genes, rows) =
                (2 * segment.index, segment.range.len(), segment.parameter.matrix()[0]);
            let block =
                |first_gene| [stream, first_gene, genes, rows, start, pitch].map(|field| field as u32);
            table.extend((0..genes).step_by(BLOCK).map(block));
        }
        let blocks = gpu.storage("the table of the genes", size_of_val(&table[..]) as u64)?;
        gpu.write(&blocks, 0, bytemuck::cast_slice(&table))?;
        let width = (gpu.limit as usize / (4 * BLOCK * max_parents.max(2))).clamp(1, MAX_SLAB_BLOCKS);
        let slab = |first: usize| {
            let [parents, spare] = [gpu.storage("parents", 0)?, gpu.storage("parents", 0)?];
            Ok(Slab { blocks: first..table.len().min(first + width), parents, spare })
        };
        Ok(Self {
            slabs: (0..table.len()).step_by(width).map(slab).collect::<Result<_>>()?,
            launcher: Launcher::new(gpu, recorder)?,
            summer: Summer::new(gpu, recorder)?,
            gpu: gpu.clone(),
            layout,
            variation: Variation::copies(0),
            max_parents,
            blocks,
            uploads: Uploads::default(),
            rows: Vec::new(),
        })
    }

    /// Adds `launches` to the dispatch queue, with `list` if they have one.
    pub fn enqueue(&mut self, list: &[u32], launches: &[Launch]) -> Result<()> {
        // What waits there may still need the last list and the last jobs.
        self.gpu.submit()?;
        self.launcher.set_list(bytemuck::cast_slice(list))?;
        self.gpu.enqueue(self.launcher.dispatches(&self.variation, &self.blocks, launches)?)
    }

    /// The rows of the two moments over this many members of `variation`, as `moments.wgsl` has them. If they are taken
    /// from the parent `best`, its row is the third.
    fn moments(
        &mut self,
        variation: &Variation,
        members: usize,
        best: Option<usize>,
    ) -> Result<Reading<[Vec<f32>; 3]>> {
        let count = if best.is_some() { 3 } else { 2 };
        let mut values = Reading::with_capacity(count * self.layout.row_length());
        for slab in &self.slabs {
            let length = slab.genes().len();
            let (chunk, output) = self.summer.chunked(members, 2 * length)?;
            let job = Job { chunk, has_list: best.is_none(), best: best.unwrap_or(0), ..slab.job(members) };
            let (workgroups, input) = (job.tiled_workgroups(), slab.parents.clone());
            let launches = vec![Launch { kernel: Kernel::Moments, job, workgroups, input, output }];
            let extra = best.map(|best| (&slab.parents, (4 * best * length) as u64, 4 * length as u64));
            let shape = [members.div_ceil(chunk), 2 * length];
            values = values.then(|| self.summer.totals((variation, &self.blocks), launches, shape, extra))?;
        }
        let slabs = Vec::from_iter(self.slabs.iter().map(Slab::genes));
        Ok(values.map(move |values| {
            let mut rows = [const { Vec::new() }; 3];
            for genes in slabs {
                let parts = values[count * genes.start..count * genes.end].chunks(genes.len());
                rows.iter_mut().zip(parts).for_each(|(row, part)| row.extend_from_slice(part));
            }
            rows
        }))
    }
}

fn listed(picks: &[Pick]) -> Vec<u32> {
    let word = |pick: &Pick| match *pick {
        Pick::Member(member) => member,
        Pick::Parent(parent) => PARENT | parent,
    };
    picks.iter().map(word).collect()
}

impl GenePool for GpuGenePool {
    fn set(&mut self, parents: &[f32], variation: Variation) -> Result<()> {
        self.variation = variation;
        let (gpu, vectors) = (&self.gpu, parents.chunks(self.layout.dimensions()));
        let (count, length) = (vectors.len(), self.layout.row_length());
        memory::resize(&mut self.rows, count * length, format_args!("{count} parents of {length} numbers"))?;
        self.layout.pack_all(parents, &mut self.rows);
        gpu.checked(|| {
            for slab in &mut self.slabs {
                let genes = slab.genes();
                let parts =
                    || Vec::from_iter(self.rows.chunks(length).map(|row| &row[genes.clone()])).concat();
                let rows = if genes.len() == length { &self.rows } else { &parts() };
                gpu.grow(&mut slab.parents, "a generation's parents", size_of_val(&rows[..]))?;
                self.uploads.write(gpu, &slab.parents, bytemuck::cast_slice(rows))?;
            }
            Ok(())
        })
    }

    fn select(&mut self, picks: &[Pick], variation: Variation) -> Result<()> {
        let gpu = self.gpu.clone();
        gpu.checked(|| {
            let launches = self.slabs.iter_mut().map(|slab| slab.make_picks(&gpu, picks.len()));
            let launches = launches.collect::<Result<Vec<_>>>()?;
            self.enqueue(&listed(picks), &launches)
        })?;
        self.slabs.iter_mut().for_each(|slab| std::mem::swap(&mut slab.parents, &mut slab.spare));
        self.variation = variation;
        Ok(())
    }

    fn start_read(&mut self, picks: &[Pick], _: &mut [f32]) -> Result<Pending> {
        let (gpu, mut copies) = (&self.gpu, Vec::new());
        gpu.checked(|| {
            self.summer.launcher.set_list(bytemuck::cast_slice(&listed(picks)))?;
            for slab in &mut self.slabs {
                let launch = slab.make_picks(gpu, picks.len())?;
                let range = (&slab.spare, 0, (4 * picks.len() * slab.genes().len()) as u64);
                copies.push(self.summer.start_read((&self.variation, &self.blocks), &[launch], &[range])?);
            }
            Ok(())
        })?;
        let (layout, slabs) = (self.layout.clone(), Vec::from_iter(self.slabs.iter().map(Slab::genes)));
        let mut rows = vec![0.0; picks.len() * layout.row_length()];
        let write = move |slab: usize, bytes: &[u8], vectors: &mut [f32]| {
            let (genes, parts) = (&slabs[slab], bytemuck::cast_slice::<_, f32>(bytes));
            let pairs = rows.chunks_mut(layout.row_length()).zip(parts.chunks(genes.len()));
            pairs.for_each(|(row, part)| row[genes.clone()].copy_from_slice(part));
            if slab + 1 == slabs.len() {
                layout.unpack_all(&rows, vectors);
            }
        };
        Ok(Pending::new(Downloads { copies, spares: self.summer.spares.clone(), write }))
    }

    fn max_picks(&self) -> usize {
        self.max_parents
    }

    fn survey(&mut self, best: usize, among: Among) -> Result<Reading<Survey>> {
        let ((count, variation), layout) = (among.as_members(self.variation), self.layout.clone());
        let moments = self.gpu.clone().checked(|| self.moments(&variation, count, Some(best)))?;
        Ok(moments.map(move |[sums, squares, best]| {
            Survey::of_moments(layout.unpacked(&best), [&sums, &squares], count)
        }))
    }

    fn sum_noise(&mut self, weights: &[[f32; 2]]) -> Result<Reading<[Vec<f32>; 2]>> {
        self.gpu.clone().checked(|| {
            self.summer.launcher.set_list(bytemuck::cast_slice(weights))?;
            let layout = self.layout.clone();
            if self.variation.rank.is_some() {
                let sum =
                    low_rank::sum(&mut self.summer, &layout, &self.variation, weights.len(), &self.blocks)?;
                return Ok(sum.map(|sum| [sum, Vec::new()]));
            }
            let draws = Variation::around_center(self.variation.noise, 1.0);
            let moments = self.moments(&draws, weights.len(), None)?;
            Ok(moments.map(move |[sums, squares, _]| [sums, squares].map(|row| layout.unpacked(&row))))
        })
    }

    fn squared_lengths(&mut self, draws: usize) -> Result<Reading<Vec<f32>>> {
        let of_slab = |parts: Reading<Vec<f32>>, slab: &Slab| {
            let (job, input, (_, output)) =
                (slab.job(draws), slab.parents.clone(), self.summer.chunked(1, draws)?);
            let launches = vec![Launch { kernel: Kernel::Lengths, job, workgroups: draws, input, output }];
            parts.then(|| self.summer.totals((&self.variation, &self.blocks), launches, [1, draws], None))
        };
        let parts =
            self.gpu.checked(|| self.slabs.iter().try_fold(Reading::with_capacity(draws), of_slab))?;
        Ok(parts.map(move |parts| (0..draws).map(|draw| parts[draw..].iter().step_by(draws).sum()).collect()))
    }
}
