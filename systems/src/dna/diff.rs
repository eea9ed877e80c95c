//! Comparing two sets of tensors.

use std::collections::{HashMap, HashSet};

use neurula_tensor::Tensor;
use rayon::prelude::*;
use serde::Serialize;

/// Anything that has named tensors: a genome, a blueprint, a model or a checkpoint.
pub trait Parameters {
    /// The tensors, each under a different name.
    fn tensors(&self) -> Vec<(String, Tensor)>;
}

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
}

/// The comparison of one tensor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorDiff {
    /// Its name on both sides.
    pub name: String,
    /// Its shape on both sides.
    pub shape: Vec<usize>,
    /// How far apart the two are.
    #[serde(flatten)]
    pub distance: Distance,
}

/// What [`diff`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The tensors with the same name and shape on both sides, in the order of `a`.
    pub tensors: Vec<TensorDiff>,
    /// The names that only `a` has.
    pub only_in_a: Vec<String>,
    /// The names that only `b` has.
    pub only_in_b: Vec<String>,
    /// The names that both have, with different shapes.
    pub shape_mismatch: Vec<String>,
    /// All of `tensors`, end to end.
    pub total: Distance,
}

impl Report {
    /// Whether every tensor has a match.
    pub fn is_matched(&self) -> bool {
        self.only_in_a.is_empty() && self.only_in_b.is_empty() && self.shape_mismatch.is_empty()
    }

    /// Whether every tensor has a match and no value differs, whatever the dtypes.
    pub fn is_identical(&self) -> bool {
        self.is_matched() && self.total.changed == 0
    }
}

/// Compares the values of tensors with the same name. The result does not depend on the threads.
pub fn diff(a: &(impl Parameters + ?Sized), b: &(impl Parameters + ?Sized)) -> Report {
    let (a, b) = (a.tensors(), b.tensors());
    let in_a: HashSet<_> = a.iter().map(|(name, _)| name).collect();
    let in_b: HashMap<_, _> = b.iter().map(|(name, tensor)| (name, tensor)).collect();
    let only_in_b = b.iter().map(|(name, _)| name).filter(|name| !in_a.contains(name)).cloned().collect();
    let (mut pairs, mut only_in_a, mut shape_mismatch) = (Vec::new(), Vec::new(), Vec::new());
    for (name, ours) in &a {
        match in_b.get(name) {
            Some(&theirs) if theirs.shape() == ours.shape() => pairs.push((name, ours, theirs)),
            Some(_) => shape_mismatch.push(name.clone()),
            None => only_in_a.push(name.clone()),
        }
    }
    let sums: Vec<Sums> = pairs.par_iter().map(|(_, a, b)| Sums::of(a, b)).collect();
    let tensors = pairs.iter().zip(&sums).map(|((name, tensor, _), sums)| TensorDiff {
        name: name.to_string(),
        shape: tensor.shape().to_vec(),
        distance: sums.distance(),
    });
    let total = sums.iter().copied().fold(Sums::default(), Sums::merge).distance();
    Report { tensors: tensors.collect(), only_in_a, only_in_b, shape_mismatch, total }
}

#[derive(Clone, Copy, Default)]
struct Sums {
    count: usize,
    aa: f64,
    bb: f64,
    ab: f64,
    gaps: f64,
    largest_gap: f64,
    changed: usize,
    non_finite: usize,
}

impl Sums {
    fn of(a: &Tensor, b: &Tensor) -> Self {
        /// The elements that one thread takes, and those that it decodes at a time.
        const PART: usize = 1 << 18;
        const BLOCK: usize = 512;
        let (length, sides) = (a.len(), [a, b].map(|tensor| (tensor.dtype(), tensor.contents())));
        let part = |part: usize| {
            let (mut sums, mut blocks) = (Self::default(), [[0.0; BLOCK]; 2]);
            for start in (part * PART..length.min((part + 1) * PART)).step_by(BLOCK) {
                let count = BLOCK.min(length - start);
                for ((dtype, bytes), block) in sides.iter().zip(&mut blocks) {
                    dtype.decode_f64(&bytes[dtype.bytes(start)..], &mut block[..count]);
                }
                blocks[0][..count].iter().zip(&blocks[1]).for_each(|(&a, &b)| sums.add(a, b));
            }
            sums
        };
        let parts: Vec<Self> = (0..length.div_ceil(PART)).into_par_iter().map(part).collect();
        parts.into_iter().fold(Self::default(), Self::merge)
    }

    fn add(&mut self, a: f64, b: f64) {
        self.count += 1;
        if a.is_finite() && b.is_finite() {
            let gap = (a - b).abs();
            self.aa += a * a;
            self.bb += b * b;
            self.ab += a * b;
            self.gaps += gap * gap;
            self.largest_gap = if gap > self.largest_gap { gap } else { self.largest_gap };
            self.changed += usize::from(a != b);
        } else {
            self.non_finite += 1;
            self.changed += usize::from(a != b && !(a.is_nan() && b.is_nan()));
        }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            aa: self.aa + other.aa,
            bb: self.bb + other.bb,
            ab: self.ab + other.ab,
            gaps: self.gaps + other.gaps,
            largest_gap: self.largest_gap.max(other.largest_gap),
            changed: self.changed + other.changed,
            non_finite: self.non_finite + other.non_finite,
        }
    }

    fn distance(self) -> Distance {
        let (a, b) = (self.aa.sqrt(), self.bb.sqrt());
        let (cosine, relative_l2) = match (a == 0.0, b == 0.0) {
            (true, true) => (1.0, Some(0.0)),
            (true, false) => (0.0, None),
            (false, true) => (0.0, Some(1.0)),
            (false, false) => ((self.ab / a / b).clamp(-1.0, 1.0), Some(self.gaps.sqrt() / a)),
        };
        let Self { count: parameters, largest_gap: max_abs, changed, non_finite, .. } = self;
        Distance { parameters, cosine, relative_l2, max_abs, changed, non_finite }
    }
}
