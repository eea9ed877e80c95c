//! A program on the GPU: cuts a batch into dispatches that fit the device, and submits them.
//!
//! A batch too large for a binding goes in several trips, and each trip is cut into chunks by page of the pool, by time
//! and by the room for intermediates. Every chunk runs the passes that `passes.rs` has for its shape. `resident.rs`
//! has the runs that use buffers on the device, and leave their outputs there.

mod resident;

use std::{ops::Range, sync::Arc};

use neurula_tensor::{
    Batch, Birth, Device, Forward, GeneLayout, GenePool, Generations, Genomes, Limit, LimitTest, Operation,
    Pending, Program, Recorder, Result, Rollout, Rollouts, Sampling, Source, Stage, StateValues, Storage,
    Tensor, TokenSampling, Wiring, ensure,
};

pub use self::resident::{Residency, Residents};
use super::{command_cache::CommandCache, passes::Pass, rollout::RolloutPipeline, sampling::Sampler};
use crate::{
    codegen::{
        bundle,
        bundle::Bundle,
        kernel::{Kernel, MAX_ITERATIONS, SOFTWARE},
        shader,
    },
    device::{
        Gpu,
        buffers::{SMALL_WRITE, Uniform, uniform},
        dispatch_queue::Dispatch,
        grid, limits,
        readback::{Downloads, Readback, Spares, end_to_end},
        upload::Uploads,
    },
    storage::{agent_table::AgentTable, packing::Packing, pool::Pool},
    variation::{
        breed::{breed, rewiring_iterations},
        members::MemberWriter,
    },
};

/// Intermediates beyond this size gain nothing.
const SCRATCH_BYTES: usize = 1 << 30;
/// The most time steps in one dispatch. Drivers stop work that runs too long.
const MAX_STEPS: usize = 256;
/// About what the queue holds for a write, however small.
const MIN_STAGING_BYTES: usize = 1 << 10;

/// Some agents of one page at some of their steps.
struct Chunk {
    page: usize,
    agents: usize,
    steps: usize,
}

/// What comes back from a run.
#[derive(Clone, Copy)]
enum Return {
    Nothing,
    Outputs,
    Token(TokenSampling),
}

impl Gpu {
    /// As [`Device::stage`], with what only a GPU offers.
    pub fn resident_stage(
        &self,
        program: Arc<Program>,
        source: Source,
        recorder: &Recorder,
    ) -> Result<Box<dyn Residency>> {
        Ok(Box::new(self.checked(|| GpuStage::new(self.clone(), program, source, recorder))?))
    }
}

impl Device for Gpu {
    fn limit_test(&self, limit: Limit) -> Result<LimitTest> {
        self.checked(|| limits::limit_test(self.clone(), limit))
    }

    fn stage(&self, program: Arc<Program>, source: Source, recorder: &Recorder) -> Result<Box<dyn Stage>> {
        Ok(self.resident_stage(program, source, recorder)?)
    }
}

struct GpuStage {
    gpu: Gpu,
    program: Arc<Program>,
    passes: Vec<Pass>,
    recorder: Recorder,
    /// The time steps in one dispatch, and the positions that attention can take.
    max_steps: usize,
    max_positions: usize,
    /// The mean multiplications of a pass for one row.
    pass_work: f64,
    pool: Pool,
    agent_table: AgentTable,
    chunks: Vec<Chunk>,
    /// `Run` in `common.wgsl` for each chunk, as last sent to `uniform_buffer`.
    uniforms: Vec<Uniform>,
    uniform_buffer: wgpu::Buffer,
    scratch: wgpu::Buffer,
    /// The input and output of a run from the host, and idle buffers for the way back.
    host: [wgpu::Buffer; 2],
    spares: Spares,
    uploads: Uploads,
    /// The bytes that have been written since this stage last submitted for their sake.
    unsent: usize,
    command_cache: CommandCache,
    /// The team size, if the program is one shader.
    lanes: Option<usize>,
    rollout_pipeline: Option<RolloutPipeline>,
    sampler: Option<Sampler>,
    members: Option<MemberWriter>,
    /// Bound where a pass has no weights.
    nothing: wgpu::Buffer,
    /// Group 0, with the buffers it was made from.
    common: Option<([wgpu::Buffer; 5], wgpu::BindGroup)>,
}

