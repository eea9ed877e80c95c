//! Drawing a token where its logits are, so that four bytes come back in place of them all.
//!
//! One workgroup applies the rule of `TokenSampling` to a row of the output, in a dispatch that follows the program's
//! own. The random number comes from the host with the other settings, so the shader has no generator.

use neurula_tensor::{Recorder, Result, TokenSampling, Work, ensure};

use crate::{
    codegen::kernel::{MAX_ITERATIONS, SOFTWARE},
    device::{Gpu, buffers::uniform, dispatch_queue::Dispatch},
};

/// The threads of `exec/sampling.wgsl`, and the most times that each goes over its tokens.
const THREADS: usize = 256;
const PASSES: usize = 12;

/// The buffers and bindings of `exec/sampling.wgsl` for one buffer of logits.
pub struct Sampler {
    logits: wgpu::Buffer,
    settings: wgpu::Buffer,
    /// The token, or `u32::MAX` if the logits are not sound.
    pub drawn: wgpu::Buffer,
    groups: Vec<wgpu::BindGroup>,
    pipeline: wgpu::ComputePipeline,
}

impl Sampler {
    /// The one in `kept`, which is made anew unless it reads `logits`.
    pub fn of<'a>(kept: &'a mut Option<Self>, gpu: &Gpu, logits: &wgpu::Buffer) -> Result<&'a Self> {
        if let Some(sampler) = kept.take().filter(|sampler| sampler.logits == *logits) {
            return Ok(kept.insert(sampler));
        }
        let (settings, drawn) = (gpu.uniforms(1)?, gpu.storage("the token", 4)?);
        // The layout's other bindings are not used.
        let groups = vec![
            gpu.bind(0, &[&settings, logits, logits, &drawn, &drawn]),
            gpu.bind(1, &[&drawn, logits, logits, logits]),
        ];
        let pipeline = gpu.pipeline_of("exec/sampling")?;
        Ok(kept.insert(Self { logits: logits.clone(), settings, drawn, groups, pipeline }))
    }

    /// The dispatch that draws from the `tokens` logits of `row`.
    pub fn dispatch(
        &self,
        gpu: &Gpu,
        draw: TokenSampling,
        [row, tokens]: [usize; 2],
        recorder: &Recorder,
    ) -> Result<Dispatch> {
        let iterations = PASSES * (tokens.div_ceil(THREADS) + THREADS);
        ensure!(
            !gpu.is_software() || iterations <= MAX_ITERATIONS,
            Device,
            "{tokens} tokens are too many for {SOFTWARE}"
        );
        // A GPU may take a subnormal number for 0.
        let temperature = if draw.temperature == 0.0 { 0.0 } else { draw.temperature.max(f32::MIN_POSITIVE) };
        let [temperature, top_p, place] = [temperature, draw.top_p, draw.place].map(|x| x.to_bits() as usize);
        let settings = uniform(&[row * tokens, tokens, draw.top_k.min(tokens), temperature, top_p, place]);
        gpu.queue()?.write_buffer(&self.settings, 0, bytemuck::cast_slice(&settings));
        Ok(Dispatch {
            work: 0.0,
            pipeline: self.pipeline.clone(),
            groups: self.groups.clone(),
            offset: Some(0),
            workgroups: [1; 3],
            probe: recorder.if_on().map(|recorder| (recorder.clone(), Work::general("draw"))),
        })
    }
}
