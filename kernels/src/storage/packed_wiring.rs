//! A wiring, packed for the kernel that runs it.
//!
//! Each is one allocation of just its own size, so memory and time follow what an agent has grown. Its nodes are sorted by depth,
//! and then by their number of enabled links, the most first. Up to sixteen of one depth make a group, with a lane for each. A
//! group's links are stored in rounds: the first link of each node, then the second of each that has one, and so on. A round
//! thus fills the first lanes of a vector, and needs neither padding nor targets.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use neurula_tensor::{Aggregation, Link, Node, NodeActivation, Wiring, WiringInternals, WiringRules};

use crate::simd::vector::{LANES, LINE, Lines};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    nodes: u16,
    /// The enabled ones.
    links: u16,
    groups: u16,
    rounds: u16,
    /// A bit for each activation that some node has.
    pub activations: u32,
    /// Unless it is 0, some node's is not the sum.
    pub has_aggregations: u32,
}

/// The lanes that are looked up together without AVX-512. The sources end in as many zeros, so that those past a round name no far place.
pub const HALF: usize = LANES / 2;
const HEAD_WORDS: usize = size_of::<Head>() / 4;

impl Head {
    /// The word at which each of the [`Parts`] starts.
    #[inline(always)]
    fn starts(self) -> [usize; 9] {
        let [nodes, links, groups, rounds] =
            [self.nodes, self.links, self.groups, self.rounds].map(usize::from);
        let mut end = 0;
        [
            HEAD_WORDS,
            groups,
            rounds.div_ceil(4),
            nodes.div_ceil(2),
            (links + HALF).div_ceil(2),
            links,
            nodes,
            nodes,
            nodes,
        ]
        .map(|words| {
            end += words;
            end
        })
    }
}

/// It is empty in a slot that has never been written.
#[derive(Clone, Default)]
pub struct PackedWiring {
    words: Box<[u32]>,
    /// Those that a step reads.
    hot_words: u32,
}

/// The parts of a [`PackedWiring`]. From `places` on, each runs on into what follows, for at least a vector.
pub struct Parts<'a> {
    pub head: Head,
    /// The nodes and the rounds of each.
    pub groups: &'a [[u16; 2]],
    /// The links in each.
    pub rounds: &'a [u8],
    /// Where each node has been sorted to.
    pub places: &'a [u16],
    /// By link. They count the inputs, and then the nodes: in their new places, or if it is recurrent in the order of their ids.
    pub sources: &'a [u16],
    pub weights: &'a [f32],
    /// By place.
    pub responses: &'a [f32],
    pub biases: &'a [f32],
    /// The activation, and the aggregation in the next byte.
    pub functions: &'a [u32],
    /// The fields of `Skipped`, the number of disabled links, each node's id, and those links' ends and weights.
    cold: &'a [u32],
}

impl Parts<'_> {
    #[inline(always)]
    pub fn nodes(&self) -> usize {
        self.head.nodes.into()
    }
}

