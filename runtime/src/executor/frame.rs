//! An executor's agents at one moment, to go back to.
//!
//! A frame shares each genome with the other frames that have it. Going back writes only the genomes that are no longer in
//! their slots, so both ways cost little more than the agents' state.

use std::sync::Arc;

use neurula_tensor::{Result, Source, StateValues};

use super::{Executor, births::make_room};
use crate::pool::{AgentPool, Occupant, genome_copies::GenomeCopy, host_chunk, slots::SlotAllocator};

/// All that an executor has of its agents.
pub struct ExecutorFrame {
    /// By source.
    pools: [Vec<FramedAgent>; 3],
    rows: SlotAllocator,
    stale_rows: Vec<u32>,
}

/// As a [`StoredAgent`](super::snapshot::StoredAgent).
struct FramedAgent {
    occupant: Occupant,
    genome: Option<GenomeCopy>,
    position: u32,
    state: StateValues,
    late_output: Vec<f32>,
}

impl ExecutorFrame {
    /// Its agents, the dead that still had their slots included.
    pub fn occupants(&self) -> impl Iterator<Item = (Source, &Occupant)> {
        let pools = Source::ALL.into_iter().zip(&self.pools);
        pools.flat_map(|(source, agents)| agents.iter().map(move |agent| (source, &agent.occupant)))
    }
}

impl Executor {
    /// Its agents as they are now. This waits for the GPU.
    pub fn frame(&mut self) -> Result<ExecutorFrame> {
        let [shared, own, perturbed] = Source::ALL.map(|source| self.frame_pool(source));
        Ok(ExecutorFrame {
            pools: [shared?, own?, perturbed?],
            rows: self.rows.clone(),
            stale_rows: self.stale_rows.clone(),
        })
    }

    fn frame_pool(&mut self, source: Source) -> Result<Vec<FramedAgent>> {
        let (plan, pool, _) = self.parts(source)?;
        pool.batches.finish()?;
        let (slots, length) = (pool.taken(), plan.whole().stored_length(source));
        let mut genomes = pool.copy_genomes(if length > 0 { &slots } else { &[] }, length)?.into_iter();
        let mut agents = Vec::with_capacity(slots.len());
        for slots in slots.chunks(host_chunk(pool.longest_state(plan.whole()))) {
            for (&slot, state) in slots.iter().zip(pool.read_states(plan.whole(), slots)?) {
                agents.push(FramedAgent {
                    occupant: *pool.occupant(slot),
                    genome: genomes.next(),
                    position: pool.position(slot),
                    state,
                    late_output: pool.late_output(slot).to_vec(),
                });
            }
        }
        Ok(agents)
    }

    /// Makes room for the agents of `frame`, and changes nothing else.
    pub fn make_room_for(&mut self, frame: &ExecutorFrame) -> Result<()> {
        for (source, agents) in
            Source::ALL.into_iter().zip(&frame.pools).filter(|(_, agents)| !agents.is_empty())
        {
            let (plan, pool, devices) = self.parts(source)?;
            make_room(plan, pool, agents.len().saturating_sub(pool.agents()), devices)?;
        }
        Ok(())
    }

    /// Has just the agents of `frame`, which must fit its plan and [have room](Executor::make_room_for). Slots change.
    /// `owner` gives the number by which the client now knows each.
    ///
    /// If the device fails, it has them all the same, as it would have if the device had failed afterwards.
    pub fn rewind(&mut self, frame: &ExecutorFrame, owner: &mut dyn FnMut(&Occupant) -> u64) -> Result<()> {
        let mut written = Ok(());
        for (source, agents) in Source::ALL.into_iter().zip(&frame.pools) {
            let (plan, pool, _) = self.parts(source)?;
            let (slots, lost) = reseat(pool, agents, frame.rows.end, owner);
            written = written.and(write(pool, agents, &slots, &lost, plan.outputs));
        }
        (self.rows, self.stale_rows) = (frame.rows.clone(), frame.stale_rows.clone());
        written
    }
}

/// Leaves just `agents` in `pool`. Returns their slots, and the indices of those whose genomes are not there.
fn reseat(
    pool: &mut AgentPool,
    agents: &[FramedAgent],
    rows: usize,
    owner: &mut dyn FnMut(&Occupant) -> u64,
) -> (Vec<u32>, Vec<usize>) {
    let mut by_row = vec![None; rows];
    (0..).zip(agents).for_each(|(index, agent)| by_row[agent.occupant.row as usize] = Some(index));
    let mut slots = vec![None; agents.len()];
    pool.drop_outputs();
    for slot in pool.taken() {
        let is_there = |&index: &usize| match &agents[index].genome {
            Some(genome) => pool.genome_copy(slot).is_some_and(|copy| Arc::ptr_eq(&copy, genome)),
            None => true,
        };
        match by_row.get(pool.occupant(slot).row as usize).copied().flatten().filter(is_there) {
            Some(index) => slots[index] = Some(slot),
            None => pool.vacate(slot),
        }
    }
    let lost = Vec::from_iter((0..agents.len()).filter(|&index| slots[index].is_none()));
    let slots = Vec::from_iter(slots.into_iter().map(|slot| slot.unwrap_or_else(|| pool.slots.take())));
    pool.active.touched = None;
    for (agent, &slot) in agents.iter().zip(&slots) {
        pool.occupy(slot, Occupant { owner: owner(&agent.occupant), ..agent.occupant });
    }
    (slots, lost)
}

/// Gives the `slots` of `agents` their states and outputs, and the `lost` ones their genomes.
fn write(
    pool: &mut AgentPool,
    agents: &[FramedAgent],
    slots: &[u32],
    lost: &[usize],
    outputs: usize,
) -> Result<()> {
    let genomes =
        Vec::from_iter(lost.iter().filter_map(|&index| Some((slots[index], agents[index].genome.as_ref()?))));
    let length = genomes.first().and_then(|(_, genome)| genome.get()).map_or(0, Vec::len);
    for genomes in genomes.chunks(host_chunk(length)) {
        let (slots, values): (Vec<u32>, Vec<&[f32]>) = genomes
            .iter()
            .map(|(slot, genome)| (*slot, &genome.get().expect("it was waited for")[..]))
            .unzip();
        pool.write_genomes(&slots, &values.concat())?;
        genomes.iter().for_each(|(slot, genome)| pool.copies.add(*slot, genome));
    }
    for (agent, &slot) in agents.iter().zip(slots).filter(|(agent, _)| !agent.late_output.is_empty()) {
        pool.batches.owe(slot, &agent.late_output, outputs)?;
    }
    pool.write_states(
        agents.iter().zip(slots).map(|(agent, &slot)| (slot, agent.position, agent.state.clone())),
    )
}
