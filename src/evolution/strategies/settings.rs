//! The built-in strategies and their options.
//!
//! One `Settings` serves every method, and is also the `[strategy]` table of an experiment file; an option that the
//! method lacks is refused, not ignored. A strategy's memory is estimated before it is built, so that too large a
//! population is an error at the start. `defaults.rs` has the values of options that are left out.

use neurula_tensor::{MAX_RANK, Parameter, ensure, platform::memory};
use serde::{Deserialize, Serialize};

use super::{
    Draws, Strategy,
    archive::Archive,
    ars::Ars,
    climber::{Adam, Climber},
    cma,
    cma::{DiagonalCma, FullCma},
    genetic::Genetic,
    low_rank::LowRank,
    map_elites::MapElites,
    neat,
    neat::{Neat, species::MAX_SPECIES},
    open_es::OpenEs,
    pgpe::Pgpe,
    pooled::OnHost,
};
use crate::{
    Error, Result,
    evolution::{Space, search::Search},
};

const MAX_MEMBERS: usize = 1 << 24;
const MAX_CELLS: usize = 128;
const COMPLETED: &str = "the settings have been completed for their method";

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
    ];

    /// As experiment files spell it.
    pub fn name(self) -> &'static str {
        ["genetic", "open-es", "pgpe", "cma", "cma-diagonal", "map-elites", "low-rank", "ars", "neat"]
            [self as usize]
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

