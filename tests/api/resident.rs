//! Inputs and outputs that stay on the GPU.

use neurula::{
    Resident, Seat, Snapshot,
    bevy_ecs::{entity_disabling::Disabled, prelude::*},
    prelude::*,
    wgpu,
};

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
    let output = simulation.world.get::<Resident>(network).unwrap().read_output().unwrap();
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
            let dead = agents.remove(1).0;
            let row = simulation.world.get::<Seat>(dead).unwrap().row().unwrap();
            simulation.world.despawn(dead);
            step(&mut simulation, &hardware, network, &mut agents);
            let output = simulation.world.get::<Resident>(network).unwrap().read_output().unwrap();
            assert_eq!(output[3 * row..][..3], [0.0; 3]);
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

/// A shader of the user's feeds each output back as input, so the order of every dispatch shows.
#[test]
fn queued_ticks_with_turns_births_and_a_snapshot_equal_the_same_world_on_the_cpu() {
    if !has_gpu() {
        return;
    }
    const FEEDBACK: &str = "
        @group(0) @binding(0) var<storage, read_write> input: array<f32>;
        @group(0) @binding(1) var<storage, read> output: array<f32>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
            if id.x < arrayLength(&input) { input[id.x] = output[id.x] + 0.5; }
        }";
    // With such small bindings the pool has over a dozen pages.
    let required_limits = wgpu::Limits { max_storage_buffer_binding_size: 1 << 17, ..Default::default() };
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(Hardware::adapters()[0].request_device(&descriptor)).unwrap();
    let hardware = Hardware::default().with_wgpu(device.clone(), queue).unwrap();
    let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(FEEDBACK.into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });

    let outputs = [Backend::Cpu, Backend::Gpu].map(|backend| {
        let mut simulation = Simulation::on(hardware.clone());
        let mut network = simulation.network(Network::builder(2).layer(Gru::new(2)), backend);
        if backend == Backend::Gpu {
            simulation.world.entity_mut(network).insert(Resident::default().ticks_per_submission(4));
        }
        let ports = || (Input([0.0; 2]), Output([0.0; 2]));
        let mut agents: Vec<_> = simulation
            .world
            .spawn_batch((0..9000).map(|key| (Brain::random(network, key), ports())))
            .collect();
        for tick in 0..14 {
            if tick == 9 {
                simulation.world.insert_batch(agents.iter().step_by(3).map(|&agent| (agent, ThinkEvery(2))));
            } else if tick == 2 || tick == 3 {
                agents
                    .push(simulation.world.spawn((Brain::child_of(agents[tick]).mutated(0.3), ports())).id());
            } else if tick == 4 {
                reset_state(simulation.world.entity_mut(agents[100]));
            } else if tick == 8 {
                simulation.world.entity_mut(agents[1]).insert(Disabled);
            } else if tick == 5 {
                simulation.world.despawn(agents.remove(7));
            } else if tick == 7 && backend == Backend::Gpu {
                let mut bytes = Vec::new();
                Snapshot::write(&mut simulation.world, &mut bytes, &()).unwrap();
                simulation = Simulation::on(hardware.clone());
                let restored =
                    Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut simulation.world).unwrap();
                agents
                    .iter_mut()
                    .chain([&mut network])
                    .for_each(|entity| *entity = restored.entities[entity]);
            }
            simulation.tick();
            let Some(resident) = simulation.world.get::<Resident>(network) else {
                let mut query = simulation.world.query::<(&Output<2>, &mut Input<2>)>();
                query
                    .iter_mut(&mut simulation.world)
                    .for_each(|(output, mut input)| input.0 = output.0.map(|y| y + 0.5));
                continue;
            };
            let entries = &[(0, resident.input()), (1, resident.output())].map(|(binding, buffer)| {
                wgpu::BindGroupEntry { binding, resource: buffer.unwrap().as_entire_binding() }
            });
            let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.get_bind_group_layout(0),
                entries,
            });
            let rows =
                agents.iter().map(|&agent| simulation.world.get::<Seat>(agent).unwrap().row().unwrap());
            resident.enqueue(&pipeline, &[group], [2 * rows.max().unwrap() as u32 + 2, 1, 1]).unwrap();
        }
        let resident =
            simulation.world.get::<Resident>(network).map(|resident| resident.read_output().unwrap());
        let output = |agent| match &resident {
            Some(all) => all[2 * simulation.world.get::<Seat>(agent).unwrap().row().unwrap()..][..2].to_vec(),
            None => simulation.world.get::<Output<2>>(agent).unwrap().0.to_vec(),
        };
        agents.into_iter().flat_map(output).collect::<Vec<_>>()
    });
    assert_eq!(outputs[0].len(), outputs[1].len());
    for (index, (host, resident)) in outputs[0].iter().zip(&outputs[1]).enumerate() {
        assert!((host - resident).abs() < 1e-5, "agent {}: {resident} for {host}", index / 2);
    }
}

