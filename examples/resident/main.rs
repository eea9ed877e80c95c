//! A swarm that lives on the GPU: a shader of ours moves the agents, and no number comes to the host until
//! the end. neurula runs on the device that this program opened, as it would on a renderer's.

use std::time::Instant;

use neurula::{Resident, bevy_app::prelude::*, bevy_ecs::prelude::*, prelude::*, wgpu};

const TICKS: u32 = 500;

#[derive(Resource)]
struct Physics {
    agents: u32,
    device: wgpu::Device,
    pipeline: wgpu::ComputePipeline,
    /// With the input buffer that it was made for. A growing population gets new buffers.
    bound: Option<(wgpu::Buffer, wgpu::BindGroup)>,
}

fn move_agents(mut physics: ResMut<Physics>, resident: Single<&Resident>) -> Result {
    let Physics { agents, device, pipeline, bound } = &mut *physics;
    let (Some(input), Some(output)) = (resident.input(), resident.output()) else { return Ok(()) };
    bound.take_if(|(old, _)| old != input);
    let (_, group) = bound.get_or_insert_with(|| {
        let entries = &[(0, input), (1, output)]
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let layout = &pipeline.get_bind_group_layout(0);
        (input.clone(), device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries }))
    });
    Ok(resident.enqueue(pipeline, std::slice::from_ref(group), [agents.div_ceil(64), 1, 1])?)
}

fn main() -> Result {
    let adapter = Hardware::adapters().into_iter().next().ok_or("this example needs a GPU")?;
    let is_software = adapter.get_info().device_type == wgpu::DeviceType::Cpu;
    let agents = if is_software { 256 } else { 16_384 };
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::include_wgsl!("physics.wgsl")),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });

    let mut app = App::new();
    app.add_plugins(
        NeuralPlugin::new(Update).hardware(Hardware::default().with_wgpu(device.clone(), queue)?),
    )
    .insert_resource(Physics { agents, device, pipeline, bound: None })
    .add_systems(Update, move_agents.after(NeuralSystems::Births).before(NeuralSystems::Think));
    let network = Network::builder(4)
        .layer(Gru::new(16))
        .layer(Linear::new(2).activation(Tanh))
        .config(ExecConfig::pinned(Backend::Gpu))
        .build()?
        .spawn_in(app.world_mut());
    app.world_mut().entity_mut(network).insert(Resident::default().ticks_per_submission(16));
    app.world_mut().spawn_batch((0..agents).map(|key| Brain::random(network, key.into())));

    let mut run = |ticks: u32| -> Result<Vec<f32>> {
        for _ in 0..ticks {
            app.update();
            app.world().resource::<Faults>().check()?;
        }
        Ok(app.world().get::<Resident>(network).ok_or("the network has gone")?.read_output()?)
    };
    run(1)?;
    let start = Instant::now();
    let thrusts = run(TICKS)?;
    let rate = f64::from(TICKS) / start.elapsed().as_secs_f64();
    let resting = thrusts.chunks(2).filter(|thrust| thrust[0].hypot(thrust[1]) < 0.01).count();
    println!("{rate:.0} ticks a second on {}", adapter.get_info().name);
    println!("{resting} of {agents} random brains have found a place to rest");
    Ok(())
}
