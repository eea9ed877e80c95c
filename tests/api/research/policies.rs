//! Measuring finished networks, comparing what they do, and units that have only changed places.

use std::{cell::RefCell, ops::ControlFlow};

use neurula::{Noise, Result, dna::Finding, evolution::*, ndarray::Array3, prelude::*};

use crate::support::*;

/// Five steps, each of which pays the output times the number that is shown.
struct Bet;

impl Environment for Bet {
    type State = f32;

    fn name(&self) -> String {
        "bet".into()
    }
    fn observations(&self) -> usize {
        1
    }
    fn actions(&self) -> usize {
        1
    }
    fn steps(&self) -> usize {
        5
    }
    fn start(&self, noise: Noise) -> Result<f32> {
        Ok(noise.uniform(0))
    }
    fn observe(&self, number: &f32, observation: &mut [f32]) {
        observation[0] = *number
    }
    fn act(&self, number: &mut f32, outputs: &[f32]) -> Result<Step> {
        Ok(Step::new(outputs[0] * *number, false))
    }
}

/// It gives these outputs, whatever it sees.
fn constant(inputs: usize, outputs: &[f32]) -> Blueprint {
    let network = Network::builder(inputs).layer(Linear::new(outputs.len())).build().unwrap();
    let genome =
        Genome::new(network.layout(), [&vec![0.0; inputs * outputs.len()][..], outputs].concat()).unwrap();
    network.with_genome(&genome).unwrap()
}

/// A return is 10 times a uniform number, whose mean is 5 and whose deviation is 10 / √12.
#[test]
fn an_evaluation_has_each_return_and_the_interval_of_their_mean() -> Result<()> {
    for backend in backends() {
        let network = constant(1, &[2.0]).config(ExecConfig::pinned(backend));
        let Evaluation { mean, interval, returns, .. } =
            Evaluator::new(&Bet).episodes(400).evaluate(&network)?;
        let ([low, high], error) = (interval.unwrap(), 10.0 / 12f64.sqrt() / 20.0);
        assert!(returns.len() == 400 && (returns.iter().sum::<f64>() / 400.0 - mean).abs() < 1e-9);
        assert!(
            (mean - 5.0).abs() < 3.0 * error && ((high - low) / (2.0 * 1.96 * error) - 1.0).abs() < 0.12,
            "{low} {high}"
        );
    }
    assert_mentions(Evaluator::new(&Bet).evaluate(&constant(2, &[1.0])).unwrap_err(), &["1 observations"]);
    assert_mentions(
        Evaluator::new(&Bet).evaluate(&constant(1, &[f32::NAN])).unwrap_err(),
        &["most episodes", "NaN"],
    );
    Ok(())
}

#[test]
fn two_policies_are_compared_by_their_actions_and_not_by_their_outputs() -> Result<()> {
    let pendulum =
        |a, b| Evaluator::new(&Pendulum).episodes(3).compare(&constant(3, &[a]), &constant(3, &[b]));
    let clipped = pendulum(5.0, 9.0)?;
    assert_eq!(
        (clipped.action_gap, clipped.gain_interval, clipped.behaviour.steps),
        (Some(0.0), Some([0.0; 2]), 600)
    );
    assert!((clipped.behaviour.outputs.size() - 0.8).abs() < 1e-6);
    // Each sees other states, and both are run on all of those.
    let opposed = pendulum(1.0, -7.0)?;
    assert_eq!((opposed.action_gap, opposed.behaviour.steps), (Some(0.75), 1200));

    let cartpole = |b: [f32; 2]| {
        Evaluator::new(&CartPole).episodes(3).compare(&constant(4, &[1.0, 0.0]), &constant(4, &b))
    };
    assert_eq!([cartpole([9.0, 8.0])?.agreement, cartpole([0.9, 1.0])?.agreement], [Some(1.0), Some(0.0)]);
    Ok(())
}

#[test]
fn a_callback_sees_each_champion_and_can_end_the_run() -> Result<()> {
    let (folder, seen) = (tempfile::tempdir()?, RefCell::new(Vec::new()));
    let experiment =
        || Experiment::new(constant(1, &[0.0]), &Bet).seed(3).budget(Budget::new(6)).resume(true);
    let callback = |generation: &Generation, champion: &Blueprint| {
        seen.borrow_mut().push(champion.genome());
        if generation.number == 4 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = experiment().callback(callback).run(&folder)?;
    let seen = seen.take();
    assert!(
        outcome.is_interrupted
            && seen.len() == 4
            && seen[0] != seen[3]
            && seen[3] == outcome.champion.genome()
    );
    let provenance = Provenance::of(&outcome.champion).unwrap();
    assert_eq!((&*provenance.task, provenance.seed), ("bet", 3));
    let evaluation = Evaluator::new(&Bet).seed(3).evaluate(&outcome.champion)?;
    assert_eq!(
        (evaluation.mean, evaluation.interval, evaluation.returns),
        (outcome.score, outcome.interval, outcome.returns)
    );
    assert_eq!(experiment().callback(callback).run(&folder)?.history.len(), 4);
    assert_eq!(experiment().run(&folder)?.history, experiment().run(tempfile::tempdir()?)?.history);
    Ok(())
}

#[test]
fn hidden_units_that_have_changed_places_are_found() -> Result<()> {
    let a = Network::builder(3)
        .layer(Linear::new(5).activation(Tanh))
        .layer(Gru::new(4))
        .layer(Linear::new(2))
        .build()?;
    let (first, second, mut genome) = ([2, 0, 1, 3, 4], [3, 2, 1, 0], a.genome());
    let reorder = |genome: &mut Genome, name: &str, rows: &[usize], columns: &[usize]| {
        let (values, width) = (genome.tensor_mut(name).unwrap(), columns.len());
        let source = |at: usize| {
            (at / width - at / width % rows.len() + rows[at / width % rows.len()]) * width
                + columns[at % width]
        };
        let moved = Vec::from_iter((0..values.len()).map(|at| values[source(at)]));
        values.copy_from_slice(&moved);
    };
    for (name, rows, columns) in [
        ("0.weight", &first[..], &[0, 1, 2][..]),
        ("0.bias", &first, &[0]),
        ("1.weight_ih", &second, &first),
        ("1.weight_hh", &second, &second),
        ("1.bias_ih", &second, &[0]),
        ("1.bias_hh", &second, &[0]),
        ("2.weight", &[0], &second),
    ] {
        reorder(&mut genome, name, rows, columns);
    }
    let (b, input) =
        (a.clone().with_genome(&genome)?, Array3::from_shape_vec((1, 4, 3), random(1, 12)).unwrap());
    assert!(dna::behaviour(&a, &b, input.view(), &Hardware::default())?.outputs.size() < 1e-6);
    let orders = |genome: &Genome| {
        let order = |finding| if let Finding::Permuted { order, .. } = finding { Some(order) } else { None };
        Vec::from_iter(dna::diff(&a.genome(), genome).findings.into_iter().filter_map(order))
    };
    assert_eq!(orders(&genome), [&first[..], &second]);
    assert_mentions(&dna::diff(&a, &b).findings[0], &["3 of 5", "0.weight, 0.bias, 1.weight_ih"]);

    // Units that leave their biases behind, or whose reader is not reordered, compute something else.
    for (name, expected) in [("0.bias", &second[..]), ("2.weight", &first)] {
        let mut broken = genome.clone();
        broken.tensor_mut(name).unwrap().copy_from_slice(a.genome().tensor_mut(name).unwrap());
        assert_eq!(orders(&broken), [expected], "{name}");
    }
    Ok(())
}
