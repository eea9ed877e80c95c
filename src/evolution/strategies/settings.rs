//! The built-in strategies and their options.
//!
//! One `Settings` serves every method, and is also the `[strategy]` table of an experiment file; an option that the
//! method lacks is refused, not ignored. `defaults.rs` has the values of options that are left out, and
//! `building.rs` makes the strategy.

use neurula_tensor::{MAX_RANK, ensure};
use serde::{Deserialize, Serialize};

use super::{PerAxis, Restarts, cma::MAX_DOUBLINGS, neat::species::MAX_SPECIES, nsga};
use crate::{Error, Result};

const MAX_MEMBERS: usize = 1 << 24;
const MAX_CELLS: usize = 1 << 20;
const MAX_CENTROIDS: usize = 1 << 17;
const MAX_DESCRIPTORS: usize = 256;

/// A built-in strategy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Method {
    /// A genetic algorithm with elitism
    #[default]
    Genetic,
    /// Gradient ascent on a normal distribution of fixed width
    OpenEs,
    /// The same, and it learns the width in each dimension
    Pgpe,
    /// CMA-ES, which learns the whole covariance
    Cma,
    /// CMA-ES with a diagonal covariance
    CmaDiagonal,
    /// An archive with the best member for each behaviour
    MapElites,
    /// OpenES with low-rank noise on shared weights, for large networks
    LowRank,
    /// Augmented random search, for linear policies and slow simulators
    Ars,
    /// NEAT, which grows the graph of a topology layer
    Neat,
    /// An archive that several searches by CMA-ES fill
    CmaMae,
    /// NSGA-II, for a front of several objectives
    Nsga2,
}

impl Method {
    /// Every built-in strategy.
    pub const ALL: &[Self] = &[
        Self::Genetic,
        Self::OpenEs,
        Self::Pgpe,
        Self::Cma,
        Self::CmaDiagonal,
        Self::MapElites,
        Self::LowRank,
        Self::Ars,
        Self::Neat,
        Self::CmaMae,
        Self::Nsga2,
    ];

    /// As experiment files spell it.
    pub fn name(self) -> &'static str {
        [
            "genetic",
            "open-es",
            "pgpe",
            "cma",
            "cma-diagonal",
            "map-elites",
            "low-rank",
            "ars",
            "neat",
            "cma-mae",
            "nsga2",
        ][self as usize]
    }
}

impl std::str::FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|method| method.name().eq_ignore_ascii_case(name));
        let known = || Vec::from_iter(Self::ALL.iter().map(|method| method.name())).join(", ");
        found.copied().ok_or_else(|| {
            Error::Invalid(format!("there is no strategy `{name}`; the strategies are {}", known()))
        })
    }
}

/// What an option's setter takes, and how that becomes its value.
macro_rules! argument {
    (type $type:ty) => {
        $type
    };
    (type $type:ty, $given:ty) => {
        $given
    };
    ($name:ident) => {
        $name
    };
    ($name:ident, $given:ty) => {
        $name.into()
    };
}

macro_rules! settings {
    ($($(#[$doc:meta])+ $name:ident: $type:ty $(as $given:ty)?, for $methods:pat,)+) => {
        /// A [`Method`] and its options. One that the method does not have is refused.
        ///
        /// The defaults here are those of [`Settings::build`]. An experiment fits some of them to its network, as
        /// docs/evolution.md says.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Settings {
            pub(super) method: Method,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub(super) $name: Option<$type>,)+
        }

        impl Settings {
            $($(#[$doc])+ pub fn $name(self, $name: argument!(type $type $(, $given)?)) -> Self {
                Self { $name: Some(argument!($name $(, $given)?)), ..self }
            })+

            /// With those of `other` for the options of its method that it lacks.
            pub(in crate::evolution) fn or(&self, other: &Self) -> Self {
                use Method::*;
                let method = self.method;
                Self {
                    method,
                    $($name: self.$name.as_ref().or(other.$name.as_ref().filter(|_| matches!(method, $methods))).cloned(),)+
                }
            }

            fn stray_option(&self) -> Option<&'static str> {
                use Method::*;
                [$((stringify!($name), self.$name.is_some() && !matches!(self.method, $methods))),+]
                    .into_iter()
                    .find_map(|(name, is_stray)| is_stray.then_some(name))
            }
        }
    };
}

