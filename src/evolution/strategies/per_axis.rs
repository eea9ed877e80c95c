//! Options that have a value for each dimension, or for each descriptor.

use neurula_tensor::ensure;
use serde::{Deserialize, Serialize};

use crate::Result;

/// One value for all dimensions or descriptors, or one for each. A number, an array and a `Vec` convert to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "it must be a number of the right kind, or a list of those")]
pub enum PerAxis<T> {
    /// The same for all.
    All(T),
    /// In their order.
    Each(Vec<T>),
}

impl<T: Copy> PerAxis<T> {
    /// Those that were given.
    pub(super) fn values(&self) -> &[T] {
        match self {
            Self::All(value) => std::slice::from_ref(value),
            Self::Each(values) => values,
        }
    }

    /// The values of the option `name` for this `count` of `axes`.
    pub(super) fn expanded(&self, name: &str, count: usize, axes: &str) -> Result<Vec<T>> {
        match self {
            Self::All(value) => Ok(vec![*value; count]),
            Self::Each(values) => {
                let found = values.len();
                ensure!(found == count, Invalid, "`{name}` has {found} values for {count} {axes}");
                Ok(values.clone())
            }
        }
    }
}

impl<T> From<T> for PerAxis<T> {
    fn from(value: T) -> Self {
        Self::All(value)
    }
}

impl<T> From<Vec<T>> for PerAxis<T> {
    fn from(values: Vec<T>) -> Self {
        Self::Each(values)
    }
}

impl<T, const N: usize> From<[T; N]> for PerAxis<T> {
    fn from(values: [T; N]) -> Self {
        Self::Each(values.into())
    }
}
