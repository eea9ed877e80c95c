//! The members of a generation on a device.
//!
//! `Members` is what a task measures: it plays episodes, runs a sequence or scores a text for all members at once. They
//! have genomes of their own or are perturbations of shared weights, and a single network that is being judged takes
//! the same form. They live in a `MemberPool`, not in an ECS world.

use std::{collections::HashMap, ops::Range, sync::Mutex};

use ndarray::Array2;
use neurula_runtime::{MemberPool, Plan};
use neurula_systems::{BlueprintInternals, HardwareInternals};
use neurula_tensor::{
    GraphInternals, PERTURBATION_LENGTH, PerturbationInternals, Program, Source, Tuning, Variation, ensure,
    platform::memory,
};
use rayon::prelude::*;

use super::{
    Environment, Episodes, Scores, Space, Strategy, Task,
    listener::Listener,
    preparation::{normalizing::Moments, target_scale::TargetScale},
    rollout::{EpisodeRunner, lock},
    strategies::Needs,
};
use crate::{Backend, Blueprint, Error, Hardware, InputKind, Result, Tensor, dna::Parameters};

/// Members go to the device and come back in batches of about this many numbers, between which Ctrl-C can be heard.
const BATCH_NUMBERS: usize = 1 << 22;
/// A batch that is asked for has enough members for threads to share, and few enough for a binding, however they are padded.
const MIN_BATCH: usize = 16;
const MAX_BATCH: usize = 4096;

/// Networks of one architecture, ready to be measured together.
pub struct Members {
    pub(super) pool: MemberPool,
    /// Of which only the architecture counts.
    pub(super) network: Blueprint,
    source: Source,
    count: usize,
    /// What each has observed, if a normaliser is being fitted or follows the run.
    pub(super) observed: Vec<Mutex<Moments>>,
    /// Each sequence that a single network is shown, if that is being compared with another.
    pub(super) recorded: Option<Vec<Vec<f32>>>,
    /// Those of a single network's episodes, samples or windows.
    pub(super) returns: Vec<f64>,
    pub(super) needs: Needs,
    /// What becomes of the outputs of [`Members::forward`].
    pub(super) target_scale: Option<TargetScale>,
    pub(super) mishaps: Mishaps,
    /// The last episodes' scores and batch of members that were asked for. The next take their memory.
    pub(super) spent: Scores,
    asked: Vec<f32>,
    pub(super) hardware: Hardware,
}

neurula_tensor::debug_fields!(Members: count);

/// Episodes that have failed.
#[derive(Default)]
pub(super) struct Mishaps {
    /// Those in which all members failed, when they last played.
    pub hopeless: Vec<usize>,
    /// By episode: how often it has been drawn again for that reason.
    pub redraws: Vec<u64>,
    /// How many episodes of a single network have been left out of its mean.
    pub set_aside: usize,
}

impl Members {
    /// `network` alone. It runs on the GPU if `backend` says so, and otherwise on the CPU.
    pub fn one(network: &Blueprint, backend: Backend, hardware: &Hardware) -> Result<Self> {
        let mut members = Self::empty(network, Source::Shared, 0, backend, hardware)?;
        members.resize(1)?;
        members.pool.update(&tensors(network)).map(|()| members)
    }

    /// The current generation of `strategy`, which searches `space`, which came from `network`.
    pub fn of(
        strategy: &dyn Strategy,
        space: &Space,
        network: &Blueprint,
        backend: Backend,
        hardware: &Hardware,
    ) -> Result<Self> {
        let network = space.network(network, &strategy.best())?;
        let mut members = Self::for_asking(strategy, &network, backend, hardware)?;
        members.ask(strategy, 0..strategy.size(), Listener::default())?;
        members.pool.update(&tensors(&network)).map(|()| members)
    }

    /// None yet, with what [`Members::ask`] needs.
    pub(super) fn for_asking(
        strategy: &dyn Strategy,
        network: &Blueprint,
        backend: Backend,
        hardware: &Hardware,
    ) -> Result<Self> {
        let source = if strategy.perturbation(0).is_some() { Source::Perturbed } else { Source::Own };
        let members = Self::empty(network, source, batch_size(network), backend, hardware)?;
        Ok(Self { needs: strategy.needs(), ..members })
    }

