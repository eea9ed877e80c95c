//! Balancing two poles on one cart, as Stanley and Miikkulainen (2002) set it up.
//!
//! The equations and the constants are Wieland's (1991). The poles are 1 m and 0.1 m long, and the long one starts at one
//! degree. An episode ends when either leans by more than 36 degrees, or when the cart leaves the track. The blind variant has
//! the fitness and the test of generalisation of Gruau, Whitley and Pyeatt (1996).

use std::collections::VecDeque;

use super::Outline;
use super::share;
use crate::{
    Blueprint, Noise, Result,
    evolution::{Environment, Episodes, Frame, Line, Members, Purpose, Scores, Step, Task, task::Pace},
};

const GRAVITY: f64 = 9.8;
const CART_MASS: f64 = 1.0;
/// The mass and half the length of each.
const POLES: [[f64; 2]; 2] = [[0.1, 0.5], [0.01, 0.05]];
const CART_FRICTION: f64 = 0.0005;
const POLE_FRICTION: f64 = 0.000_002;
const FORCE: f64 = 10.0;
/// A step of the network is two of these.
const SECONDS: f64 = 0.01;
const TRACK_END: f64 = 2.4;
const FALLEN: f64 = 36f64.to_radians();
const START: Motion = [0.0, 0.0, 1f64.to_radians(), 0.0, 0.0, 0.0];
/// What is observed as 1.
const SCALES: Motion = [TRACK_END, 2.0, FALLEN, 2.0, FALLEN, 2.0];

/// Half an hour.
const LONG: usize = 100_000;
const SHORT: usize = 1000;
/// The last steps, over which the blind variant's fitness sums the wobble.
const CALM: usize = 100;
/// The starts of the test of generalisation take each of these shares of each of these ranges.
const SHARES: [f64; 5] = [-0.9, -0.5, 0.0, 0.5, 0.9];
const RANGES: [f64; 4] = [2.16, 1.35, 3.6f64.to_radians(), 8.6f64.to_radians()];
const STARTS: usize = SHARES.len().pow(RANGES.len() as u32);

/// The position and the speed of the cart, and the angle and its speed of each pole.
type Motion = [f64; 6];

/// It shows the cart's position and speed and each pole's angle and speed. The output, from -1 to 1, pushes with up to 10 N,
/// and each of up to 100,000 steps earns 1. Every episode starts alike. Its descriptors are the last position and the long
/// pole's last angle.
#[derive(Clone, Copy, Debug, Default)]
pub struct DoublePole;

/// A [`DoublePole`] that shows no speed.
///
/// In training, the fitness rewards lasting 1,000 steps and being still in the last 100. Otherwise the score of a network that
/// lasts 100,000 steps is the number of 625 other starts from which it lasts 1,000, and 200 counts as a solution. That of any
/// other is its share of the 100,000.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlindDoublePole;

fn rates(motion: &Motion, force: f64) -> Motion {
    let friction = if motion[1] == 0.0 { 0.0 } else { CART_FRICTION.copysign(motion[1]) };
    let (mut push, mut mass) = (force - friction, CART_MASS);
    let poles = [0, 1].map(|pole| {
        let ([own_mass, half], angle, spin) = (POLES[pole], motion[2 + 2 * pole], motion[3 + 2 * pole]);
        let (sin, cos) = angle.sin_cos();
        let drag = POLE_FRICTION * spin / (own_mass * half) - GRAVITY * sin;
        push += own_mass * (half * spin * spin * sin + 0.75 * cos * drag);
        mass += own_mass * (1.0 - 0.75 * cos * cos);
        (cos, drag, half)
    });
    let [long, short] = poles.map(|(cos, drag, half)| -0.75 * (push / mass * cos + drag) / half);
    [motion[1], push / mass, motion[3], long, motion[5], short]
}

/// Two steps of Runge and Kutta's fourth-order method. Returns whether the episode has failed.
fn push(motion: &mut Motion, output: f32) -> bool {
    let force = FORCE * f64::from(output.clamp(-1.0, 1.0));
    for _ in 0..2 {
        let ahead = |slope: Motion, share: f64| {
            rates(&std::array::from_fn(|i| motion[i] + share * SECONDS * slope[i]), force)
        };
        let first = rates(motion, force);
        let second = ahead(first, 0.5);
        let third = ahead(second, 0.5);
        let fourth = ahead(third, 1.0);
        (0..6)
            .for_each(|i| motion[i] += SECONDS / 6.0 * (first[i] + 2.0 * (second[i] + third[i]) + fourth[i]));
    }
    motion[0].abs() > TRACK_END || motion[2].abs() > FALLEN || motion[4].abs() > FALLEN
}

