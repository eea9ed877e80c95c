//! Experiments as a library call, and the tasks that measure members.

use std::fs;

use neurula::{
    Error, Noise, Result, Tensor,
    dna::Parameters,
    evolution::{Method::*, *},
    ndarray::Array3,
    prelude::*,
};
use neurula_systems::BlueprintInternals;

use crate::support::*;

fn generation(network: &Blueprint, method: Method, backend: Backend) -> (Members, Vec<Blueprint>) {
    let space = Space::of(network).unwrap();
    let strategy = Settings::new(method).population(6).sigma(0.3).build(&space, 4).unwrap();
    let member = |member| {
        let mut values = vec![0.0; space.start().len()];
        strategy.ask(member, &mut values);
        space.network(network, &Vec::from_iter(values.iter().map(|&x| x as f32))).unwrap()
    };
    (
        Members::of(&*strategy, &space, network, backend, &Hardware::default()).unwrap(),
        (0..6).map(member).collect(),
    )
}

/// The first steps of another environment, before rounding errors have grown.
struct Brief<E>(E);

impl<E: Environment> Environment for Brief<E> {
    type State = E::State;

    fn name(&self) -> String {
        Environment::name(&self.0)
    }
    fn observations(&self) -> usize {
        self.0.observations()
    }
    fn actions(&self) -> usize {
        self.0.actions()
    }
    fn steps(&self) -> usize {
        20
    }
    fn start(&self, noise: Noise) -> Result<E::State> {
        self.0.start(noise)
    }
    fn observe(&self, state: &E::State, observation: &mut [f32]) {
        self.0.observe(state, observation);
    }
    fn act(&self, state: &mut E::State, outputs: &[f32]) -> Result<Step> {
        self.0.act(state, outputs)
    }
    fn describe(&self, state: &E::State) -> [f32; 2] {
        self.0.describe(state)
    }
    fn shader(&self) -> Option<&str> {
        self.0.shader()
    }
    fn numbers(&self, state: &E::State) -> Vec<f32> {
        self.0.numbers(state)
    }
}

/// The mean return and descriptors of two episodes, each from a clean state, by the f64 reference.
fn by_hand<E: Environment>(game: &E, network: &Blueprint) -> [f64; 3] {
    let mut means = [0.0; 3];
    for episode in 0..2 {
        let (mut state, mut history) = (game.start(Noise::new(9).fork(episode)).unwrap(), Vec::new());
        for _ in 0..game.steps() {
            let mut seen = vec![0.0; game.observations()];
            game.observe(&state, &mut seen);
            history.extend(seen);
            let outputs = Vec::from_iter(network.reference(&history).into_iter().map(|x| x as f32));
            let step = game.act(&mut state, &outputs[outputs.len() - game.actions()..]).unwrap();
            means[0] += f64::from(step.reward) / 2.0;
            if step.is_over {
                break;
            }
        }
        means[1..]
            .iter_mut()
            .zip(game.describe(&state))
            .for_each(|(mean, share)| *mean += f64::from(share) / 2.0);
    }
    means
}

fn assert_plays<E: Environment>(game: E, memory: impl Into<neurula::layers::Block>, method: Method) {
    let game = Brief(game);
    let network = Network::builder(game.observations()).layer(Linear::new(8).activation(Tanh)).layer(memory);
    let network = network.layer(Linear::new(game.actions())).build().unwrap();
    for backend in backends() {
        let (mut members, networks) = generation(&network, method, backend);
        let alone = &mut Members::one(&networks[5], backend, &Hardware::default()).unwrap();
        for (members, networks) in [(&mut members, &networks[..]), (alone, &networks[5..])] {
            let scores = members.play(&game, Episodes::new(2, Noise::new(9))).unwrap();
            for (member, network) in networks.iter().enumerate() {
                let (expected, [x, y]) =
                    (by_hand(&game, network), [0, 1].map(|axis| scores.descriptors[[member, axis]]));
                let actual = [scores.fitness[member], x.into(), y.into()];
                let is_close =
                    expected.iter().zip(actual).all(|(a, b)| (a - b).abs() < 1e-3 * a.abs().max(1.0));
                assert!(is_close, "{} on {backend}: {actual:?}, not {expected:?}", Task::name(&game));
            }
        }
    }
}

