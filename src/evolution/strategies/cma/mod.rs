//! CMA-ES with negative weights, in the notation of Hansen's tutorial (arXiv 1604.00772).
//!
//! A member is `center + σ·y`, where `y` is the covariance's factor times standard normals `z`. This file has what does
//! not depend on how the covariance is stored.

mod diagonal;
mod host;
mod restarts;

pub use self::{
    diagonal::DiagonalCma,
    host::{Domain, HostCma, MAX_DIMENSIONS},
    restarts::{MAX_DOUBLINGS, Restarting, Restarts},
};
use super::{Draws, Numbers, Stop, ranks};

/// The least variance of a dimension. Rounding could leave none, which no update would bring back.
const MIN_VARIANCE: f64 = 1e-200;
/// The least share of its variance that a dimension has for itself. Below it the covariance's factor is rounding noise.
const MIN_OWN_VARIANCE: f64 = 1e-14;

pub fn usual_size(dimensions: usize) -> usize {
    4 + (3.0 * (dimensions as f64).ln()) as usize
}

struct Distribution {
    draws: Draws,
    /// The generation in which it started.
    birth: u64,
    rates: Rates,
    center: Vec<f64>,
    sigma: f64,
    /// p_σ and p_c.
    paths: [Vec<f64>; 2],
    /// Row by row: the lower triangle of a square, or just the diagonal.
    covariance: Vec<f64>,
    factor: Vec<f64>,
    /// The best fitness so far, and the generations since it was seen.
    record: f64,
    stagnant_generations: u64,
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
        let (c_sigma, good_sum, bad_sum) =
            (((mu_eff + 2.0) / (n + mu_eff + 3.0)).min(0.5), sum(good), sum(bad));
        // The tutorial's damping has a 1 here, and no bound on c_σ. A large population beside a steep wall then widens σ
        // without end, so both are as in pycma.
        let caution = (3.0 * (1.0 - 0.5f64.powf(n / 9.0))).max(1.0);
        Self {
            weights: raw
                .iter()
                .map(|&w| if w > 0.0 { w / good_sum } else { negative * w / bad_sum })
                .collect(),
            mu_eff,
            c_sigma,
            d_sigma: 1.0 + 2.0 * (caution * ((mu_eff - 1.0) / (n + 1.0)).sqrt() - 1.0).max(0.0) + c_sigma,
            c_c: (4.0 + mu_eff / n) / (n + 4.0 + 2.0 * mu_eff / n),
            c_1,
            c_mu,
        }
    }
}

/// Eight sums side by side, which the compiler can keep in vectors.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let length = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<8>(), b[..length].as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

impl Distribution {
    fn new(center: Vec<f64>, draws: Draws, size: usize, sigma: f64, is_full: bool) -> Self {
        let n = center.len();
        let (paths, rates) = ([vec![0.0; n], vec![0.0; n]], Rates::new(n as f64, size, is_full));
        // The system hands out zeroed pages when they are first used, so this takes no time for a large square.
        let identity = || {
            let (length, stride) = if is_full { (n * n, n + 1) } else { (n, 1) };
            let mut matrix = vec![0.0; length];
            matrix.iter_mut().step_by(stride).for_each(|one| *one = 1.0);
            matrix
        };
        Self {
            draws,
            birth: draws.generation,
            rates,
            center,
            sigma,
            paths,
            covariance: identity(),
            factor: identity(),
            record: f64::MIN,
            stagnant_generations: 0,
        }
    }

    fn age(&self) -> u64 {
        self.draws.generation - self.birth
    }

    /// The distance from one element of a diagonal to the next, in the covariance and in its factor.
    fn diagonal_stride(&self) -> usize {
        if self.covariance.len() > self.center.len() { self.center.len() + 1 } else { 1 }
    }

    fn variances(&self) -> impl Iterator<Item = f64> {
        self.covariance.iter().step_by(self.diagonal_stride()).copied()
    }

    fn has_converged(&self) -> bool {
        /// Smaller steps are lost in the f32 of a result, even beside zero.
        const MIN_STEP: f64 = 1e-40;
        let mut dimensions = self.variances().zip(&self.center);
        dimensions.all(|(variance, center)| {
            self.sigma * variance.sqrt() < (f64::EPSILON * center.abs()).max(MIN_STEP)
        })
    }

    /// Whether a generation with this `fitness` changes the distribution.
    fn learns_from(&self, fitness: &[f64]) -> bool {
        !ranks::are_all_equal(fitness) && !self.has_converged()
    }

    /// Whether each dimension has this `share` of its variance for itself, and not in common with those before it.
    fn has_own_variances(&self, share: f64) -> bool {
        let pivots = self.factor.iter().step_by(self.diagonal_stride());
        pivots.zip(self.variances()).all(|(pivot, variance)| pivot * pivot >= share * variance)
    }

