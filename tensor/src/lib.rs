//! The vocabulary that neurula's layers and backends share.
//!
//! A layer describes itself as a [`Graph`] of operations over [`Tensor`]s. A range of that graph is
//! compiled to a [`Program`], and a [`Device`] turns the program into a [`Stage`] that runs it for
//! many agents. This crate is internal: depend on `neurula`.

mod activation;
mod birth;
pub mod blocks;
mod device;
mod draw;
mod dtype;
mod error;
mod gene_layout;
mod graph;
pub mod memory;
mod noise;
mod operation;
mod parameter;
mod perturbation;
mod program;
mod recorder;
pub mod reference;
mod rng;
mod tensor;
mod variation;

pub use activation::Activation;
pub use birth::{Birth, Inheritance, Mix};
pub use device::{
    Batch, Device, Exercise, Game, Limit, Memory, Pending, Rollout, Source, Stage, Think, Tuning,
};
pub use draw::Draw;
pub use dtype::DType;
pub use error::{Context, Error, Place, Result, require_version};
pub use gene_layout::{GeneLayout, Segment};
pub use graph::{Graph, InputKind, MAX_WIDTH, Norm, Value};
pub use noise::Noise;
pub use operation::{
    Arithmetic, Heads, INTEGERS, Image, Map, Meeting, Operation, Rearrangement, Rotation, Scoring, Sliding,
    State, UNBOUNDED,
};
pub use parameter::{Init, Parameter, ParameterId};
pub use perturbation::{Perturbation, Stream};
pub use program::{Buffer, Program, Step, View};
pub use recorder::{Recorder, Recording, Span, Track, Work};
pub use rng::NoiseRng;
pub use tensor::{Bytes, SharedBytes, Tensor, element_count};
pub use variation::{Among, Breeder, GenePool, Offspring, Pick, Survey, Variation};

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
