//! One agent's own graph of nodes and links.
//!
//! A `Wiring` is what the host works with, and is valid from its making on. In a genome or a file it is a table of numbers
//! (`table.rs`), and each backend packs it in its own way. `rules.rs` has what a layer allows, and `variation.rs` how a child
//! gets its wiring. It is not the `Graph` of operations, which all agents of a network share.

mod distance;
mod functions;
mod migration;
mod rules;
mod table;
mod variation;

use serde::Serialize;

pub use self::{
    functions::{Aggregation, NodeActivation},
    rules::{Rewiring, WiringRules},
    table::{WIRING_COLUMNS, is_wiring_table},
};
use crate::{Error, INTEGERS, Result, ensure};

/// The most inputs of a wiring. A shader numbers them and the nodes in 15 bits.
const MAX_INPUTS: usize = 1 << 14;

/// It gives `activation(bias + response · aggregation(weight · source))` over its enabled links.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// The outputs are 0, 1 and so on. A hidden node has any higher number below 2²⁴.
    pub id: i32,
    /// Applied last.
    pub activation: NodeActivation,
    /// Joins its links.
    pub aggregation: Aggregation,
    /// Added before the activation.
    pub bias: f32,
    /// The factor on its links. Mutation leaves it alone.
    pub response: f32,
}

impl Node {
    /// One that sums its links, with a response of 1.
    pub fn new(id: i32, activation: NodeActivation, bias: f32) -> Self {
        Self { id, activation, aggregation: Aggregation::Sum, bias, response: 1.0 }
    }
}

/// It takes a value from an input or a node to a node. Its two ends are its identity.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Link {
    /// The id of a node, or -1 for the first input, -2 for the second, and so on.
    pub from: i32,
    /// The id of a node.
    pub to: i32,
    /// The factor on the value.
    pub weight: f32,
    /// One that is not carries nothing, but is still inherited.
    pub is_enabled: bool,
}

impl Link {
    /// One that is enabled.
    pub fn new(from: i32, to: i32, weight: f32) -> Self {
        Self { from, to, weight, is_enabled: true }
    }

    /// What links are sorted by: their targets, and then their sources, with the inputs first.
    fn key(&self) -> u64 {
        let source = if self.from < 0 { !self.from } else { self.from.saturating_add(MAX_INPUTS as i32) };
        u64::from(self.to as u32) << 32 | source as u64
    }
}

/// The structural mutations that were left out, at an agent's birth and at those of its mother's line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// The layer had no room for another node or link.
    pub full: u32,
    /// The link would have closed a cycle in a feed-forward wiring.
    pub cycles: u32,
}

/// The nodes and links that one agent has in a `Topology` layer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wiring {
    inputs: usize,
    outputs: usize,
    is_recurrent: bool,
    nodes: Vec<Node>,
    links: Vec<Link>,
    skipped: Skipped,
}

impl Wiring {
    /// One whose nodes are computed in order of depth. It fails if the links make a cycle, even with a disabled one, if an
    /// output or the end of a link is missing, if a node or a link comes twice, or if a number is not finite.
    pub fn feed_forward(inputs: usize, outputs: usize, nodes: Vec<Node>, links: Vec<Link>) -> Result<Self> {
        Self::sorted([inputs, outputs], false, nodes, links, Skipped::default()).checked()
    }

    /// One whose nodes all read this step's inputs and the last step's nodes. It fails likewise, but may have cycles.
    pub fn recurrent(inputs: usize, outputs: usize, nodes: Vec<Node>, links: Vec<Link>) -> Result<Self> {
        Self::sorted([inputs, outputs], true, nodes, links, Skipped::default()).checked()
    }

    /// By id, so the outputs come first.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// By target, and then by source, with the inputs first.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// How many numbers it takes.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// How many it gives.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// Whether its nodes read the last step's.
    pub fn is_recurrent(&self) -> bool {
        self.is_recurrent
    }

    /// What mutation could not do.
    pub fn skipped(&self) -> Skipped {
        self.skipped
    }

    fn sorted(
        [inputs, outputs]: [usize; 2],
        is_recurrent: bool,
        mut nodes: Vec<Node>,
        mut links: Vec<Link>,
        skipped: Skipped,
    ) -> Self {
        nodes.sort_unstable_by_key(|node| node.id);
        links.sort_unstable_by_key(Link::key);
        Self { inputs, outputs, is_recurrent, nodes, links, skipped }
    }

