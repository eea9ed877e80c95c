//! Strategies whose members a device makes.
//!
//! Such a strategy never holds a generation. It keeps a [`GenePool`] supplied with parents and a variation, and asks that
//! pool for the sums of its update. An experiment gives it the pool of the device that plays the members. [`OnHost`] gives
//! it one on the CPU, and so makes it an ordinary [`Strategy`].

use std::sync::{Arc, OnceLock};

use neurula_kernels::{Cpu, CpuGenePool};
use neurula_tensor::{GeneLayout, GenePool, Pick, Survey};

use super::{Elite, Needs, Numbers, Scores, Stop, Strategy, stop::require_bounded};
use crate::{Perturbation, Result};

/// A [`Strategy`] that works through a gene pool. It must get the same pool in each call after `upload`.
pub trait PooledStrategy: Send + Sync {
    fn size(&self) -> usize;

    /// The most parents that it will give to the pool.
    fn max_parents(&self) -> usize;

    /// Starts the current generation in `pool`, from the strategy's state. That is needed at first, and after the state
    /// has been overwritten.
    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey>;

    /// Starts the next generation in `pool`.
    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey>;

    /// Why it should end, apart from having diverged, which its survey tells.
    fn stop_reason(&self) -> Option<Stop>;

    /// Whether a run's new normaliser should follow all that the members observe.
    fn follows_observations(&self) -> bool {
        false
    }

    /// Fetches the part of its state that only the pool has. It is kept until the next `tell`.
    fn download(&mut self, _pool: &mut dyn GenePool) -> Result<()> {
        Ok(())
    }

    /// As [`Strategy::state`], without what has not been downloaded.
    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)>;

    fn ask(&self, pool: &CpuGenePool, member: usize, values: &mut [f64]) {
        pool.vector(Pick::Member(member as u32), values);
    }

    fn perturbation(&self, _member: usize) -> Option<Perturbation> {
        None
    }

    fn archive(&self) -> Option<&[f64]> {
        None
    }

    fn qd_score(&self) -> Option<f64> {
        None
    }

    /// As [`Strategy::elites`], once they have been downloaded.
    fn elites(&self) -> Vec<Elite> {
        Vec::new()
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }
}

/// A pooled strategy with a pool on the CPU.
pub struct OnHost {
    strategy: Box<dyn PooledStrategy>,
    layout: Arc<GeneLayout>,
    /// Empty once the state has been handed out, and so may have been overwritten.
    uploaded: OnceLock<(CpuGenePool, Survey)>,
}

const HAS_MEMORY: &str = "the memory for the strategy's state was there when it was built";

impl OnHost {
    pub fn new(strategy: Box<dyn PooledStrategy>, layout: Arc<GeneLayout>) -> Self {
        Self { strategy, layout, uploaded: OnceLock::new() }
    }

    fn uploaded(&self) -> &(CpuGenePool, Survey) {
        self.uploaded.get_or_init(|| {
            let mut pool = Cpu::detect().gene_pool(self.layout.clone());
            // A thread that waits for others runs their jobs, which may ask for a member and would wait for this.
            pool.multi_core = false;
            let survey = self.strategy.upload(&mut pool).expect(HAS_MEMORY);
            pool.multi_core = true;
            (pool, survey)
        })
    }
}

impl Strategy for OnHost {
    fn size(&self) -> usize {
        self.strategy.size()
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        self.strategy.ask(&self.uploaded().0, member, values);
    }

    fn perturbation(&self, member: usize) -> Option<Perturbation> {
        self.strategy.perturbation(member)
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        require_bounded(self.stop_reason())?;
        let (pool, survey) = self.uploaded.get_mut().expect("it has just been uploaded");
        *survey = self.strategy.tell(scores, pool)?;
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        self.uploaded().1.best.clone()
    }

    fn diversity(&self) -> f64 {
        self.uploaded().1.diversity
    }

    fn stop_reason(&self) -> Option<Stop> {
        Stop::of(self.diversity(), self.strategy.stop_reason())
    }

    fn archive(&self) -> Option<&[f64]> {
        self.strategy.archive()
    }

    fn qd_score(&self) -> Option<f64> {
        self.strategy.qd_score()
    }

    fn elites(&mut self) -> Vec<Elite> {
        if self.archive().is_some() {
            self.state();
        }
        self.strategy.elites()
    }

    fn needs(&self) -> Needs {
        self.strategy.needs()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.uploaded();
        let (mut pool, _) = self.uploaded.take().expect("it has just been uploaded");
        self.strategy.download(&mut pool).expect(HAS_MEMORY);
        self.strategy.state()
    }
}