    pub(super) fn empty(
        network: &Blueprint,
        source: Source,
        max_parents: usize,
        backend: Backend,
        hardware: &Hardware,
    ) -> Result<Self> {
        let (observed, recorded, returns, needs, target_scale, mishaps, spent, asked) = Default::default();
        Ok(Self {
            pool: MemberPool::new(hardware.devices(), plan(network, backend)?, source, max_parents)?,
            network: network.clone(),
            source,
            count: 0,
            observed,
            recorded,
            returns,
            needs,
            target_scale,
            mishaps,
            spent,
            asked,
            hardware: hardware.clone(),
        })
    }

    /// Whether they take the tensors that evolve from [`MemberPool::update`] too.
    pub(super) fn share_weights(&self) -> bool {
        self.source != Source::Own
    }

    /// Makes room for this many before a run writes anything. A GPU tells of its memory only by running out of it.
    pub(super) fn reserve(&mut self, count: usize) -> Result<()> {
        let (numbers, advice) = match self.source {
            Source::Own => (dimensions(&self.network), ", which `low-rank` would not store,"),
            _ => (PERTURBATION_LENGTH, ""),
        };
        self.pool.reserve(count).map_err(|error| match error {
            Error::Device(cause) => Error::Device(format!(
                "{count} members of {numbers} numbers{advice} do not fit the GPU: {cause}"
            )),
            other => other,
        })
    }

    fn resize(&mut self, count: usize) -> Result<()> {
        self.pool.reserve(count).map(|()| self.count = count)
    }

    /// Has the device make this `share` of the generation in its gene pool.
    pub(super) fn make(&mut self, share: Range<usize>, listener: Listener<'_>) -> Result<()> {
        self.resize(share.len())?;
        if listener.is_deaf() {
            return self.pool.make_members(share, 0);
        }
        // Each thread should have a mirrored pair.
        let least = 2 * self.hardware.enter(rayon::current_num_threads);
        let size = least.max(BATCH_NUMBERS / dimensions(&self.network).max(1));
        batches(share.clone(), size).try_for_each(|batch| {
            listener.heed()?;
            self.pool.make_members(batch.clone(), batch.start - share.start)
        })
    }

