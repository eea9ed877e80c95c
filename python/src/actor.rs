//! One agent in a simulator's loop.
//!
//! A step of the simulator empties the processor's caches, after which each call to numpy costs as much as a small network. So
//! one call takes the observation as it comes, keeps it if it is wanted, and gives the clipped action.

use neurula::{
    Agents,
    ndarray::{Array2, ArrayView2, Axis},
};
use neurula_systems::AgentsInternals;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::{
    errors::exception,
    machine::{config, hardware, released},
    network::Network,
};

/// A network with fewer genes takes its step in less time than it takes to hand over the GIL.
const BRIEF_GENES: usize = 1 << 14;

#[pyclass(module = "neurula._native")]
pub struct Actor {
    agents: Agents,
    is_brief: bool,
    /// The least and the most of each output.
    bounds: Vec<(f32, f32)>,
    /// Makes the inputs of an observation.
    encode: Py<PyAny>,
    /// Whether an observation that is a row of numbers is the inputs already.
    takes_rows: bool,
    /// The inputs of this episode, if they are kept, and otherwise the last.
    seen: Vec<f32>,
    keeps: bool,
}

#[pymethods]
impl Actor {
    #[new]
    fn new(
        py: Python<'_>,
        network: &Network,
        bounds: Vec<(f32, f32)>,
        encode: Py<PyAny>,
        takes_rows: bool,
    ) -> PyResult<Self> {
        let agents =
            released(py, || Agents::of_template(network.0.clone().config(config("cpu")?), 1, hardware()))?;
        let is_brief = network.0.layout().len() < BRIEF_GENES;
        Ok(Self { agents, is_brief, bounds, encode, takes_rows, seen: Vec::new(), keeps: false })
    }

    /// Begins an episode with this `genome` and a clean state.
    fn begin(&mut self, py: Python<'_>, genome: PyReadonlyArray1<'_, f32>, keeps: bool) -> PyResult<()> {
        let (genome, agents) = (genome.as_array().insert_axis(Axis(0)), &mut self.agents);
        self.keeps = keeps;
        self.seen.clear();
        released(py, || agents.set_genomes(&[0], genome).and_then(|()| agents.reset(&[true])))
    }

    /// Its outputs within their bounds, unless one is NaN.
    fn act<'py>(&mut self, observation: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyArray1<f32>>>> {
        let (py, first) = (observation.py(), if self.keeps { self.seen.len() } else { 0 });
        self.seen.truncate(first);
        self.observe(observation)?;
        let inputs =
            ArrayView2::from_shape((1, self.seen.len() - first), &self.seen[first..]).expect("it is one row");
        let mut step = || self.agents.step(inputs);
        let outputs = if self.is_brief { step() } else { py.detach(step) }.map_err(exception)?;
        let clipped =
            outputs.iter().zip(&self.bounds).map(|(output, &(low, high))| output.max(low).min(high));
        Ok((!outputs.iter().any(|output| output.is_nan())).then(|| PyArray1::from_iter(py, clipped)))
    }

    /// The inputs that it has kept, as `[step, input]`.
    fn seen<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray2<f32>> {
        let (width, kept) = (self.inputs(), if self.keeps { self.seen.clone() } else { Vec::new() });
        Array2::from_shape_vec((kept.len() / width, width), kept)
            .expect("the rows are whole")
            .into_pyarray(py)
    }
}

impl Actor {
    fn inputs(&self) -> usize {
        self.agents.blueprint().input().width()
    }

    fn observe(&mut self, observation: &Bound<'_, PyAny>) -> PyResult<()> {
        let row = observation
            .cast::<PyArray1<f64>>()
            .ok()
            .filter(|row| self.takes_rows && row.len() == self.inputs());
        match row.and_then(|row| row.to_vec().ok()) {
            Some(row) => self.seen.extend(row.into_iter().map(|value| value as f32)),
            None => {
                let inputs = self.encode.bind(observation.py()).call1((observation, ()))?;
                self.seen.extend(inputs.extract::<PyReadonlyArray1<'_, f32>>()?.as_array());
            }
        }
        Ok(())
    }
}