impl GpuStage {
    fn new(gpu: Gpu, program: Arc<Program>, source: Source, recorder: &Recorder) -> Result<Self> {
        program.require_source(source)?;
        let program = if source == Source::Perturbed { Arc::new(program.perturbed()?) } else { program };
        let lanes = shader::fused_lanes(&program).filter(|_| gpu.fuses);
        let bundles = if source == Source::Shared && lanes.is_none() {
            Bundle::all(&program, &gpu)
        } else {
            Vec::new()
        };
        let program =
            if bundles.is_empty() { program } else { Arc::new(bundle::kept_apart(&program, &bundles)) };
        let packing = Packing::new(
            &program,
            source,
            lanes.is_some(),
            &Vec::from_iter(bundles.iter().map(|bundle| bundle.steps.clone())),
        );
        let pool = Pool::new(gpu.clone(), program.clone(), packing)?;
        let passes = Pass::all(&gpu, &program, &pool.packing, lanes, &bundles);
        let shaders = || passes.iter().map(|pass| &pass.plain.shader);
        let in_sequence = shaders()
            .filter(|shader| shader.whole_sequences)
            .map(|shader| MAX_ITERATIONS / shader.iterations.max(1));
        let mut max_positions = usize::MAX;
        if gpu.is_software() {
            ensure!(
                shaders().all(|shader| shader.iterations <= MAX_ITERATIONS)
                    && (source != Source::Own || rewiring_iterations(&program) <= MAX_ITERATIONS),
                Device,
                "it is too wide for {SOFTWARE}"
            );
            for step in program.steps.iter().filter(|_| lanes.is_none()) {
                if let Operation::Attention { heads, window, .. } = step.operation {
                    let most = Kernel::attended_positions(heads.size, MAX_ITERATIONS);
                    max_positions = max_positions.min(if window > most { most } else { usize::MAX });
                }
            }
        }
        Ok(Self {
            max_steps: in_sequence.fold(MAX_STEPS, usize::min).max(1),
            max_positions,
            pass_work: program.work(program.steps.len())[1]
                / passes.iter().filter(|pass| pass.is_for([3, 3])).count().max(1) as f64,
            passes,
            recorder: recorder.clone(),
            agent_table: AgentTable::new(&gpu, pool.page_slots)?,
            pool,
            chunks: Vec::new(),
            uniforms: Vec::new(),
            uniform_buffer: gpu.uniforms(1)?,
            scratch: gpu.storage("the intermediates", 0)?,
            host: [gpu.storage("the input", 0)?, gpu.storage("the output", 0)?],
            spares: Spares::default(),
            uploads: Uploads::default(),
            unsent: 0,
            command_cache: CommandCache::default(),
            lanes,
            rollout_pipeline: None,
            sampler: None,
            members: None,
            nothing: gpu.storage("nothing", 0)?,
            common: None,
            program,
            gpu,
        })
    }

    /// Starts a batch. One that is too large for a binding goes in several trips: whole agents, or parts of a
    /// long sequence.
    fn start_trips(&mut self, batch: &Batch<'_>, input: &[f32], back: Return) -> Result<Vec<Readback>> {
        self.make_room(batch)?;
        let (gpu, [input_width, output_width]) =
            (self.gpu.clone(), self.widths(!matches!(back, Return::Nothing)));
        let max_rows = (gpu.limit as usize / (4 * input_width.max(output_width))).max(1);
        let max_steps = if self.program.is_causal() { max_rows.min(batch.steps) } else { batch.steps }.max(1);
        let max_agents = (max_rows / batch.steps.max(1)).max(1);
        let (mut row, mut trips) = (0, Vec::new());
        for (slots, positions) in batch.slots.chunks(max_agents).zip(batch.positions.chunks(max_agents)) {
            for elapsed in (0..batch.steps).step_by(max_steps) {
                let resumed = [positions[0].wrapping_add(elapsed as u32)];
                let positions = if elapsed == 0 { positions } else { &resumed };
                let trip = Batch { slots, positions, steps: max_steps.min(batch.steps - elapsed), ..*batch };
                let input = &input[row * input_width..][..trip.rows() * input_width];
                trips.extend(gpu.checked(|| self.start_trip(&trip, input, back))?);
                row += trip.rows();
            }
        }
        Ok(trips)
    }

    /// The widths of the input, and of the output if it is written.
    fn widths(&self, has_output: bool) -> [usize; 2] {
        let writes = has_output || self.pool.packing.fused;
        [self.program.input_width, if writes { self.program.output_width } else { 0 }]
    }

