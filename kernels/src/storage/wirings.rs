//! The wirings of a stage, by slot.
//!
//! They lie outside the pool's pages, whose slots all have one size.

use neurula_tensor::{Birth, Program, Result, Wiring, WiringInternals, WiringRules};
use rayon::prelude::*;

use super::packed_wiring::PackedWiring;

/// The wirings that are worth another thread.
const TASK_WIRINGS: usize = 64;

/// Those of a stage: one shared set, or a set in each slot.
pub struct WiringStore {
    is_shared: bool,
    /// By parameter and then by slot. A parameter that is no wiring of the program has none.
    all: Vec<Option<Vec<PackedWiring>>>,
}

/// Those of one parameter.
#[derive(Clone, Copy)]
pub struct SlotWirings<'a> {
    all: &'a [PackedWiring],
    is_shared: bool,
}

impl<'a> SlotWirings<'a> {
    #[inline(always)]
    pub fn get(self, slot: u32) -> &'a PackedWiring {
        &self.all[if self.is_shared { 0 } else { slot as usize }]
    }
}

impl WiringStore {
    pub fn new(program: &Program, is_shared: bool) -> Self {
        let mut all = vec![None; program.parameters.len()];
        program
            .used_parameters()
            .for_each(|(index, parameter)| all[index] = parameter.wiring().map(|_| Vec::new()));
        Self { is_shared, all }
    }

    pub fn reserve(&mut self, slots: usize) {
        self.all
            .iter_mut()
            .flatten()
            .for_each(|own| own.resize(slots.max(own.len()), PackedWiring::default()));
    }

    #[inline(always)]
    pub fn by_slot(&self, index: usize) -> SlotWirings<'_> {
        SlotWirings { all: self.all[index].as_ref().expect("it is a wiring"), is_shared: self.is_shared }
    }

    /// Gives the first slots one each, with the help of the pool's threads.
    pub fn set_first(&mut self, index: usize, wirings: &[Wiring]) {
        let pairs = (&mut self.all[index].as_mut().expect("it is a wiring")[..], wirings).into_par_iter();
        pairs.with_min_len(TASK_WIRINGS).for_each(|(own, wiring)| *own = PackedWiring::new(wiring));
    }

    /// Gives this many first slots the same one.
    pub fn fill(&mut self, index: usize, wiring: &Wiring, slots: usize) {
        self.all[index].as_mut().expect("it is a wiring")[..slots].fill(PackedWiring::new(wiring));
    }

    /// Each parameter that is a wiring, with its index, its rules and its slots.
    fn each<'a>(
        &'a mut self,
        program: &'a Program,
    ) -> impl Iterator<Item = (usize, &'a WiringRules, &'a mut [PackedWiring])> {
        let all = self.all.iter_mut().zip(&program.parameters).enumerate();
        all.filter_map(|(index, (own, parameter))| {
            Some((index, &**parameter.wiring()?, &mut own.as_mut()?[..]))
        })
    }

    pub fn write_genomes(&mut self, program: &Program, slots: &[u32], genomes: &[f32]) -> Result<()> {
        for (index, rules, own) in self.each(program) {
            let parameter = &program.parameters[index];
            for (&slot, genome) in slots.iter().zip(genomes.chunks(program.genome_length())) {
                own[slot as usize] =
                    PackedWiring::new(&rules.read(&parameter.name, &genome[parameter.genes.clone()])?);
            }
        }
        Ok(())
    }

    pub fn read_genomes(&mut self, program: &Program, slots: &[u32], genomes: &mut [f32]) {
        for (index, rules, own) in self.each(program) {
            for (&slot, genome) in slots.iter().zip(genomes.chunks_mut(program.genome_length())) {
                own[slot as usize]
                    .unpack(rules)
                    .write_table(&mut genome[program.parameters[index].genes.clone()]);
            }
        }
    }

    pub fn breed(&mut self, program: &Program, births: &[Birth<'_>], multi_core: bool) {
        for (index, rules, own) in self.each(program) {
            let child = |birth| {
                PackedWiring::new(&rules.child(birth, index, |slot| own[slot as usize].unpack(rules)))
            };
            let children: Vec<_> = if multi_core {
                births.par_iter().map(child).collect()
            } else {
                births.iter().map(child).collect()
            };
            births.iter().zip(children).for_each(|(birth, child)| own[birth.child as usize] = child);
        }
    }
}
