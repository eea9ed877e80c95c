//! `neurula diff`
//!
//! Two models are compared tensor by tensor and, if a text, a file of inputs or a task is given, also run side by side. More
//! than two are compared as a population, or as a series. The comparing is done in `analysis`; this has the flags, the inputs and the
//! exit status.

mod population;
mod screen;
mod series;

use std::{io::Write, path::PathBuf};

use neurula_systems::HardwareInternals;
use neurula_tensor::{Context, ensure};

use self::screen::{Rows, Screen};
use crate::{
    Checkpoint, Error, Hardware, Result,
    cli::{
        Compute, Status, evaluate::Episodes, experiment_file::Simulators, inputs::Inputs, open_model,
        print_json, tell_notes,
    },
    dna,
    dna::{Behaviour, Comparison, Page, Report},
    files::read_text,
    ndarray::ArrayView2,
    text::Tokenizer,
};

/// The tokens of a text that a model reads at a stretch, unless it has fewer positions.
const WINDOW: usize = 1024;

/// Show what changed between two models, how more than two have diverged, or how a run's checkpoints moved. Exits with 1 if they differ
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula diff HuggingFaceTB/SmolLM2-135M HuggingFaceTB/SmolLM2-135M-Instruct --html diff.html
  neurula diff model/ model.gguf --text 'The capital of France is Paris.'
  neurula diff old.safetensors new.safetensors --except embed --tolerance 0.01
  neurula diff runs/pendulum-1 runs/pendulum-2 --task pendulum
  neurula diff base/ my-lora/
  neurula diff runs/*/best.safetensors
  neurula diff checkpoints/ --html series.html")]
pub struct Diff {
    /// Each a .safetensors, .gguf, .onnx, .pt or .npz file, a Hugging Face folder or a hub id. Two are called a and b. One folder alone holds a series
    #[arg(value_name = "MODEL", num_args = 1.., required = true)]
    models: Vec<PathBuf>,
    /// Take the models as the checkpoints of one run, in the order of their steps
    #[arg(long)]
    series: bool,
    /// Only the tensors whose names contain this; * stands for anything
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
    /// Not the tensors whose names contain this
    #[arg(long, value_name = "PATTERN")]
    except: Vec<String>,
    /// Exit with 0 if all tensors match and none has a relative L2 over X
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    tolerance: Option<f64>,
    /// What the table lists [default: tensor]
    #[arg(long)]
    by: Option<Rows>,
    /// List everything, not just what fits on a screen
    #[arg(long)]
    all: bool,
    /// Also run both on this text, and show where their activations part
    #[arg(long, group = "inputs", allow_hyphen_values = true)]
    text: Option<String>,
    /// The same for the text in a file
    #[arg(long, value_name = "FILE", group = "inputs")]
    text_file: Option<PathBuf>,
    /// The same for a file of inputs, as `forward` takes it
    #[arg(long, value_name = "IN.safetensors", group = "inputs")]
    input: Option<PathBuf>,
    /// Also let both play this task or experiment, and compare their actions on all that either observes
    #[arg(long, value_name = "TASK", group = "inputs")]
    task: Option<PathBuf>,
    #[command(flatten)]
    episodes: Episodes,
    /// With more than two models: the longest step within a species [default: found from the distances]
    #[arg(long, value_name = "DISTANCE", allow_negative_numbers = true)]
    species: Option<f32>,
    /// Also write a web page with a heat map, and pictures of each tensor
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print every figure as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

/// What the command prints of a `report` on two models with these `names`, with a table `by` tensor, layer or kind.
pub fn diff_table(report: &Report, names: [String; 2], by: &str, is_whole: bool) -> Result<String> {
    let rows = clap::ValueEnum::from_str(by, true)
        .map_err(|_| Error::Invalid(format!("a table is by `tensor`, `layer` or `kind`, not by `{by}`")))?;
    let mut text = Vec::new();
    Screen { report, names, rows, is_whole }.print(&mut text, None, None)?;
    Ok(String::from_utf8(text).expect("only text was written"))
}

impl Diff {
    pub fn run(self, out: &mut dyn Write, status: &mut Status, simulators: Simulators<'_>) -> Result<()> {
        self.html.iter().try_for_each(|path| Page::require_replaceable(path))?;
        self.check_flags()?;
        let hardware = self.compute.hardware()?;
        let comparison = self.only.iter().fold(Comparison::new(), Comparison::only);
        let comparison = self.except.iter().fold(comparison, Comparison::except);
        if self.is_series() {
            return self.print_series(out, status, &comparison, &hardware);
        }
        let models = self.models.iter().map(open_model).collect::<Result<Vec<_>>>()?;
        let [a, b] = &models[..] else {
            return self.print_population(out, status, &models, &comparison, &hardware);
        };

        let merged = (a.is_adapter() != b.is_adapter()).then_some(usize::from(b.is_adapter()));
        let pair @ [a, b] = &Checkpoint::paired([a, b])?;
        merged.iter().for_each(|&side| tell_notes(&pair[side]));
        let report = hardware.enter(|| comparison.pictures(self.html.is_some()).run(a, b))?;
        let play = |task: &PathBuf| {
            let (a, b) = (self.compute.network(a)?, self.compute.network(b)?);
            self.episodes
                .with_evaluator(task, &a, &self.compute, simulators, |evaluator| evaluator.compare(&a, &b))
        };
        let policies = self.task.as_ref().map(play).transpose()?;
        let behaviour =
            self.behaviour([a, b], &hardware)?.or(policies.as_ref().map(|own| own.behaviour.clone()));
        *status = Status::from(!self.tolerance.map_or(report.is_identical(), |most| report.is_within(most)));
        let names = [0, 1].map(|side| self.models[side].display().to_string());
        if let Some(path) = &self.html {
            Page::new(&report, &names[0], &names[1])
                .behaviour(&behaviour)
                .notes(policies.iter().map(ToString::to_string))
                .save(path)?;
        }
        if self.json {
            let mut all = serde_json::json!(report);
            (all["verdict"], all["behaviour"]) = (report.to_string().into(), serde_json::json!(behaviour));
            policies.iter().for_each(|policies| all["task"] = serde_json::json!(policies));
            return print_json(out, &all);
        }
        let screen =
            Screen { report: &report, names, rows: self.by.unwrap_or(Rows::Tensor), is_whole: self.all };
        screen.print(out, self.tolerance, behaviour.as_ref())?;
        Ok(policies.iter().try_for_each(|policies| writeln!(out, "\n{policies}"))?)
    }

    fn is_series(&self) -> bool {
        self.series || self.models.len() == 1
    }

    fn check_flags(&self) -> Result<()> {
        for (flag, value) in [("--tolerance", self.tolerance), ("--species", self.species.map(f64::from))] {
            let value = value.unwrap_or(0.0);
            ensure!(
                value.is_finite() && value >= 0.0,
                Invalid,
                "{flag} must be a number from 0 up, not {value}"
            );
        }
        ensure!(
            self.task.is_some() || !self.episodes.are_given(),
            Invalid,
            "--episodes, --seed and --decimal are for --task"
        );
        let is_pair = self.models.len() == 2 && !self.is_series();
        let given = if self.is_series() { "a series".into() } else { self.models.len().to_string() };
        ensure!(
            !(is_pair || self.is_series()) || self.species.is_none(),
            Invalid,
            "--species is for more than two models, not {given}"
        );
        for (flag, is_given) in [
            ("--tolerance", self.tolerance.is_some()),
            ("--by", self.by.is_some()),
            ("--text", self.text.is_some()),
            ("--text-file", self.text_file.is_some()),
            ("--input", self.input.is_some()),
            ("--task", self.task.is_some()),
            ("--html", self.html.is_some() && !self.is_series()),
        ] {
            ensure!(is_pair || !is_given, Invalid, "{flag} is for two models, not {given}");
        }
        Ok(())
    }

    fn behaviour(&self, models: [&Checkpoint; 2], hardware: &Hardware) -> Result<Option<Behaviour>> {
        let text = self.text_file.as_deref().map(read_text).transpose()?.or(self.text.clone());
        if text.is_none() && self.input.is_none() {
            return Ok(None);
        }
        let [a, b] = models.map(|model| self.compute.network(model));
        let (a, b) = (a?, b?);
        if let Some(path) = &self.input {
            let behaviour = match Inputs::read(&Checkpoint::open_file(path)?, a.input()).in_file(path)? {
                Inputs::Tokens(ids) => dna::behaviour(&a, &b, ids.view(), hardware),
                Inputs::Numbers(numbers) | Inputs::Samples(numbers) => {
                    dna::behaviour(&a, &b, numbers.view(), hardware)
                }
            };
            return behaviour.map(Some);
        }
        let tokenizer =
            Tokenizer::of(models[0]).or_else(|error| Tokenizer::of(models[1]).map_err(|_| error))?;
        let ids = tokenizer.encode(&text.unwrap_or_default())?;
        ensure!(!ids.is_empty(), Invalid, "the text is empty");
        // Windows of one length, which leave out fewer tokens than there are windows.
        let most = [&a, &b].into_iter().filter_map(|network| network.context()).fold(WINDOW, usize::min);
        let windows = ids.len().div_ceil(most);
        let ids = ArrayView2::from_shape((windows, ids.len() / windows), &ids).expect("there are that many");
        dna::behaviour(&a, &b, ids, hardware).map(Some)
    }
}
