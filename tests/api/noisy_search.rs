//! Searches and runs whose fitness is noisy, steep, huge or missing.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use neurula::{
    Error, Noise, Result,
    dna::Parameters,
    evolution::{Method::*, *},
    prelude::*,
};

use crate::{
    strategies::{METHODS, step},
    support::*,
};

#[test]
fn cma_descends_a_bowl_with_a_cliff_on_one_side() {
    let cliff = |x: &[f64]| x.iter().map(|&x| x * x * if x < 0.0 { 1e6 } else { 1.0 }).sum::<f64>();
    for method in [Cma, CmaDiagonal] {
        let settings = Settings::new(method).population(200).sigma(1.0);
        let mut strategy = settings.build(&Space::new(&[1.0; 20]).unwrap(), 1).unwrap();
        let last = (0..250).map(|_| step(&mut *strategy, cliff)).last().unwrap();
        assert!(last < 0.1, "{method:?}: {last}");
    }
}

#[test]
fn no_fitness_makes_a_strategy_infinite_without_an_error() {
    let noise = |x: &[f64]| f64::from(Noise::new(x[0].to_bits()).normal(0));
    type Cost<'a> = &'a dyn Fn(&[f64]) -> f64;
    let costs: [Cost<'_>; 4] = [&noise, &|x| 1e307 * noise(x), &|x| -x[0], &|x| {
        if noise(x) > 1.0 { f64::NEG_INFINITY } else { 1e-300 * x[1] }
    }];
    let unranked = [OpenEs, Pgpe].map(|method| Settings::new(method).ranked(false));
    for (settings, cost) in METHODS
        .map(Settings::new)
        .iter()
        .chain(&unranked)
        .flat_map(|settings| costs.map(|cost| (settings, cost)))
    {
        let mut strategy = settings.clone().population(8).build(&Space::new(&[0.1; 3]).unwrap(), 1).unwrap();
        let mut x = [0.0; 3];
        for generation in 0..1500 {
            let fitness = Vec::from_iter((0..8).map(|member| {
                strategy.ask(member, &mut x);
                assert!(x.iter().all(|x| x.is_finite()), "{settings:?} at {generation}");
                -cost(&x)
            }));
            if let Err(error) = strategy.tell(&Scores::new(fitness).described([[0.5; 2]; 8])) {
                assert_eq!(strategy.stop_reason(), Some(Stop::Diverged), "{settings:?}: {error}");
                break;
            }
        }
        assert!(strategy.best().iter().all(|x| x.is_finite()), "{settings:?}");
    }
}

#[test]
fn a_search_that_cannot_go_on_says_why() {
    let reason = |method, cost: fn(&[f64]) -> f64| {
        let mut strategy = Settings::new(method).build(&Space::new(&[0.5; 3]).unwrap(), 1).unwrap();
        (0..2000).find_map(|_| {
            step(&mut *strategy, cost);
            strategy.stop_reason()
        })
    };
    assert_eq!(reason(Cma, |x| x.iter().map(|x| x.abs()).sum()), Some(Stop::Converged));
    assert_eq!(reason(OpenEs, |_| 1.0), Some(Stop::Flat));
    assert_eq!(reason(Cma, |x| f64::from(Noise::new(x[0].to_bits()).normal(0))), Some(Stop::Stagnant));
}

#[test]
fn an_archive_forgets_its_elites_luck() {
    let mut strategy =
        Settings::new(MapElites).cells(2).population(32).build(&Space::new(&[0.5; 2]).unwrap(), 1).unwrap();
    let (draws, mut mean) = (std::cell::Cell::new(0), 0.0);
    for _ in 0..200 {
        step(&mut *strategy, |_| f64::from(Noise::new(3).normal(draws.replace(draws.get() + 1))));
        mean += strategy.archive().unwrap().iter().filter(|fitness| !fitness.is_nan()).sum::<f64>() / 800.0;
    }
    // Every member's true fitness is 0, and the luckiest of a cell's hundreds of draws has about 3.
    assert!(mean.abs() < 0.7, "{mean}");
}

/// Each of its `steps` earns what `reward` makes of the episode's lot, from 0 to 1, and of the output.
struct Lottery<F> {
    steps: usize,
    reward: F,
}

impl<F: Fn(f32, f32) -> Result<f32> + Sync> Environment for Lottery<F> {
    type State = f32;

