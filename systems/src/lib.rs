//! The ECS's face of neurula: its components, and the systems that keep executors in step with them.
//!
//! A network is an entity with an executor beside it, and an agent is an entity whose genome and state lie in that
//! executor. [`install`] adds the systems of a tick: `dispatch`, `plan`, `lifecycle` and `forward`, in this order. `dna`,
//! `snapshot` and `rollback` work on demand, and `agents` is a population without entities. This crate is internal: depend on `neurula`.

mod agents;
mod components;
mod dispatch;
pub mod dna;
mod forward;
mod lifecycle;
mod network;
mod plan;
#[cfg(feature = "reflect")]
mod reflect;
mod resources;
mod rollback;
pub mod snapshot;

use bevy_ecs::prelude::*;

#[cfg(feature = "gpu")]
pub use self::components::resident::Resident;
#[cfg(feature = "reflect")]
pub use self::reflect::register_types;
use self::resources::{executors::Executors, lifecycle_queue::LifecycleQueue};
pub use self::{
    agents::{Agents, AgentsInternals},
    components::{
        brain::Brain,
        family_tree::FamilyTree,
        lineage::{Born, Lineage},
        placement::Placement,
        ports::{DynamicInput, DynamicOutput, Input, OneTickLate, Output, Tokens},
        probe::Probe,
        seat::{Egg, Seat, ThinkEvery},
        species::{LivingSpecies, Speciation, Species},
        traits::{BodyGenes, Gene, Traits},
    },
    lifecycle::reset_state,
    network::{
        Loading, Network, NetworkBuilder, NetworkBuilderInternals,
        blueprint::{Blueprint, BlueprintInternals},
        placer::Placer,
    },
    resources::{
        executors::agents_and_births,
        faults::{Fault, Faults, report_fault},
        hardware::{Hardware, HardwareInternals},
        profiler::{Profile, Profiler, Timing},
    },
    rollback::Frame,
};

/// The parts of a tick, in order. Fill inputs before `Forward` and read outputs after it.
#[derive(SystemSet, Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NeuralSystems {
    /// Gives each layer its [`Placement`].
    Dispatch,
    /// Compiles the networks that have changed.
    Plan,
    /// `Births`, then `Think`.
    Forward,
    /// Seats new agents, then frees the slots of dead ones.
    Births,
    /// Runs every agent from its input to its output.
    Think,
}

/// Adds neurula to a bare world and schedule. Each run of the schedule is then one tick.
///
/// A world can tick in several schedules. It keeps the `hardware` of the first, which it has as a resource.
pub fn install(world: &mut World, schedule: &mut Schedule, hardware: Hardware) {
    use NeuralSystems::{Births, Dispatch, Forward, Plan, Think};
    let hardware = world.get_resource::<Hardware>().cloned().unwrap_or(hardware);
    world.get_resource_or_insert_with(|| hardware.profiler());
    Executors::install(world, hardware.devices());
    world.init_resource::<LifecycleQueue>();
    world.init_resource::<forward::transfer::Ports>();
    world.init_resource::<forward::held_outputs::HeldOutputs>();
    world.init_resource::<forward::restored_ports::RestoredPorts>();
    world.init_resource::<Faults>();
    if !world.contains_resource::<Hardware>() {
        world.insert_resource(hardware);
    }
    schedule.configure_sets(((Dispatch, Plan, Forward).chain(), (Births, Think).chain().in_set(Forward)));
    schedule.add_systems((
        dispatch::dispatch.in_set(Dispatch),
        plan::plan.in_set(Plan),
        lifecycle::births_and_deaths.in_set(Births),
        forward::forward.in_set(Think),
    ));
}
