//! Species that last, kept up as agents are born and die.
//!
//! A species has the genome of its first member as its type. Reading a genome costs far more than a birth, most of all on a
//! GPU, so each agent carries an estimate of its squared distance from that type, to which a child adds the variance of its
//! mutations. Only a founder, a hybrid and a child whose estimate passes the threshold are measured.

use std::{collections::BTreeMap, sync::Arc};

use bevy_ecs::{lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_tensor::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::resources::lifecycle_queue::queue_ancestry;

/// The most species that live at once. Each measured newborn may be compared with them all.
const MAX_SPECIES: usize = 256;
/// What an automatic threshold loses in a generation with too few species.
const DECAY: f32 = 0.3;
/// What it gains for each newborn that is beyond it when there are enough.
const RISE: f32 = 1.02;

/// The species that an agent was born into, if its network has [`Speciation`]. A network never uses an id twice.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, PartialEq))]
#[component(immutable, clone_behavior = Ignore)]
pub struct Species(pub u32);

/// A species that has living members.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LivingSpecies {
    /// Its id.
    pub species: Species,
    /// That of its first member's mother, which may have died out.
    pub parent: Option<Species>,
    /// The tick in which it began.
    pub since: u64,
    /// How many members it has.
    pub size: usize,
    #[serde(rename = "type")]
    type_genome: TypeGenome,
}

#[derive(Clone, Serialize, Deserialize)]
struct TypeGenome(Arc<[f32]>);

neurula_tensor::debug_fields!(TypeGenome);

