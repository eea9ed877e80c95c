//! The values of the options that a user leaves out.
//!
//! A strategy by itself gets the usual values of its literature, which suit an exact objective on numbers of about one. An
//! experiment knows more: its fitness is noisy, and its numbers are the weights of a network, whose scale it can see.

use super::{Method, Settings, cma};
use crate::{evolution::Space, figures::significant};

pub const USUAL_MEMBERS: usize = 128;
const USUAL_CELLS: usize = 16;
/// Up to this many weights, each can take noise of the weights' own size. With more, the noise as a whole keeps its length.
const FEW_WEIGHTS: f64 = 100.0;

impl Settings {
    /// With every option of its method, as a strategy by itself has them.
    pub(in crate::evolution) fn completed(&self, space: &Space) -> Self {
        let is_cma = matches!(self.method, Method::Cma | Method::CmaDiagonal);
        let size = self.population.unwrap_or(if is_cma {
            cma::usual_size(space.start().len())
        } else {
            USUAL_MEMBERS
        });
        let sigma = self.sigma.unwrap_or(0.1);
        let usual =
            Self::new(self.method).population(size).sigma(sigma).spread(sigma).cells(USUAL_CELLS).rank(1);
        let usual = usual.parents(size.div_ceil(8)).elites(2.min(size.saturating_sub(1)));
        self.or(&usual.learning_rate(0.02).decay(1.0).mirrored(true).ranked(true).sigma_rate(0.1))
    }

    /// The same for an experiment.
    pub(in crate::evolution) fn for_experiment(&self, space: &Space) -> Self {
        let (weights, rounded) = (space.start(), |value: f64| significant(value, 2).parse().unwrap_or(value));
        let squares: f64 = weights.iter().map(|&weight| f64::from(weight).powi(2)).sum();
        let scale = Some((squares / weights.len() as f64).sqrt())
            .filter(|&scale| scale > 1e-9)
            .unwrap_or(0.1)
            .min(1e8);
        let wide = rounded(2.0 * scale * (FEW_WEIGHTS / weights.len() as f64).sqrt().min(1.0));
        let sigma = self.sigma.unwrap_or(wide);
        let fitted = Self::new(self.method);
        let fitted = match self.method {
            Method::Genetic => fitted,
            Method::OpenEs | Method::Pgpe | Method::LowRank => {
                fitted.sigma(sigma).learning_rate(rounded(sigma / 5.0))
            }
            // A large population averages the noise out.
            Method::Cma | Method::CmaDiagonal => fitted.sigma(sigma).population(USUAL_MEMBERS),
            // Half of a generation is measured again, and the other half has a child for each cell.
            Method::MapElites => fitted.sigma(rounded(wide / 2.0)).population(2 * USUAL_CELLS.pow(2)),
        };
        self.or(&fitted).completed(space)
    }
}