    fn name(&self) -> String {
        "lottery".into()
    }
    fn observations(&self) -> usize {
        1
    }
    fn actions(&self) -> usize {
        1
    }
    fn steps(&self) -> usize {
        self.steps
    }
    fn start(&self, noise: Noise) -> Result<f32> {
        Ok(noise.uniform(0))
    }
    fn observe(&self, _: &f32, observation: &mut [f32]) {
        observation[0] = 1.0;
    }
    fn act(&self, lot: &mut f32, outputs: &[f32]) -> Result<Step> {
        Ok(Step::new((self.reward)(*lot, outputs[0])?, false))
    }
    fn shader(&self) -> Option<&str> {
        (self.steps > 1).then_some(
            "fn observe(state: State) -> Observation { return Observation(1.0); }
            fn act(state: ptr<function, State>, outputs: Outputs) -> Step { return Step(0.1, false); }
            fn describe(state: State) -> vec2f { return vec2f(); }",
        )
    }
    fn numbers(&self, lot: &f32) -> Vec<f32> {
        vec![*lot]
    }
}

fn tiny() -> Blueprint {
    Network::builder(1).layer(Linear::new(1)).build().unwrap()
}

fn aim(output: f32) -> f32 {
    -(output - 2.0).abs()
}

#[test]
fn a_rare_broken_or_infinite_episode_neither_ends_a_run_nor_picks_its_champion() {
    for broken in [|| Err(Error::Invalid("it jammed".into())), || Ok(f32::INFINITY)] {
        let task =
            Lottery { steps: 1, reward: |lot, output| if lot < 0.05 { broken() } else { Ok(aim(output)) } };
        let outcome =
            Experiment::new(tiny(), &task).budget(Budget::new(40)).run(tempfile::tempdir().unwrap()).unwrap();
        assert!((-0.05..=0.0).contains(&outcome.score), "{outcome:?}");
        assert!(
            outcome.history.iter().all(|generation| generation.failures > 0 && generation.mean.is_finite())
        );
    }
}

#[test]
fn a_long_episode_loses_none_of_its_reward() {
    for backend in backends() {
        let mut members = Members::one(&tiny(), backend, &Hardware::default()).unwrap();
        let scores =
            members.play(&Lottery { steps: 30_000, reward: |_, _| Ok(0.1) }, Episodes::new(2, Noise::new(1)));
        let fitness = scores.unwrap().fitness[0];
        assert!((fitness - 3000.0).abs() < 1e-3, "{fitness} on the {backend}");
    }
}

#[test]
fn a_task_that_panics_leaves_a_checkpoint() {
    let (folder, calls) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
    let reward = |_, output| {
        assert!(calls.fetch_add(1, Relaxed) != 3000, "it burst");
        Ok(aim(output))
    };
    let task = Lottery { steps: 1, reward };
    let experiment = || Experiment::new(tiny(), &task).budget(Budget::new(8));
    catch_unwind(AssertUnwindSafe(|| experiment().run(&folder))).unwrap_err();
    assert_eq!(fs::read_to_string(folder.path().join("metrics.csv")).unwrap().lines().count(), 1 + 4);
    let [resumed, plain] =
        [experiment().resume(true).run(&folder), experiment().run(folder.path().join("plain"))];
    assert_eq!(resumed.unwrap().champion.genome(), plain.unwrap().champion.genome());
}

#[test]
fn the_last_row_has_the_score_of_the_champion_that_is_saved() {
    let (folder, task) =
        (tempfile::tempdir().unwrap(), Lottery { steps: 1, reward: |_, output| Ok(aim(output)) });
    let outcome =
        Experiment::new(tiny(), &task).budget(Budget::new(6).trial_interval(100)).run(&folder).unwrap();
    let metrics = fs::read_to_string(folder.path().join("metrics.csv")).unwrap();
    let last: f64 = metrics.lines().last().unwrap().split(',').nth(3).unwrap().parse().unwrap();
    assert!((last - outcome.score).abs() < 1e-9 && outcome.score > outcome.baseline, "{last} {outcome:?}");
}

#[test]
fn a_warm_start_keeps_its_normaliser_and_a_buried_one_is_refused() {
    let (folder, head) = (tempfile::tempdir().unwrap(), Linear::new(1));
    let run = |network, seed: u64| {
        Experiment::new(network, &Pendulum)
            .seed(seed)
            .budget(Budget::new(2).trials(2))
            .run(folder.path().join(seed.to_string()))
    };
    let first = run(Network::builder(3).layer(Normalizer::new()).layer(head.clone()).build().unwrap(), 1)
        .unwrap()
        .champion;
    let second = run(first.clone(), 2).unwrap().champion;
    let [first, second] = [first, second].map(|network| [0, 1].map(|at| network.tensors()[at].1.to_vec()));
    assert!(first == second && first[1][2] < 0.9, "{first:?} {second:?}");
    let buried =
        Network::builder(3).layer(Linear::new(3)).layer(Normalizer::new()).layer(head).build().unwrap();
    assert_mentions(run(buried, 3).unwrap_err(), &["normal", "first"]);
}