settings! {
    /// The members of a generation: 128, 150 for NEAT, 180 for CMA-MAE, or 4 + 3·ln(dimensions) for CMA-ES.
    population: usize, for _,
    /// The deviation of the noise, or its first value where it is learned: 0.1, or 2 for NEAT, of which it is the largest.
    sigma: f64, for _,
    /// The factor by which `sigma` shrinks in each generation, where it is not learned: 1.
    sigma_decay: f64, for Genetic | OpenEs | MapElites | LowRank | Ars | Nsga2,
    /// The value at which it stops shrinking: 0.
    sigma_min: f64, for Genetic | OpenEs | MapElites | LowRank | Ars | Nsga2,
    /// The deviation of the first generation around the start: `sigma`.
    spread: f64, for Genetic | MapElites | Neat | Nsga2,
    /// The least value of every number, or of each: none.
    lower: PerAxis<f64> as impl Into<PerAxis<f64>>, for Cma | CmaDiagonal | CmaMae | Nsga2,
    /// The greatest value of every number, or of each: none.
    upper: PerAxis<f64> as impl Into<PerAxis<f64>>, for Cma | CmaDiagonal | CmaMae | Nsga2,
    /// How CMA-ES starts anew when its search has ended: it does not.
    restarts: Restarts, for Cma | CmaDiagonal,
    /// The best members, which breed: an eighth.
    parents: usize, for Genetic,
    /// The best members, which survive unchanged: 2, or for NEAT 1 of each species.
    elites: usize, for Genetic | Neat,
    /// The step of Adam, or of ARS: 0.02.
    learning_rate: f64, for OpenEs | Pgpe | LowRank | Ars,
    /// The share of the centre that each step takes away, over the learning rate: 0.
    weight_decay: f64, for OpenEs | Pgpe | LowRank | Ars,
    /// The best directions, or pairs of members, which count in a step of ARS: half of them, but all of four or fewer.
    top: usize, for Ars,
    /// The factor by which the step shrinks in each generation: 1.
    decay: f64, for OpenEs | Pgpe | LowRank,
    /// Whether members come in pairs with opposite noise: true. Those of PGPE always do.
    mirrored: bool, for OpenEs | LowRank,
    /// Whether members count by their rank, and not by their standardised fitness: true.
    ranked: bool, for OpenEs | Pgpe | LowRank,
    /// The step of the deviations: 0.1.
    sigma_rate: f64, for Pgpe,
    /// The rank of each matrix's noise: 1.
    rank: usize, for LowRank,
    /// The lowest and the highest value of each descriptor: two descriptors, from 0 to 1.
    ranges: Vec<[f64; 2]> as impl Into<Vec<[f64; 2]>>, for MapElites | CmaMae,
    /// The cells of a grid along every descriptor, or along each: 16, or fewer to stay within 4,096 in all, but at least 2.
    cells: PerAxis<usize> as impl Into<PerAxis<usize>>, for MapElites | CmaMae,
    /// The cells of a centroidal Voronoi tessellation, in place of a grid.
    centroids: usize, for MapElites | CmaMae,
    /// The fitness from which the QD-score counts and CMA-MAE's thresholds rise: 0, or the lowest of the first generation if
    /// that is negative.
    floor: f64, for MapElites | CmaMae,
    /// The deviation of a child along the line between its parents, as a share of their distance: 0.2.
    line: f64, for MapElites,
    /// The searches that share the population: one for about every 36 members.
    emitters: usize, for CmaMae,
    /// The share of the way by which a cell's threshold rises to a member that passes it: 0.01.
    archive_rate: f64, for CmaMae,
    /// Whether the emitters learn only a diagonal covariance: if there are over 256 dimensions.
    diagonal: bool, for CmaMae,
    /// The number of species that NEAT aims at: one for every fifteen members, up to 32.
    species: usize, for Neat,
    /// The generations without a better member after which a species ends, unless it is one of the best two: 15.
    stagnation: usize, for Neat,
}

impl Settings {
    /// With the default for every option.
    pub fn new(method: Method) -> Self {
        Self { method, ..Self::default() }
    }

    /// Which strategy it is.
    pub fn method(&self) -> Method {
        self.method
    }

