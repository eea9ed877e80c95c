//! Ways of choosing the next generation.
//!
//! A `Strategy` sees only vectors and their scores, and knows nothing of tasks. The built-in ones derive their random
//! numbers from the seed, the generation and the member's number, so any rank can make any member and a checkpoint
//! needs no generator's state.

mod archive;
mod ars;
mod climber;
mod cma;
mod defaults;
mod genetic;
mod low_rank;
mod map_elites;
pub(super) mod neat;
mod open_es;
mod pgpe;
mod pooled;
mod ranks;
mod settings;
mod stop;

use neurula_tensor::{Variation, ensure};

pub use self::{
    pooled::PooledStrategy,
    settings::{Method, Settings},
    stop::Stop,
};
use crate::{Noise, Perturbation, Result, wiring::Wiring};

/// A search for the vector with the highest fitness. Ask for each member, measure it, and tell all the results.
///
/// A member depends only on the strategy's state and its own number, so any machine can make any member.
///
/// ```
/// use neurula::evolution::{Method, Scores, Settings, Space};
///
/// let mut strategy = Settings::new(Method::Cma).build(&Space::new(&[0.0; 3])?, 1)?;
/// for _ in 0..100 {
///     let fitness = (0..strategy.size()).map(|member| {
///         let mut x = [0.0; 3];
///         strategy.ask(member, &mut x);
///         -x.iter().map(|x| (x - 1.0).powi(2)).sum::<f64>()
///     });
///     strategy.tell(&Scores::new(fitness))?;
/// }
/// assert!(strategy.best().iter().all(|x| (x - 1.0).abs() < 1e-3));
/// # Ok::<(), neurula::Error>(())
/// ```
pub trait Strategy: Send + Sync {
    /// The members of a generation.
    fn size(&self) -> usize;

    /// Writes the values of a member of this generation.
    ///
    /// # Panics
    /// It may if there is no such member, or if `values` is not as long as the [`Space`](super::Space).
    fn ask(&self, member: usize, values: &mut [f64]);

    /// The same member as a perturbation of [`Strategy::best`], if all members are such. It then runs on shared
    /// weights, as a [`Brain::perturbed`](crate::Brain::perturbed) does.
    fn perturbation(&self, _member: usize) -> Option<Perturbation> {
        None
    }

    /// All the members as graphs, if the space is a wiring. It spares an experiment the tables that `ask` writes.
    fn wirings(&self) -> Option<Result<&[Wiring]>> {
        None
    }

    /// Moves on to the next generation. NaN ranks last. After an error nothing has changed.
    fn tell(&mut self, scores: &Scores) -> Result<()>;

    /// What it would bet on now: the centre of its distribution, or its best member.
    fn best(&self) -> Vec<f32>;

    /// What an experiment tries, if it has a trial in every generation.
    #[doc(hidden)]
    fn contender(&self) -> Vec<f32> {
        self.best()
    }

    /// The root mean square deviation of its members from their mean, over all dimensions. For NEAT, it is their mean
    /// [compatibility distance](Wiring::distance).
    fn diversity(&self) -> f64;

    /// Why the search should end, if it should.
    fn stop_reason(&self) -> Option<Stop> {
        None
    }

    /// The fitness in each cell of a square archive, row by row, and NaN where it is empty.
    fn archive(&self) -> Option<&[f64]> {
        None
    }

    /// Everything that [`Strategy::tell`] changes, by name, for saving and restoring. No length ever changes.
    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)>;
}

/// A part of a strategy's state.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum Numbers<'a> {
    /// Single precision.
    F32(&'a mut [f32]),
    /// Double precision.
    F64(&'a mut [f64]),
    /// A counter.
    Count(&'a mut u64),
}

/// How the members of a generation did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scores {
    /// Higher is better, and NaN is a failure.
    pub fitness: Vec<f64>,
    /// For MAP-Elites: two numbers from 0 to 1 that say how each member behaved. It may be empty.
    pub descriptors: Vec<[f32; 2]>,
    /// Why one of the members that failed did so.
    pub failure: Option<String>,
    /// The steps of a simulator that they took in all, for a [budget in steps](super::Budget::of_steps).
    pub steps: u64,
}

impl Scores {
    /// Without descriptors.
    pub fn new(fitness: impl IntoIterator<Item = f64>) -> Self {
        Self { fitness: fitness.into_iter().collect(), ..Self::default() }
    }

    /// Sets the descriptors.
    pub fn described(self, descriptors: impl IntoIterator<Item = [f32; 2]>) -> Self {
        Self { descriptors: descriptors.into_iter().collect(), ..self }
    }

    /// The fitnesses, if there are `size` of them and not all are NaN.
    fn checked(&self, size: usize) -> Result<&[f64]> {
        let count = self.fitness.len();
        ensure!(count == size, Invalid, "there are {count} fitnesses for {size} members");
        let cause = self.failure.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        ensure!(!self.fitness.iter().all(|fitness| fitness.is_nan()), Invalid, "every fitness is NaN{cause}");
        Ok(&self.fitness)
    }
}

/// The random numbers of a search, and its count of generations.
#[derive(Clone, Copy)]
pub(super) struct Draws {
    seed: Noise,
    generation: u64,
    /// The latest generations in a row whose members all had one fitness.
    flat_generations: u64,
}

impl Draws {
    const FLAT: u64 = 10;

    fn new(seed: u64) -> Self {
        Self { seed: Noise::new(seed), generation: 0, flat_generations: 0 }
    }

    /// The current generation's.
    fn noise(self) -> Noise {
        self.seed.fork(self.generation)
    }

    fn of(self, member: usize) -> Noise {
        self.noise().fork(member as u64)
    }

    /// Those after a generation with this `fitness`.
    fn next(self, fitness: &[f64]) -> Self {
        let flat_generations = if ranks::are_all_equal(fitness) { self.flat_generations + 1 } else { 0 };
        Self { generation: self.generation + 1, flat_generations, ..self }
    }

    fn stop_reason(self) -> Option<Stop> {
        (self.flat_generations >= Self::FLAT).then_some(Stop::Flat)
    }

    /// Its part of a strategy's state, followed by the `rest`.
    fn state<'a>(
        &'a mut self,
        rest: impl IntoIterator<Item = (&'static str, Numbers<'a>)>,
    ) -> Vec<(&'static str, Numbers<'a>)> {
        let own = [("generation", &mut self.generation), ("flat_generations", &mut self.flat_generations)];
        own.into_iter().map(|(name, count)| (name, Numbers::Count(count))).chain(rest).collect()
    }

    /// A first generation around parent 0, which is itself the first member.
    fn founders(self, spread: f32) -> Variation {
        Variation { copies: 1, ..Variation::around_center(self.noise(), spread) }
    }
}
