//! A wiring's words in a bank.
//!
//! A slot has room for the layer's capacity, so that a child can be made in any slot without the host. Shaders read only the
//! part that is in use.
//!
//! | Words | Hold |
//! | --- | --- |
//! | 4 | the counts of nodes and of links, and the fields of `Skipped` |
//! | 4 for each node | its bias; its response; its activation, its aggregation in the next byte, and in the high half the place of the node that is computed in this turn; the start of its links, and their end in the high half |
//! | 2 for each link | its weight; the place of its source among the inputs and nodes, bit 15 if it is enabled, and in the high half the place of its target |
//! | 1 for each node | its id |

use neurula_tensor::{Aggregation, Link, Node, NodeActivation, Wiring, WiringInternals, WiringRules};

const ENABLED: u32 = 1 << 15;

/// The words at which the links and the ids start, and at which those end.
pub fn starts(rules: &WiringRules) -> [usize; 3] {
    let links = 4 + 4 * rules.max_nodes;
    let ids = links + (2 * rules.max_links).next_multiple_of(4);
    [links, ids, ids + rules.max_nodes]
}

pub fn pack(rules: &WiringRules, wiring: &Wiring) -> Vec<u32> {
    let ([first_link, first_id, end], nodes, links) = (starts(rules), wiring.nodes(), wiring.links());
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
            [wiring.source(link.from), wiring.source(link.to) - rules.inputs].map(|place| place as u32);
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

pub fn unpack(rules: &WiringRules, words: &[u32]) -> Wiring {
    let [first_link, first_id, _] = starts(rules);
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
