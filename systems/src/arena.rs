//! The members of a population on one device, outside any world, for measuring them as a whole.

use std::sync::Arc;

use neurula_layers::Backend;
use neurula_tensor::{Batch, Game, InputKind, Program, Result, Rollout, Source, Tuning, memory};

use crate::{Blueprint, Hardware, station::Station};

/// A network's program with a slot for each member.
pub struct Arena {
    station: Station,
    hardware: Hardware,
    tuning: Tuning,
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
            station: Station::new(hardware, backend, program, source, 0)?,
            hardware: hardware.clone(),
            tuning: Tuning { multi_core: config.multi_core, tile_size: config.tile_size },
        })
    }

    /// Whether [`Arena::roll_out`] is worth trying.
    pub fn is_on_gpu(&self) -> bool {
        self.station.backend == Backend::Gpu
    }

    /// Takes the shared weights of `network`, and the members' genomes or perturbations end to end.
    pub fn load(&mut self, network: &Blueprint, members: usize, genomes: &[f32]) -> Result<()> {
        self.hardware.enter(|| {
            self.station.stage.reserve(members)?;
            self.station.update(&network.lowered.tensors)?;
            if genomes.is_empty() {
                Ok(())
            } else {
                self.station.stage.write_genomes(&Vec::from_iter(0..members as u32), genomes)
            }
        })
    }

    /// Every member's outputs for one sequence, from a clean state.
    pub fn run(&mut self, members: usize, sequence: &[f32]) -> Result<Vec<f32>> {
        let (slots, positions) = (Vec::from_iter(0..members as u32), vec![0; members]);
        let steps = sequence.len() / self.station.program.input_width;
        let batch = Batch { slots: &slots, positions: &positions, steps, tuning: self.tuning };
        let what = format_args!("{steps} steps of {members} members");
        memory::require(
            4 * batch.rows() * (self.station.program.input_width + self.station.program.output_width),
            what,
        )?;
        let (input, mut output) =
            (sequence.repeat(members), vec![0.0; batch.rows() * self.station.program.output_width]);
        self.hardware.enter(|| self.station.stage.run(&batch, &input, &mut output))?;
        Ok(output)
    }

    /// See [`Stage::play`](neurula_tensor::Stage::play).
    pub fn play(&mut self, members: usize, game: &Game<'_>) -> Result<()> {
        self.station.stage.reserve(members)?;
        self.hardware.enter(|| self.station.stage.play(members, self.tuning, game))
    }

    /// See [`Stage::roll_out`](neurula_tensor::Stage::roll_out).
    pub fn roll_out(&mut self, rollout: &Rollout<'_>, records: &mut [f32]) -> Result<bool> {
        self.station.stage.reserve(rollout.agents)?;
        self.station.stage.roll_out(rollout, records)
    }
}
