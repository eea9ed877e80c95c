//! Moving agents to a network of another shape.
//!
//! The layers' crate works out where each gene and each number of state goes. Here that is applied to a value, or to a living
//! network. For the latter a new executor is filled first, and the world is touched only once that has worked.

use std::{collections::HashMap, sync::Arc};

use bevy_ecs::prelude::*;
use neurula_layers::{Axis, ExecConfig, Layers, Moves, OldState, OldTensors};
use neurula_runtime::{Executor, StoredAgent};
use neurula_tensor::{
    Context, Error, Perturbation, PerturbationInternals, Result, Source, StatePart, StateValues, ensure,
};

use super::{
    creature::{AgentState, Creature, Life},
    genome::Genome,
};
use crate::{
    components::{brain::Brain, placement::Placement, seat::Seat, species::Speciation},
    dispatch,
    forward::{held_outputs::HeldOutputs, restored_ports},
    lifecycle::{flush_births, follow_slots},
    network::{
        blueprint::{Blueprint, BlueprintInternals},
        placer::Placer,
    },
    plan,
    resources::{
        executors::{Executors, NetworkState, is_alive},
        faults::place,
        lifecycle_queue::LifecycleQueue,
    },
};

/// The way to a new version of a network, for living agents and for stored ones.
///
/// A new layer continues the old one with its name. The others are matched in order, by their kinds and shapes.
/// Inputs, outputs and units keep their places, so new ones are the last, unless [`Migration::inputs`] or
/// [`Migration::outputs`] say otherwise. What matches is kept, and what is new starts without effect where it can.
///
/// ```
/// # use {neurula_layers::*, neurula_systems::{Network, dna::Migration}};
/// let old = Network::builder(2).layer(Linear::new(1).bias(false)).build()?.genome();
/// let new = Network::builder(3).layer(Linear::new(1).bias(false)).build()?;
/// let genome = Migration::to(new).inputs([Some(1), None, Some(0)]).genome(&old)?;
/// assert_eq!(genome.values(), [old.values()[1], 0.0, old.values()[0]]);
/// # Ok::<(), neurula_tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Migration {
    network: Blueprint,
    /// Of the inputs and the outputs.
    axes: [Option<Axis>; 2],
}

impl Migration {
    /// To this network. Its own weights serve for the parts that are new.
    pub fn to(network: Blueprint) -> Self {
        Self { network, axes: [None, None] }
    }

    /// Says for each input of the new network which one it was in the old, or that it is new.
    pub fn inputs(mut self, old: impl IntoIterator<Item = Option<usize>>) -> Self {
        self.axes[0] = Some(Axis(old.into_iter().collect()));
        self
    }

    /// The same for each output.
    pub fn outputs(mut self, old: impl IntoIterator<Item = Option<usize>>) -> Self {
        self.axes[1] = Some(Axis(old.into_iter().collect()));
        self
    }

    /// An `old` genome as one of the new network.
    pub fn genome(&self, old: &Genome) -> Result<Genome> {
        Genome::new(self.network.layout(), self.moves(old)?.genome(old.values())?)
    }

    /// An `old` creature as one of the new network. It is owed no late output there.
    pub fn creature(&self, old: &Creature) -> Result<Creature> {
        let (moves, (parts, values)) = (self.moves(&old.genome)?, old.life.state.split());
        let genome = Genome::new(self.network.layout(), moves.genome(old.genome.values())?)?;
        let (steps, values) = move_state(
            &moves,
            &parts,
            &values,
            old.life.state.0.steps,
            [old.genome.values(), genome.values()],
        )?;
        let state = AgentState::new((&self.network.lowered.program(), &moves.parts), steps, values, &genome);
        Ok(Creature { genome, life: Life { state, late_output: Vec::new(), ..old.life.clone() } })
    }

    /// Replaces the layers of `network`, and moves its agents and its own weights to them. Call it between ticks. If it
    /// fails, the network is as it was.
    ///
    /// The network keeps its entity and its `ExecConfig`. Agents keep their entities, rows, state, lineages, traits and
    /// species, and an `Input<N>` or an `Output<N>` is replaced by one of the new width. A perturbed agent, whose noise
    /// follows from the old shapes, gets its weights as a genome of its own.
    pub fn apply(&self, world: &mut World, network: Entity) -> Result<()> {
        self.replace(world, network, true).at(|| place(world, network))
    }

