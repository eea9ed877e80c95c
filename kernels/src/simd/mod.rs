//! Vectors of sixteen `f32`, and the arithmetic that kernels build on.
//!
//! Every kernel is generic over an instruction set, and `dispatch!` compiles it once for each. These files hide what differs
//! between them: partial loads, half precision, the exponential and the random numbers.

pub mod dispatch;
pub mod math;
pub mod noise;
pub mod transpose;
pub mod vector;
