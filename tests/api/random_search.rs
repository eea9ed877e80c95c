//! ARS, its running normaliser, budgets in steps, and environments that tell training from evaluation.

use std::sync::Mutex;

use neurula::{
    Checkpoint, Noise, Result,
    evolution::{Method::Ars, *},
    prelude::*,
};

use crate::support::*;

/// The update is that of the paper's Algorithm 2.
#[test]
fn a_step_follows_the_best_directions_over_the_deviation_of_their_returns() -> Result<()> {
    let settings = Settings::new(Ars).population(8).top(2).sigma(0.5).learning_rate(0.3);
    let mut strategy = settings.build(&Space::new(&[1.0, -2.0, 0.0])?, 4)?;
    let direction = |pair: usize| {
        let [mut plus, mut minus] = [[0.0; 3]; 2];
        strategy.ask(2 * pair, &mut plus);
        strategy.ask(2 * pair + 1, &mut minus);
        [0, 1, 2].map(|gene| (plus[gene] - minus[gene]) / (2.0 * 0.5))
    };
    let (first, second) = (direction(1), direction(3));
    strategy.tell(&Scores::new([3.0, 4.0, 1.0, 9.0, f64::NAN, 2.0, 7.0, 3.0]))?;
    // 1, 9, 7 and 3 have a variance of 10.
    let step = |gene: usize| 0.3 / (2.0 * 10f64.sqrt()) * (-8.0 * first[gene] + 4.0 * second[gene]);
    for (gene, (found, start)) in strategy.best().into_iter().zip([1.0, -2.0, 0.0]).enumerate() {
        assert!((f64::from(found) - start - step(gene)).abs() < 1e-5, "gene {gene} is {found}");
    }
    assert_mentions(Settings::new(Ars).population(8).top(5).check().unwrap_err(), &["`top`", "1 to 4"]);
    Ok(())
}

/// A walk that pays 1 for each of its 5 steps, except in training. It notes what it has shown there.
#[derive(Default)]
struct Walk(Mutex<Vec<f64>>);

impl Environment for Walk {
    type State = (f32, Purpose);

    fn name(&self) -> String {
        "walk".into()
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
    fn start(&self, noise: Noise) -> Result<Self::State> {
        self.start_for(Purpose::Verdict, noise)
    }
    fn start_for(&self, purpose: Purpose, noise: Noise) -> Result<Self::State> {
        Ok((100.0 + noise.normal(0), purpose))
    }
    fn observe(&self, &(place, purpose): &Self::State, observation: &mut [f32]) {
        observation[0] = place;
        self.0.lock().unwrap().extend((purpose == Purpose::Training).then_some(f64::from(place)));
    }
    fn act(&self, (place, purpose): &mut Self::State, outputs: &[f32]) -> Result<Step> {
        *place += outputs[0].tanh();
        Ok(Step::new(if *purpose == Purpose::Training { 0.0 } else { 1.0 }, false))
    }
}

#[test]
fn the_normaliser_follows_training_which_alone_counts_and_alone_loses_the_bonus() -> Result<()> {
    let (walk, folder) = (Walk::default(), tempfile::tempdir()?);
    let network = Network::builder(1).layer(Normalizer::new()).layer(Linear::new(1)).build()?;
    let experiment = Experiment::new(network, &walk).strategy(Settings::new(Ars).population(6));
    let outcome = experiment.budget(Budget::of_steps(170).episodes(2).trials(3)).run(&folder)?;
    let rows = Vec::from_iter(outcome.history.iter().map(|row| (row.steps, row.mean, row.champion)));
    assert_eq!(rows, [(60, 0.0, 5.0), (120, 0.0, 5.0), (180, 0.0, 5.0)]);
    assert!(outcome.score == 5.0 && !outcome.is_interrupted);

    let seen = walk.0.lock().unwrap();
    let mean = seen.iter().sum::<f64>() / 180.0;
    let deviation = (seen.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 180.0).sqrt();
    let champion = Checkpoint::open(&folder)?;
    let [found_mean, scale] =
        ["0.mean", "0.scale"].map(|name| f64::from(champion.tensor(name).unwrap().to_vec()[0]));
    assert!(
        (found_mean - mean).abs() < 1e-4 && (scale * deviation - 1.0).abs() < 1e-5,
        "{found_mean}, {scale}"
    );
    Ok(())
}

/// CartPole pays 1 for each step.
#[test]
fn both_backends_count_the_steps_of_episodes_that_end_early() -> Result<()> {
    for backend in backends() {
        let (network, folder) = (Network::builder(4).layer(Linear::new(2)).build()?, tempfile::tempdir()?);
        let experiment =
            Experiment::new(network, &CartPole).strategy(Settings::new(Ars).population(8)).backend(backend);
        let history = experiment.budget(Budget::new(3).episodes(2).trials(1)).run(&folder)?.history;
        assert_eq!(
            history[2].steps as f64,
            history.iter().map(|row| 16.0 * row.mean).sum::<f64>(),
            "{backend}"
        );
    }
    Ok(())
}

#[test]
fn a_budget_in_steps_is_refused_for_a_task_that_counts_none() -> Result<()> {
    let reader = Network::token_builder().layer(Embedding::new(4, 2)).layer(Linear::new(4)).build()?;
    let (text, folder) = (Text::new(vec![1; 200], 4, 0.2)?, tempfile::tempdir()?);
    let experiment = Experiment::new(reader, &text).strategy(Settings::default().population(4));
    assert_mentions(
        experiment.budget(Budget::of_steps(10).trials(1)).run(&folder).unwrap_err(),
        &["counts none"],
    );
    Ok(())
}
