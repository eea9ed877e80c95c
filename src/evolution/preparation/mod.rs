//! What an experiment does to a network's inputs and outputs, so that a search meets numbers of about one.

pub mod normalizing;
pub mod target_scale;
