//! NSGA-II, on problems whose fronts are known.

use neurula::evolution::{Method::Nsga2, Scores, Settings};

use super::{assert_resumes, build};
use crate::{strategies::members, support::*};

/// pymoo 0.6.2 reaches a hypervolume of 0.8698 from the point 1.1, 1.1 with as many evaluations.
#[test]
fn it_reaches_pymoos_hypervolume_on_zdt1() {
    let zdt1 = |x: &Vec<f64>| {
        let distance = 1.0 + 9.0 * x[1..].iter().sum::<f64>() / 29.0;
        [-x[0], -distance * (1.0 - (x[0] / distance).sqrt())]
    };
    let mut search = build(&Settings::new(Nsga2).population(100).lower(0.0).upper(1.0), &[0.5; 30], 1);
    (0..250).for_each(|_| search.tell(&Scores::of_objectives(members(&*search).iter().map(zdt1))).unwrap());
    let (mut volume, mut above) = (0.0, 1.1);
    for elite in search.elites() {
        volume += (1.1 + elite.objectives[0]) * (above + elite.objectives[1]);
        above = -elite.objectives[1];
    }
    assert!(volume >= 0.995 * 0.8698, "{volume}");
}

/// The front of the distances from three points is the triangle between them.
#[test]
fn without_bounds_it_finds_a_front_of_three_objectives_although_members_fail() {
    let corners = [[0.0, 0.0, 0.0], [2.0, 0.0, 0.0], [0.0, 2.0, 0.0]];
    let objectives = |x: &Vec<f64>| {
        let distance = |corner: [f64; 3]| -(0..3).map(|axis| (x[axis] - corner[axis]).powi(2)).sum::<f64>();
        if ((x[2] * 1e6) as i64) % 7 == 3 { [0.0, f64::NAN, 0.0] } else { corners.map(distance) }
    };
    let settings = Settings::new(Nsga2).population(40).sigma(0.2).sigma_decay(0.97);
    let elites =
        assert_resumes(&settings, 80, |members| Scores::of_objectives(members.iter().map(objectives)))
            .elites();
    assert!(elites.len() == 40 && elites.iter().map(|own| own.values[2].abs()).sum::<f32>() < 0.2 * 40.0);
    for objective in 0..3 {
        assert!(elites.iter().any(|own| own.objectives[objective] > -0.02), "{objective}: {elites:?}");
    }
}

#[test]
fn scores_without_objectives_are_refused_and_change_nothing() {
    let mut search = build(&Settings::new(Nsga2).population(4), &[0.5], 1);
    search.tell(&Scores::of_objectives([[1.0, 2.0]; 4])).unwrap();
    let before = members(&*search);
    assert_mentions(search.tell(&Scores::new([1.0; 4])).unwrap_err(), &["only a fitness"]);
    assert_mentions(
        search.tell(&Scores::of_objectives([[1.0; 3]; 4])).unwrap_err(),
        &["3 objectives", "had 2"],
    );
    assert_mentions(search.tell(&Scores::of_objectives([[1.0, f64::NAN]; 4])).unwrap_err(), &["not finite"]);
    assert_eq!(members(&*search), before);
}
