//! Running a program: from a batch to blocks of agents, from a block to tiles, and from a tile to its kernel.
//!
//! `stage.rs` implements the backend traits, and is the way in.

pub mod kernel_choice;
pub mod slot_order;
pub mod stage;
pub mod tiling;
