//! Moths learn to fly to a lamp, by breeding. Halfway, the world is saved and goes on in another app.

use neurula::{
    Snapshot,
    bevy_app::prelude::*,
    bevy_ecs::prelude::*,
    dna::Population,
    prelude::*,
    serde::{Deserialize, Serialize},
};

const MOTHS: u64 = 64;
const LIFE: u32 = 12;

/// The lamp is at 0.
#[derive(Component, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(crate = "neurula::serde")]
#[require(Input<1>, Output<1>)]
struct Moth {
    place: f32,
    age: u32,
}

const HATCHLING: Moth = Moth { place: 3.0, age: 0 };

#[derive(Resource)]
struct Miss(f32);

fn look(mut moths: Query<(&Moth, &mut Input<1>)>) {
    moths.iter_mut().for_each(|(moth, mut input)| input.0 = [moth.place]);
}

fn fly(mut moths: Query<(&mut Moth, &Output<1>)>) {
    for (mut moth, Output([speed])) in &mut moths {
        *moth = Moth { place: moth.place + speed, age: moth.age + 1 };
    }
}

fn breed(mut commands: Commands, moths: Query<(Entity, &Moth, &Lineage)>) {
    let mut old: Vec<_> = moths.iter().filter(|(_, moth, _)| moth.age == LIFE).collect();
    old.sort_by(|a, b| a.1.place.abs().total_cmp(&b.1.place.abs()).then(a.2.id().cmp(&b.2.id())));
    for (rank, &(moth, ..)) in old.iter().enumerate() {
        let brain = Brain::crossed(old[rank % 4].0, old[rank % 3].0, Crossover::Uniform);
        commands.spawn((brain.mutated(Mutation::new(0.05).rate(0.5)).key(rank as u64), HATCHLING));
        commands.entity(moth).despawn();
    }
    if let Some((_, median, _)) = old.get(old.len() / 2) {
        commands.insert_resource(Miss(median.place.abs()));
    }
}

fn app() -> App {
    let mut app = App::new();
    app.add_plugins(NeuralPlugin::new(Update).hardware(Hardware::default().without_gpu()));
    app.add_systems(Update, look.before(NeuralSystems::Forward));
    app.add_systems(Update, (fly, breed).chain().after(NeuralSystems::Forward));
    app
}

/// Returns how far from the lamp the last generation ended.
fn live(app: &mut App, ticks: u32) -> neurula::Result<f32> {
    for _ in 0..ticks {
        app.update();
        app.world().resource::<Faults>().check()?;
    }
    Ok(app.world().resource::<Miss>().0)
}

#[test]
fn moths_learn_and_a_saved_world_goes_on_alike() -> neurula::Result<()> {
    let mut first = app();
    let network = Network::builder(1)
        .layer(Gru::new(4).dtype(DType::F16).named("memory"))
        .layer(Linear::new(1).activation(Tanh))
        .config(ExecConfig::pinned(Backend::Cpu))
        .build()?
        .spawn_in(first.world_mut());
    first.world_mut().spawn_batch((0..MOTHS).map(|key| (Brain::random(network, key), HATCHLING)));
    let untrained = live(&mut first, LIFE + 5)?;

    let (world, mut bytes) = (first.world_mut(), Vec::new());
    let moths: Vec<_> = world.query::<(Entity, &Moth)>().iter(world).map(|(id, &moth)| (id, moth)).collect();
    Snapshot::write(world, &mut bytes, &moths)?;
    let mut second = app();
    let restored = Snapshot::from_bytes(bytes)?.restore::<Vec<(Entity, Moth)>>(second.world_mut())?;
    for (old, moth) in restored.data {
        second.world_mut().entity_mut(restored.entities[&old]).insert(moth);
    }

    let trained = live(&mut first, 20 * LIFE)?;
    assert_eq!(live(&mut second, 20 * LIFE)?, trained);
    assert!(trained < untrained / 4.0, "{untrained} became {trained}");
    let population = Population::of(first.world_mut(), network)?;
    assert_eq!(population.distances()?.matrix().dim(), (64, 64));
    let genome = dna::flatten(first.world_mut(), population.agents()[0])?;
    assert_eq!(genome.tensor("memory.weight_hh").map(<[f32]>::len), Some(48));
    Ok(())
}

/// These can be kept in a resource, shared among threads and unwrapped.
const _: () = {
    use neurula::{dna::*, evolution::*, *};
    const fn holds<T: Send + Sync + std::fmt::Debug + 'static>() {}
    holds::<(Blueprint, Brain, Checkpoint, Error, Hardware, Model, Profiler, Snapshot, Tensor)>();
    holds::<(Genome, Population, Report, Cluster, Dataset, Members, Outcome, Settings, graph::Compiled)>();
};
