//! Where each gene of the new genome comes from.
//!
//! It is worked out once for a whole network, as stretches to copy over a genome of fresh values. Moving an agent is then those
//! copies, and its wirings.

use std::{ops::Range, sync::Arc};

use neurula_tensor::{Context, Place, Result, Wiring, WiringInternals, WiringRules};

use super::axis::Axis;

/// What the genes of a new unit start as.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// As in the new network's own weights.
    Drawn,
    Zero,
}

/// A wiring, which each agent moves by itself.
pub struct WiringMove {
    pub name: String,
    pub rules: Arc<WiringRules>,
    /// Its table in the old genome, and in the new.
    pub tables: [Range<usize>; 2],
    /// Of its inputs and its outputs.
    pub axes: [Axis; 2],
}

impl WiringMove {
    /// As [`WiringRules::migrate`], from a whole `old` genome.
    pub fn apply(&self, old: &[f32]) -> Result<(Wiring, Vec<Option<usize>>)> {
        Wiring::from_table(&old[self.tables[0].clone()])
            .and_then(|wiring| self.rules.migrate(&wiring, self.axes.each_ref().map(|axis| &axis.0[..])))
            .at(|| Place::Tensor(self.name.clone()))
    }
}

pub struct GeneMoves {
    /// The new genome, but for what is copied.
    pub fresh: Vec<f32>,
    /// The start in the new genome, and the genes of the old.
    stretches: Vec<(usize, Range<usize>)>,
    /// Genes that are multiplied by a factor afterwards, around the negative of an offset.
    pub scalings: Vec<(Range<usize>, f32, f32)>,
    pub wirings: Vec<WiringMove>,
}

impl GeneMoves {
    pub fn new(fresh: Vec<f32>) -> Self {
        Self { fresh, stretches: Vec::new(), scalings: Vec::new(), wirings: Vec::new() }
    }

    /// Moves a tensor with this `old` start and shape to these `genes`, along an axis for each dimension. An element of a new
    /// unit starts as the first dimension in the order of `starts` says in which it is new.
    pub fn rearrange(
        &mut self,
        genes: Range<usize>,
        (start, shape): (usize, &[usize]),
        axes: &[Axis],
        starts: &[(usize, Start)],
    ) {
        let axes = Vec::from_iter(axes.iter().zip(shape).map(|(axis, &old)| axis.within(old)));
        let mut indices = vec![0; axes.len()];
        for gene in genes {
            let sources = indices.iter().zip(&axes).map(|(&index, axis)| axis.0[index]);
            match sources.zip(shape).try_fold(0, |offset, (source, length)| Some(offset * length + source?)) {
                Some(offset) => self.copy(gene, start + offset),
                None => {
                    let reason = starts
                        .iter()
                        .find(|(dimension, _)| axes[*dimension].0[indices[*dimension]].is_none());
                    if reason.is_none_or(|(_, start)| *start == Start::Zero) {
                        self.fresh[gene] = 0.0;
                    }
                }
            }
            for (index, axis) in indices.iter_mut().zip(&axes).rev() {
                *index = (*index + 1) % axis.0.len();
                if *index > 0 {
                    break;
                }
            }
        }
    }

    fn copy(&mut self, new: usize, old: usize) {
        match self
            .stretches
            .last_mut()
            .filter(|(start, genes)| (start + genes.len(), genes.end) == (new, old))
        {
            Some((_, genes)) => genes.end += 1,
            None => self.stretches.push((new, old..old + 1)),
        }
    }

    pub fn apply(&self, old: &[f32]) -> Result<Vec<f32>> {
        let mut new = self.fresh.clone();
        for (start, genes) in &self.stretches {
            new[*start..][..genes.len()].copy_from_slice(&old[genes.clone()]);
        }
        for (genes, factor, offset) in &self.scalings {
            new[genes.clone()].iter_mut().for_each(|gene| *gene = (*gene + offset) * factor - offset);
        }
        for wiring in &self.wirings {
            wiring.apply(old)?.0.write_table(&mut new[wiring.tables[1].clone()]);
        }
        Ok(new)
    }
}
