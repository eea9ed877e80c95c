//! Dispatch and planning for a network that is no entity.
//!
//! A `Model` and an `Agents` each own their executor. They follow the same rules of placement as a network in a world.

use neurula_layers::{Block, BlockInternals};
use neurula_runtime::{Executor, Plan, WeightSize};
use neurula_tensor::{Backend, Result};

use super::blueprint::{Blueprint, BlueprintInternals};
use crate::components::placement::Placement;

/// Keeps an executor's plan in step with where a blueprint's layers should run.
pub struct Placer {
    size: WeightSize,
    /// The network's and then its layers' in the order of the genome, as last resolved.
    pub(crate) placements: Vec<Placement>,
}

impl Placer {
    /// With nothing placed yet.
    pub fn new(network: &Blueprint) -> Self {
        let mut size = WeightSize::default();
        network.lowered.tensors.iter().for_each(|tensor| size.add(tensor));
        Self { size, placements: Vec::new() }
    }

    /// Where the network is, or [`Backend::Auto`] if it has not been placed.
    pub fn backend(&self) -> Backend {
        self.placements.first().map_or(Backend::Auto, |placement| placement.backend)
    }

    /// Places the layers for the `expected` agents of each source, and replans if one has moved or the plan `is_stale`.
    pub fn update(
        &mut self,
        network: &Blueprint,
        executor: &mut Executor,
        expected: [usize; 3],
        is_stale: bool,
    ) -> Result<()> {
        let size = || (self.size, network.input().width());
        let whole =
            Placement::of_network(network.own_config(), self.placements.first(), executor, expected, size);
        let mut placements = vec![whole];
        self.descend(network.layers(), whole, &mut placements);
        if placements == self.placements
            && !is_stale
            && executor.halted().is_none()
            && executor.plan().is_some()
        {
            return Ok(());
        }
        let place = |layer: usize| (placements[layer + 1].backend, placements[layer + 1].tuning());
        let plan = Plan::new(&network.lowered, (1..placements.len() as u64).collect(), place);
        self.placements = placements;
        executor.replan(plan)
    }

    fn descend(&self, blocks: &[Block], above: Placement, placements: &mut Vec<Placement>) {
        for block in blocks {
            let placement = above.of_layer(block.own_config(), || self.placements.get(placements.len()));
            placements.push(placement);
            self.descend(block.layers(), placement, placements);
        }
    }
}
