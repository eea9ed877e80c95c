//! The components that carry an agent's input and output.

use std::any::TypeId;

use bevy_ecs::{component::Mutable, lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_tensor::{InputKind, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    agent::with_resource,
    plan::Plan,
    transfer::{Transfer, collect, deliver, screen},
};

/// One step of input, stored inline. `N` must be the network's input width.
#[derive(Component, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[component(on_add = open_inlet::<Self>)]
pub struct Input<const N: usize>(
    #[serde(serialize_with = "write_array", deserialize_with = "read_array")] pub [f32; N],
);

/// The output of the latest step, stored inline. `N` must be the network's output width.
#[derive(Component, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[component(on_add = open_outlet::<Self>)]
pub struct Output<const N: usize>(
    #[serde(serialize_with = "write_array", deserialize_with = "read_array")] pub [f32; N],
);

/// Any number of steps of input, end to end. An agent with none sits the tick out and keeps its state.
#[derive(Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[component(on_add = open_inlet::<Self>)]
pub struct DynamicInput(pub Vec<f32>);

/// As [`DynamicInput`], for a network that takes token ids.
#[derive(Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[component(on_add = open_inlet::<Self>)]
pub struct Tokens(pub Vec<u32>);

/// The output of every step of the agent's latest tick, end to end.
#[derive(Component, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[component(on_add = open_outlet::<Self>)]
pub struct DynamicOutput(pub Vec<f32>);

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

pub trait Inlet: Component {
    /// Checks the input, and says how many steps it holds.
    fn steps(&self, plan: &Plan) -> Result<usize>;
    fn append(inputs: &[Self], batch: &mut Vec<f32>)
    where
        Self: Sized;
    /// Whether every value of the type has the same number of steps.
    const IS_FIXED: bool = false;
}

pub trait Outlet: Component<Mutability = Mutable> {
    /// The width of a step, unless any will do.
    const WIDTH: Option<usize>;
    fn receive(&mut self, values: &[f32]);
}

impl<const N: usize> Inlet for Input<N> {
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

impl Inlet for DynamicInput {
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

impl Inlet for Tokens {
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

impl<const N: usize> Outlet for Output<N> {
    const WIDTH: Option<usize> = Some(N);

    #[inline]
    fn receive(&mut self, values: &[f32]) {
        self.0.copy_from_slice(&values[values.len() - N..]);
    }
}

impl Outlet for DynamicOutput {
    const WIDTH: Option<usize> = None;

    fn receive(&mut self, values: &[f32]) {
        values.clone_into(&mut self.0);
    }
}

/// A transfer for each type of input and output component in the world. Their widths are type parameters, so
/// each type signs up when its first value is added.
#[derive(Resource, Default)]
pub(crate) struct Ports {
    known: Vec<TypeId>,
    pub screens: Vec<Transfer>,
    pub inlets: Vec<Transfer>,
    pub outlets: Vec<Transfer>,
}

impl Ports {
    fn is_new<C: 'static>(&mut self) -> bool {
        let new = !self.known.contains(&TypeId::of::<C>());
        self.known.extend(new.then(TypeId::of::<C>));
        new
    }
}

fn open_inlet<C: Inlet>(world: DeferredWorld<'_>, _: HookContext) {
    with_resource(world, |ports: &mut Ports| {
        if ports.is_new::<C>() {
            ports.inlets.push(collect::<C>());
        }
    });
}

fn open_outlet<C: Outlet>(world: DeferredWorld<'_>, _: HookContext) {
    with_resource(world, |ports: &mut Ports| {
        if ports.is_new::<C>() {
            ports.screens.extend(C::WIDTH.map(screen::<C>));
            ports.outlets.push(deliver::<C>());
        }
    });
}
