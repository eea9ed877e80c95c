//! The strategies by themselves, on plain objectives.

use neurula::{
    evolution::{Method::*, *},
    prelude::*,
};

use crate::support::*;

pub const METHODS: [Method; 8] = [Genetic, OpenEs, Pgpe, Cma, CmaDiagonal, MapElites, LowRank, Ars];

pub fn members(strategy: &dyn Strategy) -> Vec<Vec<f64>> {
    let length = strategy.best().len();
    let member = |member| {
        let mut values = vec![0.0; length];
        strategy.ask(member, &mut values);
        values
    };
    (0..strategy.size()).map(member).collect()
}

/// Runs a generation, and returns its lowest cost.
pub fn step(strategy: &mut dyn Strategy, cost: impl Fn(&[f64]) -> f64) -> f64 {
    let members = members(strategy);
    let scores = Scores::new(members.iter().map(|x| -cost(x)))
        .described(members.iter().map(|x| [x[0], x[1]].map(|x| x.clamp(0.0, 1.0) as f32)));
    strategy.tell(&scores).unwrap();
    -scores.fitness.into_iter().fold(f64::NAN, f64::max)
}

fn plain(settings: Settings) -> Box<dyn Strategy> {
    settings.build(&Space::new(&[0.1; 4]).unwrap(), 1).unwrap()
}

fn bowl(x: &[f64]) -> f64 {
    x.iter().map(|x| (x - 0.7).powi(2)).sum()
}

#[test]
fn every_strategy_finds_the_bottom_of_a_bowl_although_some_members_fail() {
    let others = [Settings::new(OpenEs).mirrored(false).population(127), Settings::new(Pgpe).ranked(false)];
    for settings in METHODS.map(Settings::new).into_iter().chain(others) {
        let mut strategy = plain(settings.clone());
        for _ in 0..120 {
            step(
                &mut *strategy,
                |x| if ((x[2] * 1e6) as u64).is_multiple_of(17) { f64::NAN } else { bowl(x) },
            );
        }
        let best = strategy.best();
        assert!(best.iter().all(|x| (x - 0.7).abs() < 0.06), "{settings:?}: {best:?}");
    }
}

/// The counts are pycma's, for the median of 15 seeds.
#[test]
fn cma_needs_about_as_few_evaluations_as_pycma() {
    let sphere: fn(&[f64]) -> f64 = |x| x.iter().map(|x| x * x).sum();
    let ellipsoid = |x: &[f64]| (0..10).map(|i| 1e6f64.powf(i as f64 / 9.0) * x[i] * x[i]).sum();
    let rosenbrock =
        |x: &[f64]| x.windows(2).map(|x| 100.0 * (x[1] - x[0] * x[0]).powi(2) + (1.0 - x[0]).powi(2)).sum();
    for (cost, theirs) in [(sphere, 1650.0), (ellipsoid, 4300.0), (rosenbrock, 5280.0)] {
        let evaluations = |seed| {
            let mut strategy = Settings::new(Cma).build(&Space::new(&[0.1; 10]).unwrap(), seed).unwrap();
            (1..1000).find(|_| step(&mut *strategy, cost) <= 1e-12).unwrap_or(1000) * strategy.size()
        };
        let mut counts = Vec::from_iter((1..=15).map(evaluations));
        counts.sort();
        println!("{} against {theirs}", counts[7]);
        assert!(counts[7] as f64 <= 1.15 * theirs, "{counts:?} against {theirs}");
    }
}

#[test]
fn a_refused_generation_changes_nothing_and_equal_fitnesses_move_nothing() {
    for method in METHODS {
        let mut strategy = plain(Settings::new(method));
        step(&mut *strategy, bowl);
        let (before, best, size) = (members(&*strategy), strategy.best(), strategy.size());
        assert_mentions(
            strategy.tell(&Scores::new(vec![f64::NAN; size])).unwrap_err(),
            &["every fitness is NaN"],
        );
        assert_mentions(strategy.tell(&Scores::new([1.0])).unwrap_err(), &["1 fitnesses"]);
        assert_eq!(members(&*strategy), before, "{method:?}");
        step(&mut *strategy, |_| 1e9);
        // MAP-Elites measures its elites again.
        assert!(strategy.best() == best || method == MapElites, "{method:?}");
        assert!(!before.contains(&members(&*strategy)[size - 1]), "{method:?} reuses its noise");
    }
}

