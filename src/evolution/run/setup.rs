//! What a run makes of its network and its task before it has a strategy.
//!
//! A resumed run gets its task as it had it. A regression is searched in units of its target. A normaliser that is new is
//! fitted to the task's data, or else to what a few members of the first generation observe.

use std::sync::Mutex;

use neurula_systems::BlueprintInternals;
use neurula_tensor::TensorInternals;
use serde_json::json;

use super::checkpoint::Stored;
use crate::{
    Backend, Blueprint, Hardware, Noise, Result,
    dna::Parameters,
    evolution::{
        Budget, Episodes, Members, Space, Task,
        listener::Listener,
        members,
        preparation::{normalizing, normalizing::Moments, target_scale::TargetScale},
        rollout::lock,
        search::Search,
        task::{Pace, Samples, Stream},
    },
    files::Saved,
};

/// The members that are watched for a normaliser, and the episodes or samples of each.
const WATCHED: [usize; 2] = [8, 64];
/// The same episodes, if another program plays them.
const SLOW_EPISODES: usize = 2;

pub struct Setup<'a> {
    given_task: &'a dyn Task,
    stored_task: Option<Box<dyn Task>>,
    pub budget: Budget,
    pub seed: u64,
    /// The network that the search starts from, with the tensors that evolve in f32.
    pub start: Blueprint,
    pub space: Space,
    pub target_scale: Option<TargetScale>,
    /// Those of the task's data, if it has any.
    inputs: Option<Moments>,
    /// Of the given network: its layers' options and all its values.
    pub fingerprint: String,
}

impl<'a> Setup<'a> {
    pub fn new(
        network: &Blueprint,
        given_task: &'a dyn Task,
        budget: Budget,
        seed: u64,
        stored: Option<&Stored>,
        hardware: &Hardware,
    ) -> Result<Self> {
        given_task.check(network)?;
        if stored.is_none() {
            given_task.samples().map_or(Ok(()), Samples::check_new_run)?;
            normalizing::require_first(network)?;
        }
        let stored_task =
            stored.and_then(|stored| given_task.samples()?.as_stored(stored.identity["task"].as_str()?));
        let (inputs, targets) =
            stored_task.as_deref().unwrap_or(given_task).samples().and_then(Samples::moments).unzip();
        let (space, target_scale) =
            (Space::of(network)?, targets.flatten().and_then(|targets| TargetScale::of(network, &targets)));
        let (start, fingerprint) = (space.network(network, space.start())?, fingerprint(network)?);
        let mut setup =
            Self { given_task, stored_task, budget, seed, start, space, target_scale, inputs, fingerprint };
        if let Some(scale) = setup.target_scale.clone() {
            // A network that already beats the target's mean has been trained, and must start as it is.
            let samples = Episodes::new(WATCHED.iter().product(), setup.noise(Stream::Preparation));
            let scores =
                setup.task().measure(&mut Members::one(network, Backend::Cpu, hardware)?, samples)?;
            if -scores.fitness[0] < scale.idle_loss() {
                setup.start = scale.inverse().fold_into(setup.start)?;
                setup.space = Space::of(&setup.start)?;
            }
        }
        Ok(setup)
    }

    pub fn task(&self) -> &dyn Task {
        self.stored_task.as_deref().unwrap_or(self.given_task)
    }

    pub fn noise(&self, stream: Stream) -> Noise {
        stream.noise(self.seed)
    }

    /// Whether the normaliser is fitted anew after each generation.
    pub fn is_normalizer_running(&self, search: &Search) -> bool {
        search.follows_observations()
            && self.task().pace().plays()
            && normalizing::is_unfitted(&normalizing::values(&self.start))
    }

    /// The values of the normaliser for a new run. They come from the CPU, so every rank and backend gets the same.
    pub fn fitted_normalizer(&self, search: &mut Search, hardware: &Hardware) -> Result<Vec<f32>> {
        let given = normalizing::values(&self.start);
        if !normalizing::is_unfitted(&given) || self.is_normalizer_running(search) {
            return Ok(given);
        }
        if let Some(inputs) = &self.inputs {
            return Ok(inputs.normalizer());
        }
        let (nothing, count) = (Moments::new(given.len() / 2), WATCHED[0].min(search.size()));
        let mut members = search.members(&self.start, Backend::Cpu, hardware)?;
        members.observed = (0..count).map(|_| Mutex::new(nothing.clone())).collect();
        search.make(0..count, &mut members, Listener::of(self.task()))?;
        members.pool.update(&members::tensors(&self.start))?;
        let episodes =
            if matches!(self.task().pace(), Pace::External { .. }) { SLOW_EPISODES } else { WATCHED[1] };
        self.task().measure(&mut members, Episodes::new(episodes, self.noise(Stream::Preparation)))?;
        Ok(members.observed.iter().fold(nothing, |all, own| all.merged(&lock(own))).normalizer())
    }
}

fn fingerprint(network: &Blueprint) -> Result<String> {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(json!({ "neurula": Saved::of(network)? }).to_string().as_bytes());
    for ((_, tensor), parameter) in network.tensors().iter().zip(network.parameters()) {
        hasher.update(&tensor.contents());
        hasher.update(&[parameter.is_frozen.into()]);
    }
    Ok(format!("{:08x}", hasher.finalize()))
}
