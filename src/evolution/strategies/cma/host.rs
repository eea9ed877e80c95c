//! CMA-ES on the host, with the whole covariance or with bounds.
//!
//! Steps are drawn with the covariance's Cholesky factor, which needs no eigenvectors (Krause and others, 2016). A
//! generation's steps are one matrix product, and so is the update of the covariance. Restarts and CMA-MAE begin such a
//! search anew whenever it has ended.

use std::sync::{Arc, OnceLock};

use neurula_kernels::{Cpu, CpuGenePool, add_outer_products, cholesky, correlate};
use neurula_tensor::ensure;

use super::{Distribution, MIN_OWN_VARIANCE, MIN_VARIANCE, Rates, dot};
use crate::{
    Result,
    evolution::{
        Numbers, Scores, Space, Stop, Strategy,
        strategies::{Draws, bounds::Interval, stop::require_bounded},
    },
};

/// The most dimensions of a full covariance. With its factor it then takes 1 GiB.
pub const MAX_DIMENSIONS: usize = 8192;
/// The widest deviation of a dimension, as a share of its bounds' distance. A wider one would see mostly their mirror images.
const MAX_SPREAD: f64 = 1.0 / 3.0;

/// What all the searches of one strategy have in common.
pub struct Domain {
    pub start: Vec<f64>,
    /// By dimension, or empty.
    pub bounds: Vec<Interval>,
    pub sigma: f64,
    is_full: bool,
    /// It holds no parents, and only draws z.
    pool: CpuGenePool,
}

impl Domain {
    pub fn new(space: &Space, bounds: Vec<Interval>, sigma: f64, is_full: bool) -> Result<Arc<Self>> {
        let n = space.start().len();
        ensure!(
            n <= MAX_DIMENSIONS || !is_full,
            Unsupported,
            "full CMA-ES on {n} dimensions needs {:.1} GB, and takes at most {MAX_DIMENSIONS}; use `cma-diagonal`",
            16e-9 * (n as f64).powi(2)
        );
        let start = space.start().iter().map(|&value| value.into()).collect();
        Ok(Arc::new(Self {
            start,
            bounds,
            sigma,
            is_full,
            pool: Cpu::detect().gene_pool(space.layout.clone()),
        }))
    }

    fn distribution(&self, start: &[f64], draws: Draws, size: usize, sigma: f64) -> Distribution {
        let mut center = start.to_vec();
        center.iter_mut().zip(&self.bounds).for_each(|(value, bounds)| *value = bounds.unfold(*value));
        let mut distribution = Distribution::new(center, draws, size, sigma, self.is_full);
        self.narrow(&mut distribution);
        distribution
    }

    /// Scales each dimension that has outgrown its bounds.
    fn narrow(&self, cma: &mut Distribution) {
        let (n, stride) = (cma.center.len(), cma.diagonal_stride());
        for (gene, bounds) in self.bounds.iter().enumerate() {
            let diagonal = gene * stride;
            let ratio = MAX_SPREAD * bounds.width() / (cma.sigma * cma.covariance[diagonal].sqrt());
            if ratio < 1.0 {
                let [before, below] = if self.is_full { [gene, n - gene] } else { [0, 1] };
                let (row, column) = (diagonal - before..=diagonal, (diagonal..).step_by(n).take(below));
                row.clone().chain(column).for_each(|at| cma.covariance[at] *= ratio);
                cma.factor[row].iter_mut().for_each(|value| *value *= ratio);
            }
        }
    }

    fn fold(&self, values: &mut [f64]) {
        values.iter_mut().zip(&self.bounds).for_each(|(value, bounds)| *value = bounds.fold(*value));
    }
}

pub struct HostCma {
    domain: Arc<Domain>,
    distribution: Distribution,
    /// The members of a generation. The distribution's rates follow it, also if a restored state has changed it.
    size: u64,
    /// Empty once the state has been handed out, and so may have been overwritten.
    samples: OnceLock<Samples>,
}

/// Each member's standard normals and its step, as rows.
struct Samples {
    z: Vec<f64>,
    y: Vec<f64>,
}

impl HostCma {
    pub fn new(domain: &Arc<Domain>, draws: Draws, size: usize) -> Self {
        let distribution = domain.distribution(&domain.start, draws, size, domain.sigma);
        Self { domain: domain.clone(), distribution, size: size as u64, samples: OnceLock::new() }
    }

    /// Forgets all that it has learned.
    pub fn restart(&mut self, start: &[f64], size: usize, sigma: f64) {
        let draws = Draws { flat_generations: 0, ..self.distribution.draws };
        self.distribution = self.domain.distribution(start, draws, size, sigma);
        (self.size, self.samples) = (size as u64, OnceLock::new());
    }

    /// The generations since its last start.
    pub fn age(&self) -> u64 {
        self.distribution.age()
    }

