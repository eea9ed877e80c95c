//! Looking inside a few agents, without changing how they run.
//!
//! A program reuses its buffers, and keeps none of a layer's activations. So a probe copies an agent's genome and state to a
//! second executor, whose network gives every layer's result, and takes the same step there. The agent's own tick, and all
//! the others', are the same with and without it.

use neurula_tensor::{Pending, Result, Source};

use super::{Executor, snapshot::StoredAgent};
use crate::pool::{Occupant, state_read::StateRead};

/// The copies of some agents, on their way from the stages.
pub struct ProbeRead {
    source: Source,
    /// Each with the steps that it has taken.
    agents: Vec<(Occupant, u32)>,
    genomes: Vec<f32>,
    genome_reads: Vec<Pending>,
    states: StateRead,
}

impl ProbeRead {
    /// Whether [`Executor::probe`] would have to wait for them.
    pub fn is_under_way(&self) -> bool {
        self.states.is_under_way() || self.genome_reads.iter().any(Pending::is_under_way)
    }
}

impl Executor {
    /// Starts to copy the agents in `slots` as they are now.
    pub fn start_probe(&mut self, source: Source, slots: &[u32]) -> Result<ProbeRead> {
        let (plan, pool, _) = self.parts(source)?;
        let agents = slots.iter().map(|&slot| (*pool.occupant(slot), pool.position(slot))).collect();
        let length = slots.len() * plan.whole().stored_length(source);
        let mut genomes =
            neurula_tensor::platform::memory::zeros(length, "the genomes of the probed agents")?;
        let stages = pool.stages.iter_mut().filter(|_| length > 0);
        let genome_reads =
            stages.map(|stage| stage.read_genomes(slots, &mut genomes)).collect::<Result<_>>()?;
        let states = pool.start_states(plan.whole(), slots)?;
        Ok(ProbeRead { source, agents, genomes, genome_reads, states })
    }

    /// What it gives for the agents of `read`, each with its `inputs`. It must have the same genome and state as their own
    /// executor, and no agents.
    pub fn probe(&mut self, read: ProbeRead, inputs: &[&[f32]]) -> Result<Vec<Vec<f32>>> {
        let ProbeRead { source, agents, mut genomes, genome_reads, states } = read;
        genome_reads.into_iter().try_for_each(|stage| stage.wait(&mut genomes))?;
        let length = genomes.len() / agents.len();
        let stored = |(index, ((occupant, position), state))| {
            let genome = &genomes[index * length..][..length];
            StoredAgent { occupant, genome, position, state, late_output: Vec::new() }
        };
        let agents = agents.into_iter().zip(states.wait()?).enumerate().map(stored).collect();
        let outputs = self.restore_agents(source, agents).and_then(|slots| self.step(source, &slots, inputs));
        let pool = self.pool_mut(source);
        pool.taken().into_iter().for_each(|slot| pool.vacate(slot));
        outputs
    }

    fn step(&mut self, source: Source, slots: &[u32], inputs: &[&[f32]]) -> Result<Vec<Vec<f32>>> {
        let (plan, pool, _) = self.parts(source)?;
        pool.begin_tick(true, false);
        for (&slot, &input) in slots.iter().zip(inputs) {
            let steps = input.len() / plan.input.width();
            plan.require_context(pool.position(slot), steps)?;
            pool.batches.join(slot, steps)?.expect("no one is barred").extend(input);
        }
        let (plan, pool, devices) = self.parts(source)?;
        let wants_threads = pool.batches.wants_threads(plan, &pool.stages);
        let mut start = || pool.batches.start(plan, &mut pool.stages, &mut pool.positions);
        if wants_threads { devices.enter(start) } else { start() }?;
        pool.finish_due()?;
        Ok(slots
            .iter()
            .map(|&slot| pool.due(slot, std::iter::empty()).expect("it ran").values.to_vec())
            .collect())
    }
}
