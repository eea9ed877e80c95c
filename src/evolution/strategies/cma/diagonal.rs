//! CMA-ES with a diagonal covariance, which learns faster by (n + 2)/3 (Ros and Hansen, 2008).
//!
//! It keeps one variance for each dimension, so its state is linear in their number and it learns no correlations. A
//! member is the centre plus noise scaled gene by gene, which a device's gene pool can make and sum; `host.rs` has the
//! rest, and this with bounds or restarts.

use neurula_kernels::CpuGenePool;
use neurula_tensor::{GenePool, Survey, Variation};

use super::{Distribution, MIN_VARIANCE};
use crate::{
    Result,
    evolution::{
        Numbers, Scores, Space, Stop,
        strategies::{Draws, PooledStrategy},
    },
};

pub struct DiagonalCma(Distribution);

impl DiagonalCma {
    pub fn new(space: &Space, draws: Draws, size: usize, sigma: f64) -> Self {
        let center = space.start().iter().map(|&value| value.into()).collect();
        Self(Distribution::new(center, draws, size, sigma, false))
    }

    /// Each y is the factor times z, gene by gene, so the pool's sums of z and z² give those of y and y².
    fn update(&mut self, fitness: &[f64], pool: &mut dyn GenePool) -> Result<()> {
        let cma = &mut self.0;
        let ([in_step, in_covariance], lengths) =
            (cma.weights(fitness), pool.squared_lengths(fitness.len())?.wait()?);
        let pair = |member: usize| {
            [in_step[member] as f32, cma.share(in_covariance[member], lengths[member].into()) as f32]
        };
        let [mean_z, squares] = pool.sum_noise(&Vec::from_iter((0..fitness.len()).map(pair)))?.wait()?;
        let mean_z = Vec::from_iter(mean_z.into_iter().map(f64::from));
        let mean_y = Vec::from_iter(mean_z.iter().zip(&cma.factor).map(|(z, factor)| factor * z));
        let (kept, is_factor_due) = (cma.step([&mean_z, &mean_y], &in_covariance), cma.is_factor_due());
        for (gene, (variance, factor)) in cma.covariance.iter_mut().zip(&mut cma.factor).enumerate() {
            *variance = kept * *variance
                + factor.powi(2) * f64::from(squares[gene])
                + cma.rates.c_1 * cma.paths[1][gene].powi(2);
            *variance = variance.max(MIN_VARIANCE);
            if is_factor_due {
                *factor = variance.sqrt();
            }
        }
        Ok(())
    }
}

impl PooledStrategy for DiagonalCma {
    fn size(&self) -> usize {
        self.0.rates.weights.len()
    }

    fn max_parents(&self) -> usize {
        2
    }

    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey> {
        let (cma, best) = (&self.0, Vec::from_iter(self.0.center.iter().map(|&value| value as f32)));
        let scales = cma.factor.iter().map(|factor| (cma.sigma * factor) as f32);
        let variation = Variation { has_scales: true, ..Variation::around_center(cma.draws.noise(), 1.0) };
        pool.set(&Vec::from_iter(best.iter().copied().chain(scales)), variation)?;
        Ok(Survey { best, diversity: cma.diversity() })
    }

    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey> {
        let fitness = scores.checked(self.size())?;
        if self.0.learns_from(fitness) {
            self.update(fitness, pool)?;
        }
        self.0.end_generation(fitness);
        self.upload(pool)
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.0.stop_reason()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.0.state(false)
    }

    /// In f64, which an exact objective needs once σ is small.
    fn ask(&self, pool: &CpuGenePool, member: usize, values: &mut [f64]) {
        let cma = &self.0;
        pool.normals(cma.draws.of(member), values);
        for ((value, center), factor) in values.iter_mut().zip(&cma.center).zip(&cma.factor) {
            *value = center + cma.sigma * (factor * *value);
        }
    }
}
