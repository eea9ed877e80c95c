//! The agents of one network whose weights come from one source, and the stages that run them.

use bevy_ecs::{entity::Entity, world::World};
use neurula_layers::Backend;
use neurula_tensor::{Context, Memory, Place, Program, Result, Source, Stage};

use crate::{
    Hardware, Lineage,
    agent::Taken,
    batches::{Batches, Outputs},
    census::Census,
    plan::{Plan, Segment},
    runtime::Numbers,
    station::Station,
};

/// How many agents pass through the host at a time, when each takes this many numbers.
pub fn together(numbers: usize) -> usize {
    ((1 << 22) / numbers.max(1)).max(1)
}

#[derive(Clone, Copy)]
pub struct Occupant {
    pub agent: Entity,
    /// In the resident buffers.
    pub row: u32,
    pub lineage: Lineage,
}

pub struct Cohort {
    pub source: Source,
    /// One for each segment of the plan, from the first birth on.
    pub stations: Vec<Station>,
    pub slots: Numbers,
    /// By slot.
    pub occupants: Vec<Option<Occupant>>,
    /// By slot: the steps taken.
    pub positions: Vec<u32>,
    pub census: Census,
    /// This tick's work, and the last tick's if its outputs are late.
    pub batches: Batches,
    overdue: Batches,
}

impl Cohort {
    pub fn new(source: Source) -> Self {
        let (stations, slots, occupants, positions, census, batches, overdue) = Default::default();
        Self { source, stations, slots, occupants, positions, census, batches, overdue }
    }

    pub fn occupant(&self, slot: u32) -> &Occupant {
        self.occupants[slot as usize].as_ref().expect("the slot is taken")
    }

    /// Whether the occupant of `slot` still sits there. The dead keep their slots until the next tick.
    pub fn is_alive(&self, world: &World, engine: u32, slot: u32) -> bool {
        let seat = crate::births::seat(world, self.occupant(slot).agent);
        seat.is_some_and(|seat| (seat.engine, seat.source, seat.slot) == (engine, self.source, slot))
    }

    /// The slots in use, in ascending order.
    pub fn taken(&self) -> Vec<u32> {
        (0..).zip(&self.occupants).filter_map(|(slot, occupant)| occupant.map(|_| slot)).collect()
    }

    pub fn begin_tick(&mut self, is_hosted: bool, is_late: bool) {
        if self.batches.is_late {
            std::mem::swap(&mut self.batches, &mut self.overdue);
        } else {
            self.overdue.clear(0);
        }
        self.batches.clear(if is_hosted { self.slots.end } else { 0 });
        self.batches.is_late = is_late;
        if is_hosted {
            self.census.touched = None;
        }
    }

    pub fn has_overdue(&self) -> bool {
        !self.overdue.is_empty()
    }

    /// Waits for the outputs that are due in this tick.
    pub fn finish_due(&mut self) -> Result<()> {
        self.overdue.finish().and(if self.batches.is_late { Ok(()) } else { self.batches.finish() })
    }

