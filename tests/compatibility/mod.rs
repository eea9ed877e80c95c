//! Programs and files as users of a release have them. They use the public API alone.
//!
//! Never edit, regenerate or delete what is here. If a change breaks one of these tests, mend the change. A new
//! release may add programs and files.

mod comparing;
mod search;
mod simulation;
mod stored;

/// These can be kept in a resource, shared among threads and unwrapped.
const _: () = {
    use neurula::{dna::*, evolution::*, *};
    const fn holds<T: Send + Sync + std::fmt::Debug + 'static>() {}
    holds::<(Blueprint, Brain, Checkpoint, Error, Hardware, Model, Profiler, Snapshot, Tensor)>();
    holds::<(Genome, Population, Report, Cluster, Dataset, Members, Outcome, Settings, graph::Compiled)>();
};
