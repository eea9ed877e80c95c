//! `neurula bench`
//!
//! It turns the flags into tasks of `workloads`, and refuses a flag such as `--rows` for a workload that has no use for
//! it. Each task is timed, set against the device's measured roofline, and by default checked against `f64` loops.

mod timing;

use std::{io::Write, path::PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use neurula_tensor::ensure;
use serde_json::Value;

use self::timing::{Record, Times};
use crate::{
    Backend, DType, Hardware, Result,
    cli::{Compute, convert, devices, evolve, print_json, profile},
    evolution::Method,
    workloads::{
        DECODE_TOKENS, Extra, Limit, OPERATORS, PREFILL_TOKENS, PROFILES, Profile, Roofline, Setting, Shape,
        Swarm, Task,
    },
};

/// Time a workload, and check its result against plain f64 loops
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula bench swarm --agents 1024
  neurula bench decode --model smollm2.gguf --trace trace.json")]
pub struct Bench {
    workload: Name,
    /// The population [default: 1024, or 16 for `perturbed`]
    #[arg(long, value_name = "N", conflicts_with = "profile")]
    agents: Option<usize>,
    /// The strategy of a `generation` [default: open-es]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = evolve::methods())]
    strategy: Option<Method>,
    /// The network of `swarm` [default: standard]
    #[arg(long, conflicts_with = "profile")]
    shape: Option<Shape>,
    /// Replace this share of a swarm by mutated children in each tick. Entities' ticks are then timed one by one
    /// [default: 0, or 0.01 for `life` and `species`]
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
    /// The rows of a `projection` [default: 1]
    #[arg(long, value_name = "M")]
    rows: Option<usize>,
    /// The side of the matrices of `matmul` [default: 1024]
    #[arg(long, value_name = "N")]
    size: Option<usize>,
    /// The layers of a `decoder` [default: 1]
    #[arg(long, value_name = "N")]
    layers: Option<usize>,
    /// The model for `prefill`, `decode` and `perturbed` [default: a random one of SmolLM2-135M's shape]
    #[arg(long, conflicts_with = "dtype")]
    model: Option<PathBuf>,
    /// Only these lines of `operators`
    #[arg(long, value_name = "NAME", num_args = 1.., value_parser = PossibleValuesParser::new(OPERATORS.map(|operator| operator.name)))]
    only: Vec<String>,
    /// How the weights are stored: f32, f16, bf16 or, if they are shared, a block format such as q4_0 [default: f32]
    #[arg(long, value_parser = convert::dtype)]
    dtype: Option<DType>,
    /// The samples to take the median of [default: 25, 5 for a whole model, 9 for `perturbed`, or 500 for entities with --churn]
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
    /// Profile one more call: write its Chrome trace to this file, and print the time of each operation and layer
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Name {
    /// One tick of agents that each have their own 16-32-32-4 tanh network
    Swarm,
    /// One tick of agents that each have their own Mamba layer of width 32
    MambaSwarm,
    /// One tick of agents that each have their own recurrent graph of 4 to 44 nodes and 16 to 200 links
    TopologySwarm,
    /// One tick of agents that each have their own 16-32-4 network, whose weights follow Hebbian rules
    PlasticSwarm,
    /// The tick of `swarm` without entities, after mutated children have replaced some of the agents
    Life,
    /// The tick of `swarm` with births, and with its species kept up, beside the same tick without
    Species,
    /// Taking a frame of that swarm, and restoring it ten ticks later, beside one tick. A line each for the first frame and for the next
    Frame,
    /// A Mamba layer over a batch of sequences
    Mamba,
    /// A linear layer over a batch of sequences
    Linear,
    /// A causal attention layer over a batch of sequences
    Attention,
    /// A·Bᵀ for two square matrices
    Matmul,
    /// Some rows of width 2560 times a matrix with 10240 outputs
    Projection,
    /// Products and feed-forward blocks of that size, one line each
    Operators,
    /// One token through quantised decoder layers of that size
    Decoder,
    /// 128 tokens at once through a language model
    Prefill,
    /// 64 tokens one by one through a language model
    Decode,
    /// An episode of Pendulum for each of many 3-32-32-1 tanh networks
    Rollout,
    /// A whole generation of `evolve` on those networks: making the members, an episode each, and the update
    Generation,
    /// 32 tokens through each of many perturbations of a language model, beside the same batch unperturbed
    Perturbed,
    /// Two checkpoints of 135 million bf16 parameters, compared
    Diff,
    /// The distances between all the genomes of a swarm
    Distances,
    /// The read bandwidth and the peak arithmetic rate, which make the roofline
    Limits,
}

fn profile_parser() -> impl TypedValueParser<Value = Profile> {
    let find = |name: String| {
        PROFILES.into_iter().find(|profile| profile.name == name).expect("clap checked the name")
    };
    PossibleValuesParser::new(PROFILES.map(|profile| profile.name)).map(find)
}

impl Bench {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        self.check_flags()?;
        self.trace.iter().try_for_each(|path| profile::require_replaceable(path))?;
        let hardware = self.compute.hardware()?;
        let mut roofline = None;
        for (task, key, size) in self.tasks() {
            let record = self.measure(&task, &hardware, (key, size), &mut roofline)?;
            if self.json { print_json(out, &record.json())? } else { write!(out, "{record}")? }
        }
        self.trace.as_ref().map_or(Ok(()), |path| profile::report(&hardware.profiler().take()?, path))
    }

    fn check_flags(&self) -> Result<()> {
        use Name::*;
        let swarms = (&[Swarm, MambaSwarm, TopologySwarm, PlasticSwarm][..], "a swarm");
        let flags = [
            (
                "--agents",
                self.agents.is_some(),
                (
                    &[
                        Swarm,
                        MambaSwarm,
                        TopologySwarm,
                        PlasticSwarm,
                        Life,
                        Species,
                        Frame,
                        Rollout,
                        Generation,
                        Perturbed,
                        Distances,
                    ][..],
                    "a swarm, `life`, `rollout`, `generation`, `perturbed` and `distances`",
                ),
            ),
            (
                "--churn",
                self.churn.is_some(),
                (
                    &[Swarm, MambaSwarm, TopologySwarm, PlasticSwarm, Life, Species, Frame],
                    "a swarm and `life`",
                ),
            ),
            ("--dead", self.dead.is_some(), swarms),
            ("--think-every", self.think_every.is_some(), swarms),
            ("--strategy", self.strategy.is_some(), (&[Generation], "`generation`")),
            ("--shape", self.shape.is_some(), (&[Swarm], "`swarm`")),
            ("--profile", self.profile.is_some(), (&[Mamba, Linear, Attention], "a single layer")),
            ("--rows", self.rows.is_some(), (&[Projection], "`projection`")),
            ("--size", self.size.is_some(), (&[Matmul], "`matmul`")),
            ("--layers", self.layers.is_some(), (&[Decoder], "`decoder`")),
            (
                "--model",
                self.model.is_some(),
                (&[Prefill, Decode, Perturbed], "`prefill`, `decode` and `perturbed`"),
            ),
            ("--only", !self.only.is_empty(), (&[Operators], "`operators`")),
        ];
        for (flag, is_given, (workloads, name)) in flags {
            ensure!(!is_given || workloads.contains(&self.workload), Invalid, "{flag} is for {name}");
        }
        let is_fixed = [Decoder, Diff, Distances, Limits].contains(&self.workload);
        ensure!(
            !is_fixed || self.dtype.is_none(),
            Invalid,
            "`decoder`, `diff`, `distances` and `limits` have dtypes of their own"
        );
        Ok(())
    }

    /// Each with the name and the value of its size.
    fn tasks(&self) -> Vec<(Task, &'static str, Value)> {
        let usual = if self.workload == Name::Perturbed { 16 } else { 1024 };
        let (agents, profile) = (self.agents.unwrap_or(usual), self.profile.unwrap_or(PROFILES[2]));
        let (rows, layers, size) =
            (self.rows.unwrap_or(1), self.layers.unwrap_or(1), self.size.unwrap_or(1024));
        let (churn, dead) = (self.churn.unwrap_or(0.0), self.dead.unwrap_or(0.0));
        let swarm = |shape| {
            let swarm = Swarm { shape, agents, churn, dead, think_every: self.think_every.unwrap_or(1) };
            (Task::Swarm(swarm), "agents", agents.into())
        };
        let beside = |extra, usual| {
            let swarm =
                Swarm { churn: self.churn.unwrap_or(usual), ..Swarm::steady(Shape::Standard, agents) };
            (Task::Beside(extra, swarm), "agents", agents.into())
        };
        let layer = |task| (task, "profile", profile.name.into());
        vec![match self.workload {
            Name::Swarm => swarm(self.shape.unwrap_or(Shape::Standard)),
            Name::MambaSwarm => swarm(Shape::Mamba),
            Name::TopologySwarm => swarm(Shape::Topology),
            Name::PlasticSwarm => swarm(Shape::Plastic),
            Name::Life => (Task::Life(agents, self.churn.unwrap_or(0.01)), "agents", agents.into()),
            Name::Species => beside(Extra::Species, 0.01),
            Name::Frame => {
                let frame = |(is_first, name): (bool, &str)| {
                    (beside(Extra::Frame { is_first }, 0.0).0, "frame", name.into())
                };
                return [(true, "first"), (false, "next")].map(frame).into();
            }
            Name::Mamba => layer(Task::Mamba(profile)),
            Name::Linear => layer(Task::Linear(profile)),
            Name::Attention => layer(Task::Attention(profile)),
            Name::Matmul => (Task::Matmul(size), "size", size.into()),
            Name::Projection => (Task::Projection(rows), "rows", rows.into()),
            Name::Decoder => (Task::Decoder(layers), "layers", layers.into()),
            Name::Prefill => (Task::Prefill(self.model.clone()), "tokens", PREFILL_TOKENS.into()),
            Name::Decode => (Task::Decode(self.model.clone()), "tokens", DECODE_TOKENS.into()),
            Name::Rollout => (Task::Rollout(agents), "agents", agents.into()),
            Name::Generation => {
                (Task::Generation(agents, self.strategy.unwrap_or(Method::OpenEs)), "agents", agents.into())
            }
            Name::Perturbed => (Task::Perturbed(agents, self.model.clone()), "agents", agents.into()),
            Name::Diff => (Task::Diff, "checkpoints", 2.into()),
            Name::Distances => (Task::Distances(agents), "agents", agents.into()),
            Name::Limits => {
                let limits = [(Limit::Reading, "reading"), (Limit::Arithmetic, "arithmetic")];
                return limits.map(|(limit, name)| (Task::Limit(limit), "limit", name.into())).into();
            }
            Name::Operators => {
                let is_wanted =
                    |name: &str| self.only.is_empty() || self.only.iter().any(|only| only == name);
                let wanted = OPERATORS.into_iter().filter(|operator| is_wanted(operator.name));
                return wanted
                    .map(|operator| (Task::Operator(operator), "operator", operator.name.into()))
                    .collect();
            }
        }]
    }

    /// `roofline` is measured for the first task, once that has warmed the device up.
    fn measure(
        &self,
        task: &Task,
        hardware: &Hardware,
        size: (&'static str, Value),
        roofline: &mut Option<(Backend, Roofline)>,
    ) -> Result<Record> {
        let mut setting = Setting {
            hardware: hardware.clone(),
            config: self.compute.config(),
            dtype: self.dtype.unwrap_or_default(),
            resident: self.resident,
            queued: self.queued,
            late: self.late,
        };
        let mut workload = task.prepare(setting.clone())?;
        let (most_calls, iters) = match (self.churn, size.0) {
            _ if self.workload == Name::Species => (1, 500),
            _ if self.workload == Name::Frame => (10, 25),
            (Some(_), _) if self.workload != Name::Life => (1, 500),
            (None, "tokens") => (1, 5),
            _ if self.workload == Name::Perturbed => (200, 9),
            _ => (200, 25),
        };
        let times = Times::of(&mut *workload, most_calls, self.iters.unwrap_or(iters))?;
        if self.trace.is_some() {
            hardware.profiler().start();
            workload.time(1)?;
            hardware.profiler().stop();
        }
        let (backend, load) = (workload.backend(), workload.load());
        if self.workload != Name::Limits && roofline.is_none_or(|(measured, _)| measured != backend) {
            setting.config.backend = backend;
            *roofline = Some((backend, Roofline::measure(&setting)?));
        }
        Ok(Record {
            workload: serde_json::json!(self.workload),
            size,
            backend,
            device: devices::name(hardware, backend),
            resident: self.resident,
            place: roofline.map(|(_, roofline)| roofline.place(&load, times.median())),
            times,
            load,
            error: (!self.no_validate).then(|| workload.validate()).transpose()?,
        })
    }
}
