//! Reading genomes from ordinary systems.
//!
//! A genome on a GPU is not waited for. Those that a system has asked for are read together when it ends, and their copies are
//! kept for as long as someone goes on asking.

use std::collections::BTreeMap;

use bevy_ecs::{entity_disabling::Disabled, prelude::*, query::Allow, system::SystemParam};
use neurula_runtime::{GenomeCopy, host_chunk};
use neurula_tensor::{Context, Error, Place, Result, Source};

use super::genome::Genome;
use crate::{
    components::{brain::Brain, seat::Seat},
    resources::{
        executors::{Executors, ExecutorsResource},
        lifecycle_queue::AgentLocation,
    },
};

/// The ticks for which a copy from a GPU is kept after it was last asked for.
const KEPT_TICKS: u64 = 64;

/// A system parameter that reads living agents' genomes, and never stalls the GPU unless it is told to.
///
/// ```
/// # use {bevy_ecs::prelude::*, neurula_systems::dna::Genomes};
/// #[derive(Component)]
/// struct Suitor(Entity);
///
/// fn court(mut genomes: Genomes, courted: Query<(Entity, &Suitor)>) -> Result {
///     for (agent, suitor) in &courted {
///         if genomes.distance(agent, suitor.0)?.is_some_and(|distance| distance < 3.0) {
///             println!("{agent} accepts {}", suitor.0);
///         }
///     }
///     Ok(())
/// }
/// # bevy_ecs::system::assert_is_system::<(), Result, _>(court);
/// ```
#[derive(SystemParam)]
pub struct Genomes<'w, 's> {
    executors: ResMut<'w, ExecutorsResource>,
    agents: Query<'w, 's, (&'static Brain, &'static Seat), Allow<Disabled>>,
    /// By network: the slots whose reads have yet to start.
    wanted: Local<'s, BTreeMap<u32, Vec<u32>>>,
}

impl std::fmt::Debug for Genomes<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Genomes").finish_non_exhaustive()
    }
}

impl Genomes<'_, '_> {
    /// The genome of `agent`, or `None` if it has not been born or has died. One that is on a GPU is also `None` until it has
    /// arrived, which is usually by the next tick: ask again.
    pub fn get(&mut self, agent: Entity) -> Result<Option<Genome>> {
        self.read(agent, false).at(|| Place::Agent(agent.to_string()))
    }

    /// As [`Genomes::get`], but it waits for the GPU. Use this where a run must repeat.
    pub fn wait(&mut self, agent: Entity) -> Result<Option<Genome>> {
        self.read(agent, true).at(|| Place::Agent(agent.to_string()))
    }

    /// The [distance](Genome::distance) between two agents, once [`Genomes::get`] has both.
    pub fn distance(&mut self, a: Entity, b: Entity) -> Result<Option<f32>> {
        self.get(a)?.zip(self.get(b)?).map(|(a, b)| a.distance(&b)).transpose()
    }

    fn read(&mut self, agent: Entity, waits: bool) -> Result<Option<Genome>> {
        let Ok((brain, &Seat(Some(at)))) = self.agents.get(agent) else { return Ok(None) };
        let executors = self
            .executors
            .0
            .as_deref_mut()
            .ok_or_else(|| Error::Missing("neurula is in the middle of a tick".into()))?;
        if at.source != Source::Own {
            let network = executors.network(at.network).planned()?.blueprint.clone();
            return Ok(Some(
                brain
                    .perturbation()
                    .into_iter()
                    .try_fold(network, |network, own| network.perturbed(own))?
                    .genome(),
            ));
        }
        let Some(copy) = copy(executors, at, waits)? else {
            self.wanted.entry(at.network).or_default().push(at.slot);
            return Ok(None);
        };
        Ok(copy
            .get()
            .map(|values| Genome::whole(executors.network(at.network).layout.clone(), values.clone())))
    }
}

/// The copy of an agent's own genome, which may still be empty, unless a read must be started for it.
fn copy(executors: &mut Executors, at: AgentLocation, waits: bool) -> Result<Option<GenomeCopy>> {
    let network = executors.network(at.network);
    let (length, pool, reads) =
        (network.layout.len(), network.executor.pool_mut(Source::Own), &mut network.genome_reads);
    if pool.is_on_host() {
        return Ok(pool.copy_genomes(&[at.slot], length)?.pop());
    }
    let copy = if waits { pool.copy_genomes(&[at.slot], length)?.pop() } else { pool.genome_copy(at.slot) };
    if copy.as_ref().is_none_or(|copy| copy.get().is_none()) {
        reads.poll().inspect_err(|_| reads.kept.clear())?;
    }
    reads.kept.extend(copy.clone().map(|copy| (at.row, (copy, network.tick))));
    Ok(copy)
}

impl Drop for Genomes<'_, '_> {
    fn drop(&mut self) {
        let Some(executors) = self.executors.0.as_deref_mut() else { return };
        for (network, mut slots) in std::mem::take(&mut *self.wanted) {
            let network = executors.network(network);
            let (length, pool, reads) =
                (network.layout.len(), network.executor.pool_mut(Source::Own), &mut network.genome_reads);
            slots.sort_unstable();
            slots.dedup();
            for slots in slots.chunks(host_chunk(length)) {
                let read = pool.start_copies(slots, length);
                let copies = slots.iter().zip(read.iter().flat_map(|read| &read.copies));
                reads.kept.extend(
                    copies.map(|(&slot, copy)| (pool.occupant(slot).row, (copy.clone(), network.tick))),
                );
                reads.under_way.push(read);
            }
        }
        for network in executors.iter_mut() {
            let (reads, tick) = (&mut network.genome_reads, network.tick);
            reads.kept.retain(|_, (_, asked)| tick.abs_diff(*asked) < KEPT_TICKS);
            reads.under_way.retain(|read| read.is_err() || !reads.kept.is_empty());
        }
    }
}
