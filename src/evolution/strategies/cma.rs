//! CMA-ES with negative weights, in the notation of Hansen's tutorial (arXiv 1604.00772).
//!
//! Steps are drawn with the covariance's Cholesky factor, which needs no eigenvectors (Krause and others, 2016).
//! The diagonal variant learns faster by (n + 2)/3 (Ros and Hansen, 2008).

use neurula_tensor::ensure;
use rayon::prelude::*;

use super::{Draws, Numbers, Scores, Strategy, ranks};
use crate::{Result, evolution::Space};

/// The most dimensions of a full covariance. With its factor it then takes 1 GiB.
pub const MOST_DIMENSIONS: usize = 8192;

pub struct Cma {
    draws: Draws,
    rates: Rates,
    center: Vec<f64>,
    sigma: f64,
    /// p_σ and p_c.
    paths: [Vec<f64>; 2],
    /// Row by row: the lower triangle of a square, or just the diagonal.
    covariance: Vec<f64>,
    factor: Vec<f64>,
}

struct Rates {
    /// By rank. The positive ones add up to 1.
    weights: Vec<f64>,
    mu_eff: f64,
    c_sigma: f64,
    d_sigma: f64,
    c_c: f64,
    c_1: f64,
    c_mu: f64,
}

impl Rates {
    fn new(n: f64, size: usize, is_full: bool) -> Self {
        let raw: Vec<_> = (1..=size).map(|rank| ((size + 1) as f64 / (2 * rank) as f64).ln()).collect();
        let (good, bad) = raw.split_at(size / 2);
        let sum = |weights: &[f64]| weights.iter().sum::<f64>().abs();
        let mass = |weights: &[f64]| sum(weights).powi(2) / weights.iter().map(|w| w * w).sum::<f64>();
        let (mu_eff, speed) = (mass(good), if is_full { 1.0 } else { (n + 2.0) / 3.0 });
        let c_1 = speed * 2.0 / ((n + 1.3).powi(2) + mu_eff);
        let c_mu =
            (speed * 2.0 * (mu_eff - 1.75 + 1.0 / mu_eff) / ((n + 2.0).powi(2) + mu_eff)).min(1.0 - c_1);
        let negative = (1.0 + c_1 / c_mu)
            .min(1.0 + 2.0 * mass(bad) / (mu_eff + 2.0))
            .min((1.0 - c_1 - c_mu) / (n * c_mu));
        let c_sigma = (mu_eff + 2.0) / (n + mu_eff + 3.0);
        Self {
            weights: raw
                .iter()
                .map(|&w| if w > 0.0 { w / sum(good) } else { negative * w / sum(bad) })
                .collect(),
            mu_eff,
            c_sigma,
            d_sigma: 1.0 + 2.0 * (((mu_eff - 1.0) / (n + 1.0)).sqrt() - 1.0).max(0.0) + c_sigma,
            c_c: (4.0 + mu_eff / n) / (n + 4.0 + 2.0 * mu_eff / n),
            c_1,
            c_mu,
        }
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Cma {
    pub fn new(space: &Space, draws: Draws, size: usize, sigma: f64, is_full: bool) -> Result<Self> {
        let n = space.start().len();
        ensure!(
            !is_full || n <= MOST_DIMENSIONS,
            Unsupported,
            "full CMA-ES on {n} dimensions needs {:.1} GB, and takes at most {MOST_DIMENSIONS}; use `cma-diagonal`",
            16e-9 * (n as f64).powi(2)
        );
        let identity = match is_full {
            true => (0..n * n).map(|at| f64::from(at / n == at % n)).collect(),
            false => vec![1.0; n],
        };
        Ok(Self {
            draws,
            rates: Rates::new(n as f64, size, is_full),
            center: space.start().iter().map(|&value| value.into()).collect(),
            sigma,
            paths: [vec![0.0; n], vec![0.0; n]],
            covariance: identity.clone(),
            factor: identity,
        })
    }

    /// The stored numbers in a row of the covariance.
    fn width(&self) -> usize {
        self.factor.len() / self.center.len()
    }

    /// The first column that a row has, and one past its last.
    fn columns(width: usize, row: usize) -> std::ops::Range<usize> {
        if width == 1 { row..row + 1 } else { 0..row + 1 }
    }

    /// A member's z, which is standard normal, and its step y.
    fn sample(&self, member: usize) -> [Vec<f64>; 2] {
        let (noise, width) = (self.draws.of(member), self.width());
        let z: Vec<f64> = (0..self.center.len() as u64).map(|index| noise.normal(index).into()).collect();
        let y = self
            .factor
            .chunks(width)
            .enumerate()
            .map(|(row, factor)| dot(factor, &z[Self::columns(width, row)]))
            .collect();
        [z, y]
    }

    /// Moves the centre, the paths and σ. Returns whether σ is too small for p_c to be trusted.
    fn step(&mut self, samples: &[[Vec<f64>; 2]], weights: &[f64]) -> bool {
        let (&Rates { mu_eff, c_sigma, d_sigma, c_c, .. }, n) = (&self.rates, self.center.len() as f64);
        let mean = |which: usize, index: usize| {
            samples.iter().zip(weights).map(|(s, w)| w * s[which][index]).sum::<f64>()
        };
        let gain = |rate: f64| (rate * (2.0 - rate) * mu_eff).sqrt();
        for (index, path) in self.paths[0].iter_mut().enumerate() {
            *path = (1.0 - c_sigma) * *path + gain(c_sigma) * mean(0, index);
        }
        let length =
            dot(&self.paths[0], &self.paths[0]).sqrt() / (n.sqrt() * (1.0 - 0.25 / n + 1.0 / (21.0 * n * n)));
        let warmth = (1.0 - (1.0 - c_sigma).powf(2.0 * (self.draws.generation + 1) as f64)).sqrt();
        let is_stalled = length / warmth >= 1.4 + 2.0 / (n + 1.0);
        for (index, (path, center)) in self.paths[1].iter_mut().zip(&mut self.center).enumerate() {
            let step = mean(1, index);
            *path = (1.0 - c_c) * *path + if is_stalled { 0.0 } else { gain(c_c) * step };
            *center += self.sigma * step;
        }
        self.sigma *= (c_sigma / d_sigma * (length - 1.0)).min(1.0).exp();
        is_stalled
    }

    fn adapt(&mut self, samples: &[[Vec<f64>; 2]], weights: &[f64], is_stalled: bool) {
        let (&Rates { c_c, c_1, c_mu, .. }, n, width) = (&self.rates, self.center.len() as f64, self.width());
        let kept = 1.0 - c_1 - c_mu * weights.iter().sum::<f64>()
            + if is_stalled { c_1 * c_c * (2.0 - c_c) } else { 0.0 };
        let share = |([z, _], &w): (&[Vec<f64>; 2], &f64)| {
            c_mu * w * if w < 0.0 { n / (dot(z, z) + 1e-12) } else { 1.0 }
        };
        let terms: Vec<_> = samples
            .iter()
            .zip(weights)
            .map(|pair| (share(pair), &pair.0[1]))
            .chain([(c_1, &self.paths[1])])
            .collect();
        self.covariance.par_chunks_mut(width).enumerate().with_min_len(64).for_each(|(row, values)| {
            values.iter_mut().for_each(|value| *value *= kept);
            for (share, y) in &terms {
                let factor = share * y[row];
                values
                    .iter_mut()
                    .zip(&y[Self::columns(width, row)])
                    .for_each(|(value, y)| *value += factor * y);
            }
        });
    }

    /// Where rounding has left no variance, a little is put back.
    fn factorize(&mut self) {
        let width = self.width();
        if width == 1 {
            self.factor = self.covariance.iter().map(|variance| variance.max(0.0).sqrt()).collect();
            return;
        }
        for (row, covariance) in self.covariance.chunks(width).enumerate() {
            let (above, own) = self.factor.split_at_mut(row * width);
            for (column, other) in above.chunks(width).enumerate() {
                own[column] = (covariance[column] - dot(&own[..column], other)) / other[column];
            }
            let least = (f64::EPSILON * covariance[row]).max(f64::MIN_POSITIVE);
            own[row] = (covariance[row] - dot(&own[..row], &own[..row])).max(least).sqrt();
        }
    }
}

impl Strategy for Cma {
    fn size(&self) -> usize {
        self.rates.weights.len()
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        let [_, y] = self.sample(member);
        self.center
            .iter()
            .enumerate()
            .for_each(|(index, center)| values[index] = center + self.sigma * y[index]);
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let fitness = scores.checked(self.size())?;
        if !ranks::are_all_equal(fitness) {
            let samples: Vec<_> =
                (0..self.size()).into_par_iter().map(|member| self.sample(member)).collect();
            let is_stalled =
                self.step(&samples, &ranks::weights(fitness, |rank| self.rates.weights[rank].max(0.0)));
            self.adapt(&samples, &ranks::weights(fitness, |rank| self.rates.weights[rank]), is_stalled);
            // The covariance changes slowly enough for its factor to lag this much.
            let lag = 0.5 / (self.center.len() as f64 * (self.rates.c_1 + self.rates.c_mu));
            if self.draws.generation.is_multiple_of((lag as u64).max(1)) {
                self.factorize();
            }
        }
        self.draws.generation += 1;
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        self.center.iter().map(|&value| value as f32).collect()
    }

    fn diversity(&self) -> f64 {
        self.sigma * (dot(&self.factor, &self.factor) / self.center.len() as f64).sqrt()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        let [sigma_path, covariance_path] = &mut self.paths;
        vec![
            ("generation", Numbers::Count(&mut self.draws.generation)),
            ("center", Numbers::F64(&mut self.center)),
            ("sigma", Numbers::F64(std::slice::from_mut(&mut self.sigma))),
            ("sigma_path", Numbers::F64(sigma_path)),
            ("covariance_path", Numbers::F64(covariance_path)),
            ("covariance", Numbers::F64(&mut self.covariance)),
            ("factor", Numbers::F64(&mut self.factor)),
        ]
    }
}

pub fn usual_size(dimensions: usize) -> usize {
    4 + (3.0 * (dimensions as f64).ln()) as usize
}
