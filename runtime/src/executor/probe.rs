//! Looking inside a few agents, without changing how they run.
//!
//! A program reuses its buffers, and keeps none of a layer's activations. So a probe copies an agent's genome and state to a
//! second executor, whose network gives every layer's result, and takes the same step there. The agent's own tick, and all
//! the others', are the same with and without it.

use neurula_tensor::{Result, Source};

use super::{Executor, snapshot::StoredAgent};

impl Executor {
    /// What `tapped` gives for copies of the agents in `slots`, each with its `inputs`. It must have the same genome and state
    /// as this executor, and no agents.
    pub fn probe(
        &mut self,
        tapped: &mut Self,
        source: Source,
        slots: &[u32],
        inputs: &[Vec<f32>],
    ) -> Result<Vec<Vec<f32>>> {
        let (mut genomes, mut agents) = (Vec::new(), Vec::new());
        self.store_slots(source, slots, &mut |_, StoredAgent { occupant, genome, position, state, .. }| {
            genomes.push(genome.to_vec());
            agents.push(StoredAgent { occupant, genome: &[], position, state, late_output: Vec::new() });
            Ok(())
        })?;
        let agents = agents.into_iter().zip(&genomes).map(|(agent, genome)| StoredAgent { genome, ..agent });
        let outputs = tapped
            .restore_agents(source, agents.collect())
            .and_then(|slots| tapped.step(source, &slots, inputs));
        let pool = tapped.pool_mut(source);
        pool.taken().into_iter().for_each(|slot| pool.vacate(slot));
        outputs
    }

    fn step(&mut self, source: Source, slots: &[u32], inputs: &[Vec<f32>]) -> Result<Vec<Vec<f32>>> {
        let (plan, pool, _) = self.parts(source)?;
        pool.begin_tick(true, false);
        for (&slot, input) in slots.iter().zip(inputs) {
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
