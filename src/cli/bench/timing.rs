//! Timing a workload, and what is printed of it.
//!
//! After a second of warming up, calls are timed in groups and the median is reported. If the workload has a baseline,
//! the two take turns and the ratio is taken sample by sample, so a drift in the machine's speed affects both alike.

use std::fmt;

use neurula_tensor::platform::Instant;
use serde_json::{Value, json};

use crate::{
    Backend, Result,
    cli::table::figure,
    workloads::{Load, Trial},
};

/// A cold GPU runs at less than half its speed.
const WARM_UP_SECONDS: f64 = 1.0;
/// Calls are timed in groups of about this length, which amortises the wait for a GPU.
const SAMPLE_SECONDS: f64 = 0.02;

/// The seconds of a call in each sample, and the throughput relative to the baseline's beside it. Both are sorted.
pub struct Times {
    samples: Vec<f64>,
    ratios: Vec<f64>,
}

impl Times {
    /// Warms up, and takes `count` samples of up to `most_calls` each.
    pub fn of(workload: &mut dyn Trial, most_calls: u64, count: u32) -> Result<Self> {
        // The first call may compile shaders, while the device cools.
        workload.time(1)?;
        let (start, mut calls) = (Instant::now(), 1);
        while start.elapsed().as_secs_f64() < WARM_UP_SECONDS {
            calls = ((SAMPLE_SECONDS / workload.time(calls)?) as u64).clamp(1, most_calls);
        }
        workload.baseline().map(|baseline| baseline.time(calls)).transpose()?;
        let (mut samples, mut ratios) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let seconds = workload.time(calls)?;
            let other = workload.baseline().map(|baseline| baseline.time(calls)).transpose()?;
            samples.push(seconds);
            ratios.extend(other.map(|other| other / seconds));
        }
        samples.sort_unstable_by(f64::total_cmp);
        ratios.sort_unstable_by(f64::total_cmp);
        Ok(Self { samples, ratios })
    }

    fn percentile(&self, percent: usize) -> f64 {
        self.samples[(self.samples.len() * percent / 100).min(self.samples.len() - 1)]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    fn ratio(&self) -> Option<f64> {
        self.ratios.get(self.ratios.len() / 2).copied()
    }
}

/// One measurement.
pub struct Record {
    pub workload: Value,
    /// What its size counts, and that size.
    pub size: (&'static str, Value),
    pub backend: Backend,
    pub device: String,
    pub resident: bool,
    pub times: Times,
    pub load: Load,
    /// The limit that it comes closer to, and its share of that.
    pub place: Option<(&'static str, f64)>,
    pub error: Option<f64>,
}

impl Record {
    pub fn json(&self) -> Value {
        let (Self { size: (key, size), load, .. }, times) = (self, &self.times);
        let [least, median, p99, most] = [0, 50, 99, 100].map(|percent| times.percentile(percent));
        let mut record = json!({
            "workload": self.workload, *key: size,
            "backend": self.backend.to_string(), "device": self.device, "dtype": load.dtype, "resident": self.resident,
            "seconds": median, "min_seconds": least, "p99_seconds": p99, "max_seconds": most,
            "bytes_per_second": load.bytes / median, "flops_per_second": load.flops / median,
            "roofline": self.place.map(|(limit, share)| json!({ "limit": limit, "share": share })),
            "parameters": load.parameters, "relative_error": self.error,
        });
        times.ratio().into_iter().for_each(|ratio| record["relative_throughput"] = ratio.into());
        record
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { size: (key, size), load, .. }, times) = (self, &self.times);
        let named = size.as_str().map_or(format!("{key} {size}"), String::from);
        writeln!(
            f,
            "{} ({named}, {}) on {}",
            self.workload.as_str().unwrap_or_default(),
            load.dtype,
            self.device
        )?;
        let [least, median, p99, most] = [0, 50, 99, 100].map(|percent| 1e3 * times.percentile(percent));
        if let Some(tokens) = size.as_f64().filter(|_| *key == "tokens") {
            write!(f, "{:.1} tokens/s, ", 1e3 * tokens / median)?;
        }
        times.ratio().map_or(Ok(()), |ratio| write!(f, "{ratio:.3} of the plain throughput, "))?;
        let checked =
            self.error.map_or("not validated".to_owned(), |error| format!("relative error {error:.1e}"));
        writeln!(f, "{median:.4} ms a call (from {least:.4} to {most:.4}, 99% within {p99:.4}), {checked}")?;
        let [bytes, flops] = [load.bytes, load.flops].map(|amount| figure(amount / median / 1e6));
        write!(f, "{bytes} GB/s and {flops} GFLOP/s")?;
        self.place.map_or(Ok(()), |(limit, share)| write!(f, ": {:.0}% of the {limit}", 100.0 * share))?;
        writeln!(f)
    }
}
