//! The systems of neurula: dispatch, plan, forward and DNA.
//!
//! [`install`] adds them to a world and a schedule. This crate is internal: depend on `neurula`.

mod agent;
mod arena;
mod batches;
mod births;
mod brain;
mod census;
mod cohort;
mod conception;
mod cost;
mod dispatch;
pub mod dna;
mod fault;
mod forward;
mod hardware;
mod heredity;
mod lineage;
mod network;
mod plan;
mod ports;
mod profiler;
#[cfg(feature = "gpu")]
mod resident;
mod runtime;
mod salvage;
pub mod snapshot;
mod standalone;
mod station;
mod transfer;
mod tree;

use bevy_ecs::prelude::*;

pub use agent::{Seat, ThinkEvery, reset_state};
pub use arena::Arena;
pub use brain::Brain;
pub use dispatch::Placement;
pub use fault::{Fault, Faults};
pub use forward::{OneTickLate, Wanted};
pub use hardware::Hardware;
pub use heredity::{Crossover, Mutation};
pub use lineage::Lineage;
pub use network::{Blueprint, Network, NetworkBuilder};
pub use ports::{DynamicInput, DynamicOutput, Input, Output, Tokens};
pub use profiler::{Profile, Profiler, Timing};
#[cfg(feature = "gpu")]
pub use resident::Resident;
pub use standalone::Standalone;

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
/// A world can tick in several schedules. It keeps the `hardware` of the first.
pub fn install(world: &mut World, schedule: &mut Schedule, hardware: Hardware) {
    use NeuralSystems::{Births, Dispatch, Forward, Plan, Think};
    world.get_resource_or_insert_with(|| hardware.profiler());
    runtime::Runtime::install(world, hardware);
    world.init_resource::<agent::Roll>();
    world.init_resource::<ports::Ports>();
    world.init_resource::<Faults>();
    schedule.configure_sets(((Dispatch, Plan, Forward).chain(), (Births, Think).chain().in_set(Forward)));
    schedule.add_systems((
        dispatch::dispatch.in_set(Dispatch),
        plan::plan.in_set(Plan),
        births::births.in_set(Births),
        forward::forward.in_set(Think),
    ));
}
