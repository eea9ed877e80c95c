//! Augmented random search, V2-t, from Mania, Guy and Recht (arXiv 1803.07055).
//!
//! Members are mirrored pairs around a centre. Only the directions whose better member is among the best count. Each does
//! by the difference between its two fitnesses, over the deviation of all the fitnesses that count, so the step does not
//! depend on the scale of the rewards. The method's other half, a normaliser that follows all observations, is the run's.

use neurula_tensor::{GenePool, Survey, Variation};

use super::{Draws, Numbers, PooledStrategy, Scores, Sigma, Stop, ranks};
use crate::Result;

pub struct Ars {
    pub draws: Draws,
    pub size: usize,
    /// The directions that count.
    pub top: usize,
    pub sigma: Sigma,
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub center: Vec<f32>,
}

impl Ars {
    /// Each direction's factor in the step, unless the fitnesses that count are all equal.
    fn weights(&self, fitness: &[f64]) -> Option<Vec<[f32; 2]>> {
        // This changes no step, and makes every fitness finite.
        let standardized = ranks::standardized(fitness);
        let pairs = standardized.as_chunks::<2>().0;
        let better = Vec::from_iter(pairs.iter().map(|[plus, minus]| plus.max(*minus)));
        let best = Vec::from_iter(ranks::Ranking::of(&better).members().take(self.top));
        let counted = || best.iter().flat_map(|&direction| pairs[direction]);
        let mean = counted().sum::<f64>() / (2 * self.top) as f64;
        let deviation =
            (counted().map(|value| (value - mean).powi(2)).sum::<f64>() / (2 * self.top) as f64).sqrt();
        let mut weights = vec![[0.0; 2]; pairs.len()];
        for &direction in &best {
            let [plus, minus] = pairs[direction];
            weights[direction][0] =
                (self.learning_rate * (plus - minus) / deviation / self.top as f64) as f32;
        }
        (deviation > 0.0).then_some(weights)
    }
}

impl PooledStrategy for Ars {
    fn size(&self) -> usize {
        self.size
    }

    fn max_parents(&self) -> usize {
        1
    }

    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey> {
        let sigma = self.sigma.at(self.draws);
        let variation = Variation::around_center(self.draws.noise(), sigma);
        pool.set(&self.center, Variation { is_mirrored: true, ..variation })?;
        Ok(Survey { best: self.center.clone(), diversity: sigma.into() })
    }

    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey> {
        let fitness = scores.checked(self.size)?;
        if !ranks::are_all_equal(fitness)
            && let Some(weights) = self.weights(fitness)
        {
            let [steps, _] = pool.sum_noise(&weights)?.wait()?;
            let kept = (1.0 - self.learning_rate * self.weight_decay) as f32;
            self.center.iter_mut().zip(steps).for_each(|(value, step)| *value = kept * *value + step);
        }
        self.draws = self.draws.next(fitness);
        self.upload(pool)
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.draws.stop_reason()
    }

    fn follows_observations(&self) -> bool {
        true
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.draws.state([("center", Numbers::F32(&mut self.center))])
    }
}
