//! Moving an agent's state along with its genome.
//!
//! Each part of a state is a matrix, and follows the same axes as its layer's tensors. What is new starts clean.

use neurula_tensor::{Result, State, StateKind, StatePart, StateValues};

use super::{Moves, axis::Axis};

/// The state of one agent, as its old network had it.
pub struct OldState<'a> {
    /// What each of the values is.
    pub parts: &'a [StatePart],
    /// One list for each part.
    pub values: &'a [Vec<f32>],
    /// The steps that it has taken, which are at least one.
    pub steps: u32,
}

impl Moves {
    /// The steps and the state of an agent whose genome goes from the first of `genomes` to the second.
    pub fn state(&self, old: OldState<'_>, genomes: [&[f32]; 2]) -> Result<(u32, StateValues)> {
        let is_cache = |part: &StatePart| part.kind == StateKind::Cache;
        // A first cache would otherwise start with an entry for each step of the agent's life.
        let starts_caching = self.parts.iter().any(is_cache) && !old.parts.iter().any(is_cache);
        let steps = if starts_caching && !self.has_positions { 1 } else { old.steps };
        let (mut is_taken, mut all) = (vec![false; old.parts.len()], Vec::new());
        for (part, &state) in self.parts.iter().zip(&self.states) {
            let mut values = self.clean(part, state.length(steps as usize), genomes[1]);
            let continued = self.continued.get(&*part.layer).and_then(|(name, axes)| {
                let is_its = |&index: &usize| {
                    !is_taken[index] && (&*old.parts[index].layer, old.parts[index].kind) == (name, part.kind)
                };
                Some(((0..old.parts.len()).find(is_its)?, axes))
            });
            if let Some((index, axes)) = continued {
                is_taken[index] = true;
                let (before, width) = (&old.values[index], old.parts[index].columns);
                let heights = [values.len() / part.columns, before.len() / width];
                let rows = match (part.kind, state) {
                    (_, State::Cache { window, .. }) => entries(heights, window, steps as usize),
                    (StateKind::Convolution, _) => Axis::suffix(heights[0], heights[1]),
                    _ => axes.rows.clone().unwrap_or_else(|| Axis::prefix(heights[0])),
                };
                let columns = match part.kind {
                    StateKind::Cache => Axis::blocks(&[[part.columns / 2, width / 2]; 2]),
                    StateKind::Nodes => self.nodes(part, genomes[0])?,
                    StateKind::Scan => Axis::prefix(part.columns),
                    _ => axes.columns.clone().unwrap_or_else(|| Axis::prefix(part.columns)),
                };
                let (rows, columns) = (rows.within(heights[1]), columns.within(width));
                for (values, row) in values.chunks_mut(part.columns).zip(rows.0) {
                    for (value, column) in values.iter_mut().zip(&columns.0) {
                        row.zip(*column)
                            .into_iter()
                            .for_each(|(row, column)| *value = before[row * width + column]);
                    }
                }
            }
            all.push(values);
        }
        Ok((steps, all))
    }

    fn clean(&self, part: &StatePart, length: usize, genome: &[f32]) -> Vec<f32> {
        let innate = self.innate.get(&*part.layer).filter(|_| part.kind == StateKind::Learned);
        innate.map_or_else(|| vec![0.0; length], |genes| part.unlearned(&genome[genes.clone()]))
    }

    fn nodes(&self, part: &StatePart, genome: &[f32]) -> Result<Axis> {
        let wiring =
            self.genes.wirings.iter().find(|wiring| wiring.name.strip_suffix(".wiring") == Some(&part.layer));
        wiring.map_or(Ok(Vec::new()), |wiring| Ok(wiring.apply(genome)?.1)).map(Axis)
    }
}

/// Where the last of these `steps` were in a cache that had the second of `heights` for its entries.
fn entries([new, old]: [usize; 2], window: usize, steps: usize) -> Axis {
    let mut axis = vec![None; new];
    (steps - new.min(old)..steps).for_each(|step| axis[step % window] = Some(step % old));
    Axis(axis)
}