    fn moves(&self, old: &Genome) -> Result<Moves> {
        let widths = [self.network.input().width(), self.network.outputs()];
        for ((axis, width), what) in self.axes.iter().zip(widths).zip(["inputs", "outputs"]) {
            let Some(Axis(axis)) = axis else { continue };
            ensure!(
                axis.len() == width,
                Invalid,
                "the migration lists {} {what}, but the new network has {width}",
                axis.len()
            );
            let mut seen = std::collections::HashSet::new();
            if let Some(twice) = axis.iter().flatten().find(|&old| !seen.insert(old)) {
                return Err(Error::Invalid(format!("the migration lists {twice} twice among its {what}")));
            }
        }
        let tensors =
            old.layout().entries().iter().map(|entry| (&*entry.name, entry.range.start, &entry.shape[..]));
        Moves::new(
            &OldTensors::new(tensors, old.values()),
            self.network.layers(),
            &self.network.lowered,
            self.axes.clone(),
        )
    }

    /// As [`Migration::apply`]. Unless it `keeps_weights`, the layers get the new network's own.
    pub(crate) fn replace(&self, world: &mut World, entity: Entity, keeps_weights: bool) -> Result<()> {
        let old = Blueprint::read(world, entity)?;
        let widths = [old.input().width(), old.outputs()];
        for ((axis, width), what) in self.axes.iter().zip(widths).zip(["inputs", "outputs"]) {
            if let Some(unknown) =
                axis.iter().flat_map(|axis| axis.0.iter().flatten()).find(|&&old| old >= width)
            {
                return Err(Error::Invalid(format!(
                    "the migration lists {unknown} among its {what}, but the network has only {width}, which count from 0"
                )));
            }
        }
        dispatch::place_all(world)?;
        Executors::scope(world, |world, executors| {
            plan::replan_changed(world, [executors.of_entity(entity)])
        })?;
        flush_births(world)?;
        let template = old.genome();
        let moves = self.moves(&template)?;
        let moved = Genome::new(self.network.layout(), moves.genome(template.values())?)?;
        let new =
            if keeps_weights { self.network.clone().with_genome(&moved)? } else { self.network.clone() };
        let new = new.config(world.get::<ExecConfig>(entity).copied().unwrap_or_default());

        let agents = Executors::scope(world, |world, executors| -> Result<_> {
            let network = executors.of_entity(entity);
            let census = world
                .get::<Speciation>(entity)
                .map(|own| own.0.clone().migrated(|genome| moves.genome(genome)))
                .transpose()?;
            let (executor, placement) =
                fill(world, network, &new, &moves, [template.values(), moved.values()], keeps_weights)?;
            #[cfg(feature = "gpu")]
            if let Some(mut resident) = world.get_mut::<crate::components::resident::Resident>(entity) {
                resident.rebuild(network.executor.devices(), |side, values| {
                    [&moves.inputs, &moves.outputs][side].apply(values, widths[side])
                })?;
            }
            world
                .get_mut::<Speciation>(entity)
                .zip(census)
                .into_iter()
                .for_each(|(mut own, census)| own.0 = census);
            (network.executor, network.layout) = (executor, Arc::new(new.layout()));
            (network.seen, network.planned, network.tapped, network.genome_reads) = Default::default();
            let (mut locations, mut detached) = (HashMap::new(), Vec::new());
            follow_slots(world, network, &mut locations);
            world.resource_mut::<LifecycleQueue>().follow(&locations);
            let living = Vec::from_iter(network.occupants().filter(|&occupant| is_alive(world, occupant)));
            for &(agent, at) in &living {
                if world.get::<Brain>(agent).is_some_and(|brain| brain.source() != at.source) {
                    // Without a seat, replacing the brain is no death.
                    let seat = Seat(world.get_mut::<Seat>(agent).and_then(|mut seat| seat.0.take()));
                    detached.push((agent, (Brain::seated(entity, at.source, None), seat)));
                }
            }
            Ok((Vec::from_iter(living.into_iter().map(|(agent, _)| agent)), detached, placement))
        })?;
        let (agents, detached, placement) = agents?;
        world.entity_mut(entity).despawn_related::<Layers>().insert(placement);
        new.insert(world.entity_mut(entity));
        dispatch::place_one(world, entity, [0; 3])?;
        Executors::scope(world, |world, executors| {
            plan::replan_changed(world, [executors.of_entity(entity)])
        })?;
        if let Some(mut speciation) = world.get_mut::<Speciation>(entity).filter(|_| !detached.is_empty()) {
            // The next births give these a species.
            speciation.0.is_started = false;
            world.resource_mut::<LifecycleQueue>().ancestries.push(entity);
        }
        world.try_insert_batch(detached).ok();
        let mut held = world.resource_mut::<HeldOutputs>();
        for agent in &agents {
            held.0
                .get_mut(agent)
                .into_iter()
                .for_each(|(_, values)| *values = moves.outputs.apply(values, widths[1]));
        }
        restored_ports::rearrange(world, &agents, [(&moves.inputs, widths[0]), (&moves.outputs, widths[1])]);
        Ok(())
    }
}

