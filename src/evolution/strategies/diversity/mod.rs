//! Quality-diversity: searches that keep the best member for each way of behaving.
//!
//! Descriptors place a member in a cell, and an archive has an elite for each cell that has been reached. MAP-Elites varies
//! its elites. CMA-MAE has several searches by CMA-ES look for whatever improves its archive most.

mod archive;
mod cells;
mod centroids;
mod cma_mae;
mod map_elites;
mod repertoire;

pub use self::{
    archive::Archive,
    cells::Cells,
    cma_mae::CmaMae,
    map_elites::MapElites,
    repertoire::{Repertoire, coverage, qd_score},
};
