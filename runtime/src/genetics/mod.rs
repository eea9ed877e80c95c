//! What goes into a birth: an id, a rule of variation, and a genome.
//!
//! `executor/births.rs` gives newborns their slots and rows, and calls these.

pub mod genome_init;
pub mod lineage;
pub mod variation;
