//! The vocabulary that neurula's layers and backends share.
//!
//! A layer describes itself as a [`Graph`] of operations over [`Tensor`]s. A range of that graph is
//! compiled to a [`Program`], and a [`Device`] turns the program into a [`Stage`] that runs it for
//! many agents. This crate is internal: depend on `neurula`.

mod activation;
mod backend;
pub mod blocks;
mod dtype;
mod error;
mod graph;
mod operation;
mod parameter;
pub mod platform;
mod program;
mod random;
pub mod reference;
mod tensor;
mod wiring;

pub use self::{
    activation::Activation,
    backend::{
        batch::{Batch, Source, Tuning},
        birth::{Birth, Inheritance, Mix},
        device::{Backend, Device, Limit, LimitTest},
        gene_layout::{GeneLayout, Segment},
        gene_pool::{Among, GenePool, Offspring, Pick, Survey, Variation},
        pending::{Download, Pending, Reading},
        recorder::{Recorder, Recording, Span, Track, Work},
        rollout::{HostRollout, Policy, Rollout},
        sampling::TokenSampling,
        stage::{Forward, Generations, Genomes, Rollouts, Sampling, Stage, StateValues, Storage},
    },
    dtype::{DType, DTypeInternals, block_format},
    error::{Context, Error, Place, Result, require_version},
    graph::{Graph, GraphInternals, InputKind, Lowered, MAX_WIDTH, Norm, Value, adaptive},
    operation::{
        Arithmetic, Heads, INTEGERS, Image, Map, Meeting, Operation, Plasticity, Rearrangement, Rotation,
        RotationInternals, Scoring, Sliding, State, UNBOUNDED,
    },
    parameter::{Init, Parameter, ParameterId, ParameterIdInternals},
    program::{
        Buffer, Program, Step, View,
        states::{StateKind, StatePart},
    },
    random::{
        noise::{Noise, NoiseInternals},
        perturbation::{MAX_RANK, PERTURBATION_LENGTH, Perturbation, PerturbationInternals, Stream},
        rng::NoiseRng,
    },
    tensor::{Bytes, SharedBytes, Tensor, TensorInternals, element_count},
    wiring::{
        Aggregation, Link, Node, NodeActivation, Rewiring, Skipped, WIRING_COLUMNS, Wiring, WiringInternals,
        WiringRules, is_wiring_table,
    },
};

/// Implements `Debug` with the given fields, for a type whose others are large or have nothing to show.
#[macro_export]
macro_rules! debug_fields {
    ($name:ident $(<$lifetime:lifetime>)? $(: $($field:ident),+)?) => {
        impl std::fmt::Debug for $name $(<$lifetime>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)) $($(.field(stringify!($field), &self.$field))+)? .finish_non_exhaustive()
            }
        }
    };
}
