//! Comparing two wirings.
//!
//! One new node moves all later rows of a table, so tables are not compared row by row. Their genes are aligned first, and the
//! distance is that of the aligned values, among which a gene that one side lacks has zeros.

use std::fmt;

use neurula_tensor::{Tensor, WiringInternals, is_wiring_table};
use serde::Serialize;

use super::Finding;
use crate::{
    figures::significant,
    wiring::{Link, Node, Wiring},
};

/// The most genes that a sentence names, of those added, of those removed and of those changed.
const NAMED: usize = 6;

/// The nodes or the links in which two wirings differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Genes<T> {
    /// Those that only `b` has.
    pub added: Vec<T>,
    /// Those that only `a` has.
    pub removed: Vec<T>,
    /// The others that differ, as `a` and as `b` have them.
    pub changed: Vec<[T; 2]>,
}

impl<T: Copy + PartialEq> Genes<T> {
    fn of<'a>(aligned: impl Iterator<Item = [Option<&'a T>; 2]>) -> Self
    where
        T: 'a,
    {
        let mut genes = Self { added: Vec::new(), removed: Vec::new(), changed: Vec::new() };
        for pair in aligned {
            match pair {
                [Some(&a), Some(&b)] => genes.changed.extend((a != b).then_some([a, b])),
                [a, b] => {
                    genes.removed.extend(a);
                    genes.added.extend(b);
                }
            }
        }
        genes
    }

    fn clauses(
        &self,
        noun: &str,
        name: impl Fn(&T) -> String,
        change: impl Fn(&[T; 2]) -> String,
    ) -> Vec<String> {
        let changed = self.changed.iter().map(|pair| format!("{}{}", name(&pair[0]), change(pair)));
        let lists = [
            self.added.iter().map(&name).collect(),
            self.removed.iter().map(&name).collect(),
            Vec::from_iter(changed),
        ];
        let clause = |(verb, names): (&str, Vec<String>)| {
            let (count, shown) = (names.len(), names[..names.len().min(NAMED)].join(", "));
            let rest = if count > NAMED { format!(" and {} more", count - NAMED) } else { String::new() };
            (count > 0).then(|| format!("{verb} {noun}{} {shown}{rest}", if count > 1 { "s" } else { "" }))
        };
        ["added", "removed", "changed"].into_iter().zip(lists).filter_map(clause).collect()
    }
}

/// Whether both are tables of wirings, which may have unlike room.
pub fn are_tables(name: &str, tensors: [&Tensor; 2]) -> bool {
    tensors.iter().all(|tensor| is_wiring_table(name, tensor.shape()))
}

/// The aligned values of two tables, and what differs between them. A damaged one is as far from the other as opposites are.
pub fn compare(name: &str, tables: [&Tensor; 2]) -> ([Tensor; 2], Option<Finding>) {
    let tensor = |values: &[f32]| Tensor::new(&[values.len()], values).expect("they fill the shape");
    let damaged = |cause: String| {
        let finding = Finding::Damaged { tensor: name.to_owned(), cause };
        ([tensor(&[1.0]), tensor(&[-1.0])], Some(finding))
    };
    let (a, b) = match tables.map(|table| Wiring::from_table(&table.to_vec())) {
        [Ok(a), Ok(b)] => (a, b),
        [Err(error), _] => return damaged(format!("in a, {error}")),
        [_, Err(error)] => return damaged(format!("in b, {error}")),
    };
    let ends = [&a, &b].map(|own| [own.inputs() as f32, own.outputs() as f32, own.is_recurrent().into()]);
    let values = |side: usize| {
        let nodes = a.aligned_nodes(&b).flat_map(|pair| {
            let first = pair[0].or(pair[1]).expect("one side has it");
            let is_alike =
                |node: &Node| (node.activation, node.aggregation) == (first.activation, first.aggregation);
            pair[side]
                .map_or([0.0; 3], |node| [if is_alike(node) { 1.0 } else { -1.0 }, node.bias, node.response])
        });
        let link = |link: &Link| [if link.is_enabled { 1.0 } else { -1.0 }, link.weight];
        let values = Vec::from_iter(
            nodes.chain(a.aligned_links(&b).flat_map(|pair| pair[side].map_or([0.0; 2], link))),
        );
        // Wirings of unlike layers differ even if their genes do not.
        tensor(&[&values[..], if ends[0] == ends[1] { &[] } else { &ends[side] }].concat())
    };
    let finding = (a.nodes() != b.nodes() || a.links() != b.links()).then(|| Finding::Rewired {
        tensor: name.to_owned(),
        compatibility: a.distance(&b),
        nodes: Genes::of(a.aligned_nodes(&b)),
        links: Genes::of(a.aligned_links(&b)),
    });
    ([0, 1].map(values), finding)
}

pub fn describe(
    f: &mut fmt::Formatter<'_>,
    tensor: &str,
    distance: f32,
    nodes: &Genes<Node>,
    links: &Genes<Link>,
) -> fmt::Result {
    let functions = |[a, b]: &[Node; 2]| match (a.activation == b.activation, a.aggregation == b.aggregation)
    {
        (true, true) => String::new(),
        (false, _) => format!(" (now {})", b.activation),
        (true, false) => format!(" (now {})", b.aggregation),
    };
    let switch = |[a, b]: &[Link; 2]| match (a.is_enabled, b.is_enabled) {
        (true, false) => " (disabled)".to_owned(),
        (false, true) => " (enabled)".to_owned(),
        _ => String::new(),
    };
    let mut clauses = nodes.clauses("node", |node| node.id.to_string(), functions);
    clauses.extend(links.clauses("link", |link| format!("{}→{}", link.from, link.to), switch));
    write!(
        f,
        "{tensor} is at a compatibility distance of {}: {}",
        significant(distance.into(), 3),
        clauses.join("; ")
    )
}
