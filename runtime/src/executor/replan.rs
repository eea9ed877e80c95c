//! Moving a network's agents to a new plan.
//!
//! Stages whose program is unchanged stay, and repack only the tensors that differ. All other stages are prepared before
//! any is adopted, so a replan that fails leaves every genome and state where it was.

use neurula_tensor::{Backend, Result, Source, Tensor};

use super::Executor;
use crate::{
    devices::Devices,
    plan::Plan,
    pool::{AgentPool, slots::SlotAllocator},
};

impl Executor {
    /// Fails if its agents could not go on under `plan`.
    pub fn require_fit(&self, plan: &Plan) -> Result<()> {
        self.plan.iter().filter(|_| self.agents() > 0).try_for_each(|old| plan.require_shapes_of(old))
    }

    /// Moves the agents to `plan`. Stages whose program is unchanged stay. On failure it halts, and the agents' genomes and
    /// state stay where they were.
    pub fn replan(&mut self, plan: Plan) -> Result<()> {
        self.halted = None;
        #[cfg(feature = "gpu")]
        let migrated = self.attempt_migration(plan);
        #[cfg(not(feature = "gpu"))]
        let migrated = self.migrate(plan);
        migrated.inspect_err(|error| self.halt(error.clone()))
    }

    /// In a browser, a replan that reads from the GPU works at a later attempt. The agents are halted until then, so what was
    /// read stays true, unless a genome is written meanwhile.
    #[cfg(feature = "gpu")]
    fn attempt_migration(&mut self, plan: Plan) -> Result<()> {
        let mut replay = std::mem::take(&mut self.replay);
        for pool in &mut self.pools {
            if std::mem::take(&mut pool.is_edited) {
                replay = Default::default();
            }
        }
        let migrated = replay.is_ready().then(|| replay.attempt(|| self.migrate(plan))).flatten();
        self.replay = replay;
        let cause = "its agents are on their way from the GPU, and go on when they have arrived";
        migrated.unwrap_or_else(|| Err(neurula_tensor::Error::Device(cause.into())))
    }

    fn migrate(&mut self, plan: Plan) -> Result<()> {
        plan.segments
            .iter()
            .try_for_each(|segment| segment.blame(self.devices.device(segment.backend).map(drop)))?;
        self.require_fit(&plan)?;
        if self.agents() == 0 {
            (self.pools, self.rows) = (Source::ALL.map(AgentPool::new), SlotAllocator::default());
        } else {
            let [shared, own, perturbed] =
                self.pools.each_mut().map(|pool| pool.prepare(&plan, &self.devices));
            self.pools
                .iter_mut()
                .zip([shared?, own?, perturbed?])
                .for_each(|(pool, stages)| pool.adopt(stages));
        }
        let plan = self.plan.insert(plan);
        self.pools.iter_mut().try_for_each(|pool| pool.update_weights(plan, &self.devices))
    }

    /// Runs on other `devices` from its next replan on, which takes the agents off the GPU that they are on.
    pub fn set_devices(&mut self, devices: &Devices) {
        (self.devices, self.shuns_gpu) = (devices.clone(), false);
        let stages = self.pools.iter_mut().flat_map(|pool| &mut pool.stages);
        stages.for_each(|stage| stage.is_retired |= stage.backend == Backend::Gpu);
    }

    /// Replaces the shared weights by others of the same shapes and dtypes, with no replan.
    pub(crate) fn set_tensors(&mut self, tensors: &[Tensor]) -> Result<()> {
        let Some(plan) = &mut self.plan else { return Ok(()) };
        plan.tensors.clone_from_slice(tensors);
        self.pools.iter_mut().try_for_each(|pool| pool.update_weights(plan, &self.devices))
    }
}
