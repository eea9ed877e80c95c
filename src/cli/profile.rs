//! The trace file and the tables that `bench --trace` writes.
//!
//! The file is a Chrome trace of what the profiler recorded. The totals by operation and for the slowest layers go to
//! stderr, so they do not mix with the results on stdout.

use std::path::Path;

use crate::{Profile, Result, Timing, cli::table, files::write_atomically};

/// The layers that fit on one screen with the operations.
const SHOWN: usize = 8;

/// Fails if `path` holds anything but an earlier trace.
pub fn require_replaceable(path: &Path) -> Result<()> {
    crate::files::require_replaceable(path, "an earlier trace", |bytes| {
        bytes.starts_with(br#"{"traceEvents":["#)
    })
}

/// Writes the trace to `path`, and its totals to stderr.
pub fn report(profile: &Profile, path: &Path) -> Result<()> {
    write_atomically(path, |file| profile.write_trace(file))?;
    let total: f64 = profile.timings().iter().map(|timing| timing.time.as_secs_f64()).sum();
    let row = |name: &str, &Timing { backend, runs, time, .. }: &Timing| {
        let seconds = time.as_secs_f64();
        let figures =
            [format!("{:.4}", seconds * 1e3), format!("{:.1}%", 100.0 * seconds / total.max(1e-12))];
        [
            name.to_owned(),
            backend.to_string(),
            table::grouped(runs as usize),
            figures[0].clone(),
            figures[1].clone(),
        ]
    };
    let (out, operations, layers) =
        (&mut std::io::stderr().lock(), profile.by_operation(), profile.by_layer());
    table::write(
        out,
        ["operation", "on", "runs", "ms", "share"],
        2,
        operations.iter().map(|timing| row(timing.operation, timing)),
    )?;
    let layers = Vec::from_iter(layers.iter().filter(|timing| !timing.layer.is_empty()).take(SHOWN));
    if !layers.is_empty() {
        table::write(
            out,
            ["longest layers", "on", "runs", "ms", "share"],
            2,
            layers.iter().map(|timing| row(&timing.layer, timing)),
        )?;
    }
    Ok(())
}