/// On a network: sorts its agents that have genomes of their own into [`Species`], from the next births on.
///
/// A child is of its mother's species, unless it has drifted beyond a threshold from that species' first member. It then joins
/// the nearest species within the threshold, or founds one. Distances are those of [`Genome::distance`](crate::dna::Genome::distance).
/// A founder whose genome holds NaN gets none. Inserting another sorts everyone anew, and a clone of the network has none.
#[derive(Component, Debug)]
#[component(on_insert = restart, on_discard = queue_ancestry, clone_behavior = Ignore)]
#[cfg_attr(
    feature = "reflect",
    derive(bevy_reflect::Reflect),
    reflect(Component, Debug, from_reflect = false)
)]
pub struct Speciation(#[cfg_attr(feature = "reflect", reflect(ignore))] pub(crate) Census);

fn restart(mut world: DeferredWorld<'_>, context: HookContext) {
    if let Some(mut speciation) = world.get_mut::<Speciation>(context.entity) {
        speciation.0 = Census::new(speciation.0.rule);
    }
    queue_ancestry(world, context);
}

impl Default for Speciation {
    fn default() -> Self {
        Self::about(8)
    }
}

impl Speciation {
    /// Keeps moving the threshold so that about this many species live, from 1 to 128. The default is 8.
    pub fn about(species: usize) -> Self {
        Self(Census::new(Rule::About(species)))
    }

    /// With a threshold that stays. While 256 species live, a newborn joins the nearest however far that is.
    pub fn fixed(threshold: f32) -> Self {
        Self(Census::new(Rule::Fixed(threshold)))
    }

    /// The present threshold.
    pub fn threshold(&self) -> f32 {
        self.0.threshold
    }

    /// The species that live, the oldest first.
    pub fn living(&self) -> impl ExactSizeIterator<Item = &LivingSpecies> {
        self.0.living.values()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Rule {
    About(usize),
    Fixed(f32),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Member {
    species: Species,
    /// The estimate of its squared distance from its species' type.
    drift: f32,
}

/// All that a [`Speciation`] knows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Census {
    rule: Rule,
    /// Whether it has taken in the agents that lived before it.
    pub is_started: bool,
    threshold: f32,
    pub founded: u32,
    living: BTreeMap<Species, LivingSpecies>,
    /// By row.
    members: Vec<Option<Member>>,
    population: usize,
}

neurula_tensor::debug_fields!(Census: threshold, living);

/// The distance between two genomes.
pub type Measure<'a> = &'a dyn Fn(&[f32], &[f32]) -> Result<f32>;

impl Census {
    fn new(rule: Rule) -> Self {
        let (threshold, (living, members)) =
            (if let Rule::Fixed(threshold) = rule { threshold } else { 0.0 }, Default::default());
        Self { rule, is_started: false, threshold, founded: 0, living, members, population: 0 }
    }

    pub fn check(&self) -> Result<()> {
        match self.rule {
            Rule::About(count) => {
                ensure!(
                    (1..=MAX_SPECIES / 2).contains(&count),
                    Invalid,
                    "its `Speciation` can aim at 1 to {} species, not {count}",
                    MAX_SPECIES / 2
                );
            }
            Rule::Fixed(threshold) => {
                ensure!(
                    threshold >= 0.0,
                    Invalid,
                    "the threshold of its `Speciation` must be 0 or more, not {threshold}"
                );
            }
        }
        Ok(())
    }

    fn member(&self, row: u32) -> Option<Member> {
        *self.members.get(row as usize)?
    }

    pub fn species(&self, row: u32) -> Option<Species> {
        self.member(row).map(|member| member.species)
    }

    /// Puts `member` in `row`, in the place of whoever was there.
    fn set(&mut self, row: u32, member: Option<Member>) {
        self.members.resize(self.members.len().max(row as usize + 1), None);
        let old = std::mem::replace(&mut self.members[row as usize], member);
        self.population =
            (self.population + usize::from(member.is_some())).saturating_sub(old.is_some().into());
        member
            .and_then(|new| self.living.get_mut(&new.species))
            .into_iter()
            .for_each(|living| living.size += 1);
        if let Some(living) = old.and_then(|old| self.living.get_mut(&old.species)) {
            living.size = living.size.saturating_sub(1);
            if let (0, species) = (living.size, living.species) {
                self.living.remove(&species);
            }
        }
    }

    pub fn remove(&mut self, row: u32) {
        self.set(row, None);
    }

    /// Has the next child of an agent whose genome was edited be measured.
    pub fn doubt(&mut self, row: u32) {
        self.members
            .get_mut(row as usize)
            .into_iter()
            .flatten()
            .for_each(|member| member.drift = f32::INFINITY);
    }

    /// Gives a newborn its mother's species, and returns whether it must be [measured](Census::classify). Its mutations have
    /// this `variance`.
    pub fn inherit(&mut self, row: u32, parents: Option<[u32; 2]>, variance: f32) -> bool {
        let [mother, father] = parents.map_or([None; 2], |rows| rows.map(|row| self.member(row)));
        let child = mother.map(|mother| {
            let drift = father
                .filter(|father| father.species == mother.species)
                .map_or(f32::INFINITY, |father| father.drift);
            Member { drift: mother.drift.max(drift) + variance, ..mother }
        });
        self.set(row, child);
        if matches!(self.rule, Rule::About(count) if self.living.len() < count) {
            self.threshold *= 1.0 - DECAY / self.population.max(1) as f32;
        }
        child.is_none_or(|child| child.drift > self.threshold * self.threshold)
    }

    /// Settles the species of the newborn in `row`, which has this `genome`.
    pub fn classify(&mut self, row: u32, genome: &[f32], tick: u64, measure: Measure<'_>) -> Result<()> {
        // It is no distance from anything, and must not become a type.
        if !genome.iter().fold(true, |all, gene| all & gene.is_finite()) {
            return Ok(());
        }
        let parent = self.species(row);
        let distance = |living: &LivingSpecies| Ok((living.species, measure(genome, &living.type_genome.0)?));
        let own = parent.and_then(|parent| self.living.get(&parent)).map(distance).transpose()?;
        let nearest = match own.filter(|&(_, distance)| distance <= self.threshold) {
            None => self
                .living
                .values()
                .map(distance)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .min_by(|a, b| a.1.total_cmp(&b.1)),
            own => own,
        };
        let member = match nearest.filter(|&(_, distance)| !self.founds_at(distance)) {
            Some((species, distance)) => Member { species, drift: distance * distance },
            None => {
                let species = Species(self.founded);
                self.founded = self.founded.wrapping_add(1);
                self.living.insert(
                    species,
                    LivingSpecies {
                        species,
                        parent,
                        since: tick,
                        size: 0,
                        type_genome: TypeGenome(genome.into()),
                    },
                );
                Member { species, drift: 0.0 }
            }
        };
        self.set(row, Some(member));
        Ok(())
    }

    /// Whether a newborn that is this far from the nearest type founds a species. An automatic threshold learns from it.
    fn founds_at(&mut self, distance: f32) -> bool {
        if distance <= self.threshold {
            return false;
        }
        let Rule::About(count) = self.rule else { return self.living.len() < MAX_SPECIES };
        if self.threshold == 0.0 && distance.is_finite() {
            self.threshold = 0.9 * distance;
        }
        if self.living.len() < count {
            return true;
        }
        // One that is like no other gets a species all the same.
        let is_stranger = distance > 2.0 * self.threshold && self.living.len() < 2 * count;
        self.threshold *= RISE;
        is_stranger
    }

    /// The same with each type as `migrate` makes it.
    pub fn migrated(mut self, migrate: impl Fn(&[f32]) -> Result<Vec<f32>>) -> Result<Self> {
        for living in self.living.values_mut() {
            living.type_genome.0 = migrate(&living.type_genome.0)?.into();
        }
        Ok(self)
    }

    /// Fails unless every type has this `length`, as one from a file might not.
    pub fn require_length(&self, length: usize) -> Result<()> {
        let fits = self.living.values().all(|living| living.type_genome.0.len() == length);
        ensure!(fits, Format, "the type of a species does not fit its network");
        Ok(())
    }
}
