//! What a kernel sees: a tile of one step's output, and the operands that fill it.
//!
//! Kernels depend on these types alone, and not on how work is cut up or shared among threads, which is `exec/`'s job.

pub mod frame;
pub mod tile;
pub mod window;
