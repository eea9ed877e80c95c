//! Making genomes from other genomes.
//!
//! `breed` crosses and mutates the genomes of living agents. `gene_pool` holds the parents of a generation, `members` writes
//! that generation into slots, and `low_rank` sums its perturbations. All draw the same stream of noise.

pub mod breed;
pub mod gene_pool;
pub mod low_rank;
pub mod members;
