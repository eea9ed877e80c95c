//! The components that carry an agent's input and output.
//!
//! The fixed ones lie inline in the ECS's tables, so a run of agents is one copy. The dynamic ones hold any number of
//! steps. Each type registers its transfer when its first value is added.

use bevy_ecs::{
    component::{ComponentCloneBehavior, Mutable, StorageType},
    lifecycle::ComponentHook,
    prelude::*,
};
#[cfg(feature = "reflect")]
use bevy_reflect::std_traits::ReflectDefault;
use neurula_runtime::Plan;
use neurula_tensor::{InputKind, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::forward::{
    port_types::{PortKind, PortType},
    transfer::{InputPort, OutputPort, register_input, register_output},
};

/// On a network: its agents get their outputs one tick after their inputs, so that a tick does not wait
/// for the GPU.
///
/// The outputs are just as late on the CPU, so a simulation behaves the same on both. The output of an
/// agent that dies or is reset meanwhile is dropped, and that of one that is disabled arrives when it wakes.
#[derive(Component, Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, Default))]
pub struct OneTickLate {}

/// One step of input, stored inline. `N` must be the network's input width.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, Default))]
pub struct Input<const N: usize>(
    #[serde(serialize_with = "write_array", deserialize_with = "read_array")] pub [f32; N],
);

/// The output of the latest step, stored inline. `N` must be the network's output width.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, Default))]
pub struct Output<const N: usize>(
    #[serde(serialize_with = "write_array", deserialize_with = "read_array")] pub [f32; N],
);

/// Any number of steps of input, end to end. An agent with none sits the tick out and keeps its state.
#[derive(Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[component(on_add = register_input::<Self>)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, Default))]
pub struct DynamicInput(pub Vec<f32>);

/// As [`DynamicInput`], for a network that takes token ids.
#[derive(Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[component(on_add = register_input::<Self>)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, Default))]
pub struct Tokens(pub Vec<u32>);

/// The output of every step of the agent's latest tick, end to end.
#[derive(Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[component(on_add = register_output::<Self>)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug, Default))]
pub struct DynamicOutput(pub Vec<f32>);

/// Bevy asks for the hooks when a world first hears of a type, as through a query. That is the chance to make it known.
macro_rules! fixed_port {
    ($port:ident, $register:ident) => {
        impl<const N: usize> Component for $port<N> {
            const STORAGE_TYPE: StorageType = StorageType::Table;
            type Mutability = Mutable;

            fn on_add() -> Option<ComponentHook> {
                PortType::make_known(PortType {
                    kind: PortKind::$port,
                    width: Some(N),
                    read: |agent| agent.get::<Self>().map(|port| &port.0[..]),
                    insert: |agent, values| {
                        _ = agent.insert(Self(std::array::from_fn(|index| values[index])))
                    },
                    remove: |agent| _ = agent.remove::<Self>(),
                });
                Some(|world, context| {
                    #[cfg(feature = "reflect")]
                    let world = crate::forward::transfer::register_type::<Self>(world);
                    $register::<Self>(world, context);
                })
            }

            fn clone_behavior() -> ComponentCloneBehavior {
                ComponentCloneBehavior::clone::<Self>()
            }
        }
    };
}

fixed_port!(Input, register_input);
fixed_port!(Output, register_output);

/// The ports of any length, which are always known.
pub(crate) const DYNAMIC_PORTS: [PortType; 3] = [
    PortType {
        kind: PortKind::DynamicInput,
        width: None,
        read: |agent| agent.get::<DynamicInput>().map(|port| &port.0[..]),
        insert: |agent, values| _ = agent.insert(DynamicInput(values.to_vec())),
        remove: |agent| _ = agent.remove::<DynamicInput>(),
    },
    PortType {
        kind: PortKind::Tokens,
        width: None,
        read: |agent| agent.get::<Tokens>().map(|port| bytemuck::cast_slice(&port.0)),
        insert: |agent, values| _ = agent.insert(Tokens(bytemuck::cast_slice(values).to_vec())),
        remove: |agent| _ = agent.remove::<Tokens>(),
    },
    PortType {
        kind: PortKind::DynamicOutput,
        width: None,
        read: |agent| agent.get::<DynamicOutput>().map(|port| &port.0[..]),
        insert: |agent, values| _ = agent.insert(DynamicOutput(values.to_vec())),
        remove: |agent| _ = agent.remove::<DynamicOutput>(),
    },
];

impl<const N: usize> Default for Input<N> {
    fn default() -> Self {
        Self([0.0; N])
    }
}

impl<const N: usize> Default for Output<N> {
    fn default() -> Self {
        Self([0.0; N])
    }
}

/// serde itself takes arrays of up to 32 only.
fn write_array<S: Serializer>(values: &[f32], serializer: S) -> Result<S::Ok, S::Error> {
    values.serialize(serializer)
}

fn read_array<'de, D: Deserializer<'de>, const N: usize>(deserializer: D) -> Result<[f32; N], D::Error> {
    let wrong =
        |values: Vec<f32>| serde::de::Error::custom(format!("{} numbers stand for {N}", values.len()));
    Vec::deserialize(deserializer)?.try_into().map_err(wrong)
}

impl<const N: usize> InputPort for Input<N> {
    const IS_FIXED: bool = true;

    #[inline(always)]
    fn steps(&self, plan: &Plan) -> Result<usize> {
        ensure!(
            plan.input == InputKind::Features(N),
            Invalid,
            "it has an `Input<{N}>`, but its network takes {}",
            plan.input
        );
        Ok(1)
    }

    #[inline(always)]
    fn append(inputs: &[Self], batch: &mut Vec<f32>) {
        batch.extend(inputs.iter().flat_map(|input| input.0));
    }
}

impl InputPort for DynamicInput {
    fn steps(&self, plan: &Plan) -> Result<usize> {
        let (length, input) = (self.0.len(), plan.input);
        let fits = input != InputKind::Tokens && length.is_multiple_of(input.width());
        ensure!(
            fits,
            Invalid,
            "its input holds {length} numbers, but its network takes {input} at each step"
        );
        Ok(length / input.width())
    }

    fn append(inputs: &[Self], batch: &mut Vec<f32>) {
        inputs.iter().for_each(|input| batch.extend_from_slice(&input.0));
    }
}

impl InputPort for Tokens {
    fn steps(&self, plan: &Plan) -> Result<usize> {
        ensure!(
            plan.input == InputKind::Tokens,
            Invalid,
            "it has token ids, but its network takes {}",
            plan.input
        );
        for (step, &id) in self.0.iter().enumerate() {
            let size = plan.vocabulary;
            ensure!(
                (id as usize) < size,
                Invalid,
                "token id {id} at step {step} is out of range for a vocabulary of {size}"
            );
        }
        Ok(self.0.len())
    }

    fn append(inputs: &[Self], batch: &mut Vec<f32>) {
        batch.extend(inputs.iter().flat_map(|input| &input.0).map(|&id| id as f32));
    }
}

impl<const N: usize> OutputPort for Output<N> {
    const WIDTH: Option<usize> = Some(N);

    #[inline]
    fn receive(&mut self, values: &[f32]) {
        self.0.copy_from_slice(&values[values.len() - N..]);
    }
}

impl OutputPort for DynamicOutput {
    const WIDTH: Option<usize> = None;

    fn receive(&mut self, values: &[f32]) {
        values.clone_into(&mut self.0);
    }
}
