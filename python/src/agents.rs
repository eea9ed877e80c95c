//! A population that is rows of arrays.

use neurula::{Backend, Child, Counts, Crossover, Fate, Lineage, Mutation, Result};
use neurula_systems::AgentsInternals;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::{
    errors::parse,
    machine::{Shared, config, hardware, note_gpu, released, require_usable},
    network::Network,
};

#[pyclass(frozen, module = "neurula._native")]
pub struct Agents(Shared<neurula::Agents>);

impl Agents {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut neurula::Agents) -> Result<T> + Send,
    ) -> PyResult<T> {
        released(py, || {
            let mut agents = self.0.lock()?;
            require_usable(agents.backend())?;
            work(&mut agents)
        })
    }
}

#[pymethods]
impl Agents {
    #[new]
    fn new(py: Python<'_>, network: &Network, count: usize, backend: &str, random: bool) -> PyResult<Self> {
        let make = if random { neurula::Agents::with_hardware } else { neurula::Agents::of_template };
        let agents = released(py, || make(network.0.clone().config(config(backend)?), count, hardware()));
        note_gpu();
        Ok(Self(Shared::new(agents?)))
    }

    fn capacity(&self, py: Python<'_>) -> PyResult<usize> {
        released(py, || Ok(self.0.lock()?.capacity()))
    }

    fn is_on_gpu(&self, py: Python<'_>) -> PyResult<bool> {
        released(py, || Ok(self.0.lock()?.backend() == Backend::Gpu))
    }

    fn grow(&self, py: Python<'_>, capacity: usize) -> PyResult<()> {
        let grown = self.with(py, |agents| agents.grow(capacity));
        note_gpu();
        grown
    }

    fn step<'py>(
        &self,
        py: Python<'py>,
        inputs: PyReadonlyArray2<'_, f32>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let inputs = inputs.as_array();
        Ok(self.with(py, |agents| agents.step(inputs))?.into_pyarray(py))
    }

    fn reset(&self, py: Python<'_>, mask: PyReadonlyArray1<'_, u8>) -> PyResult<()> {
        let mask = Vec::from_iter(mask.as_slice()?.iter().map(|&mark| mark != 0));
        self.with(py, |agents| agents.reset(&mask))
    }

    fn genomes<'py>(
        &self,
        py: Python<'py>,
        rows: PyReadonlyArray1<'_, usize>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let rows = rows.as_slice()?;
        Ok(self.with(py, |agents| agents.genomes(rows))?.into_pyarray(py))
    }

    fn learned<'py>(
        &self,
        py: Python<'py>,
        rows: PyReadonlyArray1<'_, usize>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let rows = rows.as_slice()?;
        Ok(self.with(py, |agents| agents.learned(rows))?.into_pyarray(py))
    }

    fn set_genomes(
        &self,
        py: Python<'_>,
        rows: PyReadonlyArray1<'_, usize>,
        genomes: PyReadonlyArray2<'_, f32>,
    ) -> PyResult<()> {
        let (rows, genomes) = (rows.as_slice()?, genomes.as_array());
        self.with(py, |agents| agents.set_genomes(rows, genomes))
    }

    /// A row of `fates` has whether it dies, its children and its mate. A child has its row, its mother's and its father's.
    /// Both have -1 for no father.
    fn breed<'py>(
        &self,
        py: Python<'py>,
        fates: PyReadonlyArray2<'_, i64>,
        variation: &str,
    ) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let fate = |&[dies, children, mate]: &[i64; 3]| Fate {
            dies: dies != 0,
            resets: false,
            children: children as u8,
            mate: usize::try_from(mate).ok(),
        };
        let fates = Vec::from_iter(fates.as_slice()?.as_chunks().0.iter().map(fate));
        let children = self.with(py, |agents| {
            let (mutation, crossover): (Mutation, Crossover) = parse("mutation", variation)?;
            agents.breed(&fates, mutation, crossover)
        })?;
        let rows = |child: &Child| {
            [child.row as i64, child.mother as i64, child.father.map_or(-1, |row| row as i64)]
        };
        Ok(Vec::from_iter(children.iter().flat_map(rows)).into_pyarray(py))
    }

    /// For each row: whether it is alive, its id, its parents' ids, its generation and its tick of birth.
    fn lineages<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<u64>>> {
        let numbers = |own: Lineage| {
            let [mother, father] = [0, 1].map(|parent| own.parents().get(parent).copied().unwrap_or(0));
            [1, own.id(), mother, father, own.generation().into(), own.birth_tick()]
        };
        let rows = self.with(py, neurula::Agents::lineages)?;
        Ok(Vec::from_iter(rows.into_iter().flat_map(|row| row.map_or([0; 6], numbers))).into_pyarray(py))
    }

    fn counts(&self, py: Python<'_>) -> PyResult<(usize, u64, u64, u64, u64)> {
        let Counts { living, births, deaths, refused, faults, .. } =
            self.with(py, |agents| agents.counts())?;
        Ok((living, births, deaths, refused, faults))
    }
}
