//! Where backends report how long their work took.
//!
//! Stages hold clones of a `Recorder`, and add a span for each piece of work while it is on; while it is off, the cost
//! is reading a flag. Only the first spans are kept one by one, but the totals by layer and operation count them all.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;

use crate::{Error, Step, platform::Instant};

/// What some time went into.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Work {
    /// It is empty for work that belongs to no one layer.
    pub layer: Arc<str>,
    /// Such as `linear`.
    pub operation: &'static str,
}

impl Work {
    /// One step of a program.
    pub fn of(step: &Step) -> Self {
        Self { layer: step.layer.clone(), operation: step.operation.name() }
    }

    /// Work that belongs to no one layer.
    pub fn general(operation: &'static str) -> Self {
        Self { layer: Arc::default(), operation }
    }
}

/// Who did some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    /// The thread that runs the systems, or any other outside the pool.
    Host,
    /// A thread of the pool.
    Worker(usize),
    /// The GPU.
    Gpu,
}

/// One stretch of work.
#[derive(Clone, Debug)]
pub struct Span {
    /// What was done.
    pub work: Work,
    /// Who did it.
    pub track: Track,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub length: Duration,
}

/// What a [`Recorder`] has heard.
#[derive(Default)]
pub struct Recording {
    /// The first [`Recording::MAX_SPANS`].
    pub spans: Vec<Span>,
    /// The count and the time of all of them, by their work and by whether the GPU did it.
    pub totals: HashMap<(Work, bool), (u64, Duration)>,
    /// The dispatches whose times are still on the GPU.
    pub awaited: usize,
    /// When the GPU ended the last work that it has reported.
    pub gpu_idle_since: Option<Instant>,
    /// Why some times are missing.
    pub failure: Option<Error>,
}

impl Recording {
    /// This bounds the memory of a profiler that is left on.
    pub const MAX_SPANS: usize = 1 << 18;

    /// Counts a span.
    pub fn add(&mut self, span: Span) {
        let (count, time) = self.totals.entry((span.work.clone(), span.track == Track::Gpu)).or_default();
        (*count, *time) = (*count + 1, *time + span.length);
        if self.spans.len() < Self::MAX_SPANS {
            self.spans.push(span);
        }
    }
}

/// A switch and a recording, which clones share. It starts switched off.
#[derive(Clone, Default)]
pub struct Recorder(Arc<(AtomicBool, Mutex<Recording>)>);

impl Recorder {
    /// Switches it on or off.
    pub fn switch(&self, is_on: bool) {
        self.0.0.store(is_on, Relaxed);
    }

    /// Itself, if it is on. A backend asks once for each run.
    #[inline]
    pub fn if_on(&self) -> Option<&Self> {
        self.0.0.load(Relaxed).then_some(self)
    }

    /// Locks the recording.
    pub fn recording(&self) -> MutexGuard<'_, Recording> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reports what this thread has done since `start`.
    #[cold]
    pub fn report(&self, work: Work, start: Instant) {
        let (length, track) =
            (start.elapsed(), rayon::current_thread_index().map_or(Track::Host, Track::Worker));
        self.recording().add(Span { work, track, start, length });
    }

    /// Runs `work`, and reports it as general work if the recorder is on.
    pub fn time<T>(&self, operation: &'static str, work: impl FnOnce() -> T) -> T {
        let (start, result) = (self.if_on().map(|_| Instant::now()), work());
        start.into_iter().for_each(|start| self.report(Work::general(operation), start));
        result
    }
}
