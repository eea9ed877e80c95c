//! CMA-ES that starts anew whenever it has ended, for objectives with many peaks.
//!
//! IPOP (Auger and Hansen, 2005) doubles the population each time, which sees more of the objective's overall shape. BIPOP
//! (Hansen, 2009) gives as many evaluations again to small searches with small steps, which find the peaks that this shape hides.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Domain, HostCma};
use crate::{
    Noise, Result,
    evolution::{
        Numbers, Scores, Stop, Strategy,
        strategies::{Draws, ranks, stop::require_bounded},
    },
};

/// The population doubles up to this often.
pub const MAX_DOUBLINGS: u64 = 9;
/// A search has ended when its members' fitnesses lie within this share of the range that they had at its start.
const MIN_RANGE: f64 = 1e-12;

/// How CMA-ES goes on when its search has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Restarts {
    /// With twice the population.
    Ipop,
    /// With twice the population, or with a small one and small steps, so that both kinds get equally many evaluations.
    Bipop,
}

pub struct Restarting {
    search: HostCma,
    domain: Arc<Domain>,
    rule: Restarts,
    first_size: usize,
    /// The source of each restart's choices.
    noise: Noise,
    /// Whether the fittest member may only have been lucky.
    is_noisy: bool,
    restarts: u64,
    doublings: u64,
    /// The evaluations of the large searches so far, and of the first and the small ones.
    spent_large: u64,
    spent_small: u64,
    /// The most generations of the current search if it is a small one, and otherwise 0.
    allowance: u64,
    /// That of the fitnesses in the current search's first generation.
    first_range: f64,
    /// The fittest member so far.
    record: f64,
    best: Vec<f32>,
}

impl Restarting {
    pub fn new(domain: Arc<Domain>, draws: Draws, size: usize, rule: Restarts, is_noisy: bool) -> Self {
        let search = HostCma::new(&domain, draws, size);
        Self {
            best: search.best(),
            search,
            domain,
            rule,
            first_size: size,
            noise: draws.apart(),
            is_noisy,
            restarts: 0,
            doublings: 0,
            spent_large: 0,
            spent_small: 0,
            allowance: 0,
            first_range: 0.0,
            record: f64::NEG_INFINITY,
        }
    }

    /// `range` is that of its last generation's fitnesses. On a plateau it is zero, and the search itself says when to give up.
    fn has_ended(&self, range: f64) -> bool {
        self.search.stop_reason().is_some_and(|reason| reason != Stop::Diverged)
            || (range > 0.0 && range <= MIN_RANGE * self.first_range)
            || self.search.age() == self.allowance
    }

    /// A dimension with both bounds starts anywhere between them.
    fn restart(&mut self) {
        let spent = self.search.age() * self.size() as u64;
        let was_small = self.restarts == 0 || self.allowance > 0;
        *(if was_small { &mut self.spent_small } else { &mut self.spent_large }) += spent;
        self.restarts += 1;
        let (noise, mut start) = (self.noise.fork(self.restarts), self.domain.start.clone());
        for (index, (value, bounds)) in start.iter_mut().zip(&self.domain.bounds).enumerate() {
            *value = bounds.draw(noise.fork(0), index).unwrap_or(*value);
        }
        if self.rule == Restarts::Bipop && self.spent_small < self.spent_large {
            let [growth, shrinking] = [0, 1].map(|index| f64::from(noise.uniform(index)));
            let size = (self.first_size as f64 * (self.doublings as f64 * growth * growth).exp2()) as usize;
            self.allowance = (self.spent_large / 2 / size as u64).max(1);
            self.search.restart(&start, size, self.domain.sigma * 0.01f64.powf(shrinking));
        } else {
            (self.doublings, self.allowance) = (MAX_DOUBLINGS.min(self.doublings + 1), 0);
            self.search.restart(&start, self.first_size << self.doublings, self.domain.sigma);
        }
    }
}

impl Strategy for Restarting {
    fn size(&self) -> usize {
        self.search.size()
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        self.search.ask(member, values);
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        require_bounded(self.stop_reason())?;
        let fitness = scores.checked(self.size())?;
        if let Some(fittest) = ranks::fittest(fitness).filter(|&member| fitness[member] > self.record) {
            let mut values = vec![0.0; self.best.len()];
            self.search.ask(fittest, &mut values);
            (self.record, self.best) = (fitness[fittest], values.iter().map(|&value| value as f32).collect());
        }
        let range = ranks::range(fitness);
        if self.search.age() == 0 {
            self.first_range = range;
        }
        self.search.learn(fitness);
        if self.has_ended(range) {
            self.restart();
        }
        self.search.prepare();
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        if self.is_noisy { self.search.best() } else { self.best.clone() }
    }

    fn diversity(&self) -> f64 {
        self.search.diversity()
    }

    fn stop_reason(&self) -> Option<Stop> {
        Stop::of(self.diversity(), None)
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        let mut state = self.search.lasting_state();
        state.extend([
            ("restarts", Numbers::Count(&mut self.restarts)),
            ("doublings", Numbers::Count(&mut self.doublings)),
            ("spent_large", Numbers::Count(&mut self.spent_large)),
            ("spent_small", Numbers::Count(&mut self.spent_small)),
            ("allowance", Numbers::Count(&mut self.allowance)),
            ("first_range", Numbers::F64(std::slice::from_mut(&mut self.first_range))),
            ("best.fitness", Numbers::F64(std::slice::from_mut(&mut self.record))),
            ("best", Numbers::F32(&mut self.best)),
        ]);
        state
    }
}
