//! The component through which a game sees inside an agent.
//!
//! `forward/probes.rs` fills it. Until a world has heard of it, a tick does not look for any.

use std::{ops::Range, sync::Arc};

use bevy_ecs::prelude::*;

/// Each layer's name, and where its activations lie among them all.
pub type Taps = Arc<[(String, Range<usize>)]>;

/// On an agent: the activations of each of its layers, in the last step that it has taken since it got this.
///
/// Looking changes no result. The agent's step is taken a second time, by itself, so a probe suits a few agents and not a
/// population. On a GPU it waits for that step. With `OneTickLate` it is a tick ahead of the agent's output.
#[derive(Component, Clone, Debug, Default)]
pub struct Probe {
    pub(crate) taps: Taps,
    pub(crate) values: Vec<f32>,
}

impl Probe {
    /// What the layer with this name gave. A layer without one is called by its position, such as `0`, or `2.0` within another.
    pub fn layer(&self, name: &str) -> Option<&[f32]> {
        self.layers().find(|(layer, _)| *layer == name).map(|(_, values)| values)
    }

    /// Each layer's name and activations, with nested layers after the one that holds them.
    pub fn layers(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.taps.iter().map(|(name, range)| (&**name, &self.values[range.clone()]))
    }
}
