//! Running a program: from a batch to dispatches, and their submission.
//!
//! `stage/` implements the backend traits, and is the way in. A GPU dispatch is listed in its `prepare`, and recorded by
//! `device/dispatch_queue.rs`.

pub mod command_cache;
pub mod passes;
pub mod rollout;
pub mod sampling;
pub mod stage;
