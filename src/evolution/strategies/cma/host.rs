//! CMA-ES with the whole covariance, on the host.
//!
//! Steps are drawn with the covariance's Cholesky factor, which needs no eigenvectors (Krause and others, 2016).

use neurula_kernels::{Cpu, CpuGenePool, cholesky};
use neurula_tensor::ensure;
use rayon::prelude::*;

use super::{Distribution, MIN_OWN_VARIANCE, MIN_VARIANCE, Rates, dot};
use crate::{
    Result,
    evolution::{
        Numbers, Scores, Space, Stop, Strategy,
        strategies::{Draws, stop::require_bounded},
    },
};

/// The most dimensions of a full covariance. With its factor it then takes 1 GiB.
pub const MAX_DIMENSIONS: usize = 8192;

pub struct FullCma {
    distribution: Distribution,
    /// It holds no parents, and only draws z.
    pool: CpuGenePool,
}

/// A member's standard normals, and its step.
struct Sample {
    z: Vec<f64>,
    y: Vec<f64>,
}

impl FullCma {
    pub fn new(space: &Space, draws: Draws, size: usize, sigma: f64) -> Result<Self> {
        let n = space.start().len();
        ensure!(
            n <= MAX_DIMENSIONS,
            Unsupported,
            "full CMA-ES on {n} dimensions needs {:.1} GB, and takes at most {MAX_DIMENSIONS}; use `cma-diagonal`",
            16e-9 * (n as f64).powi(2)
        );
        let identity = (0..n * n).map(|at| f64::from(at / n == at % n)).collect();
        Ok(Self {
            distribution: Distribution::new(space, draws, Rates::new(n as f64, size, true), sigma, identity),
            pool: Cpu::detect().gene_pool(space.layout.clone()),
        })
    }

    fn sample(&self, member: usize) -> Sample {
        let Distribution { draws, center, factor, .. } = &self.distribution;
        let mut z = vec![0.0; center.len()];
        self.pool.normals(draws.of(member), &mut z);
        let y = factor.chunks(z.len()).enumerate().map(|(row, factor)| dot(factor, &z[..=row])).collect();
        Sample { z, y }
    }

    fn update(&mut self, fitness: &[f64]) {
        let samples: Vec<_> = (0..fitness.len()).into_par_iter().map(|member| self.sample(member)).collect();
        let (cma, n) = (&mut self.distribution, samples[0].z.len());
        let ([in_step, in_covariance], mut mean_z, mut mean_y) =
            (cma.weights(fitness), vec![0.0; n], vec![0.0; n]);
        for (Sample { z, y }, &weight) in samples.iter().zip(&in_step) {
            add_scaled(&mut mean_z, weight, z);
            add_scaled(&mut mean_y, weight, y);
        }
        let kept = cma.step([&mean_z, &mean_y], &in_covariance);
        let shares = samples
            .iter()
            .zip(in_covariance)
            .map(|(Sample { z, y }, weight)| (cma.share(weight, dot(z, z)), y));
        let terms: Vec<_> = shares.chain([(cma.rates.c_1, &cma.paths[1])]).collect();
        cma.covariance.par_chunks_mut(n).enumerate().with_min_len(64).for_each(|(row, values)| {
            values[..=row].iter_mut().for_each(|value| *value *= kept);
            terms.iter().for_each(|(share, y)| add_scaled(values, share * y[row], &y[..=row]));
        });
        cma.covariance.iter_mut().step_by(n + 1).for_each(|variance| *variance = variance.max(MIN_VARIANCE));
        if cma.is_factor_due() {
            self.factorize();
        }
    }

    /// Where rounding has flattened the covariance in some direction, its diagonal is raised until it has a factor.
    fn factorize(&mut self) {
        let cma = &mut self.distribution;
        let n = cma.center.len();
        for ridge in std::iter::successors(Some(MIN_OWN_VARIANCE), |ridge| Some(100.0 * ridge)).take(100) {
            cholesky(&cma.covariance, &mut cma.factor, n);
            if cma.has_own_variances(MIN_OWN_VARIANCE) {
                break;
            }
            cma.covariance.iter_mut().step_by(n + 1).for_each(|variance| *variance *= 1.0 + 10.0 * ridge);
        }
    }
}

fn add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

impl Strategy for FullCma {
    fn size(&self) -> usize {
        self.distribution.rates.weights.len()
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        let Distribution { center, sigma, .. } = &self.distribution;
        values.copy_from_slice(center);
        add_scaled(values, *sigma, &self.sample(member).y);
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        require_bounded(self.stop_reason())?;
        let fitness = scores.checked(self.size())?;
        if self.distribution.learns_from(fitness) {
            self.update(fitness);
        }
        self.distribution.end_generation(fitness);
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        self.distribution.best()
    }

    fn diversity(&self) -> f64 {
        self.distribution.diversity()
    }

    fn stop_reason(&self) -> Option<Stop> {
        Stop::of(self.diversity(), self.distribution.stop_reason())
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.distribution.state()
    }
}
