//! A world's networks and agents as a series of records, and back.
//!
//! Saving walks the executors and writes each network, followed by its agents, then what the entities have besides,
//! then each `Agents`, and last the eggs and the networks' ancestries.
//! Restoring spawns the networks, fills their executors, and gives agents their components only once all has been read. The `neurula` crate turns records into bytes.

mod encoding;
mod entities;
mod populations;
mod records;
mod restore;
mod save;

pub(crate) use self::{
    entities::{conceive, unborn},
    records::BrainRecord,
};
pub use self::{
    records::{RecordReader, RecordWriter, VERSION, skip},
    restore::restore,
    save::save,
};
