//! The built-in tasks.
//!
//! Four are Gymnasium's classic control problems, which a test compares step by step with recorded episodes. Three are
//! NEAT's first benchmarks, and a maze needs learning within an episode. `Dataset` and `Text` learn from data, and hold out a part of it: half to choose the champion, and half for its final score.

mod acrobot;
mod cartpole;
pub mod dataset;
mod double_pole;
mod mountain_car;
mod pendulum;
mod t_maze;
mod text;
mod xor;

use std::{
    f64::consts::{PI, TAU},
    ops::Range,
};

use neurula_tensor::ensure;

#[cfg(feature = "csv")]
pub use self::dataset::{from_csv::CsvOptions, predictions::predict_csv};
pub use self::{
    acrobot::Acrobot,
    cartpole::{BlindCartPole, CartPole},
    dataset::Dataset,
    double_pole::{BlindDoublePole, DoublePole},
    mountain_car::MountainCar,
    pendulum::Pendulum,
    t_maze::TMaze,
    text::Text,
    xor::Xor,
};
use super::task::{Outline, choice};
use crate::{Noise, Result};

/// Uniform in ±`bound`.
fn around_zero(noise: Noise, index: usize, bound: f64) -> f64 {
    bound * (2.0 * f64::from(noise.uniform(index as u64)) - 1.0)
}

/// The same angle, from -π to π.
#[inline]
fn wrapped(angle: f64) -> f64 {
    if angle.abs() <= PI { angle } else { angle - TAU * (angle / TAU).round() }
}

/// From 0 to 1, as `value` goes from `-bound` to `bound`. The last step of an episode may go beyond.
fn share(value: f64, bound: f64) -> f32 {
    (0.5 + 0.5 * value / bound).clamp(0.0, 1.0) as f32
}

fn narrowed(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// Of `count` items, those for each [`Purpose`](super::Purpose). Each part has at least `least`.
fn split(count: usize, held_out: f64, least: usize, items: &str) -> Result<[Range<usize>; 3]> {
    ensure!(held_out > 0.0 && held_out < 1.0, Invalid, "`held_out` must be between 0 and 1, not {held_out}");
    let half = (count as f64 * held_out / 2.0).ceil() as usize;
    let first = count.saturating_sub(2 * half);
    ensure!(
        first.min(half) >= least,
        Invalid,
        "{count} {items} are too few: training and both halves of the held-out part need {least} each, and would \
         have {first} and {half}"
    );
    Ok([0..first, first..first + half, first + half..count])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evolution::Environment;

    #[derive(serde::Deserialize)]
    struct Episode {
        start: Vec<f64>,
        /// The outputs, and the observation, reward and end that Gymnasium answered with.
        steps: Vec<(Vec<f32>, Vec<f32>, f32, bool)>,
    }

    /// tests/fixtures/make_episodes.py recorded them.
    fn follow<E: Environment>(environment: E, start: fn(&[f64]) -> E::State) {
        let all: serde_json::Value =
            serde_json::from_str(include_str!("../../../tests/fixtures/episodes.json")).unwrap();
        let episodes: Vec<Episode> = serde_json::from_value(all[environment.name()].clone()).unwrap();
        assert!(episodes.len() > 1);
        for episode in episodes {
            let (mut state, mut seen) = (start(&episode.start), vec![0.0; environment.observations()]);
            for (at, (outputs, expected, reward, is_over)) in episode.steps.into_iter().enumerate() {
                let step = environment.act(&mut state, &outputs).unwrap();
                environment.observe(&state, &mut seen);
                let mut pairs = seen.iter().zip(&expected).chain([(&step.reward, &reward)]);
                assert!(
                    step.is_over == is_over
                        && pairs.all(|(ours, theirs)| (ours - theirs).abs() <= 1e-5 * theirs.abs().max(1.0)),
                    "{} at {at}: {seen:?} {step:?}, not {expected:?} {reward} {is_over}",
                    environment.name()
                );
            }
        }
    }

    #[test]
    fn they_follow_gymnasium_step_for_step() {
        follow(CartPole, |start| start.try_into().unwrap());
        follow(Acrobot, |start| start.try_into().unwrap());
        follow(MountainCar, |start| [start[0], 0.0, start[0], start[0]]);
        follow(Pendulum, |start| pendulum::state(start[0], start[1]));
    }
}
