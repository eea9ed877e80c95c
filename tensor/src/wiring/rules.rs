//! What all the wirings of one layer have in common: their widths, their room, their functions and how they change.
//!
//! Kernels are made for these, and follow a wiring's indices without checking them. So a table passes through
//! `WiringRules::read` before any backend stores it.

use serde::{Deserialize, Serialize};

use super::{Aggregation, Link, Node, NodeActivation, Skipped, WIRING_COLUMNS, Wiring, require_sizes, table};
use crate::{Error, Noise, Result, ensure};

/// The chance of each structural mutation, whenever a wiring is mutated. They are tried in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rewiring {
    /// A hidden node goes, with its links: 0.01.
    pub remove_node: f32,
    /// A link goes: 0.03.
    pub remove_link: f32,
    /// An enabled link is disabled, and a new node between its ends takes its place: 0.03.
    pub add_node: f32,
    /// Two ends that had no link get one, with a weight within ±1: 0.3.
    pub add_link: f32,
    /// A link is disabled, or enabled again: 0.01.
    pub toggle_link: f32,
    /// A node takes another of the layer's activations, if that has several: 0.02.
    pub change_activation: f32,
}

impl Default for Rewiring {
    fn default() -> Self {
        Self {
            remove_node: 0.01,
            remove_link: 0.03,
            add_node: 0.03,
            add_link: 0.3,
            toggle_link: 0.01,
            change_activation: 0.02,
        }
    }
}

/// A `Topology` layer, as backends see it.
#[derive(Clone, Debug, PartialEq)]
pub struct WiringRules {
    /// As [`Wiring::inputs`].
    pub inputs: usize,
    /// As [`Wiring::outputs`].
    pub outputs: usize,
    /// As [`Wiring::is_recurrent`].
    pub is_recurrent: bool,
    /// The most nodes, with the outputs.
    pub max_nodes: usize,
    /// The most links, with the disabled ones.
    pub max_links: usize,
    /// Those that a node may have. A new one has the first.
    pub activations: Vec<NodeActivation>,
    /// Likewise.
    pub aggregations: Vec<Aggregation>,
    /// How wirings mutate.
    pub rewiring: Rewiring,
}

impl WiringRules {
    /// The most that any layer has room for.
    pub const MAX_NODES: usize = 1 << 10;
    /// Likewise.
    pub const MAX_LINKS: usize = 1 << 14;

    /// Fails if an option is out of range.
    pub fn check(&self) -> Result<()> {
        require_sizes([self.inputs, self.outputs], [self.max_nodes, self.max_links])?;
        ensure!(
            self.max_nodes >= self.outputs,
            Invalid,
            "{} nodes are too few for {} outputs",
            self.max_nodes,
            self.outputs
        );
        ensure!(
            are_distinct(&self.activations) && are_distinct(&self.aggregations),
            Invalid,
            "it needs at least one activation and one aggregation, and none of them twice"
        );
        for chance in self.chances() {
            ensure!(
                (0.0..=1.0).contains(&chance),
                Invalid,
                "the chance of a rewiring must be from 0 to 1, not {chance}"
            );
        }
        Ok(())
    }

    /// The fields of its [`Rewiring`], in order.
    pub fn chances(&self) -> [f32; 6] {
        let Rewiring { remove_node, remove_link, add_node, add_link, toggle_link, change_activation } =
            self.rewiring;
        [remove_node, remove_link, add_node, add_link, toggle_link, change_activation]
    }

    /// That of a wiring's tensor.
    pub fn shape(&self) -> [usize; 2] {
        [1 + self.max_nodes + self.max_links, WIRING_COLUMNS]
    }

    /// The numbers that an agent keeps for its nodes: as many whole rows of outputs as hold them all.
    pub fn state_length(&self) -> usize {
        self.max_nodes.next_multiple_of(self.outputs)
    }

    /// The links of a wiring that has grown a little, for estimates of time and memory.
    pub fn usual_links(&self) -> usize {
        (self.inputs * self.outputs + 64).min(self.max_links)
    }

    /// The wiring in the table of the tensor with this `name`, if it is whole and the layer can run it.
    pub fn read(&self, name: &str, table: &[f32]) -> Result<Wiring> {
        let wiring = table::read(table).and_then(|wiring| self.require(&wiring).map(|()| wiring));
        wiring.map_err(|error| Error::Invalid(format!("`{name}` is no wiring for its layer: {error}")))
    }

    /// Fails unless the layer can run `wiring`.
    pub fn require(&self, wiring: &Wiring) -> Result<()> {
        let describe = |inputs: usize, outputs: usize, is_recurrent: bool| {
            format!(
                "{}, with {inputs} inputs and {outputs} outputs",
                if is_recurrent { "recurrent" } else { "feed-forward" }
            )
        };
        ensure!(
            (wiring.inputs, wiring.outputs, wiring.is_recurrent)
                == (self.inputs, self.outputs, self.is_recurrent),
            Invalid,
            "it is {}, but the layer is {}",
            describe(wiring.inputs, wiring.outputs, wiring.is_recurrent),
            describe(self.inputs, self.outputs, self.is_recurrent)
        );
        let (nodes, links) = (wiring.nodes.len(), wiring.links.len());
        ensure!(
            nodes <= self.max_nodes && links <= self.max_links,
            Invalid,
            "it has {nodes} nodes and {links} links, but the layer has room for {} and {}",
            self.max_nodes,
            self.max_links
        );
        for Node { id, activation, aggregation, .. } in &wiring.nodes {
            ensure!(
                self.activations.contains(activation),
                Invalid,
                "node {id} has `{activation}`, which is not among the layer's activations"
            );
            ensure!(
                self.aggregations.contains(aggregation),
                Invalid,
                "node {id} has `{aggregation}`, which is not among the layer's aggregations"
            );
        }
        Ok(())
    }

    /// A random wiring with no hidden node. Every input is linked to every output, or if there is no room for that, an even
    /// share of those pairs is. Its weights are drawn as a linear layer's, and its biases are 0.
    pub fn founder(&self, noise: Noise) -> Wiring {
        let (bound, pairs) = ((self.inputs as f32).sqrt().recip(), self.inputs * self.outputs);
        let draw = |gene: usize| bound * (2.0 * noise.uniform(gene as u64) - 1.0);
        let nodes = (0..self.outputs).map(|id| self.new_node(id as i32));
        let count = pairs.min(self.max_links);
        let links = (0..count).map(|number| {
            let (first, end) = (number * pairs / count, (number + 1) * pairs / count);
            let pair = first
                + if end > first + 1 {
                    noise.fork(0).bits(number as u64) as usize % (end - first)
                } else {
                    0
                };
            Link::new(!((pair % self.inputs) as i32), (pair / self.inputs) as i32, draw(number))
        });
        Wiring::sorted(
            [self.inputs, self.outputs],
            self.is_recurrent,
            nodes.collect(),
            links.collect(),
            Skipped::default(),
        )
    }

    pub(super) fn new_node(&self, id: i32) -> Node {
        Node { aggregation: self.aggregations[0], ..Node::new(id, self.activations[0], 0.0) }
    }
}

fn are_distinct<T: PartialEq>(items: &[T]) -> bool {
    !items.is_empty() && items.iter().enumerate().all(|(index, item)| !items[..index].contains(item))
}
