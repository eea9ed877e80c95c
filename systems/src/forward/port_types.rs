//! Inputs and outputs of any width, without their types.
//!
//! The width of an `Input<N>` is part of its type, so code that is not generic can reach one only if the program has used
//! that type. Each makes itself known here when a world first hears of it. The list is the process's, because a snapshot is
//! often restored into a new world.

use std::sync::{Mutex, PoisonError};

use bevy_ecs::prelude::*;
use serde::{Deserialize, Serialize};

/// Which component a port is. The order is part of a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortKind {
    Input,
    Output,
    DynamicInput,
    Tokens,
    DynamicOutput,
}

impl PortKind {
    pub fn is_output(self) -> bool {
        matches!(self, Self::Output | Self::DynamicOutput)
    }
}

/// One type of port. Token ids pass as the f32 that has their bits.
#[derive(Clone, Copy)]
pub struct PortType {
    pub kind: PortKind,
    pub width: Option<usize>,
    pub read: for<'w> fn(EntityRef<'w>) -> Option<&'w [f32]>,
    pub insert: fn(&mut EntityWorldMut<'_>, &[f32]),
    pub remove: fn(&mut EntityWorldMut<'_>),
}

static FIXED: Mutex<Vec<PortType>> = Mutex::new(Vec::new());

impl PortType {
    pub fn make_known(self) {
        let mut known = FIXED.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.iter().any(|other| (other.kind, other.width) == (self.kind, self.width)) {
            known.push(self);
            known.sort_by_key(|port| (port.kind as u8, port.width));
        }
    }

    /// Whether a port of this `kind` with these `values` is of this type.
    pub fn takes(&self, kind: PortKind, values: &[f32]) -> bool {
        self.kind == kind && self.width.is_none_or(|width| width == values.len())
    }

    /// The known types that have a width.
    pub fn fixed() -> Vec<Self> {
        FIXED.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
