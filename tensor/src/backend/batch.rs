//! The agents that one run of a program takes, and where their weights come from.
//!
//! A stage keeps each agent's genome and state in a numbered slot. A batch names the slots that run now, and says how far
//! each agent has come. Nothing about a batch is part of a program, so its size and length can change on every run.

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
