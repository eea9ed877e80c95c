//! An agent outside any world.
//!
//! A creature is all that an agent is to neurula: its genome, its state, its lineage and its traits. It names no entity and no
//! network, so it can go to any network with the same tensors.

use neurula_tensor::{Error, Program, Result, StateKind, StatePart, StateValues, ensure, require_version};
use serde::{Deserialize, Serialize};

use super::genome::Genome;
use crate::{components::lineage::Lineage, resources::lifecycle_queue::TraitValues};

/// What an agent remembers: the state of each of its layers that has one.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentState(pub(crate) StoredState);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredState {
    /// At 0, the values are those of a clean state.
    pub steps: u32,
    /// Each with its number of values.
    parts: Vec<(StatePart, usize)>,
    values: Vec<f32>,
}

impl AgentState {
    /// `values` are empty for an agent that has taken no steps, whose plastic layers then have the weights of its `genome`.
    pub(crate) fn new(
        (whole, parts): (&Program, &[StatePart]),
        steps: u32,
        values: StateValues,
        genome: &Genome,
    ) -> Self {
        let clean =
            |(part, state): (&StatePart, &neurula_tensor::State)| {
                let is_its = |entry: &&super::genome::Entry| {
                    entry.name.strip_prefix(&*part.layer).is_some_and(|rest| rest.starts_with('.'))
                };
                let innate =
                    genome.layout().entries().iter().find(is_its).filter(|entry| {
                        part.kind == StateKind::Learned && entry.range.len() == state.length(0)
                    });
                innate.map_or_else(
                    || vec![0.0; state.length(0)],
                    |entry| part.unlearned(&genome.values()[entry.range.clone()]),
                )
            };
        let values = if steps > 0 { values } else { parts.iter().zip(&whole.states).map(clean).collect() };
        Self(StoredState {
            steps,
            parts: parts.iter().cloned().zip(values.iter().map(Vec::len)).collect(),
            values: values.concat(),
        })
    }

    /// The names of the layers that have a state, in order.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        self.0.parts.chunk_by(|a, b| a.0.layer == b.0.layer).map(|parts| &*parts[0].0.layer)
    }

    /// The state of the layer with this name. docs/formats.md says what lies where.
    pub fn layer(&self, name: &str) -> Option<&[f32]> {
        self.0.values.get(self.range(name)?)
    }

    /// The same, for editing.
    pub fn layer_mut(&mut self, name: &str) -> Option<&mut [f32]> {
        let range = self.range(name)?;
        self.0.values.get_mut(range)
    }

    fn range(&self, name: &str) -> Option<std::ops::Range<usize>> {
        let (parts, is_its) = (&self.0.parts, |(part, _): &&(StatePart, usize)| &*part.layer == name);
        let (before, rest) = parts.split_at(parts.iter().position(|part| is_its(&part))?);
        let start = before.iter().map(|(_, length)| length).sum();
        Some(start..start + rest.iter().take_while(is_its).map(|(_, length)| length).sum::<usize>())
    }

    /// Its parts, and the values of each.
    pub(crate) fn split(&self) -> (Vec<StatePart>, StateValues) {
        let mut rest = &self.0.values[..];
        let values = |(part, length): &(StatePart, usize)| {
            (part.clone(), rest.split_off(..*length).expect("the lengths add up").to_vec())
        };
        self.0.parts.iter().map(values).unzip()
    }

    /// Fails, with the first difference, unless an agent of this network could have it.
    pub(crate) fn require(&self, (whole, parts): (&Program, &[StatePart])) -> Result<()> {
        let lengths = whole.states.iter().map(|state| state.length(self.0.steps as usize));
        let expected = Vec::from_iter(parts.iter().cloned().zip(lengths));
        let differs = |&index: &usize| self.0.parts.get(index) != expected.get(index);
        let Some(index) = (0..expected.len().max(self.0.parts.len())).find(differs) else { return Ok(()) };
        let [found, expected] = [&self.0.parts, &expected].map(|parts| {
            parts.get(index).map_or("nothing".to_owned(), |(part, length)| {
                format!("{length} numbers of `{}`", part.layer)
            })
        });
        Err(Error::Invalid(format!(
            "the state is of another network: it has {found} where this one has {expected}"
        )))
    }
}

/// All of a creature but its genome.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Life {
    pub state: AgentState,
    pub lineage: Lineage,
    pub traits: TraitValues,
    /// What a late network still owed it.
    pub late_output: Vec<f32>,
}

/// An agent as an owned value that serde can store: its genome, its state, its lineage and its traits.
///
/// [`Creature::of`] takes one out of a world, and [`Brain::from_creature`](crate::Brain::from_creature) puts it into any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Creature {
    pub(crate) genome: Genome,
    pub(crate) life: Life,
}

impl Creature {
    /// Its weights.
    pub fn genome(&self) -> &Genome {
        &self.genome
    }

    /// What it remembers.
    pub fn state(&self) -> &AgentState {
        &self.life.state
    }

    /// Who it is.
    pub fn lineage(&self) -> Lineage {
        self.life.lineage
    }

    /// Its values of its network's [`BodyGenes`](crate::BodyGenes), by name.
    pub fn traits(&self) -> impl Iterator<Item = (&str, f32)> {
        self.life.traits.iter().map(|(name, value)| (&**name, *value))
    }
}

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: Version,
    genome: Genome,
    state: StoredState,
    lineage: Lineage,
    traits: TraitValues,
    late_output: Vec<f32>,
}

/// It is checked as it is read, so a newer creature is refused before its other fields are tried.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "u32")]
struct Version(u32);

impl TryFrom<u32> for Version {
    type Error = Error;

    fn try_from(version: u32) -> Result<Self> {
        require_version("the creature", version.into(), VERSION).map(|()| Self(version))
    }
}

impl From<Creature> for Stored {
    fn from(Creature { genome, life: Life { state, lineage, traits, late_output } }: Creature) -> Self {
        Self { version: Version(VERSION), genome, state: state.0, lineage, traits, late_output }
    }
}

impl TryFrom<Stored> for Creature {
    type Error = Error;

    fn try_from(Stored { genome, state, lineage, traits, late_output, .. }: Stored) -> Result<Self> {
        let total = state.parts.iter().try_fold(0usize, |total, (_, length)| total.checked_add(*length));
        let has_rows =
            |(part, length): &(StatePart, usize)| part.columns > 0 && length.is_multiple_of(part.columns);
        let is_sound = total == Some(state.values.len())
            && state.parts.iter().all(has_rows)
            && state.steps <= i32::MAX as u32;
        ensure!(is_sound, Format, "the creature's state is damaged: its numbers do not fit its layers");
        Ok(Self { genome, life: Life { state: AgentState(state), lineage, traits, late_output } })
    }
}
