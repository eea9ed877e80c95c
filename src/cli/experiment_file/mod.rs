//! Experiment files. docs/evolution.md lists their keys.
//!
//! An experiment file is TOML that gives a task, a network, a strategy and a budget; the built-in experiments are such
//! files, compiled in. The text is kept after parsing, so that an error found only when the network or the task is
//! built still names a line.

mod edits;
mod layers;
mod tasks;

use std::path::{Path, PathBuf};

use neurula_tensor::Context;
use serde::Deserialize;

pub use self::{
    edits::{Edit, flatten},
    tasks::{Gymnasium, Simulators, is_gymnasium_id, names_table, without_python},
};
use self::{layers::LayerTable, tasks::TaskTable};
use crate::{
    Blueprint, Checkpoint, Error, InputKind, NetworkBuilder, Place, Result,
    cli::{misspelling, open_model},
    evolution::{
        Budget, Experiment, Method, Settings, Task,
        budget::GivenBudget,
        external::{External, USUAL_TRIALS},
        tasks::dataset::usual::{table_budget, table_search},
    },
    files::{is_hub_id, read_text},
    layers::Registry,
};

const VERSION: i64 = 1;
/// The episodes of a strategy whose generations all play the same.
const LASTING_EPISODES: usize = 16;

/// The experiments that have a name.
pub const BUILT_IN: &[(&str, &str)] = &[
    ("cartpole", include_str!("../../../examples/experiments/cartpole.toml")),
    ("cartpole-blind", include_str!("../../../examples/experiments/cartpole-blind.toml")),
    ("acrobot", include_str!("../../../examples/experiments/acrobot.toml")),
    ("mountain-car", include_str!("../../../examples/experiments/mountain-car.toml")),
    ("pendulum", include_str!("../../../examples/experiments/pendulum.toml")),
    ("xor", include_str!("../../../examples/experiments/xor.toml")),
    ("double-pole", include_str!("../../../examples/experiments/double-pole.toml")),
    ("double-pole-blind", include_str!("../../../examples/experiments/double-pole-blind.toml")),
    ("t-maze", include_str!("../../../examples/experiments/t-maze.toml")),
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
    strategy: Settings,
    #[serde(default)]
    budget: GivenBudget,
    #[serde(skip)]
    source: (PathBuf, String),
    /// All of it, with any edits.
    #[serde(skip)]
    table: toml::Table,
    /// Where each layer is in the text, unless those have been edited.
    #[serde(skip)]
    layer_starts: Vec<usize>,
}

