//! The workloads of `neurula bench` and `cargo bench`. They take the same paths as a user's program.
//!
//! A `Task` names a workload and its size, and is prepared into a `Trial`, which can be called repeatedly and can check
//! its result against plain `f64` loops. Warming up and sampling are left to the caller.

mod beside;
mod comparing;
mod evolution;
mod generation;
mod language;
mod life;
mod limits;
mod load;
mod operators;
mod swarm;
mod world;

use std::path::PathBuf;

use neurula_layers::Fill;
use neurula_systems::NetworkBuilderInternals;
pub use neurula_tensor::Limit;
use neurula_tensor::ensure;
use rayon::prelude::*;

pub use self::{
    beside::Extra,
    language::{DECODE_TOKENS, PREFILL_TOKENS},
    limits::Roofline,
    load::Load,
    operators::{OPERATORS, Operator},
    swarm::{Shape, Swarm},
};
use self::{language::Tokens, world::Workload};
use crate::{
    Backend, DType, ExecConfig, Hardware, Network, Noise, Result, Tensor,
    evolution::Method,
    layers::{Attention, Linear, Mamba, Rope},
};

/// The largest relative error of a result that counts as right.
const TOLERANCE: f64 = 1e-5;
/// The same where activations are rounded to 8 bits, which costs about half a percent in each product.
const EIGHT_BIT_TOLERANCE: f64 = 0.02;

/// The size of a workload of one layer.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub name: &'static str,
    pub width: usize,
    pub batch: usize,
    pub steps: usize,
}

pub const PROFILES: [Profile; 4] = [
    Profile { name: "smoke", width: 8, batch: 2, steps: 3 },
    Profile { name: "medium", width: 128, batch: 4, steps: 16 },
    Profile { name: "stress", width: 512, batch: 8, steps: 32 },
    Profile { name: "large", width: 1024, batch: 16, steps: 64 },
];

/// What one call does.
#[derive(Clone, Debug)]
pub enum Task {
    /// One tick of a population, whose state carries on.
    Swarm(Swarm),
    /// Further work on such a population, beside its plain tick.
    Beside(Extra, Swarm),
    /// One tick of this many `Agents`, after children have replaced this share of them.
    Life(usize, f64),
    /// One layer with shared weights over a batch of sequences, from a clean state.
    Mamba(Profile),
    Linear(Profile),
    Attention(Profile),
    /// A·Bᵀ for square matrices of this size.
    Matmul(usize),
    /// This many rows through one of four large matrices, which take turns so that none stays in a cache.
    Projection(usize),
    Operator(Operator),
    /// One token through this many decoder layers.
    Decoder(usize),
    /// A prompt through this model, or through a random one.
    Prefill(Option<PathBuf>),
    /// Tokens one by one, likewise.
    Decode(Option<PathBuf>),
    /// An episode of Pendulum for each of this many members.
    Rollout(usize),
    /// A whole generation of this many such members: making them, their episodes, and this strategy's update.
    Generation(usize, Method),
    /// A short text for each of this many perturbations of this model, or of a random one.
    Perturbed(usize, Option<PathBuf>),
    /// Two checkpoints of 135 million parameters, from their files.
    Diff,
    /// The distances between every two of this many genomes.
    Distances(usize),
    /// Work that only this limit of the device holds back.
    Limit(Limit),
}

/// Where and how a task runs.
#[derive(Clone)]
pub struct Setting {
    pub hardware: Hardware,
    pub config: ExecConfig,
    pub dtype: DType,
    pub resident: bool,
    /// The resident ticks in one submission.
    pub queued: u32,
    pub late: bool,
}

impl Setting {
    /// For work that is not placed by timings: `Auto` is then the CPU.
    fn backend(&self) -> Backend {
        if self.config.backend == Backend::Gpu { Backend::Gpu } else { Backend::Cpu }
    }
}

/// A task that is ready to be timed.
pub trait Trial {
    fn call(&mut self) -> Result<()>;

    /// Waits for the calls that were only queued.
    fn wait(&self) -> Result<()> {
        Ok(())
    }

    /// The work that it is measured against.
    fn baseline(&mut self) -> Option<&mut dyn Trial> {
        None
    }

    /// Against plain `f64` loops, on a sample.
    fn relative_error(&mut self) -> Result<f64>;

    fn tolerance(&self) -> f64;

    fn backend(&self) -> Backend;

    fn load(&self) -> Load;

    /// The seconds that each of `calls` takes on average, with the wait for the last.
    fn time(&mut self, calls: u64) -> Result<f64> {
        let start = neurula_tensor::platform::Instant::now();
        (0..calls).try_for_each(|_| self.call())?;
        self.wait()?;
        Ok(start.elapsed().as_secs_f64() / calls as f64)
    }

    /// The relative error, unless it is over the tolerance.
    fn validate(&mut self) -> Result<f64> {
        let (error, most) = (self.relative_error()?, self.tolerance());
        ensure!(
            error <= most,
            Device,
            "the result is wrong: its relative error is {error:.2e}, over {most:e}"
        );
        Ok(error)
    }
}

