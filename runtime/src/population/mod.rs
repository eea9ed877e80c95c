//! Agents of one network that are rows of arrays, and no entities.
//!
//! A row is the slot of the same number in an executor's pool, and is either empty or has an agent with a genome of its own.
//! Nothing is ever compacted, and free rows are found by looking, so there is no allocator. The methods here and in
//! `breeding.rs` take slices. `resident.rs` hands the rows over to the GPU, and takes them back for those methods.

pub mod breeding;
#[cfg(feature = "gpu")]
mod resident;
pub mod snapshot;

use neurula_tensor::{InputKind, Noise, Result, Source, ensure, platform::memory};

use crate::{
    devices::Devices,
    executor::Executor,
    genetics::{
        genome_init,
        genome_init::{GenomeSource, Newborn},
        lineage::Descent,
    },
    pool::{AgentPool, Occupant, batches::Wanted, host_chunk},
};

/// A row and a litter's size then fit in one word, and one dimension of a dispatch has a thread for each row.
const MAX_ROWS: usize = 16_000_000;

/// How many agents live, and what all breedings so far have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The rows that have an agent.
    pub living: usize,
    /// The children that were born.
    pub births: u64,
    /// The agents that died.
    pub deaths: u64,
    /// The children that were not born, because no row was free.
    pub refused: u64,
    /// The litters that were not born, because the mate was dead or out of range, or they had over 255 children.
    pub faults: u64,
}

impl Counts {
    fn new(living: usize, [births, deaths, refused, faults]: [u64; 4]) -> Self {
        Self { living, births, deaths, refused, faults }
    }

    fn totals(self) -> [u64; 4] {
        [self.births, self.deaths, self.refused, self.faults]
    }
}

/// Rows, and the agents in them.
pub struct Population {
    /// Its client gives it a plan before anything else.
    pub executor: Executor,
    /// Tells the ids of this population from those of others.
    species: Noise,
    /// The breedings so far.
    tick: u64,
    /// The agents so far that had no parents.
    founders: u64,
    counts: Counts,
    /// The rows that have an agent, in ascending order.
    living: Vec<u32>,
    #[cfg(feature = "gpu")]
    resident: Option<resident::Resident>,
}

impl Population {
    /// With no plan and no rows yet.
    pub fn new(devices: &Devices, species: Noise) -> Self {
        Self {
            executor: Executor::new(devices),
            species,
            tick: 0,
            founders: 0,
            counts: Counts::default(),
            living: Vec::new(),
            #[cfg(feature = "gpu")]
            resident: None,
        }
    }

    /// The number of rows.
    pub fn capacity(&self) -> usize {
        self.pool().occupants.len()
    }

    fn pool(&self) -> &AgentPool {
        self.executor.pool(Source::Own)
    }

    /// Fails if no population can have this many rows.
    pub fn require_capacity(capacity: usize) -> Result<()> {
        ensure!(capacity <= MAX_ROWS, Invalid, "a population has at most {MAX_ROWS} rows, not {capacity}");
        Ok(())
    }

    /// Adds empty rows, up to this `capacity`.
    pub fn grow(&mut self, capacity: usize) -> Result<()> {
        let present = self.capacity();
        ensure!(capacity >= present, Invalid, "it has {present} rows, so it cannot grow to {capacity}");
        Self::require_capacity(capacity)?;
        if capacity == present {
            return Ok(());
        }
        self.begin_growth()?;
        self.executor.take_rows(capacity)
    }

    /// Gives every row, each of which is empty, a founder with a random genome, or else with the layers' weights.
    pub fn fill(&mut self, is_random: bool) -> Result<()> {
        let rows = Vec::from_iter(0..self.capacity() as u32);
        let founder = |number: u32| {
            let descent = self.founder(number.into());
            let genome = if is_random { GenomeSource::Random(descent.id) } else { GenomeSource::Template };
            Newborn { descent, genome, ..Newborn::default() }
        };
        let newborns = Vec::from_iter(rows.iter().copied().map(founder));
        self.write_genomes(&newborns, &rows)?;
        rows.iter().zip(newborns).for_each(|(&row, newborn)| self.seat(row, newborn.descent));
        self.founders += rows.len() as u64;
        self.list_living();
        Ok(())
    }

    /// The founder that comes this many after the next.
    fn founder(&self, later: u64) -> Descent {
        Descent::new(self.species.fork(u64::MAX).bits(self.founders.wrapping_add(later)), self.tick, &[])
    }

