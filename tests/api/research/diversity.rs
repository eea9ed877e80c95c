//! Archives, against a plain model of one.

use std::collections::BTreeMap;

use neurula::{
    Noise, Result,
    evolution::{Method::*, *},
    prelude::*,
};

use super::{assert_resumes, build};
use crate::{strategies::members, support::*};

fn fitness(x: &[f64]) -> f64 {
    10.0 - x.iter().map(|x| x * x).sum::<f64>()
}

/// A member's descriptors are its first numbers.
fn measure(count: usize) -> impl Fn(&[Vec<f64>]) -> Scores {
    move |members| {
        let descriptors = members.iter().map(|x| Vec::from_iter(x[..count].iter().map(|&x| x as f32)));
        Scores::new(members.iter().map(|x| fitness(x))).described(descriptors)
    }
}

#[test]
fn a_grid_of_any_shape_holds_the_best_member_of_each_cell() {
    let (ranges, sides) = ([[-2.0, 2.0], [0.0, 1.0], [-1.0, 3.0]], [4, 2, 5]);
    for (method, count) in [(MapElites, 3), (CmaMae, 3), (CmaMae, 1)] {
        let settings =
            Settings::new(method).ranges(&ranges[..count]).cells(sides[..count].to_vec()).floor(4.0);
        let (mut search, mut model) =
            (build(&settings.sigma(1.0).population(40), &[0.5; 3], 1), BTreeMap::new());
        for _ in 0..15 {
            let members = members(&*search);
            search.tell(&measure(count)(&members)).unwrap();
            for x in members {
                let place = |axis: usize| {
                    let [low, high] = ranges[axis];
                    (((x[axis] - low) / (high - low) * sides[axis] as f64) as usize).min(sides[axis] - 1)
                };
                let cell: usize =
                    (0..count).map(|axis| place(axis) * sides[..axis].iter().product::<usize>()).sum();
                model
                    .entry(cell)
                    .and_modify(|best: &mut f64| *best = best.max(fitness(&x)))
                    .or_insert(fitness(&x));
            }
        }
        let elites = search.elites();
        assert_eq!(
            BTreeMap::from_iter(elites.iter().map(|own| (own.number, own.objectives[0]))),
            model,
            "{method:?}"
        );
        for Elite { objectives, descriptors, values, .. } in elites {
            assert_eq!(descriptors, values[..count]);
            assert!(
                (fitness(&Vec::from_iter(values.into_iter().map(f64::from))) - objectives[0]).abs() < 1e-4
            );
        }
        let expected: f64 = model.values().map(|best| (best - 4.0).max(0.0)).sum();
        assert!((search.qd_score().unwrap() - expected).abs() < 1e-9 && model.len() >= 4);
    }
}

#[test]
fn every_kind_of_archive_resumes_and_fills() {
    for method in [MapElites, CmaMae] {
        let settings = Settings::new(method).ranges([[-2.0, 2.0]; 3]).sigma(0.5).population(24);
        let bounded = (method == CmaMae)
            .then(|| settings.clone().cells(3).emitters(3).diagonal(true).lower(-2.0).upper(2.0));
        for settings in [settings.clone().cells(3), settings.centroids(27)].into_iter().chain(bounded) {
            let mut search = assert_resumes(&settings, 60, measure(3));
            assert!(search.archive().unwrap().len() == 27 && search.elites().len() > 9, "{settings:?}");
        }
    }
}

/// With a rate of 0 the thresholds never rise, and CMA-MAE is plain CMA-ES.
#[test]
fn rising_thresholds_push_the_emitters_away_from_the_peak() {
    let filled = |rate| {
        let settings =
            Settings::new(CmaMae).ranges([[-2.0, 2.0]; 2]).cells(20).population(20).archive_rate(rate);
        let mut search = build(&settings, &[0.1; 6], 1);
        (0..200).for_each(|_| search.tell(&measure(2)(&members(&*search))).unwrap());
        search.elites().len()
    };
    assert!(filled(0.0) < 30 && filled(0.2) > 250, "{} {}", filled(0.0), filled(0.2));
}

