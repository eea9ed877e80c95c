//! The tasks that an experiment file can name, and their options.

use std::path::{Path, PathBuf};

use neurula_tensor::ensure;
use serde::{Deserialize, Serialize};

use super::layers::BYTES;
use crate::{
    Checkpoint, Error, InputKind, Result, evolution,
    evolution::{CsvOptions, Dataset, DecimalMark, Environment, Task, Text, external::External},
    files::read_text,
    text::Tokenizer,
};

#[derive(Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case", deny_unknown_fields)]
pub enum TaskTable {
    Cartpole {},
    CartpoleBlind {},
    Acrobot {},
    MountainCar {},
    Pendulum {},
    Xor {},
    DoublePole {},
    DoublePoleBlind {},
    TMaze {},
    Dataset(DatasetTable),
    Text { file: PathBuf, held_out: Option<f64>, window: Option<usize>, bytes: Option<bool> },
    Gymnasium(Gymnasium),
}

impl TaskTable {
    /// Paths count from the folder of the experiment file at `source`.
    pub fn make(&self, source: &Path, model: Option<&Checkpoint>) -> Result<Shaped> {
        Ok(match self {
            Self::Cartpole {} => shaped(evolution::CartPole),
            Self::CartpoleBlind {} => shaped(evolution::BlindCartPole),
            Self::Acrobot {} => shaped(evolution::Acrobot),
            Self::MountainCar {} => shaped(evolution::MountainCar),
            Self::Pendulum {} => shaped(evolution::Pendulum),
            Self::Xor {} => (Box::new(evolution::Xor), InputKind::Features(2), 1),
            Self::DoublePole {} => shaped(evolution::DoublePole),
            Self::DoublePoleBlind {} => (Box::new(evolution::BlindDoublePole), InputKind::Features(3), 1),
            Self::TMaze {} => shaped(evolution::TMaze),
            Self::Gymnasium(_) => unreachable!("Python makes it"),
            Self::Dataset(table) => {
                let dataset = table.open(source)?;
                let (input, outputs) = (InputKind::Features(dataset.features()), dataset.outputs());
                (Box::new(dataset), input, outputs)
            }
            Self::Text { file, held_out, window, bytes } => {
                let text = read_text(&source.with_file_name(file))?;
                let tokens = match model.filter(|_| *bytes != Some(true)) {
                    Some(model) => Tokenizer::of(model)?.encode(&text)?,
                    None => text.bytes().map(u32::from).collect(),
                };
                (
                    Box::new(Text::new(tokens, window.unwrap_or(32), held_out.unwrap_or(0.1))?),
                    InputKind::Tokens,
                    BYTES,
                )
            }
        })
    }

    /// For a built-in experiment that is given a strategy which cannot evolve its network: a graph in the place of fixed
    /// layers, or the reverse.
    pub fn other_layers(&self) -> &'static str {
        match self {
            Self::Xor {} => {
                "{ kind = 'linear', outputs = 4, activation = 'tanh' }, { kind = 'linear', activation = 'sigmoid' }"
            }
            Self::DoublePole {} => "{ kind = 'linear', bias = false }",
            Self::DoublePoleBlind {} => "{ kind = 'gru', hidden = 3 }, { kind = 'linear', bias = false }",
            Self::CartpoleBlind {} => "{ kind = 'normalizer' }, { kind = 'topology', recurrent = true }",
            Self::TMaze {} => "{ kind = 'topology', recurrent = true }",
            _ => {
                "{ kind = 'normalizer' }, { kind = 'topology', activations = ['identity', 'tanh'], rewiring.change_activation = 0.1 }"
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatasetTable {
    file: PathBuf,
    held_out: Option<f64>,
    target: Option<String>,
    ignore: Option<Vec<String>>,
    classes: Option<bool>,
    decimal: Option<DecimalMark>,
}

/// Whether its name is that of a table of text, and not of a file of tensors.
pub fn names_table(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ["csv", "tsv"].iter().any(|own| ending.eq_ignore_ascii_case(own))
}

impl DatasetTable {
    pub fn is_csv(&self) -> bool {
        self.target.is_some() || names_table(&self.file)
    }

    pub fn open(&self, source: &Path) -> Result<Dataset> {
        let (&Self { held_out, classes, decimal, .. }, path) = (self, source.with_file_name(&self.file));
        if self.is_csv() {
            let (target, ignore) =
                (self.target.clone().unwrap_or_default(), self.ignore.clone().unwrap_or_default());
            return Dataset::from_csv(path, &CsvOptions { target, ignore, classes, decimal, held_out });
        }
        ensure!(
            self.ignore.is_none() && classes.is_none() && decimal.is_none(),
            Invalid,
            "`ignore`, `classes` and `decimal` are for a CSV file, which also needs a `target`"
        );
        Dataset::open(path, held_out.unwrap_or(0.1))
    }
}

/// The `[task]` table of an environment that only Python can make.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gymnasium {
    id: String,
    /// Those of `gymnasium.make`.
    #[serde(default)]
    arguments: serde_json::Map<String, serde_json::Value>,
    #[serde(default)]
    alive_bonus: f64,
}

/// Makes such an environment, for up to this many worker processes if the user has given a number.
pub type Simulators<'a> = &'a (dyn Fn(&Gymnasium, Option<usize>) -> Result<External> + Sync);

pub fn without_python(Gymnasium { id, .. }: &Gymnasium, _: Option<usize>) -> Result<External> {
    Err(Error::Unsupported(format!(
        "only the command of the Python package can run Gymnasium's {id}; install that with `pip install`"
    )))
}

/// Such as `Hopper-v5`.
pub fn is_gymnasium_id(name: &str) -> bool {
    name.rsplit_once("-v").is_some_and(|(_, version)| version.parse::<u32>().is_ok())
}

/// A task, and the input and the outputs of a network for it.
pub type Shaped = (Box<dyn Task>, InputKind, usize);

fn shaped(environment: impl Environment + 'static) -> Shaped {
    let (input, outputs) = (InputKind::Features(environment.observations()), environment.actions());
    (Box::new(environment), input, outputs)
}
