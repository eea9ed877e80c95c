//! The executor of neurula: one network's plan and its agents, on any backend, with no ECS.
//!
//! An [`Executor`] owns a [`Plan`], the stages that run it, and its agents' slots, genomes and state. It adds, breeds,
//! frees, steps, reads, writes and migrates them. The ECS systems, `Agents`, `Model`, `Computation`, evolution and the behaviour diff
//! are all its clients. This crate is internal: depend on `neurula`.
//!
//! An agent has two numbers. Its **slot** is its place in the pool of its weight source, and changes when a pool that has
//! emptied is compacted. Its **row** counts across all the network's pools, and never changes while it lives.

mod devices;
mod executor;
mod genetics;
mod member_pool;
mod plan;
mod pool;
mod population;

#[cfg(all(feature = "gpu", not(target_family = "wasm")))]
pub use neurula_shaders::adapters;
#[cfg(feature = "gpu")]
pub use neurula_shaders::{AgentBuffers, Dispatch, Gpu, SubmissionGate, WGSL};

pub use self::{
    devices::{Devices, cost::Load},
    executor::{Executor, device_loss::Loss, frame::ExecutorFrame, probe::ProbeRead},
    plan::{Plan, Segment},
    pool::{
        AgentPool, Occupant,
        batches::{Batches, Outputs, Wanted},
        genome_copies::{GenomeCopy, GenomeRead},
        host_chunk,
    },
};
pub use crate::{
    executor::{backend_choice::WeightSize, snapshot::StoredAgent},
    genetics::{
        genome_init::{GenomeSource, Newborn},
        lineage::{Descent, SiblingCounts},
        variation::{Crossover, Mutation, check_mutation, fathers_share, mutation_variance, trait_chance},
    },
    member_pool::MemberPool,
    population::{
        Counts, Population,
        breeding::{Child, Fate},
        snapshot::Progress,
    },
};
