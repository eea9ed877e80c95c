use neurula::{
    Born, Fault, Speciation, Species,
    bevy_app::prelude::*,
    bevy_ecs::{prelude::*, schedule::ScheduleLabel},
    prelude::*,
};

use super::remembering;
use crate::support::*;

#[derive(Resource, Default)]
struct Heard(Vec<(Entity, String)>);

#[test]
fn observers_hear_of_each_birth_and_once_of_a_fault() {
    let mut sim = Simulation::new();
    let network = sim.network(remembering(), Backend::Cpu);
    sim.world.entity_mut(network).insert(Speciation::default());
    sim.world.init_resource::<Heard>();
    sim.world.add_observer(
        move |born: On<Born>,
              agents: Query<(&Lineage, &Species)>,
              mut genomes: dna::Genomes,
              mut heard: ResMut<Heard>| {
            assert!(born.network == network && genomes.get(born.entity).unwrap().is_some());
            heard.0.push((
                born.entity,
                format!("generation {}", agents.get(born.entity).unwrap().0.generation()),
            ));
        },
    );
    sim.world.add_observer(|fault: On<Fault>, mut genomes: dna::Genomes, mut heard: ResMut<Heard>| {
        genomes.get(fault.entity).unwrap();
        heard.0.push((fault.entity, fault.error.cause().to_string()));
    });
    let mother = sim.agent(Brain::random(network, 1));
    let child = sim.world.spawn((Brain::child_of(mother), Input([0.0; 5]))).id();
    (0..3).for_each(|_| assert_eq!(sim.try_tick().len(), 1));
    let expected = [
        (mother, "generation 0"),
        (child, "generation 1"),
        (child, "it has an `Input<5>`, but its network takes 3 features"),
    ];
    assert_eq!(sim.world.resource::<Heard>().0, expected.map(|(agent, text)| (agent, text.to_owned())));
}

#[test]
fn the_plugin_ticks_once_in_each_of_its_schedules() {
    #[derive(ScheduleLabel, Clone, Debug, PartialEq, Eq, Hash)]
    struct FastForward;
    let mut app = App::new();
    app.add_plugins((NeuralPlugin::new(Update), NeuralPlugin::new(FastForward), NeuralPlugin::new(Update)));
    let blueprint = remembering().build().unwrap();
    let network = blueprint.clone().spawn_in(app.world_mut());
    let agent = app.world_mut().spawn((Brain::shared(network), Input([0.5; 3]), Output([0.0; 2]))).id();
    app.update();
    app.world_mut().run_schedule(FastForward);
    app.update();
    let expected = neurula_systems::BlueprintInternals::reference(&blueprint, &[0.5; 9]);
    assert_close(&expected[4..], &app.world().get::<Output<2>>(agent).unwrap().0, "the third tick");
}

#[cfg(feature = "gpu")]
#[test]
fn a_world_moves_to_a_new_device_and_goes_on_there_after_a_loss() {
    let Some([(first, hardware), (second, next), (_, last)]) =
        has_gpu().then(|| [(); 3].map(|()| borrowed(1 << 27).unwrap()))
    else {
        return;
    };
    let mut sim = Simulation::on(hardware);
    let [hosted, resident] = [(); 2].map(|()| sim.network(remembering(), Backend::Gpu));
    sim.world.entity_mut(resident).insert(neurula::Resident::default());
    let agents = [Brain::random(hosted, 1), Brain::shared(hosted)].map(|brain| sim.agent(brain));
    sim.world.spawn(Brain::shared(resident));
    let (input, mut outputs) = (random(1, 12), [Vec::new(), Vec::new()]);
    let assert_steps = |sim: &Simulation, steps: usize| {
        let expected = neurula_systems::BlueprintInternals::reference(
            &remembering().build().unwrap(),
            &vec![0.0; 3 * steps],
        );
        let found = sim.world.get::<neurula::Resident>(resident).unwrap().read_output().unwrap();
        assert_close(&expected[2 * steps - 2..], &found[..2], steps);
    };
    sim.feed(&agents, &input[..6], &mut outputs);
    sim.world.insert_resource(next);
    sim.feed(&agents, &input[6..9], &mut outputs);
    first.destroy();
    sim.feed(&agents, &input[9..], &mut outputs);
    sim.assert_matches(agents[0], &input, &outputs[0]);
    assert_steps(&sim, 3);

    let frame = neurula::Frame::take(&mut sim.world).unwrap();
    second.destroy();
    sim.world.insert_resource(last);
    let faults = sim.try_tick();
    assert!(
        faults.iter().any(|fault| fault.0 == agents[0] && fault.1.contains("lost with the GPU")),
        "{faults:?}"
    );
    assert_steps(&sim, 1);
    frame.restore(&mut sim.world).unwrap();
    sim.feed(&agents, &input, &mut outputs);
    agents
        .into_iter()
        .zip(outputs)
        .for_each(|(agent, outputs)| sim.assert_matches(agent, &input.repeat(2), &outputs));
    assert_steps(&sim, 4);
    assert_eq!(sim.placement("memory").backend, Backend::Gpu);
}