    fn end_generation(&mut self, fitness: &[f64]) {
        let best = fitness.iter().copied().fold(self.record, f64::max).min(f64::MAX);
        self.stagnant_generations = if best > self.record { 0 } else { self.stagnant_generations + 1 };
        (self.record, self.draws) = (best, self.draws.next(fitness));

        // σ and the covariance can drift in opposite directions until one overflows. Only their product matters.
        let scale = self.variances().fold(0.0, f64::max).sqrt();
        if !(1e-10..1e10).contains(&scale) {
            self.sigma *= scale;
            self.covariance.iter_mut().for_each(|value| *value /= scale * scale);
            self.factor.iter_mut().chain(&mut self.paths[1]).for_each(|value| *value /= scale);
        }
    }

    fn stop_reason(&self) -> Option<Stop> {
        let patience = 100.0 + 100.0 * (self.center.len() as f64).powf(1.5) / self.rates.weights.len() as f64;
        (self.has_converged().then_some(Stop::Converged))
            .or(self.draws.stop_reason())
            .or((!self.has_own_variances(100.0 * MIN_OWN_VARIANCE)).then_some(Stop::IllConditioned))
            .or((self.stagnant_generations as f64 > patience).then_some(Stop::Stagnant))
    }

    /// Each member's weight in the step, which is never negative, and in the covariance.
    fn weights(&self, fitness: &[f64]) -> [Vec<f64>; 2] {
        let (ranking, by_rank) = (ranks::Ranking::of(fitness), &self.rates.weights);
        [ranking.weights(|rank| by_rank[rank].max(0.0)), ranking.weights(|rank| by_rank[rank])]
    }

    /// The factor on a member's y·yᵀ in the next covariance, from its weight and the squared length of its z.
    fn share(&self, weight: f64, squared_length: f64) -> f64 {
        self.rates.c_mu
            * weight
            * if weight < 0.0 { self.center.len() as f64 / (squared_length + 1e-12) } else { 1.0 }
    }

    /// Moves the centre, the paths and σ by the weighted means of z and y. Returns the share of the covariance that is
    /// kept, given the members' `weights` in it.
    fn step(&mut self, [mean_z, mean_y]: [&[f64]; 2], weights: &[f64]) -> f64 {
        let (&Rates { mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu, .. }, n) =
            (&self.rates, self.center.len() as f64);
        let gain = |rate: f64| (rate * (2.0 - rate) * mu_eff).sqrt();
        for (path, z) in self.paths[0].iter_mut().zip(mean_z) {
            *path = (1.0 - c_sigma) * *path + gain(c_sigma) * z;
        }
        let length =
            dot(&self.paths[0], &self.paths[0]).sqrt() / (n.sqrt() * (1.0 - 0.25 / n + 1.0 / (21.0 * n * n)));
        let warmth = (1.0 - (1.0 - c_sigma).powf(2.0 * (self.age() + 1) as f64)).sqrt();
        // σ is too small for p_c to be trusted.
        let is_stalled = length / warmth >= 1.4 + 2.0 / (n + 1.0);
        for ((path, center), y) in self.paths[1].iter_mut().zip(&mut self.center).zip(mean_y) {
            *path = (1.0 - c_c) * *path + if is_stalled { 0.0 } else { gain(c_c) * y };
            *center += self.sigma * y;
        }
        self.sigma *= (c_sigma / d_sigma * (length - 1.0)).min(1.0).exp();
        1.0 - c_1 - c_mu * weights.iter().sum::<f64>()
            + if is_stalled { c_1 * c_c * (2.0 - c_c) } else { 0.0 }
    }

    /// The covariance changes slowly enough for its factor to lag some generations.
    fn is_factor_due(&self) -> bool {
        let lag = 0.5 / (self.center.len() as f64 * (self.rates.c_1 + self.rates.c_mu));
        self.draws.generation.is_multiple_of((lag as u64).max(1))
    }

    fn diversity(&self) -> f64 {
        self.sigma * (dot(&self.factor, &self.factor) / self.center.len() as f64).sqrt()
    }

    /// Only one that `restarts` can have been born later than in the first generation.
    fn state(&mut self, restarts: bool) -> Vec<(&'static str, Numbers<'_>)> {
        let birth = restarts.then_some(("birth", Numbers::Count(&mut self.birth)));
        let [sigma_path, covariance_path] = &mut self.paths;
        let own = [
            ("center", Numbers::F64(&mut self.center)),
            ("sigma", Numbers::F64(std::slice::from_mut(&mut self.sigma))),
            ("sigma_path", Numbers::F64(sigma_path)),
            ("covariance_path", Numbers::F64(covariance_path)),
            ("covariance", Numbers::F64(&mut self.covariance)),
            ("factor", Numbers::F64(&mut self.factor)),
            ("record", Numbers::F64(std::slice::from_mut(&mut self.record))),
            ("stagnant_generations", Numbers::Count(&mut self.stagnant_generations)),
        ];
        self.draws.state(own.into_iter().chain(birth))
    }
}
