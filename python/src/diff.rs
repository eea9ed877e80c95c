//! A comparison of two models, networks or state dicts.

use std::path::PathBuf;

use neurula::{
    Error, Result,
    bindings::{diff_table, paired},
    dna,
    dna::{Page, Parameters, Report},
};
use pyo3::prelude::*;

use crate::{
    errors::exception,
    machine::{pooled, released},
    network::{Network, RawTensor, open_model, state_dict},
};

#[derive(FromPyObject)]
enum Source<'py> {
    Network(Bound<'py, Network>),
    Path(PathBuf),
    Tensors(Vec<RawTensor<'py>>),
}

type Side = Box<dyn Parameters + Send + Sync>;

impl Source<'_> {
    fn open_both(py: Python<'_>, sources: [Self; 2]) -> PyResult<[Side; 2]> {
        if let [Self::Path(a), Self::Path(b)] = &sources {
            let (a, b) = (open_model(py, a)?, open_model(py, b)?);
            return Ok(paired([&a, &b]).map_err(exception)?.map(|model| Box::new(model) as _));
        }
        let [a, b] = sources.map(|source| source.open(py));
        Ok([a?, b?])
    }

    fn open(self, py: Python<'_>) -> PyResult<Side> {
        Ok(match self {
            Self::Network(network) => Box::new(network.get().0.clone()),
            Self::Path(path) => match open_model(py, &path)? {
                model if model.is_adapter() => {
                    let cause =
                        "an adapter is compared with a path; to merge it, give it to `load` with its base";
                    return Err(exception(Error::Invalid(cause.into())));
                }
                model => Box::new(model),
            },
            Self::Tensors(tensors) => Box::new(state_dict(py, &tensors)?),
        })
    }
}

#[pyclass(frozen, module = "neurula._native")]
pub struct Comparison {
    report: Report,
    names: [String; 2],
}

impl Comparison {
    fn page(&self) -> Page<'_> {
        Page::new(&self.report, &self.names[0], &self.names[1])
    }
}

#[pymethods]
impl Comparison {
    #[new]
    fn new(
        py: Python<'_>,
        sources: [Source<'_>; 2],
        names: [String; 2],
        only: Vec<String>,
        exclude: Vec<String>,
        pictures: bool,
    ) -> PyResult<Self> {
        let [a, b] = Source::open_both(py, sources)?;
        let comparison = only.into_iter().fold(dna::Comparison::new(), dna::Comparison::only);
        let comparison = exclude.into_iter().fold(comparison, dna::Comparison::except).pictures(pictures);
        Ok(Self { report: pooled(py, || comparison.run(&*a, &*b))?, names })
    }

    /// The report as `neurula diff --json` has it, with the sentences of its findings and options.
    fn json(&self) -> String {
        let (Self { report, .. }, mut all) = (self, serde_json::json!(self.report));
        all["findings"] = report.findings.iter().map(ToString::to_string).collect();
        all["options"] = report.options.iter().map(ToString::to_string).collect();
        (all["verdict"], all["identical"]) = (report.to_string().into(), report.is_identical().into());
        all.to_string()
    }

    fn is_within(&self, tolerance: f64) -> bool {
        self.report.is_within(tolerance)
    }

    fn table(&self, by: &str, whole: bool) -> PyResult<String> {
        diff_table(&self.report, self.names.clone(), by, whole).map_err(exception)
    }

    fn html(&self) -> String {
        self.page().html()
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        released(py, || -> Result<()> { self.page().save(path) })
    }
}