impl Task {
    pub fn prepare(&self, setting: Setting) -> Result<Box<dyn Trial>> {
        ensure!(
            !(setting.resident || setting.late)
                || !matches!(
                    self,
                    Self::Operator(_)
                        | Self::Prefill(_)
                        | Self::Decode(_)
                        | Self::Rollout(_)
                        | Self::Generation(..)
                        | Self::Perturbed(..)
                        | Self::Diff
                        | Self::Distances(_)
                        | Self::Limit(_)
                ),
            Invalid,
            "this workload waits for its outputs on the host, so it cannot be resident or late"
        );
        Ok(match *self {
            Self::Swarm(swarm) => Box::new(swarm.workload(setting)?),
            Self::Beside(extra, swarm) => Box::new(beside::Beside::new(extra, swarm, setting)?),
            Self::Life(agents, churn) => life::prepare(agents, churn, &setting)?,
            Self::Mamba(profile) => {
                Box::new(Workload::layer(Mamba::new().state(8).into(), profile, setting)?)
            }
            Self::Linear(profile) => {
                Box::new(Workload::layer(Linear::new(profile.width).into(), profile, setting)?)
            }
            Self::Attention(profile) => {
                let attention = Attention::new(profile.width.div_ceil(64)).rope(Rope::new(10_000.0));
                Box::new(Workload::layer(attention.into(), profile, setting)?)
            }
            Self::Rollout(agents) => Box::new(evolution::Rollout::new(agents, &setting)?),
            Self::Generation(agents, method) => {
                Box::new(generation::Generation::new(agents, method, &setting)?)
            }
            Self::Perturbed(agents, ref model) => {
                Box::new(evolution::Reading::new(model.as_deref(), agents, &setting)?)
            }
            Self::Diff => Box::new(comparing::Checkpoints::new(&setting)?),
            Self::Distances(count) => Box::new(comparing::Genomes::new(count, &setting)?),
            Self::Limit(limit) => Box::new(limits::LimitTrial::new(limit, &setting)?),
            Self::Matmul(size) => Box::new(matmul(size, setting)?),
            Self::Projection(rows) => Box::new(Rotation::new(rows, &setting)?),
            Self::Operator(operator) => operator.prepare(&setting)?,
            Self::Decoder(layers) => Box::new(language::decoder(layers, setting)?),
            Self::Prefill(ref model) => {
                Box::new(Tokens::new(model.as_deref(), PREFILL_TOKENS, PREFILL_TOKENS, setting)?)
            }
            Self::Decode(ref model) => Box::new(Tokens::new(model.as_deref(), DECODE_TOKENS, 1, setting)?),
        })
    }
}

/// Each row of A is the input of an agent, and B is the weight that they share. In f16, both are.
fn matmul(size: usize, setting: Setting) -> Result<Workload> {
    ensure!((1..=16_384).contains(&size), Invalid, "the size must be from 1 to 16384, not {size}");
    let weight = random_matrix(0, [size; 2], setting.dtype)?;
    let network =
        Network::builder(size).layer(Linear::new(size).bias(false).half_inputs(setting.dtype == DType::F16));
    Workload::shared(network.build_from(Fill::From(&|_| Some(weight.clone())))?, size, 1, setting)
}

/// Workloads that take turns. The next is first.
struct Rotation(Vec<Workload>);

impl Rotation {
    fn new(rows: usize, setting: &Setting) -> Result<Self> {
        ensure!((1..=4096).contains(&rows), Invalid, "the number of rows must be from 1 to 4096, not {rows}");
        let projection = |seed| {
            let weight = random_matrix(seed, [operators::INNER, operators::WIDTH], setting.dtype)?;
            let network = Network::builder(operators::WIDTH).layer(Linear::new(operators::INNER).bias(false));
            Workload::shared(
                network.build_from(Fill::From(&|_| Some(weight.clone())))?,
                1,
                rows,
                setting.clone(),
            )
        };
        Ok(Self((0..4).map(projection).collect::<Result<_>>()?))
    }
}

impl Trial for Rotation {
    fn call(&mut self) -> Result<()> {
        self.0.rotate_left(1);
        self.0[0].call()
    }

    fn wait(&self) -> Result<()> {
        self.0[0].wait()
    }

    fn relative_error(&mut self) -> Result<f64> {
        self.0[0].relative_error()
    }

    fn tolerance(&self) -> f64 {
        self.0[0].tolerance()
    }

    fn backend(&self) -> Backend {
        self.0[0].backend()
    }

    fn load(&self) -> Load {
        self.0[0].load()
    }
}

/// Uniform in ±1/√columns.
fn random_matrix(seed: u64, [rows, columns]: [usize; 2], dtype: DType) -> Result<Tensor> {
    let (mut values, bound) = (vec![0.0; rows * columns], (columns as f32).sqrt().recip());
    let draw = |(row, values)| Noise::new(1).fork(seed).fork(row as u64).fill_uniform(values, -bound, bound);
    values.par_chunks_mut(columns).enumerate().for_each(draw);
    Tensor::encoded(&[rows, columns], dtype, &values)
}
