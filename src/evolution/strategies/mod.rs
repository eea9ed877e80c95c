//! Ways of choosing the next generation.

mod climber;
mod cma;
mod genetic;
mod low_rank;
mod map_elites;
mod open_es;
mod pgpe;
mod ranks;
mod settings;

use neurula_tensor::ensure;

pub use self::settings::{Method, Settings};
use super::Space;
use crate::{Noise, Perturbation, Result};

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
    /// It may if there is no such member, or if `values` is not as long as the [`Space`].
    fn ask(&self, member: usize, values: &mut [f64]);

    /// The same member as a perturbation of [`Strategy::best`], if all members are such. It then runs on shared
    /// weights, as a [`Brain::perturbed`](crate::Brain::perturbed) does.
    fn perturbation(&self, _member: usize) -> Option<Perturbation> {
        None
    }

    /// Moves on to the next generation. NaN ranks last. After an error nothing has changed.
    fn tell(&mut self, scores: &Scores) -> Result<()>;

    /// What it would bet on now: the centre of its distribution, or its best member.
    fn best(&self) -> Vec<f32>;

    /// The root mean square deviation of its members from their mean, over all dimensions.
    fn diversity(&self) -> f64;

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

/// The random numbers of a search.
#[derive(Clone, Copy)]
struct Draws {
    seed: Noise,
    generation: u64,
}

impl Draws {
    fn of(self, member: usize) -> Noise {
        self.seed.fork(self.generation).fork(member as u64)
    }

    /// A member of a first generation. The first of all is the start itself.
    fn founder(self, member: usize, space: &Space, spread: f64, values: &mut [f32]) {
        let (noise, spread) = (self.of(member), if member == 0 { 0.0 } else { spread as f32 });
        for ((index, value), start) in (0..).zip(values).zip(space.start()) {
            *value = start + spread * noise.normal(index);
        }
    }
}

fn widen(source: &[f32], values: &mut [f64]) {
    assert_eq!(values.len(), source.len(), "the values are as long as the space");
    values.iter_mut().zip(source).for_each(|(value, &source)| *value = source.into());
}

/// See [`Strategy::diversity`].
fn deviation<'a>(members: impl Iterator<Item = &'a [f32]> + Clone, length: usize) -> f64 {
    let (mut mean, count) = (vec![0.0; length], members.clone().count().max(1) as f64);
    for member in members.clone() {
        mean.iter_mut().zip(member).for_each(|(mean, &value)| *mean += f64::from(value) / count);
    }
    let squares =
        members.flat_map(|member| member.iter().zip(&mean).map(|(&x, mean)| (f64::from(x) - mean).powi(2)));
    (squares.sum::<f64>() / count / length as f64).sqrt()
}
