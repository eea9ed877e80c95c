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
        self.migrate(plan).inspect_err(|error| self.halt(error.clone()))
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
