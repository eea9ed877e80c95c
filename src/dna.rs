//! The DNA system: flatten, restore and compare the parameters of networks and agents.
//!
//! | To | See |
//! | --- | --- |
//! | read and write genomes | [`flatten`], [`restore`], [`Genome`], [`learned`] |
//! | read them from an ordinary system | [`Genomes`] |
//! | read and write what an agent remembers | [`state`], [`set_state`] |
//! | take an agent out of its world, or move it to a new network | [`Creature`], [`Migration`] |
//! | see what changed between two networks | [`diff`], [`compare`], [`Comparison`], [`Finding`] |
//! | see where they behave differently | [`behaviour`] |
//! | measure a population, and find its species | [`Population`] |
//! | show a comparison in a browser | [`Page`] |
//!
//! The functions that take a world work on demand, between ticks or from an exclusive system. An agent with shared
//! weights stands for its network. Asking about an agent that is not born yet resolves the waiting births, and so
//! does [`restore`].

use bevy_ecs::prelude::{Entity, World};
pub use neurula_systems::dna::{
    AgentState, Creature, Entry, Genome, Genomes, Layout, Migration, flatten, layout, learned, restore,
    set_state, state,
};
use neurula_tensor::ensure;

pub use crate::analysis::{
    Behaviour, Comparison, Distance, Distances, Divergence, Diversity, Event, Finding, Genes, Group,
    OptionDiff, Page, Parameters, Picture, Population, Report, Series, TensorDiff, Trajectory, diff,
};
use crate::{Blueprint, Hardware, Result, Sequences};

/// Compares two networks or agents, tensor by tensor and in total.
pub fn compare(world: &mut World, a: Entity, b: Entity) -> Result<Report> {
    Ok(diff(&Blueprint::of(world, a)?, &Blueprint::of(world, b)?))
}

/// Runs two networks on the same sequences, and measures layer by layer where their activations part.
///
/// Each runs on the GPU if its [config](Blueprint::config) says so, and otherwise on the CPU.
///
/// ```
/// use neurula::{ndarray::Array3, prelude::*};
///
/// let exact = Network::builder(8).layer(Mamba::new()).layer(Linear::new(2)).build()?;
/// let (rounded, input) = (exact.clone().convert(DType::BF16)?, Array3::ones((1, 5, 8)));
/// let behaviour = dna::behaviour(&exact, &rounded, input.view(), &Hardware::default())?;
/// assert!(behaviour.layers.len() == 2 && behaviour.outputs.size() < 0.02);
/// # Ok::<(), neurula::Error>(())
/// ```
pub fn behaviour(
    a: &Blueprint,
    b: &Blueprint,
    input: impl Sequences,
    hardware: &Hardware,
) -> Result<Behaviour> {
    ensure!(a.input() == b.input(), Invalid, "one network takes {} and the other {}", a.input(), b.input());
    let (batch, steps) = input.check(a).and(input.check(b))?;
    let mut sequences = vec![Vec::new(); batch];
    sequences.iter_mut().enumerate().for_each(|(row, numbers)| input.append(row..row + 1, 0..steps, numbers));
    Behaviour::of([a, b], &sequences, hardware)
}
