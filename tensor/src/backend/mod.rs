//! The contract between the executor and a backend.
//!
//! A device turns a program into a stage, and the stage's traits are all that anyone may ask of it. The other files here are
//! the plain data that those traits take: batches, births, rollouts, sampling rules and the variations of a generation.

pub mod batch;
pub mod birth;
pub mod device;
pub mod gene_layout;
pub mod gene_pool;
pub mod pending;
pub mod recorder;
pub mod rollout;
pub mod sampling;
pub mod stage;
