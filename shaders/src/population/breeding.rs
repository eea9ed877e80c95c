//! The dispatches of one breeding on the device.
//!
//! Five pair the parents with free rows, and then one makes the genomes. A population of several pages needs that one for each
//! two of them, because the host does not know where the parents and the children are.

use std::sync::Arc;

use neurula_tensor::{Noise, NoiseInternals, Result, ensure};

use super::{AgentBuffers, DeviceRows};
use crate::{
    codegen::kernel::MAX_ITERATIONS,
    device::{
        Gpu,
        dispatch_queue::{DataBuffers, Dispatch},
        grid,
    },
    storage::pool::Pool,
    variation::breed::{bind_pages, pipeline, rewiring_iterations, tensor_words},
};

/// The dispatches of a breeding grow as the square of the pages. Up to this many, they take about as long as a step.
const MAX_PAGES: usize = 64;

/// How the children of one breeding get their ids and their genomes.
pub struct Heredity {
    /// Their tick of birth.
    pub tick: u64,
    /// The stream that their parents' ids fork.
    pub noise: Noise,
    /// As `population/genomes.wgsl` numbers them.
    pub crossover: u32,
    /// The chance that a gene mutates.
    pub rate: f32,
    /// The places at which a genome can be cut.
    pub points: u32,
    /// Indexed like the parameters.
    pub tensors: Vec<TensorHeredity>,
}

/// The same for one tensor.
#[derive(Clone, Copy)]
pub struct TensorHeredity {
    /// The deviation of a mutation, or 0 for none.
    pub scale: f32,
    /// Whether it is crossed.
    pub is_learned: bool,
    /// Where it starts in the genome.
    pub first_gene: u32,
    /// The layer that holds it.
    pub layer: u32,
}

/// The dispatches of `population/genomes.wgsl` for one bank.
pub struct GenomePass {
    pipeline: wgpu::ComputePipeline,
    slot_words: u32,
    workgroups: [u32; 3],
    /// Each tensor's index among the parameters, and its words.
    tensors: Vec<(usize, [u32; 8])>,
    /// Each page of children with each page of parents, and the bind groups for the two.
    pairs: Vec<([u32; 2], [wgpu::BindGroup; 2])>,
}

impl GenomePass {
    pub fn all(gpu: &Gpu, pool: &Pool, capacity: usize, buffers: &AgentBuffers) -> Result<Vec<Self>> {
        let (pipeline, DataBuffers { data, unused }) =
            (pipeline(gpu, pool, "population/genomes")?, gpu.data_buffers()?);
        let common = gpu.bind(0, &[&data, &data, &buffers.births, &unused[0], &unused[1]]);
        let pages = capacity.div_ceil(pool.page_slots);
        ensure!(
            pages <= MAX_PAGES,
            Device,
            "{capacity} agents would take {pages} of this GPU's bindings, and a population that lives there can have {MAX_PAGES}; \
             open the device with larger limits, or give attention a window"
        );
        let passes = pool.packing.banks.iter().enumerate().map(|(number, bank)| {
            let pair = |index: usize| {
                let (children, parents) = (index / pages, index % pages);
                let group = bind_pages(gpu, pool, number, [children, parents, parents], &buffers.lineages);
                ([children as u32, parents as u32], [common.clone(), group])
            };
            // Enough to fill the device, and for no thread to loop too long if every row gets a child.
            let iterations =
                40 + 8 * bank.parameters.len() + bank.bytes / 256 + rewiring_iterations(&pool.program);
            let workgroups =
                (32 * gpu.breadth).max(capacity.div_ceil((MAX_ITERATIONS / iterations).max(1))).min(capacity);
            Self {
                pipeline: pipeline.clone(),
                slot_words: (bank.bytes / 4) as u32,
                workgroups: grid(workgroups),
                tensors: bank.parameters.iter().map(|&index| (index, tensor_words(pool, index))).collect(),
                pairs: (0..pages * pages).map(pair).collect(),
            }
        });
        Ok(passes.collect())
    }
}

impl DeviceRows {
    /// Adds a breeding by the fates in the buffer to the dispatch queue.
    pub(crate) fn breed(&mut self, pool: &mut Pool, heredity: &Heredity) -> Result<()> {
        pool.admit_children()?;
        if !Arc::ptr_eq(&self.packing, &pool.packing) {
            self.genome_passes = GenomePass::all(&self.gpu, pool, self.capacity, &self.buffers)?;
            self.packing = pool.packing.clone();
        }
        let [check, sum_blocks, sum_all, place, name] = &self.pairing;
        let rows = self.capacity;
        let pairing = [(check, rows), (sum_blocks, rows), (sum_all, 1), (place, rows), (name, rows)];
        let tick = [heredity.tick as u32, (heredity.tick >> 32) as u32];
        let fields = [&self.settings()[..], &tick, &heredity.noise.key()].concat();
        self.gpu.enqueue_with(
            &fields,
            &[],
            pairing.map(|(entry_point, threads)| self.dispatch(entry_point, threads)),
        )?;
        self.genome_passes.iter().try_for_each(|pass| self.make_genomes(pass, heredity))
    }

    fn make_genomes(&self, pass: &GenomePass, heredity: &Heredity) -> Result<()> {
        let mut data = Vec::new();
        for (index, words) in &pass.tensors {
            let TensorHeredity { scale, is_learned, first_gene, layer } = heredity.tensors[*index];
            data.extend(words);
            data.extend([scale.to_bits(), is_learned.into(), first_gene, layer]);
        }
        let sizes = [pass.tensors.len() as u32, pass.slot_words, self.page_slots as u32];
        for is_for_fathers in 0..=u32::from(pass.pairs.len() > 1) {
            for (pages, groups) in &pass.pairs {
                let rules = [is_for_fathers, heredity.crossover, heredity.rate.to_bits(), heredity.points];
                let dispatch = Dispatch::new(&pass.pipeline, groups, pass.workgroups);
                self.gpu.enqueue_with(&[&sizes[..], pages, &rules].concat(), &data, [dispatch])?;
            }
        }
        Ok(())
    }
}
