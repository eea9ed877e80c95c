//! Making the members of a generation on the device that runs them.
//!
//! A generation is never sent to a device. A strategy gives a few parents, or just a centre, and a [`Variation`] that
//! says how any member follows from those and from its own number. The device keeps both in a [`GenePool`], writes the
//! members into the slots of a stage, and draws their noise again for the sums of the update.

use super::pending::{Pending, Reading};
use crate::{Noise, Perturbation, Result};

/// How the members of a generation come from the parents in a [`GenePool`].
///
/// A member is `mother + along·(father - mother) + scale·z`, as its [`Offspring`] gives them. Its `z` is the mutation
/// that a [`Birth`](crate::Birth) would draw from the same noise.
#[derive(Clone, Copy, Debug)]
pub struct Variation {
    /// Draw `d` has `noise.fork(d)`. Each member has a draw, or each pair if they are mirrored.
    pub noise: Noise,
    /// The deviation of a mutation.
    pub scale: f32,
    /// Whether an odd member has the noise of the one before it, with the other sign.
    pub is_mirrored: bool,
    /// Whether parent 1 is no parent, but holds a factor on `scale` for each gene.
    pub has_scales: bool,
    /// This many first members are the parents with their numbers, unchanged.
    pub copies: usize,
    /// The others choose their mother and father at random among this many first parents.
    pub parents: usize,
    /// The deviation of `along`.
    pub line: f32,
    /// If there is one, members are [`Perturbation`]s of shared weights with this rank, and there are no parents.
    pub rank: Option<usize>,
}

/// A genome that a [`GenePool`] can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// The member of this number.
    Member(u32),
    /// The parent of this number.
    Parent(u32),
}

/// How one genome is made.
#[derive(Clone, Copy, Debug)]
pub struct Offspring {
    /// The source of its mutation, or none for a copy of its mother.
    pub noise: Option<Noise>,
    /// The number of a parent.
    pub mother: usize,
    /// The number of a parent, which may be the same.
    pub father: usize,
    /// The share of the way from the mother to the father.
    pub along: f32,
    /// The factor on its noise, which is negative for a mirror image.
    pub scale: f32,
}

impl Variation {
    /// Where a draw has the bits that choose the parents, and the normal number for `along`. No tensor's noise is there.
    const CHOICE: u64 = u64::MAX;
    const ALONG: u64 = u64::MAX - 1;

    /// Every member is parent 0 with noise of its own.
    pub fn around_center(noise: Noise, scale: f32) -> Self {
        Self {
            noise,
            scale,
            is_mirrored: false,
            has_scales: false,
            copies: 0,
            parents: 1,
            line: 0.0,
            rank: None,
        }
    }

    /// Each of this many members is the parent with its number.
    pub fn copies(count: usize) -> Self {
        Self { copies: count, ..Self::around_center(Noise::new(0), 0.0) }
    }

    /// The members that share a draw.
    pub fn members_per_draw(&self) -> usize {
        1 + usize::from(self.is_mirrored)
    }

    /// A member's noise, and the factor on it.
    fn draw_of(&self, member: usize) -> (Noise, f32) {
        let scale = if self.is_mirrored && member % 2 == 1 { -self.scale } else { self.scale };
        (self.noise.fork((member >> u8::from(self.is_mirrored)) as u64), scale)
    }

    /// How `pick` is made.
    pub fn offspring(&self, pick: Pick) -> Offspring {
        match pick {
            Pick::Member(member) if member as usize >= self.copies => {
                let (noise, scale) = self.draw_of(member as usize);
                let bits = if self.parents > 1 { noise.bits(Self::CHOICE) } else { 0 };
                let [mother, father] =
                    [bits as u32, (bits >> 32) as u32].map(|word| (word % self.parents as u32) as usize);
                let along = if self.line > 0.0 { self.line * noise.normal(Self::ALONG) } else { 0.0 };
                Offspring { noise: Some(noise), mother, father, along, scale }
            }
            Pick::Member(parent) | Pick::Parent(parent) => Offspring {
                noise: None,
                mother: parent as usize,
                father: parent as usize,
                along: 0.0,
                scale: 0.0,
            },
        }
    }

