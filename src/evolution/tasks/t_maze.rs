//! A maze whose reward changes sides, which only a network that learns within an episode can follow.
//!
//! An episode is 24 visits of three steps: the corridor, the junction and the end of an arm. What the agent found at the end is
//! gone from its senses by the next junction, so a network without memory finds the reward in half of its visits.

use crate::{
    Noise, Result,
    evolution::{Environment, Line, Step},
};

const VISITS: usize = 24;
const JUNCTION: usize = 1;
const END: usize = 2;

/// It shows whether the agent is in the corridor, at the junction, at the left end or at the right end, and at an end 1 or -1
/// for whether the reward is there. At the junction, an output above 0 turns right. The reward of 1 starts on a random side,
/// and moves to the other in the middle third of the episode. Keeping to a side until it is empty earns 22.5 of 24, and no
/// network does better. Its descriptors are the shares of right turns and of rewards.
#[derive(Clone, Copy, Debug, Default)]
pub struct TMaze;

/// An episode of [`TMaze`].
#[derive(Clone, Debug)]
pub struct Walk {
    steps: usize,
    starts_right: bool,
    /// The first visit with the reward on the other side.
    change: usize,
    is_right: bool,
    /// The right turns and the rewards so far.
    counts: [u8; 2],
}

impl Walk {
    fn is_reward_right(&self) -> bool {
        self.starts_right == (self.steps / 3 < self.change)
    }
}

impl Environment for TMaze {
    type State = Walk;

    fn name(&self) -> String {
        "t-maze".into()
    }

    fn observations(&self) -> usize {
        5
    }

    fn actions(&self) -> usize {
        1
    }

    fn steps(&self) -> usize {
        3 * VISITS
    }

    fn start(&self, noise: Noise) -> Result<Walk> {
        let change = VISITS / 3 + (noise.bits(1) % (VISITS as u64 / 3 + 1)) as usize;
        Ok(Walk { steps: 0, starts_right: noise.bits(0) & 1 == 1, change, is_right: false, counts: [0; 2] })
    }

    fn observe(&self, walk: &Walk, observation: &mut [f32]) {
        observation.fill(0.0);
        if walk.steps % 3 == END {
            observation[END + usize::from(walk.is_right)] = 1.0;
            observation[4] = if walk.is_right == walk.is_reward_right() { 1.0 } else { -1.0 };
        } else {
            observation[walk.steps % 3] = 1.0;
        }
    }

    fn act(&self, walk: &mut Walk, outputs: &[f32]) -> Result<Step> {
        let mut is_found = false;
        if walk.steps % 3 == JUNCTION {
            walk.is_right = outputs[0] > 0.0;
            is_found = walk.is_right == walk.is_reward_right();
            walk.counts = [walk.counts[0] + u8::from(walk.is_right), walk.counts[1] + u8::from(is_found)];
        }
        walk.steps += 1;
        Ok(Step::new(is_found.into(), false))
    }

    fn describe(&self, walk: &Walk) -> [f32; 2] {
        walk.counts.map(|count| f32::from(count) / VISITS as f32)
    }

    fn picture(&self, walk: &Walk) -> Vec<Line> {
        let side = |is_right: bool| if is_right { 0.7 } else { -0.7 };
        let [x, y] = [[0.0, -0.6], [0.0, 0.5], [side(walk.is_right), 0.5]][walk.steps % 3];
        let reward = side(walk.is_reward_right());
        let agent = [[x - 0.08, y], [x, y + 0.08], [x + 0.08, y], [x, y - 0.08], [x - 0.08, y]];
        let walls = [
            [-0.2, -0.8],
            [-0.2, 0.3],
            [-0.9, 0.3],
            [-0.9, 0.7],
            [0.9, 0.7],
            [0.9, 0.3],
            [0.2, 0.3],
            [0.2, -0.8],
        ];
        let sides = agent.windows(2).chain(walls.windows(2)).map(|side| [side[0], side[1]]);
        sides.chain([[[reward - 0.1, 0.8], [reward + 0.1, 0.8]]]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over many episodes, of a policy that turns one way until it sees an empty end, if it `learns`.
    fn mean_return(learns: bool) -> f32 {
        let episode = |seed| {
            let (mut walk, mut seen, mut turn) = (TMaze.start(Noise::new(seed)).unwrap(), [0.0; 5], 1.0);
            let step = |_| {
                TMaze.observe(&walk, &mut seen);
                turn *= if learns && seen[4] < 0.0 { -1.0 } else { 1.0 };
                TMaze.act(&mut walk, &[turn]).unwrap().reward
            };
            (0..72).map(step).sum::<f32>()
        };
        (0..4000).map(episode).sum::<f32>() / 4000.0
    }

    #[test]
    fn only_a_policy_that_remembers_beats_chance() {
        assert!((mean_return(false) - 12.0).abs() < 0.15 && (mean_return(true) - 22.5).abs() < 0.05);
    }
}
