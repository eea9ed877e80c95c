//! `neurula evolve`

use std::{fmt::Write as _, io::Write, path::PathBuf, time::Instant};

use indicatif::{ProgressBar, ProgressStyle};
use neurula::{
    Backend, Error, ExecConfig, Network, Result,
    evolution::{CartPole, Evolution, Generation, Task},
    prelude::{Linear, Tanh},
    write_atomically,
};
use neurula_tensor::Context;

use crate::Compute;

const CHAMPION: &str = "best.safetensors";
const METRICS: &str = "metrics.csv";
/// Without `--generations`, a run ends here or when its champion is perfect.
const MOST_GENERATIONS: u64 = 100;

/// Evolve a champion for a task
#[derive(clap::Args)]
pub struct Evolve {
    task: TaskName,
    /// The folder for best.safetensors and metrics.csv [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The same seed and settings give the same champion
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Run exactly this many generations [default: until the champion is perfect, at most 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    generations: Option<u64>,
    /// How to breed
    #[arg(long, value_name = "NAME", default_value = "genetic")]
    strategy: Strategy,
    #[command(flatten)]
    compute: Compute,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TaskName {
    /// Gymnasium's CartPole-v1
    Cartpole,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Strategy {
    /// A genetic algorithm with elitism
    Genetic,
}

impl Evolve {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let (TaskName::Cartpole, Strategy::Genetic, started) = (self.task, self.strategy, Instant::now());
        // A fixed rule, so that the champion does not depend on the machine's other hardware.
        let config = Some(self.compute.config())
            .filter(|config| config.pinned)
            .unwrap_or(ExecConfig::pinned(Backend::Cpu));
        let network = Network::builder(CartPole::OBSERVATIONS)
            .layer(Linear::new(16).activation(Tanh))
            .layer(Linear::new(CartPole::ACTIONS))
            .config(config);
        let mut evolution =
            Evolution::<CartPole>::new(network.build()?, self.compute.hardware()?, self.seed)?;
        let folder = self.claim_folder()?;

        let (limit, perfect) = (self.generations.unwrap_or(MOST_GENERATIONS), CartPole::STEPS as f32);
        let style = ProgressStyle::with_template("generation {pos}/{len} {wide_bar} {msg}");
        let bar = ProgressBar::new(limit).with_style(style.expect("the template is sound"));
        let mut metrics = "generation,best,mean,champion,backend\n".to_owned();
        let Generation { number, champion, .. } = loop {
            let generation @ Generation { number, best, mean, champion, .. } = evolution.step()?;
            writeln!(metrics, "{number},{best},{mean},{champion},{}", config.backend)
                .expect("a string takes any text");
            // Saved as it goes, so that an interrupted run keeps its champion.
            neurula::save(evolution.champion(), folder.join(CHAMPION))?;
            write_atomically(&folder.join(METRICS), |file| file.write_all(metrics.as_bytes()))?;
            bar.set_message(format!("mean {mean:.0}, champion {champion:.0}"));
            bar.inc(1);
            if number == limit || (self.generations.is_none() && champion >= perfect) {
                break generation;
            }
        };
        bar.finish_and_clear();
        let seconds = started.elapsed().as_secs_f64();
        writeln!(out, "Evolved for {number} generations in {seconds:.2} s on the {}.", config.backend)?;
        writeln!(out, "The champion averages {champion:.1} of {perfect} over 100 fresh episodes.")?;
        Ok(writeln!(
            out,
            "Wrote {} and {}.",
            folder.join(CHAMPION).display(),
            folder.join(METRICS).display()
        )?)
    }

    /// An earlier run is never overwritten.
    fn claim_folder(&self) -> Result<PathBuf> {
        let numbered = (1..).map(|run| PathBuf::from(format!("runs/cartpole-{run}")));
        let folder = self
            .out
            .clone()
            .or_else(|| numbered.into_iter().find(|folder| !folder.exists()))
            .unwrap_or_default();
        if [CHAMPION, METRICS].iter().any(|name| folder.join(name).exists()) {
            return Err(Error::Invalid(
                "it already holds a run; delete that, or choose another --out".into(),
            ))
            .in_file(folder);
        }
        std::fs::create_dir_all(&folder).in_file(&folder)?;
        Ok(folder)
    }
}
