//! Rocking a weak car out of a valley.
//!
//! The engine cannot climb the hill directly, so the car must first gain momentum on the opposite slope. Force has a
//! cost and only the goal pays, which makes standing still a local optimum. mountain_car.wgsl is the same simulator for
//! a GPU.

use super::{Outline, around_zero, narrowed, share};
use crate::{
    Noise, Result,
    evolution::{Environment, Line, Step},
};

const POWER: f64 = 0.0015;
const GRAVITY: f64 = 0.0025;
const MAX_SPEED: f64 = 0.07;
const WALL: f64 = -1.2;
const END: f64 = 0.6;
const GOAL: f64 = 0.45;

/// Gymnasium's MountainCarContinuous-v0. It shows the position and the speed. The output, clipped to ±1, is the
/// force, which costs a tenth of its square; the goal earns 100. Its descriptors are how far left and right it got.
#[derive(Clone, Copy, Debug, Default)]
pub struct MountainCar;

fn along_track(position: f64) -> f32 {
    share(position - (WALL + END) / 2.0, (END - WALL) / 2.0)
}

impl Environment for MountainCar {
    /// The position, the speed, and the least and the greatest position so far.
    type State = [f64; 4];

    fn name(&self) -> String {
        "mountain-car".into()
    }

    fn observations(&self) -> usize {
        2
    }

    fn actions(&self) -> usize {
        1
    }

    fn steps(&self) -> usize {
        999
    }

    fn start(&self, noise: Noise) -> Result<[f64; 4]> {
        let position = around_zero(noise, 0, 0.1) - 0.5;
        Ok([position, 0.0, position, position])
    }

    fn observe(&self, state: &[f64; 4], observation: &mut [f32]) {
        observation.copy_from_slice(&[state[0] as f32, state[1] as f32]);
    }

    fn act(&self, state: &mut [f64; 4], outputs: &[f32]) -> Result<Step> {
        let force = outputs[0].clamp(-1.0, 1.0);
        let speed = (state[1] + POWER * f64::from(force) - GRAVITY * (3.0 * state[0]).cos())
            .clamp(-MAX_SPEED, MAX_SPEED);
        let position = (state[0] + speed).clamp(WALL, END);
        let speed = if position == WALL { speed.max(0.0) } else { speed };
        // Gymnasium keeps this state in f32.
        *state = [position, speed, state[2].min(position), state[3].max(position)]
            .map(|value| f64::from(value as f32));
        let has_arrived = position >= GOAL && speed >= 0.0;
        Ok(Step::new(100.0 * f32::from(has_arrived) - 0.1 * force * force, has_arrived))
    }

    fn outline(&self) -> Outline {
        Outline::clipping(1.0, Some(-100.0))
    }

    fn describe(&self, state: &[f64; 4]) -> [f32; 2] {
        [state[2], state[3]].map(|position| along_track(position).clamp(0.0, 1.0))
    }

    fn picture(&self, state: &[f64; 4]) -> Vec<Line> {
        let at = |position: f64, height: f32| {
            [2.0 * along_track(position) - 1.0, 0.5 * (3.0 * position).sin() as f32 + height]
        };
        let ground = |step: u32| at(WALL + (END - WALL) * f64::from(step) / 18.0, 0.0);
        let (car, flag) =
            ([at(state[0] - 0.05, 0.08), at(state[0] + 0.05, 0.08)], [at(GOAL, 0.0), at(GOAL, 0.25)]);
        (0..18).map(|step| [ground(step), ground(step + 1)]).chain([car, flag]).collect()
    }

    fn shader(&self) -> Option<&str> {
        Some(include_str!("mountain_car.wgsl"))
    }

    fn numbers(&self, state: &[f64; 4]) -> Vec<f32> {
        narrowed(state)
    }
}
