//! Times dispatches with the device's own clock.
//!
//! A profiled dispatch gets a timestamp at each end of its compute pass. The values come back in a callback when the
//! device is polled, and go to the `Recorder` as spans. Their lengths are measured, but their place on the host's
//! timeline is an estimate.

use std::time::Duration;

use neurula_tensor::{Error, Recorder, Span, Track, Work, platform::Instant};
use wgpu::BufferUsages;

use super::{Gpu, health::failure};

/// The most dispatches that one set of timestamps can time.
pub const MAX_TIMED: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;

/// On a dispatch: who wants to know how long it took, and what to call it.
pub type Probe = (Recorder, Work);

/// A pair of timestamps for each of some compute passes.
pub struct Timestamps {
    queries: wgpu::QuerySet,
    probes: Vec<Probe>,
}

impl Timestamps {
    /// If the device has no clock, this tells the recorders so.
    pub fn new(gpu: &Gpu, probes: Vec<Probe>) -> Option<Self> {
        if !gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            let error =
                Error::Device("the GPU cannot be profiled: its device lacks `TIMESTAMP_QUERY`".into());
            probes.iter().for_each(|(recorder, _)| recorder.recording().failure = Some(error.clone()));
            return None;
        }
        let (ty, count) = (wgpu::QueryType::Timestamp, 2 * probes.len() as u32);
        let create = || gpu.device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count });
        (count > 0).then(|| Self { queries: create(), probes })
    }

    /// For the pass of the probe at `index`.
    pub fn writes(&self, index: u32) -> wgpu::ComputePassTimestampWrites<'_> {
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * index),
            end_of_pass_write_index: Some(2 * index + 1),
        }
    }

    /// Has the times reported when the device is polled after `encoder` has run.
    ///
    /// The two clocks have no common zero, so a submission is taken to start now, or when the one before it ended.
    pub fn finish(self, gpu: &Gpu, encoder: &mut wgpu::CommandEncoder) {
        let Self { queries, probes } = self;
        let size = 16 * probes.len() as u64;
        let usages = [
            BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC,
            BufferUsages::MAP_READ | BufferUsages::COPY_DST,
        ];
        let [resolved, staging] = usages.map(|usage| {
            gpu.device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            })
        });
        encoder.resolve_query_set(&queries, 0..2 * probes.len() as u32, &resolved, 0);
        encoder.copy_buffer_to_buffer(&resolved, 0, &staging, 0, size);
        let (now, period) = (Instant::now(), f64::from(gpu.raw_queue.get_timestamp_period()));
        let awaited: Vec<_> = probes.into_iter().map(Awaited::new).collect();
        encoder.map_buffer_on_submit(&staging.clone(), wgpu::MapMode::Read, .., move |mapped| {
            let read = |()| {
                staging
                    .get_mapped_range(..)
                    .map(|bytes| bytemuck::pod_collect_to_vec(&bytes[..]))
                    .map_err(failure)
            };
            let ticks: Vec<[u64; 2]> = match mapped.map_err(failure).and_then(read) {
                Ok(ticks) => ticks,
                Err(error) => {
                    return awaited.iter().for_each(|one| one.0.0.recording().failure = Some(error.clone()));
                }
            };
            let between =
                |from: u64, to: u64| Duration::from_nanos((to.saturating_sub(from) as f64 * period) as u64);
            let zero = awaited[0].0.0.recording().gpu_idle_since.map_or(now, |idle| idle.max(now));
            for (Awaited((recorder, work)), &[begin, end]) in awaited.iter().zip(&ticks) {
                let (start, length) = (zero + between(ticks[0][0], begin), between(begin, end));
                let mut recording = recorder.recording();
                recording.gpu_idle_since = Some(start + length);
                recording.add(Span { work: work.clone(), track: Track::Gpu, start, length });
            }
        });
    }
}

/// A probe that its recorder waits for until this is dropped, which also happens if the submission fails.
struct Awaited(Probe);

impl Awaited {
    fn new(probe: Probe) -> Self {
        probe.0.recording().awaited += 1;
        Self(probe)
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.0.0.recording().awaited -= 1;
    }
}