    /// A member of a variation that has a rank.
    pub fn perturbation(&self, member: usize) -> Option<Perturbation> {
        let (noise, scale) = self.draw_of(member);
        self.rank.map(|rank| Perturbation::new(noise, scale).rank(rank))
    }
}

/// The genomes over which [`GenePool::survey`] takes a deviation.
#[derive(Clone, Copy, Debug)]
pub enum Among {
    /// This many first members.
    Members(usize),
    /// This many first parents.
    Parents(usize),
}

impl Among {
    /// How many they are, and a variation whose first members they are, given that of the pool.
    pub fn as_members(self, current: Variation) -> (usize, Variation) {
        match self {
            Self::Members(count) => (count, current),
            Self::Parents(count) => (count, Variation::copies(count)),
        }
    }
}

/// What a strategy reports of its state.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The vector that it would bet on.
    pub best: Vec<f32>,
    /// The root mean square deviation of its members from their mean, over all dimensions.
    pub diversity: f64,
}

impl Survey {
    /// From each gene's sum and sum of squares over `count` genomes, of their differences from `best`.
    pub fn of_moments(best: Vec<f32>, [sums, squares]: [&[f32]; 2], count: usize) -> Self {
        let variance = |(&sum, &square): (&f32, &f32)| {
            (f64::from(square) / count as f64 - (f64::from(sum) / count as f64).powi(2)).max(0.0)
        };
        let total: f64 = sums.iter().zip(squares).map(variance).sum();
        Self { diversity: (total / best.len() as f64).sqrt(), best }
    }
}

/// The parents of a generation and its [`Variation`], on a device.
///
/// Values go in and come out as vectors of its [`GeneLayout`](crate::GeneLayout), end to end. The order of each sum
/// depends only on the sizes and the kind of device, so that the processes of one run get the same bits.
pub trait GenePool: Send + Sync {
    /// Starts a generation with these parents.
    fn set(&mut self, parents: &[f32], variation: Variation) -> Result<()>;

    /// Starts a generation whose parents are `picks` from this one.
    fn select(&mut self, picks: &[Pick], variation: Variation) -> Result<()>;

    /// Starts to read the values of `picks`, with the very bits that a stage gets.
    fn start_read(&mut self, picks: &[Pick], values: &mut [f32]) -> Result<Pending>;

    /// Waits for them, a few at a time.
    fn read(&mut self, picks: &[Pick], values: &mut [f32]) -> Result<()> {
        const MOST_VALUES: usize = 16 << 20;
        let length = (values.len() / picks.len().max(1)).max(1);
        let at_once = (MOST_VALUES / length).clamp(1, self.max_picks());
        let mut trips = picks.chunks(at_once).zip(values.chunks_mut(at_once * length));
        trips.try_for_each(|(picks, values)| self.start_read(picks, values)?.wait(values))
    }

    /// The most picks that one read may have.
    fn max_picks(&self) -> usize {
        usize::MAX
    }

    /// The values of the parent `best`, and the deviation `among` some genomes.
    fn survey(&mut self, best: usize, among: Among) -> Result<Reading<Survey>>;

    /// With a pair of weights `[a, b]` for each draw: the sums of `a·z` and of `b·z²` for each gene. If the variation
    /// has a rank, `z` is the perturbation with a scale of 1, and the second sum is empty.
    fn sum_noise(&mut self, weights: &[[f32; 2]]) -> Result<Reading<[Vec<f32>; 2]>>;

    /// For each of this many first draws, the sum of `z²` over all genes.
    fn squared_lengths(&mut self, draws: usize) -> Result<Reading<Vec<f32>>>;
}
