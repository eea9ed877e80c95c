//! Parameter-exploring policy gradients with symmetric sampling (Sehnke and others, 2010).

use rayon::prelude::*;

use super::{
    Numbers, Scores, Strategy,
    climber::{Climber, Probe, STRETCH},
};
use crate::Result;

/// The share by which a deviation may change in one generation.
const MOST_CHANGE: f32 = 0.2;

pub struct Pgpe {
    pub climber: Climber,
    pub sigmas: Vec<f32>,
    pub rate: f32,
}

impl Strategy for Pgpe {
    fn size(&self) -> usize {
        self.climber.size
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        let (noise, sign) = self.climber.direction(member);
        for (index, (center, sigma)) in self.climber.center.iter().zip(&self.sigmas).enumerate() {
            values[index] = (center + sign * sigma * noise.normal(index as u64)).into();
        }
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let Some(probes) = self.climber.probes(scores)? else { return Ok(()) };
        // The utilities have a mean of zero, so they need no baseline.
        let along = |(index, sigma): (usize, &mut f32)| {
            let (mut pull, mut growth) = (0.0, 0.0);
            for Probe { noise, slope, level } in &probes {
                let step = noise.normal(index as u64);
                pull += slope * step * *sigma;
                growth += level * (step * step - 1.0);
            }
            *sigma *= 1.0 + (self.rate * growth).clamp(-MOST_CHANGE, MOST_CHANGE);
            pull
        };
        let gradient: Vec<_> =
            self.sigmas.par_iter_mut().enumerate().with_min_len(STRETCH).map(along).collect();
        self.climber.ascend(&gradient);
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        self.climber.center.clone()
    }

    fn diversity(&self) -> f64 {
        (self.sigmas.iter().map(|&sigma| f64::from(sigma).powi(2)).sum::<f64>() / self.sigmas.len() as f64)
            .sqrt()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        let mut state = self.climber.state();
        state.push(("sigmas", Numbers::F32(&mut self.sigmas)));
        state
    }
}