    fn write_genomes(&mut self, newborns: &[Newborn<'_>], rows: &[u32]) -> Result<()> {
        let (plan, pool, devices) = self.executor.parts(Source::Own)?;
        genome_init::write(plan, pool, newborns, rows, devices)
    }

    /// Puts a newborn in a row. [`Population::list_living`] must follow.
    fn seat(&mut self, row: u32, descent: Descent) {
        let pool = self.executor.pool_mut(Source::Own);
        pool.occupants[row as usize] = Some(Occupant { owner: 0, row, descent });
        pool.positions[row as usize] = 0;
    }

    fn list_living(&mut self) {
        self.living = self.pool().taken();
        self.counts.living = self.living.len();
    }

    /// Takes each agent through its row of `input`, and returns the outputs, with zeros for the empty rows.
    pub fn step(&mut self, input: &[f32]) -> Result<Vec<f32>> {
        self.begin_edit()?;
        let (capacity, (plan, ..)) = (self.capacity(), self.executor.parts(Source::Own)?);
        let (inputs, outputs, vocabulary) = (plan.input.width(), plan.outputs, plan.vocabulary);
        for &row in self.living.iter().filter(|_| plan.input == InputKind::Tokens) {
            let id = input[row as usize];
            let is_known = id.fract() == 0.0 && (0.0..vocabulary as f32).contains(&id);
            ensure!(is_known, Invalid, "{id} in row {row} is no token id of a vocabulary of {vocabulary}");
        }
        let rows = self.living.iter().copied();
        if rows.len() == capacity && capacity > 0 {
            return self.executor.run_slots(Source::Own, rows, input, Wanted::Outputs).map(std::mem::take);
        }
        let mut all = memory::zeros(capacity * outputs, format_args!("the outputs of {capacity} rows"))?;
        if rows.len() > 0 {
            let mut packed = Vec::with_capacity(rows.len() * inputs);
            rows.clone().for_each(|row| packed.extend_from_slice(&input[row as usize * inputs..][..inputs]));
            let values = self.executor.run_slots(Source::Own, rows.clone(), &packed, Wanted::Outputs)?;
            for (row, values) in rows.zip(values.chunks(outputs)) {
                all[row as usize * outputs..][..outputs].copy_from_slice(values);
            }
        }
        Ok(all)
    }

    /// Gives the agents that `mask` marks a clean state.
    pub fn reset(&mut self, mask: &[bool]) -> Result<()> {
        self.require_one_for_each_row("the mask", mask.len())?;
        self.begin_edit()?;
        let positions = self.executor.pool_mut(Source::Own).positions.iter_mut();
        positions.zip(mask).filter(|(_, is_marked)| **is_marked).for_each(|(position, _)| *position = 0);
        Ok(())
    }

    fn require_one_for_each_row(&self, what: &str, length: usize) -> Result<()> {
        let capacity = self.capacity();
        ensure!(length == capacity, Invalid, "{what} has {length} entries, but there are {capacity} rows");
        Ok(())
    }

    /// Of each row's agent.
    pub fn descents(&mut self) -> Result<impl Iterator<Item = Option<Descent>>> {
        self.begin_read()?;
        Ok(self.pool().occupants.iter().map(|occupant| occupant.map(|occupant| occupant.descent)))
    }

    fn checked(&self, rows: &[usize]) -> Result<Vec<u32>> {
        let capacity = self.capacity();
        let check = |&row: &usize| {
            ensure!(row < capacity, Invalid, "there is no row {row}; the population has {capacity}");
            Ok(row as u32)
        };
        rows.iter().map(check).collect()
    }

    /// Those of the agents in `rows`, end to end.
    pub fn genomes(&mut self, rows: &[usize]) -> Result<Vec<f32>> {
        let rows = self.checked(rows)?;
        self.begin_read()?;
        let (plan, pool, _) = self.executor.parts(Source::Own)?;
        for &row in &rows {
            ensure!(pool.occupants[row as usize].is_some(), Missing, "row {row} is empty, and has no genome");
        }
        let length = plan.whole().genome_length();
        let mut genomes =
            memory::zeros(rows.len().saturating_mul(length), format_args!("{} genomes", rows.len()))?;
        let chunk = host_chunk(length);
        let mut parts = rows.chunks(chunk).zip(genomes.chunks_mut((chunk * length).max(1)));
        parts.try_for_each(|(rows, genomes)| pool.read_genomes(rows, genomes)).map(|()| genomes)
    }

    /// The same with the weights that each has learned.
    pub fn learned_genomes(&mut self, rows: &[usize]) -> Result<Vec<f32>> {
        let (mut genomes, rows) = (self.genomes(rows)?, self.checked(rows)?);
        let (plan, pool, _) = self.executor.parts(Source::Own)?;
        pool.put_learned(plan, &rows, &mut genomes).map(|()| genomes)
    }

    /// Gives each of `rows` one of `genomes`, which lie end to end. An empty row gets a founder.
    pub fn set_genomes(&mut self, rows: &[usize], genomes: &[f32]) -> Result<()> {
        let (rows, length) = (self.checked(rows)?, genomes.len() / rows.len().max(1));
        self.executor.parts(Source::Own)?.0.whole().require_wirings(genomes)?;
        self.begin_edit()?;
        let given = |index: usize| GenomeSource::Given(&genomes[index * length..][..length]);
        let newborns = (0..rows.len()).map(|index| Newborn { genome: given(index), ..Newborn::default() });
        self.write_genomes(&Vec::from_iter(newborns), &rows)?;
        let before = self.founders;
        for row in rows {
            if self.pool().occupants[row as usize].is_none() {
                self.seat(row, self.founder(0));
                self.founders = self.founders.wrapping_add(1);
            }
        }
        if self.founders != before {
            self.list_living();
        }
        Ok(())
    }
}

/// Without a GPU the rows are always the host's.
#[cfg(not(feature = "gpu"))]
impl Population {
    /// The counts as they are now.
    pub fn counts(&self) -> Result<Counts> {
        Ok(self.counts)
    }

    fn begin_read(&mut self) -> Result<()> {
        Ok(())
    }

    fn begin_edit(&mut self) -> Result<()> {
        Ok(())
    }

    fn begin_growth(&mut self) -> Result<()> {
        Ok(())
    }

    fn clear_resident_outputs(&self, _: &[u32]) -> Result<()> {
        Ok(())
    }
}
