//! A swarm without entities, in which agents are born and die in every tick.
//!
//! The rows are cut into as many equal parts as there are births. In each part one agent dies and another breeds, both chosen at
//! random, so the population stays full. `resident.rs` has a shader make that choice.

#[cfg(feature = "gpu")]
mod resident;

use ndarray::Array2;
use neurula_systems::BlueprintInternals;
use neurula_tensor::{ensure, reference::relative_l2};

use super::{Load, Setting, TOLERANCE, Trial, swarm};
use crate::{Agents, Backend, Crossover, Fate, Noise, Result, dna::Genome};

const MUTATION: f32 = 0.05;

pub struct Life {
    agents: Agents,
    input: Array2<f32>,
    fates: Vec<Fate>,
    /// In each call.
    births: usize,
    calls: u64,
}

pub fn prepare(rows: usize, churn: f64, setting: &Setting) -> Result<Box<dyn Trial>> {
    ensure!(rows > 0, Invalid, "the number of agents must be at least 1");
    ensure!((0.0..=0.5).contains(&churn), Invalid, "the churn of `life` must be from 0 to 0.5, not {churn}");
    ensure!(!setting.late, Invalid, "`life` has no entities, so it cannot be late");
    let config = if setting.resident && !setting.config.pinned {
        crate::ExecConfig::pinned(Backend::Gpu)
    } else {
        setting.config
    };
    let network = swarm::standard_network()?.convert(setting.dtype)?.config(config);
    let agents = Agents::with_hardware(network, rows, setting.hardware.clone())?;
    let mut input = Array2::zeros((rows, agents.blueprint().input().width()));
    Noise::new(2).fill_uniform(input.as_slice_mut().expect("it is in order"), -0.2, 0.2);
    let births = ((churn * rows as f64).round() as usize).min(rows / 2);
    let life = Life { agents, input, fates: vec![Fate::default(); rows], births, calls: 0 };
    #[cfg(feature = "gpu")]
    if setting.resident {
        return Ok(Box::new(resident::ResidentLife::new(life, setting)?));
    }
    Ok(Box::new(life))
}

impl Life {
    fn tick(&mut self) -> Result<Array2<f32>> {
        if self.births > 0 {
            self.breed()?;
        }
        self.calls += 1;
        self.agents.step(self.input.view())
    }

    fn breed(&mut self) -> Result<()> {
        let (noise, rows) = (Noise::new(4).fork(self.calls), self.fates.len());
        self.fates.fill(Fate::default());
        for birth in 0..self.births {
            let part = &mut self.fates[birth * rows / self.births..(birth + 1) * rows / self.births];
            let [dead, other] = [0, 1].map(|draw| (noise.bits(2 * birth as u64 + draw) >> 32) as usize);
            let (dead, gap) = (dead % part.len(), 1 + other % (part.len() - 1));
            part[dead].dies = true;
            part[(dead + gap) % part.len()].children = 1;
        }
        self.agents.breed(&self.fates, MUTATION, Crossover::Uniform).map(drop)
    }

    /// The largest error in the last tick's `output` of the first, a middle, the last and the youngest agent. It fails unless
    /// all the births have happened.
    fn error_of(&mut self, output: &[f32]) -> Result<f64> {
        let (born, due) = (self.agents.counts()?.births, self.calls * self.births as u64);
        ensure!(born == due, Device, "the result is wrong: {born} children were born, and not {due}");
        let (lineages, rows) = (self.agents.lineages()?, self.fates.len());
        let youngest =
            (0..rows).max_by_key(|&row| lineages[row].map(|own| (own.birth_tick(), own.generation())));
        let (sample, network) =
            ([0, rows / 2, rows - 1, youngest.unwrap_or(0)], self.agents.blueprint().clone());
        let (mut worst, width) = (0.0, network.outputs());
        for (row, genome) in sample.into_iter().zip(self.agents.genomes(&sample)?.rows()) {
            let own = network.clone().with_genome(&Genome::new(network.layout(), genome.to_vec())?)?;
            let error =
                relative_l2(&own.reference(&self.input.row(row).to_vec()), &output[row * width..][..width]);
            // NaN must win, which it does not in `f64::max`.
            worst = if error > worst || error.is_nan() { error } else { worst };
        }
        Ok(worst)
    }
}

impl Trial for Life {
    fn call(&mut self) -> Result<()> {
        self.tick().map(drop)
    }

    fn relative_error(&mut self) -> Result<f64> {
        let output = self.tick()?;
        self.error_of(output.as_slice().expect("it is in order"))
    }

    fn tolerance(&self) -> f64 {
        TOLERANCE
    }

    fn backend(&self) -> Backend {
        self.agents.backend()
    }

    fn load(&self) -> Load {
        Load::of(&self.agents.blueprint().program(), self.fates.len(), self.fates.len())
    }
}
