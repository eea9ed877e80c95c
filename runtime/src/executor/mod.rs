//! One network's plan and agents.
//!
//! The executor has a pool for each source of weights, and keeps their stages in step with the plan. A step that fails
//! changes nothing, so that a client can report it and try again. This file has the plan and what is read of it; each child
//! adds one job: replans, births, ticks, the choice of backend, snapshots, frames, probes, residency and the loss of a GPU.

pub mod backend_choice;
mod births;
pub mod device_loss;
pub mod frame;
pub mod probe;
mod replan;
#[cfg(feature = "gpu")]
mod resident;
pub mod snapshot;
mod ticks;

use neurula_tensor::{Error, Result, Source};

use crate::{
    devices::Devices,
    plan::Plan,
    pool::{AgentPool, slots::SlotAllocator},
};

/// A network that is ready to run, with its agents.
pub struct Executor {
    devices: Devices,
    /// The last plan that worked. The pools' stages belong to it.
    plan: Option<Plan>,
    /// Why the network as it is now cannot run. While this is set, nothing does.
    halted: Option<Error>,
    /// Indexed by [`Source`].
    pools: [AgentPool; 3],
    rows: SlotAllocator,
    /// Whether the GPU has failed it, after which it no longer chooses that.
    shuns_gpu: bool,
    /// Whether inputs and outputs stay on the GPU.
    pub is_resident: bool,
    /// Whether it cannot run in this tick, because a browser would have to wait for the GPU.
    sits_out: bool,
    /// The reads of a replan that a browser could not wait for.
    #[cfg(feature = "gpu")]
    replay: neurula_shaders::Replay,
    /// The rows of the resident buffers that are still as a dead agent left them.
    stale_rows: Vec<u32>,
    /// The ticks since it last looked for memory to give back.
    ticks_unchecked: u32,
    #[cfg(feature = "gpu")]
    resident: resident::Scratch,
}

impl Executor {
    /// With no plan yet.
    pub fn new(devices: &Devices) -> Self {
        Self {
            devices: devices.clone(),
            plan: None,
            halted: None,
            pools: Source::ALL.map(AgentPool::new),
            rows: SlotAllocator::default(),
            shuns_gpu: false,
            is_resident: false,
            sits_out: false,
            #[cfg(feature = "gpu")]
            replay: Default::default(),
            stale_rows: Vec::new(),
            ticks_unchecked: 0,
            #[cfg(feature = "gpu")]
            resident: resident::Scratch::default(),
        }
    }

    /// With `plan`, and this many agents on its shared weights.
    pub fn shared(devices: &Devices, plan: Plan, agents: usize) -> Result<Self> {
        let mut executor = Self::new(devices);
        executor.replan(plan)?;
        executor.set_shared_agents(agents).map(|()| executor)
    }

    /// What it runs on.
    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    /// The last plan that worked.
    #[inline]
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }

    /// Why it cannot run, if it cannot.
    #[inline]
    pub fn halted(&self) -> Option<&Error> {
        self.halted.as_ref()
    }

    /// Stops it until a replan works. Its agents keep their genomes and state.
    pub fn halt(&mut self, error: Error) {
        self.note_failure(&error);
        self.halted = Some(error);
    }

    fn note_failure(&mut self, error: &Error) {
        self.shuns_gpu |= matches!(error.cause(), Error::Device(_));
    }

    /// How many agents it has.
    #[inline]
    pub fn agents(&self) -> usize {
        self.rows.in_use()
    }

    /// The agents whose weights come from `source`.
    #[inline(always)]
    pub fn pool(&self, source: Source) -> &AgentPool {
        &self.pools[source as usize]
    }

    /// The same, for reading and writing their genomes and for resetting them.
    #[inline(always)]
    pub fn pool_mut(&mut self, source: Source) -> &mut AgentPool {
        &mut self.pools[source as usize]
    }

    /// The plan and the pool of `source`, unless it is halted or has no plan.
    #[inline(always)]
    pub fn running(&mut self, source: Source) -> Option<(&Plan, &mut AgentPool)> {
        Some((self.plan.as_ref().filter(|_| self.halted.is_none())?, &mut self.pools[source as usize]))
    }

    /// As [`Executor::running`], with the devices, or why it cannot run.
    pub(crate) fn parts(&mut self, source: Source) -> Result<(&Plan, &mut AgentPool, &Devices)> {
        self.halted.clone().map_or(Ok(()), Err)?;
        let plan =
            self.plan.as_ref().ok_or_else(|| Error::Missing("the network has not been planned".into()))?;
        Ok((plan, &mut self.pools[source as usize], &self.devices))
    }
}
