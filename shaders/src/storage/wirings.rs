//! A wiring's words in a bank.
//!
//! Each part has room for more than the wiring has, so that mutations can add to it in place. `pool/wiring_room.rs` chooses
//! that room, and shaders read only what is in use.
//!
//! | Words | Hold |
//! | --- | --- |
//! | 4 | the counts of nodes and of links, and the fields of `Skipped` |
//! | 4 for each node | its bias; its response; its activation, its aggregation in the next byte, and in the high half the place of the node that is computed in this turn; the start of its links, and their end in the high half |
//! | 2 for each link | its weight; the place of its source among the inputs and nodes, bit 15 if it is enabled, and in the high half the place of its target |
//! | 1 for each node | its id |

use neurula_tensor::{Aggregation, Link, Node, NodeActivation, Wiring, WiringInternals, WiringRules};

const ENABLED: u32 = 1 << 15;

/// That of a wiring, or of the room for one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub nodes: usize,
    pub links: usize,
}

impl Size {
    /// The least that holds each of `wirings`.
    pub fn of(wirings: &[Wiring]) -> Self {
        let sizes =
            wirings.iter().map(|wiring| Self { nodes: wiring.nodes().len(), links: wiring.links().len() });
        sizes.fold(Self::default(), Self::max)
    }

    pub fn capacity(rules: &WiringRules) -> Self {
        Self { nodes: rules.max_nodes, links: rules.max_links }
    }

    pub fn max(self, other: Self) -> Self {
        Self { nodes: self.nodes.max(other.nodes), links: self.links.max(other.links) }
    }

    pub fn min(self, other: Self) -> Self {
        Self { nodes: self.nodes.min(other.nodes), links: self.links.min(other.links) }
    }

    pub fn holds(self, other: Self) -> bool {
        self.max(other) == self
    }

    /// The most after so many `breedings`. A child has one parent's graph, and may gain a node with its two links, and a link.
    pub fn after(self, rules: &WiringRules, breedings: usize) -> Self {
        let [nodes, links] = [rules.rewiring.add_node, rules.rewiring.add_link]
            .map(|chance| if chance > 0.0 { breedings } else { 0 });
        Self { nodes: self.nodes + nodes, links: self.links + 2 * nodes + links }.min(Self::capacity(rules))
    }

    /// The words at which the links and the ids start, and at which those end.
    pub fn starts(self) -> [usize; 3] {
        let links = 4 + 4 * self.nodes;
        let ids = links + (2 * self.links).next_multiple_of(4);
        [links, ids, ids + self.nodes]
    }

    pub fn words(self) -> usize {
        self.starts()[2]
    }
}

pub fn pack(room: Size, wiring: &Wiring) -> Vec<u32> {
    assert!(room.holds(Size::of(std::slice::from_ref(wiring))), "the pool has made room");
    let ([first_link, first_id, end], nodes, links) = (room.starts(), wiring.nodes(), wiring.links());
    let (depths, mut order) = (wiring.depths(), Vec::from_iter(0..nodes.len() as u32));
    order.sort_by_key(|&place| depths[place as usize]);
    let mut words = Vec::with_capacity(end);
    words.extend([nodes.len() as u32, links.len() as u32, wiring.skipped().full, wiring.skipped().cycles]);
    for (node, due) in nodes.iter().zip(order) {
        let [first, end] = [node.id, node.id + 1].map(|id| links.partition_point(|link| link.to < id) as u32);
        let functions = node.activation as u32 | (node.aggregation as u32) << 8;
        words.extend([
            node.bias.to_bits(),
            node.response.to_bits(),
            functions | due << 16,
            first | end << 16,
        ]);
    }
    words.resize(first_link, 0);
    for link in links {
        let [source, target] =
            [wiring.source(link.from), wiring.source(link.to) - wiring.inputs()].map(|place| place as u32);
        words.extend([
            link.weight.to_bits(),
            source | if link.is_enabled { ENABLED } else { 0 } | target << 16,
        ]);
    }
    words.resize(first_id, 0);
    words.extend(nodes.iter().map(|node| node.id as u32));
    words.resize(end, 0);
    words
}

pub fn unpack(rules: &WiringRules, room: Size, words: &[u32]) -> Wiring {
    let [first_link, first_id, _] = room.starts();
    let ids = &words[first_id..][..words[0] as usize];
    let node = |(&[bias, response, functions, _], &id): (&[u32; 4], &u32)| {
        let mut node =
            Node::new(id as i32, NodeActivation::ALL[functions as usize & 0xff], f32::from_bits(bias));
        (node.aggregation, node.response) =
            (Aggregation::ALL[functions as usize >> 8 & 0xff], f32::from_bits(response));
        node
    };
    let link = |&[weight, ends]: &[u32; 2]| {
        let source = ends % ENABLED;
        let from = (source as usize).checked_sub(rules.inputs).map_or(!source, |place| ids[place]);
        let mut link = Link::new(from as i32, ids[ends as usize >> 16] as i32, f32::from_bits(weight));
        link.is_enabled = ends & ENABLED != 0;
        link
    };
    let nodes = words[4..].as_chunks().0.iter().zip(ids).map(node);
    let links = words[first_link..].as_chunks().0[..words[1] as usize].iter().map(link);
    Wiring::unpacked(rules, nodes.collect(), links.collect(), [words[2], words[3]])
}
