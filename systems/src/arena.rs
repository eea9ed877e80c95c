//! The members of a population on one device, outside any world, for measuring them as a whole.

use std::{ops::Range, sync::Arc};

use neurula_layers::Backend;
use neurula_tensor::{
    Batch, Breeder, Game, GeneLayout, GenePool, InputKind, Program, Result, Rollout, Source, Tensor, Tuning,
    memory,
};

use crate::{Blueprint, Hardware};

/// A network's program with a slot for each member, and a gene pool to make them from.
pub struct Arena {
    breeder: Box<dyn Breeder>,
    program: Arc<Program>,
    layout: Arc<GeneLayout>,
    source: Source,
    backend: Backend,
    /// The tensors that members have in common, by index, each with the version that the device holds.
    common: Vec<(usize, u64)>,
    members: usize,
    hardware: Hardware,
    tuning: Tuning,
}

impl Arena {
    /// A step of a network for tokens takes a token and the next, and gives the chance that it sees for that. With own
    /// genomes, the tensors that evolve must be f32. The gene pool will hold up to `max_parents`.
    pub fn new(
        network: &Blueprint,
        source: Source,
        max_parents: usize,
        backend: Backend,
        hardware: &Hardware,
    ) -> Result<Self> {
        let (mut graph, mut output) = (network.lowered.graph.clone(), network.lowered.output);
        if network.input() == InputKind::Tokens {
            let (next, chances) = (graph.extend_input(&[1], true)?, graph.softmax(output)?);
            output = graph.select(next, chances)?;
        }
        let (program, config) =
            (Arc::new(Program::compile(&graph, output, 1..graph.node_count())), network.parts.config);
        let layout = Arc::new(GeneLayout::of(&program.parameters));
        let device = hardware.device(backend)?;
        let common = program
            .used_parameters()
            .filter(|(_, parameter)| source != Source::Own || !parameter.is_learned());
        Ok(Self {
            breeder: device.breeder(
                program.clone(),
                source,
                (layout.clone(), max_parents),
                &hardware.recorder,
            )?,
            common: common.map(|(index, _)| (index, 0)).collect(),
            program,
            layout,
            source,
            backend,
            members: 0,
            hardware: hardware.clone(),
            tuning: Tuning { multi_core: config.multi_core, tile_size: config.tile_size },
        })
    }

    /// Whether a GPU could play whole episodes of `network` by itself.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables, reason = "there is no GPU to ask"))]
    pub fn can_roll_out(network: &Blueprint) -> bool {
        #[cfg(feature = "gpu")]
        return neurula_shaders::can_roll_out(&network.program());
        #[cfg(not(feature = "gpu"))]
        false
    }

    /// Whether [`Arena::roll_out`] is worth trying.
    pub fn is_on_gpu(&self) -> bool {
        self.backend == Backend::Gpu
    }

    /// Runs `work` in the thread pool, unless the host has so little to do that waking a thread would take longer. Such
    /// work never forks.
    fn enter<T: Send>(&mut self, work: impl FnOnce(&mut Self) -> T + Send) -> T {
        if self.is_on_gpu() && self.layout.rows_per_task() > 2 {
            return work(self);
        }
        self.hardware.clone().enter(|| work(self))
    }

    /// Makes room for this many members.
    pub fn reserve(&mut self, members: usize) -> Result<()> {
        if members > self.members {
            self.breeder.stage().reserve(members)?;
            self.members = members;
            // The new slots lack what was broadcast.
            self.common
                .iter_mut()
                .filter(|_| self.source == Source::Own)
                .for_each(|(_, version)| *version = 0);
        }
        Ok(())
    }

    /// Takes those of a network's `tensors` that members have in common, if they have changed: all, or with own genomes
    /// those that do not evolve.
    pub fn update(&mut self, tensors: &[Tensor]) -> Result<()> {
        let mut stale =
            self.common.iter_mut().filter(|(index, version)| tensors[*index].version() != *version);
        let mut update = |(index, version): &mut (usize, u64)| {
            let tensor = &tensors[*index];
            tensor.require_unchanged()?;
            match self.source {
                Source::Own => self.breeder.broadcast(*index, tensor, self.members)?,
                _ => self.breeder.stage().set_weights(*index, tensor)?,
            }
            *version = tensor.version();
            Ok(())
        };
        // The CPU packs a large tensor on many threads.
        if self.backend == Backend::Cpu && self.program.genome_length() > Program::SMALL {
            return self.hardware.enter(|| stale.try_for_each(update));
        }
        stale.try_for_each(&mut update)
    }

    /// Writes the numbers of the first members' perturbations.
    pub fn write_perturbations(&mut self, numbers: &[f32]) -> Result<()> {
        let count = numbers.len() / self.program.stored_length(self.source);
        self.breeder.stage().write_genomes(&Vec::from_iter(0..count as u32), numbers)
    }

    /// Runs a generation's usual `work` on the gene pool: sums, selections, and setting a centre.
    pub fn with_gene_pool<T: Send>(&mut self, work: impl FnOnce(&mut dyn GenePool) -> T + Send) -> T {
        self.enter(|arena| work(arena.breeder.gene_pool()))
    }

    /// The same for work that moves many genomes to or from the pool.
    pub fn transfer<T: Send>(&mut self, work: impl FnOnce(&mut dyn GenePool) -> T + Send) -> T {
        self.hardware.enter(|| work(self.breeder.gene_pool()))
    }

    /// See [`Breeder::make_members`].
    pub fn make_members(&mut self, members: Range<usize>, first_slot: usize) -> Result<()> {
        assert!(first_slot + members.len() <= self.members, "the slots are reserved");
        self.enter(|arena| arena.breeder.make_members(members, first_slot))
    }

    /// Every member's outputs for one sequence, from a clean state.
    pub fn run(&mut self, members: usize, sequence: &[f32]) -> Result<Vec<f32>> {
        let (slots, positions) = (Vec::from_iter(0..members as u32), vec![0; members]);
        let Program { input_width, output_width, .. } = *self.program;
        let steps = sequence.len() / input_width;
        let batch = Batch { slots: &slots, positions: &positions, steps, tuning: self.tuning };
        let what = format_args!("{steps} steps of {members} members");
        memory::require(4 * batch.rows() * (input_width + output_width), what)?;
        let (input, mut output) = (sequence.repeat(members), vec![0.0; batch.rows() * output_width]);
        self.enter(|arena| arena.breeder.stage().run(&batch, &input, &mut output))?;
        Ok(output)
    }

    /// See [`Stage::play`](neurula_tensor::Stage::play).
    pub fn play(&mut self, members: usize, game: &Game<'_>) -> Result<()> {
        self.reserve(members)?;
        self.hardware.enter(|| self.breeder.stage().play(members, self.tuning, game))
    }

    /// See [`Stage::roll_out`](neurula_tensor::Stage::roll_out).
    pub fn roll_out(&mut self, rollout: &Rollout<'_>, records: &mut [f32]) -> Result<bool> {
        self.reserve(rollout.agents)?;
        self.breeder.stage().roll_out(rollout, records)
    }
}
