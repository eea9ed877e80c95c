//! Exclusive or, which no network without a hidden node can compute.
//!
//! Its fitness is that of Stanley and Miikkulainen (2002). Their test of a solution is the score of a trial, so a run with the
//! target 4 ends at the first solution.

use neurula_systems::BlueprintInternals;
use neurula_tensor::{GraphInternals, ensure};

use crate::{
    Blueprint, Result,
    evolution::{
        Episodes, Members, Purpose, Scores, Task,
        task::{Pace, require_widths},
    },
};

const CASES: [f32; 8] = [0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0];
const ANSWERS: [f64; 4] = [0.0, 1.0, 1.0, 0.0];

/// Two inputs of 0 or 1, and one output from 0 to 1. In training, the fitness is the square of 4 less the sum of the four
/// errors. Otherwise it is the number of cases whose error is under a half.
#[derive(Clone, Copy, Debug, Default)]
pub struct Xor;

impl Task for Xor {
    fn name(&self) -> String {
        "xor".into()
    }

    fn check(&self, network: &Blueprint) -> Result<()> {
        ensure!(
            !network.lowered().graph.has_time(),
            Invalid,
            "a network with memory could learn xor's four cases by their order"
        );
        require_widths(network, [2, 1])
    }

    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores> {
        let fitness = |outputs: &[f32]| {
            let errors = outputs
                .iter()
                .zip(ANSWERS)
                .map(|(&output, answer)| (f64::from(output).clamp(0.0, 1.0) - answer).abs());
            match episodes.purpose {
                Purpose::Training => (4.0 - errors.sum::<f64>()).powi(2),
                _ => errors.filter(|&error| error < 0.5).count() as f64,
            }
        };
        Ok(Scores::new(members.forward(&CASES)?.chunks(ANSWERS.len()).map(fitness)))
    }

    fn pace(&self) -> Pace {
        Pace::Sequences(ANSWERS.len())
    }
}
