//! A network with its weights, and a model that runs it on whole sequences.

use std::path::PathBuf;

use neurula::{
    Blueprint, Checkpoint, Error, InputKind, NetworkBuilder, Place, Result, Tensor,
    bindings::{StateDict, holder_of},
    dna::{Genome, Parameters},
    layers::{Block, Decoder, Registry},
    ndarray::{ArrayD, IxDyn},
};
use neurula_layers::RegistryInternals;
use numpy::{
    IntoPyArray, PyArray1, PyArray3, PyArrayDyn, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use pyo3::{prelude::*, types::PyBytes};
use serde::Deserialize;
use serde_json::json;

use crate::{
    errors::{exception, parse},
    machine::{Shared, config, hardware, note_gpu, pooled, released, require_usable},
};

/// A layer as Python describes it. Its options are those of a saved network, but for a decoder's.
#[derive(Deserialize)]
struct LayerSpec {
    kind: String,
    name: String,
    options: serde_json::Value,
    layers: Vec<LayerSpec>,
}

#[derive(Deserialize)]
struct DecoderOptions {
    norms_before: bool,
    norms_after: bool,
}

impl LayerSpec {
    fn block(&self, registry: &Registry) -> Result<Block> {
        let Self { kind, name, options, layers } = self;
        let layers: Vec<_> = layers.iter().map(|layer| layer.block(registry)).collect::<Result<_>>()?;
        if let ("decoder", [attention, feed_forward, norm]) = (&**kind, &layers[..]) {
            let DecoderOptions { norms_before, norms_after } =
                parse("options of a decoder", &options.to_string())?;
            let decoder = Decoder::builder(attention.clone(), feed_forward.clone()).norm(norm.clone());
            let decoder = decoder.norms_before(norms_before).norms_after(norms_after);
            return Ok(if name.is_empty() { decoder.into() } else { decoder.named(name) });
        }
        let description =
            parse("layer", &json!({ "kind": kind, "name": name, "options": options }).to_string())?;
        let place = || Place::Layer(if name.is_empty() { kind.clone() } else { name.clone() });
        let block = registry.block(&description).map_err(|error| error.cause().clone().at(place()))?;
        Ok(layers.into_iter().fold(block, Block::layer))
    }
}

/// A tensor's name, dtype, shape and bytes.
pub type RawTensor<'py> = (String, String, Vec<usize>, PyReadonlyArray1<'py, u8>);

/// Copies `tensors`.
pub fn state_dict(py: Python<'_>, tensors: &[RawTensor<'_>]) -> PyResult<StateDict> {
    let mut copies = StateDict(Default::default());
    for (name, dtype, shape, bytes) in tensors {
        let bytes = bytes.as_slice()?;
        let copy = || Tensor::from_bytes(shape, dtype.parse()?, bytes.to_vec());
        let tensor = released(py, || copy().map_err(|error| error.at(Place::Tensor(name.clone()))))?;
        copies.0.insert(name.clone(), tensor);
    }
    Ok(copies)
}

#[pyclass(frozen, module = "neurula._native")]
pub struct Network(pub Blueprint);

/// Warns of whatever opening it has left out or changed.
pub fn open_model(py: Python<'_>, source: &std::path::Path) -> PyResult<Checkpoint> {
    let model = pooled(py, || Checkpoint::open(source))?;
    warn_of(py, source, &model).map(|()| model)
}

fn warn_of(py: Python<'_>, source: &std::path::Path, model: &Checkpoint) -> PyResult<()> {
    for note in model.notes() {
        py.import("warnings")?
            .call_method1("warn", (format!("{}: {note}", source.display()), py.None(), 2))?;
    }
    Ok(())
}

#[pymethods]
impl Network {
    #[staticmethod]
    fn build(py: Python<'_>, inputs: Option<usize>, layers: &str, seed: u64) -> PyResult<Self> {
        pooled(py, || {
            let (registry, input) =
                (Registry::default(), inputs.map_or(InputKind::Tokens, InputKind::Features));
            let mut network = NetworkBuilder::new(input).seed(seed);
            for layer in parse::<Vec<LayerSpec>>("layers", layers)? {
                network = network.layer(layer.block(&registry)?);
            }
            network.build().map(Self)
        })
    }

