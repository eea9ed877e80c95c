//! The device: finding it, compiling for it, and moving bytes to and from it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use neurula_tensor::{Device, Error, Exercise, Limit, Program, Result, Source, Stage, ensure};
use wgpu::{BufferBindingType, BufferUsages};

use crate::{Dispatch, GpuStage, foreign::Hazards, readback::Readback, source::completed};

/// The workgroups along one dimension of a dispatch that every device allows.
pub const MOST_WORKGROUPS: usize = 65_535;

/// The numbers that one dispatch is told, padded to the alignment of a dynamic offset.
pub type Uniform = [u32; 64];

pub fn uniform(fields: &[usize]) -> Uniform {
    std::array::from_fn(|index| fields.get(index).map_or(0, |&field| field as u32))
}

/// The adapters of this machine, best first. `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` narrow the list.
pub fn adapters() -> Vec<wgpu::Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    if let Ok(name) = std::env::var("WGPU_ADAPTER_NAME") {
        adapters.retain(|adapter| adapter.get_info().name.to_lowercase().contains(&name.to_lowercase()));
    }
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::IntegratedGpu => 1,
        wgpu::DeviceType::Cpu => 3,
        _ => 2,
    });
    adapters
}

/// A wgpu device with neurula's compiled shaders. Clones share both.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) device: wgpu::Device,
    pub(crate) raw_queue: wgpu::Queue,
    pub(crate) backlog: Arc<Mutex<Vec<Dispatch>>>,
    /// Group 0 is the same for a whole run; group 1 holds one step's state and weights, and the perturbations.
    pub(crate) layouts: [wgpu::BindGroupLayout; 2],
    /// The most bytes in one binding.
    pub(crate) limit: u64,
    pub(crate) fuses: bool,
    /// The neighbouring threads that can exchange values.
    subgroup: u32,
    /// A software adapter gains nothing from it, and takes long over the longer shaders.
    unrolls: bool,
    /// About how many workgroups of a tiled product keep the device busy.
    pub(crate) breadth: usize,
    pub(crate) workgroup_bytes: usize,
    /// Whether it can run `product_halves.wgsl`.
    pub(crate) has_matrix_units: bool,
    pipeline_layout: wgpu::PipelineLayout,
    pipelines: Arc<Mutex<HashMap<String, wgpu::ComputePipeline>>>,
}

impl Gpu {
    /// Opens the best adapter with all its limits. That may be a software one.
    #[allow(unsafe_code, reason = "wgpu has cooperative matrices only as an experimental feature")]
    pub fn open() -> Result<Self> {
        let missing = || Error::NoGpu("wgpu found no Vulkan, Metal or DirectX 12 adapter".into());
        let adapter = adapters().into_iter().next().ok_or_else(missing)?;
        let mut descriptor = wgpu::DeviceDescriptor {
            required_limits: adapter.limits(),
            required_features: adapter.features()
                & (wgpu::Features::SUBGROUP | wgpu::Features::TIMESTAMP_QUERY),
            ..Default::default()
        };
        let has_matrix_units = has_matrix_units(&adapter);
        if has_matrix_units {
            descriptor.required_features |= MATRIX_FEATURES;
            // SAFETY: the one experimental feature serves one shader of ours, with a shape that the adapter lists, in
            // uniform control flow and on workgroup memory only.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| Error::NoGpu(format!("{} did not open: {error}", adapter.get_info().name)))?;
        Ok(Self { has_matrix_units, ..Self::new(device, queue)? })
    }

    /// Uses a device that is already open. It needs no features, and only WebGPU's default limits.
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let [read, write] = [true, false].map(|read_only| BufferBindingType::Storage { read_only });
        let (layouts, pipeline_layout) = checked(&device, || {
            let layouts = [
                bind_group_layout(&device, &[BufferBindingType::Uniform, read, read, write, write]),
                bind_group_layout(&device, &[write, read, read, read]),
            ];
            let bind_group_layouts = &layouts.each_ref().map(Some);
            let descriptor = wgpu::PipelineLayoutDescriptor { bind_group_layouts, ..Default::default() };
            let pipeline_layout = device.create_pipeline_layout(&descriptor);
            Ok((layouts, pipeline_layout))
        })?;
        let limits = device.limits();
        // Shaders index with 32 bits.
        let limit =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(u32::MAX.into()) & !255;
        let (backlog, pipelines) = Default::default();
        let info = device.adapter_info();
        let is_software = info.device_type == wgpu::DeviceType::Cpu;
        // A subgroup of a fixed size is a run of neighbouring threads.
        let has_subgroups = device.features().contains(wgpu::Features::SUBGROUP)
            && info.subgroup_min_size == info.subgroup_max_size;
        Ok(Self {
            subgroup: if has_subgroups { info.subgroup_min_size } else { 1 },
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            unrolls: !is_software,
            breadth: if is_software { 4 } else { 128 },
            device,
            raw_queue: queue,
            backlog,
            layouts,
            limit,
            fuses: true,
            has_matrix_units: false,
            pipeline_layout,
            pipelines,
        })
    }

