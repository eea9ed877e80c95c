//! Time for each layer and operation, as totals and as a trace.
//!
//! Backends report spans of work to a recorder, but only while it is on. The profiler is the switch, and turns what has been
//! recorded into a profile.

use std::{
    collections::{BTreeSet, HashMap},
    io::Write,
    time::Duration,
};

use bevy_ecs::resource::Resource;
use neurula_runtime::Devices;
use neurula_tensor::{Backend, Recording, Result, Span, Track};
use serde_json::json;

/// Times everything that runs on one [`Hardware`](crate::Hardware) and its clones. Every world has one as a resource, and
/// [`Hardware::profiler`](crate::Hardware::profiler) gives it anywhere else.
///
/// It starts switched off, and then costs a run one look at a flag. While it is on, each dispatch on the GPU is
/// a pass of its own, which adds a few microseconds to each.
#[derive(Resource, Clone, Debug)]
pub struct Profiler(pub(crate) Devices);

impl Profiler {
    /// Starts or goes on recording.
    pub fn start(&self) {
        self.0.recorder.switch(true);
    }

    /// Stops recording, and keeps what there is.
    pub fn stop(&self) {
        self.0.recorder.switch(false);
    }

    /// What has been recorded since the last call. This waits for the GPU, and fails if that has no timestamps.
    pub fn take(&self) -> Result<Profile> {
        let recorder = &self.0.recorder;
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.0.open_gpu() {
            gpu.submit()?;
            if recorder.recording().awaited > 0 {
                gpu.wait()?;
            }
        }
        let mut recording = recorder.recording();
        let rest = Recording {
            awaited: recording.awaited,
            gpu_idle_since: recording.gpu_idle_since,
            ..Recording::default()
        };
        let Recording { spans, totals, failure, .. } = std::mem::replace(&mut *recording, rest);
        let timings = totals.into_iter().map(|((work, is_gpu), (runs, time))| Timing {
            layer: work.layer.to_string(),
            operation: work.operation,
            backend: if is_gpu { Backend::Gpu } else { Backend::Cpu },
            runs,
            time,
        });
        failure.map_or(Ok(Profile { timings: longest_first(timings.collect()), spans }), Err)
    }
}

/// The time of one kind of work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// The layer's name. It is empty for work that belongs to no one layer.
    pub layer: String,
    /// Such as `linear`; `network` for a whole one that is a single shader; or the host's `births`, `inputs` and
    /// `outputs`.
    pub operation: &'static str,
    /// Where it ran.
    pub backend: Backend,
    /// How often. On the CPU, each block of agents counts.
    pub runs: u64,
    /// How long it took in all. Blocks that threads take side by side add up.
    pub time: Duration,
}

/// What a [`Profiler`] recorded.
#[derive(Clone, Debug)]
pub struct Profile {
    timings: Vec<Timing>,
    spans: Vec<Span>,
}

fn longest_first(mut timings: Vec<Timing>) -> Vec<Timing> {
    timings.sort_by(|a, b| (b.time, &a.layer, a.operation).cmp(&(a.time, &b.layer, b.operation)));
    timings
}

impl Profile {
    /// Each operation of each layer, the longest first.
    pub fn timings(&self) -> &[Timing] {
        &self.timings
    }

    /// The same summed for each layer, with no `operation`. Nested layers count by themselves.
    pub fn by_layer(&self) -> Vec<Timing> {
        self.merged(|timing| timing.operation = "")
    }

    /// The same summed for each operation, with no `layer`.
    pub fn by_operation(&self) -> Vec<Timing> {
        self.merged(|timing| timing.layer.clear())
    }

    fn merged(&self, forget: impl Fn(&mut Timing)) -> Vec<Timing> {
        let mut sums = HashMap::new();
        for mut timing in self.timings.iter().cloned() {
            forget(&mut timing);
            let (runs, time, key) = (
                timing.runs,
                timing.time,
                (timing.layer.clone(), timing.operation, timing.backend == Backend::Gpu),
            );
            let sum = sums.entry(key).or_insert(Timing { runs: 0, time: Duration::ZERO, ..timing });
            (sum.runs, sum.time) = (sum.runs + runs, sum.time + time);
        }
        longest_first(sums.into_values().collect())
    }

    /// Writes the first 262,144 runs as a Chrome trace, which Perfetto opens. Each thread and the GPU has a track.
    pub fn write_trace(&self, out: impl Write) -> Result<()> {
        let label = |track| match track {
            Track::Host => (1, "host".to_owned()),
            Track::Gpu => (2, "GPU".to_owned()),
            Track::Worker(index) => (3 + index, format!("thread {index}")),
        };
        let tracks: BTreeSet<_> = self.spans.iter().map(|span| span.track).collect();
        let names = tracks.into_iter().map(label).map(|(id, name)| {
            json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": id, "args": { "name": name } })
        });
        let zero = self.spans.iter().map(|span| span.start).min();
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        let events = self.spans.iter().map(|Span { work, track, start, length }| {
            json!({
                "ph": "X", "name": work.operation, "pid": 1, "tid": label(*track).0, "args": { "layer": work.layer },
                "ts": micros(*start - zero.unwrap_or(*start)), "dur": micros(*length),
            })
        });
        let mut out = std::io::BufWriter::new(out);
        write!(out, "{{\"traceEvents\":[")?;
        for (index, event) in names.chain(events).enumerate() {
            write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
        }
        writeln!(out, "\n]}}")?;
        Ok(out.flush()?)
    }
}
