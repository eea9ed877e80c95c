//! Low-rank ES, from "Evolution Strategies at the Hyperscale" (arXiv 2511.16652).
//!
//! It is OpenES in which the noise of each matrix has low rank. A member is then only a `Perturbation` of the shared
//! weights and stores no genome, which lets a large network have a large population. The update sums over all members,
//! so it is not limited to that rank.

use std::sync::Arc;

use neurula_kernels::CpuGenePool;
use neurula_tensor::{GeneLayout, GenePool, PerturbationInternals, Segment, Survey, Variation};

use super::{Numbers, PooledStrategy, Scores, Sigma, Stop, climber::Climber};
use crate::{Perturbation, Result};

pub struct LowRank {
    pub climber: Climber,
    pub layout: Arc<GeneLayout>,
    pub sigma: Sigma,
    pub rank: usize,
}

impl LowRank {
    fn sigma(&self) -> f32 {
        self.sigma.at(self.climber.draws)
    }

    fn variation(&self) -> Variation {
        Variation { rank: Some(self.rank), ..self.climber.variation(self.sigma()) }
    }
}

impl PooledStrategy for LowRank {
    fn size(&self) -> usize {
        self.climber.size
    }

    /// The centre is the shared weights.
    fn max_parents(&self) -> usize {
        0
    }

    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey> {
        pool.set(&[], self.variation())?;
        Ok(Survey { best: self.climber.center.clone(), diversity: self.sigma().into() })
    }

    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey> {
        self.climber.follow(scores, pool, self.sigma())?;
        self.upload(pool)
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.climber.draws.stop_reason()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.climber.state()
    }

    fn ask(&self, _: &CpuGenePool, member: usize, values: &mut [f64]) {
        assert_eq!(values.len(), self.climber.center.len(), "the values are as long as the space");
        let (mut own, perturbation) =
            (self.climber.center.clone(), self.perturbation(member).expect("it has a rank"));
        for Segment { index, parameter, range, .. } in self.layout.segments() {
            perturbation.add_to((*index, parameter), &mut own[range.clone()]);
        }
        values.iter_mut().zip(own).for_each(|(value, own)| *value = own.into());
    }

    fn perturbation(&self, member: usize) -> Option<Perturbation> {
        self.variation().perturbation(member)
    }
}
