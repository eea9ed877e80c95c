//! What a node of a wiring can compute.
//!
//! The functions, with their scales and their bounds, are those of neat-python, so that its networks run unchanged. A
//! wiring's tensor and the shaders know each by its position in `ALL`, which must never change.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! functions {
    ($(#[$doc:meta])+ $type:ident { $($(#[$own:meta])+ $name:ident,)+ }) => {
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$own])+ $name,)+
        }

        impl $type {
            /// All of them, in the order of their numbers in a tensor.
            pub const ALL: &[Self] = &[$(Self::$name),+];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    };
}

functions! {
    /// What a [`Node`](super::Node) makes of its sum `z`. Some are steeper than the [`Activation`](crate::Activation) of
    /// that name.
    NodeActivation {
        /// `tanh(2.5z)`
        Tanh,
        /// `1 / (1 + exp(-5z))`
        Sigmoid,
        /// `z`, kept within ±1.
        Clamped,
        /// `z`
        Identity,
        /// `max(z, 0)`
        Relu,
        /// `z` above 0, and `0.005z` below.
        Lelu,
        /// `z` above 0, and `exp(z) - 1` below.
        Elu,
        /// `1.0507z` above 0, and `1.7581·(exp(z) - 1)` below.
        Selu,
        /// `0.2·ln(1 + exp(5z))`, with `5z` kept within ±60.
        Softplus,
        /// `sin(5z)`, with `5z` kept within ±60.
        Sin,
        /// `exp(-5z²)`, with `z` kept within ±3.4.
        Gauss,
        /// `max(1 - |z|, 0)`
        Hat,
        /// `|z|`
        Abs,
        /// `z²`
        Square,
        /// `z³`
        Cube,
        /// `exp(z)`, with `z` kept within ±60.
        Exp,
        /// `ln(z)`, with `z` at least 10⁻⁷.
        Log,
        /// `1 / z`, and 0 at 0.
        Inv,
    }
}

functions! {
    /// How a [`Node`](super::Node) joins what its enabled links bring. With no such link it is 0, or 1 for a product.
    Aggregation {
        /// Their sum.
        Sum,
        /// Their product.
        Product,
        /// The largest.
        Max,
        /// The least.
        Min,
        /// The one that is furthest from 0.
        Maxabs,
        /// Their mean.
        Mean,
        /// The middle one, or the mean of the middle two.
        Median,
    }
}
