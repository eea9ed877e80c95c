//! Ways of choosing the next generation.
//!
//! A `Strategy` sees only vectors and their scores, and knows nothing of tasks. The built-in ones derive their random
//! numbers from the seed, the generation and the member's number, so any rank can make any member and a checkpoint
//! needs no generator's state.

mod ars;
mod bounds;
mod building;
mod climber;
mod cma;
mod defaults;
mod diversity;
mod genetic;
mod low_rank;
pub(super) mod neat;
mod nsga;
mod open_es;
mod per_axis;
mod pgpe;
mod pooled;
pub(super) mod ranks;
pub(super) mod scores;
mod settings;
mod stop;

use neurula_tensor::Variation;

pub use self::{
    cma::Restarts,
    diversity::coverage,
    per_axis::PerAxis,
    pooled::PooledStrategy,
    scores::{Elite, Scores},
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
    /// The members of this generation. Only [restarts](Settings::restarts) change their number.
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

    /// The fitness in each cell of its archive, and NaN where that is empty. In a grid, the first descriptor varies fastest.
    fn archive(&self) -> Option<&[f64]> {
        None
    }

    /// The sum over its archive of how far each elite is above the [floor](Settings::floor).
    fn qd_score(&self) -> Option<f64> {
        self.archive().map(|fitness| diversity::qd_score(fitness, 0.0))
    }

    /// The members of its archive or its front, by their numbers.
    fn elites(&mut self) -> Vec<Elite> {
        Vec::new()
    }

    /// What it asks of an experiment.
    #[doc(hidden)]
    fn needs(&self) -> Needs {
        Needs::default()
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

/// What a strategy asks of an experiment besides a fitness.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// How many descriptors its archive has.
    pub descriptors: Option<usize>,
    /// Whether it weighs further objectives.
    pub objectives: bool,
    /// Whether it compares scores of different generations as they are, so that all must come from the same episodes.
    pub same_episodes: bool,
}

/// The deviation of a strategy that does not learn it: it shrinks by a factor in each generation, down to a least value.
#[derive(Clone, Copy)]
pub(super) struct Sigma {
    first: f64,
    decay: f64,
    least: f64,
}

impl Sigma {
    fn at(self, draws: Draws) -> f32 {
        (self.first * self.decay.powf(draws.generation as f64)).max(self.least) as f32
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
        Self::of_noise(Noise::new(seed))
    }

    fn of_noise(seed: Noise) -> Self {
        Self { seed, generation: 0, flat_generations: 0 }
    }

    /// A stream that belongs to no generation, and is none of a run's.
    fn apart(self) -> Noise {
        self.seed.fork(u64::MAX / 2)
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