    /// The same device with smaller bindings, for testing what happens past the limit.
    pub fn with_binding_limit(self, bytes: u64) -> Self {
        Self { limit: self.limit.min(bytes), ..self }
    }

    /// The same device with a shader for each operation of even a small network, for testing those.
    pub fn without_fusion(self) -> Self {
        Self { fuses: false, ..self }
    }

    /// The same device with the portable shaders, for testing those.
    pub fn without_subgroups(self) -> Self {
        Self { subgroup: 1, pipelines: Arc::default(), ..self }
    }

    /// The same device with the shaders of a real GPU, for testing those on a software one.
    pub fn with_unrolling(self) -> Self {
        Self { unrolls: true, pipelines: Arc::default(), ..self }
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    /// Whether a processor is standing in for a GPU.
    pub fn is_software(&self) -> bool {
        self.device.adapter_info().device_type == wgpu::DeviceType::Cpu
    }

    /// Blocks until everything submitted, and the backlog, has finished.
    pub fn wait(&self) -> Result<()> {
        self.submit()?;
        self.device.poll(wgpu::PollType::wait_indefinitely()).map(drop).map_err(failure)
    }

    /// A zeroed storage buffer for `what`, which can also be copied to and from.
    pub fn storage(&self, what: &str, bytes: u64) -> Result<wgpu::Buffer> {
        let limit = self.limit;
        ensure!(
            bytes <= limit,
            Device,
            "{what} would take {bytes} bytes, but this GPU binds at most {limit}"
        );
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.buffer(what, bytes.max(16), usage)
    }

    /// `buffer` if it has `bytes`, or else a larger one that starts with its contents.
    pub fn extend(&self, buffer: &wgpu::Buffer, what: &str, bytes: u64) -> Result<wgpu::Buffer> {
        if buffer.size() >= bytes {
            return Ok(buffer.clone());
        }
        self.checked(|| self.regrow(what, self.roomy(buffer, bytes), buffer, [[0, 0, buffer.size()]]))
    }

    /// The size for a successor of `buffer` that must hold `bytes`.
    fn roomy(&self, buffer: &wgpu::Buffer, bytes: u64) -> u64 {
        (2 * buffer.size()).min(self.limit).max(bytes)
    }

    /// Replaces a storage buffer that is smaller than `bytes`, without keeping what it holds.
    pub(crate) fn grow(&self, buffer: &mut wgpu::Buffer, what: &str, bytes: usize) -> Result<()> {
        if buffer.size() < bytes as u64 {
            *buffer = self.storage(what, self.roomy(buffer, bytes as u64))?;
        }
        Ok(())
    }

    /// One that the host can write starts mapped.
    pub(crate) fn buffer(&self, what: &str, size: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
        let descriptor = wgpu::BufferDescriptor { label: Some(what), size, usage, mapped_at_creation };
        self.checked(|| Ok(self.device.create_buffer(&descriptor))).map_err(|error| {
            Error::Device(format!("{size} bytes for {what} could not be allocated: {error}"))
        })
    }

    /// A new buffer of `bytes` that starts with the `kept` rows of `old`, each given as its offset
    /// there, its offset here and its length.
    pub(crate) fn regrow(
        &self,
        what: &str,
        bytes: u64,
        old: &wgpu::Buffer,
        kept: impl IntoIterator<Item = [u64; 3]>,
    ) -> Result<wgpu::Buffer> {
        let new = self.storage(what, bytes)?;
        let mut encoder = self.encoder();
        for [from, to, length] in kept.into_iter().filter(|[.., length]| *length > 0) {
            encoder.copy_buffer_to_buffer(old, from, &new, to, length);
        }
        self.queue()?.submit([encoder.finish()]);
        Ok(new)
    }

    /// Reads byte ranges of buffers, each given as its offset and length, and returns them end to end.
    pub fn read(&self, ranges: &[(&wgpu::Buffer, u64, u64)]) -> Result<Vec<u8>> {
        let total: u64 = ranges.iter().map(|range| range.2).sum();
        let mut bytes = vec![0; total as usize];
        if total > 0 {
            let encoder = self.encoder();
            self.checked(|| Readback::start(self, encoder, ranges, None))?.finish(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// A buffer for this many [`Uniform`]s.
    pub(crate) fn uniforms(&self, count: usize) -> Result<wgpu::Buffer> {
        let bytes = (count * size_of::<Uniform>()) as u64;
        self.buffer("the dispatches", bytes, BufferUsages::UNIFORM | BufferUsages::COPY_DST)
    }

    /// Puts `uniforms` in `buffer`, or in a larger one, unless they are what was `sent` last.
    pub(crate) fn send_uniforms(
        &self,
        buffer: &mut wgpu::Buffer,
        sent: &mut Vec<Uniform>,
        uniforms: Vec<Uniform>,
    ) -> Result<()> {
        if uniforms != *sent {
            if buffer.size() < size_of_val(&uniforms[..]) as u64 {
                *buffer = self.uniforms(uniforms.len())?;
            }
            self.queue()?.write_buffer(buffer, 0, bytemuck::cast_slice(uniforms.as_flattened()));
            *sent = uniforms;
        }
        Ok(())
    }

    pub(crate) fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Runs `work`, and returns wgpu's complaints about it, which would otherwise panic.
    pub(crate) fn checked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        checked(&self.device, work)
    }

    /// Binds whole storage buffers, and one [`Uniform`] of a uniform buffer.
    pub(crate) fn bind(&self, group: usize, buffers: &[&wgpu::Buffer]) -> wgpu::BindGroup {
        let entries = (0..).zip(buffers).map(|(binding, &buffer)| {
            let is_uniform = buffer.usage().contains(BufferUsages::UNIFORM);
            let size = wgpu::BufferSize::new(size_of::<Uniform>() as u64).filter(|_| is_uniform);
            let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: 0, size });
            wgpu::BindGroupEntry { binding, resource }
        });
        let entries: Vec<_> = entries.collect();
        let layout = &self.layouts[group];
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }

    /// Compiles `source` the first time it is seen.
    pub(crate) fn pipeline(&self, source: &str) -> Result<wgpu::ComputePipeline> {
        self.compile(source, Hazards::default())
    }

    /// The same for a source with a part that a user wrote.
    #[allow(unsafe_code, reason = "loop counters and clamped indices make a Mamba shader 2.5 times slower")]
    pub(crate) fn compile(&self, source: &str, hazards: Hazards) -> Result<wgpu::ComputePipeline> {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = pipelines.get(source) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.checked(|| {
            let checks = wgpu::ShaderRuntimeChecks {
                bounds_checks: hazards.indexes || self.is_software(),
                force_loop_bounding: hazards.loops,
                ..Default::default()
            };
            let whole = completed(source, self.subgroup, self.unrolls);
            let descriptor =
                wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(whole.into()) };
            // SAFETY: a user's part has the checks that its hazards call for. The rest is assembled from our own files.
            // Every loop there counts towards a bound below 2³¹. Every index comes from the program's checked shapes
            // and from the roster, for which the stage sizes or checks its buffers; those read from data, the ids of
            // rows and experts, are clamped. A software adapter runs in this process's memory, and keeps its checks
            // all the same.
            let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
            Ok(self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&self.pipeline_layout),
                module: &module,
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            }))
        })?;
        pipelines.insert(source.to_owned(), pipeline.clone());
        Ok(pipeline)
    }
}

