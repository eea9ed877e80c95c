//! How much a workload reads and computes.
//!
//! The figures are counted from the compiled program, not measured, and leave out the traffic of activations. Divided
//! by the time of a call, they give the GB/s and GFLOP/s that are set against the roofline.

use std::collections::HashMap;

use neurula_tensor::Program;

use crate::DType;

/// The weights of a workload, and the work of one call. That counts the weights that are read and the arithmetic
/// of the products, which is the least that any runtime must do.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// In one set of weights, and the dtype of most of them.
    pub parameters: usize,
    pub dtype: DType,
    pub bytes: f64,
    pub flops: f64,
}

impl Load {
    /// The program's weights are read `passes` times, and serve `rows` in all.
    pub fn of(program: &Program, passes: usize, rows: usize) -> Self {
        let mut counts = HashMap::<DType, usize>::new();
        program
            .used_parameters()
            .for_each(|(_, parameter)| *counts.entry(parameter.dtype).or_default() += parameter.genes.len());
        let most = counts.iter().max_by_key(|(dtype, count)| (**count, dtype.name()));
        let [bytes, multiplications] = program.work(program.steps.len());
        Self {
            parameters: counts.values().sum(),
            dtype: most.map_or(DType::F32, |(dtype, _)| *dtype),
            bytes: passes as f64 * bytes,
            flops: 2.0 * rows as f64 * multiplications,
        }
    }
}
