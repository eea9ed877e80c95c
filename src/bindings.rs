//! What the Python package needs of this crate, and Rust programs do not.
//!
//! The package holds no logic that Rust could need too. So state dicts are here, beside the private parts of evolution and of
//! the command that it calls.

use neurula_systems::BlueprintInternals;
use neurula_tensor::{Context, TensorInternals, ensure};

use crate::{
    Blueprint, Checkpoint, DType, Error, Place, Result, Tensor,
    analysis::turned,
    dna::Parameters,
    evolution::{Budget, Generation, Settings, Space, Study},
    families, files,
    files::Tensors,
};
pub use crate::{
    cli::{Gymnasium, StudyFile, diff_table, run as run_command},
    evolution::{
        budget::GivenBudget,
        external::{External, Job, Record, USUAL_TRIALS, holder_of},
        run::{checkpoint::LATER_PARTS, numbering::numbered_folder},
        study::Assignment,
        task::Actions,
        tasks::dataset::usual::{table_budget, table_search},
    },
};

/// For a progress bar: a unit, how many of those a run has taken with its `last` generation, and how many it will.
pub fn progress_of(budget: &Budget, last: &Generation) -> (&'static str, u64, u64) {
    budget.progress(last)
}

/// The cells along each descriptor of the strategy that `settings` would build, if that has a grid.
pub fn grid_of(settings: &Settings, space: &Space) -> Result<Option<Vec<usize>>> {
    settings.grid(space)
}

/// Two models as they are to be compared, with any adapter merged into the base beside it.
pub fn paired(models: [&Checkpoint; 2]) -> Result<[Checkpoint; 2]> {
    Checkpoint::paired(models)
}

/// A study whose runs take turns on the calling thread. A variant has a value for each factor, and what starts or resumes a run.
pub fn serial_study<'a>(
    factors: Vec<String>,
    seeds: Vec<u64>,
    variants: impl Iterator<Item = (Vec<String>, impl Fn(&Assignment<'_>) -> Result<()> + Sync + 'a)>,
) -> Study<'a> {
    variants.fold(Study::of_factors(factors, seeds).serial(true), |study, (labels, run)| {
        study.labelled(labels, run)
    })
}

/// Tensors under PyTorch's names, in PyTorch's layouts.
pub struct StateDict(pub Tensors);

impl Parameters for StateDict {
    fn tensors(&self) -> Vec<(String, Tensor)> {
        files::tensor_file::in_order(&self.0)
    }

    fn is_spare(&self, name: &str) -> bool {
        families::is_redundant(name) || families::is_copied_head(name, &self.0)
    }
}

impl StateDict {
    /// `network` with these values, rounded to its own dtypes. They must be just its tensors, and any spare ones.
    pub fn load_into(&self, network: &Blueprint) -> Result<Blueprint> {
        let own: Tensors = network.comparable().into_iter().collect();
        let names = |tensors: &Tensors, is_listed: &dyn Fn(&str) -> bool| {
            let mut names = Vec::from_iter(tensors.keys().filter(|name| is_listed(name)).cloned());
            names.sort_unstable();
            names
        };
        let missing = names(&own, &|name| !self.0.contains_key(name));
        let unknown = names(&self.0, &|name| !own.contains_key(name) && !self.is_spare(name));
        ensure!(
            missing.is_empty() && unknown.is_empty(),
            Invalid,
            "the state dict does not fit the network: it lacks {missing:?}, and the network lacks {unknown:?}"
        );
        let mut loaded = Tensors::default();
        for ((name, old), is_turned) in network.tensors().into_iter().zip(turned(network)) {
            let (given, shape) = (&self.0[&name], own[&name].shape());
            let load = || {
                if given.shape() != shape {
                    return Err(Error::shape("it", shape, given.shape()));
                }
                ensure!(given.dtype() != DType::C64, Invalid, "it is complex");
                let given = if is_turned { given.clone().transposed() } else { given.clone() };
                Tensor::encoded(old.shape(), old.dtype(), &given.to_vec())
            };
            let tensor = load().at(|| Place::Tensor(name.clone()))?;
            loaded.insert(name, tensor);
        }
        network.clone().with_tensors(|name| loaded.get(name).cloned())
    }
}
