//! A genetic algorithm with truncation selection and elitism.
//!
//! The pool holds the survivors of the last generation. The first members are the elites among them, and the others
//! mutated children.

use neurula_tensor::{Among, GenePool, Pick, Survey, Variation};

use super::{Draws, Numbers, PooledStrategy, Scores, Sigma, Stop, ranks::Ranking};
use crate::{Result, evolution::space::zeros};

pub struct Genetic {
    pub draws: Draws,
    pub size: usize,
    pub parents: usize,
    pub elites: usize,
    pub sigma: Sigma,
    pub spread: f32,
    /// The best of the generation before, or the start.
    pub best: Vec<f32>,
    /// The whole generation, if it has been downloaded.
    pub members: Vec<f32>,
    pub ranking: Ranking,
}

impl PooledStrategy for Genetic {
    fn size(&self) -> usize {
        self.size
    }

    fn max_parents(&self) -> usize {
        self.size
    }

    /// A stored generation has lost its parents, so its members stand in for them.
    fn upload(&self, pool: &mut dyn GenePool) -> Result<Survey> {
        if self.members.is_empty() {
            pool.set(&self.best, self.draws.founders(self.spread))?;
        } else {
            pool.set(&self.members, Variation::copies(self.size))?;
        }
        Ok(Survey { best: self.best.clone(), ..pool.survey(0, Among::Members(self.size))?.wait()? })
    }

    fn tell(&mut self, scores: &Scores, pool: &mut dyn GenePool) -> Result<Survey> {
        let fitness = scores.checked(self.size)?;
        self.ranking.sort(fitness);
        let sound = self.ranking.members().take_while(|&member| !fitness[member].is_nan());
        let survivors = sound.take(self.parents.max(self.elites)).map(|member| Pick::Member(member as u32));
        let (survivors, next) = (Vec::from_iter(survivors), self.draws.next(fitness));
        let variation = Variation {
            copies: self.elites.min(survivors.len()),
            parents: self.parents.min(survivors.len()),
            ..Variation::around_center(next.noise(), self.sigma.at(next))
        };
        pool.select(&survivors, variation)?;
        let survey = pool.survey(0, Among::Members(self.size))?.wait()?;
        (self.draws, self.members) = (next, Vec::new());
        self.best.copy_from_slice(&survey.best);
        Ok(survey)
    }

    fn download(&mut self, pool: &mut dyn GenePool) -> Result<()> {
        if self.members.is_empty() {
            let mut members = zeros(self.size, self.best.len())?;
            pool.read(&Vec::from_iter((0..self.size as u32).map(Pick::Member)), &mut members)?;
            self.members = members;
        }
        Ok(())
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.draws.stop_reason()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.draws
            .state([("members", Numbers::F32(&mut self.members)), ("best", Numbers::F32(&mut self.best))])
    }
}
