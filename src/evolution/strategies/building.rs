//! From settings to a strategy.
//!
//! A strategy's memory is estimated before it is built, so that too large a population is an error at the start.

use neurula_kernels::Cpu;
use neurula_tensor::{Parameter, platform::memory};

use super::{
    Draws, Method, Settings, Sigma, Strategy,
    ars::Ars,
    bounds,
    climber::{Adam, Climber},
    cma,
    cma::{DiagonalCma, Domain, HostCma, Restarting},
    diversity::{Archive, Cells, CmaMae, MapElites, Repertoire},
    genetic::Genetic,
    low_rank::LowRank,
    neat,
    neat::Neat,
    nsga::{Breeder, Nsga},
    open_es::OpenEs,
    pgpe::Pgpe,
    pooled::OnHost,
};
use crate::{
    Result,
    evolution::{Space, search::Search},
};

const COMPLETED: &str = "the settings have been completed for their method";

impl Settings {
    /// The members of a generation.
    pub(in crate::evolution) fn size(&self) -> usize {
        self.population.expect(COMPLETED)
    }

    /// The numbers that the strategy keeps, in f32.
    fn numbers(&self, space: &Space) -> usize {
        let (size, dimensions) = (self.size(), space.start().len());
        let cells =
            self.centroids.or(self.sides().ok().flatten().map(|sides| sides.iter().product())).unwrap_or(0);
        let covariance = if self.diagonal == Some(true) { 16 } else { 8 * dimensions };
        space.layout.row_length().saturating_mul(match self.method {
            Method::Genetic | Method::Neat => size + 1,
            Method::Nsga2 => 4 * size,
            Method::MapElites => 2 * (cells + Archive::max_challengers(cells, size)),
            Method::CmaMae => {
                2 * cells + 4 * size + self.emitters.expect(COMPLETED).saturating_mul(covariance)
            }
            // One with too many dimensions is refused with better advice.
            Method::Cma if dimensions <= cma::MAX_DIMENSIONS => 4 * (size + dimensions) + 10,
            Method::CmaDiagonal if self.keeps_cma_on_host() => 4 * size + 16,
            Method::Cma | Method::CmaDiagonal => 16,
            Method::OpenEs | Method::Pgpe | Method::LowRank | Method::Ars => 8,
        })
    }

    /// A device can neither fold its members into bounds, nor change their number.
    fn keeps_cma_on_host(&self) -> bool {
        self.method == Method::Cma || self.lower.is_some() || self.upper.is_some() || self.restarts.is_some()
    }

    /// The cells along each descriptor of the strategy that it would build, if that has a grid.
    #[cfg(feature = "cli")]
    pub(crate) fn grid(&self, space: &Space) -> Result<Option<Vec<usize>>> {
        self.completed(space).sides()
    }