/// What a run with one seed needs besides its strategy.
pub struct Built {
    task: Box<dyn Task>,
    network: Blueprint,
    pub budget: Budget,
    seed: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NetworkTable {
    model: Option<PathBuf>,
    /// They are read one by one, so that an error has the layer's own line.
    layers: Vec<toml::Value>,
    frozen: Vec<String>,
}

/// The table in a `text` of TOML, and what that describes. Another `version` is refused before anything else.
pub fn parse_versioned<T: serde::de::DeserializeOwned>(text: &str, version: i64) -> Result<(toml::Table, T)> {
    let refusal = |error: toml::de::Error| {
        misspelling::located(text, error.span().map_or(0, |span| span.start), error.message())
    };
    let table: toml::Table = text.parse().map_err(refusal)?;
    if let Some(found) =
        table.get("version").and_then(toml::Value::as_integer).filter(|&found| found != version)
    {
        return Err(misspelling::located(
            text,
            0,
            &format!("`version` is {found}, and this neurula reads {version}"),
        ));
    }
    Ok((table, toml::from_str(text).map_err(refusal)?))
}

impl ExperimentFile {
    /// The built-in experiment of that name, a file, or the usual experiment on a Gymnasium id or a table, with these `edits`.
    pub fn open(source: &Path, edits: &[Edit]) -> Result<Self> {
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
            None if names_table(source) => {
                let file = source.file_name().unwrap_or_default().to_string_lossy();
                format!(
                    "task = {{ name = 'dataset', file = {} }}\nstrategy.method = 'open-es'",
                    serde_json::json!(file)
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
        let file = Self::parse(source, text).in_file(source)?;
        if edits.is_empty() { Ok(file) } else { file.edited(edits, built_in.is_some()) }
    }

    fn parse(path: &Path, text: String) -> Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Places {
            network: Option<Box<Places>>,
            layers: Vec<toml::Spanned<toml::Value>>,
        }
        let (table, file): (_, Self) = parse_versioned(&text, VERSION)?;
        let layers = toml::from_str::<Places>(&text).unwrap_or_default().network.unwrap_or_default().layers;
        let layer_starts = layers.iter().map(|layer| layer.span().start).collect();
        let file = Self { source: (path.to_owned(), text), table, layer_starts, ..file };
        file.within("strategy", file.strategy.check())?;
        file.within("budget", file.budget.over(Budget::default()).check())?;
        Ok(file)
    }

    /// A built-in experiment that gets another method also gets a network which that can evolve.
    fn edited(self, edits: &[Edit], is_built_in: bool) -> Result<Self> {
        let mut table = self.table.clone();
        if let Some(method) = edits::method(edits).filter(|_| is_built_in) {
            if (method == Method::Neat) != (self.strategy.method() == Method::Neat) {
                let layers = format!("layers = [{}]", self.task.other_layers());
                table.insert(
                    "network".into(),
                    layers.parse::<toml::Table>().expect("the text is sound").into(),
                );
            }
            if let Some(toml::Value::Table(budget)) =
                table.get_mut("budget").filter(|_| method.keeps_its_episodes())
            {
                budget.remove("target");
            }
        }
        let mut attempt = || {
            edits::apply(edits, &mut table)?;
            let file: Self = table.clone().try_into().map_err(|error| {
                let is_mistyped = error.message().starts_with("invalid type");
                let advice =
                    if is_mistyped { "; values are TOML, as in \"2024\", 0.2 and [\"id\"]" } else { "" };
                Error::Invalid(misspelling::hinted(error.message()) + advice)
            })?;
            file.strategy.check().and_then(|()| file.budget.over(Budget::default()).check()).map(|()| file)
        };
        let given = Vec::from_iter(edits.iter().map(Edit::to_string)).join(", ");
        let file = attempt().map_err(|error| Error::Invalid(format!("with {given}: {error}")))?;
        let layer_starts =
            if table.get("network") == self.table.get("network") { self.layer_starts } else { Vec::new() };
        Ok(Self { source: self.source, table, layer_starts, ..file })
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

    /// Whether only Python can make its task.
    pub fn needs_python(&self) -> bool {
        matches!(self.task, TaskTable::Gymnasium(_))
    }

    /// A model that is not beside the file may be a hub id, but is never one from the working folder.
    fn model(&self) -> Result<Option<Checkpoint>> {
        let open = |model: &PathBuf| match self.beside(model) {
            beside if beside.exists() => open_model(beside),
            _ if is_hub_id(model) => open_model(model),
            beside => Err(Error::Missing(
                "no such file or folder; paths count from the experiment file's folder".into(),
            ))
            .in_file(beside),
        };
        self.within("model", self.network.model.as_ref().map(open).transpose())
    }

    /// Its task alone, and the number of episodes of a last score.
    pub fn task(&self, simulator: &dyn Fn(&Gymnasium) -> Result<External>) -> Result<(Box<dyn Task>, usize)> {
        let trials = |usual| self.budget.over(Budget::default().trials(usual)).trials;
        if let TaskTable::Gymnasium(task) = &self.task {
            return Ok((Box::new(simulator(task)?), trials(USUAL_TRIALS)));
        }
        let model = matches!(self.task, TaskTable::Text { .. }).then(|| self.model()).transpose();
        let task = model
            .and_then(|model| self.within("task", self.task.make(&self.source.0, model.flatten().as_ref())));
        Ok((task.in_file(&self.source.0)?.0, trials(Budget::default().trials)))
    }

    /// `seed` draws the network's first weights.
    pub fn build(&self, seed: u64, simulator: &dyn Fn(&Gymnasium) -> Result<External>) -> Result<Built> {
        let external =
            if let TaskTable::Gymnasium(task) = &self.task { Some(simulator(task)?) } else { None };
        let attempt = || -> Result<_> {
            let model = self.model()?;
            let has_network = model.is_some() || !self.network.layers.is_empty();
            let network = |task: &dyn Task, input, outputs| {
                let network = self.network(model.as_ref(), NetworkBuilder::new(input).seed(seed), outputs)?;
                self.within("network", task.check(&network)).map(|()| network)
            };
            let frozen = |network: Blueprint| self.within("frozen", network.freeze(&self.network.frozen));
            if let TaskTable::Dataset(table) = &self.task
                && table.is_csv()
            {
                let task = table.open(&self.source.0)?;
                let (task, network) = match has_network {
                    true => {
                        let network = network(&task, InputKind::Features(task.features()), task.outputs())?;
                        (task, network)
                    }
                    false => table_search(&task, self.strategy.method(), seed)?,
                };
                let budget = self.budget.over(table_budget());
                return Ok(Built { task: Box::new(task), network: frozen(network)?, budget, seed });
            }
            let Some(task) = external else {
                let (task, input, outputs) =
                    self.within("task", self.task.make(&self.source.0, model.as_ref()))?;
                let lasts = self.strategy.method().keeps_its_episodes();
                let usual =
                    if lasts { Budget::default().episodes(LASTING_EPISODES) } else { Budget::default() };
                let network = frozen(network(&*task, input, outputs)?)?;
                return Ok(Built { task, network, budget: self.budget.over(usual), seed });
            };
            let network = frozen(match task.widths.filter(|_| has_network) {
                Some([observations, actions]) => network(&task, InputKind::Features(observations), actions)?,
                None => task.usual_network(self.strategy.method(), seed)?,
            })?;
            let budget = task.budget(&self.budget, &self.strategy, &network)?;
            Ok(Built { task: Box::new(task), network, budget, seed })
        };
        // A table that stands for an experiment names itself in its errors.
        if names_table(&self.source.0) { attempt() } else { attempt().in_file(&self.source.0) }
    }

    /// The experiment of what it has `built`, whose folder gets this file with every default.
    pub fn experiment<'a>(&'a self, built: &'a Built) -> Experiment<'a> {
        let experiment = Experiment::new(built.network.clone(), &*built.task).strategy(self.strategy.clone());
        experiment
            .budget(built.budget.clone())
            .seed(built.seed)
            .recipe(Box::new(|settings| self.resolved(settings)))
    }

    /// Its text with a run's own `settings`, and with paths that hold from any folder.
    fn resolved(&self, settings: serde_json::Value) -> Result<String> {
        let unwritable = |error| Error::Invalid(format!("the experiment cannot be written as TOML: {error}"));
        let mut table = self.table.clone();
        table.extend(toml::Table::try_from(settings).map_err(unwritable)?);
        table.insert("version".into(), VERSION.into());
        for [part, key] in [["task", "file"], ["network", "model"]] {
            let Some(toml::Value::String(path)) = table.get_mut(part).and_then(|part| part.get_mut(key))
            else {
                continue;
            };
            if let Ok(whole) = self.beside(path.as_ref()).canonicalize() {
                *path = whole.to_string_lossy().into_owned();
            }
        }
        toml::to_string(&table).map_err(unwritable)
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
        let (mut network, mut image) = (empty, None);
        let refusal = |position: Option<usize>, cause: &str| {
            let start = position.and_then(|position| self.layer_starts.get(position).copied());
            misspelling::located(text, start.or(misspelling::find(text, 0, "layers")).unwrap_or(0), cause)
        };
        for (position, layer) in layers.iter().enumerate() {
            let table = LayerTable::deserialize(layer.clone())
                .map_err(|error| refusal(Some(position), error.message()))?;
            network = network.layer(
                table
                    .block(outputs, &mut image)
                    .map_err(|error| refusal(Some(position), &error.to_string()))?,
            );
        }
        network.build().map_err(|error| {
            // A layer here is called by its position.
            let position = match &error {
                Error::At { place: Place::Layer(name), .. } => {
                    name.split('.').next().and_then(|first| first.parse().ok())
                }
                _ => None,
            };
            refusal(position, &error.cause().to_string())
        })
    }
}
