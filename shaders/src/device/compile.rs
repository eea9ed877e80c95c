//! From WGSL to pipelines.
//!
//! Pipelines are cached by their source, so steps and stages with the same text compile it once. Our own shaders are
//! built without wgpu's bounds checks and loop bounding, which are slow. A user's WGSL gets the checks that its
//! `Hazards` call for, and a software GPU always keeps bounds checks.

use std::sync::PoisonError;

use minijinja::context;
use neurula_tensor::Result;

use super::Gpu;
use crate::codegen::{template::render, user_wgsl::UserWgsl};

impl Gpu {
    /// The pipeline of a template that takes no values, and is the same for every target.
    pub(crate) fn pipeline_of(&self, template: &str) -> Result<wgpu::ComputePipeline> {
        let pipelines = || self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = pipelines().get(template) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.pipeline(&render(template, self.target(), context! {}))?;
        pipelines().insert(template.to_owned(), pipeline.clone());
        Ok(pipeline)
    }

    /// One entry point of a template with the third layout. It keeps wgpu's checks, because it follows indices
    /// that users' shaders have written.
    pub(crate) fn entry_point(&self, template: &str, entry_point: &str) -> Result<wgpu::ComputePipeline> {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        let key = format!("{template} {entry_point}");
        if let Some(pipeline) = pipelines.get(&key) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.checked(|| {
            let source = render(template, self.target(), context! {});
            #[cfg(debug_assertions)]
            keep_copy(&source)?;
            let source = wgpu::ShaderSource::Wgsl(source.into());
            Ok(self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&self.pipeline_layouts[1]),
                module: &self
                    .device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
                entry_point: Some(entry_point),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            }))
        })?;
        pipelines.insert(key, pipeline.clone());
        Ok(pipeline)
    }

    /// Compiles `source` the first time it is seen.
    pub(crate) fn pipeline(&self, source: &str) -> Result<wgpu::ComputePipeline> {
        self.compile(source, &UserWgsl::default())
    }

    /// The same for a source and a part that a user wrote.
    #[allow(unsafe_code, reason = "loop counters and clamped indices make a Mamba shader 2.5 times slower")]
    pub(crate) fn compile(&self, source: &str, user_wgsl: &UserWgsl) -> Result<wgpu::ComputePipeline> {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        let (key, hazards) = ([&user_wgsl.text, source].concat(), user_wgsl.hazards);
        if let Some(pipeline) = pipelines.get(&key) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.checked(|| {
            let checks = wgpu::ShaderRuntimeChecks {
                bounds_checks: hazards.indexes || self.is_software(),
                force_loop_bounding: hazards.loops,
                ..Default::default()
            };
            let whole = user_wgsl.joined(source);
            #[cfg(debug_assertions)]
            keep_copy(&whole)?;
            let descriptor =
                wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(whole.into()) };
            // SAFETY: a user's part has the checks that its hazards call for. The rest is assembled from our own files.
            // Every loop there counts towards a bound below 2³¹. Every index comes from the program's checked shapes
            // and from the agent table, for which the stage sizes or checks its buffers; those read from data, the ids of
            // rows and experts, are clamped. A software adapter runs in this process's memory, and keeps its checks
            // all the same.
            let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
            Ok(self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&self.pipeline_layouts[0]),
                module: &module,
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    // Our own shaders write it before they read it.
                    zero_initialize_workgroup_memory: user_wgsl.text.contains("workgroup"),
                    ..Default::default()
                },
                cache: None,
            }))
        })?;
        pipelines.insert(key, pipeline.clone());
        Ok(pipeline)
    }
}

/// Writes `source` to the folder that `NEURULA_SHADERS` names, if it does, for another compiler to judge.
#[cfg(debug_assertions)]
fn keep_copy(source: &str) -> std::io::Result<()> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let Some(folder) = std::env::var_os("NEURULA_SHADERS") else { return Ok(()) };
    let name = format!("{:016x}.wgsl", BuildHasherDefault::<DefaultHasher>::new().hash_one(source));
    // WGSL requires this directive. wgpu's own compiler has the functions, but refuses it.
    let directive = if source.contains("subgroupShuffle") { "enable subgroups;\n" } else { "" };
    std::fs::write(std::path::Path::new(&folder).join(name), [directive, source].concat())
}