    /// Asks `strategy` for this `share` of its generation.
    pub(super) fn ask(
        &mut self,
        strategy: &dyn Strategy,
        share: Range<usize>,
        listener: Listener<'_>,
    ) -> Result<()> {
        self.resize(share.len())?;
        if self.source == Source::Perturbed {
            let perturbations = share.filter_map(|member| strategy.perturbation(member));
            return self.pool.write_perturbations(
                self.count,
                &Vec::from_iter(perturbations.flat_map(|own| own.to_numbers())),
            );
        }
        let dimensions = dimensions(&self.network);
        let mut parameters =
            self.network.parameters().iter().enumerate().filter(|(_, parameter)| parameter.evolves());
        if let Some((index, name, rules)) =
            parameters.find_map(|(index, own)| Some((index, &own.name, own.wiring()?)))
        {
            if let Some(all) = strategy.wirings() {
                let (all, size) = (all?, strategy.size());
                ensure!(
                    all.len() == size,
                    Invalid,
                    "the strategy gave {} wirings for {size} members",
                    all.len()
                );
                return self.pool.write_wirings(index, &all[share]);
            }
            let mut values = vec![0.0; dimensions];
            let read = |member| {
                strategy.ask(member, &mut values);
                rules.read(name, &Vec::from_iter(values.iter().map(|&value| value as f32)))
            };
            return self.pool.write_wirings(index, &share.map(read).collect::<Result<Vec<_>>>()?);
        }
        for batch in batches(share.clone(), batch_size(&self.network)) {
            listener.heed()?;
            let (first, count, asked) = (batch.start, batch.len(), &mut self.asked);
            memory::resize(
                asked,
                count * dimensions,
                format_args!("{count} members of {dimensions} numbers"),
            )?;
            self.pool.transfer(|pool| {
                let each = asked.par_chunks_mut(dimensions).zip(batch);
                each.for_each_init(
                    || vec![0.0; dimensions],
                    |values, (vector, member)| {
                        strategy.ask(member, values);
                        vector.iter_mut().zip(values).for_each(|(gene, value)| *gene = *value as f32);
                    },
                );
                pool.set(asked, Variation::copies(count))
            })?;
            self.pool.make_members(0..count, first - share.start)?;
        }
        Ok(())
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Each member's mean return, descriptors and further objectives. The return of one that fails is NaN, but a
    /// [single network](Members::one) leaves failed episodes out of its means, unless those are most.
    pub fn play<E: Environment>(&mut self, environment: &E, episodes: Episodes) -> Result<Scores> {
        Task::check(environment, &self.network)?;
        ensure!(episodes.count > 0, Invalid, "there must be at least one episode");
        // One network plays its episodes side by side, as that many agents.
        let is_one = self.is_one();
        let [agents, each] = if is_one { [episodes.count, 1] } else { [self.count, episodes.count] };
        let recorded =
            Vec::from_iter((0..if self.recorded.is_some() { agents } else { 0 }).map(|_| Mutex::default()));
        let runner = EpisodeRunner {
            environment,
            agents,
            episodes: each,
            noise: episodes.noise,
            purpose: episodes.purpose,
            has_own_starts: is_one,
            redraws: &self.mishaps.redraws,
            observed: &self.observed,
            recorded: &recorded,
            suits_a_shader: !self.needs.objectives && self.needs.descriptors.is_none_or(|count| count == 2),
        };
        let mut scores = std::mem::take(&mut self.spent);
        self.mishaps.hopeless = runner.play(&mut self.pool, &mut scores)?;
        recorded.iter().for_each(|sequence| self.record(&lock(sequence)));
        Ok(if is_one { self.mean_of_sound(scores) } else { scores })
    }

    /// Whether they are a single network that is being judged.
    pub(super) fn is_one(&self) -> bool {
        self.source == Source::Shared
    }

    /// Keeps a `sequence` of observations, if they are being recorded.
    pub(super) fn record(&mut self, sequence: &[f32]) {
        self.recorded.iter_mut().for_each(|all| all.push(sequence.to_vec()));
    }

    /// Keeps the first member's score on a sample or a window, if it is a single network.
    pub(super) fn note_return(&mut self, score: f64) {
        self.returns.extend(self.is_one().then_some(score));
    }

    /// The score of a single network, from those of its episodes.
    pub(super) fn mean_of_sound(&mut self, scores: Scores) -> Scores {
        let agents = scores.fitness.len();
        let sound = Vec::from_iter((0..agents).filter(|&episode| !scores.fitness[episode].is_nan()));
        self.mishaps.set_aside += agents - sound.len();
        let mean = |value: &dyn Fn(usize) -> f64| {
            let sum: f64 = sound.iter().map(|&episode| value(episode)).sum();
            if 2 * sound.len() >= agents { sum / sound.len() as f64 } else { f64::NAN }
        };
        let Scores { fitness, descriptors, further_objectives: objectives, .. } = &scores;
        self.returns.extend(fitness);
        Scores {
            fitness: vec![mean(&|episode| fitness[episode])],
            descriptors: Array2::from_shape_fn((1, descriptors.ncols()), |(_, column)| {
                mean(&|episode| descriptors[[episode, column]].into()) as f32
            }),
            further_objectives: Array2::from_shape_fn((1, objectives.ncols()), |(_, column)| {
                mean(&|episode| objectives[[episode, column]])
            }),
            ..scores
        }
    }

    /// The whole genomes of these `members`, as `[member, gene]`.
    pub(super) fn genomes(&mut self, members: Range<usize>, listener: Listener<'_>) -> Result<Array2<f32>> {
        let (count, length, mut genes) = (members.len(), self.network.layout().len(), Vec::new());
        memory::reserve(&mut genes, count.saturating_mul(length), format_args!("{count} genomes"))?;
        for batch in batches(members, BATCH_NUMBERS.div_ceil(length.max(1))) {
            listener.heed()?;
            let start = genes.len();
            genes.resize(start + batch.len() * length, 0.0);
            self.pool.read_genomes(batch, &mut genes[start..])?;
        }
        Ok(Array2::from_shape_vec((count, length), genes).expect("each has its genes"))
    }

    /// The outputs `[member, step, output]` for one sequence `[step, feature]`, from a clean state.
    pub fn forward(&mut self, sequence: &[f32]) -> Result<Vec<f32>> {
        let (input, length) = (self.network.input(), sequence.len());
        let width = if let InputKind::Features(width) = input { width } else { 0 };
        ensure!(
            length > 0 && length.is_multiple_of(width),
            Invalid,
            "{length} numbers are not steps of {input}"
        );
        self.observed.first().into_iter().for_each(|observed| lock(observed).watch(sequence));
        self.record(sequence);
        let mut outputs = self.pool.run(self.count, sequence)?;
        self.target_scale.iter().for_each(|scale| scale.apply(&mut outputs));
        Ok(outputs)
    }

    /// Whether the steps of a sequence know nothing of each other, so that each can be a sample of its own.
    pub(super) fn are_memoryless(&self) -> bool {
        self.network.is_causal() && !self.pool.uses_positions()
    }

    /// For each member, the mean logarithm of the chance that it gives to each token after the first.
    pub fn log_likelihood(&mut self, tokens: &[u32]) -> Result<Vec<f64>> {
        ensure!(
            self.network.input() == InputKind::Tokens,
            Invalid,
            "the network takes {}",
            self.network.input()
        );
        ensure!(tokens.len() > 1, Invalid, "a likelihood needs at least two tokens");
        let known = self.network.outputs().min(self.network.vocabulary().unwrap_or(usize::MAX));
        let (highest, steps) = (tokens.iter().copied().max().unwrap_or(0), tokens.len() - 1);
        ensure!(
            (highest as usize) < known,
            Invalid,
            "there is token {highest}, but the network knows only {known}"
        );
        let pairs: Vec<_> = tokens.windows(2).flatten().map(|&id| id as f32).collect();
        if self.recorded.is_some() {
            self.record(&Vec::from_iter(pairs.iter().copied().step_by(2)));
        }
        // A chance can round to zero.
        let logarithm = |&chance: &f32| f64::from(chance + f32::MIN_POSITIVE).ln();
        let chances = self.pool.run(self.count, &pairs)?;
        Ok(chances
            .chunks(steps)
            .map(|member| member.iter().map(logarithm).sum::<f64>() / steps as f64)
            .collect())
    }
}

/// A step of a network for tokens takes a token and the next, and gives the chance that it sees for that.
pub fn plan(network: &Blueprint, backend: Backend) -> Result<Plan> {
    let (lowered, config) = (network.lowered(), network.own_config());
    let (mut graph, mut output) = (lowered.graph.clone(), lowered.output);
    if network.input() == InputKind::Tokens {
        let (next, chances) = (graph.extend_input(&[1], true)?, graph.softmax(output)?);
        output = graph.select(next, chances)?;
    }
    let program = Program::compile(&graph, output, 1..graph.node_count());
    let tuning = Tuning { multi_core: config.multi_core, tile_size: config.tile_size };
    Ok(Plan::of_program(program, lowered.tensors.clone(), graph.context(), backend, tuning))
}

/// All of them, in the order of the genome.
pub fn tensors(network: &Blueprint) -> Vec<Tensor> {
    network.tensors().into_iter().map(|(_, tensor)| tensor).collect()
}

/// `network` with these `tensors`, which are in that order.
pub fn with_tensors(network: &Blueprint, tensors: &[Tensor]) -> Result<Blueprint> {
    let names = network.parameters().iter().map(|parameter| &*parameter.name);
    let named: HashMap<_, _> = names.zip(tensors).collect();
    network.clone().with_tensors(|name| named.get(name).copied().cloned())
}

fn dimensions(network: &Blueprint) -> usize {
    let learned = network.parameters().iter().filter(|parameter| parameter.evolves());
    learned.map(|parameter| parameter.genes.len()).sum()
}

fn batch_size(network: &Blueprint) -> usize {
    (BATCH_NUMBERS / dimensions(network).max(1)).clamp(MIN_BATCH, MAX_BATCH)
}

fn batches(members: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    members.clone().step_by(size).map(move |first| first..members.end.min(first + size))
}
