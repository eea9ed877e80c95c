//! Writing members into the slots of a stage.
#![allow(unsafe_code, reason = "threads write different slots of one page")]

use std::ops::Range;

use neurula_tensor::{Breeder, GenePool, Pick, Recorder, Result, Stage, Tensor};
use rayon::prelude::*;

use super::pool::{CpuGenePool, STRETCH};
use crate::stage::CpuStage;

pub struct CpuBreeder {
    stage: CpuStage,
    pool: CpuGenePool,
}

impl CpuBreeder {
    pub fn new(mut stage: CpuStage, pool: CpuGenePool, recorder: &Recorder) -> Self {
        stage.report_to(recorder.clone());
        Self { stage, pool }
    }
}

impl Breeder for CpuBreeder {
    fn stage(&mut self) -> &mut dyn Stage {
        &mut self.stage
    }

    fn gene_pool(&mut self) -> &mut dyn GenePool {
        &mut self.pool
    }

    /// A task takes whole draws, so that a mirrored pair's noise is made once.
    fn make_members(&mut self, members: Range<usize>, first_slot: usize) -> Result<()> {
        assert!(first_slot + members.len() <= self.stage.capacity, "the slots are reserved");
        let (pool, variation) = (&self.pool, &self.pool.variation);
        if let Some(all) = &mut self.stage.perturbations {
            let each = all.as_chunks_mut().0[first_slot..].par_iter_mut().zip(members).with_min_len(4096);
            each.for_each(|(numbers, member)| {
                *numbers =
                    variation.perturbation(member).expect("perturbed members have a rank").to_numbers();
            });
            return Ok(());
        }
        let (place, sharing) = (self.stage.store.places(), variation.members_per_draw());
        let make = |normals: &mut [f32; STRETCH], draw: usize| {
            let own = members.start.max(draw * sharing)..members.end.min((draw + 1) * sharing);
            for stretch in pool.stretches() {
                let mut drawn = None;
                for member in own.clone() {
                    let offspring = variation.offspring(Pick::Member(member as u32));
                    if let Some(noise) = offspring.noise.filter(|&noise| drawn.replace(noise) != Some(noise))
                    {
                        pool.draw(noise, stretch.clone(), normals);
                    }
                    for (segment, genes) in pool.layout.within(stretch.clone()) {
                        let slot = (first_slot + member - members.start) as u32;
                        // SAFETY: `place` holds the store, the slot is reserved, and only this task has this member.
                        let tensor: &mut [f32] =
                            bytemuck::cast_slice_mut(unsafe { &mut *place(segment.index, slot) });
                        // A tensor that the program never reads has no place.
                        let (start, Some(genes)) = (segment.offset + genes.start, tensor.get_mut(genes))
                        else {
                            continue;
                        };
                        pool.vary(variation, &offspring, start, &normals[start - stretch.start..], genes);
                    }
                }
            }
        };
        let draws = (members.start / sharing..members.end.div_ceil(sharing)).into_par_iter();
        draws.with_min_len(pool.task_rows()).for_each_init(|| [0.0; STRETCH], make);
        Ok(())
    }

    fn broadcast(&mut self, index: usize, tensor: &Tensor, slots: usize) -> Result<()> {
        self.stage.store.broadcast(index, &self.stage.program.parameters[index], tensor, slots);
        Ok(())
    }
}
