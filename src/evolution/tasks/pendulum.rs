//! Swinging a pendulum up and holding it there.
//!
//! An episode always lasts 200 steps, each with a cost in the squares of the angle, the speed and the torque. The state
//! carries the angle's cosine and sine and turns them by a short series, so a step calls no trigonometric function.
//! pendulum.wgsl is the same simulator for a GPU.

use std::f64::consts::PI;

use super::{Outline, around_zero, narrowed, share, wrapped};
use crate::{
    Noise, Result,
    evolution::{Environment, Line, Step},
};

const MAX_TORQUE: f32 = 2.0;
const MAX_SPIN: f64 = 8.0;
const SECONDS_PER_STEP: f64 = 0.05;
const STEPS: usize = 200;

/// Gymnasium's Pendulum-v1. It shows the cosine and sine of the angle from upright, and its speed. The output,
/// clipped to ±2, is the torque. Its descriptors are the last angle and the mean size of the torque, and its second
/// objective is minus that size.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pendulum;

pub fn state(angle: f64, spin: f64) -> [f64; 5] {
    let (sin, cos) = angle.sin_cos();
    [cos, sin, spin, angle, 0.0]
}

/// The cosine and sine after a turn by `by`, which is 0.4 at most. Such a short series is exact to the last
/// digit, and far quicker than a sine of any angle.
#[inline]
fn turned([cos, sin]: [f64; 2], by: f64) -> [f64; 2] {
    /// The terms of the cosine, and of the sine over its argument, from the highest power down.
    const SERIES: [[f64; 2]; 7] = [
        [1.0 / 479_001_600.0, 1.0 / 6_227_020_800.0],
        [-1.0 / 3_628_800.0, -1.0 / 39_916_800.0],
        [1.0 / 40_320.0, 1.0 / 362_880.0],
        [-1.0 / 720.0, -1.0 / 5040.0],
        [1.0 / 24.0, 1.0 / 120.0],
        [-0.5, -1.0 / 6.0],
        [1.0, 1.0],
    ];
    let [even, odd] =
        SERIES[1..].iter().fold(SERIES[0], |sums, terms| [0, 1].map(|i| sums[i] * (by * by) + terms[i]));
    [cos * even - sin * by * odd, sin * even + cos * by * odd]
}

impl Environment for Pendulum {
    /// The observation, the angle, and the sum of the torques' sizes.
    type State = [f64; 5];

    fn name(&self) -> String {
        "pendulum".into()
    }

    fn observations(&self) -> usize {
        3
    }

    fn actions(&self) -> usize {
        1
    }

    fn steps(&self) -> usize {
        STEPS
    }

    fn start(&self, noise: Noise) -> Result<[f64; 5]> {
        Ok(state(around_zero(noise, 0, PI), around_zero(noise, 1, 1.0)))
    }

    #[inline]
    fn observe(&self, state: &[f64; 5], observation: &mut [f32]) {
        observation.copy_from_slice(&[state[0] as f32, state[1] as f32, state[2] as f32]);
    }

    #[inline(always)]
    fn act(&self, now: &mut [f64; 5], outputs: &[f32]) -> Result<Step> {
        let ([cos, sin, spin, angle, effort], torque) =
            (*now, f64::from(outputs[0].clamp(-MAX_TORQUE, MAX_TORQUE)));
        let cost = angle * angle + 0.1 * spin * spin + 0.001 * torque * torque;
        let spin = (spin + (15.0 * sin + 3.0 * torque) * SECONDS_PER_STEP).clamp(-MAX_SPIN, MAX_SPIN);
        let [cos, sin] = turned([cos, sin], spin * SECONDS_PER_STEP);
        *now = [cos, sin, spin, wrapped(angle + spin * SECONDS_PER_STEP), effort + torque.abs()];
        Ok(Step::new(-cost as f32, false))
    }

    fn further_objectives(&self, state: &[f64; 5]) -> Vec<f64> {
        vec![-state[4] / STEPS as f64]
    }

    fn outline(&self) -> Outline {
        Outline::clipping(MAX_TORQUE, Some(-2000.0))
    }

    fn describe(&self, state: &[f64; 5]) -> [f32; 2] {
        [share(state[3], PI), (state[4] as f32 / (MAX_TORQUE * STEPS as f32)).min(1.0)]
    }

    fn picture(&self, state: &[f64; 5]) -> Vec<Line> {
        vec![[[-0.1, 0.0], [0.1, 0.0]], [[0.0; 2], [-0.9 * state[1] as f32, 0.9 * state[0] as f32]]]
    }

    fn shader(&self) -> Option<&str> {
        Some(include_str!("pendulum.wgsl"))
    }

    fn numbers(&self, state: &[f64; 5]) -> Vec<f32> {
        narrowed(&state[2..])
    }
}