/// Three observations are those without the speeds.
fn observe(motion: &Motion, observation: &mut [f32]) {
    let shown = motion.iter().zip(SCALES).step_by(motion.len() / observation.len());
    observation.iter_mut().zip(shown).for_each(|(seen, (value, scale))| *seen = (value / scale) as f32);
}

fn describe(motion: &Motion) -> [f32; 2] {
    [share(motion[0], TRACK_END), share(motion[2], FALLEN)]
}

fn picture(motion: &Motion) -> Vec<Line> {
    let x = (motion[0] / TRACK_END) as f32;
    let pole = |foot: f32, length: f32, angle: f64| {
        [[foot, -0.35], [foot + length * angle.sin() as f32, length * angle.cos() as f32 - 0.35]]
    };
    let corners = [[x - 0.15, -0.5], [x - 0.15, -0.35], [x + 0.15, -0.35], [x + 0.15, -0.5]];
    let rest = [[[-1.0, -0.5], [1.0, -0.5]], pole(x - 0.07, 1.0, motion[2]), pole(x + 0.07, 0.1, motion[4])];
    corners.windows(2).map(|side| [side[0], side[1]]).chain(rest).collect()
}

impl Environment for DoublePole {
    type State = Motion;

    fn name(&self) -> String {
        "double-pole".into()
    }

    fn observations(&self) -> usize {
        6
    }

    fn actions(&self) -> usize {
        1
    }

    fn steps(&self) -> usize {
        LONG
    }

    fn start(&self, _: Noise) -> Result<Motion> {
        Ok(START)
    }

    fn observe(&self, motion: &Motion, observation: &mut [f32]) {
        observe(motion, observation);
    }

    fn act(&self, motion: &mut Motion, outputs: &[f32]) -> Result<Step> {
        let has_failed = push(motion, outputs[0]);
        Ok(Step::new(f32::from(!has_failed), has_failed))
    }

    fn outline(&self) -> Outline {
        Outline::clipping(1.0, None)
    }

    fn describe(&self, motion: &Motion) -> [f32; 2] {
        describe(motion)
    }

    fn picture(&self, motion: &Motion) -> Vec<Line> {
        picture(motion)
    }
}

/// The ways in which the blind variant is played. Each has one reward, at its end.
enum Blind {
    /// For the fitness of training.
    Damping,
    /// For the share of the long episode that is lasted.
    Lasting,
    /// For 1 if a short episode is lasted, from the start whose noise has this place in the list.
    Generalising(Vec<Noise>),
}

struct BlindState {
    motion: Motion,
    balanced: usize,
    /// In training: the distance from rest at each of the last steps.
    wobbles: VecDeque<f64>,
}

impl Environment for Blind {
    type State = BlindState;

    fn name(&self) -> String {
        "double-pole-blind".into()
    }

    fn observations(&self) -> usize {
        3
    }

    fn actions(&self) -> usize {
        1
    }

    fn steps(&self) -> usize {
        if matches!(self, Self::Lasting) { LONG } else { SHORT }
    }

    fn start(&self, noise: Noise) -> Result<BlindState> {
        let mut motion = START;
        if let Self::Generalising(noises) = self {
            let mut number = noises.iter().position(|&own| own == noise).expect("the list has every episode");
            for (value, range) in motion.iter_mut().zip(RANGES) {
                (*value, number) = (range * SHARES[number % SHARES.len()], number / SHARES.len());
            }
        }
        Ok(BlindState { motion, balanced: 0, wobbles: VecDeque::new() })
    }

    fn observe(&self, state: &BlindState, observation: &mut [f32]) {
        observe(&state.motion, observation);
    }