macro_rules! settings {
    ($($(#[$doc:meta])+ $name:ident: $type:ty, for $methods:pat,)+) => {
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
            $($(#[$doc])+ pub fn $name(self, $name: $type) -> Self {
                Self { $name: Some($name), ..self }
            })+

            /// With those of `other` for the options of its method that it lacks.
            pub(in crate::evolution) fn or(&self, other: &Self) -> Self {
                use Method::*;
                let method = self.method;
                Self { method, $($name: self.$name.or(other.$name.filter(|_| matches!(method, $methods))),)+ }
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
    /// The members of a generation: 128, 150 for NEAT, or 4 + 3·ln(dimensions) for CMA-ES.
    population: usize, for _,
    /// The deviation of the noise, or its first value where it is learned: 0.1, or 2 for NEAT, of which it is the largest.
    sigma: f64, for _,
    /// The deviation of the first generation around the start: `sigma`.
    spread: f64, for Genetic | MapElites | Neat,
    /// The best members, which breed: an eighth.
    parents: usize, for Genetic,
    /// The best members, which survive unchanged: 2, or for NEAT 1 of each species.
    elites: usize, for Genetic | Neat,
    /// The step of Adam, or of ARS: 0.02.
    learning_rate: f64, for OpenEs | Pgpe | LowRank | Ars,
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
    /// The cells along each side of the archive: 16.
    cells: usize, for MapElites,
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
        for (name, value, least, most) in [
            ("population", Some(size), 2, MAX_MEMBERS),
            ("parents", self.parents, 1, size),
            ("elites", self.elites, 0, size.saturating_sub(1)),
            ("top", self.top, 1, size / 2),
            ("rank", self.rank, 1, MAX_RANK),
            ("cells", self.cells, 1, MAX_CELLS),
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
        ] {
            let value = value.unwrap_or(most);
            ensure!(
                value > 0.0 && value <= most,
                Invalid,
                "`{name}` must be over 0 and at most {most}, not {value}"
            );
        }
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

    /// The members of a generation.
    pub(in crate::evolution) fn size(&self) -> usize {
        self.population.expect(COMPLETED)
    }

    /// The numbers that the strategy keeps, in f32.
    fn numbers(&self, space: &Space) -> usize {
        let (size, dimensions, side) = (self.size(), space.start().len(), self.cells.unwrap_or(0));
        space.layout.row_length().saturating_mul(match self.method {
            Method::Genetic | Method::Neat => size + 1,
            Method::MapElites => 2 * (side * side + Archive::max_challengers(side, size)),
            // One with too many dimensions is refused with better advice.
            Method::Cma if dimensions <= cma::MAX_DIMENSIONS => 4 * (size + dimensions) + 10,
            Method::Cma | Method::CmaDiagonal => 16,
            Method::OpenEs | Method::Pgpe | Method::LowRank | Method::Ars => 8,
        })
    }

    /// Fails unless one of `ranks` has the memory for an experiment on `space`, whose members each take `genome`
    /// numbers of that memory.
    pub(crate) fn require_memory(&self, space: &Space, genome: usize, ranks: usize) -> Result<()> {
        /// A member's scores, ranks and messages.
        const MEMBER_BYTES: usize = 200;
        let (size, stores) = (self.size(), self.method != Method::LowRank);
        // A checkpoint copies the strategy's state. The members' genomes leave as much again for their state.
        let genomes = if stores { size.div_ceil(ranks).saturating_mul(genome) } else { 0 };
        let numbers = self.numbers(space).saturating_add(genomes);
        let what = self.members(genome.max(space.start().len()));
        memory::require(numbers.saturating_mul(8).saturating_add(size * MEMBER_BYTES), what)
    }

    /// A generation whose members have this many `numbers`, as an error names it.
    fn members(&self, numbers: usize) -> String {
        let aside = if matches!(self.method, Method::LowRank | Method::Neat) {
            ""
        } else {
            ", which `low-rank` would not store,"
        };
        format!("{} members of {numbers} numbers{aside}", self.size())
    }

    /// The strategy at its first generation.
    pub fn build(&self, space: &Space, seed: u64) -> Result<Box<dyn Strategy>> {
        self.on_host(space, seed, false)
    }

    pub(crate) fn on_host(&self, space: &Space, seed: u64, is_noisy: bool) -> Result<Box<dyn Strategy>> {
        self.check()?;
        Ok(match self.completed(space).search(space, seed, is_noisy)? {
            Search::Pooled(strategy, _) => Box::new(OnHost::new(strategy, space.layout.clone())),
            Search::Asked(strategy) => strategy,
        })
    }

    /// The same from settings that have been checked and completed. `is_noisy` says that the fitness is known to be.
    pub(in crate::evolution) fn search(&self, space: &Space, seed: u64, is_noisy: bool) -> Result<Search> {
        space.require_method(self.method)?;
        let (start, bytes) = (space.start(), self.numbers(space).saturating_mul(4));
        memory::require(bytes, format_args!("the strategy's state for {}", self.members(start.len())))?;
        let (size, sigma, draws) = (self.size(), self.sigma.expect(COMPLETED), Draws::new(seed));
        let climber = || Climber {
            draws,
            size,
            is_mirrored: self.mirrored != Some(false),
            is_ranked: self.ranked.expect(COMPLETED),
            center: start.to_vec(),
            ranking: Default::default(),
            weights: Vec::new(),
            adam: Adam::new(start.len(), self.learning_rate.expect(COMPLETED), self.decay.expect(COMPLETED)),
        };
        Ok(Search::pooled(match self.method {
            Method::Genetic => Box::new(Genetic {
                draws,
                size,
                parents: self.parents.expect(COMPLETED),
                elites: self.elites.expect(COMPLETED),
                sigma: sigma as f32,
                spread: self.spread.expect(COMPLETED) as f32,
                best: start.to_vec(),
                members: Vec::new(),
                ranking: Default::default(),
            }),
            Method::OpenEs => Box::new(OpenEs { climber: climber(), sigma: sigma as f32 }),
            Method::Pgpe => Box::new(Pgpe {
                climber: climber(),
                sigmas: vec![sigma as f32; start.len()],
                rate: self.sigma_rate.expect(COMPLETED) as f32,
            }),
            Method::Cma => return Ok(Search::Asked(Box::new(FullCma::new(space, draws, size, sigma)?))),
            Method::Neat => {
                let options = neat::Options {
                    size,
                    elites: self.elites.expect(COMPLETED),
                    sigma: sigma as f32,
                    spread: self.spread.expect(COMPLETED) as f32,
                    species: self.species.expect(COMPLETED),
                    stagnation: self.stagnation.expect(COMPLETED) as u64,
                };
                let rules = space.wiring().and_then(Parameter::wiring).expect("the method suits the space");
                return Ok(Search::Asked(Box::new(Neat::new(draws, rules.clone(), start, options)?)));
            }
            Method::CmaDiagonal => Box::new(DiagonalCma::new(space, draws, size, sigma)),
            Method::MapElites => Box::new(MapElites {
                draws,
                start: start.to_vec(),
                size,
                sigma: sigma as f32,
                spread: self.spread.expect(COMPLETED) as f32,
                archive: Archive::new(self.cells.expect(COMPLETED), size, is_noisy),
                genomes: Default::default(),
            }),
            Method::Ars => Box::new(Ars {
                draws,
                size,
                top: self.top.expect(COMPLETED),
                sigma: sigma as f32,
                learning_rate: self.learning_rate.expect(COMPLETED),
                center: start.to_vec(),
            }),
            Method::LowRank => Box::new(LowRank {
                climber: climber(),
                layout: space.layout.clone(),
                sigma: sigma as f32,
                rank: self.rank.expect(COMPLETED),
            }),
        }))
    }
}
