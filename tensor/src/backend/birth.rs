//! How a backend makes a genome from others in its pool.
//!
//! A `Birth` describes crossover and mutation by slots, settings and a noise key, so the backend does the work where
//! the genomes lie. The caller has already chosen the parents. Whole generations of a strategy are made through
//! `gene_pool.rs` instead.

use crate::Noise;

/// One child of one or two parents. The child may be its own mother, and is no other birth's parent.
///
/// Every backend draws the same noise. Gene `column * rows + row` of parameter `p`, seen as its
/// [`matrix`](crate::Parameter::matrix), is moved by `noise.normal((2p << 32) + gene)` if bit 4 of `gene` is
/// clear. If it is set, the move is the other normal of the Box-Muller pair at `gene - 16`, with a sine for the
/// cosine. Of `noise.bits((2p + 1 << 32) + gene)`, the low word decides whether it mutates; in the high word,
/// bit 0 picks a parent and the top 16 bits round.
///
/// A value between two steps of a 16-bit dtype goes to one of them at random, the nearer the likelier, so
/// its expectation is exact. A mutation smaller than the step is thus a rare whole step, never lost. A mutated or
/// blended value beyond its dtype's range becomes the end of that.
///
/// A wiring has rules of its own: see [`WiringRules::child`](crate::WiringRules::child). A child that has one must not take
/// the slot of a father who is not also its mother.
#[derive(Clone, Copy, Debug)]
pub struct Birth<'a> {
    /// The child's slot.
    pub child: u32,
    /// The slots of the mother and the father, which may be the same.
    pub parents: [u32; 2],
    /// The child's own stream.
    pub noise: Noise,
    /// The chance that a gene mutates.
    pub rate: f32,
    /// What happens to each parameter of the network.
    pub tensors: &'a [Inheritance],
}

/// How a child gets one parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Inheritance {
    /// Which parent each gene comes from.
    pub mix: Mix,
    /// The deviation of a mutation, or 0 for none.
    pub scale: f32,
}

/// How two parents' values of one parameter combine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mix {
    /// The mother's before this row-major index, and the father's from there on.
    Cut(usize),
    /// Either, by a coin for each gene.
    Uniform,
    /// This share of the way from the mother's to the father's.
    Blend(f32),
}
