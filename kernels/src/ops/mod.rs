//! The kernels of all operations but matrix products.
//!
//! Each fills one tile of a step's output. `exec/kernel_choice.rs` says which operation gets which.

pub mod attention;
pub mod image;
pub mod moves;
pub mod plastic;
pub mod recurrent;
pub mod rowwise;
pub mod topology;