    /// As [`Batches::outputs`], for the outputs that are due in this tick.
    #[inline(always)]
    pub fn due(&self, slot: u32, following: impl Iterator<Item = u32>) -> Option<Outputs<'_>> {
        if self.batches.is_late {
            return self.overdue.outputs(slot, following);
        }
        self.batches.outputs(slot, following).or_else(|| self.overdue.outputs(slot, std::iter::empty()))
    }

    /// Makes room for `agents` more.
    pub fn reserve(&mut self, agents: usize, plan: &Plan, hardware: &Hardware) -> Result<()> {
        if self.stations.is_empty() {
            self.stations =
                plan.segments.iter().map(|segment| self.station(segment, hardware)).collect::<Result<_>>()?;
        }
        self.update_weights(plan, hardware)?;
        let slots = self.slots.end.max(self.slots.in_use() + agents);
        self.stations.iter_mut().try_for_each(|station| station.stage.reserve(slots))?;
        self.occupants.resize(slots, None);
        self.positions.resize(slots, 0);
        Ok(())
    }

    /// Gives an agent a reserved slot, which starts clean.
    pub fn join(&mut self, engine: u32, agent: Entity, row: u32, lineage: Lineage) -> Taken {
        let slot = self.slots.take();
        self.occupants[slot as usize] = Some(Occupant { agent, row, lineage });
        self.positions[slot as usize] = 0;
        self.census.add(slot, row);
        Taken { engine, source: self.source, slot, row, phase: lineage.id() as u32 }
    }

    pub fn leave(&mut self, slot: u32) {
        self.occupants[slot as usize] = None;
        self.slots.give_back(slot);
        self.census.remove(slot);
        self.batches.forget(slot);
    }

    pub fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()> {
        self.stations.iter_mut().try_for_each(|station| station.stage.write_genomes(slots, genomes))
    }

    pub fn read_genomes(&mut self, slots: &[u32], genomes: &mut [f32]) -> Result<()> {
        self.stations.iter_mut().try_for_each(|station| station.stage.read_genomes(slots, genomes))
    }

    /// The states of agents that have each taken a step.
    pub fn read_memories(&mut self, whole: &Program, slots: &[u32]) -> Result<Vec<Memory>> {
        let positions: Vec<_> = slots.iter().map(|&slot| self.positions[slot as usize]).collect();
        let mut memories = vec![vec![Vec::new(); whole.states.len()]; slots.len()];
        for station in &mut self.stations {
            station.stage.read_memories(slots, &positions, &mut memories)?;
        }
        Ok(memories)
    }

    /// The numbers in the largest state of one agent.
    pub fn longest_memory(&self, whole: &Program) -> usize {
        let longest = self.positions.iter().max().map_or(0, |&steps| steps as usize);
        whole.states.iter().map(|state| state.length(longest)).sum()
    }

    /// Packs the shared tensors that the stages do not hold yet, and no others.
    pub fn update_weights(&mut self, plan: &Plan, hardware: &Hardware) -> Result<()> {
        if self.source == Source::Own
            || self.stations.iter().all(|at| at.stale(&plan.tensors).next().is_none())
        {
            return Ok(());
        }
        hardware.enter(|| self.stations.iter_mut().try_for_each(|station| station.update(&plan.tensors)))
    }

    fn station(&self, segment: &Segment, hardware: &Hardware) -> Result<Station> {
        Station::new(hardware, segment.backend, segment.program.clone(), self.source, self.slots.end)
            .at(|| Place::Layer(segment.layer.clone()))
    }

    /// The programs of its stations on the GPU.
    pub fn on_gpu(&self) -> impl Iterator<Item = &Program> {
        self.stations
            .iter()
            .filter(|station| station.backend == Backend::Gpu)
            .map(|station| &*station.program)
    }

    /// Puts empty stations on the CPU in their place.
    pub fn leave_gpu(&mut self, hardware: &Hardware) -> Result<()> {
        for station in self.stations.iter_mut().filter(|station| station.backend == Backend::Gpu) {
            *station =
                Station::new(hardware, Backend::Cpu, station.program.clone(), self.source, self.slots.end)?;
        }
        Ok(())
    }

    /// For each segment of a new plan, a station with every agent's genome and state, unless the one there still
    /// serves. Changes nothing.
    pub fn prepare(&mut self, plan: &Plan, hardware: &Hardware) -> Result<Vec<Option<Station>>> {
        let mut successors = Vec::new();
        if self.slots.in_use() == 0 {
            return Ok(successors);
        }
        for (index, segment) in plan.segments.iter().enumerate() {
            let serves = |old: &Station| old.backend == segment.backend && old.program == segment.program;
            let is_needed = !self.stations.get(index).is_some_and(serves);
            successors.push(is_needed.then(|| self.station(segment, hardware)).transpose()?);
        }
        let mut fresh = Vec::from_iter(successors.iter_mut().flatten().map(|station| &mut station.stage));
        if !fresh.is_empty() {
            self.copy_agents(plan.whole(), &mut fresh)?;
        }
        Ok(successors)
    }

    fn copy_agents(&mut self, whole: &Program, targets: &mut [&mut Box<dyn Stage>]) -> Result<()> {
        let mut slots = self.taken();
        if self.source != Source::Shared {
            let length = whole.stored_length(self.source);
            for slots in slots.chunks(together(length)) {
                let mut genomes = vec![0.0; slots.len() * length];
                self.read_genomes(slots, &mut genomes)?;
                targets.iter_mut().try_for_each(|stage| stage.write_genomes(slots, &genomes))?;
            }
        }
        slots.retain(|&slot| self.positions[slot as usize] > 0);
        for slots in slots.chunks(together(self.longest_memory(whole))) {
            let memories = self.read_memories(whole, slots)?;
            targets.iter_mut().try_for_each(|stage| stage.write_memories(slots, &memories))?;
        }
        Ok(())
    }

    /// Switches to the stations from [`Cohort::prepare`].
    pub fn adopt(&mut self, successors: Vec<Option<Station>>) {
        self.census.touched = None;
        let mut old = std::mem::take(&mut self.stations).into_iter();
        self.stations.extend(successors.into_iter().filter_map(|successor| successor.or(old.next())));
    }
}
