//! Networks whose inputs and outputs stay on the GPU.
//!
//! The component holds the two buffers, so that the user's shaders can bind them, and puts those shaders in one queue with
//! the ticks. The executor sizes the buffers and runs the agents.

use bevy_ecs::{
    entity::{ComponentCloneCtx, SourceComponent},
    prelude::*,
};
use neurula_runtime::{Devices, Dispatch, Executor, Gpu};
use neurula_tensor::{Error, Pending, Result, ensure};

/// On a network: its agents read and write two GPU buffers in place of their input and output
/// components, and a tick queues its work without waiting. All its layers must be on the GPU.
///
/// Both buffers are `array<f32>` laid out as `[row, step, width]`, where an agent's row is
/// [`Seat::row`](crate::Seat::row). A token id is written as an `f32`, and one outside the vocabulary gives NaN.
/// A dead agent's input and output are set to zero.
///
/// The buffers exist from the first [`NeuralSystems::Births`](crate::NeuralSystems) on, and are replaced
/// at a birth, with their contents, when the population outgrows them. Write the input between that set and
/// `Think`, with [`Resident::enqueue`] or with a submission of your own.
#[derive(Component)]
#[component(clone_behavior = Custom(clone_without_buffers))]
#[cfg_attr(
    feature = "reflect",
    derive(bevy_reflect::Reflect),
    reflect(Component, Debug, from_reflect = false)
)]
pub struct Resident {
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    steps: usize,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    ticks_per_submission: u32,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    buffers: Option<[wgpu::Buffer; 2]>,
    #[cfg_attr(feature = "reflect", reflect(ignore))]
    gpu: Option<Gpu>,
}

fn clone_without_buffers(source: &SourceComponent<'_>, context: &mut ComponentCloneCtx<'_, '_>) {
    if let Some(&Resident { steps, ticks_per_submission, .. }) = source.read() {
        context
            .write_target_component(Resident::with_steps(steps).ticks_per_submission(ticks_per_submission));
    }
}

impl Default for Resident {
    fn default() -> Self {
        Self::with_steps(1)
    }
}

impl Resident {
    /// Every agent takes this many steps in a tick. The default is one.
    pub fn with_steps(steps: usize) -> Self {
        Self { steps, ticks_per_submission: 1, buffers: None, gpu: None }
    }

    /// Submits the work of up to this many ticks at once. The default is each tick's own.
    ///
    /// A submission takes longer than a tick of a few thousand small agents. Work that you submit yourself
    /// would overtake the ticks that wait, so use [`Resident::enqueue`], or call [`Resident::submit`] first.
    /// Ticks are submitted sooner when a buffer grows, or when their births and deaths have sent a megabyte.
    #[must_use]
    pub fn ticks_per_submission(self, ticks: u32) -> Self {
        Self { ticks_per_submission: ticks.max(1), ..self }
    }

    /// Queues a compute shader of yours, after all that has been queued and before the next tick's work.
    /// It is submitted with that work, and an error in it is reported for the whole submission.
    pub fn enqueue(
        &self,
        pipeline: &wgpu::ComputePipeline,
        groups: &[wgpu::BindGroup],
        workgroups: [u32; 3],
    ) -> Result<()> {
        self.gpu()?.enqueue([Dispatch::new(pipeline, groups, workgroups)])
    }

    /// Submits all that has been queued, and does not wait.
    pub fn submit(&self) -> Result<()> {
        self.gpu.as_ref().map_or(Ok(()), Gpu::submit)
    }

    fn gpu(&self) -> Result<&Gpu> {
        self.gpu.as_ref().ok_or_else(|| Error::Missing("the resident network has not run yet".into()))
    }

    /// The buffer that the network reads. It can be bound as storage, and copied to and from.
    pub fn input(&self) -> Option<&wgpu::Buffer> {
        self.buffers.as_ref().map(|[input, _]| input)
    }

    /// The buffer that the network writes, with the same uses.
    pub fn output(&self) -> Option<&wgpu::Buffer> {
        self.buffers.as_ref().map(|[_, output]| output)
    }

    /// Waits for the GPU, and copies the whole output buffer to the host.
    pub fn read_output(&self) -> Result<Vec<f32>> {
        let ranges: Vec<_> = self.output().iter().map(|&output| (output, 0, output.size())).collect();
        Ok(bytemuck::pod_collect_to_vec(&self.gpu()?.read(&ranges)?))
    }

