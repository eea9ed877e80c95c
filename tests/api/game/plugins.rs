use std::time::{Duration, Instant};

use neurula::{
    NetworkHandle, NeuralAssetPlugin, NeuralDiagnosticsPlugin, Seat,
    bevy_app::prelude::*,
    bevy_asset::{AssetPlugin, AssetServer},
    bevy_diagnostic::DiagnosticsStore,
    bevy_ecs::prelude::*,
    bevy_reflect::GetPath,
    prelude::*,
};
use neurula_systems::BlueprintInternals;

use super::remembering;
use crate::support::*;

fn app() -> App {
    let mut app = App::new();
    app.add_plugins(NeuralPlugin::new(Update));
    app
}

#[test]
fn every_component_of_a_network_and_an_agent_is_reflected() {
    let mut app = app();
    let world = app.world_mut();
    let network = remembering().build().unwrap().spawn_in(world);
    let genes = neurula::BodyGenes::new([neurula::Gene::new("size", 1.0, 0.0..=2.0)]).unwrap();
    world.entity_mut(network).insert((
        genes,
        neurula::Speciation::default(),
        neurula::FamilyTree::default(),
        OneTickLate::default(),
    ));
    let agent = world
        .spawn((
            Brain::random(network, 1),
            Input([0.5; 3]),
            Output([0.0; 2]),
            ThinkEvery(1),
            neurula::Probe::default(),
        ))
        .id();
    app.update();
    let world = app.world_mut();
    let registry = world.resource::<AppTypeRegistry>().clone();
    let registry = registry.read();
    for entity in [network, agent] {
        for (_, component) in world.inspect_entity(entity).unwrap() {
            let reflect = registry.get_type_data::<ReflectComponent>(component.type_id().unwrap());
            assert!(
                reflect.and_then(|reflect| reflect.reflect(world.entity(entity))).is_some(),
                "{component:?}"
            );
        }
    }
    let reflect = registry.get_type_data::<ReflectComponent>(std::any::TypeId::of::<Input<3>>()).unwrap();
    *reflect.reflect_mut(world.entity_mut(agent)).unwrap().path_mut::<f32>(".0[1]").unwrap() = 2.0;
    assert_eq!(world.get(agent), Some(&Input([0.5, 2.0, 0.5])));
    let reflect = registry.get_type_data::<ReflectComponent>(std::any::TypeId::of::<ExecConfig>()).unwrap();
    let config = reflect.reflect(world.entity(network)).unwrap();
    assert!(
        config.path::<bool>("multi_core") == Ok(&true)
            && format!("{:?}", config.reflect_path("backend").unwrap()).contains("Auto")
    );
    drop(registry);

    // With reflection, Bevy clones what it otherwise could not.
    let clone = world.entity_mut(agent).clone_and_spawn();
    app.update();
    app.world().resource::<Faults>().check().unwrap();
    assert_eq!([agent, clone].map(|agent| app.world().get::<Seat>(agent).unwrap().row()), [Some(0), Some(1)]);
}

#[test]
fn diagnostics_count_each_tick() {
    use NeuralDiagnosticsPlugin as Paths;
    let mut app = app();
    app.add_plugins(Paths::new(Update));
    let network = remembering().build().unwrap().spawn_in(app.world_mut());
    let agents = Vec::from_iter((0..5).map(|key| app.world_mut().spawn(Brain::random(network, key)).id()));
    app.update();
    agents[..2].iter().for_each(|&agent| _ = app.world_mut().despawn(agent));
    app.world_mut().spawn((Brain::child_of(agents[0]), Input([0.0; 9])));
    app.update();
    let values = |path| {
        Vec::from_iter(app.world().resource::<DiagnosticsStore>().get(&path).unwrap().values().copied())
    };
    assert_eq!(
        [Paths::AGENTS, Paths::BIRTHS, Paths::DEATHS, Paths::FAULTS].map(values),
        [[5.0, 4.0], [5.0, 1.0], [0.0, 2.0], [0.0, 1.0]]
    );
    assert!(values(Paths::TICK_TIME).iter().filter(|&&time| time > 0.0).count() == 2);
}

#[derive(Resource, Default)]
struct Heard(Vec<String>);

fn update_until(app: &mut App, is_done: impl Fn(&mut World) -> bool) {
    let start = Instant::now();
    while !is_done(app.world_mut()) {
        assert!(start.elapsed() < Duration::from_secs(60), "{:?}", app.world().resource::<Heard>().0);
        app.update();
    }
}

#[test]
fn a_network_is_loaded_as_an_asset_and_follows_its_file() {
    for backend in backends() {
        let folder = tempfile::tempdir().unwrap();
        let (path, layers) = (folder.path().join("brain.safetensors"), |width| {
            Network::builder(3).layer(Linear::new(width).activation(Tanh)).layer(Linear::new(2))
        });
        let [first, second] = [4, 6].map(|width| layers(width).seed(width as u64).build().unwrap());
        neurula::save(&first, &path).unwrap();
        let mut app = app();
        let assets =
            AssetPlugin { file_path: folder.path().to_str().unwrap().into(), ..AssetPlugin::default() };
        app.add_plugins((TaskPoolPlugin::default(), assets, NeuralAssetPlugin::default()))
            .init_resource::<Heard>();
        app.add_observer(|fault: On<neurula::Fault>, mut heard: ResMut<Heard>| {
            heard.0.push(fault.error.to_string())
        });
        let server = app.world().resource::<AssetServer>().clone();
        let network = app
            .world_mut()
            .spawn((NetworkHandle(server.load("brain.safetensors")), ExecConfig::pinned(backend)))
            .id();
        let [shared, own] = [Brain::shared(network), Brain::random(network, 1)]
            .map(|brain| app.world_mut().spawn((brain, Input([0.5; 3]), Output([0.0; 2]))).id());
        let output = |app: &App, agent| app.world().get::<Output<2>>(agent).unwrap().0;

        update_until(&mut app, |world| world.get::<Lineage>(own).is_some());
        assert_close(&first.reference(&[0.5; 3]), &output(&app, shared), backend);
        let before = output(&app, own).map(f64::from);
        neurula::save(&second, &path).unwrap();
        server.reload("brain.safetensors");
        update_until(&mut app, |world| dna::layout(world, network).unwrap() == second.layout());
        assert_close(&second.reference(&[0.5; 3]), &output(&app, shared), backend);
        assert_close(&before, &output(&app, own), backend);
        assert!(
            app.world().resource::<Heard>().0.is_empty()
                && app.world().get::<Placement>(network).unwrap().backend == backend
        );

        std::fs::write(&path, "half a file").unwrap();
        server.reload("brain.safetensors");
        update_until(&mut app, |world| !world.resource::<Heard>().0.is_empty());
        assert_mentions(&app.world().resource::<Heard>().0[0], &["brain.safetensors"]);
        app.update();
        assert_close(&before, &output(&app, own), backend);
        app.world().resource::<Faults>().check().unwrap();
    }
}
