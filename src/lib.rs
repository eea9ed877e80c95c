//! A data-oriented neural runtime: thousands of agents, each with a brain of its own, inside an ECS.
//!
//! A network is an entity, and its layers are components that hold weights. An agent is any entity with
//! a [`Brain`], an input and an output. Each tick runs all agents together, on SIMD threads or the GPU.
//!
//! ```
//! use neurula::{bevy_app::prelude::*, prelude::*};
//!
//! # fn main() -> neurula::Result<()> {
//! let mut app = App::new();
//! app.add_plugins(NeuralPlugin::new(Update));
//!
//! let forager = Network::builder(16)
//!     .layer(Linear::new(32).activation(Tanh))
//!     .layer(Mamba::new().state(8))
//!     .layer(Linear::new(4))
//!     .build()?
//!     .spawn_in(app.world_mut());
//! let agent = app.world_mut().spawn((Brain::random(forager, 7), Input([0.5; 16]), Output([0.0; 4]))).id();
//!
//! app.update();
//! assert_ne!(app.world().get::<Output<4>>(agent).unwrap().0, [0.0; 4]);
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! | --- | --- |
//! | build a network | [`Network::builder`], [`layers`] |
//! | run agents in a simulation | [`NeuralPlugin`] or [`install`], [`Brain`], [`NeuralSystems`], [`Faults`] |
//! | breed, and keep a world | [`Brain::child_of`], [`Mutation`], [`Crossover`], [`Lineage`], [`Snapshot`] |
//! | look inside an agent, take it out, or roll back | [`Probe`], [`dna::Genomes`], [`dna::Creature`], [`Frame`] |
//! | give agents eggs, bodies, species and a new network | [`Egg`], [`BodyGenes`], [`Speciation`], [`FamilyTree`], [`dna::Migration`] |
//! | keep a population in arrays, or wholly on the GPU | [`Agents`], [`Fate`] |
//! | let brains grow, or learn in their lives | [`layers::Topology`], [`wiring`], [`layers::Plastic`] |
//! | choose where layers run | [`ExecConfig`], [`Placement`], [`Hardware`] |
//! | run, load or save without the ECS | [`Model`], [`Checkpoint`], [`save()`], [`to_bytes`] |
//! | quantise, and write GGUF | [`Tensor::to_dtype`], [`Blueprint::convert`], [`Conversion`] |
//! | compute with arrays | [`graph::Computation`], [`graph::Product`] |
//! | flatten, restore and compare weights | [`dna`] |
//! | see where the time goes | [`Profiler`] |
//! | evolve | [`evolution`] |
//! | define a kind of layer | [`layers::Layer`], [`graph`] |
//!
//! The features `gpu`, `hub`, `text`, `csv`, `onnx`, `torch` and `cli` are on by default. Without them only the CPU runtime is built.
//! The feature `mpi` spreads experiments over many machines. `reflect`, `diagnostic`, `asset` and `render` add the parts of
//! Bevy with those names.

mod analysis;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod bindings;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod dna;
pub mod evolution;
mod families;
mod figures;
mod files;
pub mod graph;
mod model;
mod plugin;
#[cfg(feature = "text")]
pub mod text;
#[doc(hidden)]
pub mod workloads;

pub use bevy_app;
#[cfg(feature = "asset")]
pub use bevy_asset;
#[cfg(feature = "diagnostic")]
pub use bevy_diagnostic;
pub use bevy_ecs;
#[cfg(feature = "reflect")]
pub use bevy_reflect;
pub use ndarray;
pub use neurula_layers::ExecConfig;
#[cfg(feature = "gpu")]
pub use neurula_runtime::AgentBuffers;
pub use neurula_runtime::{Child, Counts, Crossover, Fate, Mutation};
#[cfg(feature = "gpu")]
pub use neurula_systems::Resident;
pub use neurula_systems::{
    Agents, Blueprint, BodyGenes, Born, Brain, DynamicInput, DynamicOutput, Egg, FamilyTree, Fault, Faults,
    Frame, Gene, Hardware, Input, Lineage, LivingSpecies, Network, NetworkBuilder, NeuralSystems,
    OneTickLate, Output, Placement, Probe, Profile, Profiler, Seat, Speciation, Species, ThinkEvery, Timing,
    Tokens, Traits, install, reset_state,
};
pub use neurula_tensor::{
    Activation, Backend, DType, Error, InputKind, Noise, NoiseRng, Perturbation, Place, Result, Tensor,
};
pub use rand;
pub use rayon;
pub use serde;
#[cfg(feature = "gpu")]
pub use wgpu;

#[cfg(feature = "asset")]
pub use crate::plugin::asset::{NetworkAsset, NetworkHandle, NeuralAssetPlugin};
#[cfg(feature = "diagnostic")]
pub use crate::plugin::diagnostic::NeuralDiagnosticsPlugin;
pub use crate::{
    files::{Checkpoint, Conversion, Converted, Metadata, Restored, Snapshot, save, save_tensors, to_bytes},
    model::{Model, Sequences},
    plugin::NeuralPlugin,
};

/// The layer components, and what is needed to define more.
pub mod layers {
    pub use neurula_layers::{
        Attention, Block, Conv2d, Decoder, DecoderBuilder, Elementwise, Embedding, Experts, FeedForward, Gru,
        Layer, LayerNorm, LayerOf, Layers, Linear, Lstm, Mamba, Mamba2, Normalizer, Plastic,
        PositionEmbedding, Registry, Residual, RmsNorm, Rope, SoftCap, Softmax, Topology, Weights,
    };
}

/// The graph that each agent has in a [`Topology`](layers::Topology) layer. [`Genome::wiring`](dna::Genome::wiring) reads it.
pub mod wiring {
    pub use neurula_tensor::{Aggregation, Link, Node, NodeActivation, Rewiring, Skipped, Wiring};
}

/// The names that most programs need. None of them clashes with Bevy's prelude.
pub mod prelude {
    /// Bevy's derive macros look for this name in a project that has no Bevy crate among its own dependencies.
    pub use bevy_ecs;

    pub use crate::{
        Activation,
        Activation::{Gelu, Relu, Sigmoid, Silu, Tanh},
        Agents, Backend, Blueprint, Brain, Crossover, DType, DynamicInput, DynamicOutput, ExecConfig, Fate,
        Faults, Hardware, Input, Lineage, Model, Mutation, Network, NeuralPlugin, NeuralSystems, OneTickLate,
        Output, Placement, ThinkEvery, Tokens, dna,
        dna::Genome,
        layers::{
            Attention, Conv2d, Decoder, Embedding, Experts, FeedForward, Gru, Layer, LayerNorm, Linear, Lstm,
            Mamba, Mamba2, Normalizer, Plastic, Residual, RmsNorm, Rope, Softmax, Topology,
        },
        reset_state,
    };
}

/// Runs the examples of the manual as tests.
#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/guide.md"), include_str!("../docs/brains.md"), include_str!("../docs/diff.md"), include_str!("../docs/evolution.md"), include_str!("../docs/graph.md"), include_str!("../docs/models.md"), include_str!("../docs/populations.md"), include_str!("../docs/searches.md"), include_str!("../docs/simulation.md"), include_str!("../docs/studies.md"))]
struct Manual;

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../docs/web.md")]
struct WebManual;

#[cfg(all(doctest, feature = "asset", feature = "diagnostic", feature = "reflect"))]
#[doc = include_str!("../docs/bevy.md")]
struct BevyManual;
