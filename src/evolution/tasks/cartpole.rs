//! Balancing a pole on a cart.
//!
//! An episode ends when the pole leans by more than 12 degrees, when the cart leaves the track, or after 500 steps. The
//! blind variant has the same physics but hides both speeds, which makes it a test of networks with memory.
//! cartpole.wgsl simulates both on a GPU.

use super::{Outline, around_zero, choice, narrowed, share};
use crate::{
    Noise, Result,
    evolution::{Environment, Line, Step},
};

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.1;
const HALF_POLE: f64 = 0.5;
const FORCE: f64 = 10.0;
const SECONDS_PER_STEP: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const FALLEN: f64 = 12f64.to_radians();

/// Gymnasium's CartPole-v1. It shows the cart's position and speed and the pole's angle and speed. The larger of
/// two outputs pushes left or right, and every step earns 1. Its descriptors are the last position and angle.
#[derive(Clone, Copy, Debug, Default)]
pub struct CartPole;

/// A [`CartPole`] that shows only the position and the angle, and so needs memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlindCartPole;

macro_rules! cartpole {
    ($type:ty, $name:literal, $stride:literal) => {
        impl Environment for $type {
            type State = [f64; 4];

            fn name(&self) -> String {
                $name.into()
            }

            fn observations(&self) -> usize {
                4 / $stride
            }

            fn actions(&self) -> usize {
                2
            }

            fn steps(&self) -> usize {
                500
            }

            fn start(&self, noise: Noise) -> Result<[f64; 4]> {
                Ok(std::array::from_fn(|index| around_zero(noise, index, 0.05)))
            }

            fn observe(&self, state: &[f64; 4], observation: &mut [f32]) {
                observation
                    .iter_mut()
                    .zip(state.iter().step_by($stride))
                    .for_each(|(seen, &value)| *seen = value as f32);
            }

            fn act(&self, state: &mut [f64; 4], outputs: &[f32]) -> Result<Step> {
                Ok(push(state, [-FORCE, FORCE][choice(outputs)]))
            }

            fn outline(&self) -> Outline {
                Outline::choosing(None)
            }

            fn describe(&self, state: &[f64; 4]) -> [f32; 2] {
                [share(state[0], TRACK_END), share(state[2], FALLEN)]
            }

            fn picture(&self, state: &[f64; 4]) -> Vec<Line> {
                picture((state[0] / TRACK_END) as f32, state[2] as f32)
            }

            fn shader(&self) -> Option<&str> {
                Some(include_str!("cartpole.wgsl"))
            }

            fn numbers(&self, state: &[f64; 4]) -> Vec<f32> {
                narrowed(state)
            }
        }
    };
}

cartpole!(CartPole, "cartpole", 1);
cartpole!(BlindCartPole, "cartpole-blind", 2);

fn push(state: &mut [f64; 4], force: f64) -> Step {
    let [_, speed, angle, spin] = *state;
    let (sin, cos) = angle.sin_cos();
    let push = (force + POLE_MASS * HALF_POLE * spin * spin * sin) / TOTAL_MASS;
    let tipping =
        (GRAVITY * sin - cos * push) / (HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS));
    let acceleration = push - POLE_MASS * HALF_POLE * tipping * cos / TOTAL_MASS;
    for (value, rate) in state.iter_mut().zip([speed, acceleration, spin, tipping]) {
        *value += SECONDS_PER_STEP * rate;
    }
    Step::new(1.0, state[0].abs() > TRACK_END || state[2].abs() > FALLEN)
}

fn picture(x: f32, angle: f32) -> Vec<Line> {
    let corners = [[x - 0.15, -0.5], [x - 0.15, -0.35], [x + 0.15, -0.35], [x + 0.15, -0.5]];
    let (track, pole) =
        ([[-1.0, -0.5], [1.0, -0.5]], [[x, -0.35], [x + 0.8 * angle.sin(), 0.8 * angle.cos() - 0.35]]);
    corners.windows(2).map(|side| [side[0], side[1]]).chain([track, pole]).collect()
}
