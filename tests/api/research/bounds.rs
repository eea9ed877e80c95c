//! Bounds and restarts for CMA-ES, and the schedules of the other strategies.

use std::f64::consts::TAU;

use neurula::evolution::{Method::*, *};

use super::{assert_resumes, build};
use crate::{strategies::members, support::*};

fn minimising(cost: impl Fn(&[f64]) -> f64) -> impl Fn(&[Vec<f64>]) -> Scores {
    move |members| Scores::new(members.iter().map(|x| -cost(x)))
}

fn rastrigin(x: &[f64]) -> f64 {
    x.iter().map(|x| 10.0 + x * x - 10.0 * (TAU * x).cos()).sum()
}

#[test]
fn no_member_leaves_the_bounds_and_an_optimum_on_them_is_found() {
    let measure = minimising(|x| x.iter().zip([5.0, -5.0, 0.25]).map(|(x, goal)| (x - goal).powi(2)).sum());
    let (lower, upper) = ([0.0, 0.1, -100.0], [0.7, 1e6, 100.0]);
    for method in [Cma, CmaDiagonal] {
        let mut search = build(&Settings::new(method).sigma(10.0).lower(lower).upper(upper), &[0.5; 3], 1);
        for _ in 0..300 {
            let members = members(&*search);
            let is_inside = |(x, at): (&f64, usize)| (lower[at]..=upper[at]).contains(&f64::from(*x as f32));
            assert!(members.iter().all(|x| x.iter().zip(0..).all(is_inside)), "{members:?}");
            search.tell(&measure(&members)).unwrap();
        }
        assert_close(&[0.7, 0.1, 0.25], &search.best(), method);
    }
    let refusal = |settings: Settings| settings.build(&Space::new(&[0.5; 3]).unwrap(), 1).err().unwrap();
    assert_mentions(refusal(Settings::new(Cma).lower(0.6)), &["number 0 of the start", "outside"]);
    assert_mentions(refusal(Settings::new(Cma).lower(0.5).upper(0.5)), &["below `upper`"]);
    assert_mentions(refusal(Settings::new(Cma).lower([0.0; 2])), &["2 values for 3 dimensions"]);
    assert_mentions(refusal(Settings::new(Genetic).upper(1.0)), &["`upper` is not an option"]);
}

#[test]
fn restarts_solve_what_a_single_search_does_not() {
    let solved = |settings: Settings| {
        let solves = |&seed: &u64| {
            let (mut search, mut spent) = (build(&settings.clone().sigma(2.0), &[3.0; 4], seed), 0);
            while spent < 40_000 && !search.stop_reason().is_some_and(Stop::is_final) {
                let scores = minimising(rastrigin)(&members(&*search));
                spent += search.size();
                search.tell(&scores).unwrap();
                if search.best().iter().all(|x| x.abs() < 1e-3) {
                    return true;
                }
            }
            false
        };
        (0..5).filter(solves).count()
    };
    assert!(solved(Settings::new(Cma)) <= 1);
    for rule in [Restarts::Ipop, Restarts::Bipop] {
        assert!(solved(Settings::new(Cma).restarts(rule)) >= 4, "{rule:?}");
    }
}

#[test]
fn ipop_doubles_and_bipop_also_goes_back_to_small_populations() {
    let sizes = |rule| {
        let (mut search, mut sizes) =
            (build(&Settings::new(Cma).restarts(rule).population(4), &[1.0], 1), Vec::new());
        // A plateau ends a search after ten generations.
        for _ in 0..100 {
            sizes.push(search.size());
            search.tell(&Scores::new(vec![0.0; search.size()])).unwrap();
        }
        Vec::from_iter(sizes.chunk_by(|a, b| a == b).map(|run| run[0]))
    };
    assert_eq!(sizes(Restarts::Ipop), Vec::from_iter((0..10).map(|doublings| 4 << doublings)));
    let mixed = sizes(Restarts::Bipop);
    assert!(mixed.starts_with(&[4, 8]) && mixed.contains(&16) && !mixed.is_sorted(), "{mixed:?}");
}

#[test]
fn a_search_with_restarts_resumes_across_them() {
    for (method, rule) in [(Cma, Restarts::Bipop), (CmaDiagonal, Restarts::Ipop)] {
        let settings = Settings::new(method).restarts(rule).lower(-1.0).upper(2.0).population(6);
        let steps = minimising(|x| x.iter().map(|x| (3.0 * x).round().abs()).sum());
        assert!(assert_resumes(&settings, 120, steps).size() > 6);
    }
}

#[test]
fn sigma_shrinks_to_its_least_value() {
    for method in [OpenEs, LowRank, Ars, Genetic] {
        let settings = Settings::new(method).population(2000).sigma(1.0).sigma_decay(0.5).sigma_min(0.1);
        let mut search = build(&if method == Genetic { settings.parents(1) } else { settings }, &[0.0; 2], 1);
        for expected in [0.5, 0.25, 0.125, 0.1, 0.1] {
            search.tell(&Scores::new((0..2000).map(f64::from))).unwrap();
            let best = f64::from(search.best()[0]);
            let deviation =
                (members(&*search).iter().map(|x| (x[0] - best).powi(2)).sum::<f64>() / 2000.0).sqrt();
            assert!((deviation / expected - 1.0).abs() < 0.15, "{method:?}: {deviation} for {expected}");
        }
    }
}

/// The same members and fitnesses give the same step, so only the decay differs.
#[test]
fn weight_decay_takes_its_share_of_the_centre() {
    for method in [OpenEs, Pgpe, LowRank, Ars] {
        let [plain, decayed] = [0.0, 2.0].map(|decay| {
            let mut search = build(
                &Settings::new(method).population(8).learning_rate(0.1).weight_decay(decay),
                &[3.0, -1.0],
                1,
            );
            search.tell(&Scores::new((0..8).map(f64::from))).unwrap();
            search.best()
        });
        assert_close(&[0.6, -0.2], &[plain[0] - decayed[0], plain[1] - decayed[1]], method);
    }
}
