//! Data as people have it: sorted, far from zero, and with outliers.

use neurula::{
    Tensor,
    dna::Parameters,
    evolution::{Budget, Dataset, Experiment, Method, Outcome, Settings},
    ndarray::Array3,
    prelude::*,
};

use crate::support::*;

const SAMPLES: usize = 600;

/// A normaliser and one linear layer, fitted to two features for each sample.
fn fit(inputs: impl Fn(usize) -> [f32; 2], target: &Tensor, seed: u64) -> Outcome {
    let input = Tensor::new(&[SAMPLES, 2], &Vec::from_iter((0..SAMPLES).flat_map(inputs))).unwrap();
    let task = Dataset::new(&input, target, 0.3).unwrap();
    let network =
        Network::builder(2).layer(Normalizer::new()).layer(Linear::new(task.outputs())).build().unwrap();
    let experiment = Experiment::new(network, &task).strategy(Settings::new(Method::Cma).population(16));
    experiment.budget(Budget::new(60).episodes(64)).seed(seed).run(tempfile::tempdir().unwrap()).unwrap()
}

fn amounts(amount: impl Fn(usize) -> f32) -> Tensor {
    Tensor::new(&[SAMPLES, 1], &Vec::from_iter((0..SAMPLES).map(amount))).unwrap()
}

fn predict(outcome: &Outcome, input: [f32; 2]) -> Vec<f32> {
    let input = Array3::from_shape_vec((1, 1, 2), input.into()).unwrap();
    Vec::from_iter(Model::new(outcome.champion.clone()).forward(input.view()).unwrap())
}

#[test]
fn years_huge_features_and_a_large_target_need_no_preparation() {
    let (x, y) = (random(1, SAMPLES), random(2, SAMPLES));
    let inputs = |sample: usize| [1990.0 + 2.0 * x[sample], 3e19 + 1e19 * y[sample]];
    let outcome = fit(inputs, &amounts(|sample| 5000.0 + 800.0 * x[sample] - 100.0 * y[sample]), 1);
    let means = outcome.champion.tensors()[0].1.to_vec();
    assert!((means[0] - 1990.0).abs() < 0.3 && (means[1] / 3e19 - 1.0).abs() < 0.05, "{means:?}");
    assert!(
        outcome.score > -25.0 && (-2e6..-1e4).contains(&outcome.baseline),
        "{} from {}",
        outcome.score,
        outcome.baseline
    );
    assert!((predict(&outcome, [1991.0, 2e19])[0] - 5500.0).abs() < 10.0);
}

#[test]
fn classes_that_come_sorted_are_all_learned() {
    let (class, jitter) = (|sample: usize| 4 * sample / SAMPLES, random(1, SAMPLES));
    let corner = |class: usize| [(class / 2) as f32, (class % 2) as f32];
    let classes = Vec::from_iter((0..SAMPLES).flat_map(|sample| (class(sample) as i64).to_le_bytes()));
    let target = Tensor::from_bytes(&[SAMPLES], DType::I64, classes).unwrap();
    let outcome = fit(|sample| corner(class(sample)).map(|x| x + 0.2 * jitter[sample]), &target, 1);
    for class in 0..4 {
        let outputs = predict(&outcome, corner(class));
        assert!(outputs.iter().all(|&output| output <= outputs[class]), "{class}: {outputs:?}");
    }
}

#[test]
fn the_last_score_is_of_the_whole_held_out_part_whatever_the_seed() {
    let x = random(1, SAMPLES);
    let target = amounts(|sample| x[sample] + if sample % 25 == 0 { 10.0 } else { 0.0 });
    let [first, second] = [1, 2].map(|seed| fit(|sample| [x[sample], 1.0], &target, seed));
    assert!(
        (first.score - second.score).abs() < 0.3 && first.score < -1.0,
        "{} {}",
        first.score,
        second.score
    );
}

#[test]
fn data_that_a_network_would_misread_starts_no_run_but_a_stored_one_goes_on() {
    let integers = |shape: &[usize], value: &dyn Fn(i64) -> i64| {
        let bytes = Vec::from_iter((0..SAMPLES as i64).flat_map(|at| value(at).to_le_bytes()));
        Tensor::from_bytes(shape, DType::I64, bytes).unwrap()
    };
    let times = |step: i64| integers(&[SAMPLES, 1], &|at| 1_700_000_000 + step * (at % 20));
    let (classes, as_f32) =
        (integers(&[SAMPLES], &|at| at % 3), |tensor: &Tensor| tensor.to_dtype(DType::F32).unwrap());
    let run = |input: &Tensor, target: &Tensor, folder: &tempfile::TempDir, generations| {
        let network = Network::builder(1).layer(Normalizer::new()).layer(Linear::new(3)).build().unwrap();
        let task = Dataset::new(input, target, 0.2).unwrap();
        Experiment::new(network, &task).budget(Budget::new(generations)).resume(true).run(folder)
    };
    let [fresh, stored] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    assert_mentions(run(&times(3), &classes, &fresh, 1).unwrap_err(), &["column 0 of `input`", "subtract"]);
    assert_mentions(run(&times(3600), &as_f32(&classes), &fresh, 1).unwrap_err(), &["classes or amounts"]);
    run(&times(3600), &classes, &fresh, 1).unwrap();
    run(&as_f32(&times(3)), &classes, &stored, 1).unwrap();
    assert_eq!(run(&times(3), &as_f32(&classes), &stored, 2).unwrap().history.len(), 2);
}