    fn act(
        &self,
        BlindState { motion, balanced, wobbles }: &mut BlindState,
        outputs: &[f32],
    ) -> Result<Step> {
        let has_failed = push(motion, outputs[0]);
        *balanced += usize::from(!has_failed);
        if matches!(self, Self::Damping) && !has_failed {
            wobbles.drain(..wobbles.len() / CALM);
            wobbles.push_back(motion[..4].iter().map(|value| value.abs()).sum());
        }
        if !has_failed && *balanced < self.steps() {
            return Ok(Step::new(0.0, false));
        }
        let lasted = *balanced as f64 / self.steps() as f64;
        let reward = match self {
            Self::Damping if *balanced < CALM => 0.1 * lasted,
            // A network that comes to rest exactly would have no finite fitness.
            Self::Damping => 0.1 * lasted + 0.9 * 0.75 / wobbles.iter().sum::<f64>().max(1e-30),
            Self::Lasting => lasted,
            Self::Generalising(_) => lasted.floor(),
        };
        Ok(Step::new(reward as f32, true))
    }

    fn outline(&self) -> Outline {
        Outline::clipping(1.0, None)
    }

    fn describe(&self, state: &BlindState) -> [f32; 2] {
        describe(&state.motion)
    }

    fn picture(&self, state: &BlindState) -> Vec<Line> {
        picture(&state.motion)
    }
}

impl Task for BlindDoublePole {
    fn name(&self) -> String {
        Task::name(&Blind::Damping)
    }

    fn check(&self, network: &Blueprint) -> Result<()> {
        Blind::Damping.check(network)
    }

    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores> {
        let once = Episodes { count: 1, ..episodes };
        if episodes.purpose == Purpose::Training {
            return members.play(&Blind::Damping, once);
        }
        let mut scores = members.play(&Blind::Lasting, once)?;
        if scores.fitness.contains(&1.0) {
            let noises = (0..STARTS as u64).map(|episode| episodes.noise.fork(episode)).collect();
            let shares =
                members.play(&Blind::Generalising(noises), Episodes { count: STARTS, ..episodes })?.fitness;
            for (score, share) in scores.fitness.iter_mut().zip(shares).filter(|(score, _)| **score == 1.0) {
                *score = (share * STARTS as f64).round().max(1.0);
            }
        }
        Ok(scores)
    }

    fn replay(&self, champion: &mut Members, episode: Episodes) -> Result<Vec<Frame>> {
        Blind::Damping.replay(champion, episode)
    }

    fn outline(&self) -> Outline {
        Task::outline(&Blind::Damping)
    }

    fn pace(&self) -> Pace {
        Pace::Steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the bodies' speeds and heights, and not from the equations of motion.
    fn energy([_, speed, poles @ ..]: Motion) -> f64 {
        let pole = |([mass, half], &[angle, spin]): ([f64; 2], &[f64; 2])| {
            let [across, up] = [speed + half * spin * angle.cos(), -half * spin * angle.sin()];
            mass * (0.5 * (across * across + up * up)
                + (half * spin).powi(2) / 6.0
                + GRAVITY * half * angle.cos())
        };
        0.5 * CART_MASS * speed * speed + POLES.into_iter().zip(poles.as_chunks().0).map(pole).sum::<f64>()
    }

    #[test]
    fn the_energy_grows_by_the_work_of_the_force_less_that_of_friction() {
        let start = [0.1, 0.5, 0.2, -0.4, -0.1, 1.0];
        let mut motion = start;
        (0..5).for_each(|_| _ = push(&mut motion, 0.3));
        let work = (FORCE * f64::from(0.3f32) - CART_FRICTION) * (motion[0] - start[0]);
        assert!(work > 0.1 && (motion[4] - start[4]).abs() > 0.1, "{motion:?}");
        // The hinges' friction takes about 1e-5.
        assert!((0.0..4e-5).contains(&(energy(start) + work - energy(motion))), "{work} {motion:?}");
    }

    #[test]
    fn the_test_of_generalisation_has_625_different_starts() {
        let noises = Vec::from_iter((0..625).map(Noise::new));
        let task = Blind::Generalising(noises.clone());
        let starts = noises.iter().map(|&noise| task.start(noise).unwrap().motion);
        assert_eq!(
            std::collections::HashSet::<_>::from_iter(starts.clone().map(|start| start.map(f64::to_bits)))
                .len(),
            625
        );
        let widest = starts.map(|start| start[0]).fold(0.0, f64::max);
        assert!((widest - (-2.16 + 0.95 * 4.32)).abs() < 1e-12);
    }
}
