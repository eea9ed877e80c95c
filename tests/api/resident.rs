//! Inputs and outputs that stay on the GPU.

use neurula::{Resident, Seat, bevy_ecs::entity::Entity, prelude::*, wgpu};

use crate::support::*;

/// Sends each agent a step of input, runs a tick, and appends each one's output to its history.
fn step(
    simulation: &mut Simulation,
    hardware: &Hardware,
    network: Entity,
    agents: &mut [(Entity, Vec<f32>, Vec<f32>)],
) {
    let row = |simulation: &Simulation, agent| simulation.world.get::<Seat>(agent).unwrap().row().unwrap();
    for (agent, inputs, _) in &mut *agents {
        let (input, buffer) = (
            random(agent.to_bits() + inputs.len() as u64, 6),
            simulation.world.get::<Resident>(network).unwrap().input(),
        );
        hardware.wgpu().unwrap().1.write_buffer(
            buffer.unwrap(),
            24 * row(simulation, *agent) as u64,
            bytemuck::cast_slice(&input),
        );
        inputs.extend(input);
    }
    simulation.tick();
    let output = simulation.world.get::<Resident>(network).unwrap().read_output(hardware).unwrap();
    for (agent, _, history) in agents {
        history.extend(&output[3 * row(simulation, *agent)..][..3]);
    }
}

#[test]
fn a_changing_population_runs_from_and_to_buffers_on_the_hosts_device() {
    if !has_gpu() {
        return;
    }
    let (device, queue) =
        pollster::block_on(Hardware::adapters()[0].request_device(&wgpu::DeviceDescriptor::default()))
            .unwrap();
    let hardware = Hardware::default().with_wgpu(device, queue).unwrap();
    let mut simulation = Simulation::on(hardware.clone());
    let network = simulation.network(stateful(), Backend::Gpu);
    simulation.world.entity_mut(network).insert(Resident::default());

    let mut agents = Vec::new();
    for round in 0..4 {
        // Newcomers have no row to write to until their first tick, so they start over after it.
        let newcomers = [Brain::shared(network), Brain::random(network, round)]
            .map(|brain| simulation.world.spawn(brain).id());
        step(&mut simulation, &hardware, network, &mut agents);
        for agent in newcomers {
            reset_state(simulation.world.entity_mut(agent));
            agents.push((agent, Vec::new(), Vec::new()));
        }
        step(&mut simulation, &hardware, network, &mut agents);
        if round == 1 {
            simulation.world.despawn(agents.remove(1).0);
        }
    }
    agents.iter().for_each(|(agent, inputs, history)| simulation.assert_matches(*agent, inputs, history));
}

#[test]
fn a_resident_network_with_a_layer_on_the_cpu_is_an_error() {
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), Backend::Cpu);
    simulation.world.entity_mut(network).insert(Resident::default());
    assert_mentions(&simulation.try_tick()[0].1, &["resident", "layer `stem` is placed on the CPU"]);
}
