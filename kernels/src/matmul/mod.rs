//! Matrix products, which take nearly all of a network's time.
//!
//! `gemm` is for weights that serve several rows, and `batched_gemv` for agents that each read their own weights once.
//! `quantized` multiplies block formats in integers, and `accumulate` reads matrices that are not transposed.

pub mod accumulate;
pub mod batched_gemv;
pub mod formats;
pub mod gemm;
pub mod perturbed;
pub mod quantized;
pub mod rounding;
pub mod unpack;
