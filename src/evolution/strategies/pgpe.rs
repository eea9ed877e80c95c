//! Parameter-exploring policy gradients with symmetric sampling (Sehnke and others, 2010).
//!
//! It is like OpenES, but learns a deviation for each dimension as well as the centre. The difference between the
//! utilities of a mirrored pair moves the centre, and their sum widens or narrows the deviations.

use neurula_tensor::{GenePool, Survey, Variation};

use super::{
    Numbers, PooledStrategy, Scores, Stop,
    climber::{Climber, MIN_SIGMA},
};
use crate::Result;

/// The share by which a deviation may change in one generation.
const MAX_CHANGE: f32 = 0.2;
/// The square of a deviation stays finite.
const MAX_SIGMA: f32 = 1e17;

pub struct Pgpe {
    pub climber: Climber,
    pub sigmas: Vec<f32>,
    pub rate: f32,
}

impl PooledStrategy for Pgpe {
    fn size(&self) -> usize {
        self.climber.size
    }

    fn max_parents(&self) -> usize {
        2
    }

    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey> {
        let variation = Variation { has_scales: true, ..self.climber.variation(1.0) };
        pool.set(&[&self.climber.center[..], &self.sigmas].concat(), variation)?;
        let variance =
            self.sigmas.iter().map(|&sigma| f64::from(sigma).powi(2)).sum::<f64>() / self.sigmas.len() as f64;
        Ok(Survey { best: self.climber.center.clone(), diversity: variance.sqrt() })
    }

    /// A deviation grows with the utility-weighted sum of z² − 1. The utilities add up to zero, which leaves that of z².
    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey> {
        if let Some([mut gradient, growths]) = self.climber.end_generation(scores, pool)? {
            for ((slope, sigma), growth) in gradient.iter_mut().zip(&mut self.sigmas).zip(growths) {
                *slope *= *sigma;
                *sigma *= 1.0 + (self.rate * growth).clamp(-MAX_CHANGE, MAX_CHANGE);
                *sigma = sigma.clamp(MIN_SIGMA, MAX_SIGMA);
            }
            self.climber.ascend(&gradient);
        }
        self.upload(pool)
    }

    fn stop_reason(&self) -> Option<Stop> {
        let has_converged = self.sigmas.iter().all(|&sigma| sigma <= MIN_SIGMA);
        has_converged.then_some(Stop::Converged).or(self.climber.draws.stop_reason())
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        let mut state = self.climber.state();
        state.push(("sigmas", Numbers::F32(&mut self.sigmas)));
        state
    }
}
