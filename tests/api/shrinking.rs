//! Populations that shrink, and give their memory back.

use neurula::{Noise, Perturbation, Seat, bevy_ecs::prelude::*, prelude::*};

use crate::support::*;

/// A pool is looked at every 256 ticks, and must have been sparse since the last time.
const PATIENCE: usize = 515;

fn remembering() -> neurula::NetworkBuilder {
    Network::builder(3).layer(Gru::new(40)).layer(Linear::new(2))
}

/// The survivors think only now and then, which spares a software GPU, and also in the ticks around the compaction.
#[test]
fn survivors_keep_their_rows_genomes_state_and_late_outputs() {
    for (backend, is_late) in backends().into_iter().flat_map(|backend| [(backend, false), (backend, true)]) {
        let mut simulation = Simulation::new();
        let network = simulation.network(remembering(), backend);
        if is_late {
            simulation.world.entity_mut(network).insert(OneTickLate::default());
        }
        let brain = |key: u64| match key {
            ..40 => Brain::random(network, key),
            40..1500 => Brain::shared(network),
            _ => Brain::perturbed(network, Perturbation::new(Noise::new(key), 0.2)),
        };
        let all = Vec::from_iter((0..3000).map(|key| simulation.agent(brain(key))));
        simulation.tick();
        let survivors = [7, 38, 41, 1499, 1777, 2999].map(|index| all[index]);
        all.iter()
            .filter(|agent| !survivors.contains(agent))
            .for_each(|&agent| assert!(simulation.world.despawn(agent)));
        let rows = |world: &World| survivors.map(|agent| world.get::<Seat>(agent).unwrap().row());
        let before = (
            rows(&simulation.world),
            simulation.genome(survivors[1]),
            format!("{:?}", simulation.world.get::<Seat>(survivors[1])),
        );

        let (mut input, mut histories, mut was_fed) = (Vec::new(), [const { Vec::new() }; 6], false);
        for tick in 0..=PATIENCE {
            let is_fed = tick < 2 || (507..PATIENCE).contains(&tick);
            let step = if is_fed { random(tick as u64, 3) } else { Vec::new() };
            let is_due = if is_late { std::mem::replace(&mut was_fed, is_fed) } else { is_fed };
            simulation.feed(&survivors, &step, if is_due { &mut histories[..] } else { &mut [] });
            input.extend(step);
        }
        assert_eq!((rows(&simulation.world), simulation.genome(survivors[1])), (before.0, before.1));
        assert_ne!(
            format!("{:?}", simulation.world.get::<Seat>(survivors[1])),
            before.2,
            "its slot has moved"
        );
        for (&agent, history) in survivors.iter().zip(&histories) {
            simulation.assert_matches(agent, &input, history);
        }
        let child = simulation.agent(Brain::child_of(survivors[1]));
        assert_eq!(simulation.genome(child), simulation.genome(survivors[1]));
    }
}

#[cfg(feature = "gpu")]
#[test]
fn the_gpus_buffers_shrink_and_resident_rows_stay() {
    if !has_gpu() {
        return;
    }
    let (device, queue) =
        pollster::block_on(Hardware::adapters()[0].request_device(&Default::default())).unwrap();
    let allocated = || device.generate_allocator_report().map(|report| report.total_allocated_bytes);
    let mut simulation = Simulation::on(Hardware::default().with_wgpu(device.clone(), queue).unwrap());
    let network =
        simulation.network(Network::builder(16).layer(Linear::new(64)).layer(Linear::new(1)), Backend::Gpu);
    simulation.world.entity_mut(network).insert(neurula::Resident::default());
    let all = Vec::from_iter(simulation.world.spawn_batch((0..4000).map(|key| Brain::random(network, key))));
    simulation.tick();
    let output = |world: &World| world.get::<neurula::Resident>(network).unwrap().read_output().unwrap();
    let (mut expected, peak) = (output(&simulation.world), allocated());

    for (_, &agent) in all.iter().enumerate().filter(|(index, _)| index % 1000 != 999) {
        expected[simulation.world.get::<Seat>(agent).unwrap().row().unwrap()] = 0.0;
        simulation.world.despawn(agent);
    }
    (0..PATIENCE).for_each(|_| simulation.tick());
    assert_eq!(output(&simulation.world), expected);
    assert_eq!(expected.iter().filter(|&&value| value != 0.0).count(), 4);
    // Metal has no such report.
    assert!(
        peak.is_none_or(|peak| allocated().unwrap() < peak / 4),
        "{peak:?} bytes became {:?}",
        allocated()
    );
}
