//! What the numbers of each state mean.
//!
//! Backends know a state only by its length. To show it to a user, or to move it to a network of another size, it is seen as a
//! row-major matrix that belongs to a layer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Program;
use crate::{Operation, State};

/// The operation that keeps a state. The order is part of a stored creature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateKind {
    /// One row.
    Recurrence,
    /// A row for each recent step, the oldest first, and a column for each channel.
    Convolution,
    /// A row for each element of a channel's state, and a column for each channel.
    Scan,
    /// As [`State::Cache`], with a row for each entry.
    Cache,
    /// A plastic layer's present weights, transposed.
    Learned,
    /// One row, which starts with the nodes of a wiring in the order of their ids.
    Nodes,
}

/// One of [`Program::states`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatePart {
    /// The name of its layer.
    pub layer: Arc<str>,
    /// What it holds.
    pub kind: StateKind,
    /// The numbers in one row.
    pub columns: usize,
}

impl StatePart {
    /// The [learned](StateKind::Learned) weights of an agent that has taken no step, and was born with `innate`.
    pub fn unlearned(&self, innate: &[f32]) -> Vec<f32> {
        let inputs = innate.len() / self.columns;
        (0..innate.len()).map(|at| innate[at % self.columns * inputs + at / self.columns]).collect()
    }
}

impl Program {
    /// Describes each state of a program that is a whole network.
    pub fn state_parts(&self) -> Vec<StatePart> {
        let mut parts = vec![None; self.states.len()];
        for step in &self.steps {
            let Some(index) = step.state else { continue };
            let (kind, columns) = match (&step.operation, self.states[index]) {
                (_, State::Cache { width, .. }) => (StateKind::Cache, width),
                (Operation::Convolution, _) => (StateKind::Convolution, step.output.width),
                (Operation::Scan | Operation::HeadScan { .. }, _) => (StateKind::Scan, step.output.width),
                (Operation::Plastic(_), _) => (StateKind::Learned, step.output.width),
                (Operation::Topology(_), State::Fixed(length)) => (StateKind::Nodes, length),
                (_, State::Fixed(length)) => (StateKind::Recurrence, length),
            };
            parts[index] = Some(StatePart { layer: step.layer.clone(), kind, columns });
        }
        parts.into_iter().map(|part| part.expect("a step keeps each state")).collect()
    }
}