    fn empty_archive(&self) -> Result<(Cells, Repertoire)> {
        let cells = match self.sides()? {
            Some(sides) => Cells::grid(self.ranges.as_deref(), sides),
            None => {
                Cells::voronoi(self.ranges.as_deref(), self.descriptors(), self.centroids.expect(COMPLETED))
            }
        };
        let repertoire = Repertoire::new(&cells, self.floor);
        Ok((cells, repertoire))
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
        let aside = if matches!(self.method, Method::LowRank | Method::Neat | Method::CmaMae | Method::Nsga2)
        {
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

    /// The same from settings that have been completed. `is_noisy` says that the fitness is known to be.
    pub(in crate::evolution) fn search(&self, space: &Space, seed: u64, is_noisy: bool) -> Result<Search> {
        // A default may not fit an option that was given.
        self.check()?;
        space.require_method(self.method)?;
        let (start, bytes) = (space.start(), self.numbers(space).saturating_mul(4));
        memory::require(bytes, format_args!("the strategy's state for {}", self.members(start.len())))?;
        let (size, sigma, draws) = (self.size(), self.sigma.expect(COMPLETED), Draws::new(seed));
        let schedule = || Sigma {
            first: sigma,
            decay: self.sigma_decay.expect(COMPLETED),
            least: self.sigma_min.expect(COMPLETED),
        };
        let bounds = bounds::intervals([self.lower.as_ref(), self.upper.as_ref()], start)?;
        let climber = || Climber {
            draws,
            size,
            is_mirrored: self.mirrored != Some(false),
            is_ranked: self.ranked.expect(COMPLETED),
            center: start.to_vec(),
            ranking: Default::default(),
            weights: Vec::new(),
            adam: Adam::new(
                start.len(),
                self.learning_rate.expect(COMPLETED),
                self.decay.expect(COMPLETED),
                self.weight_decay.expect(COMPLETED) as f32,
            ),
        };
        Ok(Search::pooled(match self.method {
            Method::Genetic => Box::new(Genetic {
                draws,
                size,
                parents: self.parents.expect(COMPLETED),
                elites: self.elites.expect(COMPLETED),
                sigma: schedule(),
                spread: self.spread.expect(COMPLETED) as f32,
                best: start.to_vec(),
                members: Vec::new(),
                ranking: Default::default(),
            }),
            Method::OpenEs => Box::new(OpenEs { climber: climber(), sigma: schedule() }),
            Method::Pgpe => Box::new(Pgpe {
                climber: climber(),
                sigmas: vec![sigma as f32; start.len()],
                rate: self.sigma_rate.expect(COMPLETED) as f32,
            }),
            Method::CmaDiagonal if !self.keeps_cma_on_host() => {
                Box::new(DiagonalCma::new(space, draws, size, sigma))
            }
            Method::Cma | Method::CmaDiagonal => {
                let domain = Domain::new(space, bounds, sigma, self.method == Method::Cma)?;
                return Ok(Search::Asked(match self.restarts {
                    Some(rule) => Box::new(Restarting::new(domain, draws, size, rule, is_noisy)),
                    None => Box::new(HostCma::new(&domain, draws, size)),
                }));
            }
            Method::CmaMae => {
                let domain = Domain::new(space, bounds, sigma, !self.diagonal.expect(COMPLETED))?;
                let (sizes, rate) =
                    ((size, self.emitters.expect(COMPLETED)), self.archive_rate.expect(COMPLETED));
                return Ok(Search::Asked(Box::new(CmaMae::new(
                    domain,
                    draws,
                    sizes,
                    rate,
                    self.empty_archive()?,
                ))));
            }
            Method::Nsga2 => {
                let breeder = Breeder {
                    start: start.iter().map(|&value| value.into()).collect(),
                    bounds,
                    sigma: schedule(),
                    spread: self.spread.expect(COMPLETED),
                    pool: Cpu::detect().gene_pool(space.layout.clone()),
                };
                return Ok(Search::Asked(Box::new(Nsga::new(draws, size, breeder))));
            }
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
            Method::MapElites => {
                let (cells, repertoire) = self.empty_archive()?;
                Box::new(MapElites {
                    draws,
                    start: start.to_vec(),
                    size,
                    sigma: schedule(),
                    line: self.line.expect(COMPLETED) as f32,
                    spread: self.spread.expect(COMPLETED) as f32,
                    archive: Archive::new(&cells, repertoire, size, is_noisy),
                    cells,
                    genomes: Default::default(),
                })
            }
            Method::Ars => Box::new(Ars {
                draws,
                size,
                top: self.top.expect(COMPLETED),
                sigma: schedule(),
                learning_rate: self.learning_rate.expect(COMPLETED),
                weight_decay: self.weight_decay.expect(COMPLETED),
                center: start.to_vec(),
            }),
            Method::LowRank => Box::new(LowRank {
                climber: climber(),
                layout: space.layout.clone(),
                sigma: schedule(),
                rank: self.rank.expect(COMPLETED),
            }),
        }))
    }
}
