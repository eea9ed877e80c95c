//! Running the agents.
//!
//! A simulation begins a tick, enters each agent's input in its pool's batches, starts them, and takes the outputs that
//! are due. A client with one array of inputs runs the first slots in a single call. Both ways count each agent's steps
//! and keep to the plan's context.

use neurula_tensor::{Error, Result, Source, ensure, platform::CAN_WAIT};

use super::Executor;
use crate::{
    plan::Plan,
    pool::{AgentPool, batches::Wanted},
};

/// Fails if a browser would have to wait for the GPU in a run of `plan`.
#[inline]
fn admit(plan: &Plan, is_late: bool) -> Result<()> {
    let awaited = &plan.segments[..plan.segments.len() - usize::from(is_late)];
    ensure!(
        CAN_WAIT || awaited.iter().all(|segment| segment.backend != neurula_tensor::Backend::Gpu),
        Unsupported,
        "a browser cannot wait for the GPU's outputs; use a network with `OneTickLate` or `Resident` and no CPU layer after a \
         GPU one, or the CPU"
    );
    Ok(())
}

impl Executor {
    /// Empties the batches. If `is_late`, this tick's outputs will be due in the next.
    ///
    /// It fails if a browser would have to wait for the GPU. The agents then sit the tick out, and no output is lost.
    #[inline]
    pub fn begin_tick(&mut self, is_late: bool) -> Result<()> {
        #[cfg(feature = "gpu")]
        self.resident.resting.iter_mut().for_each(Vec::clear);
        if !CAN_WAIT && self.pools.iter().any(|pool| pool.batches.is_under_way()) {
            self.sits_out = true;
            self.pools.iter_mut().for_each(AgentPool::skip_tick);
            let cause = "it sits this tick out, because the GPU has not finished the last; tick when `Hardware::is_ready`";
            return Err(Error::Device(cause.into()));
        }
        self.pools.iter_mut().for_each(|pool| pool.begin_tick(!self.is_resident, is_late));
        let admitted =
            self.plan.iter().filter(|_| !self.is_resident).try_for_each(|plan| admit(plan, is_late));
        self.sits_out = admitted.is_err();
        admitted
    }

    /// Whether the tick could not [begin](Executor::begin_tick).
    #[inline]
    pub fn sits_out(&self) -> bool {
        !CAN_WAIT && self.sits_out
    }

    /// Whether this tick has inputs to take from the host, or outputs to give it.
    #[inline]
    pub fn has_host_work(&self) -> bool {
        (!self.is_resident && self.agents() > 0) || self.has_overdue()
    }

    /// Whether the last tick's outputs are due in this one.
    #[inline]
    pub fn has_overdue(&self) -> bool {
        self.pools.iter().any(AgentPool::has_overdue)
    }

    /// As [`Executor::running`], if inputs come from the host.
    #[inline(always)]
    pub fn hosted(&mut self, source: Source) -> Option<(&Plan, &mut AgentPool)> {
        if self.is_resident || self.sits_out() { None } else { self.running(source) }
    }

    /// Whether [`Executor::start`] should be called in the thread pool.
    pub fn wants_threads(&self) -> bool {
        self.plan
            .as_ref()
            .is_some_and(|plan| self.pools.iter().any(|pool| pool.batches.wants_threads(plan, &pool.stages)))
    }

    /// Starts the batches, and does not wait for the GPU. A pool that fails does not keep the others from running.
    pub fn start(&mut self, report: &mut dyn FnMut(Error)) {
        for source in Source::ALL {
            if let Some((plan, pool)) = self.hosted(source)
                && let Err(error) = pool.batches.start(plan, &mut pool.stages, &mut pool.positions)
            {
                self.note_failure(&error);
                report(error);
            }
        }
    }

    /// Waits for the outputs that are [due](AgentPool::due) in this tick.
    pub fn finish_due(&mut self, report: &mut dyn FnMut(Error)) {
        self.pools.iter_mut().filter_map(|pool| pool.finish_due().err()).for_each(report);
    }

    /// Gives the agents in this many first slots a clean state.
    pub fn reset_first(&mut self, source: Source, agents: usize) {
        self.pool_mut(source).positions[..agents].fill(0);
    }

    /// Fails unless the agents in this many first slots may take `steps` more.
    pub fn require_context(&mut self, source: Source, agents: usize, steps: usize) -> Result<()> {
        let (plan, pool, _) = self.parts(source)?;
        plan.require_context(pool.positions[..agents].iter().copied().max().unwrap_or(0), steps)
    }

    /// Takes the agents in this many first slots through `input`, which is `[agent, step, width]` and not empty, and waits.
    /// The caller may take the outputs, or leave their memory for the next run.
    pub fn run_first(
        &mut self,
        source: Source,
        agents: usize,
        input: &[f32],
        wanted: Wanted,
    ) -> Result<&mut Vec<f32>> {
        self.run_slots(source, 0..agents as u32, input, wanted)
    }

    /// The same for any `slots`.
    pub(crate) fn run_slots(
        &mut self,
        source: Source,
        slots: impl ExactSizeIterator<Item = u32> + Clone,
        input: &[f32],
        wanted: Wanted,
    ) -> Result<&mut Vec<f32>> {
        let (plan, AgentPool { batches, stages, positions, .. }, devices) = self.parts(source)?;
        admit(plan, false)?;
        let steps = input.len() / slots.len() / plan.input.width();
        plan.require_context(slots.clone().map(|slot| positions[slot as usize]).max().unwrap_or(0), steps)?;
        batches.enter_only(slots, steps);
        let wants_threads = batches.wants_threads(plan, stages);
        let mut run = || batches.run_only(input, plan, stages, positions, wanted);
        let ran = if wants_threads { devices.enter(run) } else { run() };
        ran.inspect_err(|error| self.note_failure(error))?;
        Ok(self.last_outputs(source))
    }

    /// Whether such a run has moved its agents' state on since this was last asked. One that failed cannot then be repeated.
    pub fn take_advance(&mut self, source: Source) -> bool {
        self.pool_mut(source).batches.take_advance()
            && self.plan.as_ref().is_some_and(|plan| plan.uses_positions)
    }

    /// Those outputs again, after a run that has worked.
    pub fn last_outputs(&mut self, source: Source) -> &mut Vec<f32> {
        self.pool_mut(source).batches.only_output()
    }
}
