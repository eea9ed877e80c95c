//! Work on a living swarm that is measured beside the same swarm without it: keeping species, and rolling back.

use super::{Load, Setting, Swarm, Trial, world::Workload};
use crate::{Backend, Frame, Result, Speciation};

/// The ticks between taking a frame and going back to it.
const ROLLED_BACK: usize = 10;

/// What a call does besides the swarm's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// The tick keeps up the swarm's species.
    Species,
    /// In place of the tick, a frame is taken, and restored after some ticks that are not timed. If it `is_first`,
    /// every genome is read. Otherwise the last call's frame is still held, as in a game.
    Frame { is_first: bool },
}

pub struct Beside {
    extra: Extra,
    swarm: Workload,
    plain: Workload,
    last_frame: Option<Frame>,
}

impl Beside {
    pub fn new(extra: Extra, swarm: Swarm, setting: Setting) -> Result<Self> {
        let (mut swarm, plain) = (swarm.workload(setting.clone())?, swarm.workload(setting)?);
        if extra == Extra::Species {
            swarm.world.entity_mut(swarm.network).insert(Speciation::default());
            swarm.tick()?;
        }
        Ok(Self { extra, swarm, plain, last_frame: None })
    }

    /// Returns the seconds that taking and restoring took.
    fn roll_back(&mut self, is_first: bool) -> Result<f64> {
        let (agents, clock) = (self.swarm.agents.clone(), neurula_tensor::platform::Instant::now);
        let start = clock();
        let frame = Frame::take(&mut self.swarm.world)?;
        let taking = start.elapsed();
        self.swarm.time(ROLLED_BACK as u64)?;
        let start = clock();
        let successors = frame.restore(&mut self.swarm.world)?;
        self.last_frame = (!is_first).then_some(frame);
        self.swarm.wait()?;
        let restoring = start.elapsed();
        self.swarm.agents = agents.iter().map(|agent| successors[agent]).collect();
        Ok((taking + restoring).as_secs_f64())
    }
}

impl Trial for Beside {
    fn call(&mut self) -> Result<()> {
        self.time(1).map(drop)
    }

    fn time(&mut self, calls: u64) -> Result<f64> {
        match self.extra {
            Extra::Species => self.swarm.time(calls),
            Extra::Frame { is_first } => {
                (0..calls).map(|_| Ok(self.roll_back(is_first)? / calls as f64)).sum()
            }
        }
    }

    fn baseline(&mut self) -> Option<&mut dyn Trial> {
        Some(&mut self.plain)
    }

    fn relative_error(&mut self) -> Result<f64> {
        self.swarm.relative_error()
    }

    fn tolerance(&self) -> f64 {
        self.swarm.tolerance()
    }

    fn backend(&self) -> Backend {
        self.swarm.backend()
    }

    fn load(&self) -> Load {
        self.swarm.load()
    }
}
