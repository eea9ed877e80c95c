//! ONNX files, in and out.
//!
//! `import` finds a chain of layers in the graph of another program, and `export` writes a network's operations as a graph.
//! An exported file also describes its layers as a saved network does, and opens as that network while its nodes are unchanged.

mod export;
mod import;
mod initializers;
mod messages;

use std::{io::Write, path::Path};

use neurula_tensor::{Context, Error, Place, Result, SharedBytes, ensure};
use prost::{Message, bytes::Bytes};

use self::{
    initializers::Sources,
    messages::{Graph, Model, OperatorSet, Property},
};
use super::{
    Asset, Entry, Metadata, Provenance, TensorFile, folder::Folder, impostor, saved, saved::Saved,
    tensor_file::CHECKSUM, write_atomically,
};
use crate::Blueprint;

const IR_VERSION: i64 = 8;
const OPERATOR_SET: i64 = 15;

fn checksum(graph: &Graph) -> String {
    let mut hasher = crc32fast::Hasher::new();
    graph.node.iter().for_each(|node| hasher.update(&node.encode_to_vec()));
    graph.input.iter().chain(&graph.output).for_each(|port| hasher.update(port.name.as_bytes()));
    let constants = graph.initializer.iter().filter(|own| own.name.starts_with(export::OWN));
    constants.for_each(|constant| hasher.update(&constant.encode_to_vec()));
    format!("{:08x}", hasher.finalize())
}

struct Owner(SharedBytes);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_slice()
    }
}

/// The file that saving its network would make. If it is no network that neurula can run, its initializers and the reason.
pub fn read(asset: &Asset, beside: &Folder) -> Result<(TensorFile, Option<Error>)> {
    impostor(asset.bytes()).map_or(Ok(()), |cause| Err(Error::Format(cause)))?;
    let model = Model::read(Bytes::from_owner(Owner(asset.bytes.clone())))?;
    let version =
        model.opset_import.iter().find(|set| import::is_standard(&set.domain)).map(|set| set.version);
    let (Some(graph), Some(version)) = (&model.graph, version) else {
        return Err(Error::Format(
            "it is truncated, or no ONNX file: it lacks a graph or an operator set".into(),
        ));
    };
    let (mut sources, mut stored) = (Sources::new(&asset.bytes, beside), TensorFile::default());
    for initializer in &graph.initializer {
        let tensor = sources.tensor(initializer).at(|| Place::Tensor(initializer.name.clone()))?;
        stored.extend([(initializer.name.clone(), tensor)])?;
    }
    if model.metadata_props.iter().any(|own| own.key == CHECKSUM && own.value == checksum(graph)) {
        for Property { key, value } in model.metadata_props.iter().filter(|own| own.key != CHECKSUM) {
            stored.metadata.set(key, Entry::Text(value.clone()));
        }
        stored.tensors.retain(|name, _| !name.starts_with(export::OWN));
        return Ok((stored, None));
    }
    match import::network(graph, version, &stored.tensors, &mut sources) {
        Ok((network, notes)) => Ok((TensorFile { notes, ..Saved::file(&network)? }, None)),
        Err(refusal) => {
            stored.metadata.set(CHECKSUM, Entry::Text(checksum(graph)));
            Ok((stored, Some(refusal)))
        }
    }
}

/// Writes one step of `network`, atomically.
pub fn write(network: &Blueprint, path: &Path) -> Result<()> {
    let graph = export::graph(network).in_file(path)?;
    let mut metadata = Metadata::default();
    metadata.set(saved::KEY, Saved::of(network)?);
    metadata.set(CHECKSUM, Entry::Text(checksum(&graph)));
    Provenance::of(network).into_iter().for_each(|provenance| provenance.write(&mut metadata));
    let property = |key: &str| Ok(Property { key: key.into(), value: metadata.require(key)? });
    let model = Model {
        ir_version: IR_VERSION,
        producer_name: "neurula".into(),
        graph: Some(graph),
        opset_import: vec![OperatorSet { domain: String::new(), version: OPERATOR_SET }],
        metadata_props: metadata.keys().map(property).collect::<Result<_>>()?,
    };
    ensure!(model.encoded_len() <= export::MAX_BYTES, Unsupported, "an ONNX file holds at most 2 GiB");
    write_atomically(path, |file| file.write_all(&model.encode_to_vec()))
}
