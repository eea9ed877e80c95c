//! Dispatches that wait to be submitted together.
//!
//! A submission takes about 20 µs, which is more than a tick of a few thousand small agents. Whatever
//! must come after the dispatch queue gets the queue from [`Gpu::queue`].

use std::sync::PoisonError;

use neurula_tensor::Result;

use super::{
    Gpu,
    timestamps::{MAX_TIMED, Probe, Timestamps},
};

/// A dispatch queue this long is submitted whatever was asked.
const MAX_DISPATCHES: usize = 1024;
/// The multiplications in one submission. Drivers time a whole submission, and reset the device after 2 to 10 seconds. A
/// weak integrated GPU takes under one for this many.
pub const MAX_WORK: f64 = (1u64 << 35) as f64;

/// Cuts `dispatches` into submissions of up to this `length`, whose work is within [`MAX_WORK`] unless it is one dispatch.
pub fn submissions(dispatches: &[Dispatch], length: usize) -> impl Iterator<Item = &[Dispatch]> {
    let mut rest = dispatches;
    std::iter::from_fn(move || {
        let count = fitting(rest.iter().take(length).map(|dispatch| dispatch.work));
        rest.split_off(..count).filter(|part| !part.is_empty())
    })
}

/// How many of these amounts of work go into the next submission.
fn fitting(works: impl Iterator<Item = f64>) -> usize {
    let totals = works.scan(0.0, |total, work| {
        *total += work;
        Some(*total)
    });
    totals.enumerate().take_while(|&(index, total)| index == 0 || total <= MAX_WORK).count()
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

impl Gpu {
    /// Adds to the dispatch queue.
    pub fn enqueue(&self, dispatches: impl IntoIterator<Item = Dispatch>) -> Result<()> {
        let mut dispatch_queue = self.dispatch_queue.lock().unwrap_or_else(PoisonError::into_inner);
        dispatch_queue.extend(dispatches);
        let is_full = dispatch_queue.len() >= MAX_DISPATCHES;
        drop(dispatch_queue);
        if is_full { self.submit() } else { Ok(()) }
    }

    /// Submits the dispatch queue.
    pub fn submit(&self) -> Result<()> {
        let mut dispatch_queue = self.dispatch_queue.lock().unwrap_or_else(PoisonError::into_inner);
        if dispatch_queue.is_empty() {
            return Ok(());
        }
        let dispatches = std::mem::take(&mut *dispatch_queue);
        self.checked(|| {
            self.raw_queue.submit([self.record_last(&dispatches).finish()]);
            Ok(())
        })
    }

    /// Submits the dispatch queue, then `dispatches`, then what `finish` records. The caller checks for errors.
    pub(crate) fn submit_with(
        &self,
        dispatches: Vec<Dispatch>,
        finish: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> wgpu::SubmissionIndex {
        // The lock keeps another thread's later work from overtaking its part of the dispatch queue.
        let mut dispatch_queue = self.dispatch_queue.lock().unwrap_or_else(PoisonError::into_inner);
        let mut encoder = self.record_last(&Vec::from_iter(dispatch_queue.drain(..).chain(dispatches)));
        finish(&mut encoder);
        self.raw_queue.submit([encoder.finish()])
    }

    /// Submits `dispatches` but for their last submission, which it records.
    fn record_last(&self, dispatches: &[Dispatch]) -> wgpu::CommandEncoder {
        let mut encoder = self.encoder();
        for (index, part) in submissions(dispatches, MAX_DISPATCHES).enumerate() {
            if index > 0 {
                self.raw_queue.submit([std::mem::replace(&mut encoder, self.encoder()).finish()]);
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
        let count = |shares: &[f64]| fitting(shares.iter().map(|share| share * MAX_WORK));
        assert_eq!(
            [count(&[0.5, 0.0, 0.5, 0.1]), count(&[3.0, 0.1]), count(&[0.1, 3.0]), count(&[])],
            [3, 1, 1, 0]
        );
    }
}