    fn draw(&self, multi_core: bool) -> Samples {
        let Distribution { draws, center, factor, .. } = &self.distribution;
        let mut z = vec![0.0; self.size() * center.len()];
        for (member, z) in z.chunks_mut(center.len()).enumerate() {
            self.domain.pool.normals(draws.of(member), z);
        }
        let y = match self.domain.is_full {
            true => correlate(factor, &z, center.len(), multi_core),
            false => z.iter().zip(factor.iter().cycle()).map(|(z, factor)| factor * z).collect(),
        };
        Samples { z, y }
    }

    /// A thread that waits for others runs their jobs, which may ask for a member and would wait for this. So it works alone.
    fn samples(&self) -> &Samples {
        self.samples.get_or_init(|| self.draw(false))
    }

    /// Draws the current generation with the help of other threads, before anyone asks for it.
    pub fn prepare(&mut self) {
        self.samples = self.draw(true).into();
    }

    /// Ends a generation with this `fitness`.
    pub fn learn(&mut self, fitness: &[f64]) {
        let (samples, n) = (self.samples.take().unwrap_or_else(|| self.draw(true)), self.domain.start.len());
        if self.distribution.rates.weights.len() != self.size() {
            self.distribution.rates = Rates::new(n as f64, self.size(), self.domain.is_full);
        }
        if self.distribution.learns_from(fitness) {
            self.update(fitness, samples);
            self.domain.narrow(&mut self.distribution);
        }
        self.distribution.end_generation(fitness);
    }

    fn update(&mut self, fitness: &[f64], Samples { z, mut y }: Samples) {
        let (cma, n) = (&mut self.distribution, self.domain.start.len());
        let ([in_step, in_covariance], mut mean_z, mut mean_y) =
            (cma.weights(fitness), vec![0.0; n], vec![0.0; n]);
        for ((z, y), &weight) in
            z.chunks(n).zip(y.chunks(n)).zip(&in_step).filter(|(_, weight)| **weight > 0.0)
        {
            add_scaled(&mut mean_z, weight, z);
            add_scaled(&mut mean_y, weight, y);
        }
        let kept = cma.step([&mean_z, &mean_y], &in_covariance);
        let shares = z.chunks(n).zip(in_covariance).map(|(z, weight)| cma.share(weight, dot(z, z)));
        let shares = Vec::from_iter(shares.chain([cma.rates.c_1]));
        y.extend(&cma.paths[1]);
        if self.domain.is_full {
            add_outer_products(&mut cma.covariance, kept, &shares, &y);
        } else {
            cma.covariance.iter_mut().for_each(|variance| *variance *= kept);
            for (y, share) in y.chunks(n).zip(shares) {
                cma.covariance.iter_mut().zip(y).for_each(|(variance, y)| *variance += share * y * y);
            }
        }
        let stride = cma.diagonal_stride();
        cma.covariance.iter_mut().step_by(stride).for_each(|variance| *variance = variance.max(MIN_VARIANCE));
        match (cma.is_factor_due(), self.domain.is_full) {
            (true, true) => factorize(cma),
            (true, false) => cma.factor = cma.covariance.iter().map(|variance| variance.sqrt()).collect(),
            (false, _) => {}
        }
    }

    /// Its state, with the parts that only a restart changes.
    pub fn lasting_state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.samples.take();
        let mut state = self.distribution.state(true);
        state.push(("size", Numbers::Count(&mut self.size)));
        state
    }
}

/// Where rounding has flattened the covariance in some direction, its diagonal is raised until it has a factor.
fn factorize(cma: &mut Distribution) {
    let n = cma.center.len();
    for ridge in std::iter::successors(Some(MIN_OWN_VARIANCE), |ridge| Some(100.0 * ridge)).take(100) {
        cholesky(&cma.covariance, &mut cma.factor, n);
        if cma.has_own_variances(MIN_OWN_VARIANCE) {
            break;
        }
        cma.covariance.iter_mut().step_by(n + 1).for_each(|variance| *variance *= 1.0 + 10.0 * ridge);
    }
}

fn add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

impl Strategy for HostCma {
    fn size(&self) -> usize {
        self.size as usize
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        let Distribution { center, sigma, .. } = &self.distribution;
        values.copy_from_slice(center);
        add_scaled(values, *sigma, &self.samples().y[member * center.len()..][..center.len()]);
        self.domain.fold(values);
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        require_bounded(self.stop_reason())?;
        self.learn(scores.checked(self.size())?);
        self.prepare();
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        let mut center = self.distribution.center.clone();
        self.domain.fold(&mut center);
        center.into_iter().map(|value| value as f32).collect()
    }

    fn diversity(&self) -> f64 {
        self.distribution.diversity()
    }

    fn stop_reason(&self) -> Option<Stop> {
        Stop::of(self.diversity(), self.distribution.stop_reason())
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.samples.take();
        self.distribution.state(false)
    }
}
