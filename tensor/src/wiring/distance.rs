//! Aligning the genes of two wirings, and their compatibility distance.
//!
//! Nodes match by their ids and links by their ends. Both lists are sorted by those, so one pass aligns them.

use std::cmp::Ordering;

use super::{Link, Node, Wiring};

/// What the mean difference of matching genes counts beside one gene without a match, as in Stanley and Miikkulainen (2002).
const VALUE_SHARE: f32 = 0.4;

/// Each key of two ascending lists, with its item on either side.
fn aligned<T, K: Ord>(
    [mut ours, mut theirs]: [&[T]; 2],
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = [Option<&T>; 2]> {
    std::iter::from_fn(move || {
        let order = match (ours.first(), theirs.first()) {
            (None, None) => return None,
            (Some(a), Some(b)) => key(a).cmp(&key(b)),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        };
        let first = if order.is_le() { ours.split_off_first() } else { None };
        Some([first, if order.is_ge() { theirs.split_off_first() } else { None }])
    })
}

/// The same for only the keys that both have. Sorting members into species spends its time here.
#[inline(always)]
fn each_match<T, K: Ord>([ours, theirs]: [&[T]; 2], key: impl Fn(&T) -> K, mut visit: impl FnMut(&T, &T)) {
    let (mut own, mut other) = (0, 0);
    while let (Some(a), Some(b)) = (ours.get(own), theirs.get(other)) {
        let order = key(a).cmp(&key(b));
        if order.is_eq() {
            visit(a, b);
        }
        (own, other) = (own + usize::from(order.is_le()), other + usize::from(order.is_ge()));
    }
}

impl Wiring {
    /// Each node of either wiring, as this one has it and as the `other` does.
    pub fn aligned_nodes<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [Option<&'a Node>; 2]> {
        aligned([&self.nodes, &other.nodes], |node: &Node| node.id)
    }

    /// The same for each link.
    pub fn aligned_links<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [Option<&'a Link>; 2]> {
        aligned([&self.links, &other.links], Link::key)
    }

    /// NEAT's compatibility distance: the nodes and links that only one of the two has, plus 0.4 times the mean difference
    /// of the others. That is the difference of their weights, or of their biases and responses, and 1 more for each other
    /// field that differs.
    pub fn distance(&self, other: &Self) -> f32 {
        let (mut matched, mut differences) = (0, 0.0);
        each_match(
            [&self.nodes, &other.nodes],
            |node: &Node| node.id,
            |a, b| {
                let functions =
                    f32::from(a.activation != b.activation) + f32::from(a.aggregation != b.aggregation);
                differences += (a.bias - b.bias).abs() + (a.response - b.response).abs() + functions;
                matched += 1;
            },
        );
        each_match([&self.links, &other.links], Link::key, |a, b| {
            differences += (a.weight - b.weight).abs() + f32::from(a.is_enabled != b.is_enabled);
            matched += 1;
        });
        let genes = self.nodes.len() + self.links.len() + other.nodes.len() + other.links.len();
        (genes - 2 * matched) as f32 + VALUE_SHARE * differences / matched.max(1) as f32
    }
}
