//! Comparing two sets of tensors.
//!
//! Tensors are paired by name, once any wrapper's prefix is taken off, and compared by value whatever their dtypes. One
//! pass over a pair gives sums from which its distance follows, and those sums are merged for each layer, each kind and
//! the total.

mod findings;
mod moves;
pub(super) mod names;
mod neighbours;
mod pair;
mod permutations;
mod picture;
mod rank;
mod report;
mod rounding;
mod wirings;

use std::collections::{HashMap, HashSet};

use neurula_kernels::Sums;
use neurula_tensor::{Result, Tensor, TensorInternals, ensure};
use rayon::prelude::*;

use self::pair::Pair;
pub use self::{
    findings::Finding,
    picture::Picture,
    report::{Distance, Group, Report, TensorDiff},
    wirings::Genes,
};
use super::{Parameters, options, parameters::real_tensors};

/// The elements that are compared side by side. Tensors that a converter rearranged are in memory meanwhile.
const BATCH: usize = 1 << 24;

/// Compares the values of tensors with the same name, as the default [`Comparison`] does.
///
/// ```
/// # use neurula::{Network, dna, layers::Linear};
/// let base = Network::builder(4).layer(Linear::new(2)).build()?.genome();
/// let mut tuned = base.clone();
/// tuned.tensor_mut("0.weight").unwrap().iter_mut().for_each(|weight| *weight *= 2.0);
///
/// let report = dna::diff(&base, &tuned);
/// assert_eq!(report.total.changed, 8);
/// assert_eq!(report.findings[0].to_string(), "0.weight is only rescaled, by 2");
/// # Ok::<(), neurula::Error>(())
/// ```
pub fn diff(a: &(impl Parameters + ?Sized), b: &(impl Parameters + ?Sized)) -> Report {
    Comparison::new().run(a, b).expect("only a pattern can be refused")
}

/// How to compare. The result does not depend on the threads.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Comparison {
    only: Vec<String>,
    except: Vec<String>,
    has_pictures: bool,
}

/// One side's tensors, under the names that the report uses.
pub(super) type Side = Vec<(String, Tensor)>;

impl Comparison {
    /// All tensors, with no pictures.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes only the tensors whose names contain this pattern, or another that was given here. `*` stands for
    /// anything.
    pub fn only(mut self, pattern: impl Into<String>) -> Self {
        self.only.push(pattern.into());
        self
    }

    /// Leaves out the tensors whose names contain such a pattern.
    pub fn except(mut self, pattern: impl Into<String>) -> Self {
        self.except.push(pattern.into());
        self
    }

    /// Gives each tensor that changed a [`Picture`], which takes a second pass over it.
    pub fn pictures(self, has_pictures: bool) -> Self {
        Self { has_pictures, ..self }
    }

    /// Fails if a pattern fits no name, or if the patterns leave nothing.
    pub fn run(&self, a: &(impl Parameters + ?Sized), b: &(impl Parameters + ?Sized)) -> Result<Report> {
        let mut sides = [real_tensors(a), real_tensors(b)];
        let prefixes = names::strip_prefixes(&mut sides);
        self.select(&mut sides)?;
        let mut report = self.compare(&sides, prefixes.clone());
        let is_whole = self.only.is_empty() && self.except.is_empty();
        let owners: HashSet<_> = sides
            .iter()
            .flatten()
            .filter(|_| !is_whole)
            .flat_map(|(name, _)| name.match_indices('.').map(|(end, _)| &name[..end]))
            .collect();
        report.options = options::compare([a.options(), b.options()], &prefixes, &|layer| {
            is_whole || owners.contains(layer)
        });
        let is_spare: [&dyn Fn(&str) -> bool; 2] = [&|name| a.is_spare(name), &|name| b.is_spare(name)];
        for ((unmatched, prefix), is_spare) in
            [&mut report.only_in_a, &mut report.only_in_b].into_iter().zip(prefixes).zip(is_spare)
        {
            report.ignored.extend(
                unmatched.extract_if(.., |name| is_spare(&format!("{prefix}{name}")) || is_spare(name)),
            );
        }
        if report.is_identical() {
            report.findings.clear();
        }
        Ok(report)
    }

    pub(super) fn takes(&self, name: &str) -> bool {
        let any = |patterns: &[String]| patterns.iter().any(|pattern| names::fits(pattern, name));
        (self.only.is_empty() || any(&self.only)) && !any(&self.except)
    }

