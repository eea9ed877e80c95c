//! A program on a device, as six small traits.
//!
//! A stage holds a program's weights and its agents' genomes and state, each agent in a slot. Running it, storing weights
//! and state, breeding, sampling tokens, playing episodes and making generations are separate concerns, and a backend
//! implements each by itself. A stage touches only the parameters and states that its program uses.

use std::{ops::Range, sync::Arc};

use super::{
    batch::{Batch, Tuning},
    birth::Birth,
    gene_layout::GeneLayout,
    gene_pool::GenePool,
    pending::Pending,
    rollout::{HostRollout, Rollout},
    sampling::TokenSampling,
};
use crate::{Result, Tensor, Wiring};

/// All that a backend provides for a program.
pub trait Stage: Forward + Storage + Genomes + Sampling + Rollouts + Generations + Send + Sync {}

impl<T: Forward + Storage + Genomes + Sampling + Rollouts + Generations + Send + Sync> Stage for T {}

/// Running the program.
pub trait Forward {
    /// Whether running `batch` would use the thread pool, so that the caller can enter it just once.
    fn wants_threads(&self, _batch: &Batch<'_>) -> bool {
        false
    }

    /// Grows the caches for `batch`. A run does so by itself, but when several stages run in turn, one that has no room
    /// must say so before the others have advanced.
    fn make_room(&mut self, batch: &Batch<'_>) -> Result<()>;

    /// Starts the program, which advances the agents' state and gives their `output`.
    fn start(&mut self, batch: &Batch<'_>, input: &[f32], output: &mut [f32]) -> Result<Pending>;

    /// Runs only the [lasting steps](crate::Program::lasting_steps), which must not be all of them. That advances the
    /// agents' state, and gives no output.
    fn prefill(&mut self, batch: &Batch<'_>, input: &[f32]) -> Result<()>;

    /// Starts the program, and waits for the output.
    fn run(&mut self, batch: &Batch<'_>, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.start(batch, input, output)?.wait(output)
    }
}

/// One agent's states on their way between stages, indexed like [`Program::states`](crate::Program::states).
pub type StateValues = Vec<Vec<f32>>;

/// The shared weights, the slots, and the state in them.
pub trait Storage {
    /// Sets the shared values of the parameter at `index`.
    fn set_weights(&mut self, index: usize, tensor: &Tensor) -> Result<()>;

    /// Makes room for slots below `slots`, keeping what they hold.
    fn reserve(&mut self, slots: usize) -> Result<()>;

    /// Stores the state of agents that come from another stage.
    fn write_states(&mut self, slots: &[u32], states: &[StateValues]) -> Result<()>;

    /// Reads the state at `index`, end to end, of agents that have taken `positions` steps, each at least one.
    fn read_state(
        &mut self,
        index: usize,
        slots: &[u32],
        positions: &[u32],
        values: &mut [f32],
    ) -> Result<Pending>;
}

/// The agents' own weights.
///
/// Genomes are whole-network vectors laid end to end, one for each slot named. For a perturbed agent, the numbers of its
/// perturbation stand in.
pub trait Genomes {
    /// Stores them, rounded to each parameter's dtype.
    fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()>;

    /// Reads them back.
    fn read_genomes(&mut self, slots: &[u32], genomes: &mut [f32]) -> Result<Pending>;

    /// Gets any memory that genomes may grow into in so many `rounds` of [`Genomes::breed`], so that none of those lacks it.
    fn reserve_growth(&mut self, _rounds: usize) -> Result<()> {
        Ok(())
    }

    /// Makes genomes from others in the pool, with the help of other threads if `multi_core`.
    fn breed(&mut self, births: &[Birth<'_>], multi_core: bool) -> Result<()>;
}

/// Choosing a token where its logits are.
pub trait Sampling {
    /// Runs a batch that is not empty, and samples a token from its last row of logits. `output` has the size of all the
    /// logits, and gets the token as its first number: NaN if the logits are not sound.
    fn sample(
        &mut self,
        batch: &Batch<'_>,
        input: &[f32],
        sampling: TokenSampling,
        output: &mut [f32],
    ) -> Result<Pending>;
}

/// Playing whole episodes with the agents in the first slots. Their state does not outlast them.
pub trait Rollouts: Forward {
    /// Has `rollout` play the agents on the host, in ranges that suit the device.
    fn play(&mut self, agents: usize, tuning: Tuning, rollout: &HostRollout<'_>) -> Result<()> {
        rollout(0..agents, &mut |slots, positions, input, output| {
            self.run(&Batch { slots, positions, steps: 1, tuning }, input, output)
        })
    }

    /// Plays `rollout` without the host and gives the agents' records for [`Pending::show`], if the device can.
    fn roll_out(&mut self, _rollout: &Rollout<'_>) -> Result<Option<Pending>> {
        Ok(None)
    }
}

/// Filling the slots with the members of a generation.
pub trait Generations {
    /// Gives the stage a gene pool for up to `max_parents`. The other methods may panic without one.
    fn open_gene_pool(&mut self, layout: Arc<GeneLayout>, max_parents: usize) -> Result<()>;

    /// What members are made from.
    fn gene_pool(&mut self) -> &mut dyn GenePool;

    /// Writes the tensors that evolve, or the perturbations, of `members` into reserved slots from `first_slot` on.
    fn make_members(&mut self, members: Range<usize>, first_slot: usize) -> Result<()>;

    /// Gives the own genomes in the first slots one of `wirings` each, for the parameter at `index`. They must follow its
    /// rules. It needs no gene pool.
    fn write_wirings(&mut self, index: usize, wirings: &[Wiring]) -> Result<()>;

    /// Gives the own genomes in this many first slots one value of the parameter at `index`, which does not evolve.
    fn broadcast(&mut self, index: usize, tensor: &Tensor, slots: usize) -> Result<()>;
}
