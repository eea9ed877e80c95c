//! A population whose members are rows of arrays.
//!
//! This is the public face of the runtime's `Population`: it adds arrays, a blueprint and the choice of a backend. No system
//! drives it. It is a component only so that a world can hold it, and a snapshot with it.

#[cfg(feature = "gpu")]
mod resident;

use bevy_ecs::prelude::*;
use ndarray::{Array2, ArrayView2};
use neurula_runtime::{Child, Counts, Crossover, Devices, Fate, Mutation, Population};
use neurula_tensor::{Backend, Error, Result, Source};

use crate::{
    components::{lineage::Lineage, placement::Placement},
    network::{blueprint::Blueprint, placer::Placer},
    resources::hardware::{Hardware, HardwareInternals},
};

/// Agents of one network, each with its own genome and state, as the rows of arrays.
///
/// A row is empty or has one agent, which stays there for as long as it lives. On the GPU, a population can also live without
/// the host: see `Agents::buffers`.
///
/// ```
/// # use {ndarray::Array2, neurula_layers::*, neurula_runtime::*, neurula_systems::*};
/// let network = Network::builder(3).layer(Gru::new(8)).layer(Linear::new(2)).build()?;
/// let mut agents = Agents::new(network, 100)?;
/// let actions = agents.step(Array2::ones((100, 3)).view())?;
/// assert_eq!(actions.dim(), (100, 2));
///
/// let mut fates = vec![Fate::default(); 100];
/// (fates[7].dies, fates[20].children) = (true, 1);
/// let children = agents.breed(&fates, 0.05, Crossover::Uniform)?;
/// assert_eq!((children[0].row, children[0].mother), (7, 20));
/// # Ok::<(), neurula_tensor::Error>(())
/// ```
#[derive(Component)]
#[cfg_attr(
    feature = "reflect",
    derive(bevy_reflect::Reflect),
    reflect(Component, Debug, from_reflect = false)
)]
pub struct Agents {
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    blueprint: Blueprint,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    pub(crate) placer: Placer,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    pub(crate) population: Population,
}

impl std::fmt::Debug for Agents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Agents").field("capacity", &self.capacity()).finish_non_exhaustive()
    }
}

impl Agents {
    /// This many rows, each with a founder. Their random genomes follow from the network's seed.
    pub fn new(network: Blueprint, founders: usize) -> Result<Self> {
        Self::with_hardware(network, founders, Hardware::default())
    }

    /// The same on the given threads and GPU.
    pub fn with_hardware(network: Blueprint, founders: usize, hardware: Hardware) -> Result<Self> {
        let mut agents = Self::empty(network, founders, hardware.devices(), Vec::new())?;
        agents.population.fill(true).map(|()| agents)
    }

    /// With this many empty rows. It keeps the `placements` that it had in another life, if there are any.
    pub(crate) fn empty(
        blueprint: Blueprint,
        rows: usize,
        devices: &Devices,
        placements: Vec<Placement>,
    ) -> Result<Self> {
        Population::require_capacity(rows)?;
        let species = blueprint.layout().species(blueprint.seed());
        let (mut placer, population) = (Placer::new(&blueprint), Population::new(devices, species));
        let expected = if placements.is_empty() { rows } else { 0 };
        placer.placements = placements;
        let mut agents = Self { blueprint, placer, population };
        agents.place(expected, false)?;
        agents.attempt(|population| population.grow(rows)).map(|()| agents)
    }

    /// The network. With [`Blueprint::with_genome`], it is that of one agent.
    pub fn blueprint(&self) -> &Blueprint {
        &self.blueprint
    }

    /// Where the network runs. Unless it is pinned, that is chosen at the start and whenever the population grows.
    pub fn backend(&self) -> Backend {
        self.placer.backend()
    }

    /// The number of rows.
    pub fn capacity(&self) -> usize {
        self.population.capacity()
    }

    /// Adds empty rows, so that there are `capacity` in all. If it fails, nothing has changed.
    pub fn grow(&mut self, capacity: usize) -> Result<()> {
        Population::require_capacity(capacity)?;
        self.recover()?;
        // If the other backend has no room, the second call brings it back.
        self.place(capacity.saturating_sub(self.capacity()), false).or_else(|_| self.place(0, false))?;
        self.attempt(|population| population.grow(capacity))
    }

    /// Takes every agent one step on its row of `input`, which is `[capacity, inputs]`, and returns `[capacity, outputs]`.
    /// Empty rows get zeros. A token id is given as a number.
    pub fn step(&mut self, input: ArrayView2<'_, f32>) -> Result<Array2<f32>> {
        let expected = [self.capacity(), self.blueprint.input().width()];
        require_shape("the input", expected, &input)?;
        let input = input.as_standard_layout();
        let output = self.attempt(|population| population.step(input.as_slice().expect("it is in order")))?;
        Ok(Array2::from_shape_vec((expected[0], self.blueprint.outputs()), output)
            .expect("each row has its outputs"))
    }

    /// Clears the recurrent state and the attention cache of each row for which `mask` is true, as for a new episode.
    pub fn reset(&mut self, mask: &[bool]) -> Result<()> {
        self.attempt(|population| population.reset(mask))
    }

