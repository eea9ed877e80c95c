//! Why a search should end.
//!
//! The reasons follow those of pycma. Two of them are final: a search that has converged stands still, and one that has
//! diverged refuses to go on. The others are advice, for a loop that would restart the search.

use std::fmt;

use neurula_tensor::ensure;

use crate::Result;

/// The deviation of the members at which a search has diverged. Its squares and sums still fit an f32.
const MAX_DIVERSITY: f64 = 1e15;

/// Why a search should end. See [`Strategy::stop_reason`](super::Strategy::stop_reason).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Its steps are too small to change any value. It stays where it is.
    Converged,
    /// Its members lie over 10¹⁵ apart, as when the fitness has no upper bound. `tell` is an error from now on.
    Diverged,
    /// All members have had one fitness for ten generations.
    Flat,
    /// CMA-ES has not seen a better member for as long as it would take to learn its covariance anew.
    Stagnant,
    /// The covariance of CMA-ES is as narrow in some direction as f64 can hold it.
    IllConditioned,
}

impl Stop {
    /// Whether no later generation can change anything. An experiment ends only for such a reason.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Converged | Self::Diverged)
    }

    /// That of any strategy whose members have this `diversity`, or else its `own`.
    pub(in crate::evolution) fn of(diversity: f64, own: Option<Self>) -> Option<Self> {
        if diversity >= MAX_DIVERSITY { Some(Self::Diverged) } else { own }
    }
}

/// Fails if a search with this `reason` to end cannot take another generation.
pub fn require_bounded(reason: Option<Stop>) -> Result<()> {
    ensure!(reason != Some(Stop::Diverged), Invalid, "the search cannot go on: {}", Stop::Diverged);
    Ok(())
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Converged => "it has converged, and its steps no longer change any value",
            Self::Diverged => "it has diverged, as a search does whose fitness has no upper bound",
            Self::Flat => "all members have had the same fitness for ten generations or more",
            Self::Stagnant => "it has long found no better member",
            Self::IllConditioned => "its covariance is as narrow in one direction as f64 can hold it",
        })
    }
}
