//! OpenES, from "Evolution Strategies as a Scalable Alternative to Reinforcement Learning" (arXiv 1703.03864).
//!
//! Members are the centre plus normal noise of one deviation, `sigma`. The mean of that noise weighted by the
//! members' utilities, over `sigma`, estimates the gradient. The utilities and Adam's step are in `climber.rs`.

use neurula_tensor::{GenePool, Survey};

use super::{Numbers, PooledStrategy, Scores, Sigma, Stop, climber::Climber};
use crate::Result;

pub struct OpenEs {
    pub climber: Climber,
    pub sigma: Sigma,
}

impl PooledStrategy for OpenEs {
    fn size(&self) -> usize {
        self.climber.size
    }

    fn max_parents(&self) -> usize {
        1
    }

    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey> {
        let sigma = self.sigma.at(self.climber.draws);
        pool.set(&self.climber.center, self.climber.variation(sigma))?;
        Ok(Survey { best: self.climber.center.clone(), diversity: sigma.into() })
    }

    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey> {
        self.climber.follow(scores, pool, self.sigma.at(self.climber.draws))?;
        self.upload(pool)
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.climber.draws.stop_reason()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.climber.state()
    }
}
