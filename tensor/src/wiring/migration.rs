//! Moving a wiring to a layer with other inputs and outputs.
//!
//! Links follow their inputs and outputs to their new places. A new output has no link, and one that is gone stays as a
//! hidden node if another node reads it, so the outputs that are kept compute what they did.

use std::collections::{HashMap, HashSet};

use super::{Link, Node, Wiring, WiringRules};
use crate::{INTEGERS, Noise, Result};

impl WiringRules {
    /// `old` as a wiring of this layer, and for each of its nodes the place that it had among the old ones. `inputs` and
    /// `outputs` have the old number of each new one.
    pub fn migrate(
        &self,
        old: &Wiring,
        [inputs, outputs]: [&[Option<usize>]; 2],
    ) -> Result<(Wiring, Vec<Option<usize>>)> {
        let kept = |axis: &[Option<usize>], count: usize| {
            Vec::from_iter(
                (0..).zip(axis).filter_map(|(new, old)| Some((old.filter(|&old| old < count)? as i32, new))),
            )
        };
        // By old id.
        let mut ids = HashMap::<i32, i32>::from_iter(kept(outputs, old.outputs));
        let mut nodes = Vec::from_iter((0..self.outputs as i32).map(|id| self.new_node(id)));
        ids.extend(kept(inputs, old.inputs).into_iter().map(|(old, new)| (!old, !new)));

        let mut taken: HashSet<_> = old.nodes.iter().map(|node| node.id).collect();
        let mut places = HashMap::new();
        for (place, node) in old.nodes.iter().enumerate() {
            let is_output = (node.id as usize) < old.outputs;
            if let Some(&id) = ids.get(&node.id) {
                nodes[id as usize] = Node { id, ..*node };
            } else if !is_output || old.links.iter().any(|link| link.from == node.id && link.to != node.id) {
                let is_free = !is_output && node.id as usize >= self.outputs;
                let id = if is_free { node.id } else { hidden_id(node.id, &mut taken) };
                ids.insert(node.id, id);
                nodes.push(Node { id, ..*node });
            }
            places.extend(ids.get(&node.id).map(|&id| (id, place)));
        }
        let follow =
            |link: &Link| Some(Link { from: *ids.get(&link.from)?, to: *ids.get(&link.to)?, ..*link });
        let links = old.links.iter().filter_map(follow).collect();
        let wiring =
            Wiring::sorted([self.inputs, self.outputs], self.is_recurrent, nodes, links, old.skipped)
                .checked()?;
        self.require(&wiring)?;
        let places = wiring.nodes.iter().map(|node| places.get(&node.id).copied()).collect();
        Ok((wiring, places))
    }
}

/// One that no output has and that is not `taken`. It follows from the `old` id, so the genes of relatives still align.
fn hidden_id(old: i32, taken: &mut HashSet<i32>) -> i32 {
    let (first, count) = (WiringRules::MAX_NODES as u64, (INTEGERS - WiringRules::MAX_NODES) as u64);
    let mut candidates = (0..).map(|attempt| (first + Noise::new(old as u64).bits(attempt) % count) as i32);
    candidates.find(|&id| taken.insert(id)).expect("there are more ids than nodes")
}
