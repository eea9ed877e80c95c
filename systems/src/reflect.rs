//! Bevy's reflection for the public components.
//!
//! Plain data shows its fields. A component that is a view of an executor is opaque or has none, so an inspector can list it
//! but cannot put it out of step.

use bevy_ecs::reflect::ReflectComponent;
use bevy_reflect::{ReflectDeserialize, ReflectSerialize, TypeRegistry, impl_reflect_opaque};

use crate::{
    Agents, BodyGenes, Brain, DynamicInput, DynamicOutput, Egg, FamilyTree, Lineage, Network, OneTickLate,
    Placement, Probe, Seat, Speciation, Species, ThinkEvery, Tokens, Traits,
};

impl_reflect_opaque!((in neurula) BodyGenes(Clone, Component, Debug, PartialEq, Serialize, Deserialize));
impl_reflect_opaque!((in neurula) Lineage(Clone, Component, Debug, PartialEq, Serialize, Deserialize));
impl_reflect_opaque!((in neurula) Placement(Clone, Component, Debug, PartialEq));
impl_reflect_opaque!((in neurula) Probe(Clone, Component, Debug));
impl_reflect_opaque!((in neurula) Traits(Clone, Component, Debug, PartialEq));

/// Adds the public components to `registry`. An `Input<N>` or an `Output<N>` is added when its first value is.
pub fn register_types(registry: &mut TypeRegistry) {
    macro_rules! register {
        ($($component:ty),+) => { $(registry.register::<$component>();)+ };
    }
    register!(
        Agents,
        BodyGenes,
        Brain,
        DynamicInput,
        DynamicOutput,
        Egg,
        FamilyTree,
        Lineage,
        Network,
        OneTickLate
    );
    register!(Placement, Probe, Seat, Speciation, Species, ThinkEvery, Tokens, Traits);
    #[cfg(feature = "gpu")]
    register!(crate::Resident);
    neurula_layers::reflect::register_types(registry);
}
