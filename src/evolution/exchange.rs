//! What the ranks of a run tell each other about their members.
//!
//! Each rank measures a contiguous share of the generation, and sends the others its fitnesses, descriptors and sums
//! for the normaliser, and whether it was told to stop. No genome is sent: every rank has the same strategy, and makes
//! the same update from the same scores.

use std::ops::Range;

use super::{Cluster, Scores};

/// Before its members' rows, a rank sends whether it was told to stop.
const HEADER: usize = 1;
/// A member's row has its fitness and its descriptors, and then its sums for the normaliser.
const SCORE: usize = 3;

/// How some members did.
pub struct Measurement {
    /// With descriptors for each.
    pub scores: Scores,
    /// Each one's sums for the normaliser.
    pub sums: Vec<f32>,
    /// Whether a rank that measured them has been told to stop.
    pub stops: bool,
}

/// The members of `rank`, in a generation of `size`.
pub fn share(size: usize, rank: usize, cluster: &Cluster) -> Range<usize> {
    size * rank / cluster.size()..size * (rank + 1) / cluster.size()
}

impl Measurement {
    /// That of a whole generation of `size`, from each rank's of its share.
    pub fn gathered(self, size: usize, cluster: &Cluster) -> Self {
        if cluster.size() == 1 {
            return self;
        }
        let watched = self.sums.len() / self.scores.fitness.len();
        let mut message = vec![self.stops.into()];
        for (member, (&fitness, descriptors)) in
            self.scores.fitness.iter().zip(&self.scores.descriptors).enumerate()
        {
            message.push(fitness);
            message.extend(
                descriptors.iter().chain(&self.sums[member * watched..][..watched]).map(|&x| f64::from(x)),
            );
        }
        let (width, most) = (SCORE + watched, size.div_ceil(cluster.size()));
        message.resize(HEADER + most * width, 0.0);
        let all = cluster.gather(message);
        let messages = all.chunks(HEADER + most * width);
        let rows = (messages.clone().enumerate()).flat_map(|(rank, message)| {
            message[HEADER..].chunks(width).take(share(size, rank, cluster).len())
        });
        let scores = Scores::new(rows.clone().map(|row| row[0]))
            .described(rows.clone().map(|row| [row[1] as f32, row[2] as f32]));
        Self {
            scores: Scores { failure: self.scores.failure, ..scores },
            sums: rows.flat_map(|row| &row[SCORE..]).map(|&sum| sum as f32).collect(),
            stops: messages.into_iter().any(|message| message[0] != 0.0),
        }
    }
}
