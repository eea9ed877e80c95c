//! The members of a generation, as the first slots of an executor's pool.
//!
//! Members have no rows and no lineage, and never change their backend. The pool's stage gets a gene pool, from which it
//! fills those slots anew in each generation, and then runs them all on one sequence or through whole episodes.

use std::{ops::Range, sync::Arc};

use neurula_tensor::{
    Backend, GeneLayout, GenePool, HostRollout, PERTURBATION_LENGTH, Perturbation, PerturbationInternals,
    Program, Result, Rollout, Source, Stage, Tensor, TensorInternals, Tuning, Wiring, platform::memory,
};

use crate::{devices::Devices, executor::Executor, plan::Plan, pool::batches::Wanted};

/// A program with a slot for each member, and a gene pool to make them from.
pub struct MemberPool {
    executor: Executor,
    source: Source,
    backend: Backend,
    tuning: Tuning,
    /// Whether the host has so little to do for the gene pool that waking a thread would take longer.
    is_light: bool,
    /// With own genomes: the tensors that do not evolve, by index, each with the version that the slots hold.
    common: Vec<(usize, u64)>,
    slots: usize,
}

impl MemberPool {
    /// `plan` must be of one program. With own genomes, the tensors that evolve must be f32. The gene pool will hold up to
    /// `max_parents`.
    pub fn new(devices: &Devices, plan: Plan, source: Source, max_parents: usize) -> Result<Self> {
        let (layout, segment) = (Arc::new(GeneLayout::of(&plan.whole().parameters)), &plan.segments[0]);
        let common = plan
            .whole()
            .used_parameters()
            .filter(|(_, parameter)| source == Source::Own && !parameter.evolves());
        let mut members = Self {
            executor: Executor::new(devices),
            source,
            backend: segment.backend,
            tuning: segment.tuning,
            is_light: segment.backend == Backend::Gpu && layout.rows_per_task() > 2,
            common: common.map(|(index, _)| (index, 0)).collect(),
            slots: 0,
        };
        members.executor.replan(plan)?;
        let (plan, pool, devices) = members.executor.parts(source)?;
        pool.reserve(0, plan, devices)?;
        // Wirings come from the host, and the gene pool is then there only to broadcast.
        let is_wired = layout.segments().iter().any(|segment| segment.parameter.wiring().is_some());
        let layout = if is_wired { Arc::default() } else { layout };
        members.stage().open_gene_pool(layout, max_parents).map(|()| members)
    }

    /// Whether a GPU could play whole episodes of `program` by itself.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables, reason = "there is no GPU to ask"))]
    pub fn can_roll_out(program: &Program) -> bool {
        #[cfg(feature = "gpu")]
        return neurula_shaders::can_roll_out(program);
        #[cfg(not(feature = "gpu"))]
        false
    }

    /// Whether [`MemberPool::roll_out`] is worth trying.
    pub fn is_on_gpu(&self) -> bool {
        self.backend == Backend::Gpu
    }

    /// Its threads and its GPU.
    pub fn devices(&self) -> &Devices {
        self.executor.devices()
    }

    /// Whether a step depends on those before it.
    pub fn uses_positions(&self) -> bool {
        self.executor.plan().is_some_and(|plan| plan.uses_positions)
    }

    fn stage(&mut self) -> &mut dyn Stage {
        &mut *self.executor.pool_mut(self.source).stages[0]
    }

    /// Runs `work` in the thread pool, unless it `is_light`. Such work never forks.
    fn enter<T: Send>(&mut self, is_light: bool, work: impl FnOnce(&mut dyn Stage) -> T + Send) -> T {
        if is_light {
            return work(self.stage());
        }
        let (devices, stage) = (self.executor.devices().clone(), self.stage());
        devices.enter(|| work(stage))
    }

    /// Makes room for this many members.
    pub fn reserve(&mut self, members: usize) -> Result<()> {
        if members > self.slots {
            let (plan, pool, devices) = self.executor.parts(self.source)?;
            pool.reserve(members, plan, devices)?;
            self.slots = members;
            // The new slots lack what was broadcast.
            self.common.iter_mut().for_each(|(_, version)| *version = 0);
        }
        Ok(())
    }

    /// Takes those of a network's `tensors` that members have in common, if they have changed: all, or with own genomes
    /// those that do not evolve.
    pub fn update(&mut self, tensors: &[Tensor]) -> Result<()> {
        if self.source != Source::Own {
            return self.executor.set_tensors(tensors);
        }
        let stage = &mut self.executor.pool_mut(self.source).stages[0];
        for (index, version) in
            self.common.iter_mut().filter(|(index, version)| tensors[*index].version() != *version)
        {
            tensors[*index].require_unchanged()?;
            stage.broadcast(*index, &tensors[*index], self.slots)?;
            *version = tensors[*index].version();
        }
        Ok(())
    }

