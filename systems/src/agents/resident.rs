//! The methods of a population that lives on the GPU.
//!
//! They only add to the device's dispatch queue, in which the user's shaders take their turns with steps and breedings.

use neurula_runtime::{AgentBuffers, Crossover, Dispatch, Gpu, Mutation, Population};
use neurula_tensor::{Backend, Result, ensure};

use super::Agents;

/// For a network that is pinned to the GPU. Nothing runs before [`Agents::submit`], or a method that waits for a result.
///
/// The other methods work too. When one of them follows one of these, the host fetches who is alive in each row, and it sends
/// them back if it has changed any.
impl Agents {
    /// The WGSL types of the [buffers](Agents::buffers), to put before your shader: `Fate`, `Births`, `Child`, `Lineage` and the
    /// constant `ALONE`.
    pub const WGSL: &str = neurula_runtime::WGSL;

    /// What your shaders bind. [`Agents::grow`] replaces them all, and keeps their contents.
    pub fn buffers(&mut self) -> Result<AgentBuffers> {
        self.resident()?.buffers()
    }

    /// Queues a compute shader of yours. An error in it is reported when it is submitted.
    pub fn enqueue(
        &mut self,
        pipeline: &wgpu::ComputePipeline,
        groups: &[wgpu::BindGroup],
        workgroups: [u32; 3],
    ) -> Result<()> {
        self.buffers()?;
        self.gpu()?.enqueue([Dispatch::new(pipeline, groups, workgroups)])
    }

    /// Queues [`Agents::step`], from the buffer `input` to the buffer `output`.
    pub fn enqueue_step(&mut self) -> Result<()> {
        self.resident()?.enqueue_step()
    }

    /// Queues [`Agents::breed`], from the buffer `fates` to the buffer `births`.
    pub fn enqueue_breed(&mut self, mutation: impl Into<Mutation>, crossover: Crossover) -> Result<()> {
        self.resident()?.enqueue_breed(&mutation.into(), crossover)
    }

    /// Submits all that has been queued, and does not wait. Call it before you write to a buffer or submit work yourself.
    pub fn submit(&self) -> Result<()> {
        self.gpu()?.submit()
    }

    /// Waits for all that has been queued, and returns the words of one of the buffers, or of one of yours that has
    /// `COPY_SRC`. `f32::from_bits` gives the number in a word.
    pub fn read(&mut self, buffer: &wgpu::Buffer) -> Result<Vec<u32>> {
        self.buffers()?;
        Ok(bytemuck::pod_collect_to_vec(&self.gpu()?.read(&[(buffer, 0, buffer.size())])?))
    }

    pub(crate) fn can_be_resident(&self) -> bool {
        self.placer.placements.iter().all(|placement| placement.backend == Backend::Gpu && placement.pinned)
    }

    fn resident(&mut self) -> Result<&mut Population> {
        self.require_pinned().map(|()| &mut self.population)
    }

    fn gpu(&self) -> Result<&Gpu> {
        self.require_pinned()?;
        self.population.executor.devices().gpu()
    }

    fn require_pinned(&self) -> Result<()> {
        ensure!(
            self.can_be_resident(),
            Invalid,
            "only a population on the GPU has buffers; give its network `ExecConfig::pinned(Backend::Gpu)`, and pin no layer to the CPU"
        );
        Ok(())
    }
}