    /// The steps, the ticks per submission and the contents of the buffers.
    pub(crate) fn dump(&self) -> Result<(usize, u32, Vec<Vec<u8>>)> {
        let contents =
            self.buffers.iter().flatten().map(|buffer| self.gpu()?.read(&[(buffer, 0, buffer.size())]));
        Ok((self.steps, self.ticks_per_submission, contents.collect::<Result<_>>()?))
    }

    /// The inverse of [`Resident::dump`].
    pub(crate) fn refill(steps: usize, ticks: u32, contents: &[impl AsRef<[u8]>], gpu: &Gpu) -> Result<Self> {
        let empty = Self::with_steps(steps).ticks_per_submission(ticks);
        let [input, output] = contents else { return Ok(empty) };
        let fill = |what, bytes: &[u8]| {
            ensure!(bytes.len().is_multiple_of(4), Format, "{what} does not hold whole numbers");
            let buffer = gpu.storage(what, bytes.len() as u64)?;
            gpu.write(&buffer, 0, bytes).map(|()| buffer)
        };
        let buffers =
            [fill("the resident input", input.as_ref())?, fill("the resident output", output.as_ref())?];
        Ok(Self { buffers: Some(buffers), gpu: Some(gpu.clone()), ..empty })
    }

    /// Starts to read the inputs of the agents in these `rows`, whose steps have this `width`. It also gives the length of each.
    pub(crate) fn read_inputs(
        &self,
        rows: impl Iterator<Item = u32>,
        width: usize,
    ) -> Result<(usize, Pending)> {
        let (Some(input), bytes) = (self.input(), 4 * self.steps * width) else {
            return Ok(Default::default());
        };
        let ranges = Vec::from_iter(rows.map(|row| (input, u64::from(row) * bytes as u64, bytes as u64)));
        Ok((bytes / 4, self.gpu()?.download(&ranges)?))
    }

    /// Puts back the `contents` that it [had](Resident::dump). Rows that it has gained since are set to zero.
    pub(crate) fn overwrite(&self, contents: &[Vec<u8>]) -> Result<()> {
        for (side, buffer) in self.buffers.iter().flatten().enumerate() {
            let mut bytes = contents.get(side).cloned().unwrap_or_default();
            bytes.resize(buffer.size() as usize, 0);
            self.gpu()?.write(buffer, 0, &bytes)?;
        }
        Ok(())
    }

    /// Replaces its buffers by new ones on the GPU of `devices`. `convert` makes their contents of those of the input, which is
    /// side 0, and of the output.
    pub(crate) fn rebuild(
        &mut self,
        devices: &Devices,
        convert: impl Fn(usize, &[f32]) -> Vec<f32>,
    ) -> Result<()> {
        let (steps, ticks, contents) = self.dump()?;
        if contents.is_empty() {
            self.drop_buffers();
            return Ok(());
        }
        let convert = |(side, bytes): (usize, &Vec<u8>)| {
            bytemuck::pod_collect_to_vec(&convert(side, &bytemuck::pod_collect_to_vec(bytes)))
        };
        let contents: Vec<Vec<u8>> = contents.iter().enumerate().map(convert).collect();
        Self::refill(steps, ticks, &contents, devices.gpu()?).map(|new| *self = new)
    }

    /// The next births provide new ones.
    pub(crate) fn drop_buffers(&mut self) {
        (self.buffers, self.gpu) = (None, None);
    }

    /// Makes sure that the buffers hold all of `executor`'s rows, and wipes those of its dead.
    pub(crate) fn provide(&mut self, executor: &mut Executor) -> Result<()> {
        self.buffers = Some(executor.resident_buffers(self.buffers.as_ref(), self.steps)?);
        if self.gpu.is_none() {
            self.gpu = Some(executor.devices().gpu()?.clone());
        }
        Ok(())
    }

    /// Queues the tick with this number, and submits the queue if that is due.
    pub(crate) fn run(&self, executor: &mut Executor, tick: u64, report: &mut dyn FnMut(Error)) {
        self.buffers.iter().for_each(|buffers| executor.run_resident(self.steps, buffers, report));
        if tick.is_multiple_of(self.ticks_per_submission.into()) {
            self.submit().unwrap_or_else(report);
        }
    }
}

neurula_tensor::debug_fields!(Resident: steps, buffers);