    pub(super) fn select(&self, sides: &mut [Side]) -> Result<()> {
        for pattern in self.only.iter().chain(&self.except) {
            let fits = sides.iter().flatten().any(|(name, _)| names::fits(pattern, name));
            ensure!(fits, Invalid, "no tensor's name contains `{pattern}`");
        }
        sides.iter_mut().for_each(|side| side.retain(|(name, _)| self.takes(name)));
        ensure!(
            self.except.is_empty() || sides.iter().any(|side| !side.is_empty()),
            Invalid,
            "the patterns leave no tensor"
        );
        Ok(())
    }

    fn compare(&self, [a, b]: &[Side; 2], prefixes: [String; 2]) -> Report {
        let matches =
            |name: &str, [a, b]: [&Tensor; 2]| a.shape() == b.shape() || wirings::are_tables(name, [a, b]);
        let in_a: HashSet<_> = a.iter().map(|(name, _)| name).collect();
        let in_b: HashMap<_, _> = b.iter().map(|(name, tensor)| (name, tensor)).collect();
        let only_in_b = b.iter().map(|(name, _)| name).filter(|name| !in_a.contains(name)).cloned().collect();
        let (mut pairs, mut only_in_a, mut shape_mismatch) = (Vec::new(), Vec::new(), Vec::new());
        for (name, ours) in a {
            let Some(&theirs) = in_b.get(name) else {
                only_in_a.push(name.clone());
                continue;
            };
            let is_match = matches(name, [ours, theirs]);
            shape_mismatch.extend((!is_match).then(|| name.clone()));
            pairs.extend(Pair::common_shape([ours, theirs]).map(|_| (name, [ours, theirs])));
        }

        let (mut outcomes, mut room) = (Vec::new(), BATCH);
        let batches = pairs.chunk_by(|_, (_, [next, _])| {
            room = room.checked_sub(next.len()).unwrap_or(BATCH);
            room < BATCH
        });
        for batch in batches {
            outcomes.par_extend(
                batch.par_iter().with_max_len(1).map(|&(name, tensors)| self.examine(name, tensors)),
            );
        }
        let mut findings =
            Vec::from_iter(outcomes.iter_mut().flat_map(|(_, findings)| std::mem::take(findings)));
        let outcomes = outcomes.into_iter().map(|(tensor, _)| tensor).zip(&pairs);
        let tensors: Vec<_> = outcomes
            .filter(|(_, (name, tensors))| matches(name, *tensors))
            .map(|(tensor, _)| tensor)
            .collect();
        findings.extend(moves::find([a, b], &tensors));
        findings.extend(permutations::find([a, b], &tensors));
        Report {
            layers: Group::all(&tensors, |name| names::split(name).0.to_owned()),
            kinds: Group::all(&tensors, |name| names::split(name).1),
            total: Distance::of(tensors.iter().map(|tensor| tensor.sums).fold(Sums::default(), Sums::merge)),
            findings: findings::arrange(findings, &tensors),
            ignored: Vec::new(),
            options: Vec::new(),
            tensors,
            only_in_a,
            only_in_b,
            shape_mismatch,
            prefixes,
        }
    }

    fn examine(&self, name: &str, tensors: [&Tensor; 2]) -> (TensorDiff, Vec<Finding>) {
        let aligned = wirings::are_tables(name, tensors).then(|| wirings::compare(name, tensors));
        let pair = Pair::new(aligned.as_ref().map_or(tensors, |(values, _)| values.each_ref()));
        let (sums, (layer, kind)) = (pair.sums(), names::split(name));
        let diff = TensorDiff {
            name: name.to_owned(),
            layer: layer.to_owned(),
            kind,
            shape: if aligned.is_some() { tensors[0].shape().to_vec() } else { pair.shape.clone() },
            dtypes: tensors.map(Tensor::origin),
            distance: Distance::of(sums),
            picture: (self.has_pictures && sums.changed > 0 && sums.exponent == 0 && aligned.is_none())
                .then(|| Picture::of(&pair, &sums)),
            sums,
            is_rounded: aligned.is_none() && rounding::explains(&pair, &Distance::of(sums)),
        };
        let findings = match &aligned {
            Some((_, finding)) => Vec::from_iter(finding.clone()),
            None => findings::of_tensor(&diff, &pair),
        };
        (diff, findings)
    }
}
