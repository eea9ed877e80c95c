//! What the strategies that follow a gradient have in common.

use neurula_tensor::{GeneLayout, GenePool, Variation};
use rayon::prelude::*;

use super::{Draws, Numbers, Scores, ranks};
use crate::Result;

pub struct Climber {
    pub draws: Draws,
    pub size: usize,
    pub is_mirrored: bool,
    pub is_ranked: bool,
    pub center: Vec<f32>,
    pub adam: Adam,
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
        let sum = || {
            let utilities =
                if self.is_ranked { ranks::centered(fitness) } else { ranks::standardized(fitness) };
            let share = (self.size as f64).recip();
            let pair =
                |own: f64, mirror: f64| [((own - mirror) * share) as f32, ((own + mirror) * share) as f32];
            let weights: Vec<_> = match self.is_mirrored {
                true => utilities.as_chunks().0.iter().map(|&[own, mirror]| pair(own, mirror)).collect(),
                false => utilities.iter().map(|&own| pair(own, 0.0)).collect(),
            };
            pool.sum_noise(&weights)
        };
        let sums = (!ranks::are_all_equal(fitness)).then(sum).transpose()?;
        self.draws = self.draws.next();
        Ok(sums)
    }

    pub fn ascend(&mut self, gradient: &[f32]) {
        self.adam.step(&mut self.center, gradient);
    }

    pub fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        vec![
            ("generation", Numbers::Count(&mut self.draws.generation)),
            ("center", Numbers::F32(&mut self.center)),
            ("adam.steps", Numbers::Count(&mut self.adam.steps)),
            ("adam.means", Numbers::F32(&mut self.adam.means)),
            ("adam.squares", Numbers::F32(&mut self.adam.squares)),
        ]
    }
}

pub struct Adam {
    rate: f64,
    decay: f64,
    steps: u64,
    means: Vec<f32>,
    squares: Vec<f32>,
}

impl Adam {
    const MEMORIES: [f32; 2] = [0.9, 0.999];
    const EPSILON: f32 = 1e-8;

    pub fn new(length: usize, rate: f64, decay: f64) -> Self {
        Self { rate, decay, steps: 0, means: vec![0.0; length], squares: vec![0.0; length] }
    }

    fn step(&mut self, values: &mut [f32], gradient: &[f32]) {
        let (rate, [first, second]) =
            ((self.rate * self.decay.powf(self.steps as f64)) as f32, Self::MEMORIES);
        self.steps += 1;
        let [mean_share, square_share] = Self::MEMORIES.map(|memory| 1.0 - memory.powf(self.steps as f32));
        let all = (values, gradient, &mut self.means, &mut self.squares)
            .into_par_iter()
            .with_min_len(GeneLayout::TASK_GENES);
        all.for_each(|(value, slope, mean, square)| {
            *mean += (1.0 - first) * (slope - *mean);
            *square += (1.0 - second) * (slope * slope - *square);
            *value += rate * (*mean / mean_share) / ((*square / square_share).sqrt() + Self::EPSILON);
        });
    }
}

#[cfg(test)]
mod tests {
    /// The expected value comes from `torch.optim.Adam(lr=0.1, maximize=True)`.
    #[test]
    fn adam_takes_pytorchs_steps() {
        let (mut adam, mut values) = (super::Adam::new(1, 0.1, 1.0), [1.0]);
        [0.5, -2.0, 0.25].into_iter().for_each(|slope| adam.step(&mut values, &[slope]));
        assert!((values[0] - 1.008_809).abs() < 1e-5, "{values:?}");
    }
}
