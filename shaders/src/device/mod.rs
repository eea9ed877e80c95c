//! A wgpu device, and all that neurula does with one apart from its own shaders.
//!
//! This file finds and opens the device, and notes what it can do. Its children allocate buffers, compile pipelines, queue
//! dispatches, copy in both directions, and turn wgpu's complaints into errors.

pub mod buffers;
mod compile;
pub mod dispatch_queue;
pub mod gate;
pub mod guards;
pub mod health;
mod in_flight;
pub mod limits;
pub mod readback;
mod scatter;
mod timestamps;
pub mod upload;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use neurula_tensor::{Error, Result, ensure, platform::CAN_WAIT};
use wgpu::BufferBindingType;

use self::{dispatch_queue::DispatchQueue, health::Health};
use crate::codegen::template::Target;

/// The workgroups along one dimension of a dispatch that every device allows.
pub const MAX_WORKGROUPS: usize = 65_535;

/// At least this many `workgroups`, in as few rows as the limit allows.
pub fn grid(workgroups: usize) -> [u32; 3] {
    let down = workgroups.div_ceil(MAX_WORKGROUPS).max(1);
    [workgroups.div_ceil(down) as u32, down as u32, 1]
}

const NO_ADAPTER: &str = if cfg!(target_family = "wasm") {
    "this browser offers no WebGPU adapter, or the page came neither over https nor from localhost"
} else if cfg!(windows) {
    "wgpu found no Vulkan adapter, and DirectX 12 needs dxcompiler.dll, of Microsoft's DirectX Shader Compiler, beside the \
     program or on the PATH"
} else {
    "wgpu found no Vulkan or Metal adapter"
};

/// The adapters of this machine, best first. `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` narrow the list.
#[cfg(not(target_family = "wasm"))]
pub fn adapters() -> Vec<wgpu::Adapter> {
    pollster::block_on(request_adapters())
}

async fn request_adapters() -> Vec<wgpu::Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    // Without DXC, DirectX 12 would fall back to a compiler that takes minutes for a small network.
    descriptor.backend_options.dx12.shader_compiler = wgpu::Dx12Compiler::default_dynamic_dxc();
    // wgpu would panic in a browser that lacks it.
    if cfg!(target_family = "wasm") && !wgpu::util::is_browser_webgpu_supported().await {
        return Vec::new();
    }
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut adapters = instance.enumerate_adapters(wgpu::Backends::all()).await;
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
    /// That of a renderer which shares the device.
    gate: Option<gate::SubmissionGate>,
    pub(crate) health: Arc<Health>,
    pub(crate) dispatch_queue: Arc<Mutex<DispatchQueue>>,
    /// Group 0 is the same for a whole run; group 1 holds one step's state and weights, and the perturbations. The third
    /// layout is the only group of `population/pairing.wgsl`.
    pub(crate) layouts: [wgpu::BindGroupLayout; 3],
    /// The most bytes in one binding.
    pub(crate) limit: u64,
    /// The size of the buffer for the data of dispatches.
    pub(crate) data_bytes: usize,
    /// The most multiplications in one submission.
    pub(crate) max_work: f64,
    /// The bytes that follow each storage buffer's own, for tests.
    pub(crate) guard: u64,
    pub(crate) fuses: bool,
    /// The neighbouring threads that can exchange values.
    pub(crate) subgroup: u32,
    /// A software adapter gains nothing from it, and takes long over the longer shaders.
    pub(crate) unrolls: bool,
    /// Whether a few rows share a pass over the weights. A software adapter takes ten times as long to compile that.
    pub(crate) groups_rows: bool,
    /// A software adapter needs the core that a waiting thread would keep.
    pub(crate) waits_awake: bool,
    /// About how many workgroups of a tiled product keep the device busy.
    pub(crate) breadth: usize,
    pub(crate) workgroup_bytes: usize,
    /// The threads in a workgroup of a long product: twice what every device allows, if this one can.
    pub(crate) wide_lanes: usize,
    /// Whether it can run `gemm_halves.wgsl`.
    pub(crate) has_matrix_units: bool,
    /// Of the first two layouts, and of the third.
    pub(crate) pipeline_layouts: [wgpu::PipelineLayout; 2],
    pub(crate) pipelines: Arc<Mutex<HashMap<String, wgpu::ComputePipeline>>>,
}

impl Gpu {
    /// Waits for [`Gpu::request`].
    pub fn open() -> Result<Self> {
        Self::open_nth(0)
    }

    /// The same for any turn.
    pub fn open_nth(turn: usize) -> Result<Self> {
        ensure!(
            CAN_WAIT,
            NoGpu,
            "a browser must open it first; await `Hardware::request_gpu`, and use what that gives"
        );
        pollster::block_on(Self::request(turn))
    }

