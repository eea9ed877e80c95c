//! Writing the members of a generation into the slots of a stage.
//!
//! A member's genes go straight from its parent and its noise to their packed place, so no genome is ever a vector. A task
//! takes whole draws, so that a mirrored pair's noise is made once.
#![allow(unsafe_code, reason = "threads write different slots of one page")]

use std::ops::Range;

use neurula_tensor::{PERTURBATION_LENGTH, PerturbationInternals, Pick};
use rayon::prelude::*;

use super::gene_pool::{CpuGenePool, STRETCH};
use crate::storage::weights::Store;

pub fn write_perturbations(
    pool: &CpuGenePool,
    members: Range<usize>,
    slots: &mut [[f32; PERTURBATION_LENGTH]],
) {
    slots.par_iter_mut().zip(members).with_min_len(4096).for_each(|(numbers, member)| {
        *numbers = pool.variation.perturbation(member).expect("perturbed members have a rank").to_numbers();
    });
}

/// The slots from `first_slot` on must be reserved.
pub fn write_genomes(pool: &CpuGenePool, members: Range<usize>, store: &mut Store, first_slot: usize) {
    let (variation, place, sharing) = (&pool.variation, store.places(), pool.variation.members_per_draw());
    let make = |normals: &mut [f32; STRETCH], draw: usize| {
        let own = members.start.max(draw * sharing)..members.end.min((draw + 1) * sharing);
        for stretch in pool.stretches() {
            let mut drawn = None;
            for member in own.clone() {
                let offspring = variation.offspring(Pick::Member(member as u32));
                if let Some(noise) = offspring.noise.filter(|&noise| drawn.replace(noise) != Some(noise)) {
                    pool.draw(noise, stretch.clone(), normals);
                }
                for (segment, genes) in pool.layout.within(stretch.clone()) {
                    let slot = (first_slot + member - members.start) as u32;
                    // SAFETY: `place` holds the store, the slot is reserved, and only this task has this member.
                    let tensor: &mut [f32] =
                        bytemuck::cast_slice_mut(unsafe { &mut *place(segment.index, slot) });
                    // A tensor that the program never reads has no place.
                    let (start, Some(genes)) = (segment.offset + genes.start, tensor.get_mut(genes)) else {
                        continue;
                    };
                    pool.vary(variation, &offspring, start, &normals[start - stretch.start..], genes);
                }
            }
        }
    };
    let draws = (members.start / sharing..members.end.div_ceil(sharing)).into_par_iter();
    draws.with_min_len(pool.task_rows()).for_each_init(|| [0.0; STRETCH], make);
}
