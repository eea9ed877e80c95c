//! A population that lives on the GPU.
//!
//! Who is alive, the lineages and the steps taken are known to the host, to the device or to both. Each side catches up when
//! it is next used, which takes time in proportion to the capacity. Ticks that stay on one side never pay that.

use neurula_shaders::{AgentBuffers, DeviceRows, Residency, RowData};
use neurula_tensor::{Result, Source, State, UNBOUNDED, ensure};

use super::{Counts, Population};
use crate::{
    executor::Executor,
    genetics::{
        lineage::Descent,
        variation,
        variation::{Crossover, Mutation, check_mutation},
    },
    plan::MAX_STEPS,
    pool::Occupant,
};

/// The side that has changed the rows since the other last had them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Newer {
    Neither,
    Host,
    /// The host, which has also replaced the buffers of the pool.
    GrownHost,
    Device,
}

pub struct Resident {
    rows: DeviceRows,
    newer: Newer,
    /// No agent has taken more steps. That one has died is found out only by asking the device.
    longest: usize,
    /// The `longest` at which it is asked, so that caches do not grow for the dead and no position wraps round.
    ask_at: usize,
}

fn stage(executor: &mut Executor) -> &mut dyn Residency {
    let stage = executor.pool_mut(Source::Own).stages[0].residency();
    stage.expect("the client keeps a resident population on the GPU")
}

/// These need a plan that is all on the GPU, and stays there.
impl Population {
    /// The buffers, with all that the host has changed.
    pub fn buffers(&mut self) -> Result<AgentBuffers> {
        self.hand_over().map(|(resident, _)| resident.rows.buffers.clone())
    }

    /// Adds a step to the dispatch queue.
    pub fn enqueue_step(&mut self) -> Result<()> {
        let (resident, _) = self.hand_over()?;
        if resident.longest < resident.ask_at && self.try_step().is_ok() {
            return Ok(());
        }
        // With the true number of steps it may fit after all.
        self.begin_edit()?;
        self.try_step()
    }

    fn try_step(&mut self) -> Result<()> {
        let (resident, executor) = self.hand_over()?;
        executor.parts(Source::Own)?.0.require_context(resident.longest as u32, 1)?;
        stage(executor).step_rows(&mut resident.rows, resident.longest as u32)?;
        (resident.longest, resident.newer) = (resident.longest + 1, Newer::Device);
        Ok(())
    }

    /// Adds a breeding by the fates in their buffer to the dispatch queue.
    pub fn enqueue_breed(&mut self, mutation: &Mutation, crossover: Crossover) -> Result<()> {
        let (plan, ..) = self.executor.parts(Source::Own)?;
        check_mutation(mutation, plan)?;
        let heredity = variation::heredity(plan, (self.species, self.tick), mutation, crossover)?;
        let (resident, executor) = self.hand_over()?;
        stage(executor).breed_rows(&mut resident.rows, &heredity)?;
        resident.newer = Newer::Device;
        self.tick = self.tick.wrapping_add(1);
        Ok(())
    }

    /// The bytes of the buffers that only the device has, if there are any yet.
    pub fn dump_buffers(&mut self) -> Result<Vec<Vec<u8>>> {
        if self.resident.is_none() { Ok(Vec::new()) } else { self.hand_over()?.0.rows.dump() }
    }

    /// The inverse of [`Population::dump_buffers`].
    pub fn refill_buffers(&mut self, dumped: &[&[u8]]) -> Result<()> {
        self.hand_over()?.0.rows.refill(dumped)
    }

    /// Brings the device's rows up to date.
    fn hand_over(&mut self) -> Result<(&mut Resident, &mut Executor)> {
        let capacity = self.capacity();
        ensure!(capacity > 0, Invalid, "a population on the GPU needs at least one row");
        if self.resident.as_ref().is_none_or(|resident| resident.newer == Newer::GrownHost) {
            let old = self.resident.as_ref().map(|resident| &resident.rows);
            let rows = stage(&mut self.executor).open_rows(capacity, old)?;
            self.resident = Some(Resident { rows, newer: Newer::Host, longest: 0, ask_at: 0 });
        }
        let resident = self.resident.as_mut().expect("the rows are open");
        if resident.newer == Newer::Host {
            let (plan, pool, _) = self.executor.parts(Source::Own)?;
            // Unless the program counts steps, all that matters is whether an agent has taken one.
            let most = if plan.whole().counts_steps() { u32::MAX } else { 1 };
            let rows = || pool.occupants.iter().zip(&pool.positions);
            let data = RowData {
                living: rows().map(|(occupant, _)| occupant.is_some().into()).collect(),
                lineages: rows()
                    .map(|(occupant, _)| occupant.map_or([0; _], |own| own.descent.to_words()))
                    .collect(),
                positions: rows()
                    .map(|(occupant, &position)| occupant.map_or(0, |_| position.min(most)))
                    .collect(),
                counts: self.counts.totals(),
            };
            resident.rows.upload(&data)?;
            let longest = data.positions.iter().max().map_or(0, |&steps| steps as usize);
            let grows = plan
                .whole()
                .states
                .iter()
                .any(|state| matches!(state, State::Cache { window: UNBOUNDED, .. }));
            resident.ask_at = if grows { longest + longest / 2 + 64 } else { MAX_STEPS };
            (resident.longest, resident.newer) = (longest, Newer::Neither);
        }
        Ok((resident, &mut self.executor))
    }
}

/// These work wherever the rows are.
impl Population {
    /// The counts once all that is queued has run.
    pub fn counts(&self) -> Result<Counts> {
        match self.resident.as_ref().filter(|resident| resident.newer == Newer::Device) {
            Some(resident) => resident.rows.counts().map(|(living, totals)| Counts::new(living, totals)),
            None => Ok(self.counts),
        }
    }

    /// Brings the host's rows up to date.
    pub(super) fn begin_read(&mut self) -> Result<()> {
        let Some(resident) = self.resident.as_mut().filter(|resident| resident.newer == Newer::Device) else {
            return Ok(());
        };
        let RowData { living, lineages, positions, counts } = resident.rows.download()?;
        let (plan, pool, _) = self.executor.parts(Source::Own)?;
        for (row, (is_alive, words)) in (0..).zip(living.into_iter().zip(lineages)) {
            let is_alive = is_alive != 0;
            pool.occupants[row as usize] =
                is_alive.then(|| Occupant { owner: 0, row, descent: Descent::from_words(words) });
            pool.positions[row as usize] =
                if is_alive && plan.uses_positions { positions[row as usize] } else { 0 };
        }
        (resident.newer, self.counts) = (Newer::Neither, Counts::new(0, counts));
        self.list_living();
        Ok(())
    }

    /// The same, before the host changes them.
    pub(super) fn begin_edit(&mut self) -> Result<()> {
        self.begin_read()?;
        if let Some(resident) = self.resident.as_mut().filter(|resident| resident.newer == Newer::Neither) {
            resident.newer = Newer::Host;
        }
        Ok(())
    }

    /// The same, before the pool grows.
    pub(super) fn begin_growth(&mut self) -> Result<()> {
        self.begin_read()?;
        self.resident.iter_mut().for_each(|resident| resident.newer = Newer::GrownHost);
        Ok(())
    }

    pub(super) fn clear_resident_outputs(&self, rows: &[u32]) -> Result<()> {
        self.resident.as_ref().map_or(Ok(()), |resident| resident.rows.clear_outputs(rows))
    }
}
