//! The records of blueprints, settings and agents, which entities and populations have in common.
//!
//! Records come from a file, so every length is checked against the plan.

use bevy_ecs::prelude::*;
use neurula_layers::{Description, ExecConfig, Fill, Registry, RegistryInternals};
use neurula_runtime::{Devices, Occupant, Plan, StoredAgent};
use neurula_tensor::{
    Backend, DTypeInternals, Error, GraphInternals, InputKind, PERTURBATION_LENGTH, Perturbation,
    PerturbationInternals, Program, Result, Source, StateValues, Tensor, TensorInternals, ensure,
};
use serde_bytes::Bytes;

use super::records::{AgentRecord, BlueprintRecord, Setting, TensorRecord};
use crate::{
    components::{lineage::Lineage, placement::Placement},
    network::{NetworkBuilder, NetworkBuilderInternals, blueprint::Blueprint},
};

fn backend(is_gpu: bool) -> Backend {
    if is_gpu { Backend::Gpu } else { Backend::Cpu }
}

impl Setting {
    pub fn new(entity: Entity, config: ExecConfig, placement: Option<&Placement>) -> Self {
        let ExecConfig { backend, pinned, multi_core, tile_size, .. } = config;
        let wants_gpu = (backend != Backend::Auto).then_some(backend == Backend::Gpu);
        let is_on_gpu = placement.is_some_and(|placement| placement.backend == Backend::Gpu);
        Self { entity, wants_gpu, pinned, multi_core, tile_size, is_on_gpu }
    }

    /// Where it was, unless that is a GPU and `devices` have no real one. Dispatch keeps to the backend that a network is on,
    /// and the two differ in their last bits.
    pub fn placement(&self, devices: &Devices) -> Option<Placement> {
        (!self.is_on_gpu || devices.has_real_gpu())
            .then(|| Placement::on(backend(self.is_on_gpu), self.config()))
    }

    pub fn config(&self) -> ExecConfig {
        let backend = self.wants_gpu.map_or(Backend::Auto, backend);
        let config = if self.pinned { ExecConfig::pinned(backend) } else { ExecConfig::preferring(backend) };
        config.multi_core(self.multi_core).tile_size(self.tile_size)
    }
}

pub fn encode_blueprint(blueprint: &Blueprint) -> Result<BlueprintRecord<'_>> {
    let layers: Vec<_> = blueprint.layers().iter().map(Description::of).collect::<Result<_>>()?;
    blueprint.lowered.tensors.iter().try_for_each(Tensor::require_unchanged)?;
    let tensors = blueprint.lowered.graph.parameters().iter().zip(&blueprint.lowered.tensors);
    let tensors = tensors.map(|(parameter, tensor)| TensorRecord {
        name: &parameter.name,
        dtype: tensor.dtype().name(),
        shape: tensor.shape().to_vec(),
        bytes: Bytes::new(tensor.bytes()),
    });
    Ok(BlueprintRecord {
        features: (blueprint.input() != InputKind::Tokens).then(|| blueprint.input().width()),
        seed: blueprint.seed(),
        layers: serde_json::to_string(&layers).map_err(|error| Error::Format(error.to_string()))?,
        tensors: tensors.collect(),
    })
}

pub fn decode_blueprint(record: &BlueprintRecord<'_>, registry: &Registry) -> Result<Blueprint> {
    let layers: Vec<Description> = serde_json::from_str(&record.layers)
        .map_err(|error| Error::Format(format!("the description of a network is damaged: {error}")))?;
    let builder = NetworkBuilder::new(record.features.map_or(InputKind::Tokens, InputKind::Features));
    let builder = layers
        .iter()
        .try_fold(builder, |builder, layer| registry.block(layer).map(|block| builder.layer(block)))?;
    let mut tensors = std::collections::HashMap::new();
    for tensor in &record.tensors {
        tensors.insert(
            tensor.name,
            Tensor::from_bytes(&tensor.shape, tensor.dtype.parse()?, tensor.bytes.to_vec())?,
        );
    }
    builder.seed(record.seed).build_from(Fill::From(&|name| tensors.get(name).cloned()))
}

/// The record of a living agent with no entity. Its genome goes into `bytes`, in its tensors' dtypes, so no bit changes.
pub fn encode_agent<'a>(
    whole: &Program,
    source: Source,
    agent: &'a StoredAgent<'_>,
    bytes: &'a mut Vec<u8>,
) -> AgentRecord<'a> {
    bytes.clear();
    if source == Source::Own {
        for parameter in &whole.parameters {
            let (start, genes) = (bytes.len(), &agent.genome[parameter.genes.clone()]);
            bytes.resize(start + parameter.dtype.bytes(genes.len()), 0);
            parameter.dtype.encode(genes, &mut bytes[start..]);
        }
    } else {
        bytes.extend(bytemuck::cast_slice(agent.genome));
    }
    AgentRecord {
        entity: Entity::PLACEHOLDER,
        is_alive: true,
        is_despawned: false,
        row: agent.occupant.row,
        lineage: Lineage(agent.occupant.descent),
        interval: None,
        steps: agent.position,
        genome: Bytes::new(bytes),
        states: agent.state.iter().map(|state| Bytes::new(bytemuck::cast_slice(state))).collect(),
        late_output: Bytes::new(bytemuck::cast_slice(&agent.late_output)),
    }
}

pub fn decode_agent<'a>(
    plan: &Plan,
    entity: Entity,
    record: &AgentRecord<'_>,
    genome: &'a [f32],
) -> Result<StoredAgent<'a>> {
    ensure!(
        record.late_output.len().is_multiple_of(4 * plan.outputs),
        Format,
        "an agent's output does not fit its network"
    );
    Ok(StoredAgent {
        occupant: Occupant { owner: entity.to_bits(), row: record.row, descent: record.lineage.0 },
        genome,
        position: record.steps,
        state: if record.steps > 0 { decode_state(plan.whole(), record)? } else { Vec::new() },
        late_output: bytemuck::pod_collect_to_vec(record.late_output),
    })
}

/// An own genome, the numbers of a perturbation, or nothing.
pub fn decode_genome(whole: &Program, source: Source, record: &AgentRecord<'_>) -> Result<Vec<f32>> {
    let (mut bytes, mut genome): (&[u8], _) = (record.genome, vec![0.0; whole.stored_length(source)]);
    if source == Source::Perturbed {
        ensure!(bytes.len() == 4 * PERTURBATION_LENGTH, Format, "an agent's perturbation is damaged");
        genome
            .copy_from_slice(&Perturbation::from_numbers(&bytemuck::pod_collect_to_vec(bytes)).to_numbers());
    } else if source == Source::Own {
        let expected: usize =
            whole.parameters.iter().map(|parameter| parameter.dtype.bytes(parameter.genes.len())).sum();
        ensure!(bytes.len() == expected, Format, "an agent's genome does not fit its network");
        for parameter in &whole.parameters {
            parameter.dtype.decode(bytes, &mut genome[parameter.genes.clone()]);
            bytes = &bytes[parameter.dtype.bytes(parameter.genes.len())..];
        }
    }
    Ok(genome)
}

fn decode_state(whole: &Program, record: &AgentRecord<'_>) -> Result<StateValues> {
    let expected = whole.states.iter().map(|state| 4 * state.length(record.steps as usize));
    let fits = record.steps <= i32::MAX as u32 && expected.eq(record.states.iter().map(|state| state.len()));
    ensure!(fits, Format, "an agent's state does not fit its network");
    Ok(record.states.iter().map(|state| bytemuck::pod_collect_to_vec(state)).collect())
}
