//! Writing members into the slots of a stage.
//!
//! A shader makes each member from the gene pool's parents and noise, and writes it straight into the stage's packed
//! weights. A perturbed member gets only the four numbers of its perturbation. A tensor that is the same for all
//! members is uploaded once and copied into each slot.

use std::{collections::HashMap, ops::Range, sync::Arc};

use neurula_tensor::{
    GeneLayout, PERTURBATION_LENGTH, Recorder, Result, Segment, Source, Tensor, TensorInternals, Variation,
};

use super::{
    gene_pool::{GpuGenePool, Placement},
    job::{Job, Kernel, Launch, Launcher, WORKGROUP},
};
use crate::{
    device::Gpu,
    storage::{packing, pool::Pool, wirings::Size},
};

pub struct MemberWriter {
    gpu: Gpu,
    recorder: Recorder,
    pub gene_pool: GpuGenePool,
    /// Each run of blocks whose tensors share a bank of the stage, with that bank.
    runs: Vec<(Range<usize>, usize)>,
    /// For each tensor that is broadcast, so that several can wait in the dispatch queue together, and whether it may be there.
    broadcasts: HashMap<usize, (Launcher, bool)>,
}

impl MemberWriter {
    pub fn new(
        gpu: &Gpu,
        recorder: &Recorder,
        pool: &Pool,
        layout: Arc<GeneLayout>,
        max_parents: usize,
    ) -> Result<Self> {
        let (mut placements, mut runs) = (Vec::new(), Vec::<(Range<usize>, usize)>::new());
        let packing = &pool.packing;
        for Segment { index, range, offset, .. } in
            layout.segments().iter().filter(|_| packing.source == Source::Own)
        {
            let (bank, start) = packing.places[*index];
            placements.push(Placement {
                start: start / 4,
                pitch: packing::pitch(&pool.program.parameters[*index]),
            });
            let blocks = offset / GeneLayout::BLOCK..(offset + range.len()).div_ceil(GeneLayout::BLOCK);
            match runs.last_mut() {
                // A tensor that the program never reads has no place.
                _ if packing
                    .banks
                    .get(bank)
                    .is_none_or(|bank| bank.parameters.binary_search(index).is_err()) => {}
                Some((run, last)) if (run.end, *last) == (blocks.start, bank) => run.end = blocks.end,
                _ => runs.push((blocks, bank)),
            }
        }
        let gene_pool = GpuGenePool::new(gpu, recorder, layout.clone(), max_parents, &placements)?;
        Ok(Self { gpu: gpu.clone(), recorder: recorder.clone(), gene_pool, runs, broadcasts: HashMap::new() })
    }

    /// The launches that write `members` into a page of the stage, from its slot `first` on.
    fn launches(&self, pool: &Pool, members: Range<usize>, page: usize, first: usize) -> Vec<Launch> {
        let (packing, page) = (&pool.packing, &pool.pages[page]);
        let (first_member, count) = (members.start, members.len());
        if packing.source == Source::Perturbed {
            let job = Job {
                first_member,
                members: count,
                output_start: first * PERTURBATION_LENGTH,
                ..Job::default()
            };
            let (input, output) = (self.gene_pool.blocks.clone(), page.perturbations.clone());
            return vec![Launch {
                kernel: Kernel::Perturbations,
                job,
                workgroups: count.div_ceil(WORKGROUP),
                input,
                output,
            }];
        }
        let mut launches = Vec::new();
        for (slab, (run, bank)) in
            self.gene_pool.slabs.iter().flat_map(|slab| self.runs.iter().map(move |run| (slab, run)))
        {
            let blocks = run.start.max(slab.blocks.start)..run.end.min(slab.blocks.end);
            let output_stride = packing.banks[*bank].bytes / 4;
            let job = Job {
                first_member,
                first_block: blocks.start,
                blocks: blocks.len(),
                is_for_stage: true,
                output_start: first * output_stride,
                output_stride,
                ..slab.job(count)
            };
            if !blocks.is_empty() {
                let (input, output) = (slab.parents.clone(), page.banks[*bank].clone());
                launches.push(Launch {
                    kernel: Kernel::Make,
                    job,
                    workgroups: job.tiled_workgroups(),
                    input,
                    output,
                });
            }
        }
        launches
    }

    pub fn make_members(&mut self, pool: &Pool, members: Range<usize>, first_slot: usize) -> Result<()> {
        let (mut launches, mut next) = (Vec::new(), members.start);
        for (page, slots) in pool.paged(first_slot..first_slot + members.len()) {
            launches.extend(self.launches(pool, next..next + slots.len(), page, slots.start));
            next += slots.len();
        }
        self.gpu.checked(|| self.gene_pool.enqueue(&[], &launches))?;
        // That has submitted what was there before.
        self.broadcasts.values_mut().for_each(|(_, is_waiting)| *is_waiting = false);
        Ok(())
    }

    pub fn broadcast(&mut self, pool: &mut Pool, index: usize, tensor: &Tensor, slots: usize) -> Result<()> {
        let (gpu, parameter) = (&self.gpu, &pool.program.parameters[index]);
        if let Some(rules) = parameter.wiring() {
            let size = Size::of(&[rules.read(&parameter.name, &tensor.to_vec())?]);
            pool.admit_wirings(index, size)?;
        }
        let (packed, (bank, start)) =
            (pool.packing.pack(&pool.program, index, &tensor.contents())?, pool.packing.places[index]);
        let (row_length, output_stride) = (packed.len() / 4, pool.packing.banks[bank].bytes / 4);
        let launch = |(page, slots): (usize, Range<usize>)| Launch {
            kernel: Kernel::Broadcast,
            job: Job {
                members: slots.len(),
                row_length,
                output_start: start / 4,
                output_stride,
                ..Job::default()
            },
            workgroups: (slots.len() * row_length).div_ceil(WORKGROUP),
            input: self.gene_pool.blocks.clone(),
            output: pool.pages[page].banks[bank].clone(),
        };
        let launches = Vec::from_iter(pool.paged(0..slots).map(launch));
        gpu.checked(|| {
            let mut launcher = match self.broadcasts.remove(&index) {
                Some((launcher, false)) => launcher,
                Some((launcher, true)) => gpu.submit().map(|()| launcher)?,
                None => Launcher::new(gpu, &self.recorder)?,
            };
            launcher.set_list(&packed)?;
            gpu.enqueue(launcher.dispatches(&Variation::copies(0), &self.gene_pool.blocks, &launches)?)?;
            self.broadcasts.insert(index, (launcher, true));
            Ok(())
        })
    }
}
