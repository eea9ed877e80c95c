//! Swinging up a chain of two links.
//!
//! Only the joint between the links has a motor, so the agent must build up a swing until the tip is one link's length
//! above the pivot. The host integrates the motion in `f64`; acrobot.wgsl is the same simulator in `f32` for a GPU, and
//! must change with it.

use std::f64::consts::PI;

use super::{Outline, around_zero, choice, narrowed, share, wrapped};
use crate::{
    Noise, Result,
    evolution::{Environment, Line, Step},
};

const GRAVITY: f64 = 9.8;
const SECONDS_PER_STEP: f64 = 0.2;
const MAX_SPINS: [f64; 2] = [4.0 * PI, 9.0 * PI];

/// Gymnasium's Acrobot-v1. It shows the cosine and sine of both joints and their speeds. The largest of three
/// outputs gives the elbow a torque of -1, 0 or 1, and every step costs 1 until the tip is high enough. Its
/// descriptors are the last angles.
#[derive(Clone, Copy, Debug, Default)]
pub struct Acrobot;

/// The equations of motion for links of length, mass and inertia 1, with the mass in the middle.
fn rates([shoulder, elbow, shoulder_spin, elbow_spin]: [f64; 4], torque: f64) -> [f64; 4] {
    let (sin, cos) = elbow.sin_cos();
    let (inertia, coupling) = (3.5 + cos, 1.25 + 0.5 * cos);
    let elbow_load = 0.5 * GRAVITY * (shoulder + elbow).sin();
    let load =
        1.5 * GRAVITY * shoulder.sin() + elbow_load - sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin);
    let elbow_gain =
        (torque + coupling / inertia * load - 0.5 * shoulder_spin * shoulder_spin * sin - elbow_load)
            / (1.25 - coupling * coupling / inertia);
    [shoulder_spin, elbow_spin, -(coupling * elbow_gain + load) / inertia, elbow_gain]
}

impl Environment for Acrobot {
    type State = [f64; 4];

    fn name(&self) -> String {
        "acrobot".into()
    }

    fn observations(&self) -> usize {
        6
    }

    fn actions(&self) -> usize {
        3
    }

    fn steps(&self) -> usize {
        500
    }

    fn start(&self, noise: Noise) -> Result<[f64; 4]> {
        Ok(std::array::from_fn(|index| around_zero(noise, index, 0.1)))
    }

    fn observe(&self, &[shoulder, elbow, first, second]: &[f64; 4], observation: &mut [f32]) {
        let seen = [shoulder.cos(), shoulder.sin(), elbow.cos(), elbow.sin(), first, second];
        observation.copy_from_slice(&seen.map(|value| value as f32));
    }

    /// One step of the classical Runge-Kutta method.
    fn act(&self, state: &mut [f64; 4], outputs: &[f32]) -> Result<Step> {
        let (torque, old, mut slope) = (choice(outputs) as f64 - 1.0, *state, [0.0; 4]);
        for (reach, weight) in [(0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)] {
            slope = rates(std::array::from_fn(|at| old[at] + reach * SECONDS_PER_STEP * slope[at]), torque);
            state
                .iter_mut()
                .zip(slope)
                .for_each(|(value, slope)| *value += weight / 6.0 * SECONDS_PER_STEP * slope);
        }
        for (joint, most) in MAX_SPINS.into_iter().enumerate() {
            (state[joint], state[joint + 2]) = (wrapped(state[joint]), state[joint + 2].clamp(-most, most));
        }
        let is_up = -state[0].cos() - (state[0] + state[1]).cos() > 1.0;
        Ok(Step::new(f32::from(is_up) - 1.0, is_up))
    }

    fn outline(&self) -> Outline {
        Outline::choosing(Some(-500.0))
    }

    fn describe(&self, state: &[f64; 4]) -> [f32; 2] {
        [share(state[0], PI), share(state[1], PI)]
    }

    fn picture(&self, state: &[f64; 4]) -> Vec<Line> {
        let [upper, lower] = [state[0], state[0] + state[1]]
            .map(|angle| [0.5 * angle.sin() as f32, -0.5 * angle.cos() as f32]);
        vec![
            [[-1.0, 0.5], [1.0, 0.5]],
            [[0.0; 2], upper],
            [upper, [upper[0] + lower[0], upper[1] + lower[1]]],
        ]
    }

    fn shader(&self) -> Option<&str> {
        Some(include_str!("acrobot.wgsl"))
    }

    fn numbers(&self, state: &[f64; 4]) -> Vec<f32> {
        narrowed(state)
    }
}
