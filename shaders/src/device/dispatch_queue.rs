//! Dispatches that wait to be submitted together.
//!
//! A submission takes about 20 µs, which is more than a tick of a few thousand small agents. Whatever
//! must come after the dispatch queue gets the queue from [`Gpu::queue`].
//!
//! A write to a buffer would overtake the dispatches that wait. So a dispatch can bring data of its own, such as a list of
//! births. That of all the waiting dispatches lies end to end in one buffer, which is written when they are submitted.

use std::sync::{MutexGuard, PoisonError};

use neurula_tensor::{Result, ensure};
use wgpu::BufferUsages;

use super::{
    Gpu,
    buffers::Uniform,
    timestamps::{MAX_TIMED, Probe, Timestamps},
};

/// A dispatch queue this long is submitted whatever was asked.
const MAX_DISPATCHES: usize = 1024;
/// So is one with this many multiplications. They dwarf a submission, and the device can start on them while the host goes on.
const HEAVY_WORK: f64 = (1u64 << 35) as f64;

const UNIFORM_WORDS: usize = size_of::<Uniform>() / 4;

/// The multiplications in one submission. Drivers time a whole submission, and reset the device after 2 to 10 seconds.
///
/// This many take a second at 70 GFLOP/s, or at 275 on a card of its own, which even weak ones of each kind reach.
pub fn max_work(device: wgpu::DeviceType) -> f64 {
    2f64.powi(if device == wgpu::DeviceType::DiscreteGpu { 37 } else { 35 })
}

/// Cuts `dispatches` into submissions of up to this `length`, whose work is within `max_work` unless it is one dispatch.
pub fn submissions(
    dispatches: &[Dispatch],
    length: usize,
    max_work: f64,
) -> impl Iterator<Item = &[Dispatch]> {
    let mut rest = dispatches;
    std::iter::from_fn(move || {
        let count = fitting(rest.iter().take(length).map(|dispatch| dispatch.work), max_work);
        rest.split_off(..count).filter(|part| !part.is_empty())
    })
}

/// How many of these amounts of work go into the next submission.
fn fitting(works: impl Iterator<Item = f64>, max_work: f64) -> usize {
    let totals = works.scan(0.0, |total, work| {
        *total += work;
        Some(*total)
    });
    totals.enumerate().take_while(|&(index, total)| index == 0 || total <= max_work).count()
}

/// One run of a compute shader.
pub struct Dispatch {
    /// The shader.
    pub pipeline: wgpu::ComputePipeline,
    /// Its bind groups, from 0 on.
    pub groups: Vec<wgpu::BindGroup>,
    /// The dynamic offset of group 0, if it has one.
    pub offset: Option<u32>,
    /// The workgroups along each dimension.
    pub workgroups: [u32; 3],
    /// About how many multiplications it takes, or 0 if it only passes over memory or is a user's.
    pub work: f64,
    /// If it is to be timed.
    pub probe: Option<Probe>,
}

impl Dispatch {
    /// One that only passes over memory or is a user's, and is not timed.
    pub fn new(pipeline: &wgpu::ComputePipeline, groups: &[wgpu::BindGroup], workgroups: [u32; 3]) -> Self {
        Self {
            pipeline: pipeline.clone(),
            groups: groups.to_vec(),
            offset: None,
            workgroups,
            work: 0.0,
            probe: None,
        }
    }
}

#[derive(Default)]
pub struct DispatchQueue {
    dispatches: Vec<Dispatch>,
    /// That of those which came through [`Gpu::enqueue`].
    work: f64,
    data: Vec<u32>,
    buffers: Option<DataBuffers>,
}

/// What a dispatch with data binds.
#[derive(Clone)]
pub struct DataBuffers {
    /// It serves as the uniform, as the data, and for any read-only binding that the shader does not use.
    pub data: wgpu::Buffer,
    /// For such writable bindings, no two of which may have the same buffer.
    pub unused: [wgpu::Buffer; 2],
}

impl Gpu {
    fn dispatch_queue(&self) -> MutexGuard<'_, DispatchQueue> {
        self.dispatch_queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds to the dispatch queue.
    pub fn enqueue(&self, dispatches: impl IntoIterator<Item = Dispatch>) -> Result<()> {
        let mut queue = self.dispatch_queue();
        for dispatch in dispatches {
            queue.work += dispatch.work;
            queue.dispatches.push(dispatch);
        }
        let length = if queue.work >= HEAVY_WORK { 1 } else { MAX_DISPATCHES };
        self.submit_from(&mut queue, length)
    }

    /// The most words of data that one dispatch can bring.
    pub(crate) fn max_data(&self) -> usize {
        self.data_bytes / 4 - UNIFORM_WORDS
    }

    /// They are the same for as long as the device lives.
    pub(crate) fn data_buffers(&self) -> Result<DataBuffers> {
        let mut queue = self.dispatch_queue();
        if let Some(buffers) = &queue.buffers {
            return Ok(buffers.clone());
        }
        let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
        let data = self.buffer("the data of dispatches", self.data_bytes as u64, usage)?;
        let unused = || self.buffer("nothing", 16, BufferUsages::STORAGE);
        Ok(queue.buffers.insert(DataBuffers { data, unused: [unused()?, unused()?] }).clone())
    }

