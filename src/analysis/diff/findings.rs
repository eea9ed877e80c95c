//! Explanations of what changed.
//!
//! A finding is a recognised pattern in a difference, such as a rescaled tensor, a change of low rank or an embedding
//! that gained rows. Most follow from the sums that the comparison already has; the tests that read the values again
//! are in `rank.rs`, `rounding.rs`, `moves.rs` and `permutations.rs`.

use std::{collections::HashSet, fmt};

use neurula_kernels::Sums;
use serde::Serialize;

use super::{Distance, Genes, TensorDiff, pair::Pair, rank, rounding, wirings};
use crate::{
    figures::significant,
    wiring::{Link, Node},
};

/// Something that explains a difference. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "finding", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    /// A tensor holds NaN or infinity.
    #[non_exhaustive]
    NonFinite {
        /// Its name.
        tensor: String,
        /// How many such values `a` and `b` have.
        counts: [usize; 2],
    },
    /// The table of a topology layer is no wiring.
    #[non_exhaustive]
    Damaged {
        /// Its name.
        tensor: String,
        /// The side, and what is wrong there.
        cause: String,
    },
    /// A layer of `b` is much closer to another of `a` than to the one in its place.
    #[non_exhaustive]
    Moved {
        /// Its name in `a`.
        from: String,
        /// Its name in `b`.
        to: String,
        /// Between those two.
        distance: Distance,
    },
    /// Some hidden units have changed places, in what gives them their values and in what reads them, and are otherwise the same.
    #[non_exhaustive]
    Permuted {
        /// The tensors that they run through, with one that gives them their values first.
        tensors: Vec<String>,
        /// For each unit of `b`, its place in `a`.
        order: Vec<usize>,
    },
    /// A tensor, such as an embedding, gained or lost rows at its end.
    #[non_exhaustive]
    Resized {
        /// Its name.
        tensor: String,
        /// How many rows `a` and `b` have.
        rows: [usize; 2],
        /// Between the rows that both have.
        distance: Distance,
    },
    /// The graph of a topology layer changed.
    #[non_exhaustive]
    Rewired {
        /// The name of its table.
        tensor: String,
        /// The [distance](crate::wiring::Wiring::distance) between the two.
        compatibility: f32,
        /// Those that differ.
        nodes: Genes<Node>,
        /// Likewise.
        links: Genes<Link>,
    },
    /// A matrix changed by one of low rank, as a merged LoRA leaves it.
    #[non_exhaustive]
    LowRank {
        /// Its name.
        tensor: String,
        /// The singular values that stand out.
        rank: usize,
        /// The last of them over the next.
        gap: f64,
    },
    /// `b` is `a` times a number, as nearly as its dtype allows.
    #[non_exhaustive]
    Rescaled {
        /// Its name.
        tensor: String,
        /// That number.
        factor: f64,
    },
    /// Tensors were converted, mostly to another dtype, and differ by no more than that explains.
    #[non_exhaustive]
    Rounded {
        /// Their names.
        tensors: Vec<String>,
    },
    /// Tensors stayed as they were while others changed.
    #[non_exhaustive]
    Frozen {
        /// Their names.
        tensors: Vec<String>,
    },
}

impl TensorDiff {
    /// The factor that takes `a` closest to `b`, if that leaves only rounding, and little of the change.
    fn factor(&self) -> Option<f64> {
        let Sums { count, aa, bb, ab, gaps, .. } = self.sums;
        let left = gaps - (aa - ab) * ((aa - ab) / aa);
        let is_rounding = left <= rounding::error(self.dtypes).powi(2) * bb + 1e-14 * gaps;
        (count > 1 && is_rounding && left <= gaps / 16.0).then_some(ab / aa)
    }
}

pub fn of_tensor(diff: &TensorDiff, pair: &Pair<'_>) -> Vec<Finding> {
    let (TensorDiff { name, distance, sums, .. }, mut findings) = (diff, Vec::new());
    let counts = [0, 1].map(|side| sums.non_finite[side] + pair.non_finite_beyond(side));
    if counts != [0; 2] {
        findings.push(Finding::NonFinite { tensor: name.clone(), counts });
    }
    if let [Some(&before), Some(&after)] = pair.tensors.map(|tensor| tensor.shape().first())
        && before != after
    {
        findings.push(Finding::Resized { tensor: name.clone(), rows: [before, after], distance: *distance });
    }
    if sums.gaps == 0.0 || sums.skipped > 0 || diff.is_rounded {
        return findings;
    }
    let tensor = name.clone();
    findings.extend(match diff.factor() {
        Some(factor) => Some(Finding::Rescaled { tensor, factor }),
        // That search works in f32.
        None if sums.exponent != 0 => None,
        None => rank::find(pair, sums).map(|(rank, gap)| Finding::LowRank { tensor, rank, gap }),
    });
    findings
}