#[test]
fn a_strategy_that_is_given_anothers_state_goes_on_as_that_does() {
    for method in METHODS {
        let [mut first, mut second] = [(); 2].map(|()| plain(Settings::new(method)));
        for _ in 0..3 {
            step(&mut *first, bowl);
        }
        for ((_, source), (_, target)) in first.state().into_iter().zip(second.state()) {
            match (source, target) {
                (Numbers::F32(source), Numbers::F32(target)) => target.copy_from_slice(source),
                (Numbers::F64(source), Numbers::F64(target)) => target.copy_from_slice(source),
                (Numbers::Count(source), Numbers::Count(target)) => *target = *source,
                parts => panic!("{method:?}: {parts:?}"),
            }
        }
        let mut unbroken = plain(Settings::new(method));
        for _ in 0..3 {
            step(&mut *unbroken, bowl);
        }
        for strategy in [&mut first, &mut second, &mut unbroken] {
            step(&mut **strategy, bowl);
        }
        for other in [&first, &second] {
            assert_eq!(members(&**other), members(&*unbroken), "{method:?}");
            assert_eq!((other.best(), other.diversity()), (unbroken.best(), unbroken.diversity()));
        }
    }
}

#[test]
fn the_genetic_algorithm_keeps_its_best_and_ranks_nan_last() {
    let mut strategy = plain(Settings::new(Genetic).population(4));
    let before = members(&*strategy);
    strategy.tell(&Scores::new([-5.0, f64::NAN, -1.0, -9.0])).unwrap();
    let after = members(&*strategy);
    assert_eq!(after[..2], [before[2].clone(), before[0].clone()]);
    assert!(!before.contains(&after[2]) && after[2] != after[3]);
}

#[test]
fn the_archive_keeps_the_best_of_each_cell() {
    let mut strategy = plain(Settings::new(MapElites).population(4).cells(2));
    let before = members(&*strategy);
    assert_mentions(strategy.tell(&Scores::new([1.0; 4])).unwrap_err(), &["descriptors"]);
    let astray = Scores::new([1.0; 4]).described([[0.1, 0.1], [0.4, -3.0], [0.1, 1.0], [0.9, 0.9]]);
    assert_mentions(strategy.tell(&astray).unwrap_err(), &["descriptor 2", "-3"]);
    let places = [[0.1, 0.1], [0.4, 0.0], [0.1, 1.0], [0.9, 0.9]];
    strategy.tell(&Scores::new([1.0, 3.0, 2.0, f64::NAN]).described(places)).unwrap();
    strategy.tell(&Scores::new([0.0, 0.0, 2.5, f64::NAN]).described(places)).unwrap();
    assert_eq!(format!("{:?}", strategy.archive().unwrap()), "[3.0, NaN, 2.5, NaN]");
    assert_eq!(Vec::from_iter(strategy.best().into_iter().map(f64::from)), before[1]);
}

#[test]
fn the_low_rank_update_is_the_weighted_sum_of_the_members() {
    let network = Network::builder(5).layer(Linear::new(7)).layer(Mamba::new().state(2)).build().unwrap();
    let space = Space::of(&network).unwrap();
    let mut strategy = Settings::new(LowRank).rank(2).population(600).build(&space, 1).unwrap();
    let before = members(&*strategy);
    let rank = |member: usize| (member * 277 % 600) as f64;
    strategy.tell(&Scores::new((0..600).map(rank))).unwrap();
    let slope = |at: usize| {
        let term = |(member, x): (usize, &Vec<f64>)| {
            (rank(member) / 599.0 - 0.5) * (x[at] - f64::from(space.start()[at]))
        };
        before.iter().enumerate().map(term).sum::<f64>() / 600.0 / 0.1f64.powi(2)
    };
    let mut state = strategy.state();
    let Some((_, Numbers::F32(means))) = state.iter_mut().find(|part| part.0 == "adam.means") else {
        panic!()
    };
    // After one step, Adam's mean is a tenth of the gradient.
    assert_close(&Vec::from_iter((0..means.len()).map(|at| 0.1 * slope(at))), means, "the gradient");
}

#[test]
fn bad_settings_are_refused_at_once() {
    let space = Space::new(&vec![0.0; 100_000]).unwrap();
    for (settings, words) in [
        (Settings::new(OpenEs).population(7), &["even", "8"][..]),
        (Settings::new(Cma), &["160.0 GB", "cma-diagonal"]),
        (Settings::new(Genetic).sigma(f64::NAN), &["`sigma`"]),
        (Settings::new(Genetic).population(8).parents(9), &["`parents`", "1 to 8"]),
        (Settings::new(Pgpe).sigma_rate(5.0), &["`sigma_rate`", "at most 1"]),
        (Settings::new(Cma).elites(1), &["`elites` is not an option"]),
    ] {
        assert_mentions(settings.build(&space, 0).err().unwrap(), words);
    }
}

#[test]
fn a_method_has_the_name_that_files_give_it() {
    for &method in Method::ALL {
        assert_eq!(serde_json::json!(method), method.name());
        assert_eq!(method.name().to_uppercase().parse::<Method>().unwrap(), method);
    }
}
