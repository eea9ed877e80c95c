//! neurula as its users see it. One binary, because each takes long to link.

#[cfg(all(feature = "cli", unix))]
mod accidents;
mod agents;
mod app;
mod breeding;
mod browser;
#[cfg(feature = "cli")]
mod command_line;
#[path = "../compatibility/mod.rs"]
mod compatibility;
mod custom_layer;
mod damage;
mod datasets;
mod diff;
#[cfg(feature = "cli")]
mod diff_command;
mod dispatch;
mod dna;
#[cfg(feature = "cli")]
mod evolve;
#[cfg(feature = "cli")]
mod exchange;
mod experiments;
mod families;
mod files;
mod game;
mod gguf;
#[cfg(feature = "gpu")]
mod gpu_faults;
mod graph;
mod growing;
#[cfg(all(feature = "cli", feature = "hub"))]
mod hub;
mod layers;
mod learning;
mod limits;
mod living;
mod mishaps;
mod neat;
mod noisy_search;
mod own_search;
mod population;
mod profiler;
mod properties;
mod quantized;
mod random_search;
mod readers;
mod research;
#[cfg(feature = "gpu")]
mod resident;
mod rows;
mod saving;
mod shrinking;
mod snapshots;
mod strategies;
mod support;
#[cfg(feature = "text")]
mod text;
mod timing;
