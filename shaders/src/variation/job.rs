//! The dispatches of a gene pool: their shaders, what they are told, and what they bind.
//!
//! All these shaders take the same uniform, a `Job` with its `Variation`, and the same bindings. Callers describe their
//! work as a list of `Launch` values, which a `Launcher` turns into dispatches while it keeps pipelines and bind groups
//! for reuse. It does not submit them.

use neurula_tensor::{NoiseInternals, Recorder, Result, Variation, Work};

use crate::device::{
    Gpu, MAX_WORKGROUPS,
    buffers::{Uniform, uniform},
    dispatch_queue::Dispatch,
};

/// The threads in a workgroup, and the blocks of genes in the tile that it takes.
pub const WORKGROUP: usize = 128;
pub const TILE_BLOCKS: usize = 8;

/// A file of `wgsl/variation/`.
#[derive(Clone, Copy)]
pub enum Kernel {
    Make,
    Moments,
    Totals,
    Lengths,
    Broadcast,
    Perturbations,
    LowRankSum,
}

impl Kernel {
    const COUNT: usize = Self::LowRankSum as usize + 1;

    /// Its name in a profile, and its template.
    fn description(self) -> (&'static str, &'static str) {
        match self {
            Self::Make => ("make members", "variation/make"),
            Self::Moments => ("sum members", "variation/moments"),
            Self::Totals => ("sum members", "variation/totals"),
            Self::Lengths => ("sum members", "variation/lengths"),
            Self::Broadcast => ("make members", "variation/broadcast"),
            Self::Perturbations => ("make members", "variation/perturbations"),
            Self::LowRankSum => ("sum members", "variation/low_rank_sum"),
        }
    }
}

/// With a [`Variation`], `Job` in `wgsl/variation/common.wgsl`. A kernel reads only the fields that it needs.
#[derive(Clone, Copy, Default)]
pub struct Job {
    /// The members, picks, draws or rows to go through, and how many of them a workgroup takes.
    pub first_member: usize,
    pub members: usize,
    pub chunk: usize,
    pub has_list: bool,
    /// The blocks of genes to go through, and the first block of their slab.
    pub first_block: usize,
    pub blocks: usize,
    pub slab_start: usize,
    /// The numbers in a row of the input.
    pub row_length: usize,
    /// The parent from which differences are taken.
    pub best: usize,
    /// Whether the output is a bank of a stage, and not a slab.
    pub is_for_stage: bool,
    /// Where the first member goes in the output, and the numbers from one to the next.
    pub output_start: usize,
    pub output_stride: usize,
    pub band: Band,
}

/// Some rows of one tensor.
#[derive(Clone, Copy, Default)]
pub struct Band {
    pub tensor: usize,
    pub is_matrix: bool,
    /// The whole tensor's rows and columns.
    pub shape: [usize; 2],
    pub first_row: usize,
    pub rows: usize,
}

impl Job {
    /// For a kernel that takes tiles of genes through chunks of members.
    pub fn tiled_workgroups(&self) -> usize {
        self.blocks.div_ceil(TILE_BLOCKS) * self.members.div_ceil(self.chunk)
    }

    fn uniform(&self, variation: &Variation) -> Uniform {
        let Variation { noise, scale, is_mirrored, has_scales, copies, parents, line, rank } = *variation;
        let [low, high, scale, line] =
            [noise.key()[0], noise.key()[1], scale.to_bits(), line.to_bits()].map(|word| word as usize);
        let Band { tensor, is_matrix, shape: [rows, columns], first_row, rows: band_rows } = self.band;
        #[rustfmt::skip]
        let fields = [
            low, high, scale, line, is_mirrored.into(), has_scales.into(), copies, parents, rank.unwrap_or(0),
            self.first_member, self.members, self.chunk, self.has_list.into(),
            self.first_block, self.blocks, self.slab_start, self.row_length, self.best,
            self.is_for_stage.into(), self.output_start, self.output_stride,
            tensor, is_matrix.into(), rows, columns, first_row, band_rows,
        ];
        uniform(&fields)
    }
}

