//! What a backend must provide.

use std::{any::Any, ops::Range, sync::Arc};

use crate::{Birth, Breeder, Draw, GeneLayout, Program, Recorder, Result, Tensor};

/// Where an agent's weights come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The layers' weights, which all such agents share.
    Shared,
    /// The agent's own genome.
    Own,
    /// The layers' weights with the agent's own [`Perturbation`](crate::Perturbation).
    Perturbed,
}

impl Source {
    /// Each at its own number.
    pub const ALL: [Self; 3] = [Self::Shared, Self::Own, Self::Perturbed];
}

/// How the CPU kernels divide their work. It never changes a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// Whether other threads may help.
    pub multi_core: bool,
    /// The rows in one tile of work, or 0 to choose.
    pub tile_size: usize,
}

/// The agents of one run. Inputs and outputs are `[agent, step, width]`, in this order of agents.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// Each agent's slot. No slot appears twice.
    pub slots: &'a [u32],
    /// How many steps each agent has taken. At 0 its state counts as clean, whatever the slot holds.
    pub positions: &'a [u32],
    /// How many steps each agent takes now.
    pub steps: usize,
    /// How to divide the work.
    pub tuning: Tuning,
}

impl Batch<'_> {
    /// The number of rows in the input and in the output.
    pub fn rows(&self) -> usize {
        self.slots.len() * self.steps
    }
}

/// One agent's states on their way between stages, indexed like [`Program::states`].
pub type Memory = Vec<Vec<f32>>;

/// Work that a device is still doing. Calling it waits, and writes the output.
pub type Pending = Box<dyn FnOnce(&mut [f32]) -> Result<()> + Send + Sync>;

/// One step of some agents: from their ascending slots, their positions and their inputs to their outputs.
pub type Think<'a> = dyn FnMut(&[u32], &[u32], &[f32], &mut [f32]) -> Result<()> + 'a;

/// Plays all the episodes of the agents in a range of slots.
pub type Game<'a> = dyn Fn(Range<usize>, &mut Think<'_>) -> Result<()> + Sync + 'a;

/// Episodes of a task that a GPU can play by itself, for the agents in the first slots.
#[derive(Clone, Copy, Debug)]
pub struct Rollout<'a> {
    /// The task's WGSL.
    pub source: &'a str,
    /// How many agents play.
    pub agents: usize,
    /// How many episodes each plays.
    pub episodes: usize,
    /// The most steps in one.
    pub steps: usize,
    /// The numbers in a state.
    pub state: usize,
    /// The state in which each episode starts.
    pub starts: &'a [f32],
    /// Whether those are given for each agent in turn.
    pub has_own_starts: bool,
    /// Whether the observations are summed.
    pub watches: bool,
}

impl Rollout<'_> {
    /// The numbers in an agent's record: its sums of the reward and of the two descriptors and, if it watches, the
    /// number of its observations, their sums and the sums of their squares.
    pub fn record(&self, observations: usize) -> usize {
        3 + if self.watches { 1 + 2 * observations } else { 0 }
    }
}

/// What can hold a device back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// How fast it reads memory.
    Reading,
    /// How fast it multiplies and adds in `f32`.
    Arithmetic,
}

/// Work that only one [`Limit`] holds back.
pub struct Exercise {
    /// The bytes or the operations in a run.
    pub amount: f64,
    /// What a run returns if it did them all.
    pub expected: f64,
    /// Does them, and waits.
    pub run: Box<dyn FnMut() -> Result<f64> + Send>,
}

/// Hardware that runs programs.
pub trait Device {
    /// Prepares work by which to measure `limit`.
    fn exercise(&self, limit: Limit) -> Result<Exercise>;

    /// Prepares `program` for agents whose weights come from `source`.
    fn stage(&self, program: Arc<Program>, source: Source) -> Result<Box<dyn Stage>>;

    /// The same with a gene pool of this layout, for up to this many parents. Both tell `recorder` how long their work takes.
    fn breeder(
        &self,
        program: Arc<Program>,
        source: Source,
        pool: (Arc<GeneLayout>, usize),
        recorder: &Recorder,
    ) -> Result<Box<dyn Breeder>>;
}

/// A program on a device, with the weights and state of the agents that run it.
///
/// Genomes are whole-network vectors laid end to end, one for each slot named. A stage touches only the
/// parameters and states that its program uses. For a perturbed agent, the numbers of its perturbation stand in.
pub trait Stage: Any + Send + Sync {
    /// Says who is told how long its steps take.
    fn report_to(&mut self, recorder: Recorder);

    /// Sets the shared values of the parameter at `index`.
    fn set_weights(&mut self, index: usize, tensor: &Tensor) -> Result<()>;

    /// Makes room for slots below `slots`, keeping what they hold.
    fn reserve(&mut self, slots: usize) -> Result<()>;

    /// Stores own genomes, rounded to each parameter's dtype.
    fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()>;

    /// Reads own genomes back.
    fn read_genomes(&mut self, slots: &[u32], genomes: &mut [f32]) -> Result<()>;

    /// Makes own genomes from others in the pool, with the help of other threads if `multi_core`.
    fn breed(&mut self, births: &[Birth<'_>], multi_core: bool) -> Result<()>;

    /// Stores the state of agents that come from another stage.
    fn write_memories(&mut self, slots: &[u32], memories: &[Memory]) -> Result<()>;

    /// Reads the state of agents that have taken `positions` steps, each at least one.
    fn read_memories(&mut self, slots: &[u32], positions: &[u32], memories: &mut [Memory]) -> Result<()>;

    /// Whether running `batch` would use the thread pool, so that the caller can enter it just once.
    fn wants_threads(&self, _batch: &Batch<'_>) -> bool {
        false
    }

    /// Grows the caches for `batch`. A run does so by itself, but when several stages run in turn, one that has no room
    /// must say so before the others have advanced.
    fn make_room(&mut self, batch: &Batch<'_>) -> Result<()>;

    /// Starts the program and advances the agents' state. Either `output` is written, or the result says
    /// how to get it later.
    fn start(&mut self, batch: &Batch<'_>, input: &[f32], output: &mut [f32]) -> Result<Option<Pending>>;

    /// Runs only the [lasting steps](Program::lasting_steps), which must not be all of them. That advances
    /// the agents' state, and gives no output.
    fn absorb(&mut self, batch: &Batch<'_>, input: &[f32]) -> Result<()>;

    /// Runs a batch that is not empty, and draws a token from its last row of outputs. `room` has the size of all the
    /// outputs, and may be left as it is.
    fn draw(
        &mut self,
        batch: &Batch<'_>,
        input: &[f32],
        draw: Draw,
        room: &mut [f32],
    ) -> Result<Option<u32>> {
        self.run(batch, input, room)?;
        Ok(draw.choose(&room[room.len() - room.len() / batch.rows()..]))
    }

    /// Has `game` play the agents in the first slots, in ranges that suit the device. Their state does not outlast it.
    fn play(&mut self, agents: usize, tuning: Tuning, game: &Game<'_>) -> Result<()> {
        game(0..agents, &mut |slots, positions, input, output| {
            self.run(&Batch { slots, positions, steps: 1, tuning }, input, output)
        })
    }

    /// Plays a rollout without the host and writes the agents' records. Returns whether it could.
    fn roll_out(&mut self, _rollout: &Rollout<'_>, _records: &mut [f32]) -> Result<bool> {
        Ok(false)
    }

    /// As [`Stage::start`], and waits for the output.
    fn run(&mut self, batch: &Batch<'_>, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.start(batch, input, output)?.map_or(Ok(()), |finish| finish(output))
    }
}
