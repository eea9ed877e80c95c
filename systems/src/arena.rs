//! The members of a population on one device, outside any world, for measuring them as a whole.

use std::sync::Arc;

use neurula_layers::Backend;
use neurula_tensor::{Batch, Game, InputKind, Program, Result, Rollout, Source, Stage, Tuning, memory};

use crate::{Blueprint, Hardware};

/// A network's program with a slot for each member.
pub struct Arena {
    stage: Box<dyn Stage>,
    program: Arc<Program>,
    source: Source,
    backend: Backend,
    hardware: Hardware,
    tuning: Tuning,
    /// Of each shared tensor that the stage holds.
    versions: Vec<u64>,
}

impl Arena {
    /// A step of a network for tokens takes a token and the next, and gives the chance that it sees for that.
    pub fn new(network: &Blueprint, source: Source, backend: Backend, hardware: &Hardware) -> Result<Self> {
        let (mut graph, mut output) = (network.lowered.graph.clone(), network.lowered.output);
        if network.input() == InputKind::Tokens {
            let (next, chances) = (graph.extend_input(&[1], true)?, graph.softmax(output)?);
            output = graph.select(next, chances)?;
        }
        let (program, config) =
            (Arc::new(Program::compile(&graph, output, 1..graph.node_count())), network.parts.config);
        Ok(Self {
            stage: hardware.stage(backend, program.clone(), source)?,
            versions: vec![0; program.parameters.len()],
            program,
            source,
            backend,
            hardware: hardware.clone(),
            tuning: Tuning { multi_core: config.multi_core, tile_size: config.tile_size },
        })
    }

    /// Whether [`Arena::roll_out`] is worth trying.
    pub fn is_on_gpu(&self) -> bool {
        self.backend == Backend::Gpu
    }

    /// Takes the shared weights of `network`, and the members' genomes or perturbations end to end.
    pub fn load(&mut self, network: &Blueprint, members: usize, genomes: &[f32]) -> Result<()> {
        self.hardware.enter(|| {
            self.stage.reserve(members)?;
            for (index, _) in self.program.used_parameters().filter(|_| self.source != Source::Own) {
                let tensor = &network.lowered.tensors[index];
                if self.versions[index] != tensor.version() {
                    self.stage.set_weights(index, tensor)?;
                    self.versions[index] = tensor.version();
                }
            }
            if genomes.is_empty() {
                Ok(())
            } else {
                self.stage.write_genomes(&Vec::from_iter(0..members as u32), genomes)
            }
        })
    }

    /// Every member's outputs for one sequence, from a clean state.
    pub fn run(&mut self, members: usize, sequence: &[f32]) -> Result<Vec<f32>> {
        let (slots, positions) = (Vec::from_iter(0..members as u32), vec![0; members]);
        let steps = sequence.len() / self.program.input_width;
        let batch = Batch { slots: &slots, positions: &positions, steps, tuning: self.tuning };
        let what = format_args!("{steps} steps of {members} members");
        memory::require(4 * batch.rows() * (self.program.input_width + self.program.output_width), what)?;
        let (input, mut output) =
            (sequence.repeat(members), vec![0.0; batch.rows() * self.program.output_width]);
        self.hardware.enter(|| self.stage.run(&batch, &input, &mut output))?;
        Ok(output)
    }

    /// See [`Stage::play`].
    pub fn play(&mut self, members: usize, game: &Game<'_>) -> Result<()> {
        self.stage.reserve(members)?;
        self.hardware.enter(|| self.stage.play(members, self.tuning, game))
    }

    /// See [`Stage::roll_out`].
    pub fn roll_out(&mut self, rollout: &Rollout<'_>, records: &mut [f32]) -> Result<bool> {
        self.stage.reserve(rollout.agents)?;
        self.stage.roll_out(rollout, records)
    }
}
