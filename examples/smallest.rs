//! The smallest embedding: a thousand walkers on a line. Those that stray make way for children of the rest.

use neurula::{bevy_app::prelude::*, bevy_ecs::prelude::*, prelude::*};

#[derive(Component, Default)]
#[require(Input<1>, Output<1>)]
struct Position(f32);

fn spawn(mut commands: Commands) -> Result {
    let layers = Network::builder(1).layer(Linear::new(8).activation(Tanh)).layer(Linear::new(1));
    let network = layers.spawn(&mut commands)?;
    commands.spawn_batch((0..1000).map(move |key| (Brain::random(network, key), Position::default())));
    Ok(())
}

fn walk(mut commands: Commands, mut walkers: Query<(Entity, &Output<1>, &mut Position, &mut Input<1>)>) {
    let mut survivor = None;
    for (walker, output, mut position, mut input) in &mut walkers {
        position.0 += output.0[0];
        input.0 = [position.0];
        if position.0.abs() < 1.0 {
            survivor = Some(walker);
        } else if let Some(mother) = survivor {
            commands.spawn((Brain::child_of(mother).mutated(0.05), Position::default()));
            commands.entity(walker).despawn();
        }
    }
}

fn main() -> neurula::Result<()> {
    let mut app = App::new();
    app.add_plugins(NeuralPlugin::new(Update)).add_systems(Startup, spawn);
    app.add_systems(Update, walk.after(NeuralSystems::Forward));
    (0..200).for_each(|_| app.update());
    let mut walkers = app.world_mut().query::<&Lineage>();
    println!("{} generations", walkers.iter(app.world()).map(Lineage::generation).fold(0, u32::max));
    app.world().resource::<Faults>().check()
}