impl Device for Gpu {
    fn exercise(&self, limit: Limit) -> Result<Exercise> {
        self.checked(|| crate::limits::exercise(self.clone(), limit))
    }

    fn stage(&self, program: Arc<Program>, source: Source) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.checked(|| GpuStage::new(self.clone(), program, source))?))
    }
}

const MATRIX_FEATURES: wgpu::Features =
    wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(wgpu::Features::SHADER_F16);

fn has_matrix_units(adapter: &wgpu::Adapter) -> bool {
    use wgpu::CooperativeScalarType::{F16, F32};
    let (info, shapes) = (adapter.get_info(), adapter.cooperative_matrix_properties());
    adapter.features().contains(MATRIX_FEATURES)
        && info.device_type != wgpu::DeviceType::Cpu
        && [info.subgroup_min_size, info.subgroup_max_size] == [32; 2]
        && adapter.limits().max_compute_workgroup_storage_size >= 40 << 10
        && shapes.iter().any(|shape| {
            ([shape.m_size, shape.n_size, shape.k_size], shape.ab_type, shape.cr_type) == ([16; 3], F16, F32)
        })
}

fn checked<T>(device: &wgpu::Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let scopes = [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let result = work();
    let mut first = None;
    for scope in scopes.into_iter().rev() {
        first = first.or(pollster::block_on(scope.pop()));
    }
    first.map_or(result, |error| Err(failure(error)))
}

pub fn failure(error: impl std::fmt::Display) -> Error {
    Error::Device(format!("the GPU failed: {error}"))
}

fn bind_group_layout(device: &wgpu::Device, types: &[BufferBindingType]) -> wgpu::BindGroupLayout {
    let entry = |(binding, &ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == BufferBindingType::Uniform,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(types).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}
