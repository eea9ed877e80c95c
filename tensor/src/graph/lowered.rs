//! A whole network as a graph, with its weights.
//!
//! This is what layers become, and all that a plan is made from. It keeps each layer's name and its share of the nodes and
//! the parameters, but nothing of the layers' own types, so the executor needs neither those nor an ECS.

use std::ops::Range;

use super::{Graph, GraphInternals, Value};
use crate::{Program, Result, Tensor};

/// A whole network as a graph.
#[derive(Clone, Debug)]
pub struct Lowered {
    /// The operations.
    pub graph: Graph,
    /// The network's result.
    pub output: Value,
    /// The result of each outermost layer.
    pub outputs: Vec<Value>,
    /// The result of every layer, counting each before those nested in it.
    pub results: Vec<Value>,
    /// The values of each of the graph's parameters.
    pub tensors: Vec<Tensor>,
    /// The layer that made each node, counting each layer before those nested in it.
    pub owners: Vec<usize>,
    /// The layer that holds each parameter, counted likewise.
    pub holders: Vec<usize>,
    /// Each layer's name, and the parameters that it and those nested in it hold.
    pub layers: Vec<(String, Range<usize>)>,
}

impl Lowered {
    /// The whole network as one program.
    pub fn program(&self) -> Program {
        Program::compile(&self.graph, self.output, 1..self.graph.node_count())
    }

    /// The same network, whose output is the [results](Lowered::results) of all its layers side by side.
    pub fn tapped(&self) -> Result<Self> {
        let mut tapped = self.clone();
        tapped.output =
            tapped.graph.concat(&Vec::from_iter(self.results.iter().map(|result| result.to_floats())))?;
        tapped.owners.resize(tapped.graph.node_count(), self.owners[self.owners.len() - 1]);
        Ok(tapped)
    }
}
