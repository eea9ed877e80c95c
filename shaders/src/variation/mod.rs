//! The members of a generation, made from a gene pool on the device. `neurula_tensor::Variation` says how.
//!
//! Making members only adds to the backlog, which goes to the device with whatever runs them. A sum is one round trip.

mod breeder;
mod job;
mod low_rank;
mod pool;
mod sums;

pub use self::breeder::GpuBreeder;