fn move_state(
    moves: &Moves,
    parts: &[StatePart],
    values: &[Vec<f32>],
    steps: u32,
    genomes: [&[f32]; 2],
) -> Result<(u32, StateValues)> {
    if steps == 0 { Ok((0, Vec::new())) } else { moves.state(OldState { parts, values, steps }, genomes) }
}

/// An executor of the `new` network with all the agents of the old, and where it is. `templates` are the old and the new
/// genome of those that have none of their own. If it `detaches` perturbed agents, they get one.
fn fill(
    world: &World,
    old: &mut NetworkState,
    new: &Blueprint,
    moves: &Moves,
    templates: [&[f32]; 2],
    detaches: bool,
) -> Result<(Executor, Placement)> {
    let (mut executor, mut placer) = (Executor::new(old.executor.devices()), Placer::new(new));
    executor.is_resident = old.executor.is_resident;
    placer.placements.extend(world.get::<Placement>(old.entity));
    placer.update(new, &mut executor, [0; 3], true)?;
    if old.executor.agents() > 0 {
        let planned = old.planned()?;
        let (parts, outputs, parameters) = (
            planned.state_parts().to_vec(),
            planned.blueprint.outputs(),
            planned.blueprint.parameters().to_vec(),
        );
        let perturbed = |numbers: &[f32]| {
            let (perturbation, mut genome) = (Perturbation::from_numbers(numbers), templates[0].to_vec());
            parameters
                .iter()
                .enumerate()
                .for_each(|entry| perturbation.add_to(entry, &mut genome[entry.1.genes.clone()]));
            genome
        };
        for source in Source::ALL {
            let target = if source == Source::Perturbed && detaches { Source::Own } else { source };
            let slots = old.executor.pool(source).taken();
            for slots in slots.chunks(neurula_runtime::host_chunk(templates[0].len().max(templates[1].len())))
            {
                let (mut genomes, mut agents) = (Vec::new(), Vec::new());
                old.executor.store_slots(source, slots, &mut |_, agent| {
                    let before = if source == target { agent.genome } else { &perturbed(agent.genome) };
                    let genome = if target == Source::Own { moves.genome(before)? } else { before.to_vec() };
                    let both = if target == Source::Own { [before, &genome] } else { templates };
                    let (position, state) = move_state(moves, &parts, &agent.state, agent.position, both)?;
                    let late_output = moves.outputs.apply(&agent.late_output, outputs);
                    agents.push(StoredAgent {
                        occupant: agent.occupant,
                        genome: &[],
                        position,
                        state,
                        late_output,
                    });
                    genomes.push(genome);
                    Ok(())
                })?;
                let agents =
                    agents.into_iter().zip(&genomes).map(|(agent, genome)| StoredAgent { genome, ..agent });
                executor.restore_agents(target, agents.collect())?;
            }
        }
    }
    executor.restore_rows(old.executor.free_rows().to_vec())?;
    Ok((executor, placer.placements[0]))
}
