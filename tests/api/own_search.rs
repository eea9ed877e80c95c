//! A task of one's own, searched with ask and tell, and as an experiment with a strategy of one's own.

use neurula::{
    Noise, Result,
    evolution::{
        Budget, Environment, Episodes, Experiment, Members, Method, Numbers, Scores, Settings, Space, Step,
        Strategy, Task,
    },
    prelude::*,
};

/// Bring a room to 0 degrees.
struct Thermostat;

impl Environment for Thermostat {
    type State = f32;

    fn name(&self) -> String {
        "thermostat".into()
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
        Ok(2.0 * noise.uniform(0) - 1.0)
    }

    fn observe(&self, degrees: &f32, observation: &mut [f32]) {
        observation[0] = *degrees;
    }

    fn act(&self, degrees: &mut f32, outputs: &[f32]) -> Result<Step> {
        *degrees += outputs[0];
        Ok(Step::new(-*degrees * *degrees, false))
    }
}

/// The same answer, asked for directly.
struct Negation;

impl Task for Negation {
    fn name(&self) -> String {
        "negation".into()
    }

    fn check(&self, network: &Blueprint) -> Result<()> {
        match network.outputs() {
            1 => Ok(()),
            outputs => Err(neurula::Error::Invalid(format!("{outputs} outputs are too many"))),
        }
    }

    fn measure(&self, members: &mut Members, _: Episodes) -> Result<Scores> {
        let outputs = members.forward(&[0.0, 1.0])?;
        Ok(Scores::new(outputs.chunks(2).map(|y| -f64::from(y[0].powi(2) + (y[1] + 1.0).powi(2)))))
    }
}

/// Keeps the best of sixteen guesses around the last.
struct HillClimber {
    best: Vec<f32>,
    noise: Noise,
    generation: u64,
}

impl HillClimber {
    fn guess(&self, member: usize) -> impl Iterator<Item = f32> {
        let (noise, reach) =
            (self.noise.fork(self.generation).fork(member as u64), 0.001 * (member * member) as f32);
        (0..).zip(&self.best).map(move |(index, value)| value + reach * noise.normal(index))
    }
}

impl Strategy for HillClimber {
    fn size(&self) -> usize {
        16
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        values.iter_mut().zip(self.guess(member)).for_each(|(value, guess)| *value = guess.into());
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let winner = (0..16).max_by(|&a, &b| scores.fitness[a].total_cmp(&scores.fitness[b]));
        self.best = self.guess(winner.unwrap_or(0)).collect();
        self.generation += 1;
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        self.best.clone()
    }

    fn diversity(&self) -> f64 {
        0.1
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        vec![("best", Numbers::F32(&mut self.best)), ("generation", Numbers::Count(&mut self.generation))]
    }
}

fn network() -> Result<Blueprint> {
    Network::builder(1).layer(Linear::new(1)).seed(3).build()
}

#[track_caller]
fn assert_negates(network: &Blueprint) {
    let genome = network.genome();
    let &[weight, bias] = genome.values() else { panic!("it has two parameters") };
    assert!((weight + 1.0).abs() < 0.02 && bias.abs() < 0.02, "{weight}, {bias}");
}

#[test]
fn ask_and_tell_solve_a_task_of_ones_own() -> Result<()> {
    let (network, hardware) = (network()?, Hardware::default());
    let space = Space::of(&network)?;
    let mut strategy = Settings::new(Method::Cma).population(12).sigma(0.3).build(&space, 1)?;
    for generation in 0..40 {
        let mut members = Members::of(&*strategy, &space, &network, Backend::Cpu, &hardware)?;
        strategy.tell(&members.play(&Thermostat, Episodes::new(4, Noise::new(generation)))?)?;
    }
    assert_negates(&space.network(&network, &strategy.best())?);
    Ok(())
}

#[test]
fn an_experiment_resumes_a_strategy_of_ones_own() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |name: &str, generations| {
        Experiment::new(network()?, &Negation)
            .custom_strategy("hill-climber", |space, seed| {
                Ok(Box::new(HillClimber {
                    best: space.start().to_vec(),
                    noise: Noise::new(seed),
                    generation: 0,
                }))
            })
            .budget(Budget::new(generations).episodes(1).trials(1))
            .seed(5)
            .resume(true)
            .run(folder.path().join(name))
    };
    run("cut", 7)?;
    let (whole, resumed) = (run("whole", 40)?, run("cut", 40)?);
    assert_eq!(whole.history, resumed.history);
    assert!(whole.score > whole.baseline && !whole.is_interrupted);
    assert_negates(&resumed.champion);
    Ok(())
}
