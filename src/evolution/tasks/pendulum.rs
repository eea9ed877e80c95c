//! Swinging a pendulum up and holding it there.

use std::f64::consts::PI;

use super::{around_zero, narrowed, share, wrapped};
use crate::{
    Noise, Result,
    evolution::{Environment, Line, Step},
};

const MOST_TORQUE: f32 = 2.0;
const MOST_SPIN: f64 = 8.0;
const SECONDS_PER_STEP: f64 = 0.05;
const STEPS: usize = 200;

/// Gymnasium's Pendulum-v1. It shows the cosine and sine of the angle from upright, and its speed. The output,
/// clipped to ±2, is the torque. Its descriptors are the last angle and the mean size of the torque.
#[derive(Clone, Copy, Debug)]
pub struct Pendulum;

pub fn state(angle: f64, spin: f64) -> [f64; 5] {
    let (sin, cos) = angle.sin_cos();
    [cos, sin, spin, angle, 0.0]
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

    #[inline]
    fn act(&self, now: &mut [f64; 5], outputs: &[f32]) -> Result<Step> {
        let ([_, sin, spin, angle, effort], torque) =
            (*now, f64::from(outputs[0].clamp(-MOST_TORQUE, MOST_TORQUE)));
        let cost = angle * angle + 0.1 * spin * spin + 0.001 * torque * torque;
        let spin = (spin + (15.0 * sin + 3.0 * torque) * SECONDS_PER_STEP).clamp(-MOST_SPIN, MOST_SPIN);
        *now = state(wrapped(angle + spin * SECONDS_PER_STEP), spin);
        now[4] = effort + torque.abs();
        Ok(Step::new(-cost as f32, false))
    }

    fn describe(&self, state: &[f64; 5]) -> [f32; 2] {
        [share(state[3], PI), state[4] as f32 / (MOST_TORQUE * STEPS as f32)]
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