/// Adds the findings that concern many tensors, and puts all in the order of the enum.
pub fn arrange(mut findings: Vec<Finding>, tensors: &[TensorDiff]) -> Vec<Finding> {
    // Swapping a few rows is also a change of low rank.
    let permuted = findings
        .iter()
        .filter_map(|own| if let Finding::Permuted { tensors, .. } = own { Some(tensors) } else { None });
    let permuted = HashSet::<String>::from_iter(permuted.flatten().cloned());
    findings.retain(|own| !matches!(own, Finding::LowRank { tensor, .. } if permuted.contains(tensor)));
    let (same, changed): (Vec<_>, Vec<_>) = tensors.iter().partition(|tensor| tensor.distance.changed == 0);
    let names = |tensors: &[&TensorDiff]| Vec::from_iter(tensors.iter().map(|tensor| tensor.name.clone()));
    let (rounded, altered): (Vec<_>, Vec<_>) = changed.into_iter().partition(|tensor| tensor.is_rounded);
    let frozen = Vec::from_iter(
        same.into_iter().filter(|tensor| tensor.distance.parameters > 0 && !altered.is_empty()),
    );
    findings.extend((!rounded.is_empty()).then(|| Finding::Rounded { tensors: names(&rounded) }));
    findings.extend((!frozen.is_empty()).then(|| Finding::Frozen { tensors: names(&frozen) }));
    findings.sort_by_key(|finding| match finding {
        Finding::NonFinite { .. } | Finding::Damaged { .. } => 0,
        Finding::Moved { .. } => 1,
        Finding::Permuted { .. } => 2,
        Finding::Resized { .. } => 3,
        Finding::Rewired { .. } => 4,
        Finding::LowRank { .. } => 5,
        Finding::Rescaled { .. } => 6,
        Finding::Rounded { .. } | Finding::Frozen { .. } => 7,
    });
    findings
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let apart = |distance: &Distance| match distance.changed {
            0 => "unchanged".to_owned(),
            _ => format!("at a relative L2 of {}", significant(distance.size(), 2)),
        };
        let several = |names: &[String]| match names {
            [one] => format!("{one} is"),
            _ => format!("{} and {} more are", names[0], names.len() - 1),
        };
        match self {
            Self::NonFinite { tensor, counts: [a, b] } => {
                write!(f, "{tensor} has NaN or Inf: {a} in a, {b} in b")
            }
            Self::Moved { from, to, distance } => write!(f, "{from} moved to {to}, {}", apart(distance)),
            Self::Permuted { tensors, order } => {
                let moved = order.iter().enumerate().filter(|(place, origin)| place != *origin).count();
                let (units, tensors) = (order.len(), tensors.join(", "));
                write!(f, "hidden units are only permuted: {moved} of {units} changed places in {tensors}")
            }
            Self::Resized { tensor, rows: [a, b], distance } => {
                let verb = if b > a { "grew" } else { "shrank" };
                write!(f, "{tensor} {verb} from {a} to {b} rows; the common ones are {}", apart(distance))
            }
            Self::Damaged { tensor, cause } => write!(f, "{tensor} is damaged: {cause}"),
            Self::Rewired { tensor, compatibility, nodes, links } => {
                wirings::describe(f, tensor, *compatibility, nodes, links)
            }
            Self::LowRank { tensor, rank, gap } => {
                write!(
                    f,
                    "{tensor} changed by a matrix of rank {rank}, whose singular values then fall {} times",
                    significant(*gap, 2)
                )
            }
            Self::Rescaled { tensor, factor } => {
                write!(f, "{tensor} is only rescaled, by {}", significant(*factor, 6))
            }
            Self::Rounded { tensors } => {
                write!(f, "{} within the rounding error of a conversion", several(tensors))
            }
            Self::Frozen { tensors } => write!(f, "{} frozen", several(tensors)),
        }
    }
}
