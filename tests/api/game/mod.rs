//! What the author of an evolving world does to single creatures, and to the world as a whole.

mod ancestry;
mod creatures;
mod events;
mod migration;
#[cfg(all(feature = "asset", feature = "diagnostic", feature = "reflect"))]
mod plugins;
mod probes;
mod rollback;

use neurula::{NetworkBuilder, bevy_ecs::prelude::*, prelude::*};

/// Takes 3 features and gives 2, with every kind of state but a cache.
fn remembering() -> NetworkBuilder {
    Network::builder(3)
        .layer(Linear::new(4).activation(Tanh).named("stem"))
        .layer(Residual::new().layer(Mamba::new().state(2).named("mamba")).named("block"))
        .layer(Plastic::new(4).named("plastic"))
        .layer(Gru::new(2).named("memory"))
}

fn euclidean(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum::<f64>().sqrt()
}

/// The agents that have been born, in the order of their ids.
fn living(world: &mut World) -> Vec<Entity> {
    let mut agents =
        Vec::from_iter(world.query::<(&Lineage, Entity)>().iter(world).map(|(own, agent)| (own.id(), agent)));
    agents.sort();
    agents.into_iter().map(|(_, agent)| agent).collect()
}
