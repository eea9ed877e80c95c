//! Balancing a pole on a cart.

use super::Task;
use crate::Noise;

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.1;
const HALF_POLE: f64 = 0.5;
const FORCE: f64 = 10.0;
const SECONDS_PER_STEP: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const FALLEN_DEGREES: f64 = 12.0;

/// Gymnasium's CartPole-v1. It shows the cart's position and speed and the pole's angle and speed. The
/// larger of two outputs pushes left or right, and every step earns 1.
#[derive(Clone, Debug)]
pub struct CartPole([f64; 4]);

impl Task for CartPole {
    const OBSERVATIONS: usize = 4;
    const ACTIONS: usize = 2;
    const STEPS: usize = 500;

    fn start(noise: Noise) -> Self {
        Self([0, 1, 2, 3].map(|index| 0.1 * f64::from(noise.uniform(index)) - 0.05))
    }

    fn observe(&self, observation: &mut [f32]) {
        observation.copy_from_slice(&self.0.map(|value| value as f32));
    }

    fn act(&mut self, outputs: &[f32]) -> f32 {
        let [_, speed, angle, spin] = self.0;
        let (force, (sin, cos)) = (if outputs[1] > outputs[0] { FORCE } else { -FORCE }, angle.sin_cos());
        let push = (force + POLE_MASS * HALF_POLE * spin * spin * sin) / TOTAL_MASS;
        let tipping =
            (GRAVITY * sin - cos * push) / (HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS));
        let acceleration = push - POLE_MASS * HALF_POLE * tipping * cos / TOTAL_MASS;
        for (value, rate) in self.0.iter_mut().zip([speed, acceleration, spin, tipping]) {
            *value += SECONDS_PER_STEP * rate;
        }
        1.0
    }

    fn is_over(&self) -> bool {
        self.0[0].abs() > TRACK_END || self.0[2].abs() > FALLEN_DEGREES.to_radians()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// tests/fixtures/make.py recorded the episodes in Gymnasium.
    #[test]
    fn it_follows_gymnasium_step_for_step() {
        #[derive(serde::Deserialize)]
        struct Episode {
            start: [f64; 4],
            actions: Vec<usize>,
            end: [f64; 4],
        }
        let episodes: Vec<Episode> =
            serde_json::from_str(include_str!("../../tests/fixtures/cartpole.json")).unwrap();
        for Episode { start, actions, end } in episodes {
            let mut game = CartPole(start);
            for action in actions {
                assert!(!game.is_over());
                game.act(&[0.5, action as f32]);
            }
            assert!(game.is_over());
            assert!(
                game.0.iter().zip(end).all(|(ours, theirs)| (ours - theirs).abs() < 1e-8),
                "{game:?} {end:?}"
            );
        }
    }
}
