//! The members of a generation, made from a gene pool. `neurula_tensor::Variation` says how.

mod breeder;
mod low_rank;
mod pool;

pub use self::{breeder::CpuBreeder, pool::CpuGenePool};