    fn start_trip(&mut self, batch: &Batch<'_>, input: &[f32], back: Return) -> Result<Option<Readback>> {
        let has_output = !matches!(back, Return::Nothing);
        let bytes = 4 * batch.rows() * self.widths(has_output)[1];
        self.gpu.grow(&mut self.host[0], "the input", size_of_val(input))?;
        self.gpu.grow(&mut self.host[1], "the output", bytes)?;
        let host = self.host.clone();
        self.agent_table.replace(&self.gpu, &self.program, batch, None)?;
        let mut dispatches = self.prepare(batch, host.each_ref(), has_output)?;
        let mut result = (&host[1], 0, bytes as u64);
        if let Return::Token(draw) = back {
            let sampler = Sampler::of(&mut self.sampler, &self.gpu, &host[1])?;
            let last = [batch.rows() - 1, self.program.output_width];
            dispatches.push(sampler.dispatch(&self.gpu, draw, last, &self.recorder)?);
            result = (&sampler.drawn, 0, 4);
        }
        let mut encoder = self.gpu.encoder();
        self.uploads.send(&self.gpu, &mut encoder, bytemuck::cast_slice(input), &host[0])?;
        let encoder = self.command_cache.start(&self.gpu, encoder, &dispatches)?;
        if !has_output {
            self.gpu.submit_commands([encoder.finish()])?;
            return Ok(None);
        }
        let readback = Readback::start(&self.gpu, encoder, &[result], self.spares.take())?;
        self.command_cache.follow(&self.gpu, dispatches);
        Ok(Some(readback))
    }

    /// Brings the device's buffers up to date for a run, and lists its dispatches.
    fn prepare(
        &mut self,
        batch: &Batch<'_>,
        io: [&wgpu::Buffer; 2],
        has_output: bool,
    ) -> Result<Vec<Dispatch>> {
        // Shaders do not check their indices.
        let (rows, widths) = (self.agent_table.rows, self.widths(has_output));
        let fits = io
            .iter()
            .zip(widths)
            .all(|(buffer, width)| (4 * width * batch.steps).saturating_mul(rows) as u64 <= buffer.size());
        ensure!(fits, Invalid, "its input and output buffers are too small for {rows} rows");
        self.make_room(batch)?;
        self.cut(batch)?;
        let common =
            self.bind([&self.uniform_buffer.clone(), &self.agent_table.buffer.clone(), io[0], io[1]]);
        self.dispatches(&common, has_output)
    }

    /// Those of the chunks, with `common` as group 0.
    fn dispatches(&mut self, common: &wgpu::BindGroup, has_output: bool) -> Result<Vec<Dispatch>> {
        let (mut dispatches, recorder) = (Vec::new(), self.recorder.if_on());
        for (index, chunk) in self.chunks.iter().enumerate() {
            let passes = self.passes.iter_mut().take_while(|pass| has_output || pass.is_lasting);
            let (passes, shape) =
                (passes.zip(&self.pool.pages[chunk.page].bind_groups), [chunk.agents, chunk.steps]);
            for (pass, operands) in passes.filter(|(pass, _)| pass.is_for(shape)) {
                let probe = recorder.map(|recorder| (recorder.clone(), pass.work.clone()));
                let variant = pass.variant(&self.gpu, self.pool.packing.source, shape);
                let workgroups = grid(variant.shader.workgroups(chunk.agents, chunk.steps));
                dispatches.push(Dispatch {
                    pipeline: variant.pipeline(&self.gpu)?,
                    groups: vec![common.clone(), operands.clone()],
                    offset: Some((index * size_of::<Uniform>()) as u32),
                    workgroups,
                    work: (chunk.agents * chunk.steps) as f64 * self.pass_work,
                    probe,
                });
            }
        }
        Ok(dispatches)
    }

    fn require_bounded_loops(&self, batch: &Batch<'_>) -> Result<()> {
        let most = self.max_positions;
        ensure!(
            most == usize::MAX
                || batch.positions.iter().all(|&position| position as usize + batch.steps <= most),
            Device,
            "attention over more than {most} positions is too long for {SOFTWARE}"
        );
        Ok(())
    }

