//! Experiment files. docs/evolution.md lists their keys.
//!
//! An experiment file is TOML that gives a task, a network, a strategy and a budget; the built-in experiments are such
//! files, compiled in. The text is kept after parsing, so that an error found only when the network or the task is
//! built still names a line.

use std::path::{Path, PathBuf};

use neurula_tensor::Context;
use serde::{Deserialize, Serialize};

use crate::{
    Activation, Blueprint, Checkpoint, Error, InputKind, NetworkBuilder, Place, Result,
    cli::misspelling,
    evolution,
    evolution::{
        Budget, Dataset, Environment, Method, Settings, Task, Text, budget::GivenBudget, external::External,
    },
    files::{is_hub_id, read_text},
    layers,
    layers::{Block, Registry},
    text::Tokenizer,
    wiring::{NodeActivation, Rewiring},
};

const VERSION: i64 = 1;
/// The tokens of a text that is read without a tokenizer.
const BYTES: usize = 256;

/// The experiments that have a name.
pub const BUILT_IN: &[(&str, &str)] = &[
    ("cartpole", include_str!("../../examples/experiments/cartpole.toml")),
    ("cartpole-blind", include_str!("../../examples/experiments/cartpole-blind.toml")),
    ("acrobot", include_str!("../../examples/experiments/acrobot.toml")),
    ("mountain-car", include_str!("../../examples/experiments/mountain-car.toml")),
    ("pendulum", include_str!("../../examples/experiments/pendulum.toml")),
    ("xor", include_str!("../../examples/experiments/xor.toml")),
    ("double-pole", include_str!("../../examples/experiments/double-pole.toml")),
    ("double-pole-blind", include_str!("../../examples/experiments/double-pole-blind.toml")),
    ("t-maze", include_str!("../../examples/experiments/t-maze.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExperimentFile {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    pub seed: u64,
    task: TaskTable,
    #[serde(default)]
    network: NetworkTable,
    #[serde(default)]
    pub strategy: Settings,
    #[serde(default)]
    pub budget: GivenBudget,
    #[serde(skip)]
    is_built_in: bool,
    #[serde(skip)]
    source: (PathBuf, String),
}

#[derive(Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case", deny_unknown_fields)]
enum TaskTable {
    Cartpole {},
    CartpoleBlind {},
    Acrobot {},
    MountainCar {},
    Pendulum {},
    Xor {},
    DoublePole {},
    DoublePoleBlind {},
    TMaze {},
    Dataset { file: PathBuf, held_out: Option<f64> },
    Text { file: PathBuf, held_out: Option<f64>, window: Option<usize>, bytes: Option<bool> },
    Gymnasium(Gymnasium),
}

impl TaskTable {
    /// For a built-in experiment that is given a strategy which cannot evolve its network: a graph in the place of fixed
    /// layers, or the reverse.
    fn other_layers(&self) -> &'static str {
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
pub type Simulators<'a> = &'a dyn Fn(&Gymnasium, Option<usize>) -> Result<External>;

pub fn without_python(Gymnasium { id, .. }: &Gymnasium, _: Option<usize>) -> Result<External> {
    Err(Error::Unsupported(format!(
        "only the command of the Python package can run Gymnasium's {id}; install that with `pip install`"
    )))
}

/// Such as `Hopper-v5`.
fn is_gymnasium_id(name: &str) -> bool {
    name.rsplit_once("-v").is_some_and(|(_, version)| version.parse::<u32>().is_ok())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NetworkTable {
    model: Option<PathBuf>,
    /// They are read one by one, so that an error has the layer's own line.
    layers: Vec<toml::Spanned<toml::Value>>,
    frozen: Vec<String>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
enum LayerTable {
    Normalizer {},
    Linear {
        outputs: Option<usize>,
        activation: Option<Activation>,
        bias: Option<bool>,
    },
    Mamba {
        state: Option<usize>,
        expand: Option<usize>,
        convolution: Option<usize>,
    },
    Gru {
        hidden: usize,
    },
    Lstm {
        hidden: usize,
    },
    Attention {
        heads: usize,
        window: Option<usize>,
    },
    Embedding {
        width: usize,
    },
    Plastic {
        outputs: Option<usize>,
        activation: Option<Activation>,
        bias: Option<bool>,
        gate: Option<usize>,
        limit: Option<f32>,
    },
    Topology {
        outputs: Option<usize>,
        #[serde(default)]
        recurrent: bool,
        max_nodes: Option<usize>,
        max_links: Option<usize>,
        activations: Option<Vec<NodeActivation>>,
        #[serde(default)]
        rewiring: Rewiring,
    },
    RmsNorm {},
    LayerNorm {},
    Residual {
        layers: Vec<LayerTable>,
    },
}

impl LayerTable {
    /// `needed` is the number of outputs that the task takes.
    fn block(&self, needed: usize) -> Block {
        use layers::*;
        match *self {
            Self::Normalizer {} => Normalizer::new().into(),
            Self::Linear { outputs, activation, bias } => Linear::new(outputs.unwrap_or(needed))
                .activation(activation.unwrap_or_default())
                .bias(bias.unwrap_or(true))
                .into(),
            Self::Mamba { state, expand, convolution } => {
                let mamba = state.into_iter().fold(Mamba::new(), Mamba::state);
                convolution
                    .into_iter()
                    .fold(expand.into_iter().fold(mamba, Mamba::expand), Mamba::convolution)
                    .into()
            }
            Self::Gru { hidden } => Gru::new(hidden).into(),
            Self::Lstm { hidden } => Lstm::new(hidden).into(),
            Self::Attention { heads, window } => {
                window.into_iter().fold(Attention::new(heads).rope(Rope::new(1e4)), Attention::window).into()
            }
            Self::Embedding { width } => Embedding::new(BYTES, width).into(),
            Self::Plastic { outputs, activation, bias, gate, limit } => {
                let layer = Plastic::new(outputs.unwrap_or(needed)).bias(bias.unwrap_or(true));
                let layer = gate
                    .into_iter()
                    .fold(activation.into_iter().fold(layer, Plastic::activation), Plastic::gate);
                limit.into_iter().fold(layer, Plastic::limit).into()
            }
            Self::Topology { outputs, recurrent, max_nodes, max_links, ref activations, rewiring } => {
                let layer = Topology::new(outputs.unwrap_or(needed)).recurrent(recurrent).rewiring(rewiring);
                let layer = max_links
                    .into_iter()
                    .fold(max_nodes.into_iter().fold(layer, Topology::max_nodes), Topology::max_links);
                activations.iter().cloned().fold(layer, Topology::activations).into()
            }
            Self::RmsNorm {} => RmsNorm::new().into(),
            Self::LayerNorm {} => LayerNorm::new().into(),
            Self::Residual { ref layers } => {
                layers.iter().fold(Residual::new().into(), |all: Block, layer| all.layer(layer.block(needed)))
            }
        }
    }
}

/// A task, and the input and the outputs of a network for it.
type Shaped = (Box<dyn Task>, InputKind, usize);

fn shaped(environment: impl Environment + 'static) -> Shaped {
    let (input, outputs) = (InputKind::Features(environment.observations()), environment.actions());
    (Box::new(environment), input, outputs)
}

impl ExperimentFile {
    /// The built-in experiment of that name, a file, or the usual experiment on a Gymnasium id.
    pub fn open(source: &Path) -> Result<Self> {
        let name = source.to_string_lossy();
        let built_in = BUILT_IN.iter().find(|entry| entry.0.eq_ignore_ascii_case(&name));
        let text = match built_in {
            Some((_, text)) => (*text).to_owned(),
            None if is_gymnasium_id(&name) && !source.is_file() => {
                format!(
                    "task = {{ name = 'gymnasium', id = {} }}\nstrategy.method = 'ars'",
                    serde_json::json!(name)
                )
            }
            None if source.exists() || source.extension().is_some() => read_text(source)?,
            None => {
                let names = Vec::from_iter(BUILT_IN.iter().map(|entry| entry.0));
                let (hint, names) = (misspelling::hint(&name, names.clone()), names.join(", "));
                return Err(Error::Missing(format!(
                    "`{name}` is neither a file nor one of the tasks {names}{hint}"
                )));
            }
        };
        Ok(Self { is_built_in: built_in.is_some(), ..Self::parse(source, text).in_file(source)? })
    }

    /// Takes `method`, with its default options. A built-in experiment gets a network that this can evolve.
    pub fn set_method(&mut self, method: Method) {
        if self.is_built_in && (method == Method::Neat) != (self.strategy.method() == Method::Neat) {
            self.network = toml::from_str(&format!("layers = [{}]", self.task.other_layers()))
                .expect("the text is sound");
        }
        self.strategy = Settings::new(method);
    }

    fn parse(path: &Path, text: String) -> Result<Self> {
        let refusal = |error: toml::de::Error| {
            misspelling::located(&text, error.span().map_or(0, |span| span.start), error.message())
        };
        let table: toml::Table = text.parse().map_err(refusal)?;
        if let Some(version) =
            table.get("version").and_then(toml::Value::as_integer).filter(|&version| version != VERSION)
        {
            return Err(misspelling::located(
                &text,
                0,
                &format!("`version` is {version}, and this neurula reads {VERSION}"),
            ));
        }
        let file: Self = toml::from_str(&text).map_err(refusal)?;
        let file = Self { source: (path.to_owned(), text), ..file };
        file.within("strategy", file.strategy.check())?;
        file.within("budget", file.budget.over(Budget::default()).check())?;
        Ok(file)
    }

    /// Gives an error the line of the key that it names, or else that of the table.
    fn within<T>(&self, table: &str, result: Result<T>) -> Result<T> {
        let text = &self.source.1;
        result.map_err(|error| {
            misspelling::located(text, misspelling::find(text, 0, table).unwrap_or(0), &error.to_string())
        })
    }

    /// A path in the file counts from the file's folder.
    fn beside(&self, path: &Path) -> PathBuf {
        self.source.0.with_file_name(path)
    }

    /// `seed` draws the network's first weights.
    pub fn build(
        &self,
        seed: u64,
        simulator: &dyn Fn(&Gymnasium) -> Result<External>,
    ) -> Result<(Box<dyn Task>, Blueprint, Budget)> {
        let external =
            if let TaskTable::Gymnasium(task) = &self.task { Some(simulator(task)?) } else { None };
        // A model that is not beside the file may be a hub id, but is never one from the working folder.
        let open = |model: &PathBuf| match self.beside(model) {
            beside if beside.exists() => Checkpoint::open(beside),
            _ if is_hub_id(model) => Checkpoint::open(model),
            beside => Err(Error::Missing(
                "no such file or folder; paths count from the experiment file's folder".into(),
            ))
            .in_file(beside),
        };
        let attempt = || -> Result<_> {
            let model = self.within("model", self.network.model.as_ref().map(open).transpose())?;
            let network = |task: &dyn Task, input, outputs| {
                let network = self.network(model.as_ref(), NetworkBuilder::new(input).seed(seed), outputs)?;
                self.within("network", task.check(&network))?;
                self.within("frozen", network.freeze(&self.network.frozen))
            };
            let Some(task) = external else {
                let (task, input, outputs) = self.within("task", self.task(model.as_ref()))?;
                let network = network(&*task, input, outputs)?;
                return Ok((task, network, self.budget.over(Budget::default())));
            };
            let network = match task.widths.filter(|_| model.is_some() || !self.network.layers.is_empty()) {
                Some([observations, actions]) => network(&task, InputKind::Features(observations), actions)?,
                None => task.usual_network(self.strategy.method(), seed)?.freeze(&self.network.frozen)?,
            };
            let budget = task.budget(&self.budget, &self.strategy, &network)?;
            Ok((Box::new(task), network, budget))
        };
        attempt().in_file(&self.source.0)
    }

    fn task(&self, model: Option<&Checkpoint>) -> Result<Shaped> {
        Ok(match &self.task {
            TaskTable::Cartpole {} => shaped(evolution::CartPole),
            TaskTable::CartpoleBlind {} => shaped(evolution::BlindCartPole),
            TaskTable::Acrobot {} => shaped(evolution::Acrobot),
            TaskTable::MountainCar {} => shaped(evolution::MountainCar),
            TaskTable::Pendulum {} => shaped(evolution::Pendulum),
            TaskTable::Xor {} => (Box::new(evolution::Xor), InputKind::Features(2), 1),
            TaskTable::DoublePole {} => shaped(evolution::DoublePole),
            TaskTable::DoublePoleBlind {} => {
                (Box::new(evolution::BlindDoublePole), InputKind::Features(3), 1)
            }
            TaskTable::TMaze {} => shaped(evolution::TMaze),
            TaskTable::Gymnasium(_) => unreachable!("Python makes it"),
            TaskTable::Dataset { file, held_out } => {
                let dataset = Dataset::open(self.beside(file), held_out.unwrap_or(0.1))?;
                let (input, outputs) = (InputKind::Features(dataset.features()), dataset.outputs());
                (Box::new(dataset), input, outputs)
            }
            TaskTable::Text { file, held_out, window, bytes } => {
                let text = read_text(&self.beside(file))?;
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

    fn network(
        &self,
        model: Option<&Checkpoint>,
        empty: NetworkBuilder,
        outputs: usize,
    ) -> Result<Blueprint> {
        let (layers, text) = (&self.network.layers, &self.source.1);
        if model.is_some() != layers.is_empty() {
            return self.within(
                "network",
                Err(Error::Invalid("a network needs either `layers` or a `model`".into())),
            );
        }
        if let Some(model) = model {
            return self.within("model", model.blueprint(&Registry::default()));
        }
        let mut network = empty;
        for layer in layers {
            let refusal = |cause: &str| misspelling::located(text, layer.span().start, cause);
            let table =
                LayerTable::deserialize(layer.get_ref().clone()).map_err(|error| refusal(error.message()))?;
            network = network.layer(table.block(outputs));
        }
        network.build().map_err(|error| {
            // A layer here is called by its position.
            let position = match &error {
                Error::At { place: Place::Layer(name), .. } => {
                    name.split('.').next().and_then(|first| first.parse().ok())
                }
                _ => None,
            };
            let start =
                position.and_then(|position: usize| layers.get(position)).map(|layer| layer.span().start);
            misspelling::located(
                text,
                start.or(misspelling::find(text, 0, "layers")).unwrap_or(0),
                &error.cause().to_string(),
            )
        })
    }
}
