//! `neurula bench`

use std::{io::Write, time::Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use neurula::{
    DType, Result,
    workloads::{PROFILES, Profile, Setting, Shape, Swarm, TOLERANCE, Task, Workload},
};
use neurula_tensor::ensure;

use crate::{Compute, devices, print_json};

/// A cold GPU runs at less than half its speed.
const WARM_UP_SECONDS: f64 = 1.0;
/// Calls are timed in groups of about this length, which amortises the wait for a GPU.
const SAMPLE_SECONDS: f64 = 0.02;

/// Time a workload, and check its result against plain f64 loops
#[derive(clap::Args)]
pub struct Bench {
    workload: Name,
    /// The population of a swarm [default: 1024]
    #[arg(long, value_name = "N", conflicts_with = "profile")]
    agents: Option<usize>,
    /// The network of `swarm` [default: standard]
    #[arg(long, conflicts_with = "profile")]
    shape: Option<Shape>,
    /// Replace this share of a swarm by mutated children in each tick, and time every tick by itself
    #[arg(long, value_name = "F", conflicts_with = "profile")]
    churn: Option<f64>,
    /// Let this share of a swarm die first
    #[arg(long, value_name = "F", conflicts_with = "profile")]
    dead: Option<f64>,
    /// Have a swarm's agents think on every N-th tick
    #[arg(long, value_name = "N", conflicts_with = "profile", value_parser = clap::value_parser!(u32).range(1..))]
    think_every: Option<u32>,
    /// The size of a single layer [default: stress]
    #[arg(long, value_parser = profile_parser())]
    profile: Option<Profile>,
    /// How the weights are stored: f32, f16 or bf16
    #[arg(long, default_value = "f32")]
    dtype: DType,
    /// The samples to take the median of [default: 25, or 500 with --churn]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    iters: Option<u32>,
    /// Keep inputs and outputs on the GPU, and queue the calls
    #[arg(long)]
    resident: bool,
    /// The resident calls in one submission
    #[arg(long, value_name = "N", default_value_t = 16, requires = "resident", value_parser = clap::value_parser!(u32).range(1..))]
    queued: u32,
    /// Take the outputs one tick late
    #[arg(long, conflicts_with = "resident")]
    late: bool,
    /// Do not check the result
    #[arg(long)]
    no_validate: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Name {
    /// One tick of agents that each have their own 16-32-32-4 tanh network
    Swarm,
    /// One tick of agents that each have their own Mamba layer of width 32
    MambaSwarm,
    /// A Mamba layer over a batch of sequences
    Mamba,
    /// A linear layer over a batch of sequences
    Linear,
    /// A causal attention layer over a batch of sequences
    Attention,
}

fn profile_parser() -> impl TypedValueParser<Value = Profile> {
    let find = |name: String| {
        PROFILES.into_iter().find(|profile| profile.name == name).expect("clap checked the name")
    };
    PossibleValuesParser::new(PROFILES.map(|profile| profile.name)).map(find)
}

impl Bench {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let (agents, profile) = (self.agents.unwrap_or(1024), self.profile.unwrap_or(PROFILES[2]));
        let is_swarm = matches!(self.workload, Name::Swarm | Name::MambaSwarm);
        ensure!(!is_swarm || self.profile.is_none(), Invalid, "a swarm is sized by --agents, not --profile");
        ensure!(
            is_swarm || self.agents.is_none(),
            Invalid,
            "a single layer is sized by --profile, not --agents"
        );
        let is_lively = self.churn.is_some() || self.dead.is_some() || self.think_every.is_some();
        ensure!(is_swarm || !is_lively, Invalid, "--churn, --dead and --think-every are for a swarm");
        ensure!(
            matches!(self.workload, Name::Swarm) || self.shape.is_none(),
            Invalid,
            "--shape is for `swarm`"
        );
        let (churn, dead) = (self.churn.unwrap_or(0.0), self.dead.unwrap_or(0.0));
        let swarm = |shape| {
            Task::Swarm(Swarm { shape, agents, churn, dead, think_every: self.think_every.unwrap_or(1) })
        };
        let task = match self.workload {
            Name::Swarm => swarm(self.shape.unwrap_or(Shape::Standard)),
            Name::MambaSwarm => swarm(Shape::Mamba),
            Name::Mamba => Task::Mamba(profile),
            Name::Linear => Task::Linear(profile),
            Name::Attention => Task::Attention(profile),
        };
        let (hardware, dtype, resident) = (self.compute.hardware()?, self.dtype, self.resident);
        let setting = Setting {
            hardware: hardware.clone(),
            config: self.compute.config(),
            dtype,
            resident,
            queued: self.queued,
            late: self.late,
        };
        let mut workload = Workload::new(task, setting)?;

        let (most_calls, iters) = if self.churn.is_some() { (1, 500) } else { (200, 25) };
        let (start, mut calls) = (Instant::now(), 1);
        while start.elapsed().as_secs_f64() < WARM_UP_SECONDS {
            calls = ((SAMPLE_SECONDS / workload.time(calls)?) as u64).clamp(1, most_calls);
        }
        let mut samples =
            (0..self.iters.unwrap_or(iters)).map(|_| workload.time(calls)).collect::<Result<Vec<_>>>()?;
        samples.sort_by(f64::total_cmp);
        let percentile = |percent: usize| samples[(samples.len() * percent / 100).min(samples.len() - 1)];
        let [least, median, p99, most] = [0, 50, 99, 100].map(percentile);
        let error = (!self.no_validate).then(|| workload.relative_error()).transpose()?;
        if let Some(error) = error {
            ensure!(
                error <= TOLERANCE,
                Device,
                "the result is wrong: its relative error is {error:.2e}, over {TOLERANCE:e}"
            );
        }

        let (backend, name) = (workload.backend(), serde_json::json!(self.workload));
        let device = devices::name(&hardware, backend);
        if self.json {
            let record = serde_json::json!({
                "workload": name, "agents": is_swarm.then_some(agents), "profile": (!is_swarm).then_some(profile.name),
                "backend": backend.to_string(), "device": device, "dtype": dtype, "resident": resident,
                "seconds": median, "min_seconds": least, "p99_seconds": p99, "max_seconds": most,
                "parameters": workload.parameters()?, "relative_error": error,
            });
            return print_json(out, &record);
        }
        let size = if is_swarm { format!("{agents} agents") } else { profile.name.to_owned() };
        let checked = error.map_or("not validated".to_owned(), |error| format!("relative error {error:.1e}"));
        writeln!(out, "{} ({size}, {dtype}) on {device}", name.as_str().unwrap_or_default())?;
        Ok(writeln!(
            out,
            "{:.4} ms a call (from {:.4} to {:.4}, 99% within {:.4}), {checked}",
            median * 1e3,
            least * 1e3,
            most * 1e3,
            p99 * 1e3
        )?)
    }
}
