//! Whole episodes on the device: a small network and a task's step function as one shader.
//!
//! The host sends the starting states and reads back one record for each agent, so no observation or action passes
//! through it. Many agents and long episodes are cut into several dispatches, with their progress kept in a buffer,
//! because drivers stop work that runs too long.

use neurula_tensor::{Pending, Program, Recorder, Result, Rollout, Work, ensure};

use crate::{
    codegen::{kernel::MAX_ITERATIONS, shader, shader::Shader},
    device::{
        Gpu, MAX_WORKGROUPS,
        buffers::{Uniform, uniform},
        dispatch_queue::Dispatch,
        readback::{Readback, Spares, end_to_end},
    },
    storage::pool::Pool,
};

/// The most steps in one dispatch. Drivers stop work that runs too long.
const MAX_STEPS: usize = 1024;
/// What the loops of a task's own functions may take in a step on a software GPU.
const TASK_ITERATIONS: usize = 64;
/// About what a task's step costs, in multiplications.
const TASK_WORK: f64 = 256.0;

/// Whether `program` is small and simple enough to be one shader with a task's.
pub fn can_roll_out(program: &Program) -> bool {
    shader::fused_lanes(program).is_some_and(|lanes| shader::rollout_fits(program, lanes))
}

/// What a stage keeps from one rollout to the next.
pub struct RolloutPipeline {
    /// What the shader was made for: the task's source, and its steps and state.
    made_for: (String, [usize; 2]),
    /// About the multiplications in one step of one agent.
    step_work: f64,
    shader: Shader,
    pipeline: wgpu::ComputePipeline,
    uniforms: wgpu::Buffer,
    /// What that buffer holds.
    sent: Vec<Uniform>,
    /// The starts, the records and the episodes under way.
    buffers: [wgpu::Buffer; 3],
    spares: Spares,
}

impl RolloutPipeline {
    /// The one in `kept`, if that fits the rollout.
    pub fn of<'a>(
        kept: &'a mut Option<Self>,
        gpu: &Gpu,
        (program, pool, lanes): (&Program, &Pool, usize),
        rollout: &Rollout<'_>,
    ) -> Result<&'a mut Self> {
        let sizes = [rollout.steps, rollout.state];
        if let Some(fitting) =
            kept.take().filter(|old| old.made_for.0 == rollout.source && old.made_for.1 == sizes)
        {
            return Ok(kept.insert(fitting));
        }
        let (shader, user_wgsl) = Shader::rollout(gpu.target(), program, &pool.packing, lanes, rollout);
        Ok(kept.insert(Self {
            made_for: (rollout.source.to_owned(), sizes),
            step_work: program.work(program.steps.len())[1] + TASK_WORK,
            pipeline: gpu.compile(&shader.text, &user_wgsl)?,
            shader,
            uniforms: gpu.uniforms(1)?,
            sent: Vec::new(),
            buffers: [
                gpu.storage("the starts", 0)?,
                gpu.storage("the scores", 0)?,
                gpu.storage("the episodes", 0)?,
            ],
            spares: Spares::default(),
        }))
    }

    /// Gives each agent's record.
    pub fn play(
        &mut self,
        gpu: &Gpu,
        pool: &Pool,
        (nothing, recorder): (&wgpu::Buffer, &Recorder),
        rollout: &Rollout<'_>,
    ) -> Result<Pending> {
        let &Rollout { agents, episodes, steps, state, starts, has_own_starts, .. } = rollout;
        let needed = state * episodes * if has_own_starts { agents } else { 1 };
        ensure!(
            starts.len() == needed,
            Invalid,
            "{} numbers are not the starts of the episodes",
            starts.len()
        );
        let record_bytes = 4 * agents * Rollout::RECORD;
        let [start_buffer, record_buffer, progress] = &mut self.buffers;
        gpu.grow(start_buffer, "the starts", size_of_val(starts))?;
        gpu.grow(record_buffer, "the scores", record_bytes)?;
        gpu.grow(progress, "the episodes", 4 * agents * (state + 2))?;

        let iterations = self.shader.iterations + 2 * state + TASK_ITERATIONS;
        let max_steps =
            if gpu.is_software() { (MAX_ITERATIONS / iterations).clamp(1, MAX_STEPS) } else { MAX_STEPS };
        let max_agents = ((gpu.max_work / (self.step_work * max_steps.min(steps) as f64)) as usize).max(1);
        let (mut parts, mut uniforms) = (Vec::new(), Vec::new());
        for (page, first) in (0..agents).step_by(pool.page_slots).enumerate() {
            let in_page = pool.page_slots.min(agents - first);
            for slot in (0..in_page).step_by(max_agents) {
                for (episode, elapsed) in
                    (0..episodes).flat_map(|at| (0..steps).step_by(max_steps).map(move |step| (at, step)))
                {
                    let (end, length) = (in_page.min(slot + max_agents), max_steps.min(steps - elapsed));
                    let stride = if has_own_starts { episodes } else { 0 };
                    parts.push((page, end - slot, length));
                    uniforms.push(uniform(&[first, end, length, elapsed, 0, 0, 0, 0, episode, stride, slot]));
                }
            }
        }
        gpu.send_uniforms(&mut self.uniforms, &mut self.sent, uniforms)?;
        gpu.write_ahead(start_buffer, bytemuck::cast_slice(starts))?;

        let common = gpu.bind(0, &[&self.uniforms, nothing, start_buffer, record_buffer, progress]);
        let operands = pool.pages.iter().map(|page| {
            let bank = page.banks.first().unwrap_or(nothing);
            gpu.bind(1, &[&page.state, bank, bank, &page.perturbations])
        });
        let operands: Vec<_> = operands.collect();
        let dispatch = |(index, &(page, count, length)): (usize, &(usize, usize, usize))| {
            let workgroups = self.shader.workgroups(count, 1);
            let down = workgroups.div_ceil(MAX_WORKGROUPS);
            Dispatch {
                pipeline: self.pipeline.clone(),
                groups: vec![common.clone(), operands[page].clone()],
                offset: Some((index * size_of::<Uniform>()) as u32),
                workgroups: [workgroups.div_ceil(down) as u32, down as u32, 1],
                work: self.step_work * (count * length) as f64,
                probe: recorder.if_on().map(|recorder| (recorder.clone(), Work::general("rollout"))),
            }
        };
        let dispatches = parts.iter().enumerate().map(dispatch).collect();
        let range = (&*record_buffer, 0, record_bytes as u64);
        Ok(end_to_end(vec![Readback::after(gpu, dispatches, &[range], self.spares.take())?], &self.spares))
    }
}
