//! Making genomes from other genomes, with none passing through the host.
//!
//! `breed` crosses and mutates the genomes of living agents. `gene_pool` holds the parents of a generation, `members` writes
//! that generation into slots, and `sums` and `low_rank` add up its noise for the update.

pub mod breed;
pub mod gene_pool;
pub mod job;
pub mod low_rank;
pub mod members;
pub mod sums;