    /// Writes the numbers of this many first members' perturbations.
    pub fn write_perturbations(&mut self, members: usize, numbers: &[f32]) -> Result<()> {
        self.stage().write_genomes(&Vec::from_iter(0..members as u32), numbers)
    }

    /// Gives the first members one of `wirings` each, for the parameter at `index`.
    pub fn write_wirings(&mut self, index: usize, wirings: &[Wiring]) -> Result<()> {
        let rules =
            self.executor.parts(self.source)?.0.whole().parameters[index].wiring().expect("it is a wiring");
        wirings.iter().try_for_each(|wiring| rules.require(wiring))?;
        assert!(wirings.len() <= self.slots, "the slots are reserved");
        self.enter(self.backend == Backend::Gpu, |stage| stage.write_wirings(index, wirings))
    }

    /// Sets `genomes` to the whole genomes of these `members`, end to end.
    pub fn read_genomes(&mut self, members: Range<usize>, genomes: &mut [f32]) -> Result<()> {
        let (source, (plan, pool, _)) = (self.source, self.executor.parts(self.source)?);
        let (length, slots) =
            (plan.whole().genome_length(), Vec::from_iter(members.map(|member| member as u32)));
        if source == Source::Own {
            return pool.read_genomes(&slots, genomes);
        }
        let shared = Vec::from_iter(plan.tensors.iter().flat_map(Tensor::to_vec));
        genomes.chunks_mut(length).for_each(|genome| genome.copy_from_slice(&shared));
        if source == Source::Perturbed {
            let mut numbers = vec![0.0; slots.len() * PERTURBATION_LENGTH];
            pool.read_genomes(&slots, &mut numbers)?;
            for (genome, numbers) in genomes.chunks_mut(length).zip(numbers.chunks(PERTURBATION_LENGTH)) {
                for entry @ (_, parameter) in plan.whole().parameters.iter().enumerate() {
                    Perturbation::from_numbers(numbers).add_to(entry, &mut genome[parameter.genes.clone()]);
                }
            }
        }
        Ok(())
    }

    /// Runs a generation's usual `work` on the gene pool: sums, selections, and setting a centre.
    pub fn with_gene_pool<T: Send>(&mut self, work: impl FnOnce(&mut dyn GenePool) -> T + Send) -> T {
        self.enter(self.is_light, |stage| work(stage.gene_pool()))
    }

    /// The same for work that moves many genomes to or from the pool.
    pub fn transfer<T: Send>(&mut self, work: impl FnOnce(&mut dyn GenePool) -> T + Send) -> T {
        self.enter(false, |stage| work(stage.gene_pool()))
    }

    /// Has the stage write `members` into reserved slots from `first_slot` on.
    pub fn make_members(&mut self, members: Range<usize>, first_slot: usize) -> Result<()> {
        assert!(first_slot + members.len() <= self.slots, "the slots are reserved");
        self.enter(self.is_light, |stage| stage.make_members(members, first_slot))
    }

    /// Every member's outputs for one sequence, from a clean state.
    pub fn run(&mut self, members: usize, sequence: &[f32]) -> Result<Vec<f32>> {
        let (plan, ..) = self.executor.parts(self.source)?;
        let steps = sequence.len() / plan.input.width();
        let bytes = 4 * members * (sequence.len() + steps * plan.outputs);
        memory::require(bytes, format_args!("{steps} steps of {members} members"))?;
        self.executor.reset_first(self.source, members);
        self.executor
            .run_first(self.source, members, &sequence.repeat(members), Wanted::Outputs)
            .map(std::mem::take)
    }

    /// Makes room for `members` to play episodes of up to this many `steps`.
    fn prepare_episodes(&mut self, members: usize, steps: usize) -> Result<()> {
        self.executor.parts(self.source)?.0.require_context(0, steps)?;
        self.reserve(members)
    }

    /// Has `rollout` play this many members on the host, in episodes of up to this many `steps`.
    pub fn play(&mut self, members: usize, steps: usize, rollout: &HostRollout<'_>) -> Result<()> {
        self.prepare_episodes(members, steps)?;
        let tuning = self.tuning;
        self.enter(false, |stage| stage.play(members, tuning, rollout))
    }

    /// Plays `rollout` on the device and shows `read` all the records at once. Returns whether the device could.
    pub fn roll_out(&mut self, rollout: &Rollout<'_>, read: &mut dyn FnMut(&[f32])) -> Result<bool> {
        self.prepare_episodes(rollout.agents, rollout.steps)?;
        self.stage().roll_out(rollout)?.map_or(Ok(false), |pending| pending.show(read).map(|()| true))
    }
}
