//! Work that takes the GPU to its limits.

use neurula_tensor::{Exercise, Limit, Result};

use crate::{Dispatch, Gpu};

/// What a workgroup of `limits.wgsl` reads in a turn.
const TURN_BYTES: usize = 256 * 8 * 16;

pub fn exercise(gpu: Gpu, limit: Limit) -> Result<Exercise> {
    let is_arithmetic = limit == Limit::Arithmetic;
    // The repeats hide the wait for the result.
    let (most, repeats) = if gpu.is_software() { (64 << 20, 1) } else { (1 << 30, 16) };
    let (turns, workgroups) = if is_arithmetic {
        (256, gpu.breadth * 64)
    } else {
        (4, most.min(gpu.limit as usize) / (4 * TURN_BYTES))
    };
    let bytes = if is_arithmetic { TURN_BYTES } else { workgroups * turns * TURN_BYTES };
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
    let source = format!(
        "{}const IS_ARITHMETIC = {is_arithmetic};\nconst TURNS = {turns}u;\n",
        include_str!("wgsl/limits.wgsl")
    );
    let pipeline = gpu.pipeline(&source)?;
    let groups = vec![
        gpu.bind(0, &[&gpu.uniforms(1)?, &nothing, &input, &output, &spare]),
        gpu.bind(1, &[&spare, &nothing, &nothing, &nothing]),
    ];
    let run = move || {
        let workgroups = [workgroups as u32, 1, 1];
        gpu.enqueue((0..repeats).map(|_| Dispatch {
            pipeline: pipeline.clone(),
            groups: groups.clone(),
            offset: Some(0),
            workgroups,
            probe: None,
        }))?;
        let totals: Vec<f32> = bytemuck::pod_collect_to_vec(&gpu.read(&[(&output, 0, 1024)])?);
        Ok(totals.into_iter().map(f64::from).sum())
    };
    let each_turn = if is_arithmetic { 256 * 128 * 2 } else { TURN_BYTES };
    Ok(Exercise {
        amount: repeats as f64 * (workgroups * turns) as f64 * each_turn as f64,
        expected: (256 * 32 * turns) as f64,
        run: Box::new(run),
    })
}
