//! Who descends from whom, as far as it has led to the living.
//!
//! The tree follows mothers. With fathers too, nearly everyone who ever bred would stay an ancestor of someone. A death removes
//! its agent unless that has descendants, and with it the ancestors who have no others.

use std::{collections::BTreeMap, fmt::Write};

use bevy_ecs::{lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_runtime::Descent;
use serde::{Deserialize, Serialize};

use crate::resources::lifecycle_queue::queue_ancestry;

/// On a network: keeps its living agents' mothers, their mothers and so on, from the next births on. Branches that have died
/// out are forgotten. A clone of the network has none.
#[derive(Component, Debug, Default)]
#[component(on_insert = restart, on_discard = queue_ancestry, clone_behavior = Ignore)]
#[cfg_attr(
    feature = "reflect",
    derive(bevy_reflect::Reflect),
    reflect(Component, Debug, from_reflect = false)
)]
pub struct FamilyTree(#[cfg_attr(feature = "reflect", reflect(ignore))] pub(crate) Pedigree);

fn restart(mut world: DeferredWorld<'_>, context: HookContext) {
    world.get_mut::<FamilyTree>(context.entity).into_iter().for_each(|mut tree| tree.0 = Pedigree::default());
    queue_ancestry(world, context);
}

impl FamilyTree {
    /// How many it holds, living and dead.
    pub fn len(&self) -> usize {
        self.0.individuals.len()
    }

    /// Whether it holds no one.
    pub fn is_empty(&self) -> bool {
        self.0.individuals.is_empty()
    }

    /// The tree in Newick's format. Labels are `Lineage` ids, and a branch is as long as the ticks between two births. The
    /// founders hang from one root that has no label.
    pub fn to_newick(&self) -> String {
        /// What is left to write, the next last. A line of descent is too long for recursion.
        enum Part {
            Subtree(u64),
            Label(u64),
            Comma,
        }
        let (individuals, mut children) = (&self.0.individuals, BTreeMap::<_, Vec<_>>::new());
        individuals.iter().for_each(|(&number, own)| children.entry(own.mother).or_default().push(number));
        let list = |numbers: Vec<u64>| {
            numbers.into_iter().rev().flat_map(|number| [Part::Comma, Part::Subtree(number)]).skip(1)
        };
        let (mut parts, mut text) =
            (Vec::from_iter(list(children.remove(&None).unwrap_or_default())), String::from("("));
        while let Some(part) = parts.pop() {
            match part {
                Part::Comma => text.push(','),
                Part::Subtree(number) => {
                    parts.push(Part::Label(number));
                    if let Some(own) = children.remove(&Some(number)) {
                        text.push('(');
                        parts.extend(list(own));
                    }
                }
                Part::Label(number) => {
                    let own = &individuals[&number];
                    let since = own
                        .mother
                        .and_then(|mother| individuals.get(&mother))
                        .map_or(0, |mother| mother.born);
                    let end = if own.children > 0 { ")" } else { "" };
                    write!(text, "{end}{}:{}", own.id, own.born.saturating_sub(since))
                        .expect("a string takes any text");
                }
            }
        }
        text + ");\n"
    }

    /// The tree as a phylogeny of the ALife data standard: the columns `id`, `ancestor_list`, `origin_time` and
    /// `destruction_time`, which is empty for the living. `id` counts births, and the last column, `lineage`, has `Lineage` ids.
    pub fn to_csv(&self) -> String {
        let mut text = String::from("id,ancestor_list,origin_time,destruction_time,lineage\n");
        for (number, Individual { id, mother, born, died, .. }) in &self.0.individuals {
            let mother = mother.map_or("none".to_owned(), |mother| mother.to_string());
            let died = died.map(|tick| tick.to_string()).unwrap_or_default();
            writeln!(text, "{number},[{mother}],{born},{died},{id}").expect("a string takes any text");
        }
        text
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Individual {
    id: u64,
    mother: Option<u64>,
    born: u64,
    died: Option<u64>,
    /// Those that are in the tree.
    children: u32,
}

/// All that a [`FamilyTree`] knows. Individuals are numbered by birth, since a creature that is brought in twice has one id.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pedigree {
    /// Whether it has taken in the agents that lived before it.
    pub is_started: bool,
    births: u64,
    individuals: BTreeMap<u64, Individual>,
    /// By row.
    numbers: Vec<Option<u64>>,
}

neurula_tensor::debug_fields!(Pedigree: births);

impl Pedigree {
    /// Adds a newborn in `row`, which may be that of a parent who has died in this `tick`.
    pub fn add(&mut self, row: u32, mother: Option<u32>, descent: Descent, tick: u64) {
        let mother = mother.and_then(|row| *self.numbers.get(row as usize)?);
        mother
            .and_then(|mother| self.individuals.get_mut(&mother))
            .into_iter()
            .for_each(|mother| mother.children += 1);
        self.remove(row, tick);
        self.individuals.insert(
            self.births,
            Individual { id: descent.id, mother, born: descent.birth_tick, died: None, children: 0 },
        );
        self.numbers.resize(self.numbers.len().max(row as usize + 1), None);
        self.numbers[row as usize] = Some(self.births);
        self.births += 1;
    }

    pub fn remove(&mut self, row: u32, tick: u64) {
        let mut next = self.numbers.get_mut(row as usize).and_then(Option::take);
        next.and_then(|number| self.individuals.get_mut(&number))
            .into_iter()
            .for_each(|own| own.died = Some(tick));
        while let Some(number) = next.filter(|number| {
            self.individuals.get(number).is_some_and(|own| own.died.is_some() && own.children == 0)
        }) {
            next = self.individuals.remove(&number).and_then(|own| own.mother);
            let mother = next.and_then(|mother| self.individuals.get_mut(&mother));
            mother.into_iter().for_each(|mother| mother.children = mother.children.saturating_sub(1));
        }
    }
}