#[test]
fn iso_line_variation_follows_the_line_between_two_elites() {
    let mut search = build(
        &Settings::new(MapElites).population(64).cells([2, 1]).spread(1.0).sigma(1e-6).line(0.5),
        &[0.0; 2],
        1,
    );
    let descriptors = (0..64).map(|member| [(member % 2) as f32, 0.0]);
    search.tell(&Scores::new((0..64).map(f64::from)).described(descriptors)).unwrap();
    let [a, b] =
        [0, 1].map(|cell| Vec::from_iter(search.elites()[cell].values.iter().map(|&x| f64::from(x))));
    let along = |x: &Vec<f64>| [0, 1].map(|axis| (x[axis] - a[axis]) / (b[axis] - a[axis]));
    let shares = Vec::from_iter(members(&*search).iter().map(along));
    assert!(
        shares.iter().all(|[x, y]| (x - y).abs() < 1e-3)
            && shares.iter().any(|[x, _]| (0.1..0.9).contains(x))
    );
}

#[test]
fn an_archive_that_does_not_fit_is_refused() {
    let refusal = |settings: Settings| settings.build(&Space::new(&[0.5]).unwrap(), 1).err().unwrap();
    let archive = || Settings::new(CmaMae);
    assert_mentions(refusal(archive().cells(4).centroids(9)), &["only one"]);
    assert_mentions(refusal(archive().ranges([[0.0, 1.0]; 30])), &["`centroids`"]);
    assert_mentions(refusal(archive().ranges([[0.0, 1.0]]).cells([2, 2])), &["2 values for 1"]);
    assert_mentions(refusal(archive().ranges([[1.0, 0.0]])), &["from 1 to 0"]);
    assert_mentions(refusal(archive().population(10).emitters(3)), &["try 12"]);
    let mut search = build(&archive(), &[0.5; 3], 1);
    assert_mentions(
        search.tell(&measure(3)(&members(&*search))).unwrap_err(),
        &["3 descriptors", "`ranges`"],
    );
}

/// One step, whose three outputs are its descriptors. Its shader has only two, so the host must step it.
struct Pointer;

impl Environment for Pointer {
    type State = [f32; 3];

    fn name(&self) -> String {
        "pointer".into()
    }
    fn observations(&self) -> usize {
        1
    }
    fn actions(&self) -> usize {
        3
    }
    fn steps(&self) -> usize {
        1
    }
    fn start(&self, _: Noise) -> Result<[f32; 3]> {
        Ok([0.0; 3])
    }
    fn observe(&self, _: &[f32; 3], observation: &mut [f32]) {
        observation[0] = 1.0
    }
    fn descriptors(&self, state: &[f32; 3]) -> Vec<f32> {
        state.into()
    }
    fn shader(&self) -> Option<&str> {
        Some(
            "fn observe(state: State) -> Observation { return Observation(1.0); }
            fn act(state: ptr<function, State>, outputs: Outputs) -> Step { return Step(outputs[0], true); }
            fn describe(state: State) -> vec2f { return vec2f(); }",
        )
    }
    fn numbers(&self, state: &[f32; 3]) -> Vec<f32> {
        state.into()
    }
    fn act(&self, state: &mut [f32; 3], outputs: &[f32]) -> Result<Step> {
        state.copy_from_slice(outputs);
        Ok(Step::new(outputs[0], true))
    }
}

#[test]
fn an_environment_with_three_descriptors_gives_elites_that_load_as_networks() -> Result<()> {
    for (backend, method) in
        backends().into_iter().flat_map(|backend| [(backend, MapElites), (backend, CmaMae)])
    {
        let (folder, network) =
            (tempfile::tempdir()?, Network::builder(1).layer(Linear::new(3).activation(Tanh)).build()?);
        let settings = Settings::new(method).ranges([[-1.0, 1.0]; 3]).cells(2).population(32).sigma(1.0);
        let experiment = Experiment::new(network, &Pointer).strategy(settings).backend(backend);
        let last = *experiment.budget(Budget::new(6).trials(1)).run(&folder)?.history.last().unwrap();
        assert_eq!(last.coverage, Some(1.0));
        for cell in 0..8 {
            let outputs = Model::new(load_elite(&folder, cell)?)
                .forward(neurula::ndarray::Array3::ones((1, 1, 1)).view())?;
            assert_eq!(
                outputs
                    .iter()
                    .zip([1, 2, 4])
                    .map(|(&output, bit)| bit * usize::from(output >= 0.0))
                    .sum::<usize>(),
                cell
            );
        }
        assert_mentions(load_elite(&folder, 8).unwrap_err(), &["no elite 8"]);
    }
    Ok(())
}
