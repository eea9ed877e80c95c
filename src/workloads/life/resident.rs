//! The same life on the GPU, where a shader writes the fates and the host only queues.

use wgpu::util::DeviceExt;

use super::{Life, MUTATION};
use crate::{
    Agents, Backend, Crossover, Hardware, Noise, Result,
    workloads::{Load, Setting, Trial},
};

pub struct ResidentLife {
    life: Life,
    hardware: Hardware,
    /// The ticks in one submission.
    queued: u64,
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
}

impl ResidentLife {
    pub fn new(mut life: Life, setting: &Setting) -> Result<Self> {
        let (buffers, (device, queue)) = (life.agents.buffers()?, setting.hardware.wgpu()?);
        queue.write_buffer(
            &buffers.input,
            0,
            bytemuck::cast_slice(life.input.as_slice().expect("it is in order")),
        );
        let (rows, births) = (life.fates.len(), life.births);
        let part = |birth: usize| {
            let (first, end) = (birth * rows / births, (birth + 1) * rows / births);
            [first as u32, (end - first) as u32, Noise::new(4).bits(birth as u64) as u32]
        };
        // A binding cannot be empty.
        let parts = Vec::from_iter((0..births).map(part).chain([[0; 3]]));
        let parts = device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(&parts),
            usage: wgpu::BufferUsages::STORAGE,
        });
        let source = wgpu::ShaderSource::Wgsl([Agents::WGSL, include_str!("fates.wgsl")].concat().into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let entries = &[(0, &buffers.fates), (1, &parts)]
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let layout = &pipeline.get_bind_group_layout(0);
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        Ok(Self { life, hardware: setting.hardware.clone(), queued: setting.queued.into(), pipeline, group })
    }
}

impl Trial for ResidentLife {
    fn call(&mut self) -> Result<()> {
        let Life { agents, births, calls, .. } = &mut self.life;
        agents.enqueue(
            &self.pipeline,
            std::slice::from_ref(&self.group),
            [births.div_ceil(256) as u32, 1, 1],
        )?;
        agents.enqueue_breed(MUTATION, Crossover::Uniform)?;
        agents.enqueue_step()?;
        *calls += 1;
        if calls.is_multiple_of(self.queued) { agents.submit() } else { Ok(()) }
    }

    fn wait(&self) -> Result<()> {
        self.hardware.wait_for_gpu()
    }

    fn relative_error(&mut self) -> Result<f64> {
        self.call()?;
        let output = self.life.agents.buffers()?.output;
        let output = self.life.agents.read(&output)?;
        self.life.error_of(bytemuck::cast_slice(&output))
    }

    fn tolerance(&self) -> f64 {
        self.life.tolerance()
    }

    fn backend(&self) -> Backend {
        self.life.backend()
    }

    fn load(&self) -> Load {
        self.life.load()
    }
}
