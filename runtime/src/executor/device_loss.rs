//! What becomes of agents whose GPU has been lost.
//!
//! Shared weights are in the plan, and a client has its agents' perturbations, so those agents go on. State that was on
//! the device starts clean. An agent whose genome was only there is removed.

use neurula_tensor::{Error, Perturbation, PerturbationInternals, Result, Source};

use super::Executor;
use crate::pool::{AgentPool, Occupant};

/// What went with a GPU.
pub struct Loss {
    /// The agents that have lost their genomes, with the slots that they had.
    pub removed: Vec<(u32, Occupant)>,
    /// How many others start from a clean state.
    pub states: usize,
    /// Whether the others could be put on the CPU.
    pub recovery: Result<()>,
}

impl Loss {
    /// What to tell the user, if this many of the removed agents were alive.
    pub fn error(&self, genomes: usize) -> Option<Error> {
        let states = self.states;
        (genomes + states > 0).then(|| {
            Error::Lost(format!(
                "the GPU was lost, and with it the genomes of {genomes} agents and the state of {states} more, which start clean"
            ))
        })
    }
}

impl Executor {
    /// Whether it has a stage on a GPU that has been lost.
    #[inline]
    pub fn has_lost_gpu(&self) -> bool {
        // Asking the device would take much of a resident tick.
        self.pools.iter().any(|pool| pool.on_gpu().next().is_some())
            && self.devices.gpu_is_lost(!self.is_resident)
    }

    /// Says whether the host must have a copy of each genome, as it must of those that go to a GPU unasked. If it cannot,
    /// the network keeps off the GPU.
    #[inline]
    pub fn keep_host_copy(&mut self, is_needed: bool) -> Result<()> {
        let length = self.plan.as_ref().filter(|_| is_needed).map(|plan| plan.whole().genome_length());
        self.pool_mut(Source::Own).keep_host_copy(length).inspect_err(|_| self.shuns_gpu = true)
    }

    /// Leaves no stage on that GPU. The network then needs a replan, which halts it if it is pinned there.
    /// `perturbation` gives that of an agent's owner.
    pub fn leave_lost_gpu(&mut self, perturbation: &dyn Fn(u64) -> Option<Perturbation>) -> Loss {
        let (own, mut removed) = (self.pool(Source::Own), Vec::new());
        if own.host_copy.is_none() && own.on_gpu().any(|program| program.used_parameters().next().is_some()) {
            removed.extend(own.taken().into_iter().map(|slot| (slot, *own.occupant(slot))));
            removed.iter().for_each(|&(slot, _)| self.remove_agent(Source::Own, slot));
            *self.pool_mut(Source::Own) = AgentPool::new(Source::Own);
        }
        let states = self.pools.iter_mut().map(clear_states).sum();
        self.shuns_gpu = true;
        let recovery =
            self.pools.iter_mut().try_for_each(|pool| pool.leave_gpu(&self.devices)).and_then(|()| {
                self.pool_mut(Source::Own).refill_from_host()?;
                let pool = self.pool_mut(Source::Perturbed);
                let numbers = |slot| Some((slot, perturbation(pool.occupant(slot).owner)?.to_numbers()));
                let (slots, numbers): (Vec<_>, Vec<_>) = pool.taken().into_iter().filter_map(numbers).unzip();
                pool.write_genomes(&slots, numbers.as_flattened())
            });
        Loss { removed, states, recovery }
    }
}

/// Returns how many agents had some state on the GPU.
fn clear_states(pool: &mut AgentPool) -> usize {
    if pool.on_gpu().all(|program| program.used_states().next().is_none()) {
        return 0;
    }
    let started = pool.taken().into_iter().filter(|&slot| pool.position(slot) > 0).count();
    pool.positions.fill(0);
    started
}
