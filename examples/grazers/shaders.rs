//! The entry points of `world.wgsl`, each bound to the population's buffers and to the world's own.

use neurula::{Agents, Hardware, Result, wgpu};

/// The bytes of a `Body` and of a `Cell`.
const BODY_BYTES: u64 = 24;
const CELL_BYTES: u64 = 12;

pub struct Shader {
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    threads: u32,
}

impl Shader {
    pub fn enqueue(&self, agents: &mut Agents) -> Result<()> {
        agents.enqueue(&self.pipeline, std::slice::from_ref(&self.group), [self.threads.div_ceil(256), 1, 1])
    }
}

pub struct Shaders {
    pub scatter: Shader,
    pub grow: Shader,
    pub sense: Shader,
    pub walk: Shader,
    pub eat: Shader,
    pub settle: Shader,
    pub tally: wgpu::Buffer,
}

impl Shaders {
    pub fn new(hardware: &Hardware, agents: &mut Agents, crowd: u32) -> Result<Self> {
        let (buffers, rows, (device, _)) = (agents.buffers()?, agents.capacity() as u32, hardware.wgpu()?);
        // About four cells for each grazer, in whole patches.
        let side = (2 * crowd.isqrt()).next_multiple_of(32);
        let constants = [("SIDE", side), ("ROWS", rows), ("CROWD", crowd), ("CONTROLS", crowd / 16)];
        let constants = constants.map(|(name, value)| format!("const {name} = {value}u;\n")).concat();
        let source =
            wgpu::ShaderSource::Wgsl([Agents::WGSL, &constants, include_str!("world.wgsl")].concat().into());
        let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });

        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let [bodies, cells, tally] = [BODY_BYTES * u64::from(rows), CELL_BYTES * u64::from(side * side), 16]
            .map(|size| {
                device.create_buffer(&wgpu::BufferDescriptor {
                    label: None,
                    size,
                    usage,
                    mapped_at_creation: false,
                })
            });
        let bound = [
            &buffers.input,
            &buffers.output,
            &buffers.fates,
            &buffers.births,
            &buffers.living,
            &bodies,
            &cells,
            &tally,
        ];

        // A pipeline's own layout has just the bindings that its entry point uses.
        let shader = |entry_point, bindings: &[u32], threads| {
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: None,
                module,
                entry_point: Some(entry_point),
                compilation_options: Default::default(),
                cache: None,
            });
            let entry = |&binding: &u32| wgpu::BindGroupEntry {
                binding,
                resource: bound[binding as usize].as_entire_binding(),
            };
            let (layout, entries) =
                (&pipeline.get_bind_group_layout(0), &Vec::from_iter(bindings.iter().map(entry)));
            let group = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
            Shader { pipeline, group, threads }
        };
        Ok(Self {
            scatter: shader("scatter", &[4, 5], rows),
            grow: shader("grow", &[6], side * side),
            sense: shader("sense", &[0, 4, 5, 6], rows),
            walk: shader("walk", &[1, 4, 5, 6], rows),
            eat: shader("eat", &[2, 3, 4, 5, 6, 7], rows),
            settle: shader("settle", &[3, 5], rows),
            tally,
        })
    }
}