/// A job with its kernel and its buffers.
pub struct Launch {
    pub kernel: Kernel,
    pub job: Job,
    pub workgroups: usize,
    pub input: wgpu::Buffer,
    pub output: wgpu::Buffer,
}

/// Turns launches into dispatches, and keeps what those can use again.
///
/// Its writes overtake the dispatch queue, so the dispatches of one call must be submitted before the next call.
pub struct Launcher {
    pub gpu: Gpu,
    recorder: Recorder,
    uniforms: wgpu::Buffer,
    list: wgpu::Buffer,
    pipelines: [Option<wgpu::ComputePipeline>; Kernel::COUNT],
    /// The bind groups of the latest launches, with the buffers that they were made from.
    bound: Vec<([wgpu::Buffer; 5], Vec<wgpu::BindGroup>)>,
}

impl Launcher {
    /// The launches of a generation that fits one binding. Bind groups keep their buffers alive, so few are kept.
    const MAX_BOUND: usize = 8;

    pub fn new(gpu: &Gpu, recorder: &Recorder) -> Result<Self> {
        let (uniforms, list) = (gpu.uniforms(1)?, gpu.storage("a generation's list", 0)?);
        let (pipelines, bound) = Default::default();
        Ok(Self { gpu: gpu.clone(), recorder: recorder.clone(), uniforms, list, pipelines, bound })
    }

    /// Sets the `list` of the launches from now on.
    pub fn set_list(&mut self, bytes: &[u8]) -> Result<()> {
        self.gpu.grow(&mut self.list, "a generation's list", bytes.len())?;
        self.gpu.write_ahead(&self.list, bytes)
    }

    /// `blocks` is the table of the genes.
    pub fn dispatches(
        &mut self,
        variation: &Variation,
        blocks: &wgpu::Buffer,
        launches: &[Launch],
    ) -> Result<Vec<Dispatch>> {
        let uniforms = Vec::from_iter(launches.iter().map(|launch| launch.job.uniform(variation)));
        if self.uniforms.size() < size_of_val(&uniforms[..]) as u64 {
            self.uniforms = self.gpu.uniforms(uniforms.len())?;
        }
        self.gpu.write_ahead(&self.uniforms, bytemuck::cast_slice(uniforms.as_flattened()))?;
        let dispatch = |(index, launch): (usize, &Launch)| {
            let (down, (name, _)) = (launch.workgroups.div_ceil(MAX_WORKGROUPS), launch.kernel.description());
            Ok(Dispatch {
                work: 0.0,
                pipeline: self.pipeline(launch.kernel)?,
                groups: self.bind(blocks, launch),
                offset: Some((index * size_of::<Uniform>()) as u32),
                workgroups: [launch.workgroups.div_ceil(down) as u32, down as u32, 1],
                probe: self.recorder.if_on().map(|recorder| (recorder.clone(), Work::general(name))),
            })
        };
        launches.iter().enumerate().map(dispatch).collect()
    }

    fn pipeline(&mut self, kernel: Kernel) -> Result<wgpu::ComputePipeline> {
        Ok(match &mut self.pipelines[kernel as usize] {
            Some(pipeline) => pipeline.clone(),
            missing => missing.insert(self.gpu.pipeline_of(kernel.description().1)?).clone(),
        })
    }

    /// The layout has more bindings than these shaders use, which get a buffer that is bound in the same way anyhow.
    fn bind(&mut self, blocks: &wgpu::Buffer, Launch { input, output, .. }: &Launch) -> Vec<wgpu::BindGroup> {
        let (uniforms, list) = (&self.uniforms, &self.list);
        let buffers = [uniforms, blocks, input, output, list];
        if let Some((_, groups)) = self.bound.iter().find(|(bound, _)| bound.each_ref() == buffers) {
            return groups.clone();
        }
        let groups = vec![
            self.gpu.bind(0, &[uniforms, blocks, input, output, output]),
            self.gpu.bind(1, &[output, list, list, list]),
        ];
        self.bound.insert(0, (buffers.map(Clone::clone), groups.clone()));
        self.bound.truncate(Self::MAX_BOUND);
        groups
    }
}
