//! What a comparison found.
//!
//! The same `Distance` describes a tensor, a layer, a kind and the whole model. That of a group comes from its tensors'
//! merged sums, as if they lay end to end, and is not a mean of their distances.

use std::{collections::HashMap, fmt};

use neurula_kernels::Sums;
use neurula_tensor::DType;
use serde::Serialize;

use super::{Finding, Picture};
use crate::{analysis::OptionDiff, figures::significant};

/// How far apart two runs of values `a` and `b` are. The three measures skip each position at which
/// either side is NaN or infinite, and are summed in `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Distance {
    /// The number of positions.
    pub parameters: usize,
    /// The cosine of the angle between them: 1 if both are all zero, and 0 if only one is.
    pub cosine: f64,
    /// `|a - b| / |a|`: 0 if both are all zero, and `None` if only `a` is.
    pub relative_l2: Option<f64>,
    /// The largest difference at one position.
    pub max_abs: f64,
    /// The positions whose values differ. NaN equals NaN, and -0 equals 0.
    pub changed: usize,
    /// The positions that were skipped.
    pub non_finite: usize,
    #[serde(skip)]
    has_skipped_a_change: bool,
}

impl Distance {
    pub(crate) fn of(sums: Sums) -> Self {
        let (a, b) = (sums.aa.sqrt(), sums.bb.sqrt());
        let (cosine, relative_l2) = match (a == 0.0, b == 0.0) {
            // The squares of tiny values in f64 are zero too.
            (true, true) => (1.0, (sums.largest_gap == 0.0).then_some(0.0)),
            (true, false) => (0.0, None),
            (false, true) => (0.0, Some(1.0)),
            (false, false) => (
                (sums.ab / a / b).clamp(-1.0, 1.0),
                Some(sums.gaps.sqrt().max(sums.largest_gap * 0.5f64.powi(sums.exponent)) / a),
            ),
        };
        let Sums { count: parameters, largest_gap: max_abs, changed, skipped: non_finite, .. } = sums;
        Self {
            parameters,
            cosine,
            relative_l2,
            max_abs,
            changed,
            non_finite,
            has_skipped_a_change: sums.skipped_changes > 0,
        }
    }
}

impl Distance {
    /// One number to rank changes by: `relative_l2`, or infinity where that does not tell all, because `a` is zero or
    /// a value changed to or from NaN or infinity.
    pub fn size(&self) -> f64 {
        self.relative_l2.filter(|size| !self.has_skipped_a_change && !size.is_nan()).unwrap_or(f64::INFINITY)
    }
}

/// The comparison of one tensor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorDiff {
    /// Its name on both sides.
    pub name: String,
    /// The name up to its first number, such as `model.layers.3`, or else up to its last dot.
    pub layer: String,
    /// What follows that number, with `#` for any later one, such as `mlp.experts.#.w1.weight`; or else the name.
    pub kind: String,
    /// Its shape on both sides.
    pub shape: Vec<usize>,
    /// How each side stores it.
    pub dtypes: [DType; 2],
    /// How far apart the two are.
    #[serde(flatten)]
    pub distance: Distance,
    /// If it changed, and [pictures](super::Comparison::pictures) were asked for.
    #[serde(skip)]
    pub picture: Option<Picture>,
    #[serde(skip)]
    pub(super) sums: Sums,
    #[serde(skip)]
    pub(super) is_rounded: bool,
}

/// Some tensors end to end.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// The layer or the kind.
    pub name: String,
    /// How far apart the two sides are.
    #[serde(flatten)]
    pub distance: Distance,
}

impl Group {
    /// In the order of their first tensors.
    pub(super) fn all(tensors: &[TensorDiff], name: impl Fn(&str) -> String) -> Vec<Self> {
        let (mut places, mut groups) = (HashMap::new(), Vec::<(String, Sums)>::new());
        for tensor in tensors {
            let place = *places.entry(name(&tensor.name)).or_insert_with_key(|name| {
                groups.push((name.clone(), Sums::default()));
                groups.len() - 1
            });
            groups[place].1 = groups[place].1.merge(tensor.sums);
        }
        groups.into_iter().map(|(name, sums)| Self { name, distance: Distance::of(sums) }).collect()
    }
}

/// What a [`Comparison`](super::Comparison) found. It displays as a verdict in one sentence.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The tensors with the same name and shape on both sides, in the order of `a`.
    pub tensors: Vec<TensorDiff>,
    /// The same by [layer](TensorDiff::layer).
    pub layers: Vec<Group>,
    /// The same by [kind](TensorDiff::kind).
    pub kinds: Vec<Group>,
    /// The same, all end to end.
    pub total: Distance,
    /// The names that only `a` has.
    pub only_in_a: Vec<String>,
    /// The names that only `b` has.
    pub only_in_b: Vec<String>,
    /// The names that both have, with different shapes.
    pub shape_mismatch: Vec<String>,
    /// The names that one side has and needs no match for: a stored copy of a tied head, and old buffers.
    pub ignored: Vec<String>,
    /// The options of layers that differ, if both sides describe their layers.
    pub options: Vec<OptionDiff>,
    /// What was taken off the names of `a` and of `b` to line them up, such as `module.`. Mostly both are empty.
    pub prefixes: [String; 2],
    /// What explains the differences, the gravest first. It is empty if there are none.
    pub findings: Vec<Finding>,
}

impl Report {
    /// Whether every tensor has a match, and no option differs.
    pub fn is_matched(&self) -> bool {
        self.only_in_a.is_empty()
            && self.only_in_b.is_empty()
            && self.shape_mismatch.is_empty()
            && self.options.is_empty()
    }

    /// Whether every tensor has a match and no value differs, whatever the dtypes.
    pub fn is_identical(&self) -> bool {
        self.is_matched() && self.total.changed == 0
    }

    /// Whether every tensor has a match, and the [size](Distance::size) of no tensor's change is over `tolerance`.
    pub fn is_within(&self, tolerance: f64) -> bool {
        self.is_matched() && self.tensors.iter().all(|tensor| tensor.distance.size() <= tolerance)
    }

    /// Whether every tensor has a match, and rounding alone explains what differs.
    pub fn is_rounding(&self) -> bool {
        self.is_matched()
            && self.tensors.iter().all(|tensor| tensor.distance.changed == 0 || tensor.is_rounded)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (matched, Distance { non_finite, relative_l2, .. }) = (self.tensors.len(), self.total);
        let changed = self.tensors.iter().filter(|tensor| tensor.distance.changed > 0).count();
        let unmatched = self.only_in_a.len() + self.only_in_b.len() + self.shape_mismatch.len();
        if self.is_identical() {
            write!(f, "Identical: {matched} tensors")?;
        } else {
            let verdict = if self.is_rounding() { "The same but for rounding" } else { "Different" };
            write!(f, "{verdict}: {changed} of {matched} tensors changed")?;
        }
        if let Some(size) = relative_l2.filter(|&size| size > 0.0) {
            write!(f, ", by a relative L2 of {} in all", significant(size, 3))?;
        }
        if unmatched > 0 {
            write!(f, ", and {unmatched} more {} no match", if unmatched == 1 { "has" } else { "have" })?;
        }
        let mut options = Vec::from_iter(self.options.iter().map(|option| &*option.option));
        options.dedup();
        if !options.is_empty() {
            write!(f, ", and the options differ in {}", options.join(", "))?;
        }
        f.write_str(if non_finite > 0 { ", with NaN or Inf." } else { "." })
    }
}