    /// Opens the best adapter with all its limits. That may be a software one. Where there are several of its kind, they
    /// take turns, so that the processes of one machine can each have their own.
    #[allow(unsafe_code, reason = "wgpu has cooperative matrices only as an experimental feature")]
    pub async fn request(turn: usize) -> Result<Self> {
        let missing = || Error::NoGpu(NO_ADAPTER.into());
        let (mut adapters, kind) =
            (request_adapters().await, |info: wgpu::AdapterInfo| (info.name, info.backend));
        let best = kind(adapters.first().ok_or_else(missing)?.get_info());
        adapters.retain(|adapter| kind(adapter.get_info()) == best);
        let adapter = &adapters[turn % adapters.len()];
        let mut descriptor = wgpu::DeviceDescriptor {
            required_limits: adapter.limits(),
            required_features: adapter.features()
                & (wgpu::Features::SUBGROUP | wgpu::Features::TIMESTAMP_QUERY),
            ..Default::default()
        };
        let has_matrix_units = has_matrix_units(adapter);
        if has_matrix_units {
            descriptor.required_features |= MATRIX_FEATURES;
            // SAFETY: the one experimental feature serves one shader of ours, with a shape that the adapter lists, in
            // uniform control flow and on workgroup memory only.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let (device, queue) = adapter
            .request_device(&descriptor)
            .await
            .map_err(|error| Error::NoGpu(format!("{} did not open: {error}", adapter.get_info().name)))?;
        Ok(Self { has_matrix_units, ..Self::new(device, queue)? })
    }

    /// Uses a device that is already open. It needs no features, and only WebGPU's default limits.
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let [read, write] = [true, false].map(|read_only| BufferBindingType::Storage { read_only });
        let health = Health::new(&device)?;
        let (layouts, pipeline_layouts) = health.scoped(&device, || {
            let layouts = [
                bind_group_layout(&device, &[BufferBindingType::Uniform, read, read, write, write]),
                bind_group_layout(&device, &[write, read, read, read]),
                bind_group_layout(&device, &[&[BufferBindingType::Uniform][..], &[write; 8]].concat()),
            ];
            let groups = layouts.each_ref().map(Some);
            let pipeline_layouts = [&groups[..2], &groups[2..]].map(|bind_group_layouts| {
                device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                    bind_group_layouts,
                    ..Default::default()
                })
            });
            Ok((layouts, pipeline_layouts))
        })?;
        let limits = device.limits();
        // Shaders index with 32 bits.
        let limit =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(u32::MAX.into()) & !255;
        let threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        let (dispatch_queue, pipelines) = Default::default();
        let info = device.adapter_info();
        let is_software = info.device_type == wgpu::DeviceType::Cpu;
        // A subgroup of a fixed size is a run of neighbouring threads. WebGPU does not promise that.
        let has_subgroups = device.features().contains(wgpu::Features::SUBGROUP)
            && info.backend != wgpu::Backend::BrowserWebGpu
            && info.subgroup_min_size == info.subgroup_max_size;
        Ok(Self {
            subgroup: if has_subgroups { info.subgroup_min_size } else { 1 },
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            wide_lanes: if threads >= 512 { 512 } else { 256 },
            unrolls: !is_software,
            groups_rows: !is_software,
            waits_awake: !is_software,
            breadth: if is_software { 4 } else { 128 },
            health,
            device,
            raw_queue: queue,
            gate: None,
            dispatch_queue,
            layouts,
            limit,
            data_bytes: buffers::SMALL_WRITE.min(limit as usize),
            max_work: dispatch_queue::max_work(info.device_type),
            guard: 0,
            fuses: true,
            has_matrix_units: false,
            pipeline_layouts,
            pipelines,
        })
    }

    /// The same device with smaller bindings, for testing what happens past the limit.
    pub fn with_binding_limit(self, bytes: u64) -> Self {
        Self { limit: self.limit.min(bytes), ..self }
    }

    /// The same device with workgroups no larger than WebGPU's default limits allow, for testing those.
    pub fn with_small_workgroups(self) -> Self {
        Self { workgroup_bytes: 16 << 10, wide_lanes: 256, ..self }
    }

    /// The same device with a shader for each operation of even a small network, for testing those.
    pub fn without_fusion(self) -> Self {
        Self { fuses: false, ..self }
    }

    /// The same device with the portable shaders, for testing those.
    pub fn without_subgroups(self) -> Self {
        Self { subgroup: 1, ..self }
    }

    /// The same device with the kernels that a real GPU has for a few rows, for testing those on a software one.
    pub fn with_grouped_rows(self) -> Self {
        Self { groups_rows: true, ..self }
    }

    /// The same device with the shaders and the waits of a real GPU, for testing those on a software one.
    pub fn with_unrolling(self) -> Self {
        Self { unrolls: true, groups_rows: true, waits_awake: true, ..self }
    }

    /// What shaders are generated for.
    pub(crate) fn target(&self) -> Target {
        Target { subgroup: self.subgroup, unrolls: self.unrolls }
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    /// Whether large products of halves run on cooperative matrices.
    pub fn has_matrix_units(&self) -> bool {
        self.has_matrix_units
    }

    /// Whether a processor is standing in for a GPU.
    pub fn is_software(&self) -> bool {
        self.device.adapter_info().device_type == wgpu::DeviceType::Cpu
    }

    /// Frees the buffers that have been dropped and that no work needs any more. It does not wait.
    pub fn collect_garbage(&self) -> Result<()> {
        self.poll()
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
