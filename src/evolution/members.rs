//! The members of a generation on a device.

use std::ops::Range;

use neurula_systems::Arena;
use neurula_tensor::{Source, ensure};
use rayon::prelude::*;

use super::{
    Environment, Episodes, Scores, Space, Strategy, Task, normalizing, rollout::Match, space::zeros,
};
use crate::{Backend, Blueprint, Hardware, InputKind, Result};

/// Networks of one architecture, ready to be measured together.
pub struct Members {
    pub(super) arena: Arena,
    network: Blueprint,
    source: Source,
    count: usize,
    /// The numbers in a member's sums for a normaliser, if there is one.
    pub(super) watched: usize,
    /// Those sums, since the members were loaded.
    pub(super) sums: Vec<f32>,
    /// Those of the last match, whose memory the next reuses.
    records: Vec<f32>,
    hardware: Hardware,
}

neurula_tensor::debug_fields!(Members: count);

impl Members {
    /// `network` alone. It runs on the GPU if `backend` says so, and otherwise on the CPU.
    pub fn one(network: &Blueprint, backend: Backend, hardware: &Hardware) -> Result<Self> {
        let mut members = Self::empty(network, Source::Shared, backend, hardware)?;
        members.hold(network, 1, &[])?;
        Ok(members)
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
        let mut members = Self::for_strategy(strategy, &network, backend, hardware)?;
        members.load(strategy, 0..strategy.size(), space, &network)?;
        Ok(members)
    }

    pub(super) fn for_strategy(
        strategy: &dyn Strategy,
        network: &Blueprint,
        backend: Backend,
        hardware: &Hardware,
    ) -> Result<Self> {
        let source = if strategy.perturbation(0).is_some() { Source::Perturbed } else { Source::Own };
        Self::empty(network, source, backend, hardware)
    }

    fn empty(network: &Blueprint, source: Source, backend: Backend, hardware: &Hardware) -> Result<Self> {
        let (arena, network) = (Arena::new(network, source, backend.or_cpu(), hardware)?, network.clone());
        Ok(Self {
            arena,
            network,
            source,
            count: 0,
            watched: 0,
            sums: Vec::new(),
            records: Vec::new(),
            hardware: hardware.clone(),
        })
    }

    /// `network` has the strategy's best values and the tensors that do not evolve.
    pub(super) fn load(
        &mut self,
        strategy: &dyn Strategy,
        members: Range<usize>,
        space: &Space,
        network: &Blueprint,
    ) -> Result<()> {
        let genomes = if self.source == Source::Perturbed {
            members
                .clone()
                .filter_map(|member| strategy.perturbation(member))
                .flat_map(|own| own.to_numbers())
                .collect()
        } else {
            let (template, scratch) = (network.genome(), || vec![0.0; space.start().len()]);
            let mut genomes = zeros(members.len(), template.values().len())?;
            let each = genomes.par_chunks_mut(template.values().len()).zip(members.clone());
            self.hardware.enter(|| {
                each.for_each_init(scratch, |values, (genome, member)| {
                    strategy.ask(member, values);
                    genome.copy_from_slice(template.values());
                    space.scatter(values, genome);
                });
            });
            genomes
        };
        self.hold(network, members.len(), &genomes)
    }

    pub(super) fn hold(&mut self, network: &Blueprint, count: usize, genomes: &[f32]) -> Result<()> {
        (self.network, self.count, self.sums) = (network.clone(), count, vec![0.0; count * self.watched]);
        self.arena.load(network, count, genomes)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Each member's mean return and mean descriptors.
    pub fn play<E: Environment>(&mut self, environment: &E, episodes: Episodes) -> Result<Scores> {
        Task::check(environment, &self.network)?;
        ensure!(episodes.count > 0, Invalid, "there must be at least one episode");
        // One network plays its episodes side by side, as that many agents.
        let (is_one, width) = (self.source == Source::Shared, 3 + self.watched);
        let [agents, each] = if is_one { [episodes.count, 1] } else { [self.count, episodes.count] };
        let game = Match {
            environment,
            agents,
            episodes: each,
            noise: episodes.noise,
            has_own_starts: is_one,
            width,
        };
        let failure = game.play(&mut self.arena, &mut self.records)?;
        for (sums, record) in self.sums.chunks_mut(self.watched.max(1)).zip(self.records.chunks(width)) {
            sums.iter_mut().zip(&record[3..]).for_each(|(sum, more)| *sum += more);
        }
        let (count, share) = (episodes.count as f64, (episodes.count as f64).recip());
        let mean = |[reward, x, y]: [f64; 3]| (reward / count, [(x * share) as f32, (y * share) as f32]);
        let numbers =
            self.records.chunks_exact(width).map(|record| [0, 1, 2].map(|field| f64::from(record[field])));
        let (fitness, descriptors) = if is_one {
            let total = numbers.fold([0.0; 3], |sums, more| [0, 1, 2].map(|field| sums[field] + more[field]));
            std::iter::once(mean(total)).unzip()
        } else {
            numbers.map(mean).unzip()
        };
        Ok(Scores { fitness, descriptors, failure })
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
        self.require_steps(length / width)?;
        for sums in self.sums.chunks_mut(self.watched.max(1)) {
            sequence.chunks(width).for_each(|row| normalizing::watch(sums, row));
        }
        self.arena.run(self.count, sequence)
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
        self.require_steps(steps)?;
        let pairs: Vec<_> = tokens.windows(2).flatten().map(|&id| id as f32).collect();
        // A chance can round to zero.
        let logarithm = |&chance: &f32| f64::from(chance + f32::MIN_POSITIVE).ln();
        let chances = self.arena.run(self.count, &pairs)?;
        Ok(chances
            .chunks(steps)
            .map(|member| member.iter().map(logarithm).sum::<f64>() / steps as f64)
            .collect())
    }

    fn require_steps(&self, steps: usize) -> Result<()> {
        let most = self.network.context().unwrap_or(usize::MAX);
        ensure!(steps <= most, Invalid, "the network has positions for {most} steps, not {steps}");
        Ok(())
    }
}