    /// The most of these `agents` and `steps` in one chunk, for whose intermediates it makes room.
    fn chunk_size(&mut self, agents: usize, steps: usize) -> Result<[usize; 2]> {
        let row_bytes =
            if self.pool.packing.fused { 0 } else { 4 * self.program.scratch.iter().sum::<usize>() };
        let max_rows = (SCRATCH_BYTES.min(self.gpu.limit as usize) / row_bytes.max(1)).max(1);
        // A fused program is one dispatch, which no submission can cut.
        let max_rows = if self.pool.packing.fused {
            max_rows.min((self.gpu.max_work / self.pass_work.max(1.0)) as usize).max(1)
        } else {
            max_rows
        };
        let max_steps =
            match (self.program.is_causal(), self.program.is_recurrent() && !self.pool.packing.fused) {
                (false, _) => steps,
                (true, true) => 1,
                (true, false) => self.max_steps.min(max_rows).min(steps),
            };
        let max_agents = (max_rows / max_steps).clamp(1, agents);
        self.gpu.grow(&mut self.scratch, "the intermediates", max_agents * max_steps * row_bytes)?;
        Ok([max_agents, max_steps])
    }

    /// Cuts the batch by page, then by time, then by the room for intermediates.
    fn cut(&mut self, batch: &Batch<'_>) -> Result<()> {
        let listed: usize = self.agent_table.pages().map(|(_, entries)| entries.len()).sum();
        let [max_agents, max_steps] = self.chunk_size(listed.max(1), batch.steps)?;
        self.chunks.clear();
        let mut uniforms = Vec::new();
        let clock = self.agent_table.clock as usize;
        for (page, entries) in self.agent_table.pages() {
            for first in entries.clone().step_by(max_agents) {
                for elapsed in (0..batch.steps).step_by(max_steps) {
                    let (agents, steps) =
                        (max_agents.min(entries.end - first), max_steps.min(batch.steps - elapsed));
                    let fields =
                        [first, agents, steps, elapsed, batch.steps, clock, self.pool.pages[page].capacity];
                    uniforms.push(uniform(&fields));
                    self.chunks.push(Chunk { page, agents, steps });
                }
            }
        }
        self.gpu.send_uniforms(&mut self.uniform_buffer, &mut self.uniforms, uniforms)
    }

    /// Remakes the bind groups whose buffers have been replaced, and returns group 0. A command cache would keep the old
    /// ones alive.
    fn bind(&mut self, [uniforms, agent_table, input, output]: [&wgpu::Buffer; 4]) -> wgpu::BindGroup {
        for page in self.pool.pages.iter_mut().filter(|page| page.bind_groups.is_empty()) {
            let bind = |pass: &Pass| {
                let memory = pass.state.and_then(|index| page.caches[index].as_ref()).unwrap_or(&page.state);
                let [first, second] =
                    pass.banks.map(|bank| bank.map_or(&self.nothing, |bank| &page.banks[bank]));
                self.gpu.bind(1, &[memory, first, second, &page.perturbations])
            };
            page.bind_groups = self.passes.iter().map(bind).collect();
            self.command_cache = CommandCache::default();
        }
        let buffers = [uniforms, agent_table, input, output, &self.scratch];
        if let Some((_, group)) = self.common.as_ref().filter(|(bound, _)| bound.each_ref() == buffers) {
            return group.clone();
        }
        self.command_cache = CommandCache::default();
        self.common.insert((buffers.map(Clone::clone), self.gpu.bind(0, &buffers))).1.clone()
    }

    /// Runs an `edit` that may give the wirings more room, for which the passes then need other shaders.
    fn edit_genomes(&mut self, edit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (gpu, before) = (self.gpu.clone(), self.pool.packing.clone());
        let edited = gpu.checked(|| edit(self));
        if !Arc::ptr_eq(&before, &self.pool.packing) {
            // Only shared weights have bundles.
            self.passes = Pass::all(&gpu, &self.program, &self.pool.packing, self.lanes, &[]);
            self.rollout_pipeline = None;
        }
        edited
    }

    /// Runs an `upload` of about this many `bytes`. Small ones wait in the queue for the next run, and larger ones are
    /// submitted, so that their staging memory can be freed.
    fn upload(&mut self, bytes: usize, upload: impl FnOnce(&mut Pool) -> Result<()>) -> Result<()> {
        self.unsent += bytes.max(MIN_STAGING_BYTES);
        self.edit_genomes(|stage| {
            upload(&mut stage.pool)?;
            if stage.unsent > SMALL_WRITE {
                stage.unsent = 0;
                stage.gpu.submit_commands([])?;
            }
            Ok(())
        })
    }
}

impl Storage for GpuStage {
    fn set_weights(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        self.upload(tensor.byte_len(), |pool| pool.set_shared(index, tensor))
    }

    fn reserve(&mut self, slots: usize) -> Result<()> {
        self.gpu.checked(|| self.pool.reserve(slots))
    }

