//! Files of other programs, in and out, and a run's checkpoints as a series. The Python tests run the exported graphs.

mod adapters;
mod checkpoints;
mod graphs;
mod series;

use neurula::Checkpoint;

use crate::support::fixture;

fn open(name: &str) -> Checkpoint {
    Checkpoint::open(fixture(&format!("policies/{name}"))).unwrap()
}
