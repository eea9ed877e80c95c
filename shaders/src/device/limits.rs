//! Workloads that measure the GPU's peak memory bandwidth and arithmetic rate.
//!
//! One test reads a large buffer to measure memory bandwidth, and the other repeats multiply-adds. Each returns a known
//! total, which shows that the shader did its work, and the caller does the timing. This is not about `wgpu::Limits`.

use minijinja::context;
use neurula_tensor::{Limit, LimitTest, Result};

use super::{Gpu, dispatch_queue::Dispatch};
use crate::codegen::template::render;

/// What a workgroup of `limits.wgsl` reads in an iteration.
const ITERATION_BYTES: usize = 256 * 8 * 16;

pub fn limit_test(gpu: Gpu, limit: Limit) -> Result<LimitTest> {
    let is_arithmetic = limit == Limit::Arithmetic;
    // The repeats hide the wait for the result.
    let (most, repeats) = if gpu.is_software() { (64 << 20, 1) } else { (1 << 30, 16) };
    let (iterations, workgroups) = if is_arithmetic {
        (256, gpu.breadth * 64)
    } else {
        (4, most.min(gpu.limit as usize) / (4 * ITERATION_BYTES))
    };
    let bytes = if is_arithmetic { ITERATION_BYTES } else { workgroups * iterations * ITERATION_BYTES };
    let [input, output, nothing, spare] =
        [bytes, 1024, 0, 0].map(|bytes| gpu.storage("a measurement of the GPU", bytes as u64));
    let (input, output, nothing, spare) = (input?, output?, nothing?, spare?);
    let ones = vec![1.0f32; bytes.min(4 << 20) / 4];
    for offset in (0..bytes).step_by(4 * ones.len()) {
        gpu.queue()?.write_buffer(
            &input,
            offset as u64,
            bytemuck::cast_slice(&ones[..ones.len().min((bytes - offset) / 4)]),
        );
    }
    let source = render("exec/limits", gpu.target(), context! { is_arithmetic, iterations });
    let pipeline = gpu.pipeline(&source)?;
    let groups = vec![
        gpu.bind(0, &[&gpu.uniforms(1)?, &nothing, &input, &output, &spare]),
        gpu.bind(1, &[&spare, &nothing, &nothing, &nothing]),
    ];
    let run = move || {
        let workgroups = [workgroups as u32, 1, 1];
        gpu.enqueue((0..repeats).map(|_| Dispatch {
            work: 0.0,
            pipeline: pipeline.clone(),
            groups: groups.clone(),
            offset: Some(0),
            workgroups,
            probe: None,
        }))?;
        let totals: Vec<f32> = bytemuck::pod_collect_to_vec(&gpu.read(&[(&output, 0, 1024)])?);
        Ok(totals.into_iter().map(f64::from).sum())
    };
    let each_iteration = if is_arithmetic { 256 * 128 * 2 } else { ITERATION_BYTES };
    Ok(LimitTest {
        amount: repeats as f64 * (workgroups * iterations) as f64 * each_iteration as f64,
        expected: (256 * 32 * iterations) as f64,
        run: Box::new(run),
    })
}