    /// Carries out one fate for each row, and returns the children in the order of their mothers. Those with a father are
    /// crossed, and all are mutated.
    ///
    /// Children take the free rows in order, those of the agents that die now included. A parent that dies keeps its row until
    /// the next breeding, unless it is only the mother of one child, which then takes it. [`Agents::counts`] has the births
    /// that found no row or no mate.
    pub fn breed(
        &mut self,
        fates: &[Fate],
        mutation: impl Into<Mutation>,
        crossover: Crossover,
    ) -> Result<Vec<Child>> {
        let mutation = mutation.into();
        self.attempt(|population| population.breed(fates, &mutation, crossover))
    }

    /// The genomes of the agents in `rows`, as `[row, gene]` in the order of [`Blueprint::layout`].
    pub fn genomes(&mut self, rows: &[usize]) -> Result<Array2<f32>> {
        let values = self.attempt(|population| population.genomes(rows))?;
        Ok(Array2::from_shape_vec((rows.len(), self.genes()), values).expect("each row has its genes"))
    }

    /// The same, with the weights that their plastic layers have learned in the place of those that they were born with.
    /// [Set](Agents::set_genomes) those before they breed, and their children start from them.
    pub fn learned(&mut self, rows: &[usize]) -> Result<Array2<f32>> {
        let values = self.attempt(|population| population.learned_genomes(rows))?;
        Ok(Array2::from_shape_vec((rows.len(), self.genes()), values).expect("each row has its genes"))
    }

    /// Gives `rows` these genomes, rounded to each tensor's dtype. An agent keeps its state and its lineage, and an empty row
    /// gets a founder.
    pub fn set_genomes(&mut self, rows: &[usize], genomes: ArrayView2<'_, f32>) -> Result<()> {
        require_shape("the array of genomes", [rows.len(), self.genes()], &genomes)?;
        let genomes = genomes.as_standard_layout();
        self.attempt(|population| population.set_genomes(rows, genomes.as_slice().expect("it is in order")))
    }

    /// That of each row's agent, or `None` for an empty row. The tick of birth counts the breedings.
    pub fn lineages(&mut self) -> Result<Vec<Option<Lineage>>> {
        Ok(self.population.descents()?.map(|descent| descent.map(Lineage)).collect())
    }

    /// How many live, and what all breedings so far have done. It waits for those that are queued on the GPU.
    pub fn counts(&self) -> Result<Counts> {
        self.population.counts()
    }

    fn genes(&self) -> usize {
        self.population.executor.plan().map_or(0, |plan| plan.whole().genome_length())
    }

    /// Brings the plan up to date for `expected` more agents.
    fn place(&mut self, expected: usize, is_stale: bool) -> Result<()> {
        self.placer.update(&self.blueprint, &mut self.population.executor, [0, expected, 0], is_stale)?;
        let is_needed = self.is_on_gpu_unasked();
        // A network whose genomes the host cannot keep is placed on the CPU from then on.
        self.population.executor.keep_host_copy(is_needed).or_else(|_| self.place(0, false))
    }

    fn is_on_gpu_unasked(&self) -> bool {
        self.placer.placements.iter().any(|placement| placement.backend == Backend::Gpu && !placement.pinned)
    }

    /// Leaves a lost GPU that the user did not ask for. It fails if that has taken some state with it.
    pub(crate) fn recover(&mut self) -> Result<()> {
        if !self.is_on_gpu_unasked() || !self.population.executor.has_lost_gpu() {
            return Ok(());
        }
        let loss = self.population.executor.leave_lost_gpu(&|_| None);
        loss.recovery.clone()?;
        self.place(0, true)?;
        loss.error(0).map_or(Ok(()), Err)
    }

    /// Does `work`, and once more on the CPU if a GPU that the user did not ask for has no room for it.
    fn attempt<T>(&mut self, mut work: impl FnMut(&mut Population) -> Result<T>) -> Result<T> {
        self.recover()?;
        self.population.executor.take_advance(Source::Own);
        work(&mut self.population).or_else(|error| {
            let can_repeat = !self.population.executor.take_advance(Source::Own);
            if !(matches!(error.cause(), Error::Device(_)) && self.is_on_gpu_unasked() && can_repeat) {
                return Err(error);
            }
            self.place(0, false)?;
            work(&mut self.population)
        })
    }
}

/// What neurula's other crates need of [`Agents`], and their users do not.
pub trait AgentsInternals: Sized {
    /// As [`Agents::with_hardware`], but each founder has the network's weights.
    fn of_template(network: Blueprint, founders: usize, hardware: Hardware) -> Result<Self>;
}

impl AgentsInternals for Agents {
    fn of_template(network: Blueprint, founders: usize, hardware: Hardware) -> Result<Self> {
        let mut agents = Self::empty(network, founders, hardware.devices(), Vec::new())?;
        agents.population.fill(false).map(|()| agents)
    }
}

fn require_shape(what: &str, expected: [usize; 2], array: &ArrayView2<'_, f32>) -> Result<()> {
    if array.shape() == expected { Ok(()) } else { Err(Error::shape(what, &expected, array.shape())) }
}
