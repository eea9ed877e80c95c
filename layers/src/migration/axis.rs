//! Where the units along one dimension were in the old network.
//!
//! A unit is an input, an output, a channel or any other index of a tensor. Each layer's tensors are rearranged along the axis
//! of the units that it reads, and along that of the units that it gives.

/// For each new index, the old one. An index past the end of what it is applied to stands for a new unit too.
#[derive(Clone, Debug, PartialEq)]
pub struct Axis(pub Vec<Option<usize>>);

impl Axis {
    /// The first units stay where they are.
    pub fn prefix(length: usize) -> Self {
        Self((0..length).map(Some).collect())
    }

    /// The last units stay the last.
    pub(super) fn suffix(length: usize, old: usize) -> Self {
        Self((0..length).map(|index| (index + old).checked_sub(length)).collect())
    }

    /// The middle unit stays in the middle.
    pub(super) fn centred(length: usize, old: usize) -> Self {
        Self((0..length).map(|index| (index + old / 2).checked_sub(length / 2)).collect())
    }

    /// Several axes end to end, each with its old length.
    pub(super) fn joined<'a>(parts: impl IntoIterator<Item = (&'a Self, usize)>) -> Self {
        let (mut all, mut start) = (Vec::new(), 0);
        for (part, old) in parts {
            all.extend(part.within(old).0.into_iter().map(|index| Some(start + index?)));
            start += old;
        }
        Self(all)
    }

    /// Prefixes end to end, each given by its new and its old length.
    pub(super) fn blocks(lengths: &[[usize; 2]]) -> Self {
        let parts = Vec::from_iter(lengths.iter().map(|&[new, old]| (Self::prefix(new), old)));
        Self::joined(parts.iter().map(|(part, old)| (part, *old)))
    }

    /// As it applies to something of this `old` length.
    pub(super) fn within(&self, old: usize) -> Self {
        Self(self.0.iter().map(|index| index.filter(|&index| index < old)).collect())
    }

    /// Cut short, or followed by new units.
    pub(super) fn resized(&self, length: usize) -> Self {
        Self((0..length).map(|index| self.0.get(index).copied().flatten()).collect())
    }

    /// Whether no unit has moved.
    pub(super) fn is_in_place(&self) -> bool {
        self.0.iter().enumerate().all(|(new, old)| old.is_none_or(|old| old == new))
    }

    /// Rearranges each step of `values`, whose steps have this `old` width. New units are 0.
    pub fn apply(&self, values: &[f32], old: usize) -> Vec<f32> {
        let step = |step: &[f32]| {
            Vec::from_iter(
                self.0
                    .iter()
                    .map(|index| index.and_then(|index| step.get(index)).map_or(0.0, |&value| value)),
            )
        };
        values.chunks_exact(old.max(1)).flat_map(step).collect()
    }
}
