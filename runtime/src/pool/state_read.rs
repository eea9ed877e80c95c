//! Agents' states on their way from the stages.
//!
//! A stage gives each of its states for many agents at once. This starts all those reads together, and sorts what arrives by agent.

use neurula_tensor::{Pending, Program, Result, StateValues};

use super::AgentPool;

pub struct StateRead {
    /// By agent, with each state still empty.
    states: Vec<StateValues>,
    parts: Vec<Part>,
}

/// One of the program's states, for the agents that have taken a step.
struct Part {
    index: usize,
    lengths: Vec<usize>,
    values: Vec<f32>,
    pending: Pending,
}

impl AgentPool {
    /// Starts [`AgentPool::read_states`].
    pub(crate) fn start_states(&mut self, whole: &Program, slots: &[u32]) -> Result<StateRead> {
        let positions = slots.iter().map(|&slot| self.position(slot));
        let count = |position: u32| if position > 0 { whole.states.len() } else { 0 };
        let states = positions.clone().map(|position| vec![Vec::new(); count(position)]).collect();
        let (slots, positions): (Vec<u32>, Vec<u32>) =
            slots.iter().zip(positions).filter(|&(_, position)| position > 0).unzip();
        let mut parts = Vec::new();
        for stage in &mut self.stages {
            for (index, state) in stage.program.clone().used_states() {
                let lengths =
                    Vec::from_iter(positions.iter().map(|&position| state.length(position as usize)));
                let mut values = vec![0.0; lengths.iter().sum()];
                let pending = stage.read_state(index, &slots, &positions, &mut values)?;
                parts.push(Part { index, lengths, values, pending });
            }
        }
        Ok(StateRead { states, parts })
    }
}

impl StateRead {
    pub fn is_under_way(&self) -> bool {
        self.parts.iter().any(|part| part.pending.is_under_way())
    }

    pub fn wait(mut self) -> Result<Vec<StateValues>> {
        for Part { index, lengths, mut values, pending } in self.parts {
            pending.wait(&mut values)?;
            let mut rest = &values[..];
            for (own, length) in self.states.iter_mut().filter(|own| !own.is_empty()).zip(lengths) {
                own[index] = rest.split_off(..length).expect("the lengths add up").to_vec();
            }
        }
        Ok(self.states)
    }
}