    fn checked(self) -> Result<Self> {
        let Self { inputs, outputs, nodes, links, .. } = &self;
        require_sizes([*inputs, *outputs], [nodes.len(), links.len()])?;
        for &Node { id, bias, response, .. } in nodes {
            ensure!(
                (0..INTEGERS as i32).contains(&id),
                Invalid,
                "{id} is no node's id, which is from 0 to under 2²⁴"
            );
            ensure!(
                bias.is_finite() && response.is_finite(),
                Invalid,
                "node {id} has the bias {bias} and the response {response}"
            );
        }
        if let Some(pair) = nodes.windows(2).find(|pair| pair[0].id == pair[1].id) {
            return Err(Error::Invalid(format!("node {} comes twice", pair[0].id)));
        }
        if let Some(id) = (0..*outputs as i32).find(|&id| self.place(id).is_none()) {
            return Err(Error::Invalid(format!("it lacks the node of output {id}")));
        }
        for &Link { from, to, weight, .. } in links {
            let has_source = if from < 0 { (!from as usize) < *inputs } else { self.place(from).is_some() };
            ensure!(
                has_source,
                Invalid,
                "the link from {from} to {to} starts at no node, and at none of the {inputs} inputs"
            );
            ensure!(self.place(to).is_some(), Invalid, "the link from {from} to {to} ends at no node");
            ensure!(weight.is_finite(), Invalid, "the link from {from} to {to} has the weight {weight}");
        }
        if let Some(pair) = links.windows(2).find(|pair| pair[0].key() == pair[1].key()) {
            return Err(Error::Invalid(format!(
                "the link from {} to {} comes twice",
                pair[0].from, pair[0].to
            )));
        }
        match self.find_depths() {
            Ok(_) => Ok(self),
            Err(id) => Err(Error::Invalid(format!("it is feed-forward, but node {id} is on a cycle"))),
        }
    }

    fn place(&self, id: i32) -> Option<usize> {
        self.nodes.binary_search_by_key(&id, |node| node.id).ok()
    }

    /// Each node's depth, or the id of one on a cycle.
    fn find_depths(&self) -> Result<Vec<u32>, i32> {
        const UNSEEN: u32 = u32::MAX;
        const OPEN: u32 = u32::MAX - 1;
        // Without a link between two nodes, none waits for another.
        if self.is_recurrent || self.links.iter().all(|link| link.from < 0) {
            return Ok(vec![0; self.nodes.len()]);
        }
        fn visit(wiring: &Wiring, place: usize, depths: &mut [u32]) -> Result<u32, i32> {
            let id = wiring.nodes[place].id;
            match depths[place] {
                UNSEEN => depths[place] = OPEN,
                OPEN => return Err(id),
                depth => return Ok(depth),
            }
            let (first, mut depth) = (wiring.links.partition_point(|link| link.to < id), 0);
            for link in
                wiring.links[first..].iter().take_while(|link| link.to == id).filter(|link| link.from >= 0)
            {
                depth = depth.max(1 + visit(wiring, wiring.source(link.from) - wiring.inputs, depths)?);
            }
            depths[place] = depth;
            Ok(depth)
        }
        let mut depths = vec![UNSEEN; self.nodes.len()];
        (0..depths.len()).try_for_each(|place| visit(self, place, &mut depths).map(drop))?;
        Ok(depths)
    }
}

/// Fails unless a wiring may have so many inputs, outputs, nodes and links.
fn require_sizes([inputs, outputs]: [usize; 2], [nodes, links]: [usize; 2]) -> Result<()> {
    for (what, count, least, most) in [
        ("inputs", inputs, 1, MAX_INPUTS),
        ("outputs", outputs, 1, WiringRules::MAX_NODES),
        ("nodes", nodes, 0, WiringRules::MAX_NODES),
        ("links", links, 0, WiringRules::MAX_LINKS),
    ] {
        ensure!(
            (least..=most).contains(&count),
            Invalid,
            "a wiring has from {least} to {most} {what}, not {count}"
        );
    }
    Ok(())
}

/// What neurula's other crates need of a [`Wiring`], and its users do not.
pub trait WiringInternals: Sized {
    /// From what a backend has stored, which was valid. `skipped` has the fields of [`Skipped`].
    fn unpacked(rules: &WiringRules, nodes: Vec<Node>, links: Vec<Link>, skipped: [u32; 2]) -> Self;

    /// The place of an input or a node that exists, when the nodes follow the inputs.
    fn source(&self, id: i32) -> usize;

    /// For each node, the longest way to it from another. In a recurrent wiring, all are 0.
    fn depths(&self) -> Vec<u32>;

    /// Reads a table, which it checks.
    fn from_table(table: &[f32]) -> Result<Self>;

    /// Fills a table, which must have room for it.
    fn write_table(&self, table: &mut [f32]);

    /// Changes each bias, and then each weight, by its number among those.
    fn edit_values(&mut self, edit: impl FnMut(u64, f32) -> f32);
}

impl WiringInternals for Wiring {
    fn unpacked(rules: &WiringRules, nodes: Vec<Node>, links: Vec<Link>, [full, cycles]: [u32; 2]) -> Self {
        Self::sorted(
            [rules.inputs, rules.outputs],
            rules.is_recurrent,
            nodes,
            links,
            Skipped { full, cycles },
        )
    }

    #[inline]
    fn source(&self, id: i32) -> usize {
        if id < 0 { !id as usize } else { self.inputs + self.place(id).expect("links end at nodes") }
    }

    fn depths(&self) -> Vec<u32> {
        self.find_depths().expect("a feed-forward wiring has no cycle")
    }

    fn from_table(table: &[f32]) -> Result<Self> {
        table::read(table)
    }

    fn write_table(&self, table: &mut [f32]) {
        table::write(self, table);
    }

    fn edit_values(&mut self, mut edit: impl FnMut(u64, f32) -> f32) {
        let biases = self.nodes.iter_mut().map(|node| &mut node.bias);
        for (gene, value) in (0..).zip(biases.chain(self.links.iter_mut().map(|link| &mut link.weight))) {
            *value = edit(gene, *value).clamp(f32::MIN, f32::MAX);
        }
    }
}