#[test]
fn agents_born_just_before_the_thinking_get_rows_and_none_inherits_a_dead_ones_input() {
    if !has_gpu() {
        return;
    }
    let mut simulation = Simulation::new();
    let network = simulation.network(Network::builder(2).layer(Gru::new(2)), Backend::Gpu);
    simulation.world.entity_mut(network).insert(Resident::default());
    let sick = simulation.world.spawn(Brain::random(network, 1000)).id();
    simulation.tick();
    let input = simulation.world.get::<Resident>(network).unwrap().input().unwrap();
    Hardware::default().wgpu().unwrap().1.write_buffer(input, 0, bytemuck::cast_slice(&[f32::NAN; 2]));
    simulation.world.despawn(sick);
    let hasty = move |world: &mut World| {
        let agents: Vec<_> = world.spawn_batch((0..100).map(|key| Brain::random(network, key))).collect();
        dna::flatten(world, agents[0]).unwrap();
    };
    simulation.schedule.add_systems(hasty.after(NeuralSystems::Births).before(NeuralSystems::Think));
    simulation.tick();

    let output = simulation.world.get::<Resident>(network).unwrap().read_output().unwrap();
    let mut query = simulation.world.query::<(Entity, &Seat)>();
    let rows: Vec<_> =
        query.iter(&simulation.world).map(|(agent, seat)| (agent, seat.row().unwrap())).collect();
    assert!(rows.iter().any(|&(_, row)| row == 0));
    rows.into_iter()
        .for_each(|(agent, row)| simulation.assert_matches(agent, &[0.0; 2], &output[2 * row..][..2]));
}

/// A tick's output would show if its births had submitted the ticks before it.
#[test]
fn births_deaths_and_resets_submit_nothing_and_keep_their_place_among_the_ticks() {
    let windowed = Network::builder(6).layer(Attention::new(2).window(4)).layer(Linear::new(3));
    for builder in [Network::builder(6).layer(Gru::new(3)), windowed] {
        let outputs = [1, 1000].map(|ticks| {
            let (_, hardware) = borrowed(1 << 24)?;
            let mut simulation = Simulation::on(hardware.clone());
            let network = simulation.network(builder.clone(), Backend::Gpu);
            simulation.world.entity_mut(network).insert(Resident::default().ticks_per_submission(ticks));
            let mut agents =
                Vec::from_iter((0..12).map(|key| simulation.world.spawn(Brain::random(network, key)).id()));
            simulation.tick();
            // These leave room for the children.
            agents.drain(8..).for_each(|agent| _ = simulation.world.despawn(agent));
            simulation.tick();
            let resident: &Resident = simulation.world.get(network).unwrap();
            let (before, output) = (resident.read_output().unwrap(), resident.output().unwrap().clone());
            hardware.wgpu().unwrap().1.write_buffer(
                resident.input().unwrap(),
                0,
                bytemuck::cast_slice(&random(1, 72)),
            );
            let arrived = output_before_the_queue(&hardware, &output, || {
                for tick in 0..6 {
                    let child = Brain::crossed(agents[7], agents[tick], Crossover::Point).mutated(0.1);
                    let born = [child, Brain::random(network, 100 + tick as u64)]
                        .map(|brain| simulation.world.spawn(brain).id());
                    simulation.world.despawn(std::mem::replace(&mut agents[tick], born[0]));
                    simulation.world.despawn(std::mem::replace(&mut agents[6], born[1]));
                    reset_state(simulation.world.entity_mut(agents[7]));
                    simulation.tick();
                }
            });
            assert_eq!(arrived == before, ticks > 1);
            simulation.world.get::<Resident>(network).unwrap().read_output().ok()
        });
        assert_eq!(outputs[0], outputs[1]);
    }
}
