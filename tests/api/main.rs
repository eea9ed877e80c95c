//! neurula as its users see it. One binary, because each takes long to link.

mod agents;
mod breeding;
#[cfg(feature = "cli")]
mod command_line;
mod custom_layer;
mod diff;
#[cfg(feature = "cli")]
mod diff_command;
mod dispatch;
mod dna;
#[cfg(feature = "cli")]
mod evolve;
mod experiments;
mod families;
mod files;
mod gguf;
mod graph;
#[cfg(all(feature = "cli", feature = "hub"))]
mod hub;
mod layers;
mod living;
mod population;
mod profiler;
mod quantized;
#[cfg(feature = "gpu")]
mod resident;
mod snapshots;
mod strategies;
mod support;
#[cfg(feature = "text")]
mod text;
mod timing;
