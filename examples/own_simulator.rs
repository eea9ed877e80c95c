//! An experiment on a simulator of one's own, in one process or in many.
//!
//!     cargo run --release --example own_simulator -- runs/ferry
//!     cargo build --release --features mpi --example own_simulator
//!     mpirun -n 2 target/release/examples/own_simulator runs/ferry-mpi
//!
//! A ferry must cross a river and come to rest at a pier. Episodes end when it does, and the simulator gives up on
//! members that leave its map. Run it again with the same folder, and it goes on where it was stopped.

use neurula::{
    Error, Noise, Result,
    evolution::{Budget, Cluster, Environment, Experiment, Line, Method, Settings, Step, stop_signal},
    prelude::*,
    rand::RngExt,
};

struct River {
    current: f32,
}

struct Ferry {
    place: [f32; 2],
    speed: [f32; 2],
}

impl Environment for River {
    type State = Ferry;

    fn name(&self) -> String {
        format!("ferry in a current of {}", self.current)
    }

    fn observations(&self) -> usize {
        4
    }

    fn actions(&self) -> usize {
        2
    }

    fn steps(&self) -> usize {
        80
    }

    fn start(&self, noise: Noise) -> Result<Ferry> {
        Ok(Ferry { place: [noise.rng().random_range(-0.5..0.5), -0.8], speed: [0.0; 2] })
    }

    fn observe(&self, ferry: &Ferry, observation: &mut [f32]) {
        observation.copy_from_slice([ferry.place, ferry.speed].as_flattened());
    }

    fn act(&self, ferry: &mut Ferry, thrust: &[f32]) -> Result<Step> {
        for (axis, drift) in [self.current, 0.0].into_iter().enumerate() {
            ferry.speed[axis] += 0.2 * (thrust[axis].clamp(-1.0, 1.0) + drift - ferry.speed[axis]);
            ferry.place[axis] += 0.05 * ferry.speed[axis];
        }
        let [distance, speed] = [ferry.place, ferry.speed].map(|[x, y]| x.hypot(y));
        if distance > 3.0 {
            return Err(Error::Invalid("the ferry left the map".into()));
        }
        Ok(Step::new(-distance, distance < 0.05 && speed < 0.2))
    }

    fn picture(&self, &Ferry { place: [x, y], .. }: &Ferry) -> Vec<Line> {
        vec![[[-0.1, 0.05], [0.1, 0.05]], [[x, y], [x, y - 0.1]]]
    }
}

fn main() -> Result<()> {
    let (cluster, folder) = (Cluster::join()?, std::env::args().nth(1).unwrap_or("runs/ferry".into()));
    let network = Network::builder(4).layer(Linear::new(8).activation(Tanh)).layer(Linear::new(2)).build()?;
    let outcome = Experiment::new(network, &River { current: 0.3 })
        .strategy(Settings::new(Method::CmaDiagonal).population(32).sigma(0.3))
        .budget(Budget::new(60))
        .cluster(&cluster)
        .resume(true)
        .stop_when(stop_signal()?)
        .run(&folder)?;
    if cluster.rank() == 0 {
        let failures: usize = outcome.history.iter().map(|generation| generation.failures).sum();
        println!(
            "The champion scores {:.1}, and {failures} members failed. See {folder}/report.html.",
            outcome.score
        );
    }
    Ok(())
}