    #[staticmethod]
    fn holding(values: PyReadonlyArray1<'_, f32>) -> PyResult<Self> {
        holder_of(values.as_slice()?).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn load(py: Python<'_>, source: PathBuf, adapter: Option<PathBuf>) -> PyResult<Self> {
        let mut model = open_model(py, &source)?;
        if let Some(path) = adapter {
            model = pooled(py, || model.with_adapter(&Checkpoint::open(&path)?))?;
            warn_of(py, &path, &model)?;
        }
        pooled(py, || model.blueprint(&Registry::default()).map(Self))
    }

    #[staticmethod]
    fn load_elite(py: Python<'_>, folder: PathBuf, number: usize) -> PyResult<Self> {
        pooled(py, || neurula::evolution::load_elite(folder, number).map(Self))
    }

    /// As JSON.
    fn provenance(&self) -> String {
        serde_json::json!(neurula::evolution::Provenance::of(&self.0)).to_string()
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, data: &[u8]) -> PyResult<Self> {
        pooled(py, || Checkpoint::from_bytes(data.to_vec())?.blueprint(&Registry::default()).map(Self))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        pooled(py, || neurula::save(&self.0, path))
    }

    /// Those of the saved network, whose format has a version.
    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let bytes = pooled(py, || {
            let is_quantized = self.0.tensors().iter().any(|(_, tensor)| tensor.dtype().is_quantized());
            let folder = tempfile::tempdir()?;
            let path = folder.path().join(if is_quantized { "network.gguf" } else { "network.safetensors" });
            neurula::save(&self.0, &path)?;
            Ok(std::fs::read(path)?)
        })?;
        Ok(PyBytes::new(py, &bytes))
    }

    #[getter]
    fn inputs(&self) -> Option<usize> {
        (self.0.input() != InputKind::Tokens).then(|| self.0.input().width())
    }

    #[getter]
    fn outputs(&self) -> usize {
        self.0.outputs()
    }

    fn kinds(&self) -> Vec<&'static str> {
        self.0.layers().iter().map(Block::kind).collect()
    }

    fn layout(&self) -> Vec<(String, usize, usize)> {
        let layout = self.0.layout();
        layout
            .entries()
            .iter()
            .map(|entry| (entry.name.clone(), entry.range.start, entry.range.end))
            .collect()
    }

    fn genome<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<f32>>> {
        Ok(released(py, || Ok(self.0.genome().values().to_vec()))?.into_pyarray(py))
    }

    fn with_genome(&self, py: Python<'_>, genome: PyReadonlyArray1<'_, f32>) -> PyResult<Self> {
        let values = genome.as_slice()?;
        pooled(py, || self.0.clone().with_genome(&Genome::new(self.0.layout(), values.to_vec())?).map(Self))
    }

    /// As JSON.
    fn wiring(&self, py: Python<'_>, layer: &str) -> PyResult<String> {
        released(py, || Ok(json!(self.0.genome().wiring(layer)?).to_string()))
    }

    fn state_dict<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, Bound<'py, PyArrayDyn<f32>>)>> {
        let array = |(name, tensor): (String, Tensor)| {
            let values = ArrayD::from_shape_vec(IxDyn(tensor.shape()), tensor.to_vec());
            (name, values.expect("a tensor fills its shape"))
        };
        let arrays = released(py, || Ok(Vec::from_iter(self.0.comparable().into_iter().map(array))))?;
        Ok(arrays.into_iter().map(|(name, array)| (name, array.into_pyarray(py))).collect())
    }

    fn with_state_dict(&self, py: Python<'_>, tensors: Vec<RawTensor<'_>>) -> PyResult<Self> {
        let tensors = state_dict(py, &tensors)?;
        pooled(py, || tensors.load_into(&self.0).map(Self))
    }

    fn converted(&self, py: Python<'_>, dtype: &str) -> PyResult<Self> {
        pooled(py, || self.0.clone().convert(dtype.parse()?).map(Self))
    }

    fn frozen(&self, py: Python<'_>, layers: Vec<String>) -> PyResult<Self> {
        released(py, || self.0.clone().freeze(&layers).map(Self))
    }
}

#[pyclass(frozen, module = "neurula._native")]
pub struct Model(Shared<neurula::Model>);

impl Model {
    fn run<'py>(
        &self,
        py: Python<'py>,
        input: impl neurula::Sequences + Send,
    ) -> PyResult<Bound<'py, PyArray3<f32>>> {
        let run = || -> Result<_, Error> {
            let mut model = self.0.lock()?;
            require_usable(model.backend())?;
            model.forward(input)
        };
        let outputs = released(py, run);
        note_gpu();
        Ok(outputs?.into_pyarray(py))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(network: &Network, backend: &str) -> PyResult<Self> {
        let network = network.0.clone().config(config(backend).map_err(exception)?);
        Ok(Self(Shared::new(neurula::Model::with_hardware(network, hardware()))))
    }

    fn forward<'py>(
        &self,
        py: Python<'py>,
        numbers: PyReadonlyArray3<'_, f32>,
    ) -> PyResult<Bound<'py, PyArray3<f32>>> {
        self.run(py, numbers.as_array())
    }

    fn forward_tokens<'py>(
        &self,
        py: Python<'py>,
        ids: PyReadonlyArray2<'_, u32>,
    ) -> PyResult<Bound<'py, PyArray3<f32>>> {
        self.run(py, ids.as_array())
    }
}