#[test]
fn members_play_every_task_as_the_reference_does() {
    assert_plays(CartPole, Linear::new(5), Genetic);
    assert_plays(BlindCartPole, Mamba::new().state(2), Genetic);
    assert_plays(Acrobot, Gru::new(4), LowRank);
    assert_plays(MountainCar, Attention::new(2).rope(Rope::new(100.0)), Genetic);
    assert_plays(Pendulum, Linear::new(33).activation(Tanh), LowRank);
}

#[test]
fn likelihoods_are_those_of_the_reference() {
    let network = Network::token_builder()
        .layer(Embedding::new(9, 6))
        .layer(Mamba::new().state(2))
        .layer(Linear::new(9));
    let (network, ids) = (network.build().unwrap(), [3, 1, 4, 1, 5, 8]);
    for backend in backends() {
        let (mut members, networks) = generation(&network, LowRank, backend);
        let expected = |network: &Blueprint| {
            let logits = network.reference(&ids.map(|id| id as f32));
            let term = |(row, &next): (&[f64], &u32)| {
                row[next as usize] - row.iter().map(|x| x.exp()).sum::<f64>().ln()
            };
            logits.chunks(9).zip(&ids[1..]).map(term).sum::<f64>() / 5.0
        };
        let actual = Vec::from_iter(members.log_likelihood(&ids).unwrap().into_iter().map(|x| x as f32));
        assert_close(&Vec::from_iter(networks.iter().map(expected)), &actual, backend);
        assert_mentions(members.log_likelihood(&[0, 9]).unwrap_err(), &["token 9"]);
    }
}

/// One step, which earns the output. It breaks above `limit`.
struct Fragile {
    limit: f32,
}

impl Environment for Fragile {
    type State = f32;

    fn name(&self) -> String {
        "</script> fragile".into()
    }
    fn observations(&self) -> usize {
        1
    }
    fn actions(&self) -> usize {
        1
    }
    fn steps(&self) -> usize {
        1
    }
    fn start(&self, noise: Noise) -> Result<f32> {
        Ok(50.0 + 4.0 * noise.normal(0))
    }
    fn observe(&self, state: &f32, observation: &mut [f32]) {
        observation[0] = *state;
    }
    fn act(&self, _: &mut f32, outputs: &[f32]) -> Result<Step> {
        if outputs[0] > self.limit {
            Err(Error::Invalid("it snapped".into()))
        } else {
            Ok(Step::new(outputs[0], false))
        }
    }
}

#[test]
fn failures_are_counted_frozen_layers_stay_and_the_normaliser_is_fitted() {
    let (folder, hidden) = (tempfile::tempdir().unwrap(), Linear::new(3).activation(Tanh).named("still"));
    let network =
        Network::builder(1).layer(Normalizer::new()).layer(hidden).layer(Linear::new(1)).build().unwrap();
    let network = network.freeze(&["still"]).unwrap();
    let mut budget = Budget::new(25);
    budget.episodes = 16;
    let outcome =
        Experiment::new(network.clone(), &Fragile { limit: 2.0 }).budget(budget).run(&folder).unwrap();
    assert!(outcome.history.iter().any(|generation| generation.failures > 0));
    assert_eq!(outcome.failure.unwrap(), "it snapped");
    assert!((1.6..=2.0).contains(&outcome.history[24].champion), "{:?}", outcome.history);
    let [before, after] = [&network, &outcome.champion]
        .map(|network| Vec::from_iter(network.tensors().iter().map(|(_, t)| t.to_vec())));
    assert!(before[2..4] == after[2..4] && before[4] != after[4]);
    assert!((after[0][0] - 50.0).abs() < 1.5 && (after[1][0] - 0.25).abs() < 0.05, "{after:?}");
    assert_eq!(
        fs::read_to_string(folder.path().join("report.html")).unwrap().matches("</script>").count(),
        1
    );

    let other = folder.path().join("other");
    let hopeless = Experiment::new(network.clone(), &Fragile { limit: -1e9 }).run(&other);
    assert_mentions(hopeless.unwrap_err(), &["every fitness is NaN", "it snapped"]);
    // That left nothing worth keeping. A run that ends before its first trial still has a contender.
    let mut budget = Budget::new(5);
    budget.trial_interval = 9;
    let outcome = Experiment::new(network, &Fragile { limit: 1e9 }).budget(budget).run(&other).unwrap();
    assert!(outcome.score > outcome.baseline + 0.2, "{outcome:?}");
}