    /// Fails if an option is out of range, or is not one of the method's.
    pub fn check(&self) -> Result<()> {
        let (stray, method) = (self.stray_option(), serde_json::json!(self.method));
        ensure!(stray.is_none(), Invalid, "`{}` is not an option of {method}", stray.unwrap_or_default());
        let size = self.population.unwrap_or(self.method.usual_members());
        let max_size = match (self.method, self.restarts) {
            (Method::Nsga2, _) => nsga::MAX_MEMBERS,
            (_, Some(_)) => MAX_MEMBERS >> MAX_DOUBLINGS,
            _ => MAX_MEMBERS,
        };
        for (name, value, least, most) in [
            ("population", Some(size), 2, max_size),
            ("parents", self.parents, 1, size),
            ("elites", self.elites, 0, size.saturating_sub(1)),
            ("top", self.top, 1, size / 2),
            ("rank", self.rank, 1, MAX_RANK),
            ("centroids", self.centroids, 1, MAX_CENTROIDS),
            ("emitters", self.emitters, 1, self.population.unwrap_or(MAX_MEMBERS / 32) / 2),
            ("species", self.species, 1, MAX_SPECIES / 2),
            ("stagnation", self.stagnation, 1, u32::MAX as usize),
        ] {
            let value = value.unwrap_or(least);
            ensure!(
                (least..=most).contains(&value),
                Invalid,
                "`{name}` must be from {least} to {most}, not {value}"
            );
        }
        for (name, value, most) in [
            ("sigma", self.sigma, 1e9),
            ("spread", self.spread, 1e9),
            ("learning_rate", self.learning_rate, 1e9),
            ("decay", self.decay, 1.0),
            ("sigma_rate", self.sigma_rate, 1.0),
            ("sigma_decay", self.sigma_decay, 1.0),
        ] {
            let value = value.unwrap_or(most);
            ensure!(
                value > 0.0 && value <= most,
                Invalid,
                "`{name}` must be over 0 and at most {most}, not {value}"
            );
        }
        for (name, value, most) in [
            ("sigma_min", self.sigma_min, self.sigma.unwrap_or(1e9)),
            ("weight_decay", self.weight_decay, self.learning_rate.map_or(1e9, f64::recip)),
            ("line", self.line, 1e9),
            ("archive_rate", self.archive_rate, 1.0),
        ] {
            let value = value.unwrap_or(0.0);
            ensure!((0.0..=most).contains(&value), Invalid, "`{name}` must be from 0 to {most}, not {value}");
        }
        for (name, values) in [
            ("lower", self.lower.as_ref().map(PerAxis::values)),
            ("upper", self.upper.as_ref().map(PerAxis::values)),
            ("ranges", self.ranges.as_deref().map(<[_]>::as_flattened)),
            ("floor", Some(self.floor.as_slice())),
        ] {
            let stray = values.unwrap_or_default().iter().find(|&&value| !(value as f32).is_finite());
            ensure!(
                stray.is_none(),
                Invalid,
                "`{name}` must be finite in f32, not {:e}",
                stray.unwrap_or(&0.0)
            );
        }
        self.check_archive()?;
        let has_pairs = matches!(self.method, Method::OpenEs | Method::Pgpe | Method::LowRank | Method::Ars)
            && self.mirrored != Some(false);
        ensure!(
            !has_pairs || size.is_multiple_of(2),
            Invalid,
            "`population` must be even for mirrored sampling; try {}",
            size + 1
        );
        Ok(())
    }

    /// How many an archive has.
    pub(super) fn descriptors(&self) -> usize {
        match (&self.ranges, &self.cells) {
            (Some(ranges), _) => ranges.len(),
            (None, Some(PerAxis::Each(sides))) => sides.len(),
            (None, _) => 2,
        }
    }

    /// The cells along each descriptor, if it has a grid.
    pub(in crate::evolution) fn sides(&self) -> Result<Option<Vec<usize>>> {
        self.cells.as_ref().map(|cells| cells.expanded("cells", self.descriptors(), "`ranges`")).transpose()
    }

    fn check_archive(&self) -> Result<()> {
        let count = self.descriptors();
        ensure!(
            (1..=MAX_DESCRIPTORS).contains(&count),
            Invalid,
            "`ranges` must be for 1 to {MAX_DESCRIPTORS} descriptors, not {count}"
        );
        for [low, high] in self.ranges.iter().flatten() {
            ensure!(low < high, Invalid, "`ranges` must each rise, and one is from {low} to {high}");
        }
        ensure!(
            self.cells.is_none() || self.centroids.is_none(),
            Invalid,
            "`centroids` stand in the place of a grid's `cells`; give only one of the two"
        );
        let cells = self.sides()?.into_iter().flatten().fold(1, usize::saturating_mul);
        ensure!(
            (1..=MAX_CELLS).contains(&cells),
            Invalid,
            "`cells` must give from 1 to {MAX_CELLS} in all, not {cells}; many descriptors need `centroids`"
        );
        if let (Some(size), Some(emitters)) = (self.population, self.emitters) {
            ensure!(
                size.is_multiple_of(emitters),
                Invalid,
                "`emitters` must share the `population` equally; try {}",
                size.next_multiple_of(emitters)
            );
        }
        Ok(())
    }
}
