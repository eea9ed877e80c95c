//! How NSGA-II makes its members.
//!
//! Parents are crossed by simulated binary crossover (Deb and Agrawal, 1995). A gene with both bounds starts anywhere between
//! them, and is seldom changed, by a polynomial mutation on the scale of their distance. Any other gene, such as a network's
//! weight, gets normal noise in every child, as in the genetic algorithm.

use neurula_kernels::CpuGenePool;

use crate::{
    Noise,
    evolution::strategies::{Draws, Sigma, bounds::Interval},
};

/// The share of the children that are crossed.
const CROSSED: f32 = 0.9;
/// The higher these indices are, the nearer a child is to its parents.
const CROSSOVER_INDEX: f64 = 15.0;
const MUTATION_INDEX: f64 = 20.0;
const OPEN: Interval = Interval { lower: f64::NEG_INFINITY, upper: f64::INFINITY };

pub struct Breeder {
    pub start: Vec<f64>,
    /// By gene, or empty.
    pub bounds: Vec<Interval>,
    pub sigma: Sigma,
    pub spread: f64,
    /// It holds no parents, and only draws normal numbers.
    pub pool: CpuGenePool,
}

impl Breeder {
    fn interval(&self, gene: usize) -> Interval {
        self.bounds.get(gene).copied().unwrap_or(OPEN)
    }

    /// One side is open for all genes or for none, so the first tells whether normal numbers are needed.
    fn draw_normals(&self, noise: Noise, values: &mut [f64]) {
        if self.interval(0).width().is_infinite() {
            self.pool.normals(noise.fork(0), values);
        }
    }

    /// A member of the first generation.
    pub fn found(&self, noise: Noise, values: &mut [f64]) {
        self.draw_normals(noise, values);
        for (gene, value) in values.iter_mut().enumerate() {
            let bounds = self.interval(gene);
            *value = bounds
                .draw(noise, gene)
                .unwrap_or_else(|| bounds.clamp(self.start[gene] + self.spread * *value));
        }
    }

    pub fn breed(&self, [mother, father]: [&[f64]; 2], noise: Noise, draws: Draws, values: &mut [f64]) {
        self.draw_normals(noise, values);
        let (is_crossed, sigma) = (noise.uniform(u64::MAX) < CROSSED, f64::from(self.sigma.at(draws)));
        let (genes, share) = (values.len() as u64, |bits: u64| (bits & 0xff_ffff) as f64 / 16_777_216.0);
        for (gene, value) in values.iter_mut().enumerate() {
            // Two bits choose whether and to which side it is crossed, 24 how far, and the rest whether it is mutated.
            let (bounds, bits) = (self.interval(gene), noise.bits(gene as u64));
            let crossed = match is_crossed && bits & 1 == 1 {
                true => cross([mother[gene], father[gene]], bounds, bits & 2 == 2, share(bits >> 2)),
                false => mother[gene],
            };
            *value = bounds.clamp(if bounds.width().is_infinite() {
                crossed + sigma * *value
            } else if (bits >> 26).is_multiple_of(genes.max(2)) {
                mutate(crossed, bounds, share(noise.bits(genes + gene as u64)))
            } else {
                crossed
            });
        }
    }
}

/// The child near the higher or the lower of two `parents`. The distribution is cut off at the bounds, and `chance` is uniform.
fn cross(parents: [f64; 2], bounds: Interval, is_higher: bool, chance: f64) -> f64 {
    let (middle, half) = (parents[0].midpoint(parents[1]), (parents[0] - parents[1]).abs() / 2.0);
    if half == 0.0 {
        return middle;
    }
    let reach = if is_higher { bounds.upper - middle } else { middle - bounds.lower } / half;
    let mass = chance * (2.0 - reach.recip().powi(CROSSOVER_INDEX as i32 + 1));
    let spread = if mass <= 1.0 { mass } else { (2.0 - mass).recip() }.powf((CROSSOVER_INDEX + 1.0).recip());
    middle + if is_higher { spread * half } else { -spread * half }
}

fn mutate(value: f64, bounds: Interval, chance: f64) -> f64 {
    let (room, chance, sign) = match chance < 0.5 {
        true => (value - bounds.lower, 2.0 * chance, -1.0),
        false => (bounds.upper - value, 2.0 - 2.0 * chance, 1.0),
    };
    let mass = chance + (1.0 - chance) * (1.0 - room / bounds.width()).powi(MUTATION_INDEX as i32 + 1);
    value + sign * bounds.width() * (1.0 - mass.powf((MUTATION_INDEX + 1.0).recip()))
}