    fn write_states(&mut self, slots: &[u32], states: &[StateValues]) -> Result<()> {
        let bytes = states.iter().flatten().map(|state| size_of_val(&state[..]).max(MIN_STAGING_BYTES)).sum();
        self.upload(bytes, |pool| pool.write_states(slots, states))
    }

    fn read_state(
        &mut self,
        index: usize,
        slots: &[u32],
        positions: &[u32],
        _: &mut [f32],
    ) -> Result<Pending> {
        self.pool.read_state(index, slots, positions)
    }
}

impl Genomes for GpuStage {
    fn write_genomes(&mut self, slots: &[u32], genomes: &[f32]) -> Result<()> {
        self.upload(size_of_val(genomes).max(slots.len() * MIN_STAGING_BYTES), |pool| {
            pool.write_genomes(slots, genomes)
        })
    }

    fn read_genomes(&mut self, slots: &[u32], _: &mut [f32]) -> Result<Pending> {
        self.pool.read_genomes(slots)
    }

    fn reserve_growth(&mut self, rounds: usize) -> Result<()> {
        self.edit_genomes(|stage| stage.pool.reserve_breedings(rounds))
    }

    fn breed(&mut self, births: &[Birth<'_>], _: bool) -> Result<()> {
        self.edit_genomes(|stage| breed(&stage.gpu, &mut stage.pool, births))
    }
}

impl Forward for GpuStage {
    fn make_room(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.require_bounded_loops(batch)?;
        self.pool.reserve_batch(batch)
    }

    fn start(&mut self, batch: &Batch<'_>, input: &[f32], _: &mut [f32]) -> Result<Pending> {
        Ok(end_to_end(self.start_trips(batch, input, Return::Outputs)?, &self.spares))
    }

    fn prefill(&mut self, batch: &Batch<'_>, input: &[f32]) -> Result<()> {
        self.start_trips(batch, input, Return::Nothing).map(drop)
    }
}

impl Sampling for GpuStage {
    /// Each trip samples a token, and the last one's counts.
    fn sample(
        &mut self,
        batch: &Batch<'_>,
        input: &[f32],
        sampling: TokenSampling,
        _: &mut [f32],
    ) -> Result<Pending> {
        let write = |_: usize, token: &[u8], output: &mut [f32]| {
            output[0] = match bytemuck::pod_read_unaligned(token) {
                u32::MAX => f32::NAN,
                token => token as f32,
            };
        };
        let copies = self.start_trips(batch, input, Return::Token(sampling))?;
        Ok(Pending::new(Downloads { copies, spares: self.spares.clone(), write }))
    }
}

impl Rollouts for GpuStage {
    fn roll_out(&mut self, rollout: &Rollout<'_>) -> Result<Option<Pending>> {
        let Some(lanes) = self.lanes.filter(|&lanes| shader::rollout_fits(&self.program, lanes)) else {
            return Ok(None);
        };
        self.gpu.checked(|| {
            let pipeline = RolloutPipeline::of(
                &mut self.rollout_pipeline,
                &self.gpu,
                (&self.program, &self.pool, lanes),
                rollout,
            )?;
            pipeline.play(&self.gpu, &self.pool, (&self.nothing, &self.recorder), rollout).map(Some)
        })
    }
}

impl Generations for GpuStage {
    fn open_gene_pool(&mut self, layout: Arc<GeneLayout>, max_parents: usize) -> Result<()> {
        let open = || MemberWriter::new(&self.gpu, &self.recorder, &self.pool, layout, max_parents);
        self.members = Some(self.gpu.checked(open)?);
        Ok(())
    }

    fn gene_pool(&mut self) -> &mut dyn GenePool {
        &mut self.members.as_mut().expect("the gene pool is open").gene_pool
    }

    fn make_members(&mut self, members: Range<usize>, first_slot: usize) -> Result<()> {
        self.members.as_mut().expect("the gene pool is open").make_members(&self.pool, members, first_slot)
    }

    fn write_wirings(&mut self, index: usize, wirings: &[Wiring]) -> Result<()> {
        let bytes = self.pool.packing.packed_bytes(&self.program, index).max(MIN_STAGING_BYTES);
        self.upload(wirings.len() * bytes, |pool| pool.write_wirings(index, wirings))
    }

    fn broadcast(&mut self, index: usize, tensor: &Tensor, slots: usize) -> Result<()> {
        self.edit_genomes(|Self { members, pool, .. }| {
            members.as_mut().expect("the gene pool is open").broadcast(pool, index, tensor, slots)
        })
    }
}
