//! A built-in strategy, for a loop of the user's own.

use neurula::{
    Error, Result,
    bindings::{LATER_PARTS, grid_of},
    evolution::{Numbers, Scores, Settings, Space},
    ndarray::Array2,
    rayon::prelude::*,
};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::{
    errors::parse,
    machine::{Shared, hardware, pooled, released},
    network::Network,
};

type Search = Box<dyn neurula::evolution::Strategy>;
type Array<'py, T> = Bound<'py, PyArray1<T>>;
type Elites<'py> = (Array<'py, i64>, Array<'py, f64>, Array<'py, f32>, Array<'py, f32>);

#[pyclass(frozen, module = "neurula._native")]
pub struct Strategy {
    search: Shared<Search>,
    space: Space,
    sides: Option<Vec<usize>>,
}

/// From a `method`'s name and the JSON of its `options`.
pub fn settings(method: &str, options: &str) -> Result<Settings> {
    let method = method.parse::<neurula::evolution::Method>()?.name();
    let mut options: serde_json::Value = parse("options", options)?;
    // One at a time, so that an error can name its option.
    for (name, value) in options.as_object().into_iter().flatten() {
        let alone = serde_json::json!({ "method": method, name: value });
        parse::<Settings>(&format!("option `{name}`"), &alone.to_string())?;
    }
    options["method"] = method.into();
    parse("options", &options.to_string())
}

fn bytes(numbers: Numbers<'_>) -> &mut [u8] {
    match numbers {
        Numbers::F32(values) => bytemuck::cast_slice_mut(values),
        Numbers::F64(values) => bytemuck::cast_slice_mut(values),
        Numbers::Count(count) => bytemuck::bytes_of_mut(count),
        _ => unreachable!("a built-in strategy has no other numbers"),
    }
}

impl Strategy {
    /// The lock is taken outside the pool, whose threads take on each other's jobs while they wait.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Search) -> Result<T> + Send,
    ) -> PyResult<T> {
        use neurula_systems::HardwareInternals;
        released(py, || {
            let search = &mut *self.search.lock()?;
            hardware().enter(|| work(search))
        })
    }
}

#[pymethods]
impl Strategy {
    #[new]
    fn new(py: Python<'_>, method: &str, options: &str, network: &Network, seed: u64) -> PyResult<Self> {
        pooled(py, || {
            let (space, settings) = (Space::of(&network.0)?, settings(method, options)?);
            let search = Shared::new(settings.build(&space, seed)?);
            Ok(Self { search, sides: grid_of(&settings, &space)?, space })
        })
    }

    fn size(&self, py: Python<'_>) -> PyResult<usize> {
        released(py, || Ok(self.search.lock()?.size()))
    }

    fn ask<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let dimensions = self.space.start().len();
        let members = self.with(py, |search| {
            let (size, search) = (search.size(), &**search);
            let what = format_args!("{size} members of {dimensions} numbers");
            let mut values = neurula_tensor::platform::memory::zeros(size.saturating_mul(dimensions), what)?;
            values
                .par_chunks_mut(dimensions)
                .enumerate()
                .for_each(|(member, values)| search.ask(member, values));
            Ok(Array2::from_shape_vec((size, dimensions), values).expect("each member has its values"))
        })?;
        Ok(members.into_pyarray(py))
    }

    fn tell(
        &self,
        py: Python<'_>,
        objectives: PyReadonlyArray2<'_, f64>,
        descriptors: PyReadonlyArray2<'_, f32>,
    ) -> PyResult<()> {
        let mut scores =
            Scores::of_objectives(objectives.as_slice()?.chunks(objectives.as_array().ncols().max(1)));
        scores.descriptors = descriptors.as_array().to_owned();
        self.with(py, |search| search.tell(&scores))
    }

    fn best<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<f32>>> {
        Ok(self.with(py, |search| Ok(search.best()))?.into_pyarray(py))
    }

    fn diversity(&self, py: Python<'_>) -> PyResult<f64> {
        self.with(py, |search| Ok(search.diversity()))
    }

    fn stop_reason(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.with(py, |search| Ok(search.stop_reason().map(|reason| format!("{reason:?}"))))
    }

    fn archive(&self, py: Python<'_>) -> PyResult<Option<Vec<f64>>> {
        self.with(py, |search| Ok(search.archive().map(<[f64]>::to_vec)))
    }

    /// The cells along each descriptor, if its archive is a grid.
    fn sides(&self) -> Option<Vec<usize>> {
        self.sides.clone()
    }

    fn qd_score(&self, py: Python<'_>) -> PyResult<Option<f64>> {
        self.with(py, |search| Ok(search.qd_score()))
    }

    /// Their numbers, and then their objectives, descriptors and values, each end to end.
    fn elites<'py>(&self, py: Python<'py>) -> PyResult<Elites<'py>> {
        let elites = self.with(py, |search| Ok(search.elites()))?;
        Ok((
            PyArray1::from_iter(py, elites.iter().map(|own| own.number as i64)),
            PyArray1::from_iter(py, elites.iter().flat_map(|own| &own.objectives).copied()),
            PyArray1::from_iter(py, elites.iter().flat_map(|own| &own.descriptors).copied()),
            PyArray1::from_iter(py, elites.iter().flat_map(|own| &own.values).copied()),
        ))
    }

    fn network(
        &self,
        py: Python<'_>,
        network: &Network,
        values: PyReadonlyArray1<'_, f32>,
    ) -> PyResult<Network> {
        let values = values.as_slice()?;
        released(py, || self.space.network(&network.0, values).map(Network))
    }

    fn state(&self, py: Python<'_>) -> PyResult<Vec<(&'static str, Vec<u8>)>> {
        self.with(py, |search| {
            Ok(search.state().into_iter().map(|(name, part)| (name, bytes(part).to_vec())).collect())
        })
    }

    fn restore(&self, py: Python<'_>, state: Vec<(String, Vec<u8>)>, version: u32) -> PyResult<()> {
        self.with(py, |search| {
            for (name, part) in
                search.state().into_iter().filter(|(name, _)| version > 1 || !LATER_PARTS.contains(name))
            {
                let own = bytes(part);
                let stored = state.iter().find(|(stored, bytes)| stored == name && bytes.len() == own.len());
                let damaged = || Error::Format(format!("the strategy's state is damaged: it lacks `{name}`"));
                own.copy_from_slice(&stored.ok_or_else(damaged)?.1);
            }
            Ok(())
        })
    }
}
