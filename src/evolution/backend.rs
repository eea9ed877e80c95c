//! Where `Backend::Auto` puts an experiment.
//!
//! The choice goes by the size of a generation alone. Timings, threads, ranks and the budget play no part, so the same
//! experiment gets the same backend on the same machine, and with it the same results.

use neurula_runtime::MemberPool;
use neurula_systems::BlueprintInternals;
use neurula_tensor::Parameter;

use super::task::Pace;
use crate::Blueprint;

/// The multiplications in a generation of rollouts from which a GPU is worth opening. Two cores take about 20 ms for as
/// many, and a GPU about a second to start.
const ROLLOUT_WORK: f64 = 1e9;
/// What a step of a simulator and the calls around it cost a CPU, in multiplications.
const STEP_WORK: f64 = 1e3;
/// The multiplications in one call from the host from which the GPU's round trip no longer counts.
const CALL_WORK: f64 = 1e8;

/// Whether this many `members` of `network`, each with this many `episodes`, should run on a GPU if there is one.
pub fn is_large(network: &Blueprint, pace: Pace, [members, episodes]: [usize; 2]) -> bool {
    let count =
        |parameter: &Parameter| parameter.wiring().map_or(parameter.genes.len(), |rules| rules.usual_links());
    let weights = network.parameters().iter().map(count).sum::<usize>() as f64;
    let is_large_call = |steps: usize| members as f64 * steps as f64 * weights >= CALL_WORK;
    match pace {
        Pace::Rollouts(steps) if MemberPool::can_roll_out(&network.program()) => {
            members as f64 * episodes as f64 * steps as f64 * (weights + STEP_WORK) >= ROLLOUT_WORK
        }
        Pace::Rollouts(_) | Pace::Steps => is_large_call(1),
        Pace::Sequences(steps) => is_large_call(steps),
        Pace::External { .. } => false,
    }
}

#[cfg(all(test, feature = "gpu"))]
mod tests {
    use super::*;
    use crate::{
        evolution::{MountainCar, Pendulum, Task, Text},
        prelude::*,
    };

    #[test]
    fn only_work_that_keeps_a_gpu_busy_is_large() {
        let hidden = |inputs| Network::builder(inputs).layer(Linear::new(16).activation(Tanh));
        let [car, pendulum] = [2, 3].map(|inputs| hidden(inputs).layer(Linear::new(1)).build().unwrap());
        assert!(!is_large(&car, MountainCar.pace(), [128, 4]));
        assert!(is_large(&pendulum, Pendulum.pace(), [2048, 4]));
        // With a round trip for each step, the same members are few.
        let attending = hidden(3).layer(Attention::new(2)).layer(Linear::new(1)).build().unwrap();
        assert!(!is_large(&attending, Pendulum.pace(), [2048, 4]));
        assert!(is_large(&attending, Pendulum.pace(), [200_000, 1]));

        let reader =
            Network::token_builder().layer(Embedding::new(256, 32)).layer(Linear::new(256)).build().unwrap();
        let text = Text::new(vec![0; 1000], 32, 0.2).unwrap();
        assert!(!is_large(&reader, text.pace(), [128, 4]) && is_large(&reader, text.pace(), [1024, 1]));
    }
}
