//! Births and deaths by a fate for each row.
//!
//! Children take the free rows in the order of their mothers' rows. A parent that dies keeps its row for this breeding, so that
//! no child overwrites the parent of another. The exception is a mother that only her one child needs: that takes her row.
//! `population/pairing.wgsl` in neurula-shaders follows the same rules.

use neurula_tensor::{Result, Source};

use super::Population;
use crate::genetics::{
    genome_init::{GenomeSource, Newborn},
    lineage::Descent,
    variation::{Crossover, Mutation, check_mutation},
};

/// What becomes of the agent in a row at a breeding. By default it lives on, and has no child.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fate {
    /// Whether it dies. It can still be a parent in this breeding.
    pub dies: bool,
    /// Whether it starts from a clean state.
    pub resets: bool,
    /// How many children it has.
    pub children: u8,
    /// The row of their father. Without one they are mutated copies of their mother.
    pub mate: Option<usize>,
}

/// The rows of a newborn and of its parents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Child {
    /// Its own.
    pub row: usize,
    /// That of the agent whose fate asked for it.
    pub mother: usize,
    /// That of her mate.
    pub father: Option<usize>,
}

/// Who is born where.
#[derive(Default)]
struct Pairing {
    /// Each with its number in its litter.
    children: Vec<(Child, u64)>,
    refused: u64,
    faults: u64,
}

fn pair(fates: &[Fate], living: &[u32]) -> Pairing {
    let (mut is_alive, mut is_mate) = (vec![false; fates.len()], vec![false; fates.len()]);
    let (mut pairing, mut mothers) = (Pairing::default(), Vec::new());
    living.iter().for_each(|&row| is_alive[row as usize] = true);
    for row in living.iter().map(|&row| row as usize).filter(|&row| fates[row].children > 0) {
        match fates[row].mate {
            Some(mate) if is_alive.get(mate) != Some(&true) => pairing.faults += 1,
            mate => {
                mate.into_iter().filter(|&mate| mate != row).for_each(|mate| is_mate[mate] = true);
                mothers.push(row);
            }
        }
    }
    let is_vacated = |row: usize| fates[row].dies && !is_mate[row];
    let is_free = |&row: &usize| !is_alive[row] || (is_vacated(row) && mothers.binary_search(&row).is_err());
    let mut free_rows = (0..fates.len()).filter(is_free);
    for &mother in &mothers {
        let Fate { children, mate: father, .. } = fates[mother];
        for sibling in 0..children.into() {
            match if children == 1 && is_vacated(mother) { Some(mother) } else { free_rows.next() } {
                Some(row) => pairing.children.push((Child { row, mother, father }, sibling)),
                None => pairing.refused += 1,
            }
        }
    }
    pairing
}

impl Population {
    /// Carries out a fate for each row, and returns the children.
    pub fn breed(&mut self, fates: &[Fate], mutation: &Mutation, crossover: Crossover) -> Result<Vec<Child>> {
        self.require_one_for_each_row("the list of fates", fates.len())?;
        check_mutation(mutation, self.executor.parts(Source::Own)?.0)?;
        self.begin_edit()?;
        let Pairing { children, refused, faults } = pair(fates, &self.living);
        let newborn = |&(Child { mother, father, .. }, sibling): &(Child, u64)| {
            let rows = [mother, father.unwrap_or(mother)].map(|row| row as u32);
            let parents =
                &rows.map(|row| self.pool().occupant(row).descent)[..1 + usize::from(father.is_some())];
            let id = Descent::family(self.species, self.tick, parents).bits(sibling);
            Newborn {
                descent: Descent::new(id, self.tick, parents),
                genome: GenomeSource::Parents(rows, father.map(|_| crossover)),
                mutations: std::slice::from_ref(mutation),
                ..Newborn::default()
            }
        };
        let newborns = Vec::from_iter(children.iter().map(newborn));
        let rows = Vec::from_iter(children.iter().map(|(child, _)| child.row as u32));
        let dead = Vec::from_iter(self.living.iter().copied().filter(|&row| fates[row as usize].dies));
        self.write_genomes(&newborns, &rows)?;
        self.clear_resident_outputs(&dead)?;

        let pool = self.executor.pool_mut(Source::Own);
        dead.iter().for_each(|&row| pool.occupants[row as usize] = None);
        pool.positions
            .iter_mut()
            .zip(fates)
            .filter(|(_, fate)| fate.resets)
            .for_each(|(position, _)| *position = 0);
        rows.iter().zip(newborns).for_each(|(&row, newborn)| self.seat(row, newborn.descent));
        self.list_living();
        let counts = &mut self.counts;
        let totals =
            [&mut counts.births, &mut counts.deaths, &mut counts.refused, &mut counts.faults, &mut self.tick];
        for (total, more) in
            totals.into_iter().zip([rows.len() as u64, dead.len() as u64, refused, faults, 1])
        {
            *total = total.wrapping_add(more);
        }
        Ok(children.into_iter().map(|(child, _)| child).collect())
    }
}