impl PackedWiring {
    pub fn new(wiring: &Wiring) -> Self {
        let (nodes, inputs, depths) = (wiring.nodes(), wiring.inputs(), wiring.depths());
        let (mut enabled, mut rest) = (Vec::with_capacity(wiring.links().len()), wiring.links());
        // Each node's number, and its part of `enabled`.
        let mut order = Vec::from_iter(nodes.iter().enumerate().map(|(number, node)| {
            let own = rest.split_off(..rest.iter().take_while(|link| link.to == node.id).count());
            let first = enabled.len();
            enabled.extend(own.into_iter().flatten().filter(|link| link.is_enabled));
            (number, first..enabled.len())
        }));
        order.sort_unstable_by_key(|(number, links)| (depths[*number], Reverse(links.len()), *number));
        let groups =
            || order.chunk_by(|a, b| depths[a.0] == depths[b.0]).flat_map(|level| level.chunks(LANES));
        let head = Head {
            nodes: nodes.len() as u16,
            links: enabled.len() as u16,
            groups: groups().count() as u16,
            rounds: groups().map(|group| group[0].1.len() as u16).sum(),
            activations: nodes.iter().fold(0, |all, node| all | 1 << node.activation as u32),
            has_aggregations: nodes.iter().any(|node| node.aggregation != Aggregation::Sum).into(),
        };
        let (starts, disabled) = (head.starts(), wiring.links().len() - enabled.len());
        let mut words = vec![0; starts[8] + (3 + nodes.len() + 3 * disabled).max(LANES)];
        let ranges =
            std::array::from_fn(|part| starts[part]..starts.get(part + 1).copied().unwrap_or(words.len()));
        words[..HEAD_WORDS].copy_from_slice(cast_slice(&[head]));
        let [sizes, rounds, places, sources, weights, responses, biases, functions, cold]: [&mut [u32]; 9] =
            words.get_disjoint_mut(ranges).expect("the parts follow each other");
        let (places, sources): (&mut [u16], &mut [u16]) = (cast_slice_mut(places), cast_slice_mut(sources));
        for (place, &(number, _)) in order.iter().enumerate() {
            let Node { activation, aggregation, bias, response, .. } = nodes[number];
            (places[number], responses[place], biases[place]) =
                (place as u16, response.to_bits(), bias.to_bits());
            functions[place] = activation as u32 | (aggregation as u32) << 8;
        }
        let (mut rounds, mut done) = (cast_slice_mut::<_, u8>(rounds).iter_mut(), 0);
        for (group, size) in groups().zip(sizes) {
            *size = bytemuck::cast([group.len() as u16, group[0].1.len() as u16]);
            for (round, count) in (0..group[0].1.len()).zip(&mut rounds) {
                for (_, links) in group.iter().take_while(|(_, links)| round < links.len()) {
                    let link: &Link = enabled[links.start + round];
                    let source = wiring.source(link.from);
                    let moved = source.checked_sub(inputs).filter(|_| !wiring.is_recurrent());
                    sources[done] = moved.map_or(source as u16, |node| inputs as u16 + places[node]);
                    (weights[done], *count, done) = (link.weight.to_bits(), *count + 1, done + 1);
                }
            }
        }
        let counts = [wiring.skipped().full, wiring.skipped().cycles, disabled as u32];
        let links = wiring
            .links()
            .iter()
            .filter(|link| !link.is_enabled)
            .flat_map(|link| [link.from as u32, link.to as u32, link.weight.to_bits()]);
        cold.iter_mut()
            .zip(counts.into_iter().chain(nodes.iter().map(|node| node.id as u32)).chain(links))
            .for_each(|(word, own)| *word = own);
        Self { words: words.into(), hot_words: starts[8] as u32 }
    }

    #[inline(always)]
    pub fn parts(&self) -> Parts<'_> {
        let head: Head =
            bytemuck::cast(*self.words.first_chunk::<HEAD_WORDS>().expect("the slot has been written"));
        let [groups, rounds, places, sources, weights, responses, biases, functions, cold] = head.starts();
        let words = &self.words[..];
        Parts {
            head,
            groups: cast_slice(&words[groups..rounds]),
            rounds: cast_slice(&words[rounds..places]),
            places: cast_slice(&words[places..]),
            sources: cast_slice(&words[sources..]),
            weights: cast_slice(&words[weights..]),
            responses: cast_slice(&words[responses..]),
            biases: cast_slice(&words[biases..]),
            functions: &words[functions..],
            cold: &words[cold..],
        }
    }

    #[inline(always)]
    pub fn lines(&self) -> Lines {
        Lines { next: self.words.as_ptr().cast(), left: 4 * self.hot_words as usize / LINE + 2 }
    }

    pub fn unpack(&self, rules: &WiringRules) -> Wiring {
        let parts = self.parts();
        let (&[full, cycles, disabled], rest) = parts.cold.split_first_chunk().expect("it has its counts");
        let (ids, rest) = rest.split_at(parts.nodes());
        let mut sorted_ids = vec![0; ids.len()];
        let node = |(&id, &place): (&u32, &u16)| {
            let (place, functions) = (usize::from(place), parts.functions[usize::from(place)] as usize);
            let mut node = Node::new(id as i32, NodeActivation::ALL[functions & 0xff], parts.biases[place]);
            (node.aggregation, node.response) = (Aggregation::ALL[functions >> 8], parts.responses[place]);
            sorted_ids[place] = id;
            node
        };
        let nodes = ids.iter().zip(parts.places).map(node).collect();
        let source_ids = if rules.is_recurrent { ids } else { &sorted_ids };
        let (mut links, mut rounds, mut first) = (Vec::new(), parts.rounds.iter(), 0);
        for &[size, count] in parts.groups {
            for lane in rounds.by_ref().take(count.into()).flat_map(|&filled| 0..usize::from(filled)) {
                let source = parts.sources[links.len()];
                let from = usize::from(source)
                    .checked_sub(rules.inputs)
                    .map_or(!u32::from(source), |node| source_ids[node]);
                links.push(Link::new(
                    from as i32,
                    sorted_ids[first + lane] as i32,
                    parts.weights[links.len()],
                ));
            }
            first += usize::from(size);
        }
        for &[from, to, weight] in &rest.as_chunks().0[..disabled as usize] {
            let mut link = Link::new(from as i32, to as i32, f32::from_bits(weight));
            link.is_enabled = false;
            links.push(link);
        }
        Wiring::unpacked(rules, nodes, links, [full, cycles])
    }
}
