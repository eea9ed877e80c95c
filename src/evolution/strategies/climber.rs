//! What the strategies that follow a gradient have in common.
//!
//! OpenES, PGPE and low-rank ES each keep a centre, and move it with Adam. A `Climber` turns fitnesses into utilities,
//! and has the gene pool sum each member's noise weighted by them, which the strategy scales into a gradient. A
//! mirrored pair shares one draw of noise.

use neurula_tensor::{GeneLayout, GenePool, Variation};
use rayon::prelude::*;

use super::{Draws, Numbers, Scores, ranks, ranks::Ranking};
use crate::Result;

/// The least deviation by which a gradient is scaled, so that Adam's squares stay finite.
pub const MIN_SIGMA: f32 = 1e-15;

pub struct Climber {
    pub draws: Draws,
    pub size: usize,
    pub is_mirrored: bool,
    pub is_ranked: bool,
    pub center: Vec<f32>,
    pub adam: Adam,
    pub ranking: Ranking,
    /// For [`GenePool::sum_noise`], kept for its memory.
    pub weights: Vec<[f32; 2]>,
}

impl Climber {
    /// The current generation, around the centre.
    pub fn variation(&self, scale: f32) -> Variation {
        Variation { is_mirrored: self.is_mirrored, ..Variation::around_center(self.draws.noise(), scale) }
    }

    /// Returns the means over all members of the utility times the noise z, and times z². There are none if all members
    /// did equally well.
    pub fn end_generation(
        &mut self,
        scores: &Scores,
        pool: &mut dyn GenePool,
    ) -> Result<Option<[Vec<f32>; 2]>> {
        let fitness = scores.checked(self.size)?;
        let sums = if ranks::are_all_equal(fitness) {
            None
        } else {
            Some(pool.sum_noise(self.weigh(fitness))?.wait()?)
        };
        self.draws = self.draws.next(fitness);
        Ok(sums)
    }

    /// For each draw, its member's utility less and plus that of the mirror image, over the number of members.
    fn weigh(&mut self, fitness: &[f64]) -> &[[f32; 2]] {
        let stride = if self.is_mirrored { 1 } else { 2 };
        self.weights.clear();
        self.weights.resize(self.size * stride / 2, [0.0; 2]);
        let utilities = self.weights.as_flattened_mut();
        if self.is_ranked {
            self.ranking.sort(fitness);
            self.ranking.center(utilities, stride);
        } else {
            let pairs = utilities.iter_mut().step_by(stride).zip(ranks::standardized(fitness));
            pairs.for_each(|(utility, standardized)| *utility = standardized as f32);
        }
        let share = (self.size as f32).recip();
        for weights in &mut self.weights {
            let [own, mirror] = *weights;
            *weights = [(own - mirror) * share, (own + mirror) * share];
        }
        &self.weights
    }

    /// Ends a generation whose noise had one deviation, `sigma`, with a step along its gradient.
    pub fn follow(&mut self, scores: &Scores, pool: &mut dyn GenePool, sigma: f32) -> Result<()> {
        if let Some([mut gradient, _]) = self.end_generation(scores, pool)? {
            gradient.iter_mut().for_each(|slope| *slope /= sigma.max(MIN_SIGMA));
            self.ascend(&gradient);
        }
        Ok(())
    }

    pub fn ascend(&mut self, gradient: &[f32]) {
        self.adam.step(&mut self.center, gradient);
    }

    pub fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.draws.state([
            ("center", Numbers::F32(&mut self.center)),
            ("adam.steps", Numbers::Count(&mut self.adam.steps)),
            ("adam.means", Numbers::F32(&mut self.adam.means)),
            ("adam.squares", Numbers::F32(&mut self.adam.squares)),
        ])
    }
}

/// Its weight decay is decoupled from the gradient, as in AdamW.
pub struct Adam {
    rate: f64,
    decay: f64,
    weight_decay: f32,
    steps: u64,
    means: Vec<f32>,
    squares: Vec<f32>,
}

impl Adam {
    const MEMORIES: [f32; 2] = [0.9, 0.999];
    const EPSILON: f32 = 1e-8;

    pub fn new(length: usize, rate: f64, decay: f64, weight_decay: f32) -> Self {
        Self { rate, decay, weight_decay, steps: 0, means: vec![0.0; length], squares: vec![0.0; length] }
    }

    fn step(&mut self, values: &mut [f32], gradient: &[f32]) {
        let (rate, [first, second]) =
            ((self.rate * self.decay.powf(self.steps as f64)) as f32, Self::MEMORIES);
        self.steps += 1;
        let [mean_share, square_share] = Self::MEMORIES.map(|memory| 1.0 - memory.powf(self.steps as f32));
        let kept = 1.0 - rate * self.weight_decay;
        let all = (values, gradient, &mut self.means, &mut self.squares)
            .into_par_iter()
            .with_min_len(GeneLayout::TASK_GENES);
        all.for_each(|(value, slope, mean, square)| {
            *mean += (1.0 - first) * (slope - *mean);
            *square += (1.0 - second) * (slope * slope - *square);
            *value = kept * *value
                + rate * (*mean / mean_share) / ((*square / square_share).sqrt() + Self::EPSILON);
        });
    }
}

#[cfg(test)]
mod tests {
    /// The expected value comes from `torch.optim.Adam(lr=0.1, maximize=True)`.
    #[test]
    fn adam_takes_pytorchs_steps() {
        let (mut adam, mut values) = (super::Adam::new(1, 0.1, 1.0, 0.0), [1.0]);
        [0.5, -2.0, 0.25].into_iter().for_each(|slope| adam.step(&mut values, &[slope]));
        assert!((values[0] - 1.008_809).abs() < 1e-5, "{values:?}");
    }

    /// Without a gradient, only the decay is left.
    #[test]
    fn weights_decay_by_the_rate_times_the_decay() {
        let (mut adam, mut values) = (super::Adam::new(1, 0.1, 1.0, 0.5), [2.0]);
        (0..2).for_each(|_| adam.step(&mut values, &[0.0]));
        assert!((values[0] - 2.0 * 0.95 * 0.95).abs() < 1e-6, "{values:?}");
    }
}
