//! What a native run hands to the browser. Both sides compile this file.

use neurula::{bevy_ecs::prelude::*, prelude::*};
use serde::{Deserialize, Serialize};

/// The tick of a case in which its last agent is born.
const BIRTH: usize = 2;

/// It goes with a snapshot of one late network, whose data is a [`Cast`].
#[derive(Serialize, Deserialize)]
pub struct Case {
    /// The relative error that counts as right.
    pub tolerance: f64,
    /// By tick after the snapshot: the outputs of all the agents on the native CPU, end to end.
    pub outputs: Vec<Vec<f32>>,
}

/// The first agent has a genome of its own, unless all share their weights.
#[derive(Serialize, Deserialize)]
pub struct Cast {
    pub network: Entity,
    pub agents: Vec<Entity>,
    /// The width of an input, unless that is a token.
    pub features: Option<usize>,
    pub breeds: bool,
}

impl Cast {
    /// What an agent gets in a tick. Token ids are below 11.
    pub fn input(&self, tick: usize, agent: usize) -> Vec<f32> {
        let number = |index: usize| ((7 * tick + 3 * agent + 5 * index + index * tick) % 11) as f32;
        self.features
            .map_or(vec![number(0)], |width| (0..width).map(|index| number(index) / 4.0 - 1.125).collect())
    }

    /// Does all that comes before this `tick`.
    pub fn prepare(&mut self, world: &mut World, tick: usize) {
        if tick == BIRTH && self.breeds {
            self.agents.push(
                world.spawn((Brain::child_of(self.agents[0]).mutated(0.1), DynamicOutput::default())).id(),
            );
        }
        for (index, &agent) in self.agents.iter().enumerate() {
            let (input, mut agent) = (self.input(tick, index), world.entity_mut(agent));
            match self.features {
                Some(_) => agent.insert(DynamicInput(input)),
                None => agent.insert(Tokens(vec![input[0] as u32])),
            };
        }
    }

    pub fn outputs(&self, world: &World) -> Vec<f32> {
        self.agents.iter().flat_map(|&agent| world.get::<DynamicOutput>(agent).unwrap().0.clone()).collect()
    }
}
