//! OpenES, from "Evolution Strategies as a Scalable Alternative to Reinforcement Learning" (arXiv 1703.03864).

use rayon::prelude::*;

use super::{
    Numbers, Scores, Strategy,
    climber::{Climber, Probe, STRETCH},
};
use crate::Result;

pub struct OpenEs {
    pub climber: Climber,
    pub sigma: f32,
}

impl Strategy for OpenEs {
    fn size(&self) -> usize {
        self.climber.size
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        let (noise, sign) = self.climber.direction(member);
        for (index, center) in self.climber.center.iter().enumerate() {
            values[index] = (center + sign * self.sigma * noise.normal(index as u64)).into();
        }
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let Some(probes) = self.climber.probes(scores)? else { return Ok(()) };
        let along = |index: usize| {
            probes.iter().map(|Probe { noise, slope, .. }| slope * noise.normal(index as u64)).sum::<f32>()
                / self.sigma
        };
        let gradient: Vec<_> =
            (0..self.climber.center.len()).into_par_iter().with_min_len(STRETCH).map(along).collect();
        self.climber.ascend(&gradient);
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        self.climber.center.clone()
    }

    fn diversity(&self) -> f64 {
        self.sigma.into()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.climber.state()
    }
}