#[test]
fn a_dataset_is_fitted_by_squared_error_and_by_cross_entropy() {
    let inputs = random(3, 400);
    let input = Tensor::new(&[200, 2], &inputs).unwrap();
    let differences = Vec::from_iter(inputs.chunks(2).map(|x| x[0] - 2.0 * x[1]));
    let classes = Vec::from_iter(differences.iter().map(|&x| f32::from(x > 0.0)));
    for target in [Tensor::new(&[200, 1], &differences), Tensor::new(&[200], &classes)] {
        let (folder, task) =
            (tempfile::tempdir().unwrap(), Dataset::new(&input, &target.unwrap(), 0.2).unwrap());
        let network = Network::builder(2).layer(Linear::new(task.outputs())).build().unwrap();
        let mut budget = Budget::new(60);
        budget.episodes = 32;
        let settings = Settings::new(Cma).sigma(1.0).population(16);
        let outcome = Experiment::new(network, &task).strategy(settings).budget(budget).run(&folder).unwrap();
        assert!(outcome.score > 0.2 * outcome.baseline, "{} from {}", outcome.score, outcome.baseline);
        let probe = Array3::from_shape_vec((1, 1, 2), vec![0.5, -0.25]).unwrap();
        let outputs = Vec::from_iter(
            Model::load(folder.path().join("best.safetensors")).unwrap().forward(probe.view()).unwrap(),
        );
        assert!(
            if let [no, yes] = outputs[..] { yes > no } else { (outputs[0] - 1.0).abs() < 0.01 },
            "{outputs:?}"
        );
    }
    assert_eq!(Dataset::new(&input, &Tensor::new(&[200], &differences).unwrap(), 0.2).unwrap().outputs(), 1);
    let ages = Tensor::new(&[200], &Vec::from_iter((0..200).map(|at| (20 + at % 60) as f32))).unwrap();
    let (task, network) =
        (Dataset::new(&input, &ages, 0.2).unwrap(), Network::builder(2).layer(Linear::new(80)));
    let refusal =
        Experiment::new(network.build().unwrap(), &task).run(tempfile::tempdir().unwrap()).unwrap_err();
    assert_mentions(refusal, &["classes or amounts", "[200, 1]"]);
}

#[test]
fn a_text_is_learned_but_not_from_its_held_out_end() {
    let network = Network::token_builder().layer(Embedding::new(4, 4)).layer(Linear::new(4)).build().unwrap();
    for steps in [[1, 1], [1, 3], [3, 1]] {
        let ends = steps.into_iter().flat_map(|step| (0..10).map(move |at| at * step % 4));
        let tokens = (0..80).map(|at| at % 4).chain(ends).collect();
        let (folder, task) = (tempfile::tempdir().unwrap(), Text::new(tokens, 8, 0.2).unwrap());
        let mut budget = Budget::new(40);
        budget.trials = 2;
        let experiment =
            Experiment::new(network.clone(), &task).strategy(Settings::new(LowRank).learning_rate(0.1));
        let outcome = experiment.budget(budget).run(&folder).unwrap();
        assert!(outcome.history[39].mean > -0.1);
        assert_eq!(outcome.score > -0.1, steps == [1, 1], "{}", outcome.score);
        assert_eq!(outcome.history[39].champion > -0.1, steps[0] == 1);
    }
}