    /// Adds `dispatches` whose uniform is in the [data buffer](DataBuffers). It has the index in that buffer of the first
    /// word of `data`, and then `fields`.
    pub(crate) fn enqueue_with(
        &self,
        fields: &[u32],
        data: &[u32],
        dispatches: impl IntoIterator<Item = Dispatch>,
    ) -> Result<()> {
        ensure!(data.len() <= self.max_data(), Device, "it has too many tensors for one dispatch");
        let mut queue = self.dispatch_queue();
        if queue.data.len() + data.len() > self.max_data() {
            self.submit_from(&mut queue, 1)?;
        }
        let (uniform, start) = (queue.data.len(), queue.data.len() + UNIFORM_WORDS);
        queue.data.push(start as u32);
        queue.data.extend(fields);
        queue.data.resize(start, 0);
        queue.data.extend(data);
        queue.data.resize(start + data.len().next_multiple_of(UNIFORM_WORDS), 0);
        let offset = Some(4 * uniform as u32);
        queue.dispatches.extend(dispatches.into_iter().map(|dispatch| Dispatch { offset, ..dispatch }));
        self.submit_from(&mut queue, MAX_DISPATCHES)
    }

    /// Whether any dispatch waits.
    pub fn has_queued(&self) -> bool {
        !self.dispatch_queue().dispatches.is_empty()
    }

    /// Submits the dispatch queue.
    pub fn submit(&self) -> Result<()> {
        self.submit_from(&mut self.dispatch_queue(), 1)
    }

    /// Submits `queue` if it has at least this `length`.
    fn submit_from(&self, queue: &mut DispatchQueue, length: usize) -> Result<()> {
        if queue.dispatches.len() < length {
            return Ok(());
        }
        let submitted = self.checked(|| {
            self.send([self.record_last(queue).finish()]);
            Ok(())
        });
        // A lost device has recorded nothing.
        queue.dispatches.clear();
        queue.data.clear();
        submitted
    }

    /// Submits the dispatch queue, then `dispatches`, then what `finish` records. The caller checks for errors.
    pub(crate) fn submit_with(
        &self,
        dispatches: Vec<Dispatch>,
        finish: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> wgpu::SubmissionIndex {
        // The lock keeps another thread's later work from overtaking its part of the dispatch queue.
        let mut queue = self.dispatch_queue();
        queue.dispatches.extend(dispatches);
        let mut encoder = self.record_last(&mut queue);
        finish(&mut encoder);
        self.send([encoder.finish()])
    }

    /// Empties `queue`, and submits it but for its last submission, which it records.
    fn record_last(&self, queue: &mut DispatchQueue) -> wgpu::CommandEncoder {
        if let Some(buffers) = queue.buffers.as_ref().filter(|_| !queue.data.is_empty()) {
            self.raw_queue.write_buffer(&buffers.data, 0, bytemuck::cast_slice(&queue.data));
            queue.data.clear();
        }
        queue.work = 0.0;
        let (dispatches, mut encoder) = (std::mem::take(&mut queue.dispatches), self.encoder());
        for (index, part) in submissions(&dispatches, MAX_DISPATCHES, self.max_work).enumerate() {
            if index > 0 {
                self.send([std::mem::replace(&mut encoder, self.encoder()).finish()]);
            }
            self.record(&mut encoder, part);
        }
        encoder
    }

    /// The queue, once the dispatch queue is in it.
    pub fn queue(&self) -> Result<&wgpu::Queue> {
        self.submit().map(|()| &self.raw_queue)
    }

    /// Dispatches share a compute pass, but each that is timed has its own.
    pub(crate) fn record(&self, encoder: &mut wgpu::CommandEncoder, dispatches: &[Dispatch]) {
        let runs = dispatches.chunk_by(|a, b| a.probe.is_some() == b.probe.is_some());
        for run in runs.flat_map(|run| run.chunks(MAX_TIMED)) {
            let probes = Vec::from_iter(run.iter().map_while(|dispatch| dispatch.probe.clone()));
            let Some(timestamps) = Timestamps::new(self, probes) else {
                record_pass(encoder, run, None);
                continue;
            };
            (0..)
                .zip(run.chunks(1))
                .for_each(|(index, one)| record_pass(encoder, one, Some(timestamps.writes(index))));
            timestamps.finish(self, encoder);
        }
    }
}

fn record_pass(
    encoder: &mut wgpu::CommandEncoder,
    dispatches: &[Dispatch],
    timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
) {
    let mut compute =
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
    let mut bound = None;
    for Dispatch { pipeline, groups, offset, workgroups: [x, y, z], .. } in dispatches {
        compute.set_pipeline(pipeline);
        // wgpu would check a group with an offset all over again.
        let first = groups.first().map(|group| (group, offset));
        for (index, group) in
            (0..).zip(groups).skip(usize::from(std::mem::replace(&mut bound, first) == first))
        {
            compute.set_bind_group(index, group, offset.filter(|_| index == 0).as_slice());
        }
        compute.dispatch_workgroups(*x, *y, *z);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submission_takes_what_fits_and_at_least_one_dispatch() {
        let count = |shares: &[f64]| fitting(shares.iter().map(|share| share * 100.0), 100.0);
        assert_eq!(
            [count(&[0.5, 0.0, 0.5, 0.1]), count(&[3.0, 0.1]), count(&[0.1, 3.0]), count(&[])],
            [3, 1, 1, 0]
        );
    }
}
