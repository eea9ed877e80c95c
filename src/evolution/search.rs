//! An experiment's strategy, and how its members get to the device.
//!
//! A pooled strategy has the device make its members from parents and noise, so a generation's genomes need not be
//! uploaded. Full CMA-ES, NSGA-II and a user's own strategy are instead asked for each member on the host. `Search` gives a run
//! one interface to both.

use std::{
    borrow::Cow,
    ops::Range,
    panic::resume_unwind,
    sync::mpsc::{RecvTimeoutError::Timeout, channel},
    thread,
    time::Duration,
};

use neurula_systems::HardwareInternals;
use neurula_tensor::{Source, Survey};

use super::{
    Elite, Members, Numbers, Scores, Stop, Strategy,
    listener::Listener,
    strategies::{Needs, PooledStrategy},
};
use crate::{Backend, Blueprint, Hardware, Result};

/// How often a thread that has lent a strategy asks whether to go on waiting.
const PATIENCE: Duration = Duration::from_millis(20);

pub enum Search {
    /// The device makes the members, from the gene pool of [`Members`]. The survey is that of the current generation.
    Pooled(Box<dyn PooledStrategy>, Survey),
    /// The host asks for each member.
    Asked(Box<dyn Strategy>),
}

impl Search {
    pub fn pooled(strategy: Box<dyn PooledStrategy>) -> Self {
        Self::Pooled(strategy, Survey { best: Vec::new(), diversity: f64::NAN })
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Pooled(strategy, _) => strategy.size(),
            Self::Asked(strategy) => strategy.size(),
        }
    }

    pub fn follows_observations(&self) -> bool {
        matches!(self, Self::Pooled(strategy, _) if strategy.follows_observations())
    }

    /// Room for its members, which all further calls must get. The tensors of `network` that evolve are f32.
    pub fn members(&mut self, network: &Blueprint, backend: Backend, hardware: &Hardware) -> Result<Members> {
        let mut members = match self {
            Self::Pooled(strategy, _) => {
                let source = if strategy.perturbation(0).is_some() { Source::Perturbed } else { Source::Own };
                Members::empty(network, source, strategy.max_parents(), backend, hardware)?
            }
            Self::Asked(strategy) => Members::for_asking(&**strategy, network, backend, hardware)?,
        };
        members.needs = self.needs();
        self.upload(&mut members).map(|()| members)
    }

    /// Starts the current generation anew, from the state.
    pub fn upload(&mut self, members: &mut Members) -> Result<()> {
        if let Self::Pooled(strategy, survey) = self {
            *survey = members.pool.transfer(|pool| strategy.upload(pool))?;
        }
        Ok(())
    }

    /// Makes [`Search::state`] whole.
    pub fn download(&mut self, members: &mut Members) -> Result<()> {
        let Self::Pooled(strategy, _) = self else { return Ok(()) };
        members.pool.transfer(|pool| strategy.download(pool))
    }

    /// Gives `members` this `share` of the generation.
    pub fn make(&self, share: Range<usize>, members: &mut Members, listener: Listener<'_>) -> Result<()> {
        match self {
            Self::Pooled(..) => members.make(share, listener),
            Self::Asked(strategy) => members.ask(&**strategy, share, listener),
        }
    }

    /// Moves on to the next generation, and returns its diversity. It gives up an asked strategy if `listener` hears Ctrl-C.
    pub fn tell(&mut self, scores: &Scores, members: &mut Members, listener: Listener<'_>) -> Result<f64> {
        match self {
            Self::Pooled(strategy, survey) => {
                *survey = members.pool.with_gene_pool(|pool| strategy.tell(scores, pool))?;
                Ok(survey.diversity)
            }
            Self::Asked(strategy) if listener.is_deaf() => tell(&mut **strategy, scores, &members.hardware),
            Self::Asked(strategy) => {
                let (scores, hardware) = (scores.clone(), members.hardware.clone());
                lend(strategy, listener, move |strategy| tell(strategy, &scores, &hardware))?
            }
        }
    }

    /// An asked strategy may draw its whole generation when it is first asked. This has it do so where `listener` can give it up.
    pub fn draw(&mut self, dimensions: usize, listener: Listener<'_>) -> Result<()> {
        match self {
            Self::Asked(strategy) if !listener.is_deaf() => {
                lend(strategy, listener, move |strategy| strategy.ask(0, &mut vec![0.0; dimensions]))
            }
            _ => Ok(()),
        }
    }

    pub fn best(&self) -> Cow<'_, [f32]> {
        match self {
            Self::Pooled(_, survey) => survey.best[..].into(),
            Self::Asked(strategy) => strategy.best().into(),
        }
    }

    pub fn stop_reason(&self) -> Option<Stop> {
        match self {
            Self::Pooled(strategy, survey) => Stop::of(survey.diversity, strategy.stop_reason()),
            Self::Asked(strategy) => strategy.stop_reason(),
        }
    }

    pub fn archive(&self) -> Option<&[f64]> {
        match self {
            Self::Pooled(strategy, _) => strategy.archive(),
            Self::Asked(strategy) => strategy.archive(),
        }
    }

    pub fn qd_score(&self) -> Option<f64> {
        match self {
            Self::Pooled(strategy, _) => strategy.qd_score(),
            Self::Asked(strategy) => strategy.qd_score(),
        }
    }

    /// They must have been [downloaded](Search::download).
    pub fn elites(&mut self) -> Vec<Elite> {
        match self {
            Self::Pooled(strategy, _) => strategy.elites(),
            Self::Asked(strategy) => strategy.elites(),
        }
    }

    pub fn needs(&self) -> Needs {
        match self {
            Self::Pooled(strategy, _) => strategy.needs(),
            Self::Asked(strategy) => strategy.needs(),
        }
    }

    pub fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        match self {
            Self::Pooled(strategy, _) => strategy.state(),
            Self::Asked(strategy) => strategy.state(),
        }
    }
}

fn tell(strategy: &mut dyn Strategy, scores: &Scores, hardware: &Hardware) -> Result<f64> {
    hardware.enter(|| strategy.tell(scores).map(|()| strategy.diversity()))
}

/// Has another thread do `work` with the strategy in `place`. If `listener` hears Ctrl-C meanwhile, that thread keeps it.
fn lend<T: Send + 'static>(
    place: &mut Box<dyn Strategy>,
    listener: Listener<'_>,
    work: impl FnOnce(&mut dyn Strategy) -> T + Send + 'static,
) -> Result<T> {
    let (mut strategy, (running, ended)) = (std::mem::replace(place, Box::new(Lent)), channel::<()>());
    let working = thread::Builder::new().spawn(move || {
        let _running = running;
        (work(&mut *strategy), strategy)
    })?;
    while ended.recv_timeout(PATIENCE) == Err(Timeout) {
        listener.heed()?;
    }
    let (result, strategy) = working.join().unwrap_or_else(|panic| resume_unwind(panic));
    *place = strategy;
    Ok(result)
}

/// What stands in a strategy's place while another thread has it. It has no members and no state.
struct Lent;

impl Strategy for Lent {
    fn size(&self) -> usize {
        0
    }

    fn ask(&self, _: usize, _: &mut [f64]) {}

    fn tell(&mut self, _: &Scores) -> Result<()> {
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        Vec::new()
    }

    fn diversity(&self) -> f64 {
        f64::NAN
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        Vec::new()
    }
}
