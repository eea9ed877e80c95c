//! How the space of descriptors is divided.
//!
//! Each descriptor has a range, which is scaled to run from 0 to 1. A grid cuts each into equal parts. With many descriptors
//! that gives too many cells, so the other way is a chosen number of centroids, each with the points that are nearest to it.

use neurula_tensor::ensure;

use super::centroids::Centroids;
use crate::{
    Result,
    evolution::{Numbers, Scores},
};

pub struct Cells {
    ranges: Vec<[f64; 2]>,
    /// Whether the user gave no ranges. A descriptor outside is then a mistake, and otherwise belongs to the nearest cell.
    are_assumed: bool,
    division: Division,
}

enum Division {
    /// The cells along each descriptor. The first varies fastest in a cell's number.
    Grid(Vec<usize>),
    Voronoi(Centroids),
}

impl Cells {
    /// With this many cells along each descriptor, whose `ranges` are otherwise from 0 to 1.
    pub fn grid(ranges: Option<&[[f64; 2]]>, sides: Vec<usize>) -> Self {
        Self::new(ranges, sides.len(), Division::Grid(sides))
    }

    pub fn voronoi(ranges: Option<&[[f64; 2]]>, descriptors: usize, count: usize) -> Self {
        Self::new(ranges, descriptors, Division::Voronoi(Centroids::new(count, descriptors)))
    }

    fn new(ranges: Option<&[[f64; 2]]>, descriptors: usize, division: Division) -> Self {
        let are_assumed = ranges.is_none();
        Self {
            ranges: ranges.map_or_else(|| vec![[0.0, 1.0]; descriptors], Vec::from),
            are_assumed,
            division,
        }
    }

    pub fn descriptors(&self) -> usize {
        self.ranges.len()
    }

    pub fn count(&self) -> usize {
        match &self.division {
            Division::Grid(sides) => sides.iter().product(),
            Division::Voronoi(centroids) => centroids.points.len() / self.descriptors(),
        }
    }

    /// Each member's cell, unless it failed or one of its descriptors is NaN.
    pub fn of(&self, Scores { fitness, descriptors, .. }: &Scores) -> Result<Vec<Option<usize>>> {
        let (found, needed) = (descriptors.ncols(), self.descriptors());
        ensure!(
            descriptors.nrows() == fitness.len() && descriptors.iter().any(|value| !value.is_nan()),
            Invalid,
            "an archive needs descriptors of each member's behaviour, and there are none"
        );
        ensure!(
            found == needed,
            Invalid,
            "the members have {found} descriptors and the archive {needed}; give `ranges` with one for each"
        );
        let mut shares = vec![0.0; needed];
        let cell = |(member, fitness): (usize, &f64)| {
            let own = descriptors.row(member);
            if !fitness.is_finite() || own.iter().any(|value| value.is_nan()) {
                return Ok(None);
            }
            for (axis, (&value, [low, high])) in own.iter().zip(&self.ranges).enumerate() {
                ensure!(
                    !self.are_assumed || (0.0..=1.0).contains(&value),
                    Invalid,
                    "descriptor {} of member {member} is {value}; scale it to lie from 0 to 1, or give `ranges`",
                    axis + 1
                );
                shares[axis] = ((f64::from(value) - low) / (high - low)).clamp(0.0, 1.0) as f32;
            }
            Ok(Some(self.locate(&shares)))
        };
        fitness.iter().enumerate().map(cell).collect()
    }

    fn locate(&self, shares: &[f32]) -> usize {
        match &self.division {
            Division::Grid(sides) => (shares.iter().zip(sides).rev())
                .fold(0, |cell, (share, &side)| cell * side + ((share * side as f32) as usize).min(side - 1)),
            Division::Voronoi(centroids) => centroids.nearest(shares),
        }
    }

    /// The descriptors in the middle of `cell`.
    pub fn middle(&self, mut cell: usize) -> Vec<f32> {
        let value = |(axis, [low, high]): (usize, &[f64; 2])| {
            let share = match &self.division {
                Division::Grid(sides) => {
                    let place = cell % sides[axis];
                    cell /= sides[axis];
                    (place as f64 + 0.5) / sides[axis] as f64
                }
                Division::Voronoi(centroids) => centroids.points[cell * self.descriptors() + axis].into(),
            };
            (low + share * (high - low)) as f32
        };
        self.ranges.iter().enumerate().map(value).collect()
    }

    /// Centroids are stored, so that a later release may place them in another way.
    pub fn state(&mut self) -> Option<(&'static str, Numbers<'_>)> {
        let Division::Voronoi(centroids) = &mut self.division else { return None };
        Some(("centroids", Numbers::F32(&mut centroids.points)))
    }
}
