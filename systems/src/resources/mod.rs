//! What a world has once: its hardware, its executors, the queue of births and deaths, the faults and the profiler.
//!
//! Only the hardware, the faults and the profiler are public.

pub mod executors;
pub mod faults;
pub mod genome_reads;
pub mod hardware;
pub mod lifecycle_queue;
pub mod profiler;
pub mod tapped;
