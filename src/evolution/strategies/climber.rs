//! What the strategies that follow a gradient have in common.

use rayon::prelude::*;

use super::{Draws, Numbers, Scores, ranks};
use crate::{Noise, Result};

/// The dimensions that a thread takes at a time.
pub const STRETCH: usize = 256;

pub struct Climber {
    pub draws: Draws,
    pub size: usize,
    pub is_mirrored: bool,
    pub is_ranked: bool,
    pub center: Vec<f32>,
    pub adam: Adam,
}

/// A direction that was tried.
pub struct Probe {
    pub noise: Noise,
    /// Its share of the gradient, times σ.
    pub slope: f32,
    /// The same for the mean utility of the members that tried it.
    pub level: f32,
}

impl Climber {
    /// The noise of a member, and its sign.
    pub fn direction(&self, member: usize) -> (Noise, f32) {
        match self.is_mirrored {
            true => (self.draws.of(member / 2), [1.0, -1.0][member % 2]),
            false => (self.draws.of(member), 1.0),
        }
    }

    /// Ends the generation. There are no probes if all members did equally well.
    pub fn probes(&mut self, scores: &Scores) -> Result<Option<Vec<Probe>>> {
        let fitness = scores.checked(self.size)?;
        let utilities = if self.is_ranked { ranks::centered(fitness) } else { ranks::standardized(fitness) };
        let probe = |(index, members): (usize, &[f64])| {
            let (own, mirror) =
                (members[0] / self.size as f64, members.get(1).unwrap_or(&0.0) / self.size as f64);
            Probe { noise: self.draws.of(index), slope: (own - mirror) as f32, level: (own + mirror) as f32 }
        };
        let probes = utilities.chunks(1 + usize::from(self.is_mirrored)).enumerate().map(probe).collect();
        self.draws.generation += 1;
        Ok((!ranks::are_all_equal(fitness)).then_some(probes))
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
        let all =
            (values, gradient, &mut self.means, &mut self.squares).into_par_iter().with_min_len(1 << 14);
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
