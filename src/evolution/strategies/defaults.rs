//! The values of the options that a user leaves out.
//!
//! A strategy by itself gets the usual values of its literature, which suit an exact objective on numbers of about one. An
//! experiment knows more: its fitness is noisy, and its numbers are the weights of a network, whose scale it can see. The
//! return of an episode also has plateaus and false summits, which small steps never leave.

use neurula_tensor::Program;

use super::{Method, Settings, cma, neat::species::MAX_SPECIES};
use crate::{evolution::Space, figures::significant};

const USUAL_MEMBERS: usize = 128;
const USUAL_CELLS: usize = 16;
const USUAL_GRID: usize = 4096;
/// The members of an emitter of CMA-MAE, the number of emitters, and the most dimensions in which they learn correlations.
const EMITTER_MEMBERS: usize = 36;
const USUAL_EMITTERS: usize = 5;
const FULL_EMITTERS: usize = 256;
const SPECIES_MEMBERS: usize = 15;
/// With more weights than this, each gets less noise, so that the noise as a whole keeps its length.
const FEW_WEIGHTS: f64 = 100.0;
/// The fewest directions of ARS that give a deviation of the fitness worth dividing by, and the most that it takes unasked.
const FEW_DIRECTIONS: usize = 4;
const MANY_DIRECTIONS: usize = 32;
/// The noise of ARS on a policy of up to this many weights that starts from zero. More weights share that amount.
const ZERO_START: (f64, f64) = (0.2, 16.0);
/// Weights of this size saturate a unit whose inputs are about one.
const SATURATING: f64 = 2.0;

impl Method {
    pub(super) fn usual_members(self) -> usize {
        if self == Self::Neat { 150 } else { USUAL_MEMBERS }
    }

    /// Whether all its generations play the same episodes in an experiment, of which it therefore needs more. Such a
    /// strategy looks for many members, so one good champion is no reason to end.
    #[cfg(feature = "cli")]
    pub(crate) fn keeps_its_episodes(self) -> bool {
        matches!(self, Self::CmaMae | Self::Nsga2)
    }
}

impl Settings {
    /// With every option of its method, as a strategy by itself has them.
    pub(in crate::evolution) fn completed(&self, space: &Space) -> Self {
        let is_cma = matches!(self.method, Method::Cma | Method::CmaDiagonal);
        let size = self.population.unwrap_or(if is_cma {
            cma::usual_size(space.start().len())
        } else if self.method == Method::CmaMae {
            EMITTER_MEMBERS.saturating_mul(self.emitters.unwrap_or(USUAL_EMITTERS))
        } else {
            self.method.usual_members()
        });
        if self.method == Method::Neat {
            let (sigma, species) =
                (self.sigma.unwrap_or(2.0), size.div_ceil(SPECIES_MEMBERS).min(MAX_SPECIES / 2));
            return self.or(&Self::new(self.method)
                .population(size)
                .sigma(sigma)
                .spread(sigma)
                .elites(1)
                .species(species)
                .stagnation(15));
        }
        let sigma = self.sigma.unwrap_or(0.1);
        let usual = Self::new(self.method).population(size).sigma(sigma).spread(sigma).rank(1);
        let fits = |side: &usize| side.saturating_pow(self.descriptors() as u32) <= USUAL_GRID;
        let side = (2..=USUAL_CELLS).rfind(fits).unwrap_or(2);
        let usual = if self.centroids.is_none() { usual.cells(side) } else { usual };
        let emitters =
            (1..=size / EMITTER_MEMBERS).rfind(|&emitters| size.is_multiple_of(emitters)).unwrap_or(1);
        let usual = usual.emitters(emitters).archive_rate(0.01).diagonal(space.start().len() > FULL_EMITTERS);
        let usual = usual.line(0.2).sigma_decay(1.0).sigma_min(0.0).weight_decay(0.0);
        let usual = usual.parents(size.div_ceil(8)).elites(2.min(size.saturating_sub(1)));
        let usual = usual.top((size / 4).max(FEW_DIRECTIONS).min(size / 2));
        self.or(&usual.learning_rate(0.02).decay(1.0).mirrored(true).ranked(true).sigma_rate(0.1))
    }

    /// The same for an experiment, which `plays` episodes or else measures a loss.
    pub(in crate::evolution) fn for_experiment(&self, space: &Space, plays: bool) -> Self {
        let rounded = |value: f64| significant(value, 2).parse().unwrap_or(value);
        let (wide, fitted) = (widest_step(space.start()), Self::new(self.method));
        let fitted = match self.method {
            // A large population averages the noise out. CMA-ES narrows its own steps, so it can start wide.
            Method::Cma | Method::CmaDiagonal if plays => {
                fitted.population(USUAL_MEMBERS).sigma(rounded(wide))
            }
            Method::Cma | Method::CmaDiagonal => fitted.population(USUAL_MEMBERS),
            // The centre keeps up with its members, and so wanders off a false summit.
            Method::OpenEs | Method::Pgpe | Method::LowRank if plays => {
                let sigma = self.sigma.unwrap_or(rounded(wide / 4.0));
                // Noise of rank 1 moves all the units of a small layer alike, and more ranks cost it little.
                let rank = if space.start().len() <= Program::SMALL { 4 } else { 1 };
                fitted.sigma(sigma).learning_rate(rounded(sigma * 2.0 / 3.0)).rank(rank)
            }
            // A step finds a few weights' share of the gradient for each direction.
            Method::Ars if plays => {
                let (count, (noise, few)) = (space.start().len(), ZERO_START);
                let is_zero = space.start().iter().all(|&weight| weight == 0.0);
                let sigma = if is_zero { noise * (few / count as f64).min(1.0) } else { wide / 4.0 };
                let sigma = self.sigma.unwrap_or(rounded(sigma));
                let directions =
                    (count / 4).clamp(FEW_DIRECTIONS, MANY_DIRECTIONS).max(self.top.unwrap_or(0));
                // Random weights can lie under a false summit, which the centre leaves only if it keeps up with its members.
                let rate = if is_zero { sigma / 2.0 } else { sigma };
                fitted.population(2 * directions).sigma(sigma).learning_rate(rounded(rate))
            }
            // Half of a generation is measured again, and the other half has a child for each cell.
            Method::MapElites => fitted.population(2 * USUAL_CELLS.pow(2)).sigma(rounded(wide / 8.0)),
            Method::CmaMae if plays => fitted.sigma(rounded(wide / 4.0)),
            // Its selection is mild, so it must start far apart.
            Method::Nsga2 if plays => fitted.sigma(rounded(wide / 8.0)).spread(rounded(wide / 2.0)),
            _ => fitted,
        };
        self.or(&fitted).completed(space)
    }
}

/// The deviation of members that have forgotten where they started: eight times the size of the `weights`, if that does not
/// saturate their units.
fn widest_step(weights: &[f32]) -> f64 {
    let count = weights.len() as f64;
    let size = (weights.iter().map(|&weight| f64::from(weight).powi(2)).sum::<f64>() / count).sqrt();
    let step = if size > 1e-6 { SATURATING.min(8.0 * size) } else { SATURATING };
    step * (FEW_WEIGHTS / count).sqrt().min(1.0)
}
